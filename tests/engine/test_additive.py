"""What users rely on in the additive methods, beyond agreement with R."""

from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import knotwork
from knotwork import DataError, LimitError, Limits, Model, SpecError

RNG = np.random.default_rng(1)
X = RNG.random(200)
ROWS = {"x": X, "z": RNG.random(200), "g": ["a", "b", "c", "b"] * 50, "y": RNG.normal(np.sin(6 * X), 0.3)}
SPECS = [
    {"method": "linear", "x": ["x", "g"], "y": "y"},
    {"method": "polynomial", "x": "x", "y": "y", "degree": 7, "raw": True},
    {"method": "step", "x": "x", "y": "y", "bins": 5},
    {"method": "piecewise_polynomial", "x": "x", "y": "y", "pieces": 3, "placement": "uniform"},
    {"method": "regression_spline", "x": "x", "y": "y", "df": 7},
    {"method": "natural_spline", "x": "x", "y": "y", "df": 5, "placement": "adaptive"},
    {"method": "gam", "formula": "y ~ s(x, by=g) + te(x, z)"},
    {"method": "gam", "formula": "y ~ x * z * g + re(g) + s(z, df=3)"},
]
each_spec = pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.get("formula", spec["method"]))


def gam(formula, rows=ROWS, **fields):
    return knotwork.fit({"method": "gam", "formula": formula, **fields}, rows)


def fit_and_errors(spec, rows):
    result = knotwork.fit(spec, rows).predict(rows, interval="confidence")
    return np.array([result.prediction, result.se])


def codes(result):
    return [warning.code for warning in result.warnings]


@each_spec
@pytest.mark.parametrize(("origin", "unit"), [(1.7e9, 200), (0, 1e-40), (-5e60, 1e60)])
def test_units_of_x_do_not_matter(spec, origin, unit):
    assert_allclose(fit_and_errors(spec, ROWS | {"x": origin + unit * X}), fit_and_errors(spec, ROWS), atol=1e-4)


@each_spec
@pytest.mark.parametrize(("origin", "unit"), [(1e8, 1), (0, 1e-60), (0, 1e60)])
def test_units_of_y_do_not_matter(spec, origin, unit):
    moved = fit_and_errors(spec, ROWS | {"y": origin + unit * ROWS["y"]})
    assert_allclose((moved - [[origin], [0]]) / unit, fit_and_errors(spec, ROWS), atol=1e-4)


@each_spec
@pytest.mark.parametrize("noise", [1, 3e-2, 1e-3, 1e-8])  # either side of where the cross-products stop serving
@pytest.mark.parametrize(("origin", "spread_of_weights"), [(0, 0), (0, 5), (1e4, 1)])
def test_the_deviance_is_that_of_the_residuals_however_close_the_fit(spec, noise, origin, spread_of_weights):
    rng, model = np.random.default_rng(5), knotwork.fit(spec, ROWS)
    weights = rng.lognormal(0, spread_of_weights, 200)
    y = origin + model.predict(ROWS).prediction + noise * rng.normal(size=200) / np.sqrt(weights / weights.min())
    model = knotwork.fit(model.spec, ROWS | {"y": y, "w": weights}, weights="w")
    errors, spread = y - model.predict(ROWS).prediction, y - np.average(y, weights=weights)
    rounding = 1e-15 * np.abs(y).max() * (weights @ np.abs(errors))
    assert model.metrics.deviance == pytest.approx(weights @ errors**2, rel=1e-9, abs=10 * rounding)
    assert model.metrics.null_deviance == pytest.approx(weights @ spread**2, rel=1e-9)


@each_spec
def test_the_returned_spec_and_the_stored_form_give_the_same_model(spec):
    model = knotwork.fit(spec, ROWS)
    expected = model.predict(ROWS, interval="prediction", terms=True)
    for again in (knotwork.fit(model.spec.model_dump(), ROWS), Model.load(model.model_dump(mode="json"))):
        assert_allclose(again.predict(ROWS, interval="prediction").upper, expected.upper, rtol=1e-12)
    assert_allclose(sum(expected.terms.values()), expected.prediction, atol=1e-10)


@pytest.mark.parametrize("convert", [pl.DataFrame, pd.DataFrame, lambda rows: pl.DataFrame(rows).to_dicts()])
def test_every_kind_of_table_gives_the_same_model(convert):
    rows = ROWS | {"g": [None, *ROWS["g"][1:]], "flag": [True, False] * 100}
    assert gam("y ~ x + g + flag", convert(rows)).summary() == gam("y ~ x + g + flag", rows).summary()


