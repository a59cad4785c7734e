import json
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.tree import DecisionTreeRegressor

import knotwork
from knotwork.frames.frame import prepare
from knotwork.specs.base import needs_of
from knotwork.tables.table import Table

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "tree.json").read_text())
ANY_SIZE = {"min_split": 2, "min_leaf": 1}


def fit(data, **fields):
    x = [name for name in data if name not in ("y", "w")]
    return knotwork.fit({"method": "tree", "y": "y", "x": x, "cp": 0.01, **fields}, data)


def fitted(data, **fields):
    return fit(data, **fields).predict(data).prediction


@pytest.mark.parametrize("case", REFERENCE["cases"])
def test_agrees_with_rpart(case):
    model = fit(REFERENCE["data"], **case["spec"])
    assert model.metrics.leaves == case["leaves"][-1]
    assert model.metrics.deviance == pytest.approx(case["deviance"], rel=1e-10)
    assert_allclose(model.predict(REFERENCE["new"]).prediction, case["prediction"], atol=1e-10)
    summary = model.summary()
    assert {k: v for k, v in summary.importance.items() if v} == pytest.approx(case["importance"])
    for field in ("cp", "leaves", "relative_error"):
        assert_allclose([getattr(step, field) for step in summary.pruning], case[field], atol=1e-10)


@pytest.mark.parametrize(("rows", "cp"), [(300, 0), (300, 0.004), (2_000, 0.002), (30_000, 0.0003)])
def test_is_the_best_subtree_of_the_full_tree(rows, cp):
    rng = np.random.default_rng(rows)
    x = rng.integers(0, 5_000, (rows, 3)).astype(float)  # exact in scikit-learn's single precision
    y = np.sign((x[:, 0] - 2_500) * (x[:, 1] - 2_500)) + rng.normal(size=rows)  # first splits gain little
    w = rng.uniform(0.5, 2, rows)
    price = cp * np.cov(y, aweights=w, ddof=0)
    peer = DecisionTreeRegressor(min_samples_split=20, min_samples_leaf=7, max_depth=30, ccp_alpha=price)
    data = {"a": x[:, 0], "b": x[:, 1], "c": x[:, 2], "y": y, "w": w}
    assert_allclose(fitted(data, cp=cp, weights="w"), peer.fit(x, y, w).predict(x), atol=1e-10)


@pytest.mark.parametrize("seed", range(5))
def test_a_category_splits_into_the_best_of_all_subsets(seed):
    rng = np.random.default_rng(seed)
    g, y = rng.choice(list("abcdefg"), 60), rng.normal(size=60)
    sides = [np.isin(g, subset) for size in (1, 2, 3) for subset in combinations(set(g), size)]
    best = min(y[side].var() * side.sum() + y[~side].var() * (~side).sum() for side in sides)
    assert fit({"g": g, "y": y}, cp=0, max_depth=1, **ANY_SIZE).metrics.deviance == pytest.approx(best)


def test_many_levels_each_reach_their_own_mean():
    rng = np.random.default_rng(0)
    codes, means = rng.integers(0, 500, 5_000), rng.normal(size=500)
    data = {"g": [f"level {code}" for code in codes], "y": means[codes]}
    assert_array_equal(fitted(data, cp=0, **ANY_SIZE), data["y"])


def test_a_level_that_a_node_never_held_goes_with_most_rows():
    for sign in (1, -1):
        data = {"x": [0] * 5 + [1] * 6, "g": list("aabbb" + "aabbcc"), "y": [sign] * 2 + [0] * 3 + [9] * 6}
        assert fit(data, cp=0, **ANY_SIZE).predict({"x": [0], "g": ["c"]}).prediction == [0]


def test_pruning_equals_fitting_with_that_cp():
    grown = fit(REFERENCE["data"], cp=0.001)
    for step in grown.summary().pruning:
        pruned, direct = grown.estimator.pruned(step.cp), fit(REFERENCE["data"], cp=step.cp)
        assert pruned.leaves == step.leaves
        assert pruned.model_dump_json() == direct.estimator.model_dump_json()


@pytest.mark.parametrize("seed", range(10))
def test_row_order_does_not_break_ties(seed):
    rng = np.random.default_rng(seed)
    data = {"a": rng.integers(0, 9, 300), "g": rng.choice(list("abcdefgh"), 300)}
    data["y"] = rng.integers(0, 2, 300) * 0.1
    order = rng.permutation(300)
    shuffled = fit({name: values[order] for name, values in data.items()}, cp=0)
    assert_allclose(shuffled.predict(data).prediction, fitted(data, cp=0), atol=1e-12)


def test_the_first_column_and_the_lowest_cut_win_ties():
    data = {"b": [1, 2, 3, 4], "a": [4, 3, 2, 1], "y": [0.1, 0.7, 0.7, 0.1]}
    assert fit(data, max_depth=1, **ANY_SIZE).summary().rules[0] == "If b < 1.5, predict 0.1 (1 row)."


def test_neighbouring_doubles_are_told_apart():
    data = {"x": np.append(0, 1.7e9 + np.spacing(1.7e9) * np.arange(8)), "y": np.arange(9.0)}
    assert_array_equal(fitted(data, cp=0, **ANY_SIZE), data["y"])


@pytest.mark.parametrize(("origin", "unit", "weight"), [(1e8, 1, 1), (0, 1e-100, 1e-20), (0, 1e100, 1e20)])
def test_units_do_not_matter(origin, unit, weight):
    data = REFERENCE["data"]
    moved = {**data, "y": origin + unit * np.array(data["y"]), "w": weight * np.array(data["w"])}
    assert_allclose((fitted(moved, weights="w") - origin) / unit, fitted(data, weights="w"), atol=1e-6)


