"""The spellings of R, mgcv, lme4, rms and patsy, rewritten to ours. Each rewrite keeps the model that was meant."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

from knotwork.expressions.syntax import Misplaced, Node, literal, parse, value_of
from knotwork.specs.hints import FOR_FUNCTIONS, FOR_LABELS, FOR_MARGINS, FOR_ORDERED_BY
from knotwork.tables.column import label
from knotwork.terms import TERMS

_MODULES = ("np.", "numpy.", "math.")
_SYNONYMS = {
    **dict.fromkeys(("as.factor", "as_factor", "ordered", "as.ordered", "catg"), "factor"),
    "as.double": "as.numeric",
    "asis": "I",
    "minimum": "pmin",
    "maximum": "pmax",
    "absolute": "abs",
    "ceil": "ceiling",
    "arcsin": "asin",
    "arctan": "atan",
    "where": "ifelse",
    "if_else": "ifelse",
    "day": "mday",
    "arcsinh": "asinh",
    "polym": "poly",
    "strat": "strata",
}
_DEFINITIONS = {
    **dict.fromkeys(("np.var", "numpy.var"), "I(std(x)^2)"),  # R's var divides by n - 1
    "expm1": "I(exp(x) - 1)",
    "asinh": "I(sign(x) * log(abs(x) + sqrt(x^2 + 1)))",
    "tanh": "I(1 - 2/(exp(2 * pmin(x, 30)) + 1))",
    **dict.fromkeys(("qlogis", "logit"), "log(x/(1 - x))"),
    **dict.fromkeys(("plogis", "expit"), "I(1/(1 + exp(-x)))"),
    **dict.fromkeys(("as.integer", "trunc"), "I(sign(as.numeric(x)) * floor(abs(x)))"),
}
_LONGEST_ARGUMENT = 200  # characters, since a definition may repeat it
_ANY = object()
_IDLE_OPTIONS: dict[str, dict[str, tuple[object, ...]]] = {
    # The values at which an option changes nothing here.
    **{smooth: {"k": (-1,), "fx": (False,)} for smooth in ("s", "te", "ti")},
    **{spline: {"intercept": (False,), "include_intercept": (False,)} for spline in ("bs", "ns")},
    "factor": {"ordered": (_ANY,)},
    "interaction": {"drop": (_ANY,), "sep": (_ANY,)},
    "cut": {"ordered_result": (_ANY,), "dig.lab": (_ANY,)},
    "poly": {"simple": (_ANY,)},
    "scale": {"center": (True,)},
}
_SAME_BASIS = {"tp": "cr", "ts": "cs"}
_CUBIC_EXTRAS = ('"cr"', '"tp"', 'list(bs = "cr")', 'list(bs = "tp")')
_MOST_MEMBERS = 40


def respelled(node: Node) -> Node:
    """Raises Misplaced."""
    if (node.kind, node.word) == ("=", "by") and _is_ordered(node.args[0]):
        raise Misplaced(FOR_ORDERED_BY, node.position)
    if _names_a_level(node) and "labels" in node.args[0].options and node.args[0].word != "cut":
        raise Misplaced(FOR_LABELS, node.args[0].position)
    if node.args:
        node = replace(node, args=tuple(map(respelled, node.args)))
    if node.kind == "%in%":
        return _within(node)
    if node.kind != "call":
        return node
    is_prefixed = node.word.startswith(_MODULES) and node.word not in _DEFINITIONS
    word = node.word.partition(".")[2] if is_prefixed else node.word
    word = _SYNONYMS.get(word, word)
    if word in FOR_FUNCTIONS and word not in TERMS:
        raise Misplaced(f"There is no {word}(). {FOR_FUNCTIONS[word]}", node.position)
    call = replace(node, word=word, args=tuple(arg for arg in node.args if not _is_idle(word, arg)))
    return _REWRITES[word](call) if word in _REWRITES else call


def _is_ordered(node: Node) -> bool:
    is_declared = "ordered" in node.options and bool(value_of(node.options["ordered"]))
    return node.kind == "call" and (is_declared or node.word in ("ordered", "as.ordered"))


def _names_a_level(node: Node) -> bool:
    is_reordering = node.kind == "call" and node.word in ("relevel", "C")
    return bool(node.args) and (is_reordering or node.kind in ("==", "!=", "%in%"))


def _is_idle(function: str, arg: Node) -> bool:
    if arg.kind != "=":
        return False
    if function in TERMS and arg.args[0].text in ("NULL", "None", "NA"):
        return True
    values = _IDLE_OPTIONS.get(function, {}).get(arg.word, ())
    return _ANY in values or (bool(values) and value_of(arg.args[0]) in values)


def _like(node: Node, kind: str, word: str, *args: Node) -> Node:
    """A new node in the place of this one."""
    return Node(kind, word, args, node.position)


def _option(call: Node, name: str, value: Node) -> Node:
    return _like(call, "=", name, value)


def _without(call: Node, *names: str) -> Node:
    return replace(call, args=tuple(arg for arg in call.args if arg.kind != "=" or arg.word not in names))


def _with(call: Node, **options: Node) -> Node:
    """With these options set, after the rest."""
    added = (_option(call, name, value) for name, value in options.items())
    return replace(call, args=(*_without(call, *options).args, *added))


def _arguments(call: Node, example: str, *counts: int) -> list[Node]:
    """For a function whose arguments' names do not matter."""
    if len(call.args) not in counts or call.args[0].kind == "=":
        raise Misplaced(f"Write {example}.", call.position)
    return [arg.args[0] if arg.kind == "=" else arg for arg in call.args]


