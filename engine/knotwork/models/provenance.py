"""What a model records of its training rows as a whole: their fingerprint, and the share of each level."""

from collections.abc import Mapping, Sequence
from functools import partial, reduce
from hashlib import blake2b
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from knotwork.frames.frame import usable_rows, weights_in
from knotwork.frames.needs import Needs
from knotwork.frames.variables import Variable
from knotwork.methods.results import Input
from knotwork.support.parallel import kernel, thread_map
from knotwork.support.records import Record, Vector, read_only
from knotwork.support.run import Run
from knotwork.tables.column import Kind
from knotwork.tables.stream import Stream
from knotwork.tables.table import Table

Tags = Annotated[
    dict[Annotated[str, Field(min_length=1, max_length=100)], Annotated[str, Field(max_length=1000)]],
    Field(max_length=50),
]
LevelShares = tuple[tuple[Annotated[float, Field(ge=0, le=1)], ...], ...]
_Hashes = NDArray[np.uint64]
_BLOCK = 50_000  # rows, whose hashes stay in cache


class Provenance(Record):
    """Where a model came from."""

    fingerprint: Annotated[str, Field(pattern="^[0-9a-f]{16}$")] | None = None
    """Of the used columns in the used rows. Their order and their file's format make no difference."""
    file: Annotated[str, Field(max_length=255)] | None = None
    """The name of the file or folder that held the rows."""
    tags: Tags = Field(default_factory=dict)
    """The caller's own labels."""


def survey(
    needs: Needs, inputs: Sequence[Input], variables: Sequence[Variable], stream: Stream, run: Run
) -> tuple[str, LevelShares]:
    """In one pass, the fingerprint, and each variable's levels' shares of the weight. A random effect needs none."""
    kinds = {each.name: each.type for each in inputs if each.type in ("category", "number")}
    hashes, weights = zip(*stream.each(partial(_sums, needs, kinds, variables), needs.columns, run), strict=True)
    totals = (reduce(np.add, parts) for parts in zip(*weights, strict=True))
    shares = tuple(tuple((each / each.sum()).tolist()) if len(each) else () for each in totals)
    return f"{sum(hashes) % 2**64:016x}", shares


def _sums(
    needs: Needs, kinds: Mapping[str, Kind], variables: Sequence[Variable], table: Table
) -> tuple[int, list[Any]]:
    """The fingerprint is a sum of the rows' hashes, so parts add up in any order."""
    table = usable_rows(needs.required, needs.weights, table)[0]
    columns = {name: table[name].read_as(kinds.get(name)) for name in sorted(needs.columns)}
    coded = [
        (read_only(column.values), np.array(list(map(_number_for, column.levels)), float), np.uint64(_number_for(name)))
        for name, column in columns.items()
    ]

    def total(part: slice) -> int:
        hashes = np.zeros(part.stop - part.start, np.uint64)
        for values, labels, salt in coded:
            _mix_in(hashes, values[part], labels, salt)
        return int(hashes.sum())

    parts = [slice(start, min(start + _BLOCK, len(table))) for start in range(0, len(table), _BLOCK)]
    weights = None if needs.weights is None else weights_in(table, needs.weights)
    return sum(thread_map(total, parts)), [
        np.bincount(v.read(table).astype(np.intp), weights, len(v.levels))
        if v.levels and v.role != "random"
        else np.empty(0)
        for v in variables
    ]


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
