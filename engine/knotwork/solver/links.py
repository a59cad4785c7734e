"""An arrow's D where errors are correlated in time: a series that passes from one level to the next links the two.

In a suitable order of the levels, D is then a narrow band. So is its factor, and the entries of D⁻¹ within the band
follow from that alone (Takahashi, Fagan and Chen 1973).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy
from numpy.typing import NDArray
from pydantic import model_validator
from scipy.linalg import lapack

from knotwork.solver.coupling import Blocks, Coupling, each_times, transposed, unpenalised_roots
from knotwork.support.parallel import kernel
from knotwork.support.records import Indices, Matrix, Record, Sparse, StoredIndices, StoredMatrix, Vector, require

_COMPLEX_STEP = 1e-20
_FADED = 1e-30  # of a variance. Further covariances would only be slow, as denormal numbers are.


@dataclass(frozen=True)
class Band:
    """A symmetric matrix over the levels' coefficients. Its arguments and results are in the levels' own order."""

    ranks: Indices
    """Each level's place along the band."""
    entries: Matrix
    """[i, k] is in row i + k and column i."""

    @classmethod
    def of(cls, ranks: Indices, first: Indices, second: Indices, links: Blocks) -> Self:
        """The sum of these blocks, in the rows of a first level and the columns of a second, and their transposes."""
        size = links.shape[1]
        rows = size * ranks[first, None, None] + np.arange(size)[:, None]
        columns = size * ranks[second, None, None] + np.arange(size)
        entries = np.zeros((size * len(ranks), (distances := np.abs(rows - columns)).max(initial=size - 1) + 1))
        np.add.at(entries, (np.minimum(rows, columns), distances), links)
        return cls(ranks, entries)

    def plus(self, blocks: Blocks) -> Self:
        """With these added to its diagonal blocks."""
        entries, (rows, columns) = self.entries.astype(blocks.dtype), np.tril_indices(self._size)
        entries[self._places[:, columns], rows - columns] += blocks[:, rows, columns]
        return replace(self, entries=entries)

    @property
    def blocks(self) -> Blocks:
        """Those on its diagonal."""
        rows, columns = np.indices((self._size, self._size))
        return np.ascontiguousarray(self.entries[self._places[:, np.minimum(rows, columns)], np.abs(rows - columns)])

    @cached_property
    def sparse(self) -> Sparse:
        count, width = self.entries.shape
        lower = scipy.sparse.dia_array((self.entries.T, -np.arange(width)), (count, count)).tocsr()
        return (lower + scipy.sparse.triu(lower.T, 1, "csr"))[self._places.ravel()][:, self._places.ravel()]

    def times(self, blocks: Blocks) -> Blocks:
        return np.asarray(self.sparse @ blocks.reshape(len(self.entries), -1)).reshape(blocks.shape)

    @property
    def log_determinant(self) -> float:
        return 2 * float(np.log(self._lower[:, 0]).sum())

    def solve(self, blocks: Blocks) -> Blocks:
        ordered = np.empty((len(self.entries), blocks.shape[2]), order="F")
        ordered[self._places] = blocks
        return np.ascontiguousarray(lapack.dpbtrs(self._lower.T, ordered, lower=True)[0][self._places])

    @cached_property
    def inverse(self) -> "Band":
        """As far as it lies within the band."""
        return Band(self.ranks, _inverse_within(self._lower))

    def inverse_among(self, own: Indices) -> Matrix:
        """Among some coefficients, counted level by level, however far apart they lie."""
        places, back = np.unique(self._places.ravel()[own], return_inverse=True)
        return _inverse_among(self._lower, self.inverse.entries, places)[np.ix_(back, back)]

    def unlinked(self, coupling: Coupling) -> tuple[Blocks, Coupling, Matrix]:
        """The roots and coupling of an arrow without links that has the same D⁻¹C and blocks of D⁻¹; and C'D⁻¹C."""
        pulls, within = self.solve(coupling.dense), self.inverse.blocks
        whiteners = unpenalised_roots(within)
        blocks = each_times(transposed(whiteners), whiteners)
        return each_times(whiteners, within), Coupling.of(each_times(blocks, pulls)), coupling.transposed_times(pulls)

    def about(self, block: Matrix) -> Blocks:
        """The diagonal blocks of D⁻¹PD⁻¹, where P repeats this block. That is how fast D⁻¹ falls as P is added."""
        moved = self.plus(np.tile(1j * _COMPLEX_STEP * block, (len(self.ranks), 1, 1)))
        return np.asarray(-np.imag(moved.inverse.blocks) / _COMPLEX_STEP)

    @property
    def _size(self) -> int:
        return len(self.entries) // len(self.ranks)

    @cached_property
    def _places(self) -> Indices:
        return self._size * self.ranks[:, None] + np.arange(self._size)

    @cached_property
    def _lower(self) -> Matrix:
        return _cholesky(self.entries)


