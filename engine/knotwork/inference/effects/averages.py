"""Adjusted means and risks: the mean prediction over the training rows with some columns set (Lane and Nelder 1982)."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from knotwork.families.jets import Jet
from knotwork.families.links import Link
from knotwork.frames.frame import Frame, sampled
from knotwork.frames.variables import Variable
from knotwork.inference.effects import grids
from knotwork.inference.effects.grids import Setting
from knotwork.methods.additive.estimator import Additive
from knotwork.methods.cox.baseline import Hazards
from knotwork.methods.cox.estimator import Cox
from knotwork.methods.distributional.estimator import Distributional
from knotwork.methods.estimator import LinearMap
from knotwork.models.model import Model
from knotwork.support.errors import SpecError, did_you_mean
from knotwork.support.parallel import thread_map
from knotwork.support.records import Indices, Mask, Vector
from knotwork.support.supervision import check_in, reserve
from knotwork.tables.column import parse_number

COST = 10_000
"""Of a cell. It keeps the cells few enough to have a covariance matrix."""
_MOST_PREDICTIONS = 20_000_000  # for one effect


@dataclass(frozen=True)
class Averaged:
    """A chance to average, for a model that has no mean."""

    name: str
    place: int | None = None
    """Of the class whose chance it is."""
    time: float | None = None
    """To which it is the chance of surviving."""

    @classmethod
    def of(cls, model: Model, parameter: str | None) -> "Averaged | None":
        """`parameter` may name a column of predictions, such as `survival.365`. None if it is an ordinary one."""
        column, _, which = (parameter or "").partition(".")
        if model.spec.is_survival:
            if column != "survival" or (time := parse_number(which)) is None or not math.isfinite(time):
                raise SpecError("Hazards have no mean to average. For survival to a time, set parameter=survival.365.")
            return cls(f"survival to {which}", time=time)
        if not model.estimator.family.has_classes:
            return None
        if which not in (levels := model.response.levels) or column != "probabilities":
            raise SpecError(
                f"Classes have no mean to average. For the chance of one, set parameter=probabilities.{levels[0]}. "
                + (did_you_mean(which, levels) if which else "")
            )
        return cls(f"chance of {which}", place=levels.index(which))


def is_needed(model: Model) -> bool:
    """Partial dependence is an average already, and a smoothing spline has no other column to average over."""
    return isinstance(model.estimator, Additive | Distributional)


def two_valued(axes: list[Variable], frame: Frame) -> Setting:
    """The axes of a column such as 0 or 1 for a treatment. Nothing lies between its two values."""
    ends = {axis: np.array([axis.low, axis.high]) for axis in axes if not axis.levels and axis.low < axis.high}
    values = {axis: axis.read(frame.table) for axis in ends}
    return {axis: own for axis, own in ends.items() if not ((own[0] < values[axis]) & (values[axis] < own[1])).any()}


def rows_averaged(cells: int, frame: Frame) -> int:
    return min(len(frame), _MOST_PREDICTIONS // cells)


def averages_at(
    model: Model, cells: Setting, frame: Frame, link: Link, what: Averaged | None
) -> tuple[LinearMap, Mask]:
    """On this link's scale, with their covariance by the delta method; and where they are defined."""
    estimator = model.estimator
    assert isinstance(estimator, Additive | Distributional)
    distinct, copies = np.unique(np.column_stack(list(cells.values())), axis=0, return_inverse=True)
    rows = sampled(frame, rows_averaged(len(copies), frame))
    reserve("averages", 32 * len(distinct) * (sum(fit.design.size for fit in _fits(estimator)) + len(copies)))
    settings = [dict(zip(cells, values, strict=True)) for values in distinct[:, :, None]]
    found = thread_map(partial(_average, model, estimator, rows, what), settings)
    means, gradients, by_baseline = map(np.array, zip(*found, strict=True))
    values = link.eta(means)
    slopes = link.slopes(values)[0][:, None]
    gradients, by_baseline = gradients / slopes, by_baseline / slopes
    defined = np.isfinite(values + gradients.sum(axis=1))
    values[~defined], gradients[~defined], by_baseline[~defined] = 0, 0, 0
    covariance = estimator.covariance_of(gradients)
    linear = LinearMap.of(values, None if covariance is None else covariance + by_baseline @ by_baseline.T)
    return linear._replace(matrix=linear.matrix[copies]), defined[copies]


