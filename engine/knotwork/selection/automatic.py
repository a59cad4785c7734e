"""Fitting a spec that may leave its complexity out: climb a ladder of candidates while that lowers the error."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from knotwork.frames.description import Description
from knotwork.frames.frame import Frame
from knotwork.methods.results import Choice, CurvePoint
from knotwork.models.fitting import checked_description, fit_as_given, suited
from knotwork.models.model import Model
from knotwork.search.fitting import fit_by_search
from knotwork.selection.assignment import assign_folds, batches_of_groups, usable
from knotwork.selection.folds import Folds
from knotwork.selection.ladders import ladder
from knotwork.selection.options import FoldRule
from knotwork.selection.repeats import design_points, held_together, refuse_swings
from knotwork.selection.scoring import BatchLosses, Fit, FoldResult, Outcome, outcome, training_losses
from knotwork.selection.trials import run_trials
from knotwork.specs.methods import AutoSpec, LoessSpec, Spec
from knotwork.support.errors import LimitError
from knotwork.support.records import Vector
from knotwork.support.run import Run
from knotwork.tables.stream import Stream
from knotwork.tables.table import Table

_FOLDS = 5
_PATIENCE = 3  # rungs past the best
_MOST_REFITS = 10  # in one leave-one-out; plain folds are cheaper than more
_WORTH_A_MEAN_LEVERAGE = 1000  # rows
_WORTH_FOLDS = 200_000  # rows; beyond this a single hold-out is precise enough
_FEW_INPUTS = 20  # distinct ones, each of which can be a fold
_HOLDOUT = FoldRule(holdout=0.2)


class _TooManyRefits(Exception):
    pass


def fit_choosing(spec: Spec, stream: Stream, run: Run) -> Model:
    """The caller has checked the spec's limits, and written it out with `on_rows`."""
    if isinstance(spec, AutoSpec):
        return fit_by_search(spec, stream, run)
    if not (fields := spec.left_out):
        return fit_as_given(spec, stream, run)
    stream, choices = suited(spec, stream, run), []
    description = checked_description(spec, stream, run.part(0, 5))
    for index, field in enumerate(fields):
        # With the strength open too, the size is chosen first, unpenalised.
        base = spec.changed(penalty=None) if index < len(fields) - 1 else spec
        choices.append(_choose(base, field, description, run.part(0.9 * index, len(fields))))
        spec = spec.changed(**{field: choices[-1].value})
    return fit_as_given(spec, stream, run.part(9, 10)).model_copy(update={"selection": tuple(choices)})


def _choose(spec: Spec, field: str, description: Description, run: Run) -> Choice:
    """By the cheapest scores that can be trusted."""
    frame, needs = description.frame, description.needs
    names, rows = needs.columns, len(frame)
    groups, points = (None, None) if field in ("cp", "strength") else (held_together(frame), design_points(frame))
    repeats, in_memory = groups is not None or points is not None, Stream.of(frame.table)
    fit = fit_as_given if points is None else partial(_fit_without_swings, points)
    chance, setup = frame.response if needs.takes_labels else None, run.part(0, 100)

    def climb(folds: Folds) -> Choice:
        return _climb(spec, field, frame, len(folds), lambda specs, run: run_trials(specs, folds, fit, run), run)

    if spec.series:
        stream, _ = usable(description.stream, needs.required, needs.weights, setup)
        return climb(assign_folds(FoldRule(blocked=spec.series.time), 0, stream, names, description.count, None, setup))
    if rows < description.count and groups is None:
        stream, _ = usable(description.stream, needs.required, needs.weights, setup)
        return climb(assign_folds(_HOLDOUT, 0, stream, names, description.count, chance, setup))
    if isinstance(spec, LoessSpec) and frame.weights is None and rows > _WORTH_A_MEAN_LEVERAGE and not repeats:
        return _climb(spec, field, frame, rows, partial(_generalised, frame.table), run)
    if spec.has_leverages and (rows <= _WORTH_FOLDS or repeats):
        alone = np.arange(rows) if groups is None else groups
        each = Folds.by(lambda _: alone, in_memory, names, int(alone.max()) + 1, "loo")
        with suppress(_TooManyRefits):
            return _climb(spec, field, frame, len(each), partial(_by_leverages, each, fit), run)
    if groups is None:
        folding = min(_FOLDS, rows) if rows <= _WORTH_FOLDS else _HOLDOUT
        return climb(assign_folds(folding, 0, in_memory, names, rows, chance, setup))
    sizes = np.bincount(groups)
    count = _FOLDS if len(sizes) > _FEW_INPUTS else len(sizes)
    batches = batches_of_groups(np.arange(float(len(sizes))), sizes, count, 0)[groups]
    return climb(Folds.by(lambda _: batches, in_memory, names, count))


def _fit_without_swings(points: Vector, spec: Spec, stream: Stream, run: Run) -> Model:
    return refuse_swings(fit_as_given(spec, stream, run), points)


def _by_leverages(folds: Folds, fit: Fit, specs: list[Spec], run: Run) -> list[FoldResult]:
    results = run_trials(specs, folds, fit, replace(run, limits=replace(run.limits, fits=_MOST_REFITS)))
    if any(isinstance(result, LimitError) for result in results):
        raise _TooManyRefits
    return results


def _generalised(table: Table, specs: list[Spec], run: Run) -> list[FoldResult]:
    """Leave-one-out with every leverage at the mean, which spares a LOESS two of its three passes."""
    results: list[FoldResult] = []
    for index, spec in enumerate(specs):
        model = fit_as_given(spec, Stream.of(table), run.part(index, len(specs)))
        loss = model.metrics.deviance / (1 - model.metrics.edf / len(table)) ** 2
        results.append(outcome(model, BatchLosses.single(loss, len(table)), training_losses(model, table)))
    return results


def _climb(
    spec: Spec, field: str, frame: Frame, folds: int, judge: Callable[[list[Spec], Run], list[FoldResult]], run: Run
) -> Choice:
    """The value with the lowest score. If none can be scored, the simplest."""
    values, reach = ladder(spec, field, frame)
    scored: dict[int, Outcome] = {}
    tried = best = 0
    while len(frame) > 2 and tried < (reach := min(reach, len(values))):
        specs = [spec.changed(**{field: value}) for value in values[tried:reach]]
        results = judge(specs, run.part(tried / len(specs), len(values) / len(specs)))
        scored |= {rung: each for rung, each in enumerate(results, tried) if isinstance(each, Outcome)}
        if not scored:
            break
        lowest = min(scored.values(), key=lambda each: each.held_out.mean)
        best = next(rung for rung, each in scored.items() if each.is_level_with(lowest))
        tried, reach = reach, best + 1 + _PATIENCE
    curve = tuple(
        CurvePoint(value=values[rung], score=each.held_out.mean, se=each.held_out.se, training_score=each.training.mean)
        for rung, each in scored.items()
    )
    return Choice(field=field, value=values[best], measure=spec.measure, folds=folds, curve=curve)
