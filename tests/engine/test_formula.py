import numpy as np
import pytest
from numpy.testing import assert_allclose

from knotwork import DataError, SpecError
from knotwork.expressions.evaluation import evaluate, read_expression
from knotwork.expressions.syntax import parse
from knotwork.specs.base import formula_of
from knotwork.specs.methods import GamSpec
from knotwork.specs.spellings import respelled
from knotwork.tables.table import Table
from tests.engine.simulate import gam


def terms(text):
    return [":".join(part.call.text for part in product) for product in formula_of(GamSpec(formula=text)).products]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y ~ 1", []),
        ("y ~ a*b + c + b:a", ["a", "b", "c", "a:b"]),
        ("y ~ (a + b) * c - b:c", ["a", "b", "c", "a:c"]),
        ("y ~ (a + b + c)^2 - a:c", ["a", "b", "c", "a:b", "b:c"]),
        ("y ~ bs(x) + # a comment\n bs(z, degree=2L)", ["bs(x, df = 3)", "bs(z, degree = 2, df = 2)"]),
        ("y ~ factor(a, levels=1:2) + b %in% 0:1", ["factor(a, levels = c(1, 2))", "I(b == 0 | b == 1)"]),
        ("y ~ ns(x, knots=c(2:3, 7))", ["ns(x, knots = c(2, 3, 7))"]),
        ("y ~ C(a, contr.treatment(3)) + C(b, contr.treatment(3, base=2))", ["factor(a)", "relevel(b, ref = 2)"]),
        ("y ~ C(a, Treatment(2))", ['relevel(a, ref = "2")']),
        ("d$y ~ d$a * e$`b c` + (d$x > 3)", ["a", "`b c`", "x > 3", "a:`b c`"]),
        ("y ~ bs(x, knots=(1, 2)) + factor(cut(z, 3))", ["bs(x, knots = c(1, 2))", "cut(z, 3)"]),
        ("y ~ s(x, k=4, fx=T) + s(x, z, w, m=3)", ["s(x, k = 4, df = 3)", "s(x, z, w)"]),
        ("y ~ factor(a, levels=2:3, labels=c('u', 'v'))", ["factor(a, levels = c(2, 3))"]),
        ("y ~ a %in% 'u' + b %in% 2", ['I(a == "u")', "I(b == 2)"]),
        ("y ~ a + b %in% a", ["a", "b:a"]),
        ("y ~ (1 | a/b/c)", ["re(a)", "re(interaction(a, b))", "re(interaction(a, b, c))"]),
        ("y ~ re(a/b) + (x - 1 | a:c)", ["re(a)", "re(interaction(a, b))", "re(x, interaction(a, c))"]),
        ("y ~ (x || g) + s(g, bs='re', k=9) + s(g, by=z, bs='re')", ["re(g)", "re(x, g)", "re(z, g)"]),
        ("y ~ mgcv::s(x, bs='tp', k=-1, m=2) + te(x, z, bs='cr', fx=F)", ["s(x)", "te(x, z)"]),
        ("y ~ s(x, bs='cc', period=7) + s(z, bs='ts')", ["s(x, period = 7)", 's(z, bs = "cs")']),
        ("y ~ np.log(x) + np.power(x - 1, 2) + Q('a b')", ["log(x)", "I((x - 1)^2)", "`a b`"]),
        ("y ~ C(g) + C(h, Treatment(reference='b'))", ["factor(g)", 'relevel(h, ref = "b")']),
        ("y ~ offset(log(t)) + bs(x,knots=[1,2])", ["bs(x, knots = c(1, 2))"]),
        (
            "y ~ a.b + größe + 年齢 + उम्र + `two words` + `back\\`tick`",
            ["a.b", "größe", "年齢", "उम्र", "`two words`", "`back\\`tick`"],
        ),
        ("y ~ " + " + ".join(f"x{i}" for i in range(300)), [f"x{i}" for i in range(300)]),
    ],
)
def test_terms_expand_as_in_r(text, expected):
    assert terms(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I(-x^2 + 2*x/4 - 1)", [-4, -8.5, np.nan]),
        ("I(as.integer(-x/2) + expm1(x) - exp(x))", [-2, -2, np.nan]),
        ("I(asinh(-x) + tanh(x))", [*(np.tanh([2, 3]) - np.arcsinh([2, 3])), np.nan]),
        ("qlogis(plogis(x - 3))", [-1, 0, np.nan]),
        ("I(2^-x)", [0.25, 0.125, np.nan]),
        ("pmax(x - 2.5, 0)", [0, 0.5, np.nan]),
        ('I(x > 1 & !(g == "b"))', [1, 0, np.nan]),
        ("np.cos(2 * np.pi * x / 4)", [-1, 0, np.nan]),
        ("I(x %% 2 + 10 * (-x %/% 2))", [-10, -19, np.nan]),
        ("ifelse(x > 2, log(x - 2), 5)", [5, 0, np.nan]),
        ('ifelse(x > 2, "high", "low")', [1, 0, np.nan]),
        ("interaction(g, x)", [0, 1, np.nan]),
        ("I(10000 * year(day) + 100 * month(day) + mday(day))", [20240430, 20240501, 20250101]),
        ("I(100 * yday(day) + 10 * weekday(day) + quarter(day))", [12122, 12232, 131]),
        ('I(day >= "2024-05-01")', [0, 1, 1]),
    ],
)
def test_expressions(text, expected):
    table = Table.of({"x": [2, 3, None], "g": ["a", "b", "a"], "day": ["2024-04-30", "2024-05-01", "2025-01-01"]})
    node = read_expression(respelled(parse(text)).text)
    assert_allclose(evaluate(node, table).values, expected, atol=1e-15)
    assert parse(node.text) == node


