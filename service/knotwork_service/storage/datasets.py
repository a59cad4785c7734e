"""Uploaded tables. Each is a run of parts with the same columns, and each part is an Arrow file."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl

from knotwork import DataError, LimitError
from knotwork.hosting import Column, Table, check_in, column_of
from knotwork_service.errors import CannotStore
from knotwork_service.records import ColumnType, Dataset, DatasetColumn, DatasetPage
from knotwork_service.storage.cache import Cache
from knotwork_service.storage.disk import Disk, hold
from knotwork_service.storage.store import Paging, Store
from knotwork_service.tables import Reading
from knotwork_service.tables.parts import PART_ROWS, File, checksum_of

_LEVEL_BYTES = 60  # a Python string's overhead


class StoredDataset(Dataset):
    checksums: tuple[str | None, ...]
    """The XXH3 of each part's file, if it was written with one."""


@dataclass(slots=True)
class CallRows:
    """The rows of a call, and where they came from."""

    table: Table
    dataset: StoredDataset | None = None
    reading: Reading | None = None
    frame: pl.DataFrame | None = None
    """A file's columns, with the types that they were read as."""

    @property
    def is_in_parts(self) -> bool:
        return self.dataset is not None and len(self.dataset.parts) > 1

    @property
    def file(self) -> str | None:
        """For a model's provenance: the data set's files."""
        return ", ".join(self.dataset.files)[:255] if self.dataset and self.dataset.files else None


class Datasets:
    def __init__(self, disk: Disk, cache: Cache, most_rows: int) -> None:
        """Parts are joined into one table of at most `most_rows`."""
        self._store = Store(disk, "data set", StoredDataset)
        self._disk, self._cache, self.most_rows = disk, cache, most_rows
        self.samples: dict[str, Mapping[str, Any]] = {}
        """Built-in columns, by id. A call takes them as it would its own `data`."""

    def add(self, frame: pl.DataFrame, reading: Reading, file: str | None = None) -> Dataset:
        with self._store.adding(id := self._store.new_id()) as folder:
            dataset = StoredDataset(
                id=id,
                created=datetime.now(UTC),
                rows=len(frame),
                columns=columns_of(frame),
                parts=(len(frame),),
                reading=reading,
                files=(file,) if file else (),
                checksums=(_write(frame, folder / _part_file(0)),),
            )
            self._store.describe(folder, dataset)
        return dataset

    def append(self, id: str, frame: pl.DataFrame, reading: Reading, file: str | None = None) -> Dataset:
        """The part counts once the description lists it. A file that a crash left unlisted is written over."""
        try:
            with hold(folder := self._store.folder(id)):
                before = self.get(id)
                columns = self._columns_with(before, frame, reading)
                with self._disk.draft(folder / _part_file(len(before.parts))) as draft:
                    checksum = _write(pl.DataFrame([frame[column.name] for column in columns]), draft)
                grown = {"rows": before.rows + len(frame), "columns": columns, "parts": (*before.parts, len(frame))}
                grown["checksums"] = (*before.checksums, checksum)
                grown["files"] = (*before.files, file) if file and file not in before.files else before.files
                self._store.rewrite(id, before.model_copy(update=grown))
        except (FileNotFoundError, CannotStore):
            self._store.folder(id)  # it may just have been deleted
            raise
        return before.model_copy(update=grown | {"reading": reading})

    def get(self, id: str) -> StoredDataset:
        return self._store.about(id)

    def page(self, paging: Paging) -> DatasetPage:
        datasets, page = self._store.page(paging)
        return DatasetPage(datasets=list(datasets), **dict(page))

    def delete(self, id: str) -> None:
        self._store.remove(id)
        self._cache.forget(id)

    def table(self, dataset: StoredDataset, parts: range | None = None) -> Table:
        """The rows of these parts, or of all. A column is read when it is first used."""
        parts = range(len(dataset.parts)) if parts is None else parts
        names = [column.name for column in dataset.columns]
        first_row, rows = 1 + sum(dataset.parts[: parts.start]), sum(dataset.parts[part] for part in parts)

        def read(name: str) -> Column:
            key = dataset.id, parts.start, parts.stop, name
            column: Column | None = self._cache.get(key)
            if column is None:
                if len(parts) > 1 and rows > self.most_rows:
                    raise LimitError(self.too_large(rows))
                column = Column.joined(name, [column_of(name, part) for part in self._read(dataset, parts, name)])
                labels = sum(map(len, column.levels)) + _LEVEL_BYTES * len(column.levels)
                self._cache.put(key, column, column.values.nbytes + labels)
            return column

        return Table(names, rows, read, first_row)

    def files(self, dataset: StoredDataset) -> list[File]:
        folder, names = self._store.folder(dataset.id), tuple(column.name for column in dataset.columns)
        return [
            File(folder / _part_file(part), f"part {part} of data set {dataset.id}", names, rows, checksum=checksum)
            for part, (rows, checksum) in enumerate(zip(dataset.parts, dataset.checksums, strict=True))
        ]

    def too_large(self, rows: int) -> str:
        return f"This needs {rows:,} rows in memory, and the limit is {self.most_rows:,} (KNOTWORK_MAX_ROWS)."

    def _read(self, dataset: StoredDataset, parts: range, name: str) -> Iterator[pl.Series]:
        for file in self.files(dataset)[parts.start : parts.stop]:
            check_in()
            with self._store.reading(dataset.id):
                yield file.read([name], range(file.rows)).to_series()

    def _columns_with(self, dataset: StoredDataset, frame: pl.DataFrame, reading: Reading) -> tuple[DatasetColumn, ...]:
        """A part must have the data set's columns and types. A column without values fits any type."""
        if odd := {column.name for column in dataset.columns} ^ set(frame.columns):
            has, lacks = ("This part", "the data set") if min(odd) in frame.columns else ("The data set", "this part")
            raise DataError(f"{has} has a column {min(odd)!r} that {lacks} lacks. All parts need the same columns.")
        columns = list(dataset.columns)
        for place, column in enumerate(columns):
            own = frame[column.name]
            if _type(own.dtype) != column.type and own.count():
                if any(part.count() for part in self._read(dataset, range(len(dataset.parts)), column.name)):
                    notes = "".join(f" {note}" for note in reading.notes if repr(column.name) in note)
                    raise DataError(
                        f"Column {column.name!r} has the type {_type(own.dtype)} in this part, and {column.type} in "
                        f"the data set.{notes} Correct it, or send Parquet, which states its types."
                    )
                columns[place] = DatasetColumn(name=column.name, type=_type(own.dtype))
        return tuple(columns)


def columns_of(frame: pl.DataFrame) -> tuple[DatasetColumn, ...]:
    return tuple(DatasetColumn(name=name, type=_type(kind)) for name, kind in frame.schema.items())


def _write(frame: pl.DataFrame, path: Path) -> str:
    """Uncompressed, a column of floats is already the array that the engine wants. A batch can be read alone.

    Returns the file's checksum.
    """
    with path.open("wb") as file:
        frame.write_ipc(file, record_batch_size=PART_ROWS)
    check_in()
    return checksum_of(path)


def _part_file(part: int) -> str:
    return f"part-{part:05}.arrow"


def _type(kind: pl.DataType) -> ColumnType:
    if kind.is_numeric() or isinstance(kind, pl.Null | pl.Duration | pl.Time):
        return "number"
    if isinstance(kind, pl.Date | pl.Datetime):
        return "date"
    if isinstance(kind, pl.String | pl.Categorical | pl.Enum):
        return "text"
    return "boolean" if isinstance(kind, pl.Boolean) else "other"
