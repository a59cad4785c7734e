"""From rows to a fitted LOESS: smooth, reweight if asked, and estimate the residual scale."""

import math
from dataclasses import dataclass

import numpy as np

from knotwork.errors import DataError
from knotwork.estimator import Fitted, least_squares_metrics
from knotwork.frame import Frame
from knotwork.loess.estimator import Exact, Loess, bisquare
from knotwork.loess.grid import Grid, build_grid
from knotwork.loess.points import Cloud, gather, learn_axes, scaled
from knotwork.loess.windows import FIT, INFLUENCE, LOWERED, VARIANCE, Masses, Windows, window_rows
from knotwork.records import Matrix, Notice, Vector, read_only
from knotwork.run import Run
from knotwork.spec import LoessSpec

EXACT_POINTS = 5_000
"""Up to this many distinct points, nothing is interpolated."""
_REWEIGHTINGS = 3
_LOWERED = Notice(
    code="degree_lowered",
    message="Some windows hold too few distinct values of x for the degree, and were fitted with fewer "
    "terms. Raise span or lower degree.",
)


@dataclass(frozen=True)
class _Smooth:
    surface: Exact | Grid
    masses: Masses
    fits: Matrix
    """The table of local fits at the points."""
    residuals: Vector
    """Of the rows."""
    lowered: bool


@dataclass(frozen=True)
class _Smoother:
    cloud: Cloud
    windows: Windows
    weights: Vector | None
    span: float
    degree: int

    def __call__(self, y: Vector, run: Run, robustness: Vector | None = None) -> _Smooth:
        cloud, weights = self.cloud, _times(self.weights, robustness)
        weight = read_only(cloud.counts.astype(float)) if weights is None else cloud.pool(weights)
        weighted = y if weights is None else weights * y
        noise = weight if robustness is None else cloud.pool(weights * robustness)
        masses = Masses(weight, cloud.pool(weighted), noise)

        def fit_at(places: Matrix) -> Matrix:
            return self.windows.fit_at(places, masses, run)

        built = None
        if len(weight) > EXACT_POINTS:
            mean = weighted.sum() / weight.sum()
            spread = math.sqrt(max(weighted @ y / weight.sum() - mean**2, 0))
            built = build_grid(cloud.points, cloud.counts, self.span, spread, fit_at)
        surface: Exact | Grid
        if built:
            surface, lowered = built
            fits = surface.fit_at(cloud.points)
        else:
            fits = fit_at(cloud.points)
            lowered = bool(fits[LOWERED].any())
            surface = Exact(
                span=self.span,
                degree=self.degree,
                points=cloud.points,
                counts=cloud.counts,
                **masses._asdict(),
            )
        fitted = fits[FIT].take(cloud.owner)
        return _Smooth(surface, masses, fits, np.subtract(y, fitted, out=fitted), lowered)


def fit_loess(spec: LoessSpec, frame: Frame, run: Run) -> Fitted[Loess]:
    assert spec.span is not None
    if window_rows(len(frame), spec.span) < 1:
        raise DataError(
            f"A span of {spec.span:g} leaves none of the {len(frame)} rows in a window. Raise span."
        )
    axes = learn_axes(frame.columns, frame.variables)
    cloud = gather(scaled(frame.columns, axes))
    windows = Windows.over(cloud.points, cloud.counts, spec.span, spec.degree)
    smoother = _Smoother(cloud, windows, frame.weights, spec.span, spec.degree)
    level = frame.response.mean
    y = frame.y - level
    passes = _REWEIGHTINGS + 2 if spec.robust else 1
    smooth = smoother(y, run.part(0, passes))

    # The expected RSS is `scale` times n - 2 tr(L) + tr(L'L), and both traces are sums over the points.
    edf = min(float(smooth.masses.weight @ smooth.fits[INFLUENCE]), len(y))
    residual_df = len(y) - 2 * edf + float(smooth.masses.weight @ smooth.fits[VARIANCE])
    errors, cutoff = smooth.residuals, None
    if spec.robust:
        smooth, errors, cutoff = _reweight(smoother, y, smooth, run)
    has_scale = residual_df > 1e-6 * len(y)
    scale = _sum_of_squares(errors, frame.weights) / residual_df if has_scale else None
    estimator = Loess(
        scale=scale,
        residual_df=residual_df if has_scale else None,
        axes=axes,
        surface=smooth.surface,
        level=level,
        edf=edf,
        cutoff=cutoff,
    )
    rss = _sum_of_squares(smooth.residuals, frame.weights)
    y -= np.average(y, weights=frame.weights)
    metrics = least_squares_metrics(frame, rss, _sum_of_squares(y, frame.weights), edf, scale)
    return Fitted(estimator, metrics, spec, (_LOWERED,) if smooth.lowered else ())


def _reweight(
    smoother: _Smoother, y: Vector, smooth: _Smooth, run: Run
) -> tuple[_Smooth, Vector, float | None]:
    """The robust fit, the residuals that estimate its scale, and its last cutoff."""
    rounding = 1e-10 * np.abs(y).mean()
    sizes = np.abs(smooth.residuals)
    if sizes.max() <= rounding:
        return smooth, smooth.residuals, None
    # Where most rows fit perfectly, six medians would reject all the rest. The last real cutoff stands.
    cutoff = 6 * float(np.median(sizes[sizes > rounding]))
    for step in range(1, _REWEIGHTINGS + 1):
        if (typical := float(np.median(np.abs(smooth.residuals)))) > rounding:
            cutoff = 6 * typical
        robustness = bisquare(smooth.residuals, cutoff)
        smooth = smoother(y, run.part(step, _REWEIGHTINGS + 2), robustness)
    # Pseudo-values: a response whose plain fit varies as the robust fit does.
    root = np.sqrt(robustness)
    slope = np.mean(root * (5 * root - 4))
    pseudo = y + smooth.residuals * (robustness / slope - 1)
    return smooth, smoother(pseudo, run.part(_REWEIGHTINGS + 1, _REWEIGHTINGS + 2)).residuals, cutoff


def _times(left: Vector | None, right: Vector | None) -> Vector | None:
    return right if left is None else left if right is None else left * right


def _sum_of_squares(values: Vector, weights: Vector | None) -> float:
    return float(values @ (values if weights is None else weights * values))
