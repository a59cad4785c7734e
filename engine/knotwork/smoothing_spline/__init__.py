"""Cubic smoothing splines with a knot at every distinct x, in time linear in the rows."""

from knotwork.smoothing_spline.curve import SmoothingSpline
from knotwork.smoothing_spline.fitting import fit_smoothing_spline

__all__ = ["SmoothingSpline", "fit_smoothing_spline"]
