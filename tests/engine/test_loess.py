import json
import tracemalloc
from functools import cache
from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree
from scipy.stats import t

import knotwork
from knotwork.frames.frame import prepare, sampled
from knotwork.methods.loess.points import scaled
from knotwork.specs.base import needs_of
from knotwork.tables.table import Table

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "loess.json").read_text())
SHAPES = {
    "uniform": lambda rng, size: rng.random(size),
    "skewed": lambda rng, size: rng.lognormal(-1, 1, size),
    "tied": lambda rng, size: np.where(rng.random(size) < 0.4, rng.integers(0, 8, size) / 8, rng.random(size)),
    "zeros": lambda rng, size: rng.exponential(0.4, size) * (rng.random(size) < 0.6),
    "gapped": lambda rng, size: rng.random(size) / 3 + (rng.random(size) < 0.2),
    "heavy": lambda rng, size: rng.standard_t(1.5, size) / 5,
    "twins": lambda rng, size: rng.random(size[1]) + rng.normal(0, 2e-3, size),
    "correlated": lambda rng, size: rng.normal(0.5, 0.25, size[1]) + rng.normal(0, 0.08, size),
}


def columns(x):
    return {f"x{axis}": column for axis, column in enumerate(np.atleast_2d(x))}


def fit(x, y, w=None, progress=None, **fields):
    spec = {"method": "loess", "y": "y", "x": list(columns(x)), "span": 0.3, **fields}
    weights = {} if w is None else {"w": w}
    spec["weights"] = "w" if weights else None
    return knotwork.fit(spec, {**columns(x), "y": y, **weights}, progress=progress, keep_rows=False)


def curve(model, x):
    return model.predict(columns(np.array(x, float))).prediction


def sample(shape, axes, rows, seed=0):
    rng = np.random.default_rng(seed)
    x = SHAPES[shape](rng, (axes, rows))
    return x, np.sin(6 * x[0]) + np.cos(3 * x.mean(axis=0)) + rng.normal(0, 0.3, rows)


