"""The exported expression against `predict`, in real databases."""

import re
import subprocess
import sys
from datetime import date, timedelta
from functools import cache

import numpy as np
import pytest
import sqlglot

import knotwork
from knotwork import KnotworkError, LimitError, SpecError, to_sql
from knotwork.expressions.evaluation import FUNCTIONS
from knotwork.families import FAMILIES
from tests.engine.databases import ERRORS, OPENERS

NAME, LEVELS = 'a"; DROP TABLE t; --`{0}', ["it's", "x') OR ('1", "<b>é</b>\n", "{}\\", "\\' OR 1 -- %s"]


def draw(n, seed=0):
    random = np.random.default_rng(seed)
    x, z, days = random.uniform(1, 10, n), random.normal(size=n), random.integers(0, 400, n)
    rows = {
        "x": x,
        "z": z,
        "i": random.integers(1, 13, n),
        "j": random.integers(1, 5, n),
        "g": random.choice(["north", "south", "west"], n),
        "b": random.random(n) < 0.4,
        "day": np.datetime64("2021-01-01") + days,
        "moment": np.datetime64("2021-01-01", "us") + random.integers(0, 10**8, n) * 1000,
        NAME: random.choice(LEVELS, n),
    }
    mean = np.exp(np.sin(x) / 2 + z / 4 + rows["i"] / 12 + (rows["g"] == "west") / 2 + rows["b"] / 2 + days / 800)
    rows |= {"y": mean + random.normal(0, 0.2, n), "count": random.poisson(mean), "size": random.gamma(4, mean)}
    return {name: values.tolist() for name, values in rows.items()}


TRAINING = draw(400)
_FITS = {}


def new_rows(model):
    """Training rows, rows beyond their range, rows on each side of every threshold, and a null in each column."""
    rows = [{name: values[row] for name, values in TRAINING.items()} for row in range(60)]
    beyond = {"x": (0.5, 13.0), "z": (-6.0, 5.0), "i": (15,), "day": (date(1960, 1, 1), date(2030, 1, 1))}
    if "factor(i)" in getattr(model.spec, "formula", ""):
        del beyond["i"]
    rows += [rows[0] | {name: value} for name, values in beyond.items() for value in values]
    rows += [rows[1] | {name: None} for name in TRAINING]
    estimator = model.estimator
    edges = list(zip(estimator.column, estimator.threshold, strict=True)) if estimator.kind == "tree" else []
    for margin in (margin for term in getattr(estimator, "terms", ()) for margin in term.margins):
        edges += [(margin.variable, edge) for edge in getattr(margin, "breaks", ())]
    for index, edge in edges[:60]:
        if (name := model.variables[index].name) in ("x", "z") and edge:
            sides = np.nextafter(edge, [-np.inf, edge, np.inf]).tolist()
            rows += [row | {name: value} for row in rows[:3] for value in sides]
        elif name == "day":
            rows += [rows[0] | {name: date(1970, 1, 1) + timedelta(int(edge) + step)} for step in (-1, 0, 1)]
    return rows


def agrees(model, database, rows=None, **types):
    """In the database's own dialect, and in the default if that should run there."""
    rows = rows or new_rows(model)
    rows = [{each.name: row[each.name] for each in model.inputs} or {"x": 0} for row in rows]
    wanted, has_dates = model.predict(rows).prediction, any(each.type == "date" for each in model.inputs)
    database.load(rows, **types)
    for dialect in [database.dialect] + ["standard"] * (database.dialect != "mysql" and not has_dates and not types):
        sql = to_sql(model, dialect)
        if (dialect, database.dialect) != ("standard", "duckdb") or len(sql) < 30_000:  # DuckDB is slow to plan
            np.testing.assert_allclose(database.score(sql), wanted, rtol=1e-9, atol=1e-9)


def scores(model, database, rows, **options):
    database.load(rows)
    return database.score(to_sql(model, database.dialect, **options))


def gam(formula, data=TRAINING, **fields):
    """Fitted once for all the databases."""
    if (key := repr((formula, fields, data is TRAINING or data))) not in _FITS:
        _FITS[key] = knotwork.fit({"method": "gam", "formula": formula, **fields}, data)
    return _FITS[key]


