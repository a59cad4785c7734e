"""How far LOESS's interpolated surface is from the exact one, in standard deviations of y.

The standard errors' relative error is given too, as fitted and then bare, which is without the rows. A bare
model withholds some, and `withheld` is their share.

    python -m benchmarks.loess_accuracy [--rows 20000] [--seed 0]

R's default surface is measured beside it when `Rscript` is on the PATH.
"""

import argparse
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import knotwork
from knotwork.methods.loess.estimator import Exact
from knotwork.methods.loess.kernels import Sources
from knotwork.methods.loess.points import gather
from knotwork.methods.loess.windows import Windows, shear_for

SHAPES = {
    "uniform": lambda rng, size: rng.random(size),
    "normal": lambda rng, size: rng.normal(0.5, 0.25, size),
    "skewed": lambda rng, size: rng.lognormal(-1, 1, size),
    "heavy": lambda rng, size: rng.standard_t(1.5, size) / 5,
    "tied": lambda rng, size: np.where(rng.random(size) < 0.5, rng.integers(0, 8, size) / 8, rng.random(size)),
    "zeros": lambda rng, size: rng.exponential(0.4, size) * (rng.random(size) < 0.4),
    "gapped": lambda rng, size: rng.random(size) / 3 + (rng.random(size) < 0.2),
    "correlated": lambda rng, size: rng.normal(0.5, 0.25, size[1]) + rng.normal(0, 0.08, size),
    "twins": lambda rng, size: rng.random(size[1]) + rng.normal(0, 1e-4, size),
    "curve": lambda rng, size: rng.random(size[1]) ** np.arange(1, size[0] + 1)[:, None] + rng.normal(0, 3e-3, size),
    "sizes": lambda rng, size: rng.lognormal(-1, 0.7, size[1]) * rng.lognormal(0, 0.25, size),
}
SETTINGS = {  # (span, degree) by the number of columns
    1: [(0.02, 2), (0.1, 1), (0.3, 2), (0.75, 2), (0.3, 0)],
    2: [(0.05, 2), (0.3, 2), (0.75, 2), (0.3, 1)],
    3: [(0.3, 2), (0.75, 1)],
    4: [(0.3, 2), (0.75, 2)],
}
PLACES = 2_000
R_DEFAULT = """
arguments <- commandArgs(TRUE)
rows <- matrix(readBin(arguments[1], "double", 1e8), as.integer(arguments[2]))
settings <- as.numeric(arguments[3:4])
fit <- loess(rows[, 1] ~ rows[, -1], span = settings[1], degree = settings[2], statistics = "none")
writeBin(as.vector(fitted(fit)), arguments[1])
"""


def exact_twin(model, columns, y):
    """The same model with the rows in place of the grid."""
    loess = model.estimator
    cloud = gather(columns, loess.axes)
    windows = Windows.over(cloud.points, cloud.counts, model.spec.span, model.spec.degree, shear_for(cloud.sample))
    total = cloud.pool(None, y, loess.level)[0]
    surface = Exact.of(windows, Sources(windows.boxes.size, cloud.points, cloud.counts, total, cloud.counts))
    return model.model_copy(update={"estimator": loess.model_copy(update={"surface": surface, "condensed": None})})


def fitted_by_r(columns, y, span, degree):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows")
        np.vstack([y, columns]).tofile(path)
        script = R_DEFAULT.strip().replace("\n", "; ")
        command = ["Rscript", "-e", script, *map(str, (path, len(y), span, degree))]
        failed = subprocess.run(command, capture_output=True).returncode
        return np.full(len(y), np.nan) if failed else np.fromfile(path)


def measure(columns, y, span, degree):
    """Errors at random rows and at the rows where a column is most extreme."""
    names = [f"x{axis}" for axis in range(len(columns))]
    spec = {"method": "loess", "x": names, "y": "y", "span": span, "degree": degree}
    model = knotwork.fit(spec, {"y": y, **dict(zip(names, columns, strict=True))})
    rows = np.concatenate([np.arange(PLACES), columns.argmin(axis=1), columns.argmax(axis=1)])
    places = dict(zip(names, columns[:, rows], strict=True))
    ours = model.predict(places, interval="confidence")
    exact = exact_twin(model, columns, y).predict(places, interval="confidence")
    fits = [ours.prediction]
    if len(columns) > 1 and shutil.which("Rscript"):
        fits.append(fitted_by_r(columns, y, span, degree)[rows])
    errors = [np.abs(fit - exact.prediction) / y.std() for fit in fits]
    forgetful = model.without_rows().predict(places, interval="confidence")
    figures = [gap for own in (ours, forgetful) for gap in np.nanquantile(np.abs(own.se / exact.se - 1), [0.99, 1])]
    figures.append(np.isnan(forgetful.se).mean())
    figures += [figure for error in errors for figure in (np.sqrt(np.mean(error[:PLACES] ** 2)), error.max())]
    return len(getattr(model.estimator.surface, "values", ())), figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--columns", type=int, nargs="+", default=list(SETTINGS))
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    headings = ("se, 99%", "se, max", "bare 99%", "bare max", "withheld", "rms", "max", "R rms", "R max")
    print("columns shape      span degree vertices", *(f"{heading:>8}" for heading in headings))
    for axes in options.columns:
        for name in options.shapes:
            columns = SHAPES[name](rng, (axes, options.rows))
            y = np.sin(6 * columns[0]) + np.cos(3 * columns.mean(axis=0)) + rng.normal(0, 0.3, options.rows)
            for span, degree in SETTINGS[axes]:
                vertices, figures = measure(columns, y, span, degree)
                setting = f"{axes:7} {name:10} {span:4} {degree:6} {vertices or 'exact':>8}"
                print(setting, *(f"{figure:8.1e}" for figure in figures), flush=True)


if __name__ == "__main__":
    main()
