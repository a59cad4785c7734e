"""Every method that is a sum of terms, on one path.

formula ──learn──▶ terms ──passes over the rows──▶ X'WX, X'Wz ──small dense algebra──▶ Additive
"""

from knotwork.additive.estimator import Additive
from knotwork.additive.fitting import fit_additive

__all__ = ["Additive", "fit_additive"]
