"""Nonlinear regression with R's answers: `knotwork.fit(spec, data).predict(data)`."""

from knotwork.basis_matrix import BasisMatrix, basis
from knotwork.errors import DataError, KnotworkError, LimitError, SpecError
from knotwork.inference.anova import Anova, anova
from knotwork.inference.diagnostics import diagnostics
from knotwork.inference.effects import EffectOptions, effects
from knotwork.inference.results import Diagnostics, Effects
from knotwork.model import Model
from knotwork.run import Limits
from knotwork.selection import (
    CompareOptions,
    Comparison,
    CrossValidateOptions,
    CrossValidation,
    compare,
    cross_validate,
    fit,
)
from knotwork.sql import to_sql
from knotwork.streaming import Stream

__all__ = [
    "Anova",
    "BasisMatrix",
    "CompareOptions",
    "Comparison",
    "CrossValidateOptions",
    "CrossValidation",
    "DataError",
    "Diagnostics",
    "EffectOptions",
    "Effects",
    "KnotworkError",
    "LimitError",
    "Limits",
    "Model",
    "SpecError",
    "Stream",
    "anova",
    "basis",
    "compare",
    "cross_validate",
    "diagnostics",
    "effects",
    "fit",
    "to_sql",
]