@pytest.mark.parametrize("rows", [40, 4_000])
@pytest.mark.parametrize("heavy", [0, 0.4, 1])
def test_one_heavy_row_does_not_hide_the_best_cut(heavy, rows):
    x, last_low = np.arange(float(rows)), 0.6 * rows
    y = (x > last_low) + np.random.default_rng(0).normal(0, 0.05, rows)
    data = {"x": x, "y": y, "w": np.where(x == int(heavy * (rows - 1)), 1e18, 1)}
    assert fit(data, weights="w", max_depth=1, **ANY_SIZE).estimator.threshold[0] == last_low + 0.5


@pytest.mark.parametrize("seed", range(30))
def test_a_large_node_of_noise_takes_the_best_of_all_cuts(seed):
    rng = np.random.default_rng(seed)
    rows, min_leaf = rng.integers(200, 3_000), int(rng.choice([1, 7, 90]))
    x, y = np.sort(rng.normal(size=rows).round(seed % 4 + 1)), rng.standard_t(3, rows)
    before = np.arange(1, rows)
    gains = (y - y.mean()).cumsum()[:-1] ** 2 * rows / before / (rows - before)
    best = gains[(np.diff(x) > 0) & (np.minimum(before, rows - before) >= min_leaf)].max()
    metrics = fit({"x": x, "y": y}, cp=0, max_depth=1, min_leaf=min_leaf).metrics
    assert metrics.null_deviance - metrics.deviance == pytest.approx(best, rel=1e-9)


def test_a_rounded_mean_does_not_rule_out_the_best_cut():
    rng = np.random.default_rng(0)
    x, y = rng.random(20_000), rng.integers(0, 4, 20_000)
    near, far = (fit({"x": x, "y": y + origin}, cp=0, max_depth=1).estimator for origin in (0, 1e14))
    assert far.threshold[0] == near.threshold[0]


def test_a_stored_tree_that_is_too_deep_is_refused():
    data = {"x": np.arange(32), "y": 4.0 ** np.arange(32)}
    stored = fit(data, cp=0, **ANY_SIZE).model_dump(mode="json")
    tree = stored["estimator"]
    assert len(knotwork.Model.load(stored).summary().rules) == 31
    tree["left"][-2] = len(tree["left"])
    for name in ("left", "column", "threshold", "level_count", "rows", "weight", "mean", "deviance"):
        tree[name] += tree[name][-1:] * 2
    with pytest.raises(knotwork.SpecError, match="30 splits deep"):
        knotwork.Model.load(stored)


def test_a_constant_response_is_one_leaf():
    model = fit({"x": range(50), "y": [0.1] * 50}, cp=0)
    assert model.summary().rules == ("Always predict 0.1 (50 rows).",)
    assert model.metrics.deviance == 0


def test_rules_use_the_users_own_words():
    days = ["2024-01-01", "2024-01-03", "2024-01-05"] * 3
    data = {"sold on": days, "g": list("aaabbbccc"), "y": [0, 5, 1, 20, 20, 20, 0, 5, 1]}
    assert fit(data, cp=0, **ANY_SIZE).summary().rules == (
        "If g is 'b', predict 20 (3 rows).",
        "If g is one of 'a', 'c' and sold on < 2024-01-02, predict 0 (2 rows).",
        "If g is one of 'a', 'c' and 2024-01-02 <= sold on < 2024-01-04, predict 5 (2 rows).",
        "If g is one of 'a', 'c' and sold on >= 2024-01-04, predict 1 (2 rows).",
    )


def test_errors_and_leverages_are_those_of_leaf_means():
    data = REFERENCE["data"]
    model, w = fit(data, weights="w"), np.array(data["w"])
    result = model.predict(data, interval="confidence")
    leaf_weight = (result.prediction[:, None] == result.prediction) @ w
    scale = w @ (data["y"] - result.prediction) ** 2 / (len(w) - model.metrics.leaves)
    assert_allclose(result.se, np.sqrt(scale / leaf_weight))
    assert_allclose(model.estimator.leverages(prepare(needs_of(model.spec), Table.of(data))), w / leaf_weight)


def test_a_damaged_model_is_refused_or_still_ends_in_a_leaf():
    data, rng, refused = REFERENCE["data"], np.random.default_rng(0), 0
    text = fit(data).model_dump_json()
    assert_array_equal(knotwork.Model.load(json.loads(text)).predict(data).prediction, fitted(data))
    for _ in range(300):
        stored = json.loads(text)
        array = stored["estimator"][rng.choice(["left", "column", "level_count", "levels", "weight"])]
        place = rng.integers(len(array))
        array[place : place + 1] = [int(rng.choice([-1, 0, 1, 2, 3, 9, 2**62]))][: rng.integers(5)]
        try:
            model = knotwork.Model.load(stored)
        except knotwork.SpecError:
            refused += 1
            continue
        assert np.isin(model.predict(data).prediction, model.estimator.mean[model.estimator.left == 0]).all()
        assert len(model.summary().rules) == model.metrics.leaves
    assert refused > 150


def test_progress_can_cancel_the_growth():
    def progress(done):
        if done > 0.3:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        knotwork.fit({"method": "tree", "x": "a", "y": "y", "cp": 0}, REFERENCE["data"], progress=progress)
