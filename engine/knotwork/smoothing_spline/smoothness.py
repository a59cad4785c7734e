"""Choose the stiffness. Searches run on its logarithm, so they are the same in any units."""

import math
from collections.abc import Callable

import numpy as np

from knotwork.run import Run
from knotwork.smoothing_spline.knots import Knots
from knotwork.smoothing_spline.solver import likelihood

STIFFEST = 14.0  # a straight line, to eight digits
_STEP = 2.5  # between first tries; it about doubles the edf
_ROUNDING = 1e-26  # a mean squared error. Among fits that are exact to rounding, it lets the stiffest win.


def loosest(knots: Knots) -> float:
    """Where the curve passes through every knot, to about six digits."""
    return math.log(max(1e-8 * knots.shares.min() * knots.gaps.min() ** 3, 1e-120))


def for_df(knots: Knots, df: float, run: Run) -> float:
    low, high, most, least = loosest(knots), STIFFEST, float(len(knots.x)), 2.0
    while high - low > 1e-3:
        run.report(0.5)
        middle = (low + high) / 2
        edf = float(knots.solve(math.exp(middle))[1].sum())
        low, most, high, least = (middle, edf, high, least) if edf > df else (low, most, middle, edf)
    return high - (high - low) * min(max((df - least) / (most - least or 1), 0), 1)


def by_criterion(knots: Knots, criterion: str, run: Run) -> float:
    """Walk from a straight line towards interpolation, then close in on the best place seen."""
    measure = _CRITERIA[criterion]
    scores: dict[float, float] = {}

    def visit(place: float) -> float:
        run.report(0.5)
        scores[place], edf = measure(knots, math.exp(place))
        return edf

    best, floor = STIFFEST, loosest(knots)
    for place in np.arange(STIFFEST, floor, -_STEP).tolist():
        edf = visit(place)
        if scores[place] <= scores[best]:
            best = place
        elif edf > 0.9 * len(knots.rows.x):  # further on, a few close pairs of rows would decide
            break
    if best in (STIFFEST, place):
        return best
    low, high = best - _STEP, best + _STEP
    for _ in range(6):
        places = [low, (low + best) / 2, best, (best + high) / 2, high]
        visit(places[1])
        visit(places[3])
        lowest = min((2, 1, 3), key=lambda i: scores[places[i]])
        low, best, high = places[lowest - 1 : lowest + 2]
    left, right = scores[low] - scores[best], scores[high] - scores[best]
    return best + (high - low) / 4 * (left - right) / (left + right or 1)


def _reml(knots: Knots, stiffness: float) -> tuple[float, float]:
    squares, determinant = likelihood(knots.gaps, stiffness / knots.shares, knots.y)
    error = knots.within + stiffness * squares + _ROUNDING
    return (len(knots.rows.x) - 2) * math.log(error) + 2 * math.log(stiffness) + determinant, 0


def _gcv(knots: Knots, stiffness: float) -> tuple[float, float]:
    table, leverages = knots.solve(stiffness)
    error, edf = knots.within + knots.shares @ (knots.y - table[:, 0]) ** 2, leverages.sum()
    return (error + _ROUNDING) / max(len(knots.rows.x) - edf, 1e-9) ** 2, edf


def _loocv(knots: Knots, stiffness: float) -> tuple[float, float]:
    rows = knots.rows
    fit, variance = knots.curve(knots.solve(stiffness)[0], stiffness).at(rows.x, with_variance=True)
    assert variance is not None
    weights = rows.weights if len(rows.weights) else 1.0
    leverages = weights * variance
    errors = weights * ((rows.y - fit) ** 2 + _ROUNDING) / np.maximum(1 - leverages, 1e-12) ** 2
    return errors.sum(), leverages.sum()


_CRITERIA: dict[str, Callable[[Knots, float], tuple[float, float]]] = {
    "reml": _reml,
    "gcv": _gcv,
    "loocv": _loocv,
}
"""Each gives its score and the edf. REML is safe near interpolation, so it saves the time and says 0."""
