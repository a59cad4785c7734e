"""Fitting a sum of terms: construct them, iterate, grow any basis that is too small, and report."""

from collections.abc import Mapping
from dataclasses import replace
from typing import cast

import numpy as np

from knotwork.design.passes import training_rows
from knotwork.families.family import Family
from knotwork.frames.description import Description
from knotwork.frames.series import FEWEST_DF
from knotwork.methods.additive import reporting
from knotwork.methods.additive.assembly import fields_of
from knotwork.methods.additive.construction import Construction, construct, solve
from knotwork.methods.additive.error_structure import Solution, with_errors
from knotwork.methods.additive.estimator import Additive
from knotwork.methods.additive.metrics import measure, residuals_of, under_ar1
from knotwork.methods.additive.quantiles import quantiles_beside, with_quantiles
from knotwork.methods.additive.random_terms import random_terms, variance_notices
from knotwork.methods.additive.sandwich import clustered
from knotwork.methods.additive.sums import ResidualSums
from knotwork.methods.estimator import Fitted
from knotwork.methods.results import Metrics
from knotwork.objectives.glm import Glm
from knotwork.solver.estimate import Estimate
from knotwork.specs.base import AdditiveSpec, formula_of
from knotwork.support.algebra import OVERFLOW
from knotwork.support.errors import DataError
from knotwork.support.run import Run
from knotwork.terms.products import Parametric, construct_parametric
from knotwork.terms.sizing import outgrown
from knotwork.terms.smooths import SmoothSpec
from knotwork.terms.spec import Component, Site


@np.errstate(all="ignore")  # a step too far shows in its deviance, and is then halved
def fit_additive(spec: AdditiveSpec, description: Description, run: Run) -> Fitted[Additive]:
    formula, frame, rows = formula_of(spec), description.frame, training_rows(description, run)
    places, detail = description.needs.places, 2 if spec.probabilities else 1
    site = Site(frame, rows, places, spec.distribution, run.limits, detail, select=spec.shrinks_smooths)
    parametric = construct_parametric(formula.products, formula.has_intercept, site)
    solution = _solved(spec, site, parametric, run.part(0, 1 + len(spec.probabilities)))
    glm, controls, drafts, sums = solution.construction

    residuals = residuals_of(solution.estimate, formula, sums, controls, frame, not solution.correlated)
    if not solution.correlated:
        solution = solution._replace(estimate=_with_expected_information(solution.estimate))
    parametric = reporting.with_aliased_at_zero(parametric, estimate := solution.estimate)
    estimator, metrics = _assembled(solution, residuals, parametric, site)
    converged = estimate.converged
    if spec.probabilities:
        quantiles = quantiles_beside(solution, residuals, parametric, frame, run)
        estimator = with_quantiles(estimator, quantiles, glm.design, parametric, frame)
        converged = converged and all(each.estimate.converged for each in quantiles.values())

    warnings = (
        *parametric.warnings,
        *reporting.warnings(glm.design, estimate, residuals, estimator.table, converged),
        *solution.warnings,
        *variance_notices(glm.design, estimate, estimator.random),
    )
    chosen = reporting.filled_in(solution.spec, glm.design, drafts, frame.variables)
    return clustered(Fitted(estimator, metrics, chosen, warnings), spec.cluster, estimate, description, run)


def _solved(spec: AdditiveSpec, site: Site, parametric: Parametric, run: Run) -> Solution:
    """On bases that have grown until the residuals hold no more detail, and under the errors that they then show."""
    grown: dict[Component, SmoothSpec] = {}

    def refit(resized: Mapping[Component, SmoothSpec]) -> tuple[Construction, Estimate]:
        grown.update(resized)
        built = construct(spec, site, parametric, grown, run)
        return built, solve(built.glm, built.controls, site.frame)

    built, estimate = refit({})
    while larger := outgrown(built.drafts, built.glm.design, _family(estimate), estimate.coefficients):
        built, estimate = refit(larger)
    return with_errors(Solution(spec, built, estimate), site, refit)


def _assembled(
    solution: Solution, residuals: ResidualSums, parametric: Parametric, site: Site
) -> tuple[Additive, Metrics]:
    spec, built, estimate, correlated, _ = solution
    design, family = built.glm.design, _family(estimate)
    edf = built.controls.solver.edf(estimate.quadratic, estimate.coefficients, estimate.factor) * ~estimate.aliased
    metrics = measure(estimate, built.controls, built.sums, residuals, edf.sum(), spec.method == "gam")
    spare = metrics.n - metrics.edf
    if correlated:
        metrics = under_ar1(metrics, correlated, built.sums)
        spare = max(spare / correlated.rows_per_df, min(spare, FEWEST_DF))
    offsets = tuple(site.places[use] for use in formula_of(spec).offsets)
    return Additive(
        **fields_of(built, design, parametric, estimate, edf, family.link.name, offsets, metrics.scale),
        residual_df=spare if family.estimates_scale and metrics.scale is not None else None,
        family_name=spec.family,
        family_parameter=family.parameter,
        random=random_terms(design, estimate, metrics.scale or 0, site.frame.variables),
        rho=metrics.rho,
    ), metrics


def _family(estimate: Estimate) -> Family:
    return cast(Glm, estimate.objective).family


def _with_expected_information(estimate: Estimate) -> Estimate:
    """Newton's method uses the observed information, and R's covariances the expected."""
    glm = cast(Glm, estimate.objective)
    if glm.family.is_canonical and glm.family.has_default_link:
        return estimate
    if (expected := glm.expected_at(estimate.coefficients)) is None:
        raise DataError(OVERFLOW)
    information = expected.information.without(estimate.aliased)
    quadratic = replace(estimate.quadratic, information=information)
    return replace(estimate, quadratic=quadratic, factor=information.factor(estimate.factor.penalty))
