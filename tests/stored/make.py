"""Keep what a release stores and answers, for later releases to match: `python tests/stored/make.py format-2`.

It drives the installed `knotwork serve`. Only the release that wrote a format may make that format's folder.
"""

import json
import math
import random
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx

PORT = 8137
ROWS = {
    "x": (X := [row / 4 for row in range(40)]),
    "y": (Y := [round(math.sin(x) + (row * 7 % 5 - 2) / 8, 3) for row, x in enumerate(X)]),
    "z": [x * 28 % 11 for x in X],
    "twin": [x + row * 5 % 7 / 1e4 for row, x in enumerate(X)],
    "group": ["a", "b", "b", "a", "b"] * 8,
    "site": [f"s{row * 3 % 7}" for row in range(40)],
    "day": [f"2024-{1 + row // 4:02}-{1 + row % 4 * 7:02}" for row in range(40)],
    "count": [round(2.5 ** (y + 1)) * (1 + row % 3) ** 2 for row, y in enumerate(Y)],
    "answer": ["yes" if y > row % 3 - 1 else "no" for row, y in enumerate(Y)],
}
BEYOND = {name: values[:4] for name, values in ROWS.items()} | {"x": [-2, 0.3, 5.1, 12], "z": [3, 14, 0.5, 7]}
BEYOND |= {"twin": BEYOND["x"], "lot": [0, 1, 2, 99]}
MANY = {"x": [row / 600 for row in range(6000)], "y": [(row / 2000) ** 2 + row % 7 / 9 for row in range(6000)]}


