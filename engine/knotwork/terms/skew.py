"""Choosing the axis on which a smooth's roughness is measured.

Where a column's values crowd together a curve often changes fastest, and one smoothness cannot then suit both the
crowd and the tail. On an asinh axis it can. Each axis is judged by the restricted likelihood of the partial residuals.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from knotwork.design.axes import Asinh, along, back_from
from knotwork.design.bands import Banded, BandedBasis
from knotwork.design.design import Design
from knotwork.design.margins import Levels, Spline
from knotwork.design.passes import Chunk, TrainingRows
from knotwork.design.term import Term
from knotwork.families.family import Family
from knotwork.frames.frame import Frame
from knotwork.support.records import Indices, Vector, read_only
from knotwork.terms.cubic import curve_modes
from knotwork.terms.knots import blended_quantiles, sorted_distinct

_CROWDED = 0.03  # of the range, holding a tenth of the distinct values
_CLEAR_GAIN = 10  # in twice the log-likelihood
_BINS, _FEWEST_BINS = 256, 8
_MOST_SLICES = 12
_KNOTS = 20, 60
_ROUGHNESSES = np.geomspace(1e-3, 1e30, 150)[:, None]  # the largest s² over each λ that is tried


class _Means(NamedTuple):
    """Of the partial residuals, in bins along x."""

    x: Vector
    y: Vector
    weights: Vector


@dataclass(frozen=True)
class PartialResiduals:
    design: Design
    family: Family
    coefficients: Vector
    frame: Frame
    rows: TrainingRows
    """The frame's, in its order, as the family sees them."""

    def better_axes(self, index: int, wanted: Sequence[int]) -> tuple[Asinh | None, ...]:
        """For each spline of this term, which needs so many knots. Empty if its present axes will do."""
        term, axes = self.design.terms[index], []
        for spline, k, present in zip(term.splines, wanted, term.k, strict=True):
            is_open = spline.asinh is None and spline.ends != "periodic"
            axes.append(self._best_axis(index, spline, k, k > present) if is_open else spline.asinh)
        return () if axes == [spline.asinh for spline in term.splines] else tuple(axes)

    def _best_axis(self, index: int, spline: Spline, k: int, misses: bool) -> Asinh | None:
        distinct = sorted_distinct(np.append(self.frame.columns[spline.variable], spline.breaks[[0, -1]]))
        if not (candidates := list(map(_rounded, _candidates(distinct, misses)))):
            return None
        finest, knots = min(candidates, key=lambda axis: axis[1]), int(np.clip(2 * k, *_KNOTS))
        if len(distinct) > _BINS:  # enough for the crowd and for the tail
            on_axis = back_from(finest, blended_quantiles(along(finest, distinct), _BINS - _BINS // 8))
            distinct = np.union1d(on_axis[1:-1], np.linspace(distinct[0], distinct[-1], _BINS // 8)[:-1])
        slices = list(self._slices(index, spline, distinct))
        own, *others = (sum(_misfit(means, axis, knots) for means in slices) for axis in (None, *candidates))
        best = int(np.argmin(others))
        return candidates[best] if others[best] < own - _CLEAR_GAIN else None

    def _slices(self, index: int, spline: Spline, edges: Vector) -> Iterator[_Means]:
        """The curves along one spline of a term, in its fullest slices and in bins with these lower edges."""
        term, columns, (scores, weights) = self.design.terms[index], self.frame.columns, self._scores_and_weights
        sums = scores + weights * self._fit(index)
        if term.multiplier is not None:
            by = columns[term.multiplier] / np.abs(columns[term.multiplier]).max()
            sums, weights = sums * by, weights * by**2
        x, slices = columns[spline.variable], _slice_of_each_row(term, spline, columns)
        bins = edges.searchsorted(x, "right")
        for each in np.argsort(-np.bincount(slices), kind="stable")[:_MOST_SLICES]:
            weight, moment, total = (np.bincount(bins, own * (slices == each)) for own in (weights, weights * x, sums))
            if (filled := weight > 1e-12 * weight.max()).sum() >= _FEWEST_BINS:
                yield _Means(moment[filled] / weight[filled], total[filled] / weight[filled], weight[filled])

    @cached_property
    def _scores_and_weights(self) -> tuple[Vector, Vector]:
        task = partial(_listed_losses, self.family, self.design.banded(self.coefficients))
        scores, weights = map(np.concatenate, self.rows.total(self.design.basis, task))
        return scores / weights.max(), weights / weights.max()

    def _fit(self, index: int) -> Vector:
        alone, own = Design([self.design.terms[index]]), self.coefficients[self.design.places[index]]
        return alone.basis.evaluate(self.frame.columns, len(self.frame), [alone.banded(own)])[0][0]


def _listed_losses(family: Family, coefficients: Banded, chunks: Iterable[Chunk]) -> tuple[list[Vector], list[Vector]]:
    """Scores and weights, in lists, which add up by joining."""
    found = [family.losses(c.y, c.weights, c.bands.times(coefficients, c.offset), expected=True) for c in chunks]
    return [losses.score for losses in found], [losses.weight for losses in found]


def line_in(term: Term) -> Vector:
    """The coefficients at which a curve on an asinh axis meets a line in x at its knots, up to a constant."""
    spline = term.splines[-1]
    knots = spline.breaks[(len(spline.breaks) - term.k[0]) // 2 :][: term.k[0]]  # not those that join it to its trend
    x = read_only(back_from(spline.asinh, knots))
    columns = BandedBasis([[spline]]).dense([x] * (spline.variable + 1), len(x)) @ term.constraint
    return np.asarray(np.linalg.lstsq(columns - columns.mean(axis=0), (x - x.mean()) / np.ptp(x))[0])


def _slice_of_each_row(term: Term, spline: Spline, columns: Sequence[Vector]) -> Indices:
    """A slice is a level of `by`, and a third of the rows by each other column of a surface."""
    slices = np.zeros(len(columns[0]), np.intp)
    for margin in term.margins:
        x = columns[margin.variables[0]]
        if isinstance(margin, Levels):
            slices = slices * margin.count + x.astype(np.intp)
        elif isinstance(margin, Spline) and margin is not spline:
            slices = slices * 3 + np.quantile(margin.wrap(x), [1 / 3, 2 / 3]).searchsorted(margin.wrap(x))
    return slices


def _candidates(x: Vector, misses: bool) -> Iterator[Asinh]:
    """Centres and widths, which are values and gaps of the distinct x, and so move with its origin and unit.

    Values that do not crowd are tried only if the basis misses something, and even steps, as of a series, never.
    """
    tenth, span = max(len(x) // 10, 1), x[-1] - x[0]
    gaps = x[tenth:] - x[:-tenth]
    if len(x) < _FEWEST_BINS or not (gaps.min() < _CROWDED * span or (misses and gaps.max() > 1.1 * gaps.min())):
        return
    middle = x[len(x) // 2]
    edge, outward = (x[0], -1) if middle - x[0] < 2 * (x[-1] - middle) else (x[-1], 1)
    for distance in _distances(x, edge):  # all but log(|x - edge| + distance)
        yield float(edge + outward * distance), distance / 8
    if min(middle - x[0], x[-1] - middle) > 4 * (x[3 * len(x) // 4] - x[len(x) // 4]):  # both tails are long
        centre = float(x[gaps.argmin() + tenth // 2])
        yield from ((centre, distance) for distance in _distances(x, centre)[-3:])


def _rounded(axis: Asinh) -> Asinh:
    """To six digits of the width, for whoever reads the returned formula."""
    digits = 5 - math.floor(math.log10(axis[1]))
    return round(axis[0], digits), round(axis[1], digits)


def _distances(x: Vector, origin: float) -> list[float]:
    """From the nearest value's up to the median's."""
    distances = np.sort(np.abs(x - origin))[np.unique(np.geomspace(1, len(x) // 2, 7).round().astype(int))]
    return [distance for distance in distances.tolist() if distance > 1e-100 * (x[-1] - x[0])]


def _misfit(means: _Means, axis: Asinh | None, knots: int) -> float:
    """Minus twice the restricted log-likelihood of a smooth on this axis, at its best smoothness and scale.

    With r the residuals from a line and Z = U diag(s) V' the curves of unit roughness that are orthogonal to lines,
    it is (n - 2) log(r'r - Σ (U'r)² s² / (s² + λ)) + Σ log(1 + s² / λ).
    """
    x, roots = read_only(along(axis, means.x)), np.sqrt(means.weights)
    spline = Spline(variable=0, breaks=np.unique(blended_quantiles(x, min(knots, len(x)))), ends="straight")
    modes, roughness = curve_modes(spline)
    columns = roots[:, None] * (BandedBasis([[spline]]).dense([x], len(x)) @ modes)
    line = lapack.dorgqr(*lapack.dgeqrf(columns[:, :2])[:2])[0]
    rest = np.column_stack([roots * means.y, columns[:, 2:]])
    rest = rest - line @ (line.T @ rest)
    residuals, curves = rest[:, 0], rest[:, 1:] / np.sqrt(roughness[2:])
    if not np.isfinite(curves).all() or not 0 < (total := residuals @ residuals) < np.inf:
        return np.inf
    directions, sizes, _ = np.linalg.svd(curves, full_matrices=False)
    ratios = (sizes / sizes[0]) ** 2 * _ROUGHNESSES
    squares = np.maximum(total - ratios / (1 + ratios) @ (residuals @ directions) ** 2, 1e-12 * total)
    return float(np.min((len(x) - 2) * np.log(squares) + np.log1p(ratios).sum(axis=1)))
