"""Models of many columns, whose products go through BLAS, against dense NumPy."""

import numpy as np
import pytest

import knotwork


@pytest.mark.parametrize("count", [20, 300])  # within one panel of columns, and beyond it
def test_many_lines_and_a_category_are_weighted_least_squares(count):
    rng = np.random.default_rng(count)
    x, group, weights = rng.normal(5, 2, (count, 700)), rng.integers(0, 3, 700), rng.uniform(0.5, 2, 700)
    y = x[:3].sum(axis=0) + group + rng.normal(size=700)
    columns = {f"x{j}": own for j, own in enumerate(x)} | {"g": np.array(["a", "b", "c"])[group]}
    model = knotwork.fit(
        {"method": "linear", "y": "y", "x": list(columns), "weights": "w"}, columns | {"y": y, "w": weights}
    )

    X = np.column_stack([np.ones(700), *x, group == 1, group == 2])
    inverse = np.linalg.inv(X.T * weights @ X)
    estimates = inverse @ (X.T @ (weights * y))
    covariance = inverse * (weights @ (y - X @ estimates) ** 2) / (700 - len(estimates))
    coefficients, predicted = model.summary().coefficients, model.predict(columns, interval="confidence")
    np.testing.assert_allclose([each.estimate for each in coefficients], estimates, rtol=1e-7, atol=1e-9)
    np.testing.assert_allclose([each.se for each in coefficients], np.sqrt(covariance.diagonal()), rtol=1e-8)
    np.testing.assert_allclose(predicted.se, np.sqrt((X @ covariance * X).sum(axis=1)), rtol=1e-8)


def correlated_rows(rows, count, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, rows)) + rng.choice([0, 1, 30]) * rng.normal(size=rows)
    x[1], x[2] = x[0], x[3] - 2 * x[4]  # columns that repeat others
    return x, x[:6].sum(axis=0) + rng.normal(size=rows), {f"x{j}": own for j, own in enumerate(x)}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("rows", "count"), [(200, 30), (25, 60)])
def test_a_lasso_meets_the_conditions_for_a_minimum(rows, count, seed):
    x, y, columns = correlated_rows(rows, count, seed)
    for strength in (3, 0.1, 1e-3, 1e-5):
        spec = {"method": "linear", "y": "y", "x": list(columns), "penalty": "lasso", "strength": strength}
        model = knotwork.fit(spec, columns | {"y": y})
        intercept, *slopes = (each.estimate for each in model.summary().coefficients)
        pulls, used = x @ (y - intercept - slopes @ x) / rows / x.std(axis=1) / strength, np.flatnonzero(slopes)
        np.testing.assert_allclose(pulls[used], np.sign(slopes)[used], rtol=1e-5)
        assert np.abs(pulls).max() < 1 + 1e-5
        assert model.metrics.edf == 1 + len(used) <= min(rows, count - 1)


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma"])
def test_strengths_in_one_grid_score_as_they_do_apart(penalty, family, monkeypatch):
    rng = np.random.default_rng(0)
    rows = {name: rng.uniform(0.5, 2, 150) for name in ("x", "z", "w", "e")} | {"g": rng.choice(["a", "b", "c"], 150)}
    rows["y"] = 1 + rng.poisson(np.exp(rows["x"]))
    spec = {"method": "gam", "formula": "y ~ ns(x, 4) + z + g + offset(log(e))", "family": family, "weights": "w"}

    def results(*strengths):
        study = knotwork.cross_validate(spec | {"penalty": penalty}, rows, grid={"strength": strengths}, folds=3)
        return [(each.score, each.se, each.training_score, each.edf) for each in study.results]

    apart = [each for strength in (0.01, 1, 0.1) for each in results(strength)]
    monkeypatch.delattr("knotwork.selection.automatic.fit_as_given")  # no fit of its own is needed
    np.testing.assert_allclose(results(0.01, 1, 0.1), apart, rtol=1e-6)


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
@pytest.mark.parametrize(("formula", "family"), [("I(x > 1) ~ x + z", "binomial"), ("count ~ x + z", "poisson")])
def test_a_leap_between_strengths_scores_as_they_do_apart(formula, family, penalty):
    """The classes are separated and the counts are skewed, so plain Newton's steps crawl or overshoot."""
    rng = np.random.default_rng(1)
    rows = {"x": rng.exponential(size=300), "z": rng.normal(size=300)}
    rows["count"] = rng.poisson(np.exp(2 * rows["x"] - 3))
    spec = {"method": "gam", "formula": formula, "family": family, "penalty": penalty}

    def scores(*strengths):
        study = knotwork.cross_validate(spec, rows, grid={"strength": strengths}, folds=3)
        return [(each.score, each.training_score) for each in study.results]

    np.testing.assert_allclose(scores(1e5, 1e-7), scores(1e5) + scores(1e-7), rtol=1e-5)


def test_a_wild_step_between_strengths_is_left_to_the_full_fit():
    rng, g = np.random.default_rng(0), (np.arange(3000) < 6) * 1.0
    rows = {"g": g, "y": 1000 * g} | {name: rng.normal(size=3000) for name in "abc"}
    spec = {"formula": "y ~ g + a + b + c", "family": "poisson", "penalty": "ridge"}
    strong, weak = knotwork.cross_validate(spec, rows, grid={"strength": [1e5, 1e-7]}, folds=3).results
    assert weak.score < strong.score / 100
