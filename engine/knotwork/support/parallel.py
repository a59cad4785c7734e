"""Compiled kernels and the threads that run them."""

import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import cache, cached_property, update_wrapper
from importlib import import_module
from itertools import pairwise
from operator import attrgetter
from threading import Lock
from typing import Any, TypeVar, cast

from threadpoolctl import OpenBLASController, ThreadpoolController

from knotwork.support.supervision import check_in

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_Function = TypeVar("_Function", bound=Callable[..., Any])

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Deferred:
    """What numba makes of a function, made on first use. A program that computes nothing never imports numba."""

    def __init__(self, function: Callable[..., Any], make: Callable[[Any], Any]) -> None:
        update_wrapper(self, function)
        self.py_func, self._make = function, make

    @cached_property
    def made(self) -> Any:
        return self._make(import_module("numba"))

    __call__ = property(attrgetter("made"))  # so that a call passes through no Python

    @property
    def _numba_type_(self) -> Any:
        """numba asks this of a global that a kernel calls."""
        made, context = self.made, import_module("numba.core.registry").cpu_target.typing_context
        context.refresh()
        return context.resolve_value_type(made)


def kernel(function: _Function) -> _Function:
    """Compile on first use. Kernels that call each other must share a file, or numba's cache goes stale."""

    def make(numba: Any) -> Any:
        compiled = numba.njit(nogil=True, error_model="numpy", fastmath={"contract"})(function)
        with suppress(RuntimeError):  # no cache folder is writable, so each process compiles in memory
            compiled.enable_caching()
        return compiled

    return cast(_Function, Deferred(function, make))


def subroutine(**options: Any) -> Callable[[_Function], _Function]:
    """For what only kernels call, which compiles faster without an entry from Python. `options` are numba's."""

    def defer(function: Any) -> Any:
        return Deferred(function, lambda numba: numba.extending.register_jitable(**options)(function))

    return defer


def intrinsic(function: Callable[..., Any]) -> Any:
    """For what writes LLVM instructions itself."""
    return Deferred(function, lambda numba: numba.extending.intrinsic(function))


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(CORES - 1, 1), thread_name_prefix="knotwork")


def thread_map(task: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """`[task(item) for item in items]` on every core.

    The caller works too, and waits only for helpers that have started, so calls may nest.
    """
    if len(items) < 2:
        return [task(item) for item in items]
    results: list[Any] = [None] * len(items)
    waiting = list(reversed(range(len(items))))
    lock = Lock()

    def take() -> int | None:
        with lock:
            return waiting.pop() if waiting else None

    def work() -> None:
        try:
            while (index := take()) is not None:
                check_in()
                results[index] = task(items[index])
        finally:
            with lock:
                waiting.clear()  # one failure stops the others

    # The context holds np.errstate and the supervisor.
    # A cancelled helper stays in a busy pool's queue, so it refers only weakly to the work and all that that holds.
    weakly = weakref.proxy(work)
    helpers = [_pool().submit(copy_context().run, weakly) for _ in range(min(CORES, len(items)) - 1)]
    try:
        work()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()
    return results


def shares(rows: int, least: int) -> list[slice]:
    """Split `rows` into one slice per core, or into fewer if a slice would hold under `least`."""
    if (count := min(CORES, rows // least)) < 2:
        return [slice(0, rows)]
    return [slice(*ends) for ends in pairwise(rows * share // count for share in range(count + 1))]


class _BlasLimit:
    """BLAS threads fight ours and slow small matrices. Their number is process-wide, so callers share it."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._callers = 0
        self._libraries: list[Any] = []
        self._before: list[int] = []

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            self._libraries = self._libraries or ThreadpoolController().select(user_api="blas").lib_controllers
            self._callers += 1
            if self._callers == 1:
                self._before = [library.get_num_threads() for library in self._libraries]
                self._set([1] * len(self._libraries))
        try:
            yield
        finally:
            with self._lock:
                self._callers -= 1
                if self._callers == 0:
                    self._set(self._before)

    def _set(self, counts: list[int]) -> None:
        for library, count in zip(self._libraries, counts, strict=True):
            library.set_num_threads(count)
        # Otherwise only this thread could ever set it again. Our lock already keeps callers apart.
        OpenBLASController.clear_controlling_thread()


one_blas_thread = _BlasLimit()
