"""Which test each smooth and random term gets, and on which of the model's coefficients."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg import cho_solve

from knotwork.design.design import Design, Smooth
from knotwork.methods.additive.group_tests import test_levels
from knotwork.methods.additive.random_terms import RandomTerm
from knotwork.methods.additive.smooth_tests import Test, test_beyond, test_penalised, test_smooth
from knotwork.methods.additive.summary import reference_dfs
from knotwork.solver.information import StoredFactor
from knotwork.solver.penalties import PenaltyMatrix
from knotwork.support.algebra import cholesky
from knotwork.support.records import Matrix, Vector
from knotwork.support.supervision import check_in
from knotwork.terms.skew import line_in


def tests_of(
    design: Design,
    standard: Vector,
    information: StoredFactor,
    penalty: PenaltyMatrix,
    residual_df: float | None,
    sandwich: StoredFactor | None = None,
    random: Sequence[RandomTerm] = (),
) -> Iterator[dict[str, float | None]]:
    """Each smooth's fields in a SmoothTest. `standard` are the coefficients over the root of the scale."""
    own, smooths = information.dense, [smooth for smooth in design.head.smooths if not smooth.term.is_pooled]
    curves = {}
    if smooths:
        robust = sandwich.covariance(own) if sandwich else None
        among = standard[own], information.covariance(own), penalty.among(own)
        tests = zip(smooths, _tests_among(smooths, *among, residual_df, robust), strict=True)
        curves = {(id(smooth.term), smooth.label): test for smooth, test in tests}
    noise_dfs = {id(design.terms[each.term]): each.noise_df for each in random if len(random) > 1}
    unknown = [id(design.terms[each.term]) for each in random if not each.is_identified]
    for smooth in design.smooths:
        check_in()
        if id(smooth.term) in unknown:
            yield {}
        elif smooth.term.is_pooled:  # a group's own scores add up to nothing, so no sandwich serves it
            df = min(filter(None, (residual_df, noise_dfs.get(id(smooth.term)))), default=None)
            yield _fields(test_levels(smooth, standard, information, penalty, df), residual_df)
        else:
            yield curves[id(smooth.term), smooth.label]


def _fields(test: Test, residual_df: float | None) -> dict[str, float | None]:
    statistic = test.statistic / (1 if residual_df is None else max(test.reference_df, 1))
    return {"reference_df": test.reference_df, "statistic": statistic, "p_value": test.p_value}


def _tests_among(
    smooths: Sequence[Smooth],
    standard: Vector,
    covariance: Matrix,
    penalty: PenaltyMatrix,
    residual_df: float | None,
    sandwich: Matrix | None,
) -> Iterator[dict[str, float | None]]:
    estimated = covariance.diagonal() > 0
    factor, identity = cholesky(covariance + np.diag(~estimated)), np.eye(len(standard))
    ranks = reference_dfs(covariance, penalty)
    for smooth in smooths:
        check_in()
        own = np.flatnonzero(estimated[smooth.place]) + smooth.place.start
        block = penalty.block(own)
        if not (rough := own[block.diagonal() > 0]).size:
            yield {}
            continue
        errors = covariance if sandwich is None else sandwich
        values, weights = standard[rough], block.diagonal()[block.diagonal() > 0]
        inner, robust = covariance[np.ix_(rough, rough)], errors[np.ix_(rough, rough)]
        if smooth.penalty.root is not None:
            root = cholesky(penalty.block(rough))  # unlike eigenvectors, it is accurate however unequal the weights
            values, inner, robust = values @ root, root.T @ inner @ root, root.T @ robust @ root
            weights = np.ones(len(rough))
        test = curved = test_penalised(values, inner, weights, residual_df, None if errors is covariance else robust)
        if len(rough) < len(own):
            gram = cho_solve((factor, True), identity[:, own])[own] - block
            test = test_smooth(
                standard[own],
                covariance[np.ix_(own, own)],
                gram,
                ranks[own].sum(),
                residual_df,
                None if errors is covariance else errors[np.ix_(own, own)],
            )
        nonlinear = curved.p_value if smooth.term.k else None
        if any(spline.asinh for spline in smooth.term.splines):  # its penalty leaves a line on that axis free, not in x
            nonlinear, both = None, np.ix_(own, own)
            if not smooth.term.splines[1:] and len(own) > 1:
                line, fit = line_in(smooth.term)[own - smooth.place.start], (standard[own], covariance[both], block)
                nonlinear = test_beyond(line, *fit, errors[both], ranks[own].sum(), residual_df).p_value
        yield _fields(test, residual_df) | {"nonlinear_p_value": nonlinear}
