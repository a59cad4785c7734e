"""The registry of fitted models: memory over joblib files."""

import pickle
import zlib
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from io import BytesIO
from pathlib import Path
from typing import Any

import joblib

from knotwork import Model
from knotwork.hosting import (
    Column,
    Kind,
    Metrics,
    Notice,
    Provenance,
    Record,
    Spec,
    Table,
    Vector,
    read_only,
    require,
    reserve,
)
from knotwork_service.errors import CannotStore, NotFound, RowsGone
from knotwork_service.records import NameEntry, Page
from knotwork_service.storage.cache import Cache
from knotwork_service.storage.datasets import CallRows, Datasets
from knotwork_service.storage.disk import Disk
from knotwork_service.storage.names import Names
from knotwork_service.storage.store import Paging, Store

_ANALYSIS_COPIES = 8
_OBJECT_BYTES = 30_000  # roughly what a small model's Python objects add to its arrays


class Metadata(Record):
    """Enough for a listing, which then opens no model."""

    id: str
    created: datetime
    spec: Spec
    metrics: Metrics
    warnings: tuple[Notice, ...]
    dataset: str | None
    dataset_parts: int
    """How many parts the data set had then."""
    checksums: dict[str, int]
    """The CRC-32 of each joblib file."""
    provenance: Provenance = Provenance()


@dataclass(frozen=True)
class StoredModel:
    about: Metadata
    model: Model
    size: int
    """Bytes in memory."""


class Models:
    """A `reference` is an id or a name."""

    def __init__(self, disk: Disk, cache: Cache, datasets: Datasets) -> None:
        self._disk, self._cache, self._datasets = disk, cache, datasets
        self._store = Store(disk, "model", Metadata)
        self._names = Names(disk)
        self._samples: dict[str, StoredModel] = {}
        self._sample_rows: dict[str, Table] = {}

    def add(self, model: Model, rows: CallRows | None = None, name: str | None = None) -> StoredModel:
        """Rows from a data set are referred to. Of any others, the used columns are kept."""
        id = self._store.new_id()
        stored, files = _pack(id, model, rows)
        with self._store.adding(id) as folder:
            self._store.describe(folder, stored.about)
            for file, content in files.items():
                (folder / file).write_bytes(content)
        if name is not None:
            try:
                self.point(name, id)
            except CannotStore:
                self._store.remove(id)
                raise
        self._cache.put((id,), stored, stored.size)
        return stored

    def add_sample(self, name: str, model: Model, rows: Table) -> None:
        """An unlisted model that answers to `name` until a user takes that name, so every example runs alone."""
        self._samples[name], self._sample_rows[name] = _pack(name, model, None)[0], rows

    def is_sample(self, reference: str) -> bool:
        return reference in self._samples and not self._names.get(reference)

    def sample(self, name: str) -> StoredModel:
        """Even if a user has taken the name."""
        if name not in self._samples:
            raise self._store.missing(name)
        return self._samples[name]

    def in_memory(self, reference: str) -> StoredModel | None:
        """The model, if it need not be loaded. The disk still says whether it exists."""
        id = self._names.get(reference) or reference
        return self._cache.get((id,)) if id in self._store else None

    def get(self, reference: str) -> StoredModel:
        if self.is_sample(reference):
            return self._samples[reference]
        id = self._id(reference)
        stored: StoredModel | None = self._cache.get((id,))
        if stored is None:
            about = self._store.about(id)
            with self._store.reading(id) as folder:
                file = folder / "model.joblib"
                stored = StoredModel(about, Model.load(_load(file, about)), file.stat().st_size + _OBJECT_BYTES)
            self._cache.put((id,), stored, stored.size)
        return stored

    def for_analysis(self, reference: str) -> StoredModel:
        """For work that makes several more matrices of the model's size."""
        stored = self.get(reference)
        reserve(f"analysis of {reference}", _ANALYSIS_COPIES * stored.size)
        return stored

    def training_rows(self, stored: StoredModel) -> Table:
        """The rows as they were given to the fit. Raises RowsGone."""
        about = stored.about
        if about.id in self._sample_rows:
            return self._sample_rows[about.id]
        if "rows.joblib" in about.checksums:
            with self._store.reading(about.id) as folder:
                kept = _load(folder / "rows.joblib", about)
            columns = {name: _column(**c) for name, c in kept.items()}
            return Table(list(columns), len(next(iter(columns.values())).values), columns.__getitem__)
        if about.dataset is None:
            raise RowsGone(f"This needs the training rows, and model {about.id} kept none. Fit it again.")
        try:
            table = self._datasets.table(self._datasets.get(about.dataset), range(about.dataset_parts))
        except NotFound:
            raise RowsGone(f"This needs the training rows, and data set {about.dataset} is deleted.") from None
        if about.dataset_parts > 1 and len(table) > self._datasets.most_rows:
            raise RowsGone(self._datasets.too_large(len(table)))
        return table

    def page(self, paging: Paging) -> tuple[list[Metadata], Page]:
        return self._store.page(paging)

    def delete(self, reference: str) -> None:
        """Its names stay, so that each can be rolled back."""
        if self.is_sample(reference):
            return
        id = self._id(reference)
        self._store.remove(id)
        self._cache.forget(id)

    def names(self) -> defaultdict[str, list[str]]:
        """The names of each id."""
        names = defaultdict(list)
        for name, id in self._names.items():
            names[id].append(name)
        return names

    def history(self, name: str) -> list[NameEntry]:
        """The models that the name has pointed to, newest first. Empty if there is no such name."""
        return self._names.history(name) or [NameEntry(model=name)] * (name in self._samples)

    def exists(self, id: str) -> bool:
        return id in self._store

    def point(self, name: str, id: str) -> None:
        with self._disk.locked():
            self._names.point(name, self._id(id))

    def unname(self, name: str) -> None:
        with self._disk.locked():
            if not self.is_sample(name):
                self._names.remove(name)

    def _id(self, reference: str) -> str:
        id = self._names.get(reference) or reference
        if id in self._store:
            return id
        if id == reference:
            raise self._store.missing(reference)
        self._disk.check()
        raise NotFound(
            f"The model named {reference!r} was deleted. GET /names/{reference} lists its earlier models, "
            "and PUT points it at another."
        )


