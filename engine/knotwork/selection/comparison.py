"""Cross-validation over a grid, and the comparison of any specs: the same rows and folds for all."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any, TypeVar

import numpy as np
from pydantic import ValidationError

from knotwork.additive.fitting import check_response
from knotwork.data import Data, Table
from knotwork.errors import DataError, KnotworkError, SpecError, explain
from knotwork.fitting import training_frame
from knotwork.formula.expressions import as_numbers
from knotwork.formula.syntax import Node
from knotwork.formula.terms import formula_of, used_columns
from knotwork.frame import Frame
from knotwork.parallel import one_blas_thread
from knotwork.records import Notice
from knotwork.run import Limits, Progress, Run
from knotwork.selection.automatic import fit_choosing
from knotwork.selection.folds import deal
from knotwork.selection.options import CompareOptions, CrossValidateOptions, Folding, FoldOptions, FoldRule
from knotwork.selection.results import Candidate, Comparison, CrossValidation, GridPoint, Study
from knotwork.selection.scoring import Outcome, Sums, family_of, first_of_each_kind, measure_of
from knotwork.selection.trials import Map, Verdict, check_fits, evaluate, has_leverages
from knotwork.spec import AdditiveSpec, BaseSpec, FamilyName, GamSpec, LinearSpec, Spec, TreeSpec, read_spec

_Options = TypeVar("_Options", bound=FoldOptions)
_FEWEST_TO_SMOOTH = 10  # distinct values


def cross_validate(
    spec: Spec | Mapping[str, Any],
    data: Data,
    *,
    grid: Mapping[str, Sequence[Any]] | None = None,
    folds: Folding | Mapping[str, Any] = 10,
    seed: int = 0,
    progress: Progress | None = None,
    limits: Limits | None = None,
    map: Map | None = None,
) -> CrossValidation:
    """Score `spec` on held-out rows, at each point of the grid. CrossValidateOptions describes the options."""
    options = _read(CrossValidateOptions, grid=grid, folds=folds, seed=seed)
    run, axes = Run(progress, limits or Limits()), options.grid or {}
    check_fits(math.prod(len(values) for values in axes.values()), run)
    given = {**spec.model_dump(exclude_defaults=True), "method": spec.method} if isinstance(spec, BaseSpec) else spec
    points = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    specs = [_at(given, point) for point in points]
    study, verdicts = _study(specs, Table.of(data), options, run, map)
    candidates, best, simplest = _rank(specs, verdicts, lambda _, best: best.se)
    results = tuple(GridPoint(**dict(each), params=point) for each, point in zip(candidates, points, strict=True))
    return CrossValidation(**dict(study), results=results, best=results[best], simplest=results[simplest])


def compare(
    specs: Sequence[Spec | Mapping[str, Any]] | None,
    data: Data,
    *,
    y: str | None = None,
    x: str | Sequence[str] | None = None,
    family: FamilyName = "gaussian",
    weights: str | None = None,
    folds: Folding | Mapping[str, Any] = 10,
    seed: int = 0,
    progress: Progress | None = None,
    limits: Limits | None = None,
    map: Map | None = None,
) -> Comparison:
    """Score the specs, or else the methods that suit `y` and `x`. CompareOptions describes the options."""
    options = _read(CompareOptions, specs=specs, y=y, x=x, family=family, weights=weights, folds=folds, seed=seed)
    table = Table.of(data)
    chosen = options.specs or _usual_methods(options, table)
    study, verdicts = _study(chosen, table, options, Run(progress, limits or Limits()), map)
    results, best, simplest = _rank(chosen, verdicts, lambda each, _: each.difference_se)
    return Comparison(**dict(study), results=tuple(results), best=results[best], recommended=results[simplest])


def _read(kind: type[_Options], **fields: Any) -> _Options:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise SpecError(explain(error)) from None


def _at(spec: Mapping[str, Any], point: dict[str, Any]) -> Spec:
    try:
        return read_spec({**spec, **point})
    except SpecError as error:
        raise SpecError(f"At the grid point {point!r:.200}: {error}" if point else error) from None


def _usual_methods(options: CompareOptions, table: Table) -> list[Spec]:
    """From the plainest to the most flexible, each with its complexity left out."""
    shared = {"weights": options.weights} | ({} if options.family == "gaussian" else {"family": options.family})
    line = read_spec({"method": "linear", "y": options.y, "x": options.x, **shared})
    assert isinstance(line, LinearSpec)
    frame, names = training_frame(line, table), line.predictors
    terms = [
        variable.expression if variable.levels or len(np.unique(x)) < _FEWEST_TO_SMOOTH else f"s({variable.expression})"
        for variable, x in zip(frame.variables, frame.columns, strict=True)
    ]
    numeric, gaussian = not any(variable.levels for variable in frame.variables), options.family == "gaussian"
    suits = {
        "linear": True,
        "polynomial": numeric and len(names) <= 4,
        "step": numeric and len(names) == 1,
        "natural_spline": numeric and len(names) == 1,
        "smoothing_spline": numeric and len(names) == 1 and gaussian,
        "loess": numeric and len(names) <= 4 and gaussian,
        "gam": terms != [variable.expression for variable in frame.variables],
        "tree": gaussian,
    }
    columns = {"y": line.y, "x": names if len(names) > 1 else names[0]}
    formula = {"formula": f"{Node('name', line.y).text} ~ {' + '.join(terms)}"}
    methods = [method for method in suits if suits[method]]
    return [read_spec({"method": each, **(formula if each == "gam" else columns), **shared}) for each in methods]


def _study(
    specs: Sequence[Spec], table: Table, options: FoldOptions, run: Run, map: Map | None
) -> tuple[Study, list[Verdict]]:
    _check_comparable(specs, run)
    frames = _frames(specs, table)
    usable = [spec for spec, frame in zip(specs, frames, strict=True) if isinstance(frame, Frame)]
    if not usable:
        raise next(error for error in frames if isinstance(error, KnotworkError))
    names = [name for spec in usable for name in used_columns(spec)]
    if isinstance(options.folds, FoldRule) and options.folds.source is not None:
        names.append(options.folds.source)
    rows, warnings = _complete_rows(table, list(dict.fromkeys(names)), specs[0].weights)
    strata = training_frame(usable[0], rows).y if family_of(specs[0]) == "binomial" else None
    folds = deal(options.folds, options.seed, rows, strata)
    check_fits(sum(1 if folds.scheme == "loo" and has_leverages(spec) else len(folds) for spec in usable), run)
    with one_blas_thread():
        found = iter(evaluate(usable, rows, folds, fit_choosing, run, map))
    verdicts = [next(found) if isinstance(frame, Frame) else frame for frame in frames]
    errors = [verdict for verdict in verdicts if isinstance(verdict, KnotworkError)]
    if len(errors) == len(specs):
        raise errors[0]
    if errors:
        message = f"{len(errors)} of {len(specs)} candidates could not be scored. The first: {errors[0]}"
        warnings.append(Notice(code="not_fitted", message=message))
    warnings += [w for v in verdicts if isinstance(v, Outcome) for w in v.warnings if w.code == "unseen_level"]
    study = Study(measure=measure_of(specs[0]), n=len(rows), folds=len(folds), warnings=first_of_each_kind(warnings))
    return study, verdicts


def _check_comparable(specs: Sequence[Spec], run: Run) -> None:
    def terms_of_score(spec: Spec) -> dict[str, Any]:
        if isinstance(spec, GamSpec):
            run.limits.check_formula(spec.formula)
        response, quantiles = formula_of(spec).response.text, getattr(spec, "quantiles", None)
        return {"response": response, "family": family_of(spec), "weights": spec.weights, "quantiles": quantiles}

    first = terms_of_score(specs[0])
    for spec in specs[1:]:
        for name, value in terms_of_score(spec).items():
            if value != first[name]:
                raise SpecError(
                    f"The candidates differ in {name} ({first[name]!r} and {value!r}), so their scores cannot be "
                    f"compared. Give them all the same {name}."
                )


def _frames(specs: Sequence[Spec], table: Table) -> list[Frame | KnotworkError]:
    """Faults in the data are found once, on all rows. Specs with the same variables share the answer."""
    found: dict[Any, Frame | KnotworkError] = {}
    for spec in specs:
        if (uses := formula_of(spec).uses) not in found:
            try:
                found[uses] = frame = training_frame(spec, table)
                if isinstance(spec, AdditiveSpec):
                    check_response(spec, frame)
            except KnotworkError as error:
                found[uses] = error
    return [found[formula_of(spec).uses] for spec in specs]


def _complete_rows(table: Table, names: list[str], weights: str | None) -> tuple[Table, list[Notice]]:
    """The rows that every candidate can use, in a table that pickles."""
    gaps = {name: missing for name in names if (missing := np.isnan(table[name].values)).any()}
    dropped, warnings = np.logical_or.reduce([np.zeros(len(table), bool), *gaps.values()]), []
    if gaps:
        message = f"Dropped {dropped.sum()} of {len(table)} rows for missing values in {', '.join(map(repr, gaps))}."
        warnings.append(Notice(code="rows_dropped", message=message))
    if weights is not None:
        dropped |= as_numbers(table[weights], Node("name", weights), table).values == 0
    kept = np.flatnonzero(~dropped)
    if len(kept) < 3:
        raise DataError(f"{len(kept)} row(s) are complete in every column used, and cross-validation needs three.")
    columns = {name: table[name].take(kept) if len(kept) < len(table) else table[name] for name in names}
    return Table(names, len(kept), columns.__getitem__, kept + table.row_number(0)), warnings


def _rank(
    specs: Sequence[Spec], verdicts: list[Verdict], margin: Callable[[Candidate, Candidate], float | None]
) -> tuple[list[Candidate], int, int]:
    """The candidates, the best one's place, and the place of the simplest within `margin(it, best)` of that."""
    scored = {index: verdict for index, verdict in enumerate(verdicts) if isinstance(verdict, Outcome)}
    best = min(scored, key=lambda index: scored[index].held_out.mean)
    results = [_candidate(spec, verdict, scored[best]) for spec, verdict in zip(specs, verdicts, strict=True)]
    close = [i for i, each in scored.items() if each.is_level_with(scored[best], margin(results[i], results[best]))]
    return results, best, min(close, key=lambda index: _complexity(specs[index], scored[index].edf))


def _complexity(spec: Spec, edf: float) -> float:
    """A tree estimates its splits as well as its leaves. Rounding lets a smooth that is a line tie with the line."""
    return round(2 * edf - 1 if isinstance(spec, TreeSpec) else edf, 1)


def _candidate(spec: Spec, verdict: Verdict, best: Outcome) -> Candidate:
    if isinstance(verdict, KnotworkError):
        return Candidate(spec=spec, error=str(verdict))
    held_out, training = verdict.held_out, verdict.training
    return Candidate(
        spec=spec,
        score=held_out.mean,
        se=held_out.se,
        training_score=training.mean,
        training_se=training.se,
        edf=verdict.edf,
        difference=held_out.mean - best.held_out.mean,
        difference_se=Sums(held_out.loss - best.held_out.loss, held_out.weight).se,
        warnings=verdict.warnings,
    )
