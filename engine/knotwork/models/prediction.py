"""New rows on their way into a model, and predictions on their way out."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from operator import attrgetter
from typing import Annotated, Any, Literal, NoReturn, Self

import numpy as np
import polars as pl
from pydantic import BeforeValidator, Field, model_validator

from knotwork.expressions.evaluation import NoLevel, evaluate, subject_of, unordered, with_levels_defined
from knotwork.expressions.syntax import Node
from knotwork.frames.frame import checked_weights
from knotwork.frames.history import at_lag
from knotwork.frames.variables import LARGEST, UNSEEN, Variable, refuse_infinite
from knotwork.models.coverage import Coverage
from knotwork.support.errors import DataError, SpecError, did_you_mean
from knotwork.support.parallel import kernel
from knotwork.support.records import Mask, Notice, Record, Vector, read_only, require
from knotwork.support.tabular import Tabular
from knotwork.tables.table import Table

Extrapolation = Literal["extend", "clamp", "refuse"]
Unseen = Literal["refuse", "null", "average"]
Listed = Annotated[tuple[str, ...], BeforeValidator(lambda names: [names] if isinstance(names, str) else names)]
"""Names, or one name."""
_CAUSES = {
    "missing_input": "is missing",
    "undefined_input": "is undefined or infinite",
    "no_history": "lacks its earlier values",
    "unseen_level": "holds a level that the model never saw",
}
_ROUNDED = "holds numbers too long to keep every digit. If they are ids, send them as text in JSON or Parquet."
_UNDEFINED = Notice(
    code="undefined",
    message="In some rows the model overflows or leaves its family's range, so their numbers are null.",
)


class PredictOptions(Record):
    interval: Literal["confidence", "prediction"] | None = None
    """`confidence` bounds the mean; `prediction` bounds a new observation."""
    level: Annotated[float, Field(gt=0, lt=1)] = 0.95
    extrapolation: Extrapolation = "extend"
    """Beyond the training range: continue the curve, hold its edge value, or answer with an error."""
    unseen: Unseen | None = None
    """For a level that the model never saw: an error, a null, or the average over the levels that it did see. Left
    out, it is `refuse`, or `average` if the spec has `missing: "effect"`."""
    exclude: Listed = ()
    """Columns of groups whose random effects are left out, for the population's fit. Rows need not hold them."""
    reason: bool = False
    """Also say, row by row, why a prediction is null."""
    scale: Literal["response", "link"] = "response"
    terms: bool = False
    """Also return each term's contribution, on the link scale."""
    parameter: str | None = None
    """Predict this parameter of the distribution, such as `sigma`, in place of the mean."""
    quantiles: Annotated[tuple[Annotated[float, Field(gt=0, lt=1)], ...], Field(max_length=100)] = ()
    """Also return these quantiles of the fitted distribution."""
    z_scores: bool = False
    """Also return the z-score and the centile of each row's own response."""
    times: Annotated[tuple[float, ...], Field(max_length=1000)] = ()
    """Of a Cox model: also return the chance of surviving past each of these."""

    @property
    def width(self) -> int:
        """About how many numbers a row's answer takes to work out."""
        return 8 + 2 * len(self.quantiles) + 6 * len(self.times)

    @model_validator(mode="after")
    def _observations_are_on_the_response_scale(self) -> Self:
        require(
            self.scale == "response" or self.interval != "prediction",
            "prediction intervals need scale 'response'",
        )
        is_of_whole = self.quantiles or self.z_scores or self.interval == "prediction"
        require(
            not (self.parameter and is_of_whole),
            "quantiles, z_scores and prediction intervals take no parameter",
        )
        return self


_Named = dict[str, Vector]


