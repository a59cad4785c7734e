"""A model's figures as labelled text. The terminal, the report and the page all show these."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import orjson

from knotwork.inference.results import CentileCheck, InfluentialRow
from knotwork.methods.results import HazardsCheck, Metrics, SmoothTest, Summary, TermTest
from knotwork.models.model import Model

_METRICS = {
    "r2": "R²",
    "deviance": "Deviance",
    "deviance_explained": "Deviance explained",
    "edf": "Degrees of freedom",
    "aic": "AIC",
    "scale": "Scale",
    "theta": "Theta",
    "power": "Power",
    "rho": "Rho",
    "leaves": "Leaves",
    "events": "Events",
    "concordance": "Concordance",
    "clusters": "Clusters",
}
_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))


class TextTable(NamedTuple):
    title: str
    header: Sequence[str]
    """Columns with a heading are numbers."""
    rows: Sequence[Sequence[str]]


def facts(metrics: Metrics) -> dict[str, str]:
    known = {label: value for field, label in _METRICS.items() if (value := getattr(metrics, field)) is not None}
    return {"Rows": f"{metrics.n:,}"} | {label: cell(value) for label, value in known.items()}


def summary_tables(model: Model | None, summary: Summary) -> list[TextTable]:
    """Those that have rows, with R's headings. Only the model knows which distribution its statistics have."""
    letter, test = ("z", "Chi.sq") if model and model.estimator.residual_df is None else ("t", "F")
    value, p, test = (f"{letter} value", f"Pr(>|{letter}|)", test) if model else ("Statistic", "p-value", "Statistic")
    ends = ["2.5%", "97.5%"] if model else ["Lower", "Upper"]  # a summary on its own may be at any level
    smooths = {each.term for each in summary.smooths}
    plain = [each for each in summary.terms if each.term not in smooths]
    tested = [test, "p-value", "", "p, against a line"]
    named = [(_named(each.parameter, each.name), each) for each in summary.coefficients]
    tables = [
        TextTable(
            "Coefficients",
            ["", "Estimate", "Std. Error", value, p, "", *ends],
            [cells(name, c.estimate, c.se, c.statistic, *p_value(c.p_value), c.lower, c.upper) for name, c in named],
        ),
        TextTable(
            "Ratios",
            ["", "exp(Estimate)", *ends],
            [cells(name, c.ratio, c.ratio_lower, c.ratio_upper) for name, c in named if c.ratio is not None],
        ),
        TextTable(
            "Whole terms",
            ["", "Df", *tested],
            # Terms of one column each would only repeat the coefficients.
            [_test_row(t, t.df) for t in plain] if any(t.df != 1 for t in plain) else [],
        ),
        TextTable(
            "Smooth terms",
            ["", "k", "edf", "Ref.df", *tested],
            [_test_row(s, s.k, s.edf, s.reference_df) for s in summary.smooths],
        ),
        TextTable(
            "Random effects",
            ["", "", "Std. Dev.", "2.5%", "97.5%"],
            [[_named(v.parameter, v.group), v.term, *cells(v.sd, v.lower, v.upper)] for v in summary.variances],
        ),
        TextTable(
            "Correlations of random effects",
            ["", "", "Estimate", "2.5%", "97.5%"],
            [
                [_named(c.parameter, c.group), ", ".join(c.terms), *cells(c.estimate, c.lower, c.upper)]
                for c in summary.correlations
            ],
        ),
        TextTable("Constants", ["", "Estimate"], [[name, cell(value)] for name, value in summary.constants.items()]),
        TextTable("Rules", [""], [[rule] for rule in summary.rules]),
        TextTable("Importance", ["", "Share"], [[name, cell(share)] for name, share in summary.importance.items()]),
        TextTable("Left out", ["", ""], [[each.column, each.message] for each in summary.left_out]),
    ]
    return [table for table in tables if table.rows]


def _test_row(test: TermTest | SmoothTest, *sizes: Any) -> list[str]:
    name, against_a_line = _named(test.parameter, test.term), p_value(test.nonlinear_p_value)[0]
    return cells(name, *sizes, test.statistic, *p_value(test.p_value), against_a_line)


def influence_table(rows: Sequence[InfluentialRow]) -> TextTable:
    header = ["Row", "Observed", "Fitted", "Residual", "Leverage", "Cook's distance"]
    return TextTable("Most influential rows", header, [[cell(value) for _, value in row] for row in rows])


def centile_table(check: CentileCheck) -> TextTable:
    header = ["From", "To", "Rows", *(f"{100 * float(p):g}%" for p in check.bands[0].below)]
    rows = [[*cells(b.low, b.high, b.count), *(f"{s:.1%}" for s in b.below.values())] for b in check.bands]
    return TextTable(f"Share of rows below each centile, by {check.along or 'fitted value'}", header, rows)


def hazards_table(checks: Sequence[HazardsCheck]) -> TextTable:
    rows = [[c.term, cell(c.df), cell(c.statistic), *p_value(c.p_value)] for c in checks]
    return TextTable("Tests of proportional hazards", ["", "df", "Chi.sq", "p-value", ""], rows)


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e5 <= abs(value) < 1e12 else f"{value:.5g}"
    if isinstance(value, tuple):
        return " × ".join(map(str, value))
    return "NA" if value is None else str(value)


def cells(*values: Any) -> list[str]:
    return list(map(cell, values))


def settings(fields: Mapping[str, Any]) -> str:
    return ", ".join(f"{field} = {as_typed(value)}" for field, value in fields.items())


def as_typed(value: object) -> str:
    """A field of a spec."""
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def _named(parameter: str | None, name: str) -> str:
    return name if parameter is None else f"{parameter}: {name}"


def p_value(value: float | None) -> tuple[str, str]:
    if value is None:
        return "NA", ""
    return "<2e-16" if value < 2e-16 else f"{value:.3g}", next((mark for most, mark in _STARS if value < most), "")
