"""C, the corner of a block-arrow matrix: q rows for each level of a factor, and a column for each other coefficient.

A level's rows touch most columns of a curve, but few levels of a second factor. So C is [dense | sparse].
"""

import math
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
import scipy
from numpy.typing import NDArray

from knotwork.support.parallel import kernel, shares, thread_map
from knotwork.support.records import Indices, Mask, Matrix, Sparse, Vector

Blocks = NDArray[np.float64]
"""A small matrix for each level."""
Arrays = tuple[Blocks, Indices, Indices, Vector]
Entries = tuple[Indices, Indices, Indices, Vector]
"""Of the sparse part: each one's column, level, row within the level, and value."""
_SLICE = 65_536  # numbers at a time, which stay in cache
_WORTH_THREADS = 4  # slices, or sparse columns


@dataclass(frozen=True)
class Coupling:
    dense: Blocks
    pointers: Indices
    columns: Indices
    values: Vector
    """These three are the sparse part, in compressed rows. Its columns count from the first dense one."""
    width: int

    @classmethod
    def of(cls, dense: Blocks, sparse: Sparse | None = None) -> "Coupling":
        if sparse is None:
            return cls(
                dense,
                np.zeros(math.prod(dense.shape[:2]) + 1, np.int64),
                np.empty(0, np.int64),
                np.empty(0),
                dense.shape[2],
            )
        narrow, pointers, columns = dense.shape[2], sparse.indptr.astype(np.int64), sparse.indices.astype(np.int64)
        return cls(dense, pointers, columns + narrow, sparse.data, narrow + sparse.shape[1])

    def without(self, columns: Mask) -> "Coupling":
        dense, values = self.dense * ~columns[: self.dense.shape[2]], self.values * ~columns[self.columns]
        return Coupling(dense, self.pointers, self.columns, values, self.width)

    def times(self, matrix: Matrix) -> Blocks:
        """C @ matrix"""
        product = self._flat @ matrix[: self.dense.shape[2]]
        if self.values.size:
            product += self._sparse @ matrix
        return product.reshape(*self.dense.shape[:2], matrix.shape[1])

    def transposed_times(self, blocks: Blocks) -> Matrix:
        """C' @ blocks"""
        flat = blocks.reshape(len(self._flat), blocks.shape[2])
        product = self._sparse.T @ flat if self.values.size else np.zeros((self.width, flat.shape[1]))
        product[: self.dense.shape[2]] += self._flat.T @ flat
        return np.asarray(product)

    def combined(self, rows: Sparse) -> Matrix:
        """rows @ C"""
        product = (rows @ self._sparse).toarray()
        product[:, : self.dense.shape[2]] = rows @ self._flat
        return np.asarray(product)

    def gram(self, roots: Blocks) -> Matrix:
        """(MC)'(MC), for a block-diagonal M."""
        narrow, gram = self.dense.shape[2], np.zeros((self.width, self.width))

        def summed(parts: list[slice]) -> Matrix:
            products = (each_times(roots[part], self.dense[part]) for part in parts)
            flats = (product.reshape(len(product) * roots.shape[1], narrow) for product in products)
            return reduce(np.add, (flat.T @ flat for flat in flats))

        if self.values.size:
            middle = each_times(transposed(roots), roots)
            thread_map(lambda entries: _add_sparse_gram(self.arrays, entries, middle, gram), self._entries)
            gram[:narrow] = gram[:, :narrow].T
        gram[:narrow, :narrow] = reduce(np.add, thread_map(summed, self._slices))
        return gram

    def diagonal_blocks(self, matrix: Matrix) -> Blocks:
        """Those of C @ matrix @ C', for a symmetric matrix."""
        levels, count, narrow = self.dense.shape
        blocks: Blocks = np.empty((levels, count, count))
        corner = matrix[:narrow, :narrow]

        def fill(parts: list[slice]) -> None:
            for part in parts:
                own = self.dense[part]
                product = own.reshape(len(own) * count, narrow) @ corner
                np.einsum("gia,gka->gik", product.reshape(own.shape), own, out=blocks[part])

        thread_map(fill, self._slices)
        if self.values.size:
            blocks = sum(
                thread_map(lambda entries: _sparse_blocks(self.arrays, entries, matrix), self._entries), blocks
            )
        return blocks

    @property
    def arrays(self) -> Arrays:
        return self.dense, self.pointers, self.columns, self.values

    @property
    def _flat(self) -> Matrix:
        return self.dense.reshape(len(self.pointers) - 1, self.dense.shape[2])

    @cached_property
    def _sparse(self) -> Sparse:
        return scipy.sparse.csr_array((self.values, self.columns, self.pointers), (len(self.pointers) - 1, self.width))

    @cached_property
    def _entries(self) -> list[Entries]:
        """Some whole columns for each thread. Column by column, one row of a large matrix stays in cache."""
        found, sparse = [], self._sparse.tocsc()
        for part in shares(self.width, _WORTH_THREADS):
            own = sparse[:, part].tocoo()
            level, within = np.divmod(own.row.astype(np.int64), self.dense.shape[1])
            found.append((own.col.astype(np.int64) + part.start, level, within, own.data))
        return found

    @property
    def _slices(self) -> list[list[slice]]:
        """Of the levels, for each thread."""
        step = max(_SLICE // max(self.dense[0].size, 1), 1)
        parts = [slice(start, start + step) for start in range(0, len(self.dense), step)]
        return [parts[share] for share in shares(len(parts), _WORTH_THREADS)]


def transposed(blocks: Blocks) -> Blocks:
    return np.ascontiguousarray(blocks.swapaxes(1, 2))


def each_times(left: Blocks, right: Blocks) -> Blocks:
    """left @ right, for which NumPy would call BLAS once for each level."""
    return left * right if left.shape[2] == 1 else _each_times(left, right)


def unpenalised_roots(blocks: Blocks) -> Blocks:
    """As `inverse_roots`, of the blocks alone."""
    return inverse_roots(np.ascontiguousarray(blocks), np.empty((len(blocks), 0)), np.empty((0, blocks.shape[1])))[0]


@kernel
def _each_times(left: Blocks, right: Blocks) -> Blocks:
    out = np.empty((len(left), left.shape[1], right.shape[2]))
    for level in range(len(left)):
        for i in range(left.shape[1]):
            for j in range(right.shape[2]):
                total = 0.0
                for k in range(left.shape[2]):
                    total += left[level, i, k] * right[level, k, j]
                out[level, i, j] = total
    return out


@kernel
def _add_sparse_gram(coupling: Arrays, entries: Entries, middle: Blocks, out: Matrix) -> None:
    """What these entries add to their columns' rows of C' @ middle @ C."""
    (dense, pointers, columns, values), (_, count, narrow) = coupling, coupling[0].shape
    for column, level, i, value in zip(*entries):  # noqa: B905
        for k in range(count):
            factor, row = middle[level, i, k] * value, level * count + k
            for other in range(narrow):
                out[column, other] += factor * dense[level, k, other]
            for b in range(np.uint64(pointers[row]), np.uint64(pointers[row + 1])):
                out[column, np.uint64(columns[b])] += factor * values[b]


@kernel
def _sparse_blocks(coupling: Arrays, entries: Entries, matrix: Matrix) -> Blocks:
    """What they add to the diagonal blocks of C @ matrix @ C'."""
    (dense, pointers, columns, values), (levels, count, narrow) = coupling, coupling[0].shape
    out = np.zeros((levels, count, count))
    for column, level, i, value in zip(*entries):  # noqa: B905
        for k in range(count):
            row, mixed, own = level * count + k, 0.0, 0.0
            for other in range(narrow):
                mixed += matrix[column, other] * dense[level, k, other]
            for b in range(np.uint64(pointers[row]), np.uint64(pointers[row + 1])):
                own += matrix[column, np.uint64(columns[b])] * values[b]
            out[level, i, k] += value * (mixed + own)
            out[level, k, i] += value * mixed
    return out


@kernel
def inverse_roots(blocks: Blocks, diagonals: Matrix, root: Matrix) -> tuple[Blocks, float, bool]:
    """L⁻¹ for each LL' = block + root' diag(diagonal) root, the sum of their log-determinants, and whether all are
    positive definite. A pivot that is not positive is nudged."""
    size, is_definite = blocks.shape[1], True
    inverses, lower, logs = np.zeros(blocks.shape), np.zeros((size, size)), np.zeros(len(blocks) // 1024 + 1)
    for level in range(len(blocks)):
        for i in range(size):
            for j in range(i + 1):
                entry = blocks[level, i, j]
                for row in range(len(root)):
                    entry += root[row, i] * diagonals[level, row] * root[row, j]
                rest = entry
                for k in range(j):
                    rest -= lower[i, k] * lower[j, k]
                if i == j and not rest > 0:
                    rest, is_definite = 1e-14 * abs(entry) + 1e-100, False
                lower[i, j] = np.sqrt(rest) if i == j else rest * inverses[level, j, j]
            logs[level // 1024] += 2 * np.log(lower[i, i])  # one running total would lose digits
            inverses[level, i, i] = 1 / lower[i, i]
            for j in range(i):
                for k in range(j, i):
                    inverses[level, i, j] -= lower[i, k] * inverses[level, k, j] * inverses[level, i, i]
    return inverses, logs.sum(), is_definite
