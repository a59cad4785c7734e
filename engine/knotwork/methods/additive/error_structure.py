"""Which errors an additive model has: independent ones, or the AR(1) that its spec names or its residuals show."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from knotwork.frames.frame import Frame
from knotwork.frames.series import Order, starts_of_times
from knotwork.methods.additive.autoregression import Autoregression, CorrelatedFit
from knotwork.methods.additive.construction import Construction
from knotwork.methods.additive.correlated_noise import Finding, order_along, reconsidered, weigh
from knotwork.methods.additive.suspicion import Window, gathered, suspicion
from knotwork.objectives.ar1 import working_errors
from knotwork.objectives.glm import Glm
from knotwork.solver.estimate import Estimate
from knotwork.specs.base import AdditiveSpec, formula_of, needs_of
from knotwork.support.errors import SpecError
from knotwork.support.records import Indices, Notice, Vector
from knotwork.support.supervision import reserve
from knotwork.terms.curve import CubicSmooth
from knotwork.terms.knots import sorted_distinct
from knotwork.terms.smooths import DraftSmooth, SmoothSpec
from knotwork.terms.spec import Component, Site

# Of the response's range. What a curve then leaves is the error of its basis, the sooner if it has used all of that.
_NOISELESS, _NEARLY_NOISELESS = 1e-6, 1e-3
_MOST_COLUMNS = 1000  # AR(1) needs dense cross-products, and a search on more would take minutes
_CLEARED = 0.6  # a suspicion, well short of the 1 that raises it
_KNOTS_PER_DF, _FEWEST_KNOTS = 3, 10

Refit = Callable[[Mapping[Component, SmoothSpec]], tuple[Construction, Estimate]]
"""For independent rows, with new options for some smooths."""


class Solution(NamedTuple):
    spec: AdditiveSpec
    """With any rho along its series filled in."""
    construction: Construction
    estimate: Estimate
    correlated: CorrelatedFit | None = None
    """If the errors are. The estimate is then its own."""
    warnings: tuple[Notice, ...] = ()


def with_errors(independent: Solution, site: Site, refit: Refit) -> Solution:
    """rho is given in an `s()` or as `ar1`, or is estimated as `ar1` asks, or is found along a curve."""
    spec, built, estimate = independent[:3]
    curves = [draft for draft in built.drafts if isinstance(draft.spec, CubicSmooth)]
    given = _with_a_rho(spec, curves)
    along = given or (None if spec.has_ar1 else _suspect(spec, site, curves, estimate))
    if not (along or spec.has_ar1):
        return independent
    suspect, frame = along, site.frame
    if along and len(frame) < len(site.rows):
        if len(site.rows) * len(needs_of(spec).columns) > site.limits.collected_values:
            return independent._replace(warnings=(_too_many_rows(along.site.variable.name),))
        reserve("collected", 16 * len(site.rows) * (len(frame.columns) + 2))
        [frame] = gathered(frame, site.rows, built.glm.design.basis, [_every_row])
    if spec.series and not given and frame is site.frame:
        order, name, along = Order.of(spec.series, frame.table), spec.series.time, None
    else:
        assert along
        order, name = order_along(frame, along.site.indices[0], along.site.by), along.site.variable.name
    # With a k of the user's and ar1, the answer is bam's.
    may_overdisperse = bool(given) or any(cast(CubicSmooth, draft.spec).follows_trend for draft in curves)
    model = Autoregression(estimate, built.controls, frame, order, may_overdisperse)
    needed: dict[Component, float] = {}
    if given:
        rho = cast(CubicSmooth, given.spec).rho
    elif spec.has_ar1:
        rho = model.estimated() if spec.ar1 is True else spec.ar1
    elif suspect and _is_false_alarm(model, suspect):
        rho = None
    else:
        finding, needed = _found(model, curves, built.glm, frame)
        rho, independent = finding.rho, independent._replace(warnings=_told(finding, name))
    if rho is None:
        return independent
    fit = model.fit(rho)
    if smaller := _shrunk(curves, built, fit.estimate, needed):
        built, estimate = refit(smaller)
        fit = replace(model, independent=estimate, controls=built.controls).fit(rho)
    if along:
        built, fit = _noting(rho, along, built), fit._replace(rows_per_df=order.rows_per_df(rho))
    else:
        spec = spec.model_copy(update={"ar1": rho})
    return Solution(spec, built, fit.estimate, fit, independent.warnings)


def _with_a_rho(spec: AdditiveSpec, curves: list[DraftSmooth]) -> DraftSmooth | None:
    given = [draft for draft in curves if cast(CubicSmooth, draft.spec).rho is not None]
    if len(given) + spec.has_ar1 > 1 or (given and not spec.takes_ar1):
        raise SpecError("Give rho once, in one s() or as ar1, and not with cluster or Cox regression.")
    return given[0] if given else None


def _found(
    model: Autoregression, curves: list[DraftSmooth], glm: Glm, frame: Frame
) -> tuple[Finding, dict[Component, float]]:
    """What the residuals show, and the edf that a curve needs if REML would give it more."""
    free, grown = model.unconstrained(), list(filter(_has_grown, curves))
    finding = weigh(free, list(map(_k, grown)))
    if not (in_time := next((draft for draft in grown if _runs_along(draft, frame, model.order)), None)):
        return finding, {}
    finding = reconsidered(finding, free, _places(in_time, glm)[0])
    return finding, {in_time.part: finding.edf} if finding.edf else {}


def _noting(rho: float, along: DraftSmooth, built: Construction) -> Construction:
    """With rho among that curve's options, from where it reaches the returned formula."""
    drafts = [
        replace(draft, spec=draft.spec.model_copy(update={"rho": rho})) if draft.part is along.part else draft
        for draft in built.drafts
    ]
    return built._replace(drafts=drafts)