@pytest.fixture(scope="module", params=OPENERS)
def database(request):
    with OPENERS[request.param]() as opened:
        yield opened


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ 1", "gaussian"),
        ("y ~ poly(x, 25) + poly(z, i, degree=3)", "gaussian"),
        ("y ~ step(x, 40) + piecewise(z, 4, degree=2, continuity='none')", "gaussian"),
        ("y ~ bs(x, df=14, degree=10) + ns(z, 4) * g + factor(j):i + b", "gaussian"),
        (
            "y ~ I(i / j) + I(-z^2 - -1) + sqrt(x):abs(z) + I(pmin(z, 1) + pmax(i, 6)) + I(sin(x) * cos(exp(z)))",
            "gaussian",
        ),
        ("y ~ I(x > 3 & !b | z <= 0) + I(g == 'west') + I((g != 'north') * z) + factor(i > 6) + factor(b)", "gaussian"),
        ("y ~ step(log1p(i), 5) + step(log10(i), cuts=1) + step(log2(j), cuts=1) + log1p(x / 1e9)", "gaussian"),
        ("y ~ s(x, by=g) + s(z, by=x) + s(i, period=12, k=6) + re(j)", "gaussian"),
        ("y ~ te(x, z, i, k=3) + ti(x, z, by=g, k=4)", "gaussian"),
        ("y ~ s(x, shape='increasing') + s(z, df=4)", "gaussian"),
        ("y ~ cut(x, 4) * rcs(z, 4) + scale(i) + cut(j, c(0, 2, Inf))", "gaussian"),
        ("y ~ s(x, bs='ps') + s(z, bs='ad', k=12) + te(i, z, bs=c('cc', 'cr'), k=4, period=12)", "gaussian"),
        ("y ~ s(x, z, k=6) + s(g, z, bs='re') + s(g, b, bs='re')", "gaussian"),
        ("y ~ (1 + z || g/j) + s(x, b, bs='fs', k=4) + (1 | i:b) + interaction(g, b)", "gaussian"),
        ("y ~ ifelse(z > 0, log(z), b) + ifelse(b, 'a', ifelse(z > 1, 'c', 'b')) + g %in% c('west')", "gaussian"),
        ("y ~ I(i %% 5) + I(-i %/% 5) + floor(z) + ceiling(x) + sign(z) + atan(x) + tan(pi * i / 50)", "gaussian"),
        ("y ~ shrunk(x, k=4, order=1, sp=3) + shrunk(g, sp=2) + shrunk(g, z, k=4, sp=9) + (z | j)", "gaussian"),
        ("I(y > 3) ~ s(x) + z", "binomial"),
        ("count ~ s(log(x)) + g + offset(log(j))", "poisson"),
        ("count ~ ns(x, 3)", "negative_binomial"),
        ("count ~ ns(x, 3)", "tweedie"),
        ("size ~ ns(x, 3)", "gamma"),
    ],
)
def test_additive_models(formula, family, database):
    agrees(gam(formula, family=family), database)


LINKS = {
    link: family for family in ("gamma", "poisson", "inverse_gaussian", "binomial") for link in FAMILIES[family].links
}


@pytest.mark.parametrize("link", LINKS)
def test_links(link, database):
    response = {"binomial": "I(y > 3)", "poisson": "count"}.get(LINKS[link], "size")
    model = gam(f"{response} ~ g + x", family=LINKS[link], link=link)
    agrees(model, database)
    is_right_or_null(model, database, [{"g": "west", "x": x} for x in WILD])


WILD = [
    sign * size
    for size in (0.0, 5e-324, 1e-200, 1e-100, 0.5, 1.0, 3.0, 800.0, 1e6, 1e60, 1e149, 1e308)
    for sign in (1, -1)
]
WILD += [np.inf, -np.inf, np.nan]
SMALL = TRAINING | {"x": [0.001 + k % 100 / 100 for k in range(400)]}


@cache
def predicted(key, *cells):
    model, row = _FITS[key], dict(cells)
    try:
        with np.errstate(all="ignore"):
            return model.predict([row]).prediction[0]
    except KnotworkError:
        return np.nan