class StoredBand(Record):
    ranks: StoredIndices
    entries: StoredMatrix

    @model_validator(mode="after")
    def _ranks_are_an_order(self) -> Self:
        require(np.array_equal(np.sort(self.ranks), np.arange(len(self.ranks))), "needs a rank for each level")
        return self


def narrowest(count: int, first: Indices, second: Indices) -> Indices:
    """A rank for each of so many levels, which keeps those of each pair close (Cuthill and McKee 1969)."""
    graph = scipy.sparse.csr_array((np.ones(len(first)), (first, second)), (count, count))
    return np.asarray(scipy.sparse.csgraph.reverse_cuthill_mckee(graph + graph.T, symmetric_mode=True).argsort())


@kernel
def _cholesky(entries: NDArray[Any]) -> NDArray[Any]:
    """L, laid out alike. LAPACK's takes no complex step. A pivot that is not positive is nudged."""
    lower, (count, width) = entries.copy(), entries.shape
    for i in range(count):
        pivot = np.sqrt(lower[i, 0] if lower[i, 0].real > 0 else 1e-14 * entries[i, 0] + 1e-100)
        lower[i, 0] = pivot
        for k in range(1, width):
            lower[i, k] /= pivot
        for k in range(1, min(width, count - i)):
            for far in range(k, width):
                lower[i + k, far - k] -= lower[i, k] * lower[i, far]
    return lower


@kernel
def _inverse_within(lower: NDArray[Any]) -> NDArray[Any]:
    """From the last row up, since L'D⁻¹ = L⁻¹ has nothing above its diagonal."""
    inverse, (count, width) = np.zeros_like(lower), lower.shape
    for i in range(count - 1, -1, -1):
        reach = min(width, count - i)
        inverse[i, 0] = 1 / lower[i, 0]
        for k in range(reach - 1, -1, -1):
            for j in range(1, reach):
                inverse[i, k] -= lower[i, j] * inverse[i + min(j, k), abs(j - k)]
            inverse[i, k] /= lower[i, 0]
    return inverse


@kernel
def _inverse_among(lower: Matrix, inverse: Matrix, places: Indices) -> Matrix:
    """The same recursion, up each column until it fades. The places are in order."""
    width, out = lower.shape[1], np.zeros((len(places), len(places)))
    column: Vector = np.empty(len(lower) + width)
    for b, start in enumerate(places):
        row, last, a = start, start, b
        for k in range(width):
            column[start + k] = inverse[start, k]
        while a >= 0 and last - row < width:
            if row < start:
                column[row] = 0
                for k in range(1, width):
                    column[row] -= lower[row, k] * column[row + k] / lower[row, 0]
            if abs(column[row]) > _FADED * column[start]:
                last = row
            if row == places[a]:
                out[a, b] = out[b, a] = column[row]
                a -= 1
            row -= 1
    return out
