"""Fitting a sum of terms: learn them, iterate, grow any basis that is too small, and report."""

import math
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from knotwork.additive.algebra import OVERFLOW, Solution, cholesky
from knotwork.additive.design.bands import PADDING, whole_gram
from knotwork.additive.design.margins import Spline
from knotwork.additive.estimator import Additive
from knotwork.additive.learning.parametric import learn_parametric
from knotwork.additive.metrics import measure
from knotwork.additive.problem import Training, pose, residuals, solve
from knotwork.additive.quantiles import fit_quantiles
from knotwork.additive.sizing import outgrown
from knotwork.additive.solving import passes
from knotwork.additive.solving.irls import Estimate, Problem
from knotwork.additive.solving.restrictions import Shrinkage
from knotwork.additive.solving.rows import Rows, RowsInMemory
from knotwork.additive.summary import CoefficientTable, SmoothBlock
from knotwork.bases import Knotted, Smooth, Tensor
from knotwork.errors import DataError
from knotwork.estimator import Fitted
from knotwork.families import FAMILIES
from knotwork.formula.expressions import describe
from knotwork.formula.syntax import with_options
from knotwork.formula.terms import Component, Formula
from knotwork.frame import Frame
from knotwork.records import Matrix, Notice
from knotwork.run import Run
from knotwork.spec import AdditiveSpec, GamSpec, Spec


@np.errstate(all="ignore")  # a step too far shows in its deviance, and is then halved
def fit_additive(
    spec: AdditiveSpec, formula: Formula, frame: Frame, run: Run, rows: Rows | None = None
) -> Fitted[Additive]:
    """Given `rows`, the frame is a sample of them that holds every level and each variable's extremes."""
    check_response(spec, frame)
    rows = rows or RowsInMemory(frame, run.check_in)
    probabilities = (spec.quantiles or ()) if isinstance(spec, GamSpec) else ()
    parametric = learn_parametric(formula, frame, len(rows), run.limits.coefficients)
    training = Training(spec, formula, frame, rows, parametric, run.part(0, 1 + len(probabilities)))
    grown: dict[Component, Smooth] = {}
    while True:
        problem, survey = pose(training, grown)
        estimate = solve(problem, frame)
        if not (larger := outgrown(training, problem, estimate)):
            break
        grown |= larger
    errors = residuals(problem, estimate)
    if not math.isfinite(sum(errors)):
        raise DataError(OVERFLOW)
    estimate = _with_expected_weights(problem, estimate)
    edf = problem.restriction.edf(estimate.working, estimate.solution)
    metrics = measure(problem, estimate, survey, errors, edf.sum() - estimate.aliased.sum(), training)
    quantiles = []
    if probabilities:
        typical_error, mean_weight = math.sqrt(errors.squares / survey.weight), survey.weight / len(rows)
        quantiles = fit_quantiles(replace(problem, run=run), estimate, probabilities, frame, typical_error, mean_weight)
    kept = ~estimate.aliased
    covariance = estimate.solution.covariance * kept if problem.restriction.has_covariance else None
    estimator = Additive(
        scale=metrics.scale,
        residual_df=len(rows) - metrics.edf if problem.family.estimates_scale and metrics.scale is not None else None,
        family_name=spec.family,
        family_shape=estimate.dispersion.family.shape,
        terms=tuple(problem.layout.terms),
        offsets=tuple(formula.places[use] for use in formula.offsets),
        coefficients=estimate.coefficients,
        covariance=covariance,
        penalty=estimate.solution.penalty,
        column_means=problem.layout.constrain(survey.column_sums[:-PADDING]) / len(rows),
        table=(table := _coefficient_table(training, problem, estimate, covariance)),
        smooths=tuple(
            SmoothBlock(label=c.label, start=c.place.start, stop=c.place.stop, k=c.k, edf=edf[c.place] @ kept[c.place])
            for c in problem.curves
        ),
        probabilities=probabilities,
        quantile_coefficients=tuple(each.coefficients for each in quantiles),
    )
    warnings = _warnings(
        problem, estimate, errors, table, all(each.converged for each in quantiles) and estimate.converged
    )
    return Fitted(estimator, metrics, _filled_in(training, problem, grown), parametric.warnings + warnings)


def check_response(spec: AdditiveSpec, frame: Frame) -> None:
    family, response = FAMILIES[spec.family](), frame.response
    if len(response.levels) > 2:
        shown = ", ".join(map(repr, response.levels[:5]))
        raise DataError(f"{describe(response.node)} must hold two labels for family 'binomial', but has {shown}.")
    if family.unsupported(np.array([response.low, response.high])).any():
        row = int(np.argmax(family.unsupported(frame.y)))
        raise DataError(
            f"{describe(response.node)} must be {family.support} for family {spec.family!r}, "
            f"but row {frame.table.row_number(row)} has {frame.y[row]:g}."
        )


