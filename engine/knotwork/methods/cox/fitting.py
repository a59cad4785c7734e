"""Fitting a Cox model: the terms are constructed as for any other, and the partial likelihood is what is iterated."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from knotwork.design.arrow import levels_of
from knotwork.design.bands import Banded, BandedBasis
from knotwork.design.design import Design
from knotwork.design.passes import Chunk, TrainingRows
from knotwork.design.term import INTERCEPT
from knotwork.frames.description import Description
from knotwork.frames.frame import LARGEST_SAMPLE, Frame, thinned
from knotwork.frames.needs import Use
from knotwork.frames.widening import widened
from knotwork.methods.additive import reporting
from knotwork.methods.additive.assembly import fields_of
from knotwork.methods.additive.construction import Construction, construct, shaped_solver
from knotwork.methods.additive.metrics import smoothness_df
from knotwork.methods.additive.random_terms import random_terms, variance_notices
from knotwork.methods.additive.sandwich import cluster_use, robust_covariance, with_sandwich
from knotwork.methods.cox.baseline import Baseline
from knotwork.methods.cox.concordance import concordance
from knotwork.methods.cox.estimator import Cox
from knotwork.methods.cox.follow_up import FollowUp, Located
from knotwork.methods.cox.influences import Influences
from knotwork.methods.estimator import Fitted
from knotwork.methods.results import Metrics
from knotwork.objectives.cox import CoxQuadratic, PartialLikelihood
from knotwork.objectives.frailty import knots_of, with_knots
from knotwork.objectives.risk_sets import saturated
from knotwork.solver.estimate import Controls, Estimate, Start
from knotwork.solver.pirls import pirls
from knotwork.specs.base import formula_of
from knotwork.specs.formula import Formula
from knotwork.specs.methods import GamSpec
from knotwork.support.errors import LimitError
from knotwork.support.records import Notice, Vector
from knotwork.support.run import Run
from knotwork.terms.products import Parametric, check_size, construct_parametric
from knotwork.terms.sizing import outgrown
from knotwork.terms.smooths import SmoothSpec
from knotwork.terms.spec import Component, Site
from knotwork.terms.strata import Strata

_WORTH_A_WARM_START = 40_000, 2_000  # rows, and events
_MOST_EXACT = 500  # coefficients of a factor's levels
_LEVELS_PER_STRATUM = 25  # Levels that share a stratum with fewer are too large a part of its risk for an arrow.
_LEVELS_AT_RISK = 40  # So are fewer than these, if they enter late, and so come and go between its knots.
_RUNAWAY = 0.5  # a last step on the log scale, though the likelihood had settled
_MONOTONE = Notice(
    code="separation",
    message="Some group has no events, or the events come in the order of a column, so some coefficients run off to "
    "infinity and their standard errors mean nothing. Use fewer terms, or merge rare levels.",
)
_FRACTIONAL = Notice(
    code="fractional_weights",
    message="The weights are not whole numbers, but the standard errors take them as counts of cases. If they are "
    "sampling or propensity weights, give cluster a column of ids, for the robust errors that R's coxph would give.",
)


@np.errstate(all="ignore")  # a step too far shows in its deviance, and is then halved
def fit_cox(spec: GamSpec, description: Description, run: Run) -> Fitted[Cox]:
    spec, formula, frame = spec.model_copy(update={"ties": spec.ties or "efron"}), formula_of(spec), description.frame
    places, clusters = description.needs.places, [] if spec.cluster is None else [cluster_use(spec.cluster)]
    wide = widened(description, [*clusters, *(Use(time, "number") for time in formula.times)], run)
    follow_up = FollowUp(
        times=wide.frame.variables[-len(formula.times) :],
        strata=next((places[part.uses[0]] for part in formula.components if isinstance(part.spec, Strata)), None),
        event=2 if frame.response.high == 2 else 1,
        ties=spec.ties,
    )
    located = follow_up.located_rows(wide, run)
    in_memory = located if located.frame else follow_up.located(wide.frame)
    site = Site(frame, located.rows, places, spec.distribution, run.limits, select=spec.shrinks_smooths)
    parametric, grown = _parametric(formula, site), dict[Component, SmoothSpec]()
    while True:
        built = _laid_out(construct(spec, site, parametric, grown, run), parametric, in_memory)
        likelihood = located.likelihood(built.glm.design, built.glm.flat)
        estimate = _solve(likelihood, built.controls, located, wide.frame)
        at = cast(CoxQuadratic, estimate.quadratic)
        if not (larger := _outgrown(built, likelihood, at, located, wide.frame)):
            break
        grown |= larger
    design, head, knots = built.glm.design, estimate.factor.dense, knots_of(built.glm.design.head)
    centre, coefficients = _centre(built, located, frame), estimate.coefficients.copy()
    coefficients[0] -= centre @ coefficients + built.sums.offset / built.sums.weight
    edf = built.controls.solver.edf(at, estimate.coefficients, estimate.factor) * ~estimate.aliased
    estimable = reporting.with_aliased_at_zero(_estimable(parametric, at), estimate)
    fields = fields_of(built, design, estimable, estimate, edf, "log", tuple(places[use] for use in formula.offsets))
    estimator = Cox(
        **fields | {"coefficients": coefficients},
        residual_df=None,
        family_name=spec.family,
        family_parameter=0,
        random=random_terms(design, estimate, 1, frame.variables),
        follow_up=follow_up,
        baseline=Baseline.of(located.timeline, likelihood.means_of(at.risk), (coefficients - at.origin)[head], knots),
        centre=centre,
    )
    fitted = Fitted(
        estimator,
        _measure(estimate, built.controls, edf.sum() - len(knots), located, _concordance(estimator, in_memory)),
        reporting.filled_in(spec, design, built.drafts, frame.variables),
        parametric.warnings + _warnings(estimate, design, estimator),
    )
    if not clusters:
        is_fractional = frame.weights is not None and bool((frame.weights % 1).any())
        return replace(fitted, warnings=fitted.warnings + (_FRACTIONAL,) * is_fractional)
    cluster, sums = wide.frame.variables[len(frame.variables)], Influences(likelihood, at, len(frame.variables))
    return with_sandwich(fitted, cluster, estimate, robust_covariance(cluster, design, estimate, sums))


def _parametric(formula: Formula, site: Site) -> Parametric:
    """As in R, the terms are coded as if there were an intercept, which is then not reported."""
    products = [each for each in formula.products if each[1:] or not isinstance(each[0].spec, Strata)]
    return construct_parametric(products, True, site)


def _laid_out(built: Construction, parametric: Parametric, located: Located) -> Construction:
    """Risk sets join all levels together. Few are held in one matrix, which is exact, and many as an arrow."""
    glm, most = built.glm, built.controls.run.limits.coefficients
    levels, strata = glm.design.size - glm.design.head.size, int(located.timeline.is_first.sum())
    if levels <= max(_MOST_EXACT, _LEVELS_PER_STRATUM * strata) or _come_and_go(glm.design, located, glm.size):
        if levels and glm.design.basis.size > most:
            raise LimitError(
                f"The model needs {glm.design.basis.size:,} coefficients, and the limit is {most:,}. In Cox regression "
                f"the levels of a random factor are free of it only if they are over {_MOST_EXACT}, and over "
                f"{_LEVELS_PER_STRATUM} for each stratum, and with late entry only if over {_LEVELS_AT_RISK} are at "
                "risk at a time. Use fewer strata, count time from entry, or use cluster in place of the random effect."
            )
        check_size(glm.design.basis.size, most)
        return built._replace(glm=replace(glm, design=Design(glm.design.terms, glm.design.basis)))
    design = with_knots(glm.design, plain := len(parametric.terms), strata)
    check_size(design.head.size, most)
    flat = np.append(glm.flat, np.zeros(design.size - glm.design.size))  # only its intercept is not zero
    columns = Banded(np.insert(built.sums.columns, design.basis.places[plain].start, 0))
    controls = replace(built.controls, penalties=design.penalties, solver=shaped_solver(design))
    return Construction(
        replace(glm, design=design, flat=flat), controls, built.drafts, built.sums._replace(columns=columns)
    )


def _come_and_go(design: Design, located: Located, rows: int) -> bool:
    """Whether few of an arrow's levels are at risk at a time."""
    assert located.frame
    term = next(term for term in design.terms if id(term) not in map(id, design.head.terms))
    spells, levels = located.spells, levels_of(term, located.frame.columns)
    share = len(located.frame) / rows
    return bool(spells.starts.size) and spells.levels_at_risk(levels, share) <= _LEVELS_AT_RISK


