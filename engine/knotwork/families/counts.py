"""What the families of counts share. Their quantiles take a bounded number of steps, which SciPy's may not."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np
from scipy.special import betainc, gammaincinv, ndtri

from knotwork.families.family import Family, LikelihoodSums
from knotwork.support.parallel import kernel
from knotwork.support.records import Indices, Vector
from knotwork.support.supervision import check_in

_HUGE = 1e9  # from here on a count is as good as continuous, and the beta function is slow


class CountFamily(Family):
    """The response is a count over its precision: a share of trials, a rate, or the count itself."""

    outcome: ClassVar[str | None] = "count"

    @abstractmethod
    def count_cdf(self, counts: Vector, mu: Vector, scale: float, sizes: Vector) -> Vector | None: ...

    def has_distribution(self, y: Vector, weights: Vector) -> bool:
        return _are_whole(y * self.precisions(weights))

    def chances(self, y: Vector, mu: Vector, scale: float, weights: Vector) -> tuple[Vector, Vector] | None:
        sizes = self.precisions(weights)
        counts = np.round(y * sizes) + np.array([[-1], [0]])
        if not _are_whole(y * sizes) or (chances := self.count_cdf(counts, mu, scale, sizes)) is None:
            return None
        below, through = np.where(counts < 0, 0, chances)
        return below, through

    def quantile(self, probability: float, mu: Vector, se: Vector, scale: float, weights: Vector) -> Vector:
        """Of the negative binomial with the count's mean and variance."""
        sizes = self.precisions(weights)
        excess = np.maximum((scale * self.variance(mu) + sizes * se**2) / mu - 1, 1e-9)
        return negative_binomial_quantile(probability, mu * sizes, excess) / sizes


class Quasi(CountFamily):
    """Another family's mean, and its variance times a scale. No distribution has just those."""

    estimates_scale = True
    outcome: ClassVar[str | None] = None
    if_overdispersed: ClassVar[str | None] = None

    def log_likelihood(self, sums: LikelihoodSums, scale: float) -> float:
        return np.nan

    def has_distribution(self, y: Vector, weights: Vector) -> bool:
        return False


def _are_whole(counts: Vector) -> bool:
    return bool(np.abs(counts - np.round(counts)).max() < 0.05)


@kernel
def poisson_peak(counts: Vector) -> Vector:
    """The log chance of a count that equals its mean. Stirling's series takes over before cancellation does."""
    peaks, seen, known = np.empty(len(counts)), np.zeros(256), np.zeros(256)  # most counts are small, and repeat
    for row, count in enumerate(counts):
        slot = int(count) if 0 <= count < 255 else 255
        if count != seen[slot]:
            seen[slot] = count
            if count > 1e4:
                known[slot] = -math.log(2 * math.pi * count) / 2 - 1 / (12 * count)
            else:
                known[slot] = count * math.log(count) - count - math.lgamma(count + 1) if count else 0.0
        peaks[row] = known[slot]
    return peaks


def negative_binomial_cdf(counts: Vector, mean: Vector, excess: Vector) -> Vector:
    """The variance is mean × (1 + excess)."""
    return np.asarray(betainc(mean / excess, counts + 1, 1 / (1 + excess)), float)


def binomial_cdf(counts: Vector, trials: Vector, chance: Vector) -> Vector:
    return np.where(counts + 0.5 > trials, 1, 1 - betainc(counts + 1, trials - counts, chance))


def negative_binomial_quantile(probability: Vector | float, mean: Vector, excess: Vector) -> Vector:
    rough = (1 + excess) * gammaincinv(mean / (1 + excess), probability)  # of the Gamma with that mean and variance
    variance = mean * (1 + excess)
    return _search(probability, rough, mean, variance, lambda k, at: negative_binomial_cdf(k, mean[at], excess[at]))


def binomial_quantile(probability: float, trials: Vector, chance: Vector) -> Vector:
    mean, variance = trials * chance, trials * chance * (1 - chance)
    rough = mean + ndtri(probability) * np.sqrt(variance)
    counts = _search(probability, rough, mean, variance, lambda k, at: binomial_cdf(k, trials[at], chance[at]))
    return np.minimum(counts, trials)


def _search(
    probability: Vector | float, rough: Vector, mean: Vector, variance: Vector, cdf: Callable[[Vector, Indices], Vector]
) -> Vector:
    """The least count whose `cdf` reaches the probability, by bisection within Cantelli's bounds. Or else `rough`."""
    probability = np.broadcast_to(probability, len(mean))
    odds = probability / np.maximum(1 - probability, 1e-17)
    low = np.floor(np.maximum(mean - np.sqrt(variance / odds), 0)) - 1
    high = np.ceil(mean + np.sqrt(variance * odds))
    is_exact = (mean < _HUGE) & (high < 2.0**53)
    while (at := np.flatnonzero(is_exact & (high - low > 1))).size:
        check_in()
        middle = np.floor((low[at] + high[at]) / 2)
        reaches = cdf(middle, at) >= probability[at] * (1 - 1e-12)
        low[at], high[at] = np.where(reaches, low[at], middle), np.where(reaches, middle, high[at])
    return np.where(is_exact, high, np.round(np.maximum(rough, 0)))
