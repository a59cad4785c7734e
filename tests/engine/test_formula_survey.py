"""Formulas of the shapes that public repositories, courses and manuals hold, in our own columns' names.

They were found by searching for calls such as `<- lmer(`, and were kept whether or not they fit. Those marked `!`
are refused.
"""

import numpy as np
import pytest
from scipy.special import rel_entr

from knotwork import SpecError
from knotwork.tables.table import Table
from tests.engine.simulate import gam

rng, n = np.random.default_rng(0), 400
ROWS = {name: rng.uniform(1, 9, n) for name in ("x", "z", "w", "years")} | {
    "i": rng.integers(1, 5, n),
    "hour": rng.integers(0, 24, n),
    "g": rng.choice(["a", "b", "c"], n),
    "h": rng.choice(["u", "v"], n),
    "id": rng.integers(0, 12, n).astype(str),
    "site": rng.integers(0, 5, n),
    "hits": rng.integers(0, 5, n),
    "trials": rng.integers(5, 9, n),
    "dead": rng.integers(0, 2, n),
}
ROWS["y"] = 9 + np.sin(ROWS["x"]) + ROWS["z"] / 3 + ROWS["site"] / 4 + rng.normal(0, 0.5, n)

TYPED = {
    "R": """
        log(y) ~ log(x)
        log(y) ~ I(exp(-x/2.5)) + x + I(x^2)
        log(1+y) ~ x + z + w + g + h
        log(y+1) ~ x * g
        log(y +1) ~ log(1+x) + log(1+z)
        log(y) ~ x + I(x^2) + I(z^2) + z + g
        y^2 ~ x + I(x^2)
        dead ~ .
        dead ~ -1+g + h + x
        hits ~ g + offset(log(years))
        d$y ~ d$g*d$x + d$h
        d$y ~ scale(d$x)
        y ~ scale(x) + scale(z)
        hits ~ scale(x)+ factor(h, levels = c("v", "u"))+ as.numeric(i)
        y ~ interaction(g, h)
        y ~ 1 + x + I(x^2) + I(x^3)
        y ~ poly(x, 2)
        y ~ poly(d$x, 3)
        y ~ poly(x,1,raw=TRUE)+poly(z,2,raw=TRUE)
      ! y ~ poly(x, degree) + h
        y ~ bs(x,knots=c(1.65,2.35,3.75,6.54))
        y ~ bs(x) + bs(z) + g
        d$y ~ bs(as.numeric(d$x), df = 10)
        y ~ bs(x, df=5) + z:g + z:h
      ! y ~ bs(x, degree=2 ,knots=knots)
    """,
    "mgcv": """
        y ~ s(x)
      ! y ~ s(x, bs = "gp")+ s(hour)
        y ~ s(x, bs = "ps", k = 20, m = c(2, 2))
        y ~ s(x, z)
        y~s(x, k=15)
        y~ s(hour, k=7, bs = "cc")
        dead ~ s(hour, bs = "cc", k = 12) + s(x, k = 8) + s(z, k = 8)
        y ~ s(x, bs = "cr", k = 5) + s(z, bs = "cr", k = 5)
        dead ~ s(x, bs = "tp", k = 15) + s(id, bs = "re")
        dead ~ s(w) + s(x, z)
        y ~ s(x,z, by = h, k = 30) + s(hour, by = h, bs = "cc") + h
      ! y ~ s(x,z,by=w, fx = TRUE)+ s(g, bs='re') + s(hour, by=g, k=5)
        y ~ g + s(hour, by = g, bs = "cc", k = 24)
      ! y ~ s(x) + s(z) + te(x, z) + s(w, years, bs = "gp") + s(id, bs = "re")
        y ~ g + s(x, by = g, k = 5) + s(x, id, bs = "fs", k = 5)
      ! hits ~ s(x, z, g, bs = "fs") + h
        y ~ s(log(x), by = log(w), k = 5)
      ! y ~ s(log(x), g, bs = "sz", k = 5)
        y ~ s(x, k = 5) + s(x, id, bs = "fs", k = 5)
        y ~ s(x, g, bs = "fs")
        y ~ g + s(x) + s(x, by = g) + s(x, id, bs = "fs", m = 1)
        y ~ te(x, z, k = c(12, 12))
        y ~ te(x,z)
        y ~ te(x, z) + g + h + s(w)
      ! cbind(hits, trials - hits) ~ te(x, z, bs='gp', m=c(2), k=-1)
        y ~ te(x, z, w)
        y ~ te(x, z, k=c(4, 10))
      ! y ~ te(x, k = 6, bs = "tp", fx=TRUE)
    """,
    "lme4": """
        y ~ 1 + (1 | site)
        y ~ x * I(i == 2) + (1 | id)
        y ~ g * x + (1|id)
        y - z ~ 1 + (1|id)
        y ~ g + h + g * h + (1|id) + (1|site) + (1|i)
        hits ~ h +  offset(log(years)) + (1|site)
        dead ~ x + z + w - 1 +(1|site)
        y ~ (1|id) + (1|site)
        cbind(hits, trials - hits) ~ g + x + (1|site)
        hits ~ x + (x | site)
        a$y ~ d$g * d$h + (1|d$site)
        dead ~ 1 + ns(x, df = 6) + ns(z, df = 6) + (1 | i) + (1 | g)
        y ~ scale(x)*g + h + (1|id)
        y ~ scale(x) + scale(z) + (x | id)
        y ~ x + (1 + x | id)
        y ~ x + z + (1 + x + z | id) + (1 | g)
        y ~ x + (x || id)
    """,
    "rms": """
        dead ~ rcs(x, 4) + h + z
        dead ~ rcs(x, 5)
        Surv(years, dead) ~ rcs(x, 3) + z + h + g
        log(y) ~ rcs(x, 4) + g
        dead ~ rcs(x, 4) * h
        (dead==1) ~ rcs(x,4) + rcs(z,4) + factor(i) + factor(h)
      ! y ~ rcs(x, knots)
        dead ~ x + z +h+z*h
        y ~ h*g
        y ~ h + pol(x, 3) + z + catg(i) + rcs(w, 3)
    """,
    "patsy": """
        y ~ x - 1
        y ~ x + C(site) + C(i)
        y ~ C(g) + C(h) + C(g):C(h)
        y ~ C(g, Treatment(reference='b')) * C(h, Treatment(reference='v'))
        y ~ g + h + g:h
        y ~ np.log(x)+np.log(z)+C(g)+C(h)
        np.log(y) ~ np.log(x) + z
        y ~ x + I(x**2) + I(x**5)
      ! y ~ np.log(x) + np.log1p(z) + w/100 + years
        y ~ bs(x, df=4)
        y ~ x * z
    """,
}


