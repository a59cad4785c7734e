"""What can be done with a fitted distribution, and fits that are hard to find."""

import json
import sqlite3

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logit

import knotwork
from knotwork.inference.rows import rows_of
from knotwork.methods.distributional import fitting
from knotwork.output.charts.fit import fit_chart
from knotwork.solver import pirls
from tests.engine.simulate import gam
from tests.engine.test_distributions import FIRST, ROWS, every_family, fitted

RNG = np.random.default_rng(0)
X, NOISE = RNG.random(400), RNG.normal(size=400)
SPREAD = {"sigma": "~ s(x)"}


def test_a_plain_model_has_quantiles_and_z_scores():
    model = gam("normal ~ x", ROWS)
    result = model.predict(FIRST, quantiles=[0.1], z_scores=True)
    normal = stats.norm(result.prediction, model.metrics.scale**0.5)
    assert_allclose([result.quantiles["0.1"], result.centile], [normal.ppf(0.1), 100 * normal.cdf(FIRST["normal"])])


def test_the_error_of_a_zero_inflated_mean_allows_for_both_parameters():
    """With no terms, the fitted mean is the rows' own, and its variance is the distribution's over their number."""
    result = gam("count ~ 1", ROWS, family="poisson", parameters={"zero": "~ 1"}).predict(FIRST, interval="confidence")
    variance = result.prediction * (1 + result.parameters["zero"] * result.parameters["mu"])
    assert_allclose(result.prediction, ROWS["count"].mean())
    assert_allclose(result.se, np.sqrt(variance / len(ROWS)), 1e-5)


def test_the_likeliest_class_is_a_label():
    rows = ROWS.with_columns(label=pl.col("class").cast(int).replace_strict({1: "a", 2: "b", 3: "c"}))
    result = gam("label ~ x", rows, family="multinomial").predict({"x": [0.3, None, 0.9]})
    chances = np.array(list(result.probabilities.values()))[:, ::2]
    assert list(result.prediction) == ["abc"[chances[:, 0].argmax()], None, "abc"[chances[:, 1].argmax()]]
    assert_allclose(chances.sum(axis=0), 1)


@pytest.mark.parametrize("name", ["multinomial", "ordinal"])
def test_the_bands_of_chances_without_terms_are_those_of_shares(name):
    result = gam("grade ~ 1", ROWS, family=name).predict(FIRST, interval="confidence", level=0.9)
    for level, chance in result.probabilities.items():
        share = (ROWS["grade"] == float(level)).mean()
        se = np.sqrt(share * (1 - share) / len(ROWS))
        ends = expit(logit(share) + stats.norm.ppf([0.05, 0.95]) * se / share / (1 - share))
        bands = result.probabilities_se, result.probabilities_lower, result.probabilities_upper
        assert_allclose([chance[0], *(each[level][0] for each in bands)], [share, se, *ends], 1e-5)


def test_the_bands_of_two_classes_are_those_of_a_logistic_model():
    rows, new = ROWS.with_columns(y=(pl.col("class") > 1).cast(int)), {"x": [0.2, None, 0.9]}
    ours = gam("y ~ x", rows, family="multinomial").predict(new, interval="confidence")
    plain = gam("y ~ x", rows, family="binomial").predict(new, interval="confidence")
    lower = ours.probabilities_lower
    assert_allclose([lower["1"], 1 - lower["0"]], [plain.lower, plain.upper], 1e-5)


@every_family
def test_scores_and_diagnostics(name):
    model = fitted(name, "ns(x, 3) + z")
    per_row = model.metrics.deviance / len(ROWS)
    assert knotwork.evaluate(model, ROWS).score == pytest.approx(per_row, 1e-5)
    [held_out] = knotwork.cross_validate(model.spec, ROWS, folds=3).results
    assert per_row < held_out.score < per_row + 0.25
    spread = np.std(knotwork.diagnostics(model, ROWS).residuals.residual)
    assert spread > 1.15 if name == "poisson" else abs(spread - 1) < 0.15  # these counts are negative binomial


