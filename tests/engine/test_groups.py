"""Random effects."""

import json
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats
from scipy.special import expit, ndtri

import knotwork
from knotwork import LimitError, Limits, SpecError
from knotwork.design import arrow, bands
from knotwork.solver.criteria import Criterion
from tests.engine.simulate import gam, respond
from tests.engine.test_streaming import streamed, through_pickle

R = json.loads((Path(__file__).parents[1] / "reference" / "groups.json").read_text())
ROWS = pl.DataFrame(R["data"])


@pytest.fixture(params=["dense", "arrow"])
def solver(request, monkeypatch):
    use(request.param, monkeypatch)


def use(kind, monkeypatch):
    monkeypatch.setattr(arrow, "_WORTH_ELIMINATING", 0 if kind == "arrow" else np.inf)
    monkeypatch.setattr(arrow, "_SPARSE", 2)
    monkeypatch.setattr(arrow, "_WIDE", 20)


def many_groups(count, rows_each=4):
    rng = np.random.default_rng(0)
    g, x = np.arange(count).repeat(rows_each), rng.random(count * rows_each)
    y = rng.normal(np.sin(6 * x) + rng.normal(0, 2, count)[g] + rng.normal(0, 1, count)[g] * x, 0.3)
    return pl.DataFrame({"g": g, "x": x, "y": y})


@pytest.mark.parametrize("case", R["mixed"], ids=lambda case: case["formula"])
def test_mixed_models_are_those_of_lmer(case, solver):
    model, rows = gam(case["formula"], ROWS), ROWS[:40]
    summary, groups = model.summary(), {name for own in model.summary().variances for name in own.group.split(":")}
    assert not model.warnings
    assert_allclose([own.estimate for own in summary.coefficients], case["estimates"], atol=1e-4)
    assert_allclose([own.se for own in summary.coefficients], case["se"], rtol=1e-3)
    assert_allclose(sorted(own.sd for own in summary.variances), case["sd"], rtol=1e-3, atol=1e-6)
    assert_allclose([own.estimate for own in summary.correlations], case["correlations"], atol=1e-3)
    assert_allclose(model.predict(rows).prediction, case["fitted"], atol=1e-3)
    population = model.predict(rows.drop(groups), exclude=sorted(groups))
    assert_allclose(population.prediction, case["population"], atol=1e-3)
    assert not population.extrapolated.any()


def test_counts_are_near_those_of_glmer(solver):
    """glmer maximises the likelihood, which leaves its variances a little below REML's."""
    summary = gam(R["counts"]["formula"], ROWS, family="poisson").summary()
    assert_allclose([own.estimate for own in summary.coefficients], R["counts"]["estimates"], atol=0.005)
    assert_allclose(sorted(own.sd for own in summary.variances), R["counts"]["sd"], rtol=0.08)


def test_a_variance_of_zero_and_a_perfect_correlation_are_reported(solver):
    [flat], [fan] = (
        gam("flat ~ (1 | idle)", ROWS).summary().variances,
        gam("fan ~ z + (z | g)", ROWS).summary().correlations,
    )
    assert flat.sd == flat.lower == 0 < flat.upper < 0.5
    assert (fan.group, fan.terms) == ("g", ("(Intercept)", "z"))
    assert 0 < fan.lower < fan.estimate == fan.upper == 1


def test_a_level_for_each_row_is_flagged_only_beside_an_estimated_scale():
    rows = ROWS.with_row_index("row")
    assert [warning.code for warning in gam("y ~ x + (1 | row)", rows).warnings] == ["one_row_per_level"]
    assert not gam("count ~ x + (1 | row)", rows, family="poisson").warnings


@pytest.mark.parametrize(
    ("formula", "known"),
    [
        ("y ~ factor(g) + (1 | g)", [False]),
        ("y ~ factor(g) + x + (1 + x | g)", [False, True]),
        ("y ~ (1 | g) + (1 | twin) + (1 | h)", [False, False, True]),
        ("y ~ odd + (1 + odd | g)", [True, False]),
    ],
)
def test_a_variance_that_is_not_identified_has_no_interval_and_no_test(formula, known, solver):
    model = gam(formula, ROWS.with_columns(twin=-pl.col("g"), odd=pl.col("g") % 2))
    summary = model.summary()
    assert [warning.code for warning in model.warnings] == ["not_identified"]
    assert [own.upper is not None for own in summary.variances] == known
    assert all(own.lower < own.sd < own.upper < 2 * own.sd for own in summary.variances if own.upper)
    assert summary.smooths[0].p_value is None
    assert all(own.estimate is None for own in summary.correlations)


