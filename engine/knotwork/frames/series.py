"""Rows in order of time, and the steps between them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
import scipy
from pydantic import model_validator

from knotwork.expressions.evaluation import as_numbers
from knotwork.expressions.syntax import Node
from knotwork.support.errors import DataError
from knotwork.support.parallel import kernel
from knotwork.support.records import Indices, Record, Vector, require
from knotwork.tables.table import Table

TimeUnit = Literal["number", "day", "month"]
FEWEST_DF = 4
"""That an estimated correlation may leave for tests and bands."""
_SAME_TIME = 1e-12  # of the range
_ROUNDING = 1e-4  # of a gap: a date holds a tenth of a second to about five digits
_FEWEST_APART = 20  # gaps
_FINEST_STEP = 0.05  # of the median gap, where x is not a declared time


class Series(Record):
    time: str
    """A column of numbers or dates. The step is its smallest gap."""
    group: str | None = None
    """A column whose values each have a series of their own."""

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.time,) if self.group is None else (self.time, self.group)

    @model_validator(mode="after")
    def _columns_differ(self) -> Self:
        require(self.time != self.group, "time and group must be different columns")
        return self


@dataclass(frozen=True)
class Order:
    rows: Indices | None
    """Sorted by group and time. None if they already are."""
    runs: Indices
    """Where each run of sorted rows with one time starts, and where the last ends."""
    gaps: Vector
    """For each run, the steps since the one before. Infinite where a series starts."""

    @classmethod
    def of(cls, series: Series, table: Table) -> "Order":
        rows, gaps, _ = sorted_times(series, table)
        steps = gaps / gaps.min(initial=np.finfo(float).max)
        whole = steps.round()
        is_whole = (steps > whole * (1 - _ROUNDING)) & (steps < whole * (1 + _ROUNDING))
        return cls(rows, np.arange(len(table) + 1), np.where(is_whole, whole, steps))

    @classmethod
    def along(cls, x: Vector, is_date: bool, groups: Vector | None) -> "Order":
        """x may have ties and any spacing. No step is so fine that close rows would have to agree exactly."""
        rows, runs, gaps = _sorted(_months(x) if is_date and _is_monthly(x) else x, groups)
        apart = gaps > _widest_tie(np.sort(gaps[gaps < np.inf]))
        runs, gaps = np.append(runs[:-1][apart], len(x)), gaps[apart]
        step = max(inner.min(), _FINEST_STEP * np.median(inner)) if len(inner := gaps[gaps < np.inf]) else 1
        return cls(rows, runs, np.maximum(gaps / step, 1))

    @property
    def has_ties(self) -> bool:
        return len(self.gaps) < int(self.runs[-1])

    @cached_property
    def usual_gap(self) -> float:
        some = self.gaps[self.gaps < np.inf][:100_000]
        return float(np.median(some)) if len(some) else 1.0

    def rows_per_df(self, rho: float) -> float:
        """In estimating a long mean's variance, σ² (1 + φ) / (1 - φ), with φ estimated too: Satterthwaite's rule."""
        phi = float(rho**self.usual_gap)
        return 1 + 2 * (1 + phi) / (1 - phi)

    @property
    def times(self) -> Vector:
        """In steps, with the series end to end and long gaps cut short."""
        return np.minimum(self.gaps, 20 * self.usual_gap).cumsum()

    def sorted(self, values: Vector) -> Vector:
        return values if self.rows is None else values[self.rows]


@kernel
def lag_correlation(residuals: Vector) -> tuple[float, float]:
    """Of neighbours, and its standard error if they are independent, whatever their variances. NaN if all are equal."""
    mean, unit = 0.0, 0.0
    for value in residuals:
        mean, unit = mean + value / len(residuals), max(unit, abs(value))
    before = total = products = squares = 0.0
    for value in residuals:
        own = (value - mean) * (1 / unit)
        total += own * own
        products += own * before
        squares += (own * before) ** 2
        before = own
    return products / total, math.sqrt(squares) / total


def starts_of_times(ordered: Vector) -> Indices:
    """Where each run of equal or all but equal values starts."""
    gaps = ordered[1:] - ordered[:-1]
    return np.flatnonzero(np.append(True, gaps > _widest_tie(np.sort(gaps))))


@kernel
def _widest_tie(gaps: Vector) -> float:
    """Of sorted gaps. Near ties are a class of their own: many, far below all others, and together of no length."""
    widest = total = 0.0
    for count in range(1, len(gaps) - _FEWEST_APART + 1):
        total, apart = total + gaps[count - 1], len(gaps) - count
        if gaps[count] > 10 * gaps[count - 1] and 10 * count > apart and total < _FINEST_STEP * apart * gaps[count]:
            widest = gaps[count - 1]
    return widest


def strongest_ripple(times: Vector, values: Vector, most_cycles: float) -> tuple[float, float]:
    """Its number of cycles, and the chance that white noise has as strong a one (Fisher 1929). Times increase."""
    cells = 4 * len(times)
    places = ((times - times[0]) * ((cells - 4) / (times[-1] - times[0]))).round().astype(np.intp)
    values, looked = values - values.mean(), min(most_cycles, len(times) / 2)
    power = np.abs(scipy.fft.rfft(np.bincount(places, values), 4 * cells)[: int(4 * looked) + 1]) ** 2
    share = min(2 * power.max() / len(times) / (values @ values), 1)  # of the variance
    return power.argmax() / 4, float(2 * looked * (1 - share) ** ((len(times) - 3) / 2))


def sorted_times(series: Series, table: Table, by_month: bool | None = None) -> tuple[Indices | None, Vector, TimeUnit]:
    """The rows' order, None if they have it; the time since the row before each; and its unit."""
    column = as_numbers(table[series.time], Node("name", series.time), table)
    if not np.isfinite(times := column.values).all():
        raise DataError(f"Column {series.time!r} holds an infinite time. Correct or remove that row.")
    by_month = column.kind == "date" and (_is_monthly(times) if by_month is None else by_month)
    groups = None if series.group is None else (table[series.group].text or table[series.group]).values
    rows, runs, gaps = _sorted(_months(times) if by_month else times, groups)
    if len(gaps) < len(table):
        place = runs[np.argmax(np.diff(runs) > 1)] + np.arange(2)
        first, second = map(table.row_number, place if rows is None else rows[place])
        remedy = "Name the column that tells their series apart as group" if groups is None else "Remove one"
        raise DataError(f"Rows {first} and {second} have the same {series.time!r} in one series. {remedy}.")
    return rows, gaps, "month" if by_month else "day" if column.kind == "date" else "number"


def _sorted(times: Vector, groups: Vector | None) -> tuple[Indices | None, Indices, Vector]:
    rows = None
    if groups is not None:
        rows = np.lexsort((times, groups))
    elif (times[1:] < times[:-1]).any():
        rows = times.argsort(kind="stable")
    gaps = np.diff(times if rows is None else times[rows], prepend=-np.inf)
    if groups is not None:
        gaps[1:][np.diff(groups[rows]) != 0] = np.inf
    starts = np.flatnonzero(gaps > _SAME_TIME * np.ptp(times))
    return rows, np.append(starts, len(times)), gaps[starts]


def _is_monthly(days: Vector) -> bool:
    """Dates that all fall on one day of the month, or all on its last, step by the calendar."""
    for some in days[:10], days:
        if np.abs(some).max() > 1e7:
            return False
        months = _months(some).astype("datetime64[M]")
        if all(np.ptp(some - edge.astype("datetime64[D]").astype(float)) for edge in (months, months + 1)):
            return False
    return True


def _months(days: Vector) -> Vector:
    return np.floor(days).astype("datetime64[D]").astype("datetime64[M]").astype(float)
