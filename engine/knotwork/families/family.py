"""What every family answers. A family writes its loss for its default link, and the chain rule serves the others."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np

from knotwork.families.histogram import WeightedHistogram
from knotwork.families.links import LINKS, Derivatives3, Link
from knotwork.support.parallel import kernel
from knotwork.support.records import Mask, Matrix, Vector, read_only
from knotwork.support.supervision import check_in

Measure = Literal["squared_error", "deviance", "minus_two_log_likelihood", "partial_likelihood", "pinball"]


class Losses(NamedTuple):
    """Row by row, with the prior weights. The derivatives are those of half the deviance, in eta."""

    deviance: Vector
    score: Vector
    """Minus the first derivative."""
    weight: Vector
    """The second derivative, or its expectation."""
    weight_slope: Vector
    """The third derivative."""


class LikelihoodSums(NamedTuple):
    """What the log-likelihood of a fit takes from its rows."""

    rows: int
    weight: float
    deviance: float
    constant: float
    histogram: WeightedHistogram


@dataclass(frozen=True)
class Family(ABC):
    name: ClassVar[str]
    spellings: ClassVar[Mapping[str, str | None]] = {}
    """R's names for it, each with the link that R then takes if that is not our default."""
    links: ClassVar[tuple[str, ...]] = ("log", "identity", "sqrt")
    """The first is the default."""
    support: ClassVar[str] = "zero or more"
    estimates_scale: ClassVar[bool] = False
    is_canonical: ClassVar[bool] = False
    """Whether the observed information is the expected, under the default link."""
    is_normal: ClassVar[bool] = False
    is_chance: ClassVar[bool] = False
    """Whether the mean is the chance of an event, so that the response may be two labels."""
    has_classes: ClassVar[bool] = False
    """Whether the response is any number of labels."""
    outcome: ClassVar[str | None] = "continuous"
    """Likelihoods can be compared only among families that agree in this. None for a family without one."""
    weights_are_precisions: ClassVar[bool] = False
    """Whether, in its likelihood, a weight divides a row's variance. Otherwise the row counts so many times."""
    has_histogram: ClassVar[bool] = False
    """Whether its scale or its own parameter has no closed form, and is found from `saturated`."""
    histogram_moves: ClassVar[bool] = False
    """Whether `histogram` depends on its own parameter."""
    scale_is_by_reml: ClassVar[bool] = False
    parameter_name: ClassVar[str | None] = None
    """What the metrics call the family's own parameter, if it has one."""
    parameter_range: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    if_overdispersed: ClassVar[str | None] = None
    """What to use instead, for a family whose variance is fixed by its mean."""

    link_name: str | None = None
    parameter: float = 0.0
    is_fixed: bool = False
    """Whether its own parameter was given."""

    @abstractmethod
    def derivatives(self, y: Vector, eta: Vector) -> Matrix:
        """Four rows, for weight 1 and the default link: half the deviance, minus its slope in eta, and the next two."""

    @abstractmethod
    def variance(self, mu: Vector) -> Vector:
        """Of a row of weight 1, over the scale."""

    def unsupported(self, y: Vector) -> Mask:
        return y < 0

    def cdf(self, y: Vector, mu: Vector, dispersion: Vector) -> Vector | None:
        """`dispersion` is the scale over the row's weight. None for a family that has only a mean and a variance."""
        return None

    def constant(self, y: Vector, weights: Vector) -> float:
        """The part of a perfect fit's log-likelihood that moves with neither the scale nor the family's parameter."""
        return math.nan

    def histogram(self, y: Vector, weights: Vector) -> WeightedHistogram:
        """What `saturated` needs to know of these rows."""
        return WeightedHistogram()

    def saturated(self, histogram: WeightedHistogram, scale: float) -> float:
        """The rest of a perfect fit's log-likelihood."""
        return 0.0

    def log_likelihood(self, sums: LikelihoodSums, scale: float) -> float:
        """As R's AIC has it. NaN for a family without one."""
        return self.saturated(sums.histogram, scale) + sums.constant - sums.deviance / (2 * scale)

    def log_likelihood_at(self, y: Vector, weights: Vector, eta: Vector, scale: float) -> float:
        """Of any rows, at a given scale. `eta` may be a matrix with a row for each linear predictor."""
        deviance = float(self.losses(y, weights, eta.ravel()).deviance.sum())
        return self.saturated(self.histogram(y, weights), scale) + self.constant(y, weights) - deviance / (2 * scale)

    def shifted(self, step: float) -> Self:
        """With its own parameter moved by `step` on an unbounded scale."""
        return self

    def precisions(self, weights: Vector) -> Vector:
        """A row's variance is scale × variance(mu) over this: it is the mean of so many trials or units of exposure."""
        return weights

    def has_distribution(self, y: Vector, weights: Vector) -> bool:
        """Whether it says more of these responses than their mean and variance."""
        return True

    def chances(self, y: Vector, mu: Vector, scale: float, weights: Vector) -> tuple[Vector, Vector] | None:
        """Of a smaller response, and of one no larger."""
        through = self.cdf(y, mu, scale / weights)
        return None if through is None else (through * (y > 0), through)

    def quantile(self, probability: float, mu: Vector, se: Vector, scale: float, weights: Vector) -> Vector:
        """Of a new observation, with the variance of the estimated mean added to its own. By default from `cdf`."""
        dispersion = scale / weights + se**2 / self.variance(mu)
        low, high = np.full(len(mu), -40.0), np.full(len(mu), 40.0)
        for _ in range(45):  # bisection on log(y / mu)
            check_in()
            if (chances := self.cdf(mu * np.exp(middle := (low + high) / 2), mu, dispersion)) is None:
                return np.full(len(mu), np.nan)
            low, high = np.where(chances < probability, (middle, high), (low, middle))
        return np.asarray(mu * np.exp(high))

    @cached_property
    def link(self) -> Link:
        return LINKS[self.link_name or self.links[0]]

    @property
    def estimates_parameter(self) -> bool:
        return self.parameter_name is not None and not self.is_fixed

    @property
    def has_default_link(self) -> bool:
        return self.link.name == self.links[0]

    @property
    def is_least_squares(self) -> bool:
        return self.is_normal and self.has_default_link

    @property
    def measure(self) -> Measure:
        """What held-out rows are scored by. Deviance would reward a poor estimate of the family's own parameter."""
        return "minus_two_log_likelihood" if self.parameter_name else "squared_error" if self.is_normal else "deviance"

    def losses(self, y: Vector, weights: Vector, eta: Vector, expected: bool = False) -> Losses:
        if self.has_default_link:
            table = self.derivatives(read_only(y), read_only(eta))
        else:  # Faà di Bruno's formula, through theta, the mean on the default link's scale
            theta, (d1, d2, d3) = self.on_default_scale(eta)
            half, score, second, third = self.derivatives(read_only(y), read_only(theta))
            third = third * d1**3 + 3 * second * d1 * d2 - score * d3
            table = np.array([half, score * d1, second * d1**2 - score * d2, third])
        if expected and not (self.is_canonical and self.has_default_link):
            eta = np.clip(eta, *self.link.sure)
            table[2] = np.nan_to_num(self.link.slopes(eta)[0] / np.sqrt(self.variance(self.link.mean(eta)))) ** 2
        return Losses(*_weighted(table, read_only(weights)))

    def on_default_scale(self, eta: Vector) -> tuple[Vector, Derivatives3]:
        """theta, and its derivatives in eta from differentiating mean(eta) = default.mean(theta) three times."""
        default, eta = LINKS[self.links[0]], np.clip(eta, *self.link.sure)
        theta = default.eta(self.link.mean(eta))
        (m1, m2, m3), (n1, n2, n3) = self.link.slopes(eta), default.slopes(theta)
        d1 = m1 / n1
        d2 = (m2 - n2 * d1**2) / n1
        return theta, (d1, d2, (m3 - 3 * n2 * d1 * d2 - n3 * d1**3) / n1)


@kernel
def _weighted(table: Matrix, weights: Vector) -> Matrix:
    for row in range(len(weights)):
        table[0, row] = 2 * weights[row] * (0.0 if table[0, row] < 0 else table[0, row])  # rounding may leave less
    for order in range(1, 4):
        for row in range(len(weights)):
            table[order, row] *= weights[row]
    return table
