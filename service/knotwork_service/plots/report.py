"""One HTML page about a model, which needs nothing beside it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from knotwork import Model
from knotwork.data import Table
from knotwork.inference.diagnostics import diagnostics
from knotwork.inference.results import Diagnostics
from knotwork.inference.rows import rows_of
from knotwork.parallel import one_blas_thread
from knotwork.results import Summary
from knotwork.tree import Tree
from knotwork_service.plots.charts import Chart
from knotwork_service.plots.effects import effects_chart
from knotwork_service.plots.fit import fit_chart, method_name, model_title
from knotwork_service.plots.residuals import residuals_chart
from knotwork_service.plots.selection import selection_chart
from knotwork_service.plots.tree import tree_chart


@dataclass(frozen=True)
class Report:
    model: Model
    summary: Summary
    charts: dict[str, Chart]
    """Without titles, which would repeat the page's own."""
    captions: dict[str, str]
    checks: Diagnostics | None

    def html(self, pictures: Mapping[str, str], **about: Any) -> str:
        """`pictures` are the charts as SVG."""
        model = self.model
        return _TEMPLATES.get_template("report.html").render(
            about,
            title=model_title(model),
            method=method_name(model.spec.method),
            model=model,
            summary=self.summary,
            warnings=dict.fromkeys(model.warnings + (self.checks.warnings if self.checks else ())),
            checks=self.checks,
            captions=self.captions,
            pictures=pictures,
        )


@one_blas_thread()
def report_on(model: Model, table: Table | None) -> Report:
    """Without the training rows, it holds what the model alone can say."""
    charts, checks = {}, None
    if table is not None:
        frame, checks = rows_of(model, table), diagnostics(model, table)
        charts = {"fit": fit_chart(model, frame), "residuals": residuals_chart(model, checks)}
        if len(model.inputs) > 1 and any(v.role != "offset" for v in model.variables):  # the fit shows one input
            charts["effects"] = effects_chart(model, frame)
    if isinstance(model.estimator, Tree):
        charts["tree"] = tree_chart(model)
    if any(choice.curve for choice in model.selection):
        charts["selection"] = selection_chart(model)
    captions = {name: " ".join(chart.pop("title")["subtitle"]) for name, chart in charts.items()}
    return Report(model, model.summary(), charts, captions, checks)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
    if isinstance(value, tuple):
        return " × ".join(map(str, value))
    return "–" if value is None else str(value)


def _p_value(value: float | None) -> str:
    return "–" if value is None else "< 0.0001" if value < 1e-4 else f"{value:.2g}"


_TEMPLATES = Environment(
    loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_TEMPLATES.filters |= {"cell": _cell, "p_value": _p_value}
