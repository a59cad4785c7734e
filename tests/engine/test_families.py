import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from scipy.special import expit, gammaln, xlogy

import knotwork
import knotwork.families
from knotwork.families.counts import poisson_peak
from knotwork.families.distribution import Distribution
from knotwork.families.histogram import WeightedHistogram
from tests.engine.simulate import respond

FAMILIES = {
    name: family
    for name, family in knotwork.families.FAMILIES.items()
    if not issubclass(family, Distribution) and name != "cox"
}
ETA = np.linspace(-2, 2, 40)


def tweedie_density(y, mu, scale, power):
    claims, shape = mu ** (2 - power) / (scale * (2 - power)), (2 - power) / (power - 1)
    counts = np.arange(1, 3000)[:, None]
    amounts = stats.gamma.pdf(y, counts * shape, scale=mu / claims / shape)
    return np.where(y == 0, np.exp(-claims), (stats.poisson.pmf(counts, claims) * amounts).sum(axis=0))


@pytest.mark.parametrize(("name", "link"), [(name, link) for name, family in FAMILIES.items() for link in family.links])
def test_derivatives_of_the_losses(name, link):
    rng, family, step = np.random.default_rng(1), FAMILIES[name](link), 1e-6
    y, weights = respond(rng, name, ETA / 2), rng.uniform(0.5, 2, len(ETA))
    mu = expit(ETA / 2) if family.is_chance else np.exp(ETA / 2)
    eta = family.link.eta(mu)
    below, here, above = (family.losses(y, weights, eta + move) for move in (-step, 0, step))
    assert_allclose((below.deviance - above.deviance) / (4 * step), here.score, 1e-7, 1e-7)
    assert_allclose((below.score - above.score) / (2 * step), here.weight, 1e-7, 1e-7)
    assert_allclose((above.weight - below.weight) / (2 * step), here.weight_slope, 1e-7, 1e-7)
    slopes = (family.link.mean(eta + step) - family.link.mean(eta - step)) / (2 * step)
    assert_allclose(family.losses(y, weights, eta, expected=True).weight, weights * slopes**2 / family.variance(mu))
    assert_allclose(family.link.mean(eta), mu)


@pytest.mark.parametrize(
    ("name", "shape", "scale", "density"),
    [
        ("poisson", 0, 1, stats.poisson.pmf),
        ("gamma", 0, 0.4, lambda y, mu: stats.gamma.pdf(y, 2.5, scale=0.4 * mu)),
        ("gaussian", 0, 0.4, lambda y, mu: stats.norm.pdf(y, np.log(mu), 0.4**0.5)),
        ("inverse_gaussian", 0, 0.4, lambda y, mu: stats.invgauss.pdf(y, 0.4 * mu, scale=2.5)),
        ("negative_binomial", 2.5, 1, lambda y, mu: stats.nbinom.pmf(y, 2.5, 2.5 / (2.5 + mu))),
        ("tweedie", 1.3, 0.8, lambda y, mu: tweedie_density(y, mu, 0.8, 1.3)),
        ("tweedie", 1.9, 0.05, lambda y, mu: tweedie_density(y, mu, 0.05, 1.9)),
        ("tweedie", 1.02, 0.02, lambda y, mu: tweedie_density(y, mu, 0.02, 1.02)),
    ],
)
def test_log_likelihoods(name, shape, scale, density):
    y = respond(np.random.default_rng(2), name, ETA)
    ours = FAMILIES[name](parameter=shape).log_likelihood_at(y, np.ones(len(y)), ETA, scale)
    assert ours == pytest.approx(np.log(density(y, np.exp(ETA))).sum(), rel=1e-6)


def test_the_peak_of_a_poisson_is_right_for_counts_that_share_a_slot():
    counts = np.random.default_rng(0).choice([0, 0.5, 1, 1.5, 254, 254.5, 255, 256, 9999, 10_001, 1e5], 300)
    assert_allclose(poisson_peak(counts), xlogy(counts, counts) - counts - gammaln(counts + 1), rtol=1e-9)


@pytest.mark.parametrize("eta", [-800, -40, 0, 40, 800])
def test_binomial_losses_keep_their_digits_in_the_tails(eta):
    y = np.array([0, 0.3, 1])
    losses = FAMILIES["binomial"]().losses(y, np.ones(3), np.full(3, float(eta)))
    saturated = xlogy(y, y) + xlogy(1 - y, 1 - y)
    assert_allclose(losses.deviance / 2, y * np.logaddexp(0, -eta) + (1 - y) * np.logaddexp(0, eta) + saturated)
    assert_allclose(losses.score, y * expit(-eta) - (1 - y) * expit(eta))
    assert_allclose(losses.weight, expit(eta) * expit(-eta))


def test_a_histogram_sums_like_its_rows():
    rng = np.random.default_rng(3)
    values, weights = np.append(rng.lognormal(0, 2, 5000), [0] * 9), rng.random(5009)
    histogram = WeightedHistogram.of(values[:3000], weights[:3000]) + WeightedHistogram.of(
        values[3000:], weights[3000:]
    )
    assert len(histogram.values) < 500
    assert histogram.weights @ gammaln(histogram.values + 0.7) == pytest.approx(
        weights @ (gammaln(values + 0.7) * (values > 0)), rel=1e-10
    )


@pytest.mark.parametrize("probability", [0.025, 0.5, 0.975])
def test_tweedie_quantiles(probability):
    mu = np.array([0.05, 2.0, 300.0])
    quantiles = FAMILIES["tweedie"](parameter=1.4).quantile(probability, mu, 0 * mu, 0.9, np.ones(3))
    for mean, quantile in zip(mu, quantiles, strict=True):
        grid = np.linspace(1e-12, quantile + 1e-11, 301)
        at_zero = tweedie_density(np.zeros(1), mean, 0.9, 1.4)[0]
        below = at_zero + integrate.simpson(tweedie_density(grid, mean, 0.9, 1.4), x=grid)
        assert below == pytest.approx(max(probability, at_zero), abs=1e-3)


@pytest.mark.parametrize("name", sorted(FAMILIES.keys() - {"binomial"}))
def test_prediction_intervals_cover_new_rows(name):
    rng = np.random.default_rng(4)
    x = rng.random(4000)
    y, new = (respond(rng, name, 3 * (name != "quasi_binomial") + np.sin(5 * x)) for _ in range(2))
    model = knotwork.fit({"method": "gam", "formula": "y ~ s(x)", "family": name}, {"x": x, "y": y})
    result = model.predict({"x": x}, interval="prediction", level=0.9)
    assert 0.88 < np.mean((result.lower <= new) & (new <= result.upper)) < 0.94
    if "poisson" in name or name == "negative_binomial":
        assert (result.upper % 1 == 0).all()


def test_binomial_prediction_intervals_are_shares_of_the_trials():
    rows = {"x": [0, 1, 2, 3], "y": [0.2, 0.4, 0.5, 0.8], "trials": [10, 10, 20, 20]}
    model = knotwork.fit({"method": "linear", "x": "x", "y": "y", "family": "binomial", "weights": "trials"}, rows)
    result = model.predict(rows, interval="prediction")
    for share, chance in (result.lower, 0.025), (result.upper, 0.975):
        assert_allclose(share * rows["trials"], stats.binom.ppf(chance, rows["trials"], result.prediction))
