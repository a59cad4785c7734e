"""Conditional quantiles on the same terms as the mean, after Fasiolo and others (2021).

The pinball loss, rounded over a bandwidth h, is the binomial deviance of the response `probability` at the
linear predictor (eta - y) / h. So a quantile is a logistic fit to rescaled rows, and REML chooses its
smoothness. The bandwidth follows a pilot fit of the spread, and the rows are weighted so that the loss's
curvature equals the variance of its slope, as a log-likelihood's would.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from knotwork.additive.algebra import intercept_only
from knotwork.additive.design.bands import Bands
from knotwork.additive.solving.dispersion import Dispersion
from knotwork.additive.solving.irls import iterate
from knotwork.additive.solving.problem import Estimate, Problem, Start
from knotwork.additive.solving.restrictions import Unrestricted
from knotwork.additive.solving.rows import LARGEST_SAMPLE, ChangedRows, Chunk, Rows, RowsInMemory, thinned
from knotwork.families.family import Binomial, QuasiPoisson
from knotwork.families.losses import Losses
from knotwork.frame import Frame
from knotwork.records import Vector

_MOST_ROUNDS = 5
_LEAST_SPREAD = 3e-3  # of the typical residual; rows that the mean fits exactly must not weigh infinitely
_BANDWIDTH = 0.7  # times the residuals' local spacing, times edf / n to the power 1/5


@dataclass(frozen=True)
class _Pilot:
    """Banded coefficients of a curve near the quantile, and of the log of the mean absolute residual."""

    centre: Vector
    log_spread: Vector

    def locate(self, chunk: Chunk) -> tuple[Vector, Vector]:
        return chunk.bands.times(self.centre), np.exp(chunk.bands.times(self.log_spread)) + _LEAST_SPREAD


@dataclass(frozen=True)
class _Loss:
    """In units of the spread, about the pilot's centre."""

    quantile: float
    bandwidth: float
    probability: float
    """Not quite the one asked for: this one makes up for the rounding's bias."""
    curvature: float
    weight: float


@dataclass(frozen=True)
class _RoundedPinball(Binomial):
    """Far from the curve the loss is straight. A floor under its curvature keeps Newton's steps finite there."""

    floor: float = 0.0

    def losses(self, y: Vector, weights: Vector, eta: Vector, expected: bool = False) -> Losses:
        exact = super().losses(y, weights, eta)
        return exact._replace(weight=exact.weight + self.floor * weights)


class QuantileCurve(NamedTuple):
    coefficients: Vector
    converged: bool


def fit_quantiles(
    problem: Problem, mean: Estimate, probabilities: tuple[float, ...], frame: Frame, unit: float, mean_weight: float
) -> list[QuantileCurve]:
    """`unit` is the size of a typical residual from the mean."""
    if unit <= 1e-12 * abs(problem.mean):
        return [QuantileCurve(mean.coefficients, True)] * len(probabilities)
    origin = intercept_only(problem.layout.size, mean.coefficients[0])
    rescale = partial(_rescaled, origin[0], unit, mean_weight)
    problem = replace(problem, rows=ChangedRows(problem.rows, rescale), mean=0, mean_offset=0)
    sample = ChangedRows(RowsInMemory(thinned(frame, LARGEST_SAMPLE, len(problem.rows))), rescale)
    centre = problem.banded((mean.coefficients - origin) / unit)
    errors = ChangedRows(problem.rows, partial(_absolute_errors, centre))
    spread = replace(problem, rows=errors, family=QuasiPoisson(), mean=1, restriction=Unrestricted())
    pilot = _Pilot(centre, problem.banded(iterate(replace(spread, run=problem.run.part(0, 100))).coefficients))
    edf_share, curves = mean.solution.edf.sum() / len(problem.rows), []
    for index, probability in enumerate(probabilities):
        step = replace(problem, run=problem.run.part(index, len(probabilities)))
        estimate = _fit_quantile(step, sample, pilot, probability, edf_share)
        curves.append(QuantileCurve(origin + unit * estimate.coefficients, estimate.converged))
    return curves


