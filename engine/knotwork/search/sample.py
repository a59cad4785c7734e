"""The rows that the search sees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from knotwork.expressions.syntax import Node
from knotwork.frames.frame import usable_rows
from knotwork.methods.results import LeftOut
from knotwork.search.features import Feature, read_features
from knotwork.search.wild import capped
from knotwork.specs.base import needs_of
from knotwork.specs.methods import AutoSpec
from knotwork.support.errors import DataError
from knotwork.support.records import Indices, Notice
from knotwork.support.run import Run
from knotwork.tables.column import Column
from knotwork.tables.stream import Stream
from knotwork.tables.table import Table
from knotwork.terms.shrunk import SAMPLE_ROWS

MOST_CLASSES = 30
_RARE = 0.2


@dataclass(frozen=True)
class Sample:
    table: Table
    """Usable rows only."""
    response: Column
    """Also with the extremes and the rare labels of all other rows, which the family must allow."""
    left_side: Node
    """Of the formula: the response, with any wild values capped."""
    features: list[Feature]
    left_out: list[LeftOut]
    warnings: tuple[Notice, ...]


def read_sample(spec: AutoSpec, stream: Stream, run: Run) -> Sample:
    needs, share = needs_of(spec), min(SAMPLE_ROWS / max(len(stream), 1), 1)
    taken = (spec.y, spec.weights, spec.exposure)
    names = spec.predictors or [name for name in stream.names if isinstance(name, str) and name not in taken]
    columns = list(dict.fromkeys([*needs.columns, *names]))

    def sampled(excerpt: Callable[[Table], Indices], columns: Sequence[str] = columns) -> Table:
        if not (parts := list(stream.each(partial(_taken, excerpt), columns, run))):
            raise DataError("The table has no rows.")
        table, _, unusable = usable_rows(needs.required, needs.weights, Table.joined(parts, columns))
        unusable.refuse_if_all(needs.weights)
        return table

    table = sampled(partial(_evenly, share))
    own = list(dict.fromkeys(name for name in taken if name is not None))
    whole = (sampled(partial(_with_extremes, share, spec.y), own) if share < 1 else table)[spec.y]
    if share < 1 and spec.family in (None, "binomial") and spec.exposure is None and len(np.unique(whole.values)) <= 2:
        # Taking more of a rare event moves only the intercept of a logistic model (Prentice and Pyke 1979).
        labels = table[spec.y].as_category()
        counts = np.bincount(labels.values.astype(np.intp))
        if (rare := (len(table) - counts.max() + 1) / len(table)) < _RARE:
            table = sampled(partial(_with_events, share, share * _RARE / rare, spec.y, labels.levels[counts.argmax()]))
    features, left_out = read_features(table, names, share)
    left_side, warnings = capped(spec, table, whole, features)
    return Sample(table, whole, left_side, features, left_out, warnings)


def _taken(excerpt: Callable[[Table], Indices], table: Table) -> Table:
    return table.take(excerpt(table)).select(table.names)


def _evenly(share: float, table: Table) -> Indices:
    return np.arange(len(table)) if share >= 1 else table.hashed_sample(share)


def _with_extremes(share: float, y: str, table: Table) -> Indices:
    present = np.flatnonzero(~np.isnan(table[y].values))
    firsts = present[np.unique(table[y].values[present], return_index=True)[1]]
    return np.union1d(_evenly(share, table), np.append(firsts[:MOST_CLASSES], firsts[-MOST_CLASSES:]))


def _with_events(share: float, of_events: float, y: str, usual: str, table: Table) -> Indices:
    rows, response = _evenly(of_events, table), table[y].as_category()
    is_event = response.recode([level != usual for level in response.levels]) == 1
    return np.union1d(_evenly(share, table), rows[is_event[rows]])
