"""Where plain REML goes wrong on ordinary data, and what the default does instead."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy.special import fdtrc

from knotwork.design.axes import Asinh, along
from knotwork.frames.series import strongest_ripple
from knotwork.methods.smoothing_spline.knots import Knots, SortedRows
from knotwork.support.parallel import kernel
from knotwork.support.records import Indices, Vector, read_only
from knotwork.tables.ties import LEAST_SHARE, runs_of_ties

Search = Callable[[SortedRows], tuple[Knots, float]]
"""From rows to their knots and REML's stiffness."""

_SURPRISE = 1e-3
_FEWEST_FOR_RIPPLES, _MOST_FOR_RIPPLES = 20, 300  # distinct values
_FEWEST_CYCLES, _ROWS_PER_CYCLE, _DF_PER_CYCLE = 3.5, 4.5, 4
_FEW_VALUES = 100
_CROWDED = 0.03  # of the range, holding half of the distinct values
_CLEAR_GAIN = 10  # in AIC
_SAMPLE = 3_000  # rows


def search_past_ties(rows: SortedRows, search: Search) -> tuple[Knots, float]:
    """Repeated rows make the noise look small, and REML then interpolates. If so, each x counts as one observation."""
    ties = runs_of_ties(rows.x)
    distinct, spare = len(ties) - 1, len(rows.x) - len(ties) + 1
    has_ties = spare >= LEAST_SHARE * len(rows.x) and distinct >= 5
    within, between = _scatter(rows.x, rows.y, rows.weights, ties) if has_ties else (0.0, 0.0)

    def ties_agree_too_well(between: float, df: float) -> bool:
        return df > 1 and between > 0 and (within == 0 or float(fdtrc(df, spare, between * spare / within)) < _SURPRISE)

    means = _pooled(rows, ties) if ties_agree_too_well(between, distinct - 2) else None  # a quick upper bound
    del ties  # the search needs its room
    if means is None:
        return search(rows)
    knots, stiffness = search(means)
    rss, edf = _misfit(knots, stiffness)
    if not ties_agree_too_well(rss / max(distinct - edf, 1), distinct - edf):
        return search(rows)
    if distinct <= _FEW_VALUES:  # so few means may just as well follow a sharp curve
        plain = search(rows)
        if _held_out_error(knots, plain[1]) < 1.5 * _held_out_error(knots, stiffness):
            return plain
    return knots, stiffness


def df_for_ripples(knots: Knots, stiffness: float) -> float | None:
    """On few rows, REML would rather call fast ripples noise than be as rough as they need. None if it has not."""
    if not _FEWEST_FOR_RIPPLES <= (count := len(knots.x)) <= _MOST_FOR_RIPPLES:
        return None
    table, leverages = knots.solve(stiffness)
    if not (residuals := (knots.y - table[:, 0]) * np.sqrt(knots.weights)).any():
        return None
    cycles, chance = strongest_ripple(knots.x, residuals, count / _ROWS_PER_CYCLE)
    is_missed = chance < _SURPRISE / 10 and cycles > max(leverages.sum(), _FEWEST_CYCLES)
    return min(_DF_PER_CYCLE * cycles, 0.75 * count) if is_missed else None


def suitable_asinh(rows: SortedRows, search: Search) -> Asinh | None:
    """One stiffness cannot suit values that span many orders of magnitude, but on a logarithmic axis it can."""
    rows = rows.every(math.ceil(len(rows.x) / _SAMPLE))

    def aic(asinh: Asinh | None) -> float:
        rss, edf = _misfit(*search_past_ties(replace(rows, x=along(asinh, rows.x)), search))
        return len(rows.x) * math.log(rss + 1e-20) + 2 * edf * len(rows.x) / max(len(rows.x) - edf - 2, 1e-3)

    if not (scores := {asinh: aic(asinh) for asinh in _candidates(rows.x[rows.ties[:-1]])}):
        return None
    best = min(scores, key=lambda asinh: scores[asinh])
    return best if scores[best] < aic(None) - _CLEAR_GAIN else None


def _candidates(x: Vector) -> Iterator[Asinh]:
    """Centred where the distinct values crowd most, and from as wide as that crowd up to as wide as half of them."""
    half, few = len(x) // 2, max(len(x) // 50, 3)
    if len(x) < 20 or (middle := (x[half:] - x[:-half]).min()) > _CROWDED * (x[-1] - x[0]):
        return
    first = int((x[few:] - x[:-few]).argmin())
    widths = {x[first + few] - x[first], x[min(first + 5 * few, len(x) - 1)] - x[first], middle}
    yield from ((float(x[first]), float(width)) for width in sorted(widths) if width > 1e-100 * (x[-1] - x[0]))


def _pooled(rows: SortedRows, ties: Indices) -> SortedRows:
    """One row for each distinct x."""
    starts, is_weighted = ties[:-1], len(rows.weights) > 0
    totals = np.add.reduceat(rows.weights, starts) if is_weighted else np.diff(ties).astype(float)
    means = np.add.reduceat(rows.weights * rows.y if is_weighted else rows.y, starts) / totals
    x = rows.x[starts]
    x[-1] = rows.x[-1]  # the same range, and so the same unit of stiffness
    return replace(rows, x=read_only(x), y=means, weights=totals)


@kernel
def _scatter(x: Vector, y: Vector, weights: Vector, ties: Indices) -> tuple[float, float]:
    """The sum of squares within runs of ties, and the variance that their means suggest.

    That comes from each mean's distance to the line through its neighbours (Gasser, Sroka and Jennen-Steinmetz 1986).
    """
    within = between = 0.0
    first = middle = last = (0.0, 0.0, 0.0)  # a run's x, its mean and 1 over its weight
    for run in range(len(ties) - 1):
        start, stop = np.uint64(ties[run]), np.uint64(ties[run + 1])
        weight = total = 0.0
        for i in range(start, stop):
            w = weights[i] if len(weights) else 1.0
            weight, total = weight + w, total + w * y[i]
        first, middle, last = middle, last, (x[start] if stop < len(x) else x[-1], total / weight, 1 / weight)
        for i in range(start, stop):
            within += (weights[i] if len(weights) else 1.0) * (y[i] - last[1]) ** 2
        if run > 1:
            share = (last[0] - middle[0]) / (last[0] - first[0])
            error = share * first[1] + (1 - share) * last[1] - middle[1]
            between += error**2 / (share**2 * first[2] + (1 - share) ** 2 * last[2] + middle[2])
    return within, between / (len(ties) - 3)


def _misfit(knots: Knots, stiffness: float) -> tuple[float, float]:
    """The residual sum of squares and the degrees of freedom."""
    return knots.misfit(stiffness)[0], knots.edf(stiffness)


def _held_out_error(knots: Knots, stiffness: float) -> float:
    """Of predicting each inner knot's mean from the others."""
    table, leverages = knots.solve(stiffness)
    if leverages[1:-1].min() > 1 - 1e-6:  # a little stiffer is the same curve, without 0 / 0
        return _held_out_error(knots, 30 * stiffness)
    return float(np.mean(((knots.y - table[:, 0]) / np.maximum(1 - leverages, 1e-14))[1:-1] ** 2))
