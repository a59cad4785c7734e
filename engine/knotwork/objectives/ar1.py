"""Least squares whose errors follow an AR(1) process. Other families take it on their working residuals, as in `bam`.

Errors g steps apart have the correlation φ = rho^g. So (u[t] - φ u[t-1]) / √(1 - φ²) are independent, and the inverse
Q of the correlation matrix is tridiagonal. Where rows share a time, u is their weighted mean, and their differences
from it are independent, with a variance of their own.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import pairwise
from operator import add
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import scipy

from knotwork.design.bands import Banded
from knotwork.design.design import Design, Gram
from knotwork.families.family import Family
from knotwork.frames.frame import Frame
from knotwork.frames.series import Order
from knotwork.objectives.fixed_df import fixed_df_penalty
from knotwork.solver.information import StoredFactor
from knotwork.solver.objective import Objective, Quadratic, Sensitivity
from knotwork.support.parallel import kernel, shares, thread_map
from knotwork.support.records import Indices, Vector, read_only
from knotwork.support.supervision import check_in, reserve

_LEAST_WITHIN = 1e-4  # of the residuals' squares; copies of a row have none
_Values = TypeVar("_Values", Vector, Indices)
_CELLS = 2**20  # of a dense block


class _Precision(NamedTuple):
    """The errors' inverse correlation is P'TP + within × W, where P pools each time's rows and T is tridiagonal."""

    own: Vector
    lagged: Vector
    """T's diagonal, and the entries to the left of it."""
    within: float
    scores: Vector
    """The precision times the errors."""
    squares: float
    log_determinant: float


