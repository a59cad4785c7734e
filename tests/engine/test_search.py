"""The method `auto`, on tables whose truth is known, and the terms that it is made of."""

import duckdb
import numpy as np
import polars as pl
import pytest
import scipy

import knotwork
from knotwork import DataError, Limits, Model, SpecError
from knotwork.search.candidates import Candidate, Prior
from knotwork.search.evidence import Pool
from knotwork.search.features import read_features
from knotwork.search.sample import read_sample
from knotwork.specs.methods import AutoSpec
from knotwork.support.run import Run
from knotwork.tables.table import Table
from tests.engine.simulate import gam, in_parts

AUTO = {"method": "auto", "y": "y"}


def draw(n, seed):
    rng = np.random.default_rng(seed)
    size, age, a, b = rng.lognormal(size=n), rng.integers(18, 80, n), *rng.uniform(-1, 1, (2, n))
    region, score = rng.choice(["east", "north", "west"], n), rng.normal(size=n)
    lost = rng.uniform(size=n) < 0.1
    truth = np.log(size) + 2 * (age >= 65) + 3 * a * b + (region == "west") * (1 + a) + np.where(lost, -2, score)
    return pl.DataFrame(
        {
            "customer_id": rng.permutation(n),
            "ticket": [f"T{seed}-{row}" for row in range(n)],
            "size": size,
            "size in feet": 10.76 * size,
            "age": age,
            "a": a,
            "b": b,
            "region": region,
            "score": pl.Series(np.where(lost, np.nan, score), nan_to_null=True),
            "noise": rng.normal(size=n),
            "version": np.ones(n),
            "notes": [None] * n,
            "y": truth + rng.normal(0, 0.5, n),
        }
    ), truth


ROWS, _ = draw(1500, 0)
NEW, TRUTH = draw(500, 1)


@pytest.fixture(scope="module")
def model():
    return knotwork.fit(AUTO, ROWS)


def error(model, rows, truth):
    return np.sqrt(np.mean((model.predict(rows).prediction - truth) ** 2))


def test_it_finds_the_curves_the_jump_the_gaps_and_the_interactions(model):
    assert error(model, NEW, TRUTH) < 0.15
    assert "jump(age, at = 64.5" in model.spec.formula
    assert {"shrunk(a,b)", "shrunk(a,region)", "shrunk(is.na(score))"} <= set(model.importance)
    assert (model.metrics.n, model.warnings) == (1500, ())


def test_it_says_why_columns_were_left_out(model):
    assert {each.column: each.reason for each in model.summary().left_out} == {
        "customer_id": "identifier",
        "ticket": "identifier",
        "size in feet": "duplicate",
        "noise": "no_effect",
        "version": "constant",
        "notes": "empty",
    }


def test_importance_ranks_the_terms_that_explain_each_row(model):
    prediction = model.predict(ROWS, terms=True)
    np.testing.assert_allclose(sum(prediction.terms.values()), prediction.prediction, atol=1e-10)
    shares = list(model.importance.values())
    assert shares == sorted(shares, reverse=True)
    assert sum(shares) == pytest.approx(1)
    ratio = model.importance["shrunk(size)"] / model.importance["shrunk(a,b)"]
    assert ratio == pytest.approx(np.sqrt(2 / np.pi) / 0.75, rel=0.1)  # E|normal| over E|3ab|


def test_the_search_and_its_spec_both_give_the_same_model_again(model):
    expected = model.predict(NEW).prediction
    for again in (knotwork.fit(model.spec.model_dump(), ROWS), Model.load(model.model_dump(mode="json"))):
        np.testing.assert_allclose(again.predict(NEW).prediction, expected, rtol=1e-12)
    streamed = knotwork.fit(AUTO, in_parts(ROWS, 400))
    assert streamed.spec == model.spec
    np.testing.assert_allclose(streamed.predict(NEW).prediction, expected, atol=1e-7)


def test_every_row_is_scored_and_a_wild_value_counts_as_the_edge(model):
    rows = NEW[:3].with_columns(size=pl.Series([1e100, None, 1]), region=pl.Series(["east", None, "mars"]))
    prediction = model.predict(rows).prediction
    assert np.isfinite(prediction).all()
    edge = model.predict(rows[:1].with_columns(size=ROWS["size"].max())).prediction
    assert prediction[0] == pytest.approx(edge[0])


