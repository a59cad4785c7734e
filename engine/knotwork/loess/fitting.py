"""From rows to a fitted LOESS: smooth, reweight if asked, and estimate the residual scale."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from knotwork.errors import DataError
from knotwork.estimator import Fitted, least_squares_metrics
from knotwork.frame import Frame
from knotwork.loess.estimator import Exact, Loess, bisquare
from knotwork.loess.grid import Grid
from knotwork.loess.kernels import COLLINEAR, FIT, INFLUENCE, SUPPORT, VARIANCE
from knotwork.loess.knots import build_grid
from knotwork.loess.points import Cloud, gather, learn_axes, scaled
from knotwork.loess.windows import Windows, window_rows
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
    weight: Vector
    fits: Matrix
    """The table of local fits at the points."""
    residuals: Vector
    """Of the rows."""
    lowered: bool


@dataclass(frozen=True)
class _Smoother:
    """Smooths any response over the same rows, which are in the cloud's order."""

    cloud: Cloud
    windows: Windows
    weights: Vector | None
    span: float
    degree: int

    def __call__(self, y: Vector, run: Run, robustness: Vector | None = None) -> _Smooth:
        cloud, windows = self.cloud, self.windows
        weights = self.weights if robustness is None else _weighted(robustness, self.weights)
        weight = read_only(cloud.counts.astype(float)) if weights is None else cloud.pool(weights)
        noise = weight if robustness is None else cloud.pool(_weighted(robustness, weights))
        sources = windows.sources(weight, cloud.pool(_weighted(y, weights)), noise)
        built = None
        if len(weight) > EXACT_POINTS:
            fit_at = partial(windows.fit_at, sources=sources, stand_ins=windows.stand_ins(sources))
            built = build_grid(cloud, self.span, math.sqrt(_total_squares(y, weights) / weight.sum()), fit_at, run)
        surface: Exact | Grid
        if built:
            surface, lowered = built
            fits = surface.fit_at(cloud.points)
        else:
            fits = windows.fit_at(cloud.points, run, sources)
            lowered = fits[SUPPORT].min() <= COLLINEAR
            surface = Exact(
                span=self.span,
                degree=self.degree,
                points=cloud.points,
                counts=cloud.counts,
                weight=weight,
                total=sources.total,
                noise=noise,
            )
        return _Smooth(surface, weight, fits, y - cloud.spread(fits[FIT]), lowered)


def fit_loess(spec: LoessSpec, frame: Frame, run: Run) -> Fitted[Loess]:
    assert spec.span is not None
    if window_rows(len(frame), spec.span) < 1:
        raise DataError(f"A span of {spec.span:g} leaves none of the {len(frame)} rows in a window. Raise span.")
    axes = learn_axes(frame.columns, frame.variables)
    cloud = gather(scaled(frame.columns, axes))
    run.check_in()
    windows = Windows.over(cloud.points, cloud.counts, spec.span, spec.degree)
    weights = None if frame.weights is None else frame.weights.take(cloud.order)
    smoother = _Smoother(cloud, windows, weights, spec.span, spec.degree)
    level = float(np.median(frame.y)) if spec.robust else frame.response.mean
    y = frame.y.take(cloud.order)
    y -= level
    passes = _REWEIGHTINGS + 2 if spec.robust else 1
    smooth = smoother(y, run.part(0, passes))

    # The expected RSS is `scale` times n - 2 tr(L) + tr(L'L), and both traces are sums over the points.
    edf = _trace(smooth.weight, smooth.fits[INFLUENCE])
    residual_df = len(y) - 2 * edf + _trace(smooth.weight, smooth.fits[VARIANCE])
    errors, cutoff = smooth.residuals, None
    if spec.robust:
        smooth, errors, cutoff = _reweight(smoother, y, smooth, run)
    has_scale = residual_df > 1e-6 * len(y)
    scale = _squares(errors, weights) / residual_df if has_scale else None
    estimator = Loess(
        scale=scale,
        residual_df=residual_df if has_scale else None,
        axes=axes,
        surface=smooth.surface,
        level=level,
        edf=edf,
        cutoff=cutoff,
    )
    metrics = least_squares_metrics(frame, _squares(smooth.residuals, weights), _total_squares(y, weights), edf, scale)
    return Fitted(estimator, metrics, spec, (_LOWERED,) if smooth.lowered else ())


def _reweight(smoother: _Smoother, y: Vector, smooth: _Smooth, run: Run) -> tuple[_Smooth, Vector, float | None]:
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


def _trace(weight: Vector, per_weight: Vector) -> float:
    """No point adds more than 1, whatever interpolation says. Overwrites `per_weight`."""
    per_weight *= weight
    return float(np.minimum(per_weight, 1, out=per_weight).sum())


def _weighted(values: Vector, weights: Vector | None) -> Vector:
    return values if weights is None else weights * values


def _squares(values: Vector, weights: Vector | None) -> float:
    return float(values @ _weighted(values, weights))


def _total_squares(y: Vector, weights: Vector | None) -> float:
    return _squares(y - np.average(y, weights=weights), weights)
