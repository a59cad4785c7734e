"""A fitted LOESS: the points themselves, or a grid that stands in for them."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from knotwork.frames.frame import Frame, sampled, some_of
from knotwork.frames.variables import Variable
from knotwork.methods.estimator import Estimator, ModelPart
from knotwork.methods.loess.condensing import ANONYMOUS, anonymised
from knotwork.methods.loess.grid import Grid
from knotwork.methods.loess.kernels import FIT, INFLUENCE, VARIANCE, Sources
from knotwork.methods.loess.knots import fine_grid, interpolated
from knotwork.methods.loess.points import FARTHEST, Scaling, scaled
from knotwork.methods.loess.windows import Windows
from knotwork.methods.results import SmoothTest, Summary
from knotwork.support.closed_form import Form
from knotwork.support.errors import SpecError
from knotwork.support.records import (
    Indices,
    Mask,
    Matrix,
    Notice,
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
_FEWEST_TO_POOL, _PROBES = 100, 3_000  # points
_ENOUGH_PROBES = 8  # in a cell, to clear it when its neighbour has failed
_SE_TOLERANCE = 0.15  # under the fifth that is promised, since not every place is tried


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
        require(self.weight.min() >= 0 and self.weight.any() and self.noise.min() >= 0, "has a weight out of range")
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

    def stand_in(self, grid: Grid) -> tuple["Exact | None", Indices]:
        """What gives the variances once these points are forgotten, and the grid's cells in which it fails.

        That is points that are no row's own, or None for the grid itself, whichever leaves fewer rows without one.
        """
        probes = self._probes(grid)
        truth, cells = self.fit_at(probes)[VARIANCE], grid.cells(probes)
        well_tried = np.flatnonzero(np.bincount(cells) >= _ENOUGH_PROBES)

        def tried(pooled: Exact | None) -> tuple[Exact | None, Indices]:
            is_right = np.abs(np.sqrt((pooled or grid).fit_at(probes)[VARIANCE] / truth) - 1) <= _SE_TOLERANCE
            failed = cells[~is_right]
            return pooled, np.union1d(failed, np.setdiff1d(grid.cells_around(failed), well_tried))

        def rows_lost(choice: tuple[Exact | None, Indices]) -> int:
            return int(self.counts @ _is_withheld(self.points, grid, *choice))

        plain = tried(None)
        if not rows_lost(plain) or self.dimensions == 1 or len(self.counts) < _FEWEST_TO_POOL:
            return plain
        return min(plain, tried(Exact.without_y(*anonymised(self._windows, self._sources))), key=rows_lost)

    def fills_a_window(self, places: Matrix) -> Mask:
        """Whether so many rows are tied at each place that no other row counts there."""
        found = np.zeros(places.shape[1], np.bool_)
        for heap in self.points.T[self.counts >= max(self._windows.rows, ANONYMOUS)]:
            found |= (heap == places.T).all(axis=1)
        return found

    def _probes(self, grid: Grid) -> Matrix:
        """The points, or some with the loneliest of them, and places in their range that new rows might take."""
        points, rng = self.points, np.random.default_rng(0)
        if len(self.counts) > 2 * _PROBES:
            some = points.take(some_of(len(self.counts), _PROBES), axis=1)
            points = np.hstack([some, self._windows.loneliest(_PROBES), self._windows.outermost()])
        moved = rng.choice(points, _PROBES, axis=1) * rng.lognormal(0, 0.3, (self.dimensions, _PROBES))
        low, high = points.min(axis=1, keepdims=True), points.max(axis=1, keepdims=True)
        return np.hstack([points, np.fmin(np.fmax(np.hstack([moved, grid.centres()]), low), high)])  # and so never NaN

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
    doubtful: StoredIndices | None = None
    """The grid's cells in which variances are withheld, since they need the rows. None until those are dropped."""
    level: float
    edf: float
    cutoff: float | None = Field(gt=0)
    """The residual at which a robust fit gave a row no weight."""

    why_variance_is_nan = Notice(
        code="no_standard_errors",
        message="Some rows have no standard error or interval. There it depends on just where the training rows lie, "
        "and the model has forgotten them. Fit it again and keep the rows.",
    )

    def estimate(self, columns: Sequence[Vector], rows: int, with_variance: bool) -> tuple[Vector, Vector | None]:
        fits = self.surface.fit_at(places := scaled(columns, self.axes))
        if not with_variance:
            return fits[FIT] + self.level, None
        variance = (self.condensed.fit_at(places) if self.condensed else fits)[VARIANCE]
        if self.doubtful is not None and isinstance(self.surface, Grid):
            variance[_is_withheld(places, self.surface, self.condensed, self.doubtful)] = np.nan
        return fits[FIT] + self.level, variance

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
        if points is None or self.doubtful is not None:  # it holds none
            return self
        condensed, doubtful = points.stand_in(grid)
        return self.model_copy(update={"surface": grid, "condensed": condensed, "doubtful": doubtful})

    def leverages(self, frame: Frame) -> Vector:
        fits = self.surface.fit_at(scaled(frame.columns, self.axes))
        weights = frame.weights_or_ones
        if self.cutoff is not None:
            weights = weights * bisquare(frame.y - self.level - fits[FIT], self.cutoff)
        leverages: Vector = np.minimum(weights * fits[INFLUENCE], 1)
        return leverages


def _is_withheld(places: Matrix, grid: Grid, pooled: Exact | None, doubtful: Indices) -> Mask:
    """A heap keeps its variance, however wild those beside it are."""
    in_doubt = np.isin(grid.cells(places), doubtful)
    return in_doubt & ~pooled.fills_a_window(places) if pooled else in_doubt


def bisquare(residuals: Vector, cutoff: float) -> Vector:
    return np.maximum((1 - (np.minimum(np.abs(residuals), cutoff) / cutoff) ** 2) ** 2, _LEAST_ROBUSTNESS)