@dataclass(frozen=True)
class WorkingModel:
    """A fit linearised at `origin`. Its vectors are in the order of time."""

    design: Design
    order: Order
    columns: list[Vector]
    origin: Vector
    weights: Vector
    errors: Vector
    """On the link scale."""
    least_within: float

    @classmethod
    def of(cls, design: Design, family: Family, frame: Frame, order: Order, origin: Vector) -> Self:
        reserve("series", 8 * len(frame) * (12 + len(frame.columns)))
        columns = [read_only(order.sorted(x)) for x in frame.columns]
        weights, errors = map(order.sorted, working_errors(design, family, frame, origin))
        return cls(design, order, columns, origin, weights, errors, _LEAST_WITHIN * float(weights @ errors**2) + 1e-300)

    def moved_to(self, origin: Vector) -> Self:
        """The same working response and weights."""
        step = self.design.banded(origin - self.origin)
        [change], _ = self.design.basis.evaluate(self.columns, len(self.errors), [step])
        return replace(self, origin=origin, errors=self.errors - change)

    def dispersed(self, scale: float) -> Self:
        """With errors of so many times the variance."""
        return replace(self, weights=self.weights / scale, least_within=self.least_within / scale)

    @cached_property
    def residuals(self) -> Vector:
        """One for each time, of equal variance."""
        return self._pooled(self.weights * self.errors) / self._roots

    @property
    def means(self) -> Vector:
        """Of each time's errors."""
        return self.residuals / self._roots

    def misfit(self, rho: float) -> float:
        """Minus the log-likelihood of the residuals as they stand, up to a constant."""
        squares, log_determinant = _likelihood(self.order.gaps, rho, self.residuals)
        return (len(self.residuals) * math.log(squares + 1e-300) + log_determinant) / 2

    def objective(self, rho: float, estimates_scale: bool) -> "CorrelatedSquares":
        """One pass."""
        runs, shares_of_time, basis = self.order.runs, self._shares_of_time, self.design.basis
        design = self.design.for_series(self.columns, self.order)
        new_gram = design.new_gram
        own, lagged, within, scores, squares, log_determinant = self._precision(rho)

        def summed(part: slice) -> tuple[Gram, Banded]:
            gram, score, bands = new_gram(), basis.zeros(), None
            edges = runs.searchsorted(np.arange(runs[part.start], runs[part.stop], basis.chunk_rows))
            for first, stop in pairwise(np.union1d(edges, part.stop).tolist()):
                check_in()
                early = max(first - 1, 0)  # a chunk also holds the time before, and counts only its link to that
                chunk = slice(runs[early], runs[stop])
                count, is_own = chunk.stop - chunk.start, np.arange(chunk.start, chunk.stop) >= runs[first]
                used = bands if bands and bands.starts.shape[1] == count else None
                bands = basis.bands([x[chunk] for x in self.columns], count, used)
                diagonal = own[early:stop] * (np.arange(early, stop) >= first)
                local = runs[early : stop + 1] - chunk.start
                gram.add_lagged(bands, shares_of_time[chunk], local, diagonal, lagged[early:stop])
                bands.add_transposed(scores[chunk] * is_own, score)
                if within:
                    gram.add(bands, within * self.weights[chunk] * is_own)
            return gram, score

        grams, totals = zip(*thread_map(summed, shares(len(own), basis.chunk_rows)), strict=True)
        gram, score = reduce(add, grams), design.total(Banded(np.sum(totals, axis=0)))
        information, fixed = design.information(gram), fixed_df_penalty(design, gram.head, design.head)
        quadratic = Quadratic(self.origin, squares, score, information, float(self.weights.sum()), None, None, fixed)
        return CorrelatedSquares(quadratic, len(scores), estimates_scale, log_determinant)

    def leverages(self, rho: float, factor: StoredFactor) -> Vector:
        """diag(X V X'Q), in the rows' own order."""
        precision, rows, basis = self._precision(rho), len(self.errors), self.design.basis
        times, constraint = self._spread(np.arange(len(precision.own))), self.design.constraint
        reserve("leverages", 400 * rows * (1 + len(self.design.terms)))
        columns, pool = (
            basis.sparse(self.columns, rows),
            scipy.sparse.csr_array((self._shares_of_time, (times, np.arange(rows)))),
        )
        diagonals: list[Any] = [precision.lagged[1:], precision.own, precision.lagged[1:]]
        pulled, out = scipy.sparse.diags_array(diagonals, offsets=(-1, 0, 1)) @ pool @ columns, np.empty(rows)
        for own in np.array_split(np.arange(rows), rows * len(factor.dense) // _CELLS + 1):
            check_in()
            across = pulled[times[own]] * self._shares_of_time[own, None]
            across += columns[own] * (precision.within * self.weights[own, None])
            forms = factor.paired(columns[own] @ constraint, across @ constraint)
            out[own if self.order.rows is None else self.order.rows[own]] = forms
        return out

    def _precision(self, rho: float) -> _Precision:
        times, rows = len(self.residuals), len(self.errors)
        squares, log_determinant = _likelihood(self.order.gaps, rho, self.residuals)
        own, lagged, pulls = _tridiagonal(self.order.gaps, rho, self.residuals)
        if rows == times:
            return _Precision(own, lagged, 0.0, self._shares_of_time * pulls, squares, log_determinant)
        # P'(Q / between)P + (I - P'P) / within, where P pools
        apart = self.errors - self._spread(self.means)
        ties = max(float(self.weights @ apart**2), self.least_within)
        variance = (squares + ties) / rows
        between, within = times * variance / max(squares, 1e-300), (rows - times) * variance / ties
        scores = within * self.weights * apart + self._shares_of_time * self._spread(between * pulls)
        log_determinant -= times * math.log(between) + (rows - times) * math.log(within)
        return _Precision(between * own - within, between * lagged, within, scores, squares + ties, log_determinant)

    @cached_property
    def _shares_of_time(self) -> Vector:
        return self.weights / self._spread(self._roots)

    @cached_property
    def _roots(self) -> Vector:
        return np.sqrt(self._pooled(self.weights))

    def _pooled(self, values: Vector) -> Vector:
        return np.add.reduceat(values, self.order.runs[:-1]) if self.order.has_ties else values

    def _spread(self, values: _Values) -> _Values:
        return values.repeat(np.diff(self.order.runs)) if self.order.has_ties else values


@dataclass(frozen=True)
class CorrelatedSquares(Objective):
    """r'Qr, which one quadratic gives at any coefficients."""

    quadratic: Quadratic
    rows: int
    estimates_scale: bool
    log_determinant: float
    """Of the errors' correlation matrix."""

    @property
    def size(self) -> int:
        return self.rows

    @property
    def is_quadratic(self) -> bool:
        return True

    def fallback(self) -> Vector:
        return self.quadratic.origin

    def reach(self, step: Vector) -> float:
        return 0.0

    def scale_df(self, unpenalised: int) -> float | None:
        return max(self.rows - unpenalised, 1) if self.estimates_scale else None

    def at(self, coefficients: Vector, sensitivity: Sensitivity | None = None) -> Quadratic:
        own = self.quadratic
        score = own.score - own.information.times(coefficients - own.origin)
        return replace(own, origin=coefficients, value=own.value_at(coefficients), score=score)


def innovations(gaps: Vector, rho: float, residuals: Vector) -> Vector:
    """The residuals, made independent."""
    phi = _correlations(gaps, rho)
    return np.asarray((residuals - phi * np.roll(residuals, 1)) / np.sqrt(1 - phi * phi))


def working_errors(design: Design, family: Family, frame: Frame, coefficients: Vector) -> tuple[Vector, Vector]:
    """Each row's working weight and residual."""
    [eta], _ = design.basis.evaluate(frame.columns, len(frame), [design.banded(coefficients)])
    losses = family.losses(frame.y, frame.weights_or_ones, sum(frame.offsets, eta), expected=True)
    weights = np.maximum(losses.weight, 1e-200)
    return weights, losses.score / weights


@kernel
def _correlations(gaps: Vector, rho: float) -> Vector:
    """rho^gap. Most gaps equal the one before, and a power is slow."""
    out, gap, phi = np.empty(len(gaps)), np.inf, 0.0
    for t in range(len(gaps)):
        if gaps[t] != gap:
            gap, phi = gaps[t], rho ** gaps[t]
        out[t] = phi
    return out


@kernel
def _likelihood(gaps: Vector, rho: float, u: Vector) -> tuple[float, float]:
    """u'Qu, and -log|Q|."""
    squares, log_determinant, gap, phi, precision, logarithm = 0.0, 0.0, np.inf, 0.0, 1.0, 0.0
    for t in range(len(gaps)):
        if gaps[t] != gap:
            gap, phi = gaps[t], rho ** gaps[t]
            precision, logarithm = 1 / (1 - phi * phi), math.log1p(-phi * phi)
        squares, log_determinant = squares + precision * (u[t] - phi * u[t - 1]) ** 2, log_determinant + logarithm
    return squares, log_determinant


@kernel
def _tridiagonal(gaps: Vector, rho: float, u: Vector) -> tuple[Vector, Vector, Vector]:
    """Q's diagonal, the entries to the left of it, and Qu."""
    phis, own, lagged, product = _correlations(gaps, rho), np.zeros(len(u)), np.empty(len(u)), np.zeros(len(u))
    for t in range(len(u)):
        phi = phis[t]
        precision = 1 / (1 - phi * phi)
        pull = precision * (u[t] - phi * u[t - 1])
        own[t], lagged[t], product[t] = own[t] + precision, -phi * precision, product[t] + pull
        own[t - 1], product[t - 1] = own[t - 1] + phi * phi * precision, product[t - 1] - phi * pull
    return own, lagged, product
