"""LOESS: a polynomial fitted to the nearest rows of each place. See docs/loess.md."""

from knotwork.loess.estimator import Loess
from knotwork.loess.fitting import fit_loess

__all__ = ["Loess", "fit_loess"]
