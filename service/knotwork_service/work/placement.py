"""Where long work runs: here or on a cluster, on a whole table or part by part."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import knotwork
from knotwork import Model, Stream
from knotwork.hosting import Run, Spec, Table
from knotwork_service.work.cluster import cluster_map

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Placement:
    table: Table | None
    """None if the rows are only to be read part by part."""
    stream: Stream | None
    """The rows' files. None if there are none, or if neither a cluster nor the parts need them."""
    scheduler: str | None
    run: Run

    @property
    def rows(self) -> Table | Stream | None:
        return self.stream if self.table is None else self.table

    def fit(self, spec: Spec) -> Model:
        run, rows = self.run, self.rows
        fit = partial(knotwork.fit, spec, keep_rows=False, progress=run.progress, limits=run.limits)
        if self.scheduler and self.stream is not None and spec.streams:
            with cluster_map(self.scheduler) as map:
                return fit(replace(self.stream, map=map))
        return fit(rows)

    def study(self, call: Callable[..., _Result], **arguments: Any) -> _Result:
        """`call` is `cross_validate` or `compare`. A cluster shares out a stream's parts, or a table's fits."""
        run, rows = self.run, self.rows
        with cluster_map(self.scheduler) if self.scheduler else nullcontext() as map:
            if map and isinstance(rows, Stream):
                rows = replace(rows, map=map)
            return call(data=rows, map=map, progress=run.progress, limits=run.limits, **arguments)
