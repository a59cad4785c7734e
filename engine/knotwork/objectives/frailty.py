"""Cox's partial likelihood with many levels of a random effect, whose information is held as a block arrow.

Among the levels' columns Z it is Z' diag(μ) Z - Σ D m m'. The first part has a block for each level. The second joins
every level to every other, but m, their shares of the risk, changes slowly. So m is taken as a broken line in time,
with a few knots. That is what would be left if the log baseline were such a line, and were then eliminated. So the
line's basis joins the head, as coefficients that move no row's hazard.

The arrow is thus the cross-products, under each row's μ at each time, of the head's columns less their means at that
time, of Z, and of that basis. The likelihood, its slope, and the information within the head and between the head and
the levels are exact. Therneau, Grambsch and Pankratz (2003) instead keep only the second part's diagonal.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from knotwork.design.arrow import ArrowDesign
from knotwork.design.bands import Banded, BandedBasis, Forms
from knotwork.design.cells import add_products_by_cell, add_rows, zeros_by_cell
from knotwork.design.design import Design, Gram
from knotwork.design.passes import ChangedRows, Chunk
from knotwork.design.term import Term
from knotwork.objectives.cox import CoxQuadratic, ExpectedMeans, Exposures, PartialLikelihood, RiskMeans
from knotwork.objectives.risk_sets import add_by_period
from knotwork.solver.dense import DenseInformation
from knotwork.solver.objective import Sensitivity
from knotwork.support.records import Indices, Mask, Matrix, Vector

KNOTS_LABEL = "(Baseline)"
# As shares of the events. They crowd at the ends, where one level can hold most of the risk: the frailest, or the last.
_ENDS = np.array([1 / 1500, 1 / 300, 1 / 60])
_KNOTS = np.sort(np.r_[_ENDS, np.linspace(0, 1, 13), 1 - _ENDS])
_NUDGE = 1e-7  # a stratum with one event time has two knots


def knot_count(strata: int) -> int:
    """The line breaks off where one stratum's events end and the next one's begin."""
    return len(_KNOTS) + 2 * (strata - 1)


def with_knots(design: Design, plain: int, strata: int) -> ArrowDesign:
    """From an arrow's design. The knots follow the first so many terms. Every level is coupled with all the head."""
    knots = Term(label=KNOTS_LABEL, margins=(), constraint=np.zeros((1, knot_count(strata))))
    terms = [*design.terms[:plain], knots, *design.terms[plain:]]
    kept = {id(term) for term in (knots, *design.head.terms)}
    head = [index for index, term in enumerate(terms) if id(term) in kept]
    return ArrowDesign(terms, BandedBasis([term.margins for term in terms]), head, 0)


def knots_of(design: Design) -> Indices:
    """Their coefficients, if it has any."""
    labels = np.repeat([term.label == KNOTS_LABEL for term in design.terms], [term.size for term in design.terms])
    return np.flatnonzero(labels)


def knot_information(risk: RiskMeans, knots: Indices) -> Matrix:
    basis = risk.means[:, knots]
    gram = basis.T * risk.sets.periods.events @ basis
    return np.asarray(gram + np.diag(_NUDGE * gram.diagonal() + (gram.diagonal() == 0)))


def through_knots(risk: RiskMeans, knots: Indices, rows: Matrix) -> Vector:
    """The variance that the events alone give each row's sum over the knots."""
    own = rows[:, knots]
    return np.asarray((own @ np.linalg.inv(knot_information(risk, knots)) * own).sum(axis=1))


