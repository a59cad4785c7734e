"""Cluster-robust covariances (Liang and Zeger 1986), in one last pass.

With V the inverse of the penalised information, S the penalty and u the sum of a cluster's scores, it is

    c Σ (V u)(V u)'  +  scale × V S V

The first part is R's `sandwich::vcovCL`. The second is the allowance for smoothing bias that V itself makes (Marra and
Wood 2012), so that for independent rows the two add up to about scale × V.

A random effect's level is nested if its rows lie in one cluster, and is then part of that cluster's error. The pull
of its penalty belongs to u, where it cancels the level's own score, so the level is left out of both parts. A level has
too few clusters for a sandwich of its own, so every level keeps its usual covariance, given the fixed effects.

Smoothness is chosen as if rows were independent, so a smooth follows part of what a cluster shares, and takes it out of
u. With smooths, V u is therefore divided by 1 - h, where h is the cluster's own share of the information along V u,
once the nested levels are eliminated. That takes it most of the way to the change from leaving the cluster out (Bell
and McCaffrey 2002). Beside levels that are not nested, a cluster has no share of its own, and this is left out.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol, Self, TypeVar, cast

import numpy as np

from knotwork.design.bands import Banded, BandedBasis, Bands
from knotwork.design.cells import add_products_by_cell, times_by_cell, zeros_by_cell
from knotwork.design.design import Design
from knotwork.design.kernels import Starts
from knotwork.design.passes import Chunk, TrainingRows, training_rows
from knotwork.expressions.evaluation import subject_of
from knotwork.expressions.syntax import Node
from knotwork.families.family import Family
from knotwork.frames.description import Description
from knotwork.frames.needs import Use
from knotwork.frames.variables import Variable
from knotwork.frames.widening import widened
from knotwork.methods.additive.estimator import Additive
from knotwork.methods.additive.nesting import Nesting
from knotwork.methods.estimator import Estimator, Fitted
from knotwork.objectives.glm import Glm
from knotwork.solver.estimate import Estimate
from knotwork.solver.information import StoredFactor
from knotwork.support.errors import DataError
from knotwork.support.records import Indices, Mask, Matrix, Notice, Vector
from knotwork.support.run import Run
from knotwork.support.simd import LANES

_ENOUGH_CLUSTERS = 30
_LEAST_LEFT = 0.01
_Additive = TypeVar("_Additive", bound=Additive)
_Estimator = TypeVar("_Estimator", bound=Estimator)


class RowScores(NamedTuple):
    """Of a chunk's rows, in each linear predictor."""

    parts: Sequence[Bands]
    scores: Mapping[int, Vector]
    weights: Mapping[tuple[int, int], Vector]
    """The expected information, with each pair of predictors once."""


def cluster_use(name: str) -> Use:
    return Use(Node("name", name), "random")


class Moves(NamedTuple):
    """For each cluster, a banded vector over the design's head, with zeros after it."""

    table: Matrix
    columns: Starts
    """Where each of B's columns is in the table."""

    @classmethod
    def of(cls, design: Design, is_moved: Mask, moves: Matrix) -> Self:
        """`is_moved` marks the head's coefficients that the moves have columns for."""
        head = design.head
        table = zeros_by_cell(len(moves), head.basis.size + LANES, "clusters")
        table[:, : head.basis.size] = moves @ head.constraint[:, is_moved].T
        columns = np.full(design.basis.size, head.basis.size, np.uint32)
        places = {id(term): place for term, place in zip(design.terms, design.basis.places, strict=True)}
        columns[np.r_[*(places[id(term)] for term in head.terms)]] = np.arange(head.basis.size)
        return cls(table, columns)

    def etas(self, bands: Bands, clusters: Indices) -> Vector:
        """How far each row's own cluster moves it."""
        return times_by_cell(bands._replace(starts=self.columns[bands.starts]), clusters, self.table)


class ClusterSums(Protocol):
    """What an objective sums over each cluster's rows, in a pass."""

    @property
    def rows(self) -> TrainingRows: ...

    @property
    def column(self) -> int:
        """It holds the clusters."""

    def scores(self, count: int, inverse: Matrix) -> Matrix:
        """u @ inverse.T"""

    def curvatures(self, moves: Moves) -> tuple[Vector, Banded]:
        """Its own information along its own move; and that information times that move, summed over all clusters."""


@dataclass(frozen=True)
class RowwiseSums:
    """For a loss that is a sum over rows, whose last column is their cluster."""

    rows: TrainingRows
    design: Design
    derivatives: Callable[[Chunk], RowScores]
    column = -1

    def scores(self, count: int, inverse: Matrix) -> Matrix:
        matrix = np.ascontiguousarray(self.design.expand(inverse.T))
        return self.rows.total(self.design.basis, partial(_scores, self.derivatives, count, matrix))[0]

    def curvatures(self, moves: Moves) -> tuple[Vector, Banded]:
        return self.rows.total(self.design.basis, partial(_curvatures, self.derivatives, self.design.basis, moves))


def clustered(
    fitted: Fitted[_Additive], name: str | None, estimate: Estimate, description: Description, run: Run
) -> Fitted[_Additive]:
    """`name` is the spec's cluster, and `estimate` a Glm's, with the expected information."""
    if name is None or not (scale := fitted.metrics.scale):
        return fitted
    glm, description = cast(Glm, estimate.objective), widened(description, [cluster_use(name)], run)
    cluster, design = description.frame.variables[-1], glm.design
    derivatives = partial(_of_a_family, glm.family, design.banded(estimate.coefficients))
    sums = RowwiseSums(training_rows(description, run), design, derivatives)
    edf = fitted.metrics.edf if glm.family.is_normal else 0
    return with_sandwich(fitted, cluster, estimate, robust_covariance(cluster, design, estimate, sums, 1 / scale, edf))


