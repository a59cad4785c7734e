import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import knotwork
from knotwork.scikit import KnotworkClassifier, KnotworkRegressor

RNG = np.random.default_rng(1)
X = RNG.random((300, 1))
Y = RNG.normal(np.sin(8 * X[:, 0]), 0.3)


@parametrize_with_checks([KnotworkRegressor(), KnotworkClassifier()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_grid_search_over_specs_in_a_pipeline():
    specs = [{"method": "linear"}, {"method": "natural_spline", "df": 6}, {"method": "tree", "cp": 0.2}]
    search = GridSearchCV(make_pipeline(StandardScaler(), KnotworkRegressor()), {"knotworkregressor__spec": specs})
    assert search.fit(X, Y).best_index_ == 1


def test_a_formula_on_a_data_frame_gives_the_engines_answer():
    frame, labels = pd.DataFrame({"x": X[:, 0], "g": ["a", "b"] * 150}), np.where(Y > 0, "up", "down")
    spec = {"method": "gam", "formula": "move ~ s(x) + g"}
    expected = knotwork.fit(spec | {"family": "binomial"}, frame.assign(move=labels)).predict(frame).prediction
    assert_allclose(KnotworkClassifier(spec).fit(frame, labels).predict_proba(frame)[:, 1], expected)
