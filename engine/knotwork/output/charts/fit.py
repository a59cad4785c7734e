"""The fit over the data."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from knotwork.expressions.syntax import Node, parse
from knotwork.frames.frame import Frame, sampled
from knotwork.frames.variables import Variable
from knotwork.inference.effects import grids
from knotwork.inference.residuals import RowValues
from knotwork.methods.estimator import Breakpoints
from knotwork.models.intervals import bounds
from knotwork.models.model import Model
from knotwork.models.prediction import PredictOptions
from knotwork.output.charts import marks
from knotwork.output.charts.charts import BLUE, INK, PALETTE, SMALL, WIDE, Axis, Chart, Layer, Size, figure, panel
from knotwork.output.charts.distributions import centile_curves, centiles_shown, class_chances
from knotwork.output.charts.inputs import known_values, setting, typical_value, values_of
from knotwork.output.charts.labels import short
from knotwork.output.charts.risk_groups import risk_groups
from knotwork.specs.methods import GamSpec
from knotwork.support.records import Vector

_CURVE_POINTS = 500
_CELL_PIXELS = 10
_MOST_LEVELS, _MOST_INPUTS = 40, 12
_MOST_KNOT_LINES = 12
_NAMES = {"loess": "LOESS", "gam": "GAM", "linear": "linear model", "step": "step function", "tree": "regression tree"}
_Drawing = tuple[Axis, Axis, list[Layer], str]
"""Two axes, the layers, and a note on how to read them."""


class _Fit(NamedTuple):
    mean: Vector
    lower: Vector
    upper: Vector
    quantiles: dict[str, Vector]


class _Sweep(NamedTuple):
    variable: Variable
    title: str
    cells: grids.Setting
    values: Vector
    """Of the training rows that have one."""


def fit_chart(model: Model, frame: Frame) -> Chart:
    inputs = list(grids.input_columns(model).values())
    if model.estimator.family.has_classes and inputs:
        return _classes_by_input(model, frame, inputs)
    shape, centiles = _shape(model), centiles_shown(model)
    is_tangled = shape is _curves and centiles and any(each.levels[2:] for each in inputs)
    if (model.spec.probabilities or centiles) and inputs and (is_tangled or shape not in (_curves, _levels)):
        return _quantiles_by_input(model, frame, inputs)
    drawn, note = fit_panel(model, frame, WIDE)
    return model_figure(model, [drawn], f"{len(frame):,} rows. {note}")


def fit_panel(model: Model, frame: Frame, size: Size, title: str = "") -> tuple[Chart, str]:
    inputs = sorted(grids.input_columns(model).values(), key=lambda each: bool(each.levels))
    shape, count = _shape(model), len(frame)
    if shape in (_curves, _levels, _surface) and (gaps := np.isnan(sum(values_of(v, frame) for v in inputs))).any():
        frame = frame.take(np.flatnonzero(~gaps))
    across, up, layers, note = shape(model, frame, size, *inputs)
    if len(frame) < count:
        note = f"{count - len(frame):,} that miss an input are not drawn. {note}"
    return panel(across, up, layers, size, title), note


def _shape(model: Model) -> Callable[..., _Drawing]:
    """Curves, level means or a surface where the inputs allow, and otherwise observed against fitted."""
    inputs = grids.input_columns(model).values()
    numbers, categories = [each for each in inputs if not each.levels], [each for each in inputs if each.levels]
    match numbers, categories:
        case _ if model.spec.is_survival:
            return risk_groups
        case _ if model.estimator.family.has_classes:
            return _shares_against_chances
        case _ if any(each.name in _factors(model) for each in numbers):  # as in x + factor(x), which has no curve
            return _observed_against_fitted
        case [_], []:
            return _curves
        case [_], [by] if len(by.levels) <= len(PALETTE):
            return _curves
        case [], [by] if len(by.levels) <= _MOST_LEVELS:
            return _levels
        case [_, _], [] if all(variable.role != "offset" for variable in model.variables):
            return _surface
    return _observed_against_fitted


def _factors(model: Model) -> set[str]:
    return {name for v in model.variables if v.levels and v.kind != "boolean" for name in v.node.columns}


def model_figure(model: Model, panels: list[Chart], note: str, columns: int = 1) -> Chart:
    """A picture travels without the reply that it came from, so it carries the model's doubts itself."""
    return figure(panels, model_title(model), " ".join([note.strip(), *(d.message for d in model.doubts)]), columns)