def _pack(id: str, model: Model, rows: CallRows | None) -> tuple[StoredModel, dict[str, bytes]]:
    files = {"model.joblib": _dump(model.model_dump())}
    dataset = rows and rows.dataset
    if rows and not dataset:
        files["rows.joblib"] = _dump({name: _fields(rows.table[name]) for name in model.needs.given})
    about = Metadata(
        id=id,
        created=datetime.now(UTC),
        spec=model.spec,
        metrics=model.metrics,
        warnings=model.warnings,
        provenance=model.provenance,
        dataset=dataset.id if dataset else None,
        dataset_parts=len(dataset.parts) if dataset else 0,
        checksums={file: zlib.crc32(content) for file, content in files.items()},
    )
    return StoredModel(about, model, len(files["model.joblib"]) + _OBJECT_BYTES), files


def _fields(column: Column) -> dict[str, Any]:
    text = column.text and _fields(column.text)
    return {"values": column.values, "kind": column.kind, "levels": column.levels, "text": text}


def _column(values: Vector, kind: Kind, levels: tuple[str, ...], text: dict[str, Any] | None = None) -> Column:
    return Column(read_only(values), kind, levels, _column(**text) if text else None)


def _dump(plain: Any) -> bytes:
    """joblib reads any pickle. Its own writer is in Python, and would add a tenth to the time of a quick fit."""
    return pickle.dumps(plain, protocol=5)


def _load(file: Path, about: Metadata) -> Any:
    reserve(file.name, 3 * file.stat().st_size)
    content = file.read_bytes()
    require(zlib.crc32(content) == about.checksums[file.name], "the checksum differs")
    return joblib.load(BytesIO(content))
