"""Newton's method for criteria in log smoothing parameters, which are often flat and seldom convex."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from knotwork.support.parallel import kernel
from knotwork.support.records import Matrix, Vector

_LONGEST_STEP, _SHORT = 5.0, 0.1
_MOST_STEPS = 200
_FLAT = 2e-4  # a slope this small, in log-likelihood per log lambda, moves the edf by about as little
_STEEP = 10  # past this curvature, as with many groups, it is the step that need be small, and not the slope


class Derivatives(NamedTuple):
    value: float
    gradient: Vector
    hessian: Matrix


def newton_step(gradient: Vector, hessian: Matrix, longest: float) -> Vector:
    """Downhill even where the Hessian is not positive definite. A coordinate without a gradient stays put."""
    units, scaled = _equilibrated(gradient, hessian, longest)
    curvatures, directions, _ = lapack.dsyev(scaled)
    slopes = (gradient * units) @ directions
    return _capped(-units * (directions @ (slopes / np.maximum(np.abs(curvatures), 1e-7))), gradient, longest)


def minimise(
    criterion: Callable[[Vector], Derivatives], start: Vector, low: Vector, high: Vector
) -> tuple[Vector, bool]:
    """A local minimum within the bounds, and whether one was reached."""
    point = np.minimum(np.maximum(start, low), high)
    here = criterion(point)
    for _ in range(_MOST_STEPS):
        value, (gradient, is_flat) = here.value, _slopes_to_follow(point, low, high, here.gradient, here.hessian)
        if is_flat:
            return point, True
        step = newton_step(gradient, here.hessian, _LONGEST_STEP)
        if _is_the_last(step, gradient, here.hessian):
            return np.minimum(np.maximum(point + step, low), high), True
        for trial in _trials(step, gradient):
            candidate = np.minimum(np.maximum(point + trial, low), high)
            if (here := criterion(candidate)).value < value:
                break
        else:  # only rounding is left to gain, unless the slope says otherwise
            return point, bool(np.abs(gradient).max() < 0.01 + 1e-6 * abs(value))
        point = candidate
    return point, False


def _trials(step: Vector, gradient: Vector) -> Iterator[Vector]:
    """Along an exponential tail, as when a curve shrinks to a line, Newton would creep by one unit a step."""
    pairs = zip(step.tolist(), gradient.tolist(), strict=True)
    strides = [4 if abs(abs(move) - 1) < 0.15 and abs(slope) < 0.1 else 1 for move, slope in pairs]
    if max(strides) > 1:
        yield step * strides
    yield from (step / 2**halvings for halvings in range(12))


@kernel
def _slopes_to_follow(
    point: Vector, low: Vector, high: Vector, gradient: Vector, hessian: Matrix
) -> tuple[Vector, bool]:
    """The gradient, without the coordinates that are at a bound or at rest, and whether all that is left is flat."""
    slopes, is_flat = np.zeros(len(point)), True
    for i in range(len(point)):
        # A plateau has a tiny slope too, but it curves downward if there is a minimum further in.
        steepness = np.inf if hessian[i, i] < -1e-9 else abs(gradient[i]) / max(hessian[i, i] / _STEEP, 1)
        if (point[i] > low[i] if gradient[i] > 0 else point[i] < high[i]) and steepness > _FLAT / 100:
            slopes[i], is_flat = gradient[i], is_flat and steepness <= _FLAT
    return slopes, is_flat


@kernel
def _is_the_last(step: Vector, gradient: Vector, hessian: Matrix) -> bool:
    """Whether a step needs no check. A short one leaves a slope of about half its length times the one before."""
    for i in range(len(step)):
        if gradient[i] and not (abs(step[i]) < _SHORT and abs(step[i] * gradient[i]) < _FLAT / 2 and hessian[i, i] > 0):
            return False
    return True


@kernel
def _equilibrated(gradient: Vector, hessian: Matrix, longest: float) -> tuple[Vector, Matrix]:
    """In units that put flat and steep coordinates on one footing."""
    units, scaled = np.zeros(len(gradient)), np.zeros(hessian.shape)
    for i in range(len(units)):
        units[i] = 1 / np.sqrt(abs(hessian[i, i]) + abs(gradient[i]) / longest) if gradient[i] else 0.0
        for j in range(i + 1):
            scaled[i, j] = scaled[j, i] = hessian[i, j] * units[i] * units[j]
    return units, scaled


@kernel
def _capped(step: Vector, gradient: Vector, longest: float) -> Vector:
    """Cut each coordinate short on its own, so that one cannot hold back the rest, if that still goes downhill."""
    clipped, shrink, descent, clipped_descent = step.copy(), 1.0, 0.0, 0.0
    for i in range(len(step)):
        clipped[i], shrink = min(max(step[i], -longest), longest), min(shrink, longest / abs(step[i]))
        descent, clipped_descent = descent + step[i] * gradient[i], clipped_descent + clipped[i] * gradient[i]
    if clipped_descent >= 0.1 * shrink * descent:
        for i in range(len(step)):
            clipped[i] = shrink * step[i]
    return clipped


@dataclass(frozen=True)
class StepDamper:
    """Damps updates that alternate with others: a coordinate that turns round without slowing has its reach halved."""

    last_move: Vector | float = 0.0
    reach: Vector | float = np.inf
    moves: int = 0
    is_holding_back: bool = False
    """Whether a coordinate is still on its way, and only its reach made the last move short."""

    def applied(self, move: Vector) -> tuple[Vector, "StepDamper"]:
        turned = (move * self.last_move < -0.5 * self.last_move**2) & (self.moves > 2)  # early swings are natural
        reach = np.where(turned, np.minimum(self.reach, np.abs(move)) / 2, self.reach * 1.3)
        is_holding_back = bool(((np.abs(move) > np.maximum(reach, 0.01)) & ~turned).any())
        move = np.minimum(np.maximum(move, -reach), reach)
        return move, StepDamper(move, reach, self.moves + 1, is_holding_back)
