"""Prometheus metrics, and logs of one JSON object a line. Neither ever holds a caller's rows."""

import asyncio
import logging
import os
import sys
import traceback
from collections.abc import Iterable
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

import orjson
from prometheus_client import CollectorRegistry, Histogram, Metric, ProcessCollector, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector
from starlette.types import Scope

SHARED_METRICS = "PROMETHEUS_MULTIPROC_DIR"
request_id: ContextVar[str | None] = ContextVar("request_id", default=None)
log = logging.getLogger("knotwork")


class _AllWorkers(Collector):
    """MultiProcessCollector would read the folder's name as a pattern."""

    def collect(self) -> Iterable[Metric]:
        merge: Any = MultiProcessCollector.merge
        return list(merge(map(str, Path(os.environ[SHARED_METRICS]).glob("*.db"))))


class Monitor:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        if is_shared := SHARED_METRICS in os.environ:  # losing the counts must not keep a worker from starting
            Path(os.environ[SHARED_METRICS]).mkdir(parents=True, exist_ok=True)
        seconds = Histogram(
            "knotwork_request_seconds",
            "The time taken to answer requests.",
            ("method", "route", "status"),
            buckets=(0.001, 0.005, 0.025, 0.05, 0.25, 1, 5, 30, 300),
            registry=None if is_shared else self._registry,
        )
        self._seconds = cache(seconds.labels)
        self._lines: list[bytes] = []
        self._registry.register(_AllWorkers() if is_shared else ProcessCollector(registry=None))

    def record(self, scope: Scope, status: int, seconds: float) -> None:
        method = scope["method"]
        self._seconds(method, getattr(scope.get("route"), "path", "other"), status).observe(seconds)
        if log.isEnabledFor(logging.INFO):  # `log.info` would add a tenth to the cost of a small prediction
            fields = {"method": method, "path": scope["path"], "status": status, "ms": round(seconds * 1000, 2)}
            if not self._lines:
                asyncio.get_running_loop().call_soon(self._write_lines)
            self._lines.append(_line("info", "request", fields))

    def _write_lines(self) -> None:
        """The requests that end in one turn of the event loop share a system call."""
        lines, self._lines = self._lines, []
        with suppress(OSError):
            for start in range(0, len(lines), 16):  # past 4 kB, a pipe may mix one worker's write with another's
                sys.stderr.write(b"\n".join(lines[start : start + 16]).decode() + "\n")

    def exposition(self) -> bytes:
        return generate_latest(self._registry)


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {}
        if record.exc_info and (error := record.exc_info[1]):  # its text is left out, as it may quote a cell
            fields = {"error": type(error).__name__, "traceback": traceback.format_tb(error.__traceback__)}
        return _line(record.levelname.lower(), record.getMessage(), fields).decode()


def _line(level: str, message: str, fields: dict[str, Any]) -> bytes:
    line = {"time": datetime.now(UTC), "level": level, "message": message, "request_id": request_id.get()}
    return orjson.dumps(line | fields)


LOG_CONFIG = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": JsonLines}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
    "root": {"handlers": ["stderr"]},
}
