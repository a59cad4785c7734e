"""Links between a mean and its linear predictor."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from scipy.special import expit, log_ndtr, logit, ndtr, ndtri

from knotwork.support.closed_form import Apply, Chain, Form, Once, Pieces
from knotwork.support.records import Vector

Derivatives3 = tuple[Vector, Vector, Vector]


class Link(ABC):
    name: str
    scale: ClassVar[str]
    """How to call the response on this scale."""
    gives_ratios: ClassVar[bool] = False
    """Whether a difference in eta is the logarithm of a ratio of means or of odds."""
    sure: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    """Beyond these, a float cannot tell the mean from its limit."""

    is_power: ClassVar[bool] = False
    """If so, a fit must keep eta to one side of zero."""

    @abstractmethod
    def eta(self, mu: Vector) -> Vector: ...

    @abstractmethod
    def mean(self, eta: Vector) -> Vector: ...

    @abstractmethod
    def slopes(self, eta: Vector) -> Derivatives3:
        """The mean's first three derivatives in eta."""

    @abstractmethod
    def closed_form(self, eta: Form) -> Form:
        """Of the mean."""

    def mean_and_slope(self, eta: Vector) -> tuple[Vector, Vector]:
        """For averages of millions of means, where the two can share their work."""
        return self.mean(eta), self.slopes(eta)[0]

    def unit(self, mu: float) -> float:
        """A change in eta that is large, near this mean."""
        return 1.0

    def means_between(self, low: Vector, high: Vector) -> tuple[Vector, Vector]:
        """The least and greatest mean over an interval of eta."""
        return self.mean(low), self.mean(high)


class Identity(Link):
    name, scale = "identity", "{}"

    def eta(self, mu: Vector) -> Vector:
        return mu

    def mean(self, eta: Vector) -> Vector:
        return eta

    def slopes(self, eta: Vector) -> Derivatives3:
        return np.ones_like(eta), np.zeros_like(eta), np.zeros_like(eta)

    def closed_form(self, eta: Form) -> Form:
        return eta

    def unit(self, mu: float) -> float:
        return abs(mu)


class Log(Link):
    name, scale, gives_ratios = "log", "log {}", True

    def eta(self, mu: Vector) -> Vector:
        return np.log(mu)

    def mean(self, eta: Vector) -> Vector:
        return np.exp(eta)

    def slopes(self, eta: Vector) -> Derivatives3:
        return (np.exp(eta),) * 3

    def mean_and_slope(self, eta: Vector) -> tuple[Vector, Vector]:
        return (np.exp(eta),) * 2

    def closed_form(self, eta: Form) -> Form:
        return Apply("exp", [eta])


class Logit(Link):
    name, scale, gives_ratios = "logit", "log odds of {}", True

    def eta(self, mu: Vector) -> Vector:
        return logit(mu)

    def mean(self, eta: Vector) -> Vector:
        return expit(eta)

    def slopes(self, eta: Vector) -> Derivatives3:
        mu, rest = expit(eta), expit(-eta)
        return mu * rest, mu * rest * (rest - mu), mu * rest * (1 - 6 * mu * rest)

    def mean_and_slope(self, eta: Vector) -> tuple[Vector, Vector]:
        mu = 1 / (1 + (odds := np.exp(np.minimum(-eta, 700))))  # against; NumPy's exp is far quicker than expit
        return mu, mu * odds * mu

    def closed_form(self, eta: Form) -> Form:
        return Apply("/", [1.0, Chain("+", [1.0, Apply("exp", [Apply("-", [0.0, eta])])])])


class Probit(Link):
    name, scale, sure = "probit", "probit of {}", (-30, 7.5)

    def eta(self, mu: Vector) -> Vector:
        return ndtri(mu)

    def mean(self, eta: Vector) -> Vector:
        return ndtr(eta)

    def slopes(self, eta: Vector) -> Derivatives3:
        density = np.exp(-(eta**2) / 2) / math.sqrt(2 * math.pi)
        return density, -eta * density, (eta**2 - 1) * density

    def closed_form(self, eta: Form) -> Form:
        """Few databases have the normal distribution. Its log odds are smooth, so polynomials give them to 1e-11."""
        edges, nodes = np.arange(-10.0, 11), (1 + np.polynomial.chebyshev.chebpts1(11)) / 2
        places = edges[:-1] + nodes[:, None]
        powers = np.pad(
            np.linalg.solve(np.vander(nodes, increasing=True), log_ndtr(places) - log_ndtr(-places)).T, [(1,), (0,)]
        )
        powers[[0, -1], 0] = -60, 60
        origins = np.append(edges[0], edges)
        return Once(eta, lambda x: Logit().closed_form(Pieces(x, edges, origins, np.ones(len(origins)), powers)))


class ComplementaryLogLog(Link):
    name, scale, sure = "cloglog", "log hazard of {}", (-600, 3.4)

    def eta(self, mu: Vector) -> Vector:
        return np.log(-np.log1p(-mu))

    def mean(self, eta: Vector) -> Vector:
        return -np.expm1(-np.exp(eta))

    def slopes(self, eta: Vector) -> Derivatives3:
        hazard = np.exp(np.minimum(eta, 100))
        first = hazard * np.exp(-hazard)
        return first, first * (1 - hazard), first * ((1 - hazard) ** 2 - hazard)

    def closed_form(self, eta: Form) -> Form:
        return Apply("-", [1.0, Apply("exp", [Apply("-", [0.0, Apply("exp", [eta])])])])


class Power(Link):
    """eta = mu^power"""

    scale, is_power = "transformed {}", True

    def __init__(self, name: str, power: float) -> None:
        self.name, self._power = name, power

    def eta(self, mu: Vector) -> Vector:
        return np.power(mu, self._power)

    def mean(self, eta: Vector) -> Vector:
        return np.power(eta, 1 / self._power)

    def slopes(self, eta: Vector) -> Derivatives3:
        a = 1 / self._power
        factors = np.cumprod([a, a - 1, a - 2])
        first, second, third = (c * eta ** (a - k) if c else 0 * eta for k, c in enumerate(factors.tolist(), 1))
        return first, second, third

    def closed_form(self, eta: Form) -> Form:
        return Apply("^", [eta, 1 / self._power])

    def unit(self, mu: float) -> float:
        return float(abs(mu) ** self._power)

    def means_between(self, low: Vector, high: Vector) -> tuple[Vector, Vector]:
        """An interval that reaches zero ends there, which under a negative power leaves the mean unbounded."""
        sign = np.where(low + high < 0, -1.0, 1.0)
        ends = [self.mean(sign * np.maximum(sign * end, 0)) for end in (low, high)]
        return np.minimum(*ends), np.maximum(*ends)


LINKS: dict[str, Link] = {
    link.name: link
    for link in (
        Identity(),
        Log(),
        Logit(),
        Probit(),
        ComplementaryLogLog(),
        Power("inverse", -1),
        Power("sqrt", 0.5),
        Power("inverse_squared", -2),
    )
}
