"""A few wild values of the response, such as 99999, which would drown every effect unless they were capped."""

import numpy as np

from knotwork.expressions.syntax import Node
from knotwork.frames.variables import Variable
from knotwork.models.model import Model
from knotwork.search.features import Feature
from knotwork.search.screening import explained
from knotwork.specs.methods import AutoSpec
from knotwork.support.records import Mask
from knotwork.tables.column import Column, label
from knotwork.tables.table import Table
from knotwork.terms.shrunk import tamed

_MOST_WILD = 0.05  # of the rows
_FEWEST_IN_A_PATTERN = 3  # rows
_PATTERN = 0.25  # the share of the variance in being wild that a column must explain


def capped(spec: AutoSpec, table: Table, whole: Column, features: list[Feature]) -> Node:
    """The column's name, or a call such as `pmin(y, 250)`. `whole` also has the extremes that `table` missed."""
    node, family = Node("name", spec.y), spec.distribution
    is_quantity = whole.kind == "number" and spec.event is None and not (family.is_chance or family.has_classes)
    if not is_quantity or np.isinf(whole.values).any() or family.unsupported(whole.values).any():
        return node  # the fit refuses what it cannot take, in the user's own words
    y, tame = table[spec.y].values, tamed(whole.values)
    for function, is_beyond, edge in ("pmax", np.less, tame.min()), ("pmin", np.greater, tame.max()):
        is_wild = is_beyond(y, edge)
        are_few = is_beyond(whole.values, edge).any() and is_wild.mean() <= _MOST_WILD
        if are_few and not _has_a_reason(is_wild, spec, table, features):
            node = Node("call", function, (node, Node("number", label(float(edge), "number"))))
    return node


def uncapped(model: Model, spec: AutoSpec) -> Model:
    """For scoring. Held-out rows count as they are, or else a cap would flatter the model beside its rivals."""
    response = Variable.model_validate(model.response.model_dump() | {"expression": Node("name", spec.y).text})
    return model.model_copy(update={"response": response})


def _has_a_reason(is_wild: Mask, spec: AutoSpec, table: Table, features: list[Feature]) -> bool:
    """Whether their exposure accounts for the wild rows, or one column tells them from the rest."""
    if spec.exposure is not None and is_wild.any():
        rates = table[spec.y].values / table[spec.exposure].values
        if (rates == tamed(rates))[is_wild].any():
            return True
    flags = is_wild.astype(np.float64)
    return flags.sum() >= _FEWEST_IN_A_PATTERN and any(explained(each, flags) > _PATTERN for each in features)
