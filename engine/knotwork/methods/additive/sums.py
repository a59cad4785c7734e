"""The first pass of a fit, and the last, which least squares can mostly do without."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from knotwork.design.bands import Banded, BandedBasis
from knotwork.design.passes import Chunk
from knotwork.families.family import Family
from knotwork.families.histogram import WeightedHistogram
from knotwork.objectives.glm import Glm
from knotwork.solver.estimate import Estimate
from knotwork.support.records import Vector


class InitialSums(NamedTuple):
    columns: Banded
    weight: float
    response: float
    """The weighted sum of y, less its origin."""
    offset: float
    constant: float


def initial_sums(basis: BandedBasis, family: Family, origin: float, chunks: Iterable[Chunk]) -> InitialSums:
    columns, totals = basis.zeros(), np.zeros(4)
    for bands, y, weights, offset, _ in chunks:
        bands.add_transposed(np.ones(len(y)), columns)
        totals += np.array([weights.sum(), weights @ (y - origin), weights @ offset, family.constant(y, weights)])
    return InitialSums(columns, *totals.tolist())


class ResidualSums(NamedTuple):
    deviance: float
    null_deviance: float
    squares: float
    null_squares: float
    pearson: float
    skew: float
    """Σ (y - mu) V'(mu) / V(mu), for Fletcher's (2012) estimate of the scale."""
    still_moving: float
    """Rows that the last step moved far toward their y, though the deviance had settled: the sign of separation."""
    on_the_edge: float
    """Rows whose mean is next to the least or greatest that there can be."""
    histogram: WeightedHistogram


def known_squares(estimate: Estimate) -> ResidualSums | None:
    """Least squares that took one step from the mean needs no pass, unless its quadratic has too few digits left."""
    glm, quadratic = cast(Glm, estimate.objective), estimate.quadratic
    if not (glm.is_quadratic and quadratic.origin is glm.flat):
        return None
    squares, null = quadratic.value_at(estimate.coefficients), quadratic.value
    # The sizes of what was subtracted: the step's sums, and the coefficients' own, whose rounding is smaller.
    cancelled = null + quadratic.information.diagonal() @ (estimate.step**2 + 1e-8 * estimate.coefficients**2)
    if not squares > 1e-4 * cancelled + 1e-290:
        return None
    return ResidualSums(squares, null, squares, null, squares, 0, 0, 0, WeightedHistogram())


def residual_sums(estimate: Estimate, about_zero: bool = False) -> ResidualSums:
    """The null fit is the mean, whatever the offsets. `about_zero` makes it the offsets alone."""
    glm = cast(Glm, estimate.objective)
    design, mean = glm.design, None if about_zero else glm.mean
    step = None if glm.is_quadratic else design.banded(estimate.step)
    return glm.rows.total(
        design.basis, partial(_residuals, glm.family, design.banded(estimate.coefficients), step, mean)
    )


def _residuals(
    family: Family, coefficients: Banded, last_step: Banded | None, mean: float | None, chunks: Iterable[Chunk]
) -> ResidualSums:
    """`last_step` is None for least squares, where the sums of squares say everything."""
    totals, histogram, link = np.zeros(8), WeightedHistogram(), family.link
    for bands, y, weights, offset, _ in chunks:
        mu = link.mean(eta := bands.times(coefficients, offset))
        errors = y - mu
        squares, null_squares = weights @ errors**2, weights @ (y - (link.mean(offset) if mean is None else mean)) ** 2
        if last_step is None:
            totals += np.array([squares, null_squares, squares, null_squares, squares, 0, 0, 0])
            continue
        null_eta = offset if mean is None else np.full(len(y), link.eta(np.array(mean)))
        deviance, null_deviance = (family.losses(y, weights, each).deviance.sum() for each in (eta, null_eta))
        pearson, skew = _pearson_and_skew(family, y, weights, mu) if family.estimates_scale else (0, 0)
        histogram += family.histogram(y, weights)
        moves, edge = bands.times(last_step) * np.where(y > 0, 1, -1), 0
        if not family.has_default_link:
            room = np.abs(mu if family.is_normal else family.variance(mu))
            edge = int(np.count_nonzero(room < 1e-5 * np.abs(mu).mean()))
            moves *= family.on_default_scale(eta)[1][0]
        moving = 0 if family.is_normal else np.count_nonzero(moves > 0.5)
        totals += np.array([deviance, null_deviance, squares, null_squares, pearson, skew, moving, edge])
    return ResidualSums._make([*totals.tolist(), histogram])


def _pearson_and_skew(family: Family, y: Vector, weights: Vector, mu: Vector) -> tuple[float, float]:
    """A complex step gives V' exactly (Squire and Trapp 1998). Where a variance has underflowed, so has the error."""
    step = 1e-20 * np.abs(mu) + 1e-200
    variance = family.variance(mu + 1j * step)
    scaled = (y - mu) / np.maximum(variance.real, 1e-300)
    return float(weights @ (scaled * (y - mu))), float(scaled @ (variance.imag / step))
