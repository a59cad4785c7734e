"""Nonlinear regression with R's answers: `knotwork.fit(spec, data).predict(data)`."""

from knotwork.basis_matrix import BasisMatrix, basis
from knotwork.errors import DataError, KnotworkError, LimitError, SpecError
from knotwork.inference.anova import Anova, anova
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

__all__ = [
    "Anova",
    "BasisMatrix",
    "CompareOptions",
    "Comparison",
    "CrossValidateOptions",
    "CrossValidation",
    "DataError",
    "KnotworkError",
    "LimitError",
    "Limits",
    "Model",
    "SpecError",
    "anova",
    "basis",
    "compare",
    "cross_validate",
    "fit",
]
