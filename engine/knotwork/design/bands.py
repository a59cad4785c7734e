"""The design matrix as an operator. It exists only as bands, one chunk of rows at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, NewType

import numpy as np
import scipy
from numpy.typing import NDArray

from knotwork.design import kernels
from knotwork.design.kernels import Starts, Values
from knotwork.design.margins import Margin
from knotwork.support.algebra import consecutive
from knotwork.support.errors import LimitError
from knotwork.support.parallel import one_blas_thread, shares, thread_map
from knotwork.support.records import Indices, Matrix, Sparse, Vector
from knotwork.support.simd import LANES
from knotwork.support.supervision import check_in, reserve

MOST_DENSE = 30_000
"""Columns with a full matrix of cross-products. It is far above any fit."""
MOST_POOLED = 50_000_000
"""Columns of random effects."""
_PADDING = LANES - 1
_CHUNK_BANDS = 32_768  # about 1 MB: it stays in cache, yet Python's share of the time is small
_MANY_BANDS = 12
_PANEL = 256  # columns


Banded = NewType("Banded", NDArray[np.float64])
"""A vector or matrix laid out for the kernels. Sums of them add up, and only the design reads or makes one."""


class Bands(NamedTuple):
    """B for some rows."""

    values: Values
    starts: Starts
    widths: Indices

    def times(self, coefficients: Banded, offset: Vector | None = None) -> Vector:
        """offset + X @ coefficients"""
        out = np.zeros(self.starts.shape[1]) if offset is None else offset.copy()
        kernels.add_times(self.values, self.starts, coefficients, out)
        return out

    def add_transposed(self, vector: Vector, out: Banded) -> None:
        """out += X.T @ vector"""
        kernels.add_transposed(*self, vector, out)

    def add_gram(self, weights: Vector, out: Banded) -> None:
        """out += X.T @ diag(weights) @ X"""
        if not self._is_nearly_dense(len(out)):
            kernels.add_half_gram(*self, weights, out)
            return
        dense = self.dense(len(out))
        for start in range(0, len(out), _PANEL):  # the upper half, as the kernel leaves it
            own = slice(start, start + _PANEL)
            products = (dense[:, own].T * weights) @ dense[:, start:]
            products[:, :_PANEL] /= 2
            out[own, start:] += products

    def add_lagged_gram(self, weights: Vector, runs: Indices, own: Vector, lagged: Vector, out: Banded) -> None:
        """out += M.T @ Q @ M, where M sums the weighted rows of each run, and Q has these two diagonals."""
        kernels.add_half_lagged_gram(self.values, self.starts, weights, runs, own, lagged, out)

    def add_binned(self, score: Vector, weight: Vector, out: Matrix) -> None:
        """For bands of one column: out's rows gain X'score, diag(X'WX) and the same with score² as W."""
        kernels.add_binned(self.values, self.starts, score, weight, out)

    def quadratic_forms(self, matrix: Banded) -> Vector:
        """diag(X @ matrix @ X.T)"""
        if not self._is_nearly_dense(len(matrix)):
            return kernels.quadratic_forms(*self, matrix)
        dense = self.dense(len(matrix))
        with one_blas_thread():  # a prediction does not ask for it, to save the time
            return np.asarray(np.vecdot(dense @ matrix, dense))

    def dense(self, columns: int) -> Matrix:
        out = np.zeros((self.starts.shape[1], columns))
        kernels.scatter(*self, out)
        return out

    def _is_nearly_dense(self, columns: int) -> bool:
        """BLAS then wins, zeros and all: it is about six times as quick for each product."""
        bands = len(self.widths)
        return bands >= _MANY_BANDS and columns**2 < 6 * bands * int(self.widths.sum())


Forms = Callable[[Bands], Vector]
"""diag(X M X') for some rows and a fixed M. It must pickle."""


def size_of(margins: Sequence[Margin]) -> int:
    return math.prod([margin.size for margin in margins])


class BandedBasis:
    """Blocks of columns side by side, each the row-wise Kronecker product of some margins.

    The product of no margins is the intercept.
    """

    def __init__(self, blocks: Sequence[Sequence[Margin]], most_dense: int = MOST_DENSE) -> None:
        self.blocks, self.most_dense = blocks, most_dense
        self.places = consecutive([size_of(margins) for margins in blocks])
        self.size: int = self.places[-1].stop
        widths = [_product_widths(margins) for margins in blocks]
        self.bands_of = consecutive([len(each) for each in widths])
        self.widths = np.array([width for each in widths for width in each])
        bands = len(self.widths)  # with many, a chunk grows instead, since each costs a call and BLAS needs rows
        self.chunk_rows = max(_CHUNK_BANDS // min(bands, max(bands // 8, 16), 128), 16)

    def zeros(self, dimensions: int = 1) -> Banded:
        """For sums to be added to."""
        if dimensions == 2 and self.size > self.most_dense:
            raise LimitError(f"The model has {self.size:,} coefficients, and the limit is {self.most_dense:,}.")
        return Banded(np.zeros((self.size + _PADDING,) * dimensions))

    def banded(self, array: Vector) -> Banded:
        """A vector or matrix with an entry for each of B's columns."""
        out = self.zeros(array.ndim)
        out[(slice(self.size),) * array.ndim] = array
        return out

    def total(self, sums: Banded) -> Vector:
        """What `add_transposed` or `add_gram` has summed. The kernels add up only half of a symmetric matrix."""
        own = sums[(slice(self.size),) * sums.ndim]
        return own if sums.ndim == 1 else own + own.T

    def chunks(self, columns: Sequence[Vector], rows: slice) -> Iterator[tuple[slice, list[Vector], Bands]]:
        """Each chunk's rows, columns and bands. The next chunk overwrites the bands."""
        bands = None
        for start in range(rows.start, rows.stop, self.chunk_rows):
            check_in()
            count = min(self.chunk_rows, rows.stop - start)
            own = [x[start : start + count] for x in columns]
            bands = self.bands(own, count, bands)
            yield slice(start, start + count), own, bands

    def bands(self, columns: Sequence[Vector], rows: int, used: Bands | None = None) -> Bands:
        """`used` ones are overwritten if they have as many rows, since fresh memory is slow."""
        bands = used if used and used.starts.shape[1] == rows else _blank(self.widths, rows)
        for margins, place, own in zip(self.blocks, self.places, self.bands_of, strict=True):
            if margins or bands is not used:  # an intercept stays as it was
                _fill(margins, columns, place.start, bands.values[own], bands.starts[own])
        return bands

    def sparse(self, columns: Sequence[Vector], rows: int) -> Sparse:
        values, starts, _ = self.bands(columns, rows)
        own, places = np.broadcast_arrays(np.arange(rows)[:, None], starts[..., None] + np.arange(LANES))
        shape = rows, self.size + _PADDING
        return scipy.sparse.csr_array((values.ravel(), (own.ravel(), places.ravel())), shape=shape)[:, : self.size]

    def dense(self, columns: Sequence[Vector], rows: int) -> Matrix:
        """For a grid or a few rows only."""
        return self.bands(columns, rows).dense(self.size)

    def evaluate(
        self, columns: Sequence[Vector], rows: int, coefficients: Sequence[Banded], forms: Forms | None = None
    ) -> tuple[list[Vector], Vector | None]:
        """B @ each set of coefficients, and any forms."""
        reserve("products", 8 * rows * 3 * len(coefficients))
        products = [np.empty(rows) for _ in coefficients]
        variance = None if forms is None else np.empty(rows)

        def evaluate(part: slice) -> None:
            for chunk, _, bands in self.chunks(columns, part):
                for product, each in zip(products, coefficients, strict=True):
                    product[chunk] = bands.times(each)
                if variance is not None and forms is not None:
                    variance[chunk] = np.maximum(forms(bands), 0)

        thread_map(evaluate, shares(rows, self.chunk_rows))
        return products, variance


def _product_widths(margins: Sequence[Margin]) -> tuple[int, ...]:
    return margins[-1].widths * math.prod(sum(m.widths) for m in margins[:-1]) if margins else (1,)


def _blank(widths: Indices, rows: int) -> Bands:
    return Bands(np.zeros((len(widths), rows, LANES)), np.empty((len(widths), rows), np.uint32), widths)


def _fill(margins: Sequence[Margin], columns: Sequence[Vector], first: int, values: Values, starts: Starts) -> None:
    if not margins:
        values[0, :, 0], starts[0] = 1, first
    elif len(margins) == 1:
        margins[0].fill(columns, first, values, starts)
    else:
        sides = []
        for side in (margins[:-1], margins[-1:]):
            bands = _blank(np.array(_product_widths(side)), starts.shape[1])
            _fill(side, columns, 0, bands.values, bands.starts)
            sides.append(tuple(bands))
        left, right = sides
        kernels.multiply_bands(left, right, margins[-1].size, first, values, starts)  # type: ignore[arg-type]
