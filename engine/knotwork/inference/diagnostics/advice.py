"""A plain sentence for each fault that needs action.

A fault must be both large enough to matter and too clear for chance, so that a good model hears nothing.
"""

from collections.abc import Iterator
from itertools import chain, compress

import numpy as np
from scipy.special import betaincc, chdtrc, fdtrc, log_ndtr, ndtr, ndtri

from knotwork.frames.variables import Variable
from knotwork.inference.diagnostics.remedies import for_shape, for_spread, in_a_gam
from knotwork.inference.residuals import RowValues
from knotwork.inference.results import Diagnostics
from knotwork.inference.survival import not_proportional
from knotwork.support.records import Indices, Vector

_SURPRISE = 1e-3
_MOST_LEVELS = 5
_Advice = Iterator[tuple[str, str]]
"""Codes and sentences."""


def advise(found: Diagnostics, rows: RowValues, sample: RowValues) -> _Advice:
    if rows.model.doubts:  # the residuals of such a fit mean little
        return
    is_independent = rows.model.metrics.rho is None  # correlated noise looks like a pattern, and is allowed for
    for basis in found.bases:
        if basis.suggested_k and is_independent:
            k = basis.suggested_k[0] if len(basis.k) == 1 else list(basis.suggested_k)
            yield "basis_too_small", f"The residuals hold detail too fine for {basis.term} to follow. Give it k={k}."
    if tangled := [each.term for each in found.concurvity if (each.observed or 0) > 0.9]:
        yield (
            "concurvity",
            f"Other terms can reproduce over 90% of {', '.join(tangled[:10])}, so the separate effects are poorly "
            "determined, though predictions are not harmed. Drop one of the columns that say the same thing.",
        )
    yield from not_proportional(found, rows.model)
    defined = np.flatnonzero(np.isfinite(sample.residuals))
    sample = sample if len(defined) == len(sample.frame) else sample.take(defined)
    if len(defined) < 10 or not sample.residuals.std() > 0:
        return
    # Each of these faults also shows as the ones after it, so only the first is told.
    strays = _outliers(rows)
    faults = chain(
        _pattern(sample, found) if is_independent else (),
        _overdispersion(sample, found),
        _distribution(sample, len(strays)),
    )
    if first := next(faults, None):
        yield first
    elif strays and not any(getattr(rows.model.spec, field, None) for field in ("robust", "quantiles")):
        subject = f"Rows {', '.join(map(str, strays))} lie" if strays[1:] else f"Row {strays[0]} lies"
        yield "outliers", f"{subject} too far from the fit for chance. Check the data there."
    if is_independent and not (rows.model.metrics.clusters or rows.model.spec.is_survival):  # those come sorted
        yield from _autocorrelation(rows, found)


def _is_yes_or_no(rows: RowValues) -> bool:
    """Weights then pool equal answers, whose agreement is no fault of the model."""
    is_an_event = rows.model.estimator.family.has_classes or rows.model.spec.is_survival
    return is_an_event or bool(((rows.frame.y == 0) | (rows.frame.y == 1)).all())


def equal_bins(values: Vector, count: int, like: Vector) -> Indices:
    """Bins that hold about equal numbers of `like`, numbered in order. Some may be empty."""
    return np.searchsorted(np.quantile(like, np.arange(1, count) / count, method="higher"), values, side="right")


def _between_bins(values: Vector, along: Vector, count: int) -> tuple[Vector, float, float]:
    """The bins' means, the share of the variance that they explain, and its p-value."""
    bins = np.unique(equal_bins(along, count, along), return_inverse=True)[1]
    sizes = np.bincount(bins)
    means = np.bincount(bins, values) / sizes
    share = sizes @ (means - values.mean()) ** 2 / (len(values) * values.var())
    between, within = len(sizes) - 1, len(values) - len(sizes)
    return means, share, fdtrc(between, within, share / (1 - share) * within / between) if between else 1.0


