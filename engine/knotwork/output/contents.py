"""What each model and result says when it is printed: sentences and tables, for a terminal or a notebook to lay out."""

from collections.abc import Iterator, Mapping, Sequence
from functools import singledispatch
from typing import Any

import polars as pl

from knotwork.inference.anova import Anova
from knotwork.inference.evaluation.results import Evaluation
from knotwork.inference.results import Diagnostics, Effects
from knotwork.methods.results import Summary
from knotwork.models.model import Model
from knotwork.output.tables import (
    TextTable,
    as_typed,
    cell,
    cells,
    centile_table,
    facts,
    hazards_table,
    influence_table,
    p_value,
    settings,
    summary_tables,
)
from knotwork.selection.results import Candidate, Comparison, CrossValidation, Validation
from knotwork.specs.methods import GamSpec, Spec
from knotwork.support.tabular import Tabular

Block = str | TextTable
_MOST_ROWS, _ENDS = 60, 5  # a longer data frame shows only its ends
_MOST_COLUMNS = 20
_FACTS_IN_A_LINE = 4


@singledispatch
def contents(result: Any) -> Iterator[Block]:
    """Without its warnings. A result that has no layout of its own shows its data frames."""
    assert isinstance(result, Tabular)
    for name, frame in result.tables().items():
        yield from _frame(name.replace("_", " ").capitalize(), frame)


@contents.register
def _model(model: Model) -> Iterator[Block]:
    spec = model.spec.model_dump(mode="json", exclude_none=True, exclude_defaults=True)
    named = {"method": model.spec.method} | model.spec.model_dump(include={"formula", "y", "x", "family"})
    yield from (f"{field.capitalize()}: {as_typed(value)}" for field, value in (named | spec).items())
    yield from (f"Chosen by cross-validation: {choice.field} = {choice.value:g}" for choice in model.selection)
    yield from _summary(model.summary(), model)
    shown = [f"{label} = {value}" for label, value in facts(model.metrics).items()]
    yield ""
    yield from (",  ".join(shown[at : at + _FACTS_IN_A_LINE]) for at in range(0, len(shown), _FACTS_IN_A_LINE))


@contents.register(Summary)
def _summary(summary: Summary, model: Model | None = None) -> Iterator[Block]:
    yield from map(_without_empty_columns, summary_tables(model, summary))
    if any(each.p_value is not None for each in summary.coefficients + summary.smooths):
        yield from ("", "Signif. codes: 0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1")


@contents.register
def _cross_validation(study: CrossValidation) -> Iterator[Block]:
    marks = {"best": study.best, "simplest": study.simplest} if study.best.params else {}
    yield from _scores(study, study.results, [settings(point.params) for point in study.results], marks)


@contents.register
def _comparison(study: Comparison) -> Iterator[Block]:
    specs = [each.spec for each in study.results]
    yield from _scores(study, study.results, _told_apart(specs), {"best": study.best, "recommended": study.recommended})


def _scores(
    study: Validation, results: Sequence[Candidate], labels: Sequence[str], marks: Mapping[str, Candidate]
) -> Iterator[Block]:
    folds = "1 fold" if study.folds == 1 else f"{study.folds:,} folds"
    yield f"Mean {study.measure.replace('_', ' ')} over {study.n:,} rows in {folds}"
    rows = []
    for each, label in zip(results, labels, strict=True):
        remark = each.error or ", ".join(mark for mark, chosen in marks.items() if each == chosen)
        rows.append([label, *cells(each.score, each.se, each.training_score, each.edf), remark])
    yield TextTable("Scores", ["", "Held out", "Std. Error", "Training", "edf", ""], rows)


def _told_apart(specs: Sequence[Spec]) -> list[str]:
    """Each by its formula or method, and by the fields that not all of them share."""
    fields = [spec.model_dump(mode="json", exclude_defaults=True, exclude={"method", "formula", "y"}) for spec in specs]
    columns = [own.pop("x", None) for own in fields]
    labels = []
    for spec, own, x in zip(specs, fields, columns, strict=True):
        differing = {"x": x} if x and any(other not in (None, x) for other in columns) else {}
        differing |= {name: value for name, value in own.items() if any(other.get(name) != value for other in fields)}
        name = spec.formula if isinstance(spec, GamSpec) else spec.method
        labels.append(f"{name}, {settings(differing)}" if differing else name)
    return labels


