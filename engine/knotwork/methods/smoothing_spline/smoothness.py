"""Choose the stiffness. Searches run on its logarithm, so they are the same in any units."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from knotwork.methods.smoothing_spline.knots import Knots
from knotwork.methods.smoothing_spline.solver import LANES, likelihoods, misfits
from knotwork.specs.methods import SmoothingSplineSpec
from knotwork.support.records import Matrix
from knotwork.support.supervision import check_in, reserve

_Point = tuple[float, float]
"""A score, and the log stiffness that gives it."""
_Scores = Iterator[tuple[float, float]]
"""For each log stiffness in turn: a criterion's score, and about how many degrees of freedom the fit has."""
_STIFFEST = 14.0  # a straight line, to eight digits
_SMOOTH_STEP = 0.6  # scores this close together fix the score between them to several digits
_FINE = 50  # places to a step, at which their polynomial is searched
ROUNDING = 1e-26  # a mean squared error. Among fits that are exact to rounding, it lets the stiffest win.


def choose(spec: SmoothingSplineSpec, knots: Knots, log_unit: float) -> float:
    """The stiffness that the spec asks for. Lambda is stiffness × exp(`log_unit`)."""
    if spec.lambda_ is not None:
        return math.exp(min(max(math.log(spec.lambda_) - log_unit, _loosest(knots)), _STIFFEST))
    return math.exp(_for_df(knots, spec.df) if spec.df else _by_criterion(knots, spec.criterion or "reml"))


def _loosest(knots: Knots) -> float:
    """Where the curve passes through every knot, to about six digits."""
    return math.log(max(1e-8 * knots.shares.min() * knots.gaps.min() ** 3, 1e-120))


def _between(low: float, high: float) -> list[float]:
    return [low + (high - low) * lane / (LANES + 1) for lane in range(1, LANES + 1)]


def _for_df(knots: Knots, df: float) -> float:
    low, high, most, least = _loosest(knots), _STIFFEST, float(len(knots.x)), 2.0
    while high - low > 1e-3:
        places = _between(low, high)
        for place, (_, edf) in zip(places, _gcv(knots, places), strict=True):
            if edf <= df:
                high, least = place, edf
                break
            low, most = place, edf
    return high - (high - low) * min(max((df - least) / (most - least or 1), 0), 1)


def _by_criterion(knots: Knots, criterion: str) -> float:
    """Walk from a straight line towards interpolation, then search each valley that may be the deepest."""
    scores = partial(_CRITERIA[criterion], knots)
    walk: list[_Point] = []
    step = 2.5 if len(knots.x) > 300 else 1.0  # 2.5 about doubles the edf; few rows can have narrower valleys
    places = [_STIFFEST, *np.arange(0, _loosest(knots), -step).tolist()]  # at 0 the curve has barely bent
    for place, (score, edf) in zip(places, scores(places), strict=True):
        walk.append((score, place))
        if edf > 0.9 * len(knots.rows.x) and score > min(walk)[0]:
            break  # further on, a few close pairs of rows would decide
    best = min(walk)
    for middle, before, after in sorted(zip(walk[1:], walk, walk[2:], strict=False)):
        rises = before[0] - middle[0], after[0] - middle[0]
        if min(rises) > 0 and middle[0] - max(rises) < best[0]:
            best = min(best, _valley_floor(scores, after, before))
    return best[1] if len(knots.rows.x) > 3 else _STIFFEST  # three rows score the same at any stiffness


def _valley_floor(scores: Callable[[list[float]], _Scores], low: _Point, high: _Point) -> _Point:
    """Close in on the lowest of evenly spaced points, until the polynomial through them can stand for the score."""
    while True:
        places = _between(low[1], high[1])
        points = [low, *((score, at) for at, (score, _) in zip(places, scores(places), strict=True)), high]
        lowest = min(range(1, LANES + 1), key=points.__getitem__)
        low, (least, best), high = points[lowest - 1 : lowest + 2]
        if ((step := best - low[1]) < _SMOOTH_STEP and 1 < lowest < LANES) or step < 1e-3:
            break
    fine = _interpolation()[(lowest - 1) * _FINE : (lowest + 1) * _FINE + 1] @ [score - least for score, _ in points]
    at = int(fine[1:-1].argmin()) + 1
    before, floor, after = fine[at - 1 : at + 2].tolist()
    shift = (before - after) / (before + after - 2 * floor) / 2 if floor < min(before, after) else 0
    return least + floor, low[1] + step * (at + shift) / _FINE


@cache
def _interpolation() -> Matrix:
    """From values at the lanes' places and both ends, to their polynomial at `_FINE` places for each step."""
    coarse, fine = (np.vander(np.linspace(-1, 1, (LANES + 1) * each + 1), LANES + 2) for each in (1, _FINE))
    return fine @ np.linalg.inv(coarse)


def penalised_squares(knots: Knots, stiffness: float) -> float:
    """Over n - 2 it is REML's estimate of the scale, which stays defined where the curve passes through every row."""
    _, squares, _, _ = next(_sweeps(likelihoods, knots, [math.log(stiffness)]))
    return knots.weight * (knots.within + stiffness * squares)


def _sweeps(sweep: Callable[..., Matrix], knots: Knots, places: list[float]) -> Iterator[tuple[float, ...]]:
    """Each stiffness, and what the solver says of it."""
    for start in range(0, len(places), LANES):
        check_in()
        some = [math.exp(place) for place in places[start : start + LANES]]
        lanes = np.array(some + some[-1:] * (LANES - len(some)))
        yield from zip(some, *sweep(knots.gaps, knots.shares, knots.y, lanes).tolist(), strict=False)


def _reml(knots: Knots, places: list[float]) -> _Scores:
    for stiffness, squares, determinant, edf in _sweeps(likelihoods, knots, places):
        error = knots.within + stiffness * squares + ROUNDING
        yield (len(knots.rows.x) - 2) * math.log(error) + 2 * math.log(stiffness) + determinant, edf


def _gcv(knots: Knots, places: list[float]) -> _Scores:
    reserve("sweeps", 40 * LANES * len(knots.x))
    for _, squares, edf in _sweeps(misfits, knots, places):
        yield (knots.within + squares + ROUNDING) / max(len(knots.rows.x) - edf, 1e-9) ** 2, edf


def _loocv(knots: Knots, places: list[float]) -> _Scores:
    for stiffness in map(math.exp, places):
        check_in()
        curve, score = knots.curve(stiffness), 0.0
        for _, x, y, weights in knots.blocks():
            fit, variance = curve.at(x, with_variance=True)
            w = weights if len(weights) else 1.0
            score += (w * ((y - fit) ** 2 + ROUNDING) / np.maximum(1 - w * variance, 1e-12) ** 2).sum()
        yield score, knots.edf(stiffness)


_CRITERIA = {"reml": _reml, "gcv": _gcv, "loocv": _loocv}
