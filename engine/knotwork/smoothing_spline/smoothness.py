"""Choose the stiffness. Searches run on its logarithm, so they are the same in any units."""

import math
from collections.abc import Callable

import numpy as np

from knotwork.run import Run
from knotwork.smoothing_spline.knots import Knots
from knotwork.smoothing_spline.solver import likelihood

_Point = tuple[float, float]
"""A score, and the log stiffness that gives it."""
STIFFEST = 14.0  # a straight line, to eight digits
_STEP = 2.5  # between first tries; it about doubles the edf
ROUNDING = 1e-26  # a mean squared error. Among fits that are exact to rounding, it lets the stiffest win.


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
    """Walk from a straight line towards interpolation, then search each valley that may be the deepest."""

    def measure(place: float) -> tuple[float, float]:
        run.report(0.5)
        return _CRITERIA[criterion](knots, math.exp(place))

    walk: list[_Point] = []
    for place in np.arange(STIFFEST, loosest(knots), -_STEP).tolist():
        score, edf = measure(place)
        walk.append((score, place))
        if edf > 0.9 * len(knots.rows.x) and score > min(walk)[0]:
            break  # further on, a few close pairs of rows would decide
    best = min(walk)
    for middle, before, after in sorted(zip(walk[1:], walk, walk[2:], strict=False)):
        rises = before[0] - middle[0], after[0] - middle[0]
        if min(rises) >= 0 and middle[0] - max(rises) < best[0]:
            best = min(best, _valley_floor(lambda place: measure(place)[0], after, middle, before))
    return best[1]


def _valley_floor(score: Callable[[float], float], low: _Point, best: _Point, high: _Point) -> _Point:
    """Halve an even bracket a few times, and end on the parabola through it."""
    for _ in range(6):
        halves = [(score(place), place) for place in ((low[1] + best[1]) / 2, (best[1] + high[1]) / 2)]
        points = [low, halves[0], best, halves[1], high]
        lowest = min((2, 1, 3), key=lambda i: points[i][0])
        low, best, high = points[lowest - 1 : lowest + 2]
    left, right = low[0] - best[0], high[0] - best[0]
    return best[0], best[1] + (high[1] - low[1]) / 4 * (left - right) / (left + right or 1)


def _reml(knots: Knots, stiffness: float) -> tuple[float, float]:
    squares, determinant, edf = likelihood(knots.gaps, stiffness / knots.shares, knots.y)
    error = knots.within + stiffness * squares + ROUNDING
    return (len(knots.rows.x) - 2) * math.log(error) + 2 * math.log(stiffness) + determinant, edf


def _gcv(knots: Knots, stiffness: float) -> tuple[float, float]:
    table, leverages = knots.solve(stiffness)
    error, edf = knots.within + knots.shares @ (knots.y - table[:, 0]) ** 2, leverages.sum()
    return (error + ROUNDING) / max(len(knots.rows.x) - edf, 1e-9) ** 2, edf


def _loocv(knots: Knots, stiffness: float) -> tuple[float, float]:
    rows = knots.rows
    fit, variance = knots.curve(knots.solve(stiffness)[0], stiffness).at(rows.x, with_variance=True)
    assert variance is not None
    weights = rows.weights if len(rows.weights) else 1.0
    leverages = weights * variance
    errors = weights * ((rows.y - fit) ** 2 + ROUNDING) / np.maximum(1 - leverages, 1e-12) ** 2
    return errors.sum(), leverages.sum()


_CRITERIA: dict[str, Callable[[Knots, float], tuple[float, float]]] = {
    "reml": _reml,
    "gcv": _gcv,
    "loocv": _loocv,
}
"""Each gives its score, and about how many degrees of freedom the fit has."""
