"""Training rows, ready to fit: variables computed, unusable rows dropped, levels and ranges learned."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from knotwork.expressions.evaluation import as_numbers, evaluate, subject_of
from knotwork.expressions.syntax import Node
from knotwork.frames.history import step_of, with_history
from knotwork.frames.learning import learn, learn_and_fill, learn_response
from knotwork.frames.needs import Needs, Use, described
from knotwork.frames.variables import Variable, step_in
from knotwork.support.errors import DataError
from knotwork.support.parallel import thread_map
from knotwork.support.records import Indices, Notice, Vector, read_only
from knotwork.support.supervision import reserve
from knotwork.tables.table import Table

LARGEST_SAMPLE = 100_000
"""The most rows that `thinned` may be asked for. A stream's sample holds at least these."""
_WORTH_THREADS = 200_000  # rows


@dataclass(frozen=True)
class Frame:
    """Every array is read-only, contiguous, finite and of the same length."""

    response: Variable
    y: Vector
    variables: tuple[Variable, ...]
    """One for each of the formula's uses."""
    columns: tuple[Vector, ...]
    """The variables' values."""
    weights: Vector | None
    """All positive. None if the spec has none."""
    table: Table
    """The rows that were kept."""
    kept: Indices | None = None
    """Their places in the table given; None if all were."""
    warnings: tuple[Notice, ...] = ()
    source: Table | None = None
    """Where there are lags, the table given. A row that was dropped may still be the history of others."""

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Indices) -> "Frame":
        """Some of the rows. The variables still describe all of them."""
        return replace(
            self,
            y=read_only(self.y[rows]),
            columns=tuple(read_only(x[rows]) for x in self.columns),
            weights=None if self.weights is None else read_only(self.weights[rows]),
            table=self.table.take(rows),
            kept=rows if self.kept is None else self.kept[rows],
        )

    @cached_property
    def weights_or_ones(self) -> Vector:
        return read_only(np.ones(len(self))) if self.weights is None else self.weights

    @property
    def offsets(self) -> list[Vector]:
        return [x for x, variable in zip(self.columns, self.variables, strict=True) if variable.role == "offset"]


@dataclass(frozen=True)
class Unusable:
    """How many of some rows cannot be used, and why. Those of a table's parts add up."""

    rows: int = 0
    usable: int = 0
    incomplete: int = 0
    gaps: tuple[str, ...] = ()
    """The columns with missing values."""

    def __add__(self, other: "Unusable") -> "Unusable":
        gaps = tuple(dict.fromkeys(self.gaps + other.gaps))
        return Unusable(self.rows + other.rows, self.usable + other.usable, self.incomplete + other.incomplete, gaps)

    @property
    def warnings(self) -> tuple[Notice, ...]:
        if not self.gaps:
            return ()
        places = ", ".join(sorted(self._places))
        message = f"Dropped {self.incomplete} of {self.rows} rows for missing values in {places}."
        return (Notice(code="rows_dropped", message=message),)

    def refuse_if_all(self, weights: Node | None) -> None:
        if self.rows == 0:
            raise DataError("The table has no rows.")
        if self.usable == 0:
            reasons = [f"misses {place}" for place in self._places]
            if weights and self.incomplete < self.rows:
                reasons.append(f"has {weights.name!r} of zero")
            raise DataError(f"No row can be used: each {' or '.join(reasons)}.")

    @property
    def _places(self) -> list[str]:
        return list(dict.fromkeys(map(described, self.gaps)))


def prepare(needs: Needs, table: Table) -> Frame:
    source = with_history(needs, table)
    table, kept, unusable = usable_rows(needs.required, needs.weights, source)
    unusable.refuse_if_all(needs.weights)
    uses = needs.all_uses
    reserve("fit", 8 * len(table) * (2 * len(uses) + 2))

    def learn_each(use: Use) -> tuple[Variable, Vector]:
        if use is uses[0]:
            return learn_response(needs, table)
        return learn_and_fill(use, table) if needs.is_filled(use) else learn(use, table)

    learned = thread_map(learn_each, uses) if len(table) >= _WORTH_THREADS else list(map(learn_each, uses))
    weights = None if needs.weights is None else learned.pop()[1]
    (response, y), *others = learned
    variables, columns = tuple(v for v, _ in others), tuple(values for _, values in others)
    frame = Frame(response, y, variables, columns, weights, table, kept, unusable.warnings)
    if not needs.history:
        return frame
    step = {"step": step_of(needs, source)}
    return replace(frame, variables=tuple(v.model_copy(update=step) if v.lag else v for v in variables), source=source)


def read_frame(needs: Needs, response: Variable, variables: tuple[Variable, ...], table: Table) -> Frame:
    """The usable rows, read by variables that are already learned."""
    table, kept, _ = usable_rows(needs.required, needs.weights, with_history(needs, table, step_in(variables)))
    weights = None if needs.weights is None else weights_in(table, needs.weights)
    return Frame(
        response, response.read(table), variables, tuple(v.read(table) for v in variables), weights, table, kept
    )


def usable_rows(required: Iterable[Node], weights: Node | None, table: Table) -> tuple[Table, Indices | None, Unusable]:
    """The rows that have all that is required and some weight, and their places: None if all rows do."""
    with np.errstate(all="ignore"):  # a sum is the quickest way to rule out NaN
        gaps = {node.name: np.isnan(x) for node in required if math.isnan((x := evaluate(node, table).values).sum())}
    gaps = {name: missing for name, missing in gaps.items() if missing.any()}
    kept, rows = None, table
    if gaps:
        kept = np.flatnonzero(~np.logical_or.reduce(list(gaps.values())))
        rows = table.take(kept).reread()
    incomplete = len(table) - len(rows)
    if weights is not None and not (values := checked_weights(rows, weights)).all():
        weighed = np.flatnonzero(values)
        kept, rows = weighed if kept is None else kept[weighed], rows.take(weighed).reread()
    return rows, kept, Unusable(len(table), len(rows), incomplete, tuple(gaps))


def weights_in(table: Table, node: Node) -> Vector:
    return as_numbers(evaluate(node, table), node, table).values


def checked_weights(table: Table, node: Node) -> Vector:
    for part in _nonnegative_parts(node):
        if (negative := np.flatnonzero(weights_in(table, part) < 0)).size:
            what = "weight" if part is node else "count or weight"
            raise DataError(f"{subject_of(part)} is a negative {what} in row {table.row_number(negative[0])}.")
    return weights_in(table, node)


def _nonnegative_parts(weights: Node) -> list[Node]:
    """Weights are a column, the (successes + failures) of cbind(), or the product of the two."""
    factors = weights.args if weights.kind == "*" else [weights]
    return [part for each in factors for part in (each.args[0].args if each.kind == "(" else [each])]


def thinned(frame: Frame, count: int, rows: int) -> Frame:
    """About `count` of the `rows` training rows, which the frame holds or is a sample of."""
    return frame if count >= rows else frame.take(frame.table.hashed_sample(count / rows))


def some_of(rows: int, most: int) -> Indices:
    """All rows, or a seeded sample, in order."""
    return np.arange(rows) if rows <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def sampled(frame: Frame, most: int) -> Frame:
    return frame if len(frame) <= most else frame.take(some_of(len(frame), most))
