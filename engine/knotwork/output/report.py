"""One HTML page about a model, which needs nothing beside it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from knotwork.frames.frame import Frame
from knotwork.inference.diagnostics.checks import diagnostics
from knotwork.inference.effects.lags import least_risks
from knotwork.inference.effects.options import EffectPlotOptions
from knotwork.inference.results import Diagnostics
from knotwork.inference.rows import rows_of
from knotwork.methods.results import Summary
from knotwork.methods.tree.nodes import Tree
from knotwork.models.model import Model
from knotwork.output.charts.charts import Chart
from knotwork.output.charts.distributions import centiles_shown
from knotwork.output.charts.effects import effects_chart
from knotwork.output.charts.fit import fit_chart, method_name, model_title
from knotwork.output.charts.labels import told_apart
from knotwork.output.charts.lags import lags_chart
from knotwork.output.charts.residuals import residuals_chart
from knotwork.output.charts.selection import selection_chart
from knotwork.output.charts.survival import survival_chart
from knotwork.output.charts.tree import tree_chart
from knotwork.output.tables import centile_table, facts, hazards_table, influence_table, summary_tables
from knotwork.support.parallel import one_blas_thread
from knotwork.tables.table import Table

_MOST_PARAMETERS = 6  # whose effects are drawn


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
        told, advice = {each.code for each in model.warnings}, self.checks.warnings if self.checks else ()
        is_about_centiles = model.spec.probabilities or centiles_shown(model)
        return _TEMPLATES.get_template("report.html").render(
            about,
            title=model_title(model),
            method=method_name(model.spec.method),
            model=model,
            facts=facts(model.metrics),
            tables=summary_tables(model, self.summary),
            influence=self.checks and influence_table(self.checks.influential[:5]),
            hazards=self.checks and hazards_table(self.checks.proportional_hazards),
            warnings=[*model.warnings, *(each for each in advice if each.code not in told)],
            centiles=map(centile_table, self.checks.centiles[:1] if self.checks and is_about_centiles else ()),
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
        charts |= _effects(model, frame)
        if least_risks(model):
            charts["lags"] = lags_chart(model, frame)
        if model.spec.is_survival:
            charts["survival"] = survival_chart(model, frame)
    if isinstance(model.estimator, Tree):
        charts["tree"] = tree_chart(model)
    if any(choice.curve for choice in model.selection):
        charts["selection"] = selection_chart(model)
    captions = {name: " ".join(chart.pop("title")["subtitle"]) for name, chart in charts.items()}
    return Report(model, model.summary(), charts, captions, checks)


def _effects(model: Model, frame: Frame) -> dict[str, Chart]:
    """By heading, and in at most two columns, since a third would shrink the text."""
    first, *further = model.estimator.parameter_names[:_MOST_PARAMETERS]
    shows_more_than_the_fit = len(model.inputs) > 1 or model.spec.is_survival
    charts = {}
    if shows_more_than_the_fit and any(v.role != "offset" for v in model.variables):
        charts["Effects" if first == "mu" else f"Effects: {first}"] = effects_chart(model, frame)
    for name in further:
        if model.of_parameter(name).estimator.parts(len(model.variables)):
            heading = f"Effects: {name}" + " quantile" * bool(model.spec.probabilities)
            charts[heading] = effects_chart(model, frame, EffectPlotOptions(parameter=name))
    return {heading: chart | {"columns": min(chart["columns"], 2)} for heading, chart in charts.items()}


def _ends(ends: tuple[Any, Any]) -> list[str]:
    """Of a range of numbers or of dates."""
    return list(ends) if isinstance(ends[0], str) else told_apart(ends, 5)


_TEMPLATES = Environment(
    loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_TEMPLATES.filters["ends"] = _ends
