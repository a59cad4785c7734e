"""The exact local fit: find the window around a place, and fit a polynomial to the points in it.

Points come in boxes of neighbours. A box's bounds say whether it lies inside a window, outside it or
across its rim, so only the boxes on the rim are searched for the window's radius.
"""

import math
from typing import NamedTuple

import numpy as np

from knotwork.support.parallel import kernel, subroutine
from knotwork.support.records import Indices, Matrix, Vector

FIT, VARIANCE, INFLUENCE, SUPPORT = range(4)
"""The rows of a table of local fits: the value, its variance over `scale`, the leverage of a row of
weight one at that place, and the least share of any term that the earlier terms do not explain."""
COLLINEAR = 1e-11
"""A term with no more support than this is dropped."""

_RIM = 1e-7  # a point this close to the rim is on it: rounding must not tell tied distances apart
_BATCH = 256  # points whose terms stay in the fastest cache together
_STRIDE = 32  # points that a vectorised sum takes at a step
_BUCKETS = 64
_OUTSIDE, _BY_POINTS, _BY_STAND_INS = range(3)  # how a box enters a window

_step = subroutine(error_model="numpy", fastmath={"contract"}, _nrt=False)  # no counting of references


class Sources(NamedTuple):
    """Points in boxes of `size`, with three sums over their rows: of weight w, and robustness weight r."""

    size: int
    points: Matrix
    """One row per axis."""
    weight: Vector
    """The sum of w r."""
    total: Vector
    """The sum of w r y."""
    noise: Vector
    """The sum of w r²: the variance of `total`, over `scale`."""


class Boxes(NamedTuple):
    """Runs of `size` points: their bounds on each axis, and the number of rows in each."""

    size: int
    low: Matrix
    high: Matrix
    diameter: Vector
    rows: Indices


class LocalTerms(NamedTuple):
    """Its terms are the constant, then one per axis, then their products."""

    factors: Indices
    """Term i is the product of the terms `factors[i]`."""
    pairs: Indices
    """Moment i sums the product of the terms `pairs[i]`. The first moments are of the terms alone."""
    moment_of: Indices
    """The moment that each pair of terms gives."""
    shear: Matrix
    """Below its diagonal, what the earlier axes add to each axis's term. The fit is the same but for rounding."""


class _Window(NamedTuple):
    place: Vector
    centre: Vector
    """Of the polynomial: a point close to `place`, which keeps it well conditioned however far away the points are."""
    unit: float
    """One over the radius."""
    taper: float
    """The multiplier of a distance cubed."""
    limit: float
    """The greatest squared distance."""


class _Scratch(NamedTuple):
    nearest: Vector
    farthest: Vector
    """Each box's squared distances."""
    ways: Indices
    """How each box enters."""
    values: Vector
    tallies: Indices
    batch: Matrix
    """Of points. Its first rows are the polynomial's terms, and its last three the masses times the tricube."""


@kernel
def fit_places(
    places: Matrix,
    start: int,
    stop: int,
    sources: Sources,
    stand_ins: Sources,
    counts: Vector,
    boxes: Boxes,
    polynomial: LocalTerms,
    rows: int,
    span: float,
    fits: Matrix,
) -> None:
    """Fill columns `start` to `stop` of the table `fits`. `stand_ins` of size 0 are not used."""
    axes, terms, box_count = len(places), len(polynomial.factors), len(boxes.rows)
    place, centre, stretch = np.empty(axes), np.empty(axes), math.sqrt(max(span, 1.0))
    width = 2 * _BATCH + boxes.size + _STRIDE
    room = len(counts) + width
    batch, tallies = np.empty((max(terms, axes + 1) + 3, width)), np.empty(room + _BUCKETS, np.int64)
    nearest, farthest, ways = np.empty(box_count), np.empty(box_count), np.empty(box_count, np.int64)
    scratch = _Scratch(nearest, farthest, ways, np.empty(room), tallies, batch)
    moments, factor = np.empty((3, len(polynomial.pairs))), np.empty((terms + 2, terms))
    for column in range(start, stop):
        for axis in range(axes):
            place[axis] = places[axis, column]
        radius = stretch * _radius(place, centre, sources.points, counts, boxes, rows, scratch)
        unit, squared = 1 / radius if radius > 0 else 1.0, radius * radius
        # Where ties put every point on the rim, the tricube leaves none, and they count equally instead.
        for taper, limit in ((unit**3, squared * (1 - _RIM)), (0.0, squared * (1 + _RIM))):
            moments.fill(0.0)
            window = _Window(place, centre, unit, taper, limit)
            _choose_ways(boxes, radius if stand_ins.size and taper else 0.0, rows, window, scratch)
            for way, points in ((_BY_POINTS, sources), (_BY_STAND_INS, stand_ins)):
                _add_boxes(points, way, window, polynomial, scratch, moments)
            if moments[0, 0] > 0:
                break
        for axis in range(axes):
            batch[axis + 1, 0] = (place[axis] - centre[axis]) * unit
        _fill_terms(batch, 1, polynomial)
        _solve(moments, batch, polynomial, factor, fits, column)


