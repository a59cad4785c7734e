"""A smoothing spline under noise that is correlated along x.

Its solver takes rows as independent. That costs a smooth curve almost nothing, but it misleads the choice of lambda
and the variances. So `s(x)`, which can weigh AR(1) errors, gives the degrees of freedom, and variances are inflated.
"""

import math

import numpy as np

from knotwork.expressions.syntax import Node
from knotwork.frames.description import Description
from knotwork.frames.frame import Frame
from knotwork.methods.additive.correlated_noise import order_along
from knotwork.methods.additive.estimator import Additive
from knotwork.methods.additive.fitting import fit_additive
from knotwork.methods.additive.suspicion import Window, suspicion
from knotwork.methods.estimator import Fitted
from knotwork.methods.forecasts import TREND_KNOTS
from knotwork.methods.smoothing_spline.knots import Knots, SortedRows
from knotwork.objectives.ar1 import innovations
from knotwork.specs.base import needs_of
from knotwork.specs.methods import GamSpec, SmoothingSplineSpec
from knotwork.support.records import Vector
from knotwork.support.run import Run
from knotwork.tables.stream import Stream


def second_opinion(
    spec: SmoothingSplineSpec, frame: Frame, rows: SortedRows, knots: Knots, stiffness: float, run: Run
) -> Fitted[Additive] | None:
    """The fit of `s(x)`, if the spline's residuals make it worth asking."""
    own, edf = Window.of(rows.x, len(rows.x)).rows(rows.x), knots.edf(stiffness)
    residuals = rows.y[own] - np.interp(rows.x[own], knots.x, knots.solve(stiffness)[0][:, 0])
    residuals *= np.sqrt(rows.weights[own]) if len(rows.weights) else 1
    if suspicion(rows.x[own], residuals, edf / len(rows.x), edf > TREND_KNOTS) <= 1:
        return None
    y, x = (Node("name", name).text for name in (spec.y, spec.x))
    gam = GamSpec(formula=f"{y} ~ s({x})", weights=spec.weights)
    return fit_additive(gam, Description(needs_of(gam), Stream.of(frame.table), frame, len(frame)), run)


def variance_inflation(frame: Frame, residuals: Vector, rho: float, edf: float) -> float:
    """The AR(1) spectrum in the middle of the frequencies that the curve follows, over the errors' variance."""
    order = order_along(frame, 0, None)
    weights, residuals, starts = order.sorted(frame.weights_or_ones), order.sorted(residuals), order.runs[:-1]
    pooled = np.add.reduceat(weights * residuals, starts) / np.sqrt(np.add.reduceat(weights, starts))
    between = np.mean(innovations(order.gaps, rho, pooled) ** 2)  # as s(x) estimates it
    phi, frequency = rho**order.usual_gap, math.pi / 2 * edf / len(starts)
    share = float(between / np.mean(weights * residuals**2)) if between > 0 else 1.0  # rows at one x can share an error
    return max(share * (1 - phi**2) / (1 + phi**2 - 2 * phi * math.cos(frequency)), 1.0)
