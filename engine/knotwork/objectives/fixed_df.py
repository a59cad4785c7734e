"""The smoothing parameter of a term with a given `df`, as in the R package gam."""

import numpy as np
import scipy

from knotwork.design.bands import Banded
from knotwork.design.design import Design
from knotwork.support.records import Vector


def fixed_df_penalty(design: Design, gram: Banded, head: Design | None = None) -> Vector | float:
    """The diagonal under which each such smooth, smoothing on its own, would have trace df + 1; and any `sp`.

    `gram` is that of the whole design, or of its `head`.
    """
    if not (smooths := [smooth for smooth in design.smooths if smooth.penalty.df is not None]):
        return design.given_penalty
    head = head or design
    held = [smooth for smooth in head.smooths if smooth.penalty.df is not None]
    columns = {(id(smooth.term), smooth.label): smooth.columns for smooth in held}
    whole, penalty = head.basis.total(gram), np.zeros(design.penalties.weights.shape[1]) + design.given_penalty
    for smooth in smooths:
        place = columns[id(smooth.term), smooth.label]
        [diagonal], constraint, own = smooth.penalty.weights, smooth.term.constraint, whole[place, place]
        rough = constraint[:, diagonal > 0] / np.sqrt(diagonal[diagonal > 0])
        free = np.column_stack([np.ones(len(own)), constraint[:, diagonal == 0]])
        # The trace is the rank of the free part, plus Σ s / (s + λ) over the eigenvalues s of what that leaves.
        overlap, total = free.T @ own @ rough, rough.T @ own @ rough
        explained, _, rank, _ = np.linalg.lstsq(free.T @ own @ free, overlap, rcond=1e-12)
        strengths, trace = np.linalg.eigvalsh(total - overlap.T @ explained), (smooth.penalty.df or 0) + 1 - rank
        penalty[smooth.rows] = diagonal * _lambda_for_trace(strengths, total.trace() + 1e-200, trace)
    return penalty


def _lambda_for_trace(strengths: Vector, unit: float, trace: float) -> float:
    """A group with too few rows for the trace gets nearly as much as it has. A trace of zero is a straight line."""
    strengths = strengths[strengths > 1e-13 * unit] / unit
    trace = min(trace, len(strengths) - 0.01)
    if trace < 1e-6:
        return 1e8 * unit
    log_lambda = scipy.optimize.brentq(lambda at: (strengths / (strengths + np.exp(at))).sum() - trace, -50, 20)
    return float(unit * np.exp(log_lambda))
