"""Cox regression, against R's `coxph`, mgcv's `cox.ph`, and sums over every pair of rows."""

import json
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import knotwork
from knotwork import DataError, Model, SpecError
from knotwork.hosting import model_chart
from knotwork.methods.cox import concordance, fitting
from knotwork.objectives import cox
from knotwork.objectives.risk_sets import RiskSets
from knotwork.tables.table import Table
from tests.engine.simulate import gam
from tests.engine.test_streaming import streamed, through_pickle

R = json.loads((Path(__file__).parents[1] / "reference/survival.json").read_text())
ROWS = pl.DataFrame(R["rows"], strict=False)
NEW, TIMES = {"x": [0.2, 0.7], "z": [1, -1], "g": [1, 3]}, [1, 4.5, 9]
FULL = "Surv(start, time, event) ~ ns(x, 3) + z + strata(g)"
CASES = {
    "plain": ("Surv(time, event) ~ ns(x, 3) + z + factor(g)", {}),
    "strata": ("Surv(time, event) ~ ns(x, 3) + z + strata(g)", {}),
    "entry": ("Surv(start, time, event) ~ ns(x, 3) + z", {}),
    "weights": (FULL, {"weights": "w"}),
}


def spec(formula, **more):
    return {"method": "gam", "formula": formula, **more}


def fit(formula, rows=ROWS, **more):
    return gam(formula, rows, **more)


def column(model, name):
    return [getattr(each, name) for each in model.summary().coefficients]


def curves(model, times=TIMES):
    found = model.predict(NEW, times=times, interval="confidence")
    names = "survival", "survival_lower", "survival_upper"
    return {name: np.transpose(list(getattr(found, name).values())).ravel() for name in names}


def assert_same(first, second, rtol=1e-7, times=TIMES):
    for name in ("estimate", "se"):
        assert_allclose(column(first, name), column(second, name), rtol)
    assert_allclose(first.predict(NEW).prediction, second.predict(NEW).prediction, rtol)
    assert_allclose(list(curves(first).values()), list(curves(second, times).values()), rtol)


def codes(result):
    return [warning.code for warning in result.warnings]


def simulate(count, log_hazard=lambda x, z: x + z / 2, shape=1):
    rng = np.random.default_rng(count)
    x, z = rng.random(count), rng.normal(size=count)
    time = 10 * (rng.exponential(size=count) / np.exp(log_hazard(x, z))) ** np.where(z > 0, shape, 1)
    others = {"g": rng.integers(1, 4, count), "id": rng.integers(50, size=count), "event": rng.random(count) < 0.8}
    return pl.DataFrame({"x": x, "z": z, "time": time, "start": time * rng.random(count) ** 3, **others})


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize("case", CASES)
def test_equals_coxph(case, ties):
    (formula, more), expected = CASES[case], R[ties][case]
    model = fit(formula, ties=ties, **more)
    metrics, checks = model.metrics, knotwork.diagnostics(model, ROWS).proportional_hazards
    found = curves(model) | {
        "estimate": column(model, "estimate"),
        "se": column(model, "se"),
        "robust": column(fit(formula, ties=ties, cluster="id", **more), "se"),
        "log_likelihood": metrics.log_likelihood - np.array([metrics.null_deviance - metrics.deviance, 0]) / 2,
        "concordance": [metrics.concordance],
        "zph": [check.statistic for check in checks],
    }
    for name, values in expected.items():
        assert_allclose(found[name], values, 1e-6, err_msg=name)


@pytest.mark.parametrize(("case", "terms"), [("offset", "x + offset(z / 2 + 900)"), ("product", "z * strata(g)")])
def test_offsets_and_products_with_strata_equal_coxph(case, terms):
    assert_allclose(column(fit(f"Surv(time, event) ~ {terms}"), "estimate"), R[case]["estimate"], 1e-6)


@pytest.mark.parametrize(("case", "term"), [("smooth", "s(x, k=8)"), ("random", "(1 | id)")])
def test_smoothness_equals_mgcv(case, term):
    model, expected = fit(f"Surv(time, event) ~ z + {term}", ties="breslow"), R[case]
    assert_allclose(model.metrics.edf, expected["edf"], atol=0.02)
    assert_allclose(column(model, "estimate") + column(model, "se"), expected["z"], 1e-3)
    assert_allclose(model.predict(ROWS[:20], scale="link").prediction, expected["eta"], atol=2e-3)


def test_the_returned_spec_fits_the_same():
    model = fit("Surv(time, event) ~ s(x) + z")
    assert (model.spec.family, model.spec.ties, model.metrics.events) == ("cox", "efron", ROWS["event"].sum())
    assert_same(knotwork.fit(model.spec, ROWS), model)


def test_a_basis_grows_to_follow_a_ripple():
    model = fit("Surv(time, event) ~ s(x)", simulate(3000, lambda x, z: np.sin(50 * x)))
    x = np.linspace(0.05, 0.95, 50)
    assert np.std(model.predict({"x": x}, scale="link").prediction - np.sin(50 * x)) < 0.2


