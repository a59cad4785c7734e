"""A client for the service: data frames in and out."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote
from warnings import warn

import httpx
import orjson
import polars as pl

from knotwork import (
    Anova,
    Banding,
    BasisMatrix,
    Covariance,
    DataError,
    Diagnostics,
    Effects,
    Model,
    Relativities,
    Residuals,
)
from knotwork.hosting import (
    SPEC_FIELDS,
    Data,
    Record,
    SpecLike,
    Table,
    candidates,
    kept_columns,
    series_of,
    spelled_out,
    unreadable,
    watched,
)
from knotwork_service.records import (
    Compared,
    CrossValidated,
    Dataset,
    Evaluated,
    Job,
    ListedModel,
    ModelDescription,
    ModelSummary,
    NameDescription,
    NameList,
    PastModel,
)
from knotwork_service.tables.formats import ARROW_STREAM
from knotwork_service.web.queries import as_pairs

Stored = ListedModel | str
"""A stored model: its description, its id or a name."""
_Reply = TypeVar("_Reply", bound=Record)
_LONGEST_PAUSE = 0.5  # seconds between looks at a job


class ServiceError(Exception):
    """The server refused or failed. The text is its own message."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class Client:
    """Rows are a polars or pandas data frame, a dict of columns, a list of records, a file's path, or a Dataset."""

    def __init__(self, url: str = "http://127.0.0.1:8000", api_key: str | None = None, timeout: float = 600) -> None:
        """The key is KNOTWORK_API_KEY unless given."""
        key = api_key or os.environ.get("KNOTWORK_API_KEY")
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._http = httpx.Client(base_url=url, headers=headers, timeout=timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def upload(self, rows: Data, **reading: Any) -> Dataset:
        """`reading` says how to read a file, as in `decimal="comma"`. Every call that takes rows takes it too."""
        return _read(Dataset, self.request("POST", "/datasets", **_body(rows, reading)).json())

    def append(self, dataset: Dataset, rows: Data, **reading: Any) -> Dataset:
        """Add a part with the same columns."""
        return _read(Dataset, self.request("POST", f"/datasets/{dataset.id}/parts", **_body(rows, reading)).json())

    def dataset(self, id: str) -> Dataset:
        return _read(Dataset, self.request("GET", f"/datasets/{quote(id, safe='')}").json())

    def datasets(self) -> list[Dataset]:
        """All of them, newest first."""
        return list(self._listed("datasets", Dataset))

    def fit(self, spec: SpecLike, rows: Data, **fields: Any) -> ModelDescription:
        """`fields` are the spec's, and `name`, `store`, `keep_rows` and `tags`."""
        return _read(ModelDescription, self._as_job("/fit", rows, _with_spec(spec, fields)))

    def predict(self, model: Stored, rows: Data, keep: str | Sequence[str] = (), **fields: Any) -> pl.DataFrame:
        """`fields` are the options, such as `interval`. Any warning is issued as Python's."""
        if keep and not isinstance(rows, Dataset | str | Path):  # as floats, long ids would be rounded
            rows = _as_frame(rows).with_columns(kept_columns(rows, keep))
        body = _body(rows, {"model": _reference(model), "keep": keep or None, **fields})
        reply = self.request("POST", "/predict", headers={"Accept": ARROW_STREAM}, **body)
        if codes := reply.headers.get("Knotwork-Warnings"):
            warn(f"These predictions come with warnings: {codes}.", stacklevel=2)
        return pl.read_ipc_stream(reply.content)

    def evaluate(self, model: Stored, rows: Data, **fields: Any) -> Evaluated:
        """`fields` are the options, such as `by`."""
        return _read(Evaluated, self._as_job("/evaluate", rows, {"model": _reference(model), **fields}))

    def cross_validate(self, spec: SpecLike, rows: Data, **fields: Any) -> CrossValidated:
        return _read(CrossValidated, self._as_job("/cross-validate", rows, _with_spec(spec, fields)))

    def compare(self, specs: Sequence[SpecLike] | None, rows: Data, **fields: Any) -> Compared:
        """With no specs, give `y` and `x`."""
        return _read(Compared, self._as_job("/compare", rows, _with_specs(specs, fields)))

    def basis(self, term: str, rows: Data, **reading: Any) -> BasisMatrix:
        return _read(BasisMatrix, self.request("POST", "/basis", **_body(rows, {"term": term, **reading})).json())

    def anova(self, models: Sequence[Stored]) -> Anova:
        """Of nested models, smallest first."""
        return _read(Anova, self.request("POST", "/anova", json={"models": list(map(_reference, models))}).json())

    def plot(self, call: str, rows: Data, file: str | Path, **fields: Any) -> None:
        """Save the picture of `fit`, `basis`, `cross-validate`, `compare` or `evaluate`, in an .svg or .png file."""
        fields |= {"model": _reference(fields["model"])} if "model" in fields else {}
        if call == "compare":
            fields = _with_specs(fields.pop("specs", None), fields)
        elif "spec" in fields:
            fields = _with_spec(fields.pop("spec"), fields)
        _save(file, self.request("POST", f"/plot/{call}", **_body(rows, {"format": Path(file).suffix[1:], **fields})))

    def model(self, model: Stored) -> ModelDescription:
        return _read(ModelDescription, self.request("GET", _path(model)).json())

    def models(self) -> list[ListedModel]:
        """All of them, newest first."""
        return list(self._listed("models", ListedModel))

    def store(self, model: Model, name: str | None = None) -> ModelDescription:
        """Serve a model that the library fitted or loaded."""
        body = {"content": BytesIO(model.model_dump_json().encode()), "headers": {"Content-Type": "application/json"}}
        return _read(ModelDescription, self.request("POST", "/models", params=_query({"name": name}), **body).json())

    def export(self, model: Stored) -> Model:
        """The stored model itself, which predicts without the server."""
        return Model.load(orjson.loads(self.request("GET", f"{_path(model)}/export").content))

    def to_sql(self, model: Stored, **options: Any) -> str:
        """`options` are `dialect`, `quantile` and `parameter`."""
        return self.request("GET", f"{_path(model)}/export", params=_query({"format": "sql", **options})).text

    def report(self, model: Stored, file: str | Path) -> None:
        """Save one page of HTML about the model."""
        _save(file, self.request("GET", f"{_path(model)}/report"))

    def summary(self, model: Stored, **options: Any) -> ModelSummary:
        return self._about(model, "summary", ModelSummary, options)

    def covariance(self, model: Stored, **options: Any) -> Covariance:
        return self._about(model, "covariance", Covariance, options)

    def effects(self, model: Stored, **options: Any) -> Effects:
        """`options` are the library's, such as `at={"age": [40, 60]}`."""
        return self._about(model, "effects", Effects, options)

    def diagnostics(self, model: Stored) -> Diagnostics:
        return self._about(model, "diagnostics", Diagnostics, {})

    def residuals(self, model: Stored) -> Residuals:
        return self._about(model, "residuals", Residuals, {})

    def bands(self, model: Stored, **options: Any) -> Banding:
        return self._about(model, "bands", Banding, options)

    def relativities(self, model: Stored, **options: Any) -> Relativities:
        return self._about(model, "relativities", Relativities, options)

    def plot_model(self, model: Stored, file: str | Path, **options: Any) -> None:
        """Save a stored model's picture. `options` are `kind`, and those of its effects."""
        query = _query({"format": Path(file).suffix[1:], **options})
        _save(file, self.request("GET", f"{_path(model)}/plot", params=query))

    def name(self, name: str, model: Stored) -> None:
        self.request("PUT", f"/names/{quote(name, safe='')}", json={"model": _reference(model)})

    def unname(self, name: str) -> None:
        """Remove the name and its history, and keep its models."""
        self.request("DELETE", f"/names/{quote(name, safe='')}")

    def names(self) -> list[NameDescription]:
        return _read(NameList, self.request("GET", "/names").json()).names

    def history(self, name: str) -> list[PastModel]:
        """The models that the name has pointed to, beginning with the present one."""
        return _read(NameDescription, self.request("GET", f"/names/{quote(name, safe='')}").json()).history

    def delete(self, stored: Stored | Dataset) -> None:
        self.request("DELETE", f"/datasets/{stored.id}" if isinstance(stored, Dataset) else _path(stored))

    def job(self, id: str) -> Job:
        return _read(Job, self.request("GET", f"/jobs/{quote(id, safe='')}").json())

    def cancel(self, id: str) -> Job:
        """Stop a job. One that has ended, or is already storing its model, stays as it is."""
        return _read(Job, self.request("DELETE", f"/jobs/{quote(id, safe='')}").json())

    def health(self) -> None:
        """Raises ServiceError, with the reason, unless the server is ready."""
        self.request("GET", "/health")

    def metrics(self) -> str:
        """In Prometheus's format."""
        return self.request("GET", "/metrics").text

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Any other call. `options` are httpx's."""
        reply = self._http.request(method, path, **options)
        if reply.is_success:
            return reply
        is_problem = reply.headers.get("content-type") == "application/problem+json"
        raise ServiceError(reply.status_code, reply.json()["detail"] if is_problem else reply.text)

    def _about(self, model: Stored, what: str, kind: type[_Reply], options: dict[str, Any]) -> _Reply:
        return _read(kind, self.request("GET", f"{_path(model)}/{what}", params=_query(options)).json())

    def _listed(self, what: str, kind: type[_Reply]) -> Iterator[_Reply]:
        after: str | None = ""
        while after is not None:
            page = self.request("GET", f"/{what}", params={"after": after}).json()
            yield from (_read(kind, each) for each in page[what])
            after = page["next"]

    def _as_job(self, path: str, rows: Data, fields: dict[str, Any]) -> dict[str, Any]:
        accepted = self.request("POST", path, headers={"Prefer": "respond-async"}, **_body(rows, fields))
        job, pause = _read(Job, accepted.json()), 0.005
        with watched(True, "Waiting") as progress:
            try:
                while not job.has_ended:
                    time.sleep(pause := min(1.2 * pause, _LONGEST_PAUSE))
                    job = self.job(job.id)
                    if progress:
                        progress(job.progress)
            except KeyboardInterrupt:
                with suppress(httpx.HTTPError):
                    self.cancel(job.id)
                raise
        if job.error:
            raise ServiceError(job.error.status, job.error.detail)
        if job.result is None:
            raise ServiceError(409, f"Job {job.id} was cancelled.")
        return job.result


def _read(kind: type[_Reply], fields: Any) -> _Reply:
    return kind.model_validate(fields, extra="ignore")


def _with_spec(spec: SpecLike, fields: dict[str, Any]) -> dict[str, Any]:
    own, others = _apart(fields)
    return {"spec": spelled_out(spec, own), **others}


def _with_specs(specs: Sequence[SpecLike] | None, fields: dict[str, Any]) -> dict[str, Any]:
    own, others = _apart(fields)
    return candidates(specs, own) | others


def _apart(fields: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A spec's fields, and the call's. `missing` may be either: what to do about gaps, or how a file marks them."""
    names = SPEC_FIELDS if fields.get("missing") in ("drop", "effect") else SPEC_FIELDS - {"missing"}
    return {k: v for k, v in fields.items() if k in names}, {k: v for k, v in fields.items() if k not in names}


def _reference(model: Stored) -> str:
    reference = model if isinstance(model, str) else model.id
    if reference is None:
        raise ValueError("This model was fitted with store=False, so the server does not have it.")
    return reference


def _path(model: Stored) -> str:
    return f"/models/{quote(_reference(model), safe='')}"


def _query(options: dict[str, Any]) -> dict[str, Any]:
    return {name: as_pairs(own) for name, own in options.items() if own is not None}


def _save(file: str | Path, reply: httpx.Response) -> None:
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_bytes(reply.content)


def _body(rows: Data, fields: dict[str, Any]) -> dict[str, Any]:
    fields = {name: value for name, value in fields.items() if value is not None}
    if isinstance(rows, Dataset):
        return {"content": _encode({**fields, "dataset": rows.id})}
    texts = {name: value if isinstance(value, str) else _encode(value) for name, value in fields.items()}
    if isinstance(rows, str | Path):  # httpx sends a file in pieces, but copies the rest of bytes after each piece
        return {"data": texts, "files": {"file": (Path(rows).name, BytesIO(Path(rows).read_bytes()))}}
    file = _as_frame(rows).write_ipc_stream(None)
    return {"data": texts, "files": {"file": ("-", file, ARROW_STREAM)}}


def _encode(value: Any) -> bytes:
    return orjson.dumps(
        value, lambda v: list(v) if isinstance(v, range) else v.model_dump(), orjson.OPT_SERIALIZE_NUMPY
    )


def _as_frame(rows: Data) -> pl.DataFrame:
    """The server reads it as the library would read the rows. A column that cannot be read stops only its use."""
    if isinstance(rows, pl.DataFrame) and pl.Object not in rows.dtypes:
        return rows
    table, columns = Table.of(rows), []
    for name in table.names:
        try:
            columns.append(series_of(str(name), table[name]))
        except DataError:
            columns.append(unreadable(str(name), len(table), "cells that are not numbers, text, booleans or dates"))
    return pl.DataFrame(columns)
