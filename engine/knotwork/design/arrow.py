"""A design whose largest pooled factor is set apart, so that its cross-products are a block arrow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import scipy

from knotwork.design import kernels
from knotwork.design.bands import Banded, BandedBasis, Bands, Forms, size_of
from knotwork.design.design import Design, Gram, constraint_of
from knotwork.design.term import Term
from knotwork.solver.arrow import ArrowInformation, ArrowInverse, ArrowRoot, Layout
from knotwork.solver.coupling import Blocks, Coupling
from knotwork.solver.dense import DenseInformation
from knotwork.solver.information import Factor, StoredFactor
from knotwork.solver.objective import Sensitivity
from knotwork.support.parallel import CORES
from knotwork.support.records import Indices, Matrix, Sparse, Vector, require
from knotwork.support.simd import LANES
from knotwork.support.supervision import reserve

_WORTH_ELIMINATING = 150  # coefficients
_SPARSE = 8  # A term's coupling is sparse if a typical level's rows touch under one in so many of its columns,
_WIDE = 32  # and it has more than these.


def design_for(terms: Sequence[Term], basis: BandedBasis, rows: int) -> Design:
    """An arrow, if some factor has levels enough and leaves a head."""
    pools: dict[tuple[int, ...], list[int]] = {}
    for index, term in enumerate(terms):
        if term.is_pooled and term.copies > 1:
            pools.setdefault(term.factors, []).append(index)
    pooled = max(pools.values(), key=lambda own: sum(terms[index].size for index in own), default=[])
    if sum(terms[index].size for index in pooled) <= _WORTH_ELIMINATING or len(pooled) == len(terms):
        return Design(terms, basis)

    def is_wide(index: int) -> bool:
        term = terms[index]
        return term.size > _WIDE and _SPARSE * rows / terms[pooled[0]].copies < term.copies

    head = sorted(set(range(len(terms))).difference(pooled), key=lambda index: (is_wide(index), index))
    return ArrowDesign(terms, basis, head, sum(map(is_wide, head)))


def design_of(terms: Sequence[Term], information: StoredFactor | None) -> Design:
    """That of a stored model. Raises ValueError unless the information is laid out as the terms are."""
    design = Design(terms)
    if not isinstance(information, ArrowRoot):
        return design
    starts = {place.start: index for index, place in enumerate(design.places)}
    head = [starts[column] for column in information.head.tolist() if column in starts]
    pooled = [term for index, term in enumerate(terms) if index not in head]
    require(head and len({term.factors for term in pooled}) == 1, "the arrow fits no factor")
    require(all(term.is_pooled and term.copies == len(information.roots) for term in pooled), "levels are missing")
    arrow = ArrowDesign(terms, design.basis, head, 0)
    require(all(map(np.array_equal, arrow.layout, information.inverse.layout)), "the arrow is laid out wrongly")
    return arrow


class ArrowDesign(Design):
    def __init__(self, terms: Sequence[Term], basis: BandedBasis, head: Sequence[int], wide: int) -> None:
        """`head` lists the terms that are not set apart, and the last `wide` of them have a sparse coupling."""
        super().__init__(terms, basis)
        self._kept, self._narrow = head, len(head) - wide
        self._pooled = [index for index in range(len(terms)) if index not in head]
        self._head = Design([terms[index] for index in head])

    @property
    def head(self) -> Design:
        return self._head

    @cached_property
    def layout(self) -> Layout:
        head, pooled = ([np.r_[self.places[index]] for index in own] for own in (self._kept, self._pooled))
        return Layout(np.concatenate(head), np.hstack([own.reshape(self._split.levels, -1) for own in pooled]))

    @cached_property
    def new_gram(self) -> Callable[[], Gram]:
        split = self._split
        reserve("groups", 8 * (CORES + 3) * self.layout.levels.size * (split.narrow_columns + 4 * split.size + 20))
        return partial(_ArrowGram, split)

    def for_series(self, columns: Sequence[Vector], starts: Indices) -> Design:
        """A series that passes from one level to another ties the two together, which leaves no arrow."""
        changes = (np.flatnonzero(np.diff(columns[index])) + 1 for index in self.terms[self._pooled[0]].factors)
        return self if all(np.isin(rows, starts).all() for rows in changes) else Design(self.terms, self.basis)

    def information(self, gram: Gram) -> ArrowInformation:
        assert isinstance(gram, _ArrowGram)
        narrow, wide = self._constraints
        dense, sparse = gram.dense[:, : len(narrow)] @ narrow, gram.sparse() @ wide
        coupling = Coupling.of(dense.reshape(*self.layout.levels.shape, -1), sparse)
        return ArrowInformation(self.layout, DenseInformation(self.head.total(gram.head)), coupling, gram.blocks)

    def variances(self, factor: Factor | StoredFactor) -> Forms:
        inverse = factor.inverse if isinstance(factor, ArrowRoot) else factor
        assert isinstance(inverse, ArrowInverse)
        covariance = inverse.schur.covariance()
        mixed = np.ascontiguousarray(np.pad(self.head.expand(covariance).T, ((0, 0), (0, LANES - 1))))
        blocks = inverse.within, inverse.within + inverse.through_head
        return partial(_variances, self._split, self.head.banded(covariance), mixed, blocks, inverse.coupling)

    def leverages(self, sensitivity: Sensitivity) -> Forms:
        """Under REML. An aliased column adds only a constant to the trace, and must add nothing to its gradient."""
        factor = sensitivity.factor
        assert not sensitivity.uses_gcv
        return self.variances(factor.stored(sensitivity.aliased) if sensitivity.aliased.any() else factor)

    @cached_property
    def _constraints(self) -> tuple[Matrix, Sparse]:
        """Z, for the narrow terms and for the wide."""
        return constraint_of(self.head.terms[: self._narrow]).toarray(), constraint_of(self.head.terms[self._narrow :])

    @cached_property
    def _split(self) -> "_Split":
        basis, pooled = self.basis, [self.terms[index] for index in self._pooled]
        places = zip(self._kept, self.head.basis.places, strict=True)
        head = [(band, basis.places[i].start - own.start) for i, own in places for band in np.r_[basis.bands_of[i]]]
        offsets = np.cumsum([0, *(len(term.constraint) for term in pooled)])
        within = [
            (band, basis.places[index].start, len(term.constraint), offset)
            for index, term, offset in zip(self._pooled, pooled, offsets, strict=False)
            for band in np.r_[basis.bands_of[index]]
        ]
        bands, shifts = np.array(head).T
        return _Split(
            self.head.basis,
            bands,
            shifts.astype(np.uint32)[:, None],
            sum(len(np.r_[own]) for own in self.head.basis.bands_of[: self._narrow]),
            sum(size_of(term.margins) for term in self.head.terms[: self._narrow]),
            np.array(within),
            scipy.linalg.block_diag(*(term.constraint for term in pooled)),
            pooled[0].copies,
        )


@dataclass(frozen=True)
class _Split:
    """From the bands of a whole design to those of its head, and each row's level and values within that."""

    basis: BandedBasis
    """The head's."""
    bands: Indices
    shifts: kernels.Starts
    narrow_bands: int
    narrow_columns: int
    within: Indices
    """As `kernels.within_levels` reads it."""
    constraint: Matrix
    """Of one level."""
    levels: int

    @property
    def size(self) -> int:
        """Coefficients for each level."""
        return int(self.constraint.shape[1])

    def __call__(self, bands: Bands) -> tuple[Bands, Indices, Matrix]:
        head = Bands(bands.values[self.bands], bands.starts[self.bands] - self.shifts, bands.widths[self.bands])
        levels, values = kernels.within_levels(*bands, self.within, len(self.constraint))
        return head, levels, np.dot(values, self.constraint)