@_step
def _radius(
    place: Vector, centre: Vector, points: Matrix, counts: Vector, boxes: Boxes, rows: int, scratch: _Scratch
) -> float:
    """The distance to the `rows`th nearest row. Also sets `centre`, and each box's `nearest` and `farthest`."""
    nearest, farthest, ways, values, tallies, batch = scratch
    count = len(nearest)
    for axis in range(len(place)):
        here = place[axis]
        for box in range(count):
            below, above = boxes.low[axis, box] - here, here - boxes.high[axis, box]
            gap, reach = max(below, above, 0.0), min(below, above)
            nearest[box] = gap * gap + (nearest[box] if axis else 0.0)
            farthest[box] = reach * reach + (farthest[box] if axis else 0.0)
    # The radius lies between those of the boxes' nearest and farthest corners.
    for box in range(count):
        values[box], tallies[box] = nearest[box], boxes.rows[box]
    least = _select(values, tallies, count, rows) * (1 - _RIM)
    for box in range(count):
        values[box], tallies[box] = farthest[box], boxes.rows[box]
    most = _select(values, tallies, count, rows) * (1 + _RIM)

    closest, shortest = 0, np.inf
    for box in range(count):
        if farthest[box] < shortest:
            closest, shortest = box, farthest[box]
    for box in range(count):
        is_within = (farthest[box] < least) & (box != closest)
        rows -= boxes.rows[box] * is_within
        ways[box] = _BY_POINTS if (nearest[box] <= most) & ~is_within else _OUTSIDE
    box, found, best, shortest = 0, 0, np.uint64(0), np.inf
    while box < count:
        box, first, size = _next_run(ways, _BY_POINTS, box, boxes.size, len(counts))
        _distances(points, first, size, place, batch, np.uint64(0))
        for i in range(size):
            squared, tally = batch[0, i], int(counts[first + i])
            if squared < shortest:
                best, shortest = first + i, squared
            values[np.uint64(found)], tallies[np.uint64(found)] = squared, tally
            rows -= tally * (squared < least)
            found += (least <= squared) & (squared <= most)
    for axis in range(len(place)):
        centre[axis] = points[axis, best]
    return math.sqrt(_select(values, tallies, found, rows))


@_step
def _next_run(ways: Indices, way: int, box: int, size: int, points: int) -> tuple[int, np.uint64, np.uint64]:
    """The next neighbouring boxes that enter in this way: where to look on from, their first point and their points.

    Unsigned indices spare numba's test for negative ones, which would stop loops vectorising.
    """
    while box < len(ways) and ways[box] != way:
        box += 1
    first = box
    while box < len(ways) and ways[box] == way and (box - first) * size < _BATCH:
        box += 1
    return box, np.uint64(first * size), np.uint64(max(min(box * size, points) - first * size, 0))


@_step
def _distances(points: Matrix, first: np.uint64, size: np.uint64, place: Vector, batch: Matrix, at: np.uint64) -> None:
    """Squared, into the first row of `batch`."""
    for axis in range(len(place)):
        here = place[axis]
        for i in range(size):
            offset = points[axis, first + i] - here
            batch[0, at + i] = offset * offset + (batch[0, at + i] if axis else 0.0)