@pytest.mark.parametrize(
    ("name", "fields", "column"),
    [
        ("gaussian", {"quantile": 0.9}, "quantiles.0.9"),
        ("student_t", {"quantile": 0.9}, "quantiles.0.9"),
        ("box_cox_t", {"parameter": "nu"}, "parameters.nu"),
        ("poisson", {}, "prediction"),
        *(("multinomial", {"parameter": f"probabilities.{level}"}, f"probabilities.{level}") for level in (1, 3)),
        *(("ordinal", {"parameter": f"probabilities.{level}"}, f"probabilities.{level}") for level in range(4)),
    ],
)
def test_sql(name, fields, column):
    model, database = fitted(name), sqlite3.connect(":memory:")
    query = f"SELECT {knotwork.to_sql(model, 'sqlite', **fields)} FROM (SELECT ? AS x, ? AS z)"
    found = [database.execute(query, row).fetchone()[0] for row in FIRST.select("x", "z").rows()]
    database.close()
    assert_allclose(found, model.predict(FIRST, quantiles=[0.9] * ("quantile" in fields)).columns()[column], 1e-9)


@pytest.mark.parametrize(
    ("code", "y"),
    [
        ("uneven_spread", np.sin(5 * X) + NOISE * np.exp(2 * X)),
        ("not_normal", np.exp(X / 4 + NOISE / 2)),
        ("not_normal", X + RNG.standard_t(2.5, 400)),
    ],
)
def test_the_advice_cures_the_fault_and_compare_agrees(code, y):
    rows, plain = {"x": X, "y": y}, {"method": "gam", "formula": "y ~ s(x)"}
    [advice] = knotwork.diagnostics(knotwork.fit(plain, rows), rows).warnings
    cured = plain | json.loads("{" + advice.message.split("Try ")[1].removesuffix(".") + "}")
    found = knotwork.diagnostics(knotwork.fit(cured, rows), rows)
    assert (advice.code, found.warnings) == (code, ())
    scores = {
        each.spec.family + str(bool(each.spec.parameters)): each.score
        for each in knotwork.compare([plain, cured], rows, folds=4).results
    }
    assert scores.pop("gaussianFalse") > min(scores.values()) + 0.1


def test_centile_bands_count_the_rows_below():
    model = fitted("box_cox_t")
    [band] = knotwork.diagnostics(model, ROWS).centiles[0].bands
    curves = model.predict(ROWS, quantiles=list(map(float, band.below))).quantiles
    assert band.below == {p: np.mean(ROWS["amount"].to_numpy() < curve) for p, curve in curves.items()}


@pytest.mark.parametrize(
    ("y", "fields"),
    [
        (np.sin(6 * X) + NOISE * np.exp(-6 * X), {"parameters": SPREAD}),
        (np.sin(6 * X) + NOISE / 9 + 1e9 * (np.arange(400) == 3), {"family": "student_t"}),
        (np.sin(6 * X) + RNG.standard_cauchy(400) / 9, {"family": "student_t", "parameters": SPREAD}),
        (np.sin(6 * X) + RNG.uniform(-0.2, 0.2, 400), {"family": "student_t"}),
    ],
)
def test_hard_fits_converge_from_their_own_start(y, fields):
    model = gam("y ~ s(x)", {"x": X, "y": y}, **fields)
    assert not model.warnings
    assert np.median(np.abs(model.predict({"x": X}).prediction - np.sin(6 * X))) < 0.03
    assert 2 < model.summary().constants.get("df", 3) < 1000.001


def test_tails_that_are_all_but_normal_do_not_keep_the_smoothness_swinging(monkeypatch):
    rng = np.random.default_rng(1005)
    x = rng.random(500)
    monkeypatch.setattr(pirls, "_MOST_STEPS", 25)
    monkeypatch.setattr(fitting, "_MOST_STAGES", 0)
    rows, smooth = {"x": x, "y": rng.gamma(3, np.exp(np.sin(4 * x)))}, SPREAD | {"nu": "~ s(x)"}
    assert not gam("y ~ s(x)", rows, family="box_cox_t", parameters=smooth).doubts


