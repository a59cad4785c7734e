"""Rows as points: columns put on one scale, neighbours put close together, and ties pooled."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from knotwork.loess.windows import box_size
from knotwork.parallel import kernel
from knotwork.records import Indices, Matrix, Record, Vector, read_only
from knotwork.variables import Variable

FARTHEST = 1e50
"""In scaled units. Farther coordinates are held here, so that their powers stay finite."""
Owners = NDArray[np.uint32]
_ONES = read_only(np.empty(0))  # stands for any number of them
_SAMPLE = 4_000  # rows


class Axis(Record):
    """Distances are measured in (x - origin) / unit."""

    origin: float
    unit: float = Field(gt=0)


@dataclass(frozen=True)
class Cloud:
    """The distinct points."""

    points: Matrix
    """One row per axis."""
    counts: Vector
    owner: Owners
    """The point of each row."""
    sample: Matrix
    """The points of some rows, whatever order those came in."""

    def pool(self, weights: Vector | None, y: Vector = _ONES, level: float = 0.0) -> Vector:
        """The sum of weight × (y - level) at each point."""
        weights = _ONES if weights is None else read_only(weights)
        return read_only(_pool(self.owner, weights, read_only(y), level, np.empty(len(self.counts))))


def blocks(count: int) -> list[slice]:
    """Parts small enough that their temporary arrays stay in the cache."""
    return [slice(start, start + 16_384) for start in range(0, count, 16_384)]


def learn_axes(columns: Sequence[Vector], variables: Sequence[Variable]) -> tuple[Axis, ...]:
    if len(columns) == 1:  # any unit gives the same windows, and this origin rounds no value
        low, high = variables[0].low, variables[0].high
        return (Axis(origin=min(max(0.0, low), high), unit=high - low),)
    return tuple(map(_trimmed_axis, columns))


def _trimmed_axis(column: Vector) -> Axis:
    ordered, trim = np.sort(column), math.ceil(len(column) / 10)
    origin = ordered[len(column) // 2]
    # R scales by the trimmed values alone, and fails if they are all tied.
    for values in (ordered[trim:-trim], ordered):
        if len(values) > 1 and (width := values[-1] - values[0]) > 0:
            values -= origin
            values /= width
            values -= values.mean()
            return Axis(origin=origin, unit=width * math.sqrt(values @ values / (len(values) - 1)))
    return Axis(origin=origin, unit=1.0)


def scaled(columns: Sequence[Vector], axes: Sequence[Axis]) -> Matrix:
    places = np.empty((len(axes), len(columns[0])))
    for place, column, axis in zip(places, columns, axes, strict=True):
        _scale(read_only(column), axis.origin, axis.unit, place)
    return places


def gather(columns: Sequence[Vector], axes: Sequence[Axis]) -> Cloud:
    places, rows = scaled(columns, axes), len(columns[0])
    strips = math.ceil((rows / box_size(*places.shape)) ** (1 / len(axes)))
    # Sorting keys that carry their row in the low bits is several times faster than an argsort.
    row_bits = (1 << rows.bit_length()) - 1
    order, owner = np.empty(rows, np.int64), np.empty(rows, np.uint32)
    _sort_keys(places, strips, row_bits, order.view(np.float64), order)
    order.sort()
    order &= row_bits
    count = _number_points(places, order, owner)
    ranks = np.arange(min(rows, _SAMPLE)) * (math.sqrt(5) - 1) / 2 % 1  # these steps fall in with no regular design
    sample = places.take(order[(ranks * rows).astype(np.intp)], axis=1)
    # The points take the rows' room, by way of the order's, where the counts then stay.
    points, counts = places.ravel()[: len(axes) * count].reshape(-1, count), order.view(np.float64)[:count]
    for point, place in zip(points, places, strict=True):
        counts[owner] = place
        point[:] = counts
    return Cloud(read_only(points), read_only(_pool(owner, _ONES, _ONES, 0.0, counts)), owner, sample)


@kernel
def _number_points(places: Matrix, order: Indices, owner: Owners) -> int:
    count, before = 0, order[0]
    for row in order:
        differs = False
        for axis in range(len(places)):
            differs |= places[axis, row] != places[axis, before]
        count, before = count + differs, row
        owner[row] = count
    return count + 1


@kernel
def _pool(owner: Owners, weights: Vector, y: Vector, level: float, sums: Vector) -> Vector:
    sums.fill(0.0)
    for row in range(len(owner)):
        sums[owner[row]] += (weights[row] if len(weights) else 1.0) * (y[row] - level if len(y) else 1.0)
    return sums


@kernel
def _scale(column: Vector, origin: float, unit: float, out: Vector) -> None:
    for row in range(len(column)):
        place = min(max((column[row] - origin) / unit, -FARTHEST), FARTHEST)
        out[row] = place + 1 / FARTHEST - 1 / FARTHEST  # ties values so close that their distance cubed is zero


@kernel
def _sort_keys(places: Matrix, strips: int, row_bits: int, positions: Vector, keys: Indices) -> None:
    """Order the rows by strips across every axis but the last, and then along the last.

    `positions` and `keys` are the same memory.
    """
    last = len(places) - 1
    for row in range(len(keys)):
        strip, along = 0.0, places[last, row] / (2 + abs(places[last, row])) if last else places[0, row]
        for axis in range(last):
            across = places[axis, row] / (2 + abs(places[axis, row]))
            strip = strip * strips + int((across + 1) / 2 * strips)
            along += across * math.sqrt(axis + 2) / 1000  # keeps apart points that tie on the last axis only
        positions[row] = 3 * strip + along
    for row in range(len(keys)):
        bits = keys[row] ^ ((keys[row] >> 63) & (2**63 - 1))  # an integer that sorts as the float does
        keys[row] = bits & ~row_bits | row