def test_rounding_does_not_pass_for_information():
    variances = gam("y ~ factor(g) + x + (1 + x | g)", many_groups(5, 8)).summary().variances
    assert [own.upper is None for own in variances] == [True, False]


@pytest.mark.parametrize("formula", ["y ~ x + (1 | h)", "y ~ x + (x | h)"])
def test_a_response_that_is_constant_in_each_group_is_flagged(formula):
    assert "no_noise" in [warning.code for warning in gam(formula, ROWS.with_columns(y=pl.col("h").sin())).warnings]


def test_intervals_are_near_those_of_the_profile_likelihood():
    summary = gam("y ~ x + (1 + x | g)", ROWS).summary()
    ours, theirs = (
        [(own.lower, own.upper) for own in (*summary.variances, *summary.correlations)],
        np.array(R["profiled"]),
    )
    assert np.abs((ours - theirs) / np.diff(theirs)).max() < 0.15


def test_effects_list_each_groups_values(solver):
    effects = {own.term: own for own in knotwork.effects(gam(R["mixed"][0]["formula"], ROWS)).effects}
    for term, theirs in zip(("re(g)", "re(x,g)"), R["mixed"][0]["groups"].values(), strict=True):
        assert [axis.name for axis in effects[term].axes] == ["g"]
        assert_allclose(effects[term].estimate, theirs, atol=1e-3)
        assert (np.array(effects[term].lower) < theirs).all() and (np.array(effects[term].upper) > theirs).all()


def under_both_solvers(formula, rows, monkeypatch, **options):
    """Each as it opens from an export."""
    for kind in ("dense", "arrow"):
        use(kind, monkeypatch)
        yield knotwork.Model.load(gam(formula, rows, **options).model_dump(mode="json"))


def assert_alike(models, rows, rtol=1e-5):
    def answers(model):
        result, estimator = model.predict(rows, interval="prediction"), model.estimator
        yield from (result.prediction, result.se, model.metrics.aic or 0, model.metrics.edf)
        yield estimator.covariance(np.arange(len(estimator.coefficients))[::-3])
        yield [(own.sd, own.lower, own.upper) for own in model.summary().variances]
        yield estimator.without_sandwich().reference_df

    for dense, eliminated in zip(*map(answers, models), strict=True):
        assert_allclose(eliminated, dense, rtol=rtol, atol=1e-3 * rtol)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ s(z, k=6, df=3) + s(x, k=6, shape='increasing') + re(g)", {}),
        ("y ~ x + s(z, g, bs='fs', k=4)", {}),
        ("count ~ s(z, k=6) + x + I(2 * x) + (1 + x | g) + (1 | h)", {"family": "poisson"}),
        ("count ~ x + (1 + x || g)", {"family": "negative_binomial"}),
        ("count ~ 0 + offset(x) + (1 + x | g)", {"family": "poisson"}),
    ],
)
def test_an_arrow_gives_the_answers_of_the_whole_matrix(formula, options, monkeypatch):
    models = list(under_both_solvers(formula, ROWS, monkeypatch, **options))
    assert [model.estimator.information.kind for model in models] == ["dense", "arrow"]
    assert_alike(models, ROWS.with_columns(pl.col("h").reverse(), g=pl.col("g") + 3))