@contents.register
def _evaluation(found: Evaluation) -> Iterator[Block]:
    yield f"{found.outcome}, over {found.n:,} rows"
    measures = {
        f"Mean {found.measure.replace('_', ' ')}": found.score,
        "Root mean squared error": found.rmse,
        "Mean absolute error": found.mae,
        "Actual / expected": found.overall.ratio,
        "AUC": found.auc,
        "Std. Error of AUC": found.auc_se,
        "Concordance": found.concordance,
        "Brier score": found.brier,
        "Calibration intercept": found.calibration_intercept,
        "Calibration slope": found.calibration_slope,
        "Gini": found.gini,
        "Normalised Gini": found.normalised_gini,
        f"Share in {100 * found.level:g}% intervals": found.coverage,
        **{f"Share at or below quantile {p}": share for p, share in found.quantile_coverage.items()},
        "Share extrapolated": found.extrapolated,
    }
    yield TextTable("Measures", ["", "Value"], [[k, cell(v)] for k, v in measures.items() if v is not None])
    header = ["", "Rows", "Exposure", "Actual", "Expected", "Std. Error", "Ratio", "Lift"]
    for name, groups in [("prediction", found.calibration), *found.by.items()]:
        rows = [cells(g.label, g.rows, g.exposure, g.actual, g.expected, g.se, g.ratio, g.lift) for g in groups]
        yield TextTable(f"By {name}", header, rows)


@contents.register
def _anova(found: Anova) -> Iterator[Block]:
    yield from (f"Model {model.label}: {model.formula}" for model in found.models)
    tests = [[*cells(t.df, t.deviance, t.statistic), *p_value(t.p_value)] for t in found.tests]
    header = ["", "Resid. Df", "Resid. Dev", "Df", "Deviance", "F" if found.test == "F" else "Chi.sq", "p-value", ""]
    pairs = zip(found.models, [[""] * 5, *tests], strict=True)
    rows = [[model.label, cell(model.residual_df), cell(model.deviance), *test] for model, test in pairs]
    yield TextTable("Analysis of deviance", header, rows)


@contents.register
def _effects(found: Effects) -> Iterator[Block]:
    yield f"Link: {found.link}. Intervals: {100 * found.level:g}%."
    for effect in found.effects:
        frame = effect.to_polars().drop("term", "quantity")
        filled = frame[[column.name for column in frame if column.null_count() < len(column)]]
        yield from _frame(f"{effect.term} ({effect.quantity.replace('_', ' ')})", filled)
    risks = [cells(each.column, each.value, each.lower, each.upper) for each in found.least_risk]
    yield TextTable("Least risk", ["", "At", "Lower", "Upper"], risks)


@contents.register
def _diagnostics(found: Diagnostics) -> Iterator[Block]:
    yield f"Rows = {found.n:,}" + ("" if found.dispersion is None else f",  Dispersion = {cell(found.dispersion)}")
    bases = [[b.term, cell(b.k), cell(b.edf), p_value(b.p_value)[0], cell(b.suggested_k or "")] for b in found.bases]
    yield TextTable("Basis sizes", ["", "k", "edf", "p-value", "Suggested k"], bases)
    shares = [[each.term, cell(each.observed), cell(each.worst)] for each in found.concurvity]
    yield TextTable("Concurvity", ["", "Observed", "Worst"], shares)
    yield hazards_table(found.proportional_hazards)
    yield from map(centile_table, found.centiles[:1])
    yield influence_table(found.influential[:5])
    yield from ("", "Nothing needs action.") * (not found.warnings)


def _without_empty_columns(table: TextTable) -> TextTable:
    filled = [place for place, own in enumerate(zip(*table.rows, strict=True)) if set(own) - {"", "NA"}]
    header, *rows = ([row[place] for place in filled] for row in (table.header, *table.rows))
    return TextTable(table.title, header, rows)


def _frame(title: str, frame: pl.DataFrame) -> Iterator[Block]:
    part = frame[:, :_MOST_COLUMNS]
    gap = [("...",) * part.width]
    rows = part.rows() if frame.height <= _MOST_ROWS else part.head(_ENDS).rows() + gap + part.tail(_ENDS).rows()
    yield TextTable(title, part.columns, [cells(*row) for row in rows])
    if frame.height > _MOST_ROWS or frame.width > _MOST_COLUMNS:
        yield f"{frame.height:,} rows × {frame.width:,} columns"