def with_sandwich(
    fitted: Fitted[_Additive], cluster: Variable, estimate: Estimate, covariance: Matrix
) -> Fitted[_Additive]:
    sandwich = estimate.factor.stored(estimate.aliased, lower_root(covariance))
    return with_count(replace(fitted, estimator=holding(fitted.estimator, sandwich)), cluster)


def robust_covariance(
    cluster: Variable, design: Design, estimate: Estimate, sums: ClusterSums, factor: float = 1, edf: float = 0
) -> Matrix:
    """Of the factor's dense coefficients, without the scale. `factor` scales c, as does any `edf` of least squares."""
    if (count := len(cluster.levels)) < 2:
        raise DataError(f"{subject_of(cluster.node)} is the same in every row, and cluster needs several groups.")
    nesting = Nesting.of(design, estimate, sums.rows, sums.column)
    if not nesting.is_fixed.any():  # the model is only its groups
        return estimate.factor.covariance(own) if (own := estimate.factor.dense).size else np.empty((0, 0))
    inverse = nesting.inverse * ~nesting.is_nested
    moves = sums.scores(count, inverse)
    if nesting.is_nested[nesting.is_level].all() and not all(smooth.term.is_pooled for smooth in design.smooths):
        moves /= np.maximum(1 - _leverages(design, nesting, sums, moves), _LEAST_LEFT)[:, None]
    if edf:
        factor *= (len(sums.rows) - 1) / (len(sums.rows) - edf + estimate.factor.edf[nesting.is_nested].sum())
    bias = estimate.factor.penalty.times(inverse) @ inverse.T
    return nesting.with_levels(factor * count / (count - 1) * moves.T @ moves + bias)


def holding(estimator: _Additive, sandwich: StoredFactor) -> _Additive:
    """With the standard errors that follow from it."""
    table = estimator.table
    assert table.from_fitted
    reported = table.from_fitted.square(len(table.names))
    variances = (reported * (reported @ sandwich.covariance(np.arange(len(table.names))))).sum(axis=1)
    table = table.model_copy(update={"deviations": np.nan_to_num(np.sqrt(variances), posinf=0)})
    return estimator.model_copy(update={"sandwich": sandwich, "table": table})


def with_count(fitted: Fitted[_Estimator], cluster: Variable) -> Fitted[_Estimator]:
    count = len(cluster.levels)
    message = (
        f"There are only {count} clusters, so robust standard errors tend to be too small and p-values too low. "
        f"A random effect, as in (1 | {cluster.node.text}), needs fewer."
    )
    warnings = fitted.warnings + (Notice(code="few_clusters", message=message),) * (count < _ENOUGH_CLUSTERS)
    return replace(fitted, metrics=fitted.metrics.model_copy(update={"clusters": count}), warnings=warnings)


def lower_root(covariance: Matrix) -> Matrix:
    """R, with R'R the covariance. With fewer clusters than columns that is singular, so Cholesky would not do."""
    se = np.sqrt(np.maximum(covariance.diagonal(), 0))
    values, vectors = np.linalg.eigh(covariance / np.outer(*[np.where(se > 0, se, 1)] * 2))
    root = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T * se
    return np.flip(np.linalg.qr(root[:, ::-1], "r"))


def _leverages(design: Design, nesting: Nesting, sums: ClusterSums, moves: Matrix) -> Vector:
    curvatures, pulls = sums.curvatures(Moves.of(design, nesting.is_fixed, moves))
    own = curvatures - nesting.taken_up(design.total(pulls), len(moves))
    return np.asarray(own / np.maximum(nesting.information_along(moves), 1e-300))


def _of_a_family(family: Family, coefficients: Banded, chunk: Chunk) -> RowScores:
    losses = family.losses(chunk.y, chunk.weights, chunk.bands.times(coefficients, chunk.offset), expected=True)
    return RowScores([chunk.bands], {0: losses.score}, {(0, 0): losses.weight})


def _scores(
    derivatives: Callable[[Chunk], RowScores], count: int, matrix: Matrix, chunks: Iterable[Chunk]
) -> tuple[Matrix]:
    out = zeros_by_cell(count, matrix.shape[1], "clusters")
    for chunk in chunks:
        (parts, scores, _), clusters = derivatives(chunk), chunk.columns[-1].astype(np.int64)
        for index, bands in enumerate(parts):
            add_products_by_cell(bands, clusters, scores[index], matrix, out)
    return (out,)


def _curvatures(
    derivatives: Callable[[Chunk], RowScores], basis: BandedBasis, moves: Moves, chunks: Iterable[Chunk]
) -> tuple[Vector, Banded]:
    out, pulls = np.zeros(len(moves.table)), basis.zeros()
    for chunk in chunks:
        (parts, _, weights), clusters = derivatives(chunk), chunk.columns[-1].astype(np.int64)
        etas = [moves.etas(bands, clusters) for bands in parts]
        for (j, k), own in weights.items():
            for left, right in {(j, k), (k, j)}:
                np.add.at(out, clusters, etas[left] * (pull := own * etas[right]))
                parts[left].add_transposed(pull, pulls)
    return out, pulls
