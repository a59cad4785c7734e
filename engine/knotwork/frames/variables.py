"""What a model remembers of each variable, and how new rows are read against that."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from knotwork.expressions.evaluation import as_numbers, evaluate, read_expression, subject_of, unordered
from knotwork.expressions.syntax import Node
from knotwork.frames.history import TimeStep, at_lag
from knotwork.frames.needs import Role
from knotwork.support.errors import DataError, did_you_mean
from knotwork.support.records import Record, Vector, read_only, require
from knotwork.tables.column import Column, Kind, label, parse_number
from knotwork.tables.dates import format_days, parse_days
from knotwork.tables.table import Table

UNSEEN = -1.0
"""The code of a level that the training rows did not hold."""
MISSING_LEVEL = "(missing)"
LARGEST = 1e150
"""Beyond this a number's square overflows."""
ROUNDING = 2.0**-46
"""Values that differ by no more than this share, 64 steps of a float, are one value."""
CANCELLED = 1e-9
"""The most that rounding may leave of a zero."""
_TRUTHS = {"false": 0.0, "true": 1.0}


class Variable(Record):
    """A column, or an expression over columns, as the training rows had it."""

    expression: str
    role: Role
    kind: Kind
    low: float
    high: float
    mean: float
    levels: tuple[str, ...] = ()
    """Empty for a quantity. Otherwise the variable's values are indices into these."""
    fill: float | None = None
    """What a missing value is read as: the mean, the level for gaps, or UNSEEN. None to leave it missing."""
    lag: Annotated[int, Field(ge=0)] = 0
    """How many of `step` earlier in the series it is read."""
    step: TimeStep | None = None

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        require(self.low <= self.high, "low must not exceed high")
        require(len(set(self.levels)) == len(self.levels), "levels must be distinct")
        require(self.levels or self.kind != "category", "a category needs levels")
        require(not self.levels or self.fill in (None, UNSEEN, len(self.levels) - 1), "the fill must be the last level")
        return self

    @cached_property
    def node(self) -> Node:
        return read_expression(self.expression)

    @cached_property
    def name(self) -> str:
        return self.node.name

    @cached_property
    def is_bounded(self) -> bool:
        """Whether a value beyond the training range is an extrapolation."""
        return not self.levels and self.role not in ("cyclic", "offset")

    @cached_property
    def _codes(self) -> dict[str, float]:
        return {level: float(code) for code, level in enumerate(self.levels)}

    @cached_property
    def _codes_by_kind(self) -> dict[Kind, dict[str, float]]:
        """Filled in as kinds are met."""
        return {"category": self._codes, self.kind: self._codes}

    def _codes_as(self, kind: Kind) -> dict[str, float]:
        """In a file, a few labels such as 007 or true are read as numbers or booleans; and 1 can stand for true."""
        if kind not in self._codes_by_kind:
            codes: dict[str, float] = {}
            for level, code in self._codes.items():
                value = parse_days(level) if kind == "date" else _TRUTHS.get(level.casefold(), parse_number(level))
                if value is not None and (kind != "boolean" or value in (0, 1)):
                    codes[label(value, kind)] = UNSEEN if label(value, kind) in codes else code
            self._codes_by_kind[kind] = codes
        return self._codes_by_kind[kind]

    @cached_property
    def _numbers(self) -> tuple[Vector, Vector]:
        """The levels that are numbers, in increasing order and then NaN, and their codes."""
        codes = self._codes_as("number")
        numbers = np.array([*map(parse_number, codes), None], float)
        return numbers[order := numbers.argsort()], np.array([*codes.values(), UNSEEN])[order]

    def show(self, value: float) -> float | str:
        """A value as the user would write it: a level, an ISO date or a number."""
        if self.levels:
            return self.levels[int(value)]
        return format_days(float(value)) if self.kind == "date" else float(value)

    def value_of(self, shown: float | str) -> float:
        """The inverse of `show`."""
        if self.levels:
            level = shown if isinstance(shown, str) else label(float(shown), self.kind)
            if level not in self._codes:
                raise DataError(f"{subject_of(self.node)} has no level {level!r}. {did_you_mean(level, self.levels)}")
            return self._codes[level]
        value = parse_days(shown) if isinstance(shown, str) else float(shown)
        if value is None or isinstance(shown, str) != (self.kind == "date"):
            raise DataError(f"{subject_of(self.node)} holds {self._contents}, and {shown!r} is not one.")
        return value

    def places(self, listed: Sequence[float | str] | int) -> Vector:
        """Listed values in order, or so many even steps inside the range."""
        if isinstance(listed, int):
            return np.linspace(self.low, self.high, listed + 2)[1:-1]
        return np.sort([self.value_of(each) for each in listed])

    def read(self, table: Table) -> Vector:
        """The variable in new rows: its fill or NaN where it is missing, and UNSEEN for a new level."""
        values = self._read(at_lag(table, self.lag))
        return values if self.fill is None else read_only(np.where(np.isnan(values), self.fill, values))

    def _read(self, table: Table) -> Vector:
        column = evaluate(unordered(self.node) if self.levels else self.node, table)
        if self.levels:
            return self._read_levels(column)
        column = as_numbers(column, self.node, table)
        takes_booleans = self.kind == "boolean" or (self.low, self.high) == (0, 1)
        fits = (column.kind == "date") == (self.kind == "date") and (column.kind != "boolean" or takes_booleans)
        if not fits and not column.is_empty:
            raise DataError(f"{subject_of(self.node)} must hold {self._contents}, as it did in training.")
        if self.low == self.high:
            is_the_same = abs(column.values - self.low) <= (ROUNDING * abs(self.low) or CANCELLED)
            return read_only(np.where(is_the_same, self.low, column.values))
        return column.values

    def _read_levels(self, column: Column) -> Vector:
        """Numbers in text match a level as they are spelled. Dates and true numbers match by value."""
        if column.text and column.kind == "number" and self.kind != "category":
            column = Column(column.values)
        if column.kind == "number" and not column.text:
            numbers, known = self._numbers
            places = numbers.searchsorted(column.values)
            # Unless all are known, labels must tell gaps, new levels and overlong ids apart.
            if (numbers[places] == column.values).all():
                return read_only(known[places])
        codes = self._codes_as("category" if column.text and column.kind == "number" else column.kind)
        levels = column.as_category()
        values = levels.recode([codes.get(level, UNSEEN) for level in levels.levels])
        if column.text and column.kind == "date":  # labels may be two spellings of one day
            spelled = column.text.recode([self._codes.get(level) for level in column.text.levels])
            return read_only(np.where(np.isnan(spelled), values, spelled))
        return values

    def unseen_error(self, table: Table, row: int) -> DataError:
        column = evaluate(unordered(self.node), table).read_as("category").as_category()
        level = MISSING_LEVEL if np.isnan(code := column.values[row]) else column.levels[int(code)]
        return DataError(
            f"{subject_of(self.node)} is {level!r} in row {table.row_number(row)}, "
            f"a level that the model never saw. {did_you_mean(level, self.levels)}"
        )

    @property
    def _contents(self) -> str:
        return "ISO dates" if self.kind == "date" else "numbers"


def step_in(variables: Sequence[Variable]) -> TimeStep | None:
    """Of their lags, if they have any."""
    return next((variable.step for variable in variables if variable.step), None)


def refuse_infinite(node: Node, values: Vector, table: Table) -> None:
    if (rows := np.flatnonzero(np.abs(values) > LARGEST)).size:
        fault = "is infinite or undefined" if math.isinf(values[rows[0]]) else f"is beyond ±{LARGEST:g}"
        raise DataError(f"{subject_of(node)} {fault} in row {table.row_number(rows[0])}. Correct or remove that row.")