def _fit_quantile(problem: Problem, sample: Rows, pilot: _Pilot, probability: float, edf_share: float) -> Estimate:
    """If the rows crowd the fitted curve far more than they did the pilot, as at a heap of zeros, sharpen the loss."""
    loss = _calibrate(problem, sample, pilot, probability, edf_share)
    for _ in range(_MOST_ROUNDS):
        first = iterate(replace(problem, rows=ChangedRows(problem.rows, partial(_linearised, pilot, loss))))
        rows = ChangedRows(problem.rows, partial(_as_logistic, pilot, loss))
        family = _RoundedPinball(floor=loss.curvature / 10)
        start = Start(first.coefficients, Dispersion(family, None), first.smoothness.afresh())
        estimate = iterate(replace(problem, rows=rows, family=family, mean=0.5), start)
        pilot = replace(pilot, centre=problem.banded(estimate.coefficients))
        if 0.7 * loss.bandwidth < (loss := _calibrate(problem, sample, pilot, probability, edf_share)).bandwidth:
            break
    return estimate


def _calibrate(problem: Problem, sample: Rows, pilot: _Pilot, probability: float, edf_share: float) -> _Loss:
    residuals, weights = map(np.concatenate, sample.total(problem.layout.design, partial(_standardised, pilot)))
    reach = min(probability, 1 - probability) / 2
    reach = min(max(reach, 5 / len(residuals)), 0.25)
    places = np.clip([probability - reach, probability, probability + reach], 0, 1)
    below, quantile, above = np.quantile(residuals, places, weights=weights, method="inverted_cdf")
    bandwidth = _BANDWIDTH * max(above - below, 0.01) * (edf_share * float(np.mean(weights**2))) ** 0.2
    slopes = expit((quantile - residuals) / bandwidth)
    smoothed = np.average(slopes, weights=weights)
    curvature = np.average(slopes * (1 - slopes), weights=weights)
    variance = np.average(weights * (slopes - smoothed) ** 2, weights=weights)
    return _Loss(quantile, bandwidth, smoothed, curvature, curvature / max(variance, 1e-12))


def _rescaled(origin: float, unit: float, mean_weight: float, chunk: Chunk) -> Chunk:
    y = (chunk.y - origin - chunk.offset) / unit
    return chunk._replace(y=y, weights=chunk.weights / mean_weight, offset=np.zeros(len(y)))


def _absolute_errors(centre: Vector, chunk: Chunk) -> Chunk:
    return chunk._replace(y=np.abs(chunk.y - chunk.bands.times(centre)) + _LEAST_SPREAD)


def _standardised(pilot: _Pilot, chunks: Iterable[Chunk]) -> tuple[list[Vector], list[Vector]]:
    residuals, weights = [], []
    for chunk in chunks:
        centre, spread = pilot.locate(chunk)
        residuals.append((chunk.y - centre) / spread)
        weights.append(chunk.weights)
    return residuals, weights


def _linearised(pilot: _Pilot, loss: _Loss, chunk: Chunk) -> Chunk:
    """One scoring step from the pilot's quantile, as least squares: a start that Newton's method can trust."""
    centre, spread = pilot.locate(chunk)
    guess, width = centre + loss.quantile * spread, loss.bandwidth * spread
    y = guess + width * (loss.probability - expit((guess - chunk.y) / width)) / loss.curvature
    return chunk._replace(y=y, weights=chunk.weights * loss.weight * loss.curvature / width**2)


def _as_logistic(pilot: _Pilot, loss: _Loss, chunk: Chunk) -> Chunk:
    width = loss.bandwidth * pilot.locate(chunk)[1]
    bands = Bands(chunk.bands.values / width[:, None], chunk.bands.starts, chunk.bands.widths)
    weights = chunk.weights * loss.weight
    return Chunk(bands, np.full(len(width), loss.probability), weights, -chunk.y / width, chunk.columns)
