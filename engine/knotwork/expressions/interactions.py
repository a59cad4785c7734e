"""`interaction(a, b)`: a level for each combination that occurs, named `a.b` as in R."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from knotwork.support.records import read_only
from knotwork.tables.column import Column

_PART = re.compile(r'"((?:[^"]|"")*)"|([^."]+)')


def interaction(categories: Sequence[Column]) -> Column:
    """The first column's levels change fastest."""
    complete = np.flatnonzero(~np.isnan(sum(each.values for each in categories)))
    firsts, codes = complete, np.zeros(len(complete), np.intp)
    for each in reversed(categories):  # renumbering at each step keeps the codes small
        _, firsts, codes = np.unique(
            codes * len(each.levels) + each.values[complete], return_index=True, return_inverse=True
        )
    parts = ([each.levels[int(code)] for code in each.values[complete[firsts]].tolist()] for each in categories)
    values = np.full(len(categories[0].values), np.nan)
    values[complete] = codes
    return Column(read_only(values), "category", tuple(map(_joined, zip(*parts, strict=True))))


def _joined(parts: Iterable[str]) -> str:
    """A part with a dot is quoted, or else (1.1, 2) and (1, 1.2) would be one level."""
    return ".".join('"' + part.replace('"', '""') + '"' if "." in part or '"' in part else part for part in parts)


def parts_of(level: str) -> list[str]:
    """The level of each column."""
    return [plain or quoted.replace('""', '"') for quoted, plain in _PART.findall(level)]
