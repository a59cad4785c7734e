"""Each parameter's terms, and where the fit starts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np
from scipy.special import logsumexp

from knotwork.design.arrow import design_for
from knotwork.design.design import Design
from knotwork.design.passes import FrameRows
from knotwork.design.predictors import Predictors
from knotwork.families.distribution import Distribution
from knotwork.families.gaussian import Gaussian
from knotwork.frames.frame import Frame, sampled
from knotwork.methods.additive.construction import Construction, construct
from knotwork.objectives.glm import Glm
from knotwork.objectives.likelihood import Likelihood, with_response
from knotwork.solver.pirls import pirls
from knotwork.specs.base import AdditiveSpec, formula_of
from knotwork.support.errors import DataError
from knotwork.support.records import Notice, Vector, read_only
from knotwork.support.run import Run
from knotwork.terms.curve import CubicSmooth
from knotwork.terms.products import Parametric, construct_parametric
from knotwork.terms.sizing import outgrown
from knotwork.terms.smooths import SmoothSpec
from knotwork.terms.spec import Component, Site

_LEAST_SQUARE = 1e-6  # of the mean squared residual
_FEWEST_PER_EFFECT = 1.5  # rows
_HEADROOM = 40.0  # a log density can gain no more than this before the spread is lost in rounding


@dataclass(frozen=True)
class Side:
    """The right side of one formula. All classes of a multinomial model share theirs."""

    spec: AdditiveSpec
    site: Site
    parametric: Parametric
    grown: Mapping[Component, SmoothSpec]
    built: Construction

    @classmethod
    def of(cls, spec: AdditiveSpec, site: Site, run: Run) -> "Side":
        parametric = construct_parametric(formula_of(spec).products, formula_of(spec).has_intercept, site)
        return cls(spec, site, parametric, {}, construct(spec, site, parametric, {}, run))

    @property
    def design(self) -> Design:
        return self.built.glm.design

    @property
    def offsets(self) -> tuple[int, ...]:
        return tuple(self.site.places[use] for use in formula_of(self.spec).offsets)

    @property
    def constant(self) -> Vector:
        """The coefficients at which its terms add up to one."""
        return np.pad(self.parametric.constant, (0, self.design.size - len(self.parametric.constant)))

    @property
    def may_grow(self) -> bool:
        return any(cast(SmoothSpec, draft.part.spec).may_grow for draft in self.built.drafts)

    def outgrown(self, working: Frame, coefficients: Vector) -> dict[Component, SmoothSpec]:
        """By the residuals of least squares on these rows."""
        rows = FrameRows(working)
        drafts = [replace(draft, site=replace(draft.site, frame=working, rows=rows)) for draft in self.built.drafts]
        return outgrown(drafts, self.design, Gaussian(), coefficients)

    def on_axes_of(self, other: "Side", run: Run) -> "Side":
        """Where the first parameter's curve has stretched a column, the others, which have less to go on, follow."""
        axes = {spline.variable: spline.asinh for term in other.design.terms for spline in term.splines if spline.asinh}
        changed = {
            draft.part: draft.spec.on_axes([axes[draft.site.indices[0]]])
            for draft in self.built.drafts
            if isinstance(draft.spec, CubicSmooth) and draft.spec.may_grow and draft.spec.may_choose_axes
            if not draft.spec.asinh and draft.site.indices[0] in axes
        }
        return self.resized(changed, run) if changed else self

    def resized(self, larger: Mapping[Component, SmoothSpec], run: Run) -> "Side":
        grown = {**self.grown, **larger}
        return replace(self, grown=grown, built=construct(self.spec, self.site, self.parametric, grown, run))


class Pilot(NamedTuple):
    """A least-squares fit of the first parameter to what each row suggests for it."""

    side: Side
    coefficients: Vector
    residuals: Vector


def pilot_fit(side: Side, family: Distribution, sample: Frame, run: Run) -> Pilot:
    if (guess := family.guess(sample.y)) is None:
        return Pilot(side, np.zeros(side.design.size), np.zeros(len(sample)))
    return _least_squares(side, sample, guess - sum(sample.columns[index] for index in side.offsets), run)


