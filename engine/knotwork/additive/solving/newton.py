"""Newton's method for criteria in log smoothing parameters, which are often flat and seldom convex."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from knotwork.records import Matrix, Vector

_LONGEST_STEP = 5.0
_MOST_STEPS = 200
_FLAT = 2e-4  # a slope this small, in log-likelihood per log lambda, moves the edf by about as little


class Derivatives(NamedTuple):
    value: float
    gradient: Vector
    hessian: Matrix


def newton_step(gradient: Vector, hessian: Matrix, longest: float) -> Vector:
    """Downhill even where the Hessian is not positive definite."""
    units = 1 / np.sqrt(np.abs(hessian.diagonal()) + np.abs(gradient) / longest + 1e-300)
    curvatures, directions = np.linalg.eigh(hessian * units * units[:, None])
    slopes = (gradient * units) @ directions
    step: Vector = -units * (directions @ (slopes / np.maximum(np.abs(curvatures), 1e-7)))
    clipped = np.minimum(np.maximum(step, -longest), longest)
    if clipped @ gradient < 0.1 * (step @ gradient) * longest / max(np.abs(step).max(), longest):
        return clipped
    return step * (longest / max(np.abs(step).max(), longest))


def minimise(
    criterion: Callable[[Vector], Derivatives], start: Vector, low: Vector, high: Vector
) -> tuple[Vector, bool]:
    """A local minimum within the bounds, and whether one was reached."""
    point = np.minimum(np.maximum(start, low), high)
    here = criterion(point)
    for _ in range(_MOST_STEPS):
        value, gradient, hessian = here
        # A plateau has a tiny slope too, but it curves downward if there is a minimum further in.
        on_plateau = hessian.diagonal() < -1e-9
        free = np.where(gradient > 0, point > low, point < high)
        if not (free & ((np.abs(gradient) > _FLAT) | on_plateau)).any():
            return point, True
        free &= (np.abs(gradient) > _FLAT / 100) | on_plateau
        step = np.zeros_like(point)
        if free.any():
            step[free] = newton_step(gradient[free], hessian[free][:, free], _LONGEST_STEP)
        # Along an exponential tail, as when a curve shrinks to a line, Newton would creep by one unit a step.
        in_tail = (np.abs(np.abs(step) - 1) < 0.15) & (np.abs(gradient) < 0.1)
        for trial in (
            *[np.where(in_tail, 4 * step, step)] * int(in_tail.any()),
            *(step / 2**k for k in range(12)),
        ):
            candidate = np.minimum(np.maximum(point + trial, low), high)
            if (here := criterion(candidate)).value < value:
                break
        else:  # only rounding is left to gain, unless the slope says otherwise
            return point, bool(np.abs(gradient[free]).max(initial=0) < 0.01 + 1e-6 * abs(value))
        point = candidate
    return point, False


@dataclass(frozen=True)
class Brake:
    """Damps updates that alternate with others: a coordinate that turns round without slowing has its reach halved."""

    last_move: Vector | float = 0.0
    reach: Vector | float = np.inf
    moves: int = 0
    is_holding_back: bool = False
    """Whether a coordinate is still on its way, and only its reach made the last move short."""

    def applied(self, move: Vector) -> tuple[Vector, "Brake"]:
        turned = (move * self.last_move < -0.5 * self.last_move**2) & (self.moves > 2)  # early swings are natural
        reach = np.where(turned, np.minimum(self.reach, np.abs(move)) / 2, self.reach * 1.3)
        is_holding_back = bool(((np.abs(move) > np.maximum(reach, 0.01)) & ~turned).any())
        move = np.minimum(np.maximum(move, -reach), reach)
        return move, Brake(move, reach, self.moves + 1, is_holding_back)
