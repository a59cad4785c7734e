"""Training rows, ready to fit: variables computed, unusable rows dropped, levels and ranges learned."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from knotwork.data import Column, Kind, Table, parse_number
from knotwork.dates import parse_days
from knotwork.errors import DataError
from knotwork.formula.expressions import as_numbers, evaluate
from knotwork.formula.syntax import Node
from knotwork.formula.terms import Formula, Use
from knotwork.parallel import kernel, thread_map
from knotwork.records import Indices, Matrix, Notice, Vector, read_only
from knotwork.variables import LARGEST, Variable, refuse_infinite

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
    recurrences: Mapping[int, Matrix] = field(default_factory=dict)
    """Where the frame is a sample: by variable, the polynomials that are orthonormal on all rows."""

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
        places = ", ".join(map(repr, sorted(self.gaps)))
        message = f"Dropped {self.incomplete} of {self.rows} rows for missing values in {places}."
        return (Notice(code="rows_dropped", message=message),)

    def refuse_if_all(self, weights: str | None) -> None:
        if self.rows == 0:
            raise DataError("The table has no rows.")
        if self.usable == 0:
            reasons = [f"misses {name!r}" for name in self.gaps]
            reasons += [f"has {weights!r} of zero"] * (self.incomplete < self.rows)
            raise DataError(f"No row can be used: each {' or '.join(reasons)}.")


def prepare(formula: Formula, weights: str | None, table: Table, labels_allowed: bool = False) -> Frame:
    """`labels_allowed` lets the response be two labels, of which the second in sorted order counts as 1."""
    uses = uses_of(formula, weights, labels_allowed)
    kept, unusable = usable_rows(dict.fromkeys(name for use in uses for name in use.node.columns), weights, table)
    unusable.refuse_if_all(weights)
    if kept is not None:
        table = table.take(kept)
    if len(table) >= _WORTH_THREADS:
        learned = thread_map(lambda use: learn(use, table), uses)
    else:
        learned = [learn(use, table) for use in uses]
    weight_values = None if weights is None else learned.pop()[1]
    (response, y), *others = learned
    if response.kind == "boolean":  # 1 means true even where only one of the two occurs
        response, y = learn(Use(formula.response, "number"), table)
    variables, columns = tuple(v for v, _ in others), tuple(values for _, values in others)
    return Frame(response, y, variables, columns, weight_values, table, kept, unusable.warnings)


def learn(use: Use, table: Table) -> tuple[Variable, Vector]:
    """Describe a variable in rows that have no missing inputs, and compute it."""
    column = evaluate(use.node, table)
    kind: Kind = column.kind
    if use.role not in ("any", "random") or (use.role == "any" and _has_stray_words(use.node, column)):
        column = as_numbers(column, use.node, table, may_be_category=use.role == "any")
        kind = column.kind
    elif use.role == "random" or kind in ("category", "boolean"):
        refuse_infinite(use.node, column.values, table)
        column = column.as_category().without_unused_levels()
    low, high, total = _extent(column.values)
    if not -LARGEST <= low <= high <= LARGEST:
        refuse_infinite(use.node, column.values, table)
    variable = Variable(
        expression=use.node.text,
        role=use.role,
        kind=kind,
        low=low,
        high=high,
        mean=min(max(total / len(table), low), high),
        levels=column.levels,
    )
    return variable, column.values


def uses_of(formula: Formula, weights: str | None, labels_allowed: bool) -> list[Use]:
    """The response, the formula's variables, and any weights."""
    uses = [Use(formula.response, "any" if labels_allowed else "number"), *formula.uses]
    return uses if weights is None else [*uses, Use(Node("name", weights), "number")]


def usable_rows(names: Iterable[str], weights: str | None, table: Table) -> tuple[Indices | None, Unusable]:
    """The rows that have all these columns and some weight. None if all do."""
    with np.errstate(all="ignore"):  # a sum is the quickest way to rule out NaN
        gaps = {name: np.isnan(table[name].values) for name in names if math.isnan(table[name].values.sum())}
    gaps = {name: missing for name, missing in gaps.items() if missing.any()}
    dropped = list(gaps.values())
    incomplete = int(np.logical_or.reduce(dropped).sum()) if gaps else 0
    if weights is not None:
        values = checked_weights(table, weights)
        if not values.all():
            dropped.append(values == 0)
    kept = np.flatnonzero(~np.logical_or.reduce(dropped)) if dropped else None
    return kept, Unusable(len(table), len(table if kept is None else kept), incomplete, tuple(gaps))


def weights_in(table: Table, name: str) -> Vector:
    return as_numbers(table[name], Node("name", name), table).values


def checked_weights(table: Table, name: str) -> Vector:
    weights = weights_in(table, name)
    if (negative := np.flatnonzero(weights < 0)).size:
        raise DataError(f"Column {name!r} is a negative weight in row {table.row_number(negative[0])}.")
    return weights


def _has_stray_words(node: Node, column: Column) -> bool:
    """Whether a text column is really numbers or dates with a few typos, and so no category."""
    if column.kind != "category" or node.kind != "name":
        return False
    readable = [parse_number(level) is not None or parse_days(level) is not None for level in column.levels]
    if all(readable) or not any(readable):
        return False
    share = column.recode(readable).mean()
    return bool(1 > share >= 0.9 or (1 > share > 0.5 and sum(readable) >= 5))


@kernel
def _extent(values: Vector) -> tuple[float, float, float]:
    low, high, total = np.inf, -np.inf, 0.0
    for value in values:
        low = value if value < low else low
        high = value if value > high else high
        total += value
    return low, high, total
