"""Many points as a few thousand: each small cell of them becomes the four or eight corners of a box.

Those have the cell's weight, mean and covariance, and its regression of y on x. Cells are small beside the windows
around them, so beside a heap of ties, where windows shrink, and far out in a tail, the points stay as they are.
"""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from knotwork.methods.loess.kernels import Sources
from knotwork.methods.loess.points import Order
from knotwork.methods.loess.windows import Windows
from knotwork.support.parallel import kernel, subroutine
from knotwork.support.records import Indices, Matrix, Vector, read_only

_CELLS = 200  # the fewest that a window's rows may fill
_WIDTH = 0.5  # the most that a cell may have on any axis, over the radius of the window at its centre
_CROWD = 32  # a cell of fewer points must be narrower in proportion, since each of them has more leverage
ANONYMOUS = 8  # rows, which together give none of their own away
_SAMPLED_PER_WINDOW = 100  # rows, from which that radius is judged


class _Limits(NamedTuple):
    points: int
    """A cell of no more is never split."""
    rows: float
    """A cell of more always is."""
    window: float
    """The rows of the sample in a window, at the least."""


def condense(windows: Windows, sources: Sources, sample: Matrix) -> tuple[Windows, Sources]:
    """`sample` holds the points of some rows."""
    span, across = min(windows.span, 1), read_only(_thin_directions(sample) @ sources.points)
    sample = sample[:, : math.ceil(_SAMPLED_PER_WINDOW / span)].T.copy()
    order = np.arange(len(windows.counts), dtype=np.uint32)
    corners = _corners(len(sources.points)).shape[1]
    limits = _Limits(corners, windows.rows / _CELLS, 0.9 * span * len(sample))
    ends = _split(sources.points, across, windows.counts, sample, limits, order)
    return _as_corners(windows, sources, order, ends, corners)


def anonymised(windows: Windows, sources: Sources) -> tuple[Windows, Sources]:
    """In cells of `ANONYMOUS` rows or more, so that no point is a row's own."""
    everyone, is_heap = np.arange(len(windows.counts), dtype=np.uint32), windows.counts >= ANONYMOUS
    cells = list(everyone[is_heap, None])
    waiting = [everyone[~is_heap]] if windows.counts[~is_heap].sum() >= ANONYMOUS else []
    while waiting:
        members = waiting.pop()
        along = (points := sources.points[:, members])[np.ptp(points, axis=1).argmax()]
        members, along = members[ranks := along.argsort(kind="stable")], along[ranks]
        rows = windows.counts[members].cumsum()
        if len(cuts := np.flatnonzero((rows >= ANONYMOUS) & (rows <= rows[-1] - ANONYMOUS))):
            middle = along.searchsorted((along[0] + along[-1]) / 2, "right")
            waiting += np.split(members, [min(max(middle, cuts[0] + 1), cuts[-1] + 1)])
        else:
            cells.append(members)
    return _as_corners(windows, sources, np.concatenate(cells), np.cumsum([0, *map(len, cells)]), 1)


def _corners(axes: int) -> Matrix:
    """Of a box. In four axes, half of them are enough."""
    signs = np.array(list(product((-1.0, 1.0), repeat=min(axes, 3)))).T
    return np.vstack([signs, signs.prod(axis=0)])[:axes]


def _as_corners(windows: Windows, sources: Sources, order: Order, ends: Indices, few: int) -> tuple[Windows, Sources]:
    """Cells start and end at `ends` in `order`. Those of `few` points or fewer keep their own."""
    (axes, size), cells = (signs := _corners(len(sources.points))).shape, len(ends) - 1
    sums, means, products = np.zeros((4, cells)), np.zeros((cells, axes)), np.zeros((cells, axes + 1, axes))
    _add_up(sources, windows.counts, order, ends, sums, means, products)

    variances, directions = np.linalg.eigh(products[:, :axes] / sums[1, :, None, None])
    roots = np.sqrt(variances * (variances > 1e-14 * variances[:, -1:]))[:, :, None]  # the rest is rounding
    turned = directions.transpose(0, 2, 1) @ signs
    points = means[:, :, None] + directions @ (roots * turned)
    masses = np.repeat(sums[:, :, None] / size, size, axis=2)
    masses[0] = (sums[0, :, None] + np.arange(size)) // size  # rows stay whole
    masses[2] += (products[:, axes:] @ directions @ (turned / np.where(roots > 0, roots, np.inf)))[:, 0] / size
    table = np.concatenate([masses, points.transpose(1, 0, 2)])  # by cell and point

    sizes, slots = np.diff(ends)[:, None], np.arange(size)
    used = (slots < sizes) | (sizes > few)
    own = used & (sizes <= few)
    kept = order[(ends[:-1, None] + slots)[own]]
    originals = windows.counts, sources.weight, sources.total, sources.noise, *sources.points
    table[:, own] = [values[kept] for values in originals]
    table = read_only(np.ascontiguousarray(table[:, used]))
    fewer = Windows.over(table[4:], table[0], windows.span, windows.degree, windows.shear)
    return fewer, Sources(fewer.boxes.size, table[4:], table[1], table[2], table[3])