def model_title(model: Model) -> str:
    if isinstance(model.spec, GamSpec) and model.importance:  # its formula is mostly smoothing parameters
        return f"{model.response.name} by {', '.join(each.name for each in model.inputs)}: automatic model"
    if isinstance(model.spec, GamSpec):
        return _without_tuning(parse(model.spec.formula)).text
    return f"{model.response.name} by {', '.join(model.spec.predictors)}: {method_name(model.spec.method)}"


def _without_tuning(node: Node) -> Node:
    """Without the options that a fit writes in for itself, which would crowd a title."""
    kept = (arg for arg in node.args if arg.kind != "=" or arg.word not in ("asinh", "beyond", "placement", "sp"))
    return replace(node, args=tuple(map(_without_tuning, kept)))


def method_name(method: str) -> str:
    return _NAMES.get(method, method.replace("_", " "))


def is_binomial(model: Model) -> bool:
    return model.estimator.family.is_chance


def _curves(model: Model, frame: Frame, size: Size, x: Variable, by: Variable | None = None) -> _Drawing:
    across, own = Axis.of(x), _breakpoints(model, x)
    knots = np.unique(np.concatenate([np.empty(0), *(each.knots for each in own)]))
    jumps = np.concatenate([knots, *(each.jumps for each in own)])
    # A point on each side of every knot keeps steps upright.
    line = np.r_[np.linspace(x.low, x.high, _CURVE_POINTS), jumps, np.nextafter(jumps, -np.inf)].clip(x.low, x.high)
    cells = grids.cells_of(({by: np.arange(float(len(by.levels)))} if by else {}) | {x: np.unique(line)})
    fit = _evaluate(model, cells)
    rows, up, note = _rows(model, frame, size, x.read(frame.table), across, fit.mean, *fit.quantiles.values())
    if is_binomial(model):
        up = up.around([up.low, up.high], fit.lower, fit.upper)
    if fit.quantiles:
        layers = _fan(cells[x], fit.quantiles) + [_fan_labels(x.high, fit.quantiles, up, size)] * (by is None)
        note += f"Curves are {_named(fit.quantiles)}. "
    else:
        layers = [marks.band(cells[x], fit.lower, fit.upper, 0.14 if by else 0.25), marks.line(cells[x], fit.mean)]
        note += "The band is a 95% confidence interval. " * bool(np.isfinite(fit.lower).any())
    if by:
        layers = [marks.grouped(layer, Axis.of(by), cells[by]) for layer in layers]
        rows = rows if "rows" in rows.columns else marks.grouped(rows, Axis.of(by), values_of(by, frame))
    if len(knots):
        is_crowded = len(knots) > _MOST_KNOT_LINES
        layers.insert(0, marks.rug(knots, across, size[1]) if is_crowded else marks.guides(x=knots))
        note += f"{'Ticks' if is_crowded else 'Dashed lines'} mark the knots."
    return across, up, [rows, *layers], note


def _fan(x: Vector, quantiles: dict[str, Vector]) -> list[Layer]:
    curves, pairs = list(quantiles.values()), len(quantiles) // 2
    bands = [marks.band(x, curves[i], curves[-1 - i], 0.05 + 0.15 / pairs) for i in range(pairs)]
    return bands + [marks.line(x, curve, width=2.2 if p == "0.5" else 1.1) for p, curve in quantiles.items()]


def _fan_labels(end: float, quantiles: dict[str, Vector], up: Axis, size: Size) -> Layer:
    """At the curves' ends, pushed apart where they would overlap."""
    room = np.arange(len(quantiles)) * (up.high - up.low) * 12 / size[1]
    heights = np.array([curve[-1] for curve in quantiles.values()]) - room
    heights = room + (np.maximum.accumulate(heights) + np.minimum.accumulate(heights[::-1])[::-1]) / 2
    labels = {"x": np.full(len(heights), end), "y": heights, "text": np.array(list(map(_percent, quantiles)))}
    return Layer({"type": "text", "align": "left", "dx": 5, "color": BLUE, "clip": False}, labels)


