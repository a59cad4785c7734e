"""Rows in order of time: AR(1) errors on request, and by default where the noise shows them."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

import knotwork
from knotwork.design import bands
from knotwork.frames import description
from tests.engine.simulate import in_parts

R = json.loads((Path(__file__).parents[1] / "reference/series.json").read_text())
ROWS = pl.DataFrame(R["rows"], strict=False).sample(fraction=1, shuffle=True, seed=0)
PANEL, TIME = {"time": "t", "group": "g"}, {"time": "t"}
DEFAULTS = [{"method": "gam", "formula": "y ~ s(t)"}, {"method": "smoothing_spline", "y": "y", "x": "t"}]
each_default = pytest.mark.parametrize("spec", DEFAULTS, ids=lambda spec: spec["method"])
T = np.arange(400.0)
WAVE = np.sin(T * np.pi / 200)


def gam(formula, rows, **more):
    return knotwork.fit({"method": "gam", "formula": formula, **more}, rows)


def noise(seed, rho=0.8, count=400):
    return lfilter([1], [1, -rho], np.random.default_rng(seed).normal(0, 0.3, count + 50))[50:]


def codes(result):
    return [warning.code for warning in result.warnings]


@pytest.mark.parametrize("case", ["gaps", "weights", "negative"])
def test_estimates_equal_gls(case):
    rows, more = ROWS.filter(kept=1) if case == "gaps" else ROWS, {"weights": "w"} if case == "weights" else {}
    model = gam(f"{'z' if case == 'negative' else 'y'} ~ x + t", rows, series=PANEL, ar1=True, **more)
    found = {name: [getattr(each, name) for each in model.summary().coefficients] for name in ("estimate", "se")}
    for name, values in (found | {"rho": model.metrics.rho, "scale": model.metrics.scale}).items():
        np.testing.assert_allclose(values, R[case][name], rtol=5e-4, atol=1e-5)
    assert model.spec.ar1 == model.metrics.rho


@pytest.mark.parametrize(("case", "y", "family"), [("smooth", "y", "gaussian"), ("poisson", "count", "poisson")])
def test_a_given_rho_equals_bam(case, y, family):
    model = gam(f"{y} ~ x + s(t, k=10)", ROWS, series=PANEL, ar1=0.5, family=family)
    band = model.predict(ROWS.filter(g=1).sort("t"), interval="confidence", scale="link")
    np.testing.assert_allclose(band.prediction, R[case]["eta"], atol=1e-3)
    np.testing.assert_allclose(band.se, R[case]["se"], rtol=2e-3)


def test_uneven_gaps_and_the_likelihood_equal_dense_algebra(monkeypatch):
    monkeypatch.setattr(bands, "_CHUNK_BANDS", 64)
    t = np.cumsum(np.random.default_rng(0).uniform(2, 7, 150))
    y = t / 100 + noise(0, count=150)
    model = gam("y ~ t", {"t": t, "y": y}, series=TIME, ar1=0.7)
    correlation, x = 0.7 ** (np.abs(t - t[:, None]) / np.diff(t).min()), np.column_stack([np.ones(150), t])
    precision = np.linalg.inv(correlation)
    beta = np.linalg.solve(x.T @ precision @ x, x.T @ precision @ y)
    squares = (y - x @ beta) @ precision @ (y - x @ beta)
    np.testing.assert_allclose([each.estimate for each in model.summary().coefficients], beta)
    expected = -75 * (np.log(2 * np.pi * squares / 150) + 1) - np.linalg.slogdet(correlation)[1] / 2
    assert model.metrics.log_likelihood == pytest.approx(expected)


@pytest.mark.parametrize("shift", [0, -1], ids=["first days", "last days"])
def test_quarters_step_by_the_calendar(shift):
    dates = (np.datetime64("2001-01") + 3 * np.arange(60)).astype("datetime64[D]") + shift
    rows = {"date": dates.astype(str).tolist(), "t": T[:60], "y": noise(1, count=60)}
    by_date, by_number = (gam("y ~ t", rows, series={"time": time}, ar1=True) for time in ("date", "t"))
    assert by_date.metrics == by_number.metrics


@pytest.mark.parametrize(
    ("formula", "more", "words"),
    [
        ("y ~ x", {"ar1": True}, "ar1 needs the order"),
        ("y ~ x", {"series": TIME}, "have the same 't'"),
        ("y ~ x", {"series": {"time": "when"}}, "when"),
        ("y ~ x", {"series": PANEL, "ar1": 1}, "ar1"),
        ("y ~ x", {"series": PANEL, "ar1": True, "penalty": "ridge"}, "cannot go with"),
        ("y ~ x", {"series": {"time": "t", "group": "row"}, "ar1": True}, "one row"),
        ("y ~ s(t, rho=0.3)", {"series": PANEL, "ar1": 0.5}, "Give rho once"),
    ],
)
def test_refusals_name_the_cause(formula, more, words):
    with pytest.raises(knotwork.KnotworkError, match=words):
        gam(formula, ROWS.with_row_index("row"), **more)


def test_a_nested_test_is_the_f_test_of_generalised_least_squares():
    rows = ROWS.filter(g=1).sort("t")
    x, t, y = (rows[name].to_numpy() for name in "xty")
    whiten = np.linalg.inv(np.linalg.cholesky(0.5 ** np.abs(t - t[:, None])))
    designs = np.vander(t, 2), np.column_stack([np.vander(t, 4), x])
    small, large = (np.linalg.lstsq(whiten @ design, whiten @ y)[1][0] for design in designs)
    models = [gam(formula, rows, series=TIME, ar1=0.5) for formula in ("y ~ t", "y ~ poly(t, 3) + x")]
    [test] = knotwork.anova(models).tests
    assert (test.df, test.statistic) == pytest.approx((3, (small - large) / 3 / (large / 35)))
    with pytest.raises(knotwork.SpecError, match="every term of the smaller"):
        knotwork.anova([gam("y ~ log(t)", rows), models[1]])


@each_default
def test_a_default_fit_is_tested_against_a_line(spec):
    def p_value(truth, seed):
        rows = {"t": T, "y": truth + noise(seed)}
        model = knotwork.fit(spec, rows)
        assert model.metrics.rho
        return knotwork.anova([gam("y ~ t", rows), model]).tests[0].p_value

    assert p_value(2 * WAVE, 0) < 0.001 and np.median([p_value(T / 100, seed) for seed in range(7)]) > 0.1


def test_leverages_say_how_a_fit_moves_with_its_row():
    def fitted(rows):
        return gam("y ~ x + poly(t, 2)", rows, series=PANEL, ar1=0.7, weights="w")

    moved = ROWS.with_columns(pl.col("y") + (pl.int_range(len(ROWS)) == 5))
    change = fitted(moved).predict(ROWS).prediction[5] - fitted(ROWS).predict(ROWS).prediction[5]
    leverages = knotwork.diagnostics(fitted(ROWS), ROWS).residuals.leverage
    assert (leverages[5], sum(leverages)) == pytest.approx((change, 4))


@each_default
def test_near_ties_count_as_ties(spec):
    rng, t = np.random.default_rng(0), T[:200].repeat(3)
    y = np.sin(t / 30) + noise(1, count=200).repeat(3) + rng.normal(0, 0.3, 600)
    exact, near = (knotwork.fit(spec, {"t": t + rng.random(600) * jitter, "y": y}).metrics for jitter in (0, 1e-7))
    assert near.edf == pytest.approx(exact.edf, abs=0.5) and near.rho == pytest.approx(exact.rho, abs=0.01)


@each_default
def test_a_heap_at_one_x_does_not_hide_the_correlation(spec):
    y = np.append(WAVE + noise(0), np.random.default_rng(0).normal(0, 0.5, 5000))
    assert knotwork.fit(spec, {"t": np.append(T, np.full(5000, 200)), "y": y}).metrics.rho > 0.7


@pytest.mark.parametrize("curve", [lambda x: np.exp(5 * x), lambda x: abs(x - 0.4)])
def test_a_curve_without_noise_does_not_wander(curve):
    assert not {"wandering", "correlated_noise"} & set(
        codes(gam("y ~ s(t)", {"t": T[:200], "y": curve(T[:200] / 200)}))
    )


def test_ripples_on_few_rows_are_followed():
    truth = np.sin(T[:50])
    model = knotwork.fit(DEFAULTS[1], {"t": T[:50], "y": truth + np.random.default_rng(0).normal(0, 0.3, 50)})
    assert np.mean((model.predict({"t": T[:50]}).prediction - truth) ** 2) < 0.09 and not model.warnings


def test_counts_whose_rate_holds_the_noise_get_a_smooth_curve_and_wide_bands():
    rows = {"t": T, "y": np.random.default_rng(0).poisson(200 * np.exp(WAVE / 2 + noise(0, 0.7) / 2))}
    plain, quasi = (gam("y ~ s(t)", rows, family=family) for family in ("poisson", "quasi_poisson"))
    again = knotwork.fit(plain.spec, rows)
    first, *others = (each.predict(rows, interval="confidence").se for each in (plain, quasi, again))
    assert plain.metrics.edf < 10
    np.testing.assert_allclose(others, [first, first], rtol=0.1)


@pytest.mark.parametrize(
    ("option", "more"), [(", shape='increasing'", {}), ("", {"criterion": "gcv"}), ("", {"quantiles": [0.5]})]
)
def test_shapes_gcv_and_quantiles_are_checked_too(option, more):
    rows = {"t": T, "y": T / 200 + noise(1)}
    found = gam(f"y ~ s(t{option})", rows, **more).metrics
    assert found.rho == pytest.approx(gam("y ~ s(t)", rows).metrics.rho, abs=0.01) and found.edf < 15


@each_default
@pytest.mark.parametrize("kind", ["scattered", "smooth"])
def test_noise_that_is_not_ar1_is_not_a_curve(spec, kind):
    t, rng = np.arange(500.0), np.random.default_rng(1)
    slow = lfilter([1], [1, -0.9] if kind == "scattered" else [1, -1.2, 0.4], rng.normal(0, 0.44, 600))[100:]
    rows = {"t": t, "y": t / 100 + slow + rng.normal(0, kind == "scattered", 500)}
    model = knotwork.fit(spec, rows)
    band = model.predict(rows, interval="confidence")
    assert model.metrics.edf < 8 and codes(model) == ["correlated_noise"]
    assert np.mean((band.lower < t / 100) & (t / 100 < band.upper)) > 0.9
    np.testing.assert_allclose(knotwork.fit(model.spec, rows).predict(rows).prediction, band.prediction, atol=1e-4)


def test_small_counts_with_a_slow_rate_are_not_a_curve():
    y = np.random.default_rng(0).poisson(3 * np.exp(0.6 * noise(1, 0.9, 500)))
    model = gam("y ~ s(t)", {"t": np.arange(500), "y": y}, family="poisson")
    assert model.metrics.edf < 8 and codes(model) == ["correlated_noise"]


def test_fractions_of_a_second_are_whole_steps():
    times = np.datetime64("2020-01-01", "ms") + 100 * np.arange(400)
    timed, counted = (
        gam("y ~ 1", pl.DataFrame({"t": t, "y": noise(0, -0.5)}), series=TIME, ar1=True) for t in (times, T)
    )
    assert timed.metrics.rho == counted.metrics.rho < -0.4


def test_a_shape_that_binds_is_not_noise():
    rows = {"t": T, "y": np.sin(T / 20) + noise(0, 0)}
    assert gam("y ~ s(t, shape='increasing')", rows).metrics.rho is None


def test_a_stream_longer_than_its_sample_is_checked(monkeypatch):
    monkeypatch.setattr(description, "_SAMPLE_ROWS", 600)
    monkeypatch.setattr(description, "LARGEST_SAMPLE", 300)
    t = np.arange(3000.0)
    rows = pl.DataFrame({"t": t, "y": np.sin(t / 400) + noise(0, count=3000)}).sample(fraction=1, shuffle=True, seed=0)
    found = gam("y ~ s(t)", in_parts(rows, 700)).metrics
    assert found.rho == pytest.approx(gam("y ~ s(t)", rows).metrics.rho, abs=0.01) and found.edf < 12
    too_long = knotwork.fit(DEFAULTS[0], in_parts(rows, 700), limits=knotwork.Limits(collected_values=1000))
    assert "fit in memory" in too_long.warnings[0].message


def test_a_series_is_validated_in_blocks():
    spec, rows = {"method": "polynomial", "y": "y", "x": "t"}, {"t": T, "y": WAVE + noise(0)}

    def score(spec, **options):
        return knotwork.cross_validate(spec | {"degree": 3}, rows, **options).best.score

    assert score(spec | {"series": TIME}) == pytest.approx(score(spec, folds={"blocked": "t"}))
    assert score(spec | {"series": TIME}, folds=10) == pytest.approx(score(spec))
    assert knotwork.fit(spec | {"series": TIME}, rows).spec.degree < knotwork.fit(spec, rows).spec.degree


@each_default
def test_correlated_noise_is_not_a_curve(spec):
    errors, covered = [], []
    for seed in range(5):
        kept = np.random.default_rng(seed).permutation(400)[:360]
        rows = {"t": T[kept], "y": (WAVE + noise(seed))[kept]}
        model = knotwork.fit(spec, rows)
        band = model.predict({"t": T}, interval="confidence")
        errors.append((band.prediction - WAVE) ** 2)
        covered.append(np.abs(band.prediction - WAVE) < band.upper - band.prediction)
        assert codes(model) == ["correlated_noise"]
        assert 0.6 < model.metrics.rho < 0.9
    assert np.mean(errors) < 0.05
    assert np.mean(covered) > 0.85
    np.testing.assert_allclose(
        knotwork.fit(model.spec, rows).predict({"t": T}, interval="confidence").upper, band.upper
    )
    assert not {"basis_too_small", "autocorrelated"} & set(codes(knotwork.diagnostics(model, rows)))


@each_default
@pytest.mark.parametrize("scatter", [0, 0.1])
def test_rows_at_one_time_are_pooled(spec, scatter):
    y = np.repeat(WAVE + noise(2), 3) + np.random.default_rng(0).normal(0, scatter, 1200)
    pooled, means = (
        knotwork.fit(spec, rows).predict({"t": T}, interval="confidence")
        for rows in ({"t": np.repeat(T, 3), "y": y}, {"t": T, "y": y.reshape(-1, 3).mean(axis=1)})
    )
    np.testing.assert_allclose(pooled.prediction, means.prediction, atol=0.03)
    np.testing.assert_allclose(pooled.se, means.se, rtol=0.1)


def test_times_may_be_irregular():
    for seed in range(4):
        t = np.sort(np.random.default_rng(seed).choice(6000, 300, replace=False))
        model = gam("y ~ s(t)", {"t": t, "y": noise(seed, 0.99, 6000)[t]})
        assert model.metrics.edf < 8
        assert 0.98 < model.metrics.rho < 0.995


@each_default
def test_seasons_are_found_in_correlated_noise(spec):
    truth = 2 * np.sin(T * np.pi / 20)
    model = knotwork.fit(spec, {"t": T, "y": truth + noise(0, 0.5)})
    assert np.std(model.predict({"t": T}).prediction - truth) < 0.25


@pytest.mark.parametrize("shape", ["spike", "ripples"])
def test_sharp_curves_in_few_rows_are_not_called_noise(shape):
    x = np.linspace(0, 1, 150)
    truth = 4 * np.exp(-(((x - 0.6) / 0.02) ** 2)) if shape == "spike" else np.sin(24 * np.pi * x)
    model = gam("y ~ s(x)", {"x": x, "y": truth + noise(0, 0, 150)})
    assert np.std(model.predict({"x": x}).prediction - truth) < 0.22


@each_default
@pytest.mark.parametrize(("shape", "count", "sd"), [("jump", 200, 0.05), ("jump", 1000, 0.05), ("chirp", 200, 0.4)])
def test_a_misfit_in_one_stretch_is_not_called_noise(spec, shape, count, sd):
    t = np.linspace(0, 1, count)
    truth = 2.0 * (t > 0.5) if shape == "jump" else 4 * np.sqrt(t * (1 - t)) * np.sin(2.1 * np.pi / (t + 0.05))
    model = knotwork.fit(spec, {"t": t, "y": truth + np.random.default_rng(count).normal(0, sd, count)})
    assert not {"correlated_noise", "wandering"} & set(codes(model))
    assert model.metrics.edf > 20


def test_leaving_one_out_agrees_with_refits_where_correlation_is_found():
    rows = pl.DataFrame({"t": T[:80], "y": noise(1, 0.6, 80)})
    assert knotwork.fit(DEFAULTS[0], rows).metrics.rho
    refits = [knotwork.fit(DEFAULTS[0], rows.filter(pl.col("t") != t)).predict({"t": [t]}) for t in rows["t"]]
    errors = rows["y"].to_numpy() - [each.prediction[0] for each in refits]
    [result] = knotwork.cross_validate(DEFAULTS[0], rows, folds="loo").results
    assert result.score == pytest.approx(np.mean(errors**2))


@each_default
def test_a_random_walk_is_followed(spec):
    model = knotwork.fit(spec, {"t": T, "y": noise(0, 1)})
    assert model.metrics.r2 > 0.95
    assert "wandering" in codes(model)


def test_ar1_false_and_a_given_k_keep_errors_independent():
    rows = {"t": T, "y": WAVE + noise(0)}
    assert gam("y ~ s(t)", rows, ar1=False).metrics.edf > 30
    assert gam("y ~ s(t, k=10)", rows).metrics.rho is None
    assert 0.7 < gam("y ~ s(t)", rows, series=TIME).spec.ar1 < 0.9


@pytest.mark.parametrize(
    "spec", [{"method": "linear"}, {"method": "loess", "span": 0.5}, {"method": "tree", "cp": 0.1}], ids=str
)
def test_every_method_warns_of_correlated_residuals(spec):
    spec, rows = spec | {"y": "y", "x": "t"}, pl.DataFrame({"t": T, "y": noise(0)})
    shuffled = rows.sample(fraction=1, shuffle=True, seed=0)
    assert (
        codes(knotwork.fit(spec, rows)) == codes(knotwork.fit(spec | {"series": TIME}, shuffled)) == ["autocorrelated"]
    )
    assert codes(knotwork.fit(spec, shuffled)) == []


def test_bands_of_quantiles_allow_for_correlated_noise():
    t, inside = np.arange(600.0), []
    for seed in range(30):
        noise = lfilter([0.6], [1, -0.8], np.random.default_rng(seed).normal(size=700))[100:]
        model = knotwork.fit("y ~ s(t)", {"t": t, "y": np.sin(t / 200) + noise}, quantiles=[0.5])
        found = model.predict({"t": t}, interval="confidence")
        inside.append(np.abs(found.quantiles["0.5"] - np.sin(t / 200)) < 1.96 * found.quantiles_se["0.5"])
    assert np.mean(inside) > 0.85


def test_all_the_rows_clear_what_only_the_middle_ones_suggest(monkeypatch):
    monkeypatch.delattr("knotwork.methods.additive.error_structure.weigh")
    x, errors = np.linspace(0, 1, 30_000), np.random.default_rng(0).normal(size=30_000)
    errors[14_000:16_000] += 0.2 * errors[13_999:15_999]
    assert gam("y ~ s(x)", {"x": x, "y": x + errors}).metrics.rho is None
