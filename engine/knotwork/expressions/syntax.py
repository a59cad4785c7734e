"""From text to a tree of nodes, and back to text in R's spelling."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from operator import mul, truediv
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken, v_args

from knotwork.support.errors import SpecError

_NAME = r"(?:[^\W\d]|\.(?!\d)|[^\x00-\x7f\s])(?:[\w.]|[^\x00-\x7f\s])*"
_GRAMMAR = rf"""
    ?start: either | either TILDE either -> binary
    ?either: both | either OR both -> binary
    ?both: negation | both AND negation -> binary
    ?negation: comparison | NOT negation -> unary
    ?comparison: sum | sum COMPARE sum -> binary
    ?sum: product | sum (PLUS | MINUS) product -> binary
    ?product: special | product TIMES special -> binary
    ?special: pair | special SPECIAL pair -> binary
    ?pair: signed | pair COLON signed -> binary
    ?signed: power | MINUS signed -> unary | PLUS signed -> unsigned
    ?power: atom | atom POWER signed -> binary
    ?atom: NUMBER -> number | TEXT -> text | NAME -> name | QUOTED -> quoted
        | OPEN either ")" -> unary
        | OPEN either "," (either ("," either)*)? ")" -> listing
        | NAME "$" (NAME | QUOTED) -> member
        | NAME OPEN (argument ("," argument)*)? ")" -> call
        | BRACKET (either ("," either)*)? "]" -> listing
    ?argument: either | NAME "=" either -> option

    TILDE: "~"
    OR: "||" | "|"
    AND: "&"
    NOT: "!"
    COMPARE.2: "<=" | ">=" | "==" | "!=" | "<" | ">"
    PLUS: "+"
    MINUS: "-"
    TIMES: "*" | "/"
    SPECIAL: /%[\w\/*]*%/
    COLON: ":"
    POWER.2: "^" | "**"
    OPEN: "("
    BRACKET: "["
    NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?L?/
    TEXT: /"(\\.|[^"\\])*"|'(\\.|[^'\\])*'/s
    QUOTED: /`(\\.|[^`\\])*`/s
    NAME: /{_NAME}/
    PACKAGE.2: /[A-Za-z][\w.]*:::?(?=\w)/
    %ignore PACKAGE
    %ignore /\s+/
    %ignore /(?<=\s)#[^\n]*/
"""
_PLAIN_NAME = re.compile(_NAME)
_TRUTHS = {"TRUE": 1.0, "FALSE": 0.0, "True": 1.0, "False": 0.0, "true": 1.0, "false": 0.0}
_CONSTANTS = {"pi": math.pi, "Inf": math.inf}
_ANGLES = ("sin", "cos", "tan")
_MOST_LISTED = 1000
_DEEPEST = 60  # well inside Python's recursion limit


@dataclass(frozen=True)
class Node:
    """A name, a literal, an operator or a call. Options, as in `df=4`, are `=` nodes among the arguments."""

    kind: str
    """`name`, `number`, `truth`, `text`, `call`, or an operator's symbol."""
    word: str = ""
    """The name, the text, the number as typed, the function called, or the option set."""
    args: tuple["Node", ...] = ()
    position: int = field(default=0, compare=False)
    depth: int = field(default=0, compare=False)
    is_quoted: bool = field(default=False, compare=False)
    table: str = field(default="", compare=False)

    def __hash__(self) -> int:
        return hash(self.text)

    @property
    def number(self) -> float:
        return _TRUTHS[self.word] if self.kind == "truth" else _CONSTANTS.get(self.word) or float(self.word)

    @property
    def name(self) -> str:
        """For people: the column's own name, or the expression."""
        return self.word if self.kind == "name" else self.text

    @cached_property
    def options(self) -> dict[str, "Node"]:
        """A call's named arguments."""
        return {arg.word: arg.args[0] for arg in self.args if arg.kind == "="}

    @cached_property
    def text(self) -> str:
        """As R would print it. Parsing this gives the node back."""
        parts = [arg.text for arg in self.args]
        match self.kind:
            case "name":
                plain = _PLAIN_NAME.fullmatch(self.word) and self.word not in _TRUTHS
                return self.word if plain else _quote(self.word, "`")
            case "text":
                return _quote(self.word, '"')
            case "number" | "truth":
                return self.word
            case "call":
                if self.word.rpartition(".")[2] in _ANGLES and self.columns != ("pi",):
                    parts = [_with_pi_quoted(arg).text for arg in self.args]
                return f"{self.word}({', '.join(parts)})"
            case "=":
                return f"{self.word} = {parts[0]}"
            case "(":
                return f"({parts[0]})"
        if len(parts) == 1:
            return self.kind + parts[0]
        return (self.kind if self.kind in "^:/" else f" {self.kind} ").join(parts)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The names that it reads."""
        if self.kind == "name":
            return (self.word,)
        return tuple(dict.fromkeys(name for arg in self.args for name in arg.columns))


def names(columns: Iterable[str]) -> tuple[Node, ...]:
    return tuple(Node("name", name) for name in columns)


class Misplaced(Exception):
    """A fault at a place in a formula's text."""

    def __init__(self, reason: str, position: int) -> None:
        self.reason, self.position = reason, position

    def pointing_into(self, text: str) -> SpecError:
        start = max(0, self.position - 60)
        excerpt = re.sub(r"\s", " ", text[start : self.position + 40])
        arrow = " " * (self.position - start) + "^"
        return SpecError(f"{self.reason} At character {self.position + 1} of the formula:\n{excerpt}\n{arrow}")


def _quote(word: str, mark: str) -> str:
    return mark + word.replace("\\", "\\\\").replace(mark, "\\" + mark) + mark


def _unquote(token: Token) -> str:
    return re.sub(r"\\(.)", r"\1", token[1:-1], flags=re.DOTALL)


def _node(kind: str, word: str, token: Token, args: tuple[Node, ...] = ()) -> Node:
    depth = 1 + max((arg.depth for arg in args), default=0)
    if depth > _DEEPEST:
        raise Misplaced("The formula is nested too deeply.", token.start_pos or 0)
    return Node(kind, str(word), args, token.start_pos or 0, depth)


def _is_pi(name: str) -> bool:
    return name in ("pi", "np.pi", "numpy.pi", "math.pi")


def _with_pi(node: Node) -> Node:
    """In an angle, pi is the number. Elsewhere, or in backticks, it is a column, as inflation often is."""
    if node.kind == "name" and _is_pi(node.word) and not node.is_quoted:
        return replace(node, kind="number", word="pi")
    return replace(node, args=tuple(map(_with_pi, node.args)))


def with_pi_written_out(node: Node, is_inside: bool = False) -> Node:
    """For a table with no column of that name, where pi in any expression can only be the number."""
    if node.kind == "name" and is_inside and _is_pi(node.word) and not node.is_quoted:
        return literal(math.pi)
    is_inside = node.kind != "=" and (is_inside or (node.kind == "call" and not all(map(_is_pi, node.columns))))
    return replace(node, args=tuple(with_pi_written_out(arg, is_inside) for arg in node.args))


def _with_pi_quoted(node: Node) -> Node:
    """Only for printing."""
    if node.kind == "name" and _is_pi(node.word):
        return Node("number", _quote(node.word, "`"))
    return replace(node, args=tuple(map(_with_pi_quoted, node.args)))


@v_args(inline=True)
class _Builder(Transformer[Token, Node]):
    def binary(self, left: Node, operator: Token, right: Node) -> Node:
        chained = operator == "+" == left.kind  # a long sum is one wide node, not a deep one
        kind = "^" if operator == "**" else str(operator)
        return _node(kind, "", operator, (*left.args, right) if chained else (left, right))

    def unary(self, operator: Token, operand: Node) -> Node:
        return _node(str(operator), "", operator, (operand,))

    def unsigned(self, _: Token, operand: Node) -> Node:
        return operand

    def number(self, token: Token) -> Node:
        return _node("number", token.removesuffix("L"), token)

    def text(self, token: Token) -> Node:
        return _node("text", _unquote(token), token)

    def name(self, token: Token) -> Node:
        return _node("truth" if token in _TRUTHS else "name", token, token)

    def quoted(self, token: Token) -> Node:
        return replace(_node("name", _unquote(token), token), is_quoted=True)

    def member(self, table: Token, column: Token) -> Node:
        """R's d$x. The table's name is kept only to tell two apart."""
        return replace(self.quoted(column) if column.type == "QUOTED" else _node("name", column, column), table=table)

    def call(self, function: Token, _: Token, *args: Node) -> Node:
        call = _node("call", function, function, args)
        if function.rpartition(".")[2] in _ANGLES and not all(map(_is_pi, call.columns)):
            return _with_pi(call)
        return call

    def listing(self, bracket: Token, *items: Node) -> Node:
        return _node("call", "c", bracket, items)

    def option(self, name: Token, value: Node) -> Node:
        return _node("=", name, name, (value,))


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", transformer=_Builder())


@lru_cache(maxsize=1024)
def parse(text: str) -> Node:
    """Raises Misplaced."""
    if text.isascii() and text.isidentifier() and text not in _TRUTHS:  # a wide table has thousands
        return Node("name", text, depth=1)
    try:
        node = _parser().parse(text)
    except UnexpectedInput as error:
        if isinstance(error, UnexpectedToken) and error.token.type == "$END":
            raise Misplaced("The formula ends too early: is a term or a ')' missing?", len(text)) from None
        position = error.pos_in_stream or 0
        found = str(error.token) if isinstance(error, UnexpectedToken) else text[position]
        reason = f"Unexpected {found!r}. Join terms with '+', and put unusual column names in `backticks`."
        raise Misplaced(reason, position) from None
    assert isinstance(node, Node)
    if "$" in text:
        _refuse_namesakes(node, {})
    return node


def _refuse_namesakes(node: Node, tables: dict[str, str]) -> None:
    if node.kind == "name" and tables.setdefault(node.word, node.table) != node.table:
        raise Misplaced(
            f"{node.word} is taken from two tables. Put both columns in one, under two names.", node.position
        )
    for arg in node.args:
        _refuse_namesakes(arg, tables)


def with_options(node: Node, options: Mapping[Node, Mapping[str, Any]]) -> Node:
    """The tree with options, such as k = 10, set in some of its calls."""
    if node not in options:
        return replace(node, args=tuple(with_options(arg, options) for arg in node.args))
    kept = (arg for arg in node.args if arg.kind != "=" or arg.word not in options[node])
    return replace(node, args=(*kept, *(Node("=", name, (literal(value),)) for name, value in options[node].items())))


def literal(value: Any) -> Node:
    """The node that `value_of` reads as this value."""
    if isinstance(value, tuple):
        is_one_for_all = len(set(value)) == 1 and (len(value) == 1 or not isinstance(value[0], float))
        return literal(value[0]) if is_one_for_all else Node("call", "c", tuple(map(literal, value)))
    if isinstance(value, bool | str):
        return Node("text", value) if isinstance(value, str) else Node("truth", str(value).upper())
    return Node("-", "", (literal(-value),)) if value < 0 else Node("number", repr(value))


def value_of(node: Node) -> Any:
    """An option's value. Raises Misplaced."""
    if node.kind == "call" and node.word == "c":
        return tuple(map(value_of, node.args))
    if (node.kind, node.word) in (("call", "seq"), (":", "")):
        return _sequence(node)
    if node.kind == "(":
        return value_of(node.args[0])
    if node.kind == "name" and node.word in _CONSTANTS:
        return _CONSTANTS[node.word]
    if node.kind == "-" and len(node.args) == 1:
        return -_number_of(node.args[0])
    if node.kind in ("*", "/") and (last := _number_of(node.args[1])):
        return _scaled(node, last)
    if node.kind == "truth" or (node.kind == "name" and node.word in ("T", "F")):
        return node.word[0] in "Tt"
    if node.kind == "name":
        raise Misplaced(f"A formula cannot see variables. Write the value of {node.text} in its place.", node.position)
    if node.kind not in ("number", "text"):
        raise Misplaced('An option must be a number, a "word", TRUE, FALSE or a list.', node.position)
    return node.number if node.kind == "number" else node.word


def is_value(node: Node) -> bool:
    """Whether an argument is an option's value, not a column."""
    return not node.columns or (node.kind, node.word, node.columns) == ("call", "c", ("Inf",))


def _number_of(node: Node) -> float:
    if not isinstance(value := value_of(node), float):
        raise Misplaced("This must be a number.", node.position)
    return value


def _scaled(node: Node, factor: float) -> float | tuple[float, ...]:
    """A number or a list, times or over a number, as in 1:3/4."""
    operation, first = mul if node.kind == "*" else truediv, value_of(node.args[0])
    items = first if isinstance(first, tuple) else (first,)
    if not all(isinstance(item, float) for item in items):
        raise Misplaced("This must be a number.", node.args[0].position)
    results = tuple(float(operation(item, factor)) for item in items)
    return results if isinstance(first, tuple) else results[0]


def _sequence(call: Node) -> tuple[float, ...]:
    """R's seq(from, to, by), or from:to."""
    unnamed = (arg for arg in call.args if arg.kind != "=")
    given = dict(zip((name for name in ("from", "to", "by") if name not in call.options), unnamed, strict=False))
    given = {"by": literal(1)} | given | call.options
    if given.keys() == {"from", "to", "by"} and len(call.args) <= 3:
        first, last, step = (_number_of(given[name]) for name in ("from", "to", "by"))
        if step > 0 and 0 <= (steps := (last - first) / step) < _MOST_LISTED:
            return tuple(min(first + step * count, last) for count in range(int(steps + 1e-10) + 1))
    raise Misplaced(f"Write seq(from, to, by), rising, with at most {_MOST_LISTED} values.", call.position)
