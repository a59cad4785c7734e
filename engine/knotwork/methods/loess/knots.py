"""Where a grid's knots go."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from knotwork.methods.loess.condensing import condense
from knotwork.methods.loess.grid import Grid, vertices_of
from knotwork.methods.loess.kernels import COLLINEAR, FIT, INFLUENCE, SUPPORT, VARIANCE, Sources
from knotwork.methods.loess.points import blocks
from knotwork.methods.loess.windows import Windows
from knotwork.support.records import Matrix, Vector
from knotwork.support.run import Run

FitAt = Callable[[Matrix, Run], Matrix]
"""From places to their table of local fits."""

_FIT_TOLERANCE = 2e-4  # of y's standard deviation
_CURVE_TOLERANCE = 0.02  # likewise, at a midpoint that then becomes a knot
_ROOT_TOLERANCE = 2e-3  # of the variance's fourth root
_MOST_HALVINGS = 30  # ties make the exact fit jump, and no number of halvings would settle that
_MARGIN = np.array([1 / 32, 1 / 8, 1 / 2, 2])  # knots beyond a single column's ends, in lengths of its range
_PROBES, _SE_TOLERANCE = 32, 0.15  # rows at which a grid of several axes is checked, and their mean relative error
_WORST_SE = 0.08  # the relative error at any of its most doubtful rows, past which a grid's variances are not used
_TAILS = 4  # long tails may multiply the number of vertices by this
_FINE_KNOTS, _MOST_FINE_KNOTS = {1: 48, 2: 96, 3: 26, 4: 12}, 30_000  # a side, by the number of axes; and on one axis
_KNOTS_PER_WINDOW = {1: 8, 2: 7, 3: 5, 4: 4}  # by the number of axes


class Built(NamedTuple):
    grid: Grid
    lowered: bool
    """Whether a vertex lost terms."""
    condensed: tuple[Windows, Sources] | None = None
    """If the variances that the grid interpolates cannot be trusted."""


def build_grid(windows: Windows, sources: Sources, sample: Matrix, variance: float, run: Run) -> Built | None:
    """None if a fit at every point would be no more work.

    `sample` holds the points of some rows, and `variance` is that of y.
    """
    axes, most = windows.points.shape
    is_condensed = axes > 2 or windows.shear is not None  # stand-ins would not serve
    fewer, masses = condense(windows, sources, sample) if is_condensed else (windows, sources)
    fit_at = partial(fewer.fit_at, sources=masses, stand_ins=fewer.stand_ins(masses))
    steps = _steps(axes, windows.span)
    rotation, shares = _principal_axes(sample)
    turn, probes = np.eye(axes) if rotation is None else rotation, sample[:, :_PROBES]
    bounds = np.hstack([windows.boxes.low, windows.boxes.high])
    if rotation is not None:
        turned = (turn @ windows.points[:, part] for part in blocks(most))
        bounds = np.hstack([np.column_stack([block.min(axis=1), block.max(axis=1)]) for block in turned])
    while steps < most:
        knots = [
            _place_knots(along, ends.min(), ends.max(), max(3, math.ceil(steps * share)), _TAILS ** (1 / axes))
            for along, ends, share in zip(turn @ sample, bounds, shares, strict=True)
        ]
        if axes == 2 and windows.counts.max() >= windows.rows:  # more axes would multiply the work too much
            knots = list(map(_close_in, knots, turn @ windows.points[:, windows.counts.argmax()]))
        if math.prod(map(len, knots)) > most:
            break
        if axes == 1:
            return _refine(knots[0], most, math.sqrt(variance), fit_at, run)
        # Across exactly collinear columns there is only rounding, which must not be extrapolated.
        knots = [along if along[-1] - along[0] > 1e-7 else along[:1] for along in knots]
        fits = fit_at(np.hstack([probes, vertices_of(knots, rotation)]), run)
        grid = Grid.of(knots, fits[:, probes.shape[1] :], rotation)
        # Rows along a thin curve leave most vertices far from any data, and need a finer grid.
        ratios = np.sqrt(grid.fit_at(probes)[VARIANCE] / fits[VARIANCE, : probes.shape[1]])
        if np.abs(np.log(np.clip(ratios, 1 / 3, 3))).mean() < _SE_TOLERANCE:
            built, has_heap = Built(grid, fits[SUPPORT].min() <= COLLINEAR), windows.counts.max() > windows.rows / 2
            if not has_heap and _has_variances(grid, windows, sample, fit_at):
                return built
            return built._replace(condensed=(fewer, masses) if is_condensed else condense(windows, sources, sample))
        steps *= 1.6
    return None


def _has_variances(grid: Grid, windows: Windows, sample: Matrix, fit_at: FitAt) -> bool:
    """Try the outermost points, some rows, and those whose variance moves most when every other knot is left out."""
    halves = [np.append(np.arange(0, len(along) - 1, 2), len(along) - 1) for along in grid.knots]
    coarse = Grid(
        knots=tuple(along[half] for along, half in zip(grid.knots, halves, strict=True)),
        rotation=grid.rotation,
        values=grid.values.reshape(*map(len, grid.knots), 3)[np.ix_(*halves)].reshape(-1, 3),
    )
    sample = np.hstack([sample, windows.loneliest(sample.shape[1])])
    doubts = np.abs(np.log(coarse.fit_at(sample)[VARIANCE] / grid.fit_at(sample)[VARIANCE]))
    count = max(_PROBES, len(grid.values) // 12)
    probes = np.hstack([sample[:, :count], sample.take(doubts.argsort()[-count:], axis=1), windows.outermost()])
    ratios = np.sqrt(grid.fit_at(probes)[VARIANCE] / fit_at(probes, Run())[VARIANCE])
    return bool(np.abs(ratios - 1).max() < _WORST_SE)


def fine_grid(windows: Windows, sources: Sources) -> Grid:
    """For a table that was fitted exactly: as many knots as are cheap, at even steps of rank plus distance."""
    points, axes = windows.points, len(windows.points)
    rotation, shares = _principal_axes(points)
    turn, fit_at = np.eye(axes) if rotation is None else rotation, partial(windows.fit_at, sources=sources)
    knots = []
    for along, share in zip(turn @ points, shares, strict=True):
        levels = np.unique(along)
        places = np.linspace(0, 0.5, len(levels)) + 0.5 * (levels - levels[0]) / (np.ptp(levels) or 1)
        even = np.interp(np.linspace(0, 1, max(3, round(share * _FINE_KNOTS[axes]))), places, levels)
        knots.append(np.unique(even) if np.ptp(levels) > 1e-7 else levels[:1])
    if axes == 1:
        spread = float(np.std(sources.total / sources.weight))
        if refined := _refine(knots[0], _MOST_FINE_KNOTS, spread, fit_at, Run()):
            return refined.grid
        knots = [np.interp(np.linspace(0, 1, _MOST_FINE_KNOTS), np.linspace(0, 1, len(knots[0])), knots[0])]
    return Grid.of(knots, fit_at(vertices_of(knots, rotation), Run()), rotation)


def interpolated(
    curve: Callable[[Vector], Vector], places: Vector, along: Vector, axes: int, span: float, spread: float
) -> Vector:
    """A slow curve at `places` on one of several axes, where the points are at `along` and y has this `spread`."""
    least, greatest = places.min(), places.max()
    knots = _place_knots(along.clip(least, greatest), least, greatest, math.ceil(_steps(axes, span)), _TAILS)
    if 2 * len(knots) > len(places):
        return curve(places)
    values, is_doubtful = curve(knots), np.ones(len(knots), np.bool_)

    def between(places: Vector) -> Vector:
        return np.asarray(Grid.of([knots], np.outer([1, 0, 0], values)).fit_at(np.array([places]))[FIT])

    while is_doubtful.any() and len(knots) < len(places):
        middles = np.setdiff1d(((knots[:-1] + knots[1:]) / 2)[is_doubtful[:-1] | is_doubtful[1:]], knots)
        if not len(middles):
            break
        exact, at = curve(middles), np.searchsorted(knots, middles)
        fails = np.abs(between(middles) - exact) > _CURVE_TOLERANCE * spread
        is_doubtful = np.insert(np.zeros(len(knots), np.bool_), at, fails)
        knots, values = np.insert(knots, at, middles), np.insert(values, at, exact)
    return between(places)


def _steps(axes: int, span: float) -> float:
    return _KNOTS_PER_WINDOW[axes] / math.pow(min(span, 0.5), 1 / axes)


def _principal_axes(sample: Matrix) -> tuple[Matrix | None, Vector]:
    """A rotation and each axis's share of knots: closely correlated columns fill only a grid's diagonal."""
    if len(sample) == 1:
        return None, np.ones(1)
    covariance = np.cov(np.clip(sample, -3, 3))
    close = covariance**2 > np.outer(*[covariance.diagonal()] * 2) / 2
    if not np.triu(close, 1).any():
        return None, np.ones(len(sample))
    variances, directions = np.linalg.eigh(covariance * close)
    logs = np.log(np.maximum(variances, variances[-1] / 100))
    return directions.T, np.exp((logs - logs.mean()) / 5)


def _place_knots(sample: Vector, least: float, greatest: float, steps: int, most_growth: float) -> Vector:
    """Knots at even steps of rank plus distance, where distance in the tails counts by its logarithm."""
    levels, counts = np.unique(np.append(sample, [least, greatest]), return_counts=True)
    if len(levels) <= steps + 1:
        return levels
    heap = len(sample) / steps / 2
    shares = np.minimum(counts, heap) / np.minimum(counts, heap).sum()
    ranks = np.cumsum(shares) - shares / 2
    low, middle, high = np.interp([0.1, 0.5, 0.9], ranks, levels)
    distances = np.clip(np.arcsinh(2 * (levels - middle) / (high - low)), -6, 6)
    measure = ranks + distances / 4
    marks = np.linspace(measure[0], measure[-1], 1 + math.ceil(steps * min(np.ptp(measure) / 1.5, most_growth)))
    knots = np.clip(middle + (high - low) / 2 * np.sinh(np.interp(marks, measure, distances)), least, greatest)
    # A heap of ties takes over the nearest knot, so that its rows are not interpolated.
    nearest = np.round((measure - marks[0]) / (marks[1] - marks[0])).astype(np.intp)
    knots[nearest[counts > heap]] = levels[counts > heap]
    knots[[0, -1]] = least, greatest
    return np.unique(knots)


def _close_in(knots: Vector, heap: float) -> Vector:
    """Add knots ever closer to a heap that fills a window, since beside it windows shrink to nothing."""
    numbers, offsets = np.arange(len(knots)), np.outer([-1, 1], [1 / 2, 1 / 4, 1 / 8, 1 / 16]).ravel()
    return np.union1d(knots, np.interp(np.interp(heap, knots, numbers) + offsets, numbers, knots))


def _refine(knots: Vector, most: int, spread: float, fit_at: FitAt, run: Run) -> Built | None:
    """Halve a single axis's intervals until the even knots alone predict the odd ones."""
    low, high = knots[0], knots[-1]
    knots = np.concatenate([low - (high - low) * _MARGIN[::-1], knots, high + (high - low) * _MARGIN])
    knots = np.union1d(knots, (knots[:-1] + knots[1:]) / 2)
    fits = fit_at(knots[None], run.part(0, _MOST_HALVINGS))
    for halving in range(1, _MOST_HALVINGS):
        probes, exact = knots[1:-1:2], fits[:, 1:-1:2]
        guess = Grid.of([knots[::2]], fits[:, ::2]).fit_at(np.array([probes]))
        # Far from the data a fit is of the size of its own error, and need only be close in proportion.
        inside = (low < probes) & (probes < high)
        size = np.where(inside, np.maximum(spread, np.abs(exact[FIT]) / 20), 10 * (spread + np.abs(exact[FIT])))
        root = exact[VARIANCE] ** 0.25
        fails = np.abs(guess[FIT] - exact[FIT]) > _FIT_TOLERANCE * size
        sound = inside & (exact[INFLUENCE] < 1e4 * exact[VARIANCE])  # else the variance is mostly rounding
        fails |= sound & (np.abs(guess[VARIANCE] ** 0.25 - root) > _ROOT_TOLERANCE * root)
        # The exact fit is slightly jagged, so a probe can pass by luck: neighbours are halved too.
        at = 1 + 2 * np.flatnonzero(fails | (inside & (np.convolve(fails, [1, 1, 1], "same") > 0)))
        before, after = (knots[at - 1] + knots[at]) / 2, (knots[at] + knots[at + 1]) / 2
        room = (knots[at - 1] < before) & (before < knots[at]) & (knots[at] < after) & (after < knots[at + 1])
        new, places = np.concatenate([before[room], after[room]]), np.concatenate([at[room], at[room] + 1])
        if len(new) == 0:
            break
        if len(knots) + len(new) > most:
            return None
        fits = np.insert(fits, places, fit_at(new[None], run.part(halving, _MOST_HALVINGS)), axis=1)
        knots = np.insert(knots, places, new)
    return Built(Grid.of([knots], fits), fits[SUPPORT, (low <= knots) & (knots <= high)].min() <= COLLINEAR)
