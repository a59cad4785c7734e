"""When a step of the iteration is too long, and when there have been enough."""

from dataclasses import replace

import numpy as np

from knotwork.additive.solving import passes
from knotwork.additive.solving.problem import Estimate, Problem
from knotwork.records import Vector


def went_too_far(problem: Problem, sums: passes.WorkingSums, coefficients: Vector, last: Estimate | None) -> bool:
    """Whether the last step raised the penalised deviance that it set out to lower."""
    if last is None or problem.is_least_squares or not sums.are_finite:
        return not sums.are_finite

    def cost(each: Vector) -> float:
        return float(each**2 @ last.solution.penalty) + problem.restriction.cost(each)

    now = float(sums.rivals[-1, 0]) if problem.estimates_shape else sums.deviance
    before = last.working.deviance + cost(last.working.origin)
    return now + cost(coefficients) > before * (1 + 1e-10) + 1e-14 * float(last.working.gram[0, 0])


def gain_of(problem: Problem, estimate: Estimate, last: Estimate) -> float:
    """How far a pass moved everything, in squared standard errors."""
    step = estimate.step @ estimate.solution.factor
    moved = max(float(step @ step - 1e-22 * estimate.working.gram[0, 0]), 0) / estimate.scale  # less rounding
    if not problem.curves:
        return moved + 1e-5 * estimate.dispersion.gain
    return moved + estimate.dispersion.gain + float(((estimate.solution.edf - last.solution.edf) ** 2).sum())


def is_exact(problem: Problem, estimate: Estimate, last: Estimate | None) -> bool:
    """Least squares takes one pass, or a second, on the residuals, to win back what cross-products lost."""
    if not problem.is_least_squares:
        return False
    working, solution = estimate.working, estimate.solution
    well_conditioned = bool((solution.factor.diagonal() ** 2 > 1e-6 * working.gram.diagonal()).all())
    return bool(last) or (well_conditioned and working.deviance_at(solution.coefficients) > 1e-8 * working.deviance)


def has_settled(problem: Problem, estimate: Estimate, gain: float, last_gain: float) -> bool:
    size = max(1, len(problem.rows) / 1000)  # a step of so many standard errors bends a larger fit less
    if problem.is_rehearsal:
        return gain < 0.05
    if problem.curves:
        on_a_flat = 0.95 * last_gain < gain < 1e-4
        is_braking = estimate.smoothness.brake.is_holding_back or estimate.dispersion.brake.is_holding_back
        return (gain < 1e-5 * size or on_a_flat) and not is_braking
    # Under separation the gain only ever falls by a factor of e, and going on would ruin the covariance.
    return gain < 1e-13 * size or last_gain / 10 < gain < 1e-8 * (estimate.working.deviance / estimate.scale + 0.1)


def without_a_wild_step(problem: Problem, estimate: Estimate) -> Estimate:
    """No pass checks the last step. If it gains little yet goes far, it moves rows that have lost their weight."""
    if np.abs(problem.banded(estimate.step)).max() < 2:
        return estimate
    return replace(estimate, solution=replace(estimate.solution, coefficients=estimate.working.origin))
