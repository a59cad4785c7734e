"""The criteria's derivatives, the optimiser on hard cases, and the distribution behind the p-values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import knotwork
from knotwork.families import FAMILIES
from knotwork.families.distribution import Distribution
from knotwork.methods.additive import construction
from knotwork.methods.additive.smooth_tests import mixture_tail
from knotwork.solver.criteria import Criterion
from knotwork.solver.dense import DenseInformation
from knotwork.solver.newton import Derivatives, minimise
from knotwork.solver.objective import Quadratic
from knotwork.solver.penalties import Penalties
from knotwork.solver.roots import Root, RootBlock
from tests.engine.simulate import gam, respond


@pytest.mark.parametrize("name", ["reml", "gcv"])
@pytest.mark.parametrize("rows", [None, 60.0])
@pytest.mark.parametrize("drifts", [False, True])
@pytest.mark.parametrize("has_root", [False, True])
def test_derivatives_of_the_criteria(name, rows, drifts, has_root):
    rng = np.random.default_rng(1)
    matrix, residuals = rng.normal(size=(60, 9)), rng.normal(size=60)
    drift, information = rng.normal(size=9) if drifts else None, DenseInformation(matrix.T @ matrix)
    quadratic = Quadratic(
        rng.normal(size=9) / 4, residuals @ residuals, residuals @ matrix, information, 60, None, drift
    )
    weights = np.array([[0, 1, 9, 0, 0, 0, 0, 0, 0], [0, 0, 0, 0, 2, 5, 5, 0, 0], [0, 0, 0, 3, 0, 3, 8, 0, 0.0]])
    penalties, fixed = Penalties(weights, None, ~weights.any(axis=0)), 4 * np.eye(9)[8]
    if has_root:  # nine rows on six coefficients, so that the penalties overlap and do not commute
        root = rng.normal(size=(9, 9)) * (np.arange(9) >= 3)
        whole = Root([RootBlock(slice(0, 9), slice(0, 9), root)])
        penalties, fixed = (
            Penalties(weights + np.eye(3, 9, 6) + np.eye(3, 9), whole, np.arange(9) < 3, [(slice(9), root[:, 3:])]),
            0 * fixed,
        )
    criterion = getattr(Criterion(quadratic, penalties, fixed, rows), name)
    point, step = np.array([1.0, 3.0, 2.0]), 1e-5
    pairs = [(criterion(point + move), criterion(point - move)) for move in step * np.eye(3)]
    assert_allclose([(up.value - down.value) / (2 * step) for up, down in pairs], criterion(point).gradient, atol=1e-7)
    assert_allclose(
        [(up.gradient - down.gradient) / (2 * step) for up, down in pairs], criterion(point).hessian, atol=1e-7
    )


@pytest.mark.parametrize("seed", range(40))
def test_newtons_method_ends_at_the_minimum_though_its_last_step_is_unchecked(seed):
    """As in a criterion, the slopes are sums of logistic curves. Their sizes differ by up to a million."""
    rng, size = np.random.default_rng(seed), 1 + seed % 5
    mixing, shifts = np.vstack([np.eye(size), rng.normal(size=(4, size))]), rng.normal(0, 2, size + 4)
    sizes, shares = 10 ** rng.uniform(-1, 5, size + 4), rng.uniform(0.05, 0.95, size + 4)

    def criterion(point):
        chances = stats.logistic.cdf(u := mixing @ point + shifts)
        gradient, curvatures = sizes * (chances - shares) @ mixing, sizes * chances * (1 - chances)
        return Derivatives(sizes @ (np.logaddexp(0, u) - shares * u), gradient, mixing.T * curvatures @ mixing)

    low, high = np.full(size, -4.0), np.full(size, 4.0)
    found, converged = minimise(criterion, rng.uniform(-4, 4, size), low, high)
    best = optimize.minimize(lambda at: criterion(at)[:2], found, jac=True, bounds=[(-4, 4)] * size, tol=1e-15)
    assert converged
    assert criterion(found).value < best.fun + 1e-4


@pytest.mark.parametrize("statistic", [0.01, 2, 30, 400])
@pytest.mark.parametrize("df", [1, 4, 60])
def test_mixture_tails(statistic, df):
    assert mixture_tail(statistic, np.ones(df), None) == pytest.approx(stats.chi2.sf(statistic, df), rel=1e-6)
    assert mixture_tail(statistic, np.ones(df), 17) == pytest.approx(stats.f.sf(statistic / df, df, 17), rel=1e-6)


def test_a_line_without_noise_or_curve_is_a_line():
    x = np.linspace(0, 1, 200)
    for noise in (0, 0.1 * (-1) ** np.arange(200)):
        model = gam("y ~ s(x)", {"x": x, "y": 3 * x + noise})
        assert_allclose(model.predict({"x": [0.5, 2]}).prediction, [1.5, 6], atol=0.01)
        assert not model.warnings
    assert model.metrics.edf == pytest.approx(2, abs=0.01)


def test_identical_columns_share_one_curve():
    rng = np.random.default_rng(2)
    x = rng.random(300)
    rows = {"x": x, "same": x, "y": rng.normal(np.sin(6 * x), 0.2)}
    both, one = gam("y ~ s(x, k=10) + s(same, k=10)", rows), gam("y ~ s(x, k=10)", rows)
    assert [warning.code for warning in both.warnings] == ["aliased"]
    assert_allclose(both.predict(rows).prediction, one.predict(rows).prediction, atol=1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_rare_events_converge(seed):
    rng = np.random.default_rng(seed)
    rows = {"a": rng.random(1500), "b": rng.lognormal(size=1500)}
    rows["y"] = respond(rng, "binomial", 1.5 * np.sin(5 * rows["a"]) - 5.5)
    model = gam("y ~ s(a, k=10) + s(b, k=10)", rows, family="binomial")
    assert "not_converged" not in [warning.code for warning in model.warnings]
    assert model.predict(rows).prediction.sum() == pytest.approx(rows["y"].sum(), rel=1e-3)


def test_a_fit_that_does_not_converge_says_so_in_every_result(monkeypatch):
    monkeypatch.setattr("knotwork.solver.pirls._MOST_STEPS", 1)
    rows = {"x": np.arange(50.0), "y": np.arange(50) % 7}
    model = gam("y ~ s(x, k=5)", rows, family="poisson")
    for result in (model, model.predict(rows), knotwork.anova([model, model])):
        assert [warning.code for warning in result.warnings] == ["not_converged"]


@pytest.mark.parametrize(
    "family", [name for name, each in FAMILIES.items() if name != "cox" and not issubclass(each, Distribution)]
)
def test_shortcuts_for_many_rows_change_nothing(family, monkeypatch):
    rng = np.random.default_rng(5)
    rows = {"a": np.sort(rng.random(45_000)), "g": rng.integers(0, 3, 45_000)}
    rows["y"] = respond(rng, family, np.sin(5 * rows["a"]) + rows["g"] / 3)
    quick = gam("y ~ s(a, k=10) + factor(g)", rows, family=family).predict(rows, interval="confidence")
    monkeypatch.setattr(construction, "_WORTH_A_WARM_START", np.inf)
    plain = gam("y ~ s(a, k=10) + factor(g)", rows, family=family).predict(rows, interval="confidence")
    assert np.abs((quick.prediction - plain.prediction) / plain.se).max() < 0.01


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_basis_grows_only_where_the_curve_needs_it(family):
    rng = np.random.default_rng(6)
    rows = {"ripple": rng.random(2000), "line": rng.random(2000), "few": rng.integers(0, 4, 2000)}
    eta = 1 + np.sin(80 * rows["ripple"]) + rows["line"]
    model = gam("y ~ s(ripple) + s(line) + s(few)", rows | {"y": (y := respond(rng, family, eta))}, family=family)
    [ripple], [line], [few] = (smooth.k for smooth in model.summary().smooths)
    assert (ripple > 30, line, few) == (True, 10, 4)
    assert np.std(model.predict(rows, scale="link").prediction - eta) < 0.12
    assert model.spec.formula == "y ~ " + " + ".join(
        f's({name}, k = {k}, beyond = "trend")' for name, k in [("ripple", ripple), ("line", 10), ("few", 4)]
    )
    assert knotwork.fit(model.spec, rows | {"y": y}).metrics == model.metrics


def test_a_growing_basis_does_not_starve_a_long_tail():
    rng = np.random.default_rng(7)
    rows = {"x": (x := rng.gamma(4, 1, 30_000)), "y": rng.normal(np.sin(2 * x), 0.3)}
    model, tail = gam("y ~ s(x)", rows), np.linspace(10, 15, 50)
    assert np.abs(model.predict({"x": tail}).prediction - np.sin(2 * tail)).max() < 0.4
    assert knotwork.fit(model.spec, rows).metrics == model.metrics
