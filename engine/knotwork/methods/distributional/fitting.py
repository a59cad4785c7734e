"""Fitting a distribution: a pilot fit of its first parameter, then all together, until no basis is too small."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from knotwork.design.design import Design
from knotwork.design.passes import FrameRows, training_rows
from knotwork.expressions.evaluation import subject_of
from knotwork.families.distribution import Distribution
from knotwork.families.gaussian import Gaussian
from knotwork.frames.description import Description
from knotwork.frames.frame import LARGEST_SAMPLE, Frame, thinned
from knotwork.methods.additive.construction import shaped_solver
from knotwork.methods.distributional.clusters import joint_sandwich
from knotwork.methods.distributional.construction import (
    Pilot,
    Side,
    joint_design,
    likelihood_from,
    lone_rows,
    pilot_fit,
    sized,
)
from knotwork.methods.distributional.estimator import Distributional
from knotwork.methods.distributional.reporting import report
from knotwork.methods.estimator import Fitted
from knotwork.objectives.likelihood import LEAST_SHARE, RUNNING_OFF, Likelihood, working_frames
from knotwork.solver.estimate import Controls, Estimate, Start
from knotwork.solver.pirls import pirls
from knotwork.solver.smoothness import Smoothness
from knotwork.specs.base import AdditiveSpec, formula_of
from knotwork.specs.methods import GamSpec
from knotwork.support.errors import DataError, SpecError
from knotwork.support.records import Vector
from knotwork.support.run import Run
from knotwork.terms.products import check_size
from knotwork.terms.spec import Site

_MOST_CLASSES = 50
_FEWEST_IN_SAMPLE = 10_000
_ROWS_PER_LEVEL = 20
_WORTH_A_WARM_START = 3  # times the sample's rows
_STAGE, _MOST_STAGES, _SETTLED_EDF = 2.0, 20, 0.1  # the first is in log lambda


@np.errstate(all="ignore")  # a step too far shows in its likelihood, and is then halved
def fit_distributional(spec: AdditiveSpec, description: Description, run: Run) -> Fitted[Distributional]:
    frame, rows = description.frame, training_rows(description, run)
    family = _checked_family(spec, frame)
    site = Site(frame, rows, description.needs.places, Gaussian(), run.limits, select=spec.shrinks_smooths)
    constant = Side.of(GamSpec(formula=f"{formula_of(spec).response.text} ~ 1"), site, run)
    own = {name: Side.of(cast(GamSpec, spec).for_parameter(name), site, run) for name in spec.parameter_formulas}
    first = Side.of(spec, site, run)
    fewest = max(_FEWEST_IN_SAMPLE, *(_rows_for_levels(side.design) for side in (first, *own.values())))
    sample = thinned(frame, max(min(len(rows) // 10, LARGEST_SAMPLE), fewest), len(rows))
    early, spread = run.part(0, 10), own.get(family.further[0].name) if own else None
    pilot = sized(pilot_fit(first, family, sample, early), spread, sample, early)
    own = {name: side.on_axes_of(pilot.side, run) for name, side in own.items()}
    sides = [
        own.get(each.name, constant) if each in family.further or not each.takes_formula else pilot.side
        for each in family.parameters
    ]
    estimate = _solve(pilot, sides, family, sample, run)
    while larger := _outgrown(sides, estimate, run):
        grown = [larger.get(id(side), side) for side in sides]
        if not _have_room(grown, len(rows), run):
            break
        pilot = pilot_fit(grown[0], family, sample, early)
        if not (better := _solve(pilot, grown, family, sample, run)).converged:
            break  # a curve that can pass through rows may send their spread to zero
        sides, estimate = grown, better
    null = _null_log_likelihood(sides, constant, family, sample, run)
    return report(spec, sides, estimate, null, joint_sandwich(spec.cluster, estimate, description, run))


def _checked_family(spec: AdditiveSpec, frame: Frame) -> Distribution:
    family, response, formula = cast(Distribution, spec.distribution), frame.response, formula_of(spec)
    if response.low == response.high:
        raise DataError(f"{subject_of(response.node)} is the same in every row, so no {family.name} model fits it.")
    if not family.has_classes:
        return family
    if len(response.levels) > _MOST_CLASSES:
        raise DataError(
            f"{subject_of(response.node)} has {len(response.levels):,} different values, and family {family.name!r} "
            f"takes at most {_MOST_CLASSES}. Merge some, or choose a family for numbers."
        )
    if family.name == "ordinal" and not formula.has_intercept:
        raise SpecError("The cuts of an ordinal model are its intercepts, so the formula cannot drop the intercept.")
    if family.name == "multinomial" and formula.offsets:
        raise SpecError("An offset has no one meaning for the several classes of a multinomial model. Remove it.")
    return replace(family, levels=response.levels)


def _solve(
    pilot: Pilot, sides: Sequence[Side], family: Distribution, sample: Frame, run: Run, is_rough: bool = False
) -> Estimate:
    likelihood = likelihood_from(pilot, sides, family, sample)
    design = likelihood.predictors.design
    check_size(design.head.basis.size, run.limits.coefficients)
    controls = Controls(design.penalties, shaped_solver(design), False, run, is_rough)
    try:
        return (_either_way if len(design.penalties) else _directly)(likelihood, controls, sample)
    except DataError:
        for cause in lone_rows(sides[0], family):
            raise DataError(f"The fit does not settle. {cause.message}") from None
        raise


def _either_way(likelihood: Likelihood, controls: Controls, sample: Frame) -> Estimate:
    try:
        estimate = _directly(likelihood, controls, sample)
    except DataError:  # a fit that runs wild may overflow before its steps are used up
        if not (staged := _by_stages(likelihood, controls)):
            raise
        return staged
    return estimate if estimate.converged else _by_stages(likelihood, controls) or estimate


def _directly(likelihood: Likelihood, controls: Controls, sample: Frame) -> Estimate:
    """A fit to a sample saves a large fit most of its passes."""
    growth = likelihood.size / len(sample)
    if growth < _WORTH_A_WARM_START or len(sample) < _rows_for_levels(likelihood.predictors.design):
        return pirls(likelihood, controls)
    early = replace(controls, run=controls.run.part(0, 4), is_warm_start=True)
    rough = pirls(replace(likelihood, rows=FrameRows(sample)), early)
    if not rough.converged or likelihood.reach(rough.step) > RUNNING_OFF:  # the whole may not be separated
        return pirls(likelihood, controls)
    start = Start(rough.coefficients, rough.smoothness.afresh(growth))
    return pirls(replace(likelihood, share=LEAST_SHARE), controls, start)


def _rows_for_levels(design: Design) -> int:
    """The fewest in which a sample can tell the variance of an arrow's levels."""
    return _ROWS_PER_LEVEL * (design.size - design.head.size)


