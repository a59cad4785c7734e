"""Many levels in a distribution or a Cox model: the block arrow, against one dense matrix and against R."""

import json
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest
import scipy
from numpy.testing import assert_allclose

import knotwork
from knotwork import LimitError, Model, SpecError
from knotwork.design import arrow
from knotwork.methods.cox import fitting
from knotwork.methods.cox.spells import Spells
from knotwork.objectives import likelihood
from knotwork.solver.arrow import ArrowInformation, ArrowRoot, Layout
from knotwork.solver.coupling import Coupling
from knotwork.solver.dense import DenseInformation
from knotwork.solver.floors import at_least
from tests.engine.simulate import gam, respond
from tests.engine.test_streaming import streamed, through_pickle

R = json.loads((Path(__file__).parents[1] / "reference/mixed.json").read_text())
R_ROWS = pl.DataFrame(R["rows"], strict=False)
SPREAD = {"parameters": {"sigma": "~ s(x, k=5) + (1 | g)"}}
CURVE = "s(x, k=6) + z + w + (1 | g)"


def simulate(levels, rows_each=10):
    """w is the same throughout a level, and h is crossed with g."""
    rng = np.random.default_rng(0)
    g = np.arange(levels).repeat(rng.integers(1, 2 * rows_each, levels))
    x, z, h, (w, a, b) = (
        rng.random(len(g)),
        rng.normal(size=len(g)),
        rng.integers(25, size=len(g)),
        rng.normal(size=(3, levels))[:, g],
    )
    eta = np.sin(4 * x) + (0.3 + 0.3 * b) * z + 0.3 * w + 0.7 * a + np.cos(h) / 3
    rows = {name: respond(rng, name, eta) for name in ("student_t", "beta", "ordinal", "multinomial")}
    rows |= {
        "g": g,
        "h": h,
        "x": x,
        "z": z,
        "w": w,
        "site": g % 2,
        "y": rng.normal(eta, np.exp(np.sin(3 * x) - 1 + b / 3)),
    }
    time, count = rng.exponential(np.exp(-eta)), respond(rng, "poisson", eta + 1) * (rng.random(len(g)) > 0.2)
    rows |= {"time": time, "day": np.ceil(10 * time), "event": rng.random(len(g)) < 0.75, "count": count}
    rows |= {"entry": rng.random(len(g)) * np.minimum(time, 0.1), "weight": 1 + h % 2}
    return pl.DataFrame(rows)[rng.permutation(len(g))]


ROWS = simulate(60)
NEW = ROWS[::30].with_columns(g=pl.when(pl.col("h") < 10).then(-1).otherwise("g"))


@pytest.fixture
def use(monkeypatch):
    def use(is_arrow):
        monkeypatch.setattr(arrow, "_WORTH_ELIMINATING", 0 if is_arrow else np.inf)
        monkeypatch.setattr(arrow, "_SPARSE", 2)
        monkeypatch.setattr(arrow, "_WIDE", 20)
        monkeypatch.setattr(fitting, "_MOST_EXACT", 0)
        monkeypatch.setattr(fitting, "_LEVELS_AT_RISK", 0)

    return use


@pytest.fixture
def both(use):
    def both(formula, rows=ROWS, **fields):
        models = [use(is_arrow) or gam(formula, rows, **fields) for is_arrow in (True, False)]
        assert [isinstance(model.estimator.information, ArrowRoot) for model in models] == [True, False]
        assert not models[0].doubts
        return models

    return both


def column(rows, name):
    return np.array([getattr(each, name) for each in rows], float)


def assert_near(model, dense, tolerance):
    """In standard errors, or as a share of them."""
    ours, theirs = model.summary(), dense.summary()
    se = column(theirs.coefficients, "se")
    assert_allclose(
        column(ours.coefficients, "estimate") / se, column(theirs.coefficients, "estimate") / se, 0, tolerance
    )
    assert_allclose(column(ours.coefficients, "se"), se, tolerance)
    for name in ("sd", "upper"):
        assert_allclose(column(ours.variances, name), column(theirs.variances, name), tolerance, 1e-3)
    assert_allclose(column(ours.smooths, "edf"), column(theirs.smooths, "edf"), 2 * tolerance, 1e-2)
    assert_allclose(model.estimator.reference_df, dense.estimator.reference_df, tolerance)
    assert_allclose(model.metrics.edf, dense.metrics.edf, tolerance)
    for name in model.estimator.parameter_names:
        found, wanted = (m.predict(NEW, parameter=name, scale="link", interval="confidence") for m in (model, dense))
        assert (np.abs(found.prediction - wanted.prediction) <= tolerance * wanted.se).all()
        assert_allclose(found.se, wanted.se, tolerance)


