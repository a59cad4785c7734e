"""A stream gives the answers of the same rows in memory."""

import operator
import pickle
from itertools import pairwise

import numpy as np
import polars as pl
import pytest

import knotwork
from knotwork import DataError, LimitError, Limits, SpecError, Stream
from knotwork.frames import description
from knotwork.support.run import Run
from knotwork.tables.table import Table
from tests.engine.simulate import Slice


def streamed(frame, *cuts, map=map):
    ends = [0, *(cuts or (len(frame) // 7, len(frame) // 2)), len(frame)]
    parts = [Slice(frame[start:stop], start + 1) for start, stop in pairwise(ends)]
    return Stream(frame.columns, parts, map)


def through_pickle(task, parts):
    return (pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(task))(part))) for part in parts)


def simulate(rows):
    """Sorted by x, with a level that only the last part has, gaps, and rows of weight zero."""
    rng = np.random.default_rng(rows)
    x, z = np.sort(rng.gamma(3, 1, rows)), rng.integers(0, 40, rows) / 4
    mean = np.exp(np.sin(x) / 2 + z / 20)
    return pl.DataFrame(
        {
            "x": x,
            "z": z,
            "g": np.where(np.arange(rows) > rows - 30, "rare", rng.choice(["a", "b", "c"], rows)),
            "w": rng.integers(0, 20, rows) / 10,
            "gaussian": np.where(rng.random(rows) < 0.02, np.nan, mean + rng.normal(0, 0.5, rows)),
            "binomial": np.where(rng.random(rows) < mean / (1 + mean), "yes", "no"),
            "poisson": rng.poisson(mean),
            "quasi_poisson": rng.poisson(mean) * 2,
            "gamma": rng.gamma(2, mean / 2),
            "negative_binomial": rng.negative_binomial(3, 3 / (3 + mean)),
            "tweedie": rng.gamma(2 * rng.poisson(mean), 0.5),
        }
    )


SMALL, LARGE = simulate(900), simulate(260_000)  # the sample holds all of one, and part of the other


def gam(formula, **fields):
    return {"method": "gam", "formula": formula, **fields}


