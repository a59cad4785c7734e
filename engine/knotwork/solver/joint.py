"""Taking apart an information that holds the coefficients of several linear predictors."""

import operator
from dataclasses import replace
from functools import reduce

import numpy as np
import scipy

from knotwork.solver.arrow import ArrowFactor, ArrowInformation, Layout
from knotwork.solver.coupling import Blocks, Coupling, each_times, inverse_roots, transposed
from knotwork.solver.dense import DenseInformation
from knotwork.solver.information import Factor, Information
from knotwork.solver.penalties import PenaltyMatrix
from knotwork.support.algebra import cholesky
from knotwork.support.records import Indices, Matrix, Sparse


def uncoupled(information: Information, first: int) -> Information:
    """With zeros between the first so many coefficients and the rest."""
    if isinstance(information, DenseInformation):
        is_first = np.arange(len(information.matrix)) < first
        return DenseInformation(information.matrix * (is_first[:, None] == is_first))
    assert isinstance(information, ArrowInformation)
    head, levels, coupling = information.layout.head < first, information.layout.levels < first, information.coupling
    dense = coupling.dense * (levels[0, :, None] == head[: coupling.dense.shape[2]])
    values = coupling.values * (levels.ravel().repeat(np.diff(coupling.pointers)) == head[coupling.columns])
    return replace(
        information,
        head=DenseInformation(information.head.matrix * (head[:, None] == head)),
        coupling=replace(coupling, dense=dense, values=values),
        blocks=information.blocks * (levels[0, :, None] == levels[0]),
    )


def marginal(factor: Factor, place: slice, penalty: PenaltyMatrix) -> Information:
    """Of one predictor's coefficients, which have this penalty: what is left once the others have been estimated."""
    own = np.r_[place]
    if isinstance(factor, ArrowFactor):
        head, within = (np.flatnonzero(np.isin(each, own)) for each in (factor.layout.head, factor.layout.levels[0]))
        if within.size:
            layout = Layout(factor.layout.head[head] - place.start, factor.layout.levels[:, within] - place.start)
            return _arrow_marginal(factor, head, within, layout, penalty)
    return DenseInformation(_inverse(factor.covariance(own)) - penalty.block(own - place.start))


def _arrow_marginal(
    factor: ArrowFactor, head: Indices, within: Indices, layout: Layout, penalty: PenaltyMatrix
) -> ArrowInformation:
    """It keeps the covariance of the head, of each level, and between the two, and so every row's variance.

    No arrow can hold the little that two levels share through another predictor's head. Nor does this one hold what
    a level shares in that way with a second factor of many levels, since their coupling would no longer be sparse.
    """
    covariance, joint = factor.schur.covariance(), factor.coupling
    narrow = head[head < joint.dense.shape[2]]
    others = np.setdiff1d(np.arange(len(covariance)), head)
    follows = np.zeros((len(covariance), len(narrow)))  # the joint head's regression on this predictor's
    follows[narrow] = np.eye(len(narrow))
    follows[others] = covariance[np.ix_(others, narrow)] @ _inverse(covariance[np.ix_(narrow, narrow)])
    rows, covariance = factor.within.take(within, axis=1), covariance[np.ix_(head, head)]
    wide = _wide_part(joint)[:, head[len(narrow) :] - joint.dense.shape[2]]
    regression = combined((rows, Coupling.of(joint.times(follows), wide)))  # U
    whole = (factor.within + factor.through_head).take(within, axis=1).take(within, axis=2)
    given_head = whole - regression.diagonal_blocks(covariance)
    roots = inverse_roots(given_head, np.zeros(given_head.shape[:2]), np.eye(len(within)))[0]
    blocks = each_times(transposed(roots), roots)
    return ArrowInformation(
        layout,
        DenseInformation(_inverse(covariance) + regression.gram(roots) - penalty.block(layout.head)),
        combined((blocks, regression)),
        blocks - penalty.block(layout.levels[0]),
    )


def combined(*pairs: tuple[Blocks, Coupling]) -> Coupling:
    """Σ MC, for block-diagonal M."""
    dense = reduce(np.add, (each_times(blocks, coupling.dense) for blocks, coupling in pairs))
    if pairs[0][1].width == dense.shape[2]:
        return Coupling.of(dense, scipy.sparse.csr_array((len(dense) * dense.shape[1], 0)))
    diagonal = np.arange(len(dense)), np.arange(len(dense) + 1)
    products = (scipy.sparse.bsr_array((blocks, *diagonal)).tocsr() @ _wide_part(each) for blocks, each in pairs)
    return Coupling.of(dense, reduce(operator.add, products))


def _wide_part(coupling: Coupling) -> Sparse:
    narrow, rows = coupling.dense.shape[2], len(coupling.pointers) - 1
    arrays = coupling.values, coupling.columns - narrow, coupling.pointers
    return scipy.sparse.csr_array(arrays, (rows, coupling.width - narrow))


def _inverse(matrix: Matrix) -> Matrix:
    return np.asarray(scipy.linalg.cho_solve((cholesky(matrix), True), np.eye(len(matrix))))
