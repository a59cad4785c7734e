"""How a working model becomes coefficients: freely, or under shapes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy

from knotwork.additive.algebra import Solution, WorkingModel, cholesky, penalised_solve
from knotwork.additive.learning.smooths import Curve
from knotwork.records import Matrix, Vector


class Unrestricted:
    has_covariance = True

    def solve(self, working: WorkingModel, penalty: Vector) -> Solution:
        return penalised_solve(working, penalty)

    def cost(self, coefficients: Vector) -> float:
        """What is added to the deviance, beside the smoothness penalty."""
        return 0.0

    def edf(self, working: WorkingModel, solution: Solution) -> Vector:
        return solution.edf


class Shapes(Unrestricted):
    """Linear inequalities on some curves' coefficients."""

    def __init__(self, curves: Sequence[Curve]) -> None:
        self._shaped = np.concatenate([np.arange(curve.place.start, curve.place.stop) for curve in curves])
        self._conditions: Matrix = scipy.linalg.block_diag(*(np.asarray(curve.inequalities) for curve in curves))

    def solve(self, working: WorkingModel, penalty: Vector) -> Solution:
        """The nearest point that obeys them, in the fit's own metric. Its dual is non-negative least squares."""
        free = penalised_solve(working, penalty)
        shaped, conditions = self._shaped, self._conditions
        slack = conditions @ free.coefficients[shaped]
        if slack.min() >= 0:
            return free
        root = cholesky(free.covariance[np.ix_(shaped, shaped)])
        normals = root.T @ conditions.T
        lengths = np.linalg.norm(normals, axis=0)
        target = -scipy.linalg.solve_triangular(root, free.coefficients[shaped], lower=True)
        unit = np.linalg.norm(target)
        pushes = scipy.optimize.nnls(normals / lengths, target / unit, maxiter=50 * len(slack))[0] * unit / lengths
        coefficients = free.coefficients + free.covariance[:, shaped] @ (conditions.T @ pushes)
        # Rounding, which grows with the weights, must not leave a flat stretch tilting the wrong way.
        shortfall = np.maximum(1e-12 * np.abs(slack).max() - conditions @ coefficients[shaped], 0)
        coefficients[shaped] += np.linalg.lstsq(conditions, shortfall)[0]
        return replace(free, coefficients=coefficients)

    def edf(self, working: WorkingModel, solution: Solution) -> Vector:
        """A condition that binds takes away a direction of the fit."""
        slack = self._conditions @ solution.coefficients[self._shaped]
        covariance = solution.covariance[np.ix_(self._shaped, self._shaped)]
        spread = np.sqrt(((self._conditions @ covariance) * self._conditions).sum(axis=1))
        unit = np.sqrt(working.deviance_at(solution.coefficients) / len(working.gram))
        binding = self._conditions[slack < 1e-7 * spread * unit]
        blocked = solution.covariance[:, self._shaped] @ binding.T
        lost = blocked @ np.linalg.lstsq(binding @ blocked[self._shaped], blocked.T, rcond=1e-10)[0]
        edf: Vector = solution.edf - (lost * working.gram).sum(axis=1)
        return edf
