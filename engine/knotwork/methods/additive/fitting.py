"""Fitting a sum of terms: construct them, iterate, grow any basis that is too small, and report."""

import math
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
from knotwork.methods.additive.error_structure import with_errors
from knotwork.methods.additive.estimator import Additive
from knotwork.methods.additive.metrics import errors_of, measure, under_ar1
from knotwork.methods.additive.quantiles import quantile_fit
from knotwork.methods.additive.random_terms import random_terms, variance_notices
from knotwork.methods.additive.sandwich import clustered
from knotwork.methods.estimator import Fitted
from knotwork.objectives.glm import Glm
from knotwork.objectives.quantile import fit_quantiles
from knotwork.solver.estimate import Estimate
from knotwork.specs.base import AdditiveSpec, formula_of
from knotwork.support.algebra import OVERFLOW
from knotwork.support.errors import DataError
from knotwork.support.records import Vector
from knotwork.support.run import Run
from knotwork.terms.products import construct_parametric
from knotwork.terms.sizing import outgrown
from knotwork.terms.smooths import SmoothSpec
from knotwork.terms.spec import Component, Site


@np.errstate(all="ignore")  # a step too far shows in its deviance, and is then halved
def fit_additive(spec: AdditiveSpec, description: Description, run: Run) -> Fitted[Additive]:
    formula, frame, rows, probabilities = (
        formula_of(spec),
        description.frame,
        training_rows(description, run),
        spec.probabilities,
    )
    places, detail = description.needs.places, 2 if probabilities else 1
    site = Site(frame, rows, places, spec.distribution, run.limits, detail, select=spec.shrinks_smooths)
    parametric = construct_parametric(formula.products, formula.has_intercept, site)
    grown: dict[Component, SmoothSpec] = {}

    def refit(resized: Mapping[Component, SmoothSpec]) -> tuple[Construction, Estimate]:
        grown.update(resized)
        built = construct(spec, site, parametric, grown, run.part(0, 1 + len(probabilities)))
        return built, solve(built.glm, built.controls, frame)

    built, estimate = refit({})
    while larger := outgrown(built.drafts, built.glm.design, _family(estimate), estimate.coefficients):
        built, estimate = refit(larger)
    chosen, built, correlated, notices = with_errors(spec, site, built, estimate, refit)
    glm, controls, drafts, sums = built
    estimate = correlated.estimate if correlated else estimate
    design, family = glm.design, _family(estimate)
    errors = errors_of(estimate, formula, sums, controls, frame, not correlated)
    estimate = estimate if correlated else _with_expected_information(estimate)
    edf = controls.solver.edf(estimate.quadratic, estimate.coefficients, estimate.factor) * ~estimate.aliased
    metrics = measure(estimate, controls, sums, errors, edf.sum(), spec.method == "gam")
    metrics = under_ar1(metrics, correlated, sums) if correlated else metrics
    quantiles = []
    if probabilities:
        typical_error, mean_weight = math.sqrt(errors.squares / sums.weight), sums.weight / len(rows)
        worth = _worth_of_a_row(estimate, parametric.constant, sums.weight) if correlated else 1.0
        quantiles = fit_quantiles(
            estimate, replace(controls, run=run), probabilities, frame, typical_error, mean_weight, worth
        )
    parametric = reporting.with_aliased_at_zero(parametric, estimate)
    offsets = tuple(site.places[use] for use in formula.offsets)
    spare = len(rows) - metrics.edf
    spare = max(spare / correlated.rows_per_df, min(spare, FEWEST_DF)) if correlated else spare
    estimator = Additive(
        **fields_of(built, design, parametric, estimate, edf, family.link.name, offsets, metrics.scale),
        residual_df=spare if family.estimates_scale and metrics.scale is not None else None,
        family_name=spec.family,
        family_parameter=family.parameter,
        probabilities=probabilities,
        quantile_coefficients=tuple(each.coefficients for each in quantiles),
        random=random_terms(design, estimate, metrics.scale or 0, frame.variables),
        rho=metrics.rho,
    )
    if quantiles:
        fits = tuple(quantile_fit(estimator, each, design, parametric, site) for each in quantiles)
        estimator = estimator.model_copy(update={"quantile_fits": fits})
    converged = estimate.converged and all(each.estimate.converged for each in quantiles)
    warnings = parametric.warnings + reporting.warnings(design, estimate, errors, estimator.table, converged) + notices
    warnings += variance_notices(design, estimate, estimator.random)
    fitted = Fitted(estimator, metrics, reporting.filled_in(chosen, design, drafts, frame.variables), warnings)
    return clustered(fitted, spec.cluster, estimate, description, run)


def _worth_of_a_row(correlated: Estimate, constant: Vector, weight: float) -> float:
    """1'R⁻¹1 / n, which is what correlated rows tell of a level. Of a quantile's level they tell a little more."""
    level = np.pad(constant, (0, len(correlated.coefficients) - len(constant)))
    return min(float(level @ correlated.quadratic.information.times(level)) / weight, 1) or 1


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
