"""Checks on an additive model's smooths: was each basis large enough, and could other terms stand in for it?"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np
from scipy.linalg import lapack

from knotwork.design.design import Design
from knotwork.design.passes import FrameRows, unweighted_gram
from knotwork.families.family import Family
from knotwork.frames.frame import Frame
from knotwork.methods.results import BasisCheck, Concurvity
from knotwork.support.algebra import cholesky
from knotwork.support.records import Vector
from knotwork.support.supervision import check_in
from knotwork.terms.spectra import basis_needs

_SURPRISE = 1e-3


def check_bases(
    design: Design, family: Family, coefficients: Vector, edfs: Sequence[float], frame: Frame
) -> Iterator[BasisCheck]:
    """The search of the residuals by which smooths size themselves."""
    if not (terms := [term for term in design.terms if term.k]):
        return
    needs = chain.from_iterable(basis_needs(design, family, coefficients, FrameRows(frame), terms, frame))
    smooths = ((smooth, edf) for smooth, edf in zip(design.smooths, edfs, strict=True) if smooth.term.k)
    for (smooth, edf), (needed, p_value) in zip(smooths, needs, strict=True):
        suggested = needed if p_value * len(edfs) < _SURPRISE and needed != smooth.term.k else None
        yield BasisCheck(term=smooth.label, k=smooth.term.k, edf=edf, p_value=p_value, suggested_k=suggested)


def concurvity(design: Design, coefficients: Vector, frame: Frame) -> Iterator[Concurvity]:
    """As mgcv defines it, on unweighted rows. Random intercepts are left out, as they can mimic any group's trait."""
    if not any(term.k for term in design.terms):
        return
    shown = np.repeat([not term.is_pooled for term in design.terms], [term.size for term in design.terms])
    design, coefficients = Design([term for term in design.terms if not term.is_pooled]), coefficients[shown]
    curves = [smooth for smooth in design.smooths if smooth.term.k]
    gram = design.total(FrameRows(frame).total(design.basis, partial(unweighted_gram, design.basis))[0])
    kept = gram.diagonal() > 0
    for smooth in design.smooths:
        kept[smooth.place] &= bool(smooth.term.k)
    lengths, places = np.sqrt(gram.diagonal()[kept]), np.flatnonzero(kept)
    gram = gram[np.ix_(kept, kept)] / np.outer(lengths, lengths)
    gram[np.diag_indices_from(gram)] += 1e-10  # columns may repeat each other exactly
    inverse = lapack.dtrtri(cholesky(gram), lower=True)[0]
    for smooth in curves:
        check_in()
        if not (own := np.flatnonzero((smooth.place.start <= places) & (places < smooth.place.stop))).size:
            continue
        # In coordinates where the smooth's own columns are orthonormal, its block of the inverse inverts what the
        # others leave. Taking that block's root keeps the digits that squaring would lose.
        root = cholesky(gram[np.ix_(own, own)])
        _, factors, directions = np.linalg.svd(inverse[:, own] @ root, full_matrices=False)
        curve = root.T @ (coefficients[places[own]] * lengths[own])
        shares, sizes = 1 - 1 / np.maximum(factors**2, 1), (directions @ curve) ** 2
        yield Concurvity(term=smooth.label, observed=sizes @ shares / sizes.sum(), worst=shares.max())
