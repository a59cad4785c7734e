"""Cross-validation over a grid, and the comparison of any specs: the same rows and folds for all."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from knotwork.expressions.syntax import Node
from knotwork.families.family import Family
from knotwork.frames.description import Description
from knotwork.frames.history import with_histories
from knotwork.frames.needs import Needs
from knotwork.frames.variables import Variable
from knotwork.models.fitting import checked_description
from knotwork.search.response import settled
from knotwork.selection.assignment import assign_folds, usable
from knotwork.selection.automatic import fit_choosing
from knotwork.selection.folds import Folds
from knotwork.selection.options import CompareOptions, CrossValidateOptions, Folding, FoldOptions, FoldRule
from knotwork.selection.out_of_fold import out_of_fold
from knotwork.selection.results import Candidate, Comparison, CrossValidation, GridPoint, Validation
from knotwork.selection.scoring import BatchLosses, FoldResult, Outcome, common_measure, first_of_each_kind
from knotwork.selection.trials import run_trials
from knotwork.specs.base import BaseSpec, FamilyName, LinkName, formula_of, needs_of
from knotwork.specs.methods import AutoSpec, LinearSpec, Spec, TreeSpec, read_spec
from knotwork.support.errors import KnotworkError, SpecError
from knotwork.support.records import Notice, Vector
from knotwork.support.run import Limits, Progress, Run
from knotwork.tables.stream import Map, Stream
from knotwork.tables.table import Data
from knotwork.terms.strata import Strata

_FOLDS = 10
_FEWEST_TO_SMOOTH = 10  # distinct values


def cross_validate(
    spec: Spec | Mapping[str, Any],
    data: Data,
    *,
    grid: Mapping[str, Sequence[Any]] | None = None,
    folds: Folding | Mapping[str, Any] | None = None,
    seed: int = 0,
    predictions: bool = False,
    progress: Progress | None = None,
    limits: Limits | None = None,
    map: Map | None = None,
) -> CrossValidation:
    """Score `spec` on held-out rows, at each point of the grid. CrossValidateOptions describes the options."""
    options = CrossValidateOptions.from_user({"grid": grid, "folds": folds, "seed": seed, "predictions": predictions})
    run, axes = Run(progress, limits or Limits()), options.grid or {}
    run.limits.check_fits(math.prod(len(values) for values in axes.values()))
    given = {**spec.model_dump(exclude_defaults=True), "method": spec.method} if isinstance(spec, BaseSpec) else spec
    points = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    specs = [_at(given, point) for point in points]
    stream, steps = Stream.of(data), len(specs) + options.predictions
    validation, scores, dealt = _validate(specs, stream, options, run.part(0, steps / len(specs)), map)
    candidates, best, simplest = _rank(specs, scores, lambda _, best: best.se)
    results = tuple(GridPoint(**dict(each), params=point) for each, point in zip(candidates, points, strict=True))
    winner, last = specs[best].on_rows(stream, run), run.part(steps - 1, steps)
    held_out = out_of_fold(winner, len(stream), dealt, last) if options.predictions else None
    return CrossValidation(
        **dict(validation), results=results, best=results[best], simplest=results[simplest], predictions=held_out
    )


def compare(
    specs: Sequence[Spec | Mapping[str, Any]] | None,
    data: Data,
    *,
    y: str | None = None,
    x: str | Sequence[str] | None = None,
    family: FamilyName = "gaussian",
    link: LinkName | None = None,
    weights: str | None = None,
    folds: Folding | Mapping[str, Any] | None = None,
    seed: int = 0,
    progress: Progress | None = None,
    limits: Limits | None = None,
    map: Map | None = None,
) -> Comparison:
    """Score the specs, or else the methods that suit `y` and `x`. CompareOptions describes the options."""
    columns = {"y": y, "x": x, "family": family, "link": link, "weights": weights}
    options = CompareOptions.from_user({"specs": specs, "folds": folds, "seed": seed} | columns)
    stream, run = Stream.of(data), Run(progress, limits or Limits())
    chosen = options.specs or _usual_methods(options, stream, run)
    validation, scores, _ = _validate(chosen, stream, options, run, map)
    results, best, simplest = _rank(chosen, scores, lambda each, _: each.difference_se)
    return Comparison(**dict(validation), results=tuple(results), best=results[best], recommended=results[simplest])


def _at(spec: Mapping[str, Any], point: dict[str, Any]) -> Spec:
    try:
        return read_spec({**spec, **point})
    except SpecError as error:
        raise SpecError(f"At the grid point {point!r:.200}: {error}" if point else error) from None


def usual_term(variable: Variable, x: Vector) -> str:
    """A smooth, if there are values enough for one."""
    is_plain = variable.levels or len(np.unique(x)) < _FEWEST_TO_SMOOTH
    return variable.expression if is_plain else f"s({variable.expression})"


def _usual_methods(options: CompareOptions, stream: Stream, run: Run) -> list[Spec]:
    """From the plainest to the most flexible, each with its complexity left out."""
    gaussian = options.family == "gaussian" and options.link in (None, "identity")
    shared = {"weights": options.weights} | ({} if gaussian else {"family": options.family, "link": options.link})
    line = read_spec({"method": "linear", "y": options.y, "x": options.x, **shared})
    assert isinstance(line, LinearSpec)
    frame, names = checked_description(line, stream, run.part(0, 25)).frame, line.predictors
    terms = list(map(usual_term, frame.variables, frame.columns))
    numeric = not any(variable.levels for variable in frame.variables)
    suits = {
        "linear": True,
        "polynomial": numeric and len(names) <= 4,
        "step": numeric and len(names) == 1,
        "natural_spline": numeric and len(names) == 1,
        "smoothing_spline": numeric and len(names) == 1 and gaussian and stream.table is not None,
        "loess": numeric and len(names) <= 4 and gaussian,
        "gam": terms != [variable.expression for variable in frame.variables],
        "tree": gaussian,
    }
    columns = {"y": line.y, "x": names if len(names) > 1 else names[0]}
    formula = {"formula": f"{Node('name', line.y).text} ~ {' + '.join(terms)}"}
    methods = [method for method in suits if suits[method]]
    specs = [read_spec({"method": each, **(formula if each == "gam" else columns), **shared}) for each in methods]
    search = AutoSpec(y=line.y, x=names, family=options.family, weights=options.weights)
    return [*specs, search] if len(names) > 1 and line.distribution.has_default_link else specs


def _validate(
    specs: Sequence[Spec], stream: Stream, options: FoldOptions, run: Run, map: Map | None
) -> tuple[Validation, list[FoldResult], Folds]:
    source, setup = options.folds.source if isinstance(options.folds, FoldRule) else None, run.part(0, 100)
    specs = [_written_out(spec, stream, options.folds, setup) for spec in specs]
    _check_comparable(specs, run)
    stream = with_histories([needs_of(spec) for spec in specs], stream, run, [] if source is None else [source])
    described = _described(specs, stream, run)
    sound = [(spec, each) for spec, each in zip(specs, described, strict=True) if isinstance(each, Description)]
    if not sound:
        raise next(each for each in described if isinstance(each, KnotworkError))
    names = [name for _, each in sound for name in each.needs.columns]
    required = [node for _, each in sound for node in each.needs.required]
    blocks = (FoldRule(blocked=spec.series.time) for spec, _ in sound if spec.series)
    if isinstance(folding := options.folds or next(blocks, _FOLDS), FoldRule) and folding.source is not None:
        names.append(folding.source)
        required.append(Node("name", folding.source))
    if folding == "loo" and specs[0].measure == "partial_likelihood":
        raise SpecError("A partial likelihood compares held-out rows with each other, so give a number of folds.")
    names, (_, first) = list(dict.fromkeys(names)), sound[0]
    stream = replace(stream, kinds={name: kind for _, each in sound for name, kind in each.stream.kinds.items()})
    with run.started():
        stream, unusable = usable(stream, list(dict.fromkeys(required)), first.needs.weights, setup)
        chance = first.frame.response if first.needs.takes_labels else None
        folds = assign_folds(folding, options.seed, stream, names, unusable.usable, chance, setup)
        run.limits.check_fits(
            sum(1 if folds.scheme == "loo" and spec.has_leverages else len(folds) for spec, _ in sound)
        )
        found = iter(run_trials([spec for spec, _ in sound], folds, fit_choosing, run, map))
    warnings = list(unusable.warnings)
    scores = [each if isinstance(each, KnotworkError) else next(found) for each in described]
    errors = [result for result in scores if isinstance(result, KnotworkError)]
    if len(errors) == len(specs):
        raise errors[0]
    if errors:
        message = f"{len(errors)} of {len(specs)} candidates could not be scored. The first: {errors[0]}"
        warnings.append(Notice(code="not_fitted", message=message))
    outcomes = (result for result in scores if isinstance(result, Outcome))
    warnings += [notice for each in outcomes for notice in each.warnings if notice.code == "unseen_level"]
    validation = Validation(
        measure=common_measure([spec for spec, _ in sound]),
        n=unusable.usable,
        folds=len(folds),
        warnings=first_of_each_kind(warnings),
    )
    return validation, scores, folds


def _written_out(spec: Spec, stream: Stream, folding: Folding | None, run: Run) -> Spec:
    """With what it takes from the table settled once, for all folds. The folds' own labels are no input."""
    if not isinstance(spec, AutoSpec):
        return spec.on_rows(stream, run)
    labels = (folding.column, folding.group) if isinstance(folding, FoldRule) and spec.x is None else ()
    return settled(spec, replace(stream, names=[name for name in stream.names if name not in labels]), run)


