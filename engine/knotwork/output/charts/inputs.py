"""A model's inputs in the training rows, where they may have gaps."""

from collections.abc import Mapping

import numpy as np

from knotwork.frames.frame import Frame
from knotwork.frames.variables import MISSING_LEVEL, Variable
from knotwork.output.tables import cell
from knotwork.support.records import Vector


def values_of(variable: Variable, frame: Frame) -> Vector:
    """NaN in a gap, unless gaps have a level."""
    x = variable.read(frame.table)
    return np.nan_to_num(x, nan=len(variable.levels) - 1) if variable.levels[-1:] == (MISSING_LEVEL,) else x


def known_values(variable: Variable, frame: Frame) -> Vector:
    x = values_of(variable, frame)
    return x[np.isfinite(x)]


def typical_value(variable: Variable, known: Vector) -> float:
    """One that rows have: the commonest level, or the median."""
    if variable.levels:
        return float(np.bincount(known.astype(int)).argmax())
    return float(np.quantile(known, 0.5, method="lower"))


def setting(values: Mapping[Variable, float]) -> str:
    return ", ".join(f"{each.name} = {cell(each.show(value))}" for each, value in values.items())
