"""The exact local fit: find the window around a place, and fit a polynomial to the points in it.

Points come in boxes of neighbours. A box's bounds say whether it lies inside a window, outside it or
across its rim, so only the boxes on the rim are searched for the window's radius.
"""

import math
from dataclasses import dataclass
from functools import cache
from itertools import combinations_with_replacement
from typing import NamedTuple, Self

import numba
import numpy as np

from knotwork.parallel import CORES, kernel, thread_map
from knotwork.records import Indices, Matrix, Vector, read_only
from knotwork.run import Run

FIT, VARIANCE, INFLUENCE, LOWERED = range(4)
"""The rows of a table of local fits: the value, its variance over `scale`, the leverage of a row of
weight one at that place, and 1 if the window could not support every term of the polynomial."""

_RIM = 1e-7  # a point this close to the rim is on it: rounding must not tell tied distances apart
_COLLINEAR = 1e-11  # a term is dropped if the earlier terms explain all of it but this share
_BATCH = 256  # points whose terms stay in the fastest cache together
_BUCKETS = 64
_WORTH_A_THREAD, _BETWEEN_REPORTS = 3e5, 1e8  # in products of a point and a moment


class Masses(NamedTuple):
    """Sums over each point's rows, whose weights are w and whose robustness weights are r."""

    weight: Vector
    """Of w r."""
    total: Vector
    """Of w r y."""
    noise: Vector
    """Of w r²: the variance of `total`, over `scale`."""


class _Boxes(NamedTuple):
    size: int
    low: Matrix
    high: Matrix
    rows: Indices


class _Polynomial(NamedTuple):
    factors: Indices
    """Term i is the product of the terms `factors[i]`, after the constant and the linear ones."""
    pairs: Indices
    """Moment i sums the product of the terms `pairs[i]`. The first moments are of the terms alone."""
    moment_of: Indices
    """The moment that each pair of terms gives."""


@dataclass(frozen=True)
class Windows:
    points: Matrix
    """One row per axis, with neighbours close together."""
    counts: Indices
    """The number of rows at each point."""
    boxes: _Boxes
    polynomial: _Polynomial
    rows: int
    stretch: float

    @classmethod
    def over(cls, points: Matrix, counts: Indices, span: float, degree: int) -> Self:
        size = box_size(len(counts))
        starts = np.arange(0, len(counts), size)
        low, high = (bound.reduceat(points, starts, axis=1) for bound in (np.minimum, np.maximum))
        boxes = _Boxes(size, low, high, read_only(np.add.reduceat(counts, starts)))
        rows = window_rows(int(boxes.rows.sum()), span)
        return cls(points, counts, boxes, _polynomial(len(points), degree), rows, math.sqrt(max(span, 1)))

    def fit_at(self, places: Matrix, masses: Masses, run: Run) -> Matrix:
        """The table of local fits, with a column for each column of `places`."""
        count = places.shape[1]
        work = count * (min(self.rows, len(self.counts)) + _BATCH) * len(self.polynomial.pairs)
        tasks = 1 if work < _WORTH_A_THREAD else max(2 * CORES, math.ceil(work / _BETWEEN_REPORTS))
        step = max(1, math.ceil(count / tasks))
        fits = np.empty((4, count))
        fixed = self.points, self.counts, masses, self.boxes, self.polynomial, self.rows, self.stretch

        def fit_some(start: int) -> None:
            run.report(start / count)
            _fit_places(read_only(places), start, min(start + step, count), *fixed, fits)

        thread_map(fit_some, range(0, count, step))
        return fits


def window_rows(rows: int, span: float) -> int:
    return min(rows, math.floor(rows * span + 1e-5))  # 100 × 0.29 falls a hair short of 29


def box_size(points: int) -> int:
    return min(max(32, 16 * round(math.sqrt(points) / 16)), _BATCH)


@cache
def _polynomial(axes: int, degree: int) -> _Polynomial:
    terms = [t for d in range(degree + 1) for t in combinations_with_replacement(range(1, axes + 1), d)]
    products = [tuple(sorted(a + b)) for a in terms for b in terms]
    moments = list(dict.fromkeys(products))
    return _Polynomial(
        np.array([(*term, 0, 0)[:2] for term in terms]),
        np.array([divmod(products.index(moment), len(terms)) for moment in moments]),
        np.array([moments.index(product) for product in products]).reshape(len(terms), -1),
    )


