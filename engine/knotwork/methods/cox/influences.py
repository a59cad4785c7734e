"""The score residuals of a Cox model, summed by cluster (Lin and Wei 1989).

A row's is Σ (x - mean) × (its events - its risk × hazard), over the times at which it is at risk. That is x times its
martingale residual, less the mean at its own event, plus its risk × the running sum of hazard × mean.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from knotwork.design.cells import add_products_by_cell, add_rows, times_by_cell, zeros_by_cell
from knotwork.design.passes import Chunk
from knotwork.objectives.cox import CoxQuadratic, ExpectedMeans, Exposures, PartialLikelihood
from knotwork.support.records import Matrix, Vector


@dataclass(frozen=True)
class Influences:
    likelihood: PartialLikelihood
    at: CoxQuadratic
    inverse: Matrix
    """V, among the head's coefficients. Its product with the means takes the place of the `matrix` of scores."""
    column: int
    """It holds the clusters."""

    def scores(self, count: int, matrix: Matrix) -> Matrix:
        tables = ExpectedMeans(
            *(each @ self.inverse for each in self.likelihood.means_of(self.at.risk).expected_means())
        )
        task = partial(_scores, self._exposures, self.column, count, matrix, tables)
        return self.likelihood.rows.total(self.likelihood.design.basis, task)[0]

    def curvatures(self, moves: Matrix) -> Vector:
        """Each row is measured from the mean at the end of its follow-up, which stands for those before."""
        task = partial(_curvatures, self._exposures, self.column, moves, self.at.risk.means)
        return self.likelihood.rows.total(self.likelihood.design.basis, task)[0]

    @property
    def _exposures(self) -> Exposures:
        return Exposures(self.likelihood.design.banded(self.at.origin), self.at.risk.sets, self.likelihood.has_starts)


def _curvatures(
    exposures: Exposures, column: int, moves: Matrix, means: Matrix, chunks: Iterable[Chunk]
) -> tuple[Vector]:
    out = np.zeros(len(moves))
    for chunk in chunks:
        clusters, (expected, ends) = chunk.columns[column].astype(np.int64), exposures(chunk)
        centres = np.einsum("ij,ij->i", means[ends[0].periods], moves[clusters])
        np.add.at(out, clusters, expected * (times_by_cell(chunk.bands, clusters, moves) - centres) ** 2)
    return (out,)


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
