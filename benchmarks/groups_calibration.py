"""The size of random terms' tests, and the coverage of their intervals: `python -m benchmarks.groups_calibration`."""

import sys
from collections.abc import Callable

import numpy as np
import polars as pl
from scipy.signal import lfilter

import knotwork
from benchmarks.harness import print_header, print_row, run_r

Draw = Callable[[np.random.Generator], dict[str, np.ndarray]]


def nested(outer: int, inner: int, rows: int, deviations: tuple[float, float]) -> Draw:
    b = np.arange(outer * inner).repeat(rows)
    return lambda rng: _intercepts(rng, b // inner, b, deviations)


def crossed(deviations: tuple[float, float]) -> Draw:
    return lambda rng: _intercepts(rng, rng.integers(0, 15, 100), rng.integers(0, 20, 100), deviations)


def _intercepts(
    rng: np.random.Generator, a: np.ndarray, b: np.ndarray, sds: tuple[float, float]
) -> dict[str, np.ndarray]:
    effects = sum(rng.normal(0, sd, own.max() + 1)[own] for own, sd in zip((a, b), sds, strict=True))
    return {"a": a, "b": b, "y": rng.normal(effects)}


def sloped(groups: int, deviations: tuple[float, float], correlation: float = 0) -> Draw:
    def draw(rng: np.random.Generator) -> dict[str, np.ndarray]:
        g, x = np.arange(groups).repeat(6), np.tile(np.arange(6.0), groups)
        level, slope = (deviations * rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], groups))[g].T
        return {"g": g, "x": x, "y": rng.normal(level + slope * x)}

    return draw


def weeks(rng: np.random.Generator) -> dict[str, np.ndarray]:
    day = np.arange(1400)
    return {"day": day, "week": day // 7, "y": lfilter([1], [1, -_RHO], rng.normal(size=1500))[100:]}


_RHO = 0.8
_TWO = "y ~ (1 | a) + (1 | b)"
NULLS = {  # each with the place of the term that does not vary
    "6 blocks of 3 plots that vary": (_TWO, nested(6, 3, 4, (0, 1)), 0),
    "20 blocks of 2 plots that vary": (_TWO, nested(20, 2, 3, (0, 1)), 0),
    "plots in 6 blocks that vary": (_TWO, nested(6, 3, 4, (1, 0)), 1),
    "crossed with groups that vary": (_TWO, crossed((0, 2)), 0),
    "slopes beside intercepts that vary": ("y ~ x + (1 + x || g)", sloped(18, (2, 0)), 1),
    "correlated, 18 groups": ("y ~ x + (1 + x | g)", sloped(18, (0, 0)), 0),
    "correlated, 200 groups": ("y ~ x + (1 + x | g)", sloped(200, (0, 0)), 0),
    "200 weeks under AR(1) errors": ("y ~ (1 | week)", weeks, 0),
}

_IN_MGCV = {
    _TWO: "y ~ s(a, bs = 're') + s(b, bs = 're')",
    "y ~ x + (1 + x || g)": "y ~ x + s(g, bs = 're') + s(x, g, bs = 're')",
}


def mgcv_chances(formula: str, tables: list[dict[str, np.ndarray]], place: int) -> np.ndarray:
    """By `bam`, which has the test and the REML fit of `gam` and is much quicker."""
    code = f"""for (name in intersect(names(d), c("a", "b", "g"))) d[[name]] <- factor(d[[name]])
        chance <- function(own) summary(bam({formula}, data = own))$s.pv[{place + 1}]
        cat(sapply(split(d, d$table), chance))"""
    rows = pl.concat(pl.DataFrame(table).with_columns(table=index) for index, table in enumerate(tables))
    return np.array(run_r(code, rows, ["mgcv"]))


def main(count: int = 400) -> None:
    rng = np.random.default_rng(0)

    def summaries(formula: str, tables: list[dict[str, np.ndarray]]) -> list:
        errors = {"series": {"time": "day"}, "ar1": _RHO} if "day" in tables[0] else {}
        return [knotwork.fit({"method": "gam", "formula": formula, **errors}, table).summary() for table in tables]

    print_header("term that does not vary", "p < 0.01", "p < 0.05", "mgcv, p < 0.05")
    for name, (formula, draw, place) in NULLS.items():
        tables = [draw(rng) for _ in range(count)]
        chances = np.array([summary.smooths[place].p_value for summary in summaries(formula, tables)])
        theirs = f"{np.mean(mgcv_chances(_IN_MGCV[formula], tables, place) < 0.05):.1%}" if formula in _IN_MGCV else ""
        print_row(name, *(f"{np.mean(chances < level):.1%}" for level in (0.01, 0.05)), theirs)
    print_header("design", "95% intervals that cover each standard deviation, and any correlation")
    for name, formula, draw, truths in (
        ("6 blocks of 3 plots", _TWO, nested(6, 3, 4, (1, 0.5)), (1, 0.5)),
        ("18 correlated slopes", "y ~ x + (1 + x | g)", sloped(18, (1, 0.3), 0.4), (1, 0.3, 0.4)),
    ):
        found = summaries(formula, [draw(rng) for _ in range(count)])
        ends = np.array([[(x.lower, x.upper) for x in (*own.variances, *own.correlations)] for own in found], float)
        missed = (ends[..., 0] > truths) | (ends[..., 1] < truths)
        print_row(name, ", ".join(f"{1 - share:.1%}" for share in missed.mean(axis=0)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
