"""From rows to a fitted LOESS: smooth, reweight if asked, and estimate the residual scale."""

from dataclasses import dataclass

import numpy as np

from knotwork.frames.frame import Frame
from knotwork.methods.estimator import Fitted, least_squares_metrics
from knotwork.methods.loess.estimator import Exact, Loess, bisquare
from knotwork.methods.loess.grid import Grid
from knotwork.methods.loess.kernels import COLLINEAR, FIT, INFLUENCE, SUPPORT, VARIANCE, Sources
from knotwork.methods.loess.knots import build_grid
from knotwork.methods.loess.points import Cloud, blocks, gather, learn_axes
from knotwork.methods.loess.windows import Windows, shear_for, window_rows
from knotwork.specs.methods import LoessSpec
from knotwork.support.errors import DataError
from knotwork.support.parallel import kernel, thread_map
from knotwork.support.records import Notice, Vector
from knotwork.support.run import Run
from knotwork.support.supervision import check_in

EXACT_POINTS = 5_000
"""Up to this many distinct points, nothing is interpolated."""
_PASSES = 5  # of a robust fit: a plain one, three reweighted, and one for the scale
_LOWERED = Notice(
    code="degree_lowered",
    message="Some windows hold too few distinct values of x for the degree, and were fitted with fewer "
    "terms. Raise span or lower degree.",
)


@dataclass(frozen=True)
class _Smooth:
    surface: Exact | Grid
    condensed: Exact | None
    lowered: bool
    fitted: Vector | None
    """At the points, less the level."""
    edf: float
    """tr(L), for the smoother matrix L."""
    variance_df: float
    """tr(L'L)."""
    rss: float
    tss: float


@dataclass(frozen=True)
class _Smoother:
    """Smooths any response, less `level`, over the same rows."""

    cloud: Cloud
    windows: Windows
    weights: Vector | None
    level: float
    keeps_fitted: bool

    def __call__(self, y: Vector, run: Run, robustness: Vector | None = None) -> _Smooth:
        cloud, windows, weights = self.cloud, self.windows, self.weights
        if robustness is not None:
            weights = robustness if weights is None else weights * robustness
        weight = cloud.counts if weights is None else cloud.pool(None, weights)[0]
        noise = weight if robustness is None else cloud.pool(weights, robustness)[0]
        total, within = cloud.pool(weights, y, self.level)
        sources, whole = Sources(windows.boxes.size, cloud.points, weight, total, noise), weight.sum()
        tss = within + _between(weight, total, total.sum() / whole)
        surface: Exact | Grid
        condensed = None
        if len(weight) > EXACT_POINTS and (built := build_grid(windows, sources, cloud.sample, tss / whole, run)):
            surface, lowered = built.grid, built.lowered
            condensed = Exact.without_y(*built.condensed) if built.condensed else None
        else:
            exact = windows.fit_at(cloud.points, run, sources)
            surface, lowered = Exact.of(windows, sources), exact[SUPPORT].min() <= COLLINEAR
        fitted = np.empty(len(weight)) if self.keeps_fitted else None

        def evaluate(part: slice) -> tuple[float, ...]:
            fits = surface.fit_at(cloud.points[:, part]) if isinstance(surface, Grid) else exact[:, part]
            if fitted is not None:
                fitted[part] = fits[FIT]
            return _sums(weight[part], total[part], fits[FIT], fits[INFLUENCE], fits[VARIANCE])

        edf, variance_df, between = np.sum(thread_map(evaluate, blocks(len(weight))), axis=0)
        return _Smooth(surface, condensed, lowered, fitted, edf, variance_df, within + between, tss)

    def residuals(self, y: Vector, smooth: _Smooth) -> Vector:
        assert smooth.fitted is not None
        return y - self.level - self.cloud.spread(smooth.fitted)


def fit_loess(spec: LoessSpec, frame: Frame, run: Run) -> Fitted[Loess]:
    assert spec.span is not None
    if window_rows(len(frame), spec.span) < 1:
        raise DataError(f"A span of {spec.span:g} leaves none of the {len(frame)} rows in a window. Raise span.")
    axes, y = learn_axes(frame.columns, frame.variables), frame.y
    check_in()
    cloud = gather(frame.columns, axes)
    check_in()
    level = float(np.median(y)) if spec.robust else frame.response.mean
    windows = Windows.over(cloud.points, cloud.counts, spec.span, spec.degree, shear_for(cloud.sample))
    smoother = _Smoother(cloud, windows, frame.weights, level, spec.robust)
    smooth = smoother(y, run.part(0, _PASSES if spec.robust else 1))
    edf, tss, cutoff = smooth.edf, smooth.tss, None
    residual_df = len(y) - 2 * edf + smooth.variance_df  # the expected RSS, over `scale`
    rss = scale_rss = smooth.rss
    if spec.robust and (robust := _reweight(smoother, y, smooth, run)):
        smooth, scale_rss, cutoff = robust
        rss = float(frame.weights_or_ones @ smoother.residuals(y, smooth) ** 2)
    has_scale = residual_df > 1e-6 * len(y)
    estimator = Loess(
        scale=scale_rss / residual_df if has_scale else None,
        residual_df=residual_df if has_scale else None,
        axes=axes,
        surface=smooth.surface,
        condensed=smooth.condensed,
        level=level,
        edf=edf,
        cutoff=cutoff,
    )
    metrics = least_squares_metrics(frame, rss, tss, edf, estimator.scale)
    return Fitted(estimator, metrics, spec, (_LOWERED,) if smooth.lowered else ())


def _reweight(smoother: _Smoother, y: Vector, smooth: _Smooth, run: Run) -> tuple[_Smooth, float, float] | None:
    """The robust fit, the RSS that estimates its scale, and its last cutoff. None if the plain fit is perfect."""
    rounding = 1e-10 * np.abs(y - smoother.level).mean()
    sizes = np.abs(smoother.residuals(y, smooth))
    if sizes.max() <= rounding:
        return None
    # Where most rows fit perfectly, six medians would reject all the rest. The last real cutoff stands.
    cutoff = 6 * float(np.median(sizes[sizes > rounding]))
    for step in range(1, _PASSES - 1):
        if (typical := float(np.median(sizes))) > rounding:
            cutoff = 6 * typical
        robustness = bisquare(sizes, cutoff)
        smooth = smoother(y, run.part(step, _PASSES), robustness)
        sizes = np.abs(residuals := smoother.residuals(y, smooth))
    # Pseudo-values: a response whose plain fit varies as the robust fit does.
    slope = 5 * robustness.mean() - 4 * np.sqrt(robustness).mean()
    pseudo = y + residuals * (robustness / slope - 1)
    return smooth, smoother(pseudo, run.part(_PASSES - 1, _PASSES)).rss, cutoff


@kernel
def _between(weight: Vector, total: Vector, mean: float) -> float:
    """The squared error of the points' means about one number."""
    squares = 0.0
    for point in range(len(weight)):
        squares += weight[point] * (total[point] / weight[point] - mean) ** 2
    return squares


@kernel
def _sums(weight: Vector, total: Vector, fit: Vector, influence: Vector, variance: Vector) -> tuple[float, ...]:
    """Some points' parts of tr(L) and of tr(L'L), and the squared error of their means."""
    edf = variance_df = squares = 0.0
    for point in range(len(weight)):
        edf += min(weight[point] * influence[point], 1.0)  # no point adds more, whatever interpolation says
        variance_df += min(weight[point] * variance[point], 1.0)
        squares += weight[point] * (total[point] / weight[point] - fit[point]) ** 2
    return edf, variance_df, squares
