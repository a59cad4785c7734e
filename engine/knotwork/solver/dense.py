"""Information as one p × p matrix, and its Cholesky factor."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Literal, Self

import numpy as np
from pydantic import model_validator
from scipy.linalg import lapack

from knotwork.solver.information import StoredFactor
from knotwork.solver.penalties import PenaltyMatrix
from knotwork.support.algebra import cholesky
from knotwork.support.records import Indices, Mask, Matrix, Sparse, StoredVector, Vector, require
from knotwork.support.supervision import check_in, reserve

# A column is aliased if the earlier ones explain all but this share of its squared length. Rounding in
# X'WX is near 1e-15 of it, so coefficients keep about four digits at the very worst.
_ALIASED = 1e-11
_ROUNDING, _SUSPECT = 1e-14, 1e-7  # a share above the second is seldom rounding


@dataclass(frozen=True)
class DenseInformation:
    matrix: Matrix

    def diagonal(self) -> Vector:
        return self.matrix.diagonal()

    def times(self, vectors: Matrix) -> Matrix:
        return vectors @ self.matrix

    def without(self, aliased: Mask) -> "DenseInformation":
        return DenseInformation(self.matrix * np.outer(~aliased, ~aliased) + np.diag(aliased))

    def factor(self, penalty: PenaltyMatrix) -> "DenseFactor":
        if penalty.root is None:
            return DenseFactor(self, penalty, cholesky(self.matrix, penalty.diagonal))
        return DenseFactor(self, penalty, cholesky(self.matrix + penalty.block(np.arange(len(self.matrix)))))

    @property
    def is_indefinite(self) -> bool:
        """Beyond rounding, which can leave a repeated column a little either side of zero."""
        nudge = np.diag(1e-9 * np.abs(self.diagonal()) + 1e-300)
        return bool(lapack.dpotrf(self.matrix + nudge, lower=True)[1])

    def aliased(self, candidates: Mask) -> Mask:
        """As in R, the later column is the one to go."""
        given = candidates
        while True:
            aliased, least = self._explained(candidates)
            if least > _SUSPECT or not (lost := self._lost_in_rounding(np.flatnonzero(candidates & ~aliased))).size:
                return aliased if candidates is given else aliased | (given & ~candidates)
            candidates = candidates & (np.arange(len(given)) != lost[0])

    def _lost_in_rounding(self, own: Indices) -> Indices:
        """Where a column is a small difference of earlier ones, as a month's is of a date and its day, rounding leaves
        more of it. Its row of L⁻¹ holds the coefficients of that difference, over what is left."""
        lengths = np.sqrt(self.diagonal()[own])
        inverse = lapack.dtrtri(cholesky(self.matrix[np.ix_(own, own)] / lengths / lengths[:, None]), lower=True)[0]
        return np.asarray(own[(inverse**2).sum(axis=1) > 1 / _ROUNDING])

    def _explained(self, candidates: Mask) -> tuple[Mask, float]:
        """The columns that earlier ones explain, and the least share that is left of any other."""
        lengths, least = np.sqrt(self.diagonal()), 1.0
        aliased: Mask = candidates & (lengths == 0)
        [remaining] = (candidates ^ aliased).nonzero()
        lengths = lengths[remaining]
        unexplained = self.matrix.take(remaining, 0).take(remaining, 1) / lengths / lengths[:, None]
        while remaining.size:
            check_in()
            factor, failed = lapack.dpotrf(unexplained, lower=True)
            pivots = factor.diagonal()[: failed - 1 if failed else None].tolist()
            sound = list(takewhile(lambda share: share > _ALIASED, (pivot * pivot for pivot in pivots)))
            first, least = len(sound), min([least, *sound])
            if first == len(remaining):
                break
            aliased[remaining[first]] = True
            rest = slice(first + 1, None)
            explained = np.linalg.solve(factor[:first, :first], unexplained[:first, rest])
            unexplained, remaining = unexplained[rest, rest] - explained.T @ explained, remaining[rest]
        return aliased, least


@dataclass(frozen=True)
class DenseFactor:
    information: DenseInformation
    penalty: PenaltyMatrix
    lower: Matrix
    """L, where H = LL'."""

    @property
    def log_determinant(self) -> float:
        return 2 * float(np.log(self.lower.diagonal()).sum())

    @cached_property
    def edf(self) -> Vector:
        return 1 - self.penalty.times(self._covariance).diagonal()

    @property
    def is_well_conditioned(self) -> bool:
        return bool((self.lower.diagonal() ** 2 > 1e-6 * self.information.diagonal()).all())

    def solve(self, vectors: Matrix) -> Matrix:
        return np.asarray(lapack.dpotrs(self.lower, vectors.T, lower=True)[0].T) if vectors.size else vectors

    def traces(self, parts: Matrix) -> tuple[Vector, Matrix]:
        rooted = self._rooted
        return parts @ rooted.diagonal(), parts @ (rooted * rooted) @ parts.T

    def frequentist_traces(self, parts: Matrix) -> tuple[Vector, Matrix]:
        rooted = self._rooted
        frequentist = rooted - (rooted * self.penalty.diagonal) @ rooted  # F = V - V S V
        return parts @ frequentist.diagonal(), parts @ (rooted * frequentist) @ parts.T

    @property
    def dense(self) -> Indices:
        return np.arange(len(self.lower))

    def covariance(self, own: Indices | None = None) -> Matrix:
        return self._covariance if own is None else self._covariance[own[:, None], own]

    def stored(self, aliased: Mask, root: Matrix | None = None) -> "DenseRoot":
        return DenseRoot.of((self._inverse if root is None else root) * ~aliased)

    @cached_property
    def _inverse(self) -> Matrix:
        """An arrow's head may be empty, which LAPACK refuses."""
        return np.asarray(lapack.dtrtri(self.lower, lower=True)[0]) if self.lower.size else self.lower

    @cached_property
    def _covariance(self) -> Matrix:
        lower = np.asarray(lapack.dlauum(self._inverse, lower=True)[0]) if self.lower.size else self.lower
        whole: Matrix = np.add(lower.T, lower, order="C")
        whole.ravel()[:: len(whole) + 1] /= 2
        return whole

    @property
    def _rooted(self) -> Matrix:
        """R V R'"""
        return self.penalty.rooted(self.penalty.rooted(self._covariance).T)


