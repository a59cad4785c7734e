"""The one operation under every effect, slope, difference and ratio: linear contrasts with their bands."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from knotwork.intervals import critical_value
from knotwork.records import Matrix, Vector

Sparse = Any
"""A scipy.sparse.csr_array."""

_DRAWS = 10_000
_MOST_SIMULATED = 500  # dimensions; beyond them a simulation is slow, and Šidák's bound is close
_BLOCK = 500  # contrasts at a time, which bounds the memory


@dataclass(frozen=True)
class Linear:
    """The values `matrix @ coefficients`."""

    matrix: Sparse
    coefficients: Vector
    covariance: Matrix | None
    """Of the coefficients, scale included."""

    @classmethod
    def of(cls, values: Vector, covariance: Matrix | None = None) -> "Linear":
        return cls(scipy.sparse.eye_array(len(values), format="csr"), values, covariance)

    def contrast(self, weights: list[Vector]) -> "Linear":
        """The weighted sum of consecutive blocks of the values."""
        blocks = scipy.sparse.hstack([scipy.sparse.diags_array(each) for each in weights], format="csr")
        return replace(self, matrix=blocks @ self.matrix)

    def estimate(self) -> Vector:
        return np.asarray(self.matrix @ self.coefficients)

    def standard_errors(self) -> Vector | None:
        if self.covariance is None:
            return None
        variances = _by_block(self.matrix, lambda block: block.multiply(block @ self.covariance).sum(axis=1))
        return np.sqrt(np.maximum(np.concatenate(variances), 0))

    def simultaneous_reach(self, se: Vector, level: float, residual_df: float | None, seed: int) -> float:
        """How many standard errors hold all the values at once, with the chance `level`."""
        assert self.covariance is not None
        varying = np.flatnonzero(se > 1e-7 * se.max())
        least, most = (critical_value(level ** (1 / max(count, 1)), residual_df) for count in (1, len(varying)))
        if len(varying) < 2 or min(self.matrix.shape) > _MOST_SIMULATED:
            return most
        standardised, covariance = scipy.sparse.diags_array(1 / se[varying]) @ self.matrix[varying], self.covariance
        if len(varying) <= len(covariance):  # draw whichever are fewer: the values or the coefficients
            covariance = standardised @ (standardised @ covariance).T
            standardised = scipy.sparse.eye_array(len(varying), format="csr")
        variances, directions = np.linalg.eigh(covariance)
        kept = variances > 1e-14 * variances.max()
        root, random = directions[:, kept] * np.sqrt(variances[kept]), np.random.default_rng(seed)
        draws = random.standard_normal((kept.sum(), _DRAWS), np.float32)
        widest = np.max(_by_block(standardised, lambda b: np.abs((b @ root).astype(np.float32) @ draws).max(axis=0)), 0)
        if residual_df:
            widest = widest / np.sqrt(random.chisquare(residual_df, _DRAWS) / residual_df)
        return float(np.clip(np.quantile(widest, level), least, most))


def _by_block(matrix: Sparse, task: Callable[[Sparse], Any]) -> list[Any]:
    return [task(matrix[start : start + _BLOCK]) for start in range(0, matrix.shape[0], _BLOCK)]
