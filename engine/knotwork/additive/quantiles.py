"""Conditional quantiles on the same terms as the mean, after Fasiolo and others (2021).

The pinball loss, rounded over a bandwidth h, is the binomial deviance of the response `probability` at the
linear predictor (eta - y) / h. So a quantile is a logistic fit to rescaled rows, and REML chooses its
smoothness. The bandwidth follows a pilot fit of the spread, and the rows are weighted so that the loss's
curvature equals the variance of its slope, as a log-likelihood's would.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import expit

from knotwork.additive.design.bands import Bands
from knotwork.additive.solving.irls import Estimate, Problem, Start, iterate
from knotwork.additive.solving.restrictions import Unrestricted
from knotwork.additive.solving.rows import ChangedRows, Chunk, RowsInMemory, thinned
from knotwork.families.family import Binomial, QuasiPoisson
from knotwork.frame import Frame
from knotwork.records import Vector

_CALIBRATION_ROWS = 100_000
_BANDWIDTH = 0.7  # times the residuals' local spacing, times edf / n to the power 1/5


@dataclass(frozen=True)
class _Pilot:
    """Banded coefficients of the mean, and of the log of the mean absolute residual."""

    mean: Vector
    log_spread: Vector
    mean_weight: float

    def locate(self, chunk: Chunk) -> tuple[Vector, Vector]:
        return chunk.bands.times(self.mean, chunk.offset), np.exp(chunk.bands.times(self.log_spread))


@dataclass(frozen=True)
class _Loss:
    """In units of the spread, about the mean."""

    quantile: float
    bandwidth: float
    probability: float
    """Not quite the one asked for: this one makes up for the rounding's bias."""
    curvature: float
    weight: float


def fit_quantiles(
    problem: Problem,
    mean: Estimate,
    probabilities: tuple[float, ...],
    frame: Frame,
    typical_error: float,
    mean_weight: float,
) -> list[Estimate]:
    if typical_error <= 1e-12 * abs(problem.mean):
        return [mean] * len(probabilities)
    centre = problem.banded(mean.coefficients)
    errors = ChangedRows(problem.rows, partial(_absolute_errors, centre, typical_error))
    spread = iterate(
        replace(
            problem,
            rows=errors,
            family=QuasiPoisson(),
            mean=typical_error,
            mean_offset=0,
            restriction=Unrestricted(),
            run=problem.run.part(0, 100),
        )
    )
    pilot = _Pilot(centre, problem.banded(spread.coefficients), mean_weight)
    sample = RowsInMemory(thinned(frame, _CALIBRATION_ROWS) if len(frame) > _CALIBRATION_ROWS else frame)
    residuals, weights = map(np.concatenate, sample.total(problem.layout.design, partial(_standardised, pilot)))
    estimates = []
    for index, probability in enumerate(probabilities):
        loss = _calibrate(residuals, weights, probability, mean.solution.edf.sum() / len(problem.rows))
        step = replace(problem, run=problem.run.part(index, len(probabilities)))
        first = iterate(replace(step, rows=ChangedRows(problem.rows, partial(_linearised, pilot, loss))))
        logistic = replace(
            step,
            rows=ChangedRows(problem.rows, partial(_as_logistic, pilot, loss)),
            family=Binomial(),
            mean=0.5,
        )
        estimates.append(iterate(logistic, Start(first.coefficients, first.smoothness.afresh())))
    return estimates


def _calibrate(residuals: Vector, weights: Vector, probability: float, edf_share: float) -> _Loss:
    reach = min(probability, 1 - probability) / 2
    reach = min(max(reach, 5 / len(residuals)), 0.25)
    places = np.clip([probability - reach, probability, probability + reach], 0, 1)
    below, quantile, above = np.quantile(residuals, places, weights=weights, method="inverted_cdf")
    bandwidth = _BANDWIDTH * max(above - below, 0.05) * edf_share**0.2
    slopes = expit((quantile - residuals) / bandwidth)
    smoothed = np.average(slopes, weights=weights)
    curvature = np.average(slopes * (1 - slopes), weights=weights)
    variance = np.average(weights * (slopes - smoothed) ** 2, weights=weights)
    return _Loss(quantile, bandwidth, smoothed, curvature, curvature / max(variance, 1e-12))


def _absolute_errors(centre: Vector, typical: float, chunk: Chunk) -> Chunk:
    errors = np.abs(chunk.y - chunk.bands.times(centre, chunk.offset))
    return chunk._replace(y=errors + 1e-3 * typical, offset=np.zeros(len(errors)))


def _standardised(pilot: _Pilot, chunks: Iterable[Chunk]) -> tuple[list[Vector], list[Vector]]:
    residuals, weights = [], []
    for chunk in chunks:
        mean, spread = pilot.locate(chunk)
        residuals.append((chunk.y - mean) / spread)
        weights.append(chunk.weights / pilot.mean_weight)
    return residuals, weights


def _linearised(pilot: _Pilot, loss: _Loss, chunk: Chunk) -> Chunk:
    """One scoring step from the pilot's quantile, as least squares: a start that Newton's method can trust."""
    mean, spread = pilot.locate(chunk)
    guess, width = mean + loss.quantile * spread, loss.bandwidth * spread
    y = guess + width * (loss.probability - expit((guess - chunk.y) / width)) / loss.curvature
    return chunk._replace(y=y, weights=chunk.weights / pilot.mean_weight * loss.weight * loss.curvature / width**2)


def _as_logistic(pilot: _Pilot, loss: _Loss, chunk: Chunk) -> Chunk:
    width = loss.bandwidth * pilot.locate(chunk)[1]
    bands = Bands(chunk.bands.values / width[:, None], chunk.bands.starts, chunk.bands.widths)
    weights = chunk.weights * (loss.weight / pilot.mean_weight)
    return Chunk(bands, np.full(len(width), loss.probability), weights, (chunk.offset - chunk.y) / width, chunk.columns)
