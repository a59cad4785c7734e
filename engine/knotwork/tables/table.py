"""Tables as the engine sees them: named columns of floats, converted only when a model uses them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from knotwork.support.errors import DataError, did_you_mean
from knotwork.support.records import Indices
from knotwork.support.supervision import reserve
from knotwork.tables.column import Column, Kind, reserve_levels
from knotwork.tables.conversion import column_of

Data = Any
"""A dict of arrays or lists, a list of records, a polars, pandas or Arrow table, or a Table."""


_GOLDEN = np.uint32(2654435769)  # 2³² / φ


def no_such_column(name: str, names: Sequence[str]) -> DataError:
    return DataError(f"There is no column {name!r}. {did_you_mean(name, map(str, names))}")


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
        if isinstance(data, (list, tuple)):
            cells: dict[str, Any] = {}
            for record in data:
                if not isinstance(record, (dict, Mapping)):  # the first is much quicker to check
                    raise DataError('Each record must be an object, such as {"age": 30}.')
                cells.update(record)
            return cls(list(cells), len(data), lambda name: column_of(name, [r.get(name) for r in data]), first_row)
        if isinstance(data, Mapping):
            return cls(list(data), _common_length(data), lambda name: column_of(name, data[name]), first_row)
        if hasattr(data, "columns"):
            names = list(data.column_names if hasattr(type(data), "column_names") else data.columns)
            return cls(names, len(data), lambda name: column_of(name, data[_once(name, names)]), first_row)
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
            reserve(f"column {name}", 16 * self._length)
            column = self._read(name)
            if column.levels:
                reserve_levels(name, len(column.levels))
            self._columns[name] = column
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

    def unread(self) -> "Table":
        """The same rows, whose columns are freed with the table that is returned."""
        return Table(self.names, len(self), self._read, self._numbers)

    def take(self, rows: Indices) -> "Table":
        numbers = self._numbers + rows if isinstance(self._numbers, int) else self._numbers[rows]
        return Table(self.names, len(rows), lambda name: self[name].take(rows), numbers)

    def with_column(self, name: str, column: Column) -> "Table":
        names = [*(each for each in self.names if each != name), name]
        return Table(names, len(self), lambda wanted: column if wanted == name else self[wanted], self._numbers)

    def hashed_sample(self, share: float) -> Indices:
        """About this share of the rows, from all over. The golden ratio keeps them out of step with any cycle.

        Only a row's number decides. So a smaller sample lies within a larger one, however a table is split in parts.
        """
        places = self.row_numbers().astype(np.uint32)
        places *= _GOLDEN
        return np.flatnonzero(places < int(share * 2**32))

    def reread(self) -> "Table":
        """Once rows are dropped, a stray word in one of them no longer keeps its column from being numbers."""
        return Table(self.names, len(self), lambda name: self[name].reread(), self._numbers)


def _once(name: str, names: list[str]) -> str:
    if names.count(name) > 1:
        raise DataError(f"Two columns are named {name!r}. Rename one.")
    return name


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
