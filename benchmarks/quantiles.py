"""Quantile curves beside R's qgam, on held-out rows: `python -m benchmarks.quantiles [FILE.csv X Y]`.

Without a file it generates a growth study whose spread and skew rise with age.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import knotwork
from benchmarks.harness import print_header

PROBABILITIES, FOLDS = np.array([0.03, 0.5, 0.97]), 5
QGAM = """suppressMessages(library(qgam)); file <- commandArgs(TRUE)[1]; d <- read.csv(file); p <- c(0.03, 0.5, 0.97)
seconds <- 0
for (fold in unique(d$fold)) {
  held <- d$fold == fold
  seconds <- seconds + system.time(capture.output(m <- mqgam(y ~ s(x, k = 30, bs = "cr"), d[!held, ], p)))[[3]]
  for (q in p) d[held, paste0("q", q)] <- qdo(m, q, predict, newdata = d[held, ])
}
write.csv(d, file, row.names = FALSE); cat(seconds)"""


def load(file=None, x="x", y="y"):
    if file:
        return pl.read_csv(file).select(x=x, y=y)
    rng = np.random.default_rng(2)
    age = 21 * rng.random(7000) ** 1.5
    skewed = rng.lognormal(0, 0.2 + age / 60)
    return pl.DataFrame({"x": age, "y": 11 + 3 * np.tanh(3 * age) + (age / 9) ** 2 + (3 + age / 8) * skewed})


def held_out(data, formula):
    curves, seconds = np.empty((len(data), len(PROBABILITIES))), 0
    spec = {"method": "gam", "formula": formula, "quantiles": PROBABILITIES.tolist()}
    knotwork.fit(spec, data)  # loads the kernels
    for held in (data["fold"] == fold for fold in range(FOLDS)):
        start = time.perf_counter()
        model = knotwork.fit(spec, data.filter(~held))
        seconds += time.perf_counter() - start
        curves[held.to_numpy()] = np.transpose([*model.predict(data.filter(held)).quantiles.values()])
    return curves, seconds


def main():
    data = load(*sys.argv[1:])
    data = data.with_columns(fold=np.random.default_rng(1).permutation(len(data)) % FOLDS)
    results = {formula: held_out(data, formula) for formula in ("y ~ s(x)", "y ~ s(x, k=30)")}
    with tempfile.TemporaryDirectory() as folder:
        data.write_csv(file := Path(folder, "rows.csv"))
        seconds = float(subprocess.check_output(["Rscript", "-e", QGAM, file]))
        results["qgam, k = 30"] = pl.read_csv(file).select("^q.*$").to_numpy(), seconds
    edges = np.quantile(data["x"], np.linspace(0, 1, 6))
    bands = np.searchsorted(edges[1:-1], data["x"])
    print_header("fit", "seconds a fold", "pinball loss at 3%, 50%, 97%", "above the 97% curve, by fifth of x")
    for name, (curves, seconds) in results.items():
        errors = data["y"].to_numpy()[:, None] - curves
        losses = ", ".join(f"{loss:.4f}" for loss in (errors * (PROBABILITIES - (errors < 0))).mean(axis=0))
        above = ", ".join(f"{np.mean(errors[bands == band, -1] > 0):.1%}" for band in range(5))
        print(f"| {name} | {seconds / FOLDS:.3f} | {losses} | {above} |")


if __name__ == "__main__":
    main()
