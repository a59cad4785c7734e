"""Many levels in distributions and Cox models: `python -m benchmarks.mixed [LEVELS ...]`.

It times fits as the levels grow, and then sets an arrow's frailties against one dense matrix and against R's `coxph`.
"""

import resource
import sys
import time
from unittest.mock import patch

import numpy as np
import polars as pl
from scipy.special import expit

import knotwork
from benchmarks.harness import duration, in_own_process, print_header, print_row, run_r
from knotwork.methods.cox import fitting

_TERMS = "s(x) + w + (1 | g)"
MODELS = {
    "gaussian, sigma ~ s(x)": ("y", {"parameters": {"sigma": "~ s(x)"}}),
    "gaussian, levels in sigma too": ("y", {"parameters": {"sigma": "~ s(x) + (1 | g)"}}),
    "student_t": ("heavy", {"family": "student_t"}),
    "beta": ("share", {"family": "beta"}),
    "poisson, zero ~ x": ("count", {"family": "poisson", "parameters": {"zero": "~ x"}}),
    "ordinal": ("grade", {"family": "ordinal"}),
    "multinomial, 3 classes": ("grade", {"family": "multinomial"}),
    "cox": ("Surv(time, event)", {}),
}
FRAILTIES = {
    "5 rows a level": {},
    "2 rows a level": {"rows_each": 2},
    "40 rows a level": {"rows_each": 40},
    "sd 2": {"sd": 2},
    "20 strata": {"strata": 20},
}


def grouped_rows(levels: int, rows_each: int = 5, sd: float = 0.7, strata: int = 1) -> pl.DataFrame:
    """Levels of unequal sizes. w and the stratum are the same throughout each."""
    rng = np.random.default_rng(0)
    g = np.arange(levels).repeat(rng.integers(1, 2 * rows_each, levels))
    x, (w, level, spread) = rng.random(count := len(g)), rng.normal(size=(3, levels))[:, g]
    eta = np.sin(4 * x) + 0.3 * w + sd * level
    failure, censoring = rng.exponential(np.exp(-eta)), rng.exponential(2, count)
    columns = {
        "y": rng.normal(eta, np.exp(x - 1 + 0.3 * spread)),
        "heavy": eta + 0.7 * rng.standard_t(4, count),
        "share": rng.beta(12 * expit(eta), 12 * expit(-eta)).clip(1e-6, 1 - 1e-6),
        "count": rng.poisson(np.exp(eta)) * (rng.random(count) > 0.15 + 0.2 * x),
        "grade": np.digitize(eta + rng.logistic(size=count), [0, 1]),
        "time": np.minimum(failure, censoring),
        "event": 1.0 * (failure < censoring),
    }
    return pl.DataFrame({"g": g, "site": g % strata, "x": x, "w": w} | columns)[rng.permutation(count)]


def _fit(formula: str, rows: pl.DataFrame, **fields: object) -> knotwork.Model:
    return knotwork.fit({"method": "gam", "formula": formula, **fields}, rows)


def _cost(title: str, levels: int) -> str:
    """CPU time, and the process's peak memory."""
    (response, fields), rows = MODELS[title], grouped_rows(levels)
    _fit(f"{response} ~ {_TERMS}", grouped_rows(600), **fields)
    start = time.process_time()
    model = _fit(f"{response} ~ {_TERMS}", rows, **fields)
    spent, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    return f"{duration(spent)}, {peak:,} MB" + "".join(f", {each.code}" for each in model.warnings)


def _agreement(rows: pl.DataFrame) -> list[str]:
    """The largest differences. R is given the arrow's variance."""
    formula = "Surv(time, event) ~ x + w + strata(site)"
    model = _fit(f"{formula} + (1 | g)", rows)
    with patch.object(fitting, "_MOST_EXACT", np.inf):
        dense = _fit(f"{formula} + (1 | g)", rows)
    ours, exact = (np.array([(c.estimate, c.se) for c in m.summary().coefficients]).T for m in (model, dense))
    sd, exact_sd = (m.summary().variances[0].sd for m in (model, dense))
    curves = (m.predict(rows, times=[0.5], interval="confidence").survival_lower["0.5"] for m in (model, dense))
    code = f"""for (sparse in c(FALSE, TRUE)) cat(sqrt(diag(coxph(
        {formula} + frailty(g, "gaussian", theta = {sd**2}, sparse = sparse), d, iter.max = 200)$var))[1:2], "")"""
    full, sparse = np.reshape(run_r(code, rows.select("time", "event", "x", "w", "site", "g"), ["survival"]), (2, 2))
    errors = (ours[1], exact[1]), (ours[1], full), (sparse, full)
    return [
        f"{sd / exact_sd - 1:+.2%}",
        f"{np.abs((ours[0] - exact[0]) / exact[1]).max():.3f} se",
        f"{np.abs(np.subtract(*curves)).max():.3f}",
        *(f"{np.abs(own / wanted - 1).max():.2%}" for own, wanted in errors),
    ]


def main(counts: list[int]) -> None:
    print_header("5 rows a level", *(f"{count:,} levels" for count in counts))
    for title in MODELS:
        print_row(title, *(in_own_process(_cost, title, count) for count in counts))
    print_header("501 frailties", "sd", "coefficients", "survival bands", "se", "se, to coxph", "coxph's sparse se")
    for title, options in FRAILTIES.items():
        print_row(title, *_agreement(grouped_rows(501, **options)))


if __name__ == "__main__":
    main([int(each) for each in sys.argv[1:]] or [2_000, 20_000, 200_000])