class _ArrowGram(Gram):
    def __init__(self, split: _Split) -> None:
        super().__init__(split.basis)
        self._split = split
        self.blocks = np.zeros((split.levels, split.size, split.size))
        self.dense = np.zeros((split.levels * split.size, split.narrow_columns + LANES - 1))
        self._entries: list[tuple[Vector, Indices, Indices]] = []

    def add(self, bands: Bands, weights: Vector) -> None:
        head, levels, within = self._split(bands)
        super().add(head, weights)
        self._add_levels(head, levels, within, weights[:, None] * within)

    def add_lagged(self, bands: Bands, weights: Vector, runs: Indices, own: Vector, lagged: Vector) -> None:
        head, levels, within = self._split(bands)
        super().add_lagged(head, weights, runs, own, lagged)
        sums = np.add.reduceat(weights[:, None] * within, runs[:-1])
        pulls = own[:, None] * sums
        pulls[1:] += lagged[1:, None] * sums[:-1]
        pulls[:-1] += lagged[1:, None] * sums[1:]
        self._add_levels(head, levels, within, weights[:, None] * pulls.repeat(np.diff(runs), axis=0))

    def _add_levels(self, head: Bands, levels: Indices, within: Matrix, weighted: Matrix) -> None:
        split = self._split
        values, starts = head.values[: split.narrow_bands], head.starts[: split.narrow_bands]
        kernels.add_by_level(values, starts, levels, within, weighted, self.blocks, self.dense)
        rows = (levels[:, None] * split.size + np.arange(split.size)).ravel()
        for values, starts, width in zip(*(each[split.narrow_bands :] for each in head), strict=True):
            columns = starts.astype(np.int64).repeat(split.size) - split.narrow_columns
            for lane in range(width):
                self._entries.append(((weighted * values[:, lane, None]).ravel(), rows, columns + lane))

    def __add__(self, other: Self) -> Self:
        self.blocks += other.blocks
        self.dense += other.dense
        if entries := self._entries + other._entries:
            self._entries = entries
            merged = self.sparse().tocoo()
            self._entries = [(merged.data, merged.row, merged.col)]
        return super().__add__(other)

    def sparse(self) -> Sparse:
        """The coupling with the wide terms' banded columns."""
        shape = len(self.dense), self._split.basis.size - self._split.narrow_columns
        if not self._entries:
            return scipy.sparse.csr_array(shape)
        values, rows, columns = map(np.concatenate, zip(*self._entries, strict=True))
        return scipy.sparse.csr_array((values, (rows, columns)), shape)


def _variances(
    split: _Split, banded: Banded, mixed: Matrix, blocks: tuple[Blocks, Blocks], coupling: Coupling, bands: Bands
) -> Vector:
    """x'Vₐx - 2 z'D⁻¹C Vₐx + z'Vz, for a row with x in the head and z in its level. `mixed` is VₐZ'."""
    head, levels, within = split(bands)
    shared = kernels.level_forms(head.values, head.starts, levels, within, blocks, coupling.arrays, mixed)
    return head.quadratic_forms(banded) + shared
