"""From the joint estimate to a model: each parameter on its own, the metrics and the warnings."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from knotwork.design.bands import Banded
from knotwork.design.design import Design
from knotwork.design.passes import Chunk
from knotwork.design.predictors import Predictors
from knotwork.families.classes import Ordinal
from knotwork.families.distribution import Distribution, Parameter
from knotwork.families.jets import Jet
from knotwork.methods.additive import reporting
from knotwork.methods.additive.assembly import fields_of
from knotwork.methods.additive.estimator import Additive
from knotwork.methods.additive.metrics import smoothness_df
from knotwork.methods.additive.random_terms import RandomTerm, random_terms, variance_notices
from knotwork.methods.additive.sandwich import holding, lower_root, with_count
from knotwork.methods.additive.summary import CoefficientTable
from knotwork.methods.distributional.clusters import JointSandwich
from knotwork.methods.distributional.construction import Side, lone_rows
from knotwork.methods.distributional.estimator import Distributional, ParameterFit
from knotwork.methods.distributional.smoothness import smoothness_covariance
from knotwork.methods.estimator import Fitted, share_explained
from knotwork.methods.results import Metrics
from knotwork.objectives.likelihood import RUNNING_OFF, Likelihood, WithExpected
from knotwork.solver.estimate import Estimate
from knotwork.solver.information import StoredFactor
from knotwork.solver.joint import marginal, uncoupled
from knotwork.specs.base import AdditiveSpec
from knotwork.specs.methods import GamSpec, Parameters, Spec
from knotwork.support.records import Matrix, Notice
from knotwork.terms.products import Parametric


def report(
    spec: AdditiveSpec, sides: Sequence[Side], estimate: Estimate, null: float, sandwich: JointSandwich | None
) -> Fitted[Distributional]:
    """`null` is the log-likelihood of constant parameters."""
    likelihood = cast(Likelihood, estimate.objective)
    family, predictors = likelihood.family, likelihood.predictors
    log_likelihood = likelihood.log_likelihood(estimate.quadratic, estimate.coefficients)
    uncounted = smoothness_df(estimate, replace(sides[0].built.controls, penalties=predictors.design.penalties))
    random = random_terms(predictors.design, estimate, 1, sides[0].site.frame.variables)
    if is_a_mean_model := family.is_a_mean_model and not spec.parameter_formulas:
        estimate = _with_expected_information(estimate)
    terms, fits = predictors.design.terms_under(estimate.factor.penalty, predictors.design.terms), []
    for index, (parameter, side, own) in enumerate(zip(family.parameters, sides, predictors.terms, strict=True)):
        effects = tuple(
            r.model_copy(update={"term": r.term - own.start}) for r in random if own.start <= r.term < own.stop
        )
        design = Design(terms[own], side.design.basis)
        fit = _additive(parameter, side, design, share := _marginal(estimate, index, design), effects)
        if sandwich:
            fit = holding(fit, sandwich.of_part(predictors.places[index], share))
        if parameter.name in spec.parameter_formulas and (added := smoothness_covariance(design, share)).any():
            fit = _widened(fit, share, added)
        fits.append(fit)
    information = estimate.factor.stored(estimate.aliased)
    errors = sandwich.root if sandwich else information
    estimator = Distributional(
        scale=1,
        residual_df=None,
        family_name=spec.family,
        link=family.link.name,
        levels=family.levels,
        fits=tuple(fits),
        information=information,
        sandwich=sandwich.root if sandwich else None,
        cuts=_cuts(family, sides[0], estimate, errors) if isinstance(family, Ordinal) else None,
    )
    edfs = estimate.factor.edf * ~estimate.aliased
    metrics = Metrics(
        n=likelihood.size,
        deviance=-2 * log_likelihood,
        null_deviance=-2 * null,
        edf=edfs[predictors.places[0] if is_a_mean_model else slice(None)].sum(),
        r2=None if family.has_classes else _r2(estimate, sides[0]),
        deviance_explained=None if family.outcome == "continuous" else share_explained(-log_likelihood, -null),
        aic=2 * (edfs.sum() + uncounted - log_likelihood),
        log_likelihood=log_likelihood,
        theta=estimator.constants.get("theta"),
    )
    warnings = _warnings(family, sides, fits, estimate) + variance_notices(predictors.design, estimate, random)
    fitted = Fitted(estimator, metrics, _filled_in(spec, family, sides), warnings)
    return with_count(fitted, sandwich.cluster) if sandwich else fitted


def _with_expected_information(estimate: Estimate) -> Estimate:
    """As mgcv has it for these families, with the other parameters taken as known."""
    first = cast(Likelihood, estimate.objective).predictors.places[0].stop
    information = uncoupled(cast(WithExpected, estimate.quadratic).expected, first).without(estimate.aliased)
    return replace(estimate, factor=information.factor(estimate.factor.penalty))


def _marginal(estimate: Estimate, index: int, design: Design) -> Estimate:
    """One parameter's share. Its information is what is left once the others have been estimated."""
    predictors, quadratic = cast(Likelihood, estimate.objective).predictors, cast(WithExpected, estimate.quadratic)
    place = predictors.places[index]
    penalty = design.penalties.matrix(estimate.factor.penalty.diagonal[predictors.penalty_rows[index]])
    return replace(
        estimate,
        quadratic=replace(quadratic, weight=quadratic.curvatures[index]),
        coefficients=estimate.coefficients[place],
        factor=marginal(estimate.factor, place, penalty).factor(penalty),
        aliased=estimate.aliased[place],
    )


