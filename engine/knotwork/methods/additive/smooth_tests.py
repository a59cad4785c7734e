"""P-values for smooths, from the posterior covariance V (without the scale) and the diagonal penalty."""

from typing import NamedTuple

import numpy as np
import scipy

from knotwork.support.algebra import cholesky
from knotwork.support.records import Matrix, Vector


class Test(NamedTuple):
    reference_df: float
    statistic: float
    """Chi-squared."""
    p_value: float


def test_smooth(
    coefficients: Vector,
    covariance: Matrix,
    gram: Matrix,
    rank: float,
    residual_df: float | None,
    sandwich: Matrix | None = None,
) -> Test:
    """Wood (2013, Biometrika 100:221): a Wald test on the `rank` best-determined directions.

    `coefficients` are in units of the scale's square root.
    """
    root = cholesky(covariance)
    directions = np.linalg.eigh(root.T @ gram @ root).eigenvectors[:, ::-1]
    z = scipy.linalg.solve_triangular(root, coefficients, lower=True) @ directions
    rank = min(max(rank, 1), len(z))
    if sandwich is not None:  # Rao and Scott (1981): few clusters tell a sandwich's size far better than its inverse
        shares = np.clip(rank - np.arange(len(z)), 0, 1)
        whitened = scipy.linalg.solve_triangular(root.T, directions) * np.sqrt(shares)
        weights = np.maximum(np.linalg.eigvalsh(whitened.T @ sandwich @ whitened), 0)
        return Test(rank, shares @ z**2 * rank / weights.sum(), mixture_tail(shares @ z**2, weights, residual_df))
    whole, fraction = int(rank), rank % 1
    base = z[:whole] @ z[:whole]
    if whole == len(z):
        return Test(rank, base, mixture_tail(base, np.ones(whole), residual_df))
    # A fractional rank blends in the next direction. Its sign is arbitrary, so both are averaged.
    base += fraction * z[whole] ** 2
    cross = np.sqrt(2 * fraction * (1 - fraction)) * z[whole - 1] * z[whole]
    split = np.sqrt(1 - fraction**2)
    weights = np.append(np.ones(whole - 1), [(1 + fraction + split) / 2, (1 + fraction - split) / 2])
    p_value = sum(mixture_tail(base + sign * cross, weights, residual_df) for sign in (1, -1)) / 2
    return Test(rank, base, p_value)


def test_beyond(
    curve: Vector,
    coefficients: Vector,
    covariance: Matrix,
    penalty: Matrix,
    errors: Matrix,
    rank: float,
    residual_df: float | None,
) -> Test:
    """A score test of the smooth's first `rank` columns, and at least three, given a curve with these coefficients.

    The scores V⁻¹β are those of the unpenalised fit, since smoothing would bend that curve too. `errors` is V, or
    the sandwich, so that their variance is V⁻¹ errors V⁻¹ - S.
    """
    count = min(max(round(rank), 3), len(curve) - 1)
    precision = scipy.linalg.cho_solve((cholesky(covariance), True), np.eye(len(curve)))
    shared = (precision - penalty) @ curve
    others = np.eye(len(curve), count) - np.outer(curve, shared[:count]) / (curve @ shared)
    root = cholesky(others.T @ (precision @ errors @ precision - penalty) @ others)
    z = scipy.linalg.solve_triangular(root, others.T @ precision @ coefficients, lower=True)
    return Test(count, statistic := float(z @ z), mixture_tail(statistic, np.ones(count), residual_df))


def test_penalised(
    coefficients: Vector, covariance: Matrix, penalty: Vector, residual_df: float | None, sandwich: Matrix | None = None
) -> Test:
    """Wood (2013, Biometrika 100:1005): that coefficients which are all penalised, as random effects are, are zero."""
    root = np.sqrt(penalty)
    shrinkage, directions = np.linalg.eigh(covariance * root * root[:, None])
    shrinkage = np.clip(shrinkage, 1e-300, 1)
    statistic = ((coefficients * root) @ directions) ** 2 @ (1 / shrinkage)
    weights = 1 - shrinkage
    if sandwich is not None:  # the eigenvalues of V⁻¹ × the coefficients' variance, which is the sandwich less V S V
        whitened = directions * root[:, None] / np.sqrt(shrinkage)
        weights = np.maximum(np.linalg.eigvalsh(whitened.T @ sandwich @ whitened - np.diag(shrinkage)), 0)
    rank = np.count_nonzero(weights > 1e-12 * weights.max())
    return Test(float(rank), statistic, mixture_tail(statistic, weights, residual_df))


def mixture_tail(statistic: float, weights: Vector, residual_df: float | None, df: float = 1) -> float:
    """P(sum of weights × χ² on `df` > statistic), or > statistic × χ²/residual_df where the scale was estimated.

    Inverts the moment generating function along a ray from its saddle point, so small tails keep their digits.
    """
    if not (statistic > 0 and weights.max() > 0):
        return 1.0
    statistic /= weights.max()
    weights, counts = np.unique((weights / weights.max()).round(9), return_counts=True)

    def log_integrand(s: Vector) -> Vector:
        threshold = (
            s * statistic if residual_df is None else residual_df / 2 * np.log(1 + 2 * s * statistic / residual_df)
        )
        value: Vector = -np.log(1 - 2 * np.outer(s, weights)) @ counts * df / 2 - threshold - np.log(s)
        return value

    grid = scipy.special.expit(np.linspace(-15, 25, 400)) / 2
    saddle = grid[np.argmin(log_integrand(grid))]
    spacing = 0.1
    ray = min(saddle, 0.5 - saddle) * np.exp(np.arange(-25, 35, spacing) + 0.4j * np.pi)
    return float(np.clip((np.exp(log_integrand(saddle + ray)) * ray).imag.sum() * spacing / np.pi, 0, 1))
