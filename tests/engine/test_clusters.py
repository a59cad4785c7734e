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


def test_eliminating_a_factor_changes_no_error(monkeypatch):
    dense = fit("y ~ s(x, k=6) + z + (1 | id)")
    monkeypatch.setattr(arrow, "_WORTH_ELIMINATING", 0)
    eliminated = fit("y ~ s(x, k=6) + z + (1 | id)")
    assert eliminated.estimator.sandwich.kind != dense.estimator.sandwich.kind
    assert_allclose(*(model.estimator.covariance(np.arange(42)) for model in (eliminated, dense)), 1e-3, 1e-7)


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