def _by_stages(likelihood: Likelihood, controls: Controls) -> Estimate | None:
    """With rare classes, a quadratic far from the fit can ask for a wild curve, whose quadratic asks for a wilder.

    So here the smoothness moves only a little way, and the coefficients settle before it moves on. None if that fails.
    """
    if (first := likelihood.at(likelihood.start)) is None:
        return None
    whole = Smoothness.initial(controls.penalties, first, likelihood.size)

    def stage(coefficients: Vector, about: Vector, is_rough: bool) -> Estimate:
        low, high = (np.clip(about + side * _STAGE, whole.low, whole.high) for side in (-1, 1))
        start = Start(coefficients, replace(whole, log_lambdas=about, low=low, high=high))
        return pirls(likelihood, replace(controls, is_warm_start=is_rough), start)

    last = stage(likelihood.start, whole.log_lambdas, True)
    for _ in range(_MOST_STAGES):
        if not last.converged:
            return None
        before, last = last, stage(last.coefficients, last.smoothness.log_lambdas, True)
        if np.abs(last.factor.edf - before.factor.edf).sum() < _SETTLED_EDF:
            final = stage(last.coefficients, last.smoothness.log_lambdas, False)
            return final if final.converged else None
    return None


def _outgrown(sides: Sequence[Side], estimate: Estimate, run: Run) -> dict[int, Side]:
    """The sides that need larger bases, with those, by their `id`."""
    likelihood, larger = cast(Likelihood, estimate.objective), {}
    if not (estimate.converged and any(side.may_grow for side in sides)):
        return {}
    predictors, frame = likelihood.predictors, thinned(sides[0].site.frame, LARGEST_SAMPLE, likelihood.size)
    frames = working_frames(predictors, likelihood.family, estimate.coefficients, frame)
    for side, place, working in zip(sides, predictors.places, frames, strict=True):
        if id(side) not in larger and (options := side.outgrown(working, estimate.coefficients[place])):
            larger[id(side)] = side.resized(options, run)
    return larger


def _have_room(sides: Sequence[Side], rows: int, run: Run) -> bool:
    """Each has grown as if it were alone, but they share the rows and the limit."""
    size = sum(term.size for side in sides for term in side.design.terms if not term.is_random)
    return size <= rows // 2 and joint_design(sides).head.basis.size <= run.limits.coefficients


def _null_log_likelihood(sides: Sequence[Side], constant: Side, family: Distribution, sample: Frame, run: Run) -> float:
    """With each parameter a constant, beside its offsets. A rough fit's last quadratic gives the rest."""
    bare = [replace(constant, spec=side.spec) for side in sides]
    null = _solve(pilot_fit(bare[0], family, sample, run), bare, family, sample, run, is_rough=True)
    return cast(Likelihood, null.objective).log_likelihood(null.quadratic, null.coefficients)
