"""Choosing the smoothing parameters, one working model after another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import scipy

from knotwork.additive.design.terms import Layout
from knotwork.additive.learning.smooths import Curve
from knotwork.additive.solving.newton import Brake, Derivatives, minimise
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
    """The log smoothing parameters. Each working model moves them to its own optimum."""

    penalties: Matrix
    floor: Vector
    low: Vector
    high: Vector
    log_lambdas: Vector
    brake: Brake = field(default_factory=Brake)

    @classmethod
    def initial(cls, penalties: Matrix, gram: Matrix) -> "Smoothness":
        """Start where each penalty begins to act. From smoother starts, more fits end on a worse local optimum."""
        if not len(penalties):
            return cls(penalties, np.zeros(len(gram)), *np.empty((3, 0)))
        information, acts = np.maximum(gram.diagonal(), 1e-100 * gram[0, 0]), penalties > 0
        balance = np.log(information / np.where(acts, penalties, 1))
        first, final = balance.min(axis=1, where=acts, initial=np.inf), balance.max(axis=1, where=acts, initial=-np.inf)
        floor = _FLOOR * information * acts.any(axis=0)
        return cls(penalties, floor, first - _REACH_ROUGH, final + _REACH_SMOOTH, first)

    @property
    def penalty(self) -> Vector:
        return np.exp(self.log_lambdas) @ self.penalties

    def afresh(self, growth: float = 1) -> "Smoothness":
        """As a start for another fit, with `growth` times the information."""
        return replace(self, high=self.high + np.log(growth), brake=Brake())

    def improved(self, criterion: Callable[[Vector], Derivatives]) -> tuple["Smoothness", bool]:
        """Also says whether the criterion's minimum was found."""
        if not len(self.penalties):
            return self, True
        best, converged = minimise(criterion, self.log_lambdas, self.low, self.high)
        move, brake = self.brake.applied(best - self.log_lambdas)
        return replace(self, log_lambdas=self.log_lambdas + move, brake=brake), converged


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
            own = rough.T @ gram @ rough
            strengths = np.linalg.eigvalsh(own - overlap.T @ explained)
            penalty[curve.place] = diagonal * _lambda_for_trace(strengths, own.trace() + 1e-200, curve.df + 1 - rank)
    return penalty


def _lambda_for_trace(strengths: Vector, unit: float, trace: float) -> float:
    """A group with too few rows for the trace gets nearly as much as it has. A trace of zero is a straight line."""
    strengths = strengths[strengths > 1e-13 * unit] / unit
    trace = min(trace, len(strengths) - 0.01)
    if trace < 1e-6:
        return 1e8 * unit
    log_lambda = scipy.optimize.brentq(lambda at: (strengths / (strengths + np.exp(at))).sum() - trace, -50, 20)
    return float(unit * np.exp(log_lambda))
