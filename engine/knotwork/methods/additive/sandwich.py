"""Cluster-robust covariances (Liang and Zeger 1986), in one last pass.

With V the inverse of the penalised information, S the penalty and u the sum of a cluster's scores, it is

    c Σ (V u)(V u)'  +  scale × V S V

The first part is R's `sandwich::vcovCL`. The second is the allowance for smoothing bias that V itself makes (Marra and
Wood 2012), so that for independent rows the two add up to about scale × V.

A random effect whose levels each lie in one cluster is part of that cluster's error. The pull of its penalty then
belongs to u, where it cancels the level's own score, so the level is left out of both parts. Such levels, and those of
a factor that is eliminated, keep their own covariance, given the other coefficients.

Smoothness is chosen as if rows were independent, so a smooth follows part of what a cluster shares, and takes it out of
u. With smooths, V u is therefore divided by 1 - h, where h is the cluster's own share of the information along V u.
That takes it most of the way to the change from leaving the cluster out (Bell and McCaffrey 2002).
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol, TypeVar, cast

import numpy as np

from knotwork.design.arrow import levels_of
from knotwork.design.bands import Banded, BandedBasis, Bands
from knotwork.design.cells import add_products_by_cell, times_by_cell, zeros_by_cell
from knotwork.design.design import Design
from knotwork.design.passes import Chunk, TrainingRows, training_rows
from knotwork.expressions.evaluation import subject_of
from knotwork.expressions.syntax import Node
from knotwork.families.family import Family
from knotwork.frames.description import Description
from knotwork.frames.frame import Frame
from knotwork.frames.needs import Use
from knotwork.frames.variables import Variable
from knotwork.frames.widening import widened
from knotwork.methods.additive.estimator import Additive
from knotwork.methods.estimator import Estimator, Fitted
from knotwork.objectives.glm import Glm
from knotwork.solver.estimate import Estimate
from knotwork.solver.information import StoredFactor
from knotwork.support.errors import DataError
from knotwork.support.records import Mask, Matrix, Notice, Vector
from knotwork.support.run import Run
from knotwork.support.supervision import reserve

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


class ClusterSums(Protocol):
    """What an objective sums over each cluster's rows, in a pass."""

    def scores(self, count: int, matrix: Matrix) -> Matrix:
        """u @ matrix, where u runs over the columns of B."""

    def curvatures(self, moves: Matrix) -> Vector:
        """Its own information along its own banded vector."""


@dataclass(frozen=True)
class RowwiseSums:
    """For a loss that is a sum over rows, whose last column is their cluster."""

    rows: TrainingRows
    basis: BandedBasis
    derivatives: Callable[[Chunk], RowScores]

    def scores(self, count: int, matrix: Matrix) -> Matrix:
        return self.rows.total(self.basis, partial(_scores, self.derivatives, count, matrix))[0]

    def curvatures(self, moves: Matrix) -> Vector:
        return self.rows.total(self.basis, partial(_curvatures, self.derivatives, moves))[0]


def clustered(
    fitted: Fitted[_Additive], name: str | None, estimate: Estimate, description: Description, run: Run
) -> Fitted[_Additive]:
    """`name` is the spec's cluster, and `estimate` a Glm's, with the expected information."""
    if name is None or not (scale := fitted.metrics.scale):
        return fitted
    glm, description = cast(Glm, estimate.objective), widened(description, [cluster_use(name)], run)
    cluster, design = description.frame.variables[-1], glm.design
    derivatives = partial(_of_a_family, glm.family, design.banded(estimate.coefficients))
    sums = RowwiseSums(training_rows(description, run), design.basis, derivatives)
    nested = nested_levels(design, description.frame)
    edf = fitted.metrics.edf - float(estimate.factor.edf @ nested)
    factor = ((glm.size - 1) / (glm.size - edf) if glm.family.is_normal else 1) / scale
    return with_sandwich(fitted, cluster, estimate, robust_covariance(cluster, design, estimate, sums, factor, nested))


