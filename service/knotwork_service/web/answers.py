"""A result as JSON or, where `Accept` asks for a file, as one of its tables."""

from collections.abc import Callable
from typing import Any, TypeVar

from fastapi import Request, Response

from knotwork import SpecError
from knotwork.hosting import Record, Run, Tabular, reserve
from knotwork_service.storage.datasets import CallRows
from knotwork_service.tables import WRITABLE
from knotwork_service.web.bodies import receive
from knotwork_service.web.calls import JSON, RowsCall
from knotwork_service.web.dispatch import now_or_as_job, while_caller_waits
from knotwork_service.web.openapi import FILE
from knotwork_service.web.replies import json_reply, table_reply, wanted_format
from knotwork_service.web.services import Services

AS_TABLES: dict[int | str, Any] = {200: {"content": {media_type: {"schema": FILE} for media_type in WRITABLE}}}
_Call = TypeVar("_Call", bound=RowsCall)


class WhichTable(Record):
    table: str | None = None
    """Where `Accept` asks for CSV, Parquet or Arrow: which of the reply's tables. By default the main one."""


def answer(request: Request, result: Tabular, table: str | None = None, model: str | None = None) -> Response:
    """`model` is the id of the one that the result is about."""
    if (media_type := wanted_format(request)) == JSON:
        _refuse_table(table)
        return json_reply(result)
    frame = result.to_polars(table)
    reserve("reply", 50 * frame.height * frame.width)
    name = request.scope["route"].path.rpartition("/")[2]
    return table_reply(frame, media_type, name, model, getattr(result, "warnings", ()))


async def answer_or_job(
    request: Request, kind: type[_Call], task: Callable[[Services, _Call, CallRows, Run], Any]
) -> Response:
    """For long work. A file is never made as a job, whose result is JSON."""

    def as_json(services: Services, call: _Call, rows: CallRows, run: Run) -> Any:
        _refuse_table(getattr(call, "table", None))
        return task(services, call, rows, run)

    if wanted_format(request) == JSON:
        return await now_or_as_job(request, kind, as_json)
    payload = await receive(request)

    def as_file() -> Response:
        call, rows = payload.call_with_rows(kind)
        result = task(payload.services, call, rows, Run(None, payload.services.settings.limits))
        return answer(request, result, getattr(call, "table", None), getattr(result.model, "id", result.model))

    return await while_caller_waits(request, as_file)


def _refuse_table(table: str | None) -> None:
    if table is not None:
        raise SpecError("table picks what goes in a file, so it needs a header such as Accept: text/csv.")