def _fits(estimator: Additive | Distributional) -> tuple[Additive, ...]:
    return estimator.fits if isinstance(estimator, Distributional) else (estimator,)


@np.errstate(all="ignore")
def _average(
    model: Model, estimator: Additive | Distributional, rows: Frame, what: Averaged | None, cell: Setting
) -> tuple[float, Vector, Vector]:
    """The weighted mean, its gradient in the coefficients, and the error that each baseline hazard adds to it."""
    names = {axis.name for axis in cell}
    moved = [index for index, variable in enumerate(model.variables) if names & set(variable.node.columns)]
    read, defined = grids.read(model.variables, {a: x.repeat(len(rows)) for a, x in cell.items()}, moved, rows.table)
    columns = [read[index] if index in moved else own for index, own in enumerate(rows.columns)]
    fits, shares = _fits(estimator), rows.weights_or_ones / rows.weights_or_ones.sum()
    coefficients = [fit.design.banded(fit.coefficients) for fit in fits]
    mean, sums, size = 0.0, [fit.design.basis.zeros() for fit in fits], fits[0].design.basis.chunk_rows
    strata, hazards = _baselines(estimator, columns, len(rows), what)
    by_stratum = np.zeros(len(hazards.values))
    for start in range(0, len(rows), size):
        check_in()
        chunk = slice(start, start + size)
        own, weights = [x[chunk] for x in columns], shares[chunk]
        bands = [fit.design.basis.bands(own, len(weights)) for fit in fits]
        offsets = (sum(own[index] for index in fit.predictors[0].offsets) for fit in fits)
        etas = Jet.variables(X.times(b) + offset for X, b, offset in zip(bands, coefficients, offsets, strict=True))
        if isinstance(estimator, Cox):
            found = (etas[0].exp() * -hazards.values[strata[chunk]]).exp()
            by_stratum += np.bincount(strata[chunk], weights * found.slopes[0], len(by_stratum))
        else:
            found = _predicted(estimator, etas, None if what is None else what.place)
        mean += weights @ found.value
        for index, slope in found.slopes.items():
            bands[index].add_transposed(weights * slope, sums[index])
    gradient = np.concatenate([fit.design.total(each) for fit, each in zip(fits, sums, strict=True)])
    # A baseline hazard moves with the coefficients, and has an error of its own (Gail and Byar 1986).
    by_hazard = np.nan_to_num(by_stratum / hazards.values)
    gradient -= by_hazard @ hazards.gradients
    return mean if defined.all() else np.nan, gradient, by_hazard * np.sqrt(hazards.variances)


def _predicted(estimator: Additive | Distributional, etas: list[Jet], place: int | None) -> Jet:
    """The mean, or the chance of the class in this place."""
    eta, link = etas[0], estimator.family.link
    if isinstance(estimator, Distributional):
        if place is not None:
            return estimator.family.log_density(np.full(len(eta.value), float(place)), etas).exp()
        eta = estimator.family.prediction(etas)
    return eta.mapped(link.mean(eta.value), link.slopes(eta.value)[0], 0)


def _baselines(
    estimator: Additive | Distributional, columns: list[Vector], rows: int, what: Averaged | None
) -> tuple[Indices, Hazards]:
    """Each row's stratum, and each stratum's cumulative hazard. Only a Cox model has any."""
    strata = np.zeros(rows, np.int64)
    if not isinstance(estimator, Cox) or what is None or what.time is None:
        return strata, Hazards(np.empty(0), np.empty(0), np.empty((0, 1)))
    own, count = estimator.follow_up.strata_of(columns), estimator.baseline.timeline.is_first.sum()
    return strata if own is None else own.astype(np.int64), estimator.baseline.at(what.time, np.arange(float(count)))
