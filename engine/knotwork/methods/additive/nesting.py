"""A fit as `sandwich` sees it: the levels of its random effects, the clusters that hold them, and its fixed effects.

With f for the fixed effects, which are all but the levels, V_ff⁻¹ is their information once the levels are eliminated.
Given them, the levels have the covariance V_ll - V_lf V_ff⁻¹ V_fl. If all are nested, that joins no two clusters.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy.linalg import cho_solve

from knotwork.design.arrow import levels_of
from knotwork.design.bands import BandedBasis
from knotwork.design.design import Design
from knotwork.design.passes import Chunk, TrainingRows
from knotwork.design.term import Term
from knotwork.solver.estimate import Estimate
from knotwork.support.algebra import cholesky
from knotwork.support.records import Indices, Mask, Matrix, Vector
from knotwork.support.supervision import reserve


@dataclass(frozen=True)
class Nesting:
    estimate: Estimate
    is_level: Mask
    clusters: Indices
    """For each coefficient of a level whose rows lie in one cluster, that cluster. For any other, -1."""

    @classmethod
    def of(cls, design: Design, estimate: Estimate, rows: TrainingRows, column: int) -> Self:
        """One pass, if there are random effects. `column` holds the clusters."""
        pooled = [(term, place) for term, place in zip(design.terms, design.places, strict=True) if term.is_pooled]
        task = partial(_moments, [term for term, _ in pooled], column)
        moments = rows.total(BandedBasis([()]), task) if pooled else ()
        is_level, clusters = np.zeros(design.size, bool), np.full(design.size, -1)
        for (term, place), (counts, sums, squares) in zip(pooled, moments, strict=True):
            means, is_level[place] = sums // np.maximum(counts, 1), True
            clusters[place] = np.where(squares == means * sums, means, -1).repeat(term.size // term.copies)
        return cls(estimate, is_level, clusters)

    @property
    def is_nested(self) -> Mask:
        return self.clusters >= 0

    @cached_property
    def is_fixed(self) -> Mask:
        """Among the factor's dense coefficients. An aliased one is not."""
        return ~(self.is_level | self.estimate.aliased)[self.estimate.factor.dense]

    @cached_property
    def inverse(self) -> Matrix:
        """The fixed effects' rows of V."""
        reserve("sandwich", 32 * len(self._fixed) * len(self.clusters))
        units = (self._fixed[:, None] == np.arange(len(self.clusters))) * 1.0
        return self.estimate.factor.solve(units) * ~self.estimate.aliased

    def with_levels(self, covariance: Matrix) -> Matrix:
        """That of all dense coefficients, from that of the fixed effects. Given those, the levels keep their own."""
        dense, loadings = self.estimate.factor.dense, np.zeros((len(self.is_fixed), len(covariance)))
        own = np.flatnonzero(self.is_level[dense])
        both = self.inverse[:, dense[own]]
        loadings[self.is_fixed], loadings[own] = np.eye(len(covariance)), self._information_times(both).T
        whole = loadings @ covariance @ loadings.T
        if own.size:
            whole[np.ix_(own, own)] += self.estimate.factor.covariance(dense[own]) - loadings[own] @ both
        return whole

    def information_along(self, moves: Matrix) -> Vector:
        """For each row, which moves the fixed effects."""
        return np.asarray(np.vecdot(moves, self._information_times(moves.T).T))

    def taken_up(self, pulls: Vector, count: int) -> Vector:
        """For each of so many clusters, the information that its levels take up as they yield to these pulls."""
        steps = self.estimate.factor.solve(pulls * (nested := self.is_nested))
        steps -= self._information_times(steps[self._fixed]) @ self.inverse
        return np.bincount(self.clusters[nested], (pulls * steps)[nested], count).astype(np.float64)

    def _information_times(self, columns: Matrix) -> Matrix:
        return np.asarray(cho_solve((self._lower, True), columns, check_finite=False))

    @cached_property
    def _lower(self) -> Matrix:
        return cholesky(self.inverse[:, self._fixed])

    @cached_property
    def _fixed(self) -> Indices:
        return self.estimate.factor.dense[self.is_fixed]


def _moments(terms: Sequence[Term], column: int, chunks: Iterable[Chunk]) -> tuple[Indices, ...]:
    """For each term's levels, the sums of 1, c and c² over their rows' clusters c. They are whole, and so exact."""
    moments = tuple(np.zeros((3, term.copies), np.int64) for term in terms)
    for chunk in chunks:
        clusters = chunk.columns[column].astype(np.int64)
        for term, own in zip(terms, moments, strict=True):
            levels = levels_of(term, chunk.columns)
            for power, sums in enumerate(own):
                np.add.at(sums, levels, clusters**power)
    return moments
