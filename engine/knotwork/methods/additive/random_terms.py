"""Random effects in the user's columns: their spreads and correlations, each group's values, and a new group's."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field
from scipy.special import chdtri, ndtri

from knotwork.design.bands import BandedBasis
from knotwork.design.design import Design
from knotwork.design.margins import Polynomials
from knotwork.design.term import INTERCEPT_LABEL, Term
from knotwork.frames.variables import UNSEEN, Variable
from knotwork.methods.estimator import ModelPart
from knotwork.methods.results import Correlation, Variance
from knotwork.solver.estimate import Estimate
from knotwork.solver.variances import LevelVariance, level_variances
from knotwork.support.records import Mask, Matrix, Notice, Record, Sparse, Vector, read_only
from knotwork.support.supervision import reserve

_TAIL = 0.025
_NONE = 3e-3  # of its standard error. The search for a variance of zero stops nearer than this.
_PERFECT = 1 - 1e-6
_ALONG_A_CURVE = 50  # places


class RandomTerm(Record):
    term: Annotated[int, Field(ge=0)]
    labels: tuple[str, ...] = ()
    """For a correlated term, those of any intercept and of its slope in each variable, as if each stood alone."""
    variances: tuple[Variance, ...]
    correlations: tuple[Correlation, ...] = ()
    noise_df: Annotated[float, Field(gt=0)] | None = None
    """For its test, as in `LevelVariance`."""

    @property
    def is_identified(self) -> bool:
        return all(each.upper is not None for each in self.variances)


class _Spread(NamedTuple):
    """A variance, and its errors as in `LevelVariance`."""

    variance: float
    errors: Vector
    is_flat: Mask
    df: int

    @property
    def is_identified(self) -> bool:
        return bool(np.linalg.norm(self.errors[self.is_flat]) <= np.linalg.norm(self.errors[~self.is_flat]))

    @property
    def se(self) -> float:
        return float(np.linalg.norm(self.errors))

    @property
    def with_noise(self) -> float:
        """In a balanced design the estimate is a mean square, χ² on `df`, less a constant. This is that mean square."""
        return self.se * math.sqrt(self.df / 2)

    @property
    def is_zero(self) -> bool:
        return self.variance < _NONE * self.se

    def shown(self, group: str, term: str) -> Variance:
        if not self.is_identified:
            return Variance(group=group, term=term, sd=self.variance**0.5)
        ends = self.variance + self.with_noise * (self.df / chdtri(self.df, [_TAIL, 1 - _TAIL]) - 1)
        lower, upper = np.sqrt(np.maximum(ends, 0))
        return Variance(group=group, term=term, sd=0 if self.is_zero else self.variance**0.5, lower=lower, upper=upper)


def parts_of(index: int, term: Term, labels: Sequence[str]) -> Iterator[ModelPart]:
    """What effects show of any term. A random intercept or slope is a value for each group, correlated or not."""
    if labels and isinstance(within := term.margins[-1], Polynomials):
        if len(labels) > len(within.factors):
            yield ModelPart(term.factors, labels[0], index)
        for label, slope in zip(labels[-len(within.factors) :], within.factors, strict=False):
            multiplier = slope.variable if slope.degrees.max() == 1 else None  # three or more levels are an axis
            yield ModelPart((*term.factors, slope.variable), label, index, multiplier)
    elif term.is_random and len(term.slopes) == 1 and not term.splines:
        yield ModelPart(term.variables, term.label, index, *term.slopes)
    elif term.margins:
        yield ModelPart(term.variables, term.label, index, term.multiplier)


def columns_of(design: Design, part: ModelPart, columns: Sequence[Vector]) -> Sparse:
    """A part's columns of X. Those of a correlated term's parts add up to the term's."""
    term, rows = design.terms[part.term], len(columns[0])

    def varying(variables: Sequence[int]) -> Sparse:
        zeros = read_only(np.zeros(rows))
        return design.sparse(part.term, [x if index in variables else zeros for index, x in enumerate(columns)], rows)

    if term.is_correlated and part.variables != term.factors:
        return varying(part.variables) - varying(term.factors)
    return varying(part.variables)


def new_group_variance(design: Design, penalty: Vector, columns: Sequence[Vector], rows: int) -> Vector | None:
    """A penalty is the inverse of the variance that each level's coefficients have before any row is seen."""
    variances = []
    for smooth in design.smooths:
        groups = smooth.term.factors
        if groups and (is_new := np.logical_or.reduce([columns[index] == UNSEEN for index in groups])).any():
            own = np.flatnonzero(smooth.penalty.touches)
            reserve("new groups", 24 * rows * len(own))
            within = BandedBasis([smooth.term.margins[len(groups) :]]).sparse(columns, rows)
            matrix = within @ smooth.term.constraint[:, own]
            prior = np.linalg.inv(design.penalties.matrix(penalty).block(smooth.place.start + own))
            variances.append(is_new * (matrix @ prior * matrix).sum(axis=1))
    return np.sum(variances, axis=0) if variances else None


def random_terms(
    design: Design, estimate: Estimate, scale: float, variables: Sequence[Variable]
) -> tuple[RandomTerm, ...]:
    if not (random := design.penalties.random):
        return ()
    unscaled = level_variances(design.penalties, estimate)
    scaled = (own._replace(covariance=scale * own.covariance, errors=scale * own.errors) for own in unscaled)
    return tuple(
        _described(each.term, design.terms[each.term], own, variables) for each, own in zip(random, scaled, strict=True)
    )


