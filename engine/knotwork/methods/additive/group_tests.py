"""Tests that a term's levels do not vary.

With the other terms accounted for, the term's score s = V⁻¹b has the information J = V⁻¹ - S as its variance if the
levels do not vary. So s'Ms is a mixture of χ², weighted by the eigenvalues of MJ. Wood (2013) takes M = V. But a
term with several variances turns that toward whichever direction noise has favoured, and rejects far too often. There,
and among many levels, M = (J + S₀)⁻¹, where S₀ does not depend on the response and shrinks a typical level by half.
"""

from dataclasses import replace

import numpy as np

from knotwork.design.design import Smooth
from knotwork.methods.additive.smooth_tests import Test, mixture_tail, test_penalised
from knotwork.solver.arrow import ArrowInformation, ArrowInverse, ArrowRoot
from knotwork.solver.coupling import Coupling, each_times, transposed, unpenalised_roots
from knotwork.solver.dense import DenseInformation
from knotwork.solver.information import StoredFactor
from knotwork.solver.penalties import PenaltyMatrix
from knotwork.support.records import Matrix, Vector

_RIGID = 1e12


def test_levels(
    smooth: Smooth, coefficients: Vector, factor: StoredFactor, penalty: PenaltyMatrix, df: float | None
) -> Test:
    """`coefficients` are the model's, over the root of the scale, and `df` is that of the noise."""
    if isinstance(factor, ArrowRoot) and smooth.place.start not in factor.dense:
        return (_test_linked if factor.band else _test_many)(smooth, coefficients, factor.inverse, penalty, df)
    own = np.r_[smooth.place]
    coefficients, covariance = coefficients[own], factor.covariance(own)
    if len(smooth.penalty.weights) == 1 and smooth.penalty.root is None:
        return test_penalised(coefficients, covariance, penalty.diagonal[smooth.rows], df)
    precision = np.linalg.inv(covariance)
    information = precision - penalty.block(own)
    neutral = np.tile(_neutral(smooth, information.diagonal()), smooth.term.copies)
    middle = np.linalg.inv(information + np.diag(neutral))
    return test_penalised(middle @ precision @ coefficients, middle, neutral, df)


def _test_many(
    smooth: Smooth, coefficients: Vector, inverse: ArrowInverse, penalty: PenaltyMatrix, df: float | None
) -> Test:
    """Of an arrow. By Woodbury's identity J = J₀ - QNQ', with a block of J₀ for each level. M leaves out the rest."""
    levels, coupling, covariance = inverse.layout.levels, inverse.coupling, inverse.schur.covariance()
    own = np.flatnonzero((smooth.place.start <= levels[0]) & (levels[0] < smooth.place.stop))
    rows, values = inverse.within.take(own, axis=1), coefficients.take(levels[:, own])[..., None]
    roots = unpenalised_roots(rows.take(own, axis=2))
    precision = each_times(transposed(roots), roots)
    blocks, to_q = precision - penalty.block(levels[0, own]), each_times(precision, rows)  # J₀, and Q = to_q C
    inflation = np.eye(len(covariance)) + covariance @ coupling.gram(each_times(roots, rows))
    shared = np.asarray(np.linalg.solve(inflation, covariance), np.float64)  # N
    pull = shared @ coupling.transposed_times(each_times(transposed(to_q), values))
    score = each_times(precision, values) - each_times(to_q, coupling.times(pull))
    white = unpenalised_roots(blocks + np.diag(_neutral(smooth, blocks.diagonal(0, 1, 2))))
    blocks, to_q = each_times(each_times(white, blocks), transposed(white)), each_times(white, to_q)
    lost, between = shared @ coupling.gram(to_q), each_times(transposed(to_q), each_times(blocks, to_q))
    mean, statistic = blocks.trace(0, 1, 2).sum() - lost.trace(), float((each_times(white, score) ** 2).sum())
    squares = (blocks**2).sum() - 2 * (between * coupling.diagonal_blocks(shared)).sum() + (lost * lost.T).sum()
    return _by_moments(smooth, statistic, mean, squares, df)


def _test_linked(
    smooth: Smooth, coefficients: Vector, inverse: ArrowInverse, penalty: PenaltyMatrix, df: float | None
) -> Test:
    """J₀ then has no blocks. But M is the term's V under the penalty S₀, and s is Sb under a penalty without bound."""
    assert inverse.band
    layout, band, covariance = inverse.layout, inverse.band, inverse.schur.covariance()
    own = np.flatnonzero((smooth.place.start <= layout.levels[0]) & (layout.levels[0] < smooth.place.stop))
    pulls = each_times(inverse.within, inverse.coupling.dense)
    coupling, less = Coupling.of(band.times(pulls)), np.zeros_like(inverse.within)
    head = np.linalg.inv(covariance + np.diag(covariance.diagonal() == 0)) + coupling.transposed_times(pulls)
    less[:, own[:, None], own] = -penalty.block(layout.levels[0, own])
    whole = ArrowInformation(layout, DenseInformation(head), coupling, np.zeros_like(less), band)
    unpenalised, neutral = replace(whole, blocks=less), np.zeros(layout.size)
    neutral[layout.levels[:, own]] = _neutral(smooth, (band.blocks + less).diagonal(0, 1, 2)[:, own])
    rigid, middle = (unpenalised.factor(PenaltyMatrix(times * neutral)) for times in (_RIGID, 1))
    score = _RIGID * neutral * rigid.solve(whole.times(coefficients * (neutral > 0)))
    [shrunk], [[squared]] = middle.traces(neutral[None])
    mean = smooth.term.size - shrunk
    return _by_moments(smooth, float(score @ middle.solve(score)), mean, mean - shrunk + squared, df)


def _by_moments(smooth: Smooth, statistic: float, mean: float, squares: float, df: float | None) -> Test:
    """Equal weights match the mixture's first two moments, tr(MJ) and 2 tr(MJMJ) (Satterthwaite)."""
    if not min(mean, squares) > 1e-6:  # other terms leave the levels nothing to say
        return Test(smooth.term.size, statistic, 1.0)
    return Test(smooth.term.size, statistic, mixture_tail(statistic, np.array([squares / mean]), df, mean**2 / squares))


def _neutral(smooth: Smooth, information: Matrix) -> Vector:
    """S₀ for one level, given the diagonal of J for all. A curve keeps its penalty's shape."""
    typical = np.maximum(information.reshape(smooth.term.copies, -1).mean(axis=0), 1e-100)
    if smooth.term.is_correlated:
        return np.asarray(typical)
    return np.asarray(sum(own * (typical[own > 0] / own[own > 0]).max() for own in smooth.penalty.weights))
