import json
import tracemalloc
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import CubicSpline
from scipy.stats import linregress

import knotwork
from knotwork.frames.frame import prepare
from knotwork.methods.smoothing_spline import knots
from knotwork.specs.base import needs_of
from knotwork.tables.table import Table

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "smoothing_spline.json").read_text())
DATA = {name: np.array(values) for name, values in REFERENCE["data"].items()}
AT = np.array(REFERENCE["at"])
WAYS = [{}, {"criterion": "gcv"}, {"criterion": "loocv"}, {"df": 6}]


def fit(data, **fields):
    return knotwork.fit({"method": "smoothing_spline", "x": "x", "y": "y", **fields}, data)


def band(model, x):
    result = model.predict({"x": x}, interval="confidence")
    return np.array([result.prediction, result.se])


def codes(model):
    return [warning.code for warning in model.warnings]


def dense_smoother(x, w, strength):
    """The knots, the rows' incidence and the knots' covariance (Green and Silverman), in x's arithmetic."""
    distinct, place = np.unique(x, return_inverse=True)
    gaps, identity = np.diff(distinct), np.eye(len(distinct), dtype=int)
    q = np.diff(np.diff(identity, axis=0) / gaps[:, None], axis=0)
    r = np.diag(gaps[:-1] + gaps[1:]) * 2 + np.diag(gaps[1:-1], 1) + np.diag(gaps[1:-1], -1)
    rows = identity[place]
    return distinct, rows, inverse(rows.T * w @ rows + 6 * strength * q.T @ inverse(r) @ q)


def inverse(matrix):
    """Gauss-Jordan, which also works on fractions."""
    work = np.hstack([matrix, np.eye(len(matrix), dtype=int)])
    for i in range(len(matrix)):
        row = work[i] / work[i, i]
        work -= np.outer(work[:, i], row)
        work[i] = row
    return work[:, len(matrix) :]


@pytest.mark.parametrize("case", REFERENCE["mgcv"] + REFERENCE["smooth_spline"])
def test_agrees_with_r(case):
    model = fit(DATA, **case["spec"])
    assert model.metrics.edf == pytest.approx(case["edf"], abs=5e-3)
    assert model.metrics.deviance == pytest.approx(case["deviance"], rel=1e-4)
    prediction, se = band(model, AT)
    assert_allclose(prediction, case["prediction"], atol=1e-3)
    if "se" in case:
        assert_allclose(se, case["se"], rtol=1e-3)


def test_covariance_and_leverages_equal_the_dense_ones():
    model = fit(DATA, weights="w", **{"lambda": 0.7})
    distinct, rows, covariance = dense_smoother(DATA["x"], DATA["w"], 0.7)
    at = np.random.default_rng(0).permutation([*AT, *distinct[:3], distinct[-1], AT[5], AT[5] + 1e-3])
    natural, inside = (
        CubicSpline(distinct, np.eye(len(distinct)), bc_type="natural"),
        at.clip(*distinct[[0, -1]]),
    )
    basis = natural(inside) + (at - inside)[:, None] * natural(inside, 1)
    assert_allclose(model.estimator.covariance(at), basis @ covariance @ basis.T, atol=1e-8)
    leverages = model.estimator.leverages(prepare(needs_of(model.spec), Table.of(DATA)))
    assert_allclose(leverages, DATA["w"] * (rows @ covariance.diagonal()), rtol=1e-7)


@pytest.mark.parametrize("strength", [1e-6, 1, 1e3])
@pytest.mark.parametrize(
    "x",
    [
        [0.1, 0.1 + 2e-17, 0.3, 0.1 + 0.2, 0.3 + 1e-16, 0.3 + 2e-16, 0.5, 0.9, 0.9 + 1e-15],
        [0.1, 0.2, 0.35, 0.4, 0.6, 0.7, 0.9, 1, 1e9],
        np.geomspace(1e-8, 1e8, 9),
    ],
)
def test_awkward_spacing_equals_exact_arithmetic(x, strength):
    y = np.random.default_rng(1).normal(size=len(x))
    _, rows, covariance = dense_smoother(np.array([*map(Fraction, x)]), 1, Fraction(strength))
    smoother = (rows @ covariance @ rows.T).astype(float)
    model = fit({"x": x, "y": y}, **{"lambda": strength})
    assert_allclose(model.predict({"x": x}).prediction, smoother @ y, atol=1e-10)
    assert model.metrics.edf == pytest.approx(smoother.trace(), abs=1e-10)