def variance_notices(design: Design, estimate: Estimate, random: Sequence[RandomTerm]) -> tuple[Notice, ...]:
    """Of the variances that the rows do not determine."""
    terms, messages = design.terms, {}
    unknown = [terms[each.term] for each in random if not each.is_identified]
    rows = estimate.objective.size if estimate.scale_df else math.inf
    lone = [term.label for term in unknown if len(term.margins) == 1 and term.copies >= rows]
    if lone:
        messages["one_row_per_level"] = (
            f"Each level of {lone[0]} has one row, so its variance cannot be told from the noise's. Leave the term out."
        )
    if labels := [term.label for term in unknown if term.label not in lone]:
        messages["not_identified"] = (
            f"The rows do not determine the variance of {' or '.join(labels)}, since other terms or the noise explain "
            "the same differences. The groups may also be fixed effects, be those of another random term, or have too "
            "few rows. A standard deviation with no interval is arbitrary, and so are any standard errors that depend "
            "on it. Leave out one of the terms that overlap."
        )
    for term in (terms[each.term] for each in design.penalties.random if estimate.smoothness.is_unbounded(each)):
        messages["no_noise"] = (
            f"The levels of {term.label} differ over 10,000 times more than the rows within them, so its variance is "
            "understated. If the response is the same throughout each group, fit one row for each."
        )
    return tuple(Notice(code=code, message=message) for code, message in messages.items())


def _described(index: int, term: Term, level: LevelVariance, variables: Sequence[Variable]) -> RandomTerm:
    group, df = ":".join(_name(variables[factor]) for factor in term.factors), max(term.copies - 1, 1)
    named = dict(_contrasts(term, variables))

    def moment(left: Matrix, right: Matrix) -> _Spread:
        weights = left.T @ right / len(left)
        return _Spread(
            float((level.covariance * weights).sum()), np.tensordot(level.errors, weights), level.is_flat, df
        )

    spreads = {name: moment(own, own) for name, own in named.items()}
    correlations = (
        Correlation(group=group, terms=(a, b), **_correlation(spreads[a], spreads[b], moment(named[a], named[b])))
        for a, b in combinations(named, 2)
    )
    stems = [""] * (INTERCEPT_LABEL in named) + [f"{variables[own].expression}," for own in term.slopes]
    return RandomTerm(
        term=index,
        labels=tuple(f"re({stem}{variables[term.factors[0]].expression})" for stem in stems if term.is_correlated),
        variances=tuple(own.shown(group, name) for name, own in spreads.items()),
        correlations=tuple(correlations),
        noise_df=level.noise_df,
    )


def _name(variable: Variable) -> str:
    node = variable.node
    return ":".join(arg.name for arg in node.args) if node.kind == "call" and node.word == "interaction" else node.name


def _contrasts(term: Term, variables: Sequence[Variable]) -> Iterator[tuple[str, Matrix]]:
    """What lme4 would report, each as rows that multiply a level's coefficients. A curve has one for each place."""

    def at(values: dict[int, Matrix | float]) -> Matrix:
        rows = max(map(np.size, values.values()), default=1)
        columns = [read_only(np.zeros(rows) + values.get(index, 0)) for index in range(len(variables))]
        return BandedBasis([term.margins[len(term.factors) :]]).dense(columns, rows) @ term.constraint

    if term.splines:
        x = variables[index := term.splines[0].variable]
        yield f"s({x.name})", at({index: np.linspace(x.low, x.high, _ALONG_A_CURVE)})
    elif not term.is_correlated:
        yield ":".join(variables[own].name for own in term.slopes) or INTERCEPT_LABEL, at(dict.fromkeys(term.slopes, 1))
    else:
        if (origin := at({})).any():
            yield INTERCEPT_LABEL, origin
        for index, x in ((own, variables[own]) for own in term.slopes):
            reach = max(-x.low, x.high) or 1.0  # a step of one could be lost in rounding
            for code, level in enumerate(x.levels[1:], 1):
                yield x.name + level, at({index: code}) - origin
            if not x.levels:
                yield x.name, (at({index: reach}) - origin) / reach


def _correlation(first: _Spread, second: _Spread, both: _Spread) -> dict[str, float | None]:
    """The interval is Fisher's, for the correlation as noise dilutes it, which stays finite at ±1."""
    if first.is_zero or second.is_zero or not both.is_identified:
        return {"estimate": None}
    product = math.sqrt(first.variance) * math.sqrt(second.variance)
    estimate = both.variance / product
    errors = both.errors / product - estimate * (first.errors / first.variance + second.errors / second.variance) / 2
    dilution = math.sqrt(math.prod(min(own.variance / own.with_noise, _PERFECT) for own in (first, second)))
    reach = ndtri(1 - _TAIL) * np.linalg.norm(errors) * dilution / (1 - (dilution * estimate) ** 2)
    lower, upper = np.clip(np.tanh(np.arctanh(dilution * estimate) + np.array([-reach, reach])) / dilution, -1, 1)
    return {"estimate": estimate if abs(estimate) < _PERFECT else np.sign(estimate), "lower": lower, "upper": upper}
