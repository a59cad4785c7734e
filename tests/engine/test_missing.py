"""Missing inputs, and the formulas that depend on the table: '.' and cbind()."""

import numpy as np
import polars as pl
import pytest

import knotwork
from knotwork import DataError, Model, SpecError
from tests.engine.simulate import gam, in_parts


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(3)
    x, z, g = rng.normal(size=400), rng.uniform(1, 2, 400), rng.choice(["a", "b"], 400)
    lost, unnamed = rng.uniform(size=400) < 0.2, rng.uniform(size=400) < 0.1
    lost[:100] = True
    y = np.where(lost, 5, x) + z + np.where(unnamed, -2, g == "b") + rng.normal(0, 0.1, 400)
    labels = [None if gap else level for gap, level in zip(unnamed, g, strict=True)]
    return pl.DataFrame({"y": y, "x": np.where(lost, np.nan, x), "z": z, "g": labels})


def by_least_squares(rows):
    x, g = rows["x"].to_numpy(), rows["g"].fill_null("").to_numpy()
    matrix = np.column_stack([np.ones(len(x)), np.nan_to_num(x), np.isnan(x), rows["z"], g == "b", g == ""])
    return matrix @ np.linalg.lstsq(matrix, rows["y"].to_numpy())[0]


def test_gaps_get_their_own_effect(rows):
    model = gam("y ~ x + z + g", rows, missing="effect")
    assert (model.metrics.n, model.warnings) == (400, ())
    assert model.spec.formula == "y ~ x + z + g + is.na(x)"
    stored = Model.load(model.model_dump(mode="json"))
    for each in (model, stored, knotwork.fit(model.spec, rows)):
        np.testing.assert_allclose(each.predict(rows).prediction, by_least_squares(rows))


def test_a_stream_fills_as_a_table_does(rows):
    stream = in_parts(rows, 100)
    model = gam("y ~ x + z + g", stream, missing="effect")
    np.testing.assert_allclose(model.predict(rows).prediction, by_least_squares(rows))


def test_every_row_is_scored(rows):
    model = gam("y ~ s(x) + log(z) + g", rows.drop_nulls(), missing="effect")
    new = {"x": [None, 0, 0, 0, 0, 0], "z": [1.5, None, 1.5, 1.5, 1.5, 1.5], "g": ["a", "a", "a", "b", None, "new"]}
    lost, _, a, b, unnamed, unseen = (found := model.predict(new).prediction)
    assert np.isfinite(found).all()
    assert (lost, unnamed) == pytest.approx((6.5, unseen), abs=0.1)
    assert a < unseen < b
    with pytest.raises(DataError, match="missing"):
        model.predict(new, unseen="refuse")


def test_the_rest_of_the_product_takes_gaps(rows):
    model = gam("y ~ s(x) + z + g", rows, missing="effect")
    effects = {effect.term: effect for effect in knotwork.effects(model, rows).effects}
    assert effects["g"].axes[0].values == ["a", "b", "(missing)"]
    assert np.diff(effects["is.na(x)"].estimate) == pytest.approx(5, abs=0.2)
    assert knotwork.evaluate(model, rows).n == 400
    assert knotwork.diagnostics(model, rows).warnings == ()
    scores = knotwork.cross_validate(model.spec, rows)
    assert (scores.n, scores.best.score) == pytest.approx((400, 0.01), abs=0.003)


def test_columns_with_the_same_gaps_share_a_term(rows):
    model = gam("y ~ x + w", rows.with_columns(w=pl.col("x") ** 2), missing="effect")
    assert model.spec.formula == "y ~ x + w + is.na(x)"


def test_is_na_keeps_the_rows_that_it_fills(rows):
    named = rows.with_columns(pl.col("g").fill_null("c"))
    model = gam("y ~ ifelse(is.na(x), 0, x) + is.na(x) + z + g", named)
    np.testing.assert_allclose(model.predict(named).prediction, by_least_squares(rows))
    assert gam("y ~ I(is.na(x) | x > 0)", rows).metrics.n == 400
    assert gam("y ~ x + is.na(g)", rows).metrics.n == rows["x"].is_not_nan().sum()


def test_a_dot_is_every_other_column(rows):
    model = gam("log(y + 9) ~ .^2 - x:z", rows)
    assert model.metrics == gam("log(y + 9) ~ x + z + g + x:g + z:g", rows).metrics
    assert knotwork.fit(model.spec, rows.with_columns(more=1)).metrics == model.metrics
    assert knotwork.cross_validate({"method": "gam", "formula": "y ~ ."}, rows).best.edf == 4
    with pytest.raises(SpecError, match="it has none"):
        gam("y ~ .", rows.select("y"))


def test_cbind_is_a_share_weighted_by_its_trials():
    rng = np.random.default_rng(4)
    x, n, w = rng.normal(size=60), rng.integers(0, 9, 60), rng.integers(1, 3, 60)
    k = rng.binomial(n, 1 / (1 + np.exp(-x)))
    rows = {"x": x, "k": k, "n": n, "w": w, "share": k / np.maximum(n, 1), "both": n * w}
    for weights, same in ((None, "n"), ("w", "both")):
        model = gam("cbind(k, n - k) ~ x", rows, family="binomial", weights=weights)
        assert model.metrics == gam("share ~ x", rows, family="binomial", weights=same).metrics
    assert knotwork.cross_validate(model.spec, rows).n == np.count_nonzero(n)
    with pytest.raises(DataError, match="'f' is a negative count or weight in row 2"):
        gam("cbind(k, f) ~ x", {"x": [1, 2, 3], "k": [1, 2, 1], "f": [1, -2, 3]}, family="binomial")
    with pytest.raises(SpecError, match="needs family 'binomial'"):
        gam("cbind(k, n - k) ~ x", rows)