@pytest.mark.parametrize(
    ("formula", "fields"),
    [
        ("ordinal ~ s(x, df=4) + z + (1 + z | g)", {"family": "ordinal"}),
        (f"multinomial ~ {CURVE}", {"family": "multinomial"}),
        (f"beta ~ {CURVE}", {"family": "beta"}),
        (f"student_t ~ {CURVE}", {"family": "student_t"}),
        (f"count ~ {CURVE}", {"family": "poisson", "parameters": {"zero": "~ x"}}),
        (f"y ~ {CURVE}", SPREAD | {"weights": "weight"}),
        ("y ~ x + z", SPREAD),
        ("multinomial ~ 0 + (1 | g)", {"family": "multinomial"}),
        ("y ~ x + (1 | g)", {"parameters": {"sigma": "~ 0 + (1 | g)"}}),
    ],
)
def test_a_distribution_is_that_of_one_dense_matrix(formula, fields, both, monkeypatch):
    """They raise an indefinite information in different ways, so here both take the expected."""
    monkeypatch.setattr(likelihood, "at_least", lambda observed, expected, share: expected)
    assert_near(*both(formula, **fields), 1e-5)


@pytest.mark.parametrize(
    ("formula", "fields"),
    [
        ("multinomial ~ x + (1 | g) + (1 | h)", {"family": "multinomial"}),
        (f"student_t ~ {CURVE}", {"family": "student_t"}),
        (f"y ~ {CURVE} + (1 | h)", SPREAD),
    ],
)
def test_a_second_factor_and_an_indefinite_information_leave_it_near(formula, fields, both):
    assert_near(*both(formula, **fields), 0.04)


@pytest.mark.parametrize("noise", [0.01, 1, 5])
def test_an_arrow_is_raised_only_if_it_must_be_and_then_stays_well_above_zero(noise):
    """The observed information has weights that are off by this much, and may be negative."""
    rng, layout = np.random.default_rng(0), Layout(np.arange(5), 5 + np.arange(40).reshape(20, 2))
    own = np.eye(20).repeat(6, axis=0)[:, :, None] * rng.normal(size=(120, 1, 2))
    x = np.hstack([rng.normal(size=(120, 5)), own.reshape(120, 40)])

    def as_arrow(weights):
        whole = x.T * weights @ x
        coupling = Coupling.of(whole[5:, :3].reshape(20, 2, 3), scipy.sparse.csr_array(whole[5:, 3:5]))
        blocks = whole[layout.levels[:, :, None], layout.levels[:, None]]
        return ArrowInformation(layout, DenseInformation(whole[:5, :5]), coupling, blocks)

    observed, expected = as_arrow(rng.normal(1, noise, 120)), as_arrow(np.ones(120))
    for share in (1 / 8, 1):
        raised, floor = (each.times(np.eye(45)) for each in (at_least(observed, expected, share), expected))
        assert scipy.linalg.eigvalsh(raised, floor).min() > (0.999 if share == 1 else 0.005)
        assert np.allclose(raised, observed.times(np.eye(45))) == (noise == 0.01 and share < 1)


def test_the_chances_of_classes_and_their_joint_tests_allow_for_every_class(both):
    model, dense = both(f"multinomial ~ {CURVE}", family="multinomial")
    found, wanted = (list(m.predict(ROWS[:9], interval="confidence").probabilities_se.values()) for m in (model, dense))
    assert_allclose(found, wanted, 1e-6)
    assert_allclose(*(column(m.summary().terms[:2], "statistic") for m in (model, dense)), 1e-6)