@kernel
def _fit_places(
    places: Matrix,
    start: int,
    stop: int,
    points: Matrix,
    counts: Indices,
    masses: Masses,
    boxes: _Boxes,
    polynomial: _Polynomial,
    rows: int,
    stretch: float,
    fits: Matrix,
) -> None:
    axes, terms = len(points), len(polynomial.factors)
    place, centre, nearest = np.empty(axes), np.empty(axes), np.empty(len(boxes.rows))
    search = np.empty(len(boxes.rows)), np.empty(len(counts)), np.empty(len(counts) + _BUCKETS, np.int64)
    basis, weighted = np.empty((max(terms, axes + 1), 2 * _BATCH)), np.empty((3, 2 * _BATCH))
    moments, factor = np.empty((3, len(polynomial.pairs))), np.empty((terms + 2, terms))
    for column in range(start, stop):
        for axis in range(axes):
            place[axis] = places[axis, column]
        radius = stretch * _radius(place, points, counts, boxes, rows, nearest, centre, search)
        unit = 1 / radius if radius > 0 else 1.0
        # Where ties put every point on the rim, the tricube leaves none, and they count equally instead.
        for flat in range(2):
            moments.fill(0.0)
            filled = 0
            for box in range(len(nearest)):
                if nearest[box] <= radius * radius * (1 + _RIM):
                    first = box * boxes.size
                    size = min(boxes.size, len(counts) - first)
                    _load(points, masses, first, size, place, centre, radius, flat, basis, weighted, filled)
                    filled += size
                if filled >= _BATCH or (filled > 0 and box == len(nearest) - 1):
                    _add_moments(basis, weighted, filled, axes, polynomial, moments)
                    filled = 0
            if moments[0, 0] > 0:
                break
        basis[0, 0] = 1.0
        for axis in range(axes):
            basis[axis + 1, 0] = (place[axis] - centre[axis]) * unit
        _solve(moments, basis, polynomial, factor, fits, column)


@kernel
def _radius(
    place: Vector,
    points: Matrix,
    counts: Indices,
    boxes: _Boxes,
    rows: int,
    nearest: Vector,
    centre: Vector,
    search: tuple[Vector, Vector, Indices],
) -> float:
    """The distance to the `rows`th nearest row.

    Also sets each box's `nearest` squared distance, and a `centre` for the polynomial: a point close
    to `place`, which keeps the normal equations well conditioned however far away the points are.
    """
    farthest, values, tallies = search
    closest = 0
    for box in range(len(nearest)):
        near = far = 0.0
        for axis in range(len(place)):
            below, above = boxes.low[axis, box] - place[axis], place[axis] - boxes.high[axis, box]
            gap, reach = max(below, above, 0.0), min(below, above)
            near, far = near + gap * gap, far + reach * reach
        nearest[box], farthest[box], values[box], tallies[box] = near, far, near, boxes.rows[box]
        closest = box if far < farthest[closest] else closest
    least = _select(values, tallies, len(nearest), rows)
    for box in range(len(nearest)):
        values[box], tallies[box] = farthest[box], boxes.rows[box]
    most = _select(values, tallies, len(nearest), rows)

    found, best, shortest = 0, 0, np.inf
    for box in range(len(nearest)):
        if farthest[box] < least and box != closest:
            rows -= boxes.rows[box]
        elif nearest[box] <= most:
            for point in range(box * boxes.size, min((box + 1) * boxes.size, len(counts))):
                squared = 0.0
                for axis in range(len(place)):
                    offset = points[axis, np.uint64(point)] - place[axis]
                    squared += offset * offset
                if squared < shortest:
                    best, shortest = point, squared
                count = counts[np.uint64(point)]
                values[np.uint64(found)], tallies[np.uint64(found)] = squared, count
                rows -= count * (squared < least)
                found += (least <= squared) & (squared <= most)
    for axis in range(len(place)):
        centre[axis] = points[axis, best]
    return math.sqrt(_select(values, tallies, found, rows) if found else most)


@kernel
def _select(values: Vector, tallies: Indices, size: int, rank: int) -> float:
    """The `rank`th smallest of the first `size` values, each repeated by its tally. Both are overwritten.

    The last entries of `tallies` are room for a histogram.
    """
    histogram = len(tallies) - _BUCKETS
    while True:
        low = high = values[0]
        for i in range(size):
            low, high = min(low, values[i]), max(high, values[i])
        if not high - low > 1e-300:
            return float(high)
        scale = (_BUCKETS - 0.5) / (high - low)
        for bucket in range(_BUCKETS):
            tallies[np.uint64(histogram + bucket)] = 0
        for i in range(size):
            tallies[np.uint64(histogram + int((values[i] - low) * scale))] += tallies[i]
        bucket = 0
        while bucket < _BUCKETS - 1 and rank > tallies[histogram + bucket]:
            rank -= tallies[histogram + bucket]
            bucket += 1
        kept = 0
        for i in range(size):
            value = values[i]
            values[np.uint64(kept)], tallies[np.uint64(kept)] = value, tallies[i]
            kept += int((value - low) * scale) == bucket
        size = kept


