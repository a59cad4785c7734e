"""The score residuals of a Cox model, summed by cluster (Lin and Wei 1989).

A row's is Σ (x - mean) × (its events - its risk × hazard), over the times at which it is at risk. That is x times its
martingale residual, less the mean at its own event, plus its risk × the running sum of hazard × mean.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from knotwork.design.bands import Banded, BandedBasis
from knotwork.design.cells import add_products_by_cell, add_rows, zeros_by_cell
from knotwork.design.passes import Chunk, TrainingRows
from knotwork.methods.additive.sandwich import Moves
from knotwork.objectives.cox import CoxQuadratic, ExpectedMeans, Exposures, PartialLikelihood
from knotwork.solver.arrow import ArrowInformation
from knotwork.support.records import Matrix, Vector


@dataclass(frozen=True)
class Influences:
    likelihood: PartialLikelihood
    at: CoxQuadratic
    column: int
    """It holds the clusters."""

    @property
    def rows(self) -> TrainingRows:
        return self.likelihood.rows

    def scores(self, count: int, inverse: Matrix) -> Matrix:
        design, means = self.likelihood.design, self.likelihood.means_of(self.at.risk).expected_means()
        head = self.at.information.layout.head if isinstance(self.at.information, ArrowInformation) else slice(None)
        tables = ExpectedMeans(*(each @ inverse[:, head].T for each in means))
        matrix = np.ascontiguousarray(design.expand(inverse.T))
        return self.rows.total(design.basis, partial(_scores, self._exposures, self.column, count, matrix, tables))[0]

    def curvatures(self, moves: Moves) -> tuple[Vector, Banded]:
        """Each row is measured from the mean at the end of its follow-up, which stands for those before."""
        basis = self.likelihood.design.basis
        return self.rows.total(
            basis, partial(_curvatures, self._exposures, self.column, basis, moves, self.at.risk.means)
        )

    @property
    def _exposures(self) -> Exposures:
        return Exposures(self.likelihood.design.banded(self.at.origin), self.at.risk.sets, self.likelihood.has_starts)


def _curvatures(
    exposures: Exposures, column: int, basis: BandedBasis, moves: Moves, means: Matrix, chunks: Iterable[Chunk]
) -> tuple[Vector, Banded]:
    out, pulls = np.zeros(len(moves.table)), basis.zeros()
    for chunk in chunks:
        clusters, (expected, ends) = chunk.columns[column].astype(np.int64), exposures(chunk)
        centres = np.einsum("ij,ij->i", means[ends[0].periods], moves.table[clusters, : means.shape[1]])
        etas = moves.etas(chunk.bands, clusters) - centres
        np.add.at(out, clusters, expected * etas**2)
        chunk.bands.add_transposed(expected * etas, pulls)
    return out, pulls


def _scores(
    exposures: Exposures, column: int, count: int, matrix: Matrix, tables: ExpectedMeans, chunks: Iterable[Chunk]
) -> tuple[Matrix]:
    out = zeros_by_cell(count, matrix.shape[1], "clusters")
    for chunk in chunks:
        clusters, events = chunk.columns[column].astype(np.int64), chunk.weights * chunk.y
        expected, ends = exposures(chunk)
        add_products_by_cell(chunk.bands, clusters, events - expected, matrix, out)
        add_rows(clusters, -events, tables.means, ends[0].periods, out)
        tables.add(clusters, chunk.y, ends, out)
    return (out,)