def assert_same(spec, frame, stream=None):
    ours, whole = knotwork.fit(spec, stream or streamed(frame)), knotwork.fit(spec, frame)
    assert (ours.spec, ours.inputs, ours.warnings) == (whole.spec, whole.inputs, whole.warnings)
    assert ours.metrics.model_dump(exclude_none=True) == pytest.approx(
        whole.metrics.model_dump(exclude_none=True), rel=1e-8
    )
    rows = frame[:: len(frame) // 200 + 1]
    got, expected = (model.predict(rows, interval="confidence") for model in (ours, whole))
    for field in ("prediction", "lower", "upper"):
        np.testing.assert_allclose(getattr(got, field), getattr(expected, field), rtol=1e-8, atol=1e-9)
    for probability, curve in (expected.quantiles or {}).items():
        np.testing.assert_allclose(got.quantiles[probability], curve, rtol=1e-8, atol=1e-9)
    estimates = [[each.estimate for each in model.summary().coefficients] for model in (ours, whole)]
    assert estimates[0] == pytest.approx(estimates[1], rel=1e-7, abs=1e-9)
    return ours


@pytest.mark.parametrize(
    "family", ["gaussian", "binomial", "poisson", "quasi_poisson", "gamma", "negative_binomial", "tweedie"]
)
def test_every_family_equals_the_fit_in_memory(family):
    assert_same(gam(f"{family} ~ ns(x, knots=[2, 4]) + s(z) + g", family=family, weights="w"), LARGE)


@pytest.mark.parametrize(
    "spec",
    [
        gam("gaussian ~ s(z, k=6)", quantiles=[0.2]),
        gam("poisson ~ re(g) + I(x > 3) + offset(log(x))", family="poisson"),
        {"method": "polynomial", "y": "gaussian", "x": ["x", "z"], "degree": 4},
        {"method": "polynomial", "y": "gaussian", "x": "x", "degree": 6, "penalty": "lasso", "strength": 0.01},
        {"method": "step", "y": "gaussian", "x": "x", "bins": 300, "placement": "uniform"},
    ],
)
def test_what_a_sample_would_get_wrong_comes_from_all_rows(spec):
    assert_same(spec, LARGE)


@pytest.mark.parametrize(
    "spec",
    [
        gam("gaussian ~ s(x, by=g, k=5) + te(x, z)", weights="w"),
        gam('gaussian ~ s(z, shape="increasing") + I(g == "a")'),
        {"method": "natural_spline", "y": "gaussian", "x": "x"},
        {"method": "loess", "y": "gaussian", "x": "x"},
        {"method": "tree", "y": "gaussian", "x": ["x", "g"]},
    ],
)
def test_a_small_stream_gives_the_same_choices_and_everything_pickles(spec):
    assert_same(spec, SMALL, streamed(SMALL, 0, 1, 300, map=through_pickle))


def test_a_pass_over_many_parts_is_few_tasks_that_each_return_one_sum():
    returned = []

    def recording(task, batches):
        returned.extend(through_pickle(task, batches))
        return returned

    stream = streamed(pl.DataFrame({"x": np.arange(1_000.0)}), *range(1, 1_000), map=recording)
    assert stream.total(len, operator.add, ["x"], Run()) == 1_000
    assert returned == [4] * 250
    returned.clear()
    assert list(stream.each(len, ["x"], Run())) == [1] * 1_000
    assert len(returned) == 250


def test_knots_from_a_sorted_file_are_fair_and_do_not_depend_on_the_parts():
    spec = {"method": "natural_spline", "y": "gamma", "x": "x", "df": 5}
    one, other = (knotwork.fit(spec, streamed(LARGE, *cuts)) for cuts in ([5], [100_000, 200_001]))
    assert one.spec == other.spec
    assert np.searchsorted(LARGE["x"], one.spec.knots) / len(LARGE) == pytest.approx([0.2, 0.4, 0.6, 0.8], abs=1e-4)
    line = knotwork.fit({"method": "linear", "y": "gamma", "x": "x"}, LARGE)
    assert knotwork.anova([line, one]).tests[0].df == pytest.approx(4)


def test_samples_are_nested_and_out_of_step_with_cycles():
    table = Table.of({"x": np.zeros(100_000)})
    few, many = table.hashed_sample(0.01), table.hashed_sample(0.1)
    assert set(few) < set(many)
    for cycle in (2, 7, 10, 24):
        assert np.bincount(many % cycle) == pytest.approx(10_000 / cycle, rel=0.02)


def test_mostly_missing_rows_still_give_a_full_sample():
    frame = LARGE.with_columns(pl.when(pl.col("z") < 5).then("poisson"))
    assert_same(gam("poisson ~ s(z)", family="poisson"), frame)


def test_parts_may_be_unusable_or_read_their_text_differently():
    codes = ["1.50", "2.5"] * 20 + ["1", "2"] * 20 + ["V1", "1.50"] * 20 + [None] * 40
    frame = SMALL[:160].with_columns(code=pl.Series(codes), dose=pl.Series(codes).replace("V1", "7"))
    for name, levels in (("code", ("1", "1.50", "2", "2.5", "V1")), ("dose", None)):
        for spec in (gam(f"gamma ~ {name}"), {"method": "tree", "y": "gamma", "x": name, "cp": 0}):
            assert assert_same(spec, frame, streamed(frame, 40, 80, 120)).inputs[0].levels == levels


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("x", np.inf, "infinite or undefined in row 200001"),
        ("w", -1.0, "negative weight in row 200001"),
        ("poisson", -1, "row 200001 has -1"),
    ],
)
def test_a_bad_cell_is_named_by_its_row_in_the_whole_table(column, value, message):
    frame = LARGE.with_columns(LARGE[column].clone().scatter(200_000, value))
    with pytest.raises(DataError, match=message):
        knotwork.fit(gam("poisson ~ x", family="poisson", weights="w"), streamed(frame))


def test_refusals(monkeypatch):
    with pytest.raises(SpecError, match=r"gamma ~ s\(x\)"):
        knotwork.fit({"method": "smoothing_spline", "y": "gamma", "x": "x"}, streamed(SMALL))
    with pytest.raises(SpecError, match="'loo' needs all rows in memory"):
        knotwork.cross_validate(gam("gamma ~ x"), streamed(SMALL), folds="loo")
    with pytest.raises(DataError, match="Did you mean 'gamma'"):
        knotwork.fit(gam("gama ~ x"), streamed(SMALL))
    with pytest.raises(DataError, match="each misses 'x'"):
        knotwork.fit(gam("gamma ~ x"), streamed(SMALL.with_columns(x=None)))
    with pytest.raises(DataError, match="category in some parts and a number in others"):
        knotwork.fit(gam("gamma ~ x"), Stream(SMALL.columns, [Slice(SMALL, 1), Slice(SMALL.with_columns(x="g"), 901)]))
    unloadable = Stream(["y", "x"], [range(500)])
    with pytest.raises(LimitError, match="500 rows × 2 columns"):
        knotwork.fit({"method": "tree", "y": "y", "x": "x"}, unloadable, limits=Limits(collected_values=999))
    monkeypatch.setattr(description, "_MOST_LEVELS", 500)
    with pytest.raises(LimitError, match="identifiers"):
        knotwork.fit(gam("gamma ~ factor(x)"), streamed(SMALL))


