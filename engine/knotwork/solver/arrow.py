"""Information as a block arrow, H = [[A, C'], [C, D]], in time and memory that are linear in one factor's levels.

No row holds two levels of a factor, so D has a small block for each. All other coefficients are the head, with the
dense A. Eliminating the levels leaves the head's covariance Vₐ = (A - C'D⁻¹C)⁻¹. With U = D⁻¹C,

    V = [[0, 0], [0, D⁻¹]] + [I, -U']' Vₐ [I, -U'].

Errors that are correlated in time can link neighbouring levels, and D is then a `Band`. Most of V is still that of an
arrow without links: the one with the same U and Vₐ, whose D⁻¹ has the same diagonal blocks. Only covariances between
two levels need the band itself.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
import scipy
from pydantic import Field, model_validator

from knotwork.solver.coupling import Blocks, Coupling, each_times, inverse_roots, transposed
from knotwork.solver.dense import DenseFactor, DenseInformation, DenseRoot
from knotwork.solver.information import StoredFactor
from knotwork.solver.links import Band, StoredBand
from knotwork.solver.penalties import PenaltyMatrix
from knotwork.support.errors import LimitError
from knotwork.support.parallel import shares, thread_map
from knotwork.support.records import (
    Indices,
    Mask,
    Matrix,
    Sparse,
    StoredIndices,
    StoredMatrix,
    StoredVector,
    Vector,
    require,
)
from knotwork.support.supervision import check_in, reserve

_MOST_FORMED = 10_000  # coefficients whose covariance may be one matrix
_NUDGE = 1e-7  # of the diagonal; an inverse that is nudged by less is too rough to tell a sign by
_WORTH_THREADS = 100  # rows of a product
STEP = 1e-5  # of a finite difference


class Layout(NamedTuple):
    """Where an arrow's coefficients are among the model's."""

    head: Indices
    """In the order of C's columns."""
    levels: Indices
    """A row for each level."""

    @property
    def size(self) -> int:
        return self.head.size + self.levels.size

    def split(self, vectors: Matrix) -> tuple[Matrix, Blocks]:
        """A vector, or each row of a matrix, as a column."""
        rows = np.atleast_2d(vectors)
        return rows[:, self.head].T, np.ascontiguousarray(rows.take(self.levels, axis=1).transpose(1, 2, 0))

    def joined(self, head: Matrix, levels: Blocks) -> Matrix:
        """The columns as rows."""
        out = np.empty((head.shape[1], self.size))
        out[:, self.head], out[:, self.levels] = head.T, levels.transpose(2, 0, 1)
        return out


@dataclass(frozen=True)
class ArrowInformation:
    layout: Layout
    head: DenseInformation
    coupling: Coupling
    blocks: Blocks
    links: Band | None = None
    """The rest of D."""
    _latest: list["ArrowFactor"] = field(default_factory=list, init=False, repr=False)

    def diagonal(self) -> Vector:
        return self.layout.joined(self.head.diagonal()[:, None], self.blocks.diagonal(0, 1, 2)[..., None]).ravel()

    def times(self, vectors: Matrix) -> Matrix:
        head, levels = self.layout.split(vectors)
        top = self.head.matrix @ head + self.coupling.transposed_times(levels)
        bottom = self.coupling.times(head) + each_times(self.blocks, levels)
        if self.links:
            bottom += self.links.times(levels)
        return self.layout.joined(top, bottom).reshape(vectors.shape)

    def without(self, aliased: Mask) -> "ArrowInformation":
        own = aliased[self.layout.head]
        return replace(self, head=self.head.without(own), coupling=self.coupling.without(own))

    def aliased(self, candidates: Mask) -> Mask:
        """The levels are penalised, so only the head has candidates."""
        own = np.flatnonzero(candidates[self.layout.head])
        own, aliased = own[self.layout.head[own].argsort()], np.zeros_like(candidates)
        if own.size:
            among = DenseInformation(self.head.matrix[np.ix_(own, own)])
            aliased[self.layout.head[own]] = among.aliased(np.ones(len(own), bool))
        return aliased

    @property
    def is_indefinite(self) -> bool:
        """Only least squares have links, and they are never asked."""
        nudges = _NUDGE * np.abs(self.blocks.diagonal(0, 1, 2)) + 1e-100
        roots, _, is_definite = inverse_roots(self.blocks, nudges, np.eye(nudges.shape[1]))
        nudged = self.head.matrix + np.diag(_NUDGE * np.abs(self.head.diagonal()))
        return not is_definite or DenseInformation(nudged - self.coupling.gram(roots)).is_indefinite

    def factor(self, penalty: PenaltyMatrix) -> "ArrowFactor":
        """The latest is kept, since the one that ends a search is asked for again."""
        if not (self._latest and self._latest[0].penalty.equals(penalty)):
            self._latest[:] = [ArrowFactor.of(replace(self), penalty)]  # a copy, so that no cycle delays freeing
        return self._latest[0]


