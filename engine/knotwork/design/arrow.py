"""A design whose largest pooled factor is set apart, so that its cross-products are a block arrow."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import scipy

from knotwork.design import kernels
from knotwork.design.bands import Banded, BandedBasis, Bands, Forms, size_of
from knotwork.design.design import Design, Gram, constraint_of
from knotwork.design.margins import Levels
from knotwork.design.term import INTERCEPT, Term
from knotwork.frames.series import Order
from knotwork.solver.arrow import STEP, ArrowFactor, ArrowInformation, ArrowInverse, ArrowRoot, Layout
from knotwork.solver.coupling import Blocks, Coupling
from knotwork.solver.dense import DenseInformation
from knotwork.solver.information import Factor, StoredFactor
from knotwork.solver.links import Band, narrowest
from knotwork.solver.objective import Sensitivity
from knotwork.support.errors import LimitError
from knotwork.support.parallel import CORES
from knotwork.support.records import Indices, Matrix, Sparse, Vector, require
from knotwork.support.simd import LANES
from knotwork.support.supervision import reserve

_WORTH_ELIMINATING = 150  # coefficients
_WIDEST_BAND = 100  # coefficients. Each costs as much time as the square of this.
_SPARSE = 8  # A term's coupling is sparse if a typical level's rows touch under one in so many of its columns,
_WIDE = 32  # and it has more than these.
_NOTHING = INTERCEPT.model_copy(update={"constraint": np.zeros((1, 0))})  # the head of a model with no other term


def design_for(terms: Sequence[Term], basis: BandedBasis, rows: int) -> Design:
    """An arrow, if some factor has levels enough."""
    pools: dict[tuple[int, ...], list[int]] = {}
    for index, term in enumerate(terms):
        if term.is_pooled and term.copies > 1:
            pools.setdefault(term.factors, []).append(index)
    pooled = max(pools.values(), key=lambda own: sum(terms[index].size for index in own), default=[])
    if sum(terms[index].size for index in pooled) <= _WORTH_ELIMINATING:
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
    require(len({term.factors for term in pooled}) == 1, "the arrow fits no factor")
    require(all(term.is_pooled and term.copies == len(information.roots) for term in pooled), "levels are missing")
    arrow = ArrowDesign(terms, design.basis, head, 0)
    require(all(map(np.array_equal, arrow.layout, information.inverse.layout)), "the arrow is laid out wrongly")
    return arrow


def levels_of(term: Term, columns: Sequence[Vector]) -> Indices:
    """Each training row's copy of a pooled term."""
    counts = [margin.count for margin in term.margins if isinstance(margin, Levels)]
    return np.ravel_multi_index([columns[index].astype(np.int64) for index in term.factors], counts)


