"""A response that is one of several classes. `y` holds their places among the levels."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import numpy as np
from scipy.special import expit, logit, softmax

from knotwork.families.distribution import Distribution, Etas, Parameter
from knotwork.families.jets import Jet, Pair
from knotwork.support.closed_form import Apply, Chain, Form
from knotwork.support.records import Matrix, Vector

_UNSEEN_CHANCE = 1e-6  # of a held-out class that the training rows lacked


class Classes(Distribution):
    links, outcome = ("logit",), "class"
    has_classes = is_concave = True

    @abstractmethod
    def probabilities(self, etas: Etas) -> Matrix:
        """A row for each level."""

    @abstractmethod
    def chance_form(self, place: int, eta: Callable[[int], Form]) -> Form:
        """Of the level in this place. `eta` writes out a predictor, afresh for each use."""

    def chance(self, place: int, etas: Sequence[Jet]) -> Jet:
        """Of the level in this place. Only its first derivatives are to be relied on."""
        return self.log_density(np.full(len(etas[0].value), float(place)), etas).exp()

    def guess(self, y: Vector) -> None:
        return None

    def log_likelihoods(self, y: Vector, weights: Vector, etas: Etas) -> Vector:
        return np.where(y < 0, weights * math.log(_UNSEEN_CHANCE), super().log_likelihoods(y, weights, etas))

    def tails(self, y: Vector, etas: Etas) -> tuple[Vector, Vector]:
        chances, places = self.probabilities(etas), np.arange(len(self.levels))[:, None]
        return (chances * (places < y)).sum(axis=0), (chances * (places > y)).sum(axis=0)

    def quantile_at(self, probability: float, etas: Etas) -> Vector:
        return np.asarray((self.probabilities(etas)[:-1].cumsum(axis=0) < probability).sum(axis=0), float)

    def _totals(self, y: Vector, weights: Vector) -> Vector:
        """Of each level's weight, and a little more, since a sample may lack one."""
        return np.asarray(np.bincount(y.astype(int), weights, len(self.levels)) + weights.mean() / 2)


class Multinomial(Classes):
    """Each level but the first has a parameter, its odds against the first."""

    name = "multinomial"
    spellings: ClassVar = {"multinom": None}

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(Parameter(level, "log") for level in self.levels[1:])

    def log_density(self, y: Vector, etas: Sequence[Jet]) -> Jet:
        values = [eta.value for eta in etas]
        odds = np.array([np.zeros(len(y)), *np.broadcast_arrays(y, *values)[1:]])
        odds -= odds.max(axis=0)
        own = np.take_along_axis(odds, y.astype(int)[None], 0)[0]
        total = np.exp(odds, out=odds).sum(axis=0)
        chances = odds[1:] / total
        first = [(y == level) - chance for level, chance in enumerate(chances, 1)]
        second = {(j, k): chances[j] * (chances[k] - (j == k)) for k in range(len(etas)) for j in range(k + 1)}
        return Jet.composed(own - np.log(total), etas, first, second)

    def chance(self, place: int, etas: Sequence[Jet]) -> Jet:
        chances = self.probabilities([eta.value for eta in etas])
        slopes = [chances[place] * ((level == place) - own) for level, own in enumerate(chances[1:], 1)]
        return Jet.composed(chances[place], etas, slopes, {})

    def trace_slopes(self, etas: Etas, forms: Mapping[Pair, Vector]) -> Matrix:
        """The information is diag(p) - pp'. With f for the slopes of the sum in p, those in η are p (f - p'f)."""
        chances = self.probabilities(etas)[1:]
        slopes = np.array([forms[j, j] for j in range(len(chances))])
        for (j, k), form in forms.items():
            slopes[j] -= form * chances[k]
            slopes[k] -= form * chances[j]
        return np.asarray(chances * (slopes - (chances * slopes).sum(axis=0)))

    def probabilities(self, etas: Etas) -> Matrix:
        return np.asarray(softmax(np.array(np.broadcast_arrays(0, *etas)), axis=0))

    def chance_form(self, place: int, eta: Callable[[int], Form]) -> Form:
        def log_odds(level: int) -> Form:
            return eta(level - 1) if level else 0.0

        others = (level for level in range(len(self.levels)) if level != place)
        odds = [Apply("exp", [Apply("-", [log_odds(level), log_odds(place)])]) for level in others]
        return Apply("/", [1.0, Chain("+", [1.0, *odds])])

    def start(self, y: Vector, weights: Vector, residuals: Vector) -> list[float]:
        totals = self._totals(y, weights)
        return list(np.log(totals[1:] / totals[0]))


class Ordinal(Classes):
    """The log odds of a level above the j-th are mu - cut_j (McCullagh 1980). The first cut is held at zero."""

    name = "ordinal"
    spellings: ClassVar = {"ocat": None}

    @property
    def cut_names(self) -> list[str]:
        return [f"{low}|{high}" for low, high in zip(self.levels, self.levels[1:], strict=False)]

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (Parameter("mu", "logit"), *(Parameter(name, "identity", False) for name in self.cut_names[1:]))

    def log_density(self, y: Vector, etas: Sequence[Jet]) -> Jet:
        """expit(upper) - expit(lower) is expit(upper) × expit(-lower) × (1 - exp(lower - upper))."""
        cuts, total = [Jet(np.zeros(1)), *etas[1:]], Jet(np.zeros(len(y)))
        for level, cut in enumerate(cuts):
            distance = cut - etas[0]
            total += distance * (y == level) - distance.softplus() * ((y == level) | (y == level + 1))
            if level:
                total += (-(cuts[level - 1] - cut).exp()).log1p() * (y == level)
        return total

    def probabilities(self, etas: Etas) -> Matrix:
        cuts = np.array(np.broadcast_arrays(-np.inf, 0 * etas[0], *etas[1:], np.inf))
        return np.asarray(expit(cuts[1:] - etas[0]) * expit(etas[0] - cuts[:-1]) * -np.expm1(cuts[:-1] - cuts[1:]))

    def chance_form(self, place: int, eta: Callable[[int], Form]) -> Form:
        def at_least(level: int) -> Form:
            if level in (0, len(self.levels)):
                return float(level == 0)
            return self.link.closed_form(Apply("-", [eta(0), eta(level - 1) if level > 1 else 0.0]))

        return Apply("-", [at_least(place), at_least(place + 1)])

    def start(self, y: Vector, weights: Vector, residuals: Vector) -> list[float]:
        totals = self._totals(y, weights).cumsum()
        first, *others = logit(totals[:-1] / totals[-1])
        return [-first, *(cut - first for cut in others)]
