"""Choosing the smoothing parameters, one working model after another."""

from collections.abc import Callable, Sequence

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


class Smoothness:
    """The log smoothing parameters.

    Each working model moves them to its own optimum. That can swing back and forth with rare events, so
    a parameter that turns round without slowing down has its reach halved.
    """

    def __init__(self, penalties: Matrix, gram: Matrix, start: Vector | None) -> None:
        self.penalties = penalties
        information = np.maximum(gram.diagonal(), 1e-100 * gram[0, 0])
        balances = [np.sort(np.log(information[row > 0] / row[row > 0])) for row in penalties]
        self._low = np.array([each[0] - _REACH_ROUGH for each in balances])
        self._high = np.array([each[-1] + _REACH_SMOOTH for each in balances])
        self.log_lambdas = np.array([each[len(each) // 3] for each in balances]) if start is None else start
        self.floor = _FLOOR * information * penalties.any(axis=0)
        self.converged = True
        self._reach = np.full(len(penalties), np.inf)
        self._last_move = np.zeros(len(penalties))

    @property
    def penalty(self) -> Vector:
        return np.exp(self.log_lambdas) @ self.penalties

    def update(self, criterion: Callable[[Vector], Derivatives], damped: bool) -> None:
        if not len(self.penalties):
            return
        best, self.converged = minimise(criterion, self.log_lambdas, self._low, self._high)
        move = best - self.log_lambdas
        if damped:
            turned = move * self._last_move < -0.5 * self._last_move**2
            self._reach = np.where(turned, np.abs(self._last_move) / 2, self._reach * 1.2)
            move = self._last_move = np.clip(move, -self._reach, self._reach)
        self.log_lambdas = self.log_lambdas + move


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
    ends = {True: high, False: low}
    return float(
        np.exp(scipy.optimize.brentq(excess, low, high) if excess(low) > 0 > excess(high) else ends[excess(high) >= 0])
    )
