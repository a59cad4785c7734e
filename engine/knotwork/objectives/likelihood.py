"""Minus twice a distribution's log-likelihood, over the coefficients of all its parameters at once.

With the solver's REML this is the method of Wood, Pya and Säfken (2016). The observed information may be indefinite,
or so slight that Newton's step runs wild, so in no direction is it let fall below a share of the expected.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple, Self, cast

import numpy as np

from knotwork.design.bands import Banded, Bands, Forms
from knotwork.design.design import Gram
from knotwork.design.passes import Chunk, TrainingRows
from knotwork.design.predictors import Predictors, add_grams, bilinear_forms
from knotwork.families.distribution import Distribution, Etas
from knotwork.families.jets import Jet, Pair
from knotwork.families.links import LINKS
from knotwork.frames.frame import Frame
from knotwork.objectives.fixed_df import fixed_df_penalty
from knotwork.solver.floors import at_least
from knotwork.solver.information import Information
from knotwork.solver.joint import uncoupled
from knotwork.solver.newton import StepDamper
from knotwork.solver.objective import Objective, Quadratic, Sensitivity
from knotwork.support.records import Vector, read_only

LEAST_SHARE = 0.125
RUNNING_OFF = 0.5  # on a link's scale: a step this long that gains nothing is the sign of separation
_STIFFNESS = 0.01  # for each row, of the spring that holds a parameter to its limits
_NUDGE = 1e-4  # standard errors, for third derivatives by finite differences


@dataclass(frozen=True)
class WithExpected(Quadratic):
    expected: Information = field(kw_only=True)
    curvatures: Vector = field(kw_only=True)
    """The rows' total expected information in each linear predictor."""
    tilt: Vector = field(kw_only=True)
    """What a restricted likelihood has added to the value's gradient."""
    damper: StepDamper = field(kw_only=True)
    """Of the tilt, which the information leaves out, so that steps may swing about it."""


class RowDerivatives(NamedTuple):
    """Of the rows' log-likelihoods, in the linear predictors."""

    values: Vector
    counts: Vector
    scores: Mapping[int, Vector]
    observed: Mapping[Pair, Vector]
    expected: Mapping[Pair, Vector]


def row_derivatives(family: Distribution, y: Vector, weights: Vector, etas: Etas) -> RowDerivatives:
    etas, counts = family.weighted(etas, weights)
    density, minus_counts = family.log_density(y, jets := Jet.variables(etas)), -counts
    within = [
        np.clip(eta, *each.limits) if each.is_limited else eta
        for each, eta in zip(family.parameters, etas, strict=True)
    ]
    expected = dict(family.information(within))
    for index, (parameter, eta) in enumerate(zip(family.parameters, jets, strict=True)):
        if parameter.is_limited:
            excess = eta.value - within[index]
            density += eta.mapped(-_STIFFNESS * excess**2 / 2, -_STIFFNESS * excess, -_STIFFNESS * (excess != 0))
            expected[index, index] = expected[index, index] + _STIFFNESS * (excess != 0)
    observed = {pair: minus_counts * bend for pair, bend in density.bends.items()}
    return RowDerivatives(
        counts * density.value,
        counts,
        {index: counts * slope for index, slope in density.slopes.items()},
        observed,
        observed if family.is_concave else {pair: counts * each for pair, each in expected.items()},
    )


def working_frames(predictors: Predictors, family: Distribution, coefficients: Vector, frame: Frame) -> list[Frame]:
    """For each predictor, the rows on which least squares in its columns alone would be a scoring step."""
    etas, frames = predictors.at(frame.columns, len(frame), coefficients), []
    rows = row_derivatives(
        family,
        frame.y,
        frame.weights_or_ones,
        [eta[:1] if np.ptp(eta) == 0 and index else eta for index, eta in enumerate(etas)],
    )
    for index, eta in enumerate(etas):
        weights = np.maximum(rows.expected[index, index], 1e-290)
        y = eta - predictors.offset(index, frame.columns, len(frame)) + rows.scores[index] / weights
        frames.append(replace(with_response(frame, y), weights=read_only(weights)))
    return frames


def with_response(frame: Frame, y: Vector) -> Frame:
    """For least squares on terms alone. That takes off the offsets of every predictor, so they are added here."""
    return replace(frame, y=read_only(sum(frame.offsets, y)))