@dataclass(slots=True, repr=False)  # frozen, this and NewRows would add a tenth to the time for one row
class Prediction(Tabular):
    """Arrays in input order. A row that cannot be predicted is NaN in each, and `warnings` say why."""

    prediction: Vector
    """For a model of classes, the likeliest one's label, or None."""
    extrapolated: Mask
    se: Vector | None = None
    lower: Vector | None = None
    upper: Vector | None = None
    parameters: _Named | None = None
    probabilities: _Named | None = None
    probabilities_se: _Named | None = None
    probabilities_lower: _Named | None = None
    probabilities_upper: _Named | None = None
    quantiles: _Named | None = None
    quantiles_se: _Named | None = None
    quantiles_lower: _Named | None = None
    quantiles_upper: _Named | None = None
    z_score: Vector | None = None
    centile: Vector | None = None
    survival: _Named | None = None
    survival_lower: _Named | None = None
    survival_upper: _Named | None = None
    terms: _Named | None = None
    """With the intercept and offsets, these add up to the prediction on the link scale."""
    warnings: tuple[Notice, ...] = ()
    reason: list[str | None] | None = None
    """Such as `missing_input: age`. None for a row that has its prediction."""
    kept: tuple[pl.Series, ...] = ()
    """Columns of the rows, as they came."""
    _index: Any = None

    @classmethod
    def joined(cls, parts: Sequence["Prediction"]) -> "Prediction":
        def join(each: list[Any]) -> Any:
            if isinstance(each[0], dict):
                return {name: join([group[name] for group in each]) for name in each[0]}
            return [value for part in each for value in part] if isinstance(each[0], list) else np.concatenate(each)

        arrays = {name: join([getattr(part, name) for part in parts]) for name in parts[0].arrays()}
        return cls(**arrays, warnings=tuple(dict.fromkeys(warning for part in parts for warning in part.warnings)))

    def beside(self, kept: Sequence[pl.Series]) -> "Prediction":
        """With these columns of the same rows."""
        if clashes := self.columns().keys() & {column.name for column in kept}:
            raise SpecError(f"keep {min(clashes)!r} would clash with a column of the predictions. Rename it.")
        rounded = tuple(
            Notice(code="keep_rounded", message=f"Column {column.name!r} {_ROUNDED}")
            for column in kept
            if column.dtype == pl.Float64 and column.abs().is_between(2.0**53, np.inf, "left").any()
        )
        return replace(self, kept=tuple(kept), warnings=self.warnings + rounded)

    def arrays(self) -> dict[str, Any]:
        """The fields that were asked for."""
        return {name: values for name, values in zip(_ARRAYS, _arrays_of(self), strict=True) if values is not None}

    def columns(self) -> dict[str, Any]:
        """The same as a flat table, with names such as `terms.s(age)`."""
        columns: dict[str, Any] = {}
        for field, own in self.arrays().items():
            columns |= {f"{field}.{name}": x for name, x in own.items()} if isinstance(own, dict) else {field: own}
        return columns

    def tables(self) -> dict[str, pl.DataFrame]:
        """The kept columns, then `columns()`, with null for NaN."""
        own = (
            pl.Series(name, list(x), pl.String) if _is_text(x) else pl.Series(name, x, nan_to_null=True)
            for name, x in self.columns().items()
        )
        return {"predictions": pl.DataFrame([*self.kept, *own])}


def _is_text(values: Any) -> bool:
    return isinstance(values, list) or values.dtype == object


_ARRAYS = [field.name for field in fields(Prediction) if field.name not in ("warnings", "kept", "_index")]
_arrays_of = attrgetter(*_ARRAYS)


@dataclass(frozen=True, slots=True)
class _Gap:
    """Rows that one variable keeps from being predicted."""

    code: str
    variable: Variable
    rows: Mask

    @property
    def warning(self) -> Notice:
        cause = f"{subject_of(self.variable.node)} {_CAUSES[self.code]}"
        return Notice(code=self.code, message=f"{cause} in some rows, which therefore have no prediction.")


@dataclass(slots=True)
class NewRows:
    columns: list[Vector]
    """The variables in the complete rows."""
    count: int
    complete: Mask | None
    """None if all rows are."""
    extrapolated: Mask
    gaps: Sequence[_Gap] = ()
    averaged: Sequence[int] = ()
    """The variables whose unseen levels are to be averaged."""

    def spread(self, values: Vector) -> Vector:
        """One value per complete row, as one per row."""
        if self.complete is None:
            return values
        spread = np.full(len(self.complete), np.nan)
        spread[self.complete] = values
        return spread

    def within(self, values: Vector) -> Vector:
        """One value per row, as one per complete row."""
        return values if self.complete is None else values[self.complete]

    def spread_each(self, named: dict[str, Any]) -> dict[str, Any]:
        """`spread` for vectors, or groups of them, by name."""
        if self.complete is None:
            return named
        return {
            name: self.spread_each(each) if isinstance(each, dict) else self.spread(each)
            for name, each in named.items()
            if each is not None
        }

    def warnings(self, results: Sequence[Vector]) -> tuple[Notice, ...]:
        """A cause for every null. `results` have a value for each complete row, and should be finite."""
        found = tuple(dict.fromkeys(gap.warning for gap in self.gaps)) if self.gaps else ()
        for values in results:
            if np.count_nonzero(np.isfinite(values)) < len(values):
                return (*found, _UNDEFINED)
        return found

    def reasons(self, results: Sequence[Vector]) -> list[str | None]:
        """The same for each row. Of several causes, the first variable's is given."""
        codes = np.where(np.isfinite([self.spread(each) for each in results]).all(axis=0), 0, 1)
        for place, gap in reversed(list(enumerate(self.gaps, 2))):
            codes[gap.rows] = place
        texts = [None, _UNDEFINED.code, *(f"{gap.code}: {gap.variable.name}" for gap in self.gaps)]
        return [texts[code] for code in codes.tolist()]


