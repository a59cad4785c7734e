"""A spec's quantiles, each as a fit of its own on the mean's terms."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from knotwork.design.design import Design
from knotwork.frames.frame import Frame
from knotwork.methods.additive import reporting
from knotwork.methods.additive.error_structure import Solution
from knotwork.methods.additive.estimator import Additive
from knotwork.methods.additive.random_terms import random_terms
from knotwork.methods.additive.sums import ResidualSums
from knotwork.objectives.quantile import QuantileEstimate, fit_quantiles
from knotwork.solver.coefficients import CoefficientSolver
from knotwork.solver.estimate import Estimate
from knotwork.support.records import Vector
from knotwork.support.run import Run
from knotwork.terms.products import Parametric


def quantiles_beside(
    mean: Solution, residuals: ResidualSums, parametric: Parametric, frame: Frame, run: Run
) -> dict[float, QuantileEstimate]:
    """By their probabilities."""
    (glm, controls, _, sums), probabilities = mean.construction, mean.spec.probabilities
    typical_error, mean_weight = math.sqrt(residuals.squares / sums.weight), sums.weight / glm.size
    worth = _worth_of_a_row(mean.estimate, parametric.constant, sums.weight) if mean.correlated else 1.0
    controls = replace(controls, run=run)
    found = fit_quantiles(mean.estimate, controls, probabilities, frame, typical_error, mean_weight, worth)
    return dict(zip(probabilities, found, strict=True))


def with_quantiles(
    mean: Additive, found: Mapping[float, QuantileEstimate], design: Design, parametric: Parametric, frame: Frame
) -> Additive:
    fits = tuple(_assembled(mean, each, design, parametric, frame) for each in found.values())
    curves = tuple(fit.coefficients for fit in fits)
    return mean.model_copy(
        update={"probabilities": tuple(found), "quantile_coefficients": curves, "quantile_fits": fits}
    )


def _worth_of_a_row(correlated: Estimate, constant: Vector, weight: float) -> float:
    """1'R⁻¹1 / n, which is what correlated rows tell of a level. Of a quantile's level they tell a little more."""
    level = np.pad(constant, (0, len(correlated.coefficients) - len(constant)))
    return min(float(level @ correlated.quadratic.information.times(level)) / weight, 1) or 1


def _assembled(
    mean: Additive, found: QuantileEstimate, design: Design, parametric: Parametric, frame: Frame
) -> Additive:
    """Its loss is weighted to behave as a log-likelihood, so its information gives standard errors in the usual way."""
    estimate, factor = replace(found.estimate, coefficients=found.coefficients), found.estimate.factor
    edf, terms = factor.edf * ~estimate.aliased, design.terms_under(factor.penalty, mean.terms)
    return Additive(
        scale=found.scale,
        residual_df=None,
        family_name=mean.family_name,
        family_parameter=mean.family_parameter,
        predictors=(mean.predictors[0].model_copy(update={"terms": terms}),),
        coefficients=found.coefficients,
        information=factor.stored(estimate.aliased),
        penalty=factor.penalty.diagonal,
        smooth_edfs=tuple(edf[smooth.place].sum() for smooth in design.smooths),
        column_means=mean.column_means,
        table=reporting.coefficient_table(parametric, CoefficientSolver(), estimate),
        departures=mean.departures,
        random=random_terms(design, found.estimate, found.scale, frame.variables),
    )
