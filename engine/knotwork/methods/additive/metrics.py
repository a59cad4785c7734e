"""How well an additive model fits, by R's definitions."""

import math
from dataclasses import replace
from typing import cast

import numpy as np

from knotwork.design.design import Design
from knotwork.design.term import INTERCEPT
from knotwork.families.family import Family, LikelihoodSums
from knotwork.families.histogram import WeightedHistogram
from knotwork.frames.frame import Frame
from knotwork.methods.additive.autoregression import CorrelatedFit
from knotwork.methods.additive.construction import solve
from knotwork.methods.additive.sums import InitialSums, ResidualSums, known_squares, residual_sums
from knotwork.methods.estimator import share_explained
from knotwork.methods.results import Metrics
from knotwork.objectives.glm import Glm
from knotwork.solver.coefficients import CoefficientSolver
from knotwork.solver.criteria import Criterion
from knotwork.solver.estimate import Controls, Estimate
from knotwork.specs.formula import Formula
from knotwork.support.errors import DataError


def residuals_of(
    estimate: Estimate, formula: Formula, sums: InitialSums, controls: Controls, frame: Frame, is_independent: bool
) -> ResidualSums:
    """The null model has the offsets and an intercept. `glm` drops that with the model's own; mgcv does not."""
    glm = cast(Glm, estimate.objective)
    if is_independent and formula.has_intercept and not formula.offsets and (known := known_squares(estimate)):
        return known
    about_zero = not (formula.has_intercept or glm.design.smooths) and _allows_zero(glm)
    residuals = residual_sums(estimate, about_zero)
    if not math.isfinite(sum(residuals[:-1])):
        raise DataError(glm.if_never_finite)
    if about_zero or not formula.offsets:
        return residuals
    design, flat = Design([INTERCEPT]), glm.family.link.eta(np.array([glm.mean])) - sums.offset / sums.weight
    null = replace(Glm.of(design, glm.rows, glm.family, glm.mean, flat), estimates_dispersion=False)
    try:
        fitted = solve(null, Controls(design.penalties, CoefficientSolver(), False, controls.run), frame)
    except DataError:  # under some links, no constant suits all the offsets
        return residuals
    return residuals._replace(null_deviance=residual_sums(fitted).deviance)


def _allows_zero(glm: Glm) -> bool:
    """Whether a linear predictor of zero is a possible mean."""
    deviance = glm.family.losses(np.array([glm.mean]), np.ones(1), zero := np.zeros(1)).deviance
    return bool(np.isfinite(deviance + glm.family.link.mean(zero)))


def measure(
    estimate: Estimate, controls: Controls, sums: InitialSums, residuals: ResidualSums, edf: float, as_mgcv: bool
) -> Metrics:
    family, rows = cast(Glm, estimate.objective).family, estimate.objective.size
    scale = _scale(family, residuals, rows, edf, as_mgcv)
    likelihood_scale = residuals.deviance / sums.weight if family.estimates_scale else 1.0  # glm's choice
    is_by_reml = not (controls.penalties.unpenalised.all() or controls.uses_gcv)
    if estimate.scale_df and (family.scale_is_by_reml or is_by_reml):
        roughness = estimate.factor.penalty.value(estimate.coefficients)
        likelihood_scale = (residuals.deviance + roughness) / estimate.scale_df
        scale = likelihood_scale if family.scale_is_by_reml and scale is not None else scale
    log_likelihood = math.nan
    if residuals.deviance > 0 or not family.estimates_scale:
        totals = LikelihoodSums(rows, sums.weight, residuals.deviance, sums.constant, residuals.histogram)
        log_likelihood = family.log_likelihood(totals, likelihood_scale)
    parameters = edf + smoothness_df(estimate, controls) + family.estimates_scale + family.estimates_parameter
    return Metrics(
        n=rows,
        deviance=residuals.deviance,
        null_deviance=residuals.null_deviance,
        edf=edf,
        r2=share_explained(residuals.squares, residuals.null_squares),
        deviance_explained=share_explained(residuals.deviance, residuals.null_deviance),
        aic=2 * (parameters - log_likelihood) if math.isfinite(log_likelihood) else None,
        log_likelihood=log_likelihood if math.isfinite(log_likelihood) else None,
        scale=scale,
        **({family.parameter_name: family.parameter} if family.parameter_name else {}),
    )


def under_ar1(metrics: Metrics, fit: CorrelatedFit, sums: InitialSums) -> Metrics:
    """The scale is the errors' marginal variance. Only normal errors have a likelihood, where rho is a parameter."""
    family, rows = cast(Glm, fit.estimate.objective).family, metrics.n
    squares = fit.estimate.quadratic.value_at(fit.estimate.coefficients)
    changes = {"rho": fit.rho, "aic": None, "log_likelihood": None}
    if family.estimates_scale and metrics.scale is not None:
        changes["scale"] = squares / (rows - metrics.edf)
    if family.is_normal and metrics.aic is not None and metrics.log_likelihood is not None:
        totals = LikelihoodSums(rows, rows, squares, sums.constant, WeightedHistogram())
        log_likelihood = family.log_likelihood(totals, squares / rows) - fit.log_determinant / 2
        aic = metrics.aic + 2 * (1 + metrics.log_likelihood - log_likelihood)
        changes |= {"log_likelihood": log_likelihood, "aic": aic}
    return Metrics(**dict(metrics) | changes)


def smoothness_df(estimate: Estimate, controls: Controls) -> float:
    """GCV's optimum is no posterior mode, so, as in mgcv, only REML's gets the correction."""
    if controls.uses_gcv or not len(controls.penalties):
        return 0.0
    fixed = estimate.smoothness.floor + estimate.quadratic.fixed_penalty
    criterion = Criterion(estimate.quadratic, controls.penalties, fixed, estimate.scale_df)
    return criterion.smoothness_df(estimate.smoothness.log_lambdas)


def _scale(family: Family, residuals: ResidualSums, rows: int, edf: float, as_mgcv: bool) -> float | None:
    """Pearson's estimate as in `glm`, which mgcv's `gam` corrects as Fletcher (2012) does."""
    if not family.estimates_scale:
        return 1.0
    if rows - edf < 1e-6:
        return None
    return residuals.pearson / (rows - edf) / (1 + max(residuals.skew / rows, -0.9) if as_mgcv else 1)
