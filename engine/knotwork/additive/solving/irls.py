"""Penalised iteratively reweighted least squares, with smoothness and dispersion updated between passes."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from knotwork.additive.algebra import OVERFLOW, Solution, WorkingModel, find_aliased
from knotwork.additive.design.bands import PADDING, padded, whole_gram
from knotwork.additive.design.terms import Layout
from knotwork.additive.learning.smooths import Curve
from knotwork.additive.solving import passes
from knotwork.additive.solving.criteria import Criterion
from knotwork.additive.solving.dispersion import Dispersion
from knotwork.additive.solving.restrictions import Unrestricted
from knotwork.additive.solving.rows import Rows
from knotwork.additive.solving.smoothness import Smoothness, fixed_df_penalty, free_penalties
from knotwork.errors import DataError
from knotwork.families import Family, Gaussian
from knotwork.families.tally import Tally
from knotwork.records import Mask, Matrix, Vector
from knotwork.run import Run

_MOST_PASSES = 200


@dataclass(frozen=True)
class Problem:
    layout: Layout
    curves: list[Curve]
    rows: Rows
    family: Family
    mean: float
    """Of the response, weighted."""
    mean_offset: float
    tally: Tally
    restriction: Unrestricted
    uses_gcv: bool
    run: Run
    is_rehearsal: bool = False
    """Only a starting point is wanted."""

    @cached_property
    def unpenalised(self) -> Mask:
        mask = np.ones(self.layout.size, bool)
        for curve in self.curves:
            mask[curve.place] = ~curve.penalties.any(axis=0)
        return mask

    @cached_property
    def penalties(self) -> Matrix:
        return free_penalties(self.curves, self.layout.size)

    @property
    def is_least_squares(self) -> bool:
        return isinstance(self.family, Gaussian)

    @property
    def estimates_shape(self) -> bool:
        return bool(self.family.shape_field and self.tally.values.size)

    def banded(self, coefficients: Vector) -> Vector:
        return padded(self.layout.expand(coefficients))


@dataclass(frozen=True)
class Start:
    coefficients: Vector
    smoothness: Smoothness | None = None
    dispersion: Dispersion | None = None
    aliased: Mask | None = None


@dataclass(frozen=True)
class Estimate:
    """Where one pass leads."""

    working: WorkingModel
    solution: Solution
    smoothness: Smoothness
    dispersion: Dispersion
    aliased: Mask
    weight_drift: Vector | None
    step: Vector
    converged: bool

    @property
    def coefficients(self) -> Vector:
        return self.solution.coefficients

    @property
    def scale(self) -> float:
        """Roughly; enough to judge steps by."""
        rows = self.dispersion.rows
        return 1.0 if rows is None else self.working.deviance_at(self.coefficients) / rows


def iterate(problem: Problem, start: Start | None = None) -> Estimate:
    """Pass over the rows until the coefficients, the smoothness and the dispersion have all settled."""
    start = start or _first_guess(problem)
    design, coefficients, gain = problem.layout.design, start.coefficients, math.inf
    dispersion = last_dispersion = start.dispersion or _first_dispersion(problem)
    last: Estimate | None = None
    for count in range(_MOST_PASSES):
        problem.run.report(1 - 0.7**count)
        rivals = [*dispersion.neighbours, last_dispersion.family] if problem.estimates_shape else []
        banded, correction = problem.banded(coefficients), _correction(problem, last) if last else None
        sums = problem.rows.total(
            design, partial(passes.working_sums, design, dispersion.family, banded, rivals, correction)
        )
        if _went_too_far(problem, sums, coefficients, last):
            coefficients = (coefficients + (last.working.origin if last else _intercept_only(problem))) / 2
            continue
        estimate = _improve(
            problem,
            sums,
            correction.trace if correction else 0,
            replace(start, coefficients=coefficients, dispersion=dispersion),
            last,
        )
        last_gain, gain = gain, _gain(problem, estimate, last) if last else math.inf
        if _is_exact(problem, estimate, last):
            return estimate
        if _has_settled(problem, estimate, gain, last_gain):
            return _without_a_wild_step(problem, estimate)
        last, coefficients = estimate, estimate.coefficients
        last_dispersion, dispersion = dispersion, estimate.dispersion
    if last is None:
        raise DataError(OVERFLOW)
    return replace(_without_a_wild_step(problem, last), converged=False)


def _without_a_wild_step(problem: Problem, estimate: Estimate) -> Estimate:
    """No pass checks the last step. If it gains little yet goes far, it moves rows that have lost their weight."""
    if np.abs(problem.banded(estimate.step)).max() < 2:
        return estimate
    return replace(estimate, solution=replace(estimate.solution, coefficients=estimate.working.origin))


def _intercept_only(problem: Problem) -> Vector:
    coefficients = np.zeros(problem.layout.size)
    coefficients[0] = problem.family.link(np.array(problem.mean)) - problem.mean_offset
    return coefficients


def _first_dispersion(problem: Problem) -> Dispersion:
    return Dispersion(problem.family, float(len(problem.rows)) if problem.family.estimates_scale else None)


def _first_guess(problem: Problem) -> Start:
    """Least squares needs none. Otherwise one lightly smoothed fit to a blend of the response and its mean."""
    origin, design = _intercept_only(problem), problem.layout.design
    if problem.is_least_squares:
        return Start(origin)
    sums = problem.rows.total(design, partial(passes.starting_sums, design, problem.family, origin[0], problem.mean))
    if not sums.are_finite:
        raise DataError(OVERFLOW)
    working, banded_gram = _working_model(problem, sums, origin)
    smoothness = Smoothness.initial(problem.penalties, working.gram)
    penalty = smoothness.penalty + smoothness.floor + fixed_df_penalty(problem.curves, problem.layout, banded_gram)
    aliased = _find_aliased(problem, working)
    return Start(problem.restriction.solve(working.without(aliased), penalty).coefficients, smoothness, aliased=aliased)


def _working_model(problem: Problem, sums: passes.WorkingSums, origin: Vector) -> tuple[WorkingModel, Matrix]:
    layout, banded_gram = problem.layout, whole_gram(sums.half_gram)
    score, gram = layout.constrain(sums.score[:-PADDING]), layout.constrain_both(banded_gram)
    # Well above rounding, so that the criteria stay smooth where the fit is exact.
    least = 1e-24 * float(gram.diagonal() @ origin**2)
    return WorkingModel(origin, sums.deviance + least, score, gram), banded_gram


def _find_aliased(problem: Problem, working: WorkingModel) -> Mask:
    aliased = find_aliased(working.gram, problem.unpenalised & problem.restriction.has_covariance)
    for curve in problem.curves:
        if curve.inequalities is not None and aliased[curve.place].any():
            raise DataError(
                f"The slope of {curve.label} cannot be told from the other terms, so it cannot be given a shape. "
                "Use its column in no other term, and give each group several values of it."
            )
    return aliased


def _correction(problem: Problem, last: Estimate) -> passes.Correction | None:
    """None where the changing weights cannot matter: there they move a fit by a thousandth of a standard error."""
    wanted = (len(problem.penalties) or problem.estimates_shape) and type(problem.restriction) is Unrestricted
    if problem.is_least_squares or problem.is_rehearsal or not wanted:
        return None
    information = min(last.working.gram[0, 0] / last.scale, len(problem.rows))
    if len(problem.rows) > 5000 and last.solution.edf.sum() < 0.005 * information:
        return None
    covariance = last.solution.covariance * ~last.aliased
    drift = np.zeros(len(covariance)) if last.weight_drift is None else covariance @ last.weight_drift
    matrix = (covariance * last.solution.penalty) @ covariance if problem.uses_gcv else covariance
    return passes.Correction(
        padded(problem.layout.expand_both(matrix)), float((matrix * last.working.gram).sum()), problem.banded(drift)
    )


def _went_too_far(problem: Problem, sums: passes.WorkingSums, coefficients: Vector, last: Estimate | None) -> bool:
    """Whether the last step raised the penalised deviance that it set out to lower."""
    if last is None or problem.is_least_squares or not sums.are_finite:
        return not sums.are_finite

    def cost(each: Vector) -> float:
        return float(each**2 @ last.solution.penalty) + problem.restriction.cost(each)

    now = float(sums.rivals[-1, 0]) if problem.estimates_shape else sums.deviance
    before = last.working.deviance + cost(last.working.origin)
    return now + cost(coefficients) > before * (1 + 1e-10) + 1e-14 * float(last.working.gram[0, 0])


def _improve(problem: Problem, sums: passes.WorkingSums, trace: float, at: Start, last: Estimate | None) -> Estimate:
    working, banded_gram = _working_model(problem, sums, at.coefficients)
    aliased, smoothness = (last.aliased, last.smoothness) if last else (at.aliased, at.smoothness)
    if aliased is None:
        aliased = _find_aliased(problem, working)
    smoothness = smoothness or Smoothness.initial(problem.penalties, working.gram)
    working, unpenalised = working.without(aliased), int((problem.unpenalised & ~aliased).sum())
    dispersion = at.dispersion or _first_dispersion(problem)
    drift = None
    if sums.leverage > 0:
        drift = problem.layout.constrain(sums.weight_drift[:-PADDING]) * ~aliased * (trace / sums.leverage)
    fixed = smoothness.floor + fixed_df_penalty(problem.curves, problem.layout, banded_gram)

    rows = dispersion.rows
    if rows and problem.uses_gcv:
        rows = len(problem.rows) + int(aliased.sum())  # each aliased column counts as one in the edf
    elif rows and not problem.tally.values.size:  # the scale has a closed form
        rows = max(len(problem.rows) - unpenalised, 1)
    criterion = Criterion(working, problem.penalties, fixed, rows, drift, problem.run.check_in)
    smoothness, converged = smoothness.improved(criterion.gcv if problem.uses_gcv else criterion.reml)
    solution = problem.restriction.solve(working, fixed + smoothness.penalty)

    deviances, laplace = np.array([sums.deviance]), np.zeros(1)
    if problem.estimates_shape:
        deviances, traces, scores = sums.rivals[:-1].T
        laplace = trace / 2 * (np.log(traces) + scores / sums.leverage) if sums.leverage > 0 else np.zeros(3)
    roughness = max(float(at.coefficients**2 @ solution.penalty), 1e-200)
    dispersion = dispersion.improved(deviances + roughness, laplace, problem.tally, unpenalised)
    return Estimate(
        working, solution, smoothness, dispersion, aliased, drift, solution.coefficients - working.origin, converged
    )


def _gain(problem: Problem, estimate: Estimate, last: Estimate) -> float:
    """How far a pass moved everything, in squared standard errors."""
    step = estimate.step @ estimate.solution.factor
    moved = max(float(step @ step - 1e-22 * estimate.working.gram[0, 0]), 0) / estimate.scale  # less rounding
    if not problem.curves:
        return moved + 1e-5 * estimate.dispersion.gain
    return moved + estimate.dispersion.gain + float(((estimate.solution.edf - last.solution.edf) ** 2).sum())


def _is_exact(problem: Problem, estimate: Estimate, last: Estimate | None) -> bool:
    """Least squares takes one pass, or a second, on the residuals, to win back what cross-products lost."""
    if not problem.is_least_squares:
        return False
    working, solution = estimate.working, estimate.solution
    well_conditioned = bool((solution.factor.diagonal() ** 2 > 1e-6 * working.gram.diagonal()).all())
    return bool(last) or (well_conditioned and working.deviance_at(solution.coefficients) > 1e-8 * working.deviance)


def _has_settled(problem: Problem, estimate: Estimate, gain: float, last_gain: float) -> bool:
    size = max(1, len(problem.rows) / 1000)  # a step of so many standard errors bends a larger fit less
    if problem.is_rehearsal:
        return gain < 0.05
    if problem.curves:
        on_a_flat = 0.95 * last_gain < gain < 1e-4
        return (gain < 1e-5 * size or on_a_flat) and not (
            estimate.smoothness.brake.is_holding_back or estimate.dispersion.brake.is_holding_back
        )
    # Under separation the gain only ever falls by a factor of e, and going on would ruin the covariance.
    return gain < 1e-13 * size or last_gain / 10 < gain < 1e-8 * (estimate.working.deviance / estimate.scale + 0.1)