class ArrowDesign(Design):
    def __init__(
        self, terms: Sequence[Term], basis: BandedBasis, head: Sequence[int], wide: int, ranks: Indices | None = None
    ) -> None:
        """`head` lists the terms that are not set apart, and the last `wide` of them have a sparse coupling.

        If series link the levels, `ranks` are their places along the band.
        """
        super().__init__(terms, basis)
        self._kept, self._ranks = head, ranks
        self._pooled = [index for index in range(len(terms)) if index not in head]
        self._head = Design([terms[index] for index in head] or [_NOTHING])
        self._narrow = len(self._head.terms) - wide

    @property
    def head(self) -> Design:
        return self._head

    @cached_property
    def layout(self) -> Layout:
        head, pooled = ([np.r_[self.places[index]] for index in own] for own in (self._kept, self._pooled))
        return Layout(
            np.concatenate([np.empty(0, np.int64), *head]),
            np.hstack([own.reshape(self._split.levels, -1) for own in pooled]),
        )

    @cached_property
    def new_gram(self) -> Callable[[], Gram]:
        split = self._split
        reserve("groups", 8 * (CORES + 3) * self.layout.levels.size * (split.narrow_columns + 4 * split.size + 20))
        return partial(ArrowGram, split)

    def for_series(self, columns: Sequence[Vector], order: Order) -> Design:
        """A series that passes from one level to another links the two. Links that no narrow band holds fill D in."""
        term, size = self.terms[self._pooled[0]], self._split.size
        levels = levels_of(term, columns)
        changes = np.setdiff1d(np.flatnonzero(np.diff(levels)) + 1, order.runs[:-1][np.isinf(order.gaps)], True)
        if not changes.size:
            return self
        ranks = narrowest(term.copies, before := levels[changes - 1], after := levels[changes])
        width = size * (np.abs(ranks[before] - ranks[after]).max() + 1)
        if width <= _WIDEST_BAND and np.isin(changes, order.runs).all():  # each time lies in one level
            reserve("linked groups", 80 * self.layout.levels.size * (width + self.head.size))
            return ArrowDesign(self.terms, self.basis, self._kept, 0, ranks)
        if self.basis.size > self.basis.most_dense:
            raise LimitError(
                f"Under AR(1) errors, levels of {term.label} that are neighbours in time are linked. Here they do not "
                f"follow one another in any order, so they count against the limit of {self.basis.most_dense:,} "
                f"coefficients, and the model has {self.basis.size:,}. If each level is a series of its own, name it "
                "as the group of series. Otherwise use fewer levels, or cluster in place of ar1."
            )
        return Design(self.terms, self.basis)

    def information(self, gram: Gram) -> ArrowInformation:
        assert isinstance(gram, ArrowGram)
        narrow, wide = self._constraints
        dense, sparse = gram.dense[:, : len(narrow)] @ narrow, gram.sparse() @ wide
        coupling = Coupling.of(dense.reshape(*self.layout.levels.shape, -1), sparse)
        links = (
            None if self._ranks is None else Band.of(self._ranks, *map(np.concatenate, zip(*gram.links, strict=True)))
        )
        return ArrowInformation(self.layout, DenseInformation(self.head.total(gram.head)), coupling, gram.blocks, links)

    def variances(self, factor: Factor | StoredFactor) -> Forms:
        inverse = factor.inverse if isinstance(factor, ArrowRoot) else factor
        assert isinstance(inverse, ArrowInverse)
        covariance = inverse.schur.covariance()
        mixed = np.ascontiguousarray(np.pad(self.head.expand(covariance).T, ((0, 0), (0, LANES - 1))))
        blocks = inverse.within, inverse.within + inverse.through_head
        return partial(_variances, self._split, self.head.banded(covariance), mixed, blocks, inverse.coupling)

    def leverages(self, sensitivity: Sensitivity) -> Forms:
        """GCV's V S V is how fast V rises as the penalty shrinks."""

        def variances(own: ArrowFactor) -> Forms:
            """An aliased column adds only a constant to the trace, and must add nothing to its gradient."""
            return self.variances(own.stored(sensitivity.aliased) if sensitivity.aliased.any() else own)

        factor = sensitivity.factor
        assert isinstance(factor, ArrowFactor)
        if sensitivity.uses_gcv:
            return partial(_rise, variances(factor), variances(factor.loosened))
        return variances(factor)

    @cached_property
    def _constraints(self) -> tuple[Matrix, Sparse]:
        """Z, for the narrow terms and for the wide."""
        return constraint_of(self.head.terms[: self._narrow]).toarray(), constraint_of(self.head.terms[self._narrow :])

    @cached_property
    def _split(self) -> "_Split":
        basis, pooled = self.basis, [self.terms[index] for index in self._pooled]
        table = np.zeros((len(self.terms), 4), np.int64)
        table[:, 0] = [place.start for place in basis.places]
        table[self._kept, 1] = [place.start for place in self.head.basis.places[: len(self._kept)]]
        table[self._pooled, 2] = counts = [len(term.constraint) for term in pooled]
        table[self._pooled, 3] = np.cumsum(counts) - counts
        return _Split(
            self.head.basis,
            table,
            sum(size_of(term.margins) for term in self.head.terms[: self._narrow]),
            scipy.linalg.block_diag(*(term.constraint for term in pooled)),
            pooled[0].copies,
        )


@dataclass(frozen=True)
class _Split:
    """From the bands of a whole design to those of its head, and each row's level and values within that."""

    basis: BandedBasis
    """The head's."""
    terms: Indices
    """For each, its first column in the whole and in the head; and, if it is set apart, how many columns it has for
    each level and where those go among a level's."""
    narrow_columns: int
    constraint: Matrix
    """Of one level."""
    levels: int

    @property
    def size(self) -> int:
        """Coefficients for each level."""
        return int(self.constraint.shape[1])

    def __call__(self, bands: Bands) -> tuple[Bands, Indices, Matrix]:
        """They may be those of only some terms. If none is set apart, every row has zeros in the first level."""
        first, in_head, count, offset = self.terms[self.terms[:, 0].searchsorted(bands.starts[:, 0], "right") - 1].T
        kept, apart = np.flatnonzero(count == 0), np.flatnonzero(count)
        kept = kept[in_head[kept].argsort(kind="stable")]
        shifts = (first - in_head)[kept, None].astype(np.uint32)
        head = Bands(bands.values[kept], bands.starts[kept] - shifts, bands.widths[kept])
        table = np.column_stack([apart, first[apart], count[apart], offset[apart]])
        levels, values = kernels.within_levels(*bands, table, len(self.constraint))
        return head, levels if apart.size else np.zeros_like(levels), np.dot(values, self.constraint)


