"""The baseline hazard as a model keeps it, with what the bands of survival curves need (Tsiatis 1981)."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from pydantic import model_validator

from knotwork.objectives.cox import TOO_FAR_APART, RiskMeans
from knotwork.objectives.frailty import through_knots
from knotwork.objectives.timeline import Timeline
from knotwork.support.errors import DataError
from knotwork.support.records import Indices, Matrix, Record, StoredMatrix, StoredVector, Vector, require

_POOLED = 10  # periods, in a baseline that is to hold no row


class Hazards(NamedTuple):
    """Cumulative, for a row whose linear predictor is zero."""

    values: Vector
    variances: Vector
    """Given the coefficients."""
    gradients: Matrix
    """Minus their slopes in the head's coefficients."""


class Baseline(Record):
    """`Hazards` at the end of each period of event times. Within a period of several, they grow evenly."""

    timeline: Timeline
    """Its cells are the periods."""
    spans: StoredVector
    """From each period's first event to its last."""
    hazards: StoredVector
    variances: StoredVector
    gradients: StoredMatrix

    @model_validator(mode="after")
    def _sizes_agree(self) -> Self:
        vectors = self.spans, self.hazards, self.variances
        require(
            all(len(each) == len(self.timeline) for each in (*vectors, self.gradients)), "needs a row for each period"
        )
        require(min(each.min() for each in vectors) >= 0, "hazards must not be negative")
        return self

    @classmethod
    def of(cls, timeline: Timeline, risk: RiskMeans, step: Vector, knots: Indices) -> Self:
        """For coefficients that are a `step` from those of `risk`. It must be small, but for the intercept's.

        The `knots` of a frailty model carry the levels' share of the error, and with it their own events' share.
        """
        sets, firsts = risk.sets, risk.sets.periods.first.astype(int)
        ratios = np.exp(-risk.means @ step)
        hazards, variances = sets.so_far(np.c_[sets.periods.hazard * ratios, sets.periods.variance * ratios**2]).T
        gradients = sets.so_far(risk.gradients() * ratios[:, None])
        variances = np.maximum(variances - through_knots(risk, knots, gradients), 0)
        if not np.isfinite(variances.sum() + gradients.sum()):
            raise DataError(TOO_FAR_APART)
        return cls(
            timeline=timeline.only(firsts),
            spans=timeline.starts[np.append(firsts[1:], 0) - 1] - timeline.starts[firsts],
            hazards=hazards,
            variances=variances,
            gradients=gradients,
        )

    def at(self, time: float, strata: Vector) -> Hazards:
        """In each of these strata."""
        return Hazards(*self._read(np.full(len(strata), time), strata, self.hazards, self.variances, self.gradients))

    def hazards_at(self, times: Vector, strata: Vector | None) -> Vector:
        return next(self._read(times, strata, self.hazards))

    def _read(self, times: Vector, strata: Vector | None, *tables: Matrix) -> Iterator[Matrix]:
        periods = self.timeline.cells(times, strata).astype(int)
        passed, spans = times - self.timeline.starts[periods], self.spans[periods]
        left = 1 - np.divide(passed, spans, np.ones(len(spans)), where=spans > np.abs(passed))
        return ((each[periods].T * (1 - left) + each[periods - 1].T * left).T for each in tables)

    def pooled(self) -> "Baseline":
        """Single steps show which row left the risk set. Here they are merged, where a stratum has several."""
        timeline, count = self.timeline, len(self.timeline)
        [origins] = np.nonzero(timeline.is_first)
        stratum = timeline.is_first.cumsum() - 1
        before, after = np.arange(count) - origins[stratum], np.append(origins[1:], count)[stratum] - np.arange(count)
        firsts = np.flatnonzero((before <= 1) | ((before % _POOLED == 1) & (after >= _POOLED)))
        lasts = np.append(firsts[1:], count) - 1
        return Baseline(
            timeline=timeline.only(firsts),
            spans=timeline.starts[lasts] - timeline.starts[firsts] + self.spans[lasts],
            hazards=self.hazards[lasts],
            variances=self.variances[lasts],
            gradients=self.gradients[lasts],
        )
