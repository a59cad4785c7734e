"""The shares of levels and the fingerprint, which are added up part by part."""

import numpy as np
import polars as pl
import pytest

import knotwork
from tests.engine.simulate import gam, in_parts

RNG = np.random.default_rng(0)
ROWS = pl.DataFrame(
    {
        "y": RNG.normal(size=300),
        "x": RNG.random(300),
        "w": RNG.integers(0, 4, 300),
        "sorted": np.sort(RNG.choice(["a", "b", "c"], 300)),
        "count": RNG.integers(1, 4, 300),
        "flag": RNG.random(300) < 0.3,
        "spelled": ["1.0"] * 100 + ["1.50"] * 100 + ["1"] * 50 + ["a"] * 50,  # two parts alone would read numbers
        "late": [None] * 110 + RNG.choice(["u", "v"], 190).tolist(),
    }
)


@pytest.mark.parametrize("term", ["relevel(sorted, 'c')", "factor(count)", "flag", "factor(spelled)", "late"])
def test_shares_are_those_of_the_weight_in_memory_and_in_parts(term):
    whole, parts = (gam(f"y ~ {term}", rows, weights="w", missing="effect") for rows in (ROWS, in_parts(ROWS, 100)))
    [column] = whole.inputs
    labels = ROWS[column.name].cast(pl.String).fill_null("(missing)").to_numpy()
    expected = [np.average(labels == level.lower(), weights=ROWS["w"]) for level in whole.variables[0].levels]
    assert whole.level_shares == parts.level_shares == (pytest.approx(expected),)
    assert whole.provenance.fingerprint == parts.provenance.fingerprint


@pytest.mark.parametrize("method", ["polynomial", "smoothing_spline", "loess", "tree"])
def test_a_model_that_cross_validation_chose_has_the_fingerprint_of_all_rows(method):
    assert knotwork.fit("y ~ x", ROWS, method=method).provenance == gam("y ~ x", ROWS).provenance