@pytest.mark.parametrize("family", ["gaussian", "poisson", "quasi_poisson"])
def test_an_arrow_gives_them_under_gcv(family, monkeypatch):
    formula = "count ~ s(z, k=6) + x + I(2 * x) + (1 + x || g) + (1 | h)"
    models = list(under_both_solvers(formula, ROWS, monkeypatch, family=family, criterion="gcv"))
    assert models[1].estimator.information.kind == "arrow"
    results = (model.predict(ROWS, interval="confidence") for model in models)
    assert_allclose(*([own.prediction, own.se] for own in results), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("formula", "options", "width"),
    [
        ("y ~ s(z, k=6, df=3) + (1 + x | g) + (1 | h)", {"ar1": 0.6, "series": {"time": "time", "group": "g"}}, None),
        ("count ~ x + (1 | g)", {"family": "poisson", "ar1": 0.6, "series": {"time": "time", "group": "g"}}, None),
        ("y ~ s(z, k=6) + (1 | week)", {"ar1": True, "series": {"time": "time"}}, 2),
        ("y ~ x + I(2 * x) + (1 + x | week) + (1 | h)", {"ar1": 0.6, "series": {"time": "time"}}, 4),
        ("count ~ x + (1 + x || week)", {"family": "poisson", "ar1": -0.3, "series": {"time": "time"}}, 4),
        ("y ~ 0 + (1 | week)", {"ar1": 0.8, "series": {"time": "time", "group": "f"}}, 5),
        ("y ~ x + (1 | g)", {"ar1": 0.6, "series": {"time": "time"}}, 60),
        ("y ~ s(pair, k=5, rho=0.5) + (1 | week)", {}, 2),
    ],
)
def test_an_arrow_serves_series_within_its_levels_or_passing_through_them(formula, options, width, monkeypatch):
    time = pl.col("time")
    rows = ROWS.with_row_index("time").with_columns(pl.col("h").reverse(), week=time // 6 * 37 % 127, pair=time // 2)
    rows = rows.sample(500, shuffle=True, seed=0)
    monkeypatch.setattr(bands, "_CHUNK_BANDS", 200)
    models = list(under_both_solvers(formula, rows, monkeypatch, **options))
    band = models[1].estimator.information.band
    assert band.entries.shape[1] <= width if width else band is None
    assert_alike(models, rows)
    assert_allclose(*(knotwork.residuals(model, rows).leverage for model in models), rtol=1e-5)


def weeks(count, deviation=1.0, seed=0):
    rng, day = np.random.default_rng(seed), np.arange(5 * count)
    week, noise = rng.permutation(count)[day // 5], signal.lfilter([0.6], [1, -0.8], rng.normal(size=len(day)))
    return pl.DataFrame({"day": day, "week": week, "y": noise + rng.normal(0, deviation, count)[week]})


def test_levels_that_follow_one_another_in_time_do_not_count_against_the_limit():
    spec = {"method": "gam", "formula": "y ~ (1 | week)", "ar1": True, "series": {"time": "day"}}
    model = knotwork.fit(spec, weeks(2000), limits=Limits(coefficients=100))
    assert (model.metrics.rho, model.summary().variances[0].sd) == pytest.approx((0.8, 1), rel=0.04)
    shuffled = weeks(2000).with_columns(pl.col("week").shuffle(seed=0))
    with pytest.raises(LimitError, match=r"levels of re\(week\).*do not follow one another"):
        knotwork.fit(spec, shuffled, limits=Limits(coefficients=100))


def test_levels_that_share_a_time_are_held_in_one_matrix(monkeypatch):
    use("arrow", monkeypatch)
    model = gam("y ~ s(day, k=5, rho=0.5) + (1 | week)", weeks(30).with_columns(pl.col("day") // 2))
    assert model.estimator.information.kind == "dense"


@pytest.mark.parametrize("seed", range(3))
def test_linked_levels_are_tested_as_in_the_whole_matrix(seed, monkeypatch):
    rows = weeks(60, 0.15, seed).with_columns(x=pl.col("day").sin())
    models = under_both_solvers("y ~ (1 + x | week)", rows, monkeypatch, ar1=0.8, series={"time": "day"})
    dense, linked = (model.summary().smooths[0] for model in models)
    assert linked.statistic * linked.reference_df == pytest.approx(dense.statistic * dense.reference_df, rel=0.02)
    assert linked.p_value == pytest.approx(dense.p_value, abs=0.01)


@pytest.mark.parametrize("change", [{"ranks": [0] * 200}, {"ranks": [1, 0]}, {"entries": [[1.0, 0.0]]}])
def test_a_band_that_does_not_fit_its_levels_is_refused(change):
    stored = gam("y ~ (1 | week)", weeks(200), ar1=0.8, series={"time": "day"}).model_dump(mode="json")
    stored["estimator"]["information"]["band"] |= change
    with pytest.raises(SpecError, match="not a valid model"):
        knotwork.Model.load(stored)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("entry", [0.0, -1.0, 1e308])
def test_a_band_that_is_no_information_gives_no_evidence(entry):
    stored = gam("y ~ (1 | week)", weeks(200), ar1=0.8, series={"time": "day"}).model_dump(mode="json")
    stored["estimator"]["information"]["band"]["entries"] = [[entry, 1.0]] * 200
    assert knotwork.Model.load(stored).summary().smooths[0].p_value == 1


@pytest.mark.parametrize("name", ["reml", "gcv"])
def test_derivatives_in_correlations(name, solver, monkeypatch):
    criteria, reml = [], Criterion.reml
    monkeypatch.setattr(Criterion, "reml", lambda self, at: criteria.append((self, at)) or reml(self, at))
    gam("y ~ s(x, k=5) + (1 + x + z | h) + (1 | idle)", ROWS)
    (criterion, start), step = criteria[0], 1e-4
    function, point = getattr(criterion, name), start + np.random.default_rng(0).normal(0, 0.5, len(start))
    pairs = [(function(point + move), function(point - move)) for move in step * np.eye(len(point))[:-1]]
    _, gradient, hessian = function(point)
    assert_allclose([(up.value - down.value) / (2 * step) for up, down in pairs], gradient[:-1], atol=2e-3)
    assert_allclose([(up.gradient - down.gradient) / (2 * step) for up, down in pairs], hessian[:-1], atol=2e-3)


def test_blocks_are_tested_against_their_plots(solver):
    rng, plots = np.random.default_rng(3), np.arange(24).repeat(3)
    y = rng.normal(rng.normal(0, 1, 12)[plots // 2] + rng.normal(0, 1, 24)[plots])
    summary = gam("y ~ (1 | block/plot)", {"block": plots // 2, "plot": plots % 2, "y": y}).summary()
    assert [own.group for own in summary.variances] == ["block", "block:plot"]
    assert summary.smooths[0].p_value == pytest.approx(
        stats.f_oneway(*y.reshape(12, 2, 3).mean(axis=2)).pvalue, rel=0.02
    )


def plots_in_blocks_that_are_alike(deviation):
    rng, plots = np.random.default_rng(3), np.arange(60).repeat(4)
    effects = rng.normal(0, deviation, (20, 3))
    y = rng.normal((effects - effects.mean(axis=1, keepdims=True)).ravel()[plots])
    return {"block": plots // 3, "plot": plots, "y": y}


@pytest.mark.parametrize("formula", ["y ~ (1 | block/plot)", "y ~ factor(block) + (1 | block/plot)"])
def test_blocks_that_do_not_vary_leave_plots_their_significance(formula, solver):
    plots = gam(formula, plots_in_blocks_that_are_alike(2)).summary().smooths[1]
    assert plots.p_value < 1e-20


def test_the_interval_of_blocks_scales_with_their_plots_however_precise_the_rows(solver):
    summaries = [gam("y ~ (1 | block/plot)", plots_in_blocks_that_are_alike(sd)).summary() for sd in (10, 1000)]
    rough, precise = (blocks.upper / plots.sd for blocks, plots in (own.variances for own in summaries))
    assert precise == pytest.approx(rough, rel=0.01)


def test_correlated_effects_that_do_not_vary_are_seldom_significant(solver):
    rng, rows = np.random.default_rng(0), {"g": np.arange(18).repeat(6), "x": np.tile(np.arange(6), 18)}
    chances = [
        gam("y ~ x + (x | g)", rows | {"y": rng.normal(size=108)}).summary().smooths[0].p_value for _ in range(40)
    ]
    assert stats.kstest(chances, "uniform").pvalue > 0.05


def test_levels_do_not_count_against_the_limit_in_memory_or_streamed():
    rows, spec = many_groups(2500), {"method": "gam", "formula": "y ~ s(x) + (1 + x | g)"}
    model = knotwork.fit(spec, rows, limits=Limits(coefficients=100))
    assert [own.sd for own in model.summary().variances] == pytest.approx([2, 1], rel=0.05)
    again = knotwork.fit(model.spec, streamed(rows, map=through_pickle))
    assert_allclose(again.predict(rows[:50]).prediction, model.predict(rows[:50]).prediction, atol=1e-5)
    [few], [every] = (knotwork.effects(model, options={"term": "re(g)", "at": at}).effects for at in ({"g": [7]}, {}))
    assert len(every.se) == 2500 and every.se[7] == pytest.approx(few.se[0])
    [slopes] = knotwork.effects(model, options={"slope": "x", "at": {"x": [1.01]}}).effects
    ends = model.predict({"g": [7, 7], "x": [1.01, 1.0101]}).prediction
    assert slopes.estimate[7] == pytest.approx(np.diff(ends) / 1e-4, rel=0.01) and slopes.se[7] > 0
    by_gcv = knotwork.fit(spec | {"criterion": "gcv"}, rows, limits=Limits(coefficients=100))
    assert [own.sd for own in by_gcv.summary().variances] == pytest.approx([2, 1], rel=0.1)
    with pytest.raises(LimitError, match="Only the levels of the largest random factor"):
        knotwork.fit(spec | {"formula": "y ~ (1 | g) + (1 | floor(x * 200))"}, rows, limits=Limits(coefficients=100))


@pytest.mark.parametrize("missing", ["drop", "effect"])
@pytest.mark.parametrize("slopes", ["x", "f", "x + factor(10 * (h %% 3)) + side"])
def test_sql_gives_each_group_its_slopes(slopes, missing):
    rows = ROWS.with_columns(side=pl.when(pl.col("z") > 0.5).then(pl.lit("left")).otherwise(pl.lit("right")))
    model = gam(f"y ~ (1 + {slopes} | g)", rows, missing=missing)
    rows = pl.concat([rows[::9], rows[:3].with_columns(g=-pl.col("g") - 1), rows[:3].with_columns(f=pl.lit("new"))])
    scored = duckdb.from_arrow(rows.to_arrow()).select(knotwork.to_sql(model, "duckdb")).fetchall()
    expected = model.predict(rows if missing == "effect" else rows[:-3]).prediction
    assert_allclose(np.ravel(scored)[: len(expected)].astype(float), expected, 1e-10)


def test_sql_holds_only_numbers_for_each_level():
    sql = knotwork.to_sql(gam("y ~ x + (1 + x | g)", many_groups(500)), "duckdb")
    assert sql.count('"x"') < 20 and len(sql) < 100 * 500


@pytest.mark.parametrize(
    "change", [{"head": [0, 0]}, {"levels": [3, 2]}, {"narrow": 1}, {"columns": [5], "values": [1], "pointers": [0, 1]}]
)
def test_an_arrow_that_does_not_fit_its_terms_is_refused(change):
    stored = gam("y ~ x + re(g)", many_groups(200)).model_dump(mode="json")
    stored["estimator"]["information"] |= change
    with pytest.raises(SpecError, match="not a valid model"):
        knotwork.Model.load(stored).predict({"g": [0], "x": [0]}, interval="confidence")


@pytest.mark.parametrize("first", [[1], [0, 1, -(2**63), -1]])
def test_pointers_that_lead_outside_the_coupling_are_refused(first, monkeypatch):
    use("arrow", monkeypatch)
    stored = gam("y ~ x + (1 | g) + (1 | h)", ROWS).model_dump(mode="json")
    stored["estimator"]["information"]["pointers"][: len(first)] = first
    with pytest.raises(SpecError, match="pointers are astray"):
        knotwork.Model.load(stored)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ (0 + f | g)", r"Write \(1 \+ f \| g\)"),
        ("y ~ re(x, z, g)", "several slopes"),
        ("y ~ (factor(h) | g)", "25 correlated"),
    ],
)
def test_refusals_say_what_to_write(formula, message):
    with pytest.raises(SpecError, match=message):
        gam(formula, ROWS)


@pytest.mark.parametrize("deviation", [0.3, 1, 2.5])
@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "gamma"])
def test_a_prediction_interval_for_a_new_group_covers_its_rows(family, deviation):
    def draw(effects):
        if family == "binomial":
            return rng.binomial(100, expit(effects)) / 100
        return respond(rng, family, 6 + effects)

    rng, groups, weight = np.random.default_rng(1), np.arange(200).repeat(5), 100 if family == "binomial" else 1
    effects = deviation * ndtri((np.arange(200) + 0.5) / 200)
    model = gam(
        "y ~ re(g)", {"g": groups, "y": draw(effects[groups]), "w": [weight] * 1000}, family=family, weights="w"
    )
    both, later = (
        model.predict({"g": [0, 1000], "w": [weight] * 2}, interval="prediction"),
        draw(rng.normal(0, deviation, 20_000)),
    )
    assert np.mean(later < both.lower[1]) < 0.04 > np.mean(later > both.upper[1])
    assert np.mean(later <= both.lower[1]) > 0.012 < np.mean(later >= both.upper[1])
    assert both.upper[0] == pytest.approx(model.predict({"g": [0], "w": [weight]}, interval="prediction").upper[0])


def test_a_new_group_keeps_the_spread_of_curves_that_are_straight():
    rng = np.random.default_rng(0)
    groups, x = np.arange(20).repeat(40), rng.random(800)
    y = rng.normal(rng.normal(0, 3, 20)[groups] + rng.normal(0, 1, 20)[groups] * x, 0.1)
    result = gam("y ~ x + s(x, g, bs='fs', k=20)", {"g": groups, "x": x, "y": y}).predict(
        {"g": [99], "x": [0.5]}, interval="prediction"
    )
    assert result.upper - result.lower == pytest.approx(4 * y.std(), rel=0.25)


def test_a_new_group_has_the_spread_of_correlated_slopes():
    model = gam("y ~ x + (1 + x | g)", ROWS)
    (level, slope), [correlation] = (own.sd for own in model.summary().variances), model.summary().correlations
    result = model.predict({"g": [999], "x": [5]}, interval="prediction")
    variance = level**2 + 10 * correlation.estimate * level * slope + 25 * slope**2 + model.metrics.scale + result.se**2
    assert result.upper - result.lower == pytest.approx(2 * 1.96 * np.sqrt(variance), rel=0.01)