class _SplitPenalty(NamedTuple):
    head: PenaltyMatrix
    head_rows: Indices
    root: Matrix
    """That of each level."""
    level_rows: Indices

    @classmethod
    def of(cls, penalty: PenaltyMatrix, layout: Layout) -> Self:
        if penalty.root is None:
            return cls(penalty.among(layout.head), layout.head, np.eye(layout.levels.shape[1]), layout.levels)
        (first, root), (second, _) = map(penalty.root.restricted, layout.levels[:2])
        level_rows = first + np.arange(len(layout.levels))[:, None] * (second - first)
        return cls(penalty.among(layout.head), penalty.root.restricted(layout.head)[0], root, level_rows)


@dataclass(frozen=True)
class ArrowInverse:
    """V, which is never formed."""

    layout: Layout
    coupling: Coupling
    roots: Blocks
    """R for each level, where D⁻¹ = R'R."""
    schur: DenseFactor | DenseRoot
    """Of A - C'D⁻¹C."""
    band: Band | None = field(default=None, kw_only=True)
    """D, if levels are linked. The coupling and the roots are then those of the arrow without links."""

    @property
    def dense(self) -> Indices:
        return self.layout.head

    @cached_property
    def within(self) -> Blocks:
        """D⁻¹: each level's covariance, were the head known."""
        return each_times(transposed(self.roots), self.roots)

    @cached_property
    def through_head(self) -> Blocks:
        """What not knowing the head adds to that: the diagonal blocks of U Vₐ U'."""
        return each_times(self.within, each_times(self.coupling.diagonal_blocks(self.schur.covariance()), self.within))

    def solve(self, vectors: Matrix) -> Matrix:
        head, levels = self.layout.split(vectors)
        head = self.schur.solve((head - self.coupling.transposed_times(each_times(self.within, levels))).T).T
        levels = each_times(self.within, levels - self.coupling.times(head)) + self._between(levels)
        return self.layout.joined(head, levels).reshape(vectors.shape)

    def covariance(self, own: Indices | None = None) -> Matrix:
        own = np.arange(self.layout.size) if own is None else own
        if len(own) > _MOST_FORMED:
            raise LimitError(
                f"This needs the covariance of {len(own):,} coefficients, and the limit is {_MOST_FORMED:,}."
            )
        places, width = self._places[own], len(self.layout.head)
        if (places < width).all():
            return self.schur.covariance(places)
        reserve("covariance", 24 * len(own) * (len(own) + width))
        units = scipy.sparse.csr_array((np.ones(len(own)), (np.arange(len(own)), own)), (len(own), self.layout.size))
        loadings = self._loadings(units)
        covariance, apart = loadings @ self.schur.covariance() @ loadings.T, np.flatnonzero(places >= width)
        chosen = places[apart] - width
        known_head = self.band.inverse_among(chosen) if self.band else self._within[chosen][:, chosen].toarray()
        covariance[np.ix_(apart, apart)] += known_head
        return np.asarray(covariance)

    def paired(self, left: Sparse, right: Sparse) -> Vector:
        """Linked levels count only within the band, which holds the neighbours in any series."""
        through = self._loadings(left) @ self.schur.covariance() * self._loadings(right)
        own, known_head = self.layout.levels.ravel(), self.band.inverse.sparse if self.band else self._within
        return np.asarray(through.sum(axis=1) + (left[:, own] @ known_head * right[:, own]).sum(axis=1))

    def traces_under(self, penalty: PenaltyMatrix, parts: Matrix) -> tuple[Vector, Matrix]:
        """As `Factor.traces`, for parts that are not negative and are the same for all levels.

        With P for a level's share of S, and K = U'PU + the head's share, tr(V S_j V S_k) is
        tr(D⁻¹P_j D⁻¹P_k) + 2 tr(P_j D⁻¹P_k U Vₐ U') + tr(Vₐ K_j Vₐ K_k).
        """
        split, covariance = _SplitPenalty.of(penalty, self.layout), self.schur.covariance()
        in_head, in_levels = parts[:, split.head_rows], parts[:, split.level_rows[0]]
        root = np.tile(split.root, (len(self.roots), 1, 1))
        halves = each_times(root, transposed(self.roots))
        within = each_times(halves, transposed(halves))
        through = each_times(each_times(root, self.through_head), transposed(root))
        sided = split.head.rooted(covariance)
        rooted = split.head.rooted(sided.T)
        first = in_head @ rooted.diagonal() + in_levels @ (within + through).sum(axis=0).diagonal()
        second = in_head @ (rooted * rooted) @ in_head.T
        second += in_levels @ (within * (within + 2 * through)).sum(axis=0) @ in_levels.T
        products: dict[int, Matrix] = {}
        for j in np.flatnonzero(in_levels.any(axis=1)).tolist():
            check_in()
            roots = np.sqrt(in_levels[j, acts := in_levels[j] > 0])[:, None] * halves[:, acts]
            products[j] = _product(self.coupling.gram(each_times(np.ascontiguousarray(roots), self.roots)), covariance)
            mixed = in_head @ np.einsum("ar,ar->r", split.head.rooted(products[j]), sided)
            second[j] += mixed
            second[:, j] += mixed
            for k, other in products.items():
                second[j, k] = second[k, j] = second[j, k] + np.einsum("ab,ba->", products[j], other)
        if self.band:
            own = np.flatnonzero(in_levels.any(axis=1))
            shares = (split.root.T * in_levels[own, None]) @ split.root
            second[np.ix_(own, own)] += self._traces_between(self.band, shares)
        return first, second

    def _traces_between(self, band: Band, shares: Blocks) -> Matrix:
        """What E, the part of D⁻¹ between levels, adds: tr(E P_j E P_k) + 2 tr(P_j E P_k U Vₐ U')."""
        pulls = each_times(self.within, self.coupling.dense)
        spread, about = np.tensordot(pulls, self.schur.covariance(), 1), np.empty_like(shares)
        for k, share in enumerate(shares):
            check_in()
            about[k] = (band.about(share) - np.einsum("gia,ab,gbj->gij", self.within, share, self.within)).sum(axis=0)
            about[k] += 2 * np.einsum("gia,gja->ij", self._between(np.einsum("ij,gja->gia", share, pulls)), spread)
        return np.asarray(np.tensordot(shares, about, ((1, 2), (1, 2))))

    def _between(self, levels: Blocks) -> Blocks:
        """E @ levels"""
        return self.band.solve(levels) - each_times(self.within, levels) if self.band else np.zeros(())

    def _loadings(self, rows: Sparse) -> Matrix:
        """rows @ [I, -U']'"""
        pulls = rows[:, self.layout.levels.ravel()] @ self._within
        return np.asarray(rows[:, self.layout.head].toarray() - self.coupling.combined(pulls))

    @cached_property
    def _within(self) -> Sparse:
        """As one matrix, level by level."""
        steps = np.arange(len(self.within) + 1)
        return scipy.sparse.bsr_array((self.within, steps[:-1], steps)).tocsr()

    @cached_property
    def _places(self) -> Indices:
        """Of each coefficient, in the head and then level by level."""
        places = np.empty(self.layout.size, np.int64)
        places[np.append(self.layout.head, self.layout.levels)] = np.arange(len(places))
        return places