def _enclosed(node: Node) -> Node:
    return node if node.kind in ("name", "number", "call", "(") else _like(node, "(", "", node)


def _listed(node: Node) -> Node:
    """A range, such as 1:3, as c(1, 2, 3)."""
    if node.columns or (node.kind, node.word) not in ((":", ""), ("call", "seq")):
        return node
    return _like(node, "call", "c", *(literal(each if each % 1 else int(each)) for each in value_of(node)))


def _flattened(call: Node) -> Node:
    lists = (each.args if (each.kind, each.word) == ("call", "c") else (each,) for each in map(_listed, call.args))
    return replace(call, args=tuple(item for each in lists for item in each))


def _defined(call: Node) -> Node:
    def filled(node: Node) -> Node:
        return x if node.kind == "name" else _like(call, node.kind, node.word, *map(filled, node.args))

    [x] = map(_enclosed, _arguments(call, f"{call.word}(x)", 1))
    if len(x.text) > _LONGEST_ARGUMENT:
        raise Misplaced(f"This is too long for {call.word}(). Add it to the table.", call.position)
    return filled(parse(_DEFINITIONS[call.word]))


def _factor(call: Node) -> Node:
    if [(arg.kind, arg.word) for arg in call.args] == [("call", "cut")]:  # it is one already
        return call.args[0]
    if (labels := call.options.get("labels")) and len(set(labels.args)) == len(labels.args):  # they merge no levels
        call = _without(call, "labels")
    args = (replace(arg, args=(_listed(arg.args[0]),)) if arg.kind == "=" else _listed(arg) for arg in call.args)
    return replace(call, args=tuple(args))


def _smooth(call: Node) -> Node:
    basis = value_of(call.options["bs"]) if "bs" in call.options else "cr"
    columns, order = sum(arg.kind != "=" and bool(arg.columns) for arg in call.args), call.options.get("m")
    basis = "ts" if basis == "ts" and columns > 1 else _SAME_BASIS.get(basis, basis)
    if basis == "re" and columns > 1:
        return _without(call, "k", "m")
    if basis == "re":
        slope = [call.options["by"]] if "by" in call.options else []
        return replace(call, word="re", args=(*slope, *_without(call, "bs", "k", "m", "by").args))
    if basis == "fs":
        is_cubic = "xt" in call.options and call.options["xt"].text in _CUBIC_EXTRAS
        call = _without(call, "m", *["xt"] * is_cubic)
    if basis in ("cr", "cs", "cc", "ts") and order and value_of(order) == max(columns, 2):
        call = _without(call, "m")
    if basis == "cr" and "fx" in call.options and columns == 1 and not call.options.keys() & {"by", "df"}:
        call = _unpenalised(call)
    if basis == "cr" or (basis == "cc" and "period" in call.options):
        return _without(call, "bs")
    return _with(call, bs=literal(basis)) if basis == "cs" else call


def _unpenalised(call: Node) -> Node:
    """With fx=TRUE a curve has all the df of its knots."""
    k = value_of(call.options["k"]) if "k" in call.options else 10.0
    if value_of(call.options["fx"]) is not True or not (isinstance(k, float) and k.is_integer()):
        return call
    return _with(_without(call, "fx"), k=literal(int(k)), df=literal(int(k) - 1))


def _tensor(call: Node) -> Node:
    if "m" in call.options and value_of(call.options["m"]) in (2, (2, 2), (2, 2, 2)):
        call = _without(call, "m")
    if "bs" not in call.options:
        return call
    given = value_of(call.options["bs"])
    bases = tuple(_SAME_BASIS.get(each, each) for each in (given if isinstance(given, tuple) else (given,)))
    if not bases or not set(bases) <= {"cr", "cc"}:
        raise Misplaced(FOR_MARGINS, call.options["bs"].position)
    return _without(call, "bs") if set(bases) == {"cr"} else _with(call, bs=literal(bases))


