"""Choosing a model: cross-validation curves, and methods side by side."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from knotwork import DataError, Model, SpecError, fit
from knotwork.data import Table
from knotwork.inference.residuals import rows_of
from knotwork.results import CurvePoint
from knotwork.run import Run
from knotwork.selection.results import Candidate, Comparison, CrossValidation, Study
from knotwork.spec import GamSpec, Spec
from knotwork_service.plots import marks
from knotwork_service.plots.charts import BLUE, ORANGE, Axis, Chart, Layer, figure, panel, short, tiled
from knotwork_service.plots.fit import fit_panel, method_name, model_title

_MOST_FITS = 9
_MOST_RANKED = 30
_GREY = "#9aa6b5"
_TILE = (250, 160)


def selection_chart(model: Model) -> Chart:
    """The curves behind a fit's automatic choices."""
    panels = [_curve(each.field, each.curve, each.value, each.measure) for each in model.selection if each.curve]
    if not panels:
        raise SpecError("Cross-validation chose nothing for this model. To see a curve, use /plot/cross-validate.")
    chosen = " and ".join(f"{each.field} = {short(each.value)}" for each in model.selection)
    return figure(panels, model_title(model), f"Cross-validation chose {chosen}. Bars are one standard error each way.")


def cross_validation_chart(study: CrossValidation) -> Chart:
    """A curve if one numeric field varies, and otherwise a ranking."""
    results, best = study.results, study.best
    varied = [field for field, value in best.params.items() if any(each.params[field] != value for each in results)]
    labels = [_settings({field: each.params[field] for field in varied}) or _label(each.spec) for each in results]
    note = f"The lowest error is at {labels[results.index(best)]}" + (
        ". " if study.simplest == best else f"; {labels[results.index(study.simplest)]} is simpler and about as good. "
    )
    if len(varied) == 1 and all(type(each.params[varied[0]]) in (int, float) for each in results):
        scored = [each for each in results if each.score is not None]
        points = [CurvePoint.model_validate(dict(e, value=e.params[varied[0]]), extra="ignore") for e in scored]
        drawn = _curve(varied[0], points, points[scored.index(best)].value, study.measure)
    else:
        drawn = _ranking(labels, results, best, study.measure)
    return figure([drawn], f"Cross-validation of the {method_name(best.spec.method)}", note + _scope(study))


def comparison_chart(study: Comparison, table: Table, run: Run) -> Chart:
    """A ranking, and under it the leading candidates fitted to all rows."""
    labels = _distinct([_label(each.spec) for each in study.results])
    leaders, fits = _ranked(study.results)[:_MOST_FITS], []
    for step, place in enumerate(leaders):
        with suppress(DataError):  # rows that the study left out may be of no use to this candidate
            progress = run.part(step, len(leaders)).progress
            model = fit(study.results[place].spec, table, progress=progress, limits=run.limits)
            fits.append(fit_panel(model, rows_of(model, table), _TILE, labels[place])[0])
    panels = [
        _ranking(labels, study.results, study.recommended, study.measure),
        tiled(fits, 2 if len(fits) in (2, 4) else 3),
    ]
    recommended = labels[study.results.index(study.recommended)]
    note = f"The simplest that is as good as the best: {recommended}. {_scope(study)}"
    return figure(panels, "Methods compared on held-out rows", note)


def _curve(field: str, points: Sequence[CurvePoint], chosen: float, measure: str) -> Chart:
    points = sorted(points, key=lambda point: point.value)
    x, score, se, training = np.array([(p.value, p.score, p.se or 0, p.training_score) for p in points], float).T
    is_log = x[-1] > 40 * x[x > 0].min(initial=np.inf) and x[0] >= 0
    if is_log and x[0] == 0:  # a log axis has no zero, so it stands one step beyond the next value
        x[0] = x[x > 0][0] / 2
    at = [point.value for point in points].index(chosen)
    ticks = x if (x % 1 == 0).all() and x[-1] - x[0] <= 16 else np.zeros(0)
    if is_log:
        ticks = 10 ** np.arange(np.ceil(np.log10(x[0])), np.log10(x[-1]) + 1e-9)
    across = Axis(field, is_log=bool(is_log), ticks=tuple(ticks.tolist())).around(x)
    # One fit that ran wild must not flatten the rest, so it leaves by the top.
    typical = (score + se)[score <= score[at] + 10 * (np.median(score) - score[at] + se[at])]
    up = _score_axis(measure).around(typical, score[at] - se[at], training)
    lines = marks.line(np.r_[x, x], np.r_[score, training], width=1.8)
    lines = marks.grouped(lines, Axis("", levels=("held out", "training")), np.repeat([0, 1], len(x)), (BLUE, _GREY))
    bars = marks.segments(x=x, y=score - se, y2=score + se, opacity=0.35)
    best = marks.dots(x[at : at + 1], score[at : at + 1], ORANGE, 110)
    return panel(across, up, [marks.guides(x=x[at : at + 1]), bars, lines, marks.dots(x, score, size=30), best])


def _ranking(labels: Sequence[str], results: Sequence[Candidate], marked: Candidate, measure: str) -> Chart:
    order = _ranked(results)[:_MOST_RANKED]
    score, se = np.array([(results[place].score, results[place].se or 0) for place in order]).T
    rows, own = np.arange(len(order)), np.array([results[place] == marked for place in order])
    names = _distinct(labels)
    up = Axis("", levels=tuple(names[place] for place in order))
    across = _score_axis(measure).around(score - se, score + se)
    figures = {"y": rows, "text": list(map(short, score))}
    layers = [
        marks.segments(x=score - se, x2=score + se, y=rows, opacity=0.45),
        marks.dots(score, rows),
        marks.dots(score[own], rows[own], ORANGE, 110),
        Layer({"type": "text", "align": "left", "clip": False}, figures, {"x": {"value": 570}}),
    ]
    return panel(across, up, layers, (560, 22 * len(order) + 20))


def _ranked(results: Sequence[Candidate]) -> list[int]:
    """The places of those that were scored, best first."""
    return [place for _, place in sorted((e.score, place) for place, e in enumerate(results) if e.score is not None)]


def _score_axis(measure: str) -> Axis:
    return Axis("mean " + measure.replace("_", " ").replace("minus two", "−2").replace("pinball", "pinball loss"))


def _scope(study: Study) -> str:
    return f"{study.n:,} rows, {study.folds:,} fold{'s' * (study.folds > 1)}. Bars are one standard error each way."


def _label(spec: Spec) -> str:
    given = spec.model_dump(exclude_defaults=True, exclude={"method", "y", "x", "formula", "family", "weights"})
    name = f"GAM: {spec.formula.partition('~')[2].strip()}" if isinstance(spec, GamSpec) else method_name(spec.method)
    return f"{name}, {_settings(given)}" if given else name


def _settings(fields: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{k} = {v if isinstance(v, str) else json.dumps(v, ensure_ascii=False)}" for k, v in fields.items()
    )


def _distinct(labels: Sequence[str]) -> list[str]:
    """Labels that repeat are numbered by their place, so that each keeps a line of its own."""
    counts = Counter(labels)
    return [f"{place}. {label}" if counts[label] > 1 else label for place, label in enumerate(labels, 1)]
