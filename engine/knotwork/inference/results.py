"""What effects and diagnostics say. An undefined number is None."""

from typing import Literal

import numpy as np
import polars as pl

from knotwork.methods.results import BasisCheck, Concurvity, HazardsCheck, Number, Numbers
from knotwork.specs.base import LinkName
from knotwork.support.records import Notice, Record
from knotwork.support.tabular import Columns, Tables, Tabular, beside

Quantity = Literal["effect", "partial_dependence", "average", "slope", "difference", "ratio"]
_NUMBERS = ("estimate", "se", "lower", "upper", "simultaneous_lower", "simultaneous_upper")
_CELLS = pl.Schema({name: pl.Boolean if name == "far" else pl.Float64 for name in (*_NUMBERS, "far")})


class Band(Record):
    label: str
    """Such as `[25, 40)`."""
    low: float | str
    high: float | str
    """The outer bands end where the training rows do."""


class EffectAxis(Record):
    name: str
    """A column, or an expression such as `I(x / z)` that no one column can stand for."""
    type: Literal["number", "date", "category"]
    values: list[float | str]
    """Numbers, ISO dates or levels. Along a curve they may be unevenly spaced."""
    bands: tuple[Band, ...] | None = None
    """For steps: the band that each value stands for."""

    @property
    def labels(self) -> list[float | str]:
        return [band.label for band in self.bands] if self.bands else self.values


class Effect(Tabular, Record):
    """Values on a grid. Each list has one entry per combination of the axes' values, the last axis changing fastest."""

    term: str
    """The term as `/predict` names it, or else the column."""
    quantity: Quantity
    """An `effect` is a term's part of the fit on the link scale. The next two are mean predictions."""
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

    def tables(self) -> dict[str, pl.DataFrame]:
        """A row for each cell: its place on each axis, what is held, and its numbers."""
        places = np.indices([len(axis.values) for axis in self.axes]).reshape(len(self.axes), len(self.estimate))
        where = [pl.Series(axis.name, axis.labels)[own] for axis, own in zip(self.axes, places, strict=True)]
        where += [pl.Series(name, [value] * len(self.estimate)) for name, value in self.held.items()]
        own = {"term": self.term, "quantity": self.quantity} | {name: getattr(self, name) for name in _CELLS}
        return {self.term: beside(pl.DataFrame(own).cast(_CELLS), where).select("term", pl.exclude("term"))}


class LeastRisk(Record):
    """Where a lagged column's cumulative effect is lowest, within its range."""

    column: str
    value: float | str
    lower: float | str | None
    upper: float | str | None


class Effects(Tabular, Record):
    link: LinkName
    """The scale of effects, slopes and differences."""
    level: float
    effects: tuple[Effect, ...]
    least_risk: tuple[LeastRisk, ...] = ()
    warnings: tuple[Notice, ...]

    def tables(self) -> dict[str, pl.DataFrame]:
        """All in one, with a column for every axis that any has; and then each under its term."""
        each = [effect.to_polars() for effect in self.effects]
        ours = pl.Schema([("quantity", pl.String), *_CELLS.items()])
        whole = pl.concat([pl.DataFrame(schema={"term": pl.String, **ours}), *each], how="diagonal_relaxed")
        apart = {effect.term: own for effect, own in zip(self.effects, each, strict=True)}
        return {"all effects": whole[sorted(whole.columns, key=ours.__contains__)]} | apart


class ResidualSample(Columns):
    """Every row, or a seeded sample of 2,000, in the rows' order."""

    row: list[int]
    """Counted from 1, among the rows as they were sent."""
    fitted: Numbers
    residual: Numbers
    """Standard normal under a good model of any family."""
    leverage: Numbers


class ResidualTrend(Columns):
    """Standardised Pearson residuals of all rows, in bins of about equal counts along the fitted values."""

    fitted: Numbers
    count: list[int]
    mean: Numbers
    sd: Numbers


class NormalQuantiles(Columns):
    expected: Numbers
    observed: Numbers


class InfluentialRow(Record):
    row: int
    observed: float | str
    fitted: Number
    residual: Number
    leverage: Number
    cooks_distance: Number


class CentileBand(Record):
    """Rows with similar values of one column, and the share of them below each fitted centile."""

    low: float | str
    high: float | str
    count: int
    below: dict[str, float]
    """By the centile's probability, which it should be near."""
    z_mean: Number
    z_sd: Number


class CentileCheck(Record):
    along: str | None
    """The column whose values make the bands; None for the fitted values."""
    bands: tuple[CentileBand, ...]


class Diagnostics(Tables):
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
    centiles: tuple[CentileCheck, ...] = ()
    proportional_hazards: tuple[HazardsCheck, ...] = ()
    """For a Cox model: each term, and then all of them as `GLOBAL`."""

    def tables(self) -> dict[str, pl.DataFrame]:
        lags = pl.DataFrame([pl.Series("autocorrelation", self.autocorrelation, pl.Float64)]).with_row_index("lag", 1)
        return super().tables() | {"autocorrelation": lags}
