"""Assigning rows to batches. A pass learns a rule that each part then applies, however the rows are split."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from hashlib import blake2b
from typing import Self

import numpy as np

from knotwork.expressions.evaluation import as_numbers
from knotwork.expressions.syntax import Node
from knotwork.frames.frame import Unusable, usable_rows
from knotwork.frames.variables import Variable
from knotwork.selection.folds import Folds
from knotwork.selection.options import Folding, FoldRule
from knotwork.selection.shuffle import scrambled, shuffled
from knotwork.support.errors import DataError, SpecError
from knotwork.support.records import Indices, Mask, Vector
from knotwork.support.run import Run
from knotwork.tables.stream import Change, Stream
from knotwork.tables.table import Table

_HOLDOUT_BATCHES = 50
_MOST_TIMES = 200_000  # in the sample that places the ends of blocks


def usable(stream: Stream, required: Sequence[Node], weights: Node | None, run: Run) -> tuple[Stream, Unusable]:
    """The rows that have all that is required and some weight."""
    names = list(dict.fromkeys(name for node in required for name in node.columns))
    unusable = sum(stream.each(partial(_count_unusable, required, weights), names, run), Unusable())
    if unusable.usable < 3:
        raise DataError(
            f"{unusable.usable} row(s) are complete in every column used, and cross-validation needs three."
        )
    if unusable.usable < unusable.rows:
        stream = stream.changed(Change(partial(_usable_rows, required, weights), names))
    return stream, unusable


def assign_folds(
    folding: Folding, seed: int, stream: Stream, names: Sequence[str], rows: int, chance: Variable | None, run: Run
) -> Folds:
    """The stream has so many `rows`, all usable. Shuffled folds get even shares of the yeses in `chance`."""
    if folding == "loo":
        if stream.table is None:
            raise SpecError("folds 'loo' needs all rows in memory, and these come in parts. Give a number of folds.")
        return Folds.by(lambda _: np.arange(rows), stream, names, rows, "loo")
    if isinstance(folding, FoldRule) and (name := folding.source) is not None:
        if folding.column is folding.group is None:
            rule, count = _by_time(folding, name, stream, rows, run)
        else:
            rule, count = _by_value(folding, name, stream, seed, run)
        if count < 2:
            raise DataError(f"Column {name!r} has the same value in every row, so it cannot make folds.")
        return Folds.by(rule, stream, names, count, "each" if folding.forward is None else "forward")
    places = _Places.of(stream, names, chance, seed, run)
    if isinstance(folding, FoldRule):
        if not 0 < (held := round(rows * (folding.holdout or 0))) < rows:
            raise DataError(f"holdout takes {held} of the {rows} rows. It must take some and leave some.")
        return Folds.by(partial(places.held_out, held), stream, names, 1 + min(held, _HOLDOUT_BATCHES), "holdout")
    if folding > rows:
        raise DataError(f"{folding} folds need as many rows, and {rows} can be used. Lower folds, or use 'loo'.")
    return Folds.by(partial(places.in_turn, folding), stream, names, folding)


def batches_of_groups(identities: Vector, sizes: Indices, count: int, seed: int) -> Indices:
    """The largest groups go first, which evens the folds out."""
    batches = np.empty(len(sizes), np.int64)
    batches[np.lexsort((scrambled(identities, seed), -sizes))] = np.arange(len(sizes)) % count
    return batches


@dataclass(frozen=True)
class _Places:
    """Each row's place in a shuffle of all rows that keeps the noes before the yeses."""

    chance: Variable | None
    seed: int
    totals: list[int]
    """Of noes and yeses."""
    before: dict[int, list[int]]
    """The same before each part, by the number of its first row."""

    @classmethod
    def of(cls, stream: Stream, names: Sequence[str], chance: Variable | None, seed: int, run: Run) -> Self:
        totals, before = [0, 0], {}
        for first, counts in filter(None, stream.each(partial(_count_strata, chance), names, run)):
            before[first], totals = totals, [total + count for total, count in zip(totals, counts, strict=True)]
        return cls(chance, seed, totals, before)

    def in_turn(self, count: int, table: Table) -> Indices:
        return self._of(table) % count

    def held_out(self, held: int, table: Table) -> Indices:
        """Evenly spaced places are held out."""
        earlier, remainder = np.divmod(self._of(table) * held, rows := sum(self.totals))
        return np.asarray((remainder + held >= rows) * (1 + earlier % _HOLDOUT_BATCHES))

    def _of(self, table: Table) -> Indices:
        places, before = np.empty(len(table), np.int64), self.before[table.row_number(0)]
        for stratum, (own, count) in enumerate(_strata(self.chance, table)):
            if count:
                ranks = np.arange(before[stratum], before[stratum] + count)
                places[own] = stratum * self.totals[0] + shuffled(ranks, self.totals[stratum], self.seed)
        return places