@pytest.mark.parametrize(
    ("formula", "fields"),
    [
        (f"Surv(time, event) ~ {CURVE}", {}),
        (f"Surv(day, event) ~ {CURVE}", {"weights": "weight"}),
        (f"Surv(entry, day, event) ~ {CURVE} + strata(site)", {"ties": "breslow"}),
        ("Surv(time, event) ~ s(x, df=4) + z + (1 + z | g) + (1 | h)", {}),
        ("Surv(time, event) ~ z + (1 | g) + s(w, k=5, shape='increasing')", {}),
    ],
)
def test_frailties_are_near_those_of_one_dense_matrix(formula, fields, both):
    """With only 60 levels, each is a far larger share of the risk than an arrow ever holds."""
    model, dense = both(formula, **fields)
    assert_near(model, dense, 0.03)
    found, wanted = (m.predict(NEW, times=[1, 2], interval="confidence") for m in (model, dense))
    for name in ("survival", "survival_lower", "survival_upper"):
        assert_allclose(*(list(getattr(each, name).values()) for each in (found, wanted)), atol=0.005)
    checks = (column(knotwork.diagnostics(m, ROWS).proportional_hazards, "statistic") for m in (model, dense))
    assert_allclose(*checks, 0.03, 0.03)


@pytest.mark.parametrize(("response", "fields"), [("y", SPREAD), ("Surv(day, event)", {})])
def test_robust_errors_are_those_of_one_dense_matrix(response, fields, both):
    models = both(f"{response} ~ {CURVE}", cluster="g", **fields)
    assert_allclose(*(column(m.summary().coefficients, "se") for m in models), 0.02)


@pytest.mark.parametrize(
    ("case", "response", "fields", "tolerance"),
    [
        ("gaussian", "y", {"parameters": {"sigma": "~ x"}}, 0.02),
        ("multinomial", "class", {"family": "multinomial"}, 1e-3),
        ("beta", "share", {"family": "beta"}, 5e-3),
        ("cox", "Surv(time, event)", {"ties": "breslow"}, 0.02),
    ],
)
def test_equals_nlme_and_mgcv(case, response, fields, tolerance, use):
    use(True)
    summary, se = gam(f"{response} ~ x + w + (1 | g)", R_ROWS, **fields).summary(), np.array(R[case]["se"])
    assert_allclose(column(summary.coefficients[: len(se)], "estimate") / se, R[case]["estimate"] / se, 0, tolerance)
    assert_allclose(column(summary.coefficients[: len(se)], "se"), se, tolerance)
    assert_allclose(column(summary.variances, "sd"), R[case]["sd"], tolerance)


@pytest.mark.parametrize(("response", "fields"), [("y", SPREAD), ("Surv(day, event)", {})])
def test_more_levels_than_the_limit_are_streamed_stored_and_written_as_sql(response, fields):
    rows, formula = simulate(2100, 3), f"{response} ~ {CURVE}"
    model = gam(formula, rows, **fields)
    wanted, exported = model.predict(NEW, interval="confidence", terms=True), model.without_rows().model_dump_json()
    assert len(exported) < 2100 * 2000
    assert "(Baseline)" not in wanted.terms
    for other in (Model.load(json.loads(exported)), gam(formula, streamed(rows, map=through_pickle), **fields)):
        found = other.predict(NEW, interval="confidence")
        assert_allclose([found.prediction, found.se], [wanted.prediction, wanted.se], 2e-3, 1e-3)
    new = NEW.to_arrow()  # noqa: F841 (DuckDB finds it by name)
    assert_allclose(
        np.ravel(duckdb.sql(f"SELECT {knotwork.to_sql(model, 'duckdb')} FROM new").fetchall()), wanted.prediction
    )
    mean = {"term": "z", "average": True, "parameter": None if fields else "survival.2"}
    [average] = knotwork.effects(model, rows, at={"z": [0]}, options=mean).effects
    each = model.predict(rows.with_columns(z=0), times=[] if fields else [2])
    assert_allclose(average.estimate, np.mean(each.prediction if fields else each.survival["2"]), 1e-6)
    assert 0 < average.upper[0] - average.lower[0] < 0.1
    [levels] = knotwork.effects(model, options={"term": "re(g)"}).effects
    assert len(levels.estimate) == 2100
    assert np.less(levels.lower, levels.upper).all()


def test_a_new_level_has_a_spread_of_its_own_in_a_prediction_interval():
    """Left out, that would bring the share down to 88%."""
    rng, g = np.random.default_rng(0), np.arange(300).repeat(8)
    level, spread = rng.normal(0, [0.5, 0.6], (300, 2))[g].T
    model = gam("y ~ (1 | g)", {"g": g, "y": rng.normal(level, np.exp(spread))}, parameters={"sigma": "~ (1 | g)"})
    summary, found = model.summary(), model.predict({"g": [-1, 0]}, interval="prediction")
    mu, log_sigma = rng.normal(column(summary.coefficients, "estimate"), column(summary.variances, "sd"), (50_000, 2)).T
    shares = [scipy.stats.norm.cdf(end[0], mu, np.exp(log_sigma)).mean() for end in (found.lower, found.upper)]
    assert_allclose(shares, [0.025, 0.975], atol=0.006)
    assert found.upper[1] == pytest.approx(model.predict({"g": [0]}, interval="prediction").upper[0])