def test_pandas_categories_of_numbers_are_categories():
    rows = pd.DataFrame({"g": pd.Categorical([10, 2, 3, None] * 3), "y": range(12)})
    assert gam("y ~ g", rows).inputs[0].levels == ("2", "3", "10")


def test_raw_coefficients_of_a_cubic_in_calendar_years_are_exact():
    years = np.arange(2003, 2010).repeat(3)
    exact = [Fraction(-(2005**3), 8), Fraction(3 * 2005**2, 8), Fraction(-3 * 2005, 8), Fraction(1, 8)]
    model = gam("y ~ poly(year, 3, raw=TRUE)", {"year": years, "y": (years - 2005) ** 3 / 8})
    assert_allclose([row.estimate for row in model.summary().coefficients], np.array(exact, float), rtol=1e-11)


def test_powers_written_out_lose_no_digits():
    rng = np.random.default_rng(2)
    rows = {"year": rng.integers(1950, 2020, 300), "y": rng.normal(size=300)}
    written, orthogonal = gam("y ~ year + I(year^2) + I(year^3)", rows), gam("y ~ poly(year, 3)", rows)
    assert_allclose(written.predict(rows).prediction, orthogonal.predict(rows).prediction, atol=1e-9)


def test_beyond_the_range_one_may_extend_clamp_or_refuse():
    model, new = gam("y ~ poly(x, 3)"), {"x": [0.5, 7.0, None]}
    clamped = model.predict(new, extrapolation="clamp")
    assert clamped.extrapolated.tolist() == [False, True, False]
    assert_allclose(clamped.prediction, model.predict({"x": [0.5, X.max(), None]}).prediction)
    assert abs(model.predict(new).prediction[1]) > 100
    with pytest.raises(DataError, match=r"'x' is 7\.0 in row 2"):
        model.predict(new, extrapolation="refuse")


def test_a_new_group_gets_the_population_level_and_a_flag():
    model = gam("y ~ re(g)", ROWS | {"y": ROWS["y"] + 3 * (np.arange(200) % 2)})
    result = model.predict({"g": ["new", "a"]})
    assert result.prediction[0] == pytest.approx(model.summary().coefficients[0].estimate)
    assert result.extrapolated.tolist() == [True, False]


def test_a_level_is_recognised_when_it_arrives_alone_and_looks_like_something_else():
    levels = ["1.50", "true", "2024-01-01 00:00", "007", "1.1", "1.10", "other", "more"]
    model = gam("y ~ factor(g)", {"g": levels * 2, "y": list(range(8)) * 2})
    for sent, expected in [("1.50", 0), (True, 1), ("2024-01-01 00:00", 2), (7, 3), ("1.10", 5)]:
        assert model.predict({"g": [sent]}).prediction[0] == pytest.approx(expected, abs=1e-12)
    with pytest.raises(DataError, match="never saw"):  # it could be either of two
        model.predict({"g": [1.1]})


def test_a_cycle_repeats_and_is_never_an_extrapolation():
    result = gam("y ~ s(x, period=1)").predict({"x": [0.3, 7.3, -1.7]})
    assert_allclose(result.prediction, result.prediction[0])
    assert not result.extrapolated.any()


def test_binomial_responses_may_be_numbers_booleans_or_labels():
    hits = ROWS["y"] > 0
    expected = gam("I(y > 0) ~ z", family="binomial").summary()
    for event, y in {"TRUE": hits, "1": hits.astype(int).tolist(), "yes": np.where(hits, "yes", "no")}.items():
        summary = gam("y ~ z", ROWS | {"y": y}, family="binomial").summary()
        assert (summary.event, summary.coefficients) == (event, expected.coefficients)


def test_dates_are_predictors_and_come_back_as_dates():
    days = (np.datetime64("2024-01-01") + np.arange(200)).astype(str).tolist()
    spec = {"method": "step", "x": "day", "y": "y", "cuts": ["2024-03-01"]}
    model = knotwork.fit(spec, {"day": days, "y": [1] * 60 + [5] * 140})
    assert (model.spec.cuts, model.inputs[0].range) == (("2024-03-01",), ("2024-01-01", "2024-07-18"))
    assert_allclose(model.predict({"day": ["2024-02-29T23:59:59", "2024-03-01T01:00+01:00"]}).prediction, [1, 5])
    with pytest.raises(DataError, match="must hold ISO dates"):
        model.predict({"day": [3]})


