"""Noticing noise that is correlated along x, so that a curve which sizes itself does not take it for detail.

Where the residuals raise a suspicion, REML weighs AR(1) errors against a rougher curve. It does so on the basis that
has already grown, where it can choose either.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from knotwork.frames.frame import Frame
from knotwork.frames.series import Order, lag_correlation, strongest_ripple
from knotwork.methods.additive.autoregression import Autoregression
from knotwork.methods.additive.slow_noise import slow_noise
from knotwork.methods.additive.suspicion import FEWEST_TIMES, WORTH_A_LOOK
from knotwork.objectives.ar1 import innovations
from knotwork.solver.estimate import Estimate
from knotwork.support.records import Vector

_CLEAR_GAIN = 3.0  # in log-likelihood, over independent errors: a chance of 0.7%
_NO_RANDOM_WALK = 2.5  # likewise, over a correlation that outlasts the series
_MODERATE = 0.5  # atanh of a correlation
_SMOOTHER_THAN_A_WALK = 0.6  # of the error with which neighbours predict a row
_SURPRISE = 1e-3
_LOPSIDED = 3.0  # over √rows: how far the share of the squares in a quarter of the rows may exceed a quarter


class Finding(NamedTuple):
    rho: float | None
    wanders: bool = False
    """Whether the series has no level to return to, so that trend and noise cannot be told apart."""
    edf: float | None = None
    """What the curve needs, where REML would give it more."""


def weigh(model: Autoregression, sizes: Sequence[int]) -> Finding:
    """`sizes` are those of the bases that have grown."""
    if np.isfinite(model.order.gaps).sum() < FEWEST_TIMES - 1 or _is_local(model):
        return Finding(None)
    wanders = False
    if not model.is_long:
        rho, is_walk = _by_reml(model)
        if is_walk and not model.independent.objective.is_quadratic:  # weights that follow the noise fake a walk
            rho, is_walk = _by_reml(model.about(model.rho_at(_MODERATE)))
        if rho is None:
            return Finding(None)
        estimate = model.on_working_model(rho)
        k, stays = max(sizes, default=0), estimate.factor.edf.sum() > model.independent.factor.edf.sum() * 2 / 3
        # To REML any smooth curve is much like a walk, and the more so the less noise there is.
        wanders = is_walk and not (k and (stays or _hides_a_curve(model, estimate, rho, k, _SMOOTHER_THAN_A_WALK)))
        if not (is_walk or (k and not stays and _hides_a_curve(model, estimate, rho, k))):
            return Finding(rho)
    # The curve stays, and only what it leaves counts as noise.
    best, scores = model.search(model.residual_misfit, False, 0.005)
    is_clear = scores[0] - scores[best] > _CLEAR_GAIN and best < model.highest
    return Finding(model.rho_at(best) if is_clear else None, wanders)


def reconsidered(finding: Finding, model: Autoregression, place: slice) -> Finding:
    """Where a curve in time, whose coefficients have this place, may have grown into noise that is not AR(1)."""
    if finding.wanders:
        return finding
    others, edf = model.independent.coefficients.copy(), model.independent.factor.edf[place].sum()
    others[place] = 0
    if not (noise := slow_noise(model.order, model.working.moved_to(others).means, edf)):
        return finding
    kept = model.on_working_model(finding.rho).factor.edf[place].sum() if finding.rho else edf
    return Finding(model.rho_at(math.atanh(noise.rho)), edf=noise.edf) if kept > 2 * noise.edf + 2 else finding


def _by_reml(model: Autoregression) -> tuple[float | None, bool]:
    """rho, if it is a clear gain, and whether a random walk does about as well."""
    best, scores = model.search(model.reml, False, 0.02)
    if scores[0] - scores[best] < _CLEAR_GAIN:
        return None, False
    return model.rho_at(best), scores[model.highest] - scores[best] < _NO_RANDOM_WALK


def _is_local(model: Autoregression) -> bool:
    """Whether the residuals are those of independent rows, but for one stretch, as at a jump in the response."""
    residuals = model.working.residuals
    sums, width = np.cumsum(np.append(0, residuals**2)), len(residuals) // 4
    first = int(np.argmax(sums[width:] - sums[:-width]))
    if sums[first + width] - sums[first] < (0.25 + _LOPSIDED / math.sqrt(len(residuals))) * sums[-1]:
        return False
    rest = np.delete(residuals, slice(first, first + width))
    # A spline takes 2 tr S - tr S² = 1.25 edf out of white noise, which leaves neighbours about this much at odds.
    taken = 1.25 * model.independent.factor.edf.sum() / len(residuals)
    return not lag_correlation(rest)[0] + taken > WORTH_A_LOOK / math.sqrt(len(rest))


def _hides_a_curve(model: Autoregression, estimate: Estimate, rho: float, k: int, margin: float | None = None) -> bool:
    """One smoothness suits ripples and spikes so badly that REML may prefer to call them noise. Three signs tell."""
    edf = model.independent.factor.edf.sum()
    working, phi = model.working.moved_to(estimate.coefficients), rho**model.order.usual_gap
    shocks = innovations(model.order.gaps, rho, working.residuals)
    # Were the errors AR(1), a row's two neighbours would predict it about a sixth better than a curve can.
    by_neighbours = np.mean(shocks**2) * (1 - phi**2) / (1 + phi**2)
    by_curve = np.mean(model.working.residuals**2) / (1 - edf / len(shocks)) ** 2
    # Among uneven times both figures are rougher, so the curve must win clearly.
    margin = margin or (1.05 if np.mean(np.abs(model.order.gaps / model.order.usual_gap - 1) < 0.1) > 0.5 else 0.8)
    # They would be sums of innovations, and so nearer to normal than those.
    has_a_spike = _kurtosis(working.residuals) > 1.5 * max(_kurtosis(shocks), 4)
    # And no frequency would stand out.
    has_ripples = strongest_ripple(model.order.times, shocks, k / 2)[1] < _SURPRISE
    return bool(by_curve < margin * by_neighbours or has_a_spike or has_ripples)


def _kurtosis(values: Vector) -> float:
    return float(np.mean((values / values.std()) ** 4))


def order_along(frame: Frame, variable: int, by: int | None) -> Order:
    """Each level of a `by` has its own series."""
    groups = frame.columns[by] if by is not None and frame.variables[by].levels else None
    return Order.along(frame.columns[variable], frame.variables[variable].kind == "date", groups)
