"""The cluster-robust covariance of all a distribution's coefficients."""

from functools import partial
from typing import NamedTuple, cast

from knotwork.design.bands import Banded
from knotwork.design.passes import Chunk, training_rows
from knotwork.design.predictors import Predictors
from knotwork.families.distribution import Distribution
from knotwork.frames.description import Description
from knotwork.frames.variables import Variable
from knotwork.frames.widening import widened
from knotwork.methods.additive.sandwich import RowScores, RowwiseSums, cluster_use, lower_root, robust_covariance
from knotwork.objectives.likelihood import Likelihood, row_derivatives
from knotwork.solver.estimate import Estimate
from knotwork.solver.information import StoredFactor
from knotwork.support.run import Run


class JointSandwich(NamedTuple):
    cluster: Variable
    root: StoredFactor

    def of_part(self, place: slice, marginal: Estimate) -> StoredFactor:
        covariance = self.root.covariance(place.start + marginal.factor.dense)
        return marginal.factor.stored(marginal.aliased, lower_root(covariance))


def joint_sandwich(name: str | None, estimate: Estimate, description: Description, run: Run) -> JointSandwich | None:
    """`name` is the spec's cluster."""
    if name is None:
        return None
    likelihood, description = cast(Likelihood, estimate.objective), widened(description, [cluster_use(name)], run)
    cluster, design = description.frame.variables[-1], likelihood.predictors.design
    derivatives = partial(_derivatives, likelihood.predictors, likelihood.family, design.banded(estimate.coefficients))
    sums = RowwiseSums(training_rows(description, run), design, derivatives)
    root = lower_root(robust_covariance(cluster, design, estimate, sums))
    return JointSandwich(cluster, estimate.factor.stored(estimate.aliased, root))


def _derivatives(predictors: Predictors, family: Distribution, coefficients: Banded, chunk: Chunk) -> RowScores:
    parts = predictors.split(chunk.bands)
    rows = row_derivatives(family, chunk.y, chunk.weights, predictors.etas(parts, chunk.columns, coefficients))
    return RowScores(parts, rows.scores, rows.expected)