def _check_comparable(specs: Sequence[Spec], run: Run) -> None:
    def terms_of_score(spec: Spec) -> dict[str, Any]:
        spec.check_limits(run.limits)
        formula = formula_of(spec)
        response = ", ".join(node.text for node in (*formula.times, formula.response))
        strata = [part.call.text for part in formula.components if isinstance(part.spec, Strata)]
        return {"response": response, "weights": spec.weights, "quantiles": spec.probabilities, "strata": strata}

    first, family = terms_of_score(specs[0]), specs[0].distribution
    for spec in specs[1:]:
        differences = {name: (first[name], own) for name, own in terms_of_score(spec).items() if own != first[name]}
        if not _share_a_measure(family, spec.distribution, spec.weights is not None):
            differences["family"] = family.name, spec.distribution.name
        for name, (one, other) in differences.items():
            raise SpecError(
                f"The candidates differ in {name} ({one!r} and {other!r}), so their scores cannot be compared. "
                f"Give them all the same {name}."
            )


def _share_a_measure(first: Family, second: Family, has_weights: bool) -> bool:
    """A density cannot be compared with a chance, nor a weight that is a precision with one that counts rows."""
    weigh_alike = not has_weights or first.weights_are_precisions == second.weights_are_precisions
    return first.name == second.name or (first.outcome is not None and first.outcome == second.outcome and weigh_alike)