def is_right_or_null(model, database, rows):
    """Only a vast or minute input, or a vast prediction, may go without a score."""
    [key] = (key for key, fit in _FITS.items() if fit is model)
    found, wanted = scores(model, database, rows), np.array([predicted(key, *row.items()) for row in rows])
    is_extreme = np.array(
        [any(isinstance(v, float) and v != 0 and not 1e-150 < abs(v) < 100 for v in row.values()) for row in rows]
    )
    excused = np.isnan(found) & (is_extreme | ~(abs(wanted) < 1e99))
    np.testing.assert_allclose(found[~excused], wanted[~excused], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    "term",
    [
        *(
            f"{name}(x{', z' * (function.nin - 1)}{' - 0.5' * (name in ('floor', 'ceiling', 'sign'))})"
            for name, function in FUNCTIONS.items()
        ),
        *(f"I(x {sign} z)" for sign in ("-", "*", "/", "^", "%/%", ">")),
        *("I(x^0.5)", "exp(-x * x)", "floor(log10(x * 1000))", "0 + x:z", "poly(x, 12)", "te(x, z, k=4)"),
    ],
)
def test_no_row_stops_a_query(term, database):
    rows = [{"x": x, "z": z} for x in WILD for z in ([-1.0, 0.0, 1e-200, 0.5, 1e149] if "z" in term else [0.0])]
    is_right_or_null(gam(f"y ~ {term}", SMALL), database, rows)


@pytest.mark.parametrize(
    "spec",
    [
        {"method": "smoothing_spline", "x": "x"},
        {"method": "smoothing_spline", "x": "i", "df": 8},
        {"method": "tree", "x": ["x", "z", "g", "b", "i", NAME], "cp": 0, "min_split": 4, "min_leaf": 2},
        {"method": "tree", "x": ["x"], "cp": 1},
        {"method": "linear", "x": ["x", NAME], "penalty": "lasso", "strength": 0.01},
    ],
)
def test_other_methods(spec, database):
    agrees(knotwork.fit({"y": "y", **spec}, TRAINING), database)


def test_dates_need_a_dialect(database):
    model = gam("y ~ step(day, 6) + step(moment, 40) + I(day >= '2021-06-01')")
    agrees(model, database)
    agrees(knotwork.fit({"method": "tree", "y": "y", "x": ["day", NAME], "cp": 0}, TRAINING), database)
    with pytest.raises(SpecError, match=r"'day' holds dates.*dialect"):
        to_sql(model)


def test_rows_that_predict_refuses_are_null(database):
    model = gam("y ~ log(x) + sqrt(z + 9) + I(1 / i) + g + factor(j)")
    row = {"x": 2.0, "z": 0.0, "i": 1, "g": "west", "j": 1}
    changes = [
        {},
        {"g": "east"},
        {"g": "WEST"},
        {"j": 9},
        {"x": 0.0},
        {"x": -1.0},
        {"z": -10.0},
        {"i": 0},
        {"x": np.nan},
    ]
    found = scores(model, database, [row | change for change in changes])
    assert np.isnan(found).tolist() == [False] + [True] * 8


def test_numbers_held_as_text(database):
    model, rows = gam("y ~ x"), [{"x": x} for x in ("2.5", "1e1", "", "NA", "2,5")]
    if database.dialect == "postgres":
        with pytest.raises(ERRORS, match="operator does not exist"):
            scores(model, database, rows[:1])
    else:
        np.testing.assert_allclose(
            scores(model, database, rows), model.predict({"x": [2.5, 10, *[None] * 3]}).prediction
        )


@pytest.mark.parametrize("absent", ["x", "g", "b"])
def test_an_absent_column_is_an_error(absent, database):
    model, row = gam("y ~ x + g + b", missing="effect"), {"x": 2.0, "g": "west", "b": True}
    database.load([{name: value for name, value in row.items() if name != absent}])
    for dialect in (database.dialect, "standard"):
        with pytest.raises(ERRORS):
            database.score(to_sql(model, dialect))


def test_a_level_with_its_columns_name_is_not_taken_for_the_column(database):
    training = {"treated": ["treated", "control"] * 2, "a */ b": [0.0, 0.0, 1.0, 2.0], "y": [3.0, 1.0, 4.0, 3.5]}
    model = gam("y ~ treated + `a */ b`", training)
    agrees(model, database, [{"treated": level, "a */ b": 1.0} for level in ("treated", "control")])
    database.load([{"a */ b": 1.0}])
    with pytest.raises(ERRORS, match="export with a dialect" if database.dialect == "mysql" else "(?i)column.*treated"):
        database.score(to_sql(model))


def test_booleans_held_as_numbers(database):
    agrees(gam("y ~ b + I(!b & z > 0)"), database, [{"b": b, "z": 1.0} for b in (0, 1, None)])


