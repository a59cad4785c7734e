"""Uploaded tables. Each is a run of parts with the same columns, and each part is an Arrow file."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

import polars as pl

from knotwork.data import Column, Table
from knotwork.records import Record
from knotwork_service.storage.cache import Cache
from knotwork_service.storage.disk import Disk
from knotwork_service.storage.shelf import Page, Paging, Shelf
from knotwork_service.tables import Reading

ColumnType = Literal["number", "boolean", "date", "text", "other"]
_LEVEL_BYTES = 60  # a Python string's overhead


class DatasetColumn(Record):
    name: str
    type: ColumnType


class Dataset(Record):
    id: str
    created: datetime
    rows: int
    columns: tuple[DatasetColumn, ...]
    parts: tuple[int, ...]
    """The number of rows in each part."""
    reading: Reading


class DatasetPage(Page):
    datasets: list[Dataset]


@dataclass(frozen=True)
class Rows:
    """The rows of a call, and where they came from."""

    table: Table
    dataset: Dataset | None = None
    reading: Reading | None = None


class Datasets:
    def __init__(self, disk: Disk, cache: Cache) -> None:
        self._shelf = Shelf(disk, "data set", Dataset)
        self._cache = cache

    def add(self, frame: pl.DataFrame, reading: Reading) -> Dataset:
        dataset = Dataset(
            id=self._shelf.new_id(),
            created=datetime.now(UTC),
            rows=len(frame),
            columns=tuple(DatasetColumn(name=name, type=_type(kind)) for name, kind in frame.schema.items()),
            parts=(len(frame),),
            reading=reading,
        )
        with self._shelf.adding(dataset.id, dataset) as folder, (folder / _part_file(0)).open("wb") as file:
            # Uncompressed and in one batch, a column of floats is already the array that the engine wants.
            frame.write_ipc(file, record_batch_size=max(len(frame), 1))
        return dataset

    def get(self, id: str) -> Dataset:
        return self._shelf.about(id)

    def page(self, paging: Paging) -> DatasetPage:
        datasets, page = self._shelf.page(paging)
        return DatasetPage(datasets=datasets, **dict(page))

    def delete(self, id: str) -> None:
        self._shelf.remove(id)
        self._cache.forget(id)

    def table(self, dataset: Dataset, parts: range | None = None) -> Table:
        """The rows of these parts, or of all. A column is read when it is first used."""
        parts = range(len(dataset.parts)) if parts is None else parts
        names = [column.name for column in dataset.columns]
        first_row = 1 + sum(dataset.parts[: parts.start])

        def read(name: str) -> Column:
            key = dataset.id, parts.start, parts.stop, name
            column: Column | None = self._cache.get(key)
            if column is None:
                with self._shelf.reading(dataset.id) as folder:
                    files = pl.scan_ipc([folder / _part_file(part) for part in parts], glob=False)
                    frame = files.select(pl.nth(names.index(name))).collect()
                column = Table.of(frame)[name]
                labels = sum(map(len, column.levels)) + _LEVEL_BYTES * len(column.levels)
                self._cache.put(key, column, column.values.nbytes + labels)
            return column

        return Table(names, sum(dataset.parts[part] for part in parts), read, first_row)


def _part_file(part: int) -> str:
    return f"part-{part:05}.arrow"


def _type(kind: pl.DataType) -> ColumnType:
    if kind.is_numeric() or isinstance(kind, pl.Null):
        return "number"
    if isinstance(kind, pl.Date | pl.Datetime):
        return "date"
    if isinstance(kind, pl.String | pl.Categorical | pl.Enum):
        return "text"
    return "boolean" if isinstance(kind, pl.Boolean) else "other"
