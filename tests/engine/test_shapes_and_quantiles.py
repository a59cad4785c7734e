import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import knotwork
from knotwork.families import FAMILIES
from tests.engine.simulate import gam, respond

GRID = np.linspace(-2, 3, 5001)
SHAPES = {"increasing": (1, 1), "decreasing": (1, -1), "convex": (2, 1), "concave": (2, -1)}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("family", sorted(FAMILIES.keys() - {"cox"}))
def test_a_shape_holds_against_the_data(shape, family):
    rng = np.random.default_rng(1)
    rows = {"x": rng.random(300) ** 2, "z": rng.random(300), "w": np.where(np.arange(300) % 60 == 0, 1e6, 1)}
    rows["y"] = respond(rng, family, np.sin(9 * rows["x"]) + rows["z"] ** 2)
    # Under so wrong a shape a Box-Cox likelihood may have no maximum. The fit then says so, and keeps the shape.
    allowed = {"not_converged"} if family.startswith("box_cox") else set()
    for weights in (None,) if allowed else (None, "w"):
        model = gam(f'y ~ s(x, shape="{shape}") + s(z, k=5)', rows, family=family, weights=weights)
        result, (order, sign) = model.predict({"x": GRID, "z": 0 * GRID}, scale="link"), SHAPES[shape]
        for curve in result.parameters.values() if family == "multinomial" else [result.prediction]:
            assert (sign * np.diff(curve, order)).min() > -1e-10 * np.abs(curve).max()  # rounding in the evaluation
        assert weights or {warning.code for warning in model.warnings} <= allowed


def test_a_shape_that_the_fit_already_has_changes_nothing():
    rng = np.random.default_rng(2)
    rows = {"x": (x := rng.random(300)), "y": rng.normal(np.exp(2 * x), 0.1)}
    shaped, free = gam('y ~ s(x, k=8, shape="increasing")', rows), gam("y ~ s(x, k=8)", rows)
    assert shaped.metrics == free.metrics


def test_a_shape_opposite_to_the_data_leaves_the_mean():
    rng = np.random.default_rng(3)
    rows = {"x": (x := rng.random(300)), "y": rng.normal(-np.exp(2 * x), 0.1)}
    model = gam('y ~ s(x, k=8, shape="increasing")', rows)
    assert_allclose(model.predict(rows).prediction, rows["y"].mean(), atol=1e-8)
    assert model.metrics.edf == pytest.approx(1, abs=1e-3)


def test_a_shape_helps_where_it_is_true():
    rng = np.random.default_rng(4)
    x = rng.random(400)
    truth = np.tanh(25 * (x - 0.5))
    rows = {"x": x, "y": rng.normal(truth, 0.4)}
    shaped, free = (
        gam(f"y ~ s(x, k=25{more})", rows).predict(rows, interval="confidence") for more in (', shape="increasing"', "")
    )
    assert np.std(shaped.prediction - truth) < 0.9 * np.std(free.prediction - truth)
    assert np.mean((shaped.lower < truth) & (truth < shaped.upper)) > 0.9


@pytest.mark.parametrize("unit", [1, 1e-8])
def test_quantiles_follow_spread_and_skew(unit):
    rng = np.random.default_rng(5)
    x = rng.random(6000)
    law = stats.gamma(1.5 + 8 * x, loc=3 * np.sin(4 * x), scale=0.2 + x)
    model = gam("y ~ s(x)", {"x": x, "y": unit * law.rvs(random_state=rng)}, quantiles=[0.03, 0.5, 0.97])
    for probability, curve in model.predict({"x": x}).quantiles.items():
        p = float(probability)
        assert np.abs(law.cdf(curve / unit) - p).mean() < 0.035 * np.sqrt(p * (1 - p))
    assert not model.warnings


def test_quantiles_never_cross():
    rng = np.random.default_rng(6)
    rows = {"x": (x := rng.random(80)), "y": rng.normal(0, 1.1 - x)}
    curves = gam("y ~ s(x)", rows, quantiles=[0.1, 0.49, 0.5, 0.9]).predict({"x": GRID}).quantiles
    assert list(curves) == ["0.1", "0.49", "0.5", "0.9"]
    assert np.diff(list(curves.values()), axis=0).min() >= 0


@pytest.mark.parametrize(
    "y", [[2.0] * 60, [0.0] * 55 + [1, 5, 2, 9, 3], list(range(60))], ids=["flat", "zeros", "exact"]
)
def test_quantiles_of_degenerate_responses(y):
    rows = {"x": np.arange(60.0), "y": y}
    median = gam("y ~ x", rows, quantiles=[0.5]).predict(rows).quantiles["0.5"]
    assert np.median(np.abs(median - y)) < 0.05


def test_quantiles_have_standard_errors_and_a_place_in_the_summary():
    rng, probabilities = np.random.default_rng(5), np.array([0.25, 0.5, 0.9])
    x = rng.uniform(-1, 1, 4000)
    model = gam("y ~ x", {"x": x, "y": 2 * x + rng.normal(0, 3, len(x))}, quantiles=probabilities.tolist())
    model = knotwork.Model.load(model.model_dump())
    result = model.predict({"x": [0.0]}, interval="confidence")
    # Koenker and Bassett (1978). Rounding the loss gains a little on that.
    expected = 3 * np.sqrt(probabilities * (1 - probabilities) / len(x)) / stats.norm.pdf(stats.norm.ppf(probabilities))
    assert_allclose(np.ravel(list(result.quantiles_se.values())), expected, 0.2)
    slopes = [each for each in model.summary().coefficients if each.name == "x"]
    assert [each.parameter for each in slopes] == [None, "0.25", "0.5", "0.9"]
    assert_allclose([each.se for each in slopes[1:]], expected * 3**0.5, 0.2)
    [effect] = knotwork.effects(model, parameter="0.9", at={"x": [1]}, against={"x": 0}).effects
    assert_allclose([*effect.estimate, *effect.se], [slopes[3].estimate, slopes[3].se])
