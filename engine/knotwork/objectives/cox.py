"""Cox's partial likelihood. It needs no sort: one pass sums the risk by event time, and a second the information.

With μ a row's expected number of events, and m the mean of the columns over a period's events, of weight D:

    score = X'(events - μ)        information = X' diag(μ) X - Σ D m m'

A chunk's last columns are the cells of its rows' times: any start, and the stop.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from knotwork.design.bands import Banded, BandedBasis
from knotwork.design.cells import add_by_cell, add_rows, times_by_cell, zeros_by_cell
from knotwork.design.design import Design
from knotwork.design.passes import ChangedRows, Chunk, TrainingRows
from knotwork.objectives.fixed_df import fixed_df_penalty
from knotwork.objectives.risk_sets import Exposure, RiskSets, add_by_period, add_risks
from knotwork.objectives.timeline import Timeline
from knotwork.solver.dense import DenseInformation
from knotwork.solver.objective import Objective, Quadratic, Sensitivity
from knotwork.support.records import Indices, Mask, Matrix, Vector, read_only

_MEANS = 200_000  # periods × columns
_CANCELLED = 1e-10
TOO_FAR_APART = (
    "The rows' hazards overflow. Remove any term that gives the time away, and any random effect whose group never "
    "varies within a stratum, and rescale an extreme offset."
)


class ExpectedMeans(NamedTuple):
    """Tables by period, from which a row finds Σ μ m over the times at which it is at risk."""

    so_far: Matrix
    means: Matrix
    of_ties: Matrix

    def add(self, cells: Indices, y: Vector, ends: Sequence[Exposure], out: Matrix) -> None:
        """out[cell] += that sum, for each row."""
        add_rows(cells, y * ends[0].risks, self.of_ties, ends[0].periods, out)
        for end in ends:
            add_rows(cells, end.risks, self.so_far, end.periods, out)
            add_rows(cells, -end.missed, self.means, end.periods, out)


class RiskMeans(NamedTuple):
    """The risk sets at some coefficients, and for each period the means of some columns."""

    sets: RiskSets
    means: Matrix
    """m"""
    moves: Matrix
    """m, less the mean at the period's start."""

    def gradients(self) -> Matrix:
        """Minus the slope of each period's hazard in the coefficients: Σ hazard × mean."""
        periods = self.sets.periods
        return periods.hazard[:, None] * self.means + periods.tilt[:, None] * self.moves

    def expected_means(self) -> ExpectedMeans:
        of_ties = self.sets.periods.own_tilt[:, None] * self.moves
        return ExpectedMeans(self.sets.so_far(self.gradients()), self.means, of_ties)


@dataclass(frozen=True)
class CoxQuadratic(Quadratic):
    risk: RiskMeans = field(kw_only=True)
    """Of the head's banded columns."""
    varies: Mask = field(kw_only=True)
    """Whether a column differs among rows that are at risk together."""


class Exposures(NamedTuple):
    """Reads chunks against the risk sets. It pickles."""

    coefficients: Banded
    sets: RiskSets
    has_starts: bool

    def __call__(self, chunk: Chunk) -> tuple[Vector, list[Exposure]]:
        """Each row's μ, and its exposure up to its stop and to any start."""
        risks = chunk.weights * np.exp(chunk.bands.times(self.coefficients, chunk.offset))
        stop = self.sets.exposure(chunk.columns[-1], chunk.y, risks)
        if not self.has_starts:
            return stop.expected, [stop]
        start = self.sets.exposure(chunk.columns[-2], np.zeros(len(risks)), -risks)
        return np.maximum(stop.expected + start.expected, 0), [stop, start]


