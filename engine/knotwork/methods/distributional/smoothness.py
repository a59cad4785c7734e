"""What not knowing a curve's smoothness adds to the covariance of the coefficients.

Rows say far less of a spread or a skew than of a mean, so REML often takes a gentle bend for a line, whose band is too
narrow. The correction of Wood, Pya and Säfken (2016) vanishes there, where the fit no longer moves with λ. So the error
is averaged over λ's whole posterior.
"""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import softmax

from knotwork.design.design import Design
from knotwork.solver.estimate import Estimate
from knotwork.support.algebra import cholesky
from knotwork.support.records import Indices, Matrix, Vector
from knotwork.support.supervision import check_in

_LOG_FACTORS = np.arange(-8, 12, 0.25)[:, None]  # on λ
# The prior density of log λ is λ to minus this. At 0 a line would take all the posterior. At 1/2 the prior is flat in
# the curve's standard deviation (Gelman 2006), and in simulations its bands are wider than they need be.
_PRIOR_POWER = 0.25
_ROUNDING = 1e-14


def smoothness_covariance(design: Design, estimate: Estimate) -> Matrix:
    """Among the factor's dense coefficients. Each smooth adds its own, with the others held at their smoothness.

    A shape's posterior is not normal.
    """
    dense, penalised = estimate.factor.dense, ~design.penalties.unpenalised
    covariance, estimated = estimate.factor.covariance(dense), ~estimate.aliased[dense]
    added = np.zeros_like(covariance)
    for smooth in design.smooths:
        if smooth.penalty.is_chosen and not smooth.term.is_random and smooth.term.inequalities is None:
            check_in()
            own = np.flatnonzero((smooth.place.start <= dense) & (dense < smooth.place.stop) & penalised[dense])
            added += _added(covariance, estimate.factor.penalty.block(dense[own]), estimate.coefficients[dense], own)
    return np.asarray(added * np.outer(estimated, estimated))


def _added(covariance: Matrix, penalty: Matrix, coefficients: Vector, own: Indices) -> Matrix:
    """Take coordinates z of the `own` coefficients with unit covariance, in which their penalty is diagonal, d.

    With t times the penalty, z has variance v = 1 / (1 - d + t d) and mean v z, and log REML is Σ (v z² + log t v) / 2.
    """
    root = cholesky(covariance[np.ix_(own, own)])
    shares, rotation = np.linalg.eigh(root.T @ penalty @ root)
    to_z, shares = solve_triangular(root.T, rotation).T, np.clip(shares, _ROUNDING, 1 - _ROUNDING)
    z, from_z = to_z @ coefficients[own], to_z @ covariance[own]
    # A line's λ is all but infinite, so its factors are about where the curve would begin to bend.
    log_factors = _LOG_FACTORS + min(np.log(1 / shares[0] - 1), 0)
    variances = 1 / (1 - shares + np.exp(log_factors) * shares)
    moves = (variances - 1) * z
    log_reml = (moves * z + np.log(variances) + log_factors).sum(axis=1) / 2
    posterior = softmax(log_reml - _PRIOR_POWER * log_factors[:, 0])
    added = np.diag(np.maximum(posterior @ variances - 1, 0)) + moves.T * posterior @ moves
    return np.asarray(from_z.T @ added @ from_z)