def test_levels_are_exact_under_a_loose_collation(database):
    levels = ["a", "A", "a ", "á", "😀", "😁", *LEVELS]
    training = {"g": levels * 2, "y": np.arange(2.0 * len(levels)) ** 2}
    rows = [{"g": g} for g in (*levels, "Á", "a  ", " ", "", None)]
    for formula in ("y ~ re(g)", "y ~ ifelse(g == 'a', 'b', 'B')"):
        model = gam(formula, training)
        agrees(model, database, rows, g=database.loose_text)
        try:  # the default is right, or it fails
            np.testing.assert_allclose(database.score(to_sql(model)), model.predict(rows).prediction, rtol=1e-9)
        except ERRORS:
            assert database.dialect != "sqlite"


def test_backslashes_stay_text_under_either_setting(database):
    model = gam("y ~ g", {"g": TRAINING[NAME], "y": TRAINING["y"]})
    agrees(model, database, [{"g": g} for g in LEVELS])
    if database.dialect == "mysql":
        database.run("SET sql_mode = 'NO_BACKSLASH_ESCAPES,ANSI_QUOTES'")
        np.testing.assert_allclose(database.score(to_sql(model, "mysql")), model.predict({"g": LEVELS}).prediction)
        with pytest.raises(ERRORS, match="syntax"):
            database.score(to_sql(model))
        database.run("SET sql_mode = DEFAULT")
        with pytest.raises(ERRORS, match="export with a dialect"):
            database.score(to_sql(model))


@pytest.mark.parametrize(
    ("formula", "missing"),
    [
        ("y ~ ifelse(is.na(x), 0, log(x)) + is.na(g) + I(is.na(z) | z > 0) + I(!is.na(b) & b)", {}),
        ("y ~ s(log(x)) + g * z + b + factor(j) + re(i)", {"missing": "effect"}),
        ("y ~ x + interaction(g, j) + (1 | g:b)", {"missing": "effect"}),
    ],
)
def test_missing_inputs(formula, missing, database):
    gappy = {
        name: [None if row % n == 0 else v for row, v in enumerate(TRAINING[name])]
        for name, n in zip("xzg", (7, 9, 11), strict=True)
    }
    model = gam(formula, TRAINING | gappy, **missing)
    rows = new_rows(model)
    agrees(model, database, [*rows, rows[0] | {"x": np.nan, "z": np.nan}, rows[0] | {"g": "east", "j": 9}])


@pytest.mark.parametrize(
    ("formula", "fields"),
    [
        ("y ~ s(x) + g", {"parameters": {"sigma": "~ z"}}),
        ("count ~ x", {"family": "poisson", "parameters": {"zero": "~ z"}}),
        ("size ~ x", {"family": "box_cox_t", "parameters": {"sigma": "~ z"}}),
        ("Surv(size, b) ~ s(x) + z + strata(g)", {}),
        ("y ~ s(exp(3 * z)) + x", {}),
    ],
)
def test_distributions_hazards_and_skewed_columns(formula, fields, database):
    agrees(model := gam(formula, **fields), database)
    rows = [{"x": 3.0, "z": z, "g": "west"} for z in (-1.0, 2.0, None)]
    for name in fields.get("parameters", ()):
        wanted = model.predict(rows, parameter=name).prediction
        np.testing.assert_allclose(scores(model, database, rows, parameter=name), wanted, rtol=1e-9)
    is_right_or_null(model, database, [{"x": 3.0, "z": z, "g": "west"} for z in WILD])


def test_any_quantile_of_a_gaussian_with_a_spread(database):
    model, rows = gam("y ~ s(x) + g", parameters={"sigma": "~ z"}), [{"x": 3.0, "z": 1.0, "g": "west"}]
    [wanted] = model.predict(rows, quantiles=[0.97]).quantiles.values()
    np.testing.assert_allclose(scores(model, database, rows, quantile=0.97), wanted, rtol=1e-9)


def test_many_levels(database, monkeypatch):
    groups = np.arange(600) % 200
    training = {
        "g": [f"g{k}" for k in groups],
        "i": groups,
        "b": groups % 3 == 0,
        "y": np.sin(groups) + np.arange(600) / 600,
    }
    rows = [{"g": f"g{k}", "i": k, "b": k % 2 == 0} for k in range(-1, 202)]
    monkeypatch.setattr("knotwork.output.sql.dialects._SLOW_TO_COMPARE", 0)
    agrees(gam("y ~ re(g) + (1 | i:b)", training), database, rows)


def test_an_unseen_random_level_gets_the_population_level(database):
    agrees(gam("y ~ x + re(g)"), database, [{"x": 2.0, "g": g} for g in ("west", "east", "", None)])


