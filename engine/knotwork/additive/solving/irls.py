"""Penalised iteratively reweighted least squares, with smoothness and dispersion updated between passes."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from knotwork.additive.design.bands import PADDING, padded, whole_gram
from knotwork.additive.design.terms import Layout
from knotwork.additive.learning.smooths import Curve
from knotwork.additive.solving import passes
from knotwork.additive.solving.algebra import Solution, WorkingModel, find_aliased
from knotwork.additive.solving.criteria import Criterion
from knotwork.additive.solving.dispersion import Dispersion
from knotwork.additive.solving.newton import Derivatives
from knotwork.additive.solving.restrictions import Unrestricted
from knotwork.additive.solving.rows import Rows
from knotwork.additive.solving.smoothness import Smoothness, fixed_df_penalty, free_penalties
from knotwork.errors import DataError
from knotwork.families import Family, Gaussian
from knotwork.families.tally import Tally
from knotwork.records import Mask, Vector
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

    def banded(self, coefficients: Vector) -> Vector:
        return padded(self.layout.expand(coefficients))


@dataclass(frozen=True)
class Start:
    coefficients: Vector
    log_lambdas: Vector | None = None
    dispersion: Dispersion | None = None


@dataclass(frozen=True)
class Estimate:
    working: WorkingModel
    solution: Solution
    log_lambdas: Vector
    dispersion: Dispersion
    aliased: Mask
    converged: bool

    @property
    def coefficients(self) -> Vector:
        return self.solution.coefficients


def iterate(problem: Problem, start: Start | None = None) -> Estimate:
    with np.errstate(over="ignore", invalid="ignore"):  # a step too far is caught by its deviance, and halved
        return _Iteration(problem, start).run()


class _Iteration:
    def __init__(self, problem: Problem, start: Start | None) -> None:
        self.problem, self.layout, family = problem, problem.layout, problem.family
        self.is_least_squares = isinstance(family, Gaussian)
        self.is_cold = start is None and not self.is_least_squares
        intercept = family.link(np.array(problem.mean)) - problem.mean_offset
        self.start = start or Start(np.eye(1, self.layout.size)[0] * intercept)
        rows = float(len(problem.rows)) if family.estimates_scale else None
        self.dispersion = self.start.dispersion or Dispersion(family, rows)
        self.weight_drift: Vector | None = None
        self.was_cold = self.is_corrected = False

    def run(self) -> Estimate:
        coefficients, gain = self.start.coefficients, math.inf
        last: Estimate | None = None
        last_family = self.dispersion.family
        for count in range(_MOST_PASSES):
            self.problem.run.report(1 - 0.7**count)
            sums = self._pass(coefficients, last, last_family)
            if self._went_too_far(sums, coefficients, last):
                coefficients = (coefficients + (last.working.origin if last else 0)) / 2
                continue
            last_family = self.dispersion.family
            estimate = self._improve(sums, coefficients, last, count)
            last_gain, gain = gain, self._gain(estimate, last)
            if self._has_settled(estimate, gain, last_gain, count):
                return estimate
            self.was_cold, self.is_cold = self.is_cold, False
            last, coefficients = estimate, estimate.coefficients
        if last is None:
            raise DataError("The fit overflows from its first step. Check the offsets and the size of the response.")
        return replace(last, converged=False)

    def _pass(self, coefficients: Vector, last: Estimate | None, last_family: Family) -> passes.WorkingSums:
        problem, design, family = self.problem, self.layout.design, self.dispersion.family
        if self.is_cold:
            return problem.rows.total(
                design, partial(passes.starting_sums, design, family, coefficients[0], problem.mean)
            )
        rivals = [*self.dispersion.neighbours, last_family] if family.shape_field and problem.tally.values.size else []
        correction = self._correction(last) if last else None
        self.is_corrected = correction is not None
        return problem.rows.total(
            design,
            partial(passes.working_sums, design, family, problem.banded(coefficients), rivals, correction),
        )

    def _correction(self, last: Estimate) -> passes.Correction | None:
        """None where the weights cannot matter: there it moves a fit by about a thousandth of a standard error."""
        wanted = len(last.log_lambdas) or (
            self.dispersion.family.shape_field and self.problem.restriction.has_covariance
        )
        if self.is_least_squares or self.problem.is_rehearsal or not wanted:
            return None
        information = min(last.working.gram[0, 0] / self._scale(last), len(self.problem.rows))
        if len(self.problem.rows) > 5000 and last.solution.edf.sum() < 0.005 * information:
            return None
        covariance = last.solution.covariance * ~last.aliased
        drift = self.problem.banded(
            covariance @ self.weight_drift if self.weight_drift is not None else np.zeros(len(covariance))
        )
        matrix = (covariance * last.solution.penalty) @ covariance if self.problem.uses_gcv else covariance
        return passes.Correction(padded(self.layout.expand_both(matrix)), drift)

    def _went_too_far(self, sums: passes.WorkingSums, coefficients: Vector, last: Estimate | None) -> bool:
        if not (math.isfinite(sums.deviance) and np.isfinite(sums.half_gram).all()):
            return True
        if last is None or self.was_cold or self.is_least_squares:
            return False
        now = sums.rivals[-1, 0] if len(sums.rivals) else sums.deviance
        before = last.working.deviance + self._cost(last.working.origin, last.solution.penalty)
        return bool(
            now + self._cost(coefficients, last.solution.penalty)
            > before * (1 + 1e-10) + 1e-14 * last.working.gram[0, 0]
        )

    def _improve(self, sums: passes.WorkingSums, origin: Vector, last: Estimate | None, count: int) -> Estimate:
        problem, layout = self.problem, self.layout
        banded_gram = whole_gram(sums.half_gram)
        working = WorkingModel(
            origin, sums.deviance, layout.constrain(sums.score[:-PADDING]), layout.constrain_both(banded_gram)
        )
        if last is None:
            self.aliased = find_aliased(working.gram, problem.unpenalised & problem.restriction.has_covariance)
            self.free_count = int((problem.unpenalised & ~self.aliased).sum())
            self.smoothness = Smoothness(
                free_penalties(problem.curves, layout.size), working.gram, self.start.log_lambdas
            )
        working = working.without(self.aliased)
        if last and self.is_corrected:
            self.weight_drift = layout.constrain(sums.weight_drift[:-PADDING]) * ~self.aliased
        fixed = self.smoothness.floor + fixed_df_penalty(problem.curves, layout, banded_gram)
        self.smoothness.update(
            partial(
                self._criterion,
                Criterion(working, self.smoothness.penalties, fixed, self._rows(), self.weight_drift),
            ),
            damped=count > 2,
        )
        solution = problem.restriction.solve(working, fixed + self.smoothness.penalty)
        if not self.is_cold:
            own = sums.rivals[:-1] if len(sums.rivals) else np.array([[sums.deviance, 0]])
            self.dispersion = self.dispersion.improved(
                own + np.array([origin**2 @ solution.penalty + 1e-200, 0]), problem.tally, self.free_count
            )
        return Estimate(
            working,
            solution,
            self.smoothness.log_lambdas,
            self.dispersion,
            self.aliased,
            self.smoothness.converged,
        )

    def _rows(self) -> float | None:
        if self.dispersion.rows is None:
            return None
        if self.problem.uses_gcv:
            return len(self.problem.rows) + int(self.aliased.sum())  # each aliased column counts one in the edf
        return (
            self.dispersion.rows if self.problem.tally.values.size else max(len(self.problem.rows) - self.free_count, 1)
        )

    def _criterion(self, criterion: Criterion, log_lambdas: Vector) -> Derivatives:
        self.problem.run.check_in()
        return criterion.gcv(log_lambdas) if self.problem.uses_gcv else criterion.reml(log_lambdas)

    def _gain(self, estimate: Estimate, last: Estimate | None) -> float:
        """How far this pass moved everything, in squared standard errors."""
        if last is None:
            return math.inf
        step = (estimate.coefficients - estimate.working.origin) @ estimate.solution.factor
        moved = max(step @ step - 1e-22 * estimate.working.gram[0, 0], 0) / self._scale(estimate)
        if self.problem.curves:
            moved += ((estimate.solution.edf - last.solution.edf) ** 2).sum()
        return float(moved + self.dispersion.gain * (1 if self.problem.curves else 1e-5))

    def _has_settled(self, estimate: Estimate, gain: float, last_gain: float, count: int) -> bool:
        working, solution = estimate.working, estimate.solution
        if self.is_least_squares:  # a second pass, on the residuals, wins back what cross-products lose
            sound = (solution.factor.diagonal() ** 2 > 1e-6 * working.gram.diagonal()).all()
            return (
                count > 0
                or bool(sound and working.deviance_at(solution.coefficients) > 1e-8 * working.deviance)
                or working.deviance == 0
            )
        size = max(1, len(self.problem.rows) / 1000)  # a step of so many standard errors bends a large fit less
        if self.problem.is_rehearsal:
            return gain < 0.05
        if self.problem.curves:
            return gain < 1e-5 * size
        # Under separation the gain only ever falls by a factor e, and going on would ruin the covariance.
        return gain < 1e-13 * size or last_gain / 10 < gain < 1e-8 * (working.deviance / self._scale(estimate) + 0.1)

    def _scale(self, estimate: Estimate) -> float:
        rows = self.dispersion.rows
        return 1.0 if rows is None else estimate.working.deviance_at(estimate.coefficients) / rows

    def _cost(self, coefficients: Vector, penalty: Vector) -> float:
        return float(coefficients**2 @ penalty + self.problem.restriction.cost(coefficients))
