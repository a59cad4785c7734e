"""The seam between rows and algebra: an objective turns coefficients into a quadratic, and the solver needs no more."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from knotwork.solver.information import Factor, Information
from knotwork.support.algebra import OVERFLOW
from knotwork.support.records import Mask, Matrix, Vector


@dataclass(frozen=True)
class Quadratic:
    """The objective near `origin`, on the scale of a deviance: value - 2 score'd + d'(information)d, for a step d."""

    origin: Vector
    value: float
    score: Vector
    information: Information
    weight: float
    """The rows' total curvature, against which rounding is judged."""
    value_as_before: float | None = None
    """The value under the objective's own parameters of the step before, if they have moved since."""
    drift: Vector | None = None
    """The gradient, in the coefficients, of the trace that a `Sensitivity` asked about."""
    fixed_penalty: Vector | float = 0.0
    """What terms with a given df add to the penalty's diagonal, which depends on the information."""

    def without(self, aliased: Mask) -> Self:
        """The quadratic in which these coefficients do not move."""
        if not aliased.any():
            return self
        drift = None if self.drift is None else self.drift * ~aliased
        return replace(self, score=self.score * ~aliased, information=self.information.without(aliased), drift=drift)

    def value_at(self, coefficients: Vector) -> float:
        step = coefficients - self.origin
        gain = float(step @ (2 * self.score - self.information.times(step)))
        return max(self.value - gain, 1e-15 * self.value, 1e-300)  # where the fit is exact, rounding would leave none


@dataclass(frozen=True)
class Sensitivity:
    """The smoothness criterion depends on the information, and so on the coefficients, through tr(matrix @ it).

    The matrix is V for REML's log|H|, and V S V for GCV's edf (Wood 2011, section 3.5).
    """

    quadratic: Quadratic
    factor: Factor
    """These two are from the step before."""
    aliased: Mask
    uses_gcv: bool

    @cached_property
    def matrix(self) -> Matrix:
        covariance = self.factor.covariance() * ~self.aliased
        return self.factor.penalty.times(covariance) @ covariance if self.uses_gcv else covariance

    @cached_property
    def trace(self) -> float:
        """In the step before. If the information has all grown since, this scales it back."""
        if self.uses_gcv:
            return float(self.factor.frequentist_traces(self.factor.penalty.diagonal[None])[0][0])
        return float(self.factor.edf @ ~self.aliased)

    @cached_property
    def along_drift(self) -> Vector:
        """V @ drift: how a change in the score would move that trace."""
        drift = self.quadratic.drift
        return np.zeros(len(self.aliased)) if drift is None else self.factor.solve(drift)


class Objective(ABC):
    """It is immutable. Parameters of its own, such as a negative binomial's theta, move by `improved`."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of observations."""

    @abstractmethod
    def fallback(self) -> Vector:
        """Coefficients at which it is finite."""

    @abstractmethod
    def at(self, coefficients: Vector, sensitivity: Sensitivity | None = None) -> Quadratic | None:
        """None where it is not finite."""

    @abstractmethod
    def reach(self, step: Vector) -> float:
        """About the most that this step could move a linear predictor."""

    @property
    def is_quadratic(self) -> bool:
        return False

    @property
    def has_parameters(self) -> bool:
        """Whether any of its own are chosen by the smoothness criterion."""
        return False

    @property
    def progress(self) -> tuple[float, bool]:
        """What the last step in its own parameters promised, and whether that step was cut short."""
        return 0.0, False

    @property
    def if_never_finite(self) -> str:
        """What to tell the user."""
        return OVERFLOW

    def after_straying(self) -> Self:
        """After a step to where it is not finite."""
        return self

    def first_guess(self) -> Quadratic | None:
        """A quadratic whose minimum is a better start than `fallback`."""
        return None

    def scale_df(self, unpenalised: int) -> float | None:
        """The scale is the penalised value over this. None if the scale is known."""
        return None

    def improved(self, quadratic: Quadratic, roughness: float, unpenalised: int) -> Self:
        """After a step in its own parameters. `quadratic` is its own, and `roughness` is b'S b there."""
        return self