def _additive(
    parameter: Parameter, side: Side, design: Design, estimate: Estimate, random: tuple[RandomTerm, ...]
) -> ParameterFit:
    """Its family is only there to carry the link."""
    edf, parametric = estimate.factor.edf * ~estimate.aliased, _parametric(side, estimate)
    return ParameterFit(
        **fields_of(side.built, design, parametric, estimate, edf, parameter.link, side.offsets),
        residual_df=None,
        family_name="gaussian" if parameter.link in side.site.family.links else "binomial",
        family_parameter=0,
        random=random,
    )


def _parametric(side: Side, share: Estimate) -> Parametric:
    """Least squares on the same columns has the same null vectors."""
    return reporting.with_aliased_at_zero(side.parametric, replace(share, objective=side.built.glm))


def _widened(fit: ParameterFit, share: Estimate, added: Matrix) -> ParameterFit:
    root = share.factor.stored(share.aliased, lower_root(cast(Matrix, fit.covariance(share.factor.dense)) + added))
    return fit.model_copy(update={"unconditional": root, "table": holding(fit, root).table})


def _cuts(family: Ordinal, side: Side, estimate: Estimate, errors: StoredFactor) -> CoefficientTable:
    """As `polr` gives them: ours, less R's intercept."""
    parametric = _parametric(side, _marginal(estimate, 0, side.design))
    intercept, count = parametric.to_reported[0], len(family.cut_names)
    contrasts = np.zeros((count, len(estimate.coefficients)))
    contrasts[:, : len(intercept)] = -intercept * ~estimate.aliased[: len(intercept)]
    contrasts[1:, side.design.size :] = np.eye(count - 1)
    return CoefficientTable(
        names=tuple(family.cut_names),
        estimates=contrasts @ estimate.coefficients,
        deviations=np.sqrt((errors.solve(contrasts) * contrasts).sum(axis=1)),
        aliased=np.empty(0, int),
    )


def _r2(estimate: Estimate, side: Side) -> float | None:
    likelihood = cast(Likelihood, estimate.objective)
    design, mean = likelihood.predictors.design, side.built.glm.mean
    task = partial(_squares, likelihood.predictors, likelihood.family, design.banded(estimate.coefficients), mean)
    return share_explained(*likelihood.rows.total(design.basis, task))


def _squares(
    predictors: Predictors, family: Distribution, coefficients: Banded, mean: float, chunks: Iterable[Chunk]
) -> tuple[float, float]:
    sums = np.zeros(2)
    for bands, y, weights, _, columns in chunks:
        eta = family.prediction(list(map(Jet, predictors.etas(predictors.split(bands), columns, coefficients)))).value
        sums += [weights @ (y - family.link.mean(eta)) ** 2, weights @ (y - mean) ** 2]
    return sums[0], sums[1]


def _filled_in(spec: AdditiveSpec, family: Distribution, sides: Sequence[Side]) -> Spec:
    first, *others = (
        reporting.filled_in(side.spec, side.design, side.built.drafts, side.site.frame.variables) for side in sides
    )
    formulas = {
        parameter.name: "~ "
        + cast(GamSpec, own).formula.removeprefix(sides[0].site.frame.response.expression).lstrip(" ~")
        for parameter, own in zip(family.further, others, strict=False)
        if parameter.name in spec.parameter_formulas
    }
    return first.model_copy(update={"parameters": Parameters(**formulas)}) if formulas else first


def _warnings(
    family: Distribution, sides: Sequence[Side], fits: Sequence[Additive], estimate: Estimate
) -> tuple[Notice, ...]:
    likelihood, index = cast(Likelihood, estimate.objective), np.arange(len(estimate.step))
    names = list(dict.fromkeys(fit.table.names[place] for fit in fits for place in fit.table.aliased))
    warnings = [warning for side in sides for warning in side.parametric.warnings]
    warnings += reporting.aliased_notice(likelihood.predictors.design, estimate.aliased, names)
    running = [
        repr(parameter.name)
        for parameter, own in zip(family.parameters, likelihood.predictors.places, strict=True)
        if likelihood.reach(estimate.step * np.isin(index, index[own])) > RUNNING_OFF
    ]
    warnings += lone_rows(sides[0], family)
    if not estimate.converged:
        warnings.append(reporting.NOT_CONVERGED)
    elif running:
        message = (
            f"The likelihood keeps rising as {', '.join(running)} goes to an extreme in some rows, so some "
            "coefficients run off to infinity and their standard errors mean nothing. Use fewer terms or parameters, "
            "or merge rare levels."
        )
        warnings.append(Notice(code="separation", message=message))
    return tuple(dict.fromkeys(warnings))