def test_ties_and_gaps_adjust_the_knots_aloud():
    heaped = gam("y ~ ns(x, 4)", ROWS | {"x": np.where(X < 0.8, 0, X)})
    gapped = gam('y ~ step(x, 10, placement="uniform")', ROWS | {"x": X + 3 * (X > 0.5)})
    assert codes(heaped) == codes(gapped) == ["knots_adjusted"]
    assert_allclose(*gapped.predict({"x": [0.45, 2]}).prediction)


@pytest.mark.parametrize("seed", range(5))
def test_columns_that_are_small_differences_of_others_are_aliased_in_any_order_of_rows(seed):
    rng = np.random.default_rng(seed)
    dates = np.datetime64("1973-05-01") + rng.permutation(153)
    months = dates.astype("M8[M]")
    rows = {"t": dates.astype(float), "month": months.astype(float), "day": (dates - months).astype(float)}
    spec = {"method": "gam", "formula": "y ~ t + month + day + factor(month)"}
    table = knotwork.fit(spec, rows | {"y": rng.normal(size=153)}).summary().coefficients
    assert [own.estimate is None for own in table] == [False] * 6 + [True] * 2


def test_an_aliased_column_has_no_estimate_and_leaves_the_rest_alone():
    model = gam("y ~ x + twice + z", ROWS | {"twice": 2 * X + 1})
    first, second, twice, last = model.summary().coefficients
    assert (codes(model), twice.estimate, model.metrics.edf) == (["aliased"], None, 3)
    assert_allclose([first.se, second.se, last.se], [row.se for row in gam("y ~ x + z").summary().coefficients])


def test_a_level_without_events_is_separation_and_spoils_no_other():
    rows = {"g": ["a"] * 20 + ["b"] * 20, "y": [0] * 20 + [1, 3] * 10}
    model = gam("y ~ g", rows, family="poisson")
    result = model.predict({"g": ["a", "b"]}, interval="confidence")
    assert codes(model) == codes(result) == ["separation"]
    assert_allclose([*result.prediction, result.se[1]], [0, 2, np.sqrt(2 / 20)], atol=1e-5)


@pytest.mark.parametrize(("method", "size"), [("step", "bins"), ("regression_spline", "df"), ("natural_spline", "df")])
def test_adaptive_knots_beat_quantiles_on_a_sharp_feature(method, size):
    rng = np.random.default_rng(3)
    x = rng.random(2000)
    truth = 3 * np.exp(-(((x - 0.7) / 0.03) ** 2))
    y = rng.normal(truth, 0.3)
    errors = {}
    for placement in ("quantile", "adaptive"):
        spec = {"method": method, "x": "x", "y": "y", size: 8, "placement": placement}
        model = knotwork.fit(spec, {"x": x[:1000], "y": y[:1000]})
        errors[placement] = np.mean((model.predict({"x": x[1000:]}).prediction - truth[1000:]) ** 2)
    assert errors["adaptive"] < 0.5 * errors["quantile"]


@pytest.mark.parametrize(
    ("formula", "fields", "message"),
    [
        ("y ~ s(few, k=10)", {}, r"'few' has 4 distinct values, but s\(few, k = 10\) needs 10"),
        ("y ~ poly(few, 4)", {}, "needs 5"),
        ("y ~ bs(x, knots=[0.5, 3])", {}, r"3\.0 does not"),
        ("y ~ ns(g, 3)", {}, "'g' should hold numbers, but row 1 holds 'a'"),
        ("y ~ typo", {}, "row 8 holds 'n/a'"),
        ("y ~ log(few)", {}, r"log\(few\) is infinite or undefined in row 1"),
        ("y ~ factor(id)", {}, "too many digits"),
        ("I(y / 1e200) ~ x", {}, "too small to square"),
        ("y ~ Few", {}, "Did you mean 'few'"),
        ("y ~ x", {"family": "poisson"}, "'y' must be zero or more for family 'poisson', but row"),
        ("few ~ x", {"family": "gamma"}, "above zero for family 'gamma', but row 1 has 0"),
        ("g ~ x", {"family": "binomial"}, "must hold two labels"),
        ("I(y > 99) ~ x", {"family": "binomial"}, "the same in every row"),
        ("y ~ x", {"weights": "y"}, "negative weight"),
    ],
)
def test_unusable_data_is_refused_by_name(formula, fields, message):
    rows = ROWS | {
        "id": [2**53, 2**53 + 1] * 100,
        "few": np.arange(200) % 4,
        "typo": [*X[:7].tolist(), "n/a", *X[8:].tolist()],
    }
    with pytest.raises(DataError, match=message):
        gam(formula, rows, **fields)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"x": "x", "y": "y"}, "'method' is missing"),
        ({"method": "natural", "x": "x", "y": "y"}, "Did you mean 'natural_spline'"),
        (["y ~ x"], "Say first what to fit"),
        ({"method": "natural_spline", "x": "x", "y": "y", "df": True}, "df cannot be true or false"),
        ({"method": "natural_spline", "x": "x", "y": "y", "df": 5, "knots": [0.5]}, "knots and df disagree"),
    ],
)
def test_first_attempts_at_a_spec_get_plain_advice(spec, message):
    with pytest.raises(SpecError, match=message):
        knotwork.fit(spec, ROWS)


