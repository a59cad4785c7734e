import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

import knotwork
from knotwork.design.passes import FrameRows
from knotwork.families import DISTRIBUTIONS
from knotwork.families.jets import Jet
from tests.engine.simulate import gam, in_parts, respond

R = json.loads((Path(__file__).parents[1] / "reference/distributions.json").read_text())
ROWS = pl.DataFrame(R["rows"], strict=False)
FIRST = ROWS[:20]
CASES = {
    "gaussian": ("normal", {"sigma": "~ z"}),
    "gamma": ("amount", {"sigma": "~ z"}),
    "student_t": ("heavy", {"sigma": "~ z"}),
    "box_cox_normal": ("amount", {"sigma": "~ z", "nu": "~ x"}),
    "box_cox_t": ("amount", {"sigma": "~ z", "nu": "~ x"}),
    "beta": ("share", None),
    "poisson": ("count", {"zero": "~ z"}),
    "negative_binomial": ("count", {"zero": "~ z"}),
    "multinomial": ("class", None),
    "ordinal": ("grade", None),
}
every_family = pytest.mark.parametrize("name", DISTRIBUTIONS)


def fitted(name, terms="s(x, k=8)", rows=ROWS, **fields):
    return gam(f"{CASES[name][0]} ~ {terms}", rows, family=name, parameters=CASES[name][1], **fields)


def numbers(model, rows=FIRST):
    result = model.predict(rows)
    return np.array(list((result.probabilities or result.parameters).values()))


def given_smoothness(model):
    """With the standard errors that mgcv gives, which take the smoothing parameters as known."""
    stored = model.model_dump()
    for fit in stored["estimator"]["fits"]:
        fit["unconditional"] = None
    return type(model).load(stored)


def drawn(name, link=None, rows=30):
    """A family, responses, and linear predictors that could have given them."""
    rng, kind = np.random.default_rng(0), DISTRIBUTIONS[name]
    family = kind(link, levels=tuple("abcd"[: 3 + (name == "ordinal")]) if kind.has_classes else ())
    etas = rng.uniform(-1, 0, (len(family.parameters), rows)) + np.arange(len(family.parameters))[:, None] ** 2 / 3
    etas[0] = rng.uniform(0.5, 1, rows)
    if name in ("ordinal", "beta"):
        etas[1:] += 2
    if name.startswith("box_cox"):
        etas[2, :3] = 0, 1e-4, -0.01
    return family, respond(rng, name, etas[0] / 2), etas


@pytest.mark.parametrize(("name", "link"), [(name, link) for name, f in DISTRIBUTIONS.items() for link in f.links])
def test_derivatives_of_the_log_density(name, link):
    family, y, etas = drawn(name, link)
    here = family.log_density(y, Jet.variables(etas))
    for k, step in enumerate(1e-5 * np.eye(len(etas))[:, :, None]):
        above, below = (family.log_density(y, Jet.variables(etas + sign * step)) for sign in (1, -1))
        assert_allclose((above.value - below.value) / 2e-5, here.slopes[k], 1e-5, 1e-6)
        for j in range(k + 1):
            assert_allclose((above.slopes[j] - below.slopes[j]) / 2e-5, here.bends.get((j, k), 0), 1e-5, 1e-6)


def test_the_slopes_of_a_multinomial_trace_are_those_of_its_information():
    family, y, etas = drawn("multinomial")
    forms = {pair: np.cos(np.arange(len(y)) + sum(pair)) for pair in [(0, 0), (0, 1), (1, 1)]}

    def trace(etas):
        return -sum(forms[pair] * bend for pair, bend in family.log_density(y, Jet.variables(etas)).bends.items())

    differences = [(trace(etas + step) - trace(etas - step)) / 2e-5 for step in 1e-5 * np.eye(2)[:, :, None]]
    assert_allclose(family.trace_slopes(etas, forms), differences, atol=1e-8)


