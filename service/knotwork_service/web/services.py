"""The collaborators that routes are given."""

from dataclasses import dataclass, field
from threading import Event
from typing import Annotated, Self

from fastapi import Depends, Path, Query, Request

from knotwork.hosting import Record, Run
from knotwork_service.settings import Settings
from knotwork_service.storage.cache import Cache
from knotwork_service.storage.datasets import CallRows, Datasets
from knotwork_service.storage.disk import Disk
from knotwork_service.storage.jobs import Jobs
from knotwork_service.storage.models import Models
from knotwork_service.tables.parts import stream_of
from knotwork_service.work.executor import BoundedExecutor
from knotwork_service.work.memory import Budget
from knotwork_service.work.placement import Placement
from knotwork_service.work.renderer import Renderer

_SMALL_THREADS, _SMALL_QUEUE = 4, 1024
_TINY_THREADS = 64  # a step of work cannot be cut short, so these take turns on the cores and not in a queue


@dataclass(frozen=True)
class Services:
    settings: Settings
    disk: Disk
    datasets: Datasets
    models: Models
    jobs: Jobs
    budget: Budget
    calls: BoundedExecutor
    """For work whose caller waits. Jobs have their own, so they never hold up a small fit."""
    tiny_calls: BoundedExecutor
    small_calls: BoundedExecutor
    """Both are for predictions and descriptions of models, which larger work may not hold up."""
    renderer: Renderer
    warm: Event = field(default_factory=Event)
    """Set once the common kernels are compiled or loaded."""

    @classmethod
    def open(cls, settings: Settings) -> Self:
        def executor(threads: int, queue_length: int = settings.queue_length) -> BoundedExecutor:
            return BoundedExecutor(threads, queue_length, settings.time_limit_seconds)

        disk, cache = Disk(settings.data_dir), Cache(settings.cache_bytes)
        datasets = Datasets(disk, cache, settings.max_rows)
        return cls(
            settings,
            disk,
            datasets,
            Models(disk, cache, datasets),
            Jobs(disk, executor(settings.concurrent_jobs), settings.job_retention_seconds),
            Budget(settings.memory_bytes // settings.workers),
            executor(settings.concurrent_fits),
            executor(_TINY_THREADS, _SMALL_QUEUE),
            executor(_SMALL_THREADS, _SMALL_QUEUE),
            Renderer(),
        )

    def placement(self, rows: CallRows, run: Run) -> Placement:
        is_read_from_files = rows.is_in_parts or self.settings.scheduler
        stream = stream_of(self.datasets.files(rows.dataset)) if rows.dataset and is_read_from_files else None
        return Placement(None if rows.is_in_parts else rows.table, stream, self.settings.scheduler, run)

    def close(self) -> None:
        self.jobs.close()
        self.calls.close()
        self.tiny_calls.close()
        self.small_calls.close()
        self.renderer.close()
        self.disk.close()


def services_of(request: Request) -> Services:
    """The gate puts them there."""
    services: Services = request.scope["services"]
    return services


async def _given(request: Request) -> Services:
    """It is async only so that FastAPI does not start a thread for it."""
    return services_of(request)


Given = Annotated[Services, Depends(_given)]
NoQuery = Annotated[Record, Query()]
"""For a route without options, which would otherwise ignore any."""
Reference = Annotated[str, Path(description="A model's id or name.")]