class DenseRoot(StoredFactor):
    kind: Literal["dense"] = "dense"
    triangle: StoredVector
    """The rows of L⁻¹, each up to its diagonal. V = L⁻ᵀL⁻¹."""

    @model_validator(mode="after")
    def _is_a_triangle(self) -> Self:
        require(self.size * (self.size + 1) == 2 * len(self.triangle), "must hold a whole triangle")
        return self

    @classmethod
    def of(cls, inverse: Matrix) -> Self:
        return cls(triangle=lapack.dtrttp(inverse.T)[0])

    @property
    def size(self) -> int:
        return math.isqrt(2 * len(self.triangle))

    @property
    def dense(self) -> Indices:
        return np.arange(self.size)

    def solve(self, vectors: Matrix) -> Matrix:
        return vectors @ self._covariance

    def covariance(self, own: Indices | None = None) -> Matrix:
        return self._covariance if own is None else self._covariance[own[:, None], own]

    def paired(self, left: Sparse, right: Sparse) -> Vector:
        return np.asarray((left @ self._covariance * right.toarray()).sum(axis=1))

    @cached_property
    def _covariance(self) -> Matrix:
        reserve("covariance", 24 * self.size**2)
        check_in()
        inverse = np.zeros((self.size, self.size))
        inverse[np.tri(self.size, dtype=bool)] = self.triangle
        return inverse.T @ inverse