@dataclass(frozen=True)
class FrailtyLikelihood(PartialLikelihood):
    design: ArrowDesign

    def means_of(self, risk: RiskMeans) -> RiskMeans:
        """A knot's column is as one of zeros, less a mean of minus its height."""
        found, events = super().means_of(risk), risk.sets.periods.events
        shares = (events.cumsum() - events / 2) / events.sum()
        piece, along = np.divmod(np.interp(shares, _KNOTS, np.arange(len(_KNOTS)) * (1 - 1e-10)), 1)
        left = knots_of(self.design.head)[piece.astype(int) + 2 * (risk.sets.is_first.cumsum() - 1)]
        found.means[np.arange(len(left)), left], found.means[np.arange(len(left)), left + 1] = along - 1, -along
        return found

    def at(self, coefficients: Vector, sensitivity: Sensitivity | None = None) -> CoxQuadratic | None:
        """Two passes give the head's part, with the levels as an offset, and a third all that concerns the levels."""
        design, (head, levels), knots = self.design, self.design.layout, knots_of(self.design.head)
        if (alone := self._given_levels(coefficients).at(coefficients[head])) is None:
            return None
        risk, asked = self.means_of(alone.risk), self._asked(sensitivity) if sensitivity else None
        exposures = Exposures(design.banded(coefficients), risk.sets, self.has_starts)
        sums = self.rows.total(
            design.basis, partial(_sum, design, self._pooled.basis, exposures, risk.expected_means(), asked)
        )
        score, varies = design.total(sums.score), np.ones(design.size, bool)
        score[head], varies[head] = alone.score, alone.varies
        varies[head[knots]] = True
        poisson, matrix = design.information(sums.gram), alone.information.times(np.eye(len(head)))
        matrix[np.ix_(knots, knots)] = knot_information(risk, knots)
        centres = (self._pooled.constraint.T @ sums.centres)[levels - head.searchsorted(levels)]
        coupling = replace(poisson.coupling, dense=(poisson.coupling.dense - centres) * varies[head])
        if not np.isfinite(coupling.dense.sum()):
            return None
        information = replace(poisson, head=DenseInformation(matrix), coupling=coupling)
        drift = self._arrow_drift(sums, risk, sensitivity) if sensitivity else None
        fixed = np.zeros(design.penalties.weights.shape[1]) + design.given_penalty
        fixed[self._in_head.repeat([term.penalty_rows for term in design.terms])] = alone.fixed_penalty
        return CoxQuadratic(
            coefficients,
            alone.value,
            score,
            information,
            alone.weight,
            None,
            drift,
            fixed,
            risk=alone.risk,
            varies=varies,
        )

    def _given_levels(self, coefficients: Vector) -> PartialLikelihood:
        """Of the head."""
        head = self.design.layout.head
        offset = partial(_offset, self._pooled.basis, self._pooled.banded(np.delete(coefficients, head)))
        rows, start = ChangedRows(self.rows, offset), self.start[head]
        return PartialLikelihood(
            self.design.head, rows, self.timeline, self.events, self.has_starts, self.is_efron, start
        )

    def _asked(self, sensitivity: Sensitivity) -> tuple[Forms, Matrix]:
        """x'Vx, and the head's columns of V."""
        design, head = self.design, self.design.layout.head
        units = (head[:, None] == np.arange(design.size)) * 1.0 * ~sensitivity.aliased
        return design.leverages(sensitivity), np.ascontiguousarray(design.expand(sensitivity.factor.solve(units).T))

    def _arrow_drift(self, sums: "_Sums", risk: RiskMeans, sensitivity: Sensitivity) -> Vector:
        """As `_drift`. Wherever the levels' m would enter, the knots stand for it."""
        head, drift = self.design.layout.head, self.design.total(sums.drift)
        means = risk.means * ~sensitivity.aliased[head]
        forms = (means @ sensitivity.factor.covariance(head) * means).sum(axis=1)
        forms -= through_knots(risk, knots_of(self.design.head), means)
        drift[head] -= (risk.sets.at_risk_sums(sums.squares) - 2 * risk.sets.periods.events * forms) @ risk.means
        return drift

    @cached_property
    def _in_head(self) -> Mask:
        """For each term."""
        return np.isin([place.start for place in self.design.places], self.design.layout.head)

    @cached_property
    def _pooled(self) -> Design:
        return Design(list(compress(self.design.terms, ~self._in_head)))


class _Sums(NamedTuple):
    gram: Gram
    score: Banded
    centres: Matrix
    """For each of the levels' banded columns, its sum with the head's means, under μ at each time."""
    drift: Banded
    squares: Matrix


def _offset(pooled: BandedBasis, coefficients: Banded, chunk: Chunk) -> Chunk:
    return chunk._replace(offset=pooled.bands(chunk.columns, len(chunk.y)).times(coefficients, chunk.offset))


def _sum(
    design: Design,
    pooled: BandedBasis,
    exposures: Exposures,
    means: ExpectedMeans,
    asked: tuple[Forms, Matrix] | None,
    chunks: Iterable[Chunk],
) -> _Sums:
    centres, zeros = zeros_by_cell(pooled.size, design.head.size, "levels"), design.basis.zeros
    sums = _Sums(design.new_gram(), zeros(), centres, zeros(), np.zeros((len(means.means), 2)))
    for chunk in chunks:
        bands, (expected, ends) = chunk.bands, exposures(chunk)
        sums.gram.add(bands, expected)
        bands.add_transposed(chunk.weights * chunk.y - expected, sums.score)
        rows, centred = np.arange(len(chunk.y)), np.zeros((len(chunk.y), centres.shape[1]))
        means.add(rows, chunk.y, ends, centred)
        for values, starts, width in zip(*pooled.bands(chunk.columns, len(rows)), strict=True):
            for lane in range(width):
                add_rows(starts.astype(np.int64) + lane, values[:, lane].copy(), centred, rows, centres)
        if asked:
            forms, pulls = asked[0](bands), np.zeros_like(centred)
            add_products_by_cell(bands, rows, np.ones(len(rows)), asked[1], pulls)
            bands.add_transposed(expected * forms - 2 * np.einsum("ij,ij->i", pulls, centred), sums.drift)
            add_by_period(ends, forms, sums.squares)
    return sums
