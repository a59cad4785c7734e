"""Nonlinear regression with R's answers: `knotwork.fit(spec, data).predict(data)`."""

from knotwork.basis_matrix import BasisMatrix, basis
from knotwork.errors import DataError, KnotworkError, LimitError, SpecError
from knotwork.fitting import fit
from knotwork.inference.anova import Anova, anova
from knotwork.model import Model
from knotwork.run import Limits

__all__ = [
    "Anova",
    "BasisMatrix",
    "DataError",
    "KnotworkError",
    "LimitError",
    "Limits",
    "Model",
    "SpecError",
    "anova",
    "basis",
    "fit",
]
