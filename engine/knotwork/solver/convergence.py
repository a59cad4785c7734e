"""When a step of the iteration is too long, and when there have been enough.

Steps are measured as d'Hd / scale, in squared standard errors, so the thresholds suit any units.
"""

from dataclasses import replace

from knotwork.solver.estimate import Controls, Estimate
from knotwork.solver.objective import Quadratic
from knotwork.support.records import Vector

_SETTLED_WITH_SMOOTHS = 1e-5  # three thousandths of a standard error; the smoothness is not known more closely
_SETTLED = 1e-13  # R's answers to six digits
_SETTLED_ENOUGH_TO_START = 0.5  # a sample errs by one for each edf
_WILD = 2  # on the link scale


def went_too_far(controls: Controls, quadratic: Quadratic, last: Estimate) -> bool:
    """Whether the last step raised the penalised value that it set out to lower, by more than rounding."""
    if last.objective.is_quadratic:
        return False

    def cost(coefficients: Vector) -> float:
        return last.factor.penalty.value(coefficients) + controls.solver.cost(coefficients)

    now = quadratic.value if quadratic.value_as_before is None else quadratic.value_as_before
    before = last.quadratic.value + cost(last.quadratic.origin)
    return now + cost(quadratic.origin) > before * (1 + 1e-10) + 1e-14 * last.quadratic.weight


def gain_of(controls: Controls, estimate: Estimate, last: Estimate) -> float:
    """How far a step moved everything: the coefficients, the objective's own parameters and each edf."""
    step, quadratic = estimate.step, estimate.quadratic
    length = float(step @ quadratic.information.times(step)) + estimate.factor.penalty.value(step)
    moved, (own, _) = max(length - 1e-22 * quadratic.weight, 0) / estimate.scale, estimate.objective.progress
    if controls.penalties.unpenalised.all():  # own parameters come from finite differences, and settle less finely
        return moved + 1e-5 * own
    return moved + own + float(((estimate.factor.edf - last.factor.edf) ** 2).sum())


def is_exact(estimate: Estimate, last: Estimate | None) -> bool:
    """Least squares takes one step, or a second, on the residuals, to win back what cross-products lost."""
    if not estimate.objective.is_quadratic:
        return False
    has_digits_left = estimate.quadratic.value_at(estimate.coefficients) > 1e-8 * estimate.quadratic.value
    return bool(last) or (estimate.factor.is_well_conditioned and has_digits_left)


def has_settled(controls: Controls, estimate: Estimate, gain: float, last_gain: float) -> bool:
    size = max(1, estimate.objective.size / 1000)  # a step of so many standard errors bends a larger fit less
    if controls.is_warm_start:
        return gain < _SETTLED_ENOUGH_TO_START
    if not controls.penalties.unpenalised.all():
        on_a_flat = 0.95 * last_gain < gain < 10 * _SETTLED_WITH_SMOOTHS
        is_held_back = estimate.smoothness.damper.is_holding_back or estimate.objective.progress[1]
        return (gain < _SETTLED_WITH_SMOOTHS * size or on_a_flat) and not is_held_back
    # Under separation the gain only ever falls by a factor of e, and going on would ruin the covariance. So a slow
    # fall ends by glm's own test, a change of 1e-8 × (deviance + 0.1).
    return gain < _SETTLED * size or last_gain / 10 < gain < 1e-8 * (estimate.quadratic.value / estimate.scale + 0.1)


def without_a_wild_step(estimate: Estimate) -> Estimate:
    """No pass checks the last step. If it gains little yet goes far, it moves rows that have lost their weight."""
    is_wild = estimate.objective.reach(estimate.step) >= _WILD
    return replace(estimate, coefficients=estimate.quadratic.origin) if is_wild else estimate
