"""Tables as the engine sees them: named columns of floats, converted only when a model uses them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any, Literal

import numpy as np
import polars as pl

from knotwork.dates import MICROSECONDS_PER_DAY, format_days, parse_days
from knotwork.errors import DataError, did_you_mean
from knotwork.records import Indices, Mask, Vector, read_only

Kind = Literal["number", "boolean", "date", "category"]
Data = Any
"""A dict of arrays or lists, a list of records, a polars or pandas data frame, or a Table."""


@dataclass(frozen=True, slots=True)
class Column:
    values: Vector
    """NaN where missing. A boolean is 0 or 1, a date is in days, and a category is an index into `levels`."""
    kind: Kind = "number"
    levels: tuple[str, ...] = ()
    text: "Column | None" = None
    """Numbers or dates that came as text, as the category that they would be beside other words."""

    @classmethod
    def joined(cls, name: str, parts: Sequence["Column"]) -> "Column":
        """The parts end to end, read as one column would be."""
        kind = common_kind(name, [part for part in parts if not part.is_empty] or parts[:1])
        parts = [part.read_as(kind) for part in parts]
        levels = sorted({level for part in parts for level in part.levels})
        codes = {level: code for code, level in enumerate(levels)}
        values = [part.recode([codes[each] for each in part.levels]) if part.levels else part.values for part in parts]
        return cls(read_only(np.concatenate(values) if parts[1:] else values[0]), kind, tuple(levels))

    @property
    def is_empty(self) -> bool:
        return bool(np.isnan(self.values[:1]).all() and np.isnan(self.values).all())

    def take(self, rows: Indices | Mask | slice) -> "Column":
        return Column(read_only(self.values[rows]), self.kind, self.levels, self.text and self.text.take(rows))

    def read_as(self, kind: Kind | None) -> "Column":
        """Text as the kind that `common_kind` found for it."""
        if kind is None or kind == self.kind:
            return self
        if kind == "category":
            return self.text or self
        numbers = np.array([parse_number(level) for level in self.levels], float)
        return Column(self.recode(numbers.tolist()), kind)

    def without_unused_levels(self) -> "Column":
        """For a column with no missing values."""
        if not self.levels:
            return Column(self.values, self.kind, (), self.text and self.text.without_unused_levels())
        used = np.bincount(self.values.astype(np.intp), minlength=len(self.levels)) > 0
        if used.all():
            return self
        levels = tuple(level for level, is_used in zip(self.levels, used, strict=True) if is_used)
        return Column(self.recode((np.cumsum(used) - 1).tolist()), "category", levels)

    def as_category(self) -> "Column":
        """The same column with one level per distinct value, in the values' order."""
        if self.kind == "category":
            return self
        distinct = np.unique(self.values)
        distinct = distinct[~np.isnan(distinct)]
        if (rounded := distinct[(np.abs(distinct) >= 2.0**53) & (np.abs(distinct) < 1e25)]).size:
            raise DataError(f"Labels such as {rounded[0]:.0f} have too many digits for numbers. Send them as text.")
        codes = np.where(np.isnan(self.values), np.nan, np.searchsorted(distinct, self.values))
        return Column(read_only(codes), "category", tuple(label(v, self.kind) for v in distinct.tolist()))

    def recode(self, per_level: Sequence[float]) -> Vector:
        """Replace each level with its number. Missing values stay missing."""
        codes = np.fmin(self.values, len(per_level)).astype(np.intp)
        return read_only(np.array([*per_level, np.nan])[codes])


def common_kind(name: str, parts: Sequence[Column]) -> Kind:
    """Text is read by what it holds, so its parts may disagree where the whole has one kind."""
    kinds = sorted({part.kind for part in parts})
    if len(kinds) == 1:
        return kinds[0]
    if not all(part.levels or part.text for part in parts):
        raise DataError(f"Column {name!r} is a {kinds[0]} in some parts and a {kinds[1]} in others. Give it one type.")
    digits = all(parse_number(level) is not None for part in parts for level in part.levels)
    return "number" if digits and "date" not in kinds else "category"


def no_such_column(name: str, names: Sequence[str]) -> DataError:
    return DataError(f"There is no column {name!r}. {did_you_mean(name, map(str, names))}")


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


class Table:
    """Columns of equal length."""

    def __init__(
        self, names: Sequence[str], length: int, read: Callable[[str], Column], numbers: Indices | int = 1
    ) -> None:
        """`numbers` are the rows' numbers in messages: each row's, or the first's."""
        self.names = names
        self._length = length
        self._read = read
        self._numbers = numbers
        self._columns: dict[str, Column] = {}

    @classmethod
    def of(cls, data: Data, first_row: int = 1) -> "Table":
        if isinstance(data, Table):
            return data
        if isinstance(data, list | tuple):
            if not all(isinstance(record, Mapping) for record in data):
                raise DataError('Each record must be an object, such as {"age": 30}.')
            names = list(dict.fromkeys(name for record in data for name in record))
            return cls(names, len(data), lambda name: _convert(name, [r.get(name) for r in data]), first_row)
        if isinstance(data, Mapping):
            return cls(list(data), _common_length(data), lambda name: _convert(name, data[name]), first_row)
        if hasattr(data, "columns"):
            return cls(list(data.columns), len(data), lambda name: _convert(name, data[name]), first_row)
        raise DataError("Give the rows as columns, as a list of records or as a data frame.")

    @classmethod
    def joined(cls, parts: Sequence["Table"], names: Sequence[str]) -> "Table":
        columns = {name: Column.joined(name, [part[name] for part in parts]) for name in names}
        numbers = np.concatenate([part.row_numbers() for part in parts])
        return cls(names, len(numbers), columns.__getitem__, numbers)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, name: str) -> Column:
        if name not in self._columns:
            if name not in self.names:
                raise no_such_column(name, self.names)
            self._columns[name] = self._read(name)
        return self._columns[name]

    def row_number(self, index: int) -> int:
        """What the user calls the row at `index`: its place among the rows they sent, from 1."""
        return int(self._numbers + index if isinstance(self._numbers, int) else self._numbers[index])

    def row_numbers(self) -> Indices:
        return np.arange(self._numbers, self._numbers + len(self)) if isinstance(self._numbers, int) else self._numbers

    def select(self, names: Sequence[str], kinds: Mapping[str, Kind] | None = None) -> "Table":
        """These columns, in a table that pickles."""
        columns = {name: self[name].read_as((kinds or {}).get(name)) for name in names}
        return Table(names, len(self), columns.__getitem__, self._numbers)

    def take(self, rows: Indices) -> "Table":
        numbers = self._numbers + rows if isinstance(self._numbers, int) else self._numbers[rows]
        return Table(self.names, len(rows), lambda name: self[name].take(rows), numbers)


