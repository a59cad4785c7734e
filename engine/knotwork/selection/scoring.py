"""From a model and rows to sums of losses, and from those sums to scores."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from knotwork.expressions.evaluation import subject_of
from knotwork.families.family import Measure
from knotwork.frames.frame import weights_in
from knotwork.frames.variables import UNSEEN
from knotwork.methods.estimator import Estimator
from knotwork.models.model import Model
from knotwork.specs.base import needs_of
from knotwork.specs.methods import Spec
from knotwork.support.errors import KnotworkError
from knotwork.support.records import Indices, Matrix, Notice, Vector, read_only
from knotwork.support.run import Run
from knotwork.tables.stream import Stream
from knotwork.tables.table import Table

MOST_BATCHES = 997
"""More are pooled for the standard errors. A prime keeps the pools out of step with any cycle."""


class BatchLosses(NamedTuple):
    """One entry per batch. The sums of any parts of the rows add up to those of the whole."""

    loss: Vector
    weight: Vector

    @classmethod
    def single(cls, loss: float, weight: float) -> "BatchLosses":
        return cls(np.array([loss]), np.array([weight]))

    @classmethod
    def summed(cls, losses: Vector, weights: Vector, batches: Indices, count: int) -> "BatchLosses":
        """From each row's."""
        return cls(*(np.asarray(np.bincount(batches, each, count), float) for each in (losses, weights)))

    @classmethod
    def joined(cls, parts: Iterable["BatchLosses"]) -> "BatchLosses":
        loss, weight = map(np.concatenate, zip(*parts, strict=True))
        if len(loss) <= MOST_BATCHES:
            return cls(loss, weight)
        return cls.summed(loss, weight, np.arange(len(loss)) % MOST_BATCHES, MOST_BATCHES)

    @property
    def mean(self) -> float:
        return float(sum(self.loss.tolist()) / sum(self.weight.tolist()))

    @property
    def se(self) -> float | None:
        """For batches of equal weight, the standard deviation of their means over the root of their number."""
        count, deviations = len(self.loss), (self.loss - self.mean * self.weight) / self.weight.sum()
        return math.hypot(*deviations.tolist()) * math.sqrt(count / (count - 1)) if count > 1 else None


@dataclass(frozen=True)
class Outcome:
    """What one fold, or several, say about a candidate."""

    held_out: BatchLosses
    training: BatchLosses
    edf: float
    null_loss: float
    """The mean deviance about the mean: the size against which a difference is mere rounding."""
    warnings: tuple[Notice, ...] = ()

    @classmethod
    def joined(cls, folds: Sequence["Outcome"]) -> "Outcome":
        return cls(
            BatchLosses.joined(fold.held_out for fold in folds),
            BatchLosses.joined(fold.training for fold in folds),
            sum(fold.edf for fold in folds) / len(folds),
            folds[0].null_loss,
            first_of_each_kind(warning for fold in folds for warning in fold.warnings),
        )

    def is_level_with(self, best: "Outcome", margin: float | None = None) -> bool:
        lowest = best.held_out.mean
        return self.held_out.mean - lowest <= (margin or 0) + 1e-9 * abs(lowest) + 1e-13 * best.null_loss


def first_of_each_kind(warnings: Iterable[Notice]) -> tuple[Notice, ...]:
    kinds: dict[str, Notice] = {}
    for warning in warnings:
        kinds.setdefault(warning.code, warning)
    return tuple(kinds.values())


def weights_of(spec: Spec, table: Table) -> Vector:
    return np.ones(len(table)) if (node := needs_of(spec).weights) is None else weights_in(table, node)