def read_rows(
    variables: Sequence[Variable], table: Table, options: PredictOptions, surfaces: Sequence[Coverage] = ()
) -> NewRows:
    extrapolated = np.zeros(count := len(table), np.bool_)
    columns, gaps, averaged = [], [], []
    excluded = _excluded(variables, options.exclude) if options.exclude else ()
    for index, variable in enumerate(variables):
        if index in excluded:  # as for a new group, its terms then add nothing
            columns.append(read_only(np.full(count, UNSEEN)))
            continue
        if not (count or table.names):  # no records at all
            values = read_only(np.empty(0))
        elif variable.levels and variable.node.args:
            values, undefined = _computed_levels(variable, table)
            if undefined.any():
                gaps.append(_Gap("undefined_input", variable, undefined))
        else:
            values = variable.read(table)
        low, high = (variable.low, variable.high) if variable.is_bounded or variable.levels else (-LARGEST, LARGEST)
        outside, missing = _flag(values, low, high, extrapolated)
        if missing:
            gaps.append(_Gap("no_history" if variable.lag else "missing_input", variable, np.isnan(values)))
        if outside and not variable.levels:
            if options.extrapolation == "refuse":
                _refuse_outside(variable, values, table)
            if (undefined := np.abs(values) > LARGEST).any():
                gaps.append(_Gap("undefined_input", variable, undefined))
            if options.extrapolation == "clamp":
                values = read_only(np.clip(values, low, high))
        elif outside and variable.role != "random":  # a new group gets the population level
            policy = options.unseen or ("refuse" if variable.fill is None else "average")
            if policy == "refuse":
                error = variable.unseen_error(table, int(np.argmax(values == UNSEEN)))
                raise DataError(f"{error} Set unseen to 'null' or 'average' to predict all the same.")
            if policy == "null":
                gaps.append(_Gap("unseen_level", variable, values == UNSEEN))
            else:
                averaged.append(index)
        columns.append(values)
    for surface in surfaces:
        if (far := surface.misses(variables, columns)).any():
            far &= np.isfinite([columns[index] for index in surface.variables]).all(axis=0)
            if options.extrapolation == "refuse" and far.any():
                names = " and ".join(repr(variables[index].name) for index in surface.variables)
                raise DataError(
                    f"In row {table.row_number(int(far.argmax()))}, {names} together are far from all training rows. "
                    "Set extrapolation to 'extend' to predict there."
                )
            extrapolated |= far
    if not gaps:
        return NewRows(columns, count, None, extrapolated, (), averaged)
    complete = ~np.logical_or.reduce([gap.rows for gap in gaps])
    columns = [read_only(values[complete]) for values in columns]
    averaged = [index for index in averaged if (columns[index] == UNSEEN).any()]
    return NewRows(columns, int(complete.sum()), complete, extrapolated & complete, gaps, averaged)


def _computed_levels(variable: Variable, table: Table) -> tuple[Vector, Mask]:
    """Of an expression such as log(x) > 0, and where that is undefined. The first level stands in there."""
    node, then = unordered(variable.node), at_lag(table, variable.lag)
    try:
        with_levels_defined(evaluate(node, then), node, then)
    except NoLevel as error:
        values, undefined, others = np.zeros(len(table)), error.rows, np.flatnonzero(~error.rows)
        values[others], undefined[others] = _computed_levels(variable, table.take(others))
        return read_only(values), undefined
    return variable.read(table), np.zeros(len(table), np.bool_)


def _excluded(variables: Sequence[Variable], names: Sequence[str]) -> list[int]:
    groups = {index: each.node.columns for index, each in enumerate(variables) if each.role == "random"}
    known = {name for own in groups.values() for name in own}
    if strays := [name for name in names if name not in known]:
        raise SpecError(f"exclude names {strays[0]!r}, which has no random effect. {did_you_mean(strays[0], known)}")
    return [index for index, own in groups.items() if set(own) & set(names)]


def read_weights(node: Node | None, table: Table, rows: NewRows) -> Vector:
    """A new observation has the weight that its row gives, or else 1."""
    if node is None or not all(name in table.names for name in node.columns):
        return np.ones(rows.count)
    return rows.within(checked_weights(table, node))


def _refuse_outside(variable: Variable, values: Vector, table: Table) -> NoReturn:
    refuse_infinite(variable.node, values, table)
    row = int(np.argmax((values < variable.low) | (values > variable.high)))
    raise DataError(
        f"{subject_of(variable.node)} is {variable.show(values[row])} in row {table.row_number(row)}, outside "
        f"the training range {variable.show(variable.low)} to {variable.show(variable.high)}. "
        "Set extrapolation to 'extend' or 'clamp' to predict there."
    )


@kernel
def _flag(values: Vector, low: float, high: float, flags: Mask) -> tuple[int, int]:
    """Flag the values outside [low, high]; count them, and the missing ones."""
    outside = missing = 0
    for row in range(len(values)):
        beyond = (values[row] < low) | (values[row] > high)
        flags[row] |= beyond
        outside += beyond
        missing += values[row] != values[row]
    return outside, missing
