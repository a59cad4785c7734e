"""A Wald test for each whole term, and of whether a spline or a polynomial is more than a line.

Each term is tested after all the others but those that contain it (type II; Fox 2016, section 8.2). Unlike a test of
a main effect's own coefficients, that does not depend on where zero is or on which level is the reference.
"""

from collections.abc import Callable, Sequence
from heapq import merge

import numpy as np
import scipy
from scipy.special import chdtrc, fdtrc

from knotwork.design.margins import Levels, Margin, Polynomials, Spline
from knotwork.design.term import Term
from knotwork.methods.results import SmoothTest, TermTest
from knotwork.support.algebra import complement, consecutive, kronecker
from knotwork.support.records import Indices, Matrix, Vector
from knotwork.support.supervision import check_in


def term_tests(
    terms: Sequence[Term],
    coefficients: Vector,
    covariance: Callable[[Indices], Matrix | None],
    residual_df: float | None,
    smooths: Sequence[SmoothTest],
) -> tuple[TermTest, ...]:
    """In the formula's order. `covariance` gives that of some coefficients, and `smooths` are tested already."""
    if (tested := _unpenalised(terms, coefficients, covariance, residual_df)) is None:
        return ()
    owners = (term for term in terms if term.penalty for _ in term.groups or [None])
    curves = zip(owners, map(_of_a_smooth, smooths), strict=False)
    # The variables are numbered in the formula's order.
    return tuple(test for _, test in merge(tested, curves, key=lambda pair: max(pair[0].variables)))


def joint_tests(
    fits: Sequence[Sequence[Term]],
    coefficients: Vector,
    covariance: Callable[[Indices], Matrix],
    residual_df: float | None,
) -> tuple[TermTest, ...]:
    """Of each unpenalised term in several predictors at once, such as all the classes of a multinomial model."""
    terms = [term for own in fits for term in own]
    tested = _unpenalised(terms, coefficients, covariance, residual_df)
    return tuple(test for _, test in tested or ())


def _unpenalised(
    terms: Sequence[Term],
    coefficients: Vector,
    covariance: Callable[[Indices], Matrix | None],
    residual_df: float | None,
) -> list[tuple[Term, TermTest]] | None:
    """Terms with one label are tested together. None if there is no covariance."""
    places = [np.arange(own.start, own.stop) for own in consecutive([term.size for term in terms])]
    plain = [(term, own) for term, own in zip(terms, places, strict=True) if term.margins and not term.penalty]
    tested = []
    for label in dict.fromkeys(term.label for term, _ in plain):
        check_in()
        alike, own = zip(*((term, own) for term, own in plain if term.label == label), strict=True)
        both = np.concatenate([*own, *(place for other, place in plain if _factors(alike[0]) < _factors(other))])
        if (variances := covariance(both)) is None:
            return None
        tested.append((alike[0], _test(alike, coefficients[both], variances, residual_df)))
    return tested


def _factors(term: Term) -> set[tuple[int, ...]]:
    return {margin.variables for margin in term.margins}


def _of_a_smooth(test: SmoothTest) -> TermTest:
    return TermTest(df=test.reference_df, **test.model_dump(include=set(TermTest.model_fields)))


def _test(terms: Sequence[Term], coefficients: Vector, covariance: Matrix, residual_df: float | None) -> TermTest:
    """These terms' coefficients come first, and then those of the terms that contain them."""
    estimated = covariance.diagonal() > 0  # the others are aliased
    own = estimated[: sum(term.size for term in terms)]
    size, bends = int(own.sum()), scipy.linalg.block_diag(*map(_bends, terms))[:, own]
    values, variances = coefficients[estimated], covariance[np.ix_(estimated, estimated)]
    if others := len(values) - size:  # condition on the others being zero
        regression = variances[:size, -others:] @ scipy.linalg.pinvh(variances[-others:, -others:])
        values = values[:size] - regression @ values[-others:]
        variances = variances[:size, :size] - regression @ variances[-others:, :size]
    statistic, p_value = _wald(values, variances, residual_df)
    bends = scipy.linalg.orth(bends.T, 1e-9).T if bends.size else bends[:0]
    nonlinear = _wald(bends @ values, bends @ variances @ bends.T, residual_df)[1]
    return TermTest(term=terms[0].label, df=size, statistic=statistic, p_value=p_value, nonlinear_p_value=nonlinear)


def _wald(values: Vector, covariance: Matrix, residual_df: float | None) -> tuple[float | None, float | None]:
    """F where the scale is estimated, and otherwise chi-squared. None if there are too few clusters to tell."""
    if not len(values) or not (covariance.diagonal() > 0).all():
        return None, None
    se = np.sqrt(covariance.diagonal())
    root, order, rank, _ = scipy.linalg.lapack.dpstrf(covariance / se / se[:, None], lower=True, tol=1e-13)
    z = scipy.linalg.solve_triangular(root, (values / se)[order - 1], lower=True) if rank == len(se) else se * np.nan
    if not np.isfinite(statistic := float(z @ z)):
        return None, None
    if residual_df is None:
        return statistic, float(chdtrc(rank, statistic))
    return statistic / rank, float(fdtrc(rank, residual_df, statistic / rank))


def _bends(term: Term) -> Matrix:
    """Contrasts of its coefficients that are all zero if, and only if, it is straight in each of its variables."""
    lines = kronecker([np.ones((1, 1)), *(_lines(m) for m in term.margins if not isinstance(m, Levels))])
    if len(lines) <= lines.shape[1]:
        return np.empty((0, term.size))
    return kronecker([np.eye(term.copies), complement(lines).T @ term.constraint])


def _lines(margin: Margin) -> Matrix:
    """Columns that span the coefficients with which the margin is a straight line. Steps are never asked to be."""
    if isinstance(margin, Polynomials):
        return np.eye(margin.size)[:, sum(factor.degrees for factor in margin.factors) <= 1]
    if isinstance(margin, Spline) and margin.degree:
        return np.column_stack([np.ones(margin.size), margin.greville()])
    return np.eye(margin.size)