@dataclass(frozen=True)
class PartialLikelihood(Objective):
    """The design's first column is an intercept. The baseline makes it aliased, so it stays where it starts."""

    design: Design
    rows: TrainingRows
    timeline: Timeline
    events: Matrix
    """For each cell, their number and their weight."""
    has_starts: bool
    is_efron: bool
    start: Vector

    @property
    def size(self) -> int:
        return len(self.rows)

    @property
    def if_never_finite(self) -> str:
        return TOO_FAR_APART

    def fallback(self) -> Vector:
        return self.start

    def reach(self, step: Vector) -> float:
        return float(np.abs(self.design.expand(step)).max())

    def risk_sets(self, coefficients: Vector) -> tuple[float, RiskSets]:
        """The first pass, which gives the deviance."""
        design, shape = self.design, (len(self.timeline), 2 + self.has_starts)
        risks, etas = self.rows.total(design.basis, partial(_risks, shape, design.banded(coefficients)))
        wanted = _MEANS // max(design.head.basis.size, design.head.size) + 1
        sets = RiskSets.of(risks, self.events, self.timeline.is_first, self.is_efron, wanted)
        return 2 * (float(sets.periods.log_risks.sum()) - etas), sets

    def at(self, coefficients: Vector, sensitivity: Sensitivity | None = None) -> CoxQuadratic | None:
        design, (deviance, sets) = self.design, self.risk_sets(coefficients)
        if not math.isfinite(deviance):
            return None
        exposures, periods = Exposures(design.banded(coefficients), sets, self.has_starts), sets.periods
        gram, score, leaving, missed = self.rows.total(design.basis, partial(_moments, design.basis, exposures))
        at_start = sets.from_then_on(leaving)
        means = _each_over(periods.hazard[:, None] * at_start - missed, periods.events)
        risk = RiskMeans(sets, means, means - _each_over(at_start, periods.at_risk))
        uncentred, tied = design.total(gram).diagonal(), periods.spread > 0
        for rows, weights in ((means, periods.events), (risk.moves[tied], (periods.events * periods.spread)[tied])):
            rooted = rows * np.sqrt(weights / 2)[:, None]  # a gram holds half of its matrix
            gram -= rooted.T @ rooted
        if not np.isfinite(information := design.total(gram)).all():
            return None
        varies = information.diagonal() > _CANCELLED * uncentred
        overall = periods.events @ means / np.sqrt(2 * periods.events.sum())  # a `df` counts from a free constant
        return CoxQuadratic(
            coefficients,
            max(deviance, 0),
            design.total(score) * varies,
            DenseInformation(information * np.outer(varies, varies)),
            float(periods.events.sum()),
            drift=self._drift(exposures, risk, information, sensitivity) if sensitivity else None,
            fixed_penalty=fixed_df_penalty(design, Banded(gram + np.outer(overall, overall))),
            risk=risk,
            varies=varies,
        )

    def means_of(self, risk: RiskMeans) -> RiskMeans:
        """From those of the head's banded columns to those for its coefficients."""
        constraint = self.design.head.constraint
        means, moves = (np.ascontiguousarray(each[:, : constraint.shape[0]] @ constraint) for each in risk[1:])
        return RiskMeans(risk.sets, means, moves)

    def as_poisson(self, coefficients: Vector, sets: RiskSets) -> TrainingRows:
        """The rows, with the logs of their cumulative baseline hazards added to their offsets."""
        return ChangedRows(
            self.rows, partial(_exposed, Exposures(self.design.banded(coefficients), sets, self.has_starts))
        )

    def _drift(self, exposures: Exposures, risk: RiskMeans, information: Matrix, sensitivity: Sensitivity) -> Vector:
        """tr(M information) is Σ D × the mean of (x - m)'M(x - m) in each period. Its slope in a row's η is the sum,
        over the periods, of the row's μ in each × (its own (x - m)'M(x - m) - that mean).
        """
        design, sets = self.design, risk.sets
        matrix = design.banded(sensitivity.matrix)
        pulls = -2 * risk.means @ matrix
        pulls[:, 0] -= (pulls * risk.means).sum(axis=1)  # the intercept's column carries 2 m'M m
        task = partial(_trace_slopes, exposures, matrix, pulls, sets.so_far(sets.periods.hazard[:, None] * pulls))
        drift, squares = self.rows.total(design.basis, task)
        by_period = sets.at_risk_sums(squares)
        trace = float((sensitivity.matrix * information).sum())
        return design.total(Banded(drift - by_period @ risk.means)) * (sensitivity.trace / trace if trace > 0 else 0)


def _each_over(table: Matrix, totals: Vector) -> Matrix:
    return table * np.divide(1, totals, np.zeros(len(totals)), where=totals > 0)[:, None]


def _risks(shape: tuple[int, int], coefficients: Banded, chunks: Iterable[Chunk]) -> tuple[Matrix, float]:
    risks, etas = np.zeros(shape), 0.0
    for bands, y, weights, offset, columns in chunks:
        eta = bands.times(coefficients, offset)
        add_risks(columns[-2] if shape[1] > 2 else columns[-1][:0], columns[-1], y, weights * np.exp(eta), risks)
        etas += float((weights * y) @ eta)
    return risks, etas


def _moments(
    basis: BandedBasis, exposures: Exposures, chunks: Iterable[Chunk]
) -> tuple[Banded, Banded, Matrix, Matrix]:
    gram, score = basis.zeros(2), basis.zeros()
    leaving, missed = (zeros_by_cell(len(exposures.sets.is_first), len(score), "event times") for _ in range(2))
    for chunk in chunks:
        expected, ends = exposures(chunk)
        chunk.bands.add_gram(expected, gram)
        chunk.bands.add_transposed(chunk.weights * chunk.y - expected, score)
        for end in ends:
            add_by_cell(chunk.bands, end.periods, end.risks, leaving)
            add_by_cell(chunk.bands, end.periods, end.missed, missed)
    return gram, score, leaving, missed


def _trace_slopes(
    exposures: Exposures, matrix: Banded, pulls: Matrix, so_far: Matrix, chunks: Iterable[Chunk]
) -> tuple[Vector, Matrix]:
    """Also sums x'M x by period, as `_moments` sums x."""
    drift, squares = Banded(np.zeros(len(matrix))), np.zeros((len(pulls), 2))
    for chunk in chunks:
        bands, (expected, ends) = chunk.bands, exposures(chunk)
        slopes = expected * (forms := bands.quadratic_forms(matrix))
        for periods, risks, _, missed in ends:
            slopes += risks * times_by_cell(bands, periods, so_far) - missed * times_by_cell(bands, periods, pulls)
        add_by_period(ends, forms, squares)
        bands.add_transposed(slopes, drift)
    return drift, squares


def _exposed(exposures: Exposures, chunk: Chunk) -> Chunk:
    hazards = exposures(chunk)[0] / chunk.weights
    eta = chunk.bands.times(exposures.coefficients)
    return chunk._replace(offset=read_only(np.log(np.maximum(hazards, 1e-100)) - eta))
