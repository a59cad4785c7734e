"""Links other than a family's default, where they are hardest. The numbers are `glm`'s, given a start."""

import numpy as np
import pytest

from knotwork import DataError
from knotwork.families.links import LINKS
from tests.engine.simulate import gam


@pytest.mark.parametrize(
    ("family", "link"),
    [("inverse.gaussian", None), ("gaussian", "inverse"), ("gaussian", "log"), ("gamma", "identity"), ("Gamma", None)],
)
@pytest.mark.parametrize("unit", [1e-12, 1e5, 1e12])
def test_the_unit_of_the_response_does_not_matter(family, link, unit):
    rng = np.random.default_rng(0)
    y = rng.wald((0.1 + (x := rng.random(200))) ** -0.5, 30)
    plain, scaled = (gam("y ~ x", {"x": x, "y": y * each}, family=family, link=link) for each in (1, unit))
    assert scaled.predict({"x": [0]}).prediction / unit == pytest.approx(plain.predict({"x": [0]}).prediction, rel=1e-6)


@pytest.mark.parametrize(
    ("y", "family", "link", "deviance"),
    [([0, 1, 0, 1, 1, 1], "binomial", "log", 5.305), ([0, 0, 0, 1, 4, 9], "poisson", "identity", 10.315)],
)
def test_a_best_fit_on_the_edge_is_found_and_flagged(y, family, link, deviance):
    model = gam("y ~ x", {"x": range(1, 7), "y": y}, family=family, link=link)
    assert model.metrics.deviance == pytest.approx(deviance, abs=1e-3)
    assert [warning.code for warning in model.predict({"x": [1]}).warnings] == ["boundary"]


def test_a_square_root_does_not_fold_over():
    rows = {"x": range(1, 8), "y": [1, 0.1, 0.1, 1, 4, 9, 16]}
    assert gam("y ~ x", rows, link="sqrt").predict(rows, scale="link").prediction.min() >= 0
    with pytest.raises(DataError, match="possible mean under the link 'sqrt'"):
        gam("y ~ 0 + I(x - 3)", rows, link="sqrt")


def test_no_intercept_under_a_link_with_no_mean_at_zero():
    model = gam("y ~ 0 + x", {"x": [1, 2, 3, 4], "y": [1, 0.7, 0.6, 0.5]}, family="inverse.gaussian")
    assert model.summary().coefficients[0].estimate == pytest.approx(0.982741, abs=1e-6)


def test_an_inverse_link_is_refused_for_a_response_of_both_signs():
    with pytest.raises(DataError, match="both signs"):
        gam("y ~ g", {"g": list("aaabbb"), "y": [4, 5, 6, -1, -2, -3]}, link="inverse")


@pytest.mark.parametrize("link", LINKS.values(), ids=LINKS)
@np.errstate(all="ignore")
def test_a_mean_and_slope_together_are_as_they_are_apart(link):
    eta = np.array([-np.inf, -800, -40, -1, 0.3, 2, 40, 800, np.inf, np.nan])
    np.testing.assert_allclose(link.mean_and_slope(eta), (link.mean(eta), link.slopes(eta)[0]), 1e-14, 1e-300)
