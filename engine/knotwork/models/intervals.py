"""Standard errors and intervals, the same way for every method."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from knotwork.families.distribution import Distribution
from knotwork.families.family import Family
from knotwork.families.links import LINKS
from knotwork.methods.estimator import Estimator
from knotwork.models.distributions import quantiles_of
from knotwork.models.prediction import PredictOptions
from knotwork.support.errors import SpecError
from knotwork.support.records import Matrix, Notice, Vector
from knotwork.support.supervision import check_in

_ANGLES = 13  # the nearest is within 0.2% of the extreme
_FURTHER_ANGLES = np.arange(-3, 4) * np.pi / 8  # for each further parameter, whose times multiply
NO_STANDARD_ERRORS = Notice(
    code="no_standard_errors",
    message="This model has no standard errors: ridge and lasso support none, nor does a fit with no rows to spare.",
)


def critical_value(level: float, residual_df: float | None) -> float:
    tail = (1 + level) / 2
    return float(ndtri(tail) if residual_df is None else stdtrit(residual_df, tail))


def bounds(
    estimator: Estimator,
    eta: Vector,
    variance: Vector | None,
    weights: Vector | None,
    options: PredictOptions,
    columns: Sequence[Vector] = (),
) -> tuple[Vector, Vector, Vector]:
    """The mean's standard error, and the ends of an interval: for an observation if it has `weights` and `columns`."""
    family, scale = estimator.family, estimator.scale
    if family.has_classes and options.scale == "response":
        raise SpecError("A class has no prediction interval. Interval 'confidence' gives bands on the probabilities.")
    if variance is None or scale is None or not len(eta):
        return (np.full(len(eta), np.nan),) * 3
    link_se = np.sqrt(scale * variance)
    link = LINKS["identity"] if options.scale == "link" else family.link
    mu, critical = link.mean(eta), critical_value(options.level, estimator.residual_df)
    se = link_se * np.abs(link.slopes(eta)[0])
    if weights is None and estimator.why_no_confidence_interval:
        return se, np.full(len(se), np.nan), np.full(len(se), np.nan)
    if weights is None:
        return se, *link.means_between(eta - critical * link_se, eta + critical * link_se)
    if isinstance(family, Distribution):
        etas = estimator.linear_predictors(columns, len(eta))
        ends = np.array([quantiles_of(estimator, (1 + sign * options.level) / 2, etas, weights) for sign in (-1, 1)])
    else:
        etas, scores = eta[None], _scores(family, critical, options)
        ends = np.array([_observed(family, score, mu, se, scale, weights) for score in scores])
    between = _between_groups(estimator, columns, etas)
    if (new := between.any(axis=0)).any():
        between[0] += variance
        deviations = np.sqrt(scale * between[:, new])
        ends[:, new] = _in_a_new_group(estimator, etas[:, new], deviations, critical, weights[new])
    return se, ends[0], ends[1]


def _scores(family: Family, critical: float, options: PredictOptions) -> tuple[float, float]:
    """Only a normal family's own spread is judged by t."""
    score = critical if family.is_normal else critical_value(options.level, None)
    return -score, score


def _observed(family: Family, score: float, mu: Vector, se: Vector, scale: float, weights: Vector) -> Vector:
    """The quantile of a new observation that has this normal score."""
    if family.is_normal:
        return np.asarray(mu + score * np.sqrt(se**2 + scale / weights))
    mu = np.where(family.unsupported(mu) & (mu != 0), np.nan, mu)  # a link may lead out of the family's range
    return family.quantile(float(ndtr(score)), mu, se, scale, weights)


def _between_groups(estimator: Estimator, columns: Sequence[Vector], etas: Matrix) -> Matrix:
    """The variance that levels which the model never saw give each linear predictor. Any without a name come last."""
    fits, between = [estimator, *map(estimator.of_parameter, estimator.parameter_names[1:])], np.zeros(etas.shape)
    for own, fit in zip(between, fits, strict=False):
        if (variance := fit.new_group_variance(columns, len(own))) is not None:
            own += variance
    return between


def _in_a_new_group(estimator: Estimator, etas: Matrix, deviations: Matrix, critical: float, weights: Vector) -> Matrix:
    """An observation is a function of normal scores: its own, and its group's in each parameter. To first order, its
    quantiles are its extremes on a sphere of those (Hasofer and Lind 1974). That holds on any scale, however far
    groups differ.
    """
    if not (further := np.flatnonzero(deviations[1:].any(axis=1)) + 1).size:
        return _on_a_circle(estimator, etas, critical * deviations[0], critical, weights)
    ends, own = np.full((2, len(weights)), np.nan), deviations * (np.arange(len(etas)) == further[0])[:, None]
    for angle in _FURTHER_ANGLES:
        moved, radius = etas + critical * np.sin(angle) * own, critical * np.cos(angle)
        lower, upper = _in_a_new_group(estimator, moved, deviations - own, radius, weights)
        ends[:] = np.fmin(ends[0], lower), np.fmax(ends[1], upper)
    return ends


def _on_a_circle(estimator: Estimator, etas: Matrix, reach: Vector, critical: float, weights: Vector) -> Matrix:
    """The extremes over an observation's own score and its group's in the first parameter."""
    check_in()
    ends, link = np.full((2, len(reach)), np.nan), estimator.family.link
    for angle in np.linspace(0, np.pi / 2, _ANGLES):
        means = link.means_between(etas[0] - reach * np.cos(angle), etas[0] + reach * np.cos(angle))
        for end, mu, sign, extreme in zip(ends, means, (-1, 1), (np.fmin, np.fmax), strict=True):
            chance = float(ndtr(sign * critical * np.sin(angle)))
            extreme(end, quantiles_of(estimator, chance, np.array([link.eta(mu), *etas[1:]]), weights), out=end)
    return ends
