"""Choosing the smoothing parameters, one working model after another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from knotwork.additive.design.terms import Layout
from knotwork.additive.learning.smooths import Curve
from knotwork.additive.solving.newton import Derivatives, minimise
from knotwork.records import Matrix, Vector

_REACH_ROUGH, _REACH_SMOOTH = 20.0, 14.0  # in log lambda, past where a penalty starts and finishes acting
_FLOOR = 1e-12  # of X'WX's diagonal; keeps collinear smooths solvable however little they are smoothed


def free_penalties(curves: Sequence[Curve], size: int) -> Matrix:
    """One diagonal over all coefficients for each smoothing parameter that is to be chosen."""
    rows = [(curve.place, diagonal) for curve in curves if curve.df is None for diagonal in curve.penalties]
    penalties = np.zeros((len(rows), size))
    for row, (place, diagonal) in zip(penalties, rows, strict=True):
        row[place] = diagonal
    return penalties


@dataclass(frozen=True)
class Smoothness:
    """The log smoothing parameters.

    Each working model moves them to its own optimum. With rare events that can swing back and forth, so
    a parameter that turns round without slowing down has its reach halved.
    """

    penalties: Matrix
    floor: Vector
    low: Vector
    high: Vector
    log_lambdas: Vector
    last_move: Vector
    reach: Vector
    updates: int = 0
    is_held_back: bool = False
    """Whether a parameter is still on its way, and only its reach made the last move short."""

    @classmethod
    def initial(cls, penalties: Matrix, gram: Matrix) -> "Smoothness":
        """Start where each penalty begins to act. From smoother starts, more fits end on a worse local optimum."""
        information, acts = np.maximum(gram.diagonal(), 1e-100 * gram[0, 0]), penalties > 0
        balance = np.log(information / np.where(acts, penalties, 1))
        first, final = balance.min(axis=1, where=acts, initial=np.inf), balance.max(axis=1, where=acts, initial=-np.inf)
        floor, still = _FLOOR * information * acts.any(axis=0), np.zeros(len(penalties))
        return cls(penalties, floor, first - _REACH_ROUGH, final + _REACH_SMOOTH, first, still, still + np.inf)

    @property
    def penalty(self) -> Vector:
        return np.exp(self.log_lambdas) @ self.penalties

    def afresh(self, growth: float = 1) -> "Smoothness":
        """As a start for another fit, with `growth` times the information."""
        return replace(self, high=self.high + np.log(growth), reach=self.reach + np.inf, updates=0)

    def improved(self, criterion: Callable[[Vector], Derivatives]) -> tuple["Smoothness", bool]:
        """Also says whether the criterion's minimum was found."""
        if not len(self.penalties):
            return self, True
        best, converged = minimise(criterion, self.log_lambdas, self.low, self.high)
        move = best - self.log_lambdas
        turned = (move * self.last_move < -0.5 * self.last_move**2) & (self.updates > 2)  # early swings are natural
        reach = np.where(turned, np.minimum(self.reach, np.abs(move)) / 2, self.reach * 1.3)
        held_back = bool(((np.abs(move) > np.maximum(reach, 0.01)) & ~turned).any())
        move = np.minimum(np.maximum(move, -reach), reach)
        moved = replace(self, log_lambdas=self.log_lambdas + move, last_move=move, reach=reach)
        return replace(moved, updates=self.updates + 1, is_held_back=held_back), converged


def fixed_df_penalty(curves: Sequence[Curve], layout: Layout, banded_gram: Matrix) -> Vector:
    """The penalty under which each curve with a `df`, smoothing on its own, would have trace df + 1."""
    penalty = np.zeros(layout.size)
    for curve in curves:
        if curve.df is not None:
            [diagonal] = curve.penalties
            banded, constraint = layout.banded_block(curve.place)
            gram, rough = (
                banded_gram[banded, banded],
                constraint[:, diagonal > 0] / np.sqrt(diagonal[diagonal > 0]),
            )
            free = np.column_stack([np.ones(len(gram)), constraint[:, diagonal == 0]])
            overlap = free.T @ gram @ rough
            explained, _, rank, _ = np.linalg.lstsq(free.T @ gram @ free, overlap, rcond=1e-12)
            strengths = np.linalg.eigvalsh(rough.T @ gram @ rough - overlap.T @ explained)
            penalty[curve.place] = diagonal * _lambda_for_trace(np.maximum(strengths, 0), curve.df + 1 - rank)
    return penalty


def _lambda_for_trace(strengths: Vector, trace: float) -> float:
    def excess(log_lambda: float) -> float:
        return float((strengths / (strengths + np.exp(log_lambda))).sum() - trace)

    top = np.log(strengths[-1] + 1e-200)
    low, high = top - 32, top + 20
    if excess(low) > 0 > excess(high):
        return float(np.exp(scipy.optimize.brentq(excess, low, high)))
    return float(np.exp(high if excess(high) >= 0 else low))  # a straight line, or no smoothing at all