@dataclass(frozen=True)
class ArrowFactor(ArrowInverse):
    schur: DenseFactor
    information: ArrowInformation
    penalty: PenaltyMatrix
    log_determinant: float
    _traces: list[tuple[Matrix, Vector, Matrix]] = field(default_factory=list, init=False, repr=False)

    @classmethod
    def of(cls, information: ArrowInformation, penalty: PenaltyMatrix) -> Self:
        layout, coupling = information.layout, information.coupling
        split = _SplitPenalty.of(penalty, layout)
        diagonals, band = penalty.diagonal[split.level_rows], None
        if information.links:
            band = information.links.plus(
                information.blocks + np.einsum("ri,gr,rj->gij", split.root, diagonals, split.root)
            )
            (roots, coupling, explained), log_determinant = band.unlinked(coupling), band.log_determinant
        else:
            roots, log_determinant, _ = inverse_roots(information.blocks, diagonals, split.root)
            explained = coupling.gram(roots)
        schur = DenseInformation(information.head.matrix - explained).factor(split.head)
        log_determinant += schur.log_determinant
        return cls(layout, coupling, roots, schur, information, penalty, log_determinant, band=band)

    @cached_property
    def edf(self) -> Vector:
        split = _SplitPenalty.of(self.penalty, self.layout)
        blocks = (self.within + self.through_head).reshape(-1, split.root.shape[1])
        rooted = np.dot(blocks, split.root.T).reshape(*self.layout.levels.shape, -1)
        shrinkage = np.einsum("gir,gr,ri->gi", rooted, self.penalty.diagonal[split.level_rows], split.root)
        return self.layout.joined(self.schur.edf[:, None], 1 - shrinkage[..., None]).ravel()

    @property
    def is_well_conditioned(self) -> bool:
        return bool((self.schur.lower.diagonal() ** 2 > 1e-6 * self.information.head.diagonal()).all())

    def traces(self, parts: Matrix) -> tuple[Vector, Matrix]:
        if not (self._traces and np.array_equal(self._traces[0][0], parts)):
            self._traces[:] = [(parts, *self.traces_under(self.penalty, parts))]
        return self._traces[0][1:]

    def frequentist_traces(self, parts: Matrix) -> tuple[Vector, Matrix]:
        """F is how fast V falls as the information grows, which is as if the penalty shrank."""
        first, second = self.traces(parts)
        later_first, later_second = self.loosened.traces(parts / (1 + STEP))
        return (first - later_first) / STEP, (second - later_second) / (2 * STEP)

    @cached_property
    def loosened(self) -> "ArrowFactor":
        """Under a penalty that is smaller by a share of `STEP`."""
        return ArrowFactor.of(self.information, replace(self.penalty, diagonal=self.penalty.diagonal / (1 + STEP)))

    def stored(self, aliased: Mask, root: Matrix | None = None) -> "ArrowRoot":
        (count, _, narrow), coupling = self.coupling.dense.shape, self.coupling
        return ArrowRoot(
            head=self.layout.head,
            levels=self.layout.levels[:2].ravel(),
            schur=self.schur.stored(aliased[self.layout.head], root),
            roots=self.roots.reshape(count, -1),
            narrow=narrow,
            coupling=coupling.dense.ravel(),
            pointers=coupling.pointers if coupling.values.size else np.empty(0, np.int64),
            columns=coupling.columns,
            values=coupling.values,
            band=StoredBand(ranks=self.band.ranks, entries=self.band.entries) if self.band else None,
        )


