"""The arithmetic allowed in a formula, such as `log(x)` or `I(y > 250)`."""

from collections.abc import Callable

import numpy as np

from knotwork.data import Column, Kind, Table, parse_number
from knotwork.dates import parse_days
from knotwork.errors import DataError, did_you_mean
from knotwork.formula.syntax import Misplaced, Node
from knotwork.records import Vector, read_only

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
    "pmin": np.minimum,
    "pmax": np.maximum,
}
_ARITHMETIC: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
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
WRAPPERS = ("I", "factor")


def check(node: Node) -> None:
    """Raise Misplaced unless `evaluate` can compute the node."""
    if node.kind == "call":
        if node.word not in FUNCTIONS and node.word not in WRAPPERS:
            hint = did_you_mean(node.word, [*FUNCTIONS, *WRAPPERS])
            raise Misplaced(f"{node.word}() cannot be used here. {hint}", node.position)
        count = FUNCTIONS[node.word].nin if node.word in FUNCTIONS else 1
        if len(node.args) != count:
            raise Misplaced(f"{node.word}() takes {count} argument{'s' * (count > 1)}.", node.position)
    elif node.kind in ("~", ":", "="):
        raise Misplaced(f"'{node.kind}' cannot be used here.", node.position)
    elif node.kind == "text" and parse_days(node.word) is None:
        raise Misplaced("Text can only be compared with a column, by == or !=.", node.position)
    elif node.kind == "number" and parse_number(node.word) is None:
        raise Misplaced("This number is too large.", node.position)
    for arg in node.args[: 1 if tests_a_level(node) else None]:
        check(arg)


def tests_a_level(node: Node) -> bool:
    """Whether the node is like `region == "north"`."""
    if node.kind not in ("==", "!="):
        return False
    return node.args[1].kind == "text" and parse_days(node.args[1].word) is None


def evaluate(node: Node, table: Table) -> Column:
    """The node's value in each row: missing where an input is missing, and infinite where it is undefined."""
    match node.kind:
        case "name":
            return table[node.word]
        case "number" | "truth":
            return Column(np.full(len(table), node.number))
        case "text":
            return Column(np.full(len(table), parse_days(node.word)), "date")
        case "call" if node.word == "factor":
            return evaluate(node.args[0], table).as_category()
        case "(" | "call" if node.word not in FUNCTIONS:
            return evaluate(node.args[0], table)
    if tests_a_level(node):
        column = evaluate(node.args[0], table).as_category()
        matches = [(level == node.args[1].word) == (node.kind == "==") for level in column.levels]
        return Column(column.recode(matches), "boolean")
    operands = [as_numbers(evaluate(arg, table), arg, table).values for arg in node.args]
    kind: Kind = "boolean" if node.kind in _TESTS else "number"
    with np.errstate(all="ignore"):
        values = np.asarray(_operation(node)(*operands), np.float64)
    values[np.isnan(values)] = np.inf
    for operand in operands:
        values[np.isinf(operand)] = np.inf
    for operand in operands:
        values[np.isnan(operand)] = np.nan
    return Column(read_only(values), kind)


def _operation(node: Node) -> Callable[..., Vector]:
    if node.kind == "+":
        return lambda first, *others: sum(others, first)
    if node.kind == "-" and len(node.args) == 1:
        return np.negative
    return FUNCTIONS.get(node.word) or _TESTS.get(node.kind) or _ARITHMETIC[node.kind]


def as_numbers(column: Column, node: Node, table: Table, may_be_category: bool = False) -> Column:
    """The column as quantities, or an error that names a row that holds none."""
    if column.kind != "category":
        return column
    numbers = [parse_number(level) for level in column.levels]
    dates = [parse_days(level) for level in column.levels]
    mostly_dates = dates.count(None) < numbers.count(None)
    values = column.recode([np.inf if value is None else value for value in (dates if mostly_dates else numbers)])
    if (strays := np.flatnonzero(np.isinf(values))).size:
        word = column.levels[int(column.values[strays[0]])]
        advice = f" If it is a category, write factor({node.text}) in a gam formula." if may_be_category else ""
        raise DataError(
            f"{describe(node)} should hold {'dates' if mostly_dates else 'numbers'}, but row "
            f"{table.row_number(strays[0])} holds {word[:60]!r}. Correct or empty that cell.{advice}"
        )
    return Column(values, "date" if mostly_dates else "number")


def describe(node: Node) -> str:
    """How a message begins when it is about this node."""
    return f"Column {node.word!r}" if node.kind == "name" else node.text