def _thin_directions(sample: Matrix) -> Matrix:
    """Across closely correlated columns, in units of the widest that a cell may be.

    A local quadratic turns on the shape of the rows' spread there, however narrow, and one cell would lose that.
    """
    inner = sample[:, np.abs(sample).max(axis=0) < 4]
    if inner.shape[1] < 2:
        return np.empty((0, len(sample)))
    variances, directions = np.linalg.eigh(np.cov(inner))
    thin = (variances > 1e-14) & (variances < variances[-1] / 50)
    return np.asarray(directions.T[thin] / (1.25 * np.sqrt(variances[thin, None])))


@kernel
def _split(points: Matrix, across: Matrix, counts: Vector, sample: Matrix, limits: _Limits, order: Order) -> Indices:
    """Halve cells across their widest axis, rearranging `order`, and return where in it they start and end."""
    ends, waiting, centre = [0], [len(order)], np.empty(len(points))
    while waiting:
        start, stop = ends[-1], waiting[-1]
        members = order[start:stop]
        width, along, cut = _widest(across, members, centre) if len(across) else (0.0, points[0], 0.0)
        is_done = len(members) <= limits.points
        if width <= 1 and not is_done:
            width, along, cut = _widest(points, members, centre)
            is_done = width == 0 or _is_small(width, centre, members, counts, sample, limits)
        if is_done:
            ends.append(waiting.pop())
            continue
        for i in range(start, stop):  # a partition without branches
            point = order[i]
            order[i], order[start] = order[start], point
            start += along[point] <= cut
        waiting.append(start)
    return np.array(ends)


@subroutine(error_model="numpy")
def _widest(points: Matrix, members: Order, centre: Vector) -> tuple[float, Vector, float]:
    """A cell's greatest width, the coordinates on that axis, and where to cut them. Also sets its `centre`."""
    width, widest, cut = 0.0, 0, 0.0
    for axis in range(len(points)):
        low, high = np.inf, -np.inf
        for point in members:
            low, high = min(low, points[axis, point]), max(high, points[axis, point])
        centre[axis] = (low + high) / 2
        if high - low > width:
            width, widest, cut = high - low, axis, centre[axis] if centre[axis] < high else low
    return width, points[widest], cut


@subroutine(error_model="numpy")
def _is_small(width: float, centre: Vector, members: Order, counts: Vector, sample: Matrix, limits: _Limits) -> bool:
    rows, near = 0.0, 0
    for point in members:
        rows += counts[point]
        if rows > limits.rows:
            return False
    radius = width / _WIDTH * max(_CROWD / len(members), 1)
    for row in range(len(sample)):
        squared = 0.0
        for axis in range(len(centre)):
            squared += (sample[row, axis] - centre[axis]) ** 2
        near += squared < radius**2
    return near < limits.window


@kernel
def _add_up(
    sources: Sources, counts: Vector, order: Order, ends: Indices, sums: Matrix, means: Matrix, products: Matrix
) -> None:
    """Each cell's four masses, its mean, and about that its sums of w x x' (the lower half) and then of w y x'."""
    points, axes = sources.points, len(sources.points)
    for cell in range(len(ends) - 1):
        members = order[ends[cell] : ends[cell + 1]]
        for point in members:
            sums[0, cell] += counts[point]
            sums[1, cell] += sources.weight[point]
            sums[2, cell] += sources.total[point]
            sums[3, cell] += sources.noise[point]
            for axis in range(axes):  # from the first point, so that a tied axis keeps its value exactly
                means[cell, axis] += sources.weight[point] * (points[axis, point] - points[axis, members[0]])
        for axis in range(axes):
            means[cell, axis] = points[axis, members[0]] + means[cell, axis] / sums[1, cell]
        level = sums[2, cell] / sums[1, cell]
        for point in members:
            weight = sources.weight[point]
            for axis in range(axes):
                offset = points[axis, point] - means[cell, axis]
                products[cell, axes, axis] += (sources.total[point] - weight * level) * offset
                for other in range(axis + 1):
                    products[cell, axis, other] += weight * offset * (points[other, point] - means[cell, other])