def _b_spline(call: Node) -> Node:
    """With no size it has no inner knots. patsy names each boundary."""
    if sum(arg.kind != "=" for arg in call.args) == 1 and not call.options.keys() & {"df", "knots", "placement"}:
        call = _with(call, df=call.options.get("degree", literal(3)))
    if not {"lower_bound", "upper_bound"} <= call.options.keys():
        return call
    ends = _like(call, "call", "c", call.options["lower_bound"], call.options["upper_bound"])
    return _with(_without(call, "lower_bound", "upper_bound"), **{"Boundary.knots": ends})


def _category(call: Node) -> Node:
    """patsy's C(g), C(g, levels=[..]) and C(g, Treatment("a")), and R's C(g, contr.treatment(3, base=2))."""
    if len(call.args) == 1 or (len(call.args) == 2 and "levels" in call.options):
        return replace(call, word="factor")
    column, contrast = _arguments(call, 'C(g), C(g, levels=["a", "b"]) or C(g, Treatment("b"))', 2)
    if contrast.word not in ("Treatment", "treatment", "contr.treatment"):
        reason = "Only treatment contrasts are built. C(g) gives the same fit, with each level against the first."
        raise Misplaced(reason, contrast.position)
    given = [arg.args[0] if arg.kind == "=" else arg for arg in contrast.args]
    if contrast.word == "contr.treatment":  # it starts with the number of levels
        reference = contrast.options.get("base") or (given[1] if given[1:] else None)
    elif (reference := given[0] if given else None) and reference.kind == "number":  # a label, not relevel's place
        reference = literal(label(reference.number, "number"))
    if reference is None:
        return _like(call, "call", "factor", column)
    return _like(call, "call", "relevel", column, _option(call, "ref", reference))


def _quoted(call: Node) -> Node:
    if [arg.kind for arg in call.args] != ["text"]:
        raise Misplaced('Write Q("a name"), or `a name`.', call.position)
    return _like(call, "name", call.args[0].word)


def _power(call: Node) -> Node:
    is_square = call.word == "square"
    base, *exponent = _arguments(call, "I(x^2)", 1 if is_square else 2)
    return _like(call, "call", "I", _like(call, "^", "", _enclosed(base), _enclosed([*exponent, literal(2)][0])))


def _logarithm(call: Node) -> Node:
    if len(call.args) == 1:
        return call
    x, base = _arguments(call, "log(x) or log(x, base=2)", 2)
    if base.text in ("2", "10"):
        return _like(call, "call", f"log{base.text}", x)
    logarithms = (_like(call, "call", "log", each) for each in (x, base))
    return _like(call, "call", "I", _like(call, "/", "", *logarithms))


def _raw_powers(call: Node) -> Node:
    x, *degree = _arguments(call, "pol(x, 2)", 1, 2)
    return _like(call, "call", "poly", x, *degree or [literal(2)], _option(call, "raw", literal(True)))


def _linear_spline(call: Node) -> Node:
    x, knots = _arguments(call, "lsp(x, c(30, 50))", 2)
    return _like(call, "call", "piecewise", x, _option(call, "knots", knots), _option(call, "degree", literal(1)))


def _scaled(name: str, value: object) -> Callable[[Node], Node]:
    def rewrite(call: Node) -> Node:
        options = () if name in call.options else (_option(call, name, literal(value)),)
        return replace(call, word="scale", args=(*call.args, *options))

    return rewrite


def _within(node: Node) -> Node:
    """`g %in% c("a", "b")` is a test, and `b %in% a` a product."""
    left, right = node.args[0], _listed(node.args[1])
    if right.kind in ("text", "number"):
        right = _like(right, "call", "c", right)
    if (right.kind, right.word) != ("call", "c"):
        if right.kind not in ("name", "call"):
            raise Misplaced("Write a product with ':', as in a:b.", node.position)
        return replace(node, kind=":")
    if left.kind != "name" or not 0 < len(right.args) <= _MOST_MEMBERS:
        raise Misplaced(f"%in% takes a column's name and a list of 1 to {_MOST_MEMBERS} values.", node.position)
    tests = (_like(node, "==", "", left, _enclosed(each) if each.args else each) for each in right.args)
    return _like(node, "call", "I", reduce(lambda either, other: _like(node, "|", "", either, other), tests))


_REWRITES: dict[str, Callable[[Node], Node]] = {
    "s": _smooth,
    "te": _tensor,
    "ti": _tensor,
    "bs": _b_spline,
    "c": _flattened,
    "factor": _factor,
    "C": _category,
    "Q": _quoted,
    **dict.fromkeys(("power", "pow", "square"), _power),
    **dict.fromkeys(_DEFINITIONS, _defined),
    "log": _logarithm,
    "pol": _raw_powers,
    "lsp": _linear_spline,
    "center": _scaled("scale", False),
    "standardize": _scaled("ddof", 0),
}