def test_levels_that_mostly_have_one_row_are_flagged_beside_a_spread():
    rows = ROWS[:140].with_columns(g=np.arange(140) % 100)
    assert "one_row_per_level" in [each.code for each in gam("y ~ (1 | g)", rows, parameters={"sigma": "~ 1"}).warnings]
    assert not gam("ordinal ~ (1 | g)", rows, family="ordinal").warnings


@pytest.mark.parametrize(("term", "is_flagged"), [("(1 | g)", False), ("(1 + z | g)", True), ("(1 + z || g)", True)])
def test_a_slope_uses_up_a_row_of_each_level(term, is_flagged):
    model = gam(f"y ~ {term}", ROWS[:140].with_columns(g=np.arange(140) % 50), parameters={"sigma": "~ 1"})
    assert [each.code for each in model.warnings].count("one_row_per_level") == is_flagged


def test_an_import_whose_arrow_does_not_fit_its_terms_is_refused(use):
    use(True)
    stored = gam("y ~ x + (1 | g)", ROWS, **SPREAD).model_dump(mode="json")
    stored["estimator"]["information"]["levels"].reverse()
    with pytest.raises(SpecError, match="laid out wrongly"):
        Model.load(stored)


def test_an_import_whose_frailties_lack_their_knots_is_refused(use):
    use(True)
    stored = gam("Surv(time, event) ~ x + (1 | g)", ROWS).model_dump_json()
    with pytest.raises(SpecError, match="knots are miscounted"):
        Model.load(json.loads(stored.replace("(Baseline)", "other")))


@pytest.mark.parametrize(("entries_a_year", "is_arrow"), [(10, False), (1000, True)])
def test_levels_that_come_and_go_are_held_exactly(entries_a_year, is_arrow):
    """With few at risk at a time, an arrow would make their standard deviation a fifth too small."""
    rows = simulate(520, 2).with_columns(entry=pl.col("g") / entries_a_year)
    model = gam("Surv(entry, entry + time, event) ~ x + (1 | g)", rows)
    assert isinstance(model.estimator.information, ArrowRoot) == is_arrow


def test_levels_at_risk_are_those_counted_one_event_at_a_time():
    entry, day, event, g, site = (ROWS[name].to_numpy() for name in ("entry", "time", "event", "g", "site"))
    entry, day = entry + g / 9, day + g / 9
    counts = [len(set(g[(entry < day[i]) & (day[i] <= day) & (site == site[i])])) for i in np.flatnonzero(event)]
    spells = Spells.of([entry, day], site * 1.0, event * 1.0, np.ones(len(g)))
    assert_allclose(spells.levels_at_risk(g), scipy.stats.hmean(counts))


def test_a_sample_of_short_spells_counts_the_levels_at_risk_in_all():
    g, step = np.divmod(np.arange(200_000), 100)  # 100 subjects are at risk at a time
    start, event = g + step * 1.0, (step == 50) * 1.0
    some = np.random.default_rng(0).random(len(g)) < 0.1
    spells = Spells.of([start[some], start[some] + 1], None, event[some], np.ones(some.sum()))
    assert 70 < spells.levels_at_risk(g[some], 0.1) < 105


def test_the_first_and_the_last_levels_to_fail_have_the_errors_of_one_dense_matrix(both):
    """Each holds most of the risk for a few events."""
    rows = simulate(200, 3).with_columns(pl.col("time") * np.exp(3 * pl.col("w")))
    effects = (knotwork.effects(m, options={"term": "re(g)"}) for m in both("Surv(time, event) ~ z + (1 | g)", rows))
    assert_allclose(*(np.subtract(each.effects[0].upper, each.effects[0].lower) for each in effects), 0.08)


def test_levels_count_against_the_limit_among_many_strata():
    with pytest.raises(LimitError, match="over 25 for each stratum"):
        gam("Surv(time, event) ~ x + strata(pair) + (1 | g)", simulate(6000, 2).with_columns(pair=pl.col("g") // 2))
