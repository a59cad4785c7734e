"""Long work: bounded threads to run it on, and the ways to stop it."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from threading import BoundedSemaphore
from typing import TypeVar

from knotwork import LimitError
from knotwork.run import Progress
from knotwork_service.errors import Busy, Unavailable

_Result = TypeVar("_Result")
Work = Callable[[Progress], _Result]
"""It reports its progress often, and is stopped by an error raised from there."""
STORING = math.inf
"""The progress to report just before storing a result. It is the last chance to cancel."""


class Lane:
    """A few threads behind a queue of bounded length."""

    def __init__(self, threads: int, queue_length: int, time_limit: float) -> None:
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix="work")
        self._places = BoundedSemaphore(threads + queue_length)
        self._time_limit = time_limit
        self._closing = False

    def submit(self, work: Work[_Result], listener: Progress) -> Future[_Result]:
        """`listener` hears of the progress, and may raise to cancel."""
        if not self._places.acquire(blocking=False):
            raise Busy("The queue of fits is full. Try again shortly.")
        future = self._pool.submit(self._run, work, listener)
        future.add_done_callback(lambda _: self._places.release())
        return future

    def close(self) -> None:
        self._closing = True
        self._pool.shutdown()

    def _run(self, work: Work[_Result], listener: Progress) -> _Result:
        deadline = time.monotonic() + self._time_limit

        def progress(done: float) -> None:
            if self._closing:
                raise Unavailable("The server was shut down before this finished. Send it again.")
            if time.monotonic() > deadline:
                raise LimitError(f"This passed the time limit of {self._time_limit:g} s (KNOTWORK_TIME_LIMIT_SECONDS).")
            listener(done)

        progress(0)
        return work(progress)
