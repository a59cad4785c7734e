"""From the columns of Python, NumPy, pandas, polars and Arrow to ours, and back to polars."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from numbers import Real
from types import NoneType
from typing import Any, cast

import numpy as np
import polars as pl

from knotwork.support.errors import DataError
from knotwork.support.records import read_only
from knotwork.support.supervision import check_in
from knotwork.tables.column import Column, Kind, label, reserve_levels
from knotwork.tables.dates import MICROSECONDS_PER_DAY

_FEW = 10_000
_JSON_TYPES = {int, float, bool, str, NoneType}


def column_of(name: str, values: Any) -> Column:
    if isinstance(values, (list, tuple, range)):
        return _from_objects(name, values)
    if isinstance(values, Column):
        return values
    if isinstance(values, pl.Series):
        return _from_series(name, values)
    if isinstance(values, np.ma.MaskedArray):
        return _from_objects(name, np.ma.array(list(values.data), object, mask=values.mask).tolist())
    if type(values).__module__.startswith("pyarrow") or hasattr(getattr(values, "dtype", None), "pyarrow_dtype"):
        return _from_series(name, series_of_arrow(name, values))
    if hasattr(categorical := getattr(values, "array", values), "categories"):  # pandas'
        return _from_categorical(categorical.codes, column_of(name, categorical.categories))
    if hasattr(categorical, "freqstr") and hasattr(categorical, "to_timestamp"):  # pandas' periods
        values = categorical.to_timestamp()
    array = np.asarray(values)
    if array.ndim != 1:
        raise DataError(f"Column {name!r} must hold one value per row.")
    if array.dtype.kind in "fiub":
        return _numeric(array, "boolean" if array.dtype.kind == "b" else "number")
    if array.dtype.kind in "Mm":
        return _from_series(name, pl.Series(array.astype(f"{array.dtype.kind}8[us]")))
    if hasattr(values, "isna"):  # pandas has missing values of its own
        array = values.to_numpy(dtype=object, na_value=None)
    return _from_objects(name, array.tolist())


def series_of(name: str, column: Column) -> pl.Series:
    """The series that `column_of` reads as this column again."""
    if column.text and (column.kind == "date" or np.nansum(column.values % 1)):
        column = column.text
    values = pl.Series(name, column.values, nan_to_null=True)
    if column.kind == "category":
        labels = pl.Series(name, column.levels, pl.String).gather(values.cast(pl.UInt32))
        return labels.cast(pl.Enum(column.declared)) if column.declared else labels
    if column.kind == "date":
        return (values * MICROSECONDS_PER_DAY).round().cast(pl.Int64).cast(pl.Datetime("us"))
    return values.cast(pl.Boolean) if column.kind == "boolean" else values


def series_of_arrow(name: str, values: Any) -> pl.Series:
    """What polars would make of an Arrow column, but with a dictionary's order, and times of any zone in UTC."""
    import pyarrow as pa

    values = values if isinstance(values, pa.ChunkedArray) else pa.chunked_array(values)
    if pa.types.is_dictionary(values.type) and values.num_chunks:
        values = values.cast(pa.dictionary(pa.int32(), _without_views(values.type.value_type))).combine_chunks()
        labels = _from_series(name, series_of_arrow(name, values.dictionary))
        return series_of(name, _from_categorical(pl.Series(values.indices).fill_null(-1).to_numpy(), labels))
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp(values.type.unit))
    if pa.types.is_decimal(values.type):  # polars knows only the narrower ones
        values = values.cast(pa.string()).cast(pa.float64())
    if pa.types.is_interval(values.type) or pa.types.is_union(values.type):
        raise DataError(f"Column {name!r} holds {values.type}; use numbers, text, booleans or dates.")
    return pl.Series(name, values)


def unreadable(name: str, rows: int, holds: str) -> pl.Series:
    """A column that no model can use: a struct whose one field is named for what it holds and what to do."""
    return pl.zeros(rows, pl.Int8, eager=True).alias(holds).to_frame().to_struct(name)


def _without_views(kind: Any) -> Any:
    """Arrow cannot merge dictionaries of string views."""
    return "large_string" if str(kind) == "string_view" else kind


def _numeric(values: Any, kind: Kind) -> Column:
    return Column(read_only(np.ascontiguousarray(values, np.float64)), kind)


def _from_categorical(codes: Any, labels: Column) -> Column:
    """`codes` index `labels`, and are -1 where missing. Labels that are numbers or dates stay labels."""
    labels = labels.read_as("category").as_category()
    order = dict.fromkeys(labels.levels[int(code)] for code in labels.values[~np.isnan(labels.values)])
    column = Column(np.append(labels.values, np.nan)[codes], "category", labels.levels).ordered(list(order))
    return replace(column, declared=column.levels) if order else Column(column.values)