def test_sql_agrees(model):
    connection = duckdb.connect()
    connection.register("rows", rows := NEW.drop("notes").with_columns(a=pl.col("a") * 2))
    found = connection.sql(f"SELECT {knotwork.to_sql(model, 'duckdb')} AS y FROM rows").fetchnumpy()["y"]
    np.testing.assert_allclose(found, model.predict(rows).prediction, atol=1e-8)


@pytest.mark.parametrize("limit", [0, 1])
def test_interactions_are_limited(limit):
    model = knotwork.fit(AUTO | {"interactions": limit, "x": ["a", "b", "region", "size"]}, ROWS)
    pairs = {term.variables for term in model.estimator.terms if len(term.variables) == 2}
    assert len(pairs) == limit
    assert ("shrunk(a,b)" in model.importance) == bool(limit)


def test_the_search_keeps_within_the_limits():
    model = knotwork.fit(AUTO, ROWS, limits=Limits(coefficients=60, formula_length=300))
    assert len(model.spec.formula) <= 300
    assert model.metrics.r2 > 0.3


RESPONSES = {
    "gaussian": lambda rng, eta: eta + rng.normal(size=len(eta)),
    "binomial": lambda rng, eta: np.where(rng.logistic(size=len(eta)) < eta, "yes", "no"),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "negative_binomial": lambda rng, eta: rng.poisson(rng.gamma(1.5, np.exp(eta) / 1.5)),
    "gamma": lambda rng, eta: rng.gamma(3, np.exp(eta) / 3),
    "tweedie": lambda rng, eta: rng.gamma(2 * rng.poisson(np.exp(eta / 2)), np.exp(eta / 2) / 2),
}


@pytest.mark.parametrize("family", RESPONSES)
def test_the_family_follows_from_the_response(family):
    rng = np.random.default_rng(2)
    rows = dict(zip("abc", rng.uniform(-1, 1, (3, 1500)), strict=True))
    eta = 0.5 + np.sin(3 * rows["a"]) + rows["b"]
    model = knotwork.fit(AUTO, rows | {"y": RESPONSES[family](rng, eta)})
    assert model.spec.family == family
    assert np.std(model.predict(rows, scale="link").prediction - eta) < 0.2


@pytest.mark.parametrize("family", [None, "ordinal"])
def test_labels_are_classes(family):
    rng = np.random.default_rng(8)
    rows = dict(zip("abc", rng.uniform(-1, 1, (3, 1000)), strict=True))
    eta = 3 * np.sin(3 * rows["a"]) + 2 * rows["b"]
    labels = np.array(["high", "low", "middle"])[np.digitize(eta + rng.logistic(size=1000), [-1, 1])]
    model = knotwork.fit(AUTO | {"family": family}, rows | {"y": labels})
    assert model.spec.family == (family or "multinomial")
    assert "shrunk(a)" in next(iter(model.importance))
    assert np.abs(model.predict(rows).probabilities["middle"] - scipy.special.expit(eta - 1)).mean() < 0.04


def test_exposure_is_an_offset():
    rng = np.random.default_rng(3)
    x, years = rng.normal(size=1000), rng.uniform(0.1, 5, 1000)
    model = knotwork.fit(
        AUTO | {"exposure": "years"}, {"x": x, "years": years, "y": rng.poisson(years * np.exp(x / 2))}
    )
    assert model.predict({"x": [0, 1], "years": [1, 10]}).prediction == pytest.approx([1, 10 * np.exp(0.5)], rel=0.1)


def test_dates_have_a_trend_a_season_and_weekdays():
    days, rng = np.arange(1500), np.random.default_rng(4)
    truth = days / 1000 + np.sin(days * 2 * np.pi / 365.25) + (days % 7 == 2)
    rows = pl.DataFrame({"day": np.datetime64("2020-01-01") + days, "y": truth + rng.normal(0, 0.3, 1500)})
    model = knotwork.fit(AUTO, rows[:1400])
    assert {"shrunk(day)", "shrunk(yday(day))", "shrunk(factor(weekday(day)))"} <= set(model.importance)
    assert error(model, rows[1400:], truth[1400:]) < 0.15


def test_a_category_of_many_levels_is_shrunk():
    rng = np.random.default_rng(5)
    shop, x, effects = rng.integers(300, size=2000), rng.normal(size=2000), rng.normal(size=300)
    rows = {"shop": [f"s{each}" for each in shop], "x": x, "y": effects[shop] + x + rng.normal(size=2000)}
    model = knotwork.fit(AUTO, rows)
    assert "re(shop)" in model.importance
    assert error(model, rows, effects[shop] + x) < 0.4