def _levels(model: Model, frame: Frame, size: Size, by: Variable) -> _Drawing:
    up, each = Axis.of(by), np.arange(float(len(by.levels)))
    fit = _evaluate(model, {by: each})
    across = _response_axis(model).around(fit.mean, *((fit.lower, fit.upper) if is_binomial(model) else (frame.y,)))
    if fit.quantiles:
        layers, note = _ladders(each, fit.quantiles), f"Blue marks are {_named(fit.quantiles)}."
    else:
        layers = [marks.segments(x=fit.lower, x2=fit.upper, y=each), marks.dots(fit.mean, each)]
        note = f"Blue dots are the fit{', with 95% confidence intervals' * bool(np.isfinite(fit.lower).any())}."
    if not is_binomial(model):
        rows = marks.cloud(frame.y, values_of(by, frame), across, up, size)
        layers.append(rows.styled(yOffset=8))
    return across, up, layers, note


def _ladders(levels: Vector, quantiles: dict[str, Vector]) -> list[Layer]:
    """For each level, a line through its quantiles."""
    values = list(quantiles.values())
    dots = [marks.dots(each, levels, size=70 if p == "0.5" else 25) for p, each in quantiles.items()]
    return [marks.segments(0.4, x=values[0], x2=values[-1], y=levels), *dots]


