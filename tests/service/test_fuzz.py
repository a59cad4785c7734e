"""Whatever a formula or an imported model holds, the answer is a sound result or a 422 that gives a reason.

For a long run: NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(mktemp -d) FUZZ_EXAMPLES=20000 pytest tests/service/test_fuzz.py
"""

import json
import os
import re
from functools import cache

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import knotwork
from knotwork_service.routes import examples
from tests.service.helpers import ROWS, ok, refused

fuzzing = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 60)),
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
COLUMNS = st.sampled_from(["age", "age", "site", "wage", "`age`", "d$age", "1", "0", "1e308", '"north"', "TRUE"])
OPTIONS = st.builds(
    "{}={}".format,
    st.sampled_from(["df", "k", "knots", "cuts", "degree", "by", "period", "shape", "raw", "bins", "pieces", "bs"])
    | st.sampled_from(["m", "fx", "asinh", "labels", "probs"]),
    st.sampled_from(["0", "1", "4", "-1", "2.5", "1e999", "[]", "[30, 30]", "c(25, 40)", "site", '"convex"'])
    | st.sampled_from(['"ts"', '"ad"', '"cc"', '"re"', "T", "(0, 1e-300)", "range(age)"]),
)
FUNCTIONS = st.sampled_from(
    ["s", "te", "ti", "re", "ns", "bs", "poly", "step", "piecewise", "log", "sqrt", "exp", "I", "factor", "offset"]
) | st.sampled_from(["rcs", "cut", "scale", "mean", "sd", "quantile", "range", "asinh", "C", "c"])
TERMS = st.recursive(
    COLUMNS,
    lambda inner: st.one_of(
        st.builds(
            lambda f, a, o: f"{f}({', '.join([a, *o])})", FUNCTIONS, inner, st.lists(OPTIONS | inner, max_size=2)
        ),
        st.builds("{} {} {}".format, inner, st.sampled_from([*"++:*-/^>", "=="]), inner),
    ),
    max_leaves=5,
)
SOUND = {
    "age": ["age", "log(age)", "poly(age, 3)", "ns(age, df=3)", "rcs(age, 4)", "cut(age, 3)", "I((age - mean(age))^2)"],
    "site": ["site", "C(site)", 'relevel(site, "north")', '(site == "east")'],
    "smooth": [
        *(f's(age, bs="{basis}")' for basis in ("cr", "cc", "cs", "ps", "ad")),
        *("s(age, by=site)", "te(age, sin(age))", "s(age, I(9 * sin(age)))", 's(age, site, bs="fs")', "(1 | site)"),
    ],
}
SOUND_TERMS = st.sampled_from([term for terms in SOUND.values() for term in terms])
NEARLY_SOUND = st.builds("{} {} {}".format, SOUND_TERMS, st.sampled_from("+++:*-/"), SOUND_TERMS | TERMS)
NOISE = st.text("wage~s()[]`\"'\\+*,=.1e é\0\n", max_size=20)
FORMULAS = st.one_of(TERMS.map("wage ~ {}".format), NEARLY_SOUND.map("wage ~ {}".format), NOISE)
VALUES = st.sampled_from([None, True, -1, 0, 1, 2, 7, 2**31, 2**63, 0.5, 1e308, -1e308, "", "x", "(", [], [[]], {}])
PYTHON_S_WORDS = re.compile(r"NoneType|Traceback|object has no|could not be broadcast|index out of|out of bounds")


def is_accepted(reply):
    """A refusal must be in Knotwork's own words."""
    if not reply.is_success:
        assert not PYTHON_S_WORDS.search(detail := refused(reply, 422)) and len(detail.split()) > 2, detail
    return reply.is_success


def assert_is_a_least_squares_fit(api, model):
    """Its predictions give its deviance, and its spec gives it again."""
    predicted = ok(api.post("/predict", json={"model": model["id"], "data": ROWS}))["prediction"]
    again = ok(api.post("/fit", json={"spec": model["spec"], "data": ROWS, "store": False}))
    deviance = pytest.approx(model["metrics"]["deviance"], rel=1e-4, abs=1e-9)
    assert again["metrics"]["deviance"] == deviance
    assert np.sum((np.array(predicted) - ROWS["wage"]) ** 2) == deviance


def test_any_formula_is_fitted_or_refused_with_a_reason(api):
    accepted = []

    @fuzzing
    @given(FORMULAS)
    def fit(formula):
        reply = api.post("/fit", json={"spec": {"method": "gam", "formula": formula}, "data": ROWS})
        accepted.append(is_accepted(reply))
        if accepted[-1]:
            assert_is_a_least_squares_fit(api, reply.json())

    fit()
    assert 0.15 < np.mean(accepted) < 0.85, np.mean(accepted)


@settings(fuzzing, max_examples=fuzzing.max_examples // 2)
@given(st.fixed_dictionaries({name: st.sampled_from(terms) for name, terms in SOUND.items()}), st.sampled_from("+*:/"))
def test_any_sound_formula_fits_and_its_spec_fits_the_same_again(api, terms, operator):
    spec = {"method": "gam", "formula": "wage ~ {age} {} {site} + {smooth}".format(operator, **terms)}
    model = ok(api.post("/fit", json={"spec": spec, "data": ROWS}))
    assert 0 < model["metrics"]["deviance"] <= model["metrics"]["null_deviance"]
    assert_is_a_least_squares_fit(api, model)


@cache
def export(name):
    return knotwork.fit(examples.SPECS[name], examples.ROWS).model_dump_json()


def places(value):
    """Every container and key in a JSON value, taking only the ends of a long list."""
    for key in value if isinstance(value, dict) else sorted({0, len(value) - 1} if value else ()):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def test_an_unchanged_export_is_accepted(api):
    """Or the next test could pass by refusing everything."""
    for name in examples.SPECS:
        ok(api.post("/models", json=json.loads(export(name))))


@fuzzing
@given(st.sampled_from(list(examples.SPECS)), st.data())
def test_any_change_to_an_exported_model(api, name, data):
    model = json.loads(export(name))
    found = list(places(model))
    container, key = found[data.draw(st.integers(0, len(found) - 1))]
    change = data.draw(st.sampled_from(["replace", "replace", "remove", "repeat"]))
    if change == "remove":
        del container[key]
    elif change == "repeat" and isinstance(container, list):
        container.append(container[key])
    else:
        container[key] = data.draw(VALUES)
    if is_accepted(api.post("/models?name=changed", json=model)):
        call = {"model": "changed", "data": examples.ROWS}
        for options in ({}, {"interval": "prediction"}, {"terms": True}):
            is_accepted(api.post("/predict", json=call | options))
        is_accepted(api.post("/evaluate", json=call))
        for part in ("summary", "export", "export?format=sql", "effects?points=2"):
            reply = api.get(f"/models/changed/{part}")
            if reply.status_code != 409:  # partial dependence needs the rows
                is_accepted(reply)


@pytest.mark.parametrize("change", [{"name": "renamed"}, {"range": [9, 1]}])
@pytest.mark.parametrize("name", ["gam", "tree"])
def test_an_import_whose_inputs_are_not_its_own_is_refused(api, name, change):
    model = json.loads(export(name))
    model["inputs"][0] |= change
    assert "not a valid model" in refused(api.post("/models", json=model), 422)


def test_a_number_that_overflows_in_sql_is_refused(api):
    model = json.loads(export("regression_spline"))
    model["estimator"]["coefficients"][-2:] = 1e308, -1e308
    ok(api.post("/models?name=huge", json=model))
    assert "too large" in refused(api.get("/models/huge/export?format=sql"), 422)