@pytest.mark.parametrize(
    "folds",
    [
        4,
        {"holdout": 0.3},
        {"column": "g"},
        {"group": "z", "count": 4},
        {"blocked": "z", "count": 4},
        {"forward": "z", "count": 3},
    ],
)
@pytest.mark.parametrize("family", ["gaussian", "binomial", "negative_binomial"])
def test_folds_equal_those_in_memory(folds, family):
    spec, grid = gam("", family=family, weights="w"), {"formula": [f"{family} ~ {each}" for each in ("s(x) + g", "z")]}
    ours = knotwork.cross_validate(spec, streamed(SMALL, 1, 400, map=through_pickle), grid=grid, folds=folds)
    whole = knotwork.cross_validate(spec, SMALL, grid=grid, folds=folds)
    assert (ours.n, ours.folds, ours.warnings) == (whole.n, whole.folds, whole.warnings)
    for got, expected in zip(ours.results, whole.results, strict=True):
        for field in ("score", "se", "training_score", "edf"):
            assert getattr(got, field) == pytest.approx(getattr(expected, field), rel=1e-7)


@pytest.mark.parametrize("folds", [5, {"holdout": 0.3}, {"group": "z", "count": 4}])
def test_random_folds_follow_the_seed_and_not_the_parts(folds):
    def score(seed, *cuts):
        return knotwork.cross_validate(gam("gaussian ~ s(x)"), streamed(SMALL, *cuts), folds=folds, seed=seed).best

    assert score(1, 10).score == pytest.approx(score(1, 333, 700).score, rel=1e-9)
    assert score(1).score != score(2).score
    assert score(1).score == pytest.approx(knotwork.cross_validate(gam("gaussian ~ s(x)"), SMALL).best.score, rel=0.25)


@pytest.mark.parametrize("kind", [pl.Float64, pl.String])
def test_groups_stay_together(kind):
    frame = SMALL.with_columns(group=pl.format("{}a", "z") if kind is pl.String else "z", y=pl.col("z") * 4 % 2)
    study = knotwork.cross_validate(gam("y ~ factor(z)"), streamed(frame), folds={"group": "group", "count": 4})
    assert study.best.training_score == pytest.approx(0, abs=1e-20)
    assert study.best.score >= 0.24  # no better than the mean, as no fold has seen the groups that it scores


def test_complexity_is_chosen_on_all_rows():
    frame = LARGE.with_columns(
        y=pl.col("z") ** 3 / 100 + pl.col("gamma") - (pl.col("x").sin() / 2 + pl.col("z") / 20).exp()
    )
    model = knotwork.fit({"method": "polynomial", "y": "y", "x": "z"}, streamed(frame))
    scores = [point.score for point in model.selection[0].curve]
    assert model.spec.degree >= 3
    assert scores[0] > scores[1] > scores[2] == pytest.approx(model.metrics.deviance / len(frame), rel=0.05)


def test_a_comparison_leaves_out_what_cannot_stream():
    results = knotwork.compare(None, streamed(SMALL[::5]), y="gamma", x="x", folds=2).results
    assert [each.spec.method for each in results if each.score] == [
        *("linear", "polynomial", "step", "natural_spline", "loess", "gam", "tree")
    ]


@pytest.mark.parametrize("fields", [{"ar1": True}, {}], ids=["ar1", "automatic"])
def test_a_series_is_put_in_order_across_parts(fields):
    noise = np.convolve(np.random.default_rng(0).normal(size=600), 0.7 ** np.arange(20))[:600]
    frame = pl.DataFrame({"t": np.arange(600) % 200, "g": np.repeat(["a", "b", "c"], 200), "y": noise})
    spec = gam("y ~ s(t)", series={"time": "t", "group": "g"}, **fields)
    assert 0.6 < assert_same(spec, frame.sample(fraction=1, shuffle=True, seed=0)).metrics.rho < 0.8