@kernel
def _load(
    points: Matrix,
    masses: Masses,
    first: int,
    size: int,
    place: Vector,
    centre: Vector,
    radius: float,
    flat: int,
    basis: Matrix,
    weighted: Matrix,
    filled: int,
) -> None:
    """Append a box's linear terms to `basis`, and its masses times the tricube to `weighted`."""
    # Unsigned indices spare numba's test for negative ones, which would stop these loops vectorising.
    source, target = np.uint64(first), np.uint64(filled)
    unit = 1 / radius if radius > 0 else 1.0
    for axis in range(len(place)):
        at, middle = place[axis], centre[axis]
        for i in range(np.uint64(size)):
            value = points[axis, source + i]
            basis[axis + 1, target + i] = (value - middle) * unit
            basis[0, target + i] = (value - at) * (value - at) + (basis[0, target + i] if axis else 0.0)
    limit = radius * radius * (1 + _RIM if flat else 1 - _RIM)
    shrink = 0.0 if flat else unit * unit * unit
    for i in range(np.uint64(size)):
        squared = basis[0, target + i]
        cube = 1 - squared * math.sqrt(squared) * shrink
        basis[0, target + i] = cube * cube * cube if squared <= limit else 0.0
    for i in range(np.uint64(size)):
        tricube = basis[0, target + i]
        weighted[0, target + i] = tricube * masses.weight[source + i]
        weighted[1, target + i] = tricube * masses.total[source + i]
        weighted[2, target + i] = tricube * tricube * masses.noise[source + i]


# Sums vectorise only if they may be reordered.
@numba.njit(nogil=True, cache=True, fastmath={"contract", "reassoc"})
def _add_moments(
    basis: Matrix, weighted: Matrix, size: int, axes: int, polynomial: _Polynomial, moments: Matrix
) -> None:
    for i in range(size):
        basis[0, i] = 1.0
    for term in range(axes + 1, len(polynomial.factors)):
        left, right = polynomial.factors[term, 0], polynomial.factors[term, 1]
        for i in range(size):
            basis[term, i] = basis[left, i] * basis[right, i]
    for moment in range(len(polynomial.pairs)):
        left, right = polynomial.pairs[moment, 0], polynomial.pairs[moment, 1]
        weight = total = noise = 0.0
        for i in range(size):
            product = basis[left, i] * basis[right, i]
            weight += product * weighted[0, i]
            total += product * weighted[1, i]
            noise += product * weighted[2, i]
        moments[0, moment] += weight
        moments[1, moment] += total
        moments[2, moment] += noise


@kernel
def _solve(
    moments: Matrix, basis: Matrix, polynomial: _Polynomial, factor: Matrix, fits: Matrix, column: int
) -> None:
    """Evaluate the fit where the linear terms are `basis[:, 0]`, by a Cholesky that skips collinear terms."""
    terms = len(polynomial.factors)
    inverse, solution = terms, terms + 1  # spare rows of `factor`
    fit = variance = influence = lowered = 0.0
    for row in range(terms):
        pivot = diagonal = moments[0, polynomial.moment_of[row, row]]
        value = basis[polynomial.factors[row, 0], 0] * basis[polynomial.factors[row, 1], 0]
        for earlier in range(row):
            entry = moments[0, polynomial.moment_of[row, earlier]]
            for k in range(earlier):
                entry -= factor[row, k] * factor[earlier, k]
            factor[row, earlier] = entry = entry * factor[inverse, earlier]
            pivot -= entry * entry
            value -= entry * factor[solution, earlier]
        usable = pivot > _COLLINEAR * diagonal
        lowered = lowered if usable else 1.0
        factor[inverse, row] = 1 / math.sqrt(pivot) if usable else 0.0
        factor[solution, row] = value = value * factor[inverse, row]
        influence += value * value
    for row in range(terms - 1, -1, -1):
        value = factor[solution, row]
        for later in range(row + 1, terms):
            value -= factor[later, row] * factor[solution, later]
        factor[solution, row] = value = value * factor[inverse, row]
        fit += value * moments[1, row]
        variance += value * moments[2, polynomial.moment_of[row, row]] * value
        for later in range(row + 1, terms):
            variance += 2 * value * moments[2, polynomial.moment_of[row, later]] * factor[solution, later]
    fits[FIT, column], fits[VARIANCE, column] = fit, max(variance, 0.0)
    fits[INFLUENCE, column], fits[LOWERED, column] = influence, lowered
