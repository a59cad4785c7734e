"""Choosing a model: cross-validation curves, and methods side by side."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from knotwork.api import fit
from knotwork.inference.rows import rows_of
from knotwork.methods.results import CurvePoint
from knotwork.models.model import Model
from knotwork.output.charts import marks
from knotwork.output.charts.charts import BLUE, INK, PALETTE, Axis, Chart, Layer, distinct, figure, panel, tiled
from knotwork.output.charts.fit import fit_panel, method_name, model_title
from knotwork.output.charts.labels import short
from knotwork.output.tables import settings
from knotwork.selection.results import Candidate, Comparison, CrossValidation, GridPoint, Validation
from knotwork.specs.methods import GamSpec, Spec
from knotwork.support.errors import DataError, SpecError
from knotwork.support.records import Vector
from knotwork.support.run import Run
from knotwork.tables.table import Table

_MOST_FITS = 9
_MOST_RANKED = 30
_GREY = "#9aa6b5"
_TILE = (250, 160)


def selection_chart(model: Model) -> Chart:
    """The curves behind a fit's automatic choices."""
    panels = [
        _curves(choice.field, points, [each.value for each in points].index(choice.value), choice.measure)
        for choice in model.selection
        if (points := choice.curve)
    ]
    if not panels:
        raise SpecError("Cross-validation chose nothing for this model. To see a curve, use /plot/cross-validate.")
    chosen = " and ".join(f"{each.field} = {short(each.value)}" for each in model.selection)
    return figure(panels, model_title(model), f"Cross-validation chose {chosen}. Bars are one standard error each way.")


def cross_validation_chart(study: CrossValidation) -> Chart:
    """Curves along a numeric field of the grid, one for each setting of the others. Failing that, a ranking."""
    results, best = [each for each in study.results if each.score is not None], study.best
    varied = [field for field, value in best.params.items() if any(each.params[field] != value for each in results)]

    def label(point: GridPoint, without: str = "") -> str:
        return settings({field: point.params[field] for field in varied if field != without})

    numeric = [field for field in varied if all(type(each.params[field]) in (int, float) for each in results)]
    field = max(numeric, key=lambda field: len({each.params[field] for each in results}), default="")
    groups = [label(each, without=field) for each in results]
    if field and len(set(groups)) <= len(PALETTE):
        points = [CurvePoint.model_validate(dict(each, value=each.params[field]), extra="ignore") for each in results]
        drawn = _curves(field, points, results.index(best), study.measure, groups if len(varied) > 1 else ())
    else:
        drawn = _ranking([label(each) or _label(each.spec) for each in results], results, best, study.measure)
    note = f"The lowest error is at {label(best)}. " * bool(varied)
    note += f"The simplest within one standard error is {label(study.simplest)}. " * (study.simplest != best)
    return figure([drawn], f"Cross-validation: {method_name(best.spec.method)}", note + _scope(study))


def comparison_chart(study: Comparison, table: Table, run: Run) -> Chart:
    """A ranking, and under it the leading candidates fitted to all rows."""
    labels = distinct([_label(each.spec) for each in study.results])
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


def _curves(field: str, points: Sequence[CurvePoint], chosen: int, measure: str, groups: Sequence[str] = ()) -> Chart:
    """Held-out error beside training error, or else held-out error for each of the points' `groups`."""
    x, score, se, training = np.array([(p.value, p.score, p.se or 0, p.training_score) for p in points], float).T
    across, x = _grid_axis(field, x)
    # One fit that ran wild must not flatten the rest, so it leaves by the top.
    ceiling = max(score[chosen] + 10 * (np.median(score) - score[chosen] + se[chosen]), 1.2 * training.max())
    up = _score_axis(measure).around((score + se)[score <= ceiling], score[chosen] - se[chosen])
    layers = [marks.segments(x=x, y=score - se, y2=score + se, opacity=0.35), marks.dots(x, score, size=30)]
    if groups:
        names = Axis("", levels=tuple(dict.fromkeys(groups)))
        codes = [list(dict.fromkeys(groups)).index(group) for group in groups]
        layers = [marks.grouped(layer, names, codes) for layer in (marks.line(x, score, width=1.8), *layers)]
    else:
        lines, names = marks.line(np.r_[x, x], np.r_[score, training], 1.8), Axis("", levels=("held out", "training"))
        layers.insert(0, marks.grouped(lines, names, np.repeat([0, 1], len(x)), (BLUE, _GREY)))
        up = up.around([up.low, up.high], training)
    return panel(across, up, [marks.guides(x=x[[chosen]]), *layers, _ring(x[[chosen]], score[[chosen]])])


def _grid_axis(field: str, x: Vector) -> tuple[Axis, Vector]:
    """Logarithmic if the values call for it. Zero then stands one step below the least of the others."""
    least = x[x > 0].min(initial=np.inf)
    if x.min() < 0 or x.max() <= 40 * least:
        is_short_count = (x % 1 == 0).all() and np.ptp(x) <= 16
        return Axis(field, ticks=tuple(np.unique(x).tolist()) * bool(is_short_count)).around(x), x
    x = np.maximum(x, least / 2)
    powers = 10 ** np.arange(np.ceil(np.log10(x.min())), np.log10(x.max()) + 1e-9)
    return Axis(field, is_log=True, ticks=tuple(powers.tolist())).around(x), x


def _ranking(labels: Sequence[str], results: Sequence[Candidate], marked: Candidate, measure: str) -> Chart:
    order = _ranked(results)[:_MOST_RANKED]
    score, se = np.array([(results[place].score, results[place].se or 0) for place in order]).T
    rows, own = np.arange(len(order)), np.array([results[place] == marked for place in order])
    up = Axis("", levels=tuple(labels[place] for place in order))
    across = _score_axis(measure).around(score - se, score + se)
    figures = {"y": rows, "text": np.array(list(map(short, score)))}
    layers = [
        marks.segments(x=score - se, x2=score + se, y=rows, opacity=0.45),
        marks.dots(score, rows),
        _ring(score[own], rows[own]),
        Layer({"type": "text", "align": "left", "dx": 10, "clip": False}, figures, {"x": {"value": "width"}}),
    ]
    return panel(across, up, layers, (560, 22 * len(order) + 20))


def _ring(x: ArrayLike, y: ArrayLike) -> Layer:
    return Layer({"type": "point", "color": INK, "size": 170, "strokeWidth": 1.5, "opacity": 1}, {"x": x, "y": y})


def _ranked(results: Sequence[Candidate]) -> list[int]:
    """The places of those that were scored, best first."""
    return [place for _, place in sorted((e.score, place) for place, e in enumerate(results) if e.score is not None)]


def _score_axis(measure: str) -> Axis:
    return Axis("mean " + measure.replace("_", " ").replace("minus two", "−2").replace("pinball", "pinball loss"))


def _scope(study: Validation) -> str:
    return f"{study.n:,} rows, {study.folds:,} fold{'s' * (study.folds > 1)}. Bars are one standard error each way."


def _label(spec: Spec) -> str:
    given = spec.model_dump(
        exclude_defaults=True, exclude={"method", "y", "x", "formula", "family", "weights", "event"}
    )
    name = f"GAM: {spec.formula.partition('~')[2].strip()}" if isinstance(spec, GamSpec) else method_name(spec.method)
    return f"{name}, {settings(given)}" if given else name
