"""A fitted LOESS: the points themselves, or a grid that stands in for them."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from knotwork.frames.frame import Frame, sampled, some_of
from knotwork.frames.variables import Variable
from knotwork.methods.estimator import Estimator, ModelPart
from knotwork.methods.loess.condensing import anonymised
from knotwork.methods.loess.grid import Grid
from knotwork.methods.loess.kernels import FIT, INFLUENCE, VARIANCE, Sources
from knotwork.methods.loess.knots import fine_grid, interpolated
from knotwork.methods.loess.points import FARTHEST, Scaling, scaled
from knotwork.methods.loess.windows import Windows
from knotwork.methods.results import SmoothTest, Summary
from knotwork.support.closed_form import Form
from knotwork.support.errors import SpecError
from knotwork.support.records import (
    Matrix,
    Record,
    StoredIndices,
    StoredMatrix,
    StoredVector,
    Vector,
    read_only,
    require,
)
from knotwork.support.run import Run

_LEAST_ROBUSTNESS = 1e-30  # not zero, so that a window of nothing but outliers still has a fit
_FEW_POINTS = 500  # an exact model of no more is quick wherever it is asked
_AVERAGED_ROWS = 300
_FEWEST_TO_POOL, _PROBES = 100, 5_000  # points, and rows
_WRONG = 0.35  # in the logarithm of a variance: a fifth of its standard error


class Exact(Record):
    """The distinct points and their sums, as in `Sources`, from which each prediction is a local fit of its own."""

    kind: Literal["exact"] = "exact"
    span: float = Field(gt=0, le=1e6)
    degree: int = Field(ge=0, le=2)
    points: StoredMatrix
    counts: StoredIndices
    weight: StoredVector
    total: StoredVector
    noise: StoredVector
    shear: StoredMatrix | None = None

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        lengths = {self.points.shape[1], *map(len, (self.counts, self.weight, self.total, self.noise))}
        require(len(lengths) == 1 and self.points.size, "needs a count and three sums for each point")
        require(np.abs(self.points).max() <= FARTHEST, "has a point out of range")
        require(self.counts.min() > 0 and self.counts.sum(dtype=float) < 2**53, "has a count out of range")
        require(self.shear is None or self.shear.shape == (self.dimensions,) * 2, "needs a square shear")
        return self

    @classmethod
    def of(cls, windows: Windows, sources: Sources) -> Self:
        """With copies, as the arrays may be small parts of large ones."""
        arrays = {name: getattr(sources, name).copy() for name in ("points", "weight", "total", "noise")}
        counts = windows.counts.astype(int)
        return cls(span=windows.span, degree=windows.degree, shear=windows.shear, counts=counts, **arrays)

    @classmethod
    def without_y(cls, windows: Windows, sources: Sources) -> Self:
        """For variances alone."""
        return cls.of(windows, sources._replace(total=np.zeros_like(sources.total)))

    @property
    def dimensions(self) -> int:
        return len(self.points)

    def fit_at(self, places: Matrix) -> Matrix:
        return self._windows.fit_at(places, Run(), self._sources)

    def as_grid(self) -> Grid:
        return fine_grid(self._windows, self._sources)

    def stand_in(self, grid: Grid) -> "Exact | None":
        """Points that are no row's own, if their variances are wrong at fewer rows than the grid's are."""
        if self.dimensions == 1 or len(self.counts) < _FEWEST_TO_POOL:
            return None
        pooled = Exact.without_y(*anonymised(self._windows, self._sources))
        ends = self.counts.cumsum()
        chosen, rows = np.unique(ends.searchsorted(some_of(int(ends[-1]), _PROBES), "right"), return_counts=True)
        probes = self.points.take(chosen, axis=1)
        truth = self.fit_at(probes)[VARIANCE]

        def wrong(surface: Exact | Grid) -> int:
            return int(rows @ (np.abs(np.log(surface.fit_at(probes)[VARIANCE] / truth)) > _WRONG))

        return pooled if (errors := wrong(grid)) and wrong(pooled) < errors else None

    @property
    def _sources(self) -> Sources:
        return Sources(self._windows.boxes.size, self.points, self.weight, self.total, self.noise)

    @cached_property
    def _windows(self) -> Windows:
        return Windows.over(self.points, read_only(self.counts.astype(float)), self.span, self.degree, self.shear)


class Loess(Estimator):
    kind: Literal["loess"] = "loess"
    axes: tuple[Scaling, ...] = Field(min_length=1, max_length=4)
    surface: Annotated[Exact | Grid, Field(discriminator="kind")]
    """Over the scaled columns, for y less `level`."""
    condensed: Exact | None = None
    """Points without y, whose local fits give the variances that a grid would interpolate badly."""
    level: float
    edf: float
    cutoff: float | None = Field(gt=0)
    """The residual at which a robust fit gave a row no weight."""

    def estimate(self, columns: Sequence[Vector], rows: int, with_variance: bool) -> tuple[Vector, Vector | None]:
        fits = self.surface.fit_at(places := scaled(columns, self.axes))
        if not with_variance:
            return fits[FIT] + self.level, None
        return fits[FIT] + self.level, (self.condensed.fit_at(places) if self.condensed else fits)[VARIANCE]

    def summary(self, variables: Sequence[Variable]) -> Summary:
        term = f"loess({', '.join(variable.name for variable in variables)})"
        return Summary(smooths=(SmoothTest(term=term, edf=self.edf),))

    def check(self, variables: Sequence[Variable]) -> None:
        require(len(variables) == len(self.axes) == self.surface.dimensions, "needs one axis per variable")
        require(not self.condensed or self.condensed.dimensions == len(self.axes), "needs points on every axis")

    def parts(self, count: int) -> list[ModelPart]:
        return super().parts(count) + [ModelPart((0, 1))] * (count == 2)

    def cost(self, parts: Sequence[ModelPart]) -> int:
        return 2_000

    def partial_dependence(self, settings: Mapping[int, Vector], frame: Frame) -> Vector:
        """Exact fits are slow and their average is smooth, so a curve of them is interpolated."""
        surface, ((index, values), *others) = self.surface, settings.items()
        if others or isinstance(surface, Grid) or len(surface.counts) <= _FEW_POINTS:
            return super().partial_dependence(settings, frame)
        rows, axis = sampled(frame, _AVERAGED_ROWS), self.axes[index]

        def curve(places: Vector) -> Vector:
            return Estimator.partial_dependence(self, {index: axis.origin + axis.unit * places}, rows)

        places, along = scaled([values], [axis])[0], surface.points[index]
        return interpolated(curve, places, along, surface.dimensions, surface.span, float(frame.y.std()))

    def closed_form(self, quantile: float | None) -> Form:
        raise SpecError(
            "LOESS fits the training rows anew for each prediction, so it has no formula to export. "
            "Fit a smoothing_spline, or a gam with s() or te(), and export that."
        )

    def without_rows(self) -> "Loess":
        surface = self.surface
        points, grid = (surface, surface.as_grid()) if isinstance(surface, Exact) else (self.condensed, surface)
        return self.model_copy(update={"surface": grid, "condensed": points and points.stand_in(grid)})

    def leverages(self, frame: Frame) -> Vector:
        fits = self.surface.fit_at(scaled(frame.columns, self.axes))
        weights = frame.weights_or_ones
        if self.cutoff is not None:
            weights = weights * bisquare(frame.y - self.level - fits[FIT], self.cutoff)
        leverages: Vector = np.minimum(weights * fits[INFLUENCE], 1)
        return leverages


def bisquare(residuals: Vector, cutoff: float) -> Vector:
    return np.maximum((1 - (np.minimum(np.abs(residuals), cutoff) / cutoff) ** 2) ** 2, _LEAST_ROBUSTNESS)
