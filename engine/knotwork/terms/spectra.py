"""What detail the residuals hold that a smooth's basis cannot follow.

A small basis smooths fast ripples away and reports a low edf, so the residuals decide instead: binned along the
smooth's columns, and split by a cosine transform into the frequencies that larger bases could follow.
"""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy
from scipy.special import chdtrc

from knotwork.design.bands import Banded, BandedBasis
from knotwork.design.design import Design
from knotwork.design.margins import Spline
from knotwork.design.passes import Chunk, TrainingRows
from knotwork.design.term import Term
from knotwork.families.family import Family
from knotwork.frames.frame import Frame, thinned
from knotwork.support.records import Matrix, Vector
from knotwork.terms.knots import blended_quantiles, sorted_distinct
from knotwork.terms.thin_plate import ThinPlate

_BINS, _CELLS = 512, 4096  # of a curve, and of a surface
SAMPLE = 40 * _BINS  # rows
# How unlikely a pattern must be, by chance. A near miss costs little, so the nearest frequencies need less.
_SURPRISE_NEARBY, _SURPRISE_BEYOND = 1e-2, 1e-3
_MANY_ROWS = 20_000  # past these, a large basis costs more and a faint pattern matters less, so the evidence must grow


class Need(NamedTuple):
    k: tuple[int, ...]
    """The size that follows the finest pattern left in the residuals, and at least the present one."""
    p_value: float
    """Of there being no such pattern."""


def basis_needs(
    design: Design, family: Family, coefficients: Vector, rows: TrainingRows, terms: Sequence[Term], frame: Frame
) -> list[list[Need]]:
    """For each copy of each of these smooths."""
    sample = thinned(frame, SAMPLE, len(rows))
    grids = [
        [_bins(spline, sample, _side(len(t.splines), len(rows) / t.copies)) for spline in t.splines] for t in terms
    ]
    bins = BandedBasis([(*term.margins[: -len(grid)], *grid) for term, grid in zip(terms, grids, strict=True)])
    [sums] = rows.total(design.basis, partial(_binned_scores, bins, family, design.banded(coefficients)))
    needs, surprise = [], _SURPRISE_BEYOND * min(_MANY_ROWS / len(rows), 1)
    for term, grid, place in zip(terms, grids, bins.places, strict=True):
        own = sums[:, place].reshape(3, -1, *(each.size for each in grid))
        needs.append(list(map(partial(_need, term, _is_scattered(term, sample), surprise), *own)))
    return needs


def _is_scattered(term: Term, sample: Frame) -> bool:
    """Whether it is a surface whose rows seldom share a value, as the visits of one subject or site would."""
    counts = (len(sorted_distinct(sample.columns[spline.variable])) for spline in term.splines)
    return len(term.splines) > 1 and min(counts) > len(sample) / 2


def _side(columns: int, rows: float) -> int:
    """A surface's cells hold two rows or more on average, since empty ones blur its frequencies."""
    return _BINS if columns == 1 else max(round(min(_CELLS, rows / 2) ** (1 / columns)), 2)


def _bins(spline: Spline, sample: Frame, count: int) -> Spline:
    distinct = sorted_distinct(np.append(spline.wrap(sample.columns[spline.variable]), spline.breaks[[0, -1]]))
    edges = np.unique(blended_quantiles(distinct, count + 1)) if len(distinct) > count else None
    breaks = np.append(distinct, distinct[-1]) if edges is None else edges
    if spline.ends == "periodic":
        return Spline(variable=spline.variable, breaks=breaks, degree=0, ends="periodic")
    return Spline(variable=spline.variable, breaks=breaks, degree=0, asinh=spline.asinh)


def _binned_scores(bins: BandedBasis, family: Family, coefficients: Banded, chunks: Iterable[Chunk]) -> tuple[Matrix]:
    """Each bin's score, its information, and the sum of its rows' squared scores."""
    sums, binned = np.zeros((3, bins.size)), None
    for chunk in chunks:
        losses = family.losses(chunk.y, chunk.weights, chunk.bands.times(coefficients, chunk.offset), expected=True)
        binned = bins.bands(chunk.columns, len(chunk.y), binned)
        binned.add_binned(losses.score, losses.weight, sums)
    return (sums,)


def _need(
    term: Term, is_scattered: bool, surprise: float, scores: Matrix, information: Matrix, squares: Matrix
) -> Need:
    filled = information > 1e-30 * information.max()
    if not (filled.any() and 0 < squares.sum() < np.inf):
        return Need(term.k, 1)
    standardised = np.zeros(scores.shape)
    standardised[filled] = scores[filled] / np.sqrt(information[filled] * squares.sum() / information.sum())
    standardised = standardised[np.ix_(*map(np.unique, filled.nonzero()))]
    share, power = filled.sum() / standardised.size, scipy.fft.dctn(standardised, norm="ortho") ** 2
    # What is left even at the finest frequencies is noise that the family does not expect, not a curve.
    if filled.sum() >= 40:
        power /= max(power[tuple(slice(side // 2, None) for side in power.shape)].mean() / share, 1)
    reach = _reach(term)
    needed, chances = zip(*(_along(power, share, reach, axis, surprise) for axis in range(power.ndim)), strict=True)
    if is_scattered and needed == reach and (chance := _cells_agree(scores, squares)) < surprise:
        needed, chances = tuple(k * 3 // 2 for k in reach), (chance,)
    if len(term.k) == len(reach):
        wanted = np.minimum(needed, power.shape)
    else:  # one size for all directions
        wanted = np.minimum(
            [round(term.k[0] * np.divide(needed, reach).max() ** len(reach))], min(filled.sum(), ThinPlate.largest)
        )
    return Need(tuple(np.maximum(wanted, term.k).tolist()), min(min(chances) * len(chances), 1))


def _cells_agree(scores: Matrix, squares: Matrix) -> float:
    """A p-value for rows of one cell erring alike. Detail as fine as the cells has no frequency of its own.

    Each cell is measured by its own squares, so that uneven noise does not count, and the test errs on the safe side.
    """
    filled = squares > 0
    return float(chdtrc(filled.sum(), np.sum(scores[filled] ** 2 / squares[filled])))


def _reach(term: Term) -> tuple[int, ...]:
    """How many frequencies it follows along each column. An isotropic basis shares them out by the columns' ranges."""
    if len(term.k) == len(term.splines):
        return term.k
    ranges = np.array([np.ptp(spline.breaks) for spline in term.splines])
    shares = ranges / np.exp(np.log(ranges).mean())
    return tuple(max(round(share * term.k[0] ** (1 / len(shares))), 2) for share in shares)


def _along(power: Matrix, share: float, reach: Sequence[int], axis: int, surprise: float) -> tuple[int, float]:
    """The frequencies needed along one axis, and a p-value. Without a pattern, sums of `power` are chi-squared.

    Each test takes an octave of this axis, and of the others all that is no finer. `share` of the cells hold rows.
    """
    k, finest, chances = reach[axis], 0, []
    edges = [min(round(0.9 * k * 2 ** (step / 2)), power.shape[axis]) for step in range(14)]
    for low, high in zip(edges, edges[2:], strict=False):  # octaves that overlap by half
        if low < high:
            box = power[tuple(slice(low, high) if i == axis else slice(max(high, own)) for i, own in enumerate(reach))]
            chances.append(float(chdtrc(math.ceil(box.size * share), box.sum())))
            finest = high if chances[-1] < (_SURPRISE_NEARBY if len(chances) <= 2 else surprise) else finest
    return max(finest, k * 3 // 2) if finest else k, min(min(chances, default=1) * max(len(chances), 1), 1)