def test_a_spread_with_no_floor_is_reported():
    rows = {"g": np.where(X < 0.5, "a", "b"), "y": NOISE * (X < 0.5)}
    assert [each.code for each in gam("y ~ g", rows, parameters={"sigma": "~ g"}).doubts] == ["not_converged"]


def test_groups_do_not_shrink_the_spread():
    rows = {"g": np.arange(120) // 2, "y": NOISE[:60].repeat(2) + NOISE[100:220]}
    plain, joint = gam("y ~ re(g)", rows), gam("y ~ re(g)", rows, parameters={"sigma": "~ 1"})
    assert joint.summary().constants["sigma"] == pytest.approx(plain.metrics.scale**0.5, 0.01)


@pytest.mark.parametrize(
    ("formula", "fields", "words"),
    [
        ("count ~ x", {"family": "poisson", "parameters": SPREAD}, "has no parameter 'sigma'"),
        ("count ~ x", {"family": "box_cox_t"}, "above zero"),
        ("normal ~ x", {"family": "ordinal"}, "at most 50"),
        ("grade ~ 0 + x", {"family": "ordinal"}, "cannot drop the intercept"),
        ("class ~ x + offset(z)", {"family": "multinomial"}, "offset"),
        ("I(2 * x) ~ x", {"parameters": SPREAD}, "exactly"),
    ],
)
def test_refusals(formula, fields, words):
    with pytest.raises(knotwork.KnotworkError, match=words):
        gam(formula, ROWS, **fields)


@pytest.mark.parametrize(("name", "words"), [("box_cox_t", "3%, 10%, 25%"), ("ordinal", "the classes' chances")])
def test_the_fit_plot_shows_the_distribution(name, words):
    model = fitted(name)
    assert words in " ".join(fit_chart(model, rows_of(model, ROWS))["title"]["subtitle"])


@pytest.mark.parametrize("name", ["multinomial", "ordinal"])
def test_separated_classes_are_reported(name):
    model = gam("y ~ s(x) + s(z)", {"x": X[:21], "z": NOISE[:21], "y": np.floor(3 * X[:21])}, family=name)
    assert [each.code for each in model.doubts] == ["separation"]


@pytest.mark.parametrize("seed", [0, 6])
def test_curves_for_rare_classes_converge_and_fit_better_than_lines(seed):
    rng = np.random.default_rng(seed)
    y = rng.choice(5, 120, p=[0.4, 0.35, 0.1, 0.08, 0.07])
    centres, spreads = rng.normal(size=(2, 5)) * 1.5, np.exp(rng.normal(-0.7, 0.7, (2, 5)))
    rows = dict(zip("xzy", [*rng.normal(centres[:, y], spreads[:, y]), y], strict=True))
    curves, lines = (gam(each, rows, family="multinomial") for each in ("y ~ s(x, k=8) + s(z, k=8)", "y ~ x + z"))
    assert "not_converged" not in [each.code for each in curves.doubts]
    assert curves.metrics.deviance < lines.metrics.deviance


def test_each_class_has_about_the_df_that_it_was_given_however_rare_it_is():
    rows = {"x": X, "y": np.digitize(NOISE, [-1.2, 1.5])}
    assert_allclose([each.edf for each in gam("y ~ s(x, df=4)", rows, family="multinomial").summary().smooths], 4, 0.15)


def test_the_curves_of_all_classes_together_grow_to_no_more_than_half_the_rows():
    rows = {"x": X[:200], "y": np.arange(200) % 3, "w": np.where(np.arange(200) % 40 == 0, 1e6, 1)}
    assert gam("y ~ s(x)", rows, family="multinomial", weights="w").metrics.edf <= 100
