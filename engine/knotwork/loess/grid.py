"""For many points: exact local fits at the vertices of a grid, and cubic interpolation between them."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from knotwork.loess.windows import FIT, INFLUENCE, LOWERED, VARIANCE
from knotwork.parallel import kernel, shares, thread_map
from knotwork.records import Indices, Matrix, Record, StoredMatrix, StoredVector, Vector, read_only, require

FitAt = Callable[[Matrix], Matrix]
"""From places to their table of local fits."""

_FIT_TOLERANCE = 2e-4  # of y's standard deviation
_ROOT_TOLERANCE = 2e-3  # of the variance's fourth root
_MOST_HALVINGS = 30  # ties make the exact fit jump, and no number of halvings would settle that
_MARGIN = np.array([1 / 32, 1 / 8, 1 / 2, 2])  # knots beyond a single column's ends, in lengths of its range
_KNOTS_PER_WINDOW = {1: 8, 2: 6, 3: 5, 4: 4}  # by the number of axes


class Grid(Record):
    kind: Literal["grid"] = "grid"
    knots: tuple[StoredVector, ...] = Field(min_length=1, max_length=4)
    """Along each axis."""
    values: StoredMatrix
    """For each vertex, last axis fastest: the fit, and the fourth roots of its variance and influence.

    Those two grow as the fourth power of the distance from the data, so their roots are nearly straight.
    """

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        for knots in self.knots:
            require(len(knots) and (knots[1:] > knots[:-1]).all(), "knots must increase")
        require(self.values.shape == (math.prod(map(len, self.knots)), 3), "needs three values per vertex")
        return self

    @property
    def dimensions(self) -> int:
        return len(self.knots)

    def fit_at(self, places: Matrix) -> Matrix:
        """The table of local fits, but for its last row."""
        fits = np.empty((3, places.shape[1]))
        thread_map(
            lambda part: _interpolate(
                read_only(places), part.start, part.stop, *self._flat, self.values, fits
            ),
            shares(places.shape[1], 10_000),
        )
        return fits

    @cached_property
    def _flat(self) -> tuple[Vector, Indices]:
        return np.concatenate(self.knots), np.cumsum([0, *map(len, self.knots)])


def build_grid(
    points: Matrix, counts: Indices, span: float, spread: float, fit_at: FitAt
) -> tuple[Grid, bool] | None:
    """The grid, and whether a vertex lost terms. None if a fit at every point would be no more work.

    `spread` is the standard deviation of y.
    """
    axes, most = points.shape
    steps = math.ceil(_KNOTS_PER_WINDOW[axes] / min(span, 0.5) ** (1 / axes))
    knots = [_place_knots(values, counts, min(steps, most)) for values in points]
    if math.prod(map(len, knots)) > most:
        return None
    if axes == 1:
        return _refine(knots[0], most, spread, fit_at)
    fits = fit_at(np.reshape(np.meshgrid(*knots, indexing="ij"), (axes, -1)))
    return _grid(knots, fits), bool(fits[LOWERED].any())


def _place_knots(values: Vector, counts: Indices, steps: int) -> Vector:
    """Knots at even steps of rank plus distance, where distance in the tails counts by its logarithm."""
    stride = max(1, len(values) // max(2000, 8 * steps))
    sample = np.concatenate([values[::stride], [values.min(), values.max()]])
    levels, level_of = np.unique(sample, return_inverse=True)
    if len(levels) <= steps + 1:
        return levels
    shares = np.bincount(level_of[:-2], counts[::stride], len(levels)) / counts[::stride].sum()
    ranks = np.cumsum(shares) - shares / 2
    low, middle, high = np.interp([0.1, 0.5, 0.9], ranks, levels)
    width = (high - low) / 2
    distances = np.arcsinh((levels - middle) / width)
    measure = ranks + distances / 4
    marks = np.linspace(measure[0], measure[-1], 1 + math.ceil(steps * min(np.ptp(measure), 3) / 1.5))
    knots = middle + width * np.sinh(np.interp(marks, measure, distances))
    # A knot moves to the nearest value if that is close, so that heaps of ties are fitted exactly.
    nearest = np.interp(marks, measure, np.arange(len(levels))).round().astype(np.intp)
    is_close = np.abs(measure[nearest] - marks) < (marks[1] - marks[0]) / 2
    return np.unique(np.where(is_close, levels[nearest], knots))


def _refine(knots: Vector, most: int, spread: float, fit_at: FitAt) -> tuple[Grid, bool] | None:
    """Halve a single axis's intervals until the even knots alone predict the odd ones."""
    low, high = knots[0], knots[-1]
    knots = np.concatenate([low - (high - low) * _MARGIN[::-1], knots, high + (high - low) * _MARGIN])
    knots = np.insert(knots, range(1, len(knots)), (knots[:-1] + knots[1:]) / 2)
    knots = np.unique(knots)
    fits = fit_at(knots[None])
    for _ in range(_MOST_HALVINGS):
        probes, exact = knots[1:-1:2], fits[:, 1:-1:2]
        guess = _grid([knots[::2]], fits[:, ::2]).fit_at(np.array([probes]))
        # Far from the data a fit is of the size of its own error, and need only be close in proportion.
        inside = (low < probes) & (probes < high)
        size = np.where(
            inside, np.maximum(spread, np.abs(exact[FIT]) / 20), 10 * (spread + np.abs(exact[FIT]))
        )
        root = exact[VARIANCE] ** 0.25
        fails = np.abs(guess[FIT] - exact[FIT]) > _FIT_TOLERANCE * size
        fails |= inside & (np.abs(guess[VARIANCE] ** 0.25 - root) > _ROOT_TOLERANCE * root)
        # The exact fit is slightly jagged, so a probe can pass by luck: neighbours are halved too.
        at = 1 + 2 * np.flatnonzero(fails | (inside & (np.convolve(fails, [1, 1, 1], "same") > 0)))
        before, after = (knots[at - 1] + knots[at]) / 2, (knots[at] + knots[at + 1]) / 2
        room = (knots[at - 1] < before) & (before < knots[at]) & (knots[at] < after) & (after < knots[at + 1])
        new, places = np.concatenate([before[room], after[room]]), np.concatenate([at[room], at[room] + 1])
        if len(new) == 0:
            break
        if len(knots) + len(new) > most:
            return None
        knots, fits = np.insert(knots, places, new), np.insert(fits, places, fit_at(new[None]), axis=1)
    return _grid([knots], fits), bool(fits[LOWERED, (low <= knots) & (knots <= high)].any())