def test_new_rows_need_the_columns_and_their_kinds():
    model = gam("y ~ x + g")
    assert len(model.predict({"x": [], "g": []}, interval="prediction").upper) == 0
    for rows, message in [({"g": []}, "no column 'x'"), ({"x": [True], "g": ["a"]}, "must hold numbers")]:
        with pytest.raises(DataError, match=message):
            model.predict(rows)


def test_too_many_coefficients_are_refused_before_they_are_allocated():
    with pytest.raises(LimitError, match="limit is 50"):
        knotwork.fit({"method": "gam", "formula": "y ~ factor(x)"}, ROWS, limits=Limits(coefficients=50))
    with pytest.raises(LimitError):
        gam("y ~ factor(x):factor(z):poly(x, 20)")


def test_anova_refuses_what_it_cannot_compare():
    line, curve = gam("y ~ x"), gam("y ~ poly(x, 3)")
    for rows in ({name: values[1:] for name, values in ROWS.items()}, ROWS | {"x": ROWS["z"]}, ROWS | {"y": X}):
        with pytest.raises(DataError, match="different rows"):
            knotwork.anova([gam("y ~ x", rows), curve])
    with pytest.raises(SpecError, match="out of order"):
        knotwork.anova([curve, line])


def test_raising_from_the_progress_callback_cancels():
    def cancel(done):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        knotwork.fit(SPECS[-1], ROWS, progress=cancel)


@pytest.mark.parametrize(
    ("response", "fields"),
    [
        ("y", {"family": "negative_binomial"}),
        ("y", {"family": "gamma"}),
        ("y", {"ar1": 0.4, "series": {"time": "t"}}),
        ("grade", {"family": "multinomial"}),
        ("grade", {"family": "ordinal"}),
        ("Surv(y, grade > 0)", {}),
    ],
)
def test_an_aliased_column_inside_a_product_leaves_the_rest_alone_in_any_model(response, fields):
    rng = np.random.default_rng(8)
    age, sex, y = rng.uniform(30, 70, 80), rng.integers(0, 2, 80), 1 + rng.negative_binomial(2, 0.3, 80)
    rows = {"y": y, "grade": y % 3, "twin": 3 * sex + 1, "age": age, "sex": sex, "t": np.arange(80)}
    found, expected = (
        [(c.estimate, c.se) for c in knotwork.fit(f"{response} ~ {terms}", rows, **fields).summary().coefficients]
        for terms in ("twin + age * sex", "twin + age + age:sex")
    )
    assert_allclose([each for each in found if each != (None, None)], expected, rtol=1e-4)


@pytest.mark.parametrize("sex", ["sex", "factor(sex)"])
def test_an_aliased_column_inside_a_product_has_no_coefficient(sex):
    rng = np.random.default_rng(8)
    age, male, y = rng.uniform(30, 70, 50), rng.integers(0, 2, 50), rng.normal(size=50)
    rows = {"y": y, "twin": 3 * male, "age": age, "sex": male}
    found = knotwork.fit(f"y ~ twin + age * {sex}", rows).summary().coefficients
    matrix = np.column_stack([np.ones(50), 3 * male, age, age * male])
    estimates, [rss], *_ = np.linalg.lstsq(matrix, y)
    errors = np.sqrt(rss / 46 * np.linalg.inv(matrix.T @ matrix).diagonal())
    assert [each.estimate is None for each in found] == [False, False, False, True, False]
    np.testing.assert_allclose([(c.estimate, c.se) for c in found if c.se], np.column_stack([estimates, errors]))
