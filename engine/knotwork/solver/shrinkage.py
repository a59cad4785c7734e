"""Ridge and lasso."""

from dataclasses import dataclass

import numpy as np

from knotwork.solver.coefficients import CoefficientSolver
from knotwork.solver.information import Factor, Information
from knotwork.solver.objective import Quadratic
from knotwork.solver.penalties import PenaltyMatrix
from knotwork.support.parallel import kernel, subroutine
from knotwork.support.records import Indices, Mask, Matrix, Vector

_ROUNDING = 1e-14  # of a squared length


@dataclass(frozen=True)
class Shrinkage(CoefficientSolver):
    """glmnet's penalties: on R's columns, each scaled to a standard deviation of one, and a free intercept."""

    is_linear = has_covariance = False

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

    def aliased(self, information: Information, unpenalised: Mask) -> Mask:
        return np.zeros_like(unpenalised)

    def rounded(self, transform: Matrix, coefficients: Vector) -> Vector:
        values = transform @ coefficients
        return np.where(np.abs(values) > 1e-10 * np.abs(transform) @ np.abs(coefficients), values, 0)

    def solve(self, quadratic: Quadratic, penalty: PenaltyMatrix) -> tuple[Vector, Factor]:
        return self.minimum(quadratic), quadratic.information.factor(penalty)

    def minimum(self, quadratic: Quadratic) -> Vector:
        with_intercept, gram = self._gram(quadratic)
        from_origin = np.append(0, quadratic.origin[1:])
        pull = self.from_standard.T @ (quadratic.score + quadratic.information.times(from_origin))
        correlations = pull[1:] - with_intercept[1:] * pull[0] / with_intercept[0]
        if self.lasso and self.strength > 0:
            slopes = _lasso(gram, correlations, self.strength, self.rounded(self.to_standard, quadratic.origin))
        else:
            values, vectors = np.linalg.eigh(gram)
            slopes = vectors @ (_is_real(values) * (correlations @ vectors) / (np.abs(values) + self.strength + 1e-300))
        intercept = quadratic.origin[0] + (pull[0] - with_intercept[1:] @ slopes) / with_intercept[0]
        return self.from_standard @ np.append(intercept, slopes)

    def edf(self, quadratic: Quadratic, coefficients: Vector, factor: Factor) -> Vector:
        """Only the sum has a meaning."""
        return np.append(self.total_edf(quadratic, coefficients), np.zeros(len(coefficients) - 1))

    def total_edf(self, quadratic: Quadratic, coefficients: Vector) -> float:
        """The number of columns in use, or the ridge's trace."""
        if self.lasso and self.strength > 0:
            return 1 + int(np.count_nonzero(self.rounded(self.to_standard, coefficients)))
        values = np.asarray(np.linalg.eigvalsh(self._gram(quadratic)[1]), float)
        values = values[_is_real(values)]
        return 1 + float((values / (values + self.strength)).sum())

    def _gram(self, quadratic: Quadratic) -> tuple[Vector, Matrix]:
        """The standardised X'WX: the intercept's row, and the rest with the intercept taken out."""
        gram = quadratic.information.times(self.from_standard.T) @ self.from_standard
        return gram[0], gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:]) / gram[0, 0]


def _is_real(eigenvalues: Vector) -> Mask:
    return np.asarray(eigenvalues > _ROUNDING * eigenvalues.max(initial=0))


@kernel
def _lasso(gram: Matrix, correlations: Vector, strength: float, start: Vector) -> Vector:
    """Minimise b'Gb/2 - correlations'b + strength |b|₁ exactly, by active sets (Osborne, Presnell and Turlach 2000).

    Each step heads for the minimum with the present signs, and stops where a slope reaches zero, which then leaves.
    At that minimum the column that pulls hardest joins, if it pulls harder than `strength`.
    """
    size, slopes, signs = len(gram), start.copy(), np.sign(start)
    active, lower, step, count = np.argsort(-np.abs(start)), np.zeros((size, size)), np.zeros(size), 0
    for column in range(size):
        count += slopes[column] != 0
    factored, is_minimum, slack = 0, count == 0, 0.0
    for _ in range(50 * size):
        pulls = correlations.copy()
        for column in active[:count]:
            for other in range(size):
                pulls[other] -= gram[column, other] * slopes[column]
        if is_minimum:
            hardest, slack = -1, strength * (1 + 1e-11)
            for column in active[:count]:  # what is left of their pulls shows the size of rounding
                slack = max(slack, strength + 2 * abs(pulls[column] - strength * signs[column]))
            for place in range(count, size):
                if abs(pulls[active[place]]) > slack:
                    hardest, slack = place, abs(pulls[active[place]])
            if hardest < 0:
                break
            active[count], active[hardest] = active[hardest], active[count]
            signs[active[count]], count = np.sign(pulls[active[count]]), count + 1
        for place in range(count):
            step[place] = pulls[active[place]] - strength * signs[active[place]]
        _solve_among(gram, active[:count], lower, factored, step)
        length, leaving = 1.0, -1
        for place in range(count):
            if signs[active[place]] * (slopes[active[place]] + length * step[place]) < 0:
                length, leaving = -slopes[active[place]] / step[place], place
        if is_minimum and leaving == count - 1:  # only rounding turns a newcomer away at once
            break
        for place in range(count):
            slopes[active[place]] += length * step[place]
        factored, is_minimum = count, leaving < 0
        if leaving >= 0:
            slopes[active[leaving]], factored, count = 0, leaving, count - 1
            active[count], active[leaving] = active[leaving], active[count]
    return slopes


@subroutine(fastmath={"contract", "reassoc"})
def _solve_among(gram: Matrix, active: Indices, lower: Matrix, factored: int, vector: Vector) -> None:
    """In place. `lower` holds the first rows of the Cholesky factor among the active columns, and gets the rest.

    A column that repeats others gets a tiny pivot. The step then runs along the null vector, until a slope is zero.
    """
    for i in range(factored, len(active)):
        for j in range(i + 1):
            left = whole = gram[active[i], active[j]]
            for k in range(j):
                left -= lower[i, k] * lower[j, k]
            lower[i, j] = left / lower[j, j] if j < i else np.sqrt(max(left, _ROUNDING * whole, 1e-300))
    for i in range(len(active)):
        left = vector[i]
        for k in range(i):
            left -= lower[i, k] * vector[k]
        vector[i] = left / lower[i, i]
    for i in range(len(active) - 1, -1, -1):
        vector[i] = solved = vector[i] / lower[i, i]
        for k in range(i):
            vector[k] -= lower[i, k] * solved