@_step
def _select(values: Vector, tallies: Indices, size: int, rank: int) -> float:
    """The `rank`th smallest of the first `size` values, each repeated by its tally. Both are overwritten.

    The last entries of `tallies` are room for a histogram.
    """
    histogram = len(tallies) - _BUCKETS
    while True:
        low, high = _extent(values, size)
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


@subroutine(fastmath=True, _nrt=False)  # it vectorises only if no value can be NaN
def _extent(values: Vector, size: int) -> tuple[float, float]:
    low = high = values[0]
    for i in range(size):
        low, high = values[i] if values[i] < low else low, values[i] if values[i] > high else high
    return low, high


@_step
def _choose_ways(boxes: Boxes, radius: float, rows: int, window: _Window, scratch: _Scratch) -> None:
    """Across a box that is small beside the `radius`, the tricube is all but a polynomial, so stand-ins will do.

    It is less so at the rim, but that matters only if the rim holds much of the window's weight.
    """
    nearest, farthest, ways = scratch[:3]
    core = 0
    for box in range(len(ways)):
        core += boxes.rows[box] * (farthest[box] < 0.64 * radius * radius)
    on_rim = radius / 8 if 4 * core > rows else 0.0
    for box in range(len(ways)):
        widest = max(min(radius / 4, radius - math.sqrt(farthest[box])), on_rim)
        way = _BY_STAND_INS if boxes.diameter[box] < widest else _BY_POINTS
        ways[box] = way if nearest[box] <= window.limit else _OUTSIDE


@_step
def _add_boxes(
    sources: Sources, way: int, window: _Window, polynomial: LocalTerms, scratch: _Scratch, moments: Matrix
) -> None:
    box, filled = 0, 0
    while box < len(scratch.ways):
        box, first, size = _next_run(scratch.ways, way, box, sources.size, len(sources.weight))
        _load(sources, first, size, window, scratch.batch, np.uint64(filled))
        if len(window.place) > 2:
            size = _squeeze(scratch.batch, np.uint64(filled), size, window, scratch.tallies)
        filled += np.int64(size).item()
        if filled >= _BATCH or (filled > 0 and box == len(scratch.ways)):
            _add_moments(scratch.batch, filled, polynomial, moments)
            filled = 0


@_step
def _load(sources: Sources, first: np.uint64, size: np.uint64, window: _Window, batch: Matrix, at: np.uint64) -> None:
    """Put some points in `batch`, from column `at`."""
    last, (place, centre, unit, taper, limit) = len(batch) - 1, window
    _distances(sources.points, first, size, place, batch, at)
    for axis in range(len(place)):
        middle = centre[axis]
        for i in range(size):  # held finite beyond the rim
            batch[axis + 1, at + i] = min(max((sources.points[axis, first + i] - middle) * unit, -4.0), 4.0)
    for i in range(size):
        squared = batch[0, at + i]
        cube = 1 - squared * math.sqrt(squared) * taper
        batch[last, at + i] = cube * cube * cube if squared <= limit else 0.0
    for i in range(size):
        batch[last - 2, at + i] = batch[last, at + i] * sources.weight[first + i]
    for i in range(size):
        batch[last - 1, at + i] = batch[last, at + i] * sources.total[first + i]
    for i in range(size):
        batch[last, at + i] *= batch[last, at + i] * sources.noise[first + i]


@_step
def _squeeze(batch: Matrix, at: np.uint64, size: np.uint64, window: _Window, inside: Indices) -> np.uint64:
    """Drop the points beyond the rim, which in many axes are most of a box, and count the rest."""
    kept, axes = np.uint64(0), len(window.place)
    for i in range(at, at + size):
        inside[kept] = i
        kept += np.uint64(batch[0, i] <= window.limit)
    for step in range(axes + 3):
        row = np.uint64(step + 1 if step < axes else len(batch) - 3 + step - axes)
        for i in range(kept):
            batch[row, at + i] = batch[row, np.uint64(inside[i])]
    return kept