@dataclass(frozen=True)
class Likelihood(Objective):
    predictors: Predictors
    rows: TrainingRows
    family: Distribution
    start: Vector
    ceiling: float
    """Above any row's log density. The solver wants a value that is positive, as a deviance is."""
    share: float = 1.0
    """Of the expected information. Far from the optimum scoring is the safer, so it starts high."""
    is_restricted: bool = False
    """Whether the further parameters are judged with the first integrated out, which adds its log|H| to the value.
    Without that, a spread is too small by what the first parameter's terms have fitted of the noise."""
    last: WithExpected | None = None

    @property
    def size(self) -> int:
        return len(self.rows)

    @property
    def has_parameters(self) -> bool:
        return self.is_restricted

    def fallback(self) -> Vector:
        return self.start

    def reach(self, step: Vector) -> float:
        """Only a logarithm, a logit and their like have a scale on which a step can be called long."""
        links = (LINKS[parameter.link] for parameter in self.family.parameters)
        has_scale = [not (link.name == "identity" or link.is_power) for link in links]
        sizes = [design.size for design in self.predictors.designs]
        return float(np.abs(self.predictors.design.expand(step * np.repeat(has_scale, sizes))).max())

    def improved(self, quadratic: Quadratic, roughness: float, unpenalised: int) -> Self:
        return replace(self, share=max(self.share / 2, LEAST_SHARE), last=cast(WithExpected, quadratic))

    def log_likelihood(self, quadratic: Quadratic, coefficients: Vector) -> float:
        """Near one of its quadratics' origins."""
        return self.ceiling * quadratic.weight - quadratic.value_at(coefficients) / 2

    def at(self, coefficients: Vector, sensitivity: Sensitivity | None = None) -> WithExpected | None:
        design = self.predictors.design
        asked = design.leverages(sensitivity) if sensitivity else None
        task = partial(_sum, self.predictors, self.family, self.is_restricted, design.banded(coefficients), asked)
        sums = self.rows.total(design.basis, task)
        grams = sums.observed, sums.expected or sums.observed
        if not math.isfinite(sums.value + sum(gram.head.sum() for gram in grams)):
            return None
        information = expected = design.information(grams[1])
        if sums.expected:
            information = at_least(design.information(sums.observed), expected, self.share)
        value, drift, before = 2 * (self.ceiling * sums.weight - sums.value), design.total(sums.drift), self.last
        tilt, damper = (before.tilt, before.damper) if before else (np.zeros(design.size), StepDamper())
        has_drift = sensitivity is not None and np.isfinite(drift).all()
        if sensitivity and has_drift and self.is_restricted:
            wanted = _along_the_rest(drift, sensitivity, self.predictors.places[0].stop)
            move, damper = damper.applied(wanted - tilt)
            drift, tilt = drift - wanted, tilt + move
        return WithExpected(
            origin=coefficients,
            value=value,
            value_as_before=value + float(before.tilt @ (coefficients - before.origin)) if before else None,
            tilt=tilt,
            score=design.total(sums.score) - tilt / 2,
            information=information,
            weight=sums.weight,
            damper=damper,
            drift=drift if has_drift else None,
            fixed_penalty=fixed_df_penalty(design, grams[1].head, design.head),
            expected=expected,
            curvatures=sums.curvatures,
        )


def _along_the_rest(gradient: Vector, sensitivity: Sensitivity, first: int) -> Vector:
    """In the coefficients after the first so many, as those follow them: g₂ - H₂₁ H₁₁⁻¹ g₁."""
    information, is_first = sensitivity.quadratic.information, np.arange(len(gradient)) < first
    gradient = gradient * ~sensitivity.aliased
    follows = uncoupled(information, first).factor(sensitivity.factor.penalty).solve(gradient * is_first)
    return np.asarray((gradient - information.times(follows)) * ~is_first)


class _Sums(NamedTuple):
    observed: Gram
    expected: Gram | Literal[0]
    """Zero, which adds up, where it is the same as the observed."""
    score: Banded
    drift: Banded
    curvatures: Vector
    value: float = 0
    weight: float = 0


def _sum(
    predictors: Predictors,
    family: Distribution,
    is_restricted: bool,
    coefficients: Banded,
    asked: Forms | None,
    chunks: Iterable[Chunk],
) -> _Sums:
    new_gram, zeros, value, count = predictors.design.new_gram, predictors.design.basis.zeros, 0.0, 0.0
    sums = _Sums(new_gram(), 0 if family.is_concave else new_gram(), zeros(), zeros(), np.zeros(len(predictors.places)))
    # Toward its limit a parameter's information vanishes. Its share of log|H| would lure the smoothness there.
    counted = {0} if is_restricted else {index for index, each in enumerate(family.parameters) if not each.is_limited}
    for chunk in chunks:
        parts = predictors.split(chunk.bands)
        rows = row_derivatives(
            family, chunk.y, chunk.weights, etas := predictors.etas(parts, chunk.columns, coefficients)
        )
        value, count = value + rows.values.sum(), count + rows.counts.sum()
        add_grams(parts, rows.observed, sums.observed)
        if sums.expected:
            add_grams(parts, rows.expected, sums.expected)
        for index, own in enumerate(parts):
            own.add_transposed(rows.scores[index], sums.score)
            sums.curvatures[index] += rows.expected[index, index].sum()
        if asked is not None:
            weights = {pair: own for pair, own in rows.observed.items() if counted.issuperset(pair)}
            _add_drift(family, chunk, parts, etas, weights, asked, sums.drift)
    return sums._replace(value=float(value), weight=float(count))


def _add_drift(
    family: Distribution,
    chunk: Chunk,
    parts: Sequence[Bands],
    etas: Sequence[Vector],
    weights: Mapping[Pair, Vector],
    quadratic: Forms,
    out: Banded,
) -> None:
    """tr(M X'WX) = Σ w_jk x_j'M x_k, so its gradient is Σ (dw_jk / dη_l) (x_j'M x_k) x_l."""
    forms = bilinear_forms(parts, quadratic)
    if (slopes := family.trace_slopes(etas, forms)) is not None:
        for own, slope in zip(parts, slopes, strict=True):
            own.add_transposed(chunk.weights * slope, out)
        return
    for index, own in enumerate(parts):
        if (step := _NUDGE * math.sqrt(abs(np.median(forms[index, index])))) > 0:
            nudged = [eta + step * (place == index) for place, eta in enumerate(etas)]
            moved = row_derivatives(family, chunk.y, chunk.weights, nudged).observed
            change = np.sum([forms[pair] * (moved[pair] - before) for pair, before in weights.items()], axis=0)
            own.add_transposed(change / step, out)
