"""What each method gives the shared machinery of predictions, intervals, flags and storage."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import scipy
from pydantic import Field

from knotwork.families.family import Family, LikelihoodSums
from knotwork.families.gaussian import Gaussian
from knotwork.families.histogram import WeightedHistogram
from knotwork.frames.frame import Frame, sampled
from knotwork.frames.variables import Variable
from knotwork.methods.results import BasisCheck, Concurvity, HazardsCheck, Metrics, Summary
from knotwork.specs.methods import Spec
from knotwork.support.closed_form import Form
from knotwork.support.errors import SpecError, did_you_mean
from knotwork.support.records import Matrix, Notice, Record, Sparse, Vector, read_only
from knotwork.tables.table import Table


class ModelPart(NamedTuple):
    """Something in a model that can be shown on its own."""

    variables: tuple[int, ...]
    label: str | None = None
    """None to call it by its variables."""
    term: int = 0
    multiplier: int | None = None
    """A numeric `by`."""


class Breakpoints(NamedTuple):
    """Where a fit changes along one variable."""

    variable: int
    places: Vector
    """Enough to draw every bend."""
    jumps: Vector
    knots: Vector
    """Those that are the user's to place."""


class LinearMap(NamedTuple):
    """The values `matrix @ coefficients`."""

    matrix: Sparse
    coefficients: Vector
    covariance: Matrix | None
    """Of the coefficients, scale included."""

    @classmethod
    def of(cls, values: Vector, covariance: Matrix | None = None) -> "LinearMap":
        return cls(scipy.sparse.eye_array(len(values), format="csr"), values, covariance)


class SurvivalCurves(NamedTuple):
    """By time, as in {"365": [..]}."""

    survival: dict[str, Vector]
    lower: dict[str, Vector] | None
    upper: dict[str, Vector] | None
    warnings: tuple[Notice, ...]


def subdivided(knots: Vector, count: int) -> Vector:
    """So many places, as dense as the knots are."""
    return np.asarray(np.interp(np.linspace(0, len(knots) - 1, count), np.arange(len(knots)), knots))