def _from_series(name: str, series: pl.Series) -> Column:
    kind = series.dtype
    if isinstance(kind, pl.Date | pl.Datetime):
        return _numeric(series.dt.epoch("us").to_numpy() / MICROSECONDS_PER_DAY, "date")
    if isinstance(kind, pl.Duration | pl.Time):
        per_day = MICROSECONDS_PER_DAY * {"ms": 1e-3, "us": 1, "ns": 1e3}[getattr(kind, "time_unit", "ns")]
        return _numeric(series.to_physical().to_numpy() / per_day, "number")
    if kind.is_numeric() or isinstance(kind, pl.Boolean | pl.Null):
        return _numeric(series.cast(pl.Float64).to_numpy(), "boolean" if kind == pl.Boolean else "number")
    if isinstance(kind, pl.Struct) and len(kind.fields) == 1:  # see `unreadable`
        raise DataError(f"Column {name!r} holds {kind.fields[0].name}.")
    if isinstance(kind, pl.Enum):
        codes = series.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
        return _from_categorical(codes, _from_series(name, pl.Series(kind.categories, dtype=pl.String)))
    if isinstance(kind, pl.Object):
        return _from_objects(name, series.to_list())
    if not isinstance(kind, pl.String | pl.Categorical):
        raise DataError(f"Column {name!r} holds {kind}; use numbers, text, booleans or dates.")
    return _from_text(name, series.cast(pl.String))


def _from_text(name: str, text: pl.Series) -> Column:
    if len(text) > _FEW:  # even finding the levels takes memory for each
        length = text.head(_FEW).str.len_bytes().fill_null(0).to_numpy().mean()
        reserve_levels(name, cast(int, text.approx_n_unique()), length)
    levels = text.unique().drop_nulls().sort()
    if len(levels) <= _FEW:
        codes = text.cast(pl.Enum(levels)).to_physical()
    else:  # an Enum is faster, but holds the GIL for half a second for each million levels
        codes = text.replace_strict(levels, pl.int_range(len(levels), eager=True))
    labels: list[str] = []
    for start in range(0, len(levels), _FEW):
        check_in()
        labels += levels.slice(start, _FEW).to_list()
    return Column.of_text(codes.cast(pl.Float64).to_numpy(), labels)


def _from_objects(name: str, values: Sequence[Any]) -> Column:
    if not (types := set(map(type, values))) <= _JSON_TYPES:
        values = [_plain(name, value) for value in values]
        types = set(map(type, values))
    if str not in types:
        try:
            numbers = np.array(values, np.float64)
        except OverflowError:
            raise DataError(f"Column {name!r} holds a number too large to compute with.") from None
        numbers.setflags(write=False)
        return Column(numbers, "boolean" if bool in types and not _has_numbers(values, types) else "number")
    mixed = _has_numbers(values, types)
    if not types <= {str, NoneType}:
        values = [None if v is None or v != v else label(v, "number") if type(v) is float else str(v) for v in values]
    reserve_levels(name, len(distinct := set(values) - {None}))
    levels = sorted(distinct)
    codes = {level: float(code) for code, level in enumerate(levels)}
    return Column.of_text(np.array(list(map(codes.get, values)), np.float64), levels, whole_numbers=mixed)


def _has_numbers(values: Sequence[Any], types: set[type]) -> bool:
    """NaN is only a gap."""
    return int in types or (float in types and any(type(value) is float and value == value for value in values))


def _plain(name: str, value: Any) -> float | str | None:
    """As JSON could hold it. A duration or a time of day is in days, and a date is ISO text."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{value.dtype.kind}8[us]")
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, list | tuple | dict | set | np.ndarray | complex) and value is not np.ma.masked:
        raise DataError(f"Column {name!r} holds a {type(value).__name__}; each cell must be a single value.")
    if value is None or type(value).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return None
    if type(value).__name__ == "Period":  # pandas'
        value = value.to_timestamp()
    if isinstance(value, Decimal) and value.is_nan():
        return None
    if isinstance(value, time):
        value = datetime.combine(date.min, value, None) - datetime.min
    if isinstance(value, timedelta):
        return value / timedelta(days=1)
    if isinstance(value, Real | Decimal) and not isinstance(value, int):
        return float(value)
    return value.isoformat() if isinstance(value, date) else value if type(value) in (int, bool) else str(value)
