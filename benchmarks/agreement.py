"""Randomly drawn models beside mgcv: `python -m benchmarks.agreement [--count 200] [--seed 1]`.

Two fits agree if their linear predictors are within 0.1 standard errors everywhere and their standard errors
within 5%. For each disagreement mgcv is refitted at our smoothing parameters: `still_apart` is then the distance
in standard errors, and `worse_by` is how much worse mgcv's own criterion finds our optimum (below 0: better).
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import knotwork

FAMILIES = ["gaussian", "binomial", "poisson", "quasi_poisson", "gamma", "negative_binomial", "tweedie"]
COLUMNS = [
    lambda rng, n: rng.random(n),
    lambda rng, n: rng.normal(size=n),
    lambda rng, n: rng.lognormal(0, 1, n),
    lambda rng, n: rng.integers(0, 25, n).astype(float),
    lambda rng, n: np.where(rng.random(n) < 0.5, 0, rng.exponential(1, n)),
]
CURVES = [lambda u: 0 * u, lambda u: u, lambda u: np.sin(6 * u), lambda u: 2 * np.exp(-30 * (u - 0.4) ** 2)]
# Ours, then mgcv's.
FIRST_TERMS = [
    ("s(a, k=10)", "s(a, bs='cr', k=10)"),
    ("s(a, k=15) + s(b, k=6)", "s(a, bs='cr', k=15) + s(b, bs='cr', k=6)"),
    ("g + s(a, k=7, by=g)", "g + s(a, bs='cr', k=7, by=g)"),
    ("te(a, b, k=4)", "te(a, b, k=4)"),
    ("s(a, k=6) + s(b, k=6) + ti(a, b, k=4)", "s(a, bs='cr', k=6) + s(b, bs='cr', k=6) + ti(a, b, k=4)"),
    ("s(a, k=8) + s(b, k=6, by=c)", "s(a, bs='cr', k=8) + s(b, bs='cr', k=6, by=c)"),
    ("s(a, k=8) + s(near_a, k=8)", "s(a, bs='cr', k=8) + s(near_a, bs='cr', k=8)"),
]
MORE_TERMS = [
    ("s(hour, k=8, period=24)", "s(hour, bs='cc', k=8)"),
    ("re(site)", "s(site, bs='re')"),
    ("poly(d, 2)", "poly(d, 2)"),
    ("offset(log(exposure))", "offset(log(exposure))"),
]


def draw(rng):
    n, family = int(rng.choice([150, 400, 1000, 3000])), str(rng.choice(FAMILIES))
    rows = {name: COLUMNS[rng.integers(len(COLUMNS))](rng, n) for name in "abd"}
    site = rng.integers(0, 12, n)
    rows |= {"c": rng.normal(1, 1, n), "hour": rng.integers(0, 24, n), "exposure": rng.uniform(0.5, 2, n)}
    rows |= {"g": rng.choice(list("xyz"), n), "site": np.char.add("s", site.astype(str))}
    rows["near_a"] = rows["a"] + rng.normal(0, 0.05 * rows["a"].std(), n)
    rows["w"] = rng.integers(1, 4, n) if rng.random() < 0.3 else np.ones(n)
    if family == "tweedie":  # its weights are exposures here, and counts of cases in mgcv
        rows["w"] = np.ones(n)
    eta = sum(CURVES[rng.integers(4)](np.searchsorted(np.sort(rows[name]), rows[name]) / n) for name in "ab")
    eta = eta + rng.choice([0, 0.5]) * np.sin(rows["hour"] * np.pi / 12) + rng.normal(0, rng.choice([0, 0.4]), 12)[site]
    rows["y"] = respond(rng, family, eta - eta.mean(), rows["w"])
    terms = [FIRST_TERMS[rng.integers(len(FIRST_TERMS))], *(term for term in MORE_TERMS if rng.random() < 0.3)]
    ours, theirs = ("y ~ " + " + ".join(each) for each in zip(*terms, strict=True))
    gcv = family in FAMILIES[:5] and rng.random() < 0.15
    spec = {"method": "gam", "formula": ours, "family": family, "weights": "w", "criterion": "gcv" if gcv else "reml"}
    return spec, {"formula": theirs, "family": family, "method": "GCV.Cp" if gcv else "REML"}, pl.DataFrame(rows)


def respond(rng, family, eta, weights):
    mu = np.exp(eta + rng.choice([-1, 0.5, 2]))
    match family:
        case "gaussian":
            return eta + rng.normal(0, rng.choice([0.1, 1]) / np.sqrt(weights))
        case "binomial":
            return rng.binomial(weights.astype(int), 1 / (1 + np.exp(rng.choice([0, 2.5]) - eta))) / weights
        case "poisson":
            return rng.poisson(mu)
        case "gamma":
            return rng.gamma(3, mu / 3)
        case "tweedie":
            return rng.gamma(2 * rng.poisson(mu**0.7), mu**0.3 / 2)
    return rng.poisson(rng.gamma(2, mu / 2))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", type=int, nargs="*", help="the models to run, by number")
    args = parser.parse_args()
    numbers, models, cases = args.only or range(args.count), [], []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for number in numbers:
            spec, case, rows = draw(np.random.default_rng([args.seed, number]))
            models.append(model := knotwork.fit(spec, rows))
            ours = model.predict(rows, interval="confidence", scale="link")
            rows.with_columns(our_eta=ours.prediction, our_se=ours.se).write_csv(folder / f"{number}.csv")
            cases.append({"name": number, "parameter": model.estimator.family.parameter, **case})
        (folder / "cases.json").write_text(json.dumps(cases))
        subprocess.run(["Rscript", Path(__file__).with_suffix(".R"), folder], check=True)
        answers = [json.loads((folder / f"{number}.json").read_text()) for number in numbers]
    for number, model, theirs in zip(numbers, models, answers, strict=True):
        if model.doubts or not theirs.get("agrees"):
            spec, metrics = model.spec, model.metrics
            print(f"{number}: {spec.family}, {spec.criterion}, {metrics.n} rows, {spec.formula}")
            print(f"    our edf {metrics.edf:.2f}", *(w.code for w in model.doubts), sep=", ", end="; mgcv: ")
            print(*(f"{key} {value if key == 'error' else round(value, 5)}" for key, value in theirs.items()), sep=", ")
    print(f"{sum(theirs.get('agrees', False) for theirs in answers)} of {len(answers)} agree")


if __name__ == "__main__":
    main()