def test_a_few_columns_are_found_among_hundreds():
    rng = np.random.default_rng(6)
    rows = {f"x{place}": x for place, x in enumerate(rng.normal(size=(300, 600)))}
    model = knotwork.fit(AUTO, rows | {"y": rows["x7"] + rows["x150"] ** 2 - rows["x299"] + rng.normal(size=600)})
    assert {each.name for each in model.inputs} == {"x7", "x150", "x299"}


def test_a_rare_event_is_searched_in_full():
    rng = np.random.default_rng(9)
    x = rng.normal(size=400_000)
    rows = {"x": x, "y": rng.logistic(size=len(x)) < 0.3 * x - 7}
    sample = read_sample(AutoSpec(y="y"), knotwork.Stream.of(rows), Run()).table
    assert sample["y"].values.sum() == rows["y"].sum()
    assert len(sample) < 41_000
    chances = knotwork.fit(AUTO, rows).predict({"x": [-1, 1]}, scale="link").prediction
    assert chances == pytest.approx([-7.3, -6.7], abs=0.2)


@pytest.mark.parametrize(
    ("usual", "odd", "family"), [("amounts", 0, "tweedie"), ("events", 2, "poisson"), ("labels", "c", "multinomial")]
)
def test_the_family_allows_a_value_that_the_sample_missed(usual, odd, family, monkeypatch):
    monkeypatch.setattr("knotwork.search.sample.SAMPLE_ROWS", 300)
    x, noise = np.random.default_rng(12).normal(size=(2, 6000))
    is_event = x + noise > 1.5
    y = {"amounts": np.exp(x + noise / 2), "events": 1 * is_event, "labels": np.where(is_event, "a", "b")}[usual]
    y[0] = odd
    model = knotwork.fit(AUTO, {"x": x, "y": y})
    assert model.metrics.n == 6000
    assert model.spec.family in (family, "gaussian")  # which a family with a log link must beat


def test_a_group_that_exceeds_the_limits_is_left_out():
    rng = np.random.default_rng(13)
    shop, x = rng.integers(150, size=1000), rng.normal(size=1000)
    y = np.array(["a", "b", "c"])[np.digitize(x + 2 * rng.normal(size=150)[shop] + rng.normal(size=1000), [-1, 1])]
    model = knotwork.fit(AUTO, {"shop": [f"s{each}" for each in shop], "x": x, "y": y}, limits=Limits(coefficients=200))
    assert [(each.column, each.reason) for each in model.left_out] == [("shop", "too_large")]
    assert [each.name for each in model.inputs] == ["x"]


def test_cross_validation_repeats_the_search():
    result = knotwork.cross_validate(AUTO, ROWS, folds=3).best
    assert result.training_score < 0.5**2 < result.score < 0.32


def test_cross_validation_of_noise_scores_no_better_than_the_mean():
    rng = np.random.default_rng(10)
    rows = {f"x{place}": x for place, x in enumerate(rng.normal(size=(60, 100)))} | {"y": rng.normal(size=100)}
    assert knotwork.cross_validate(AUTO, rows, folds=5).best.score >= rows["y"].var()


def test_five_rows_can_prove_a_line():
    rows = {"x": [1, 2, 3, 4, 5], "z": [3, 1, 5, 2, 4], "y": [2.1, 3.9, 6.2, 7.8, 10.1]}
    line = np.polyval(np.polyfit(rows["x"], rows["y"], 1), rows["x"])
    np.testing.assert_allclose(knotwork.fit(AUTO, rows).predict(rows).prediction, line, atol=0.1)


def test_counts_that_are_fitted_exactly_do_not_run_off():
    group = np.arange(120) % 20
    rows = {"g": [f"g{each}" for each in group], "y": np.where(group < 12, 0, 30 * group)}
    model = knotwork.fit(AUTO | {"family": "poisson"}, rows)
    assert model.predict(rows, scale="link").prediction.min() > -10
    np.testing.assert_allclose(model.predict(rows).prediction, rows["y"], atol=0.1)


