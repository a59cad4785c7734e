"""Roughness penalties. All of a model's add up to S = R' diag(d) R, where d = λ @ weights.

Most terms are rotated so that R is the identity. That makes the criteria cheap, and accurate under any smoothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from knotwork.solver.correlations import LEAST_VARIANCE, LevelCovariance
from knotwork.solver.newton import Derivatives
from knotwork.solver.roots import Root, RootBlock
from knotwork.support.parallel import kernel
from knotwork.support.records import Indices, Mask, Matrix, Vector


@dataclass(frozen=True)
class PenaltyMatrix:
    """S, at some smoothing parameters."""

    diagonal: Vector
    """d"""
    root: Root | None = None
    """R, unless it is the identity."""

    def rooted(self, coefficients: Matrix) -> Matrix:
        """R b, for a vector b or for each row of a matrix."""
        return coefficients if self.root is None else self.root.times(coefficients)

    def unrooted(self, values: Matrix) -> Matrix:
        """R'v, likewise."""
        return values if self.root is None else self.root.transposed.times(values)

    def times(self, coefficients: Matrix) -> Matrix:
        """S b, likewise."""
        return self.unrooted(self.diagonal * self.rooted(coefficients))

    def value(self, coefficients: Vector) -> float:
        """b'S b"""
        return float(self.rooted(coefficients) ** 2 @ self.diagonal)

    def block(self, own: Indices) -> Matrix:
        """S, in some rows and the same columns."""
        if self.root is None:
            return np.diag(self.diagonal[own])
        rows, root = self.root.restricted(own)
        return np.asarray((root.T * self.diagonal[rows]) @ root)

    def among(self, own: Indices) -> "PenaltyMatrix":
        """The same, as a penalty."""
        if self.root is None or not own.size:
            return PenaltyMatrix(self.diagonal[own])
        rows, root = self.root.restricted(own)
        return PenaltyMatrix(self.diagonal[rows], Root([RootBlock(slice(0, len(rows)), slice(0, len(own)), root)]))

    def equals(self, other: "PenaltyMatrix") -> bool:
        """For two of one model."""
        pairs = zip(self.root.blocks, other.root.blocks, strict=True) if self.root and other.root else ()
        return np.array_equal(self.diagonal, other.diagonal) and all(
            np.array_equal(a.matrix, b.matrix) for a, b in pairs
        )


class RandomRows(NamedTuple):
    """A random effect's share of the penalties."""

    term: int
    """Its place among the design's terms, and so among the blocks of R."""
    rows: slice
    levels: int
    parameters: slice
    """Its rows of the weights."""
    unit: int | None = None
    """If it is correlated, the place of its log λ among the parameters."""


@dataclass(frozen=True)
class Penalties:
    """Its parameters are a log λ for each row of the weights.

    A correlated random effect has its θ in their place, and one log λ after all others, which never moves.
    """

    weights: Matrix
    """A row for each smoothing parameter that is to be chosen, and a column for each row of R."""
    root: Root | None
    unpenalised: Mask
    """The coefficients that no penalty touches, whether chosen or fixed. They span the null space of S."""
    overlaps: Sequence[tuple[slice, Matrix]] = ()
    """The runs of R's rows that depend on each other, each with its columns that are not zero."""
    random: Sequence[RandomRows] = ()

    def __len__(self) -> int:
        return len(self.weights)

    def matrix(self, diagonal: Vector) -> PenaltyMatrix:
        return PenaltyMatrix(diagonal, self.root)

    @cached_property
    def correlated(self) -> list[RandomRows]:
        return [each for each in self.random if each.unit is not None]

    def at(self, parameters: Vector, fixed: Vector | float, least: float = LEAST_VARIANCE) -> "Penalised":
        """`fixed` is added to the diagonal."""
        lambdas, counts, root = np.exp(parameters[: len(self)]), np.ones(len(self)), self.root
        covariances = [(each, LevelCovariance(parameters[each.parameters], least)) for each in self.correlated]
        if covariances and root:
            blocks = list(root.blocks)
            for each, covariance in covariances:
                lambdas[each.parameters], counts[each.parameters][covariance.size :] = np.exp(parameters[each.unit]), 0
                blocks[each.term] = blocks[each.term]._replace(matrix=covariance.root)
            root = Root(blocks)
        parts = lambdas[:, None] * self.weights
        return Penalised(self, PenaltyMatrix(fixed + counts.dot(parts), root), lambdas, counts, covariances, parts)

    def balance(self, information: Vector) -> Vector:
        """For each row of R, the d at which it would match this diagonal of the information.

        The levels of a random effect count as their mean, since some may have no information at all.
        """
        if self.root is not None:
            information = 1 / np.maximum(self.root.squared.times(1 / information), 1e-300)
        for each in self.random:
            information = information.copy()
            levels = information[each.rows].reshape(each.levels, -1)
            levels[:] = levels.mean(axis=0)
        return information

    def log_determinant(self, parts: Matrix) -> tuple[float, Vector, Matrix]:
        """log|S|₊ up to a constant, tr(S⁻S_j) and tr(S⁻S_j S⁻S_k), as if no random effect were correlated."""
        total, portions, logs, first, second = _if_independent(parts)
        for rows, root in self.overlaps:
            # With its rows sorted and its columns pivoted, QR stays accurate however unequal the λ are (Cox and
            # Higham 1998). QQ' then stands where independent rows have the identity.
            scaled = np.sqrt(total[rows, None]) * root
            order = np.abs(scaled).max(axis=1).argsort()[::-1]
            q, r, _ = scipy.linalg.qr(scaled[order], mode="economic", pivoting=True)
            own, excess = portions[:, rows][:, order], q @ q.T
            logs[rows] = 2 * np.log(np.abs(r.diagonal())).sum() / len(root)
            first = first + own @ (excess.diagonal() - 1)
            second = second + own @ (excess**2 - np.eye(len(root))) @ own.T
        return float(logs.sum()), first, second


