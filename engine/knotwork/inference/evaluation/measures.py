"""From a model and rows to an evaluation."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from scipy.special import logit

from knotwork.expressions.evaluation import subject_of
from knotwork.families.binomial import Binomial
from knotwork.families.classes import Classes
from knotwork.families.distribution import Distribution
from knotwork.families.poisson import Poisson
from knotwork.frames.frame import some_of, usable_rows
from knotwork.frames.history import with_history
from knotwork.frames.variables import UNSEEN, refuse_infinite
from knotwork.inference.evaluation.classes import scored_classes
from knotwork.inference.evaluation.groups import ScoredRows
from knotwork.inference.evaluation.ranking import lorenz, ranks_of, roc
from knotwork.inference.evaluation.results import EvaluateOptions, Evaluation
from knotwork.inference.evaluation.survival import scored_spells
from knotwork.inference.rows import exposures, offsets
from knotwork.models.fitting import fit_as_given
from knotwork.models.model import Model
from knotwork.models.prediction import Prediction, PredictOptions, read_rows
from knotwork.selection.scoring import score, weights_of
from knotwork.specs.methods import read_spec
from knotwork.support.errors import DataError, KnotworkError
from knotwork.support.records import Indices, Matrix, Notice, Vector
from knotwork.support.run import Limits, Progress, Run
from knotwork.support.supervision import reserve
from knotwork.tables.stream import Stream
from knotwork.tables.table import Data, Table

_MOST_SEARCHED = 10_000  # rows whose prediction intervals are found, in a family where each takes a search


def evaluate(
    model: Model, data: Data, *, progress: Progress | None = None, limits: Limits | None = None, **fields: Any
) -> Evaluation:
    """Judge a model on rows that hold its response. `fields` are those of EvaluateOptions, such as `by`."""
    options = EvaluateOptions.from_user(fields)
    with (run := Run(progress, limits or Limits())).started(), np.errstate(all="ignore"):
        table, linked, warnings = _predictable_rows(model, Stream.of(data), options, run)
        reserve("evaluation", 8 * len(table) * (len(model.variables) + 40))
        eta, quantiles, offset = linked.prediction, linked.quantiles or {}, offsets(model, table)
        curves = np.array(list((linked.parameters or quantiles).values()) or [eta])
        if linked.probabilities:
            eta, offset = logit(np.max(list(linked.probabilities.values()), axis=0)), 0 * offset
        rows, baseline, concordance = (
            scored_spells(model, table, eta)
            if model.spec.is_survival
            else (_scored(model, table, eta, curves, options), 0, None)
        )
        ranks, everyone = ranks_of(rows.rate), np.zeros(len(table), np.int64)
        [overall] = rows.groups(everyone, ["all"])
        return Evaluation(
            outcome="the likeliest class is right" if linked.probabilities else model.outcome,
            n=len(table),
            measure=model.spec.measure,
            score=score(model, table, curves, everyone, 1).mean,
            rmse=overall.rmse,
            mae=np.average(np.abs(rows.y - rows.mean), weights=rows.weights),
            **_discrimination(model, rows, ranks),
            concordance=concordance,
            calibration_intercept=_refitted(model, rows, "offset(eta)", run.part(2, 4), eta=eta + baseline),
            calibration_slope=_refitted(
                model, rows, "x + offset(o)", run.part(3, 4), x=eta - offset, o=offset + baseline
            ),
            level=options.level,
            coverage=overall.coverage,
            quantile_coverage={p: np.average(rows.y <= q, weights=rows.weights) for p, q in quantiles.items()},
            extrapolated=linked.extrapolated.mean(),
            extrapolated_by={
                variable.name: read_rows([variable], table, PredictOptions(unseen="average")).extrapolated.mean()
                for variable in model.variables
                if variable.is_bounded or variable.levels
            },
            overall=overall,
            calibration=rows.by_prediction(ranks, options.bins),
            by={name: rows.by_column(name, table[name], options.bins) for name in options.by},
            warnings=warnings,
        )


def _predictable_rows(
    model: Model, stream: Stream, options: EvaluateOptions, run: Run
) -> tuple[Table, Prediction, tuple[Notice, ...]]:
    """The rows that a fit could use and that have a prediction, that on the link scale, and warnings of the others."""
    needs = model.needs
    whole = Table.of(stream.collected(list(dict.fromkeys([*needs.given, *options.by])), "An evaluation", run).table)
    table, _, unusable = usable_rows(needs.required, needs.weights, with_history(needs, whole, model.step))
    unusable.refuse_if_all(needs.weights)
    predict = partial(model.predict, scale="link", extrapolation=options.extrapolation, unseen=options.unseen)
    found = predict(table)
    kept = np.flatnonzero(np.isfinite(model.estimator.family.link.mean(found.prediction)))
    warnings = unusable.warnings + found.warnings
    if not len(kept):
        raise DataError(" ".join(["No row has a prediction.", *(each.message for each in found.warnings)]))
    if dropped := len(table) - len(kept):
        message = f"Dropped {dropped} of {len(table)} rows that have no prediction."
        return (table := table.take(kept)), predict(table), (*warnings, Notice(code="rows_dropped", message=message))
    return table, found, warnings


def _scored(model: Model, table: Table, eta: Vector, curves: Matrix, options: EvaluateOptions) -> ScoredRows:
    family, y, weights = model.estimator.family, _response(model, table), weights_of(model.spec, table)
    if isinstance(family, Classes):
        return scored_classes(family.probabilities(curves), y, weights)
    mean, covered = family.link.mean(eta), np.full(len(table), np.nan)
    if not (family.is_chance and (weights == 1).all()):  # an interval for one yes or no says nothing
        some = some_of(len(table), len(table) if family.is_normal else _MOST_SEARCHED)
        wanted = options.model_dump(include={"level", "extrapolation", "unseen"})
        found = model.predict(table.take(some), interval="prediction", **wanted)
        assert found.lower is not None and found.upper is not None
        slack = 1e-9 * np.abs(y[some]) * (not family.is_normal)  # a rate may be on an end, but for rounding
        is_inside = (found.lower - slack <= y[some]) & (y[some] <= found.upper + slack)
        covered[some] = np.where(np.isnan(found.lower + found.upper), np.nan, is_inside)
    # A distribution of several parameters may have no variance to state, so each row's own squared error stands in.
    spread = (model.estimator.scale or np.nan) * family.variance(mean) / weights
    return ScoredRows(
        y=y,
        mean=mean,
        weights=weights,
        exposure=exposures(model, table),
        # Where a weight counts cases and is no precision, its cases' errors are independent all the same.
        variance=(y - mean) ** 2 if isinstance(family, Distribution) else spread,
        covered=covered,
    )


def _response(model: Model, table: Table) -> Vector:
    response, family = model.response, model.estimator.family
    y = response.read(table)
    refuse_infinite(response.node, y, table)
    if response.levels and (y == UNSEEN).any():
        raise response.unseen_error(table, int(np.argmax(y == UNSEEN)))
    if (rows := np.flatnonzero(family.unsupported(y))).size:
        raise DataError(
            f"{subject_of(response.node)} must be {family.support} for family {family.name!r}, "
            f"but row {table.row_number(rows[0])} has {y[rows[0]]:g}."
        )
    return y


def _discrimination(model: Model, rows: ScoredRows, ranks: Indices) -> dict[str, Any]:
    """The measures of ranking that suit the response."""
    found: dict[str, Any] = {}
    actual = rows.weights * rows.y
    if model.estimator.family.outcome == "class" or model.estimator.family.is_chance:
        others = rows.weights - actual
        found["brier"] = (actual @ (1 - rows.mean) ** 2 + others @ rows.mean**2) / rows.weights.sum()
        if actual.any() and others.any():
            found["auc"], found["auc_se"], found["roc"] = roc(ranks_of(rows.mean), actual, others)
    if rows.y.min() >= 0 and actual.any() and model.response.kind != "date":
        found["gini"], found["lorenz"] = lorenz(ranks, rows.exposure, actual)
        perfect = lorenz(ranks_of(actual / rows.exposure), rows.exposure, actual)[0]
        found["normalised_gini"] = found["gini"] / perfect if perfect > 0 else None
    return found


def _refitted(model: Model, rows: ScoredRows, terms: str, run: Run, **columns: Vector) -> float | None:
    """The last coefficient when the response is regressed on these terms, in the model's family (Cox 1958)."""
    family = Poisson() if model.spec.is_survival else model.estimator.family
    family = Binomial() if family.has_classes else family
    spec = {"method": "gam", "formula": f"y ~ {terms}", "family": family.name, "link": family.link.name, "weights": "w"}
    with suppress(KnotworkError):  # as when all predictions are equal
        refit = fit_as_given(read_spec(spec), Stream.of({"y": rows.y, "w": rows.weights, **columns}), run)
        if not refit.doubts:
            return refit.summary().coefficients[-1].estimate
    return None