def test_a_few_numbers_among_words_are_labels_and_many_are_warned_of():
    rng = np.random.default_rng(11)
    engine, x = rng.choice(4, 200, p=[0.4, 0.3, 0.25, 0.05]), rng.normal(size=200)
    cylinders, power = np.array(["4", "6", "8", "rotary"])[engine], ["?", *map(str, x[1:])]
    model = knotwork.fit(AUTO, {"cylinders": cylinders, "power": power, "y": engine + rng.normal(0, 0.3, 200)})
    assert model.predict({"cylinders": [4, 8]}).prediction == pytest.approx([0, 2], abs=0.15)
    [warning] = model.warnings
    assert warning.code == "unreadable"
    assert "'power'" in warning.message


def with_a_curve(rows):
    rng = np.random.default_rng(14)
    x, z = rng.uniform(-1, 1, (2, rows))
    return {"x": x, "z": z, "y": (truth := 2 * np.sin(3 * x) + z) + rng.normal(0, 0.5, rows)}, truth


@pytest.mark.parametrize(("value", "cap"), [(999, "pmin"), (-9999, "pmax"), (1e12, "pmin")])
@pytest.mark.parametrize("searched", [1000, 200], ids=["whole", "sample"])
def test_a_wild_response_is_capped(value, cap, searched, monkeypatch):
    monkeypatch.setattr("knotwork.search.sample.SAMPLE_ROWS", searched)
    rows, truth = with_a_curve(1000)
    edge = rows["y"][1:].max() if value > 0 else rows["y"][1:].min()
    rows["y"][0] = value
    model = knotwork.fit(AUTO, rows)
    assert error(model, rows, truth) < 0.1
    assert (model.response.node.word, model.metrics.n) == (cap, 1000)
    assert (model.response.high if value > 0 else model.response.low) == pytest.approx(edge)
    assert [each.code for each in model.warnings] == ["wild_response"]
    np.testing.assert_allclose(knotwork.fit(model.spec, rows).predict(rows).prediction, model.predict(rows).prediction)


def test_held_out_rows_are_scored_without_the_cap():
    rows, _ = with_a_curve(300)
    rows["y"][0] = 9999
    assert knotwork.cross_validate(AUTO, rows, folds=3).best.score == pytest.approx(9999**2 / 300, rel=0.01)


def test_the_largest_of_heavy_tailed_losses_is_kept():
    x, rng = np.linspace(0, 1, 1000), np.random.default_rng(16)
    losses = rng.pareto(1.2, 1000) * (1 + x)
    losses[losses.argmax()] = 20 * np.sort(losses)[-2]  # as one such table in 35 has
    model = knotwork.fit(AUTO, {"x": x, "y": losses})
    assert (model.response.name, model.response.high) == ("y", losses.max())
    assert [(each.code, "were kept" in each.message) for each in model.warnings] == [("wild_response", True)]


def test_a_code_below_claims_that_are_mostly_zero_is_no_heavy_tail():
    rng = np.random.default_rng(0)
    claims = np.append(-99999, (rng.random(299) < 0.05) * rng.gamma(2, 500, 299))
    assert knotwork.fit(AUTO, {"x": rng.random(300), "y": claims}).response.name == "pmax(y, 0)"
    claims[1] = -5  # nor does one refund make it one
    assert knotwork.fit(AUTO, {"x": rng.random(300), "y": claims}).response.name == "pmax(y, -5)"


def test_large_responses_that_have_a_reason_are_kept():
    rows, truth = with_a_curve(1000)
    is_rare = np.arange(1000) < 6
    model = knotwork.fit(AUTO, rows | {"rare": is_rare, "y": rows["y"] + 500 * is_rare})
    assert model.predict({"x": [0], "z": [0], "rare": [True]}).prediction == pytest.approx([500], rel=0.01)
    years = np.append(1000, np.ones(999))
    counts = np.random.default_rng(15).poisson(years * np.exp(1 + truth / 4))
    assert knotwork.fit(AUTO | {"exposure": "years"}, rows | {"years": years, "y": counts}).response.name == "y"


def test_a_lone_event_is_no_leak():
    rows = dict(zip("ab", np.random.default_rng(0).normal(size=(2, 150)), strict=True))
    model = knotwork.fit(AUTO, rows | {"y": np.arange(150) == np.argsort(rows["a"])[2]})
    assert "leak" not in {each.code for each in model.warnings}


def test_the_bands_of_levels_are_those_of_their_means():
    model = knotwork.fit(AUTO | {"x": "region"}, ROWS)
    [effect] = knotwork.effects(model).effects
    np.testing.assert_allclose(effect.se, np.sqrt(model.metrics.scale * (1 / 500 - 1 / 1500)), rtol=0.1)


