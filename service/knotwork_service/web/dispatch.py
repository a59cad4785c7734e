"""The one way that work gets done: on a bounded executor, within the limits, and only while someone wants it."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from threading import Event, get_ident
from typing import TypeVar

from fastapi import Request, Response

from knotwork.hosting import Progress, Record, Run, Supervisor, supervised
from knotwork_service.errors import Cancelled
from knotwork_service.storage.datasets import CallRows
from knotwork_service.web.bodies import claim_of, receive
from knotwork_service.web.calls import RowsCall
from knotwork_service.web.replies import json_reply
from knotwork_service.web.services import Services, services_of
from knotwork_service.work.executor import BoundedExecutor

_Result = TypeVar("_Result")
_Call = TypeVar("_Call", bound=RowsCall)


class _NotSmall(BaseException):
    """Passes through every handler of errors."""


@dataclass(frozen=True)
class _Allowance:
    bytes: int
    seconds: float
    clock: Callable[[], float]

    def run(self, work: Callable[[], _Result]) -> _Result:
        """Raises _NotSmall once the work needs more."""
        thread, deadline, sizes = get_ident(), self.clock() + self.seconds, dict[str, float]()

        def check_in() -> None:
            if sum(sizes.values()) > self.bytes or (get_ident() == thread and self.clock() > deadline):
                raise _NotSmall

        def reserve(purpose: str, size: float) -> None:
            sizes[purpose] = size
            check_in()

        with supervised(Supervisor(check_in, reserve)):
            return work()


_TINY = _Allowance(2**19, 0.02, time.thread_time)  # by CPU time, so that a busy machine makes nothing less tiny
_SMALL = _Allowance(2**22 - _TINY.bytes, 0.25, time.monotonic)  # both tries together never wait for memory


async def while_caller_waits(request: Request, work: Callable[[], _Result]) -> _Result:
    """Hanging up cancels the work. Any body must have been received."""
    return await _on(services_of(request).calls, request, work)


async def at_once_if_small(request: Request, work: Callable[[], _Result]) -> _Result:
    """For work that changes nothing. It is tried ahead of the queue, and joins that if it turns out to be large.

    Finding that out takes a while, so a first and much shorter try keeps the smallest from waiting for it.
    """
    services = services_of(request)
    for executor, allowance in ((services.tiny_calls, _TINY), (services.small_calls, _SMALL)):
        with suppress(_NotSmall):
            return await _on(executor, request, partial(allowance.run, work))
    return await while_caller_waits(request, work)


async def now_or_as_job(
    request: Request, kind: type[_Call], task: Callable[[Services, _Call, CallRows, Run], Record]
) -> Response:
    """Answer with the task's result, or with a job if the caller prefers."""
    payload = await receive(request)
    services, limits = payload.services, payload.services.settings.limits
    if "respond-async" not in ",".join(request.headers.getlist("prefer")).lower():
        return await while_caller_waits(
            request, lambda: json_reply(task(services, *payload.call_with_rows(kind), Run(None, limits)))
        )
    call, rows = await at_once_if_small(request, lambda: payload.call_with_rows(kind))

    def attempt(report: Progress) -> Record:
        return task(services, call, replace(rows, table=rows.table.unread()), Run(report, limits))

    job = await asyncio.to_thread(services.jobs.start, attempt, claim_of(request))
    location = f"{request.scope.get('root_path', '')}/jobs/{job.id}"
    return json_reply(job, 202, {"Location": location, "Preference-Applied": "respond-async"})


async def _on(executor: BoundedExecutor, request: Request, work: Callable[[], _Result]) -> _Result:
    abandoned = Event()

    def stop_if_abandoned() -> None:
        if abandoned.is_set():
            raise Cancelled("The caller hung up.")

    reply = asyncio.wrap_future(executor.submit(work, claim_of(request), stop_if_abandoned))
    hang_up = asyncio.ensure_future(_hang_up(request))
    try:
        await asyncio.wait((reply, hang_up), return_when=asyncio.FIRST_COMPLETED)
        if not reply.done():
            raise Cancelled("The caller hung up.")
        return reply.result()
    finally:
        abandoned.set()
        reply.cancel()
        hang_up.cancel()


async def _hang_up(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        continue  # the empty body of a GET
