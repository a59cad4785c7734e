import numpy as np
import pytest

import knotwork
from knotwork.selection import automatic

OPEN = [
    ("degree", {"method": "polynomial"}),
    ("bins", {"method": "step"}),
    ("bins", {"method": "step", "placement": "adaptive"}),
    ("pieces", {"method": "piecewise_polynomial"}),
    ("df", {"method": "regression_spline"}),
    ("df", {"method": "natural_spline"}),
    ("span", {"method": "loess"}),
    ("cp", {"method": "tree"}),
    ("strength", {"method": "natural_spline", "df": 20, "penalty": "ridge"}),
    ("strength", {"method": "natural_spline", "df": 20, "penalty": "lasso"}),
]


def wave(rows, frequency=7, noise=0.3):
    rng = np.random.default_rng(0)
    x = np.sort(rng.random(rows))
    return {"x": x, "y": np.sin(frequency * x) + rng.normal(0, noise, rows), "truth": np.sin(frequency * x)}


def fit(spec, data, **options):
    return knotwork.fit({"y": "y", "x": "x", **spec}, data, **options)


def error(model, data):
    return np.sqrt(np.mean((model.predict(data).prediction - data["truth"]) ** 2))


@pytest.mark.parametrize(("field", "spec"), OPEN)
def test_the_choice_is_the_lowest_point_of_its_curve_whatever_the_units(field, spec):
    data, heard = wave(300), []
    model = fit(spec, data, progress=heard.append)
    [choice] = model.selection
    assert choice.field == field
    assert getattr(model.spec, field) == choice.value == min(choice.curve, key=lambda point: point.score).value
    assert error(model, data) < (0.2 if spec["method"] in ("step", "tree") else 0.1)
    assert 0 <= min(heard) < max(heard) <= 1
    assert knotwork.Model.load(model.model_dump(mode="json")).selection == model.selection
    assert knotwork.fit(model.spec, data).metrics == model.metrics

    rescaled = fit(spec, {"x": 2000 + 1e3 * data["x"], "y": 1e-6 * data["y"] + 1e-3})
    assert rescaled.selection[0].value == pytest.approx(choice.value * (1e-6 if field == "strength" else 1))


@pytest.mark.parametrize(("field", "spec"), OPEN[:8])
@pytest.mark.parametrize("x", [[0, 1], [0, 1, 2, 3], [0] * 20 + [1] * 20, [0] * 30 + [1, 2, 3, 1e6]])
def test_works_wherever_the_simplest_does(field, spec, x):
    data = {"x": np.array(x, float), "y": np.cos(np.arange(len(x)))}
    simplest = {"bins": 2, "df": 3 if spec["method"] == "regression_spline" else 1}.get(field, 1)
    try:
        fit({**spec, field: simplest}, data)
    except knotwork.DataError:
        with pytest.raises(knotwork.DataError, match="distinct"):
            fit(spec, data)
    else:
        assert np.isfinite(fit(spec, data).predict(data).prediction).all()


@pytest.mark.parametrize("degree", [0, 1, 3])
def test_an_exact_polynomial_gets_its_own_degree(degree):
    x = np.linspace(1, 4, 50)
    assert fit({"method": "polynomial"}, {"x": x, "y": 0.1 + x**degree}).spec.degree == max(degree, 1)


@pytest.mark.parametrize("method", ["natural_spline", "loess"])
def test_finds_ripples_that_the_simple_candidates_miss(method):
    data = wave(1500, frequency=80)
    assert error(fit({"method": method}, data), data) < 0.1


@pytest.mark.parametrize("method", ["polynomial", "natural_spline", "tree"])
def test_many_rows_take_one_holdout(method, monkeypatch):
    monkeypatch.setattr(automatic, "_WORTH_FOLDS", 1000)
    data = wave(3000)
    model = fit({"method": method}, data)
    assert model.selection[0].folds == 1
    assert error(model, data) < (0.1 if method == "tree" else 0.04)


@pytest.mark.parametrize("family", ["binomial", "poisson", "gamma"])
def test_chooses_a_size_and_then_a_strength_in_any_family(family):
    data, rng = wave(400), np.random.default_rng(1)
    mean = 1 / (1 + np.exp(-2 * data["truth"]))
    y = {"binomial": rng.random(400) < mean, "gamma": rng.gamma(5, mean / 5)}.get(family, rng.poisson(6 * mean))
    model = fit({"method": "natural_spline", "family": family, "penalty": "lasso"}, data | {"y": y})
    assert [choice.field for choice in model.selection] == ["df", "strength"]
    assert np.corrcoef(model.predict(data).prediction, mean)[0, 1] > 0.95


def test_a_full_spec_has_no_selection():
    assert fit({"method": "step", "cuts": [0.5]}, wave(50)).selection == ()


def test_a_curve_that_isolates_two_stray_events_is_not_chosen():
    data = wave(200) | {"y": np.isin(np.arange(200), [60, 130])}
    model = fit({"method": "natural_spline", "family": "binomial"}, data)
    assert (model.spec.df, model.doubts) == (1, ())