@pytest.mark.parametrize("response", ["Surv(time, event) ~", "Surv(start, time, event) ~ strata(g) +"])
def test_a_smooth_has_the_df_that_it_was_given(response):
    assert fit(f"{response} s(x, df=4)").metrics.edf == pytest.approx(4)


@pytest.mark.parametrize("group", ["I(g > 1)", "I(1 * (g > 1))"])
def test_a_stratum_has_no_main_effect_beside_its_interaction(group):
    found, plain = (fit(f"Surv(time, event) ~ x {terms} + strata(g)") for terms in (f"* {group}", "+ I(x * (g > 1))"))
    for name in ("estimate", "se"):
        first, absorbed, product = column(found, name)
        assert absorbed is None
        assert_allclose([first, product], column(plain, name))


def test_weights_count_rows():
    rows = ROWS.with_columns(w=(4 * pl.col("w") - 2).cast(int))  # some are zero
    repeated, formula = rows[np.repeat(np.arange(len(rows)), rows["w"])], "Surv(start, time, event) ~ x + z + strata(g)"
    assert_same(fit(formula, rows, weights="w", ties="breslow"), fit(formula, repeated, ties="breslow"))


def test_order_units_and_rounding_do_not_matter():
    rows = ROWS.reverse().with_columns(pl.col("start", "time") / 7 + pl.col("z") - pl.col("z"))
    assert_same(fit(FULL), fit(FULL, rows), times=[time / 7 for time in TIMES])


@pytest.mark.parametrize("event", ["event + 1", "event == 1", 'event = label == "dead"'])
def test_events_are_coded_as_in_r(event):
    rows = ROWS.with_columns(label=np.where(ROWS["event"], "dead", "alive"))
    assert_same(fit(f"Surv(time, {event}) ~ z", rows), fit("Surv(time, event) ~ z"))


def test_a_stream_gives_the_same():
    formula, more = FULL.replace("ns(x, 3)", "s(x)"), {"weights": "w", "cluster": "id"}
    rows = ROWS.sort("event", "g")  # the first part has no event, and lacks a stratum
    whole, parts = fit(formula, rows, **more), fit(formula, streamed(rows, map=through_pickle), **more)
    assert_same(whole, parts)
    assert parts.metrics.concordance == pytest.approx(whole.metrics.concordance)


def test_the_shortcuts_of_large_tables_change_little(monkeypatch):
    rows = simulate(8000)
    exact = fit(FULL, rows, cluster="id")
    monkeypatch.setattr(cox, "_MEANS", 20_000)
    monkeypatch.setattr(fitting, "_WORTH_A_WARM_START", (0, 0))
    monkeypatch.setattr(concordance, "_MOST_EXACT", 0)
    monkeypatch.setattr(concordance, "_RANKS", 1000)
    quick = fit(FULL, rows, cluster="id")
    assert len(quick.estimator.baseline.spans) < len(exact.estimator.baseline.spans) / 2
    assert_allclose(column(quick, "estimate"), column(exact, "estimate"), 1e-6)
    assert_allclose(column(quick, "se"), column(exact, "se"), 1e-3)
    assert_allclose(list(curves(quick).values()), list(curves(exact).values()), atol=2e-3)
    assert quick.metrics.concordance == pytest.approx(exact.metrics.concordance, abs=1e-4)


def test_the_error_of_a_relative_hazard_is_that_of_a_contrast_with_the_mean():
    model = fit("Surv(time, event) ~ x + z")
    contrasts = np.transpose([np.subtract(NEW[name], ROWS[name].mean()) for name in ("x", "z")])
    found, covariance = model.predict(NEW, scale="link", interval="confidence"), knotwork.covariance(model).matrix
    assert_allclose(found.prediction, contrasts @ column(model, "estimate"))
    assert_allclose(found.se**2, (contrasts @ covariance * contrasts).sum(axis=1))


def test_hazard_ratios_come_through_against():
    model = fit("Surv(time, event) ~ x + z")
    [effect] = knotwork.effects(model, at={"z": [1.5]}, against={"z": 0.5}, ratio=True).effects
    own = model.summary().coefficients[1]
    assert_allclose(effect.estimate + effect.lower, [own.ratio, own.ratio_lower])


@pytest.mark.parametrize("formula", [FULL, "Surv(time, event) ~ z * strata(g)"])
def test_strata_have_no_hazard_ratio(formula):
    with pytest.raises(SpecError, match="baselines of their own"):
        knotwork.effects(fit(formula), at={"g": [2]}, against={"g": 1}, ratio=True)


def test_cross_validation_scores_the_partial_likelihood_of_the_held_out_rows():
    rows, given, loss = ROWS.with_columns(fold=pl.col("id") % 2), spec(FULL, ties="breslow", weights="w"), 0
    for fold in (0, 1):
        held = rows.filter(fold=fold)
        risk = knotwork.fit(given, rows.filter(fold=1 - fold)).predict(held).prediction
        start, time, event, g, w = (held[name].to_numpy() for name in ("start", "time", "event", "g", "w"))
        at_risk = (start < time[:, None]) & (time[:, None] <= time) & (g[:, None] == g)
        loss -= 2 * (w * event) @ np.log(risk * (at_risk @ w) / (at_risk @ (w * risk)))
    study = knotwork.cross_validate(given, rows, folds={"column": "fold"})
    assert study.measure == "partial_likelihood"
    assert study.results[0].score == pytest.approx(loss / rows["w"].sum())