def nested_levels(design: Design, frame: Frame) -> Mask:
    """The coefficients of the pooled terms whose levels each lie in one cluster, which is the frame's last column."""
    nested, clusters = np.zeros(design.size, bool), frame.columns[-1]
    for term, place in zip(design.terms, design.places, strict=True):
        if term.is_pooled:
            levels, cluster_of = levels_of(term, frame.columns), np.empty(term.copies)
            cluster_of[levels] = clusters
            nested[place] = np.array_equal(cluster_of[levels], clusters)
    return nested


def with_sandwich(
    fitted: Fitted[_Additive], cluster: Variable, estimate: Estimate, covariance: Matrix
) -> Fitted[_Additive]:
    sandwich = estimate.factor.stored(estimate.aliased, lower_root(covariance))
    return with_count(replace(fitted, estimator=holding(fitted.estimator, sandwich)), cluster)


def robust_covariance(
    cluster: Variable,
    design: Design,
    estimate: Estimate,
    sums: ClusterSums,
    factor: float = 1,
    nested: Mask | None = None,
) -> Matrix:
    """Of the factor's dense coefficients, without the scale. `factor` scales c."""
    if (count := len(cluster.levels)) < 2:
        raise DataError(f"{subject_of(cluster.node)} is the same in every row, and cluster needs several groups.")
    own, estimated = estimate.factor.dense, ~estimate.aliased
    if not own.size:  # the model is only its groups
        return np.empty((0, 0))
    reserve("sandwich", 32 * len(own) * design.basis.size)
    inverse = estimate.factor.solve((own[:, None] == np.arange(design.size)) * 1.0 * estimated) * estimated  # rows of V
    within = np.zeros((len(own), len(own)))
    if nested is not None:
        within[np.ix_(nested[own], nested[own])] = _given_the_rest(inverse[:, own], nested[own], estimated[own])
        inverse *= ~nested
    moves = sums.scores(count, np.ascontiguousarray(design.expand(inverse.T)))
    if design.smooths and not any(term.is_pooled for term in design.terms):  # those take it up instead
        moves /= np.maximum(1 - _leverages(design, estimate, sums, moves), _LEAST_LEFT)[:, None]
    return np.asarray(
        factor * count / (count - 1) * moves.T @ moves + estimate.factor.penalty.times(inverse) @ inverse.T + within
    )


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


def _given_the_rest(covariance: Matrix, own: Mask, estimated: Mask) -> Matrix:
    """The covariance of some coefficients, were the others known."""
    rest = ~own & estimated
    both = covariance[np.ix_(rest, own)]
    known = both.T @ np.linalg.solve(covariance[np.ix_(rest, rest)], both) if own.any() else 0
    return np.asarray(covariance[np.ix_(own, own)] - known)


def _leverages(design: Design, estimate: Estimate, sums: ClusterSums, moves: Matrix) -> Vector:
    banded = zeros_by_cell(len(moves), len(design.basis.zeros()), "clusters")
    banded[:, : design.basis.size] = design.expand(moves.T).T
    pulls = estimate.quadratic.information.times(moves) + estimate.factor.penalty.times(moves)
    return np.asarray(sums.curvatures(banded) / np.maximum((pulls * moves).sum(axis=1), 1e-300))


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


def _curvatures(derivatives: Callable[[Chunk], RowScores], moves: Matrix, chunks: Iterable[Chunk]) -> tuple[Vector]:
    out = np.zeros(len(moves))
    for chunk in chunks:
        (parts, _, weights), clusters = derivatives(chunk), chunk.columns[-1].astype(np.int64)
        etas = [times_by_cell(bands, clusters, moves) for bands in parts]
        for (j, k), own in weights.items():
            np.add.at(out, clusters, (1 + (j != k)) * own * etas[j] * etas[k])
    return (out,)