@every_family
def test_density_tails_and_quantiles_agree(name):
    family, _, etas = drawn(name, rows=6)
    low, high = family.quantile_at(0.1, etas), family.quantile_at(0.8, etas)
    below, above = family.tails(low, etas)[0], family.tails(high, etas)[1]
    for row in range(6):
        is_smooth = family.outcome == "continuous"
        y = np.linspace(low[row], high[row], 2001) if is_smooth else np.arange(low[row], high[row] + 1)
        density = np.exp(family.log_likelihoods(y, np.ones(len(y)), etas[:, row, None]))
        between = integrate.simpson(density, x=y) if is_smooth else density.sum()
        assert between == pytest.approx(1 - below[row] - above[row], abs=1e-5)
    assert (below < 0.1 + 1e-9).all()
    assert (above < 0.2 + 1e-9).all()
    assert (1 - family.tails(low, etas)[1] > 0.1 - 1e-9).all()


@pytest.mark.parametrize("name", ["gamma", "student_t", "box_cox_normal", "box_cox_t"])
def test_as_gamlss(name):
    model, r = fitted(name, "ns(x, 3)"), R[name]
    result = model.predict(FIRST, quantiles=[0.98], z_scores=True)
    # gamlss stops a little short, where its scores for the cut-off tail are approximate.
    assert r["deviance"][0] - 0.01 < model.metrics.deviance < r["deviance"][0] + 1e-5
    assert_allclose([result.prediction, result.parameters["sigma"]], [r["mu"], r["sigma"]], 3e-3, 1e-4)
    assert_allclose(result.quantiles["0.98"], r["tail"], 5e-3)
    assert_allclose(result.z_score, r["z"], atol=3e-3)


@pytest.mark.parametrize("name", ["poisson", "negative_binomial", "multinomial", "ordinal"])
def test_coefficients_as_pscl_nnet_and_polr(name):
    model = fitted(name, "ns(x, 3)" + " + z" * DISTRIBUTIONS[name].has_classes, weights="w")
    coefficients, r = model.summary().coefficients, R[name]
    assert model.metrics.deviance == pytest.approx(r["deviance"][0], 1e-8)
    assert_allclose([each.estimate for each in coefficients], r["estimate"], atol=1e-4)
    assert_allclose([each.se for each in coefficients], r["se"], 1e-3)


