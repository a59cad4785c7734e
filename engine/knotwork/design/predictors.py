"""Several linear predictors as one design. Their columns lie side by side, and so do their bands."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from knotwork.design.arrow import ArrowGram
from knotwork.design.bands import Banded, Bands, Forms
from knotwork.design.design import Design, Gram
from knotwork.design.kernels import Starts, Values
from knotwork.support.algebra import consecutive
from knotwork.support.parallel import kernel
from knotwork.support.records import Indices, Matrix, Vector
from knotwork.support.simd import LANES, add_scaled, load

_ByPair = Mapping[tuple[int, int], Vector]


class Predictors:
    def __init__(self, design: Design, designs: Sequence[Design], offsets: Sequence[Sequence[int]]) -> None:
        """`design` has the terms of all `designs`, and `offsets` are the variables that each adds as they stand."""
        self.design, self.designs, self.offsets = design, designs, offsets
        self.places = consecutive([design.size for design in designs])
        self.terms = consecutive([len(design.terms) for design in designs])
        self.penalty_rows = consecutive([sum(term.penalty_rows for term in design.terms) for design in designs])
        self._bands = consecutive([len(design.basis.widths) for design in designs])
        self._is_constant = [not (d.terms[-1].margins or own) for d, own in zip(designs, offsets, strict=True)]

    def split(self, bands: Bands) -> list[Bands]:
        return [Bands._make(each[own] for each in bands) for own in self._bands]

    def offset(self, index: int, columns: Sequence[Vector], rows: int) -> Vector:
        return sum((columns[variable] for variable in self.offsets[index]), np.zeros(rows))

    def at(self, columns: Sequence[Vector], rows: int, coefficients: Vector) -> Matrix:
        """A row for each predictor."""
        etas = np.empty((len(self.designs), rows))
        for index, (design, place) in enumerate(zip(self.designs, self.places, strict=True)):
            [own], _ = design.basis.evaluate(columns, rows, [design.banded(coefficients[place])])
            etas[index] = own + self.offset(index, columns, rows)
        return etas

    def etas(self, parts: Sequence[Bands], columns: Sequence[Vector], coefficients: Banded) -> list[Vector]:
        """Of a chunk. After the first, one that is the same in every row is an array of one."""
        return [
            Bands(own.values[:, :1], own.starts[:, :1], own.widths).times(coefficients)
            if index and self._is_constant[index]
            else own.times(coefficients, self.offset(index, columns, own.starts.shape[1]))
            for index, own in enumerate(parts)
        ]


def add_grams(parts: Sequence[Bands], weights: _ByPair, out: Gram) -> None:
    """out += X_j' diag(weights[j, k]) X_k, for each pair of predictors."""
    heads = out.add_levels_of(parts, weights) if isinstance(out, ArrowGram) else parts
    for (j, k), own in weights.items():
        if j == k:
            heads[j].add_gram(own, out.head)
        else:
            _add_cross_products(*heads[k], heads[j].values, heads[j].starts, own, out.head)


def bilinear_forms(parts: Sequence[Bands], quadratic: Forms) -> _ByPair:
    """diag(X_j M X_k'), doubled where j < k. The quadratic form of the two together holds that beside their own."""
    forms = {(j, j): quadratic(own) for j, own in enumerate(parts)}
    for j, k in combinations(range(len(parts)), 2):
        together = Bands._make(np.concatenate([left, right]) for left, right in zip(parts[j], parts[k], strict=True))
        forms[j, k] = quadratic(together) - forms[j, j] - forms[k, k]
    return forms


@kernel
def _add_cross_products(
    left: Values, left_starts: Starts, widths: Indices, right: Values, starts: Starts, weights: Vector, out: Matrix
) -> None:
    """out += left' diag(weights) right, which the design's total mirrors."""
    (bands, rows), size = starts.shape, out.shape[1]
    for i in range(len(widths)):
        for j in range(bands):
            for row in range(rows):
                at, own = left_starts[i, row] * size + starts[j, row], load(right, (j * rows + row) * LANES)
                for lane in range(widths[i]):
                    add_scaled(out, at + lane * size, weights[row] * left[i, row, lane], own)
