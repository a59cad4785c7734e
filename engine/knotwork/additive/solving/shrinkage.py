"""Ridge and lasso."""

from dataclasses import dataclass

import numpy as np
import scipy

from knotwork.additive.algebra import Solution, WorkingModel, cholesky, intercept_only
from knotwork.additive.solving.restrictions import Unrestricted
from knotwork.records import Matrix, Vector


@dataclass(frozen=True)
class Shrinkage(Unrestricted):
    """glmnet's penalties: on R's columns, each scaled to a standard deviation of one, with a free intercept."""

    has_covariance = False

    from_standard: Matrix
    """From the standardised coefficients, the intercept first, to ours."""
    to_standard: Matrix
    """The other way, without the intercept."""
    lasso: bool
    strength: float
    """glmnet's lambda times the total weight."""

    @classmethod
    def of(cls, to_reported: Matrix, gram: Matrix, lasso: bool, strength: float) -> "Shrinkage":
        """`gram` is X'WX under the prior weights."""
        columns = np.linalg.inv(to_reported)[:, 1:]
        columns[0] -= gram[0] @ columns / gram[0, 0]
        centred = gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:]) / gram[0, 0]
        variances = (columns[1:] * (centred @ columns[1:])).sum(axis=0)
        varies = variances > 1e-13 * (columns[1:] ** 2).T @ gram.diagonal()[1:]
        deviations = np.sqrt(variances[varies] / gram[0, 0])
        from_standard = np.column_stack([np.eye(len(gram), 1), columns[:, varies] / deviations])
        return cls(from_standard, deviations[:, None] * to_reported[1:][varies], lasso, strength * gram[0, 0])

    def cost(self, coefficients: Vector) -> float:
        standard = self.to_standard @ coefficients
        return float(self.strength * (2 * np.abs(standard).sum() if self.lasso else standard @ standard))

    def solve(self, working: WorkingModel, penalty: Vector) -> Solution:
        gram, values, vectors = self._centred_gram(working)
        from_origin = working.origin - intercept_only(len(penalty), working.origin[0])
        pull = self.from_standard.T @ (working.score + working.gram @ from_origin)
        correlations = pull[1:] - gram[0, 1:] * pull[0] / gram[0, 0]
        if self.lasso and self.strength > 0:
            unit = float(np.linalg.norm(correlations @ vectors / np.sqrt(values)))
            slopes = _lasso((vectors * np.sqrt(values)).T, correlations, self.strength, unit)
        else:
            slopes = vectors @ (correlations @ vectors / (values + self.strength))
        intercept = working.origin[0] + (pull[0] - gram[0, 1:] @ slopes) / gram[0, 0]
        return Solution(self.from_standard @ np.append(intercept, slopes), penalty, cholesky(working.gram))

    def edf(self, working: WorkingModel, solution: Solution) -> Vector:
        """Only the sum has a meaning: the number of columns in use, or the ridge's trace."""
        values = self._centred_gram(working)[1]
        used = min(self.in_use(solution.coefficients).sum(), len(values))
        return np.array([1, used if self.lasso else (values / (values + self.strength)).sum()])

    def in_use(self, coefficients: Vector) -> Vector:
        """The lasso's zeros are exact only before they are mapped to our columns and back."""
        noise = 1e-10 * np.abs(self.to_standard) @ np.abs(coefficients)
        return (np.abs(self.to_standard @ coefficients) > noise).astype(float)

    def _centred_gram(self, working: WorkingModel) -> tuple[Matrix, Vector, Matrix]:
        """The standardised X'WX, and the non-zero eigenvalues and eigenvectors of its part beyond the intercept."""
        gram = self.from_standard.T @ working.gram @ self.from_standard
        values, vectors = np.linalg.eigh(gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:]) / gram[0, 0])
        real = values > 1e-14 * values.max(initial=0)
        return gram, values[real], vectors[:, real]


def _lasso(root: Matrix, correlations: Vector, strength: float, unit: float) -> Vector:
    """Minimise |root b|²/2 - correlations'b + strength |b|₁ exactly. `unit` is the size of the unpenalised fit.

    The dual is a least-distance problem, which Lawson and Hanson reduce to non-negative least squares.
    """
    if np.abs(correlations).max(initial=0) <= strength:
        return np.zeros_like(correlations)
    norm = np.linalg.norm(root)
    bounds = np.append(correlations - strength, -correlations - strength) / (unit * norm)
    system = np.vstack([np.hstack([root, -root]) / norm, bounds])
    duals = scipy.optimize.nnls(system, np.eye(len(system))[-1], maxiter=50 * len(bounds))[0]
    positive, negative = np.split(duals * unit / norm / (1 - bounds @ duals), 2)
    return np.asarray(positive - negative)