def _pattern(sample: RowValues, found: Diagnostics) -> _Advice:
    residuals = sample.residuals
    # Skewed residuals of changing spread have drifting medians under a sound mean, so Pearson's must agree.
    kinds = (residuals, np.nan_to_num(sample.standardised))
    named = {v.name: x for v, x in zip(sample.model.variables, sample.frame.columns, strict=True) if not v.levels}
    count, strengths = int(np.clip(len(residuals) // 20, 3, 20)), {}
    for name, along in [*named.items(), (None, sample.eta)]:
        shares, chances = zip(*(_between_bins(each, along, count)[1:] for each in kinds), strict=True)
        if max(chances) * (len(named) + 1) < _SURPRISE and shares[0] > 0.02:
            strengths[name] = shares[0] * (0.5 if name is None else 1)  # a column is the more useful lead
    if strengths and not any(basis.suggested_k for basis in found.bases):
        name = max(strengths, key=lambda name: strengths[name])
        is_an_amount = sample.model.estimator.family.outcome == "continuous"
        otherwise = in_a_gam(sample, "an interaction") + ", or a transform of the response" * is_an_amount
        remedy = otherwise if name is None else "a more flexible fit in it"
        place = "the fitted values" if name is None else repr(name)
        yield (
            "pattern",
            f"The residuals rise and fall with {place}, so the model misses part of the shape. Try {remedy}.",
        )


def _overdispersion(sample: RowValues, found: Diagnostics) -> _Advice:
    remedy, residuals = sample.model.estimator.family.if_overdispersed, sample.residuals
    if remedy is None or not sample.has_distribution or _is_yes_or_no(sample):
        return
    ratio = found.dispersion or 0
    if ratio > 1.2 and chdtrc(len(residuals), residuals @ residuals) < _SURPRISE:
        yield (
            "overdispersed",
            f"The response varies {ratio:.1f} times as much as this family allows, so intervals are too narrow. "
            f"Use {remedy}.",
        )


def _distribution(sample: RowValues, outliers: int) -> _Advice:
    residuals, count = sample.residuals, len(sample.frame)
    # Quantiles assume no distribution, and a yes or no can have only one.
    if sample.model.spec.probabilities or _is_yes_or_no(sample):
        return
    if count >= 50:
        yield from _uneven_spread(sample)
    if not sample.has_distribution:
        return
    count -= min(outliers, 3)  # a few stray rows are not a shape
    residuals = residuals[np.argsort(np.abs(residuals))[:count]]
    ordered, chances = np.sort(residuals - residuals.mean()) / residuals.std(ddof=1), np.linspace(0.01, 0.99, 99)
    anderson_darling = -count - (2 * np.arange(count) + 1) @ (log_ndtr(ordered) + log_ndtr(-ordered[::-1])) / count
    if anderson_darling > 1.5 and np.abs(np.quantile(ordered, chances) - ndtri(chances)).max() > 0.3:  # p < 0.001
        skew = np.mean(ordered**3)
        tail = f"have a long {'upper' if skew > 0 else 'lower'} tail"
        shape = tail if abs(skew) > 0.5 else "do not follow the family's distribution"
        yield "not_normal", f"The residuals {shape}, so prediction intervals will be off. Try {for_shape(sample)}."


def _uneven_spread(sample: RowValues) -> _Advice:
    sizes = np.abs(sample.residuals - np.median(sample.residuals))
    pairs = zip(sample.model.variables, sample.frame.columns, strict=True)
    candidates = {v: x for v, x in pairs if v.role != "random" and len(v.levels) <= _MOST_LEVELS}
    strengths: dict[Variable | None, float] = {}
    for variable, along in [(None, sample.eta), *candidates.items()]:
        count = len(variable.levels) * 20 if variable and variable.levels else 5  # so that a rare level gets a bin
        spreads, share, chance = _between_bins(sizes, along, count)
        if chance * (len(candidates) if variable else 1) < _SURPRISE / 2 and spreads.max() > 1.5 * spreads.min():
            strengths[variable] = share
    if strengths:
        columns = sorted(filter(None, strengths), key=lambda variable: -strengths[variable])
        place = repr(columns[0].name) if columns else "the fitted values"
        yield (
            "uneven_spread",
            f"The spread of the residuals changes with {place}, so intervals are too narrow in some places and too "
            f"wide in others. Try {for_spread(sample, columns[:3] or list(candidates))}.",
        )


def _outliers(rows: RowValues) -> list[int]:
    """Up to ten rows that are extreme even for the most extreme of so many."""
    if not rows.has_distribution or (rows.frame.weights is not None and _is_yes_or_no(rows)):
        return []
    worst, df = rows.largest(np.abs(rows.standardised), 10), rows.model.estimator.residual_df
    if df and rows.model.estimator.family.is_normal:  # against the scale that the other rows give
        chances = betaincc(0.5, (df - 1) / 2, np.minimum(worst.residuals**2 / df, 1))
    else:
        chances = 2 * ndtr(-np.abs(worst.residuals))
    return sorted(compress(worst.numbers, chances * len(rows.frame) < _SURPRISE))


def _autocorrelation(rows: RowValues, found: Diagnostics) -> _Advice:
    steps, lagged = np.diff(rows.frame.y), found.autocorrelation[0] or 0
    if lagged < 0.2 or (steps >= 0).all() or (steps <= 0).all():  # sorting by the response alone would cause it
        return
    products = rows.pearson[1:] * rows.pearson[:-1]
    if ndtr(-products.sum() / np.sqrt(products @ products)) < _SURPRISE:
        yield (
            "autocorrelated",
            f"Neighbouring rows have similar residuals (correlation {lagged:.2f}). If the rows are in order of time "
            "or place, intervals are too narrow and smooths too wiggly: "
            f"try {in_a_gam(rows, 'a term for what neighbours share')}, "
            "and cross-validate in blocks.",
        )