def _grid(knots: Sequence[Vector], fits: Matrix) -> Grid:
    values = np.column_stack([fits[FIT], fits[VARIANCE] ** 0.25, fits[INFLUENCE] ** 0.25])
    return Grid(knots=tuple(knots), values=values)


@kernel
def _interpolate(
    places: Matrix, start: int, stop: int, knots: Vector, ends: Indices, values: Matrix, fits: Matrix
) -> None:
    """The cubic through the four nearest knots on each axis; beyond them, the line through the last two."""
    axes = len(places)
    first, size = np.empty(axes, np.int64), np.empty(axes, np.int64)
    inverse, lagrange = np.empty((axes, 4)), np.empty(4)
    weights, vertices = np.empty(4**axes), np.empty(4**axes, np.int64)
    bounds = np.empty((axes, 2))
    bounds.fill(np.nan)
    for column in range(start, stop):
        count, weights[0], vertices[0] = 1, 1.0, 0
        for axis in range(axes):
            x, begin, end = places[axis, column], ends[axis], ends[axis + 1]
            if not bounds[axis, 0] <= x < bounds[axis, 1]:  # sorted places seldom leave their interval
                low, high = begin - 1, end
                while high - low > 1:
                    middle = (low + high) // 2
                    low, high = (middle, high) if knots[middle] <= x else (low, middle)
                bounds[axis, 0] = knots[low] if low >= begin else -np.inf
                bounds[axis, 1] = knots[high] if high < end else np.inf
                size[axis] = min(4 if begin <= low and high < end else 2, end - begin)
                first[axis] = min(max(low - 1, begin), end - size[axis])
                for j in range(size[axis]):
                    product = 1.0
                    for k in range(size[axis]):
                        product *= knots[first[axis] + j] - knots[first[axis] + k] if k != j else 1.0
                    inverse[axis, j] = 1 / product
            at, width = first[axis], size[axis]
            a = x - knots[at]
            b = x - knots[at + 1] if width > 1 else 1.0
            c = x - knots[at + 2] if width > 2 else 1.0
            d = x - knots[at + 3] if width > 3 else 1.0
            lagrange[0], lagrange[1], lagrange[2], lagrange[3] = b * c * d, a * c * d, a * b * d, a * b * c
            for i in range(count - 1, -1, -1):
                weight, vertex = weights[np.uint64(i)], vertices[np.uint64(i)] * (end - begin) + at - begin
                for j in range(width):
                    weights[np.uint64(i * width + j)] = weight * lagrange[j] * inverse[axis, j]
                    vertices[np.uint64(i * width + j)] = vertex + j
            count *= width
        fit = variance = influence = 0.0
        for i in range(count):
            vertex = np.uint64(vertices[i])
            fit += weights[i] * values[vertex, FIT]
            variance += weights[i] * values[vertex, VARIANCE]
            influence += weights[i] * values[vertex, INFLUENCE]
        fits[FIT, column], fits[VARIANCE, column], fits[INFLUENCE, column] = fit, variance**4, influence**4