def _estimable(parametric: Parametric, at: CoxQuadratic) -> Parametric:
    """Without the coefficients that the baselines absorb: the intercept, and what is constant within each stratum."""
    to_reported = parametric.to_reported
    absorbed = ~at.varies[: len(to_reported)]
    return replace(parametric, to_reported=to_reported * ~to_reported[:, absorbed].any(axis=1, keepdims=True))


def _warnings(estimate: Estimate, design: Design, estimator: Cox) -> tuple[Notice, ...]:
    names = [estimator.table.names[index] for index in estimator.table.aliased[1:]]
    return (
        reporting.aliased_notice(design, np.append(False, estimate.aliased[1:]), names)
        + (_MONOTONE,) * _runs_away(estimate)
        + (reporting.NOT_CONVERGED,) * (not estimate.converged)
        + variance_notices(design, estimate, estimator.random)
    )


def _solve(likelihood: PartialLikelihood, controls: Controls, located: Located, frame: Frame) -> Estimate:
    """A fit to a sample saves a large fit most of its passes."""
    rows, design = likelihood.size, likelihood.design
    if np.less((rows, located.events[:, 0].sum()), _WORTH_A_WARM_START).any() or design.head is not design:
        return pirls(likelihood, controls)
    sample = thinned(frame, min(rows // 10, LARGEST_SAMPLE), rows)
    on_sample = located.follow_up.located(sample).likelihood(likelihood.design, likelihood.start)
    rough = pirls(on_sample, replace(controls, run=controls.run.part(0, 4), is_warm_start=True))
    if not rough.converged or _runs_away(rough):
        return pirls(likelihood, controls)
    return pirls(likelihood, controls, Start(rough.coefficients, rough.smoothness.afresh(rows / len(sample))))


def _runs_away(estimate: Estimate) -> bool:
    return estimate.objective.reach(estimate.step) > _RUNAWAY


def _outgrown(
    built: Construction, likelihood: PartialLikelihood, at: CoxQuadratic, located: Located, frame: Frame
) -> Mapping[Component, SmoothSpec]:
    """Given the baseline, Poisson's residuals are the martingale residuals."""

    def rows_of(sample: Frame) -> TrainingRows:
        return replace(likelihood, rows=located.rows_of(sample)).as_poisson(at.origin, at.risk.sets)

    rows = likelihood.as_poisson(at.origin, at.risk.sets)
    drafts = [replace(draft, site=replace(draft.site, frame=frame, rows=rows)) for draft in built.drafts]
    return outgrown(drafts, likelihood.design, built.glm.family, at.origin, rows_of)


def _centre(built: Construction, located: Located, frame: Frame) -> Vector:
    design, sums = built.glm.design, built.sums.columns
    if frame.weights is not None:
        [sums] = located.rows.total(design.basis, partial(_weighted_sums, design.basis))
    return design.total(sums) / built.sums.weight


def _weighted_sums(basis: BandedBasis, chunks: Iterable[Chunk]) -> tuple[Banded]:
    sums = basis.zeros()
    for chunk in chunks:
        chunk.bands.add_transposed(chunk.weights.copy(), sums)
    return (sums,)


def _concordance(estimator: Cox, located: Located) -> float | None:
    """Of rows in memory, which for a stream are its sample."""
    assert located.frame
    return concordance(located.spells, estimator.estimate(located.frame.columns, len(located.frame), False)[0])


def _measure(estimate: Estimate, controls: Controls, edf: float, located: Located, ranking: float | None) -> Metrics:
    """A deviance is measured from the greatest partial likelihood that any hazards could give."""
    likelihood, deviance = (
        cast(PartialLikelihood, estimate.objective),
        estimate.quadratic.value_at(estimate.coefficients),
    )
    null = located.likelihood(Design([INTERCEPT]), likelihood.start[:1])
    log_likelihood = saturated(located.events, likelihood.is_efron) - deviance / 2
    return Metrics(
        n=likelihood.size,
        events=round(located.events[:, 0].sum()),
        deviance=deviance,
        null_deviance=max(null.risk_sets(null.start)[0], 0),
        edf=edf,
        aic=2 * (edf + smoothness_df(estimate, controls) - log_likelihood),
        log_likelihood=log_likelihood,
        concordance=ranking,
    )