def concordance(times, events, hazards):
    is_first = (times[:, None] < times) & (events[:, None] == 1)
    return (hazards[:, None] > hazards)[is_first].mean()


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


def fit(formula):
    return gam(formula, ROWS, **{"family": "binomial"} if formula.startswith(("dead", "(dead", "cbind")) else {})


FORMULAS = [line for text in TYPED.values() for line in lines(text)]


@pytest.mark.parametrize("formula", [each for each in FORMULAS if each[0] != "!"])
def test_it_fits_as_typed_and_its_predictions_have_the_deviance_that_it_reports(formula):
    model = fit(formula)
    y, fitted = model.response.read(Table.of(ROWS)), model.predict(ROWS).prediction
    if formula.startswith("Surv"):  # whose prediction is a hazard
        assert model.metrics.concordance == pytest.approx(concordance(ROWS["years"], y, fitted))
    elif model.spec.family == "binomial":
        trials = ROWS["trials"] if formula.startswith("cbind") else 1
        deviances = 2 * trials * (rel_entr(y, fitted) + rel_entr(1 - y, 1 - fitted))
        assert model.metrics.deviance == pytest.approx(deviances.sum())
    else:
        assert model.metrics.deviance == pytest.approx(np.sum((y - fitted) ** 2))


@pytest.mark.parametrize("formula", [each[2:] for each in FORMULAS if each[0] == "!"])
def test_the_rest_are_refused_with_something_to_write_instead(formula):
    with pytest.raises(SpecError, match=r"nearest|as in|Write|takes one column"):
        fit(formula)