def _with_expected_weights(problem: Problem, estimate: Estimate) -> Estimate:
    """Newton's method uses the observed information, and R's covariances the expected."""
    family, design = estimate.dispersion.family, problem.layout.design
    if family.has_canonical_link:
        return estimate
    [half_gram] = problem.rows.total(
        design, partial(passes.information, design, family, problem.banded(estimate.coefficients))
    )
    working = replace(estimate.working, gram=problem.layout.constrain_both(whole_gram(half_gram))).without(
        estimate.aliased
    )
    penalty = estimate.solution.penalty
    return replace(
        estimate,
        working=working,
        solution=Solution(estimate.coefficients, penalty, cholesky(working.gram, penalty)),
    )


def _coefficient_table(
    training: Training, problem: Problem, estimate: Estimate, covariance: Matrix | None
) -> CoefficientTable:
    to_reported = training.parametric.to_reported
    own = slice(len(to_reported))
    coefficients, aliased = estimate.coefficients[own], estimate.aliased[own]
    estimates = to_reported @ coefficients
    deviations = np.zeros(len(estimates))
    if covariance is not None:
        deviations = np.sqrt(((to_reported @ covariance[own, own]) * to_reported).sum(axis=1))
    if isinstance(problem.restriction, Shrinkage):  # the lasso's zeros, without the rounding on the way back
        estimates[np.abs(estimates) < 1e-10 * np.abs(to_reported) @ np.abs(coefficients)] = 0
    # Raw powers of a column in extreme units can overflow, though the fit itself is sound.
    undefined = ~to_reported[:, ~aliased].any(axis=1) | ~np.isfinite(estimates)
    return CoefficientTable(
        names=tuple(training.parametric.names),
        estimates=np.where(undefined, 0, estimates),
        deviations=np.where(np.isfinite(deviations), deviations, 0),
        aliased=np.flatnonzero(undefined),
    )


def _warnings(
    problem: Problem, estimate: Estimate, errors: passes.Residuals, table: CoefficientTable, converged: bool
) -> tuple[Notice, ...]:
    messages = {}
    if (aliased := estimate.aliased).any():
        pairs = zip(problem.layout.terms, problem.layout.places, strict=True)
        names = [table.names[index] for index in table.aliased] or [
            t.label for t, place in pairs if aliased[place].any()
        ]
        messages["aliased"] = (
            f"{aliased.sum()} column(s) repeat what earlier ones say, or have no rows, and were left out: "
            f"see {', '.join(names[:10])}."
        )
    if errors.still_moving:
        messages["separation"] = (
            f"The model predicts {errors.still_moving:.0f} row(s) perfectly, so some coefficients run off to infinity "
            "and their standard errors mean nothing. Use fewer terms, merge rare levels, or add a penalty."
        )
    if not converged:
        messages["not_converged"] = "The fit did not converge, so its results may be off. Try fewer or smaller terms."
    return tuple(Notice(code=code, message=message) for code, message in messages.items())


def _filled_in(training: Training, problem: Problem, grown: dict[Component, Smooth]) -> Spec:
    """The spec with the knots, or the sizes of smooths, that were chosen."""
    spec, terms = training.spec, problem.layout.terms
    if isinstance(spec, Knotted):
        [spline], [variable] = terms[1].margins, training.frame.variables
        assert isinstance(spline, Spline)
        knots = tuple(map(variable.show, spline.breaks[1:-1].tolist()))
        return spec.model_copy(update={spec.knots_field: knots, spec.size_field: len(knots) + spec.size_without_knots})
    options = {}
    for part, term in zip(training.smooths, terms[len(training.parametric.terms) :], strict=True):
        if isinstance(part.basis, Smooth | Tensor) and part.basis.k is None and not getattr(part.basis, "df", None):
            sizes = [str(len(margin.breaks)) for margin in term.margins if isinstance(margin, Spline)]
            options[part.call] = [f"k = {sizes[0]}" if len(set(sizes)) == 1 else f"k = c({', '.join(sizes)})"]
            if part in grown and isinstance(part.basis, Smooth) and grown[part].placement != part.basis.placement:
                options[part.call].append('placement = "blended"')
    formula = {"formula": with_options(spec.formula, options)} if isinstance(spec, GamSpec) and options else None
    return cast(Spec, spec.model_copy(update=formula) if formula else spec)