def test_an_evaluation_on_the_training_rows_is_calibrated():
    model = fit(FULL, ties="breslow")
    found = knotwork.evaluate(model, ROWS)
    assert found.concordance == pytest.approx(model.metrics.concordance)
    assert_allclose([found.overall.ratio, found.calibration_slope], 1, 1e-5)


@pytest.mark.parametrize(("shape", "advice"), [(1, []), (2, ["not_proportional"])])
def test_diagnostics_speak_only_of_hazards_that_are_not_proportional(shape, advice):
    rows = simulate(1500, shape=shape).sort("time")
    found = knotwork.diagnostics(fit("Surv(time, event) ~ s(x) + z", rows), rows)
    assert codes(found)[:1] == advice
    assert np.std(found.residuals.residual) == pytest.approx(1, abs=0.05)


def test_a_model_is_stored_exported_and_written_as_sql():
    model = fit(FULL, cluster="id")
    assert_same(Model.load(json.loads(model.model_dump_json())), model, 1e-12)
    pooled = model.without_rows()
    assert len(pooled.estimator.baseline.spans) < len(model.estimator.baseline.spans) / 3
    assert_allclose(curves(pooled, [1000])["survival"], curves(model, [1000])["survival"])
    rows = ROWS.to_arrow()  # noqa: F841 (DuckDB finds it by name)
    found = duckdb.sql(f"SELECT {knotwork.to_sql(model, 'duckdb')} FROM rows").fetchall()
    assert_allclose(np.ravel(found), model.predict(ROWS).prediction)


def test_an_import_with_a_short_baseline_is_refused():
    stored = fit(FULL).model_dump(mode="json")
    stored["estimator"]["baseline"]["hazards"].pop()
    with pytest.raises(SpecError, match="a row for each period"):
        Model.load(stored)


def test_the_plots_draw_the_predicted_and_the_observed_curves():
    model, rows = fit("Surv(time, event) ~ 1"), lambda: Table.of(ROWS)
    [drawn] = model_chart(model, "survival", rows)["concat"]
    times, shares = zip(*((each["x"], each["y"]) for each in drawn["layer"][1]["data"]["values"]), strict=True)
    assert_allclose(shares, np.ravel(list(model.predict({"x": [0]}, times=times).survival.values())))
    [drawn] = model_chart(model, "fit", rows)["concat"]
    first = next(each["y"] for each in drawn["layer"][0]["data"]["values"] if each["x"] >= 1)
    assert first == pytest.approx(1 - len(ROWS.filter(time=1, event=1)) / len(ROWS))
    assert len(model_chart(fit(FULL), "survival", rows)["concat"]) == 3


def test_risks_that_overflow_among_many_event_times_each_keep_a_period():
    risks, events = np.full((50, 2), np.inf), np.ones((50, 2))
    sets = RiskSets.of(risks, events, np.arange(50) == 0, True, 10)
    assert sets.cells[:, 2].tolist() == list(range(len(sets.is_first)))


def test_warnings():
    assert codes(fit("Surv(time, event) ~ z + g + strata(g)")) == ["aliased"]
    assert codes(fit("Surv(time, event * (g > 1)) ~ z + I(g == 1)")) == ["separation"]
    shares = ROWS.with_columns(w=pl.col("x") + 1)
    assert codes(fit(FULL, shares, weights="w")) == ["fractional_weights"]
    assert codes(fit(FULL, shares, weights="w", cluster="id")) == codes(fit(FULL, weights="g")) == []
    found = fit(FULL).predict(NEW, times=[0, 1e4], interval="confidence")
    assert (codes(found), found.survival_lower["0"].tolist()) == (["beyond_follow_up"], [1, 1])


@pytest.mark.parametrize(
    ("formula", "error", "words"),
    [
        ("Surv(time) ~ z", SpecError, "Write Surv"),
        ('Surv(start, time, type="interval2") ~ z', SpecError, "Only censoring on the right"),
        ("Surv(time, event) ~ z + strata(g) + strata(id)", SpecError, "in one strata"),
        ("time ~ z + strata(g)", SpecError, "is for a response Surv"),
        ("Surv(exp(8 * x), event) ~ I(exp(8 * x))", DataError, "gives the time away"),
        ("Surv(time, 0 * event) ~ z", DataError, "marks no event"),
        ("Surv(time, g - 1) ~ z", DataError, "Say which is the event"),
        ("Surv(time, start, event) ~ z", DataError, "In row 1, start is not after time"),
    ],
)
def test_mistakes_are_named(formula, error, words):
    with pytest.raises(error, match=words):
        fit(formula)


@pytest.mark.parametrize("options", [{"interval": "prediction"}, {"quantiles": [0.5]}, {"z_scores": True}])
def test_a_cox_model_has_no_distribution(options):
    with pytest.raises(SpecError, match="Ask for times"):
        fit(FULL).predict(ROWS, **options)
