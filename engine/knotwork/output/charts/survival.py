"""A Cox model's survival curves, as each input varies and the others stay at typical values."""

from collections.abc import Mapping

import numpy as np

from knotwork.frames.frame import Frame
from knotwork.frames.variables import Variable
from knotwork.inference.effects import grids
from knotwork.methods.cox.estimator import Cox
from knotwork.models.intervals import critical_value
from knotwork.models.model import Model
from knotwork.output.charts import marks
from knotwork.output.charts.charts import PALETTE, SMALL, WIDE, Axis, Chart, Size, panel
from knotwork.output.charts.fit import model_figure
from knotwork.output.charts.inputs import known_values, setting, typical_value
from knotwork.output.charts.risk_groups import steps, time_grid
from knotwork.output.tables import cell
from knotwork.support.errors import SpecError, did_you_mean
from knotwork.support.records import Vector

_MOST_INPUTS = 12
_FEW_VALUES = 5
_CENTILES = (0.1, 0.5, 0.9)


def survival_chart(model: Model, frame: Frame, term: str | None = None) -> Chart:
    if not isinstance(model.estimator, Cox):
        raise SpecError("Only a Cox model has survival curves. Its response is Surv(time, event).")
    inputs = grids.input_columns(model)
    if term is not None and term not in inputs:
        raise SpecError(f"For survival curves, term must name an input. {did_you_mean(term, inputs)}")
    values = {each: known_values(each, frame) for each in inputs.values()}
    typical = {each: typical_value(each, x) for each, x in values.items()}
    shown = [inputs[term]] if term else list(values)[:_MOST_INPUTS]
    size = SMALL if shown[1:] else WIDE
    panels = [_panel(model, frame, typical, each, _values(each, values[each]), size) for each in shown]
    held = setting({each: value for each, value in typical.items() if [each] != shown})
    note = "Bands are 95% intervals."
    if not all(each.levels for each in shown):
        note += " A number with many values is shown at its 10th, 50th and 90th centiles."
    note += f" Other inputs are held at {held}." * bool(held)
    return model_figure(model, panels or [_panel(model, frame, {}, None, np.zeros(1), size)], note, columns=2)


def _panel(
    model: Model, frame: Frame, typical: Mapping[Variable, float], by: Variable | None, values: Vector, size: Size
) -> Chart:
    cox, count = model.estimator, len(values)
    assert isinstance(cox, Cox)
    (across, times), columns, defined = time_grid(cox), list[Vector](), np.ones(count, bool)
    if by:
        cells = {each: np.full(count, value) for each, value in typical.items()} | {by: values}
        columns, defined = grids.read(model.variables, cells, range(len(model.variables)))
    with np.errstate(all="ignore"):
        *found, _ = cox.survival(columns, count, times.tolist(), critical_value(0.95, None))
    shown = defined & (times[:, None] <= _last_times(cox, frame, columns))
    survival, lower, upper = (np.where(shown, list((each or {}).values()), np.nan).ravel() for each in found)
    band = marks.band(x := times.repeat(count), lower, upper, 0.14)
    layers = [band.styled(interpolate="step-after"), steps(x, survival, 1.8)]
    if by:
        groups = Axis(by.name, levels=tuple(cell(by.show(value)) for value in values))
        layers = [marks.grouped(layer, groups, np.tile(np.arange(count), len(times))) for layer in layers]
    return panel(across, Axis("survival").around([1], survival, lower), layers, size)


def _last_times(cox: Cox, frame: Frame, columns: list[Vector]) -> Vector | float:
    """Each curve ends where the follow-up of its stratum does."""
    if (place := cox.follow_up.strata) is None:
        return np.inf
    stops = cox.follow_up.times[-1].read(frame.table)
    return np.array([stops[frame.columns[place] == stratum].max() for stratum in columns[place]])


def _values(variable: Variable, x: Vector) -> Vector:
    """The commonest levels, or a few values that rows have, in order."""
    distinct, counts = np.unique(x, return_counts=True)
    if variable.levels or len(distinct) <= _FEW_VALUES:
        return np.sort(distinct[np.argsort(-counts, kind="stable")[: len(PALETTE)]])
    return np.unique(np.quantile(x, _CENTILES, method="lower"))