def test_loocv_minimises_the_error_of_rows_left_out():
    x, y, w = DATA["x"], DATA["y"], DATA["w"]

    def error(strength):
        _, rows, covariance = dense_smoother(x, w, strength)
        smoother = rows @ covariance @ rows.T * w
        return w @ ((y - smoother @ y) / (1 - smoother.diagonal())) ** 2

    chosen = fit(DATA, weights="w", criterion="loocv").spec.lambda_
    assert all(error(chosen) < error(chosen * factor) for factor in (1e-3, 0.1, 0.99, 1.01, 10, 1e3))


@pytest.mark.parametrize("seed", range(12))
def test_gcv_finds_the_lowest_of_its_valleys(seed):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.lognormal(0, 0.8, 30))
    y = np.sin(2 * x) + rng.normal(0, 0.5, 30)
    shrinkages, shapes = np.linalg.eigh(dense_smoother(x, 1, 0.01)[2])
    odds = (1 / shrinkages - 1) * np.geomspace(1e-5, 1e7, 400)[:, None]
    left = odds / (1 + odds)  # of each shape in the residuals, for each lambda
    scores, spare = left**2 @ (y @ shapes) ** 2 / left.sum(axis=1) ** 2, left.sum(axis=1)
    metrics = fit({"x": x, "y": y}, criterion="gcv").metrics
    assert metrics.deviance / (30 - metrics.edf) ** 2 < scores[spare > 3].min() * (1 + 1e-5)


@pytest.mark.parametrize("way", WAYS)
def test_rows_taken_in_blocks_give_the_same_fit(way, monkeypatch):
    whole = fit(DATA, weights="w", **way)
    monkeypatch.setattr(knots, "_BLOCK", 17)
    assert fit(DATA, weights="w", **way).metrics.deviance == pytest.approx(whole.metrics.deviance, rel=1e-7)


@pytest.mark.parametrize("way", WAYS)
def test_units_and_row_order_do_not_matter(way):
    expected = band(fit(DATA, weights="w", **way), AT)
    for origin, unit in ((1e6, 1), (0, 1e-30), (0, 1e30)):
        moved = {name: (origin + unit * DATA[name])[::-1] for name in "xy"} | {"w": unit * DATA["w"][::-1]}
        got = band(fit(moved, weights="w", **way), origin + unit * AT)
        assert_allclose((got - [[origin], [0]]) / unit, expected, atol=1e-6)


@pytest.mark.parametrize("rows", [200, 20_000])
def test_the_returned_spec_gives_the_same_fit(rows):
    rng = np.random.default_rng(2)
    days = rng.lognormal(4, 1, rows)
    data = {"x": (days * 86_400).astype("datetime64[s]"), "w": rng.uniform(5, 9, rows)}
    data["y"] = np.log(days) + rng.normal(size=rows)
    model = fit(data, weights="w", criterion="gcv")
    assert model.spec.criterion is None
    assert_allclose(band(knotwork.fit(model.spec, data), data["x"]), band(model, data["x"]), rtol=1e-10)


@pytest.mark.parametrize("df", [2, 2.5, 12, len(set(DATA["x"]))])
def test_a_given_df_is_met_and_kept(df):
    model = fit(DATA, df=df)
    assert (model.spec.df, model.spec.lambda_) == (df, None)
    assert model.metrics.edf == pytest.approx(df, abs=1e-5)


SHAPES = {
    "wave": lambda u, noise: (u, np.sin(6 * u) + 0.3 * noise),
    "skewed": lambda u, noise: (u**-2, np.log(u) + noise),
    "clusters": lambda u, noise: (np.floor(8 * u) + u % 0.01, 100 * (u % 0.01) + np.sin(9 * u) + noise),
    "spike": lambda u, noise: (u, np.exp(-((2_000 * (u - 0.3)) ** 2)) + 0.02 * noise),
    "ripples": lambda u, noise: (u, np.sin(7_000 * u) + 0.1 * noise),
}


@pytest.mark.parametrize("way", [{}, {"criterion": "gcv"}, {"df": 40}])
@pytest.mark.parametrize("shape", SHAPES)
def test_thinning_hardly_moves_the_curve(shape, way, monkeypatch):
    rng = np.random.default_rng(3)
    x, y = SHAPES[shape](rng.random(30_000), rng.normal(size=30_000))
    data = {"x": x, "y": y, "w": rng.uniform(0.5, 2, len(x))}
    thinned = fit(data, weights="w", **way)
    monkeypatch.setattr(knots, "MOST_KNOTS", len(x))
    got, exact = band(thinned, x), band(fit(data, weights="w", **way), x)
    assert_allclose(got, exact, rtol=0, atol=1e-3 * y.std())
    assert thinned.metrics.deviance == pytest.approx(data["w"] @ (y - got[0]) ** 2, rel=1e-9)
    assert ("knots_thinned" in codes(thinned)) == (len(thinned.estimator.knots) < len(x))
    assert shape != "wave" or len(thinned.estimator.knots) < 4_000