@pytest.mark.parametrize(
    ("case", "response", "fields", "in_errors"),
    [
        ("gaulss", "normal", {"parameters": {"sigma": "~ s(z, k=10)"}}, 0.01),
        ("multinom", "class", {"family": "multinomial"}, 0.02),
        ("scat", "heavy", {"family": "student_t"}, 0.1),
        ("betar", "share", {"family": "beta"}, 0.1),
    ],
)
def test_smooths_as_mgcv(case, response, fields, in_errors):
    model, r = gam(f"{response} ~ z + s(x, k=10)", ROWS, **fields), R[case]
    names = model.estimator.parameter_names[: len(r["eta"]) // 20]
    results = [
        given_smoothness(model).predict(FIRST, parameter=name, scale="link", interval="confidence") for name in names
    ]
    assert_allclose((np.concatenate([each.prediction for each in results]) - r["eta"]) / r["se"], 0, atol=in_errors)
    assert_allclose(np.concatenate([each.se for each in results]), r["se"], in_errors / 2)
    assert model.metrics.edf == pytest.approx(r["edf"][0], abs=2 * in_errors)


@pytest.mark.parametrize("bend", [0, 3])
def test_the_band_of_a_spread_averages_over_its_smoothness(bend):
    """Against one dense solve for each λ. With no bend REML gives a line, and the band gains most."""
    rng = np.random.default_rng(4)
    x = rng.random(400)
    rows = {"x": x, "y": rng.normal(x, np.exp(x + bend * (x - 0.5) ** 2))}
    model = gam("y ~ x", rows, parameters={"sigma": "~ s(x, k=6)"})
    fit = model.estimator.of_parameter("sigma")
    assert (fit.smooth_edfs[0] < 1.01) == (bend == 0)
    given, penalty = fit.information.covariance(), fit.design.penalties.matrix(fit.penalty).block(np.arange(6))
    precision, logs, errors = np.linalg.inv(given), [], []
    for log_factor in np.arange(-30, 15, 0.2):
        covariance = np.linalg.inv(precision + np.expm1(log_factor) * penalty)
        move = -np.expm1(log_factor) * covariance @ penalty @ fit.coefficients
        log_reml = (fit.coefficients @ precision @ move + np.linalg.slogdet(covariance)[1] + 4 * log_factor) / 2
        logs.append(log_reml - log_factor / 4)
        errors.append(covariance + np.outer(move, move))
    expected = np.average(errors, axis=0, weights=np.exp(logs - np.max(logs)))
    grid = np.linspace(x.min(), x.max(), 9)
    columns = np.array(fit.design.basis.evaluate([grid] * 2, 9, list(map(fit.design.banded, np.eye(6))))[0])
    wide, narrow = (
        each.predict({"x": grid}, parameter="sigma", scale="link", interval="confidence").se
        for each in (type(model).load(model.model_dump()), given_smoothness(model))
    )
    assert_allclose(wide, np.sqrt((columns * (expected @ columns)).sum(axis=0)), 0.03)
    assert (wide >= narrow).all()
    assert np.mean(wide / narrow) > (1.02 if bend else 1.1)


@every_family
def test_order_parts_storage_and_the_returned_spec_change_nothing(name):
    model = fitted(name, "s(x)")
    assert not model.warnings
    others = (
        fitted(name, "s(x)", ROWS.sample(fraction=1, shuffle=True, seed=1)),
        fitted(name, "s(x)", in_parts(ROWS, 160)),
        knotwork.fit(model.spec, ROWS),
        knotwork.Model.load(json.loads(model.model_dump_json())),
    )
    for other in others:
        assert_allclose(numbers(other), numbers(model), 1e-3)


@every_family
def test_weights(name):
    model = fitted(name, "ns(x, 3)", ROWS.with_columns(w=pl.col("w") - 1), weights="w")
    if DISTRIBUTIONS[name].weights_are_precisions:
        scaled = fitted(
            name, "ns(x, 3)", ROWS.filter(pl.col("w") > 1).with_columns(w=1e6 * (pl.col("w") - 1)), weights="w"
        )
        assert_allclose(numbers(scaled), numbers(model) * [[1], [1000]], 1e-5)
    else:
        repeated = ROWS[np.repeat(np.arange(len(ROWS)), ROWS["w"].cast(int) - 1)]
        assert_allclose(
            numbers(fitted(name, "poly(x, 3)", repeated)),
            numbers(fitted(name, "poly(x, 3)", ROWS.with_columns(w=pl.col("w") - 1), weights="w")),
            1e-5,
        )


@pytest.mark.parametrize("name", ["gaussian", "gamma", "student_t", "box_cox_normal", "box_cox_t"])
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_change_nothing(name, unit):
    rescaled = ROWS.with_columns(pl.col(CASES[name][0], "x", "z") * unit)
    model, other = fitted(name), fitted(name, rows=rescaled)
    before, after = model.predict(FIRST, z_scores=True), other.predict(rescaled[:20], z_scores=True)
    assert_allclose([after.prediction / unit, after.z_score], [before.prediction, before.z_score], atol=1e-4)


@pytest.mark.parametrize("name", ["gaussian", "gamma", "student_t", "beta", "poisson"])
def test_expected_information(name):
    family, _, etas = drawn(name)
    y = family.quantile_at((np.arange(4000) + 0.5) / 4000, np.repeat(etas[:, :1], 4000, axis=1))
    bends = family.log_density(y, Jet.variables(etas[:, :1])).bends
    for pair, expected in family.information(etas[:, :1]).items():
        assert_allclose(expected, -np.mean(bends[pair]), 0.02)


def test_a_large_stream_starts_from_a_sample_and_its_passes_can_travel(monkeypatch):
    rng, total = np.random.default_rng(2), FrameRows.total
    monkeypatch.setattr(
        FrameRows, "total", lambda rows, basis, task: total(rows, *pickle.loads(pickle.dumps((basis, task))))
    )
    group = rng.integers(0, 3, 40_000)
    rows = pl.DataFrame({"g": group, "y": rng.normal(group, 1 + group)})
    model = gam("y ~ factor(g)", in_parts(rows, 15_000), parameters={"sigma": "~ factor(g)"})
    expected = rows.group_by("g").agg(mean=pl.mean("y"), sd=pl.std("y", ddof=0)).sort("g")
    assert_allclose(numbers(model, expected), [expected["mean"], expected["sd"]], 1e-7)
    assert model.metrics.null_deviance == pytest.approx(
        len(rows) * np.log(2 * np.pi * np.e * rows["y"].var(ddof=0)), 1e-7
    )
