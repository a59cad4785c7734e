"""Each candidate in each fold: fit on some rows, and score the others."""

import builtins
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain

import numpy as np

from knotwork.families.family import Measure
from knotwork.frames.description import describe_stream
from knotwork.frames.frame import sampled
from knotwork.methods.tree.nodes import Tree
from knotwork.models.model import Model
from knotwork.search.wild import uncapped
from knotwork.selection.cross_products import outcomes_from_sums
from knotwork.selection.folds import BATCH, Fold, Folds, batches_of
from knotwork.selection.leverages import by_leverages
from knotwork.selection.scoring import (
    BatchLosses,
    Fit,
    FoldResult,
    Outcome,
    common_measure,
    outcome,
    predict,
    score,
    training_losses,
)
from knotwork.selection.strengths import follows_a_path, outcomes_along_path
from knotwork.specs.base import needs_of
from knotwork.specs.methods import AutoSpec, Spec, TreeSpec
from knotwork.support.errors import DataError, KnotworkError
from knotwork.support.parallel import thread_map
from knotwork.support.records import Matrix, Notice
from knotwork.support.run import Run
from knotwork.tables.stream import Map, Stream
from knotwork.tables.table import Table

_AVERAGED_ROWS = 20_000  # of a stream, for the levels that stand in for an unseen one


@dataclass(frozen=True)
class Trial:
    """Some fits, and the one pass that scores them."""

    groups: list[list[Spec]]
    """Each takes one fit: a spec, or trees that differ only in cp."""
    fold: int | None
    """None to leave out every row by its leverage."""
    measure: Measure
    run: Run


def run_trials(specs: Sequence[Spec], folds: Folds, fit: Fit, run: Run, map: Map | None = None) -> list[FoldResult]:
    """Each spec's outcome over all folds, or its first error. Every row must be usable by every spec."""
    found: list[dict[int | None, FoldResult]] = [{} for _ in specs]
    wanted: list[tuple[list[list[int]], int | None]] = []
    measure = common_measure(specs)
    for group in _sharing_work(specs):
        own, table = [specs[index] for index in group], folds.stream.table
        if folds.scheme == "loo" and own[0].has_leverages:
            wanted += [([[index]], None) for index in group]
        elif table is not None and (short_cut := _short_cut(own, measure)):
            for fold, outcomes in enumerate(short_cut(own, table, folds, run)):
                for index, each in zip(group, outcomes, strict=True):
                    if each:
                        found[index][fold] = each
                    else:
                        wanted.append(([[index]], fold))
        else:
            fits = [group] if isinstance(own[0], TreeSpec) else [[index] for index in group]
            wanted += [([each], fold) for each in fits for fold in range(len(folds))]
    if folds.stream.table is None:  # passes are dear, so a fold's candidates share them, and each uses the whole map
        groups = [group for [group], fold in wanted if fold == 0]
        wanted, map = [(groups, fold) for fold in range(len(folds))], None
    trials = [  # a callback cannot travel, so another map is heard from only between results
        Trial(
            [[specs[i] for i in group] for group in groups],
            fold,
            measure,
            Run(None, run.limits) if map else run.part(place, len(wanted)),
        )
        for place, (groups, fold) in enumerate(wanted)
    ]
    own_map = builtins.map if folds.stream.table is None else thread_map
    results = (map or own_map)(partial(_attempt, fit, folds, {}), trials)
    for place, ((groups, where), own_results) in enumerate(zip(wanted, results, strict=True)):
        run.report((place + 1) / len(trials))
        for index, result in zip(chain(*groups), own_results, strict=True):
            found[index][where] = result
    return [_overall([each[fold] for fold in sorted(each, key=lambda fold: fold or 0)]) for each in found]


def _sharing_work(specs: Sequence[Spec]) -> Iterable[list[int]]:
    groups = defaultdict(list)
    for index, spec in enumerate(specs):
        field = "strength" if getattr(spec, "penalty", None) else spec.nested_field or ""
        groups[spec if getattr(spec, field, None) is None else spec.model_copy(update={field: 1})].append(index)
    return groups.values()


def _short_cut(specs: Sequence[Spec], measure: Measure) -> Callable[..., list[list[Outcome | None]]] | None:
    if specs[0].has_fixed_span and measure == "squared_error":
        return outcomes_from_sums
    return outcomes_along_path if follows_a_path(specs, measure) else None