@kernel
def box_moments(
    sources: Sources, start: int, stop: int, centres: Matrix, radii: Vector, polynomial: LocalTerms, moments: Matrix
) -> None:
    """The moments of boxes `start` to `stop` about their centres, in units of their radii."""
    batch = np.empty((len(polynomial.factors) + 3, sources.size + _STRIDE))
    for box in range(start, stop):
        window = _Window(centres[box], centres[box], 1 / radii[box] if radii[box] > 0 else 1.0, 0.0, np.inf)
        size = min(sources.size, len(sources.weight) - box * sources.size)
        _load(sources, np.uint64(box * sources.size), np.uint64(size), window, batch, np.uint64(0))
        _add_moments(batch, size, polynomial, moments[box])


@_step
def _fill_terms(batch: Matrix, size: int, polynomial: LocalTerms) -> None:
    """From the offsets along each axis."""
    axes = len(polynomial.shear)
    for i in range(size):
        batch[0, i] = 1.0
    for axis in range(axes - 1, 0, -1):
        for earlier in range(axis):
            slope = polynomial.shear[axis, earlier]
            for i in range(size if slope else 0):
                batch[axis + 1, i] += slope * batch[earlier + 1, i]
    for term in range(axes + 1, len(polynomial.factors)):
        left, right = polynomial.factors[term, 0], polynomial.factors[term, 1]
        for i in range(size):
            batch[term, i] = batch[left, i] * batch[right, i]


@subroutine(fastmath={"contract", "reassoc"}, _nrt=False)  # sums vectorise only if they may be reordered
def _add_moments(batch: Matrix, size: int, polynomial: LocalTerms, moments: Matrix) -> None:
    last, filled, size = len(batch) - 1, size, (size + _STRIDE - 1) // _STRIDE * _STRIDE
    for row in range(len(batch)):
        for i in range(np.uint64(filled), np.uint64(size)):  # or the last few would take as long as the rest
            batch[row, i] = 0.0
    _fill_terms(batch, size, polynomial)
    for moment in range(len(polynomial.pairs)):
        left, right = polynomial.pairs[moment, 0], polynomial.pairs[moment, 1]
        weight = total = noise = 0.0
        for i in range(size):
            product = batch[left, i] * batch[right, i]
            weight += product * batch[last - 2, i]
            total += product * batch[last - 1, i]
            noise += product * batch[last, i]
        moments[0, moment] += weight
        moments[1, moment] += total
        moments[2, moment] += noise


@_step
def _solve(moments: Matrix, batch: Matrix, polynomial: LocalTerms, factor: Matrix, fits: Matrix, column: int) -> None:
    """Evaluate the fit where the terms are `batch[:, 0]`, by a Cholesky that skips collinear terms."""
    terms = len(polynomial.factors)
    inverse, solution = terms, terms + 1  # spare rows of `factor`
    fit, squares, products, influence, support = 0.0, 0.0, 0.0, 0.0, 1.0
    for row in range(terms):
        pivot = diagonal = moments[0, polynomial.moment_of[row, row]]
        value = batch[row, 0]
        for earlier in range(row):
            entry = moments[0, polynomial.moment_of[row, earlier]]
            for k in range(earlier):
                entry -= factor[row, k] * factor[earlier, k]
            factor[row, earlier] = entry = entry * factor[inverse, earlier]
            pivot -= entry * entry
            value -= entry * factor[solution, earlier]
        share = pivot / diagonal if diagonal > 0 else 0.0
        support = min(support, share)
        factor[inverse, row] = 1 / math.sqrt(pivot) if share > COLLINEAR else 0.0
        factor[solution, row] = value = value * factor[inverse, row]
        influence += value * value
    for row in range(terms - 1, -1, -1):
        value = factor[solution, row]
        for later in range(row + 1, terms):
            value -= factor[later, row] * factor[solution, later]
        factor[solution, row] = value = value * factor[inverse, row]
        fit += value * moments[1, row]
        squares += value * moments[2, polynomial.moment_of[row, row]] * value
        for later in range(row + 1, terms):
            products += 2 * value * moments[2, polynomial.moment_of[row, later]] * factor[solution, later]
    # In a barely solvable window the sum cancels, and a standard error should not round down to nothing.
    fits[FIT, column], fits[VARIANCE, column] = fit, max(squares + products, 1e-15 * squares)
    fits[INFLUENCE, column], fits[SUPPORT, column] = influence, support
