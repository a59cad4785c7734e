"""What effects and diagnostics say. An undefined number is None."""

import math
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator

from knotwork.records import Notice, Record


def _defined(value: Any) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def _each_defined(values: Any) -> Any:
    array = np.asarray(values, np.float64)
    return np.where(np.isfinite(array), array, np.array(None)).tolist()


Number = Annotated[float | None, BeforeValidator(_defined)]
Numbers = Annotated[list[float | None], BeforeValidator(_each_defined)]
Quantity = Literal["effect", "partial_dependence", "slope", "difference", "ratio"]


class EffectAxis(Record):
    name: str
    """A column, or an expression such as `I(x / z)` that no one column can stand for."""
    type: Literal["number", "date", "category"]
    values: list[float | str]
    """Numbers, ISO dates or levels. Along a curve they may be unevenly spaced."""


class Effect(Record):
    """Values on a grid. Each list has one entry per combination of the axes' values, the last axis changing fastest."""

    term: str
    """The term as `/predict` names it, or else the column."""
    quantity: Quantity
    """An `effect` is a term's part of the fit on the link scale. `partial_dependence` is the mean prediction."""
    axes: tuple[EffectAxis, ...]
    """Categories first. One number makes a curve and two a surface; any more have three slices each."""
    held: dict[str, float | str]
    """What stays fixed throughout, such as a numeric `by` at 1."""
    estimate: Numbers
    se: Numbers | None = None
    lower: Numbers | None = None
    upper: Numbers | None = None
    simultaneous_lower: Numbers | None = None
    """This band holds the whole grid at once."""
    simultaneous_upper: Numbers | None = None
    far: list[bool] | None = None
    """Which cells lie far from every training row. Given for two or more axes, if the rows are at hand."""


class Effects(Record):
    link: Literal["identity", "log", "logit"]
    """The scale of effects, slopes and differences."""
    level: float
    effects: tuple[Effect, ...]
    warnings: tuple[Notice, ...]


class ResidualSample(Record):
    """Every row, or a seeded sample of 2,000, in the rows' order."""

    row: list[int]
    """Counted from 1, among the rows as they were sent."""
    fitted: Numbers
    residual: Numbers
    """Standard normal under a good model of any family."""
    leverage: Numbers


class ResidualTrend(Record):
    """Standardised Pearson residuals of all rows, in bins of about equal counts along the fitted values."""

    fitted: Numbers
    count: list[int]
    mean: Numbers
    sd: Numbers


class NormalQuantiles(Record):
    expected: Numbers
    observed: Numbers


class InfluentialRow(Record):
    row: int
    observed: float | str
    fitted: Number
    residual: Number
    leverage: Number
    cooks_distance: Number


class BasisCheck(Record):
    term: str
    k: tuple[int, ...]
    edf: float
    p_value: Number
    """Of the residuals holding no pattern that is too fine for this basis."""
    suggested_k: tuple[int, ...] | None
    """None if the basis is large enough."""


class Concurvity(Record):
    """The share of a smooth that the other terms could reproduce: 0 for none, 1 for all."""

    term: str
    observed: Number
    """For the curve that was fitted."""
    worst: Number
    """For any curve in its basis."""


class Diagnostics(Record):
    n: int
    warnings: tuple[Notice, ...]
    """A sentence for each thing that needs action. A good model has none."""
    dispersion: Number
    """Pearson's statistic over the residual degrees of freedom. Near 1 for a good Poisson or binomial model."""
    residuals: ResidualSample
    trend: ResidualTrend
    normal_quantiles: NormalQuantiles
    influential: tuple[InfluentialRow, ...]
    """The ten rows with the largest Cook's distance."""
    bases: tuple[BasisCheck, ...]
    concurvity: tuple[Concurvity, ...]
    autocorrelation: Numbers
    """Of the Pearson residuals in the rows' order, at lags 1 to 10."""
