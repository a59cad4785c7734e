"""The variances of random effects, and how well REML knows them."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from knotwork.solver.correlations import directions, weight_derivatives
from knotwork.solver.estimate import Estimate
from knotwork.solver.penalties import Penalised, Penalties, RandomRows
from knotwork.support.records import Mask, Matrix, Vector

_LIFT = 1e-3  # as a share of the variance with which a level is measured. At zero the information would cancel away.
_ROUNDING = 1e-13  # edf for each level. It is all that is left of a term whose levels are also fixed effects.
_FLAT = 1e-10  # of the information about each variance alone. Rounding leaves about 1e-14.
_AMPLE_DF = 2000  # More would change no verdict.


class LevelVariance(NamedTuple):
    """The covariance of one level's coefficients, over the scale."""

    covariance: Matrix
    errors: Matrix
    """[i, :, :] is an error of one standard deviation in it. They are independent, and allow for the scale's."""
    is_flat: Mask
    """The errors that are only huge, since the likelihood does not change along them."""
    noise_df: float
    """Of the estimate of all else that makes the levels differ, as the denominator of an F test has."""


def level_variances(penalties: Penalties, estimate: Estimate) -> Iterator[LevelVariance]:
    """For each random effect. Smooths count as known."""
    parameters = estimate.smoothness.log_lambdas
    found, at = penalties.at(parameters, 0), _Information.at(penalties, estimate, parameters)
    fitted, raised = ({each.term: level for each, level in own.covariances} for own in (found, at.lifted))
    for each in penalties.random:
        own = each.parameters
        if each.unit is None:
            covariance = _independent(penalties, each, found.lambdas[own])[0]
            bases = _independent(penalties, each, at.lifted.lambdas[own])[1]
        else:
            level, colouring = fitted[each.term], np.linalg.inv(raised[each.term].whitener)
            covariance = level.lower @ level.lower.T / found.lambdas[own.start]
            bases = colouring @ _moves(level.size) @ colouring.T / found.lambdas[own.start]
        errors = np.tensordot(at.errors[own].T, bases, 1) + at.errors[-1][:, None, None] * covariance
        # A test needs the df under its hypothesis. A large variance of its own blurs those of the groups around it.
        if (noise_df := at.noise_df(own)) < _AMPLE_DF and len(penalties.random) > 1:
            without = parameters.copy()
            without[own] = np.inf if each.unit is None else 0
            noise_df = max(noise_df, _Information.at(penalties, estimate, without).noise_df(own))
        yield LevelVariance(covariance, errors, at.is_flat, noise_df)


class _Information(NamedTuple):
    """REML's expected information about the penalties' parameters and, last, the log scale.

    It is the curvature of -(log|H| - log|S|) / 2 in parameters in which the covariances are linear (Searle, Casella
    and McCulloch 1992, section 6.6). Here they are the variances along the rows of the root.
    """

    lifted: Penalised
    """Where it is taken, with no variance quite zero."""
    matrix: Matrix
    errors: Matrix
    """A root of its inverse."""
    is_flat: Mask

    @classmethod
    def at(cls, penalties: Penalties, estimate: Estimate, parameters: Vector) -> Self:
        lifted, slopes, curvature = _lifted(penalties, estimate, parameters)
        for each in penalties.random:
            own = each.parameters
            if each.unit is None:
                curvature[own, own] += 2 * np.diag(slopes[own])
            else:
                moves = _moves(int(lifted.counts[own].sum()))
                curvature[own, own] += np.tensordot(slopes[own], weight_derivatives(moves)[1], 1)
        matrix = np.block([[-curvature, -slopes[:, None]], [-slopes, estimate.scale_df or 0]]) / 2
        least = np.zeros(len(matrix))
        for each in penalties.random:
            least[each.parameters] = _LIFT * each.levels * (each.unit is not None)
            lost = np.r_[each.parameters][-slopes[each.parameters] < _ROUNDING * each.levels]
            matrix[lost] = matrix[:, lost] = 0
        used = np.r_[*(each.parameters for each in penalties.random), len(penalties)]
        errors = np.zeros((len(matrix), len(used)))
        errors[used], is_flat = _errors(matrix[np.ix_(used, used)], least[used], estimate.scale_df is not None)
        return cls(lifted, matrix, errors, is_flat)

    def noise_df(self, own: slice) -> float:
        """Satterthwaite's. The regression of a term's variance on the others says how each adds to its noise."""
        whole = self.lifted.counts[own]
        shares = whole @ self.matrix[own] / (whole @ self.matrix[own, own] @ whole)
        shares[own], shares[-1] = 0, shares[-1] - 1  # the scale multiplies the variance itself too
        return float(np.clip(np.nan_to_num(2 * shares[-1] ** 2 / ((shares @ self.errors) ** 2).sum()), 1, 1e9))


def _lifted(penalties: Penalties, estimate: Estimate, parameters: Vector) -> tuple[Penalised, Vector, Matrix]:
    """With the slopes of log|H| - log|S| there, which are minus the edf, and its curvature less those slopes."""
    parameters, floor, levels = parameters.copy(), estimate.smoothness.floor.copy(), np.zeros(len(penalties))
    for each in penalties.random:
        floor[each.rows], levels[each.parameters] = 0, each.levels * (each.unit is None)
    own = np.flatnonzero(levels)
    parameters[own] = np.minimum(parameters[own], estimate.smoothness.typical[own] - np.log(_LIFT))
    for _ in range(2):  # Groups within a level can make it far noisier than its rows, so it may need a second lift.
        lifted = penalties.at(parameters, floor + estimate.quadratic.fixed_penalty, _LIFT)
        first, second = estimate.quadratic.information.factor(lifted.matrix).traces(lifted.parts)
        _, s_first, s_second = lifted.log_determinant()
        edfs = (s_first - first)[own] / levels[own]
        if not (is_faint := (edfs > _ROUNDING) & (edfs < _LIFT / 100)).any():
            break
        parameters[own[is_faint]] += np.log(edfs[is_faint] / _LIFT)
    return lifted, first - s_first, s_second - second


def _moves(size: int) -> Matrix:
    """Of a whitened covariance, with the variance along each row of the root."""
    rows = directions(size)
    return rows[:, :, None] * rows[:, None, :]


def _independent(penalties: Penalties, random: RandomRows, lambdas: Vector) -> tuple[Matrix, Matrix]:
    """The covariance, and its derivative in the logarithm of each variance, 1 / λ."""
    weights = penalties.weights[random.parameters, random.rows].reshape(len(lambdas), random.levels, -1)[:, 0]
    parts = lambdas[:, None] * weights
    total = parts.sum(axis=0)
    return np.diag(1 / total), (parts / total**2)[:, :, None] * np.eye(len(total))


def _errors(information: Matrix, least: Vector, estimates_scale: bool) -> tuple[Matrix, Mask]:
    """A root of the covariance of the parameters and the log scale, and its columns that the rows say nothing of.

    The information is judged against its diagonal, or against `least` where that may be all rounding.
    """
    whole = information.copy()
    if not estimates_scale:
        whole[-1] = whole[:, -1] = 0
        whole[-1, -1] = 1e30
    units = np.sqrt(np.where(whole.diagonal() > 0, np.maximum(whole.diagonal(), least), 1))
    values, vectors = np.linalg.eigh(whole / units / units[:, None])
    return vectors / np.sqrt(np.maximum(values, 1e-12)) / units[:, None], values < _FLAT