class ArrowRoot(StoredFactor):
    kind: Literal["arrow"] = "arrow"
    head: StoredIndices
    levels: StoredIndices
    """The coefficients of the first level and then the second. The others follow at the same spacing."""
    schur: DenseRoot
    roots: StoredMatrix
    """A row for each level."""
    narrow: Annotated[int, Field(ge=0)]
    coupling: StoredVector
    """The rows of C's dense part, each of `narrow` columns."""
    pointers: StoredIndices
    columns: StoredIndices
    values: StoredVector
    """These three are as in `Coupling`, or all empty."""
    band: StoredBand | None = None

    @model_validator(mode="after")
    def _sizes_agree(self) -> Self:
        count, size, columns = len(self.roots), len(self.levels) // 2, self.columns
        require(count > 1 and size and len(self.levels) == 2 * size, "needs levels")
        require(self.roots.shape[1] == size**2, "needs a root for each level")
        require(self.narrow <= len(self.head) == self.schur.size, "the head has the wrong size")
        require(len(self.coupling) == count * size * self.narrow, "the coupling has the wrong size")
        require(len(self.pointers) == (count * size + 1) * bool(len(columns)), "needs a pointer for each row")
        ordered = not self.pointers[:1].any() and (self.pointers[:-1] <= self.pointers[1:]).all()
        require(ordered and self.pointers.max(initial=0) == len(columns) == len(self.values), "pointers are astray")
        require(((self.narrow <= columns) & (columns < len(self.head))).all(), "columns are out of range")
        if band := self.band:
            rows, width = band.entries.shape
            is_whole = len(band.ranks) == count and size <= width <= rows == count * size
            require(is_whole and self.narrow == len(self.head), "the band has the wrong size")
        return self

    @property
    def size(self) -> int:
        return len(self.head) + len(self.roots) * (len(self.levels) // 2)

    @property
    def dense(self) -> Indices:
        return self.head

    @cached_property
    def inverse(self) -> ArrowInverse:
        (first, second), count = np.split(self.levels, 2), len(self.roots)
        layout = Layout(self.head, first + np.arange(count)[:, None] * (second - first))
        pointers = self.pointers if self.pointers.size else np.zeros(layout.levels.size + 1, np.int64)
        dense = self.coupling.reshape(count, len(first), self.narrow)
        coupling = Coupling(dense, pointers, self.columns, self.values, len(self.head))
        band = Band(self.band.ranks, self.band.entries) if self.band else None
        return ArrowInverse(layout, coupling, self.roots.reshape(count, len(first), -1), self.schur, band=band)

    def solve(self, vectors: Matrix) -> Matrix:
        return self.inverse.solve(vectors)

    def covariance(self, own: Indices | None = None) -> Matrix:
        return self.inverse.covariance(own)

    def paired(self, left: Sparse, right: Sparse) -> Vector:
        return self.inverse.paired(left, right)


def _product(left: Matrix, right: Matrix) -> Matrix:
    """On every core, since a second factor makes the head large."""
    out = np.empty((len(left), right.shape[1]))
    thread_map(lambda rows: np.matmul(left[rows], right, out=out[rows]), shares(len(left), _WORTH_THREADS))
    return out