def predict(model: Model, rows: Table, training: Table) -> tuple[Matrix, tuple[Notice, ...]]:
    """The link-scale fit, or else each quantile, in complete rows.

    A row with levels that the model never saw gets the average of its fits at the `training` rows' levels.
    """
    columns = [variable.read(rows) for variable in model.variables]
    unseen = [i for i, variable in enumerate(model.variables) if variable.levels and columns[i].min() == UNSEEN]
    if not unseen:
        return _curves(model.estimator, columns, len(rows)), ()
    names = ", ".join(subject_of(model.variables[i].node) for i in unseen)
    warning = Notice(code="unseen_level", message=f"{names}: a level that its fold never saw got the average effect.")
    fixed = np.array([i for i in unseen if model.variables[i].role != "random"], int)
    values, weights = np.array(columns), weights_of(model.spec, training)
    patterns, pattern_of = np.unique(values[fixed] == UNSEEN, axis=1, return_inverse=True)
    curves = np.zeros((len(_curves(model.estimator, [x[:0] for x in columns], 0)), len(rows)))
    for index, pattern in enumerate(patterns.T):
        alike, new = pattern_of == index, fixed[pattern]
        seen = np.array([model.variables[i].read(training) for i in new]).reshape(len(new), len(training))
        combinations, combination_of = np.unique(seen, axis=1, return_inverse=True)
        trial = np.ascontiguousarray(values[:, alike])
        for levels, share in zip(combinations.T, np.bincount(combination_of, weights) / weights.sum(), strict=True):
            trial[new] = levels[:, None]
            curves[:, alike] += share * _curves(model.estimator, [read_only(x) for x in trial], trial.shape[1])
    return curves, (warning,)


def _curves(estimator: Estimator, columns: Sequence[Vector], rows: int) -> Matrix:
    if quantiles := estimator.quantiles(columns, rows):
        return np.array(list(quantiles.values()))
    return estimator.linear_predictors(columns, rows)


def common_measure(specs: Sequence[Spec]) -> Measure:
    """Only a likelihood can compare different distributions."""
    differ = len({(spec.distribution.name, spec.measure) for spec in specs}) > 1
    return "minus_two_log_likelihood" if differ else specs[0].measure


def score(
    model: Model, rows: Table, curves: Matrix, batches: Indices, count: int, measure: Measure | None = None
) -> BatchLosses:
    """The losses of these predictions, summed in each of `count` batches. By default, by the model's own measure."""
    y, weights, family = model.response.read(rows), weights_of(model.spec, rows), model.estimator.family
    match measure or model.spec.measure:
        case "pinball":
            slopes = np.array(model.spec.probabilities)[:, None] - (y < curves)
            losses = weights * ((y - curves) * slopes).mean(axis=0)
        case "partial_likelihood":
            columns = [variable.read(rows) for variable in model.variables]
            losses = model.estimator.held_out_losses(rows, columns, y, weights, curves[0])
        case "minus_two_log_likelihood":  # it comes as a total, which is booked on the first row of its batch
            losses, scale = np.zeros(len(y)), model.estimator.scale or math.nan
            for own in np.split(batches.argsort(), np.bincount(batches).cumsum()[:-1]):
                if own.size:
                    losses[own[0]] = -2 * family.log_likelihood_at(y[own], weights[own], curves[:, own], scale)
        case _:
            losses = family.losses(y, weights, curves[0]).deviance
    return BatchLosses.summed(losses, weights, batches, count)


def training_losses(model: Model, rows: Table, measure: Measure | None = None) -> BatchLosses:
    """Of some of its training rows. A deviance is known already, and is shared out by their number."""
    if (measure or model.spec.measure) in ("squared_error", "deviance"):
        weight = len(rows) if (node := model.needs.weights) is None else weights_in(rows, node).sum()
        return BatchLosses.single(model.metrics.deviance * (len(rows) / model.metrics.n), float(weight))
    return score(model, rows, predict(model, rows, rows)[0], np.zeros(len(rows), int), 1, measure)


def outcome(model: Model, held_out: BatchLosses, training: BatchLosses, warnings: Iterable[Notice] = ()) -> Outcome:
    null_loss = abs(model.metrics.null_deviance) / training.weight[0] * (model.spec.measure != "pinball")
    return Outcome(held_out, training, model.metrics.edf, null_loss, first_of_each_kind([*model.warnings, *warnings]))


Fit = Callable[[Spec, Stream, Run], Model]
FoldResult = Outcome | KnotworkError
