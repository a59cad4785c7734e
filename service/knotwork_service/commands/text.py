"""Models and scores as plain text, laid out as R prints them."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence

import orjson
from rich.cells import cell_len

from knotwork import CrossValidation, Model
from knotwork.records import Notice

_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
_METRICS = {
    "edf": "edf",
    "r2": "R-squared",
    "deviance": "deviance",
    "deviance_explained": "deviance explained",
    "scale": "scale",
    "theta": "theta",
    "power": "power",
    "aic": "AIC",
    "leaves": "leaves",
}
_REORDERING = "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"


def printable(line: str) -> str:
    """With whatever a terminal would obey spelled out."""
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs") or c in _REORDERING else c for c in line)


def model_lines(model: Model) -> Iterator[str]:
    summary, spec = model.summary(), model.spec.model_dump(mode="json", exclude_none=True)
    yield from (f"{field.capitalize()}: {_shown(value)}" for field, value in spec.items())
    yield from (f"Chosen by cross-validation: {choice.field} = {choice.value:g}" for choice in model.selection)
    letter = "z" if model.estimator.residual_df is None else "t"
    yield from _table(
        "Coefficients",
        ["", "Estimate", "Std. Error", f"{letter} value", f"Pr(>|{letter}|)", ""],
        ([c.name, *map(_number, (c.estimate, c.se, c.statistic)), *_p(c.p_value)] for c in summary.coefficients),
    )
    yield from _table(
        "Smooth terms",
        ["", "edf", "Ref.df", "F" if letter == "t" else "Chi.sq", "p-value", ""],
        ([s.term, *map(_number, (s.edf, s.reference_df, s.statistic)), *_p(s.p_value)] for s in summary.smooths),
    )
    if summary.coefficients or summary.smooths:
        yield from ("---", "Signif. codes: 0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1")
    if summary.rules:
        yield from ("", "Rules:", *summary.rules)
    yield from _table("Importance", ["", "share"], ([name, _number(v)] for name, v in summary.importance.items()))
    metrics = model.metrics.model_dump(exclude_none=True)
    shown = [f"{title} = {_number(metrics[field])}" for field, title in _METRICS.items() if field in metrics]
    yield from ("", ",  ".join([f"n = {model.metrics.n:,}", *shown[:2]]), ",  ".join(shown[2:]))


def study_lines(study: CrossValidation) -> Iterator[str]:
    yield f"Mean {study.measure.replace('_', ' ')} over {study.n:,} rows in {study.folds} fold(s)"
    rows = []
    for point in study.results:
        marks = [name for name, chosen in (("best", study.best), ("simplest", study.simplest)) if point is chosen]
        params = ", ".join(f"{field} = {_shown(value)}" for field, value in point.params.items())
        numbers = map(_number, (point.score, point.se, point.training_score, point.edf))
        rows.append([params, *numbers, point.error or ", ".join(marks if point.params else [])])
    yield from _table("Scores", ["", "Held out", "Std. Error", "Training", "edf", ""], rows)


def warning_lines(warnings: Iterable[Notice]) -> list[str]:
    return [f"Warning: {warning.message}" for warning in warnings]


def _table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """Columns with a heading are numbers, and stand to the right."""
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    if len(lines) > 1:
        yield from ("", f"{title}:")
        widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
            cells = (gap + cell if name else cell + gap for name, cell, gap in zip(header, line, gaps, strict=True))
            yield "  ".join(cells).rstrip()


def _shown(value: object) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def _number(value: float | None) -> str:
    return "NA" if value is None else f"{value:.0f}" if 1e5 <= abs(value) < 1e12 else f"{value:.5g}"


def _p(value: float | None) -> tuple[str, str]:
    if value is None:
        return "NA", ""
    return "<2e-16" if value < 2e-16 else f"{value:.3g}", next((mark for most, mark in _STARS if value < most), "")