def order_of(spec: AdditiveSpec, frame: Frame) -> Order:
    """Along which a returned spec's rho holds."""
    if spec.series and spec.has_ar1:
        return Order.of(spec.series, frame.table)
    [part] = (part for part in formula_of(spec).components if getattr(part.spec, "rho", None) is not None)
    places = needs_of(spec).places
    return order_along(frame, places[part.uses[0]], places[part.by] if part.by else None)


def _suspect(spec: AdditiveSpec, site: Site, curves: list[DraftSmooth], estimate: Estimate) -> DraftSmooth | None:
    """The curve that sizes itself along which the residuals look most correlated, if they do."""
    frame, glm = site.frame, cast(Glm, estimate.objective)
    curves = [draft for draft in curves if _sizes_itself(draft) and draft.spec.role != "cyclic"]
    if not (curves and spec.takes_ar1 and spec.ar1 is None) or glm.design.basis.size > _MOST_COLUMNS:
        return None
    edfs, rows = [_edf(draft, glm, estimate) for draft in curves], len(site.rows)
    is_spent = any(_is_spent(draft, edf) for draft, edf in zip(curves, edfs, strict=True))
    least = (_NEARLY_NOISELESS if is_spent else _NOISELESS) * (frame.response.high - frame.response.low)
    if glm.is_quadratic and estimate.scale < least**2 * estimate.quadratic.weight / rows:
        return None
    scores = [
        suspicion(x, residuals, edf.sum() / rows, _has_grown(draft))
        for draft, edf, (x, residuals) in zip(curves, edfs, _neighbours(spec, site, curves, estimate), strict=True)
    ]
    return curves[int(np.argmax(scores))] if max(scores) > 1 else None


def _is_false_alarm(model: Autoregression, draft: DraftSmooth) -> bool:
    """Whether all the rows clear what a window of them suggested. It spares a search of dozens of passes."""
    residuals, estimate = model.working.residuals, model.independent
    edf_per_time = _edf(draft, cast(Glm, estimate.objective), estimate).sum() / len(residuals)
    return suspicion(np.arange(float(len(residuals))), residuals, edf_per_time, _has_grown(draft)) < _CLEARED


def _neighbours(
    spec: AdditiveSpec, site: Site, curves: list[DraftSmooth], estimate: Estimate
) -> Iterator[tuple[Vector, Vector]]:
    """For each curve, the places and residuals of some neighbouring rows. A stream takes a pass for them."""
    frame, glm, axes = site.frame, cast(Glm, estimate.objective), list(map(_Axis.of, curves))

    def residuals(own: Frame) -> Vector:
        weights, errors = working_errors(glm.design, glm.family, own, estimate.coefficients)
        return np.sqrt(weights) * errors

    if len(frame) < len(site.rows):
        picks = [partial(axis.rows, Window.of(axis.values(frame.columns), len(site.rows))) for axis in axes]
        for axis, own in zip(axes, gathered(frame, site.rows, glm.design.basis, picks), strict=True):
            order = (x := axis.values(own.columns)).argsort()
            yield x[order], residuals(own)[order]
        return
    places = [axis.values(frame.columns) for axis in axes]
    if spec.series:
        ranks = Order.of(spec.series, frame.table).rows
        places = [np.arange(float(len(frame))) if ranks is None else ranks.argsort().astype(float)] * len(curves)
    windows = [Window.of(x, len(x)).rows(x) for x in places]
    whole = residuals(frame) if sum(map(len, windows)) >= len(frame) else None
    for x, rows in zip(places, windows, strict=True):
        yield x[rows], residuals(frame.take(rows)) if whole is None else whole[rows]


