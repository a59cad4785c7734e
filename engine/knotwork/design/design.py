"""A model's columns, X = B @ Z. B is banded, and the block-diagonal Z of constraints is applied after each pass."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import scipy

from knotwork.design.bands import Banded, BandedBasis, Bands, Forms
from knotwork.design.term import Penalty, Term
from knotwork.frames.series import Order
from knotwork.solver.dense import DenseInformation
from knotwork.solver.information import Factor, Information, StoredFactor
from knotwork.solver.objective import Sensitivity
from knotwork.solver.penalties import Penalties, PenaltyMatrix, RandomRows
from knotwork.solver.roots import Root, RootBlock
from knotwork.support.algebra import consecutive
from knotwork.support.records import Indices, Matrix, Sparse, Vector

_SMALL = 100  # columns


class Smooth(NamedTuple):
    """A run of coefficients with a smoothness of its own: a whole term, or one group's copy of it."""

    label: str
    term: Term
    penalty: Penalty
    place: slice
    """Among the model's coefficients."""
    rows: slice
    """Among the rows of the penalties' root."""
    columns: slice
    """Among B's."""


class Gram:
    """B'WB while a pass adds it up."""

    def __init__(self, basis: BandedBasis) -> None:
        self.head = basis.zeros(2)

    def add(self, bands: Bands, weights: Vector) -> None:
        bands.add_gram(weights, self.head)

    def add_lagged(self, bands: Bands, weights: Vector, runs: Indices, own: Vector, lagged: Vector) -> None:
        """As `Bands.add_lagged_gram`. It needs the design that `for_series` gives."""
        bands.add_lagged_gram(weights, runs, own, lagged, self.head)

    def __add__(self, other: Self) -> Self:
        """In place, since it may be large."""
        self.head += other.head
        return self