class Estimator(Record):
    """A fitted function of a model's variables. `columns` are as in a Frame: one per variable, none missing."""

    scale: Annotated[float, Field(ge=0)] | None
    """The variance of a row of weight one, or the family's dispersion. None if nothing is left to estimate it."""
    residual_df: Annotated[float, Field(ge=0)] | None
    """For t intervals. None where the scale is known."""

    why_no_confidence_interval: ClassVar[Notice | None] = None
    why_variance_is_nan: ClassVar[Notice | None] = None
    """For a method that withholds it at some rows."""

    is_sum_of_terms: ClassVar[bool] = False
    shows_partial_dependence: ClassVar[bool] = True
    """If not, its effects come from `linear_map`."""
    has_slopes: ClassVar[bool] = True

    @property
    def family(self) -> Family:
        return Gaussian()

    @property
    def has_errors(self) -> bool:
        """Whether it gives standard errors."""
        return self.scale is not None

    @property
    def supports_tests(self) -> bool:
        """Against a model that is nested in it."""
        return True

    @property
    def reference_df(self) -> float | None:
        """The degrees of freedom for such a test, if they are not the edf."""
        return None

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """Of the distribution's parameters that have a linear predictor."""
        return ("mu",)

    def of_parameter(self, name: str) -> "Estimator":
        """One of those, as a fit of its own."""
        if name not in self.parameter_names:
            raise SpecError(f"The model has no parameter {name!r}. {did_you_mean(name, self.parameter_names)}")
        return self

    def linear_predictors(self, columns: Sequence[Vector], rows: int) -> Matrix:
        """A row for each of those."""
        return self.estimate(columns, rows, False)[0][None]

    def quantile_errors(self, columns: Sequence[Vector], rows: int) -> dict[str, Vector] | None:
        """The standard errors of `quantiles`."""
        return None

    def survival(
        self, columns: Sequence[Vector], rows: int, times: Sequence[float], critical: float | None
    ) -> SurvivalCurves:
        """With bands of so many standard errors, if `critical` is given."""
        raise SpecError("times is for Cox regression, whose response is Surv(time, event).")

    def held_out_losses(
        self, rows: Table, columns: Sequence[Vector], y: Vector, weights: Vector, eta: Vector
    ) -> Vector:
        """Each row's share of a loss that compares the rows with each other."""
        raise NotImplementedError

    def new_group_variance(self, columns: Sequence[Vector], rows: int) -> Vector | None:
        """Of the random effects of levels that it never saw, on the link scale and over `scale`."""
        return None

    def parts(self, count: int) -> list[ModelPart]:
        """In a model of `count` variables."""
        return [ModelPart((index,)) for index in range(count)]

    def cost(self, parts: Sequence[ModelPart]) -> int:
        """About how many numbers go into one value of these parts."""
        return 20

    def breakpoints(self, parts: Sequence[ModelPart]) -> Iterator[Breakpoints]:
        return iter(())

    def linear_map(self, parts: Sequence[ModelPart], columns: Sequence[Vector]) -> LinearMap:
        """The sum of these parts, centred on the training rows."""
        raise NotImplementedError

    def check_hazards(self, frame: Frame) -> tuple[HazardsCheck, ...]:
        return ()

    def check_smooths(self, frame: Frame) -> tuple[tuple[BasisCheck, ...], tuple[Concurvity, ...]]:
        return (), ()

    @abstractmethod
    def closed_form(self, quantile: float | None) -> Form:
        """The prediction, or one of its quantiles. Raises SpecError if it has none."""

    def contributions(self, columns: Sequence[Vector], rows: int) -> dict[str, Vector]:
        """Each term's part of the fit."""
        raise SpecError("This method is not a sum of terms, so terms cannot be returned. Its effects can be.")

    def quantiles(self, columns: Sequence[Vector], rows: int) -> dict[str, Vector] | None:
        """Conditional quantiles by their probability, if any were fitted."""
        return None

    def partial_dependence(self, settings: Mapping[int, Vector], frame: Frame) -> Vector:
        """The mean fit over the training rows, or a sample of them, with some variables set to each of their values."""
        cells = len(next(iter(settings.values())))
        others = sampled(frame, max(30_000 // cells, 20))
        crossed = [
            read_only(settings[index].repeat(len(others)) if index in settings else np.tile(own, cells))
            for index, own in enumerate(others.columns)
        ]
        fits = self.estimate(crossed, len(crossed[0]), False)[0].reshape(cells, -1)
        return np.asarray(np.average(fits, axis=1, weights=others.weights_or_ones))

    def without_rows(self) -> "Estimator":
        """The same fit, or one that is close to it, in a form that holds no training row."""
        return self

    @abstractmethod
    def estimate(self, columns: Sequence[Vector], rows: int, with_variance: bool) -> tuple[Vector, Vector | None]:
        """The fit on the link scale and, if asked, its variance divided by `scale`."""

    @abstractmethod
    def summary(self, variables: Sequence[Variable]) -> Summary: ...

    @abstractmethod
    def check(self, variables: Sequence[Variable]) -> None:
        """Raise ValueError unless it is safe to evaluate on these variables."""

    @abstractmethod
    def leverages(self, frame: Frame) -> Vector:
        """How much each training row's fit moves with its own response."""


_Estimator = TypeVar("_Estimator", bound=Estimator, covariant=True)


@dataclass(frozen=True)
class Fitted(Generic[_Estimator]):
    estimator: _Estimator
    metrics: Metrics
    spec: Spec
    """With the choices that the method made filled in."""
    warnings: tuple[Notice, ...] = ()


def share_explained(residual: float, total: float) -> float | None:
    return 1 - residual / total if total > 0 else None


def least_squares_metrics(
    frame: Frame, rss: float, tss: float, edf: float, scale: float | None, leaves: int | None = None
) -> Metrics:
    """The metrics of a Gaussian fit, with the AIC of R's `lm`."""
    n, log_likelihood, family = len(frame), None, Gaussian()
    if rss > 0:
        constant = 0.0 if frame.weights is None else family.constant(frame.y, frame.weights)
        log_likelihood = family.log_likelihood(LikelihoodSums(n, n, rss, constant, WeightedHistogram()), rss / n)
    r2 = share_explained(rss, tss)
    return Metrics(
        n=n,
        deviance=rss,
        null_deviance=tss,
        edf=edf,
        r2=r2,
        deviance_explained=r2,
        aic=None if log_likelihood is None else 2 * (edf + 1 - log_likelihood),
        log_likelihood=log_likelihood,
        scale=scale,
        leaves=leaves,
    )
