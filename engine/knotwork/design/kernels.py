"""The compiled loops under the design matrix.

A row of the design is a few bands. Band `b` of row `r` holds `values[b, r, :]` in the four columns from
`starts[b, r]`; only the first `widths[b]` of these can be non-zero. Four doubles fill one SIMD register.
Vectors and matrices that bands index into are padded by three columns. A kernel that fills bands overwrites
what it filled before, and leaves the other lanes at zero.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from knotwork.support.parallel import kernel, subroutine
from knotwork.support.records import Indices, Matrix, Vector
from knotwork.support.simd import LANES, add_scaled, lane_sum, load, multiply_add, scaled, spread, store

Values = NDArray[np.float64]
Starts = NDArray[np.uint32]
_BLOCK = 256  # rows whose bands stay in the fastest cache while every pair of them is visited
_SLAB = 8  # bands whose rows of a matrix stay in cache while every row of the design is visited


@kernel
def spline_bands(x: Vector, pieces: Matrix, table: Values, first: int, values: Values, starts: Starts) -> None:
    """`pieces` has rows: lower edge (padded with NaN to a power of two), origin, 1 / length, first column."""
    rows, (count, bands, order, _) = len(x), table.shape
    piece = starts[0]
    _find_pieces(x, pieces[0], count, piece)
    for band in range(bands - 1, -1, -1):  # band 0 goes last, since its starts hold the pieces until then
        for row in range(rows):
            at = piece[row]
            local, powers = spread((x[row] - pieces[1, at]) * pieces[2, at]), (at * bands + band) * order
            # A constant order lets the cubic's loop unroll.
            own = _horner(table, powers, 4, local) if order == 4 else _horner(table, powers, order, local)
            store(values, (band * rows + row) * LANES, own)
            starts[band, row] = first + band * LANES + np.int64(pieces[3, at])


@subroutine(forceinline=True)
def _horner(table: Values, first: int, order: int, x: Any) -> Any:
    total = load(table, (first + order - 1) * LANES)
    for power in range(order - 2, -1, -1):
        total = multiply_add(total, x, load(table, (first + power) * LANES))
    return total


@subroutine(error_model="numpy")
def _find_pieces(x: Vector, edges: Vector, count: int, piece: Starts) -> None:
    """An even grid brings each row near its piece. A binary search, on all rows in step, goes the rest of the way.

    `guide` becomes the piece in which each cell starts, held low enough that the search stays within `edges`.
    """
    last = min(len(x) // 8, 16 * count)
    low, density = edges[0], last / (edges[count - 1] - edges[0])
    guide, most = np.zeros(last + 2, np.uint32), 0
    for edge in range(1, count):
        cell = _cell(edges[edge], low, density, last) + 1
        guide[cell] += 1
        most = max(most, guide[cell])
    reach = 1
    while reach <= most:
        reach *= 2
    for cell in range(last + 1):
        guide[cell + 1] = min(guide[cell + 1] + guide[cell], len(edges) - reach)
    for row in range(len(x)):
        piece[row] = _cell(x[row], low, density, last)
    for row in range(len(x)):
        piece[row] = guide[piece[row]]
    step = np.uint32(reach // 2)
    while step:
        for row in range(len(x)):
            piece[row] += step * np.uint32(x[row] >= edges[piece[row] + step])
        step = np.uint32(step // 2)


@subroutine(forceinline=True)
def _cell(x: float, low: float, density: float, last: int) -> Any:
    """It never falls as x rises, whatever the rounding. NaN is in the first."""
    place = (x - low) * density
    place = place if place > 0 else 0.0
    return np.int32(place if place < last else last)


@kernel
def polynomial_bands(
    x: Vector,
    centre: float,
    recurrence: Matrix,
    degrees: Indices,
    sets: bool,
    first: int,
    values: Values,
    starts: Starts,
) -> None:
    """Set each column to the orthogonal polynomial in x of its degree, or else multiply it by that."""
    for band in range(len(starts)):
        starts[band] = first + band * LANES
    polynomials = np.ones((recurrence.shape[1] + 1, _BLOCK))
    for block in range(0, len(x), _BLOCK):
        own = x[block : block + _BLOCK]
        for degree in range(recurrence.shape[1]):
            shift, inverse_norm = recurrence[0, degree], 1 / recurrence[1, degree]
            last_norm = recurrence[1, degree - 1] if degree else 0.0
            earlier, latest, new = polynomials[max(degree - 1, 0)], polynomials[degree], polynomials[degree + 1]
            for row in range(len(own)):
                new[row] = ((own[row] - centre - shift) * latest[row] - last_norm * earlier[row]) * inverse_norm
        for column in range(len(degrees)):
            own_band, lane = values[column // LANES, block:], np.uint32(column % LANES)
            factor = polynomials[degrees[column]]
            for row in range(len(own)):
                own_band[row, lane] = factor[row] if sets else factor[row] * own_band[row, lane]


@kernel
def level_band(codes: Vector, skipped: int, first: int, values: Values, starts: Starts) -> None:
    """A reference level, an unseen one and NaN have no column."""
    for row in range(len(codes)):
        column = int(codes[row]) - skipped if codes[row] >= 0 else -1
        values[0, row, 0] = column >= 0
        starts[0, row] = first + max(column, 0)


@kernel
def multiply_bands(
    left: tuple[Values, Starts, Indices],
    right: tuple[Values, Starts, Indices],
    stride: int,
    first: int,
    values: Values,
    starts: Starts,
) -> None:
    """The row-wise Kronecker product. `stride` is the number of columns on the right."""
    (left_values, left_starts, left_widths), (right_values, right_starts, _) = left, right
    rows, band = starts.shape[1], 0
    for i in range(len(left_widths)):
        for lane in range(left_widths[i]):
            for j in range(len(right_starts)):
                for row in range(rows):
                    product = scaled(left_values[i, row, lane], load(right_values, (j * rows + row) * LANES))
                    store(values, (band * rows + row) * LANES, product)
                    starts[band, row] = first + (left_starts[i, row] + lane) * stride + right_starts[j, row]
                band += 1


@kernel
def add_times(values: Values, starts: Starts, coefficients: Vector, out: Vector) -> None:
    """out += X @ coefficients"""
    bands, rows = starts.shape
    for row in range(rows):
        total = spread(0.0)
        for band in range(bands):
            own = load(values, (band * rows + row) * LANES)
            total = multiply_add(own, load(coefficients, starts[band, row]), total)
        out[row] += lane_sum(total)


@kernel
def add_transposed(values: Values, starts: Starts, widths: Indices, vector: Vector, out: Vector) -> None:
    """out += X.T @ vector"""
    bands, rows = starts.shape
    for row in range(rows):
        for band in range(bands):
            if widths[band] > 1:
                add_scaled(out, starts[band, row], vector[row], load(values, (band * rows + row) * LANES))
            else:  # a load that overlaps part of a recent store has to wait for it
                out[starts[band, row]] += vector[row] * values[band, row, 0]


@kernel
def add_binned(values: Values, starts: Starts, score: Vector, weight: Vector, out: Matrix) -> None:
    bands, rows = starts.shape
    for row in range(rows):
        for band in range(bands):
            value, column = values[band, row, 0], starts[band, row]
            out[0, column] += value * score[row]
            out[1, column] += value**2 * weight[row]
            out[2, column] += (value * score[row]) ** 2


@kernel
def scatter(values: Values, starts: Starts, widths: Indices, out: Matrix) -> None:
    """out += X"""
    for block in range(0, len(out), 8):  # a few rows at a time keep both sides in cache
        for band in range(len(widths)):
            for row in range(block, min(block + 8, len(out))):
                for lane in range(widths[band]):
                    out[row, starts[band, row] + lane] += values[band, row, lane]


@kernel
def add_half_gram(values: Values, starts: Starts, widths: Indices, weights: Vector, out: Matrix) -> None:
    """Add to `out` so that out + out.T gains X.T @ diag(weights) @ X.

    Neighbouring rows often add to the same cells. With many pairs of bands between them, neither waits for the other.
    """
    rows, size = starts.shape[1], out.shape[1]
    for top in range(0, len(starts), _SLAB):
        own_values, own_starts, own_widths = values[top:], starts[top:], widths[top:]
        for row in range(rows):
            for j in range(len(own_starts)):
                right, column = scaled(weights[row], load(own_values, (j * rows + row) * LANES)), own_starts[j, row]
                for i in range(min(_SLAB, j + 1)):
                    if i == j:
                        right = scaled(0.5, right)
                    at, width = own_starts[i, row] * size + column, own_widths[i]
                    add_scaled(out, at, own_values[i, row, 0], right)
                    if width > 1:
                        add_scaled(out, at + size, own_values[i, row, 1], right)
                    if width > 2:
                        add_scaled(out, at + 2 * size, own_values[i, row, 2], right)
                        add_scaled(out, at + 3 * size, own_values[i, row, 3], right)


@kernel
def quadratic_forms(values: Values, starts: Starts, widths: Indices, matrix: Matrix) -> Vector:
    """diag(X @ matrix @ X.T), for a symmetric matrix."""
    (bands, rows), size = starts.shape, matrix.shape[1]
    out = np.zeros(rows)
    for block in range(0, rows, _BLOCK):
        for j in range(bands):
            for i in range(j + 1):
                share, width = 1.0 if i == j else 2.0, widths[i]
                for row in range(np.uint32(block), np.uint32(min(block + _BLOCK, rows))):
                    at = starts[i, row] * size + starts[j, row]
                    total = scaled(values[i, row, 0], load(matrix, at))
                    if width > 1:
                        total = multiply_add(spread(values[i, row, 1]), load(matrix, at + size), total)
                    if width > 2:
                        total = multiply_add(spread(values[i, row, 2]), load(matrix, at + 2 * size), total)
                        total = multiply_add(spread(values[i, row, 3]), load(matrix, at + 3 * size), total)
                    total = multiply_add(total, load(values, (j * rows + row) * LANES), spread(0.0))
                    out[row] += share * lane_sum(total)
    return out


@kernel
def add_half_lagged_gram(
    values: Values, starts: Starts, weights: Vector, runs: Indices, own: Vector, lagged: Vector, out: Matrix
) -> None:
    """Add to `out` so that out + out.T gains M.T @ Q @ M, where row t of M is the weighted sum of X's rows in run t.

    Q is symmetric and tridiagonal: Q[t, t] = own[t], and Q[t, t - 1] = lagged[t].
    """
    (bands, rows), size = starts.shape, out.shape[1]
    # This run's row of M and the last one's, each as bands. Bands that start in the same column share a slot.
    sums, firsts, slots = np.zeros((2 * size, LANES)), np.zeros(2 * size, np.int64), np.full(size, -1, np.int64)
    before = 0
    for run in range(len(own)):
        here, there, count = run % 2 * size, (run + 1) % 2 * size, 0
        for row in range(runs[run], runs[run + 1]):
            for band in range(bands):
                start = np.int64(starts[band, row])
                if slots[start] < 0:
                    slots[start], firsts[here + count] = here + count, start
                    for lane in range(LANES):
                        sums[here + count, lane] = 0.0
                    count += 1
                add_scaled(sums, slots[start] * LANES, weights[row], load(values, (band * rows + row) * LANES))
        for i in range(here, here + count):
            slots[firsts[i]] = -1
            for lane in range(LANES):
                if sums[i, lane]:
                    at, same, other = (firsts[i] + lane) * size, sums[i, lane] * own[run], sums[i, lane] * lagged[run]
                    add_scaled(out, at + firsts[i], same / 2, load(sums, i * LANES))
                    for j in range(i + 1, here + count):
                        add_scaled(out, at + firsts[j], same, load(sums, j * LANES))
                    for j in range(there, there + before):
                        add_scaled(out, at + firsts[j], other, load(sums, j * LANES))
        before = count


@kernel
def within_levels(values: Values, starts: Starts, widths: Indices, table: Indices, size: int) -> tuple[Indices, Matrix]:
    """Each row's level of a factor, and its values in that level's columns, term after term.

    `table` has a row for each band of the factor's terms: the band, its term's first column, the term's columns for
    each level, and where those go among the `size` values.
    """
    rows = starts.shape[1]
    levels, out = np.empty(rows, np.int64), np.zeros((rows, size))
    for band, first, count, offset in table:
        for row in range(rows):
            level, column = divmod(np.uint32(starts[band, row] - first), np.uint32(count))
            levels[row] = level
            for lane in range(widths[band]):
                out[row, offset + column + lane] += values[band, row, lane]
    return levels, out


@kernel
def add_by_level(
    values: Values, starts: Starts, levels: Indices, within: Matrix, weighted: Matrix, blocks: Values, coupling: Matrix
) -> None:
    """blocks += Z'WZ and coupling += Z'WX. In the columns of each row's level, Z has `within` and WZ `weighted`."""
    (bands, rows), size, width = starts.shape, within.shape[1], coupling.shape[1]
    for row in range(rows):
        for i in range(size):
            factor, at = weighted[row, i], (levels[row] * size + i) * width
            for k in range(size):
                blocks[levels[row], i, k] += factor * within[row, k]
            for band in range(bands):
                add_scaled(coupling, at + starts[band, row], factor, load(values, (band * rows + row) * LANES))


