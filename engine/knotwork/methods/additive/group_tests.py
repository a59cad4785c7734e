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
        return _test_many(smooth, coefficients, factor.inverse, penalty, df)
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
    """J is too large to form. But M is the term's V under the penalty S₀, and s is Sb under a penalty without bound.

    Equal weights match the mixture's first two moments, tr(MJ) and 2 tr(MJMJ) (Satterthwaite).
    """
    whole, levels, size = _inverted(inverse), inverse.layout.levels, smooth.term.size
    own = np.flatnonzero((smooth.place.start <= levels[0]) & (levels[0] < smooth.place.stop))
    block, neutral = np.zeros(whole.blocks.shape[1:]), np.zeros(inverse.layout.size)
    block[np.ix_(own, own)] = penalty.block(levels[0, own])
    unpenalised = replace(whole, blocks=whole.blocks - block)
    neutral[levels[:, own]] = _neutral(smooth, unpenalised.diagonal()[levels[:, own]])
    rigid, middle = (unpenalised.factor(PenaltyMatrix(times * neutral)) for times in (_RIGID, 1))
    score = _RIGID * neutral * rigid.solve(whole.times(coefficients * (neutral > 0)))
    statistic, ([shrunk], [[squared]]) = float(score @ middle.solve(score)), middle.traces(neutral[None])
    mean, squares = size - shrunk, size - 2 * shrunk + squared
    if not (mean > 1e-6 and squares > 1e-6 and np.isfinite(statistic)):  # other terms leave the levels nothing to say
        return Test(size, 0.0, 1.0)
    return Test(size, statistic, mixture_tail(statistic, np.array([squares / mean]), df, mean**2 / squares))


def _inverted(inverse: ArrowInverse) -> ArrowInformation:
    """H, from V. Any aliased coefficient is cut off from the rest."""
    covariance, coupling = inverse.schur.covariance(), inverse.coupling
    head = np.linalg.inv(covariance + np.diag(covariance.diagonal() == 0))
    if band := inverse.band:
        pulls = each_times(inverse.within, coupling.dense)
        coupling, blocks = Coupling.of(band.times(pulls)), band.blocks
        head, band = head + coupling.transposed_times(pulls), band.plus(-blocks)
    else:
        roots = unpenalised_roots(inverse.within)
        head, blocks = head + coupling.gram(inverse.roots), each_times(transposed(roots), roots)
    return ArrowInformation(inverse.layout, DenseInformation(head), coupling, blocks, band)


def _neutral(smooth: Smooth, information: Matrix) -> Vector:
    """S₀ for one level, given the diagonal of J for all. A curve keeps its penalty's shape."""
    typical = np.maximum(information.reshape(smooth.term.copies, -1).mean(axis=0), 1e-100)
    if smooth.term.is_correlated:
        return np.asarray(typical)
    return np.asarray(sum(own * (typical[own > 0] / own[own > 0]).max() for own in smooth.penalty.weights))
