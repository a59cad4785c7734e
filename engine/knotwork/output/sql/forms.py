"""A model's closed form in SQL."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from knotwork.frames.variables import LARGEST
from knotwork.methods.distributional.estimator import Distributional
from knotwork.models.model import Model
from knotwork.output.sql.columns import Operand
from knotwork.output.sql.dialects import DATABASES, Database, Dialect, default_safeguards
from knotwork.output.sql.expressions import Expressions
from knotwork.output.sql.text import bounded, by_interval, case, exponential, joined, polynomial, unless
from knotwork.support.closed_form import (
    Apply,
    ByLevel,
    Cases,
    Chain,
    Condition,
    Form,
    Name,
    Once,
    Pieces,
    Ranked,
    Value,
)
from knotwork.support.errors import SpecError
from knotwork.support.parallel import one_blas_thread

_CHANCE = "probabilities."  # before a class, as in the columns of predictions
_MOST_DIGITS = 300  # a float overflows at 1e308
_GRAIN_DIGITS = 20
_MOST_EXPONENT = 230  # exp() of this is 1e100, so that three may be multiplied
_ASINH = "(SIGN({0}) * LN(ABS({0}) + SQRT({0} * {0} + 1)))"


@one_blas_thread()
@np.errstate(all="ignore")  # a number that overflows is refused when it is written
def to_sql(
    model: Model, dialect: Dialect = "standard", quantile: float | None = None, parameter: str | None = None
) -> str:
    """The prediction, a quantile, or a parameter such as `sigma`. It is NULL where `predict` gives none or refuses."""
    if dialect not in DATABASES:
        raise SpecError(f"dialect must be one of {', '.join(DATABASES)}.")
    if quantile is not None and (parameter or not 0 < quantile < 1):
        raise SpecError("quantile must lie between 0 and 1, and takes no parameter.")
    form, database = _form(model, quantile, parameter), DATABASES[dialect]
    writer = _Writer(model, database)
    value = database.double(writer.write(form).sql)
    safeguards = default_safeguards(model.inputs) if database.is_default else ()
    return database.finished(unless([*safeguards, *writer.faults()], value))


def _form(model: Model, quantile: float | None, parameter: str | None) -> Form:
    estimator, fitted = model.estimator, model.spec.probabilities
    if isinstance(estimator, Distributional):
        if parameter and parameter.startswith(_CHANCE):
            return estimator.chance_form(parameter.removeprefix(_CHANCE))
    elif quantile is not None and quantile not in fitted:
        raise SpecError(f"The model has no quantile {quantile}. It was fitted with quantiles {list(fitted)}.")
    return model.of_parameter(parameter).estimator.closed_form(quantile)


@dataclass(frozen=True)
class _Size:
    """A bound of 10^digits × R^degree, while no variable is more than R ≥ 1 times its largest size in training."""

    digits: float = 0
    degree: float = 0

    def __mul__(self, other: "_Size") -> "_Size":
        return _Size(self.digits + other.digits, self.degree + other.degree)

    def __pow__(self, power: float) -> "_Size":
        return _Size(self.digits * power, self.degree * power)

    @classmethod
    def of(cls, value: float) -> "_Size":
        return cls(math.log10(abs(value) or 1e-300))

    @classmethod
    def of_sum(cls, sizes: Sequence["_Size"]) -> "_Size":
        return cls(max(s.digits for s in sizes) + math.log10(len(sizes)), max(s.degree for s in sizes))


@dataclass(frozen=True)
class _Written:
    sql: str
    size: _Size
    least: float = -math.inf


class _Writer:
    """An overflow stops a query in most databases. So as it writes, it finds how far out a row can safely lie."""

    def __init__(self, model: Model, database: Database) -> None:
        self._model, self._database = model, database
        kinds = {each.name: each.type for each in model.inputs}
        if not database.tells_case and len({name.lower() for name in kinds}) < len(kinds):
            raise SpecError("Two columns' names differ only in case, which this dialect ignores. Rename one and refit.")
        self._operands = [Operand.of(variable, Expressions(kinds, database)) for variable in model.variables]
        self._scales = [max(abs(variable.low), abs(variable.high)) or 1.0 for variable in model.variables]
        self._reach = math.inf  # log10 R
        self._named: dict[str, _Size] = {}

    def faults(self) -> list[str]:
        """Tests for the rows in which what has been written so far must not be tried."""
        faults: list[str] = []
        for variable, operand, scale in zip(self._model.variables, self._operands, self._scales, strict=True):
            faults += operand.faults
            if variable.levels and variable.role != "random" and not self._is_averaged(variable.fill):
                faults.append(f"NOT ({operand.is_among(range(len(variable.levels)))})")
            elif not variable.levels and (digits := self._reach + math.log10(scale)) < math.log10(LARGEST):
                faults.append(f"ABS({operand.parts[0]}) > 1e{max(math.floor(digits), math.ceil(math.log10(scale)))}")
        return faults

    def write(self, form: Form, saturates: bool = False) -> _Written:
        """If it `saturates`, as a divisor or an exponent does, then a vast exp() is as good as any other."""
        written = self._write(form, saturates)
        self._allow(written.size)
        return written

    def _write(self, form: Form, saturates: bool) -> _Written:
        match form:
            case Value():
                return self._shifted(form, 0)
            case Name(word):
                return _Written(word, self._named[word])
            case Apply("-", [Value() as value, float(origin)]):
                return self._shifted(value, origin)
            case Apply():
                return self._apply(form, saturates)
            case Chain(operator, forms):
                return self._chain(operator, self._each(forms, saturates))
            case Pieces():
                return self._pieces(form)
            case ByLevel():
                return self._by_level(form)
            case Cases(cases, otherwise):
                *results, last = all_results = self._each([*(own for _, own in cases), otherwise])
                branches = ((self._test(test), own.sql) for (test, _), own in zip(cases, results, strict=True))
                return _Written(case(branches, last.sql), _Size.of_sum([own.size for own in all_results]))
            case Once(inner, function):
                return self._over_rows(self._database.once, [inner], function)
            case Ranked(forms, rank):
                return self._over_rows(self._database.ranked.replace("{rank}", str(rank)), forms, lambda name: name)
        return _Written(self._database.number(form), _Size.of(form), form)

    def _each(self, forms: Iterable[Form], saturates: bool = False) -> list[_Written]:
        """Stops as soon as they are too long."""
        written: list[_Written] = []

        def texts() -> Iterator[str]:
            for form in forms:
                written.append(self.write(form, saturates))
                yield written[-1].sql

        bounded(texts())
        return written

    def _allow(self, size: _Size) -> None:
        if size.degree:
            self._reach = min(self._reach, (_MOST_DIGITS - size.digits) / size.degree)
        if size.degree > 1:  # further out, one factor would magnify the grain of another
            self._reach = min(self._reach, _GRAIN_DIGITS)

    def _value(self, value: Value) -> _Written:
        return _Written(self._operands[value.variable].parts[0], _Size.of(self._scales[value.variable]) * _Size(0, 1))

    def _shifted(self, value: Value, origin: float) -> _Written:
        x, grain = self._value(value), 10**-_GRAIN_DIGITS * self._scales[value.variable]
        return _Written(self._minus(x.sql, origin, grain), _Size.of_sum([x.size, _Size.of(origin)]))

    def _minus(self, x: str, origin: float, grain: float) -> str:
        """x - origin, which is zero or above 1e-16 grain. PostgreSQL stops if a product rounds to zero."""
        if abs(origin) >= grain:
            return f"({x} - {self._database.number(origin)})"
        grain = float(f"{grain:.0e}")
        return f"({x} + {self._database.number(grain - origin)} - {self._database.number(grain)})"

    def _chain(self, operator: str, parts: Sequence[_Written]) -> _Written:
        sql = joined(f" {operator} ", (part.sql for part in parts))
        if operator == "+":
            return _Written(sql, _Size.of_sum([part.size for part in parts]), sum(part.least for part in parts))
        size = _Size()
        for part in parts:
            self._allow(size := size * part.size)
        return _Written(sql, size)

    def _apply(self, form: Apply, saturates: bool) -> _Written:
        write, (first, *others) = self._database.write, form.arguments
        x = self.write(first, saturates or form.function == "exp")
        match form.function, others:
            case "exp", []:
                template = exponential("{0}", _MOST_EXPONENT, "1e100" if saturates else "NULL")
                return _Written(write(template, x.sql), _Size(100), 0)
            case "floor", []:
                return _Written(write("FLOOR({0})", x.sql), _Size.of_sum([x.size, _Size()]))
            case "asinh", []:
                self._allow(x.size**2)
                return _Written(write(_ASINH, x.sql), _Size(3))
            case "-", [second]:
                y = self.write(second, saturates)
                return _Written(f"({x.sql} - {y.sql})", _Size.of_sum([x.size, y.size]))
            case "/", [second]:
                y = self.write(second, saturates=True)
                template = "({0} / {1})" if y.least > 0 else "CASE WHEN ABS({1}) > 1e-100 THEN {0} / {1} END"
                return _Written(write(template, x.sql, y.sql), x.size * _Size.of(1 / max(y.least, 1e-100)))
            case "^", [float(power)] if power > 0 and power.is_integer():
                return _Written(write("POWER({0}, {1})", x.sql, self._database.number(power)), x.size**power)
            case "^", [float(power)]:
                test = "ABS({0}) > 1e-100" if power.is_integer() else "{0} > 1e-100"
                sql = write(f"CASE WHEN {test} THEN POWER({{0}}, {{1}}) END", x.sql, self._database.number(power))
                return _Written(sql, x.size**power if power > 0 else _Size(-100 * power))
        raise SpecError(f"This model uses {form.function}(), which cannot be written in SQL.")

    def _pieces(self, pieces: Pieces) -> _Written:
        number = edge = self._database.number
        if isinstance(pieces.x, Value):
            x, edge = self._value(pieces.x), self._operands[pieces.x.variable].edge
        else:
            x = self.write(pieces.x, saturates=True)
        widths = np.diff(np.unique(pieces.origins))
        grain = 1e-3 * float(widths.min() if widths.size else 1 / pieces.stretches.max())
        shifts = (self._minus(x.sql, origin, grain) for origin in pieces.origins.tolist())
        local = (u if by == 1 else f"({u} * {number(by)})" for u, by in zip(shifts, pieces.stretches, strict=True))
        results = bounded(polynomial(u, own, number) for u, own in zip(local, pieces.powers.tolist(), strict=True))
        u = _Size.of_sum([x.size, _Size.of(abs(pieces.origins).max())]) * _Size.of(pieces.stretches.max())
        sizes = [_Size.of(most) * u**power for power, most in enumerate(abs(pieces.powers).max(axis=0))]
        return _Written(by_interval(x.sql, list(map(edge, pieces.edges)), results), _Size.of_sum(sizes))

    def _by_level(self, form: ByLevel) -> _Written:
        operand, number = self._operands[form.variable], self._database.number
        variable, written = self._model.variables[form.variable], self._each(form.forms)
        results, size = [own.sql for own in written], _Size.of_sum([own.size for own in written])
        if variable.role == "random" or not self._is_averaged(variable.fill):
            return _Written(operand.lookup(form.first, results, number(0)), size)
        shares = self._model.level_shares[form.variable][form.first :]
        mean = joined(" + ", (f"{number(share)} * {own}" for share, own in zip(shares, results, strict=True)))
        return _Written(f"COALESCE({operand.lookup(0, [number(0)] * form.first + results, None)}, {mean})", size)

    def _is_averaged(self, fill: float | None) -> bool:
        """As in `predict`, a model that fills gaps gives an unseen level the average effect."""
        return fill is not None and bool(self._model.level_shares)

    def _test(self, condition: Condition) -> str:
        operand = self._operands[condition.variable]
        if condition.levels:
            return (
                operand.is_among(condition.levels) if condition.holds else f"NOT ({operand.is_among(condition.levels)})"
            )
        return f"{operand.parts[0]} {'<' if condition.holds else '>='} {operand.edge(condition.threshold)}"

    def _over_rows(self, template: str, forms: Iterable[Form], function: Callable[[Form], Form]) -> _Written:
        """A subquery. DuckDB runs it for every row, whatever CASE it is in, so it repeats the tests."""
        written = self._each(forms, saturates=True)
        name = f"knotwork_{len(self._named)}"
        word = self._database.variable.format(name=name)
        self._named[word] = _Size.of_sum([own.size for own in written])
        result, faults = self.write(function(Name(word))), self.faults()
        values = bounded(unless(faults, self._database.double(own.sql)) for own in written)
        selects = " UNION ALL ".join(f"SELECT {value} AS v" for value in values)
        return replace(
            result, sql=template.format(value=result.sql, values=", ".join(values), selects=selects, name=name)
        )
