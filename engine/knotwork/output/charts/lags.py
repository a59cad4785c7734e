"""Each lagged column against its value of least risk: summed over the lags, and lag by lag."""

from collections.abc import Iterator

import numpy as np

from knotwork.frames.frame import Frame
from knotwork.frames.variables import Variable
from knotwork.inference.effects import grids
from knotwork.inference.effects.lags import along, lagged_columns, least_risks
from knotwork.inference.results import LeastRisk
from knotwork.models.intervals import critical_value
from knotwork.models.model import Model
from knotwork.output.charts import marks
from knotwork.output.charts.charts import ORANGE, Axis, Chart, panel
from knotwork.output.charts.fit import model_figure
from knotwork.output.charts.labels import short
from knotwork.support.errors import SpecError
from knotwork.support.records import Matrix, Vector

_SIZE = 340, 240
_CURVE_POINTS, _SURFACE_POINTS, _MOST_LAGS, _MOST_COLUMNS = 200, 40, 60, 4
_EXTREMES = 0.01, 0.99


def lags_chart(model: Model, frame: Frame) -> Chart:
    columns, longest = grids.input_columns(model), lagged_columns(model)
    if not (risks := least_risks(model)[:_MOST_COLUMNS]):
        raise SpecError("The plot of lags needs a lagged() term in one column, outside any interaction.")
    axes = [columns[risk.column] for risk in risks]
    panels = [p for x, risk in zip(axes, risks, strict=True) for p in _panels(model, frame, x, longest[x], risk)]
    note = "All are against the value of least risk, which is the orange dot. Bands and its bar are 95% intervals."
    return model_figure(model, panels, note, 2)


def _panels(model: Model, frame: Frame, axis: Variable, longest: int, risk: LeastRisk) -> Iterator[Chart]:
    is_ratio, least, rows = model.estimator.family.link.gives_ratios, axis.value_of(risk.value), axis.read(frame.table)
    scale, none = Axis("ratio" if is_ratio else "difference"), [float(is_ratio)]

    def shown(x: Vector, lag: int | None) -> Matrix:
        differences = _contrast(model, axis, x, least, lag)
        return np.exp(differences) if is_ratio else differences

    x, across = np.union1d(np.linspace(axis.low, axis.high, _CURVE_POINTS), least), Axis.of(axis)
    estimate, lower, upper = summed = shown(x, None)
    layers = [
        marks.guides(y=none),
        marks.band(x, lower, upper),
        marks.line(x, estimate),
        marks.rug(rows, across, _SIZE[1]),
    ]
    if risk.lower is not None and risk.upper is not None:
        bar = marks.segments(x=[axis.value_of(risk.lower)], x2=[axis.value_of(risk.upper)], y=none)
        layers.append(bar.styled(color=ORANGE))
    title = f"Summed over lags 0 to {longest}; least at {short(axis.show(least))}"
    yield panel(across, scale.around(summed), [*layers, marks.dots([least], none, ORANGE)], _SIZE, title)

    lags, x = np.arange(0, longest + 1, -(-longest // _MOST_LAGS)), np.linspace(axis.low, axis.high, _SURFACE_POINTS)
    extremes, by_lag = np.quantile(rows, _EXTREMES), Axis("lag", 0, longest)
    each = np.stack([shown(np.append(extremes, x), lag) for lag in lags.tolist()], axis=-1)
    surface = np.log(each[0, len(extremes) :]) if is_ratio else each[0, len(extremes) :]
    colors = Axis("log ratio" if is_ratio else "difference").around(surface)
    yield panel(across, by_lag, [marks.heat(x, lags.astype(float), surface, colors, True)], _SIZE, "At each lag")
    for place, (value, share) in enumerate(zip(extremes, _EXTREMES, strict=True)):
        estimate, lower, upper = each[:, place]
        layers = [marks.guides(y=none), marks.band(lags, lower, upper), marks.line(lags, estimate)]
        title = f"{axis.name} = {short(axis.show(value))}, its {share:.0%} quantile"
        yield panel(by_lag, scale.around(each[:, : len(extremes)], none), layers, _SIZE, title)


def _contrast(model: Model, axis: Variable, x: Vector, reference: float, lag: int | None) -> Matrix:
    """The differences from the reference, and their band."""
    linear = along(model, axis, np.append(x, reference), lag)
    assert linear
    matrix = linear.matrix.toarray()
    matrix, covariance = matrix[:-1] - matrix[-1], linear.covariance
    se = np.full(len(x), np.nan) if covariance is None else np.sqrt(np.abs((matrix @ covariance * matrix).sum(axis=1)))
    reach = critical_value(0.95, model.estimator.residual_df) * se
    return np.asarray(matrix @ linear.coefficients + np.array([np.zeros(len(x)), -reach, reach]))
