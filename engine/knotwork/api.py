"""The calls as people make them: with formulas and keywords, a progress bar, and a memory of the rows that were given.

`progress` is True for a bar once the work is slow, False or None for silence, or a callback.
"""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import orjson

from knotwork.frames.history import with_histories
from knotwork.inference import all_residuals, basis_matrix
from knotwork.inference.evaluation import measures
from knotwork.inference.evaluation.results import Evaluation
from knotwork.models.model import Model
from knotwork.models.provenance import Provenance
from knotwork.selection import comparison
from knotwork.selection.automatic import fit_choosing
from knotwork.selection.options import CompareOptions, Folding
from knotwork.selection.results import Comparison, CrossValidation
from knotwork.specs.base import needs_of
from knotwork.specs.methods import read_spec
from knotwork.specs.shorthand import SpecLike, candidates, spelled_out
from knotwork.support.errors import SpecError
from knotwork.support.progress import watched
from knotwork.support.run import Limits, Progress, Run
from knotwork.tables.remembered import remember, snapshot
from knotwork.tables.stream import Map, Stream
from knotwork.tables.table import Data


def fit(
    spec: SpecLike,
    data: Data,
    *,
    tags: Mapping[str, str] | None = None,
    keep_rows: bool = True,
    progress: Progress | bool | None = True,
    limits: Limits | None = None,
    **fields: Any,
) -> Model:
    """Fit a formula or a spec. `fields` are the spec's, as in `fit("y ~ s(x)", rows, family="gamma")`.

    A complexity that is left out is chosen by cross-validation. With `keep_rows`, the model remembers the columns
    that it used, for its plots. They are never saved or pickled with it.
    """
    tags = tags and Provenance.from_user({"tags": tags}).tags  # so that a bad one is refused before the work
    with watched(progress, "Fitting") as report, (run := Run(report, limits or Limits())).started():
        given, rows = read_spec(spelled_out(spec, fields)), Stream.of(data)
        given.check_limits(run.limits)
        stream = with_histories([needs_of(given := given.on_rows(rows, run))], rows, run)
        model = fit_choosing(given, stream, run)
    model = model.labelled(tags=tags) if tags else model
    return remember(model, snapshot(rows, model.needs.given)) if keep_rows else model


def load(path: str | PathLike[str]) -> Model:
    """The model in a file from `Model.save`, from `knotwork fit --out` or from the service's export."""
    try:
        stored = orjson.loads(Path(path).read_text("utf-8-sig"))
    except ValueError as error:
        raise SpecError(f"{path} is not valid JSON: {error}.") from None
    return Model.load(stored)


def cross_validate(
    spec: SpecLike,
    data: Data,
    *,
    grid: Mapping[str, Sequence[Any]] | None = None,
    folds: Folding | Mapping[str, Any] | None = None,
    seed: int = 0,
    predictions: bool = False,
    progress: Progress | bool | None = True,
    limits: Limits | None = None,
    map: Map | None = None,
    **fields: Any,
) -> CrossValidation:
    """Score a formula or a spec on held-out rows, at each point of the grid. `fields` are the spec's."""
    options: dict[str, Any] = {"grid": grid, "folds": folds, "seed": seed, "predictions": predictions, "map": map}
    with watched(progress, "Cross-validating") as report:
        study = comparison.cross_validate(spelled_out(spec, fields), data, progress=report, limits=limits, **options)
    return study.indexed_like(data, "predictions") if predictions else study


def compare(
    specs: Sequence[SpecLike] | None,
    data: Data,
    *,
    folds: Folding | Mapping[str, Any] | None = None,
    seed: int = 0,
    progress: Progress | bool | None = True,
    limits: Limits | None = None,
    map: Map | None = None,
    **fields: Any,
) -> Comparison:
    """Score formulas or specs on the same folds. `fields`, such as `family`, go into each of them.

    With None for the specs, give `y` and `x`, and the methods that suit them are tried.
    """
    options = CompareOptions.from_user({"folds": folds, "seed": seed} | candidates(specs, fields))
    stream = Stream.of(data)
    with watched(progress, "Comparing") as report:
        study = comparison.compare(data=stream, progress=report, limits=limits, map=map, **dict(options))
    return remember(study, stream)


def evaluate(
    model: Model, data: Data, *, progress: Progress | bool | None = True, limits: Limits | None = None, **fields: Any
) -> Evaluation:
    """Judge a model on rows that hold its response. `fields` are those of EvaluateOptions, such as `by`."""
    with watched(progress, "Evaluating") as report:
        return measures.evaluate(model, data, progress=report, limits=limits, **fields)


def residuals(model: Model, data: Data) -> all_residuals.Residuals:
    """Of each row that the fit used. `data` are the training rows."""
    found = all_residuals.residuals(model, data)
    return found.indexed_like(data, "rows", found.row)


def basis(term: str, data: Data, *, limits: Limits | None = None) -> basis_matrix.BasisMatrix:
    """The columns of a term such as `bs(x, df=4)`."""
    return basis_matrix.basis(term, data, limits=limits).indexed_like(data, "matrix")
