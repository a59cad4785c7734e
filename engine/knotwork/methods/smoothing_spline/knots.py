"""From sorted rows to knots: one at every distinct x, or two for each run of close values."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from knotwork.frames.frame import Frame
from knotwork.methods.smoothing_spline.curve import Curve, gaps_and_shares
from knotwork.methods.smoothing_spline.solver import smooth
from knotwork.support.parallel import kernel, shares, subroutine, thread_map
from knotwork.support.records import Indices, Mask, Matrix, Vector, read_only
from knotwork.support.sorting import ROW, Keys, sorted_keys
from knotwork.support.supervision import check_in

MOST_KNOTS = 5_000
"""More distinct values than this are thinned."""
_FIRST_RUNS = 500
_BLOCK = 32_768  # rows
_MOST_EDF = 0.05  # in one run. The error of thinning grows as this to the power 2.5.
_NO_GAINS = np.empty((0, 5))


@dataclass(frozen=True)
class SortedRows:
    """In order of x, with y measured from `centre` in steps of `unit`."""

    x: Vector
    y: Vector
    weights: Vector
    """Empty stands for ones."""
    centre: float
    unit: float

    @classmethod
    def of(cls, frame: Frame) -> Self:
        keys, response = sorted_keys(frame.columns[0]), frame.response
        check_in()
        given = frame.columns[0], frame.y, read_only(np.empty(0)) if frame.weights is None else frame.weights
        x, y, weights = np.empty(len(keys)), keys.view(np.float64), np.empty(len(given[2]))  # y takes the keys' room
        scaling = response.mean, response.high - response.low or 1.0
        thread_map(lambda at: _take(given, keys[at], *scaling, x[at], y[at], weights[at]), shares(len(x), _BLOCK))
        return cls(read_only(x), y, weights, *scaling)

    def every(self, stride: int) -> Self:
        arrays = {name: getattr(self, name)[::stride].copy() for name in ("y", "weights")}
        return replace(self, x=read_only(self.x[::stride].copy()), **arrays)

    @cached_property
    def ties(self) -> Indices:
        """Where each distinct x starts, and where the last ends."""
        changes = np.ones(len(self.x) + 1, np.bool_)
        np.not_equal(self.x[1:], self.x[:-1], out=changes[1:-1])
        return changes.nonzero()[0]

    @cached_property
    def first_cuts(self) -> Indices:
        """Runs, as places among the distinct values. The first and last values are always knots."""
        distinct = len(self.ties) - 1
        if distinct <= MOST_KNOTS:
            return np.arange(distinct + 1)
        even = np.linspace(1, distinct - 1, _FIRST_RUNS + 1).astype(np.int64)
        ends = self.x[self.ties[even]]
        middles = self.ties.searchsorted(self.x.searchsorted((ends[:-1] + ends[1:]) / 2))  # these part clusters
        cuts = np.sort(np.concatenate([[0, distinct], even, middles]))
        return cuts[np.diff(cuts, prepend=-1) > 0]


class Knots:
    """Rows pooled by runs, which start at `edges`."""

    def __init__(self, rows: SortedRows, edges: Indices) -> None:
        self.rows, self.edges = rows, edges
        pooled, count, within = _pool(rows.x, rows.y, rows.weights, edges)
        self.x, self.y, self.weights = pooled[:, :count]
        self.gaps, self.shares = gaps_and_shares(self.x, self.weights)
        self.weight = float(self.weights.sum())
        self.within = within / self.weight
        """The mean squared error that pooling sets aside."""
        self._solved_for = math.nan

    def solve(self, stiffness: float) -> tuple[Matrix, Vector]:
        """The solver's table, and each knot's leverage."""
        if stiffness != self._solved_for:
            noise = stiffness / self.shares
            table = smooth(self.gaps, noise, self.y, _NO_GAINS)
            self._solved_for, self._solution = stiffness, (table, table[:, 2] / noise)
        return self._solution

    def edf(self, stiffness: float) -> float:
        return float(self.solve(stiffness)[1].sum())

    def curve(self, stiffness: float, centre: float = 0, unit: float = 1) -> Curve:
        table = self.solve(stiffness)[0]
        values, slopes = centre + unit * table[:, 0], unit / (self.x[-1] - self.x[0]) * table[:, 1]
        return Curve(knots=self.x, values=values, slopes=slopes, weights=self.weights, stiffness=stiffness)

    def blocks(self) -> Iterator[tuple[Indices, Vector, Vector, Vector]]:
        """Whole runs, few enough to stay in the cache: their edges, and their rows' x, y and weights."""
        rows, firsts = self.rows, self.edges.searchsorted(np.arange(0, len(self.rows.x), _BLOCK))
        for first, last in pairwise(sorted({*firsts.tolist(), len(self.edges) - 1})):
            part = slice(self.edges[first], self.edges[last])
            yield self.edges[first : last + 1] - part.start, rows.x[part], rows.y[part], rows.weights[part]

    def misfit(self, stiffness: float) -> tuple[float, Mask]:
        """The rows' squared error, and the runs whose neighbouring residuals agree too well to be noise."""
        table = self.solve(stiffness)[0]
        sums = thread_map(lambda block: _residual_sums(self.x, table, *block), list(self.blocks()))
        errors, products, squares = np.concatenate(sums, axis=1)
        alone = products > 5 * np.sqrt(squares)
        return errors.sum(), alone | (products[~alone].sum() > 5 * math.sqrt(squares[~alone].sum()))

    def parts_needed(self, stiffness: float) -> Vector:
        """Into how many each run must be cut for the curve to be all but straight along it."""
        edf = np.add.reduceat(self.solve(stiffness)[1], np.searchsorted(self.x, self.rows.x[self.edges[:-1]]))
        return np.where(edf > _MOST_EDF, 1.5 * edf / _MOST_EDF, 1)


