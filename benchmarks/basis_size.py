"""`s(x)` with no k, beside mgcv's default, on curves whose truth is known: `python -m benchmarks.basis_size`."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import knotwork

TRUTHS = {
    "line": lambda x: 2 * x,
    "gentle wave": lambda x: np.sin(2 * np.pi * x),
    "fast ripples": lambda x: np.sin(24 * np.pi * x),
    "narrow spike": lambda x: 4 * np.exp(-(((x - 0.6) / 0.02) ** 2)),
    "chirp": lambda x: np.sin(40 * x**2),
    "sharp knee": lambda x: 25 * np.maximum(x - 0.85, 0),
}
FURTHER = {
    "two waves": lambda x: np.sin(4 * np.pi * x),
    "ripples on a trend": lambda x: 3 * x**2 + 0.6 * np.sin(36 * np.pi * x),
}
SIZES, REPEATS, NOISE = (300, 3000), 10, 0.3
MGCV = """suppressMessages(library(mgcv)); file <- commandArgs(TRUE)[1]; d <- read.csv(file)
for (i in unique(d$run)) d$mgcv[d$run == i] <- fitted(gam(y ~ s(x), data = d[d$run == i, ], method = "REML"))
write.csv(d, file, row.names = FALSE)"""


def main():
    rng, runs = np.random.default_rng(1), []
    for name, truth in (TRUTHS | FURTHER).items():
        for rows in np.repeat(SIZES, REPEATS):
            x = rng.random(rows)
            data = pl.DataFrame({"x": x, "truth": truth(x), "y": truth(x) + rng.normal(0, NOISE, rows)})
            model = knotwork.fit({"method": "gam", "formula": "y ~ s(x)"}, data)
            ours, [k] = model.predict(data).prediction, model.summary().smooths[0].k
            runs.append(data.with_columns(ours=ours, k=k, run=len(runs), curve=pl.lit(name), rows=int(rows)))
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "runs.csv")
        pl.concat(runs).write_csv(file)
        subprocess.run(["Rscript", "-e", MGCV, file], check=True)
        fits = pl.read_csv(file, infer_schema_length=None)
    ours, mgcv = (((pl.col(name) - pl.col("truth")) ** 2).mean().sqrt() for name in ("ours", "mgcv"))
    cells = fits.group_by("curve", "rows", maintain_order=True).agg(pl.col("k").median(), ratio=ours / mgcv)
    print("| curve | rows | median k | RMSE, as a share of mgcv's |\n|---|---|---|---|")
    for curve, rows, k, ratio in cells.iter_rows():
        print(f"| {curve} | {rows:,} | {k:g} | {ratio:.2f} |")
    for name, ratios in ("The first six", cells["ratio"][: len(TRUTHS) * len(SIZES)]), ("All", cells["ratio"]):
        print(f"\n{name}: geometric mean {np.exp(ratios.log().mean()):.3f}, worst {ratios.max():.2f}")


if __name__ == "__main__":
    main()
