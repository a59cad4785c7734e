"""Scoring in production: unseen levels, nulls and their reasons, kept columns, and a model's fingerprint."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import knotwork
from knotwork.hosting import Table

_RNG = np.random.default_rng(3)
ROWS = pl.DataFrame(
    {
        "x": _RNG.uniform(0, 1, 300),
        "g": _RNG.choice(["a", "b", "c"], 300, p=[0.6, 0.3, 0.1]),
        "h": _RNG.choice(["u", "v"], 300),
        "w": _RNG.uniform(0.5, 2, 300),
    }
).with_columns(y=(pl.col("x") + (pl.col("g") == "b") + _RNG.normal(0, 0.3, 300)).exp())


def gam(formula, rows=ROWS, **fields):
    return knotwork.fit({"method": "gam", "formula": formula, **fields}, rows)


def shares(name):
    return ROWS.group_by(name).agg((pl.col("w").sum() / ROWS["w"].sum()).alias(f"share_{name}"))


@pytest.mark.parametrize(
    "spec",
    [
        {"method": "gam", "formula": "y ~ s(x, by=g) + g * h", "family": "gamma"},
        {"method": "tree", "y": "y", "x": ["x", "g", "h"], "cp": 0.001},
    ],
)
def test_an_unseen_level_gets_the_weighted_average_of_the_others(spec):
    model, options = knotwork.fit(spec | {"weights": "w"}, ROWS), {"scale": "link", "interval": "confidence"}
    new = {"x": [0.3, 0.3, 0.3, None], "g": ["a", "new", "new", "new"], "h": ["u", "u", "new", "u"]}
    found = model.predict(new, unseen="average", **options)
    cells = shares("g").join(shares("h"), how="cross").with_columns(x=0.3)
    each, is_u = model.predict(cells, **options), cells["h"] == "u"
    for row, weights in enumerate(
        [(cells["g"] == "a") & is_u, cells["share_g"] * is_u, cells["share_g"] * cells["share_h"]]
    ):
        mean = np.average(each.prediction, weights=weights)
        assert found.prediction[row] == pytest.approx(mean)
        assert found.se[row] ** 2 == pytest.approx(
            np.average(each.se**2 + (each.prediction - mean) ** 2, weights=weights)
        )
    assert found.extrapolated.tolist() == [False, True, True, False]


def test_averaged_terms_and_quantiles_agree_with_the_averaged_prediction():
    new = {"x": [0.3], "g": ["new"]}
    found = gam("y ~ x + g").predict(new, unseen="average", terms=True)
    assert_allclose(sum(found.terms.values()), found.prediction)
    model, counts = gam("y ~ x + g", quantiles=[0.2, 0.8]), ROWS["g"].value_counts().with_columns(x=0.3)
    expected = np.average(model.predict(counts).quantiles["0.8"], weights=counts["count"])
    assert_allclose(model.predict(new, unseen="average").quantiles["0.8"], expected)


def test_a_model_without_shares_says_so():
    stored = gam("y ~ g").model_dump(exclude={"level_shares", "provenance"})
    with pytest.raises(knotwork.SpecError, match="Fit it again"):
        knotwork.Model.load(stored).predict({"g": ["new"]}, unseen="average")


@pytest.mark.parametrize("unseen", ["refuse", "null", "average"])
def test_a_new_group_is_never_refused(unseen):
    model, new = gam("y ~ x + re(g)"), {"x": [0.5], "g": ["new"]}
    assert model.predict(new, unseen=unseen, extrapolation="refuse").prediction == model.predict(new).prediction


def test_every_null_has_its_reason():
    new = {"x": [0.5, None, 0.5, 1e6, None], "g": ["a", "a", "new", "a", None]}
    found = gam("y ~ x + g", family="gamma").predict(new, unseen="null", reason=True)
    assert np.isfinite(found.prediction).tolist() == [True, False, False, False, False]
    assert found.reason == [None, "missing_input: x", "unseen_level: g", "undefined", "missing_input: x"]
    assert [each.code for each in found.warnings] == ["missing_input", "missing_input", "unseen_level", "undefined"]


@pytest.mark.parametrize("extrapolation", ["extend", "clamp"])
@pytest.mark.parametrize(
    "term",
    [
        *("log1p(x)", "s(log1p(x))", "offset(log1p(x))", "te(log1p(x), x, k=3)", "I(log1p(x) > 0.4)"),
        "interaction(sqrt(x + 1.5) > 1.4, log1p(x) > 0.2)",
        'ifelse(log1p(x) > 0.4, "high", "low")',
        'I(ifelse(log1p(x) > 0.4, "high", "low") == "low")',
    ],
)
def test_an_undefined_transform_spoils_only_its_own_row(term, extrapolation):
    model, new = gam(f"y ~ g + {term}"), pl.DataFrame({"x": [0.5, -2, 0.1, -1], "g": "a"})
    found = model.predict(new, reason=True, interval="confidence", extrapolation=extrapolation)
    sound = model.predict(new[::2], interval="confidence")
    for name in ("prediction", "lower", "upper"):
        assert_allclose(getattr(found, name)[::2], getattr(sound, name))
        assert np.isnan(getattr(found, name)[1::2]).all()
    assert [reason and reason.partition(": ")[0] for reason in found.reason] == [None, "undefined_input"] * 2
    assert [each.code for each in found.warnings] == ["undefined_input"] and not found.extrapolated.any()


def test_a_label_is_undefined_only_if_the_branch_that_is_taken_is():
    model = gam('y ~ ifelse(x > 0.5, ifelse(log(x - 0.5) + sqrt(1 - x) > -1, "high", "middle"), "low")')
    low = ROWS.filter(pl.col("x") <= 0.5)["y"].mean()
    assert model.variables[0].levels == ("high", "low", "middle")
    assert_allclose(model.predict({"x": [-3, 0.2, 2]}).prediction, [low, low, np.nan])
    assert model.predict({"x": [2]}, reason=True).reason[0].startswith("undefined_input")


def test_an_undefined_transform_is_refused_where_extrapolation_is():
    with pytest.raises(knotwork.DataError, match=r"log1p\(x\) is infinite or undefined in row 2"):
        gam("y ~ log1p(x)").predict({"x": [0.5, -2]}, extrapolation="refuse")


@pytest.mark.parametrize("family", ["ordinal", "multinomial"])
def test_a_certain_class_has_a_band_of_no_width(family):
    rows = ROWS.with_columns(size=3 * (pl.col("y").rank() - 1) // len(ROWS))
    found = knotwork.fit("size ~ x", rows, family=family).predict({"x": [-1e6, 1e6]}, interval="confidence")
    for level, chances in found.probabilities.items():
        assert set(chances) <= {0, 1}
        assert_allclose([found.probabilities_lower[level], found.probabilities_upper[level]], [chances] * 2)


@pytest.mark.parametrize("kind", [dict, pl.DataFrame, pd.DataFrame, lambda rows: pl.DataFrame(rows).to_arrow()])
def test_kept_columns_are_not_rounded(kind):
    rows = {"id": [2**62 + 1, 2**62 + 2], "code": ["007", "1.10"], "x": [0.5, None]}
    table = gam("y ~ x").predict(kind(rows), keep=["id", "code"]).to_pandas()
    assert list(table) == ["id", "code", "prediction", "extrapolated"]
    assert (table["id"].tolist(), table["code"].tolist()) == (rows["id"], rows["code"])


@dataclass
class Part:
    start: int

    def __len__(self):
        return 100

    def load(self, columns):
        return Table.of(ROWS.slice(self.start, 100), self.start + 1)


def test_a_fingerprint_follows_the_used_rows_and_nothing_else():
    def fingerprint(rows, formula="y ~ x + g"):
        return gam(formula, rows).provenance.fingerprint

    stream = knotwork.Stream(ROWS.columns, [Part(0), Part(100), Part(200)])
    unusable = ROWS[:1].with_columns(x=None, g=pl.lit("other"))
    reordered = ROWS.with_columns(pl.col("g").cast(pl.Enum(["c", "a", "b"])))
    same = [ROWS.reverse(), ROWS.drop("h").to_dicts(), stream, ROWS.vstack(unusable), reordered]
    assert {*map(fingerprint, same), fingerprint(ROWS, "log(y) ~ g + s(x)")} == {fingerprint(ROWS)}
    changes = [pl.col("x").reverse(), pl.col("g").replace("c", "d"), pl.col("y") * (1 + 1e-15)]
    others = [ROWS, ROWS[1:], ROWS.vstack(ROWS[:1]), *map(ROWS.with_columns, changes)]
    assert len(set(map(fingerprint, others))) == len(others)
    assert gam("y ~ x + g", stream).level_shares == gam("y ~ x + g").level_shares
