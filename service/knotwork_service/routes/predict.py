from typing import Any

import polars as pl
from fastapi import APIRouter, Request, Response
from pydantic import NonNegativeInt

from knotwork import DataError, LimitError, Model, SpecError
from knotwork.hosting import Listed, Notice, Prediction, PredictOptions, Record, kept_columns, reserve
from knotwork_service.routes import examples
from knotwork_service.storage.datasets import CallRows, Datasets
from knotwork_service.storage.models import StoredModel
from knotwork_service.tables import Reading, ReadOptions
from knotwork_service.tables.formats import CSV
from knotwork_service.tables.parts import FilePart, parts_of
from knotwork_service.web.answers import AS_TABLES
from knotwork_service.web.bodies import receive
from knotwork_service.web.calls import JSON, Payload, RowsCall
from knotwork_service.web.dispatch import at_once_if_small
from knotwork_service.web.openapi import Takes
from knotwork_service.web.replies import json_reply, table_reply, wanted_format
from knotwork_service.web.services import Services

router = APIRouter(tags=["Fit and predict"])

# A hop to a thread costs more than a small prediction, so those stay on the event loop. No method works
# harder for a row than its size suggests, so rows × bytes bounds the time, at a millisecond or two.
_QUICK_BODY_BYTES = 8_000
_QUICK_ROW_BYTES = 2_000_000
_Numbers = list[float | None]
_Named = dict[str, _Numbers] | None


class _WhichModel(Record):
    model: str
    """An id or a name."""


class ScoringCall(RowsCall, _WhichModel):
    """Rows for a stored model."""

    def read_options(self, options: ReadOptions, services: Services) -> ReadOptions:
        return options.to_score(services.models.get(self.model).model.inputs)


class PredictCall(ScoringCall, PredictOptions):
    keep: Listed = ()
    """Columns, such as ids, to copy beside the predictions."""
    part: NonNegativeInt | None = None
    """With `dataset`: predict for this part alone, counted from 0."""


class Predictions(Record):
    """Lists in input order. A row that cannot be predicted is null, and `warnings` say why."""

    model: str
    """The id of the model that answered."""
    prediction: _Numbers | list[str | None]
    """For a model of classes, the likeliest."""
    extrapolated: list[bool]
    se: _Numbers | None = None
    lower: _Numbers | None = None
    upper: _Numbers | None = None
    parameters: _Named = None
    """The distribution's, on their own scales."""
    probabilities: _Named = None
    """Of each class."""
    probabilities_se: _Named = None
    probabilities_lower: _Named = None
    probabilities_upper: _Named = None
    quantiles: _Named = None
    quantiles_se: _Named = None
    quantiles_lower: _Named = None
    quantiles_upper: _Named = None
    z_score: _Numbers | None = None
    centile: _Numbers | None = None
    survival: _Named = None
    """By time."""
    survival_lower: _Named = None
    survival_upper: _Named = None
    terms: _Named = None
    reason: list[str | None] | None = None
    keep: dict[str, list[Any]] | None = None
    warnings: tuple[Notice, ...]
    reading: Reading | None = None


@router.post("/predict", response_model=Predictions, responses=AS_TABLES)
@Takes(PredictCall, examples.PREDICTIONS, raw_file=True)
async def predict(request: Request) -> Response:
    """Predict for new rows. `Accept` picks the reply's format. The query is for a body that is a raw file."""
    media_type = wanted_format(request)
    payload = await receive(request)
    models = payload.services.models
    if len(payload.content) <= _QUICK_BODY_BYTES and payload.is_json and payload.services.warm.is_set():
        call, rows = payload.call_with_rows(PredictCall)
        stored = models.in_memory(call.model)
        if (
            stored
            and not rows.dataset
            and len(rows.table) * stored.size <= _QUICK_ROW_BYTES
            and _is_direct(stored, call, rows)
        ):
            return _answer(payload, stored, call, rows, media_type)

    def answer() -> Response:
        call, rows = payload.call_with_rows(PredictCall)
        return _answer(payload, models.get(call.model), call, rows, media_type)

    return await at_once_if_small(request, answer)


