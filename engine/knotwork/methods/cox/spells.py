"""Rows in memory as spells at risk, for the measures that need no design: scores, Kaplan-Meier and concordance."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from knotwork.objectives.risk_sets import Periods, RiskSets, add_events, add_risks
from knotwork.objectives.timeline import Timeline
from knotwork.support.records import Indices, Vector, read_only


class Spells(NamedTuple):
    timeline: Timeline
    starts: Vector
    """Cells of the timeline, like `stops`. Empty without late entry."""
    stops: Vector
    events: Vector
    """0 or 1."""
    weights: Vector

    @classmethod
    def of(cls, times: Sequence[Vector], strata: Vector | None, events: Vector, weights: Vector) -> "Spells":
        """`times` are any starts and the stops. Unseen levels of `strata` make a stratum together."""
        strata = np.zeros(len(events)) if strata is None else strata + 1
        timeline = Timeline.of(times[-1][events > 0], strata[events > 0], int(strata.max()) + 1)
        *starts, stops = (timeline.cells(each, strata) for each in times)
        return cls(timeline, starts[0] if starts else stops[:0], stops, read_only(events), read_only(weights))

    def partial_losses(self, eta: Vector, is_efron: bool) -> Vector:
        """Each row's share of -2 × the log partial likelihood, less what that would be if all hazards were equal.

        The likelihood itself falls with the size of the risk sets. The difference does not, so it can be compared
        between folds, and with the training rows.
        """
        eta, stops = eta - eta.mean(), self.stops.astype(int)
        fitted, null = (self._by_cell(risks, is_efron) for risks in (np.exp(eta), np.ones(len(eta))))
        excess = (fitted.log_risks - null.log_risks) / np.where(null.events, null.events, 1)
        return np.asarray(2 * self.weights * self.events * (excess[stops] - eta))

    def kaplan_meier(self, times: Vector) -> Vector:
        """Of spells without strata: the share that survives each of these times."""
        shares = np.cumprod(np.maximum(1 - self._by_cell(np.ones(len(self.stops)), False).hazard, 0))
        return np.asarray(shares[self.timeline.cells(times, None).astype(int)])

    def levels_at_risk(self, levels: Indices, share: float = 1) -> float:
        """Of spells with starts, each in one of a factor's levels: the harmonic mean, over the events.

        If they are a `share` of all spells, the others may add in proportion, or at most fill each level's gaps.
        """
        if share < 1:
            np.minimum.at(firsts := np.full(levels.max() + 1, np.inf), levels, self.starts)
            return min(self.levels_at_risk(levels) / share, self._replace(starts=firsts[levels]).levels_at_risk(levels))
        count = len(self.timeline)
        starts, stops = (levels * count + cells.astype(np.int64) for cells in (self.starts, self.stops))
        stops = np.maximum.accumulate(stops[order := starts.argsort()])
        starts = np.maximum(starts[order], np.append(0, stops[:-1]))  # so that no two spells of a level overlap
        changes = np.bincount(starts % count, minlength=count) - np.bincount(stops % count, minlength=count)
        return float(1 / np.mean(1 / changes.cumsum()[self.stops[self.events > 0].astype(int) - 1]))

    def _by_cell(self, ratios: Vector, is_efron: bool) -> Periods:
        events, risks = np.zeros((count := len(self.timeline), 2)), np.zeros((count, 3))
        add_events(self.stops, self.events, self.weights, events)
        add_risks(self.starts, self.stops, self.events, self.weights * ratios, risks)
        return RiskSets.of(risks, events, self.timeline.is_first, is_efron, count).periods