def _along_each_input(model: Model, frame: Frame, inputs: list[Variable]) -> tuple[list[_Sweep], str]:
    """With the others at typical values. Also a note that says so."""
    values = {each: known_values(each, frame) for each in inputs}
    typical = {each: typical_value(each, x) for each, x in values.items()}
    sweeps = []
    for each in sorted(inputs, key=lambda each: bool(each.levels))[:_MOST_INPUTS]:
        is_discrete = each.levels or each.name in _factors(model)
        grid = np.unique(values[each]) if is_discrete else np.linspace(each.low, each.high, _CURVE_POINTS // 4)
        title = f"{each.name}: the first {_MOST_LEVELS} levels" if len(each.levels) > _MOST_LEVELS else each.name
        grid = grid[:_MOST_LEVELS] if each.levels else grid
        cells = {other: np.full(len(grid), value) for other, value in typical.items()} | {each: grid}
        sweeps.append(_Sweep(each, title, cells, values[each]))
    note = "along one input" + f", for the first {len(sweeps)} of {len(inputs)}" * (len(sweeps) < len(inputs))
    return sweeps, note + (f". The others are held at {setting(typical)}." if len(inputs) > 1 else ".")


def _quantiles_by_input(model: Model, frame: Frame, inputs: list[Variable]) -> Chart:
    panels, (sweeps, note) = [], _along_each_input(model, frame, inputs)
    for each, title, cells, values in sweeps:
        quantiles = _evaluate(model, cells, with_band=False).quantiles
        along, response = Axis.of(each), _response_axis(model).around(*quantiles.values())
        if each.levels:
            up = Axis("", levels=each.levels[:_MOST_LEVELS])
            panels.append(panel(response, up, _ladders(cells[each], quantiles), SMALL, title))
        else:
            labels, rug = _fan_labels(each.high, quantiles, response, SMALL), marks.rug(values, along, SMALL[1])
            panels.append(panel(along, response, [*_fan(cells[each], quantiles), labels, rug], SMALL, title))
    return model_figure(model, panels, f"{len(frame):,} rows. Each panel has {_named(quantiles)} {note}", columns=2)


def _classes_by_input(model: Model, frame: Frame, inputs: list[Variable]) -> Chart:
    panels, (sweeps, note), size = [], _along_each_input(model, frame, inputs), SMALL if inputs[1:] else WIDE
    classes, up = Axis("", levels=model.response.levels), Axis("probability").around([0, 1])
    for each, title, cells, values in sweeps:
        columns, defined = grids.read(model.variables, cells, range(len(model.variables)))
        chances, count = np.where(defined, class_chances(model, columns, len(defined)), np.nan), len(classes.levels)
        x, codes, along = np.tile(cells[each], count), np.arange(count).repeat(len(defined)), Axis.of(each)
        if each.levels:
            dots = marks.grouped(marks.dots(chances.ravel(), x), classes, codes)
            panels.append(panel(up, Axis("", levels=each.levels[:_MOST_LEVELS]), [dots], size, title))
        else:
            lines = marks.grouped(marks.line(x, chances.ravel()), classes, codes)
            panels.append(panel(along, up, [lines, marks.rug(values, along, size[1])], size, title))
    return model_figure(model, panels, f"{len(frame):,} rows. Each panel has the classes' chances {note}", columns=2)


def _shares_against_chances(model: Model, frame: Frame, size: Size, *_: Variable) -> _Drawing:
    chances, ends = class_chances(model, frame.columns, len(frame)), np.array([0.0, 1.0])
    across, is_class = Axis("fitted chance of a class").around(ends), frame.y == np.arange(len(chances))[:, None]
    rows = marks.proportions(chances.ravel(), is_class.ravel(), np.tile(frame.weights_or_ones, len(chances)), across)
    layers = [rows, marks.line(ends, ends, width=1.5)]
    return across, Axis("observed share").around(ends), layers, "On the line, observed equals fitted."


def _surface(model: Model, frame: Frame, size: Size, x: Variable, z: Variable) -> _Drawing:
    lines = {
        v: np.linspace(v.low, v.high, max(pixels // _CELL_PIXELS, 30)) for v, pixels in zip((x, z), size, strict=True)
    }
    cells = grids.cells_of(lines)
    fit = _evaluate(model, cells, with_band=False).mean
    fit[grids.far_from_data(cells, frame)] = np.nan
    heat = marks.heat(lines[x], lines[z], fit.reshape(len(lines[x]), -1), _response_axis(model).around(fit), False)
    shown = sampled(frame, size[0]).table  # more would hide the colours
    rows = Layer({"type": "circle", "color": INK, "size": 7, "opacity": 0.5}, {"x": x.read(shown), "y": z.read(shown)})
    note = f"Colour is the fit, blank far from the data. Dots are {'some of ' * (len(shown) < len(frame))}the rows."
    return Axis.of(x), Axis.of(z), [heat, rows], note


def _observed_against_fitted(model: Model, frame: Frame, size: Size, *_: Variable) -> _Drawing:
    fitted, response = RowValues(model, frame).fitted, _response_axis(model)
    across = replace(response, title=f"fitted {response.title}").around(fitted)
    ends = np.array([across.low, across.high])
    rows, up, note = _rows(model, frame, size, fitted, across, ends)
    note += "On the line, observed equals fitted. The effects plot shows each input's part."
    return across, up, [rows, marks.line(ends, ends, width=1.5)], note


def _rows(model: Model, frame: Frame, size: Size, x: Vector, across: Axis, *curves: Vector) -> tuple[Layer, Axis, str]:
    """The data, a y axis that holds them and the curves, and a note on how to read them."""
    if is_binomial(model):
        rows = marks.proportions(x, frame.y, frame.weights, across)
        up = _response_axis(model).around([0, min(2 * np.nanmax(curves), 1)], rows.columns["y"])
        return rows, up, "Dots are observed shares, sized by their rows. "
    up = _response_axis(model).around(frame.y, *curves)
    rows = marks.cloud(x, frame.y, across, up, size)
    return rows, up, "Darker dots hold more rows. " * ("rows" in rows.columns)


def _response_axis(model: Model) -> Axis:
    return Axis(f"probability of {model.outcome}") if is_binomial(model) else Axis.of(model.response)


def _evaluate(model: Model, cells: grids.Setting, with_band: bool = True) -> _Fit:
    """NaN where the model is undefined, as `log(x^2 - 1)` is around zero."""
    estimator = model.estimator
    columns, defined = grids.read(model.variables, cells, range(len(model.variables)))
    gaps = np.where(defined, 0, np.nan)
    with np.errstate(all="ignore"):
        eta, variance = estimator.estimate(columns, len(gaps), with_band)
        _, lower, upper = bounds(estimator, eta + gaps, variance, None, PredictOptions())
        quantiles = estimator.quantiles(columns, len(gaps)) or centile_curves(model, columns, len(gaps))
        return _Fit(estimator.family.link.mean(eta) + gaps, lower, upper, {p: q + gaps for p, q in quantiles.items()})


def _breakpoints(model: Model, x: Variable) -> list[Breakpoints]:
    """In x itself, not in a function of it."""
    found = model.estimator.breakpoints(model.estimator.parts(len(model.variables)))
    return [each for each in found if model.variables[each.variable].name == x.name]


def _named(probabilities: Iterable[str]) -> str:
    return f"the {', '.join(map(_percent, probabilities))} quantiles"


def _percent(probability: str) -> str:
    return f"{short(100 * float(probability))}%"