@pytest.mark.parametrize("way", WAYS[:3])
@pytest.mark.parametrize("slope", [0, 3])
def test_an_exact_line_stays_a_line(slope, way):
    model = fit({"x": DATA["x"], "y": 4 + slope * DATA["x"]}, **way)
    assert_allclose(model.predict({"x": AT}).prediction, 4 + slope * AT, atol=1e-12)
    assert model.metrics.edf == pytest.approx(2, abs=1e-3)
    assert not model.warnings


@pytest.mark.parametrize("way", WAYS[:3])
def test_three_rows_cannot_choose_a_bend(way):
    for x, y in np.random.default_rng(0).random((10, 2, 3)):
        assert fit({"x": x, "y": y}, **way).metrics.edf == pytest.approx(2, abs=1e-6)


@pytest.mark.parametrize("decimals", [2, 6, 15])
def test_the_default_takes_less_memory_than_twice_its_columns(decimals):
    rng = np.random.default_rng(5)
    x = rng.random(400_000).round(decimals)
    spec = {"method": "smoothing_spline", "x": "x", "y": "y"}
    data = {"x": x, "y": np.sin(6 * x) + rng.normal(size=len(x))}
    knotwork.fit(spec, data)  # loading the kernels takes memory too
    tracemalloc.start()
    knotwork.fit(spec, data, keep_rows=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * x.nbytes


def test_a_search_that_ends_in_interpolation_says_so():
    x = np.linspace(0, 1, 30)
    model = fit({"x": x, "y": np.exp(3 * x)})
    assert codes(model) == ["not_converged"]
    assert np.isfinite(model.predict({"x": x + 0.01}, interval="prediction").upper).all()


def test_pieces_are_the_curve():
    model = fit(DATA)
    breaks, coefficients = model.estimator.pieces()
    at = np.concatenate([AT, breaks])
    piece = breaks.searchsorted(at, side="right")
    powers = (at - breaks[np.maximum(piece - 1, 0)])[:, None] ** np.arange(4)
    assert_allclose((coefficients[piece] * powers).sum(axis=1), band(model, at)[0], atol=1e-12)


def test_the_f_tests_find_a_bend_and_reduce_to_the_slopes_t_test():
    (curved,) = fit(DATA).summary().smooths
    assert curved.term == "s(x)"
    assert max(curved.p_value, curved.nonlinear_p_value) < 1e-10
    (straight,) = fit(DATA, df=2).summary().smooths
    assert straight.edf == pytest.approx(1)
    assert straight.p_value == pytest.approx(linregress(DATA["x"], DATA["y"]).pvalue, rel=1e-4)
    assert straight.nonlinear_p_value > 0.99


def test_the_f_tests_seldom_reject_noise():
    rng = np.random.default_rng(4)
    tests = [fit({"x": rng.random(100), "y": rng.normal(size=100)}).summary().smooths[0] for _ in range(600)]
    assert 0.025 < np.mean([test.p_value < 0.05 for test in tests]) < 0.085
    assert 0.025 < np.mean([test.nonlinear_p_value < 0.05 for test in tests]) < 0.085


@pytest.mark.parametrize(
    ("x", "way", "complaint"),
    [
        ([0, 1, 0, 1], {}, "'x' has 2 distinct values"),
        ([0, 1, 2, 2], {"df": 3.5}, "too few for df=3.5"),
        ([0, 1e-120, 2e-120, 3e-120], {}, "Rescale"),
    ],
)
def test_unusable_x_is_refused_by_name(x, way, complaint):
    with pytest.raises(knotwork.DataError, match=complaint):
        fit({"x": x, "y": [1, 3, 2, 5]}, **way)


def test_a_stored_model_opens_unless_it_is_damaged():
    model = fit(DATA)
    stored = json.loads(model.model_dump_json())
    assert_array_equal(band(knotwork.Model.load(stored), AT), band(model, AT))
    curve = stored["estimator"]
    for damage in (
        {"slopes": curve["slopes"][1:]},
        {"knots": curve["knots"][::-1]},
        {"weights": [0, *curve["weights"][1:]]},
        {"stiffness": 0},
        {name: [1] for name in ("knots", "values", "slopes", "weights")},
    ):
        with pytest.raises(knotwork.SpecError):
            knotwork.Model.load({**stored, "estimator": curve | damage})
    with pytest.raises(knotwork.SpecError):
        knotwork.Model.load({**stored, "variables": []})
