"""The arithmetic allowed in a formula, such as `log(x)` or `I(y > 250)`."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from knotwork.expressions.calendar import CALENDAR
from knotwork.expressions.interactions import interaction
from knotwork.expressions.syntax import Misplaced, Node, parse
from knotwork.support.errors import DataError, SpecError, did_you_mean
from knotwork.support.records import Mask, Vector, read_only
from knotwork.tables.column import Column, Kind, label, parse_number
from knotwork.tables.dates import parse_dates, parse_days
from knotwork.tables.table import Table

FUNCTIONS: dict[str, np.ufunc] = {
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "atan": np.arctan,
    "floor": np.floor,
    "ceiling": np.ceil,
    "sign": np.sign,
    "as.numeric": np.positive,
    "pmin": np.minimum,
    "pmax": np.maximum,
}
_ARITHMETIC: dict[str, Callable[..., Vector]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "%/%": lambda x, y: np.floor(x / y),
    "%%": lambda x, y: x - y * np.floor(x / y),
}
_TESTS: dict[str, np.ufunc] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "&": np.logical_and,
    "|": np.logical_or,
    "!": np.logical_not,
}
WRAPPERS = ("I", "factor", "relevel")
ARGUMENT_COUNTS = {name: function.nin for name, function in FUNCTIONS.items()}
"""Of every function that an expression may call. `interaction` may also have more."""
ARGUMENT_COUNTS |= dict.fromkeys((*WRAPPERS, *CALENDAR, "is.na"), 1) | {"ifelse": 3, "interaction": 2}
_ORDER_OPTIONS = {"factor": "levels", "relevel": "ref"}

looks_like_a_value = re.compile(
    r"(?i)[-+−$€£ ]*\d+([, ']\d+)*(\.\d+)? ?[%$€£]?"  # $1,234.50
    r"|\d{1,4}[-/.](\d\d?|[a-z]{3})[-/.]\d{2,4}([ T,].*)?|\d\d?/\d{4}"  # 31/01/2024
    r"|\d{4}([- ]?[MQ]|/)\d\d?|Q\d[- ]\d{4}"  # 2024-Q1
    r"|(\d\d? )?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[- ](\d\d?, )?\d{2,4}"  # Jan 31, 2024
).fullmatch
"""Whether a text is a number or a date as people write them."""


class NoLevel(DataError):
    """An expression that gives levels is undefined in some rows. Unlike a number, a level cannot be infinite."""

    rows: Mask


def check(node: Node) -> None:
    """Raise Misplaced unless `evaluate` can compute the node."""
    if is_factor(node) and (node.args[1:] or node.word == "relevel"):
        listed_levels(node)
        return check(node.args[0])
    if node.kind == "call":
        _check_call(node)
    elif node.kind in ("~", ":", "=", "||") or (node.kind[0] == "%" and node.kind not in _ARITHMETIC):
        raise Misplaced(f"'{node.kind}' cannot be used here.", node.position)
    elif node.kind == "text" and parse_days(node.word) is None:
        raise Misplaced("Text can only be compared with a column, by == or !=.", node.position)
    elif node.kind == "number" and np.isinf(node.number):
        raise Misplaced("This number is too large.", node.position)
    for arg in node.args[: 1 if tests_a_level(node) else None]:
        if not (arg.kind == "text" and chooses_labels(node) and arg is not node.args[0]):
            check(arg)
    return None


def _check_call(call: Node) -> None:
    if call.word not in ARGUMENT_COUNTS:
        hint = did_you_mean(call.word, ARGUMENT_COUNTS)
        raise Misplaced(f"{call.word}() cannot be used here. {hint}", call.position)
    count = ARGUMENT_COUNTS[call.word]
    if len(call.args) < count or (len(call.args) > count and call.word != "interaction"):
        raise Misplaced(f"{call.word}() takes {count} argument{'s' * (count > 1)}.", call.position)
    if call.word in CALENDAR and call.args[0].kind != "name":
        raise Misplaced(f"{call.word}() takes the name of a column of dates.", call.position)
    if call.word == "as.numeric" and is_factor(call.args[0]):
        raise Misplaced("A category's levels are not numbered. Add their scores to the table.", call.position)


def chooses_labels(node: Node) -> bool:
    """Whether the node is like `ifelse(x > 3, "high", "low")`."""
    is_choice = (node.kind, node.word) == ("call", "ifelse")
    return is_choice and all((arg.kind == "text" and arg.word) or chooses_labels(arg) for arg in node.args[1:])


def asks_for_gaps(node: Node) -> bool:
    """Whether it calls is.na(), and so may have a value where an input has none."""
    return (node.kind, node.word) == ("call", "is.na") or any(map(asks_for_gaps, node.args))


def read_expression(text: str) -> Node:
    try:
        check(node := parse(text))
    except Misplaced as fault:
        raise fault.pointing_into(text) from None
    if not node.columns:
        raise SpecError(f"{text} needs a column's name.")
    return node


def is_factor(node: Node) -> bool:
    return node.kind == "call" and node.word in _ORDER_OPTIONS


def unordered(node: Node) -> Node:
    """What `factor` or `relevel` makes levels of. New rows need not hold the levels that those name."""
    if (node.kind, node.word) == ("call", "interaction"):
        return replace(node, args=tuple(map(unordered, node.args)))
    return unordered(node.args[0]) if is_factor(node) else node


def listed_levels(call: Node) -> list[str]:
    """The `levels` of a call to `factor`, or the `ref` of one to `relevel`."""
    option, example = _ORDER_OPTIONS[call.word], 'c("low", "high")' if call.word == "factor" else '"low"'
    fault = Misplaced(f"Write {call.word}(g, {option}={example}), with each level once.", call.position)
    if len(call.args) != 2 or (call.args[1].kind == "=" and call.args[1].word != option):
        raise fault
    value = call.args[1].args[0] if call.args[1].kind == "=" else call.args[1]
    levels = []
    for item in value.args if (value.kind, value.word, option) == ("call", "c", "levels") else [value]:
        if item.kind in ("text", "truth"):
            levels.append(item.word if item.kind == "text" else item.word.upper())
        elif (number := parse_number(item.text)) is not None and not item.columns:
            levels.append(label(number, "number"))
        else:
            raise fault
    if not levels or len(set(levels)) < len(levels):
        raise fault
    return levels


def tests_a_level(node: Node) -> bool:
    """Whether the node is like `region == "north"`."""
    if node.kind not in ("==", "!="):
        return False
    return node.args[1].kind == "text" and not _is_a_day(node.args[1].word)


def _is_a_day(text: str) -> bool:
    """A month alone, such as "2009-10", may be a level."""
    return len(text) > 7 and parse_days(text) is not None


def evaluate(node: Node, table: Table) -> Column:
    """The node's value in each row: missing where an input is missing, and infinite where it is undefined."""
    match node.kind:
        case "name":
            return table[node.word]
        case "number" | "truth":
            return Column(np.full(len(table), node.number), "boolean" if node.kind == "truth" else "number")
        case "text":
            return Column(np.full(len(table), parse_days(node.word)), "date")
        case "call" if is_factor(node):
            column = _as_category(node.args[0], table)
            return _in_listed_order(column, node, table) if node.args[1:] else column
        case "call" if node.word == "interaction":
            return interaction([_as_category(arg, table) for arg in node.args])
        case "call" if node.word == "is.na":
            return Column(read_only(np.isnan(evaluate(node.args[0], table).values).astype(float)), "boolean")
        case "call" if node.word == "ifelse":
            column = _chosen(node, table, tuple(sorted(_labels(node))) if chooses_labels(node) else ())
            return with_levels_defined(column, node, table) if column.levels else column
        case "(" | "call" if node.word in ("", "I"):
            return evaluate(node.args[0], table)
    if tests_a_level(node):
        return _level_test(node, table)
    operands = [_operand(node, arg, table) for arg in node.args]
    kind: Kind = "boolean" if node.kind in _TESTS else "number"
    with np.errstate(all="ignore"):
        values = np.asarray(_operation(node)(*operands), np.float64)
    values[np.isnan(values)] = np.inf
    for operand in operands:
        values[np.isinf(operand)] = np.inf
    for operand in operands:
        values[np.isnan(operand)] = np.nan
    if node.kind in ("&", "|") and asks_for_gaps(node):  # as in R, one side may decide: is.na(x) | x > 3
        decisive = node.kind == "|"
        values[np.logical_or.reduce([operand == decisive for operand in operands])] = decisive
    return Column(read_only(values), kind)


