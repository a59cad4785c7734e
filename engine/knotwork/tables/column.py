"""A column as the engine sees it: floats, and what they stand for."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from knotwork.support.errors import DataError
from knotwork.support.records import Indices, Mask, Vector, read_only
from knotwork.support.supervision import reserve
from knotwork.tables.dates import format_days, parse_dates

Kind = Literal["number", "boolean", "date", "category"]
_BYTES_PER_LEVEL = 200  # a Python string, and its places in the lists and dicts that it passes through


@dataclass(slots=True)  # frozen, it would add a tenth to the time of predicting one row
class Column:
    values: Vector
    """NaN where missing. A boolean is 0 or 1, a date is in days, and a category is an index into `levels`."""
    kind: Kind = "number"
    levels: tuple[str, ...] = ()
    text: "Column | None" = None
    """Numbers or dates that came as text, as the category that they would be beside other words."""
    declared: tuple[str, ...] = ()
    """The labels in the order that their source declared, used or not. Without one, `levels` are sorted."""

    @classmethod
    def of_text(cls, codes: Vector, levels: Sequence[str], whole_numbers: bool = False) -> "Column":
        """Text is a category, unless all of it is dates or quantities. Whole numbers stay labels unless told."""
        column = cls(read_only(codes), "category", tuple(levels))
        if "" in levels[:1]:
            column = column.ordered(levels[1:])
        if None not in parse_dates(column.levels[:1]) and None not in (days := parse_dates(column.levels)):
            return cls(column.recode(days), "date" if days else "number", (), column)
        if parse_number(column.levels[0]) is not None:
            numbers = np.array([parse_number(level) for level in column.levels], float)
            if not np.isnan(numbers).any() and (whole_numbers or (numbers % 1).any()):
                return cls(column.recode(numbers.tolist()), "number", (), column)
        return column

    @classmethod
    def joined(cls, name: str, parts: Sequence["Column"]) -> "Column":
        """The parts end to end, read as one column would be."""
        if len(parts) == 1:
            return parts[0]
        kind = common_kind(name, [part for part in parts if not part.is_empty] or parts[:1])
        parts = [part.read_as(kind) for part in parts]
        levels, declared = {level for part in parts for level in part.levels}, _merged(parts)
        order = [level for level in declared if level in levels] + sorted(levels.difference(declared))
        values = np.concatenate([part.ordered(order).values if part.levels else part.values for part in parts])
        spelled = kind != "category" and all(part.text for part in parts)
        text = cls.joined(name, [part.read_as("category") for part in parts]) if spelled else None
        return cls(read_only(values), kind, tuple(order), text, declared)

    @property
    def is_empty(self) -> bool:
        return bool(np.isnan(self.values[:1]).all() and np.isnan(self.values).all())

    def take(self, rows: Indices | Mask | slice) -> "Column":
        text = self.text and self.text.take(rows)
        return Column(read_only(self.values[rows]), self.kind, self.levels, text, self.declared)

    def read_as(self, kind: Kind | None) -> "Column":
        """Text as the kind that `common_kind` found for it."""
        if kind is None or kind == self.kind:
            return self
        if kind == "category":
            return self.text or self
        return Column(self.recode([parse_number(level) for level in self.levels]), kind, (), self)

    def ordered(self, levels: Sequence[str]) -> "Column":
        """A category with these levels. A row with any other is missing."""
        codes = {level: code for code, level in enumerate(levels)}
        return replace(self, values=self.recode([codes.get(level) for level in self.levels]), levels=tuple(levels))

    def without_unused_levels(self) -> "Column":
        if not self.levels:
            return Column(self.values, self.kind, (), self.text and self.text.without_unused_levels())
        used = np.bincount(np.fmin(self.values, count := len(self.levels)).astype(np.intp), minlength=count)[:count] > 0
        return self if used.all() else self.ordered([self.levels[code] for code in np.flatnonzero(used)])

    def reread(self) -> "Column":
        """After rows were dropped: numbers or dates, if only those rows held anything else."""
        if not self.levels or self.declared or not len(self.values):
            return self
        left = self.without_unused_levels()
        lost_words = any(parse_number(level) is None for level in set(self.levels) - set(left.levels))
        are_codes = any(level[:1] == "0" and level[1:2].isdigit() for level in left.levels)  # such as 007
        return Column.of_text(left.values, left.levels, whole_numbers=not are_codes) if lost_words else self

    def as_category(self) -> "Column":
        """The same column with a level per distinct value, in the values' order. Numbers keep their spelling."""
        if self.kind == "category":
            return self
        if self.text and self.kind == "number":  # 1.1 and 1.10 are two labels
            return self.text.ordered(sorted(self.text.levels, key=_by_value))
        distinct, places = np.unique(self.values, return_inverse=True)
        distinct = distinct[~np.isnan(distinct)]
        if (rounded := distinct[(np.abs(distinct) >= 2.0**53) & (np.abs(distinct) < 1e25)]).size:
            raise DataError(f"Labels such as {rounded[0]:.0f} have too many digits for numbers. Send them as text.")
        reserve_levels("numbers", len(distinct))
        codes = np.where(np.isnan(self.values), np.nan, places)
        return Column(read_only(codes), "category", tuple(label(v, self.kind) for v in distinct.tolist()))

    def recode(self, per_level: Sequence[float | None]) -> Vector:
        """Replace each level with its number. Missing values stay missing."""
        codes = np.fmin(self.values, len(per_level)).astype(np.intp)
        return read_only(np.array([*per_level, None], float)[codes])


def reserve_levels(name: str, count: int, mean_length: float = 0) -> None:
    reserve(f"levels of {name}", count * (_BYTES_PER_LEVEL + 2 * mean_length))


def common_kind(name: str, parts: Sequence[Column]) -> Kind:
    """Text is read by what it holds, so its parts may disagree where the whole has one kind."""
    kinds = sorted({part.kind for part in parts})
    if len(kinds) == 1:
        return kinds[0]
    if not all(part.levels or part.text for part in parts):
        raise DataError(f"Column {name!r} is a {kinds[0]} in some parts and a {kinds[1]} in others. Give it one type.")
    digits = all(parse_number(level) is not None for part in parts for level in part.levels)
    return "number" if digits and "date" not in kinds and not any(part.declared for part in parts) else "category"


def _merged(parts: Iterable[Column]) -> tuple[str, ...]:
    """One order for parts that each declare their own: sorted if all of those are, and else first come first."""
    orders = list(dict.fromkeys(part.declared for part in parts if part.declared))
    labels = dict.fromkeys(level for order in orders for level in order)
    are_sorted = all(list(order) == sorted(order, key=_by_value) for order in orders)
    return tuple(sorted(labels, key=_by_value) if are_sorted else labels)


def _by_value(level: str) -> tuple[float, str]:
    return math.inf if (number := parse_number(level)) is None else number, level


def label(value: float, kind: Kind) -> str:
    """How a value reads as a level's name."""
    if kind == "boolean":
        return "TRUE" if value else "FALSE"
    return format_days(value) if kind == "date" else repr(value + 0.0).removesuffix(".0")


def parse_number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None