def sized(pilot: Pilot, spread: Side | None, sample: Frame, run: Run) -> Pilot:
    """Bases grow here at a small part of what that costs in the joint fit.

    Where the noise is greatest it would pass for detail, so rows are first weighted by a fit to their log squares.
    """
    if not (pilot.side.may_grow and pilot.residuals.any()):
        return pilot
    y = pilot.residuals + _curve(pilot.side.design, pilot.coefficients, sample)
    if spread:
        squares = sample.weights_or_ones * pilot.residuals**2
        logs = np.log(squares / squares.mean() + _LEAST_SQUARE)
        variances = np.exp(logs - _least_squares(spread, replace(sample, weights=None), logs, run).residuals)
        sample = replace(sample, weights=read_only(sample.weights_or_ones / variances))
        pilot = _least_squares(pilot.side, sample, y, run)
    while larger := pilot.side.outgrown(with_response(sample, y), pilot.coefficients):
        pilot = _least_squares(pilot.side.resized(larger, run), sample, y, run)
    return pilot


def _least_squares(side: Side, sample: Frame, y: Vector, run: Run) -> Pilot:
    glm = Glm.of(
        side.design, FrameRows(with_response(sample, y)), Gaussian(), mean := float(y.mean()), mean * side.constant
    )
    coefficients = pirls(glm, replace(side.built.controls, run=run)).coefficients  # those keep to any shape
    return Pilot(side, coefficients, y - _curve(side.design, coefficients, sample))


def _curve(design: Design, coefficients: Vector, sample: Frame) -> Vector:
    return design.basis.evaluate(sample.columns, len(sample), [design.banded(coefficients)])[0][0]


def joint_design(sides: Sequence[Side]) -> Design:
    """An arrow if any side's is. A factor that is in several has one block for all their effects of a level."""
    design = Design([term.model_copy() for side in sides for term in side.design.terms])  # classes share a side
    if all(side.design.head is side.design for side in sides):
        return design
    return design_for(design.terms, design.basis, len(sides[0].site.rows))


def likelihood_from(pilot: Pilot, sides: Sequence[Side], family: Distribution, sample: Frame) -> Likelihood:
    """The other parameters start as constants."""
    predictors = Predictors(joint_design(sides), [side.design for side in sides], [side.offsets for side in sides])
    constants, parts = family.start(sample.y, sample.weights_or_ones, pilot.residuals), []
    if not np.isfinite(constants).all() or (family.outcome == "continuous" and _is_exact(pilot, family, sample)):
        raise DataError(f"The terms fit the response exactly, so family {family.name!r} has no spread to describe.")
    for index, (side, constant) in enumerate(zip(sides, constants, strict=True)):
        offsets = predictors.offset(index, sample.columns, len(sample))
        offset = logsumexp(offsets, b=1 / len(sample)) if family.parameters[index].link == "log" else offsets.mean()
        is_piloted = index == 0 and pilot.residuals.any()
        parts.append(
            pilot.coefficients + constant * side.constant if is_piloted else (constant - offset) * side.constant
        )
    start, some = np.concatenate(parts), sampled(sample, 200)
    etas = family.weighted(predictors.at(some.columns, len(some), start), some.weights_or_ones)[0]
    typical = np.median(family.log_likelihoods(some.y, np.ones(len(some)), etas))
    ceiling = _HEADROOM + (float(np.nan_to_num(typical, neginf=0)) if family.outcome == "continuous" else 0)
    # mgcv restricts the likelihood of a mean model, but not of others. With groups they could not do without it.
    is_a_mean_model = family.is_a_mean_model and not sides[0].spec.parameter_formulas
    has_groups = family.outcome == "continuous" and any(term.is_random for term in sides[0].design.terms)
    is_restricted = bool(sides[0].design.terms[-1].margins) and (is_a_mean_model or has_groups)
    return Likelihood(predictors, sides[0].site.rows, family, start, ceiling, is_restricted=is_restricted)


def lone_rows(first: Side, family: Distribution) -> list[Notice]:
    """A level with an effect for each row can pass through them, which draws the spread toward zero. Laplace's method
    then fails.
    """
    most = len(first.site.rows) / _FEWEST_PER_EFFECT if family.outcome == "continuous" else np.inf
    random = [term for term in first.design.terms if term.is_random and not term.splines]
    messages = (
        f"Most levels of {term.label} have only one row for each of their effects, so family {family.name!r} can "
        "hardly tell their variance from its own spread, and both may be far off. Leave the term out, or use family "
        "'gaussian' without parameters."
        for term in {term.factors: term for term in random if term.factors}.values()
        if sum(other.size for other in random if other.factors == term.factors) > most
    )
    return [Notice(code="one_row_per_level", message=message) for message in messages]


def _is_exact(pilot: Pilot, family: Distribution, sample: Frame) -> bool:
    return bool(np.abs(pilot.residuals).max() <= 1e-13 * np.abs(family.link.eta(sample.y)).max() < np.inf)