class Design:
    def __init__(self, terms: Sequence[Term], basis: BandedBasis | None = None) -> None:
        self.terms = terms
        self.basis = basis or BandedBasis([term.margins for term in terms])
        self.places = consecutive([term.size for term in terms])
        self.size: int = self.places[-1].stop

    @property
    def head(self) -> "Design":
        """The terms whose cross-products are one matrix: all, unless it is an arrow."""
        return self

    @cached_property
    def new_gram(self) -> Callable[[], Gram]:
        """It pickles, without the terms."""
        return partial(Gram, self.basis)

    def for_series(self, columns: Sequence[Vector], order: Order) -> "Design":
        """The same terms, for errors that are correlated in time. The columns are in that order."""
        return self

    def information(self, gram: Gram) -> Information:
        return DenseInformation(self.total(gram.head))

    def variances(self, factor: Factor | StoredFactor) -> Forms:
        """diag(XVX')"""
        return partial(Bands.quadratic_forms, matrix=self.banded(factor.covariance()))

    def leverages(self, sensitivity: Sensitivity) -> Forms:
        """The same under its matrix."""
        return partial(Bands.quadratic_forms, matrix=self.banded(sensitivity.matrix))

    def terms_under(self, penalty: PenaltyMatrix, terms: Sequence[Term]) -> tuple[Term, ...]:
        """Its terms as they are to be stored, with the correlations that a fit's penalty holds."""
        fitted = list(terms)
        for index in (each.term for each in self.penalties.correlated):
            assert penalty.root
            root = penalty.root.blocks[index].matrix
            own = Penalty(weights=np.eye(len(root)), root=root)
            fitted[index] = terms[index].model_copy(update={"penalty": own})
        return tuple(fitted)

    def banded(self, array: Vector) -> Banded:
        """Coefficients, or a symmetric matrix over them, for the operations of `Bands`."""
        expanded = self.expand(array)
        return self.basis.banded(expanded if array.ndim == 1 else self.expand(expanded.T))

    def total(self, sums: Banded) -> Vector:
        """X'v or X'WX, from what `Bands` have summed."""
        constrained = self._constrain(self.basis.total(sums))
        return constrained if sums.ndim == 1 else self._constrain(constrained.T)

    def expand(self, coefficients: Matrix) -> Matrix:
        """Z @ coefficients, for a vector or a matrix."""
        return _stacked([_times_each(block, coefficients[place]) for _, place, block in self._blocks])

    def sparse(self, index: int, columns: Sequence[Vector], rows: int) -> Sparse:
        """One term's columns of X. A row touches only one of a term's copies, and there may be thousands."""
        term = self.terms[index]
        return BandedBasis([term.margins]).sparse(columns, rows) @ constraint_of([term])

    @cached_property
    def constraint(self) -> Sparse:
        """Z"""
        return constraint_of(self.terms)

    @cached_property
    def smooths(self) -> list[Smooth]:
        smooths = []
        for term, *places in zip(self.terms, self.places, self._penalty_rows, self.basis.places, strict=True):
            if term.penalty:
                labels = [term.label + group for group in term.groups] or [term.label]
                for copy, label in enumerate(labels):
                    smooths.append(Smooth(label, term, term.penalty, *(_share(p, copy, len(labels)) for p in places)))
        return smooths

    @cached_property
    def penalties(self) -> Penalties:
        count, unpenalised, overlaps = self._penalty_rows[-1].stop, np.ones(self.size, bool), []
        blocks: list[Matrix] = []
        random: list[RandomRows] = []
        chosen = sum(len(smooth.penalty.weights) for smooth in self.smooths if smooth.penalty.is_chosen)
        for smooth in self.smooths:
            penalty, copies = smooth.penalty, (smooth.place.stop - smooth.place.start) // smooth.penalty.size
            unpenalised[smooth.place] = ~penalty.touches[None].repeat(copies, 0).ravel()
            if smooth.term.is_random:
                index, first = self.places.index(smooth.place), sum(map(len, blocks))
                unit = chosen + sum(each.unit is not None for each in random) if smooth.term.is_correlated else None
                random.append(RandomRows(index, smooth.rows, copies, slice(first, first + len(penalty.weights)), unit))
            if penalty.is_chosen:
                blocks.append(weights := np.zeros((len(penalty.weights), count)))
                weights[:, smooth.rows] = penalty.weights[:, None].repeat(copies, 1).reshape(len(weights), -1)
            if penalty.root is not None and not smooth.term.is_correlated:
                overlaps += [
                    (_share(smooth.rows, copy, copies), penalty.root[:, penalty.touches]) for copy in range(copies)
                ]
        root = None
        if any(smooth.penalty.root is not None for smooth in self.smooths):
            root = Root(list(map(RootBlock, self._penalty_rows, self.places, map(_root, self.terms))))
        return Penalties(np.concatenate([np.empty((0, count)), *blocks]), root, unpenalised, overlaps, random)

    @cached_property
    def given_penalty(self) -> Vector | float:
        """What the terms with a given `sp` add to the penalty's diagonal."""
        if not (smooths := [smooth for smooth in self.smooths if smooth.penalty.sp]):
            return 0.0
        diagonal = np.zeros(self._penalty_rows[-1].stop)
        for smooth in smooths:
            [weights] = smooth.penalty.weights
            diagonal[smooth.rows].reshape(-1, len(weights))[:] = weights * smooth.penalty.sp
        return diagonal

    @cached_property
    def _penalty_rows(self) -> list[slice]:
        return consecutive([term.penalty_rows for term in self.terms])

    @cached_property
    def _blocks(self) -> list[tuple[slice, slice, Matrix]]:
        """Z's blocks, each with the banded and the model's columns that it repeats along. A small Z is one block."""
        blocks = list(zip(self.basis.places, self.places, (term.constraint for term in self.terms), strict=True))
        if self.basis.size > _SMALL or any(term.copies > 1 for term in self.terms):
            return blocks
        whole = np.zeros((self.basis.size, self.size))
        for banded, own, block in blocks:
            whole[banded, own] = block
        return [(slice(None), slice(None), whole)]

    def _constrain(self, banded: Matrix) -> Matrix:
        """Z.T @ banded, for a vector or a matrix."""
        return _stacked([_times_each(block.T, banded[place]) for place, _, block in self._blocks])


def constraint_of(terms: Sequence[Term]) -> Sparse:
    blocks = [scipy.sparse.kron(scipy.sparse.eye_array(term.copies), term.constraint, "csr") for term in terms]
    if len(blocks) == 1:
        return blocks[0]
    return scipy.sparse.block_diag(blocks, "csr") if blocks else scipy.sparse.csr_array((0, 0))


def _share(whole: slice, index: int, count: int) -> slice:
    length = (whole.stop - whole.start) // count
    return slice(whole.start + index * length, whole.start + (index + 1) * length)


def _root(term: Term) -> Matrix:
    return np.eye(1) if term.penalty is None or term.penalty.root is None else term.penalty.root


def _times_each(block: Matrix, array: Matrix) -> Matrix:
    """kron(I, block) @ array"""
    if len(array) == block.shape[1]:
        return block @ array
    if array.ndim == 1:  # in one product, for there may be a million copies
        return np.asarray(np.dot(array.reshape(-1, block.shape[1]), block.T)).ravel()
    return (block @ array.reshape(len(array) // block.shape[1], block.shape[1], -1)).reshape(-1, *array.shape[1:])


def _stacked(parts: list[Matrix]) -> Matrix:
    return np.concatenate(parts) if len(parts) > 1 else parts[0]