def _as_category(node: Node, table: Table) -> Column:
    return with_levels_defined(evaluate(node, table), node, table).as_category()


def with_levels_defined(column: Column, node: Node, table: Table) -> Column:
    """The node's column, whose values are to be levels. Raises NoLevel."""
    if (rows := np.isinf(column.values)).any():
        error = NoLevel(f"{subject_of(node)} is infinite or undefined in row {table.row_number(int(rows.argmax()))}.")
        error.rows = rows
        raise error
    return column


def _level_test(node: Node, table: Table) -> Column:
    column, word = evaluate(node.args[0], table), node.args[1].word
    if column.kind == "date" and (days := parse_days(word)) is not None:
        word = label(days, "date")
    labels = column.as_category()
    matches = labels.recode([(level == word) == (node.kind == "==") for level in labels.levels])
    return Column(read_only(np.where(np.isinf(column.values), np.inf, matches)), "boolean")


def _operand(node: Node, arg: Node, table: Table) -> Vector:
    column = evaluate(arg, table)
    if node.word == "as.numeric" and column.declared:
        raise DataError(
            f"{subject_of(arg)} is a category, whose levels are not numbered. Add their scores to the table."
        )
    column = as_numbers(column, arg, table)
    if node.word in CALENDAR and column.kind != "date" and not column.is_empty:
        raise DataError(f"{subject_of(arg)} must hold dates for {node.word}().")
    return column.values