def test_the_link_does_not_overflow(database):
    agrees(gam("I(y > 3) ~ z", family="binomial"), database, [{"z": -1e6}, {"z": 1e6}])


def test_a_quantile_is_sorted_where_the_curves_cross(database):
    model, rows = gam("size ~ z", quantiles=[0.1, 0.5, 0.9]), [{"z": z} for z in (-50.0, 0.0, 50.0, None)]
    for name, wanted in model.predict(rows).quantiles.items():
        np.testing.assert_allclose(scores(model, database, rows, quantile=float(name)), wanted, rtol=1e-9)
    with pytest.raises(SpecError, match=r"no quantile 0.2.*\[0.1, 0.5, 0.9\]"):
        to_sql(model, quantile=0.2)


def test_wide_and_deep_models_stay_within_the_depth_limits(database):
    agrees(gam(f"y ~ I({' + '.join('xz' * 550)})"), database)
    steep = {"x": list(range(60)), "y": [4.0**i for i in range(60)]}
    tree = knotwork.fit({"method": "tree", "y": "y", "x": ["x"], "cp": 0, "min_split": 2, "min_leaf": 1}, steep)
    assert tree.metrics.leaves > 25
    agrees(tree, database, [{"x": x} for x in steep["x"]])


def test_a_smoothing_spline_on_many_rows_stays_short():
    random = np.random.default_rng(2)
    x = random.lognormal(size=100_000)
    model = knotwork.fit({"method": "smoothing_spline", "x": "x", "y": "y", "df": 6}, {"x": x, "y": np.log(x)})
    assert len(to_sql(model)) < 1_000_000
    with OPENERS["sqlite"]() as database:
        agrees(model, database, [{"x": value} for value in random.lognormal(0, 2, 500).tolist()])


def test_refusals():
    with pytest.raises(SpecError, match=r"LOESS.*smoothing_spline"):
        to_sql(knotwork.fit({"method": "loess", "y": "y", "x": "x", "span": 0.5}, TRAINING))
    with pytest.raises(LimitError, match="limit of 10000000 characters"):
        to_sql(gam(f"y ~ {'log1p(' * 40}x{')' * 40} + z"))
    with pytest.raises(LimitError, match="SQL Server nests CASE 10 deep"):
        to_sql(gam(f"y ~ {''.join(f'ifelse(i == {k}, {k}, ' for k in range(11))}x{')' * 11}"), "sqlserver")
    with pytest.raises(SpecError, match="differ only in case"):
        to_sql(gam("y ~ x + X", TRAINING | {"X": TRAINING["z"]}), "mysql")
    with pytest.raises(SpecError, match="backslash"):
        to_sql(knotwork.fit({"method": "linear", "y": "y", "x": ["a\\"]}, TRAINING | {"a\\": TRAINING["z"]}))
    many = (model := gam("y ~ re(g)")).variables[0].model_copy(update={"levels": tuple(map(str, range(30_000)))})
    with pytest.raises(LimitError, match="30,000 levels"):
        to_sql(model.model_copy(update={"variables": (many,)}), "bigquery")
    with pytest.raises(SpecError, match="NUL"):
        to_sql(gam("y ~ g", {"y": [1, 2, 3, 4], "g": ["a", "b\0"] * 2}))


def test_parts_of_dates(database):
    parts = "year(day) + quarter(day) + month(day) + yday(day) + mday(day) + weekday(day) + wday(day) + hour(moment)"
    agrees(gam(f"y ~ {parts}"), database)
    with pytest.raises(SpecError, match="holds dates"):
        to_sql(gam("y ~ month(day)"))


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake", "tsql"])
def test_other_dialects_parse_and_name_only_the_inputs(dialect):
    name = NAME.replace("`", "\\`")
    model = gam(f"I(y > 3) ~ log2(x) + b + month(day) + `{name}`", family="binomial", link="probit")
    for each, sql in (
        (model, to_sql(model, dialect)),
        (q := gam("y ~ z", quantiles=[0.1, 0.9]), to_sql(q, dialect, 0.9)),
    ):
        [query] = sqlglot.parse(f"SELECT {sql}", dialect)
        names = {column.name for column in query.find_all(sqlglot.exp.Column) if column.this.quoted}
        assert names == {own.name for own in each.inputs}
        assert not re.search(r"\b(TRUE|FALSE|LIMIT|LN)\b", sql) or dialect != "tsql"


def test_sqlglot_is_imported_only_for_sql():
    script = "import knotwork.output.sql.forms, sys; assert 'sqlglot' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