@pytest.mark.parametrize(
    ("text", "message", "at"),
    [
        ("y ~ (x", "ends too early", 7),
        ("y ~ room#2", "Unexpected '#'", 9),
        ('y ~ te(x, z, bs="cs")', "only with select", 17),
        ("y ~ a$x + b$x", "two tables", 13),
        ("y ~ ns(x, df=size)", "cannot see variables", 14),
        ("y ~ s(x, z, w, m=2)", "the third in", 16),
        ("y ~ factor(a, labels=c('u', 'u'))", "each level once", 5),
        ("y ~ I(factor(a, labels=c('2', '1')) == '1')", "by its value", 7),
        ("y ~ relevel(factor(a, labels=c('2', '1')), '1')", "by its value", 13),
        ("y ~ scale(x, center=FALSE)", r"x / sd\(x\)", 14),
        ("y ~ a b", "Unexpected 'b'", 7),
        ("y ~ x.__class__()", "There is no x.__class__", 5),
        ("y ~ nss(x, 3)", "Did you mean 'ns'", 5),
        ("y ~ ns(x, dff=3)", "Did you mean 'df'", 11),
        ("y ~ ns(x, df=1+len('a'))", "An option must be a number", 15),
        ("y ~ ns(x)", "give the size", 5),
        ('y ~ s(x, bs="gp")', r"The nearest is s\(x\)", 13),
        ("y ~ s(x, z, w, v)", r"nearest is te\(\)", 5),
        ("y ~ s(x):g", "by=g", 9),
        ("y ~ s(x, by=ordered(g))", "difference from the first", 10),
        ("y ~ s(x, by=factor(g, ordered=TRUE))", "difference from the first", 10),
        ("y ~ x | g", "go in brackets", 7),
        ("y ~ re(a * b)", "A group is a column", 10),
        ("y ~ (1 | a + b)", "A group is a column", 12),
        ('y ~ s(x, a/b, bs="fs")', "Give each group", 11),
        ("y ~ (a:b || g)", "a sum of 1, 0 and columns", 7),
        ("y ~ rcs(a) %ia% rcs(b)", "The nearest is a:b", 12),
        ("y ~ gam::lo(x)", "method 'loess'", 10),
        ("y ~ te(x, fx=TRUE)", r"ns\(x, df=k - 1\)", 11),
        ("y ~ s(x, m=1)", "second derivative", 10),
        ("y ~ C(g, Sum)", "Only treatment contrasts", 10),
        ("y ~ I(scale(x)^2)", "a term of its own", 7),
        ("y ~ te(x, z, period=24)", "which column has the period", 5),
        ("y ~ (a + b)^1.5", "a whole number", 13),
        ("y ~ cut(x, seq(0, 1, 0))", "rising", 12),
        ("y ~ x^2", r"inside I\(\)", 6),
        ("y ~ x - 2", "Only 0 and 1", 9),
        ("cbind(a, b, c) ~ x", "successes, failures", 1),
        ("y ~ " + "(" * 99 + "x" + ")" * 99, "nested too deeply", 44),
    ],
)
def test_a_fault_is_named_and_pointed_at(text, message, at):
    with pytest.raises(SpecError, match=f"{message}.* At character {at} "):
        terms(text)


@pytest.mark.parametrize("term", ["factor(floor(log(x)))", "interaction(log(x) > 1, x > 3)", "I(floor(log(x)) == '1')"])
def test_an_undefined_value_is_no_level(term):
    with pytest.raises(DataError, match="undefined in row 2"):
        gam(f"y ~ {term}", {"x": [1, -1, 2, 3, 4, 5], "y": [1, 2, 1, 5, 6, 5]})


def test_a_nesting_can_remove_the_intercept():
    assert not formula_of(GamSpec(formula="y ~ (g - 1)/x")).has_intercept


@pytest.mark.parametrize(
    ("text", "levels"),
    [
        ("relevel(factor(n), ref=2)", ("1", "0", "2", "10")),
        ('relevel(factor(n), ref="2")', ("2", "0", "1", "10")),
        ("relevel(factor(n), ref=10)", ("10", "0", "1", "2")),
        ("ifelse(n > 1, TRUE, FALSE)", ("FALSE", "TRUE")),
    ],
)
def test_levels_are_in_the_order_of_r(text, levels):
    assert evaluate(read_expression(text), Table.of({"n": [0, 1, 2, 10]})).as_category().levels == levels


def test_new_rows_need_not_hold_the_reference_of_an_interaction():
    rows = {"y": np.arange(8.0), "g": list("aabb") * 2, "h": list("uv") * 4}
    model = gam('y ~ interaction(relevel(g, "b"), h)', rows)
    assert_allclose(model.predict({"g": ["a"], "h": ["v"]}).prediction, [3])


@pytest.mark.parametrize("term", ["ti(x, z)", "te(x, z)", "s(x)", "rcs(x)"])
def test_hundreds_of_orders_of_magnitude_are_refused(term):
    y, z = np.random.default_rng(0).random((2, 200))
    with pytest.raises(DataError, match="'x' spans too many orders of magnitude"):
        gam(f"y ~ {term}", {"y": y, "z": z, "x": np.logspace(-200, 100, 200)})