@kernel
def level_forms(
    values: Values,
    starts: Starts,
    levels: Indices,
    within: Matrix,
    blocks: tuple[Values, Values],
    coupling: tuple[Values, Indices, Indices, Vector],
    matrix: Matrix,
) -> Vector:
    """z'Fz - 2 z'EC @ matrix @ x for each row, with E, F = blocks and C's rows those of its level."""
    (dense, pointers, columns, entries), (inner, whole) = coupling, blocks
    (bands, rows), (_, size, narrow), width = starts.shape, dense.shape, matrix.shape[1]
    out, products = np.zeros(rows), np.zeros((_BLOCK, LANES))
    pulls, mixed = np.empty((_BLOCK, size)), np.empty((narrow, _BLOCK))
    for block in range(0, rows, _BLOCK):
        count = min(_BLOCK, rows - block)
        pulls[:], mixed[:] = 0, 0
        for own in range(count):
            row, level = block + own, levels[block + own]
            for i in range(size):
                for k in range(size):
                    pulls[own, i] += inner[level, i, k] * within[row, k]
                    out[row] += within[row, i] * whole[level, i, k] * within[row, k]
                for column in range(narrow):
                    mixed[column, own] += pulls[own, i] * dense[level, i, column]
        for band in range(bands):
            for column in range(narrow):  # row after row, so that no sum waits for the one before
                for own in range(count):
                    at = column * width + starts[band, block + own]
                    add_scaled(products, own * LANES, mixed[column, own], load(matrix, at))
            for own in range(count):
                row, first = block + own, levels[block + own] * size
                for i in range(size if len(entries) else 0):
                    for a in range(pointers[first + i], pointers[first + i + 1]):
                        at = columns[a] * width + starts[band, row]
                        add_scaled(products, own * LANES, pulls[own, i] * entries[a], load(matrix, at))
                for lane in range(LANES):
                    out[row] -= 2 * products[own, lane] * values[band, row, lane]
                    products[own, lane] = 0.0
    return out
