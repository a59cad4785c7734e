"""Choosing a model by its error on rows that it has not seen.

specs ──shared rows──▶ folds ──fit, predict, score──▶ sums ──summarise──▶ results
"""

from knotwork.selection.automatic import fit
from knotwork.selection.comparison import compare, cross_validate
from knotwork.selection.options import CompareOptions, CrossValidateOptions
from knotwork.selection.results import Comparison, CrossValidation

__all__ = [
    "CompareOptions",
    "Comparison",
    "CrossValidateOptions",
    "CrossValidation",
    "compare",
    "cross_validate",
    "fit",
]