def _strata(chance: Variable | None, table: Table) -> list[tuple[Mask | slice, int]]:
    if chance is None:
        return [(slice(None), len(table)), (slice(0), 0)]
    is_yes = chance.read(table) >= 0.5
    return [(own, int(np.count_nonzero(own))) for own in (~is_yes, is_yes)]


def _count_strata(chance: Variable | None, table: Table) -> tuple[int, list[int]] | None:
    return (table.row_number(0), [count for _, count in _strata(chance, table)]) if len(table) else None


_Rule = tuple[Callable[[Table], Indices], int]
"""With its number of batches."""


def _by_value(rule: FoldRule, name: str, stream: Stream, seed: int, run: Run) -> _Rule:
    values, sizes = map(np.concatenate, zip(*stream.each(partial(_count_values, name), [name], run), strict=True))
    distinct, places = np.unique(values, return_inverse=True)
    batches = np.arange(len(distinct))
    if rule.group is not None:
        batches = batches_of_groups(distinct, np.bincount(places, sizes).astype(int), rule.count, seed)
    return partial(_looked_up, partial(_identities, name), distinct[1:], batches), int(batches.max()) + 1


def _by_time(rule: FoldRule, name: str, stream: Stream, rows: int, run: Run) -> _Rule:
    """Equal times stay together."""
    some = np.concatenate(list(stream.each(partial(_some_times, name, _MOST_TIMES / rows), [name], run)))
    times, sizes = np.unique(some, return_counts=True)
    blocks = (sizes.cumsum() - sizes / 2) * min(rule.count + (rule.forward is not None), len(some)) // len(some)
    starts = times[1:][np.diff(blocks) > 0]
    return partial(_looked_up, partial(_times, name), starts, np.arange(len(starts) + 1)), len(starts) + 1


def _looked_up(read: Callable[[Table], Vector], starts: Vector, batches: Indices, table: Table) -> Indices:
    values = read(table)
    if len(starts) > 50:
        return batches[np.searchsorted(starts, values, side="right")]
    places = np.zeros(len(values), np.uint8)
    for start in starts:  # for a few values, counting beats a search's mispredicted branches
        places += values >= start
    return batches.take(places)


def _count_values(name: str, table: Table) -> tuple[Vector, Indices]:
    return np.unique(_identities(name, table), return_counts=True)


def _some_times(name: str, share: float, table: Table) -> Vector:
    return _times(name, table)[table.hashed_sample(share)]


def _times(name: str, table: Table) -> Vector:
    return as_numbers(table[name], Node("name", name), table).values


def _identities(name: str, table: Table) -> Vector:
    """A number for each value, the same in every part."""
    column = table[name].text or table[name]
    if not column.levels:
        return column.values + 0.0  # -0 is 0
    return column.recode([int.from_bytes(blake2b(level.encode(), digest_size=6).digest()) for level in column.levels])


def _count_unusable(required: Sequence[Node], weights: Node | None, table: Table) -> Unusable:
    return usable_rows(required, weights, table)[2]


def _usable_rows(required: Sequence[Node], weights: Node | None, table: Table) -> Table:
    return usable_rows(required, weights, table)[0]
