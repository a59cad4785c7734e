"""Pictures. The engine gives numbers, and each module here turns some into one Vega-Lite chart."""

from collections.abc import Callable
from typing import Literal

from knotwork import Model, SpecError
from knotwork.data import Table
from knotwork.inference.diagnostics import diagnostics
from knotwork.inference.rows import rows_of
from knotwork.parallel import one_blas_thread
from knotwork_service.plots.charts import Chart
from knotwork_service.plots.effects import effects_chart
from knotwork_service.plots.fit import fit_chart
from knotwork_service.plots.residuals import residuals_chart
from knotwork_service.plots.selection import selection_chart
from knotwork_service.plots.tree import tree_chart

Kind = Literal["fit", "effects", "residuals", "tree", "selection"]


@one_blas_thread()
def model_chart(model: Model, kind: Kind, rows: Callable[[], Table], term: str | None = None) -> Chart:
    """`rows` gives the training rows, and is called only if the plot needs them."""
    if term is not None and kind != "effects":
        raise SpecError("term picks among a model's effects, so it needs kind 'effects'.")
    match kind:
        case "fit":
            return fit_chart(model, rows_of(model, rows()))
        case "effects":
            return effects_chart(model, rows_of(model, rows()), term)
        case "residuals":
            return residuals_chart(model, diagnostics(model, rows()))
        case "tree":
            return tree_chart(model)
        case "selection":
            return selection_chart(model)
