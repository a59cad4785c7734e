"""Effects against mgcv, against `predict`, and against known truth."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import knotwork
from knotwork import DataError, LimitError, SpecError

R = json.loads((Path(__file__).parents[1] / "reference/effects.json").read_text())
DATA = R["data"]
FIRST = {name: values[0] for name, values in DATA.items()}


def gam(formula, data=DATA, **fields):
    return knotwork.fit({"method": "gam", "formula": formula, **fields}, data)


def only(model, data=None, **options):
    [effect] = knotwork.effects(model, data, options).effects
    return effect


def cells(effect):
    """Its grid as rows, with other columns as in the first row."""
    names = [axis.name for axis in effect.axes]
    values = product(*(axis.values for axis in effect.axes))
    return [FIRST | effect.held | dict(zip(names, each, strict=True)) for each in values]


def link(model, rows, **changes):
    return model.predict([row | changes for row in rows], scale="link").prediction


@pytest.mark.parametrize("case", R["cases"], ids=lambda case: case["formula"])
def test_effects_and_contrasts_match_mgcv(case):
    model = gam(case["formula"], family=case["family"])
    at = {each.name: R["at"][each.name] for each in model.inputs}
    for term, wanted in case["effects"].items():
        effect = only(model, term=term.replace("s(site)", "re(site)"), at=at)
        assert_allclose(effect.estimate, wanted["estimate"], atol=1e-3)
        assert_allclose(effect.se, wanted["se"], rtol=2e-3)
    others = {name: [FIRST[name]] for name in at}
    difference = only(model, at=others | {"x": [6]}, against={"x": 4})
    assert_allclose([*difference.estimate, *difference.se], case["contrast"], rtol=2e-3)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ z * g + poly(x, 3) + factor(month)",
        "y ~ s(sqrt(x)) + s(x, by=z) + re(site) + offset(z)",
        "y ~ ns(x, 3):g + step(z, 3) + g:site",
        "y ~ te(x, z, month, k=3)",
        "y ~ s(x) + ti(x, z, by=g, k=3)",
    ],
)
def test_effects_are_the_terms_that_predict_returns(formula):
    model = gam(formula)
    found = knotwork.effects(model).effects
    assert [effect.term for effect in found] == [term.label for term in model.estimator.terms[1:]]
    for effect in found:
        assert_allclose(effect.estimate, model.predict(cells(effect), terms=True).terms[effect.term], atol=1e-10)


def test_an_odds_ratio_is_the_exponential_of_the_coefficient():
    model = gam("won ~ x + z", family="binomial")
    _, slope, _ = model.summary().coefficients
    ratio = only(model, at={"x": [6, 4]}, against={"x": 4}, ratio=True, level=0.9)
    ends = np.exp(2 * (slope.estimate + np.array([-1, 0, 1]) * stats.norm.ppf(0.95) * slope.se))
    assert_allclose([ratio.lower, ratio.estimate, ratio.upper], np.column_stack([ends, np.ones(3)]))


def test_a_difference_between_groups_takes_in_every_term():
    model = gam("y ~ s(x, by=g) + z * g + month")
    difference = only(model, against={"g": "b"}, points=5)
    assert [axis.name for axis in difference.axes] == ["g", "z", "x"]
    rows = cells(difference)
    assert_allclose(difference.estimate, link(model, rows) - link(model, rows, g="b"), atol=1e-10)


def test_a_slope_takes_in_every_term_and_has_the_exact_error():
    slope = only(gam("y ~ x + I(x^2) + z"), slope="x")
    x, grid = np.array(DATA["x"]), np.array(slope.axes[0].values)
    design = np.column_stack([x**0, x, x**2, DATA["z"]])
    coefficients, [rss], *_ = np.linalg.lstsq(design, DATA["y"])
    covariance = np.linalg.inv(design.T @ design) * rss / (len(x) - 4)
    contrast = np.column_stack([0 * grid, grid**0, 2 * grid, 0 * grid])
    assert_allclose(slope.estimate, contrast @ coefficients, atol=1e-8)
    assert_allclose(slope.se, np.sqrt(np.diag(contrast @ covariance @ contrast.T)), rtol=1e-6)


def test_slopes_hold_at_jumps_and_over_many_orders_of_magnitude():
    model = gam("y ~ x + I(x > 3) + step(x, cuts=5)")
    assert_allclose(only(model, slope="x", at={"x": [3, 5]}).estimate, model.summary().coefficients[1].estimate)
    x = np.geomspace(1, 1e9, 50)
    slope = only(gam("y ~ log(x)", {"x": x, "y": 2 * np.log(x)}), slope="x")
    assert_allclose(slope.estimate, 2 / np.array(slope.axes[0].values), rtol=1e-4)
    assert sum(value < 1e3 for value in slope.axes[0].values) > 20


def test_a_smoothing_spline_is_the_smooth_with_a_knot_at_every_value():
    spline = knotwork.fit({"method": "smoothing_spline", "x": "month", "y": "y", "df": 5}, DATA)
    smooth = gam("y ~ s(month, df=4)")
    for options in ({}, {"slope": "month"}, {"against": {"month": 3}}):
        ours, theirs = (only(model, at={"month": [2, 6, 11]}, **options) for model in (spline, smooth))
        assert_allclose(ours.estimate, theirs.estimate, rtol=1e-4)
        assert_allclose(ours.se, theirs.se, rtol=1e-2)


def test_simultaneous_bands_are_seeded_and_match_theory():
    def reach(effect):
        return (effect.simultaneous_upper[-1] - effect.estimate[-1]) / effect.se[-1]

    # Far enough out, a line and a parabola point in every direction of their plane, which is Scheffé's bound.
    x = np.linspace(-1, 1, 12)
    model = gam("y ~ poly(x, 2)", {"x": x, "y": DATA["y"][:12]})
    assert reach(only(model)) == pytest.approx(np.sqrt(2 * stats.f.ppf(0.95, 2, 9)), rel=0.03)
    assert only(model) == only(model) != only(model, seed=1)
    line = only(gam("y ~ x"))
    assert_allclose(line.simultaneous_upper, line.upper, atol=0.01)


def test_simultaneous_bands_cover_the_whole_curve():
    random, x, covered = np.random.default_rng(3), np.linspace(0, 1, 60), []
    for _ in range(150):
        effect = only(gam("y ~ bs(x, df=6)", {"x": x, "y": x**3 + random.normal(size=60)}), points=30, level=0.8)
        truth = np.array(effect.axes[0].values) ** 3 - np.mean(x**3)
        covered.append(((effect.simultaneous_lower <= truth) & (truth <= effect.simultaneous_upper)).all())
    assert 0.72 < np.mean(covered) < 0.88


@pytest.mark.parametrize("spec", [{"method": "tree", "cp": 0.005}, {"method": "loess", "span": 0.5}])
def test_partial_dependence_is_the_mean_prediction(spec):
    model = knotwork.fit({"y": "y", "x": ["x", "z"], **spec}, DATA)
    effect = knotwork.effects(model, DATA, {"points": 5}).effects[0]
    wanted = [model.predict({"x": [x] * 250, "z": DATA["z"]}).prediction.mean() for x in effect.axes[0].values]
    assert effect.quantity == "partial_dependence"
    assert_allclose(effect.estimate, wanted)
    with pytest.raises(DataError, match="training rows"):
        knotwork.effects(model)
    single = knotwork.fit({"y": "y", "x": ["x"], **spec}, DATA)
    effect = only(single)
    band = single.predict(cells(effect), interval="confidence")
    assert_allclose(effect.se, band.se)
    assert_allclose(effect.upper or np.nan, band.upper)


def test_cells_far_from_the_data_are_marked():
    model = gam("y ~ te(x, z)")
    surface = only(model, DATA)
    points = np.column_stack([DATA["x"], DATA["z"]])
    offsets = np.array([[row["x"], row["z"]] for row in cells(surface)])[:, None] - points
    assert surface.far == (np.linalg.norm(offsets / np.ptp(points, axis=0), axis=2).min(axis=1) > 0.1).tolist()
    assert any(surface.far)
    assert only(model).far is None


def test_dates_come_back_as_dates():
    data = DATA | {"day": np.datetime64("2020-01-01") + np.arange(250)}
    model = gam("y ~ s(day)", data)
    [axis] = only(model).axes
    assert (axis.type, axis.values[0], axis.values[-1]) == ("date", "2020-01-01", "2020-09-06")
    assert {len(value) for value in axis.values} == {10}
    difference = only(model, at={"day": ["2020-05-01"]}, against={"day": "2020-02-01"})
    assert_allclose(difference.estimate, np.diff(model.predict({"day": ["2020-02-01", "2020-05-01"]}).prediction))


def test_expressions_that_no_column_can_stand_for_are_their_own_axes():
    found = knotwork.effects(gam("y ~ I(z / x) + I(x > 3) + factor(month) + log(x)")).effects
    assert [effect.axes[0].name for effect in found] == ["I(z/x)", "I(x > 3)", "month", "x"]


def test_undefined_numbers_are_null():
    effect = only(gam("y ~ log(x)"), at={"x": [-1, 2]})
    assert [values[0] for values in (effect.estimate, effect.se, effect.lower)] == [None] * 3
    assert None not in (effect.estimate[1], effect.se[1])
    ridge = knotwork.effects(gam("y ~ x + z", penalty="ridge", strength=1))
    assert (ridge.effects[0].se, ridge.warnings[0].code) == (None, "no_standard_errors")
    separated = knotwork.effects(gam("I(x > 5) ~ x", family="binomial"), None, {"against": {"x": 1}, "ratio": True})
    assert "separation" in [warning.code for warning in separated.warnings]
    assert separated.effects[0].upper[-1] is None


def test_a_term_in_many_columns_is_sliced():
    random = np.random.default_rng(0)
    data = {name: random.normal(size=80) for name in "yabcdef"}
    effect = only(knotwork.fit({"method": "polynomial", "y": "y", "x": list("abcdef"), "degree": 2}, data), data)
    assert ([len(axis.values) for axis in effect.axes], list(effect.held)) == ([40, 40, 3, 3], ["e", "f"])
    assert len(effect.estimate) == len(effect.far) == 14_400


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"term": "te(x,y)"}, SpecError, r"Did you mean 'te\(x,z\)'"),
        ({"against": {"g": "d"}}, DataError, "no level 'd'"),
        ({"at": {"x": ["soon"]}}, DataError, "holds numbers"),
        ({"slope": "g"}, SpecError, "category"),
        ({"slope": "month"}, SpecError, "offset"),
        ({"ratio": True}, SpecError, "needs against"),
        ({"ratio": True, "against": {"x": 2}}, SpecError, "log or logit"),
        ({"points": 1000}, LimitError, "Lower points"),
    ],
)
def test_refusals_name_the_cause(options, error, words):
    with pytest.raises(error, match=words):
        knotwork.effects(gam("y ~ te(x, z) + g + offset(month)"), None, options)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("term", ["x", "z", "w"])  # alone, in a product, and in a variable with another column
def test_averages_in_many_chunks_are_those_of_dense_matrices(family, term, monkeypatch):
    monkeypatch.setattr("knotwork.inference.effects.averages._AT_A_TIME", 100)
    rng = np.random.default_rng(0)
    rows = {name: rng.uniform(1, 2, 200) for name in "xzvwe"} | {"y": rng.poisson(3, 200)}
    model = gam("y ~ x + z * v + I(w / v) + offset(log(e))", rows, family=family, weights="v")
    found = only(model, rows, average=True, term=term, at={term: [1.1, 1.5, 1.9]})
    coefficients, covariance = [each.estimate for each in model.summary().coefficients], knotwork.covariance(model)
    for value, estimate, se in zip(found.axes[0].values, found.estimate, found.se, strict=True):
        x, z, v, w, e = (np.full(200, value) if name == term else rows[name] for name in "xzvwe")
        X, shares = np.column_stack([np.ones(200), x, z, v, w / v, z * v]), v / v.sum()
        eta = X @ coefficients + np.log(e)
        means, slopes = (eta, 1) if family == "gaussian" else (np.exp(eta),) * 2
        gradient = (shares * slopes) @ X
        assert (estimate, se**2) == pytest.approx((shares @ means, gradient @ covariance.matrix @ gradient))


@pytest.mark.parametrize("level", ["a", "c"])  # the reference, and another
def test_an_average_chance_of_a_saturated_model_is_the_share_of_the_rows(level):
    rows = {"g": ["u"] * 10 + ["v"] * 20, "y": list("aabbbccccd" + "aaaaaaabbbbbcccddddd")}
    model = gam("y ~ g", rows, family="multinomial")
    found = only(model, rows, average=True, parameter=f"probabilities.{level}")
    shares = np.array([rows["y"][:10].count(level) / 10, rows["y"][10:].count(level) / 20])
    assert found.estimate == pytest.approx(shares, rel=1e-5)
    assert np.square(found.se) == pytest.approx(shares * (1 - shares) / [10, 20], rel=1e-4)


def test_average_survival_before_the_first_event_is_certain():
    rng = np.random.default_rng(0)
    rows = {"x": rng.random(70), "time": 1 + rng.random(70), "event": rng.random(70) < 0.7}
    found = only(gam("Surv(time, event) ~ x", rows), rows, average=True, parameter="survival.0.5", points=3)
    assert [list(each) for each in (found.estimate, found.lower, found.upper, found.se)] == [[1] * 3] * 3 + [[0] * 3]
