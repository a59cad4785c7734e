"""Each term's effect, in a panel of its own."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product

import numpy as np

from knotwork.families.links import LINKS
from knotwork.frames.frame import Frame
from knotwork.inference.effects.averages import Averaged
from knotwork.inference.effects.options import EffectPlotOptions
from knotwork.inference.effects.quantities import effects
from knotwork.inference.partial_residuals import EffectRows
from knotwork.inference.results import Effect, EffectAxis, Effects
from knotwork.models.model import Model
from knotwork.output.charts import marks
from knotwork.output.charts.charts import PALETTE, SMALL, WIDE, Axis, Chart, Size, panel
from knotwork.output.charts.distributions import subject_of_parameter
from knotwork.output.charts.fit import is_binomial, model_figure
from knotwork.output.charts.labels import short, shortened, told_apart
from knotwork.support.errors import SpecError
from knotwork.support.records import Indices, Mask, Matrix, Vector
from knotwork.tables.dates import parse_days

_MOST_PANELS, _MOST_LEVELS, _MOST_CURVES, _MOST_SURFACES = 24, 24, 20, 6
_MOST_EXTREMES = 200  # levels of which to name the extremes
_MOST_CHOSEN, _BAND_CELLS = 4, 60
_NEUTRAL = {"effect": 0, "slope": 0, "difference": 0, "ratio": 1}


def effects_chart(model: Model, frame: Frame, options: EffectPlotOptions | None = None) -> Chart:
    options = options or EffectPlotOptions()
    found = effects(model, frame.table, options.model_dump(exclude={"partial_residuals"}))
    if not found.effects:
        raise SpecError("The model has no terms, so it has no effects to draw.")
    rows = EffectRows(model, frame)
    may_have_dots = options.partial_residuals and options.parameter in (None, "mu")
    may_have_dots &= not model.estimator.family.has_classes
    dotted = [each for each in found.effects if may_have_dots and _has_dots(each, rows)]
    size = WIDE if len(found.effects) == 1 and len(found.effects[0].axes) <= 2 else SMALL
    chance = Averaged.of(model, options.parameter) if options.average else None
    # A survival model's whole outcome is too long for a small panel, and the title names the event.
    subject = "hazard" if model.spec.is_survival else subject_of_parameter(model, options.parameter)
    scale = _scale(found, options, chance.name if chance else subject)
    ordered = sorted(found.effects, key=lambda each: not _numbers(each))  # categories, which may be tall, go last
    drawn = (own for each in ordered for own in _panels(each, rows, scale, size, each in dotted))
    panels = list(islice(drawn, _MOST_PANELS + 1))
    has_bands = any(each.lower and _numbers(each) < 2 for each in found.effects)
    notes = {
        f"Against {_setting(options.against)}.": options.against,
        "Averages are over the training rows, each with its own values of the other columns.": options.average,
        f"Bands and bars are {100 * found.level:g}% intervals.": has_bands,
        "Grey dots are partial residuals, less any far outliers.": dotted,
        "A surface is blank far from the data.": any(_numbers(e) > 1 and _far(e).any() for e in found.effects),
        "There are more terms; ask for one with term=.": len(panels) > _MOST_PANELS,
    }
    note = " ".join(sentence for sentence, applies in notes.items() if applies)
    columns = 1 if size == WIDE else 2 if len(panels) <= 6 else 3
    return model_figure(model, panels[:_MOST_PANELS], note, columns)


def _scale(found: Effects, options: EffectPlotOptions, outcome: str) -> Axis:
    quantity = found.effects[0].quantity
    linked = f"average {outcome}" if options.average else LINKS[found.link].scale.format(outcome)
    titles = {
        "effect": f"effect on {linked}",
        "partial_dependence": f"mean prediction of {outcome}",
        "average": linked,
        "slope": f"{'difference in ' * bool(options.against)}slope of {linked} in {options.slope}",
        "difference": f"difference in {linked}",
        "ratio": f"odds ratio of {outcome}" if found.link == "logit" else f"ratio of {linked.removeprefix('log ')}",
    }
    return Axis(titles[quantity], is_log=quantity == "ratio")


def _panels(effect: Effect, rows: EffectRows, scale: Axis, size: Size, has_dots: bool) -> Iterator[Chart]:
    title = f"{effect.term} at {_setting(effect.held)}" if effect.held else effect.term
    if _numbers(effect) == 0:
        yield _levels(effect, scale, size, title)
    elif _numbers(effect) == 1:
        yield _curves(effect, rows, scale, size, title, has_dots)
    else:
        yield from islice(_surfaces(effect, scale, size, title), _MOST_SURFACES)


def _levels(effect: Effect, scale: Axis, size: Size, title: str) -> Chart:
    labels, [estimate, lower, upper] = _combinations(effect.axes), _with_band(effect)
    shown = np.arange(len(labels))
    if len(labels) > _MOST_EXTREMES:
        return _caterpillar(effect, scale, size, title)
    if len(labels) > _MOST_LEVELS:
        shown = np.argsort(-estimate)[np.r_[: _MOST_LEVELS // 2, -_MOST_LEVELS // 2 : 0]]
        title += f": the extremes of {len(labels):,} levels"
    up, each = Axis("", levels=tuple(labels[i] for i in shown)), np.arange(len(shown))
    bars = marks.segments(x=lower[shown], x2=upper[shown], y=each)
    across = scale.around(estimate[shown], lower[shown], upper[shown], _neutral(effect))
    return panel(across, up, [marks.guides(x=_neutral(effect)), bars, marks.dots(estimate[shown], each)], size, title)


def _caterpillar(effect: Effect, scale: Axis, size: Size, title: str) -> Chart:
    """Levels that are too many to name, in the order of their estimates."""
    numbers = _with_band(effect)
    ranks = np.unique(np.linspace(1, numbers.shape[1], size[0] // 2).round().astype(int))
    estimate, lower, upper = numbers[:, np.argsort(numbers[0])[ranks - 1]]
    layers = [marks.segments(0.25, x=ranks, y=lower, y2=upper), marks.dots(ranks, estimate, size=8)]
    up = scale.around(estimate, lower, upper, _neutral(effect))
    title += f": {numbers.shape[1]:,} levels"
    return panel(Axis("rank").around(ranks), up, [marks.guides(y=_neutral(effect)), *layers], size, title)


def _curves(effect: Effect, rows: EffectRows, scale: Axis, size: Size, title: str, has_dots: bool) -> Chart:
    *categories, along = sorted(effect.axes, key=_is_a_line)
    (across, grid, own), labels = _line(along), _combinations(categories)
    if len(labels) > _MOST_CURVES:
        title += f": the first {_MOST_CURVES} of {len(labels):,} levels"
    groups = Axis(" · ".join(axis.name for axis in categories), levels=labels[:_MOST_CURVES])
    x, codes = np.tile(grid, len(groups.levels)), np.arange(len(groups.levels)).repeat(len(grid))
    cells = _cells(effect).reshape(len(labels), -1)[:_MOST_CURVES, own].ravel()
    estimate, lower, upper = _with_band(effect)[:, cells]
    places = rows.along(along.name)
    if categories:
        # Where a level has no rows, its band is so wide that it would flatten every curve.
        near = ~_far(effect)[cells]
        estimate, lower, upper = (np.where(near, each, np.nan) for each in (estimate, lower, upper))
        layers = [marks.band(x, lower, upper, 0.12)] * (len(labels) <= len(PALETTE)) + [marks.line(x, estimate)]
        layers = [marks.grouped(layer, groups, codes) for layer in layers]
    else:
        layers = [marks.band(x, lower, upper, 0.25), marks.line(x, estimate)]
    neutral = _neutral(effect) * (effect.quantity != "effect")  # a centred curve's zero is arbitrary
    up = scale.around(estimate, neutral, *(layers[0].columns.get(end, ()) for end in ("y", "y2")))
    if has_dots:
        residuals = rows.partial_residuals(effect)
        # A few wild residuals must not flatten the curve.
        least, low, high, most = np.quantile(residuals[:: len(residuals) // 20_000 + 1], [0, 0.1, 0.9, 1])
        up = up.around([up.low, up.high, max(least, 1.7 * low - 0.7 * high), min(most, 1.7 * high - 0.7 * low)])
        inside = (up.low <= residuals) & (residuals <= up.high)
        layers.insert(0, marks.cloud(places[inside], residuals[inside], across, up, size))
    layers += [marks.guides(y=neutral)] * len(neutral)
    places = places[(across.low <= places) & (places <= across.high)]
    return panel(across, up, [*layers, marks.rug(places, across, size[1])], size, title)


def _surfaces(effect: Effect, scale: Axis, size: Size, title: str) -> Iterator[Chart]:
    """One for each level of the categories, and each slice of any further numbers."""
    axes = sorted(effect.axes, key=_is_a_line)
    first = len(axes) - _numbers(effect)
    (across, x, rows), (up, y, columns) = map(_evenly, axes[first : first + 2])
    values = np.where(_far(effect), np.nan, np.array(effect.estimate, float))
    grids = np.moveaxis(values[_cells(effect)], (first, first + 1), (-2, -1))[..., rows[:, None], columns]
    labels = product(*([f"{axis.name} = {text}" for text in _apart(axis)] for axis in axes[:first] + axes[first + 2 :]))
    for label, grid in zip(labels, grids.reshape(-1, len(x), len(y)), strict=True):
        heat = marks.heat(x, y, grid, scale.around(values), is_centred=_neutral(effect) == [0])
        yield panel(across, up, [heat], size, ", ".join((title, *label)))


def _has_dots(effect: Effect, rows: EffectRows) -> bool:
    """The partial residuals of zeros and ones show nothing, and nor do those of rare claims."""
    is_plain_curve = len(effect.axes) == _numbers(effect) == 1 and not effect.held
    is_an_event = is_binomial(rows.model) or rows.model.spec.is_survival
    is_rare = np.count_nonzero(rows.frame.y) < len(rows.frame) / 4
    return is_plain_curve and effect.quantity in ("effect", "partial_dependence") and not (is_an_event or is_rare)


def _far(effect: Effect) -> Mask:
    """A band is shown whole, however far its edge is from the rows."""
    is_judged = effect.far and not any(axis.bands for axis in effect.axes)
    return np.array(effect.far if is_judged else [False] * len(effect.estimate))


def _neutral(effect: Effect) -> list[int]:
    """The value that means no effect, if there is one."""
    return [_NEUTRAL[effect.quantity]] if effect.quantity in _NEUTRAL else []


def _is_a_line(axis: EffectAxis) -> bool:
    """A few chosen values, as from `at`, are drawn as levels are."""
    return axis.type != "category" and (bool(axis.bands) or len(axis.values) > _MOST_CHOSEN)


def _numbers(effect: Effect) -> int:
    return sum(map(_is_a_line, effect.axes))


def _cells(effect: Effect) -> Indices:
    """Each cell's place in the effect's lists, with the axes that are lines last."""
    order = np.argsort([_is_a_line(axis) for axis in effect.axes], kind="stable")
    return np.arange(len(effect.estimate)).reshape([len(axis.values) for axis in effect.axes]).transpose(order)


def _with_band(effect: Effect) -> Matrix:
    none = [None] * len(effect.estimate)
    numbers = np.array([effect.estimate, effect.lower or none, effect.upper or none], float)
    return np.clip(numbers, 1e-6, 1e6) if effect.quantity == "ratio" else numbers  # a log axis cannot reach zero


def _line(axis: EffectAxis) -> tuple[Axis, Vector, Indices]:
    """Places along it in order, and the value that each shows. A band has a place at each end."""
    shown = [end for band in axis.bands for end in (band.low, band.high)] if axis.bands else axis.values
    places = np.array([parse_days(value) if isinstance(value, str) else value for value in shown], float)
    order = np.argsort(places, kind="stable")
    return Axis(axis.name, is_date=axis.type == "date").around(places), places[order], order // (1 + bool(axis.bands))


def _evenly(axis: EffectAxis) -> tuple[Axis, Vector, Indices]:
    """The same at even places, each of which shows the nearest."""
    line, places, own = _line(axis)
    even = np.linspace(line.low, line.high, _BAND_CELLS if axis.bands else len(places))
    nearest = places.searchsorted(even) if axis.bands else np.abs(places - even[:, None]).argmin(axis=1)
    return line, even, own[nearest]


def _combinations(axes: Sequence[EffectAxis]) -> tuple[str, ...]:
    return tuple(map(" · ".join, product(*(map(str, a.values) if a.type == "category" else _apart(a) for a in axes))))


def _apart(axis: EffectAxis) -> list[str]:
    numbers = [value for value in axis.labels if not isinstance(value, str)]
    return told_apart(numbers) if numbers else shortened(list(map(str, axis.labels)))


def _setting(values: Mapping[str, float | str]) -> str:
    return ", ".join(f"{name} = {short(value)}" for name, value in values.items())
