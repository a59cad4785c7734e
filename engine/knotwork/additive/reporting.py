"""What a finished fit tells its user: R's coefficients, warnings, and the spec with its choices filled in."""

from typing import cast

import numpy as np

from knotwork.additive.design.margins import Spline
from knotwork.additive.solving import passes
from knotwork.additive.solving.problem import Estimate, Problem
from knotwork.additive.solving.shrinkage import Shrinkage
from knotwork.additive.summary import CoefficientTable
from knotwork.additive.training import Training
from knotwork.bases import Knotted, Smooth, Tensor
from knotwork.formula.syntax import with_options
from knotwork.formula.terms import Component
from knotwork.records import Matrix, Notice
from knotwork.spec import GamSpec, Spec


def coefficient_table(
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


def warnings(
    problem: Problem, estimate: Estimate, errors: passes.Residuals, table: CoefficientTable, converged: bool
) -> tuple[Notice, ...]:
    messages = {}
    if (aliased := estimate.aliased).any():
        pairs = zip(problem.layout.terms, problem.layout.places, strict=True)
        labels = [term.label for term, place in pairs if aliased[place].any()]
        names = [table.names[index] for index in table.aliased] or labels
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


def filled_in(training: Training, problem: Problem, grown: dict[Component, Smooth]) -> Spec:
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
