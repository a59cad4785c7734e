"""The fit over the data."""

from dataclasses import replace

import numpy as np

from knotwork import Model
from knotwork.additive import Additive
from knotwork.additive.design.margins import Spline
from knotwork.data import Column, Table
from knotwork.frame import Frame
from knotwork.prediction import Prediction
from knotwork.records import Vector, read_only
from knotwork.results import Input
from knotwork.spec import GamSpec
from knotwork.tree import Tree
from knotwork_service.plots import marks
from knotwork_service.plots.charts import (
    BLUE,
    INK,
    MUTED,
    PALETTE,
    WIDE,
    Axis,
    Chart,
    Layer,
    Size,
    figure,
    panel,
    short,
)

_CURVE_POINTS = 500
_SURFACE_POINTS = 50
_MOST_LEVELS = 40
_SHARE_BINS = 40
_NAMES = {"loess": "LOESS", "gam": "GAM", "linear": "linear model", "step": "step function", "tree": "regression tree"}
_Drawing = tuple[Axis, Axis, list[Layer], str]
"""Two axes, the layers, and a note on how to read them."""


def fit_chart(model: Model, frame: Frame) -> Chart:
    drawn, note = fit_panel(model, frame, WIDE)
    return figure([drawn], model_title(model), f"{len(frame):,} rows. {note}")


def fit_panel(model: Model, frame: Frame, size: Size, title: str = "") -> tuple[Chart, str]:
    """Curves, level means or a surface where the inputs allow, and otherwise observed against fitted."""
    match sorted(model.inputs, key=lambda each: bool(each.levels)):
        case [Input(levels=None) as x]:
            drawing = _curves(model, frame, size, x, None)
        case [Input(levels=None) as x, Input(levels=[*levels]) as by] if len(levels) <= len(PALETTE):
            drawing = _curves(model, frame, size, x, by)
        case [Input(levels=[*levels]) as by] if len(levels) <= _MOST_LEVELS:
            drawing = _levels(model, frame, size, by)
        case [Input(levels=None) as x, Input(levels=None) as z] if all(v.role != "offset" for v in model.variables):
            drawing = _surface(model, frame, size, x, z)
        case _:
            drawing = _observed_against_fitted(model, frame, size)
    return panel(*drawing[:3], size, title), drawing[3]


def model_title(model: Model) -> str:
    if isinstance(model.spec, GamSpec):
        return model.spec.formula
    return f"{model.response.name} by {', '.join(model.spec.predictors)}: {method_name(model.spec.method)}"


def method_name(method: str) -> str:
    return _NAMES.get(method, method.replace("_", " "))


def _curves(model: Model, frame: Frame, size: Size, x: Input, by: Input | None) -> _Drawing:
    across, values = _read(x, frame)
    groups, codes = _read(by, frame) if by else (Axis("", levels=("",)), np.zeros(0))
    jumps = knots = _knots(model, x)
    if isinstance(tree := model.estimator, Tree):
        jumps = tree.threshold[(tree.left > 0) & (tree.level_count == 0)][:_CURVE_POINTS]
    # A point on each side of every knot keeps steps upright.
    grid = np.r_[np.linspace(across.low, across.high, _CURVE_POINTS), jumps, np.nextafter(jumps, -np.inf)]
    grid = np.unique(grid.clip(across.low, across.high))
    grid, group = np.tile(grid, len(groups.levels)), np.arange(len(groups.levels)).repeat(len(grid))
    fit = _predict(model, {x: grid} | ({by: group} if by else {}))
    assert fit.lower is not None and fit.upper is not None
    fan = fit.quantiles or {}
    rows, up, note = _rows(model, frame, size, values, across, fit.prediction, *fan.values())
    if by and len(np.asarray(rows.columns["x"])) == len(codes) and not _is_binomial(model):
        rows = marks.grouped(rows, groups, codes)
    if fan:
        layers = _fan(grid, fan, labelled=not by)
        note += f"Curves are the {', '.join(map(_percent, fan))} quantiles. "
    else:
        layers = [marks.band(grid, fit.lower, fit.upper, 0.14 if by else 0.25), marks.line(grid, fit.prediction)]
        note += "The band is a 95% confidence interval. " * bool(np.isfinite(fit.lower).any())
    if by:
        layers = [marks.grouped(layer, groups, group) for layer in layers]
    if len(knots):
        layers.insert(0, marks.guides(x=knots))
        note += "Dashed lines mark the knots."
    return across, up, [rows, *layers], note


def _fan(x: Vector, quantiles: dict[str, Vector], labelled: bool) -> list[Layer]:
    curves = list(quantiles.values())
    pairs = len(curves) // 2
    layers = [marks.band(x, curves[i], curves[-1 - i], 0.1 + 0.1 / pairs) for i in range(pairs)]
    layers += [marks.line(x, curve, width=2.2 if p == "0.5" else 1.1) for p, curve in quantiles.items()]
    labels = {"x": [x[-1]] * len(curves), "y": [curve[-1] for curve in curves], "text": list(map(_percent, quantiles))}
    return layers + [Layer({"type": "text", "align": "left", "dx": 5, "color": BLUE, "clip": False}, labels)] * labelled


