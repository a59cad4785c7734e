"""Training rows, ready to fit: variables computed, unusable rows dropped, levels and ranges learned."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knotwork.data import Column, Kind, Table, parse_number
from knotwork.dates import parse_days
from knotwork.errors import DataError
from knotwork.formula.expressions import as_numbers, describe, evaluate
from knotwork.formula.syntax import Node
from knotwork.formula.terms import Formula, Use
from knotwork.parallel import kernel, thread_map
from knotwork.records import Indices, Notice, Vector, read_only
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

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def weights_or_ones(self) -> Vector:
        return read_only(np.ones(len(self))) if self.weights is None else self.weights


def prepare(formula: Formula, weights: str | None, table: Table, labels_allowed: bool = False) -> Frame:
    """`labels_allowed` lets the response be two labels, of which the second in sorted order counts as 1."""
    if len(table) == 0:
        raise DataError("The table has no rows.")
    uses = [Use(formula.response, "any" if labels_allowed else "number"), *formula.uses]
    if weights is not None:
        uses.append(Use(Node("name", weights), "number"))
    kept, warnings = _usable_rows(uses, weights, table)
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
    return Frame(response, y, variables, columns, weight_values, table, kept, warnings)


def learn(use: Use, table: Table) -> tuple[Variable, Vector]:
    """Describe a variable in rows that have no missing inputs, and compute it."""
    column = evaluate(use.node, table)
    kind: Kind = column.kind
    if use.role not in ("any", "random") or (use.role == "any" and _has_stray_words(use.node, column)):
        column = as_numbers(column, use.node, table)
        kind = column.kind
    elif use.role == "random" or kind in ("category", "boolean"):
        refuse_infinite(use.node, column.values, table)
        column = _without_unused_levels(column.as_category())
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


def _usable_rows(uses: list[Use], weights: str | None, table: Table) -> tuple[Indices | None, tuple[Notice, ...]]:
    names = dict.fromkeys(name for use in uses for name in use.node.columns)
    with np.errstate(all="ignore"):  # a sum is the quickest way to rule out NaN
        gaps = {name: np.isnan(table[name].values) for name in names if math.isnan(table[name].values.sum())}
    gaps = {name: missing for name, missing in gaps.items() if missing.any()}
    dropped = list(gaps.values())
    warnings: tuple[Notice, ...] = ()
    if gaps:
        count, places = int(np.logical_or.reduce(dropped).sum()), ", ".join(map(repr, gaps))
        message = f"Dropped {count} of {len(table)} rows for missing values in {places}."
        warnings = (Notice(code="rows_dropped", message=message),)
    if weights is not None:
        values = as_numbers(table[weights], uses[-1].node, table).values
        if (negative := np.flatnonzero(values < 0)).size:
            raise DataError(f"{describe(uses[-1].node)} is a negative weight in row {table.row_number(negative[0])}.")
        if not values.all():
            dropped.append(values == 0)
    if not dropped:
        return None, warnings
    kept = np.flatnonzero(~np.logical_or.reduce(dropped))
    if kept.size == 0:
        reasons = [f"misses {name!r}" for name in gaps] + [f"has {weights!r} of zero"] * (len(dropped) > len(gaps))
        raise DataError(f"No row can be used: each {' or '.join(reasons)}.")
    return kept, warnings


def _has_stray_words(node: Node, column: Column) -> bool:
    """Whether a text column is really numbers or dates with a few typos, and so no category."""
    if column.kind != "category" or node.kind != "name":
        return False
    readable = [parse_number(level) is not None or parse_days(level) is not None for level in column.levels]
    if all(readable) or not any(readable):
        return False
    share = column.recode(readable).mean()
    return bool(1 > share >= 0.9 or (1 > share > 0.5 and sum(readable) >= 5))


def _without_unused_levels(column: Column) -> Column:
    used = np.bincount(column.values.astype(np.intp), minlength=len(column.levels)) > 0
    if used.all():
        return column
    levels = tuple(level for level, is_used in zip(column.levels, used, strict=True) if is_used)
    return Column(column.recode((np.cumsum(used) - 1).tolist()), "category", levels)


@kernel
def _extent(values: Vector) -> tuple[float, float, float]:
    low, high, total = np.inf, -np.inf, 0.0
    for value in values:
        low = value if value < low else low
        high = value if value > high else high
        total += value
    return low, high, total