def _labels(node: Node) -> set[str]:
    """That an ifelse() chooses among."""
    return {node.word} if node.kind == "text" else _labels(node.args[1]) | _labels(node.args[2])


def _chosen(call: Node, table: Table, levels: tuple[str, ...]) -> Column:
    """ifelse(). The branch not taken may be undefined, as in ifelse(x > 0, log(x), 0), or missing after is.na()."""

    def branch(arg: Node) -> Column:
        if not levels:
            return as_numbers(evaluate(arg, table), arg, table)
        if arg.kind == "text":
            return Column(np.full(len(table), float(levels.index(arg.word))), "category")
        return _chosen(arg, table, levels)

    test, (yes, no) = _operand(call, call.args[0], table), map(branch, call.args[1:])
    values = np.where(np.isinf(test), np.inf, np.where(test != 0, yes.values, no.values))
    for operand in [test] if asks_for_gaps(call.args[0]) else [test, yes.values, no.values]:
        values[np.isnan(operand)] = np.nan
    return Column(read_only(values), yes.kind if yes.kind == no.kind else "number", levels)


def _in_listed_order(column: Column, call: Node, table: Table) -> Column:
    listed, subject = listed_levels(call), subject_of(unordered(call))
    listed = [
        level if level in column.levels or (days := parse_days(level)) is None else label(days, "date")
        for level in listed
    ]
    if call.word == "relevel":
        reference = call.options.get("ref", call.args[1])
        if reference.kind == "number" and reference.number in range(1, len(column.levels) + 1):  # a place, as in R
            listed = [column.levels[int(reference.number) - 1]]
        if listed[0] not in column.levels:
            raise DataError(f"{subject} has no level {listed[0]!r}. {did_you_mean(listed[0], column.levels)}")
        return column.ordered([*listed, *(level for level in column.levels if level != listed[0])])
    ordered = column.ordered(listed)
    if (rows := np.flatnonzero(np.isnan(ordered.values) & ~np.isnan(column.values))).size:
        level = column.levels[int(column.values[rows[0]])]
        raise DataError(f"{subject} is {level!r} in row {table.row_number(rows[0])}. Add that to the listed levels.")
    return ordered


def _operation(node: Node) -> Callable[..., Vector]:
    if node.kind == "+":
        return lambda first, *others: sum(others, first)
    if node.kind == "-" and len(node.args) == 1:
        return np.negative
    return FUNCTIONS.get(node.word) or CALENDAR.get(node.word) or _TESTS.get(node.kind) or _ARITHMETIC[node.kind]


def as_numbers(column: Column, node: Node, table: Table, if_labels: str = "") -> Column:
    """The column as quantities, or an error that names a row that holds none.

    `if_labels` is the advice for a column that may be meant as a category.
    """
    if column.kind != "category":
        return column
    numbers, dates = [parse_number(level) for level in column.levels], parse_dates(column.levels)
    mostly_dates = dates.count(None) < numbers.count(None)
    values = column.recode([np.inf if value is None else value for value in (dates if mostly_dates else numbers)])
    if not (strays := np.flatnonzero(np.isinf(values))).size:
        return Column(values, "date" if mostly_dates else "number")
    word = column.levels[int(column.values[strays[0]])]
    if looks_like_a_value(word):
        advice = f"Write numbers plainly and dates as 2024-01-31, or send a file, which is read for both. {if_labels}"
    elif np.isfinite(values).any():
        advice = f"Correct or empty that cell. {if_labels}"
    else:
        advice = if_labels or "A column of labels can only be a category."
    raise DataError(
        f"{subject_of(node)} should hold {'dates' if mostly_dates else 'numbers'}, but row "
        f"{table.row_number(strays[0])} holds {word[:60]!r}. {advice}".strip()
    )


def subject_of(node: Node) -> str:
    """How a message begins when it is about this node."""
    return f"Column {node.word!r}" if node.kind == "name" else node.text
