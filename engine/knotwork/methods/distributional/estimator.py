"""A fitted distribution."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from knotwork.design.arrow import design_of
from knotwork.design.bands import Forms
from knotwork.design.predictors import Predictors, bilinear_forms
from knotwork.families import DISTRIBUTIONS
from knotwork.families.classes import Classes, Multinomial
from knotwork.families.distribution import Distribution, Parameter
from knotwork.families.gaussian import Gaussian
from knotwork.families.jets import Jet
from knotwork.frames.frame import Frame
from knotwork.frames.variables import Variable
from knotwork.methods.additive.checks import check_bases, concurvity
from knotwork.methods.additive.estimator import Additive
from knotwork.methods.additive.summary import CoefficientTable, total_reference_df
from knotwork.methods.additive.term_tests import joint_tests
from knotwork.methods.estimator import Breakpoints, Estimator, LinearMap, ModelPart
from knotwork.methods.parameters import joined
from knotwork.methods.results import BasisCheck, Concurvity, Summary
from knotwork.objectives.likelihood import row_derivatives, working_frames
from knotwork.solver.arrow import ArrowRoot
from knotwork.solver.dense import DenseRoot
from knotwork.specs.base import FamilyName, LinkName
from knotwork.support.closed_form import Form
from knotwork.support.errors import SpecError, did_you_mean
from knotwork.support.records import Matrix, Vector, require
from knotwork.support.supervision import check_in, reserve

_Root = Annotated[DenseRoot | ArrowRoot, Field(discriminator="kind")]


class ParameterFit(Additive):
    """One parameter's sum of terms. Its covariance allows for the others having been estimated."""

    unconditional: _Root | None = None
    """The covariance that also allows for its smoothness having been estimated. Tests of smooths do not use it."""

    @model_validator(mode="after")
    def _unconditional_suits_the_terms(self) -> Self:
        own, information = self.unconditional, self.information
        require(not own or (information and own.is_like(information)), "the covariance is unlike the information")
        design_of(self.terms, own)
        return self

    @property
    def _errors(self) -> _Root | None:
        return self.unconditional or super()._errors