def _common_length(columns: Mapping[str, Any]) -> int:
    first, length = None, 0
    for name, values in columns.items():
        if isinstance(values, str | Mapping) or not hasattr(values, "__len__"):
            raise DataError(f"Column {name!r} must be a list of values.")
        if first is None:
            first, length = name, len(values)
        elif len(values) != length:
            raise DataError(f"Column {name!r} has {len(values)} values, but {first!r} has {length}.")
    return length


def _convert(name: str, values: Any) -> Column:
    if isinstance(values, list | tuple | range):
        return _from_objects(name, values)
    if isinstance(values, Column):
        return values
    if isinstance(values, pl.Series):
        return _from_series(name, values)
    if hasattr(values, "cat"):  # pandas' categories stay so, even if their labels are numbers
        return _convert(name, values.astype(object).where(values.notna()).tolist()).read_as("category").as_category()
    array = np.asarray(values)
    if array.ndim != 1:
        raise DataError(f"Column {name!r} must hold one value per row.")
    if array.dtype.kind in "fiub":
        return _numeric(array, "boolean" if array.dtype.kind == "b" else "number")
    if array.dtype.kind == "M":
        return _from_series(name, pl.Series(array.astype("datetime64[us]")))
    if hasattr(values, "isna"):  # pandas has missing values of its own
        array = values.to_numpy(dtype=object, na_value=None)
    return _from_objects(name, array.tolist())


def _numeric(values: Any, kind: Kind) -> Column:
    return Column(read_only(np.ascontiguousarray(values, np.float64)), kind)


def _from_series(name: str, series: pl.Series) -> Column:
    if isinstance(series.dtype, pl.Date | pl.Datetime):
        return _numeric(series.dt.epoch("us").to_numpy() / MICROSECONDS_PER_DAY, "date")
    if series.dtype.is_numeric() or isinstance(series.dtype, pl.Boolean | pl.Null):
        return _numeric(series.cast(pl.Float64).to_numpy(), "boolean" if series.dtype == pl.Boolean else "number")
    if isinstance(series.dtype, pl.Struct) and len(series.dtype.fields) == 1:  # a reader's reason for refusing it
        raise DataError(f"Column {name!r} holds {series.dtype.fields[0].name}.")
    if not isinstance(series.dtype, pl.String | pl.Categorical | pl.Enum):
        raise DataError(f"Column {name!r} holds {series.dtype}; use numbers, text, booleans or dates.")
    levels = series.unique().drop_nulls().cast(pl.String).sort()
    codes = series.cast(pl.String).cast(pl.Enum(levels)).to_physical().cast(pl.Float64)
    return _from_text(codes.to_numpy(), levels.to_list())


def _from_objects(name: str, values: Sequence[Any]) -> Column:
    types = set(map(type, values)) - {type(None)}
    if types <= {int, float, bool} or all(issubclass(each, int | float | np.number) for each in types):
        try:
            return _numeric(np.array(values, np.float64), "boolean" if types == {bool} else "number")
        except OverflowError:
            raise DataError(f"Column {name!r} holds a number too large to compute with.") from None
    if types != {str}:
        values = [_spell(name, value) for value in values]
    levels = sorted(set(values) - {None})
    codes = {level: float(code) for code, level in enumerate(levels)}
    return _from_text(np.array(list(map(codes.get, values)), np.float64), levels, mixed=bool(types & {int, float}))


def _spell(name: str, value: Any) -> str | None:
    if isinstance(value, list | tuple | dict):
        raise DataError(f"Column {name!r} holds a list or an object; each cell must be a single value.")
    if value is None or value != value:
        return None
    return value.isoformat() if isinstance(value, date) else str(value)


def _from_text(codes: Vector, levels: list[str], mixed: bool = False) -> Column:
    """Text is a category, unless all of it is dates or quantities. Whole numbers in quotes stay labels."""
    column = Column(read_only(codes), "category", tuple(levels))
    if levels[:1] == [""]:
        levels = levels[1:]
        column = Column(column.recode([np.nan, *range(len(levels))]), "category", tuple(levels))
    if (days := _parse_all(parse_days, levels)) is not None:
        return Column(column.recode(days), "date" if levels else "number", (), column)
    numbers = _parse_all(parse_number, levels)
    if numbers is not None and (mixed or any(number % 1 for number in numbers)):
        return Column(column.recode(numbers), "number", (), column)
    return column


def _parse_all(parse: Callable[[str], float | None], levels: list[str]) -> list[float] | None:
    parsed = []
    for level in levels:
        if (value := parse(level)) is None:
            return None
        parsed.append(value)
    return parsed