def _is_direct(stored: StoredModel, call: PredictCall, rows: CallRows) -> bool:
    """Quantiles and other families' prediction intervals take a search, and an average takes a fit for every level."""
    spec = stored.model.spec
    is_searched = call.interval == "prediction" and getattr(spec, "family", "gaussian") != "gaussian"
    may_average = call.unseen == "average" or (call.unseen is None and spec.fills_gaps and len(rows.table) > 1)
    return not (is_searched or may_average or call.quantiles or call.times)


def _predicted(datasets: Datasets, model: Model, call: PredictCall, rows: CallRows) -> Prediction:
    """Of a data set in parts, only the predictions are ever all in memory."""
    if call.part is None and not rows.is_in_parts:
        return model.predict(rows.table, call)
    if model.step and call.part is not None:
        raise SpecError("The model has lags, and a row's history may lie in another part. Leave part out.")
    parts = _parts(datasets, call, rows)
    if model.step:
        return model.predict(rows.table, call)
    reserve("joined predictions", 64 * sum(map(len, parts)))
    return Prediction.joined([model.predict(part.table(), call) for part in parts])


def _parts(datasets: Datasets, call: PredictCall, rows: CallRows) -> list[FilePart]:
    files = datasets.files(rows.dataset) if rows.dataset else []
    if call.part is not None and call.part >= len(files):
        raise SpecError(f"part counts a data set's parts from 0, and these rows have {len(files)}.")
    if call.part is None and rows.is_in_parts and len(rows.table) > datasets.most_rows:
        raise LimitError(f"{datasets.too_large(len(rows.table))} Ask for one part at a time, with part.")
    return [part for part in parts_of(files) if call.part is None or part.file is files[call.part]]


def _kept(datasets: Datasets, call: PredictCall, rows: CallRows) -> list[pl.Series]:
    """From the rows as they were sent, since the engine's table holds only floats."""
    names = list(dict.fromkeys(call.keep))
    if rows.dataset:
        frames = [part.frame(names) for part in _parts(datasets, call, rows)]
        return pl.concat(frames, how="vertical_relaxed").get_columns()
    return kept_columns(call.data if rows.frame is None else rows.frame, names)


def _as_list(column: pl.Series) -> list[Any]:
    """What JSON has no type for is written as text."""
    kind = column.dtype
    if kind.is_nested() or kind == pl.Binary:
        raise DataError(f"Column {column.name!r} cannot be written as JSON. Ask for Parquet or Arrow.")
    if kind.is_temporal():
        return column.dt.to_string("iso:strict").to_list()
    is_plain = kind == pl.Boolean or (kind.is_numeric() and kind not in (pl.Decimal, pl.Int128, pl.UInt128))
    return (column if is_plain else column.cast(pl.String)).to_list()


def _answer(payload: Payload, stored: StoredModel, call: PredictCall, rows: CallRows, media_type: str) -> Response:
    result = _predicted(payload.services.datasets, stored.model, call, rows)
    arrays, width = result.arrays(), 2 * len(call.keep)
    for values in arrays.values():
        width += len(values) if isinstance(values, dict) else 1
    reserve("reply", len(result.prediction) * width * (50 if media_type in (JSON, CSV) else 24))
    if call.keep:
        result = result.beside(_kept(payload.services.datasets, call, rows))
    if media_type != JSON:
        return table_reply(result.to_polars(), media_type, "predictions", stored.about.id, result.warnings)
    reply = {"model": stored.about.id, **arrays}
    if call.keep:
        reply["keep"] = {column.name: _as_list(column) for column in result.kept}
    reply["warnings"] = result.warnings
    return json_reply(reply | {"reading": rows.reading} if rows.reading else reply)
