"""Growing the basis of each `s(x)` that was given no k, until it no longer limits the fit.

A small basis smooths fast ripples away and reports a low edf, so the residuals decide instead: binned
along x, and split by a cosine transform into the frequencies that larger bases could follow. Growing
without such evidence would cost accuracy on gentle curves, as well as time.
"""

from collections.abc import Iterable
from functools import partial
from typing import Literal

import numpy as np
import scipy
from scipy.special import chdtrc

from knotwork.additive.design.bands import Bands, Design, padded, size_of
from knotwork.additive.design.margins import Margin, Spline
from knotwork.additive.design.terms import Layout
from knotwork.additive.learning.knots import blended_quantiles, even_quantiles, sorted_distinct
from knotwork.additive.solving.problem import Estimate, Problem
from knotwork.additive.solving.rows import Chunk, Rows, thinned
from knotwork.additive.training import Training
from knotwork.bases import Smooth
from knotwork.families import Family
from knotwork.formula.terms import Component
from knotwork.frame import Frame
from knotwork.records import Matrix, Vector

_LARGEST_K = 320
_BINS = 512
# How unlikely a pattern must be, by chance. A near miss costs little, so the nearest frequencies need less.
_SURPRISE_NEARBY, _SURPRISE_BEYOND = 1e-2, 1e-3


def outgrown(training: Training, problem: Problem, estimate: Estimate) -> dict[Component, Smooth]:
    """New options for the smooths that need a larger basis."""
    first = len(training.parametric.terms)
    candidates = [
        (part, part.basis, term)
        for part, term in zip(training.smooths, problem.layout.terms[first:], strict=True)
        if isinstance(part.basis, Smooth) and part.basis.k is None and part.basis.df is None
    ]
    if not candidates:
        return {}
    family, blocks = estimate.dispersion.family, [term.margins for _, _, term in candidates]
    spectra = residual_spectra(problem.layout, family, estimate.coefficients, problem.rows, blocks, training.frame)
    # No more coefficients than the limit allows, or than half the rows.
    room = min(training.run.limits.coefficients, len(problem.rows) // 2) - problem.layout.design.size
    larger = {}
    for (part, basis, term), spectrum in zip(candidates, spectra, strict=True):
        spline, k = term.margins[-1], size_of(term.margins[-1:]) - 2
        if (wanted := max(size_needed(own, k)[0] for own in spectrum)) > k:
            distinct = sorted_distinct(training.frame.columns[spline.variables[0]])
            if (wanted := min(wanted, _LARGEST_K, k + room // term.copies, len(distinct))) > k:
                placement = "blended" if not basis.period and _starves_a_tail(distinct, wanted) else basis.placement
                larger[part] = basis.model_copy(update={"k": wanted, "placement": placement})
                room -= (wanted - k) * term.copies
    return larger


def _starves_a_tail(distinct: Vector, k: int) -> bool:
    """Whether quantile knots would leave a stretch far longer than the rest, however many there were."""
    return len(distinct) > 3 * k and np.diff(even_quantiles(distinct, k)).max() > 6 * np.ptp(distinct) / k


def size_needed(spectrum: Vector, k: int) -> tuple[int, float]:
    """The k that follows the finest pattern left in the residuals, and the p-value of there being none."""
    edges = np.round(0.9 * k * np.sqrt(2) ** np.arange(14)).astype(int)
    low, high = edges[:-2], np.minimum(edges[2:], len(spectrum))  # octaves that overlap by half
    low, high = low[low < high], high[low < high]
    power = np.append(0, np.cumsum(spectrum**2))
    chances = chdtrc(high - low, power[high] - power[low])
    finest = int(high[chances < np.where(np.arange(len(high)) < 2, _SURPRISE_NEARBY, _SURPRISE_BEYOND)].max(initial=0))
    needed = max(finest, k * 3 // 2) if finest else k
    return needed, min(float(chances.min(initial=1)) * max(len(chances), 1), 1.0)


def residual_spectra(
    layout: Layout, family: Family, coefficients: Vector, rows: Rows, blocks: list[tuple[Margin, ...]], frame: Frame
) -> list[list[Vector]]:
    """Along each block's last margin, for each of its copies. Without a pattern, the values are standard normal."""
    sample = thinned(frame, 40 * _BINS, len(rows))
    bins = Design([(*margins[:-1], _bins(margins[-1], sample)) for margins in blocks])
    task = partial(_binned_scores, bins, family, padded(layout.expand(coefficients)))
    [sums] = rows.total(layout.design, task)
    return [
        [_spectrum(*own) for own in sums[:, place].reshape(3, size_of(margins[:-1]), -1).swapaxes(0, 1)]
        for margins, place in zip(blocks, bins.places, strict=True)
    ]


def _bins(spline: Margin, sample: Frame) -> Spline:
    assert isinstance(spline, Spline)
    distinct = sorted_distinct(np.append(spline.wrap(sample.columns[spline.variable]), spline.breaks[[0, -1]]))
    edges = np.unique(blended_quantiles(distinct, _BINS)) if len(distinct) > _BINS else distinct
    breaks = np.append(edges, edges[-1])
    ends: Literal["periodic", "continued"] = "periodic" if spline.ends == "periodic" else "continued"
    return Spline(variable=spline.variable, breaks=breaks, degree=0, ends=ends)


def _binned_scores(bins: Design, family: Family, coefficients: Vector, chunks: Iterable[Chunk]) -> tuple[Matrix]:
    sums = np.zeros((3, len(bins.zeros())))
    for bands, y, weights, offset, columns in chunks:
        losses = family.losses(y, weights, bands.times(coefficients, offset), expected=True)
        binned = bins.bands(columns, len(y))
        squared = Bands(binned.values**2, binned.starts, binned.widths)
        binned.add_transposed(losses.score, sums[0])
        squared.add_transposed(losses.weight, sums[1])
        squared.add_transposed(losses.score**2, sums[2])
    return (sums,)


def _spectrum(scores: Vector, information: Vector, squares: Vector) -> Vector:
    filled = information > 1e-30 * information.max()
    if not (filled.any() and 0 < squares.sum() < np.inf):
        return np.zeros(filled.sum())
    standardised = scores[filled] / np.sqrt(information[filled] * squares.sum() / information.sum())
    spectrum: Vector = scipy.fft.dct(standardised, norm="ortho")
    # What is left even at the finest frequencies is noise that the family does not expect, not a curve.
    noise = np.mean(spectrum[len(spectrum) // 2 :] ** 2) if len(spectrum) >= 40 else 1
    return spectrum / max(float(np.sqrt(noise)), 1)