def _described(specs: Sequence[Spec], stream: Stream, run: Run) -> list[Description | KnotworkError]:
    """Faults in the data are found once, on all rows. Specs with the same variables share the answer."""
    found: dict[Needs, Description | KnotworkError] = {}
    variables = [replace(needs_of(spec), bins=(), if_labels="") for spec in specs]
    for spec, uses in zip(specs, variables, strict=True):
        if uses not in found:
            try:
                description = checked_description(spec, stream, run.part(0, 25))
                found[uses] = replace(description, frame=description.frame.take(np.empty(0, int)))
            except KnotworkError as error:
                found[uses] = type(error)(str(error))  # without the traceback, which holds the rows
    return [found[uses] for uses in variables]


def _rank(
    specs: Sequence[Spec], scores: list[FoldResult], margin: Callable[[Candidate, Candidate], float | None]
) -> tuple[list[Candidate], int, int]:
    """The candidates, the best one's place, and the place of the simplest within `margin(it, best)` of that."""
    scored = {index: result for index, result in enumerate(scores) if isinstance(result, Outcome)}
    best = min(scored, key=lambda index: scored[index].held_out.mean)
    results = [_candidate(spec, result, scored[best]) for spec, result in zip(specs, scores, strict=True)]
    close = [i for i, each in scored.items() if each.is_level_with(scored[best], margin(results[i], results[best]))]
    return results, best, min(close, key=lambda index: _complexity(specs[index], scored[index].edf))


def _complexity(spec: Spec, edf: float) -> float:
    """A tree estimates its splits as well as its leaves. Rounding lets a smooth that is a line tie with the line."""
    return round(2 * edf - 1 if isinstance(spec, TreeSpec) else edf, 1)


def _candidate(spec: Spec, result: FoldResult, best: Outcome) -> Candidate:
    if isinstance(result, KnotworkError):
        return Candidate(spec=spec, error=str(result))
    held_out, training = result.held_out, result.training
    return Candidate(
        spec=spec,
        score=held_out.mean,
        se=held_out.se,
        training_score=training.mean,
        training_se=training.se,
        edf=result.edf,
        difference=held_out.mean - best.held_out.mean,
        difference_se=BatchLosses(held_out.loss - best.held_out.loss, held_out.weight).se,
        warnings=result.warnings,
    )