class Penalised(NamedTuple):
    """The penalties at some parameters. Criteria are differentiated in the logarithm of each of its `parts`."""

    penalties: Penalties
    matrix: PenaltyMatrix
    lambdas: Vector
    counts: Vector
    """1 for the parts that add up to S. The others, at 0, only show how a correlation would change it."""
    covariances: list[tuple[RandomRows, LevelCovariance]]
    parts: Matrix
    """The diagonals of the S_j."""

    def log_determinant(self) -> tuple[float, Vector, Matrix]:
        parts = self.parts.copy() if self.covariances else self.parts
        for each, _ in self.covariances:
            parts[each.parameters] = 0
        value, first, second = self.penalties.log_determinant(parts)
        for each, covariance in self.covariances:
            own, (level, level_first, level_second) = each.parameters, covariance.log_determinant()
            value += each.levels * (level + covariance.size * np.log(self.lambdas[own.start]))
            first[own], second[own, own] = each.levels * level_first, each.levels * level_second
        return value, first, second

    @property
    def jacobian(self) -> Matrix:
        """Of the parts' weights in the parameters."""
        jacobian = np.eye(len(self.lambdas), len(self.lambdas) + len(self.covariances))
        for each, covariance in self.covariances:
            jacobian[each.parameters, each.parameters] = covariance.weight_derivatives[0]
        return jacobian

    def in_parameters(self, criterion: Derivatives) -> Derivatives:
        """By the chain rule. The curvature in a weight is that in its logarithm, less the slope."""
        if not self.covariances:
            return criterion
        (value, gradient, hessian), jacobian = criterion, self.jacobian
        hessian = hessian.copy()
        for own in (each.parameters for each, _ in self.covariances):
            hessian[own, own] -= np.diag(gradient[own])
        hessian = jacobian.T @ hessian @ jacobian
        for each, covariance in self.covariances:
            own = each.parameters
            hessian[own, own] += np.tensordot(gradient[own], covariance.weight_derivatives[1], 1)
        return Derivatives(value, gradient @ jacobian, hessian)


@kernel
def _if_independent(parts: Matrix) -> tuple[Vector, Matrix, Vector, Vector, Matrix]:
    """The parts' total, their portions of it and its logarithm; and the traces, were R's rows independent."""
    count, size = parts.shape
    total, portions, logs = np.zeros(size), np.zeros((count, size)), np.zeros(size)
    first, second = np.zeros(count), np.zeros((count, count))
    for row in range(size):
        for j in range(count):
            total[row] += parts[j, row]
        total[row] = total[row] or 1.0
        logs[row] = np.log(total[row])
        for j in range(count):
            portions[j, row] = parts[j, row] / total[row]
            first[j] += portions[j, row]
            for k in range(j + 1 if portions[j, row] else 0):
                second[j, k] = second[k, j] = second[j, k] + portions[j, row] * portions[k, row]
    return total, portions, logs, first, second
