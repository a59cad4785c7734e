"""For many points: exact local fits at the vertices of a grid, and cubic interpolation between them."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, Self

import numpy as np
import scipy
from pydantic import Field, model_validator

from knotwork.methods.loess.kernels import FIT, INFLUENCE, VARIANCE
from knotwork.support.parallel import kernel, shares, subroutine, thread_map
from knotwork.support.records import Indices, Matrix, Record, StoredMatrix, StoredVector, Vector, read_only, require

_Flat = tuple[Vector, Indices, Indices, Matrix]
"""Every axis's knots end to end, where each axis starts, and what `_choose_stencils` gives."""
_Four = tuple[float, float, float, float]

_step = subroutine(fastmath={"contract"}, _nrt=False)  # no counting of references


class Grid(Record):
    kind: Literal["grid"] = "grid"
    knots: tuple[StoredVector, ...] = Field(min_length=1, max_length=4)
    """Along each axis."""
    rotation: StoredMatrix | None = None
    """From the scaled columns to the grid's axes, if they differ."""
    values: StoredMatrix
    """For each vertex, last axis fastest: the fit, and the fourth roots of its variance and influence.

    Those two grow as the fourth power of the distance from the data, so their roots are nearly straight.
    """

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        for knots in self.knots:
            require(len(knots) and (knots[1:] > knots[:-1]).all(), "knots must increase")
        require(self.values.shape == (math.prod(map(len, self.knots)), 3), "needs three values per vertex")
        require(self.rotation is None or self.rotation.shape == (self.dimensions,) * 2, "needs a square rotation")
        return self

    @classmethod
    def of(cls, knots: Sequence[Vector], fits: Matrix, rotation: Matrix | None = None) -> Self:
        values = np.column_stack([fits[FIT], fits[VARIANCE] ** 0.25, fits[INFLUENCE] ** 0.25])
        return cls(knots=tuple(knots), rotation=rotation, values=values)

    @property
    def dimensions(self) -> int:
        return len(self.knots)

    def fit_at(self, places: Matrix) -> Matrix:
        """The table of local fits, but for its last row."""
        places = self._turned(places)
        fits, fixed = np.empty((3, places.shape[1])), (self._flat, self.values)
        parts = shares(places.shape[1], 40_000 // self.dimensions**2)
        thread_map(lambda part: _interpolate(read_only(places), part.start, part.stop, *fixed, fits), parts)
        return fits

    def cells(self, places: Matrix) -> Indices:
        """The number of the cell that holds each place, or is nearest to it."""
        turned = zip(self.knots, self._turned(places), strict=True)
        intervals = [knots[1:-1].searchsorted(along, "right") for knots, along in turned]
        return np.asarray(np.ravel_multi_index(intervals, self._shape))

    def cells_around(self, cells: Indices) -> Indices:
        """These, and all that touch them."""
        marked = np.zeros(self._shape, np.bool_)
        marked.flat[cells] = True
        return np.flatnonzero(scipy.ndimage.maximum_filter(marked, 3))

    @property
    def _shape(self) -> list[int]:
        """In cells."""
        return [max(len(knots) - 1, 1) for knots in self.knots]

    def centres(self) -> Matrix:
        """Of the cells."""
        middles = [(knots[:-1] + knots[1:]) / 2 if len(knots) > 1 else knots for knots in self.knots]
        return vertices_of(middles, self.rotation)

    def _turned(self, places: Matrix) -> Matrix:
        return np.ascontiguousarray(places) if self.rotation is None else self.rotation @ places

    @cached_property
    def _flat(self) -> _Flat:
        knots, ends = np.concatenate(self.knots), np.cumsum([0, *map(len, self.knots)])
        intervals = len(knots) + self.dimensions
        stencils, inverse = np.empty((intervals, 2), np.int64), np.zeros((intervals, 4))
        _choose_stencils(knots, ends, stencils, inverse)
        return knots, ends, stencils, inverse


def vertices_of(knots: Sequence[Vector], rotation: Matrix | None) -> Matrix:
    """In the scaled columns, last axis fastest."""
    vertices = np.reshape(np.meshgrid(*knots, indexing="ij"), (len(knots), -1))
    return vertices if rotation is None else rotation.T @ vertices


@kernel
def _choose_stencils(knots: Vector, ends: Indices, stencils: Indices, inverse: Matrix) -> None:
    """For each interval, the first and the number of the knots to use, and 1 over their Lagrange denominators.

    That is the cubic through the four nearest knots and, beyond the ends, the line through the last two.
    """
    for axis in range(len(ends) - 1):
        begin, end = ends[axis], ends[axis + 1]
        for above in range(begin, end + 1):
            size = min(4 if begin < above < end else 2, end - begin)
            first = min(max(above - 2, begin), end - size)
            for k in range(first, first + size - 1):
                # Knots crowded beside a wide interval would magnify any jump between them.
                if size > 2 and 10 * (knots[k + 1] - knots[k]) < knots[above] - knots[above - 1]:
                    first, size = above - 1, 2
            stencils[axis + above, 0], stencils[axis + above, 1] = first, size
            for j in range(size):
                product = 1.0
                for k in range(size):
                    product *= knots[first + j] - knots[first + k] if k != j else 1.0
                inverse[axis + above, j] = 1 / product


@kernel
def _interpolate(places: Matrix, start: int, stop: int, flat: _Flat, values: Matrix, fits: Matrix) -> None:
    """The earlier axes blend the vertices into a cubic along the last, on which the places then lie."""
    last, (knots, ends, stencils, inverse) = len(places) - 1, flat
    weights, vertices, aboves = np.empty(4**last), np.empty(4**last, np.int64), np.zeros(last + 1, np.int64)
    column = start
    while column < stop:
        count, weights[0], vertices[0] = 1, 1.0, 0
        for axis in range(last + 1):
            x, begin, end = places[axis, column], ends[axis], ends[axis + 1]
            aboves[axis] = above = _above(knots, begin, end, aboves[axis], x)
            interval = np.uint64(axis + above)
            at, width = stencils[interval, 0], stencils[interval, 1]
            nodes = knots[at], knots[at + min(1, width - 1)], knots[at + min(2, width - 1)], knots[at + width - 1]
            scales = inverse[interval, 0], inverse[interval, 1], inverse[interval, 2], inverse[interval, 3]
            lagrange = _lagrange(x, nodes, width, scales)
            for i in range(count - 1 if axis < last else -1, -1, -1):  # each vertex so far splits in four, in place
                so_far, vertex = weights[np.uint64(i)], vertices[np.uint64(i)] * (end - begin) + at - begin
                for j in range(4):
                    weights[np.uint64(4 * i + j)] = so_far * lagrange[j]
                    vertices[np.uint64(4 * i + j)] = vertex + min(j, width - 1)
            count *= 4 if axis < last else 1
        fit = variance = influence = (0.0, 0.0, 0.0, 0.0)
        for i in range(count):
            first = vertices[i] * (end - begin) + at - begin
            fit = _blend(fit, weights[i], values, FIT, first, width)
            variance = _blend(variance, weights[i], values, VARIANCE, first, width)
            influence = _blend(influence, weights[i], values, INFLUENCE, first, width)

        beyond = column + 1
        if last == 0 and begin < above < end:  # then its neighbours in order lie on the same cubic
            low, high = knots[above - 1], knots[above]
            while beyond < stop and low <= places[0, np.uint64(beyond)] < high:
                beyond += 1
        for place in range(np.uint64(column), np.uint64(beyond)):
            lagrange = _lagrange(places[last, place], nodes, width, scales)
            fits[FIT, place] = _dot(lagrange, fit)
            fits[VARIANCE, place] = _dot(lagrange, variance) ** 4
            fits[INFLUENCE, place] = _dot(lagrange, influence) ** 4
        column = beyond


@_step
def _above(knots: Vector, begin: int, end: int, guess: int, x: float) -> int:
    """The first of an axis's knots that is above x, or `end`."""
    if begin < guess < end and (knots[guess - 1] <= x) & (x < knots[guess]):
        return guess
    above, left = begin, end - begin
    while left > 0:
        half = (left + 1) // 2
        above += half * (knots[np.uint64(above + half - 1)] <= x)
        left -= half
    return above


@_step
def _lagrange(x: float, nodes: _Four, width: int, scales: _Four) -> _Four:
    """The weights of the first `width` nodes. The scales of any others are zero."""
    a, b = x - nodes[0], x - nodes[1] if width > 1 else 1.0
    c, d = x - nodes[2] if width > 2 else 1.0, x - nodes[3] if width > 3 else 1.0
    return b * c * d * scales[0], a * c * d * scales[1], a * b * d * scales[2], a * b * c * scales[3]


@_step
def _blend(sums: _Four, weight: float, values: Matrix, row: int, first: int, width: int) -> _Four:
    return (
        sums[0] + weight * values[np.uint64(first), row],
        sums[1] + weight * values[np.uint64(first + min(1, width - 1)), row],
        sums[2] + weight * values[np.uint64(first + min(2, width - 1)), row],
        sums[3] + weight * values[np.uint64(first + width - 1), row],
    )


@_step
def _dot(u: _Four, v: _Four) -> float:
    return u[0] * v[0] + u[1] * v[1] + u[2] * v[2] + u[3] * v[3]