class _Axis(NamedTuple):
    """A curve's x, with the series of each level of a `by` laid end to end."""

    variable: int
    by: int | None
    shift: float

    @classmethod
    def of(cls, draft: DraftSmooth) -> "_Axis":
        site = draft.site
        by = site.by if site.by is not None and site.frame.variables[site.by].levels else None
        return cls(site.indices[0], by, 2 * (site.variable.high - site.variable.low))

    def values(self, columns: Sequence[Vector]) -> Vector:
        return columns[self.variable] if self.by is None else columns[self.variable] + self.shift * columns[self.by]

    def rows(self, window: Window, columns: Sequence[Vector]) -> Indices:
        return window.rows(self.values(columns))


def _every_row(columns: Sequence[Vector]) -> slice:
    return slice(None)


def _shrunk(
    curves: list[DraftSmooth], built: Construction, estimate: Estimate, needed: Mapping[Component, float]
) -> dict[Component, SmoothSpec]:
    """Bases that grew into what has proved to be noise give those knots back."""
    smaller = {}
    for draft in filter(_has_grown, curves):
        edf = needed.get(draft.part) or _edf(draft, built.glm, estimate).max()
        if (k := _FEWEST_KNOTS if edf < 6 else math.ceil(_KNOTS_PER_DF * edf)) < _k(draft) / 1.5:
            smaller[draft.part] = draft.spec.grown(k, sorted_distinct(draft.site.x))
    return smaller


def _edf(draft: DraftSmooth, glm: Glm, estimate: Estimate) -> Vector:
    """Of each of its copies."""
    return np.array([estimate.factor.edf[place].sum() for place in _places(draft, glm)])


def _places(draft: DraftSmooth, glm: Glm) -> list[slice]:
    return [smooth.place for smooth in glm.design.smooths if smooth.term.margins[-1] is draft.own[-1]]


def _runs_along(draft: DraftSmooth, frame: Frame, order: Order) -> bool:
    """Whether it is one curve in the time of one series."""
    if draft.site.by is not None or draft.spec.role == "cyclic" or np.isinf(order.gaps[1:]).any():
        return False
    return bool((np.diff(order.sorted(frame.columns[draft.site.indices[0]])) >= 0).all())


def _sizes_itself(draft: DraftSmooth) -> bool:
    return cast(SmoothSpec, draft.part.spec).may_grow


def _k(draft: DraftSmooth) -> int:
    return draft.spec.sizes(draft.own)[0]


def _has_grown(draft: DraftSmooth) -> bool:
    return _sizes_itself(draft) and _k(draft) > _FEWEST_KNOTS


def _too_many_rows(name: str) -> Notice:
    message = (
        f"Rows that are neighbours in {name!r} have similar residuals, so the curve may follow noise and its bands be "
        "too narrow. To allow for that, the rows must fit in memory. Fit to fewer, such as daily means, or give a k."
    )
    return Notice(code="autocorrelated", message=message)


def _is_spent(draft: DraftSmooth, edf: Vector) -> bool:
    """Whether it uses nearly all of its basis, and not because it passes through the mean at each tie."""
    if not (_has_grown(draft) and edf.max() > 0.75 * _k(draft)):
        return False
    return bool(edf.max() < 0.75 * len(starts_of_times(np.sort(draft.site.x))))


def _told(finding: Finding, name: str) -> tuple[Notice, ...]:
    if finding.wanders:
        message = (
            f"Along {name!r} the response wanders as a random walk would, so trend and noise cannot be told apart. "
            "The curve follows it, and its p-value is no evidence of a trend."
        )
        return (Notice(code="wandering", message=message),)
    message = (
        f"The noise is correlated along {name!r}, with rho {finding.rho} a step. "
        "The curve, its bands and the p-values allow for that."
    )
    return () if finding.rho is None else (Notice(code="correlated_noise", message=message),)
