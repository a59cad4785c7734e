"""Answering a call, now or as a job."""

import asyncio
from collections.abc import Callable
from threading import Event
from typing import Any, TypeVar

import numpy as np
import orjson
from fastapi import Request, Response
from starlette.concurrency import run_in_threadpool

from knotwork.records import Record
from knotwork.run import Run
from knotwork_service.errors import Cancelled
from knotwork_service.services import Services
from knotwork_service.storage.datasets import Rows
from knotwork_service.web.calls import JSON, RowsCall, receive

_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_UTC_Z
_Result = TypeVar("_Result")
_Call = TypeVar("_Call", bound=RowsCall)


def json_reply(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(as_json(content), status, headers, JSON)


def as_json(content: Any) -> bytes:
    """Records and arrays are written as they are, and NaN and infinity as null."""
    return orjson.dumps(content, _plain, _OPTIONS)


def _plain(value: Any) -> Any:
    # orjson itself writes only contiguous arrays.
    return value.model_dump() if isinstance(value, Record) else np.asarray(value).tolist()


async def long_work(
    request: Request, kind: type[_Call], task: Callable[[Services, _Call, Rows, Run], Record]
) -> Response:
    """Answer with the task's result, or with a job if the caller prefers."""
    payload = await receive(request)
    services, limits = payload.services, payload.services.settings.limits
    if "respond-async" not in ",".join(request.headers.getlist("prefer")).lower():
        return await while_caller_waits(
            request, services, lambda run: json_reply(task(services, *payload.call_with_rows(kind), run))
        )
    call, rows = await run_in_threadpool(payload.call_with_rows, kind)
    job = await run_in_threadpool(services.jobs.start, lambda report: task(services, call, rows, Run(report, limits)))
    location = f"{request.scope.get('root_path', '')}/jobs/{job.id}"
    return json_reply(job, 202, {"Location": location, "Preference-Applied": "respond-async"})


async def while_caller_waits(request: Request, services: Services, work: Callable[[Run], _Result]) -> _Result:
    """Hanging up cancels the work. The body must have been received."""
    abandoned, limits = Event(), services.settings.limits

    def stop_if_abandoned(_: float) -> None:
        if abandoned.is_set():
            raise Cancelled("The caller hung up.")

    reply = asyncio.wrap_future(services.lane.submit(lambda report: work(Run(report, limits)), stop_if_abandoned))
    hang_up = asyncio.ensure_future(request.receive())  # after the body, only a disconnection can arrive
    try:
        await asyncio.wait((reply, hang_up), return_when=asyncio.FIRST_COMPLETED)
        if not reply.done():
            raise Cancelled("The caller hung up.")
        return reply.result()
    finally:
        abandoned.set()
        reply.cancel()
        hang_up.cancel()
