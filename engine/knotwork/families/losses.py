"""Each family's deviance and its derivatives in eta, row by row."""

import math
from typing import NamedTuple

import numpy as np

from knotwork.parallel import kernel
from knotwork.records import Matrix, Vector

GAUSSIAN, BINOMIAL, POISSON, GAMMA, NEGATIVE_BINOMIAL, TWEEDIE = range(6)


class Losses(NamedTuple):
    """All include the prior weights. The derivatives are those of half the deviance."""

    deviance: Vector
    score: Vector
    """Minus the first derivative."""
    weight: Vector
    """The second derivative, or its expectation."""
    weight_slope: Vector
    """The third derivative."""


@kernel
def losses(family: int, shape: float, ys: Vector, weights: Vector, etas: Vector, expected: bool) -> Matrix:
    out = np.empty((4, len(ys)))
    for row in range(len(ys)):
        y, eta = ys[row], etas[row]
        if family == GAUSSIAN:
            half, score, weight, slope = (y - eta) ** 2 / 2, y - eta, 1.0, 0.0
        elif family == BINOMIAL:
            odds = math.exp(-abs(eta))  # of the rarer outcome, so neither tail overflows or rounds to zero
            common = 1 / (1 + odds)
            mu, complement = (common, odds * common) if eta > 0 else (odds * common, common)
            half = max(eta, 0.0) - y * eta + math.log1p(odds)
            if 0 < y < 1:
                half += y * math.log(y) + (1 - y) * math.log1p(-y)
            score, weight = y * complement - (1 - y) * mu, mu * complement
            slope = weight * (complement - mu)
        elif family == POISSON:
            mu = math.exp(eta)
            half = (y * (math.log(y) - eta) if y > 0 else 0.0) - (y - mu)
            score, weight, slope = y - mu, mu, mu
        elif family == GAMMA:
            ratio = y * math.exp(-eta)
            half, score, slope = ratio - 1 - math.log(ratio), ratio - 1, -ratio
            weight = 1.0 if expected else ratio
        elif family == NEGATIVE_BINOMIAL:
            mu = math.exp(eta)
            share = mu / (mu + shape)
            half = (y * (math.log(y) - eta) if y > 0 else 0.0) + (y + shape) * math.log1p((mu - y) / (y + shape))
            score, observed = (y - mu) * shape / (mu + shape), (y + shape) * share * shape / (mu + shape)
            weight, slope = shape * share if expected else observed, observed * (1 - 2 * share)
        else:
            up, down = 2 - shape, shape - 1
            rising, falling = math.exp(up * eta), y * math.exp(-down * eta) if y > 0 else 0.0
            half = rising / up + falling / down - y**up / (up * down)
            score, slope = falling - rising, up**2 * rising - down**2 * falling
            weight = rising if expected else up * rising + down * falling
        out[0, row] = 2 * weights[row] * (0.0 if half < 0 else half)
        out[1, row] = weights[row] * score
        out[2, row] = weights[row] * weight
        out[3, row] = weights[row] * slope
    return out
