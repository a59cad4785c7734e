"""A linear predictor in every training row at every cell of a grid, and sums of its gradient for each cell.

Only the terms that read the cells' columns are evaluated anew for each. Arrays are [row, cell], and an axis along
which nothing changes has length one.
"""

from collections.abc import Collection, Sequence

import numpy as np

from knotwork.design.bands import Banded, BandedBasis, Bands
from knotwork.design.cells import add_by_cell
from knotwork.design.kernels import Starts, Values
from knotwork.methods.additive.estimator import Additive
from knotwork.support.parallel import kernel
from knotwork.support.records import Indices, Matrix, Vector, read_only


def spread(x: Matrix, shape: tuple[int, ...]) -> Vector:
    """Flat, with a value for every row and cell of this shape."""
    return (x if x.shape == shape else np.broadcast_to(x, shape)).ravel()


class SplitPredictor:
    """It holds sums, so each thread needs its own."""

    def __init__(self, fit: Additive, moved: Collection[int], cells: int) -> None:
        """`moved` are the variables that differ from cell to cell."""
        self._fit, self._cells = fit, cells
        moves = [any(index in moved for index in term.variables) for term in fit.terms]
        kinds = (_Moving, True), (_Still, False)
        self._groups = [
            kind(fit, own) for kind, wanted in kinds if (own := np.flatnonzero(np.equal(moves, wanted)).tolist())
        ]

    def at(self, columns: Sequence[Matrix]) -> Matrix:
        """From each variable in some rows."""
        parts = [columns[index] for index in self._fit.predictors[0].offsets]
        return sum((group.at(columns) for group in self._groups), sum(parts, np.zeros((1, 1))))

    def add(self, slopes: Matrix) -> None:
        """Add to each cell's sum the gradients in those rows, times these."""
        for group in self._groups:
            group.add(slopes)

    def gradients(self) -> Matrix:
        """[cell, coefficient]"""
        design = self._fit.design
        banded = np.zeros((design.basis.size, self._cells))
        for group in self._groups:
            if (sums := group.sums()).size:  # none for a parameter that the prediction does not depend on
                banded[group.places] = sums[: len(group.places)]
        return np.asarray(design.constraint.T @ banded).T


class _Terms:
    bands: Bands
    """In the latest rows."""

    def __init__(self, fit: Additive, terms: list[int]) -> None:
        design = fit.design
        self.basis = BandedBasis([fit.terms[index].margins for index in terms])
        self.places = np.concatenate([np.r_[design.basis.places[index]] for index in terms])
        self._variables = {variable for index in terms for variable in fit.terms[index].variables}
        self._coefficients: Banded = self.basis.banded(design.expand(fit.coefficients)[self.places])
        self._sums = np.zeros((0, 0))

    def at(self, columns: Sequence[Matrix]) -> Matrix:
        self.shape = np.broadcast_shapes((1, 1), *{columns[index].shape for index in self._variables})
        flat = [read_only(spread(x, self.shape)) if i in self._variables else x[0] for i, x in enumerate(columns)]
        self.bands = self.basis.bands(flat, self.shape[0] * self.shape[1])
        return self.bands.times(self._coefficients).reshape(self.shape)

    def _for_own_rows(self, slopes: Matrix) -> Matrix:
        return np.ascontiguousarray(slopes if self.shape[0] == len(slopes) else slopes.sum(axis=0, keepdims=True))


class _Still(_Terms):
    def add(self, slopes: Matrix) -> None:
        slopes = self._for_own_rows(slopes)
        if not self._sums.size:
            self._sums = np.zeros((len(self._coefficients), slopes.shape[1]))
        _add_products(*self.bands, slopes, self._sums)

    def sums(self) -> Matrix:
        return self._sums


class _Moving(_Terms):
    def add(self, slopes: Matrix) -> None:
        rows, cells = self.shape
        if not self._sums.size:
            self._sums = np.zeros((cells, len(self._coefficients)))
        slopes = np.array(spread(self._for_own_rows(slopes), self.shape))
        add_by_cell(self.bands, np.tile(np.arange(cells), rows), slopes, self._sums)

    def sums(self) -> Matrix:
        return self._sums.T


@kernel
def _add_products(values: Values, starts: Starts, widths: Indices, matrix: Matrix, out: Matrix) -> None:
    """out += B.T @ matrix"""
    for row in range(len(matrix)):
        for band in range(len(widths)):
            for lane in range(widths[band]):
                place, value = starts[band, row] + lane, values[band, row, lane]
                for column in range(matrix.shape[1]):
                    out[place, column] += value * matrix[row, column]