class Distributional(Estimator):
    """Where only one sum of terms can be meant, as in effects, it is the first parameter's."""

    is_sum_of_terms = True
    shows_partial_dependence = False

    kind: Literal["distributional"] = "distributional"
    family_name: FamilyName
    link: LinkName
    levels: tuple[str, ...] = ()
    fits: Annotated[tuple[ParameterFit, ...], Field(min_length=1)]
    information: _Root
    """Of all their coefficients."""
    sandwich: _Root | None = None
    """Their cluster-robust covariance."""
    cuts: CoefficientTable | None = None
    """An ordinal model's, which take the place of its intercept."""

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        require(self.family_name in DISTRIBUTIONS, "the family has only one parameter")
        require(self.link in self.family.links, "the link does not suit the family")
        require(len(self.levels) > 1 if self.family.has_classes else not self.levels, "the levels do not suit it")
        require(len(self.fits) == len(self.family.parameters), "needs a fit for each parameter")
        require(all(fit.has_errors for fit in self.fits), "each fit needs its information")
        require(self.information.size == len(self._coefficients), "the information has the wrong size")
        require(self._errors.is_like(self.information), "the sandwich is unlike the information")
        for root in filter(None, (self.information, self.sandwich)):
            design_of([term for fit in self.fits for term in fit.terms], root)
        return self

    def check(self, variables: Sequence[Variable]) -> None:
        for fit in self.fits:
            fit.check(variables)

    @cached_property
    def family(self) -> Distribution:
        return DISTRIBUTIONS[self.family_name](self.link, levels=self.levels)

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return tuple(self._named)

    def of_parameter(self, name: str) -> Additive:
        super().of_parameter(name)
        return self._named[name]

    @cached_property
    def constants(self) -> dict[str, float]:
        """The further parameters that have no terms."""
        pairs = zip(self.family.further, self.fits[1:], strict=False)
        return {each.name: float(each.at(fit.coefficients)[0]) for each, fit in pairs if _is_constant(fit)}

    @property
    def reference_df(self) -> float:
        self.fits[0].refuse_clustered_tests()
        penalty = self._predictors.design.penalties.matrix(np.concatenate([fit.penalty for fit in self.fits]))
        return total_reference_df(self.information, penalty)

    def covariance_of(self, contrasts: Matrix) -> Matrix:
        """Of `contrasts @ coefficients`, over those of all the fits."""
        return self._errors.solve(contrasts) @ contrasts.T

    def linear_predictors(self, columns: Sequence[Vector], rows: int) -> Matrix:
        reserve("linear predictors", 48 * rows * len(self.fits))
        return np.array([fit.estimate(columns, rows, False)[0] for fit in self.fits])

    def estimate(self, columns: Sequence[Vector], rows: int, with_variance: bool) -> tuple[Vector, Vector | None]:
        if type(self.family).prediction is Distribution.prediction:
            return self.fits[0].estimate(columns, rows, with_variance)
        eta = self.family.prediction(list(map(Jet, self.linear_predictors(columns, rows)))).value
        if not with_variance:
            return eta, None
        return eta, self._variances(lambda etas: [self.family.prediction(etas)], 1, columns, rows)[0]

    def chance_errors(self, columns: Sequence[Vector], rows: int) -> Matrix:
        """The standard error of each class's log chance."""

        def log_chances(etas: Sequence[Jet]) -> Iterator[Jet]:
            places = np.arange(len(self.levels), dtype=float)
            return (self.family.log_density(np.full(len(etas[0].value), place), etas) for place in places)

        return np.sqrt(self._variances(log_chances, len(self.levels), columns, rows))

    def _variances(
        self, function: Callable[[Sequence[Jet]], Iterable[Jet]], count: int, columns: Sequence[Vector], rows: int
    ) -> Matrix:
        """Of so many functions of the linear predictors, by the delta method."""
        reserve("standard errors", 64 * rows * count)
        predictors, variances = self._predictors, np.zeros((count, rows))
        etas, own = zip(*(fit.estimate(columns, rows, True) for fit in self.fits), strict=True)
        for chunk, _, bands in predictors.design.basis.chunks(columns, slice(0, rows)):
            forms = bilinear_forms(predictors.split(bands), self._forms)
            for variance, jet in zip(variances, function(Jet.variables(eta[chunk] for eta in etas)), strict=True):
                check_in()
                for (j, k), form in forms.items():
                    # A fit's own variance also holds what it gains beyond the data.
                    variance[chunk] += (own[j][chunk] if j == k else form) * jet.slopes.get(j, 0) * jet.slopes.get(k, 0)
        return np.maximum(variances, 0)

    def contributions(self, columns: Sequence[Vector], rows: int) -> dict[str, Vector]:
        """With the parameter's name before each term but mu's."""
        return {
            _titled(name, label): values
            for name, fit in self._named.items()
            for label, values in fit.contributions(columns, rows).items()
        }

    def leverages(self, frame: Frame) -> Vector:
        """In the first parameter."""
        etas, variance = (
            self.linear_predictors(frame.columns, len(frame)),
            self.fits[0].without_sandwich().estimate(frame.columns, len(frame), True)[1],
        )
        assert variance is not None
        return variance * row_derivatives(self.family, frame.y, frame.weights_or_ones, etas).expected[0, 0]

    def summary(self, variables: Sequence[Variable]) -> Summary:
        shown = {name: fit for name, fit in self._named.items() if name not in self.constants}
        is_alone = list(shown) == ["mu"]
        summary = joined((None if is_alone else name, fit.summary(variables)) for name, fit in shown.items())
        coefficients = (*summary.coefficients[1:], *self.cuts.rows(1, None)) if self.cuts else summary.coefficients
        update = {"coefficients": coefficients, "constants": self.constants}
        if isinstance(self.family, Multinomial) and len(self.fits) > 1:  # a term matters if it does for any class
            terms, df = [fit.terms for fit in self.fits], self.fits[0].residual_df
            joint = joint_tests(terms, self._coefficients, self._errors.covariance, df)
            update["terms"] = (*joint, *summary.terms)
        return summary.model_copy(update=update)

    def new_group_variance(self, columns: Sequence[Vector], rows: int) -> Vector | None:
        return self.fits[0].new_group_variance(columns, rows)

    def parts(self, count: int) -> list[ModelPart]:
        return self.fits[0].parts(count)

    def cost(self, parts: Sequence[ModelPart]) -> int:
        return self.fits[0].cost(parts)

    def breakpoints(self, parts: Sequence[ModelPart]) -> Iterator[Breakpoints]:
        return self.fits[0].breakpoints(parts)

    def linear_map(self, parts: Sequence[ModelPart], columns: Sequence[Vector]) -> LinearMap:
        return self.fits[0].linear_map(parts, columns)

    def closed_form(self, quantile: float | None) -> Form:
        if self.family.has_classes:
            raise SpecError(
                f"A likeliest class is not a number. For a chance, use parameter 'probabilities.{self.levels[0]}'."
            )
        etas = [fit.linear_form(fit.coefficients) for fit in self.fits]
        if quantile is None:
            return self.family.closed_form(etas)
        if (form := self.family.quantile_form(quantile, etas, self.constants)) is None:
            raise SpecError(f"The quantiles of family {self.family_name!r} have no closed form. Each parameter has.")
        return form

    def chance_form(self, level: str) -> Form:
        if not isinstance(self.family, Classes) or level not in self.levels:
            raise SpecError(f"The model has no class {level!r}. {did_you_mean(level, self.levels)}")
        return self.family.chance_form(
            self.levels.index(level), lambda index: self.fits[index].linear_form(self.fits[index].coefficients)
        )

    def check_smooths(self, frame: Frame) -> tuple[tuple[BasisCheck, ...], tuple[Concurvity, ...]]:
        frames, bases, tangles = working_frames(self._predictors, self.family, self._coefficients, frame), [], []
        for (parameter, fit), working in zip(self._pairs, frames, strict=True):
            own = check_bases(fit.design, Gaussian(), fit.coefficients, fit.smooth_edfs, working)
            bases += [(parameter, each) for each in own]
            tangles += [(parameter, each) for each in concurvity(fit.design, fit.coefficients, frame)]
        return _retitled(bases), _retitled(tangles)

    @cached_property
    def _pairs(self) -> list[tuple[Parameter, Additive]]:
        return list(zip(self.family.parameters, self.fits, strict=True))

    @cached_property
    def _named(self) -> dict[str, Additive]:
        return {parameter.name: fit for parameter, fit in self._pairs if parameter.takes_formula}

    @cached_property
    def _predictors(self) -> Predictors:
        design = design_of([term for fit in self.fits for term in fit.terms], self.information)
        return Predictors(design, [fit.design for fit in self.fits], [fit.predictors[0].offsets for fit in self.fits])

    @property
    def _coefficients(self) -> Vector:
        return np.concatenate([fit.coefficients for fit in self.fits])

    @property
    def _errors(self) -> _Root:
        return self.sandwich or self.information

    @cached_property
    def _forms(self) -> Forms:
        return self._predictors.design.variances(self._errors)


def _is_constant(fit: Additive) -> bool:
    return not (fit.terms[-1].margins or fit.predictors[0].offsets)


def _titled(parameter: str, label: str) -> str:
    return label if parameter == "mu" else f"{parameter}: {label}"


def _retitled(checks: Sequence[tuple[Parameter, Any]]) -> tuple[Any, ...]:
    return tuple(each.model_copy(update={"term": _titled(parameter.name, each.term)}) for parameter, each in checks)
