"""Yes or no, or the share of yeses in a number of trials."""

import math
from typing import ClassVar

import numpy as np
from scipy.special import betaincinv

from knotwork.families.counts import CountFamily, Quasi, binomial_cdf, binomial_quantile, poisson_peak
from knotwork.support.parallel import kernel
from knotwork.support.records import Mask, Matrix, Vector


class Binomial(CountFamily):
    name = "binomial"
    links = ("logit", "probit", "cloglog", "log", "identity")
    support = "between 0 and 1"
    outcome: ClassVar[str | None] = "class"
    is_canonical = is_chance = True
    if_overdispersed: ClassVar[str | None] = "family 'quasi_binomial', or re() for the groups in a gam"

    def derivatives(self, y: Vector, eta: Vector) -> Matrix:
        odds = np.exp(-np.abs(eta))  # of the rarer outcome, so neither tail overflows or rounds to zero
        return _derivatives(y, eta, odds, np.log1p(odds))

    def variance(self, mu: Vector) -> Vector:
        return mu * (1 - mu)

    def unsupported(self, y: Vector) -> Mask:
        return (y < 0) | (y > 1)

    def constant(self, y: Vector, weights: Vector) -> float:
        mixed = (y > 0) & (y < 1)
        trials, hits = weights[mixed], weights[mixed] * y[mixed]
        return float((poisson_peak(hits) + poisson_peak(trials - hits) - poisson_peak(trials)).sum())

    def count_cdf(self, counts: Vector, mu: Vector, scale: float, sizes: Vector) -> Vector | None:
        return binomial_cdf(counts, sizes, mu)

    def quantile(self, probability: float, mu: Vector, se: Vector, scale: float, weights: Vector) -> Vector:
        trials = np.maximum(np.round(weights), 1)
        return binomial_quantile(probability, trials, np.clip(mu, 0, 1)) / trials


class QuasiBinomial(Quasi, Binomial):
    name = "quasi_binomial"
    spellings: ClassVar = {"quasibinomial": None}

    def count_cdf(self, counts: Vector, mu: Vector, scale: float, sizes: Vector) -> Vector | None:
        return None

    def quantile(self, probability: float, mu: Vector, se: Vector, scale: float, weights: Vector) -> Vector:
        """Of the beta distribution with this mean and variance, which at the largest variance is a yes or a no."""
        size = np.maximum(1 / (scale / weights + se**2 / self.variance(mu)) - 1, 1e-4)
        return np.asarray(betaincinv(mu * size, (1 - mu) * size, probability), float)


@kernel
def _derivatives(ys: Vector, etas: Vector, odds: Vector, log_totals: Vector) -> Matrix:
    out = np.empty((4, len(ys)))
    for row in range(len(ys)):
        y, eta, common = ys[row], etas[row], 1 / (1 + odds[row])
        rare = odds[row] * common
        mu = common if eta > 0 else rare
        rest = rare if eta > 0 else common
        out[0, row], out[1, row] = max(eta, 0.0) - y * eta + log_totals[row], y * rest - (1 - y) * mu
        out[2, row], out[3, row] = mu * rest, mu * rest * (rest - mu)
    for row in range(len(ys)):  # apart, so that the loop above is vectorised
        share = ys[row]
        if share * (1 - share) > 0:
            out[0, row] += share * math.log(share) + (1 - share) * math.log1p(-share)
    return out
