"""Ridge or lasso at several strengths. A fold builds its columns once, and each fit starts from the one before."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from knotwork.design.passes import training_rows
from knotwork.families.family import Measure
from knotwork.frames.frame import read_frame
from knotwork.frames.variables import UNSEEN
from knotwork.methods.additive.construction import Construction, construct
from knotwork.models.fitting import checked_description
from knotwork.models.gaps import with_gap_terms
from knotwork.objectives.glm import Glm
from knotwork.selection.folds import BATCH, Folds, batches_of
from knotwork.selection.scoring import BatchLosses, Outcome
from knotwork.solver.objective import Quadratic
from knotwork.solver.shrinkage import Shrinkage
from knotwork.specs.base import AdditiveSpec, formula_of
from knotwork.specs.methods import Spec
from knotwork.support.errors import KnotworkError
from knotwork.support.parallel import thread_map
from knotwork.support.records import Vector
from knotwork.support.run import Run
from knotwork.support.supervision import check_in
from knotwork.tables.table import Table
from knotwork.terms.products import construct_parametric
from knotwork.terms.spec import Site

_MOST_STEPS = 20
_SHORT = 3e-4  # a step, as a root mean square on the link scale. It leaves an error of about its square.

_Fit = tuple[Vector, float, float]
"""Its coefficients, deviance and edf."""


def follows_a_path(specs: Sequence[Spec], measure: Measure) -> bool:
    """Of specs that differ in strength at most. A likelihood would need each fit's own scale."""
    is_given = all(getattr(spec, "strength", None) and not spec.left_out for spec in specs)
    return len(specs) > 1 and is_given and measure in ("squared_error", "deviance")


def outcomes_along_path(specs: Sequence[Spec], table: Table, folds: Folds, run: Run) -> list[list[Outcome | None]]:
    """[fold][spec]. None where a fit of its own must say what is amiss."""
    return thread_map(partial(_in_fold, specs, table, folds, Run(None, run.limits)), range(len(folds)))


@np.errstate(all="ignore")
def _in_fold(specs: Sequence[Spec], table: Table, folds: Folds, run: Run, index: int) -> list[Outcome | None]:
    nothing: list[Outcome | None] = [None] * len(specs)
    strengths, fold = np.array([getattr(spec, "strength", 0) for spec in specs]), folds[index]
    order, training = np.argsort(-strengths), folds.training(fold)
    try:
        spec = cast(AdditiveSpec, with_gap_terms(specs[order[0]], training, run))
        description, formula = checked_description(cast(Spec, spec), training, run), formula_of(spec)
        needs, frame = description.needs, description.frame
        site = Site(frame, training_rows(description, run), needs.places, spec.distribution, run.limits)
        parametric = construct_parametric(formula.products, formula.has_intercept, site)
        rows = table.take(np.flatnonzero(fold.holds(table[BATCH].values)))
        held = read_frame(needs, frame.response, frame.variables, rows)
        pairs = zip(frame.variables, held.columns, strict=True)
        is_unusual = any(each.low == each.high or (each.levels and x.min() == UNSEEN) for each, x in pairs)
        if is_unusual or frame.warnings or parametric.warnings:
            return nothing
        built = construct(spec, site, parametric, {}, run)
        fits = list(_path(built, strengths[order] / strengths.max()))
    except KnotworkError:
        return nothing
    design, weights, batches = built.glm.design, held.weights_or_ones, batches_of(held.table) - fold.held.start
    etas, _ = design.basis.evaluate(held.columns, len(held), [design.banded(each) for each, _, _ in fits])
    offset, weight, outcomes = sum(held.offsets), built.sums.weight, nothing
    for place, eta, (_, deviance, edf) in zip(order, etas, fits, strict=False):
        losses = built.glm.family.losses(held.y, weights, eta + offset).deviance
        sums = BatchLosses.summed(losses, weights, batches, len(fold.held))
        outcomes[place] = Outcome(sums, BatchLosses.single(deviance, weight), edf, fits[0][1] / weight)
    return outcomes


def _path(built: Construction, shares: Vector) -> Iterator[_Fit]:
    """At these falling shares of its strength, as far as the fits are sound."""
    glm, strongest = built.glm, cast(Shrinkage, built.controls.solver)
    quadratic = glm.at(strongest.minimum(guess) if (guess := glm.first_guess()) else glm.flat)
    for share in shares.tolist():
        solver = replace(strongest, strength=strongest.strength * share)
        if not (found := _settled(glm, solver, quadratic)):
            return
        quadratic, coefficients = found
        expected = None if solver.lasso or glm.is_quadratic else glm.expected_at(coefficients)
        yield coefficients, quadratic.value_at(coefficients), solver.total_edf(expected or quadratic, coefficients)


def _settled(glm: Glm, solver: Shrinkage, quadratic: Quadratic | None) -> tuple[Quadratic, Vector] | None:
    """By Newton's steps from the last fit's quadratic. The first takes no pass, and least squares needs no other.

    Nothing guards the steps. A fit that they do not settle, or that is nearly exact, is left to `pirls`.
    """
    for _ in range(_MOST_STEPS):
        check_in()
        if quadratic is None or not 1e-100 < quadratic.weight < 1e100:
            break
        step = (coefficients := solver.minimum(quadratic)) - quadratic.origin
        is_short = step @ quadratic.information.times(step) < _SHORT**2 * quadratic.weight and glm.reach(step) < 0.01
        if is_short or glm.is_quadratic:
            return (quadratic, coefficients) if quadratic.value_at(coefficients) > 1e-6 * quadratic.value else None
        quadratic = glm.at(coefficients)
    return None
