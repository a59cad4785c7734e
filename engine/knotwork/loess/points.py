"""Rows as points: columns put on one scale, neighbours put close together, and ties pooled."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from knotwork.loess.windows import box_size
from knotwork.parallel import kernel, thread_map
from knotwork.records import Indices, Matrix, Record, Vector, read_only
from knotwork.variables import Variable

FARTHEST = 1e50
"""In scaled units. Farther coordinates are held here, so that their powers stay finite."""


class Axis(Record):
    """Distances are measured in (x - origin) / unit."""

    origin: float
    unit: float = Field(gt=0)


@dataclass(frozen=True)
class Cloud:
    """The distinct points. Its methods take and give rows as `order` has them."""

    points: Matrix
    """One row per axis."""
    counts: Indices
    order: Indices
    owner: Indices | None
    """The point of each row. None if there are no ties."""

    def pool(self, values: Vector) -> Vector:
        """The sum of the rows' values at each point."""
        return read_only(values if self.owner is None else np.asarray(np.bincount(self.owner, values), float))

    def spread(self, values: Vector) -> Vector:
        """Each row's point's value."""
        return values if self.owner is None else values.take(self.owner)

    def sample(self, size: int) -> Matrix:
        """The points of some rows. Steps of the golden ratio cannot fall in with a regular design."""
        rows = (np.arange(size) * (math.sqrt(5) - 1) / 2 % 1 * len(self.order)).astype(np.intp)
        points: Matrix = self.points.take(rows if self.owner is None else self.owner[rows], axis=1)
        return points


def learn_axes(columns: Sequence[Vector], variables: Sequence[Variable]) -> tuple[Axis, ...]:
    if len(columns) == 1:  # any unit gives the same windows, and this origin rounds no value
        low, high = variables[0].low, variables[0].high
        return (Axis(origin=min(max(0.0, low), high), unit=high - low),)
    return tuple(thread_map(_trimmed_axis, columns))


def _trimmed_axis(column: Vector) -> Axis:
    ordered, trim = np.sort(column), math.ceil(len(column) / 10)
    origin = ordered[len(column) // 2]
    # R scales by the trimmed values alone, and fails if they are all tied.
    for values in (ordered[trim:-trim], ordered):
        if len(values) > 1 and (width := values[-1] - values[0]) > 0:
            values -= origin
            values /= width
            return Axis(origin=origin, unit=width * values.std(ddof=1))
    return Axis(origin=origin, unit=1.0)


def scaled(columns: Sequence[Vector], axes: Sequence[Axis]) -> Matrix:
    places = np.empty((len(axes), len(columns[0])))
    for place, column, axis in zip(places, columns, axes, strict=True):
        _scale(read_only(column), axis.origin, axis.unit, place)
    return places


def gather(places: Matrix) -> Cloud:
    axes, rows = places.shape
    strips = math.ceil((rows / box_size(axes, rows)) ** (1 / axes))
    # Sorting keys that carry their row in the low bits is several times faster than an argsort.
    row_bits = (1 << rows.bit_length()) - 1
    order = np.empty(rows, np.int64)
    _sort_keys(places, strips, row_bits, order.view(np.float64), order)
    order.sort()
    order &= row_bits
    points = places.take(order, axis=1)
    is_new = (points[:, 1:] != points[:, :-1]).any(axis=0)
    if is_new.all():
        return Cloud(read_only(points), read_only(np.ones(rows, np.int64)), order, None)
    starts = np.flatnonzero(np.append(True, is_new))
    counts, owner = np.diff(starts, append=rows), np.cumsum(np.append(False, is_new))
    return Cloud(read_only(points.take(starts, axis=1)), read_only(counts), order, owner)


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
