"""Rows as points: columns put on one scale, neighbours put close together, and ties pooled."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from knotwork.loess.windows import box_size
from knotwork.parallel import kernel, thread_map
from knotwork.records import Indices, Matrix, Record, Vector, read_only
from knotwork.variables import Variable

FARTHEST = 1e50
"""In scaled units. Farther coordinates are held here, so that their powers stay finite."""


class Axis(Record):
    """Distances are measured in (x - origin) / unit."""

    origin: float
    unit: float


@dataclass(frozen=True)
class Cloud:
    points: Matrix
    """One row per axis."""
    counts: Indices
    owner: Indices
    """The point of each row."""

    def pool(self, values: Vector) -> Vector:
        """The sum of the rows' values at each point."""
        sums = np.zeros(len(self.counts))
        _add_at(sums, self.owner, read_only(values))
        return read_only(sums)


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
    strips = math.ceil((rows / box_size(rows)) ** (1 / axes))
    # Sorting keys that carry their row in the low bits is several times faster than an argsort.
    row_bits = (1 << rows.bit_length()) - 1
    keys = np.empty(rows, np.int64)
    _sort_keys(places, strips, row_bits, keys.view(np.float64), keys)
    keys.sort()
    points, owner = np.empty_like(places), np.empty(rows, np.int64)
    count = _merge_ties(places, keys, row_bits, points, owner)
    counts = keys if count == rows else keys[:count].copy()
    return Cloud(read_only(np.ascontiguousarray(points[:, :count])), read_only(counts), read_only(owner))


@kernel
def _scale(column: Vector, origin: float, unit: float, out: Vector) -> None:
    for row in range(len(column)):
        out[row] = min(max((column[row] - origin) / unit, -FARTHEST), FARTHEST)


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
        positions[row] = 3 * strip + along + 0.0
    for row in range(len(keys)):
        bits = keys[row] ^ ((keys[row] >> 63) & (2**63 - 1))  # an integer that sorts as the float does
        keys[row] = bits & ~row_bits | row


@kernel
def _merge_ties(places: Matrix, keys: Indices, row_bits: int, points: Matrix, owner: Indices) -> int:
    """Copy the distinct points in the keys' order and count them. `keys` becomes the rows at each."""
    for axis in range(len(places)):
        for i in range(len(keys)):
            points[axis, i] = places[axis, np.uint64(keys[i] & row_bits)]
    point, tied = -1, 0
    for i in range(len(keys)):
        is_new = point < 0
        for axis in range(len(places)):
            is_new |= points[axis, i] != points[axis, max(point, 0)]
        point, tied = point + is_new, 1 if is_new else tied + 1
        for axis in range(len(places)):
            points[axis, point] = points[axis, i]
        owner[keys[i] & row_bits] = point
        keys[point] = tied
    return point + 1


@kernel
def _add_at(sums: Vector, owner: Indices, values: Vector) -> None:
    for row in range(len(owner)):
        sums[owner[row]] += values[row]
