"""A few wild values of the response, such as 99999, which would drown every effect unless they were capped."""

import numpy as np

from knotwork.expressions.syntax import Node
from knotwork.frames.variables import Variable
from knotwork.models.model import Model
from knotwork.search.features import Feature
from knotwork.search.screening import explained
from knotwork.specs.methods import AutoSpec
from knotwork.support.records import Mask, Notice, Vector
from knotwork.tables.column import Column, label
from knotwork.tables.table import Table
from knotwork.terms.shrunk import tamed

_MOST_WILD = 0.05  # of the rows
_TAIL = 25  # rows; a sample is given more of each extreme than these
_SURPRISE = 1e-3
_FEWEST_IN_A_PATTERN = 3  # rows
_PATTERN = 0.25  # the share of the variance in being wild that a column must explain


def capped(spec: AutoSpec, table: Table, whole: Column, features: list[Feature]) -> tuple[Node, tuple[Notice, ...]]:
    """The column's name or a call such as `pmin(y, 250)`, and any warning. `whole` has the extremes `table` missed."""
    node, family, warnings = Node("name", spec.y), spec.distribution, tuple[Notice, ...]()
    is_quantity = whole.kind == "number" and spec.event is None and not (family.is_chance or family.has_classes)
    if not is_quantity or np.isinf(whole.values).any() or family.unsupported(whole.values).any():
        return node, warnings  # the fit refuses what it cannot take, in the user's own words
    y, tame = table[spec.y].values, tamed(whole.values)
    for function, outward, edge in ("pmax", -1, tame.min()), ("pmin", 1, tame.max()):
        is_wild, is_beyond = (outward * each > outward * edge for each in (y, whole.values))
        if not is_beyond.any() or is_wild.mean() > _MOST_WILD or _has_a_reason(is_wild, spec, table, features):
            continue
        if _chance_of_the_gap(outward * whole.values, is_beyond) < _SURPRISE:
            node = Node("call", function, (node, Node("number", label(float(edge), "number"))))
        warnings = (_told(spec.y, node),)
    return node, warnings


def uncapped(model: Model, spec: AutoSpec) -> Model:
    """For scoring. Held-out rows count as they are, or else a cap would flatter the model beside its rivals."""
    response = Variable.model_validate(model.response.model_dump() | {"expression": Node("name", spec.y).text})
    return model.model_copy(update={"response": response})


def _told(y: str, left_side: Node) -> Notice:
    outcome = "A heavy tail could give them, so they were kept, and may hide effects. If they are errors, remove them."
    if left_side.kind == "call":
        outcome = (
            f"They would drown every effect, so the model is of {left_side.text}. "
            "If they are real, put the column back in the formula."
        )
    message = f"Column {y!r} has a few values ten times as far out as all the rest. {outcome}"
    return Notice(code="wild_response", message=message)


def _chance_of_the_gap(y: Vector, is_beyond: Mask) -> float:
    """That the tail of the other rows would leave so wide a gap below these. That of insurance losses often does.

    In a Pareto tail the j-th gap between logarithms from the top, times j, is exponential, with one mean for all j
    (Hill 1975). So one such gap's share of itself and k others is Beta(1, k).
    """
    distances, count = np.sort(y - np.quantile(y, 0.1))[::-1], int(is_beyond.sum())
    if (k := min(_TAIL, (int((distances > 0).sum()) - count) // 2)) < 1:
        return 0.0  # there is no tail, as below claims that are mostly zero
    gaps = -np.diff(np.log(distances[count - 1 : count + k + 1])) * np.arange(count, count + k + 1)
    return float((gaps[1:].sum() / gaps.sum()) ** k)


def _has_a_reason(is_wild: Mask, spec: AutoSpec, table: Table, features: list[Feature]) -> bool:
    """Whether their exposure accounts for the wild rows, or one column tells them from the rest."""
    if spec.exposure is not None and is_wild.any():
        rates = table[spec.y].values / table[spec.exposure].values
        if (rates == tamed(rates))[is_wild].any():
            return True
    flags = is_wild.astype(np.float64)
    return flags.sum() >= _FEWEST_IN_A_PATTERN and any(explained(each, flags) > _PATTERN for each in features)
