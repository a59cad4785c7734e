"""Who is at risk at each event time, and the baseline hazard that follows (Breslow 1974; Efron 1977).

A row's risk is its weight × exp(η). Where n events of total weight D are tied, Efron takes them one by one: the kth
meets the risk S_k = S - (k / n) × the tied rows' risk, and adds (D / n) / S_k to the hazard. Breslow keeps S_k = S.

The likelihood and its slope need only those numbers for each time, and are exact. The information also needs the
mean of every column among those at risk, which for a million times would be an n × p matrix. So runs of times in
which little of the risk comes or goes form a *period*, and share a mean. The error is of the order of that share
squared: about 1e-7 of the information. A time is its own period wherever they are few.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, xlogy

from knotwork.support.parallel import kernel
from knotwork.support.records import Indices, Mask, Matrix, Vector, read_only

_MOST_TURNOVER = 0.02  # of the risk, within a period


class Periods(NamedTuple):
    first: Vector
    """Its first cell."""
    at_risk: Vector
    """S, at its start."""
    events: Vector
    """Their weight."""
    hazard: Vector
    cumulative: Vector
    """The stratum's hazard, by its end."""
    variance: Vector
    """Of its hazard, given the coefficients."""
    spread: Vector
    """Among tied events the mean of the columns moves along a line, from x₀ at the start, with an average of m.
    Its variance is this × (m - x₀)(m - x₀)'."""
    tilt: Vector
    """Σ_k hazard_k × (mean_k - m) is this × (m - x₀)."""
    own_tilt: Vector
    """What is added to `tilt` for the tied rows themselves, which leave the risk set as they go."""
    log_risks: Vector
    """Σ_k (D / n) log(S_k / D_k), with D_k = (1 - k / n) D. Less its events' weighted η, this is half its deviance."""


class Exposure(NamedTuple):
    """Some rows, from the start of time to one end of their follow-up. A late entry counts with a negative risk."""

    periods: Indices
    risks: Vector
    expected: Vector
    """Risk × cumulative hazard."""
    missed: Vector
    """Risk × the hazard of its last period that comes after its end."""


class RiskSets(NamedTuple):
    cells: Matrix
    """Columns: the cumulative hazard, the part of that which a tied event is spared, and the period."""
    periods: Periods
    is_first: Mask
    """Whether a period is the one before its stratum's events."""

    @classmethod
    def of(cls, risks: Matrix, events: Matrix, is_first: Mask, is_efron: bool, wanted: int) -> "RiskSets":
        """For each cell, `risks` are as `add_risks` sums them and `events` are n and D. It aims at `wanted` periods."""
        cells, periods = _sweep(risks, events, is_first, is_efron, wanted)
        return cls(cells, Periods(*periods.T.copy()), is_first[periods[:, 0].astype(int)])

    def exposure(self, cells: Vector, events: Vector, risks: Vector) -> Exposure:
        periods, (expected, missed) = _expose(self.cells, self.periods.cumulative, cells, read_only(events), risks)
        return Exposure(periods, risks, expected, missed)

    def so_far(self, table: Matrix) -> Matrix:
        """Running sums down a table of periods, within each stratum."""
        return _running(table.copy(), self.is_first, 1)

    def from_then_on(self, table: Matrix) -> Matrix:
        """Running sums up it."""
        return _running(table.copy(), self.is_first, -1)

    def at_risk_sums(self, table: Matrix) -> Vector:
        """Σ μ × value within each period, from what `add_by_period` has summed."""
        return np.asarray(self.periods.hazard * self.from_then_on(table)[:, 0] - table[:, 1])


def add_by_period(ends: Iterable[Exposure], values: Vector, out: Matrix) -> None:
    """A value for each row, into columns under its risk and under what it missed."""
    for periods, risks, _, missed in ends:
        np.add.at(out[:, 0], periods, risks * values)
        np.add.at(out[:, 1], periods, missed * values)


def saturated(events: Matrix, is_efron: bool) -> float:
    """The greatest log partial likelihood that any risks could give. It is zero without ties or weights."""
    counts, weights = events[(events != 1).any(axis=1) & (events[:, 0] > 0)].T
    return -float(
        (xlogy(weights, weights) + is_efron * weights * (gammaln(counts + 1) / counts - np.log(counts))).sum()
    )


