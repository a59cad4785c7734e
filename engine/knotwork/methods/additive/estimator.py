"""A fitted sum of terms."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Annotated, Any, Literal, Self

import numpy as np
import scipy
from pydantic import Field, model_validator

from knotwork.design.arrow import design_of
from knotwork.design.axes import back_from
from knotwork.design.bands import MOST_DENSE, MOST_POOLED, Banded, Forms, size_of
from knotwork.design.design import Design
from knotwork.design.margins import Levels, Polynomials
from knotwork.design.term import Term
from knotwork.families import FAMILIES
from knotwork.families.family import Family
from knotwork.frames.frame import Frame
from knotwork.frames.variables import Variable
from knotwork.methods.additive.checks import check_bases, concurvity
from knotwork.methods.additive.continuation import TermDepartures
from knotwork.methods.additive.random_terms import RandomTerm, columns_of, new_group_variance, parts_of
from knotwork.methods.additive.significance import tests_of
from knotwork.methods.additive.summary import CoefficientTable, total_reference_df
from knotwork.methods.additive.term_tests import term_tests
from knotwork.methods.estimator import Breakpoints, Estimator, LinearMap, ModelPart, subdivided
from knotwork.methods.parameters import joined
from knotwork.methods.results import BasisCheck, Concurvity, SmoothTest, Summary
from knotwork.solver.arrow import ArrowRoot
from knotwork.solver.dense import DenseRoot
from knotwork.solver.information import CovarianceInBlocks
from knotwork.specs.base import FamilyName, LinkName
from knotwork.support.closed_form import Chain, Form, Ranked, Value
from knotwork.support.errors import SpecError
from knotwork.support.records import Indices, Matrix, Record, StoredVector, Vector, require
from knotwork.support.supervision import reserve

_MOST_SOLVED = 10_000_000  # numbers at a time
_MOST_CENTRED = 100  # levels, since each cell of an effect holds all of their means
_MOST_FORMED = 2000  # coefficients whose covariance an effect holds as one matrix
_Root = Annotated[DenseRoot | ArrowRoot, Field(discriminator="kind")]


class Predictor(Record):
    """One of a distribution's parameters, as a sum of terms."""

    parameter: Literal["mu"] = "mu"
    link: LinkName
    terms: Annotated[tuple[Term, ...], Field(min_length=1)]
    """Any intercept, the unpenalised terms, then the smooths."""
    offsets: tuple[Annotated[int, Field(ge=0)], ...]
    """The variables that are added as they stand."""


