"""What the plot of a fit draws when the model keeps rows with gaps."""

import numpy as np
import pytest

from tests.engine.simulate import gam

rng = np.random.default_rng(0)
X, Z, NOISE = rng.uniform(1, 9, (3, 210))
G = rng.choice(["a", "b"], 210, p=[0.2, 0.8])
HAS_X, HAS_G = np.arange(210) % 7 > 0, np.arange(210) % 10 > 0
ROWS = {
    "x": np.where(HAS_X, X, np.nan),
    "z": Z,
    "g": np.where(HAS_G, G, ""),
    "y": X + NOISE,
    "event": X > NOISE,
    "grade": np.digitize(X + NOISE, [8, 12]),
}


def chart_of(formula, **fields):
    return gam(formula, ROWS, missing="effect", **fields).plot("fit", data=ROWS).chart


def first_layer(chart):
    return chart["concat"][0]["layer"][0]["data"]["values"]


def test_rows_without_a_number_are_counted_and_the_rest_keep_their_groups():
    chart = chart_of("y ~ x + g")
    expected = zip(X[HAS_X], ROWS["y"][HAS_X], np.where(HAS_G, G, "(missing)")[HAS_X], strict=True)
    assert [(dot["x"], dot["y"], dot["group"]) for dot in first_layer(chart)] == list(expected)
    assert "210 rows. 30 that miss an input are not drawn" in chart["description"]


def test_observed_shares_are_those_of_the_rows_that_have_the_number():
    dots = first_layer(chart_of("event ~ x", family="binomial"))
    assert sum(dot["rows"] for dot in dots) == HAS_X.sum()
    assert sum(dot["rows"] * dot["y"] for dot in dots) == pytest.approx(ROWS["event"][HAS_X].sum())


@pytest.mark.parametrize(("y", "fields"), [("grade", {"family": "multinomial"}), ("y", {"quantiles": [0.1, 0.9]})])
def test_other_inputs_are_held_at_values_that_rows_have(y, fields):
    chart = chart_of(f"{y} ~ x + z + g", **fields)
    x, z = (np.quantile(each, 0.5, method="lower") for each in (X[HAS_X], Z))
    assert f"held at x = {x:.5g}, z = {z:.5g}, g = b." in chart["description"]
    assert len(chart["concat"]) == 3
    assert None not in {point["y"] for point in first_layer(chart)}
