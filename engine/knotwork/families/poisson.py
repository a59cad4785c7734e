"""Counts, or rates with their exposure as the weight."""

from typing import ClassVar

import numpy as np
from scipy.special import gammaincc

from knotwork.families.counts import CountFamily, Quasi, negative_binomial_cdf, poisson_peak
from knotwork.support.parallel import kernel
from knotwork.support.records import Matrix, Vector


class Poisson(CountFamily):
    name = "poisson"
    is_canonical = True
    if_overdispersed: ClassVar[str | None] = "family 'negative_binomial' or 'quasi_poisson'"

    def derivatives(self, y: Vector, eta: Vector) -> Matrix:
        with np.errstate(over="ignore"):  # NumPy's exp and log take several rows at once, and numba's only one
            return _derivatives(y, eta, np.exp(eta), np.log(y + (y <= 0)))

    def variance(self, mu: Vector) -> Vector:
        return mu

    def constant(self, y: Vector, weights: Vector) -> float:
        return float(weights @ poisson_peak(y))

    def count_cdf(self, counts: Vector, mu: Vector, scale: float, sizes: Vector) -> Vector | None:
        return np.asarray(gammaincc(counts + 1, mu * sizes), float)


class QuasiPoisson(Quasi, Poisson):
    name = "quasi_poisson"
    spellings: ClassVar = {"quasipoisson": None}

    def count_cdf(self, counts: Vector, mu: Vector, scale: float, sizes: Vector) -> Vector | None:
        """It borrows the negative binomial with its mean and variance."""
        return negative_binomial_cdf(counts, mu * sizes, np.full(len(mu), scale - 1)) if scale > 1 else None


@kernel
def _derivatives(ys: Vector, etas: Vector, mus: Vector, log_ys: Vector) -> Matrix:
    out = np.empty((4, len(ys)))
    for row in range(len(ys)):
        y, mu = ys[row], mus[row]
        out[0, row] = (y * (log_ys[row] - etas[row]) if y > 0 else 0.0) - (y - mu)
        out[1, row], out[2, row], out[3, row] = y - mu, mu, mu
    return out
