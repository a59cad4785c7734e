"""Adjusted means and risks: the mean prediction over the training rows with some columns set (Lane and Nelder 1982)."""

import math
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple, cast

import numpy as np

from knotwork.design.passes import add_sums
from knotwork.families.classes import Classes
from knotwork.families.jets import Jet
from knotwork.families.links import Link
from knotwork.frames.frame import Frame, sampled
from knotwork.frames.variables import Variable
from knotwork.inference.effects import grids
from knotwork.inference.effects.grids import Setting
from knotwork.inference.effects.moved_terms import SplitPredictor, spread
from knotwork.methods.additive.estimator import Additive
from knotwork.methods.cox.baseline import Hazards
from knotwork.methods.cox.estimator import Cox
from knotwork.methods.distributional.estimator import Distributional
from knotwork.methods.estimator import LinearMap
from knotwork.models.model import Model
from knotwork.support.errors import SpecError, did_you_mean
from knotwork.support.parallel import shares, thread_map
from knotwork.support.records import Mask, Matrix, Vector
from knotwork.support.supervision import check_in, reserve
from knotwork.tables.column import parse_number

COST = 10_000
"""Of a cell. It keeps the cells few enough to have a covariance matrix."""
_MOST_PREDICTIONS = 20_000_000  # for one effect
_AT_A_TIME = 200_000  # values of linear predictors
_CERTAIN = 40.0  # log odds that round to a chance of 1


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
    parts, hazards = shares(len(rows), _rows_at_a_time(estimator, len(distinct))), _baselines(estimator, what)
    columns = sum(fit.design.basis.size for fit in _fits(estimator)) + len(hazards.values)
    reserve("averages", 32 * len(distinct) * (len(parts) * columns + len(copies)))
    task = partial(_sum, model, what, hazards, dict(zip(cells, distinct.T, strict=True)), rows)
    means, gradients, by_stratum = reduce(add_sums, thread_map(task, parts))
    # A baseline hazard moves with the coefficients, and has an error of its own (Gail and Byar 1986).
    by_hazard = np.nan_to_num(by_stratum / hazards.values)
    gradients, by_baseline = gradients - by_hazard @ hazards.gradients, by_hazard * np.sqrt(hazards.variances)
    values = link.eta(means)
    if len(hazards.values):  # before the first event survival is certain, and its log odds would be infinite
        values[np.isclose(means, 1) & ~by_hazard.any(axis=1)] = min(link.eta(np.ones(1))[0], _CERTAIN)
    slopes = link.slopes(values)[0][:, None]
    gradients, by_baseline = gradients / slopes, by_baseline / slopes
    defined = np.isfinite(values + gradients.sum(axis=1))
    values[~defined], gradients[~defined], by_baseline[~defined] = 0, 0, 0
    covariance = estimator.covariance_of(gradients)
    linear = LinearMap.of(values, None if covariance is None else covariance + by_baseline @ by_baseline.T)
    return linear._replace(matrix=linear.matrix[copies]), defined[copies]


def _fits(estimator: Additive | Distributional) -> tuple[Additive, ...]:
    return estimator.fits if isinstance(estimator, Distributional) else (estimator,)


def _rows_at_a_time(estimator: Additive | Distributional, cells: int) -> int:
    width = sum(len(fit.design.basis.widths) // 8 + 1 for fit in _fits(estimator))  # each value holds its bands
    return _AT_A_TIME // (cells * width) + 1


class _Sums(NamedTuple):
    """Weighted over some rows, for each cell."""

    means: Vector
    gradients: Matrix
    """In the coefficients."""
    by_stratum: Matrix
    """The gradients in the logs of the baseline hazards."""


@np.errstate(all="ignore")
def _sum(model: Model, what: Averaged | None, hazards: Hazards, cells: Setting, frame: Frame, part: slice) -> _Sums:
    estimator, count = cast(Additive | Distributional, model.estimator), len(next(iter(cells.values())))
    names, fits, total = {axis.name for axis in cells}, _fits(estimator), frame.weights_or_ones.sum()
    moved = [index for index, variable in enumerate(model.variables) if names & set(variable.node.columns)]
    predictors = [SplitPredictor(fit, moved, count) for fit in fits]
    means, by_stratum = np.zeros(count), np.zeros((count, len(hazards.values)))
    size = _rows_at_a_time(estimator, count)
    for start in range(part.start, part.stop, size):
        check_in()
        rows = slice(start, min(start + size, part.stop))
        columns, defined = _columns(frame, rows, cells, moved)
        shape, weights = (rows.stop - start, count), frame.weights_or_ones[rows] / total
        etas = Jet.variables(spread(each.at(columns), shape) for each in predictors)
        if isinstance(estimator, Cox):
            own = estimator.follow_up.strata_of(columns)
            strata = np.broadcast_to(0 if own is None else own.astype(np.int64), shape)
            found = (etas[0].exp() * -hazards.values[strata.ravel()]).exp()
            places = (strata + len(hazards.values) * np.arange(count)).ravel()
            np.add.at(by_stratum.reshape(-1), places, weights.repeat(count) * found.slopes[0])
        else:
            found = _predicted(estimator, etas, None if what is None else what.place)
        means += np.where(defined, weights @ found.value.reshape(shape), np.nan)
        for index, slope in found.slopes.items():
            predictors[index].add(weights[:, None] * (slope.reshape(shape) if np.ndim(slope) else slope))
    return _Sums(means, np.hstack([each.gradients() for each in predictors]), by_stratum)


def _columns(frame: Frame, rows: slice, cells: Setting, moved: list[int]) -> tuple[list[Matrix], Mask]:
    """Each variable as [row, cell], with length one along an axis on which it is constant; and the defined cells."""
    names, count = {axis.name for axis in cells}, len(next(iter(cells.values())))
    reads_rows = not all(names.issuperset(frame.variables[index].node.columns) for index in moved)
    depth = rows.stop - rows.start if reads_rows else 1
    table = frame.table.take(rows.start + np.arange(depth).repeat(count))
    read, defined = grids.read(frame.variables, {axis: np.tile(x, depth) for axis, x in cells.items()}, moved, table)
    columns = [read[i].reshape(depth, count) if i in moved else x[rows, None] for i, x in enumerate(frame.columns)]
    return columns, np.asarray(defined.reshape(depth, count).all(axis=0))


def _predicted(estimator: Additive | Distributional, etas: list[Jet], place: int | None) -> Jet:
    """The mean, or the chance of the class in this place."""
    eta, link = etas[0], estimator.family.link
    if isinstance(estimator, Distributional):
        if place is not None:
            return cast(Classes, estimator.family).chance(place, etas)
        eta = estimator.family.prediction(etas)
    return eta if link.name == "identity" else eta.mapped(*link.mean_and_slope(eta.value), 0)


def _baselines(estimator: Additive | Distributional, what: Averaged | None) -> Hazards:
    """Each stratum's cumulative hazard. Only a Cox model has any."""
    if not isinstance(estimator, Cox) or what is None or what.time is None:
        return Hazards(np.empty(0), np.empty(0), np.empty((0, 1)))
    return estimator.hazards(what.time, np.arange(float(estimator.baseline.timeline.is_first.sum())))
