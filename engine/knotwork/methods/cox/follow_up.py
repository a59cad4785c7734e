"""From rows with times to rows with cells of a timeline, which is all that the partial likelihood knows of time."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field, NonNegativeInt

from knotwork.design.bands import BandedBasis
from knotwork.design.design import Design
from knotwork.design.passes import ChangedRows, Chunk, FrameRows, TrainingRows, training_rows
from knotwork.expressions.evaluation import subject_of
from knotwork.frames.description import Description
from knotwork.frames.frame import Frame, read_frame
from knotwork.frames.variables import Variable, refuse_infinite
from knotwork.methods.cox.spells import Spells
from knotwork.objectives.cox import PartialLikelihood
from knotwork.objectives.frailty import FrailtyLikelihood
from knotwork.objectives.risk_sets import add_events
from knotwork.objectives.timeline import Timeline, counting_order, nudged
from knotwork.support.errors import DataError
from knotwork.support.records import Mask, Matrix, Record, Vector, read_only
from knotwork.support.run import Run
from knotwork.support.supervision import reserve
from knotwork.tables.table import Table


class FollowUp(Record):
    """How to read a row's time at risk. The frames that it takes have their times as their last columns."""

    times: Annotated[tuple[Variable, ...], Field(min_length=1, max_length=2)]
    """Any start, and the stop."""
    strata: NonNegativeInt | None
    """Its place among the model's variables."""
    event: Literal[1, 2]
    """The response's value for an event. A censored row has one less."""
    ties: Literal["efron", "breslow"]

    def read(self, table: Table, y: Vector) -> tuple[list[Vector], Vector]:
        """The times of some rows, and their events as 0 or 1."""
        times = [time.read(table) for time in self.times]
        for time, values in zip(self.times, times, strict=True):
            refuse_infinite(time.node, values, table)
        return times, self._happened(table, y, times).astype(np.float64)

    def spells(self, table: Table, columns: Sequence[Vector], y: Vector, weights: Vector) -> Spells:
        times, events = self.read(table, y)
        return Spells.of(times, self.strata_of(columns), events, weights)

    def with_times(self, frame: Frame) -> Frame:
        times = self.read(frame.table, frame.y)[0]
        return replace(frame, variables=frame.variables + self.times, columns=(*frame.columns, *times))

    def strata_of(self, columns: Sequence[Vector]) -> Vector | None:
        return None if self.strata is None else columns[self.strata]

    def located(self, frame: Frame) -> "Located":
        """In order of time. No pass needs that, but each then reads and writes its tables in sequence."""
        timeline = self._timeline(frame, [self._events(frame)])
        y, columns = self._cells(timeline, frame.y, frame.columns)
        frame = replace(frame, y=y, columns=tuple(columns)).take(
            counting_order(columns[-1].astype(np.int64), len(timeline))
        )
        return Located.of(self, timeline, FrameRows(frame), frame)

    def located_rows(self, description: Description, run: Run) -> "Located":
        """A stream's rows find their cells again in each pass."""
        needs, frame = description.needs, description.frame
        if description.stream.table is not None:
            return self.located(frame)
        read = partial(read_frame, needs, frame.response, frame.variables)
        parts = description.stream.each(partial(_events_in, self, read), needs.columns, run.part(0, 10))
        timeline = self._timeline(frame, list(parts))
        rows = ChangedRows(training_rows(description, run), partial(_in_cells, self, timeline))
        return Located.of(self, timeline, rows, None)

    def _happened(self, table: Table, y: Vector, times: Sequence[Vector]) -> Mask:
        if (strays := np.flatnonzero(~(happened := y == self.event) & (y != self.event - 1))).size:
            raise DataError(
                f"The event is {y[strays[0]]:g} in row {table.row_number(strays[0])}, where {self.event} marks an "
                f"event and {self.event - 1} a censored row. Say which is the event, as in Surv(time, status == 2)."
            )
        if times[1:] and (empty := np.flatnonzero(nudged(times[0]) >= times[1])).size:
            start, stop = (time.name for time in self.times)
            raise DataError(f"In row {table.row_number(empty[0])}, {stop} is not after {start}. Correct or remove it.")
        return np.asarray(happened)

    def _events(self, frame: Frame) -> Matrix:
        """Their times and any strata."""
        happened = self._happened(frame.table, frame.y, frame.columns[-len(self.times) :])
        own = frame.columns[-1], self.strata_of(frame.columns)
        return np.array([x.compress(happened) for x in own if x is not None])

    def _timeline(self, frame: Frame, parts: list[Matrix]) -> Timeline:
        reserve("event times", 200 * sum(part.shape[1] for part in parts))
        if not (events := np.hstack(parts)).size:
            raise DataError(f"{subject_of(frame.response.node)} marks no event, so there is no hazard to fit.")
        if self.strata is None:
            return Timeline.of(events[0], None, 1)
        return Timeline.of(events[0], events[1], len(frame.variables[self.strata].levels))

    def _cells(self, timeline: Timeline, y: Vector, columns: Sequence[Vector]) -> tuple[Vector, list[Vector]]:
        first, strata = len(columns) - len(self.times), self.strata_of(columns)
        events = y if self.event == 1 else read_only(y - 1)
        return events, [*columns[:first], *(timeline.cells(times, strata) for times in columns[first:])]


class Located(NamedTuple):
    """Rows whose response is 0 or 1, and whose times have become cells."""

    follow_up: FollowUp
    timeline: Timeline
    rows: TrainingRows
    frame: Frame | None
    """The same rows, if they are in memory."""
    events: Matrix
    """For each cell, their number and their weight."""

    @classmethod
    def of(cls, follow_up: FollowUp, timeline: Timeline, rows: TrainingRows, frame: Frame | None) -> "Located":
        [events] = rows.total(BandedBasis([()]), partial(_count_events, len(timeline)))
        return cls(follow_up, timeline, rows, frame, events)

    @property
    def spells(self) -> Spells:
        assert self.frame is not None
        stops = self.frame.columns[-1]
        starts = self.frame.columns[-2] if self.follow_up.times[1:] else stops[:0]
        return Spells(self.timeline, starts, stops, self.frame.y, self.frame.weights_or_ones)

    def rows_of(self, sample: Frame) -> TrainingRows:
        """Some of the rows, in the cells of all."""
        return ChangedRows(FrameRows(sample), partial(_in_cells, self.follow_up, self.timeline))

    def likelihood(self, design: Design, start: Vector) -> PartialLikelihood:
        has_starts, is_efron = len(self.follow_up.times) > 1, self.follow_up.ties == "efron"
        kind: type[PartialLikelihood] = PartialLikelihood if design.head is design else FrailtyLikelihood
        return kind(design, self.rows, self.timeline, self.events, has_starts, is_efron, start)


def _events_in(follow_up: FollowUp, read: "partial[Frame]", table: Table) -> Matrix:
    """Each once, so that a stream with few distinct times takes little room."""
    events = follow_up._events(read(table))
    events = events[:, np.lexsort(events)]
    return events[:, np.diff(events, prepend=-np.inf).any(axis=0)]


def _in_cells(follow_up: FollowUp, timeline: Timeline, chunk: Chunk) -> Chunk:
    y, columns = follow_up._cells(timeline, chunk.y, chunk.columns)
    return chunk._replace(y=y, columns=columns)


def _count_events(cells: int, chunks: Iterable[Chunk]) -> tuple[Matrix]:
    events = np.zeros((cells, 2))
    for chunk in chunks:
        add_events(chunk.columns[-1], chunk.y, chunk.weights, events)
    return (events,)