def smoother(x, places, span=0.3, degree=2, w=1.0):
    """The matrix that takes y to the fit at each place, straight from the definition."""
    axes, rows = x.shape
    trim = -(-rows // 10)
    units = np.sort(x)[:, trim:-trim].std(axis=1, ddof=1)[:, None]
    terms = [list(term) for d in range(degree + 1) for term in combinations_with_replacement(range(axes), d)]
    matrix = np.zeros((places.shape[1], rows))
    for line, place in zip(matrix, places.T, strict=True):
        offsets = (x - place[:, None]) / units
        distances = np.linalg.norm(offsets, axis=0)
        radius = np.sort(distances)[int(rows * span) - 1]
        inside = distances < radius
        root = np.sqrt((w * (1 - (distances / radius) ** 3) ** 3)[inside])
        design = np.column_stack([(offsets[term][:, inside] / radius).prod(axis=0) for term in terms])
        line[inside] = np.linalg.pinv(design * root[:, None])[0] * root
    return matrix


@pytest.mark.parametrize("case", REFERENCE["cases"], ids=lambda case: "-".join(map(str, case["spec"].values())))
def test_agrees_with_r(case):
    model = knotwork.fit({"method": "loess", "y": "y", **case["spec"]}, REFERENCE["data"])
    answer = model.predict(REFERENCE["new"], interval="confidence")
    tolerance = 1e-5 if case["spec"]["robust"] else 1e-9  # R rounds robustness weights near 0 and 1
    sigma = np.sqrt(model.metrics.scale)
    assert_allclose(answer.prediction, case["prediction"], atol=tolerance)
    assert model.metrics.edf == pytest.approx(case["edf"], rel=1e-9)
    assert model.metrics.deviance == pytest.approx(case["deviance"], rel=tolerance)
    if case["se_over_sigma"]:  # R has none to trust for a weighted robust fit
        assert_allclose(answer.se / sigma, case["se_over_sigma"], rtol=tolerance)
        assert sigma == pytest.approx(case["sigma"], rel=0.01)  # R approximates the degrees of freedom
    assert_allclose((answer.upper - answer.prediction) / answer.se, t.ppf(0.975, case["df"]), rtol=1e-3)
    assert not model.warnings


@pytest.mark.parametrize(("axes", "degree"), [(1, 2), (2, 1), (3, 2)])
def test_scale_and_leverages_are_those_of_the_smoother_matrix(axes, degree):
    x, y = sample("tied", axes, 250)
    w = np.random.default_rng(1).uniform(0.2, 3, len(y))
    model, matrix = fit(x, y, w, degree=degree), smoother(x, x, degree=degree, w=w)
    expected_rss = (w[:, None] * (np.eye(len(y)) - matrix) ** 2 / w).sum()
    assert model.metrics.scale == pytest.approx(w @ (y - matrix @ y) ** 2 / expected_rss, rel=1e-9)
    frame = prepare(needs_of(model.spec), Table.of({**columns(x), "y": y, "w": w}))
    assert_allclose(model.estimator.leverages(frame), np.diag(matrix), rtol=1e-8)
    assert model.summary().smooths[0].edf == pytest.approx(np.trace(matrix))


@pytest.mark.parametrize(("axes", "rows", "decimals"), [(1, 5_000, 15), (2, 5_000, 15), (1, 60_000, 2)])
def test_is_exact_up_to_five_thousand_distinct_points(axes, rows, decimals):
    x, y = sample("skewed", axes, rows)
    x = x.round(decimals)
    places = x[:, :10] + 0.003
    assert_allclose(curve(fit(x, y), places), smoother(x, places) @ y, atol=1e-9)


@pytest.mark.parametrize(("span", "degree"), [(0.05, 1), (0.3, 2), (0.75, 0)])
@pytest.mark.parametrize("shape", ["uniform", "skewed", "tied", "zeros", "gapped"])
def test_one_column_is_interpolated_within_a_thousandth(shape, span, degree):
    x, y = sample(shape, 1, 20_000)
    w = np.random.default_rng(1).uniform(0.2, 3, len(y))
    model = fit(x, y, w, span=span, degree=degree)
    assert model.estimator.surface.kind == "grid"
    places = np.append(x[0, :20] + 1e-3, np.linspace(0.01, x.max(), 12))[None]
    places = places[:, (np.abs(places.T - x) < 1.0001e-3).sum(axis=1) < span * len(y)]  # the definition needs a radius
    answer, matrix = model.predict(columns(places), interval="confidence"), smoother(x, places, span, degree, w)
    assert_allclose(answer.prediction, matrix @ y, atol=1e-3 * y.std())
    assert_allclose(answer.se, np.sqrt(model.metrics.scale * matrix**2 @ (1 / w)), rtol=0.02)
    assert model.metrics.deviance == pytest.approx(w @ (y - curve(model, x)) ** 2)


def test_an_interpolated_column_extends_as_the_exact_fit_does():
    x, y = sample("uniform", 1, 8_000)
    places = np.array([[-1.5, -0.2, -0.01, 1.001, 1.3, 2.9]])
    answer = fit(x, y).predict(columns(places))
    assert answer.extrapolated.all()
    assert_allclose(answer.prediction, smoother(x, places) @ y, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize(
    ("shape", "axes", "rows", "error"),
    [
        ("uniform", 2, 200_000, 0.002),
        ("skewed", 2, 8_000, 0.03),
        ("correlated", 2, 8_000, 0.01),
        ("tied", 3, 8_000, 0.01),
        ("uniform", 4, 15_000, 0.01),
    ],
)
def test_several_columns_are_interpolated_closely(shape, axes, rows, error):
    x, y = sample(shape, axes, rows)
    model, places = fit(x, y), x[:, : 20 if rows < 100_000 else 6]
    answer, matrix = model.predict(columns(places), interval="confidence"), smoother(x, places)
    assert np.sqrt(np.mean((answer.prediction - matrix @ y) ** 2)) < error * y.std()
    assert_allclose(answer.se, np.sqrt(model.metrics.scale * (matrix**2).sum(axis=1)), rtol=0.1)


def test_rows_along_a_thin_curve_get_a_grid_fine_enough_for_their_standard_errors():
    x, y = sample("uniform", 2, 10_000)
    x[1] = x[0] ** 2 + x[1] / 100
    model, places = fit(x, y), x[:, :40]
    exact = np.sqrt(model.metrics.scale * (smoother(x, places) ** 2).sum(axis=1))
    assert np.abs(model.predict(columns(places), interval="confidence").se / exact - 1).mean() < 0.2


def assert_standard_errors(model, x, places, w=1.0):
    assert model.estimator.surface.kind == "grid"
    exact = np.sqrt(model.metrics.scale * (smoother(x, places, w=w) ** 2 / w).sum(axis=1))
    assert_allclose(model.predict(columns(places), interval="confidence").se, exact, rtol=0.2)


@pytest.mark.parametrize("axes", [2, 3, 4])
def test_standard_errors_hold_beside_a_heap_that_fills_a_window(axes):
    x, y = sample("uniform", axes, 20_000)
    x[:, :8_000] = 0.5
    w = np.random.default_rng(1).uniform(0.2, 3, len(y))
    nearest = np.linalg.norm(x - 0.5, axis=0).argsort()[8_000:]
    model = knotwork.Model.load(json.loads(fit(x, y, w).model_dump_json()))
    assert_standard_errors(model, x, 0.5 + 1.5 * (x[:, nearest[100:3_000:200]] - 0.5), w)
    assert not model.estimator.condensed.total.any()


@pytest.mark.parametrize(("shape", "axes"), [("gapped", 4), ("zeros", 2)])
def test_standard_errors_hold_without_the_rows(shape, axes):
    x, y = sample(shape, axes, 12_000)
    x[:, :5_000] *= shape != "zeros"  # a heap that fills a window
    model = knotwork.Model.load(json.loads(fit(x, y).without_rows().model_dump_json()))
    assert_standard_errors(model, x, x[:, -30:][:, x[:, -30:].max(axis=0) > 0.1])  # beside the heap they are withheld
    loess = model.estimator
    assert not loess.condensed.total.any()
    distances, _ = KDTree(loess.condensed.points.T).query(scaled(x[:, x.any(axis=0)], loess.axes).T)
    assert distances.min() > 1e-9
    if shape == "zeros":
        at_heap = model.predict(columns(x[:, :1]), interval="confidence").se
        assert at_heap == pytest.approx(np.sqrt(model.metrics.scale / (~x.any(axis=0)).sum()))


@pytest.mark.parametrize(("axes", "rows"), [(2, 500), (3, 1_000), (2, 12_000)])
def test_a_standard_error_that_needs_the_rows_is_withheld_with_a_warning(axes, rows):
    x, y = np.random.default_rng(0).standard_cauchy((axes, rows)), np.random.default_rng(1).normal(size=rows)
    bare = fit(x, y).without_rows()
    model = knotwork.Model.load(json.loads(bare.model_dump_json())).without_rows()
    assert model.model_dump_json() == bare.model_dump_json()
    ranks = np.abs(x).max(axis=0).argsort()
    new = np.random.default_rng(2).standard_cauchy((axes, 200)).clip(x.min(axis=1)[:, None], x.max(axis=1)[:, None])
    places = np.hstack([x[:, [*ranks[:20], *ranks[-100:]]], new])
    answer = model.predict(columns(places), interval="confidence")
    exact, given = np.sqrt(model.metrics.scale * (smoother(x, places) ** 2).sum(axis=1)), np.isfinite(answer.se)
    assert given[:20].all()
    assert not given.all()
    assert_allclose(answer.se[given], exact[given], rtol=0.2)
    assert_array_equal(np.isfinite(answer.lower), given)
    assert np.isfinite(answer.prediction).all()
    assert [warning.code for warning in answer.warnings] == ["no_standard_errors"]
    assert not model.predict(columns(places[:, :20]), interval="confidence").warnings


@pytest.mark.parametrize("axes", [2, 4])
@pytest.mark.parametrize(("rows", "tolerance"), [(600, 1e-6), (12_000, 0.2)])
def test_columns_that_agree_to_four_digits_keep_every_term(axes, rows, tolerance):
    x, y = sample("uniform", axes, rows)
    x[1:] = x[0] + 3e-4 * (x[1:] - 0.5)
    model = knotwork.Model.load(json.loads(fit(x, y).model_dump_json()))
    answer, matrix = model.predict(columns(x[:, :15]), interval="confidence"), smoother(x, x[:, :15])
    assert not model.warnings
    assert_allclose(answer.prediction, matrix @ y, atol=tolerance / 10)
    assert_allclose(answer.se, np.sqrt(model.metrics.scale * (matrix**2).sum(axis=1)), rtol=tolerance)


def test_standard_errors_hold_in_the_tail_of_sizes_that_grow_together():
    rng = np.random.default_rng(1)
    x = rng.lognormal(-1, 0.7, 12_000) * rng.lognormal(0, 0.25, (4, 12_000))
    model, places = fit(x, rng.normal(size=12_000), span=0.75), x[:, x.sum(axis=0).argsort()[-25:]]
    exact = np.sqrt(model.metrics.scale * (smoother(x, places, 0.75) ** 2).sum(axis=1))
    assert_allclose(model.predict(columns(places), interval="confidence").se, exact, rtol=0.1)


@pytest.mark.parametrize(("shape", "axes"), [("heavy", 2), ("heavy", 3), ("twins", 2), ("twins", 3), ("gapped", 4)])
def test_standard_errors_hold_at_the_outermost_rows(shape, axes):
    x, y = sample(shape, axes, 12_000)
    assert_standard_errors(fit(x, y), x, x[:, [*range(10), *x.argmin(axis=1), *x.argmax(axis=1)]])


def test_four_columns_reproduce_a_plane_whatever_the_weights():
    x, _ = sample("tied", 4, 20_000)
    y = np.arange(4.0) @ x
    assert_allclose(curve(fit(x, y, np.random.default_rng(1).lognormal(0, 2, len(y))), x), y, atol=1e-8)


def test_partial_dependence_of_an_exact_model_is_close_to_its_mean_prediction():
    x, y = sample("skewed", 3, 800)
    model = fit(x, y)
    frame = sampled(prepare(needs_of(model.spec), Table.of({**columns(x), "y": y})), 50)
    values = np.quantile(x[0], np.linspace(0, 1, 60))
    means = [curve(model, [np.full(50, value), *frame.columns[1:]]).mean() for value in values]
    assert_allclose(model.estimator.partial_dependence({0: values}, frame), means, atol=0.02 * y.std())


def test_a_regular_design_gets_knots_on_both_axes():
    x = np.reshape(np.meshgrid(np.arange(2_000) / 2_000, np.arange(40) / 40), (2, -1))
    y = np.sin(6 * x[0]) + np.sin(6 * x[1])
    places = x[:, ::15_013]
    assert_allclose(curve(fit(x, y), places), smoother(x, places) @ y, atol=5e-3)


@pytest.mark.parametrize(("axes", "rows"), [(1, 300), (2, 300), (1, 10_000), (2, 7_000)])
@pytest.mark.parametrize("robust", [False, True])
def test_row_order_and_units_do_not_matter(axes, rows, robust):
    x, y = sample("tied", axes, rows)
    places = x[:, :40] + 0.01
    moved = fit(1.7e9 + 2e5 * x[:, ::-1], 1e-10 * y[::-1], robust=robust)
    assert_allclose(1e10 * curve(moved, 1.7e9 + 2e5 * places), curve(fit(x, y, robust=robust), places), atol=1e-4)


@pytest.mark.parametrize("rows", [200, 20_000])
def test_a_heap_that_fills_the_window_is_fitted_by_its_mean(rows):
    x, y = sample("zeros", 1, rows)
    assert_allclose(curve(fit(x, y), [-1, 0]), y[x[0] == 0].mean())


def test_windows_with_too_few_values_lose_terms_and_say_so():
    x = np.repeat([0.1, 0.2, 0.3, 0.4], 10)
    y = np.repeat([1.0, 5.0, 2.0, 4.0], 10) + np.tile([-1, 1], 20)
    model = fit(x, y, span=0.25)
    assert_allclose(curve(model, [0.1, 0.12, 0.15, 0.25, 0.3, 9]), [1, 1, 3, 3.5, 2, 4])
    assert model.metrics.edf == pytest.approx(4)
    assert [warning.code for warning in model.warnings] == ["degree_lowered"]


@pytest.mark.parametrize("rows", [200, 8_000])
@pytest.mark.parametrize(
    "second", [lambda x: 0 * x + 3, lambda x: 2 * x, lambda x: x > 0.95], ids=["flat", "copy", "rare"]
)
def test_a_degenerate_second_column_still_reproduces_a_parabola(second, rows):
    x = np.random.default_rng(0).random(rows)
    both = np.array([x, second(x)])
    assert_allclose(curve(fit(both, x**2), both), x**2, atol=1e-3)


@pytest.mark.parametrize("rows", [200, 5_100])
@pytest.mark.parametrize("far", [1e4, -1e9, 1e38, 1e149])
def test_a_far_row_leaves_the_rest_alone(far, rows):
    x, y = sample("uniform", 1, rows)
    model = fit(np.append(x, far), np.append(y, 7))
    assert curve(model, [far]) == pytest.approx(7)
    assert np.isfinite(model.predict({"x0": [-1e150, 1e150]}).prediction).all()
    if far < 1e50:
        assert_allclose(curve(model, x[:, :20]), smoother(x, x[:, :20]) @ y, atol=1e-3)


@pytest.mark.parametrize("rows", [101, 8_000])
@pytest.mark.parametrize("span", [0.3, 0.9])
@pytest.mark.parametrize("spike", [0, 50, 1e12])
def test_robust_recovers_a_perfect_line_from_one_outlier(spike, span, rows):
    x = np.linspace(0, 1, rows)
    y = 2 * x + spike * (np.arange(rows) == rows // 2)
    assert_allclose(curve(fit(x, y, span=span, robust=True), x), 2 * x, atol=1e-6)


def test_robust_follows_the_noisy_part_of_a_mostly_flat_response():
    x = np.linspace(0, 1, 1_000)
    truth = 20 * np.maximum(x - 0.7, 0)
    y = truth + (x > 0.7) * np.random.default_rng(0).normal(0, 0.1, len(x))
    assert_allclose(curve(fit(x, y, span=0.1, robust=True), x), truth, atol=0.15)


def test_a_fit_through_every_row_has_no_scale():
    model = fit([1.0, 2.0, 4.0], [3.0, 1.0, 2.0], span=2)
    assert_allclose(curve(model, [1, 2, 4]), [3, 1, 2])
    assert model.metrics.scale is None


def test_an_empty_window_is_refused():
    with pytest.raises(knotwork.DataError, match="Raise span"):
        fit([1.0, 2.0, 4.0], [3.0, 1.0, 2.0], span=0.2)


def test_many_rows_take_linear_memory_and_store_a_small_model():
    x, y = sample("skewed", 1, 200_000)
    fit(x[:, :6_000], y[:6_000]).predict(columns(x[:, :1]), interval="confidence")  # compiling takes memory too
    tracemalloc.start()
    model = fit(x, y)
    model.predict(columns(x), interval="confidence")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 * y.nbytes
    assert len(model.model_dump_json()) < 200_000


def test_a_model_of_few_points_does_not_keep_the_rows_arrays():
    x, y = sample("uniform", 1, 50_000)
    x = x.round(1)
    fit(x, y)
    tracemalloc.start()
    model = fit(x, y)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert model.estimator.surface.kind == "exact"
    assert held < y.nbytes / 4


def test_progress_can_cancel():
    def cancel(done):
        if done > 0.5:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        fit(*sample("uniform", 2, 2_000), progress=cancel)


@cache
def dumped(rows):
    return fit(*sample("correlated", 2, rows)).model_dump_json()


def stored(rows):
    return json.loads(dumped(rows))


@pytest.mark.parametrize("rows", [100, 6_000])
def test_a_stored_model_predicts_the_same(rows):
    x, y = sample("correlated", 2, rows)
    assert_array_equal(curve(knotwork.Model.load(stored(rows)), x), curve(fit(x, y), x))
    assert len(curve(fit(x, y), x[:, :0])) == 0


@pytest.mark.parametrize(
    ("rows", "field", "damage"),
    [
        (100, "points", lambda points: points[:1]),
        (100, "points", lambda points: [[1e200] * 100] * 2),
        (100, "counts", lambda counts: [0] * 100),
        (100, "counts", lambda counts: [2**62] * 100),
        (100, "noise", lambda noise: noise[1:]),
        (100, "degree", lambda degree: 9),
        (100, "shear", lambda shear: [[0.0]]),
        (6_000, "values", lambda values: values[1:]),
        (6_000, "knots", lambda knots: [knots[0][::-1], knots[1]]),
        (6_000, "rotation", lambda rotation: rotation[:1]),
    ],
)
def test_a_damaged_model_is_refused(rows, field, damage):
    model = stored(rows)
    surface = model["estimator"]["surface"]
    surface[field] = damage(surface[field])
    with pytest.raises(knotwork.SpecError, match="not a valid model"):
        knotwork.Model.load(model)