def _overall(results: list[FoldResult]) -> FoldResult:
    outcomes = []
    for result in results:
        if isinstance(result, KnotworkError):
            return result
        outcomes.append(result)
    with np.errstate(all="ignore"):
        joined = Outcome.joined(outcomes)
        if np.isfinite([joined.held_out.mean, joined.training.mean]).all():
            return joined
    return DataError("Its predictions for some held-out rows are too far off to score. Try a simpler model.")


def _attempt(fit: Fit, folds: Folds, failures: dict[Spec, KnotworkError], trial: Trial) -> list[FoldResult]:
    """One failed fold decides for its candidate, so `failures` spares the rest.

    Errors are made anew, because a traceback holds on to the fold's rows.
    """
    if trial.fold is None:
        try:
            return [by_leverages(fit, trial.groups[0][0], Table.of(folds.stream.table), trial.measure, trial.run)]
        except KnotworkError as error:
            return [type(error)(str(error))]
    fold, steps, models = folds[trial.fold], len(trial.groups) + 0.2, dict[int, list[Model]]()
    training, seen = folds.training(fold), list[Table]()
    for place, group in enumerate(trial.groups):
        try:
            if group[0] not in failures:
                models[place] = list(_models(fit, group, training, trial.run.part(place, steps)))
                seen += [levels_seen(models[place][0], training, trial.run.part(0, 100))] * len(group)
        except KnotworkError as error:
            failures[group[0]] = type(error)("In a fold's training rows: " * isinstance(error, DataError) + str(error))
    fitted = list(chain(*models.values()))
    task = partial(_score_part, fitted, seen, fold, trial.measure)
    outcomes = _outcomes(fitted, folds.stream.each(task, folds.stream.names, trial.run.part(5 * steps - 1, 5 * steps)))
    return [
        next(outcomes) if place in models else failures[group[0]]
        for place, group in enumerate(trial.groups)
        for _ in group
    ]


def _models(fit: Fit, specs: list[Spec], training: Stream, run: Run) -> Iterator[Model]:
    """Trees are all pruned from the largest."""
    model = fit(min(specs, key=lambda spec: getattr(spec, "cp", None) or 0), training, run)
    for spec in specs:
        if isinstance(spec, TreeSpec) and spec.cp and isinstance(model.estimator, Tree):
            tree = model.estimator.pruned(spec.cp)
            metrics = model.metrics.model_copy(update={"deviance": tree.rss, "edf": tree.leaves})
            yield model.model_copy(update={"estimator": tree, "metrics": metrics})
        else:
            yield uncapped(model, spec) if isinstance(spec, AutoSpec) else model


def levels_seen(model: Model, training: Stream, run: Run) -> Table:
    """The training rows, or of a stream a sample, as far as `predict` needs them."""
    if training.table is not None:
        return training.table
    if not any(variable.levels for variable in model.variables):
        return Table.of({}).select([])
    needs = needs_of(model.spec)
    return sampled(describe_stream(needs, training, run).frame, _AVERAGED_ROWS).table.select(needs.columns)


def _outcomes(models: list[Model], parts: Iterable["_Scores"]) -> Iterator[Outcome]:
    for model, (sums, warnings) in zip(models, zip(*reduce(_added, parts), strict=True), strict=True):
        yield outcome(model, BatchLosses(*sums[:, :-1]), BatchLosses(*sums[:, -1:]), warnings)


_Scores = tuple[Matrix, list[tuple[Notice, ...]]]
"""Each model's loss and weight in the held-out batches and then in the training rows, and its warnings."""


def _added(left: _Scores, right: _Scores) -> _Scores:
    return left[0] + right[0], [old or new for old, new in zip(left[1], right[1], strict=True)]


def _score_part(models: list[Model], seen: list[Table], fold: Fold, measure: Measure, table: Table) -> _Scores:
    batches = table[BATCH].values
    held, training = (table.take(np.flatnonzero(mask)) for mask in (fold.holds(batches), fold.trains(batches)))
    sums, warnings = np.zeros((len(models), 2, len(fold.held) + 1)), list[tuple[Notice, ...]]([()] * len(models))
    for index, model in enumerate(models):
        if len(held):
            curves, warnings[index] = predict(model, held, seen[index])
            own = batches_of(held) - fold.held.start
            sums[index, :, :-1] = score(model, held, curves, own, len(fold.held), measure)
        if len(training):
            sums[index, :, -1:] = training_losses(model, training, measure)
    return sums, warnings
