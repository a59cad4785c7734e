"""Nonlinear regression with R's answers: `knotwork.fit(spec, data).predict(data)`."""

from knotwork.errors import DataError, KnotworkError, LimitError, SpecError
from knotwork.fitting import fit
from knotwork.model import Model
from knotwork.run import Limits

__all__ = ["DataError", "KnotworkError", "LimitError", "Limits", "Model", "SpecError", "fit"]