class ArrowGram(Gram):
    def __init__(self, split: _Split) -> None:
        super().__init__(split.basis)
        self._split = split
        self.blocks = np.zeros((split.levels, split.size, split.size))
        self.dense = np.zeros((split.levels * split.size, split.narrow_columns + LANES - 1))
        self.links: list[tuple[Indices, Indices, Blocks]] = []
        """As `Band.of` takes them."""
        self._entries: list[tuple[Vector, Indices, Indices]] = []

    def add(self, bands: Bands, weights: Vector) -> None:
        head, levels, within = self._split(bands)
        super().add(head, weights)
        self._add_levels(head, levels, within, weights[:, None] * within)

    def add_lagged(self, bands: Bands, weights: Vector, runs: Indices, own: Vector, lagged: Vector) -> None:
        head, levels, within = self._split(bands)
        super().add_lagged(head, weights, runs, own, lagged)
        sums = np.add.reduceat(weights[:, None] * within, runs[:-1])
        level, times = levels[runs[:-1]], np.arange(len(sums))
        is_link = (level != np.roll(level, 1)) & (lagged != 0) & (times > 0)
        later, inner = np.flatnonzero(is_link), (lagged * ~is_link)[1:, None]
        pulls = own[:, None] * sums
        pulls[1:] += inner * sums[:-1]
        pulls[:-1] += inner * sums[1:]
        self._add_levels(head, levels, within, weights[:, None] * pulls.repeat(np.diff(runs), axis=0))
        products = lagged[later, None, None] * sums[later, :, None] * sums[later - 1, None]
        self.links.append((level[later], level[later - 1], products))
        for here, there in ((0, 1), (1, 0)) if later.size else ():  # a time's rows, with the level of its neighbour
            time = times.repeat(np.diff(runs)) + here
            rows = np.flatnonzero(np.isin(time, later))
            time, own_head = time[rows], Bands(head.values.take(rows, 1), head.starts.take(rows, 1), head.widths)
            pulls = (weights[rows] * lagged[time])[:, None] * sums[time - there]
            self._add_levels(own_head, level[time - there], np.zeros_like(pulls), pulls)

    def add_levels_of(self, parts: Sequence[Bands], weights: Mapping[tuple[int, int], Vector]) -> Sequence[Bands]:
        """For several predictors, with weights for pairs of them. Returns their heads, which are still to be added."""
        heads, levels, withins = zip(*map(self._split, parts), strict=True)
        level, weighted = np.max(levels, axis=0), np.zeros((len(parts), *withins[0].shape))
        for (j, k), own in weights.items():
            for left, right in {(j, k), (k, j)}:
                weighted[left] += own[:, None] * withins[right]
        for head, within, own in zip(heads, withins, weighted, strict=True):
            self._add_levels(head, level, within, own)
        return heads

    def _add_levels(self, head: Bands, levels: Indices, within: Matrix, weighted: Matrix) -> None:
        split = self._split
        narrow = np.count_nonzero(head.starts[:, 0] < split.narrow_columns)
        values, starts = head.values[:narrow], head.starts[:narrow]
        kernels.add_by_level(values, starts, levels, within, weighted, self.blocks, self.dense)
        rows = (levels[:, None] * split.size + np.arange(split.size)).ravel()
        for values, starts, width in zip(*(each[narrow:] for each in head), strict=True):
            columns = starts.astype(np.int64).repeat(split.size) - split.narrow_columns
            for lane in range(width):
                self._entries.append(((weighted * values[:, lane, None]).ravel(), rows, columns + lane))

    def __add__(self, other: Self) -> Self:
        self.blocks += other.blocks
        self.dense += other.dense
        self.links += other.links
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


def _rise(before: Forms, after: Forms, bands: Bands) -> Vector:
    return (after(bands) - before(bands)) / STEP


def _variances(
    split: _Split, banded: Banded, mixed: Matrix, blocks: tuple[Blocks, Blocks], coupling: Coupling, bands: Bands
) -> Vector:
    """x'Vₐx - 2 z'D⁻¹C Vₐx + z'Vz, for a row with x in the head and z in its level. `mixed` is VₐZ'."""
    head, levels, within = split(bands)
    shared = kernels.level_forms(head.values, head.starts, levels, within, blocks, coupling.arrays, mixed)
    return head.quadratic_forms(banded) + shared
