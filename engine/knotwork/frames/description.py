"""One pass that describes a stream: a fair sample, and witnesses to whatever a sample could miss.

A witness is a row that holds a variable's least or greatest value, or the first with one of its levels. With
those among its rows, the sample has the whole table's ranges and levels, and `prepare` learns them as usual.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from knotwork.expressions.evaluation import as_numbers, evaluate, is_factor, subject_of, unordered
from knotwork.expressions.syntax import Node
from knotwork.frames.census import Census
from knotwork.frames.frame import LARGEST_SAMPLE, Frame, Unusable, prepare, usable_rows
from knotwork.frames.learning import as_response, learn
from knotwork.frames.needs import Needs, Use
from knotwork.frames.variables import refuse_infinite
from knotwork.support.errors import LimitError
from knotwork.support.records import Indices, Vector
from knotwork.support.run import Run
from knotwork.tables.stream import Stream
from knotwork.tables.table import Table

_SAMPLE_ROWS = 2 * LARGEST_SAMPLE
_MOST_LEVELS = 100_000
_FEW_VALUES = 512  # a quantity with no more has a witness for each, so that it has as many in the sample


@dataclass(frozen=True)
class Description:
    needs: Needs
    stream: Stream
    """With the kinds of its columns settled."""
    frame: Frame
    """The sample and the witnesses. Its variables and warnings are those of all rows."""
    count: int
    """Of usable rows."""
    counted: Census | None = None
    """Of all rows, if the frame is a sample."""

    @property
    def census(self) -> Census:
        return self.counted or Census.of(self.needs, self.frame.table)


@dataclass(frozen=True)
class _Seen:
    """A variable in some rows, which it names by their numbers."""

    firsts: dict[str | float, int]
    """The first row with each level, in each bin, or with each value of a quantity."""
    is_quantity: bool = False
    """If so, `firsts` is given up once it is too long."""
    least: tuple[float, int] = (math.inf, 0)
    greatest: tuple[float, int] = (math.inf, 0)
    """Negated, so that here too the first row wins a tie."""
    total: float = 0.0
    count: int = 0
    """Of the rows in which it is not missing."""
    gap: float = math.inf
    """The first row in which it is missing."""

    def followed_by(self, later: "_Seen") -> "_Seen":
        """It takes over `firsts`, since a copy for each part would cost too much where levels are many."""
        if not (self.count and later.count):
            return replace(self if self.count else later, gap=min(self.gap, later.gap))
        were_few, firsts = self.firsts and later.firsts, self.firsts
        for key, row in later.firsts.items():
            firsts.setdefault(key, row)
        if self.is_quantity and not (were_few and len(firsts) <= _FEW_VALUES):
            firsts = {}
        least, greatest = min(self.least, later.least), min(self.greatest, later.greatest)
        total, count = self.total + later.total, self.count + later.count
        return _Seen(firsts, self.is_quantity, least, greatest, total, count, min(self.gap, later.gap))

    def witnesses(self, latest: int) -> list[float]:
        """All that can lie among so many of the latest rows."""
        return [*islice(reversed(self.firsts.values()), latest), self.least[1], self.greatest[1], self.gap]


def describe_stream(needs: Needs, stream: Stream, run: Run) -> Description:
    """Rows that are in memory are their own sample."""
    if stream.table is not None:
        frame = prepare(needs, stream.table)
        return Description(needs, stream, frame, len(frame))
    description: Description | None = stream.described.get(needs)
    if description is None:
        description = _describe(needs, stream, _SAMPLE_ROWS / max(len(stream), 1), {}, run)
        stream.described.clear()
        stream.described[needs] = description
    return description


def _describe(needs: Needs, stream: Stream, share: float, cuts: dict[Use, Vector], run: Run) -> Description:
    """In the rare cases where a pass shows that it should have been made differently, it is made again."""
    uses, names, weights = list(needs.all_uses), list(needs.columns), needs.weights
    plain = {use.node.text for use in uses}  # the model also records the columns that appear only in expressions
    uses += [Use(node, "any") for name in needs.predictors if (node := Node("name", name)).text not in plain]
    tables, unusable, seen, census = [], Unusable(), list[_Seen](), None
    for table, dropped, more, own in stream.each(partial(_excerpt, needs, uses, share, cuts), names, run):
        unusable += dropped
        if own:
            census = census + own if census else own
            seen = [old.followed_by(new) for old, new in zip(seen, more, strict=True)] if seen else more
            _refuse_identifiers(uses, seen)
            tables.append(_sample_and_witnesses(table, share, seen))
    unusable.refuse_if_all(weights)
    if (settled := stream.settled(tables)) is not stream:
        return _describe(needs, settled, share, cuts, run)
    if share < min(LARGEST_SAMPLE / (count := unusable.usable), 1):
        return _describe(needs, stream, _SAMPLE_ROWS / count, cuts, run)
    frame = prepare(needs, _sample_and_witnesses(Table.joined(tables, names), share, seen))
    if not cuts and len(frame) < count and (cuts := _cuts_of_empty_bins(needs, frame)):
        return _describe(needs, stream, share, cuts, run)
    response, *variables = (
        v if v.levels else v.model_copy(update={"mean": min(max(own.total / own.count, v.low), v.high)})
        for v, own in zip((frame.response, *frame.variables), seen, strict=False)
    )
    frame = replace(frame, response=response, variables=tuple(variables), warnings=unusable.warnings)
    return Description(needs, stream, frame, count, census)


def _cuts_of_empty_bins(needs: Needs, frame: Frame) -> dict[Use, Vector]:
    """A bin that the sample misses may still hold rows."""
    cuts: dict[Use, list[float]] = defaultdict(list)
    for use, bins in needs.bins:
        variable, x = frame.variables[needs.places[use]], frame.columns[needs.places[use]]
        if not np.bincount(np.searchsorted(own := variable.places(bins), x, side="right")).all():
            cuts[use] += own.tolist()
    return {use: np.unique(each) for use, each in cuts.items()}


def _excerpt(
    needs: Needs, uses: list[Use], share: float, cuts: Mapping[Use, Vector], table: Table
) -> tuple[Table, Unusable, list[_Seen], Census | None]:
    table, _, unusable = usable_rows(needs.required, needs.weights, table)
    if not needs.takes_labels:
        as_response(evaluate(needs.response, table), needs, table)
    seen = [_see(use, table, cuts.get(use)) for use in uses] if len(table) else []
    return _sample_and_witnesses(table, share, seen), unusable, seen, Census.of(needs, table) if seen else None


def _see(use: Use, table: Table, cuts: Vector | None) -> _Seen:
    column, numbers = evaluate(unordered(use.node), table), table.row_numbers()  # a part may lack a listed level
    if (missing := np.isnan(column.values)).any():
        seen = _Seen({}) if missing.all() else _see(use, table.take(np.flatnonzero(~missing)), cuts)
        return replace(seen, gap=numbers[missing.argmax()])
    if use.role not in ("any", "random"):
        column = as_numbers(column, use.node, table)
    elif use.role == "random" or is_factor(use.node) or column.kind == "category":
        refuse_infinite(use.node, column.values, table)
        column = column.as_category()
        if len(firsts := _firsts(column.values, numbers)) > _MOST_LEVELS and use.role != "random":
            learn(use, table)  # it says so if these are numbers with a typo
        return _Seen({column.levels[int(code)]: row for code, row in firsts.items()}, count=len(numbers))
    x, low, high = column.values, column.values.argmin(), column.values.argmax()
    if cuts is not None:
        firsts = _firsts(np.searchsorted(cuts, x, side="right").astype(float), numbers)
    else:
        are_few = all(len(np.unique(each)) <= _FEW_VALUES for each in (x[: 4 * _FEW_VALUES], x))
        firsts = _firsts(x, numbers) if are_few else {}
    return _Seen(firsts, cuts is None, (x[low], numbers[low]), (-x[high], numbers[high]), float(x.sum()), len(x))


def _firsts(values: Vector, numbers: Indices) -> dict[Any, int]:
    distinct = np.unique(values)
    firsts = np.full(len(distinct), numbers[-1])
    np.minimum.at(firsts, np.searchsorted(distinct, values), numbers)
    return dict(zip(distinct.tolist(), firsts.tolist(), strict=True))


def _sample_and_witnesses(table: Table, share: float, seen: list[_Seen]) -> Table:
    """A table that pickles, and holds on to nothing of the other rows."""
    numbers = table.row_numbers()
    kept = np.isin(numbers, [row for each in seen for row in each.witnesses(len(table))])
    kept[table.hashed_sample(share)] = True
    columns = {name: table[name].take(kept).without_unused_levels() for name in table.names}
    return Table(table.names, int(kept.sum()), columns.__getitem__, numbers[kept])


def _refuse_identifiers(uses: list[Use], seen: list[_Seen]) -> None:
    """Groups may be as many as the rows."""
    groups = {name for use in uses if use.role == "random" for name in use.node.columns}
    for use, own in zip(uses, seen, strict=True):
        if len(own.firsts) > _MOST_LEVELS and not groups.issuperset(use.node.columns):
            raise LimitError(
                f"{subject_of(use.node)} has more than {_MOST_LEVELS:,} levels, the limit. "
                "Is a column of identifiers being read as a category?"
            )
