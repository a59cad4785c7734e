"""Cluster-robust standard errors, against R's `sandwich::vcovCL` and dense algebra."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import knotwork
from knotwork import DataError, Model, SpecError
from knotwork.design import arrow
from knotwork.methods.additive import sandwich
from tests.engine.test_streaming import streamed, through_pickle

R = json.loads((Path(__file__).parents[1] / "reference/clusters.json").read_text())
ROWS = pl.DataFrame(R["rows"], strict=False)
RESPONSES = {"gaussian": "y", "binomial": "hit", "poisson": "count", "quasi_poisson": "count", "gamma": "cost"}


def fit(formula, rows=ROWS, cluster="id", **more):
    return knotwork.fit({"method": "gam", "formula": formula, "cluster": cluster, **more}, rows)


def band(model, rows=ROWS):
    return model.predict(rows, interval="confidence", scale="link").se


@pytest.mark.parametrize("family", RESPONSES)
def test_errors_bands_and_tests_equal_vcovcl(family):
    link = "probit" if family == "binomial" else None
    model, expected = fit(f"{RESPONSES[family]} ~ ns(x, 3) + z", family=family, link=link, weights="w"), R[family]
    summary = model.summary()
    assert_allclose([each.se for each in summary.coefficients], expected["se"], 1e-5)
    assert_allclose(band(model, ROWS[:5]), expected["band"], 1e-5)
    assert_allclose(summary.terms[0].statistic * (3 if model.estimator.residual_df else 1), expected["wald"], 1e-5)
    assert (model.metrics.clusters, model.warnings) == (35, ())


@pytest.mark.parametrize(
    ("case", "response", "more"),
    [
        ("ordinal", "pmin(count, 3)", {"family": "ordinal"}),
        ("zero_inflated", "I(hit * count)", {"family": "poisson", "parameters": {"zero": "~ z"}}),
    ],
)
def test_models_of_several_parameters_equal_vcovcl(case, response, more):
    model = fit(f"{response} ~ x + z", **more)
    assert_allclose([each.se for each in model.summary().coefficients], R[case]["se"], 1e-3)


def test_a_smooth_allows_for_its_bias_and_for_leverage():
    model = fit("y ~ s(x, k=8) + z")
    estimator, n, scale = model.estimator, len(ROWS), model.metrics.scale
    design, columns = estimator.design, [ROWS[variable.name].to_numpy() for variable in model.variables]
    matrix = design.basis.dense(columns, n) @ design.expand(np.eye(design.size))
    inverse = np.linalg.inv(matrix.T @ matrix + np.diag(estimator.penalty))
    residuals, members = ROWS["y"].to_numpy() - model.predict(ROWS).prediction, ROWS["id"].to_dummies().to_numpy()
    scores = members.T @ (matrix * residuals[:, None])
    own = ((matrix @ inverse @ scores.T) ** 2 * members).sum(axis=0)
    scores /= (1 - own / (scores @ inverse * scores).sum(axis=1))[:, None]
    meat = 35 / 34 * (n - 1) / (n - model.metrics.edf) * scores.T @ scores + scale * np.diag(estimator.penalty)
    assert_allclose(band(model) ** 2, (matrix @ inverse @ meat @ inverse * matrix).sum(axis=1), 1e-6)


@pytest.mark.parametrize(
    ("response", "more"),
    [("count", {"family": "poisson"}), ("Surv(cost, hit)", {}), ("y", {"parameters": {"sigma": "~ x"}})],
)
def test_leverage_takes_a_smooth_toward_the_jackknife(response, more, monkeypatch):
    formula, rows = f"{response} ~ x + s(z, df=3)", ROWS[:20]
    model, others = fit(formula, **more), (ROWS.filter(pl.col("id") != each) for each in range(1, 36))
    whole, *fits = (
        each.predict(rows, scale="link").prediction
        for each in (model, *(fit(formula, own, None, **more) for own in others))
    )
    jackknife = np.linalg.norm(fits - whole, axis=0)
    monkeypatch.setattr(sandwich, "_LEAST_LEFT", 1)
    corrected, plain = (np.median(band(each, rows) / jackknife) for each in (model, fit(formula, **more)))
    assert 1.03 * plain < corrected < 1.1


def test_copies_of_rows_are_no_evidence():
    copies, formula = pl.concat([ROWS] * 10), "count ~ s(z, df=4) + x"
    once, often, naive = (fit(formula, *own, family="poisson") for own in ((ROWS,), (copies,), (copies, None)))
    assert np.median(band(often) / band(once)) == pytest.approx(1, abs=0.15)
    assert naive.summary().smooths[0].nonlinear_p_value < 1e-6 < 0.01 < often.summary().smooths[0].nonlinear_p_value


@pytest.mark.parametrize("group", ["id", "half"])
@pytest.mark.parametrize("least_eliminated", [0, np.inf])
def test_groups_within_clusters_give_the_sandwich_of_generalised_least_squares(group, least_eliminated, monkeypatch):
    monkeypatch.setattr(arrow, "_WORTH_ELIMINATING", least_eliminated)
    rows, n = ROWS.with_columns(half=2 * pl.col("id") + pl.col("hit")), len(ROWS)
    model, matrix = fit(f"y ~ x + z + (1 | {group})", rows), np.column_stack([np.ones(n), rows["x"], rows["z"]])
    summary, (groups, clusters) = model.summary(), (rows[name].to_dummies().to_numpy() * 1.0 for name in (group, "id"))
    weighted = np.linalg.solve(
        summary.variances[0].sd ** 2 * groups @ groups.T + model.metrics.scale * np.eye(n), matrix
    )
    residuals = rows["y"].to_numpy() - matrix @ [each.estimate for each in summary.coefficients]
    moves = clusters.T @ (weighted * residuals[:, None]) @ np.linalg.inv(matrix.T @ weighted)
    expected = np.sqrt(35 / 34 * (n - 1) / (n - 3) * (moves**2).sum(axis=0))
    assert_allclose([each.se for each in summary.coefficients], expected, 1e-5)


@pytest.mark.parametrize("least_eliminated", [0, np.inf])
def test_leverage_beside_nested_groups_is_that_of_generalised_least_squares(least_eliminated, monkeypatch):
    monkeypatch.setattr(arrow, "_WORTH_ELIMINATING", least_eliminated)
    rows, n = ROWS.with_columns(half=2 * pl.col("id") + pl.col("hit")), len(ROWS)
    model = fit("y ~ s(x, k=6) + z + (1 + z || half) + (1 | id)", rows)
    estimator, design, scale = model.estimator, model.estimator.design, model.metrics.scale
    columns = [
        (rows[own.name].rank("dense") - 1 if own.levels else rows[own.name]).to_numpy() * 1.0 for own in model.variables
    ]
    whole = design.basis.dense(columns, n) @ design.expand(np.eye(design.size))
    (matrix, groups), (smoothing, shrinking) = np.split(whole, [7], 1), np.split(estimator.penalty, [7])
    weighted = np.linalg.solve(groups / shrinking @ groups.T + np.eye(n), matrix)
    inverse, members = np.linalg.inv(matrix.T @ weighted + np.diag(smoothing)), rows["id"].to_dummies().to_numpy()
    scores = members.T @ (weighted * (rows["y"].to_numpy() - matrix @ estimator.coefficients[:7])[:, None])
    own = ((matrix @ inverse @ scores.T) * (weighted @ inverse @ scores.T) * members).sum(axis=0)
    scores /= (1 - own / (scores @ inverse * scores).sum(axis=1))[:, None]
    edf = np.trace(inverse @ matrix.T @ weighted)
    meat = 35 / 34 * (n - 1) / (n - edf) * scores.T @ scores + scale * np.diag(smoothing)
    assert_allclose(estimator.covariance(np.arange(7)), inverse @ meat @ inverse, 1e-4, 1e-8)


def shared_effects(seed=0):
    """300 groups in 60 clusters. They share much more with their cluster than they have of their own."""
    rng, group = np.random.default_rng(seed), np.arange(300).repeat(4)
    cluster, x = group // 5, rng.random(1200)
    eta = rng.normal(0, 0.7, 60)[cluster] + np.sin(4 * x)
    return pl.DataFrame(
        {"id": cluster, "g": group, "x": x, "a": rng.normal(size=60)[cluster], "y": rng.normal(eta, 0.5)}
    ).with_columns(time=rng.exponential(np.exp(-eta)), event=1)


@pytest.mark.parametrize("response", ["y", "Surv(time, event)"])
@pytest.mark.parametrize("has_moved", [False, True])
def test_nested_groups_hide_nothing_that_a_cluster_shares(response, has_moved):
    rows = shared_effects()
    rows[0, "g"] = 299 * has_moved  # one group then spans two clusters
    plain, grouped, naive = (
        fit(f"{response} ~ a + x{term}", rows, cluster).summary().coefficients[-2]
        for term, cluster in (("", "id"), (" + (1 | g)", "id"), (" + (1 | g)", None))
    )
    assert 1.5 * naive.se < grouped.se and 0.9 < grouped.se / plain.se < 1.4


@pytest.mark.parametrize(("response", "more"), [("Surv(time, event)", {}), ("y", {"parameters": {"sigma": "~ x"}})])
def test_nested_groups_give_the_same_streamed_and_in_one_matrix(response, more, monkeypatch):
    rows, formula = shared_effects()[:640], f"{response} ~ a + s(x, df=3) + (1 | g)"
    eliminated = fit(formula, streamed(rows, map=through_pickle), **more)
    monkeypatch.setattr(arrow, "_WORTH_ELIMINATING", np.inf)
    assert_allclose(band(eliminated, rows), band(fit(formula, rows, **more), rows), 0.02)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ s(x, k=6) + z + (1 | id)",
        "y ~ x + I(2 * x) + (1 + x | floor(z * 20)) + (1 | id)",
        "y ~ 0 + (1 | floor(z * 20)) + (1 | w)",
    ],
)
def test_eliminating_a_factor_changes_no_error(formula, monkeypatch):
    monkeypatch.setattr(arrow, "_WORTH_ELIMINATING", np.inf)
    dense = fit(formula)
    monkeypatch.setattr(arrow, "_WORTH_ELIMINATING", 0)
    eliminated = fit(formula)
    assert eliminated.estimator.sandwich.kind != dense.estimator.sandwich.kind
    assert_allclose(*(model.estimator.covariance(np.arange(20)) for model in (eliminated, dense)), 1e-3, 1e-7)


def test_a_stream_and_a_stored_model_give_the_same():
    model = fit("y ~ s(x) + z", rows := ROWS.with_columns(id="no. " + pl.col("id").cast(str)))
    assert_allclose(band(fit("y ~ s(x) + z", streamed(rows, map=through_pickle))), band(model), 1e-7)
    assert_allclose(band(Model.load(json.loads(model.model_dump_json())), ROWS.drop("id")), band(model))


def test_leverages_are_those_of_the_fit():
    assert_allclose(*(knotwork.residuals(fit("y ~ x + z", cluster=each), ROWS).leverage for each in ("id", None)))


def test_too_few_clusters():
    model = fit("y ~ ns(x, 4)", cluster="w")
    assert [warning.code for warning in model.warnings] == ["few_clusters"]
    assert model.summary().terms[0].p_value is None
    with pytest.raises(DataError, match="cluster needs several groups"):
        fit("y ~ x", ROWS.filter(w=1), cluster="w")


def test_deviances_give_no_test():
    with pytest.raises(SpecError, match="no test for clustered rows"):
        knotwork.anova([fit("y ~ x"), fit("y ~ x + z")])
