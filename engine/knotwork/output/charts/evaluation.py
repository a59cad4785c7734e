"""An evaluation, with a panel for each of its measures."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from knotwork.inference.evaluation.results import Curve, Evaluation, Group
from knotwork.output.charts import marks
from knotwork.output.charts.charts import BLUE, ORANGE, SMALL, WIDE, Axis, Chart, Layer, Size, figure, panel
from knotwork.output.charts.labels import short
from knotwork.support.errors import SpecError
from knotwork.support.records import Vector

EvaluationKind = Literal["all", "calibration", "lift", "roc", "lorenz", "error", "coverage", "extrapolation", "by"]
_MOST_GROUPS = 30
_BARS = "Bars show where the actual value falls 95% of the time if the predictions are right."
_SERIES = Axis("", levels=("expected", "actual"))


def evaluation_chart(found: Evaluation, kind: EvaluationKind = "all") -> Chart:
    """`all` has every panel that suits the model."""
    size = SMALL if kind == "all" or (kind == "by" and len(found.by) > 1) else WIDE
    panels = [each for name, draw in _PANELS.items() if kind in (name, "all") for each in draw(found, size)]
    if not panels:
        raise SpecError(f"This evaluation has nothing to draw for kind {kind!r}. It needs {_NEEDS[kind]}.")
    note = f"{found.n:,} rows. {_stated('Mean ' + found.measure.replace('_', ' '), found.score)}. "
    note += f"{_BARS} " * (kind in ("all", "calibration", "by")) + " ".join(each.message for each in found.warnings)
    return figure(panels, f"Evaluation of {found.outcome}", note, min(len(panels), 3))


def _calibration(found: Evaluation, size: Size) -> list[Chart]:
    actual, expected = _values(found.calibration, "actual", "expected")
    lower, upper = _by_chance(found, found.calibration)
    up = Axis("actual").around(actual, expected, lower, upper)
    layers = [_diagonal(up), marks.segments(0.45, x=expected, y=lower, y2=upper), marks.dots(expected, actual, ORANGE)]
    title = _stated("Calibration: slope", found.calibration_slope)
    return [panel(replace(up, title="expected"), up, layers, size, title)]


def _lift(found: Evaluation, size: Size) -> list[Chart]:
    if found.lorenz is None:
        return []
    lift, expected = _values(found.calibration, "lift", "expected")
    (across, places), both = _in_order(found), np.r_[expected / (found.overall.actual or np.nan), lift]
    layers = [marks.line(np.tile(places, 2), both, 1.6), marks.dots(np.tile(places, 2), both, size=30)]
    layers = [marks.guides(y=[1]), *(_two_series(layer, len(places)) for layer in layers)]
    return [panel(across, Axis("multiple of the overall rate").around(both, [0]), layers, size, "Lift")]


def _roc(found: Evaluation, size: Size) -> list[Chart]:
    return _curve(found.roc, "1 − specificity", "sensitivity", size, _stated("ROC curve: AUC", found.auc))


def _lorenz(found: Evaluation, size: Size) -> list[Chart]:
    across = "share of exposure, lowest predictions first"
    return _curve(found.lorenz, across, "share of the response", size, _stated("Lorenz curve: Gini", found.gini))


def _error(found: Evaluation, size: Size) -> list[Chart]:
    (across, places), [rmse] = _in_order(found), _values(found.calibration, "rmse")
    layers, up = [marks.line(places, rmse, 1.6), marks.dots(places, rmse, size=30)], Axis("root mean squared error")
    return [panel(across, up.around(rmse, [0]), layers, size, _stated("Error: overall", found.rmse))]


def _coverage(found: Evaluation, size: Size) -> list[Chart]:
    panels = []
    if found.coverage is not None:
        (across, places), [shares] = _in_order(found), _values(found.calibration, "coverage")
        up = Axis("share of rows inside").around(shares, [max(2 * found.level - 1, 0), 1])
        title = f"{short(100 * found.level)}% intervals hold {short(100 * found.coverage)}% of rows"
        panels.append(panel(across, up, [marks.guides(y=[found.level]), marks.dots(places, shares)], size, title))
    if found.quantile_coverage:
        dots = marks.dots(list(map(float, found.quantile_coverage)), list(found.quantile_coverage.values()))
        across, up = Axis("quantile", 0, 1), Axis("share at or below it", 0, 1)
        panels.append(panel(across, up, [_diagonal(up), dots], size, "Coverage of the quantiles"))
    return panels


def _extrapolation(found: Evaluation, size: Size) -> list[Chart]:
    if not (shares := found.extrapolated_by):
        return []
    names = sorted(shares, key=lambda name: -shares[name])[:_MOST_GROUPS]
    percents, places = np.array([100 * shares[name] for name in names]), np.arange(len(names))
    layers = [marks.segments(x=0 * percents, x2=percents, y=places), marks.dots(percents, places)]
    across, title = Axis("% of rows").around(percents, [0, 1]), "Outside the training range"
    return [panel(across, Axis("", levels=tuple(names)), layers, size, f"{title}: {short(100 * found.extrapolated)}%")]


def _by(found: Evaluation, size: Size) -> list[Chart]:
    panels = []
    for name, every in found.by.items():
        largest = np.sort(np.argsort(-_values(every, "exposure")[0], kind="stable")[:_MOST_GROUPS])
        groups, places = [every[place] for place in largest], np.arange(len(largest))
        both, (lower, upper) = np.concatenate(_values(groups, "expected", "actual")), _by_chance(found, groups)
        dots = _two_series(marks.dots(both, np.tile(places, 2), size=45), len(groups))
        up = Axis("", levels=tuple(group.label or "(missing)" for group in groups))
        title = f"By {name}" + f": the {len(groups)} largest groups" * (len(groups) < len(every))
        layers = [marks.segments(0.45, x=lower, x2=upper, y=places), dots]
        panels.append(panel(Axis(found.outcome).around(both, lower, upper), up, layers, size, title))
    return panels


_PANELS: dict[EvaluationKind, Callable[[Evaluation, Size], list[Chart]]] = {
    "calibration": _calibration,
    "roc": _roc,
    "lorenz": _lorenz,
    "lift": _lift,
    "error": _error,
    "coverage": _coverage,
    "extrapolation": _extrapolation,
    "by": _by,
}
_NEEDS = {
    "roc": "a binomial model, and rows with and without the event",
    "coverage": "prediction intervals or quantiles, for more than a yes or no",
    "extrapolation": "an input with a range or levels",
    "by": "columns in by",
} | dict.fromkeys(("lift", "lorenz"), "a response that is never negative, and not always zero")


def _curve(curve: Curve | None, across: str, up: str, size: Size, title: str) -> list[Chart]:
    if curve is None:
        return []
    line = marks.line(np.array(curve.x, float), np.array(curve.y, float)).styled(order=False)  # it may rise straight up
    return [panel(Axis(across, 0, 1), Axis(up, 0, 1), [_diagonal(Axis("", 0, 1)), line], size, title)]


def _by_chance(found: Evaluation, groups: Sequence[Group]) -> tuple[Vector, Vector]:
    expected, se = _values(groups, "expected", "se")
    ends = expected + np.outer([-1.96, 1.96], np.nan_to_num(se))
    lower, upper = ends.clip(-np.inf if found.lorenz is None else 0, np.inf if found.brier is None else 1)
    return lower, upper


def _in_order(found: Evaluation) -> tuple[Axis, Vector]:
    places = np.arange(1.0, len(found.calibration) + 1)
    return Axis("group, lowest predictions first", 1, len(places)), places


def _values(groups: Sequence[Group], *names: str) -> list[Vector]:
    return [np.array([getattr(group, name) for group in groups], float) for name in names]


def _two_series(layer: Layer, count: int) -> Layer:
    return marks.grouped(layer, _SERIES, np.repeat([0, 1], count), (BLUE, ORANGE))


def _diagonal(axis: Axis) -> Layer:
    return marks.guides(x=[axis.low], x2=[axis.high], y=[axis.low], y2=[axis.high])


def _stated(label: str, value: float | None) -> str:
    return f"{label} {'undefined' if value is None else short(value)}"