class Additive(Estimator):
    """Its vectors run over the terms of all predictors, in order."""

    is_sum_of_terms = True
    shows_partial_dependence = False

    kind: Literal["additive"] = "additive"
    family_name: FamilyName
    family_parameter: float
    predictors: Annotated[tuple[Predictor, ...], Field(min_length=1, max_length=1)]
    coefficients: StoredVector
    information: _Root | None
    """Factored, with the penalty and without the scale. None under ridge and lasso, which give no standard errors."""
    penalty: StoredVector
    """The weight that each row of the penalties' root ended with."""
    smooth_edfs: tuple[float, ...]
    column_means: StoredVector
    """Of the training rows; they centre effects."""
    table: CoefficientTable
    probabilities: tuple[float, ...] = ()
    quantile_coefficients: tuple[StoredVector, ...] = ()
    quantile_fits: tuple["Additive", ...] = ()
    """The same, each with its information. Models of early releases have none."""
    departures: tuple[TermDepartures, ...] = ()
    random: tuple[RandomTerm, ...] = ()
    """Models of early releases have none."""
    rho: float | None = None
    """Of the errors. The information allows for it."""
    sandwich: _Root | None = None
    """The cluster-robust covariance, held as the information is. Standard errors and tests then come from it."""

    @model_validator(mode="after")
    def _sizes_agree(self) -> Self:
        terms, size = self.terms, sum(term.size for term in self.terms)
        vectors = (self.coefficients, self.column_means, *self.quantile_coefficients)
        require(all(len(vector) == size for vector in vectors), "needs one coefficient per column")
        require(all(own.term < len(terms) and terms[own.term].is_random for own in self.random), "no such random term")
        smooths = sum(len(term.groups) or 1 for term in terms if term.penalty)
        require(len(self.smooth_edfs) == smooths, "needs an edf for each smooth")
        require(len(self.penalty) == sum(term.penalty_rows for term in terms), "the penalty has the wrong size")
        require(self.penalty.min() >= 0, "the penalty must not be negative")
        require(len(self.quantile_fits) in (0, len(self.probabilities)), "needs a fit for each quantile")
        require(len(self.probabilities) == len(self.quantile_coefficients), "needs coefficients for each quantile")
        for own in self.departures:
            is_a_curve = own.term < len(terms) and len(terms[own.term].splines) == 1
            require(
                is_a_curve and size_of(terms[own.term].margins[:-1]) == len(own.variances), "departures need curves"
            )
        return self

    @model_validator(mode="after")
    def _information_suits_the_terms(self) -> Self:
        """An import must not make a prediction allocate without bound, or a kernel read out of bounds."""
        information, sandwich = self.information, self.sandwich
        require(information is None or information.size == len(self.coefficients), "the information has the wrong size")
        columns, is_arrow = sum(t.copies * len(t.constraint) for t in self.terms), isinstance(information, ArrowRoot)
        require(columns <= (MOST_POOLED if is_arrow else MOST_DENSE), "too many columns")
        require(not is_arrow or self.design.head.basis.size <= MOST_DENSE, "too many columns")
        if sandwich:
            require(information and sandwich.is_like(information), "the sandwich is unlike the information")
            design_of(self.terms, sandwich)
        return self

    @model_validator(mode="after")
    def _family_is_sound(self) -> Self:
        is_known = self.family_name in FAMILIES
        require(is_known and self.family.link.name in self.family.links, "the link does not suit the family")
        low, high = self.family.parameter_range
        require(low <= self.family_parameter <= high, "the family's parameter is out of range")
        return self

    def check(self, variables: Sequence[Variable]) -> None:
        for fit in self.quantile_fits:
            fit.check(variables)
        margins = [margin for term in self.terms for margin in term.margins]
        used = [*self._offsets, *(index for margin in margins for index in margin.variables)]
        require(max(used, default=-1) < len(variables), "a term uses a variable that the model lacks")
        for margin in (margin for margin in margins if isinstance(margin, Levels)):
            require(len(variables[margin.variable].levels) == margin.count, "a term has the wrong number of levels")
        for own in (own for margin in margins if isinstance(margin, Polynomials) for own in margin.factors):
            is_whole = len(variables[own.variable].levels) == own.degrees.max() + 1
            require(is_whole or not own.is_category, "a term has the wrong number of levels")

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.predictors[0].terms

    @cached_property
    def family(self) -> Family:
        return FAMILIES[self.family_name](self.predictors[0].link, self.family_parameter)

    @cached_property
    def design(self) -> Design:
        return design_of(self.terms, self.information)

    @property
    def has_errors(self) -> bool:
        return self.scale is not None and self.information is not None

    @property
    def supports_tests(self) -> bool:
        return self.information is not None

    @property
    def reference_df(self) -> float | None:
        self.refuse_clustered_tests()
        if self.information is None or not self.design.smooths:
            return None
        return total_reference_df(self.information, self.design.penalties.matrix(self.penalty))

    def estimate(self, columns: Sequence[Vector], rows: int, with_variance: bool) -> tuple[Vector, Vector | None]:
        variances = self._variances if with_variance else None
        [eta], variance = self.design.basis.evaluate(columns, rows, [self._banded_coefficients], variances)
        if variance is not None and self.scale:
            for own in self.departures:
                spline = self.terms[own.term].splines[-1]
                if own.apply_to(spline.wrap(columns[spline.variable])):
                    variance += own.variance(*own.rows_of(self.terms, columns)) / self.scale
        return self._with_offsets(eta, columns), variance

    def contributions(self, columns: Sequence[Vector], rows: int) -> dict[str, Vector]:
        """Each term is centred on the training rows, and the intercept holds what that takes out."""
        centres, parts = self._centring * self.coefficients, {}
        reserve("terms", 16 * rows * len(self.terms))
        for term, place in zip(self.terms, self.design.places, strict=True):
            alone = Design([term])
            [part], _ = alone.basis.evaluate(columns, rows, [alone.banded(self.coefficients[place])])
            parts[term.label] = part + (-centres[place].sum() if term.margins else centres.sum())
        if self._offsets:
            parts["offset()" if "offset" in parts else "offset"] = self._with_offsets(np.zeros(rows), columns)
        return parts

    def quantiles(self, columns: Sequence[Vector], rows: int) -> dict[str, Vector] | None:
        """Sorted within each row, so they cannot cross. That only ever lowers the pinball loss."""
        if not self.probabilities:
            return None
        banded = list(map(self.design.banded, self.quantile_coefficients))
        curves = np.sort(self.design.basis.evaluate(columns, rows, banded)[0], axis=0)
        return {str(p): self._with_offsets(curve, columns) for p, curve in zip(self.probabilities, curves, strict=True)}

    def quantile_errors(self, columns: Sequence[Vector], rows: int) -> dict[str, Vector] | None:
        """Each goes with its curve where that is sorted."""
        if not self.quantile_fits:
            return None
        curves, variances = np.moveaxis(
            np.array([fit.estimate(columns, rows, True) for fit in self.quantile_fits], float), 1, 0
        )
        errors = np.sqrt(variances * [[fit.scale] for fit in self.quantile_fits])
        return dict(zip(self.parameter_names[1:], np.take_along_axis(errors, curves.argsort(axis=0), 0), strict=True))

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return ("mu", *map(str, self.probabilities[: len(self.quantile_fits)]))

    def of_parameter(self, name: str) -> "Additive":
        super().of_parameter(name)
        return (self, *self.quantile_fits)[self.parameter_names.index(name)]

    def without_sandwich(self) -> "Additive":
        others = {name: getattr(self, name) for name in type(self).model_fields if name != "sandwich"}
        return self.model_construct(**others) if self.sandwich else self

    def refuse_clustered_tests(self) -> None:
        if self.sandwich:
            raise SpecError("Deviances give no test for clustered rows. Use the tests of terms in the summary.")

    def leverages(self, frame: Frame) -> Vector:
        eta, variance = self.without_sandwich().estimate(frame.columns, len(frame), True)
        if variance is None:
            return np.full(len(frame), np.nan)
        return variance * self.family.losses(frame.y, frame.weights_or_ones, eta, expected=True).weight

    def summary(self, variables: Sequence[Variable]) -> Summary:
        """The mean's, and then each quantile's."""
        own = (fit._summary() for fit in (self, *self.quantile_fits))
        return joined(zip((None, *self.parameter_names[1:]), own, strict=True))

    def _summary(self) -> Summary:
        smooths = self.design.smooths
        tests: Iterable[dict[str, Any]] = [{}] * len(smooths)
        if smooths and self.scale and self.information:
            standard, penalty = self.coefficients / math.sqrt(self.scale), self.design.penalties.matrix(self.penalty)
            tests = tests_of(
                self.design, standard, self.information, penalty, self.residual_df, self.sandwich, self.random
            )
        rows = zip(smooths, self.smooth_edfs, tests, strict=True)
        tested = tuple(SmoothTest(term=smooth.label, edf=edf, k=smooth.term.k, **test) for smooth, edf, test in rows)
        return Summary(
            coefficients=self.table.rows(self.scale, self.residual_df),
            terms=term_tests(self.terms, self.coefficients, self.covariance, self.residual_df, tested),
            smooths=tested,
            variances=tuple(variance for own in self.random for variance in own.variances),
            correlations=tuple(correlation for own in self.random for correlation in own.correlations),
        )

    def covariance(self, own: Indices) -> Matrix | None:
        """Of these coefficients, scale included."""
        return None if self._errors is None or self.scale is None else self.scale * self._errors.covariance(own)

    def covariance_of(self, contrasts: Matrix) -> Matrix | None:
        """Of `contrasts @ coefficients`, scale included."""
        if self._errors is None or self.scale is None:
            return None
        few = np.array_split(contrasts, contrasts.size // _MOST_SOLVED + 1)
        return self.scale * np.vstack([self._errors.solve(each) @ contrasts.T for each in few])

    def new_group_variance(self, columns: Sequence[Vector], rows: int) -> Vector | None:
        return new_group_variance(self.design, self.penalty, columns, rows)

    def parts(self, count: int) -> list[ModelPart]:
        labels = {own.term: own.labels for own in self.random}
        return [part for index, term in enumerate(self.terms) for part in parts_of(index, term, labels.get(index, ()))]

    def cost(self, parts: Sequence[ModelPart]) -> int:
        return sum(self.terms[part.term].constraint.shape[1] for part in parts)

    def breakpoints(self, parts: Sequence[ModelPart]) -> Iterator[Breakpoints]:
        for term in (self.terms[part.term] for part in parts):
            for spline in term.splines:
                inner, none = spline.breaks[1:-1], spline.breaks[:0]
                jumps, knots = inner if spline.repeats > spline.degree else none, none if term.penalty else inner
                places = back_from(spline.asinh, subdivided(spline.breaks, 4 * len(spline.breaks) - 3))
                yield Breakpoints(spline.variable, places, jumps, knots)

    def linear_map(self, parts: Sequence[ModelPart], columns: Sequence[Vector]) -> LinearMap:
        design, rows = self.design, len(columns[0])
        own = np.concatenate([np.r_[design.places[part.term]] for part in parts])
        matrix = scipy.sparse.hstack([columns_of(design, part, columns) for part in parts], format="csr")
        if len(own) > _MOST_FORMED:
            used = np.union1d(matrix.indices, np.flatnonzero(self._centring[own]))
            own, matrix = own[used], matrix[:, used]
        means = scipy.sparse.csr_array(self._centring[own].reshape(1, -1))[np.zeros(rows, int)]
        linear = LinearMap(matrix - means, self.coefficients[own], np.zeros((0, 0)) if self.has_errors else None)
        for each in self.departures:
            if each.term in {part.term for part in parts}:
                linear = each.added_to(linear, *each.rows_of(self.terms, columns))
        if linear.covariance is None:
            return linear
        covariance: Any = CovarianceInBlocks(self.covariance, own, linear.covariance.diagonal())
        return linear._replace(covariance=covariance.formed() if len(own) <= _MOST_FORMED else covariance)

    def closed_form(self, quantile: float | None) -> Form:
        if quantile is None:
            return self.family.link.closed_form(self.linear_form(self.coefficients))
        return Ranked(map(self.linear_form, self.quantile_coefficients), self.probabilities.index(quantile))

    def check_smooths(self, frame: Frame) -> tuple[tuple[BasisCheck, ...], tuple[Concurvity, ...]]:
        bases = check_bases(self.design, self.family, self.coefficients, self.smooth_edfs, frame)
        return tuple(bases), tuple(concurvity(self.design, self.coefficients, frame))

    @property
    def _errors(self) -> _Root | None:
        return self.sandwich or self.information

    @property
    def _offsets(self) -> tuple[int, ...]:
        return self.predictors[0].offsets

    @cached_property
    def _banded_coefficients(self) -> Banded:
        return self.design.banded(self.coefficients)

    @cached_property
    def _variances(self) -> Forms | None:
        return None if self._errors is None else self.design.variances(self._errors)

    @cached_property
    def _centring(self) -> Vector:
        """What to subtract from each column so that curves have mean zero, if an intercept can take it up.

        Categories keep their reference, and random effects the population. Shrunken levels have neither.
        """
        means = self.column_means * (not self.terms[0].margins)
        for term, place in zip(self.terms, self.design.places, strict=True):
            is_shrunk = term.is_pooled and not term.is_random and term.copies <= _MOST_CENTRED
            if len(term.margins) != 1 or (term.factors and not is_shrunk):
                means[place] = 0
        return means

    def linear_form(self, coefficients: Vector) -> Form:
        banded = self.design.expand(coefficients)
        terms = (
            term.closed_form(banded[place]) for term, place in zip(self.terms, self.design.basis.places, strict=True)
        )
        return Chain("+", chain(terms, map(Value, self._offsets)))

    def _with_offsets(self, eta: Vector, columns: Sequence[Vector]) -> Vector:
        for index in self._offsets:
            eta += columns[index]
        return eta
