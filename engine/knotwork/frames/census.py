"""What a model records of its training rows as a whole: their fingerprint, and the share of each level."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from knotwork.expressions.evaluation import evaluate, is_factor, unordered
from knotwork.frames.frame import weights_in
from knotwork.frames.needs import Needs, Use
from knotwork.frames.variables import MISSING_LEVEL, Variable
from knotwork.support.parallel import kernel, thread_map
from knotwork.support.records import Vector, read_only
from knotwork.tables.column import parse_number
from knotwork.tables.table import Table

_Hashes = NDArray[np.uint64]
_BLOCK = 50_000  # rows, whose hashes stay in cache


@dataclass(frozen=True)
class Census:
    """Of some usable rows. Those of a table's parts add up, in any order."""

    hashes: int
    """The sum of the rows' hashes."""
    weights: Sequence[Counter[str]]
    """Of each use's levels. A random effect needs none."""

    @classmethod
    def of(cls, needs: Needs, table: Table) -> "Census":
        return cls(_sum_of_hashes(table, sorted(needs.columns)), [_weigh(use, needs, table) for use in needs.uses])

    def __add__(self, other: "Census") -> "Census":
        return Census(self.hashes + other.hashes, [a + b for a, b in zip(self.weights, other.weights, strict=True)])

    @property
    def fingerprint(self) -> str:
        return f"{self.hashes % 2**64:016x}"

    def shares(self, variables: Sequence[Variable]) -> tuple[tuple[float, ...], ...]:
        shares = []
        for variable, weights in zip(variables, self.weights, strict=True):
            total = weights.total()
            shares.append(() if variable.role == "random" else tuple(weights[each] / total for each in variable.levels))
        return tuple(shares)


def _weigh(use: Use, needs: Needs, table: Table) -> Counter[str]:
    if use.role != "any":
        return Counter()
    column = evaluate(unordered(use.node), table)
    if not (is_factor(use.node) or column.kind in ("category", "boolean") or column.is_empty):
        return Counter()
    weights = None if needs.weights is None else weights_in(table, needs.weights)
    count = len((column := column.as_category()).levels)
    *totals, gaps = np.bincount(np.fmin(column.values, count).astype(np.intp), weights, count + 1).tolist()
    return Counter({MISSING_LEVEL: gaps}) + Counter(dict(zip(column.levels, totals, strict=True)))


def _sum_of_hashes(table: Table, names: Sequence[str]) -> int:
    columns = [
        (read_only(table[name].values), np.array(list(map(_value_of, table[name].levels)), float), _number_for(name))
        for name in names
    ]

    def total(start: int) -> int:
        hashes = np.zeros(min(_BLOCK, len(table) - start), np.uint64)
        for values, labels, salt in columns:
            _mix_in(hashes, values[start : start + _BLOCK], labels, np.uint64(salt))
        return int(hashes.sum())

    return sum(thread_map(total, range(0, len(table), _BLOCK)))


def _value_of(level: str) -> float:
    """One format holds as text what another holds as a number."""
    return _number_for(level) if (number := parse_number(level)) is None else number + 0.0


def _number_for(text: str) -> int:
    """A hash that a float holds exactly."""
    return int.from_bytes(blake2b(text.encode(errors="surrogatepass"), digest_size=6).digest())


@kernel
def _mix_in(hashes: _Hashes, values: Vector, labels: Vector, salt: np.uint64) -> None:
    """One more column into each row's hash, by the finaliser of SplitMix64 (Steele, Lea and Flood 2014)."""
    for row in range(len(values)):
        value = values[row] + 0.0  # which makes -0 into 0
        value = np.nan if np.isnan(value) else labels[int(value)] if len(labels) else value  # NaN has many forms
        mixed = (hashes[row] + salt) ^ np.float64(value).view(np.uint64)
        mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        hashes[row] = mixed ^ (mixed >> np.uint64(31))
