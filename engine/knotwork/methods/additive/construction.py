"""From a formula and rows to the objective that the solver minimises, and its solution."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from knotwork.design.arrow import design_for
from knotwork.design.bands import MOST_POOLED, BandedBasis, size_of
from knotwork.design.design import Design
from knotwork.design.margins import Levels
from knotwork.design.passes import FrameRows
from knotwork.expressions.evaluation import subject_of
from knotwork.families.family import Family
from knotwork.families.gaussian import Gaussian
from knotwork.frames.frame import LARGEST_SAMPLE, Frame, thinned
from knotwork.frames.variables import Variable
from knotwork.methods.additive.sums import InitialSums, initial_sums, residual_sums
from knotwork.objectives.glm import Glm
from knotwork.solver.coefficients import CoefficientSolver, Inequalities
from knotwork.solver.estimate import Controls, Estimate, Start
from knotwork.solver.pirls import pirls
from knotwork.solver.shrinkage import Shrinkage
from knotwork.specs.base import AdditiveSpec, formula_of
from knotwork.support.algebra import OVERFLOW
from knotwork.support.errors import DataError, LimitError, SpecError
from knotwork.support.parallel import thread_map
from knotwork.support.run import Run
from knotwork.support.supervision import reserve
from knotwork.terms.products import Parametric, check_size
from knotwork.terms.smooths import DraftSmooth, SmoothSpec
from knotwork.terms.spec import Component, Site

_WORTH_A_WARM_START = 40_000  # rows
_ROWS_PER_LEVEL = 200
_WORTH_THREADS = 20_000


class Construction(NamedTuple):
    glm: Glm
    controls: Controls
    drafts: list[DraftSmooth]
    sums: InitialSums


def construct(
    spec: AdditiveSpec, site: Site, parametric: Parametric, grown: Mapping[Component, SmoothSpec], run: Run
) -> Construction:
    """`grown` gives new options for the smooths that have outgrown the default."""
    rows, family = site.rows, site.family
    parts = [part for part in formula_of(spec).components if isinstance(part.spec, SmoothSpec)]
    if parts and spec.penalty:
        raise SpecError(f"penalty is for models without smooths, and {parts[0].call.text} is one. Remove either.")

    def draft(part: Component) -> DraftSmooth:
        options, own = grown.get(part, cast(SmoothSpec, part.spec)), site.of(part)
        return DraftSmooth(part, options, own, options.margins(own))

    drafts = thread_map(draft, parts) if len(site.frame) > _WORTH_THREADS else list(map(draft, parts))
    terms = list(parametric.terms)
    blocks = [term.margins for term in terms] + [each.margins for each in drafts]
    pooled = sum(size_of(each.own) for each in drafts if isinstance(each.own[0], Levels))
    check_size(sum(map(size_of, blocks)) - pooled, run.limits.coefficients)
    if pooled > MOST_POOLED:
        raise LimitError(f"The random effects have {pooled:,} coefficients, and the limit is {MOST_POOLED:,}.")
    reserve("levels", 64 * pooled)
    basis = BandedBasis(blocks, run.limits.coefficients)
    sums = rows.total(basis, partial(initial_sums, basis, family, site.frame.response.mean))
    for each, place in zip(drafts, basis.places[len(terms) :], strict=True):
        terms.append(each.finished(basis.total(sums.columns)[place] / len(rows), {term.label for term in terms}))
    design = design_for(terms, basis, len(rows))
    if pooled:
        _check_levels(design, run.limits.coefficients)
    mean = _mean_response(site.frame.response, family, sums)
    flat, level = np.zeros(design.size), family.link.eta(np.array(mean)) - sums.offset / sums.weight
    flat[: len(parametric.constant)] = parametric.constant * level
    glm = Glm.of(design, rows, family, mean, flat)
    controls = Controls(design.penalties, _solver(spec, glm, parametric, sums), spec.uses_gcv, run)
    return Construction(glm, controls, drafts, sums)


def solve(glm: Glm, controls: Controls, frame: Frame) -> Estimate:
    """A fit to a sample saves a large fit most of its passes, unless it has too few rows for each coefficient."""
    is_large = glm.size >= max(_WORTH_A_WARM_START, _ROWS_PER_LEVEL * (glm.design.size - glm.design.head.size))
    if not is_large or glm.is_quadratic or not controls.solver.has_covariance:
        return pirls(glm, controls)
    sample = FrameRows(thinned(frame, min(glm.size // 10, LARGEST_SAMPLE), glm.size))
    on_sample = replace(glm, rows=sample, dispersion=glm.dispersion.resized(len(sample) / glm.size))
    rough = pirls(on_sample, replace(controls, run=controls.run.part(0, 4), is_warm_start=True))
    if not rough.converged or residual_sums(rough).still_moving:
        return pirls(glm, controls)
    growth = glm.size / len(sample)
    glm = replace(glm, dispersion=cast(Glm, rough.objective).dispersion.resized(growth))
    return pirls(glm, controls, Start(rough.coefficients, rough.smoothness.afresh(growth)))


def _check_levels(design: Design, most: int) -> None:
    if (columns := design.head.basis.size) > most:
        largest = max(design.head.terms, key=lambda term: term.size)
        raise LimitError(
            f"The model needs {columns:,} coefficients, {largest.size:,} of them in {largest.label}, and the limit is "
            f"{most:,}. Only the levels of the largest random factor are free of it."
        )
    check_size(columns, most)


def _mean_response(response: Variable, family: Family, sums: InitialSums) -> float:
    mean = min(max(response.mean + sums.response / sums.weight, response.low), response.high)
    if response.low == response.high and not family.variance(np.array(mean)) > 0:
        raise DataError(f"{subject_of(response.node)} is the same in every row, so no {family.name} model fits it.")
    if family.link.is_power and response.low < 0 < response.high and np.isfinite(family.link.eta(np.array(-1.0))):
        raise DataError(
            f"{subject_of(response.node)} has both signs, and under the link {family.link.name!r} a mean changes sign "
            "only through infinity. Choose another link."
        )
    if not np.isfinite(family.link.eta(np.array(mean))):
        raise DataError(
            f"{subject_of(response.node)} has a mean of {mean:g}, which the link {family.link.name!r} cannot give. "
            "Choose another link."
        )
    return mean


def shaped_solver(design: Design) -> CoefficientSolver:
    """It keeps to any shapes that the smooths are to have."""
    shaped = [(s.label, s.place, own) for s in design.smooths if (own := s.term.inequalities) is not None]
    return Inequalities(shaped) if shaped else CoefficientSolver()


def _solver(spec: AdditiveSpec, glm: Glm, parametric: Parametric, sums: InitialSums) -> CoefficientSolver:
    if not spec.penalty:
        return shaped_solver(glm.design)
    if not formula_of(spec).has_intercept:
        raise SpecError("penalty shrinks the fit toward a free intercept. Remove the penalty, or keep the intercept.")
    centre = parametric.constant * (glm.mean - sums.offset / sums.weight)
    if (about_mean := Glm.of(glm.design, glm.rows, Gaussian(), glm.mean, centre).at(centre)) is None:
        raise DataError(OVERFLOW)
    strength = spec.strength or 0.0
    if spec.penalty == "ridge" and glm.is_quadratic and about_mean.value > 0:
        strength /= math.sqrt(about_mean.value / sums.weight)  # glmnet standardises y, which a ridge feels
    gram = about_mean.information.times(np.eye(len(centre)))
    return Shrinkage.of(parametric.to_reported, gram, spec.penalty == "lasso", strength)
