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
from knotwork.run import Progress, Run
from knotwork_service.calls import JSON, RowsCall, receive
from knotwork_service.errors import Cancelled
from knotwork_service.services import Services
from knotwork_service.storage.datasets import Rows

_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_UTC_Z
_Call = TypeVar("_Call", bound=RowsCall)


def json_reply(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """Records and arrays are written as they are, and NaN and infinity as null."""
    return Response(orjson.dumps(content, _plain, _OPTIONS), status, headers, JSON)


def _plain(value: Any) -> Any:
    # orjson itself writes only contiguous arrays.
    return value.model_dump() if isinstance(value, Record) else np.asarray(value).tolist()


async def long_work(
    request: Request, kind: type[_Call], task: Callable[[Services, _Call, Rows, Run], Record]
) -> Response:
    """Answer with the task's result, or with a job if the caller prefers. Hanging up cancels the former."""
    payload = await receive(request)
    services = payload.services

    def perform(call: _Call, rows: Rows, progress: Progress) -> Record:
        return task(services, call, rows, Run(progress, services.settings.limits))

    if "respond-async" in ",".join(request.headers.getlist("prefer")).lower():
        call, rows = await run_in_threadpool(payload.call_with_rows, kind)
        job = await run_in_threadpool(services.jobs.start, lambda progress: perform(call, rows, progress))
        location = f"{request.scope.get('root_path', '')}/jobs/{job.id}"
        return json_reply(job, 202, {"Location": location, "Preference-Applied": "respond-async"})

    abandoned = Event()

    def stop_if_abandoned(_: float) -> None:
        if abandoned.is_set():
            raise Cancelled("The caller hung up.")

    def answer(progress: Progress) -> Response:
        return json_reply(perform(*payload.call_with_rows(kind), progress))

    reply = asyncio.wrap_future(services.lane.submit(answer, stop_if_abandoned))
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