def finer_cuts(cuts: Indices, parts: Vector) -> Indices:
    sizes = np.diff(cuts)
    ends = np.concatenate([[0], np.minimum(np.ceil(parts), sizes).cumsum()])
    return np.interp(np.arange(ends[-1] + 1), ends, cuts).astype(np.int64)


@kernel
def _take(given: tuple[Vector, ...], keys: Keys, centre: float, unit: float, x: Vector, y: Vector, w: Vector) -> None:
    for i in range(len(keys)):
        row = keys[i] & ROW
        x[i], y[i] = given[0][row], (given[1][row] - centre) / unit
        if len(w):
            w[i] = given[2][row]


@subroutine(error_model="numpy", fastmath={"contract", "reassoc"})  # sums vectorise only if they may be reordered
def _moments(x: Vector, y: Vector, weights: Vector, start: int, stop: int, per_width: float) -> tuple[float, ...]:
    """With t = (x - x[start]) × `per_width`: the weight, the means of t and y, and about those Σw t², t³, ty and y²."""
    weight = centre = mean = second = third = cross = squares = 0.0
    for i in range(np.uint64(start), np.uint64(stop)):
        w = weights[i] if len(weights) else 1.0
        weight, centre, mean = weight + w, centre + w * _along(x[i], x[start], per_width, 0.0), mean + w * y[i]
    centre, mean = centre / weight, mean / weight
    for i in range(np.uint64(start), np.uint64(stop)):
        w, t, error = weights[i] if len(weights) else 1.0, _along(x[i], x[start], per_width, centre), y[i] - mean
        second, third = second + w * t * t, third + w * t * t * t
        cross, squares = cross + w * t * error, squares + w * error * error
    return weight, centre, mean, second, third, cross, squares


@subroutine(fastmath=False)
def _along(x: float, low: float, per_width: float, centre: float) -> float:
    """Apart from the sums, since reordering this would cancel digits."""
    return (x - low) * per_width - centre


@kernel
def _pool(x: Vector, y: Vector, weights: Vector, edges: Indices) -> tuple[Matrix, int, float]:
    """The knots' x, y and weight, their count, and the sum of squares left within runs.

    A run of several values gets the two points of its Gaussian quadrature, on its least-squares line. They
    have the run's first four moments in x and its first two cross-moments with y, so they pull as it does.
    """
    pooled, count, within = np.empty((3, min(2 * len(edges), len(x)))), 0, 0.0
    for run in range(len(edges) - 1):
        start, stop = edges[run], edges[run + 1]
        low, high = x[start], x[stop - 1]
        per_width = 1 / (high - low) if high - low > 1e-300 else 0.0
        weight, centre, mean, second, third, cross, squares = _moments(x, y, weights, start, stop, per_width)
        within += squares
        skew = third / second / 2
        far = skew + math.copysign(math.sqrt(skew * skew + second / weight), skew)
        near = -second / weight / far
        below, above = min(near, far), max(near, far)
        first = max(low + (centre + below) * (high - low), low)
        last = min(low + (centre + above) * (high - low), high)
        if second > 0 and first < last:
            within -= cross * (cross / second)
            for place, t, other in ((first, below, above), (last, above, below)):
                pooled[0, count], pooled[1, count] = place, mean + t * cross / second
                pooled[2, count] = weight * other / (other - t)
                count += 1
        else:
            pooled[0, count], pooled[1, count], pooled[2, count] = low + centre * (high - low), mean, weight
            count += 1
    return pooled, count, max(within, 0.0)


@kernel
def _residual_sums(knots: Vector, table: Matrix, edges: Indices, x: Vector, y: Vector, weights: Vector) -> Matrix:
    """For each run: the squared error, and the sum and sum of squares of neighbouring residuals' products."""
    sums, before, place = np.empty((3, len(edges) - 1)), 0.0, x[0]
    k, left, right, gap = 0, 0.0, -np.inf, 0.0
    value = linear = quadratic = cubic = 0.0
    for run in range(len(edges) - 1):
        error = total = square = 0.0
        for i in range(np.uint64(edges[run]), np.uint64(edges[run + 1])):
            if x[i] >= right:  # the next cubic, in shares of its gap
                while k < len(knots) - 2 and x[i] >= knots[k + 1]:
                    k += 1
                left, right, value = knots[k], knots[k + 1], table[k, 0]
                gap, rise = right - left, table[k + 1, 0] - value
                share = gap / (knots[-1] - knots[0])
                linear, arriving = share * table[k, 1], share * table[k + 1, 1]
                quadratic, cubic = 3 * rise - 2 * linear - arriving, linear + arriving - 2 * rise
            t = (x[i] - left) / gap
            residual = y[i] - value - t * (linear + t * (quadratic + t * cubic))
            error += (weights[i] if len(weights) else 1.0) * residual * residual
            product = residual * before * (x[i] != place)  # tied rows are in no particular order
            total, square, before, place = total + product, square + product * product, residual, x[i]
        sums[0, run], sums[1, run], sums[2, run] = error, total, square
    return sums