def in_sites(count):
    """Five rows in a run for each site, which has a height of its own."""
    rng, rows = random.Random(count), range(5 * count)
    heights, lots = [rng.gauss(0, 0.6) for _ in range(count)], [rng.randrange(60) for _ in rows]
    z = [round(rng.uniform(0, 10), 2) for _ in rows]
    return {
        "x": [row / 64 for row in rows],
        "z": z,
        "y": [round(heights[row // 5] + z[row] / 9 + lots[row] % 3 / 3 + rng.gauss(0, 0.7), 3) for row in rows],
        "site": [f"s{row // 5}" for row in rows],
        "lot": lots,
    }


def column(method, **fields):
    return {"method": method, "x": "x", "y": "y", **fields}


def gam(formula, **fields):
    return {"method": "gam", "formula": formula, **fields}


SPECS = {
    **{method: column(method) for method in ("linear", "polynomial", "step", "natural_spline", "smoothing_spline")},
    "pieces": column("piecewise_polynomial", degree=1, pieces=3),
    "b-spline": column("regression_spline", df=6),
    "loess": column("loess", span=0.5),
    "tree": column("tree", x=["x", "group"], cp=0.01, min_split=8, min_leaf=3),
    "lasso": column("polynomial", penalty="lasso"),
    "aliased": gam("y ~ x + I(2 * x) + group * z"),
    "logistic": gam("answer ~ s(x, k=5)", family="binomial"),
    "smooths": gam("y ~ s(x, k=5, by=group) + s(z, k=4, period=11) + ns(day, 2)"),
    "surface": gam("y ~ te(x, z, k=3)"),
    "varying": gam("y ~ s(x, df=4) + s(x, k=4, by=z)"),
    "plain-counts": gam("count ~ x + offset(log1p(z))", family="negative_binomial"),
    "counts": gam("count ~ s(x, k=5) + re(group) + offset(log1p(z))", family="negative_binomial"),
    "amounts": gam("count ~ s(x, k=5)", family="tweedie"),
    "probit": gam("answer ~ 0 + group + x", family="binomial", link="probit"),
    "trend": gam("y ~ s(x)"),
    "series": gam("y ~ s(x, k=6)", series={"time": "x"}, ar1=True),
    "map": gam("y ~ s(x, z, k=8)"),
    "adaptive": gam('y ~ s(x, bs="ad", k=12, m=3) + rcs(z, 3)'),
    "slopes": gam('y ~ s(x, bs="ps", k=6) + (1 + z || group)'),
    "quantiles": gam('y ~ s(x, k=5, shape="convex")', quantiles=[0.1, 0.9]),
    "skewed": gam("y ~ s(exp(x))"),
    "gaps": gam("y ~ x + group", missing="effect"),
    "trials": gam("cbind(count, z) ~ x", family="binomial"),
    "correlated": gam("y ~ x + (1 + x | site)"),
    "clustered": gam("y ~ s(x, k=5)", cluster="site"),
    "lags": gam("y ~ lagged(ns(z, 2), 2)", series={"time": "x"}),
    "spread": gam("y ~ s(x, k=5)", parameters={"sigma": "~ z"}),
    "outliers": gam("y ~ s(x, k=5)", family="student_t"),
    "centiles": gam("I(y + 3) ~ s(x, k=5)", family="box_cox_normal"),
    "shares": gam("I((y + 2) / 4) ~ x", family="beta"),
    "zeros": gam("I(count * (z > 3)) ~ x", family="poisson", parameters={"zero": "~ 1"}),
    "classes": gam("site ~ z", family="multinomial"),
    "ranks": gam("pmin(count, 3) ~ y", family="ordinal"),
    "survival": gam('Surv(count, answer == "yes") ~ z + strata(group)'),
    "automatic": {"method": "auto", "y": "y", "x": ["x", "z", "group"]},
    "loess-robust": column("loess", span=0.5, robust=True),
    "tree-of-levels": column("tree", x="site", y="count", cp=0.01, min_split=8, min_leaf=3),
    "spline-guarded": column("smoothing_spline", df=5, asinh=[0, 2], rho=0.3),
    "panel": gam("y ~ z", series={"time": "x", "group": "group"}, ar1=0.4),
    "loess-twins": column("loess", x=["x", "twin"], span=0.9),
}
STRIP = [x + row * 5 % 7 / 4 for row, x in enumerate(MANY["x"])]
HEAP = {name: [0] * 4000 + values for name, values in (MANY | {"z": [row * 37 % 101 for row in range(6000)]}).items()}
SITES = in_sites(160)  # So many levels are held as a block arrow. In Cox regression that takes over 500.
WITHOUT_ROWS = {
    "grid": (SPECS["loess"], MANY),
    "grid-turned": (column("loess", x=["x", "z"], span=0.9), MANY | {"z": STRIP}),
    "grid-heap": (column("loess", x=["x", "z"], span=0.5), HEAP),
    "groups": (gam("y ~ x + (1 | site)"), SITES),
    "groups-crossed": (gam("y ~ z + (1 + z | site) + (1 | lot)"), SITES),
    "groups-gcv": (gam("y ~ s(z, k=4) + (1 | site)", criterion="gcv"), SITES),
    "groups-series": (gam("y ~ z + (1 | site)", series={"time": "x"}, ar1=True), SITES),
    "groups-alone": (gam("y ~ 0 + (1 | site)"), SITES),
    "groups-spread": (gam("y ~ z + (1 | site)", parameters={"sigma": "~ z"}), SITES),
    "groups-survival": (gam("Surv(exp(y), z > 2) ~ x + (1 | site)"), in_sites(510)),
}


def record(api):
    """Calls with their replies, and each model's export."""
    text = "\n".join(",".join(map(str, row)) for row in [ROWS, *zip(*ROWS.values(), strict=True)])
    dataset = api.post("/datasets", content=text, headers={"Content-Type": "text/csv"}).json()["id"]
    for place, (name, spec) in enumerate(SPECS.items()):
        rows = {"dataset": dataset} if place % 2 else {"data": ROWS}
        api.post("/fit", json={"spec": spec, "name": name, **rows}).raise_for_status()
    for name, (spec, rows) in WITHOUT_ROWS.items():
        api.post("/fit", json={"spec": spec, "data": rows, "name": name, "keep_rows": False}).raise_for_status()
    job = api.post("/fit", json={"spec": SPECS["linear"], "dataset": dataset}, headers={"Prefer": "respond-async"})
    while api.get(place := f"/jobs/{job.json()['id']}").json()["status"] in ("queued", "running"):
        time.sleep(0.1)
    calls = [(place, None), (f"/datasets/{dataset}", None), ("/predict", {"model": "linear", "dataset": dataset})]
    for name in SPECS | WITHOUT_ROWS:
        calls += [(f"/models/{name}{view}", None) for view in ("", "/summary")]
        if not name.startswith("grid-"):  # the effects of a surface average over its rows
            calls += [(f"/models/{name}/effects?points=3", None)]
        calls += [("/predict", {"model": name, "data": BEYOND, "interval": "confidence"})]
    calls += [(f"/models/{name}/diagnostics", None) for name in SPECS]
    answers = []
    for path, body in calls:
        reply = api.request("POST" if body else "GET", path, json=body).raise_for_status().json()
        if path.endswith("diagnostics"):
            reply = {key: reply[key] for key in ("n", "dispersion", "autocorrelation", "concurvity")}
        answers.append({"path": path, "body": body, "reply": reply})
    exports = {name: api.get(f"/models/{name}/export").raise_for_status().json() for name in SPECS | WITHOUT_ROWS}
    # If a threshold moves, the rows above must follow it, or some layout would go unrecorded.
    held = {name: export["estimator"] for name, export in exports.items()}
    assert all(held[name]["information"]["kind"] == "arrow" for name in held if name.startswith("groups"))
    assert held["groups-series"]["information"]["band"] and held["groups-crossed"]["information"]["values"]
    assert held["loess-twins"]["surface"]["shear"] and held["grid-turned"]["surface"]["rotation"]
    assert held["grid-heap"]["condensed"] and held["tree-of-levels"]["levels"]
    return {"answers": answers, "exports": exports}


def main(folder):
    folder.mkdir()
    command = [Path(sys.executable).with_name("knotwork"), "serve", "--port", str(PORT), "--data-dir", folder / "data"]
    with subprocess.Popen(command) as server, httpx.Client(base_url=f"http://127.0.0.1:{PORT}", timeout=120) as api:
        try:
            while server.poll() is None:
                with suppress(httpx.HTTPError):
                    api.get("/health").raise_for_status()
                    break
                time.sleep(0.2)
            (folder / "expected.json").write_text(json.dumps(record(api)))
        finally:
            server.terminate()
    shutil.rmtree(folder / "data" / "scratch")


if __name__ == "__main__":
    main(Path(__file__).with_name(sys.argv[1]))
