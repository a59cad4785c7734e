"""Rows as points: columns put on one scale, neighbours put close together, and ties pooled."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from knotwork.frames.variables import Variable
from knotwork.methods.loess.windows import box_size
from knotwork.support.parallel import kernel, shares, thread_map
from knotwork.support.records import Mask, Matrix, Record, Vector, read_only
from knotwork.support.sorting import sorted_keys

FARTHEST = 1e50
"""In scaled units. Farther coordinates are held here, so that their powers stay finite."""
Order = NDArray[np.uint32]
_ONES, _AS_GIVEN = read_only(np.empty(0)), np.empty(0, np.uint32)  # stand for weights and for an order
_RANKS = np.arange(4_000) * (math.sqrt(5) - 1) / 2 % 1  # of a sample; these steps fall in with no regular design
_WORTH_SHARING = 40_000  # rows


class Scaling(Record):
    """Distances are measured in (x - origin) / unit."""

    origin: float
    unit: float = Field(gt=0)


@dataclass(frozen=True)
class Cloud:
    """The distinct points."""

    points: Matrix
    """One row per axis."""
    counts: Vector
    order: Order
    """The rows of the first point, then those of the second, and so on."""
    sample: Matrix
    """The points of some rows, whatever order those came in."""

    def pool(self, weights: Vector | None, y: Vector, level: float = 0.0) -> tuple[Vector, float]:
        """The sum of weight × (y - level) at each point, and the rows' squared error about their points' means."""
        sums, given = np.empty(len(self.counts)), (_ONES if weights is None else read_only(weights), read_only(y))

        def pool_some(part: slice) -> float:
            first, rows = int(self.counts[: part.start].sum()), int(self.counts[part].sum())
            return _pool(self.order[first : first + rows], self.counts[part], *given, level, sums[part])

        return read_only(sums), sum(thread_map(pool_some, shares(len(sums), _WORTH_SHARING)))

    def spread(self, values: Vector) -> Vector:
        """Each row's point's value."""
        spread = np.empty(len(self.order))
        spread[self.order] = values.repeat(self.counts.astype(np.intp))
        return spread


def blocks(count: int) -> list[slice]:
    """Parts small enough that their temporary arrays stay in the cache."""
    return [slice(start, start + 16_384) for start in range(0, count, 16_384)]


def learn_axes(columns: Sequence[Vector], variables: Sequence[Variable]) -> tuple[Scaling, ...]:
    if len(columns) == 1:  # any unit gives the same windows, and this origin rounds no value
        low, high = variables[0].low, variables[0].high
        return (Scaling(origin=min(max(0.0, low), high), unit=high - low),)
    is_long = len(columns[0]) > _WORTH_SHARING
    return tuple(thread_map(_trimmed_axis, columns) if is_long else map(_trimmed_axis, columns))


def _trimmed_axis(column: Vector) -> Scaling:
    ordered, trim = np.sort(column), math.ceil(len(column) / 10)
    origin = ordered[len(column) // 2]
    # R scales by the trimmed values alone, and fails if they are all tied.
    for values in (ordered[trim:-trim], ordered):
        if len(values) > 1 and (width := values[-1] - values[0]) > 0:
            values -= origin
            values /= width
            values -= values.mean()
            return Scaling(origin=origin, unit=width * math.sqrt(values @ values / (len(values) - 1)))
    return Scaling(origin=origin, unit=1.0)


def scaled(columns: Sequence[Vector], axes: Sequence[Scaling], order: Order = _AS_GIVEN) -> Matrix:
    places = np.empty((len(axes), len(columns[0])))

    def scale_some(part: slice) -> None:
        for place, column, axis in zip(places, columns, axes, strict=True):
            given = read_only(np.ascontiguousarray(column if len(order) else column[part], np.float64))
            _scale(given, order[part], axis.origin, axis.unit, place[part])

    thread_map(scale_some, shares(places.shape[1], _WORTH_SHARING))
    return places


def gather(columns: Sequence[Vector], axes: Sequence[Scaling]) -> Cloud:
    rows = len(columns[0])
    strips = math.ceil((rows / box_size(len(axes), rows)) ** (1 / len(axes)))
    positions = _positions(scaled(columns, axes), strips) if len(axes) > 1 else columns[0]
    order = sorted_keys(positions).astype(np.uint32)  # their low halves
    del positions
    places = scaled(columns, axes, order)
    sample = places.take((_RANKS[:rows] * rows).astype(np.intp), axis=1)
    is_last = np.ones(rows, np.bool_)  # of its point's rows
    (places[:, 1:] != places[:, :-1]).any(axis=0, out=is_last[:-1])
    counts = np.ones(np.count_nonzero(is_last))
    if len(counts) < rows:
        _merge_ties(places, is_last, places.ravel(), counts)
    points = places.ravel()[: len(axes) * len(counts)].reshape(len(axes), -1)
    return Cloud(read_only(points), read_only(counts), order, sample)


@kernel
def _scale(column: Vector, order: Order, origin: float, unit: float, places: Vector) -> None:
    for i in range(len(places)):
        place = min(max((column[order[i] if len(order) else np.uint64(i)] - origin) / unit, -FARTHEST), FARTHEST)
        places[i] = place + 1 / FARTHEST - 1 / FARTHEST  # ties values so close that their distance cubed is zero


@kernel
def _positions(places: Matrix, strips: int) -> Vector:
    """These order the rows by strips across every axis but the last, and then along the last."""
    last, positions = len(places) - 1, np.zeros(places.shape[1])
    for axis in range(last + 1):
        step = 3.0 * strips ** (last - 1 - axis) if axis < last else 0.0
        tilt = math.sqrt(axis + 2) / 1000 if axis < last else 1.0  # keeps apart points that tie on the last axis only
        for row in range(len(positions)):
            across = places[axis, row] / (2 + abs(places[axis, row]))
            positions[row] += step * np.floor((across + 1) / 2 * strips) + tilt * across
    return positions


@kernel
def _merge_ties(places: Matrix, is_last: Mask, points: Vector, counts: Vector) -> None:
    """Fill `points`, which may be the same memory as `places`, axis after axis."""
    at = np.uint64(0)
    for axis in range(len(places)):
        for row in range(len(is_last)):
            points[at] = places[axis, row]
            at += np.uint64(is_last[row])
    at, count = np.uint64(0), 0
    for row in range(len(is_last)):
        counts[at] = count = count + 1
        at, count = at + np.uint64(is_last[row]), count * (not is_last[row])


@kernel
def _pool(order: Order, counts: Vector, weights: Vector, y: Vector, level: float, sums: Vector) -> float:
    point, left, batch = -1, 0.0, np.empty((2, 1024))
    weight = total = mean = within = 0.0
    for start in range(0, len(order), 1024):
        rows = order[start : start + 1024]
        for i in range(len(rows)):  # a loop this short waits for many scattered rows at once
            batch[0, i], batch[1, i] = y[rows[i]] - level, weights[rows[i]] if len(weights) else 1.0
        for i in range(len(rows)):
            value, w = batch[0, i], batch[1, i]
            if left == 0:
                point, left, weight, total, mean = point + 1, counts[np.uint64(point + 1)], w, w * value, value
            else:  # West (1979)
                share = w / (weight + w)
                within += weight * share * (value - mean) ** 2
                weight, total, mean = weight + w, total + w * value, mean + share * (value - mean)
            sums[np.uint64(point)], left = total, left - 1
    return within
