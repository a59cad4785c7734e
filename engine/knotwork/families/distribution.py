"""A family with several parameters, each with a linear predictor of its own. `etas` holds those, in order."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from knotwork.families.family import Family, Measure
from knotwork.families.gaussian import Gaussian
from knotwork.families.jets import Jet, Pair, Plain
from knotwork.families.links import LINKS
from knotwork.support.closed_form import Form
from knotwork.support.records import Matrix, Vector

Etas = Sequence[Vector] | Matrix
"""One that is the same in every row may be an array of one."""


class Parameter(NamedTuple):
    name: str
    link: str
    takes_formula: bool = True
    limits: tuple[float, float] = (-math.inf, math.inf)
    """On its linear predictor. The fit holds it to these, where the likelihood would lead it on for ever."""
    origin: float = 0.0
    """Added to what the link gives."""

    @property
    def is_limited(self) -> bool:
        return math.isfinite(self.limits[1])

    def at(self, eta: Vector) -> Vector:
        return self.origin + LINKS[self.link].mean(np.clip(eta, *self.limits))


@dataclass(frozen=True)
class Distribution(Family):
    """As a `Family` it stands in for its `pilot`, which serves for rough work such as placing knots."""

    pilot: ClassVar[Family] = Gaussian()
    further: ClassVar[tuple[Parameter, ...]] = ()
    """Its parameters after the first."""
    is_concave: ClassVar[bool] = False
    """Whether its log density is, in the linear predictors."""
    is_a_mean_model: ClassVar[bool] = False
    """Whether it is, without `parameters`, a model of the first alone: the others are then as a GLM's scale is."""

    levels: tuple[str, ...] = ()
    """Of a response that is classes."""

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (Parameter("mu", self.link.name), *self.further)

    @abstractmethod
    def log_density(self, y: Vector, etas: Sequence[Jet]) -> Jet: ...

    @abstractmethod
    def start(self, y: Vector, weights: Vector, residuals: Vector) -> list[float]:
        """A constant for each predictor. The first is added to a fit to `guess`, which left these residuals."""

    @abstractmethod
    def tails(self, y: Vector, etas: Etas) -> tuple[Vector, Vector]:
        """The chances of a smaller response and of a larger one."""

    @abstractmethod
    def quantile_at(self, probability: float, etas: Etas) -> Vector: ...

    def guess(self, y: Vector) -> Vector | None:
        """The first predictor, as each row alone suggests it. None to start from constants."""
        return self.link.eta(y)

    def information(self, etas: Etas) -> Mapping[Pair, Plain]:
        """The expected information of each row, or something near it. Needless where the log density is concave."""
        return {}

    def trace_slopes(self, etas: Etas, forms: Mapping[Pair, Vector]) -> Matrix | None:
        """Of Σ forms × observed information, in each predictor. None leaves them to finite differences, whose time
        grows with the cube of the number of parameters."""
        return None

    def prediction(self, etas: Sequence[Jet]) -> Jet:
        """On the link scale."""
        return etas[0]

    def closed_form(self, etas: Sequence[Form]) -> Form:
        """Of the prediction."""
        return self.link.closed_form(etas[0])

    def quantile_form(self, probability: float, etas: Sequence[Form], constants: Mapping[str, float]) -> Form | None:
        """If it has a closed form. `constants` are the parameters that have no terms."""
        return None

    def weighted(self, etas: Etas, weights: Vector) -> tuple[Etas, Vector]:
        """The predictors of rows with these weights, and how many times each row counts."""
        return etas, weights

    def log_likelihoods(self, y: Vector, weights: Vector, etas: Etas) -> Vector:
        etas, counts = self.weighted(etas, weights)
        return counts * self.log_density(y, list(map(Jet, etas))).value

    def log_likelihood_at(self, y: Vector, weights: Vector, eta: Matrix, scale: float) -> float:
        return float(self.log_likelihoods(y, weights, eta).sum())

    @property
    def measure(self) -> Measure:
        return "minus_two_log_likelihood"

    def derivatives(self, y: Vector, eta: Vector) -> Matrix:
        return self.pilot.derivatives(y, eta)

    def variance(self, mu: Vector) -> Vector:
        return self.pilot.variance(mu)

    def mu(self, eta: Jet) -> Jet:
        if self.link.name == "identity":
            return eta
        return eta.mapped(self.link.mean(eta.value), *self.link.slopes(eta.value)[:2])

    def log_mu(self, eta: Jet) -> Jet:
        return eta if self.link.name == "log" else self.mu(eta).log()

    def log_mu_slope(self, eta: Vector) -> Plain:
        return 1.0 if self.link.name == "log" else self.link.slopes(eta)[0] / self.link.mean(eta)


def log_spread(residuals: Vector, weights: Vector) -> float:
    """Of residuals about zero."""
    return float(np.log(np.average(residuals**2, weights=weights))) / 2