def test_noise_gives_the_mean():
    rows = dict(zip("abcdy", np.random.default_rng(7).normal(size=(5, 500)), strict=True))
    assert knotwork.fit(AUTO, rows).spec.formula == "y ~ 1"


@pytest.mark.parametrize("leaked", [pl.col("y").exp(), pl.col("y").cast(pl.Int64)], ids=["number", "event"])
def test_a_column_that_gives_the_answer_away_is_named(leaked, request):
    is_event = "event" in request.node.name
    rows = ROWS.select("a", "age", refund=leaked, y=pl.col("y") >= 2 if is_event else "y")
    [warning] = [each for each in knotwork.fit(AUTO, rows).warnings if each.code == "leak"]
    assert warning.message.startswith("refund alone")


def test_it_reports_progress_and_can_be_cancelled():
    heard = []

    def cancel(done):
        heard.append(done)
        if done > 0.3:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        knotwork.fit(AUTO, ROWS, progress=cancel)
    assert 0 < max(heard[:-1]) < heard[-1] < 0.75


@pytest.mark.parametrize(
    ("fields", "kind", "message"),
    [
        ({"y": "price"}, DataError, "no column 'price'"),
        ({"x": ["a", "bb"]}, DataError, "no column 'bb'"),
        ({"y": "version"}, DataError, "same in every row"),
        ({"y": "notes"}, DataError, "No row can be used"),
        ({"y": "ticket"}, DataError, "more than 30 different labels"),
        ({"y": "speck"}, DataError, "too small to square"),
        ({"exposure": "size"}, SpecError, "log link"),
    ],
)
def test_faults_are_named(fields, kind, message):
    with pytest.raises(kind, match=message):
        knotwork.fit(AUTO | fields, ROWS.with_columns(speck=pl.col("y") * 1e-160))


def test_a_gain_is_the_change_in_the_marginal_likelihood():
    rows = ROWS[:200]
    features, _ = read_features(Table.of(rows), ["size", "a"], 1)
    first, second = (Candidate((feature,), 6) for feature in features)
    x, y, taken = np.vstack([first.columns(), second.columns()]), rows["y"].to_numpy(), Prior(1, 6, 0.3)

    def log_likelihood(variances):
        return scipy.stats.multivariate_normal.logpdf(y, cov=np.eye(200) + x.T * variances @ x)

    pool = Pool([first, second], x @ y, x @ x.T, lambda *_: 100)
    gain, prior = pool.taking({first: taken}).support(second)
    with_it = log_likelihood(np.append(taken.variances(first), prior.variance * second.shapes[prior.order]))
    price = 0.5 * np.isfinite(prior.order)
    assert gain + price == pytest.approx(with_it - log_likelihood(np.append(taken.variances(first), np.zeros(6))))
    assert list(pool.supports_among({first: taken, second: prior}))[1].gain == pytest.approx(gain)


def test_shrunk_terms_with_sp_are_ridge_regression():
    a, y, region = ROWS["a"].to_numpy(), ROWS["y"].to_numpy(), ROWS["region"].to_dummies().to_numpy()
    x = np.column_stack([np.ones(1500), np.sqrt(12) * a / np.ptp(a), region, ROWS["age"].to_numpy() >= 65])
    expected = x @ np.linalg.solve(x.T @ x + np.diag([0, 700, 50, 50, 50, 90]), x.T @ y)
    model = gam("y ~ shrunk(a, k=1, sp=700) + shrunk(region, sp=50) + jump(age, at=65, sp=90)", ROWS)
    np.testing.assert_allclose(model.predict(ROWS).prediction, expected, atol=1e-8)


def test_without_sp_reml_chooses():
    model = gam("y ~ shrunk(size) + shrunk(noise) + shrunk(a, b) + jump(age, 65)", ROWS)
    edfs = {each.term: each.edf for each in model.summary().smooths}
    assert edfs["shrunk(noise)"] < 1.5 < edfs["shrunk(size)"]
    assert edfs["jump(age)"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("jump(age, at=5)", "no rows on one side"),
        ("jump(a, b, at=0)", "one threshold for each"),
        ("shrunk(version)", "same value"),
    ],
)
def test_terms_that_cannot_be_built_say_why(term, message):
    with pytest.raises(knotwork.KnotworkError, match=message):
        gam(f"y ~ a + {term}", ROWS)
