"""A fitted Cox model. Its linear predictor is the log of the hazard, relative to that of the average training row."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from knotwork.design.cells import times_by_cell
from knotwork.frames.frame import Frame
from knotwork.frames.variables import Variable
from knotwork.methods.additive.estimator import Additive
from knotwork.methods.cox.baseline import Baseline, Hazards
from knotwork.methods.cox.follow_up import FollowUp
from knotwork.methods.cox.proportionality import check_proportionality
from knotwork.methods.estimator import SurvivalCurves
from knotwork.methods.results import BasisCheck, Concurvity, HazardsCheck, Summary
from knotwork.objectives.frailty import KNOTS_LABEL, knot_count, knots_of
from knotwork.support.records import Indices, Matrix, Notice, StoredVector, Vector, read_only, require
from knotwork.support.supervision import reserve
from knotwork.tables.column import label
from knotwork.tables.table import Table

_LEAST_HAZARD = 1e-12  # for a row that was at risk at no event time


class Cox(Additive):
    kind: Literal["cox"] = "cox"  # type: ignore[assignment]
    follow_up: FollowUp
    baseline: Baseline
    centre: StoredVector
    """The columns of the average training row. The intercept makes its linear predictor zero."""

    @model_validator(mode="after")
    def _has_a_baseline_for_its_columns(self) -> Self:
        require(self.family_name == "cox" and self.scale == 1, "needs the family cox")
        require(self.information, "needs its information")
        sizes = len(self.centre), self.baseline.gradients.shape[1]
        require(sizes == (len(self.coefficients), self.design.head.size), "the baseline has the wrong size")
        knots = 0 if self.design.head is self.design else knot_count(int(self.baseline.timeline.is_first.sum()))
        require(len(knots_of(self.design)) == len(knots_of(self.design.head)) == knots, "the knots are miscounted")
        return self

    def check(self, variables: Sequence[Variable]) -> None:
        super().check(variables)
        strata, count = self.follow_up.strata, self.baseline.timeline.is_first.sum()
        require(strata is None or strata < len(variables), "the strata are a variable that the model lacks")
        require(count == (1 if strata is None else len(variables[strata].levels)), "needs a baseline for each stratum")

    def estimate(self, columns: Sequence[Vector], rows: int, with_variance: bool) -> tuple[Vector, Vector | None]:
        eta, variance = super().estimate(columns, rows, with_variance)
        if variance is None:
            return eta, None
        return eta, self._variance_about(self.centre[None], np.zeros(rows, np.int64), columns, variance)

    @property
    def reference_df(self) -> float | None:
        df = super().reference_df
        return df and df - len(knots_of(self.design))

    def contributions(self, columns: Sequence[Vector], rows: int) -> dict[str, Vector]:
        return {name: own for name, own in super().contributions(columns, rows).items() if name != KNOTS_LABEL}

    def hazards(self, time: float, strata: Vector) -> Hazards:
        """In each of these strata, with gradients in all coefficients."""
        assert self.information
        reserve("hazards", 48 * len(strata) * self.design.size)
        found, gradients = self.baseline.at(time, strata), np.zeros((len(strata), self.design.size))
        gradients[:, self.information.dense] = found.gradients
        return found._replace(gradients=gradients)

    def covariance_of(self, contrasts: Matrix) -> Matrix | None:
        """The intercept moves with the other coefficients."""
        return super().covariance_of(contrasts - contrasts[:, :1] * self.centre)

    def survival(
        self, columns: Sequence[Vector], rows: int, times: Sequence[float], critical: float | None
    ) -> SurvivalCurves:
        """As R's `survfit`, whose bands are symmetric in the cumulative hazard."""
        reserve("survival", 8 * rows * len(times) * (3 if critical else 1))
        eta, variance = super().estimate(columns, rows, critical is not None)
        own = self.follow_up.strata_of(columns)
        strata, cells = np.unique(np.zeros(rows) if own is None else own, return_inverse=True)
        risks, survival, lower, upper = np.exp(eta), {}, {}, {}
        for time in times:
            name, (hazards, variances, gradients) = label(time, "number"), self.hazards(time, strata)
            cumulative = np.where(hazards[cells] > 0, risks * hazards[cells], 0)
            survival[name] = np.exp(-cumulative)
            if critical and variance is not None:
                hazards = np.where(hazards > 0, hazards, 1)
                of_the_log = self._variance_about(gradients / hazards[:, None], cells, columns, variance)
                reach = critical * np.sqrt(of_the_log + (variances / hazards / hazards)[cells])
                lower[name], upper[name] = np.exp(-cumulative * (1 + reach)), np.exp(cumulative * np.fmin(reach - 1, 0))
        stop = self.follow_up.times[-1]
        message = f"No row was followed beyond {stop.show(stop.high)}. After that the curves are only held level."
        warnings = (Notice(code="beyond_follow_up", message=message),) * (max(times) > stop.high)
        return SurvivalCurves(survival, lower or None, upper or None, warnings)

    def held_out_losses(
        self, rows: Table, columns: Sequence[Vector], y: Vector, weights: Vector, eta: Vector
    ) -> Vector:
        return self.follow_up.spells(rows, columns, y, weights).partial_losses(eta, self.follow_up.ties == "efron")

    def exposed(self, frame: Frame) -> Frame:
        """The rows as Poisson counts: their events, with the log of their baseline hazard as a last offset."""
        (times, events), strata = self.follow_up.read(frame.table, frame.y), self.follow_up.strata_of(frame.columns)
        *starts, stops = (self.baseline.hazards_at(each, strata) for each in times)
        offset = read_only(np.log(np.maximum(stops - sum(starts), _LEAST_HAZARD)))
        variables = *frame.variables, self.follow_up.times[-1].model_copy(update={"role": "offset"})
        return replace(frame, y=read_only(events), variables=variables, columns=(*frame.columns, offset))

    def check_smooths(self, frame: Frame) -> tuple[tuple[BasisCheck, ...], tuple[Concurvity, ...]]:
        return super().check_smooths(self.exposed(frame))

    def check_hazards(self, frame: Frame) -> tuple[HazardsCheck, ...]:
        assert self.information
        frame = self.follow_up.with_times(frame)
        return tuple(check_proportionality(self.follow_up, self.design, self.coefficients, self.information, frame))

    def summary(self, variables: Sequence[Variable]) -> Summary:
        summary = super().summary(variables)
        return summary.model_copy(update={"coefficients": summary.coefficients[1:]})

    def without_rows(self) -> "Cox":
        return self.model_copy(update={"baseline": self.baseline.pooled()})

    def _variance_about(self, points: Matrix, cells: Indices, columns: Sequence[Vector], about_zero: Vector) -> Vector:
        """Of each row's linear predictor less that of the point for its cell, from that of the first alone."""
        assert self._errors
        design, pulls = self.design, self._errors.solve(points)
        banded = np.zeros((len(points), len(design.basis.zeros())))
        banded[:, : design.basis.size] = design.expand(pulls.T).T
        variance = about_zero + (pulls * points).sum(axis=1)[cells]
        for chunk, _, bands in design.basis.chunks(columns, slice(0, len(cells))):
            variance[chunk] -= 2 * times_by_cell(bands, cells[chunk], banded)
        return np.asarray(np.maximum(variance, 0))