def _levels(model: Model, frame: Frame, size: Size, by: Input) -> _Drawing:
    up, codes = _read(by, frame)
    each = np.arange(len(up.levels))
    fit = _predict(model, {by: each})
    assert fit.lower is not None and fit.upper is not None
    shown = (fit.lower, fit.upper) if _is_binomial(model) else (frame.y,)
    across = _response_axis(model).around(fit.prediction, *shown)
    layers = [] if _is_binomial(model) else [marks.cloud(frame.y, codes, across, up, size)]
    layers += [marks.segments(x=fit.lower, x2=fit.upper, y=each), marks.dots(fit.prediction, each)]
    return across, up, layers, "Blue dots are the fit, with 95% confidence intervals."


def _surface(model: Model, frame: Frame, size: Size, x: Input, z: Input) -> _Drawing:
    (across, xs), (up, zs) = _read(x, frame), _read(z, frame)
    first, second = (np.linspace(axis.low, axis.high, _SURFACE_POINTS) for axis in (across, up))
    fit = _predict(model, {x: first.repeat(len(second)), z: np.tile(second, len(first))}, interval=None).prediction
    heat = marks.heat(first, second, fit.reshape(len(first), -1), _response_axis(model).around(fit), is_centred=False)
    rows = marks.cloud(xs, zs, across, up, size)
    rows = replace(rows, mark=rows.mark | {"color": INK, "size": 7})
    return across, up, [heat, rows], "Colour is the fit, and dots show where the rows are."


def _observed_against_fitted(model: Model, frame: Frame, size: Size) -> _Drawing:
    fitted = model.estimator.family.mean(model.estimator.estimate(frame.columns, len(frame), False)[0])
    across = Axis(f"fitted {_response_axis(model).title}").around(fitted)
    ends = np.array([across.low, across.high])
    rows, up, note = _rows(model, frame, size, fitted, across, ends)
    note += "The line is where observed equals fitted. The effects plot shows each input's part."
    return across, up, [rows, marks.line(ends, ends, width=1.5)], note


def _rows(model: Model, frame: Frame, size: Size, x: Vector, across: Axis, *curves: Vector) -> tuple[Layer, Axis, str]:
    """The data, a y axis that holds them and the curves, and a note on how to read them."""
    if not _is_binomial(model):
        up = _response_axis(model).around(frame.y, *curves)
        rows = marks.cloud(x, frame.y, across, up, size)
        return rows, up, "Darker dots hold more rows. " * ("rows" in rows.columns)
    # Two stripes of zeros and ones show nothing, so neighbouring rows are pooled.
    bins = marks.steps_along(x, across, min(_SHARE_BINS, round(len(x) ** 0.5))).astype(int)
    weights, [places, shares] = marks.pool(bins, x, frame.y, weights=frame.weights)
    area = {"field": "rows", "type": "quantitative", "scale": {"range": [6, 160]}, "legend": None}
    mark = {"type": "circle", "color": MUTED, "opacity": 0.55}
    rows = Layer(mark, {"x": places, "y": shares, "rows": weights}, {"size": area})
    return rows, _response_axis(model).around([0], shares, *curves), "Dots are observed shares, sized by their rows. "


def _response_axis(model: Model) -> Axis:
    response = model.response
    if not _is_binomial(model):
        return Axis.of(response)
    return Axis(f"probability of {response.name}" + (f" = {response.levels[-1]}" if response.levels else ""))


def _is_binomial(model: Model) -> bool:
    return getattr(model.spec, "family", None) == "binomial"


def _read(column: Input, frame: Frame) -> tuple[Axis, Vector]:
    """An input's axis, and its values in the training rows."""
    found = frame.table[column.name]
    if not column.levels:
        return Axis(column.name, is_date=found.kind == "date").around(found.values), found.values
    found, codes = found.as_category(), {level: code for code, level in enumerate(column.levels)}
    return Axis(column.name, levels=column.levels), found.recode([codes.get(level, 0) for level in found.levels])


def _predict(model: Model, grid: dict[Input, Vector], interval: str | None = "confidence") -> Prediction:
    columns = {each.name: _column(each, values) for each, values in grid.items()}
    return model.predict(Table(list(columns), len(next(iter(grid.values()))), columns.__getitem__), interval=interval)


def _column(column: Input, values: Vector) -> Column:
    return Column(read_only(values.astype(float)), "category" if column.levels else column.type, column.levels or ())


def _knots(model: Model, x: Input) -> Vector:
    """The inner knots of unpenalised terms in x itself. A smooth's knots say nothing about its curve."""
    if not isinstance(fit := model.estimator, Additive):
        return np.zeros(0)
    plain = (term for term, place in zip(fit.terms, fit.layout.places, strict=True) if not fit.penalty[place].any())
    splines = (margin for term in plain for margin in term.margins if isinstance(margin, Spline))
    return np.unique([k for s in splines if model.variables[s.variable].name == x.name for k in s.breaks[1:-1]])


def _percent(probability: str) -> str:
    return f"{short(100 * float(probability))}%"