@kernel
def add_events(stops: Vector, events: Vector, weights: Vector, out: Matrix) -> None:
    """Into columns for their number and their weight."""
    for row in range(len(stops)):
        out[int(stops[row]), 0] += events[row] > 0
        out[int(stops[row]), 1] += events[row] * weights[row]


@kernel
def add_risks(starts: Vector, stops: Vector, events: Vector, risks: Vector, out: Matrix) -> None:
    """Into columns for the censored, the events and, if there are any `starts`, the entries."""
    for row in range(len(stops)):
        out[int(stops[row]), int(events[row] > 0)] += risks[row]
    for row in range(len(starts)):
        out[int(starts[row]), 2] += risks[row]


@kernel
def _sweep(risks: Matrix, events: Matrix, is_first: Mask, is_efron: bool, wanted: int) -> tuple[Matrix, Matrix]:
    count, has_entries = len(risks), risks.shape[1] > 2
    cells, at_risk, total = np.zeros((count, 3)), 0.0, 0.0
    for cell in range(count - 1, -1, -1):  # until the next loop, `cells` holds S and the turnover
        leaving, entering = risks[cell, 0] + risks[cell, 1], risks[cell, 2] if has_entries else 0.0
        at_risk = 0.0 if is_first[cell] else max(at_risk + leaving - entering, risks[cell, 1])
        cells[cell, 0], cells[cell, 1] = at_risk, (leaving + entering) / at_risk if at_risk > 0 else 1.0
        total += min(cells[cell, 1], _MOST_TURNOVER)
    limit, turnover, period = min(total / wanted, _MOST_TURNOVER) if count > wanted else 0.0, 1.0, -1
    for cell in range(count):
        turnover += cells[cell, 1]
        if not turnover < limit:  # also where risks have overflowed, for every cell needs a period
            period, turnover = period + 1, cells[cell, 1]
        cells[cell, 2] = period
    periods, cumulative = np.zeros((period + 1, 10)), 0.0
    for cell in range(count):
        at_risk, tied, weight, period = cells[cell, 0], risks[cell, 1], events[cell, 1], int(cells[cell, 2])
        steps = int(events[cell, 0]) if is_efron else int(weight > 0)
        hazard = spared = variance = shifts = squares = 0.0
        share = 1 / max(steps, 1)
        for step in range(steps):
            gone, inverse = step * share, 1 / (at_risk - step * share * tied)
            jump, shift = weight * share * inverse, gone * tied * inverse
            hazard, spared, variance = hazard + jump, spared + gone * jump, variance + jump * inverse
            shifts, squares = shifts + shift, squares + shift * shift
            periods[period, 9] -= weight * share * math.log((1 - gone) * weight * inverse)
        cumulative = 0.0 if is_first[cell] else cumulative + hazard
        if cell == 0 or cells[cell - 1, 2] < period:
            periods[period, 0], periods[period, 1] = cell, at_risk
        if shifts > 0 and cells[cell, 1] >= limit:  # the mean at step k is x₀ + shift_k × (x₀ - the tied rows' mean)
            spread = squares * steps / shifts**2 - 1
            tilt = weight / at_risk * spread * shifts / steps
            periods[period, 6], periods[period, 7], periods[period, 8] = spread, tilt, -tilt * at_risk / tied
        periods[period, 2] += weight
        periods[period, 3] += hazard
        periods[period, 4] = cumulative
        periods[period, 5] += variance
        cells[cell, 0], cells[cell, 1] = cumulative, spared
    return cells, periods


@kernel
def _expose(table: Matrix, by_the_end: Vector, cells: Vector, events: Vector, risks: Vector) -> tuple[Indices, Matrix]:
    periods, out = np.empty(len(cells), np.int64), np.empty((2, len(cells)))
    for row in range(len(cells)):  # a loop of its own, so that many reads are under way at once
        cell = int(cells[row])
        periods[row], out[0, row] = table[cell, 2], table[cell, 0] - (events[row] > 0) * table[cell, 1]
    for row in range(len(cells)):
        out[1, row] = risks[row] * (by_the_end[periods[row]] - out[0, row])
        out[0, row] *= risks[row]
    return periods, out


@kernel
def _running(table: Matrix, is_first: Mask, step: int) -> Matrix:
    for row in range(1, len(table)) if step > 0 else range(len(table) - 2, -1, -1):
        if not is_first[max(row, row - step)]:
            for column in range(table.shape[1]):
                table[row, column] += table[row - step, column]
    return table
