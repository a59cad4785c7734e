"""The other programs. Each is timed in its own process with the rows in memory, at its quickest setting."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from benchmarks.harness import best_time, in_own_process, run_r

Timing = tuple[float, float]
"""Seconds, and the deviance over all rows."""
THREADS = sorted({1, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()})


@dataclass(frozen=True)
class Peer:
    name: str
    time: Callable[[pl.DataFrame], Timing]


def in_r(name: str, *calls: str, deviance: str = "sum(residuals(fit)^2)", package: str = "stats") -> Peer:
    """`calls` are ways to get the same fit from `d`."""

    def time(frame: pl.DataFrame) -> Timing:
        report = f'fit <- timed$result; cat(timed$seconds, {deviance}, "")'
        code = "\n".join(f"timed <- best_time(function() {call}); {report}" for call in calls)
        numbers = run_r(code, frame, [package])
        return min(zip(numbers[::2], numbers[1::2], strict=True))

    return Peer(name, time)


def in_python(name: str, function: Callable[..., Timing], *args: object) -> Peer:
    return Peer(name, partial(in_own_process, function, *args))


def bam(formula: str, family: str) -> Peer:
    calls = (f"bam({formula}, {family}, d, discrete = TRUE, nthreads = {count})" for count in THREADS)
    return in_r("bam", *calls, deviance="deviance(fit)", package="mgcv")


def gamrs_smooths(family: str, response: str, frame: pl.DataFrame) -> Timing:
    """fREML is several times quicker than its REML and efs. Its BLAS has one thread unless told."""
    import gamrs

    x, y = frame.select("x1", "x2", "x3", "x4").to_numpy(order="c"), frame[response].to_numpy()
    terms = [gamrs.CrTerm(column, k=20) for column in range(4)]
    timings = []
    for count in THREADS:
        gamrs.set_blas_threads(count)
        seconds, fit = best_time(lambda: gamrs.Gam(terms=terms, family=family, method="fREML").fit(x, y))
        mu = fit.predict(x)
        parts = (y - mu) ** 2 if family == "gaussian" else -2 * np.log(np.where(y, mu, 1 - mu))
        timings.append((seconds, parts.sum()))
    return min(timings)


def fastloess_surface(columns: list[str], frame: pl.DataFrame) -> Timing:
    """Its defaults reweight three times and pad the edges, which is more work and another model."""
    from fastloess import Loess

    x, y = frame.select(columns).to_numpy(order="c").ravel(), frame["y"].to_numpy()
    as_r = {"iterations": 0, "degree": "quadratic", "boundary_policy": "noboundary"}
    timings = []
    for parallel in (False, True):
        loess = Loess(0.3, dimensions=len(columns), parallel=parallel, boundary_degree_fallback=False, **as_r)
        seconds, fit = best_time(partial(loess.fit, x, y))
        timings.append((seconds, ((y - fit.y) ** 2).sum()))
    return min(timings)


def sklearn_degrees(frame: pl.DataFrame) -> Timing:
    """In place of a deviance, the best degree's held-out mean squared error."""
    from joblib.externals.loky import get_reusable_executor
    from sklearn.linear_model import LinearRegression
    from sklearn.model_selection import GridSearchCV, PredefinedSplit
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import MinMaxScaler, PolynomialFeatures

    x, y = frame.select("x1").to_numpy(), frame["y"].to_numpy()
    pipeline = make_pipeline(MinMaxScaler((-1, 1)), PolynomialFeatures(include_bias=False), LinearRegression())
    grid, folds = {"polynomialfeatures__degree": range(1, 16)}, PredefinedSplit(frame["fold"].to_numpy())
    timings = []
    for count in THREADS:
        search = GridSearchCV(pipeline, grid, scoring="neg_mean_squared_error", cv=folds, refit=False, n_jobs=count)
        seconds, fit = best_time(partial(search.fit, x, y))
        timings.append((seconds, -fit.best_score_))
    get_reusable_executor().shutdown()  # idle workers would hold this process open for five minutes
    return min(timings)
