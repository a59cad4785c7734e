"""Every use of every kind of model, at every size, through every interface: `python -m benchmarks.survey`.

A cell is CPU time, summed over this process, the server and any command. Ten times the rows should cost ten times as
much at most. By default each model is fitted, and the first is put to each use. A short cut through it is
`--rows 1000 100000 --through library http`. Run `knotwork compile` first, or some cells will include compiling.
"""

import argparse
import io
import json
import math
import os
import re
import subprocess
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import polars as pl
import psutil

import knotwork
from benchmarks import harness
from benchmarks.harness import ARROW, CSV, KNOTWORK, PARQUET, Server, as_file, duration, figure
from knotwork.hosting import report_on
from knotwork.tables.table import Table
from knotwork_service.client import Client
from knotwork_service.tables import ReadOptions, TableLimits, read_table

Spec = dict[str, Any]
FOUR, FORTY = ([f"x{j}" for j in range(1, count + 1)] for count in (4, 40))
_JSON = {"Content-Type": "application/json"}


def gam(formula: str, **fields: Any) -> Spec:
    return {"method": "gam", "formula": formula, **fields}


def curve(method: str, **fields: Any) -> Spec:
    return {"method": method, "y": "y", "x": "x1", **fields}


MODELS: dict[str, Spec] = {
    "four smooths": gam("y ~ s(x1) + s(x2) + s(x3) + s(x4)"),
    "linear": curve("linear", x=FOUR),
    "polynomial": curve("polynomial", degree=8),
    "step": curve("step", bins=20),
    "piecewise polynomial": curve("piecewise_polynomial", degree=2, pieces=6),
    "natural spline": curve("natural_spline", df=10),
    "adaptive knots": curve("regression_spline", df=10, placement="adaptive"),
    "smoothing spline": curve("smoothing_spline"),
    "LOESS": curve("loess", span=0.3),
    "LOESS, robust": curve("loess", span=0.3, robust=True),
    "LOESS, four columns": curve("loess", x=FOUR, span=0.5),
    "tree": curve("tree", x=FOUR, cp=0.001),
    **{f"automatic {name}": curve(name) for name in ("polynomial", "natural_spline", "loess", "tree")},
    "automatic lasso": curve("polynomial", x=FOUR, degree=2, penalty="lasso"),
    "auto": curve("auto", x=[*FOUR, "group"]),
    "tensor": gam("y ~ te(x1, x2, k=8)"),
    "thin plate": gam("y ~ s(x1, x2, k=100)"),
    "adaptive smooth": gam('y ~ s(x1, bs="ad")'),
    "smooth by level": gam("y ~ s(x1, by=group)"),
    "shape": gam('y ~ s(x1) + s(x2, shape="increasing")'),
    "quantiles": gam("y ~ s(x1)", quantiles=[0.1, 0.5, 0.9]),
    "binomial": gam("hit ~ s(x1) + s(x3)", family="binomial"),
    **{name: gam("count ~ s(x1) + s(x3)", family=name) for name in ("poisson", "negative_binomial")},
    **{name: gam("cost ~ s(x1) + s(x3)", family=name) for name in ("gamma", "tweedie")},
    "tariff": gam("count ~ cut(x1, 8) + cut(x3, 5) + group", family="poisson"),
    "series": gam("y ~ s(x1) + s(x3)", series={"time": "day"}, ar1=True),
    "lags": gam("count ~ lagged(ns(x1, 4), 21) + ns(day, 20)", family="poisson", series={"time": "day"}),
    "groups": gam("y ~ s(x1) + (1 | subject)"),
    "groups, correlated slopes": gam("y ~ s(x1) + (1 + x3 | subject)"),
    "groups, crossed": gam("y ~ s(x1) + (1 | subject) + (1 | site)"),
    "groups, binomial": gam("hit ~ s(x1) + (1 | subject)", family="binomial"),
    "clusters": gam("y ~ s(x1) + x3", cluster="subject"),
    "spread": gam("y ~ s(x1) + s(x3)", parameters={"sigma": "~ s(x1)"}),
    "Box-Cox t": gam("cost ~ s(x1)", family="box_cox_t", parameters={"sigma": "~ s(x1)", "nu": "~ s(x1)"}),
    "extra zeros": gam("count ~ s(x1)", family="poisson", parameters={"zero": "~ x3"}),
    **{name: gam("grade ~ s(x1) + s(x3)", family=name) for name in ("multinomial", "ordinal")},
    "Cox": gam("Surv(cost, hit) ~ s(x1) + s(x3) + strata(group)"),
    "wide linear": curve("linear", x=FORTY),
    "wide lasso": curve("linear", x=FORTY, penalty="lasso"),
    "wide lasso, binomial": curve("linear", y="hit", x=FORTY, family="binomial", penalty="lasso"),
    "wide smooths": gam("y ~ " + " + ".join(f"s({x})" for x in FORTY)),
    "wide tree": curve("tree", x=FORTY, cp=0.001),
    "wide auto": curve("auto", x=FORTY),
    "wide Cox": gam("Surv(cost, hit) ~ " + " + ".join(FORTY)),
    "wide category": gam("count ~ s(x1) + site", family="poisson"),
    "wide category in a tree": curve("tree", x=["x1", "site"], cp=0.001),
    "wide smooth by level": gam("y ~ s(x1, by=region, k=10)"),
    "wide strata": gam("Surv(cost, hit) ~ s(x1) + strata(site)"),
    "wide classes": gam("region ~ s(x1)", family="multinomial"),
}
"""A wide model has ten times the usual columns, terms or levels."""


@cache
def make_rows(rows: int, seed: int, shape: str, columns: int) -> pl.DataFrame:
    """Those of the harness, with a day, three grades of y, and categories of 4, 40, 1,000 and rows / 10 levels."""
    rng, frame = np.random.default_rng(seed), harness.make_rows(rows, seed, shape, columns)
    counts = {"group": 4, "region": 40, "site": min(1000, rows // 10), "subject": rows // 10}
    codes = {name: rng.integers(0, count, rows) for name, count in counts.items()}
    y = frame["y"] + rng.normal(0, 0.2, counts["subject"])[codes["subject"]]
    return frame.with_columns(
        y=y,
        day=np.arange(float(rows)),
        grade="g" + pl.Series(np.digitize(y, [-0.3, 0.7])).cast(str),
        **{name: name[0] + pl.Series(own).cast(str) for name, own in codes.items()},
    )


def _as_workbook(frame: pl.DataFrame) -> bytes:
    frame.write_excel(file := io.BytesIO())
    return file.getvalue()


FILES: dict[str, Callable[[pl.DataFrame], bytes]] = {
    "CSV": partial(as_file, media_type=CSV),
    "CSV with decimal commas": lambda frame: frame.write_csv(separator=";", decimal_comma=True).encode(),
    "xlsx": _as_workbook,
    "Parquet": partial(as_file, media_type=PARQUET),
    "Arrow": as_file,
    "JSON columns": lambda frame: orjson.dumps({"spec": MODELS["linear"], "data": frame.to_dict(as_series=False)}),
    "JSON records": lambda frame: orjson.dumps({"spec": MODELS["linear"], "data": frame.to_dicts()}),
}


def cpu_seconds() -> float:
    """Of this process and all that it has started."""
    others = sum(os.times()[2:4])
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            others += sum(child.cpu_times()[:4])
    return time.process_time() + others


class made(cached_property):
    """What a use needs. Making it is not part of the use's cost."""

    def __get__(self, stage: Any, owner: Any = None) -> Any:
        spent, start = stage.preparing, cpu_seconds()
        value = super().__get__(stage, owner)
        stage.preparing = spent + cpu_seconds() - start
        return value


@dataclass
class Stage:
    """A spec with its rows."""

    spec: Spec
    frame: pl.DataFrame
    server: Server
    client: Client
    folder: Path
    preparing: float = 0
    """CPU seconds so far."""

    @made
    def model(self) -> knotwork.Model:
        return knotwork.fit(self.spec, self.frame)

    @made
    def smaller(self) -> knotwork.Model:
        """The intercept alone."""
        formula = f"{self.spec.get('formula', self.spec.get('y')).partition('~')[0]} ~ 1"
        return knotwork.fit(formula, self.frame, family=self.spec.get("family", "gaussian"))

    @made
    def dataset(self) -> str:
        return self.server.upload(self.frame)

    @made
    def id(self) -> str:
        return self.server.post("/fit", spec=self.spec, dataset=self.dataset)["id"]

    @made
    def smaller_id(self) -> str:
        return self.client.store(self.smaller).id

    @made
    def rows_file(self) -> Path:
        self.frame.write_parquet(path := self.folder / "rows.parquet")
        return path

    @made
    def model_file(self) -> Path:
        self.model.save(path := self.folder / "model.json")
        return path

    def file(self, form: str) -> bytes:
        if not (path := self.folder / form).exists():
            start = cpu_seconds()
            path.write_bytes(FILES[form](self.frame.select(*FOUR, "y", "site")))
            self.preparing += cpu_seconds() - start
        return path.read_bytes()

    def post(self, path: str, accept: str = "application/json", **body: Any) -> object:
        return self.server.http.post(path, json={"dataset": self.dataset, **body}, headers={"Accept": accept})

    def get(self, what: str, **query: Any) -> object:
        return self.server.http.get(f"/models/{self.id}/{what}", params=query)

    def command(self, *words: object, **options: object) -> None:
        flags = (word for name, value in options.items() for word in (f"--{name}", value))
        texts = [json.dumps(word) if isinstance(word, dict) else str(word) for word in (*words, *flags)]
        if (done := subprocess.run([KNOTWORK, *texts], capture_output=True)).returncode:
            raise RuntimeError(done.stderr.decode().strip().rpartition("\n")[2])


Call = Callable[[Stage], object]


@dataclass(frozen=True)
class Use:
    """One call for each interface that has it."""

    library: Call | None = None
    http: Call | None = None
    client: Call | None = None
    command: Call | None = None


def of_spec(name: str) -> Use:
    return Use(
        lambda s: getattr(knotwork, name.replace("-", "_"))(s.spec, s.frame),
        lambda s: s.post(f"/{name}", spec=s.spec),
        lambda s: getattr(s.client, name.replace("-", "_"))(s.spec, s.frame),
        lambda s: s.command(name, s.rows_file, spec=s.spec, out=s.folder / "out.json"),
    )


def on_rows(name: str, out: str, **options: Any) -> Use:
    call = knotwork.Model.predict if name == "predict" else knotwork.evaluate
    return Use(
        lambda s: call(s.model, s.frame, **options),
        lambda s: s.post(f"/{name}", ARROW, model=s.id, **options),
        lambda s: getattr(s.client, name)(s.id, s.frame, **options),
        lambda s: s.command(name, s.model_file, s.rows_file, out=s.folder / out, **options),
    )


def table(name: str, takes_rows: bool = True, **options: Any) -> Use:
    call = getattr(knotwork, name, knotwork.Model.summary)
    return Use(
        lambda s: call(s.model, *[s.frame] * takes_rows, **options),
        lambda s: s.get(name, **options),
        lambda s: getattr(s.client, name)(s.id, **options),
        lambda s: s.command("table", name, s.model_file, *[s.rows_file] * takes_rows, options=options),
    )


def plot(kind: str) -> Use:
    return Use(
        lambda s: s.model.plot(kind).save(s.folder / "plot.svg"),
        lambda s: s.get("plot", kind=kind, format="svg"),
        lambda s: s.client.plot_model(s.id, s.folder / "plot.svg", kind=kind),
    )


def upload(form: str) -> Use:
    if form.startswith("JSON"):  # it can only go with a call
        return Use(http=lambda s: s.server.http.post("/fit", content=s.file(form), headers=_JSON))
    return Use(
        lambda s: read_table(s.file(form), None, None, ReadOptions(), TableLimits()),
        lambda s: s.server.http.post("/datasets", files={"file": s.file(form)}),
    )


USES: dict[str, Use] = {
    "fit": of_spec("fit"),
    "predict": on_rows("predict", "out.parquet"),
    "intervals": on_rows("predict", "out.parquet", interval="confidence"),
    "evaluate": on_rows("evaluate", "out.json"),
    **{name: table(name, takes_rows=False) for name in ("summary", "covariance")},
    **{name: table(name) for name in ("effects", "diagnostics", "residuals", "bands", "relativities")},
    "slopes": table("effects", slope="x1"),
    "averages": table("effects", average=True),
    "anova": Use(
        lambda s: knotwork.anova([s.smaller, s.model]),
        lambda s: s.server.post("/anova", models=[s.smaller_id, s.id]),
        lambda s: s.client.anova([s.smaller_id, s.id]),
    ),
    **{f"plot {kind}": plot(kind) for kind in ("fit", "effects", "residuals")},
    "report": Use(
        lambda s: report_on(s.model, Table.of(s.frame)),
        lambda s: s.get("report"),
        lambda s: s.client.report(s.id, s.folder / "report.html"),
    ),
    "SQL": Use(
        lambda s: knotwork.to_sql(s.model), lambda s: s.get("export", format="sql"), lambda s: s.client.to_sql(s.id)
    ),
    "export": Use(
        lambda s: s.model.save(s.folder / "out.json"), lambda s: s.get("export"), lambda s: s.client.export(s.id)
    ),
    "import": Use(
        lambda s: knotwork.load(s.model_file),
        lambda s: s.server.http.post("/models", content=s.model_file.read_bytes(), headers=_JSON),
        lambda s: s.client.store(s.model),
    ),
    "cross-validate": of_spec("cross-validate"),
    "compare": Use(
        lambda s: knotwork.compare([s.spec, MODELS["tree"]], s.frame),
        lambda s: s.post("/compare", specs=[s.spec, MODELS["tree"]]),
        lambda s: s.client.compare([s.spec, MODELS["tree"]], s.frame),
    ),
    **{f"upload {form}": upload(form) for form in FILES},
}


def cpu_cost(call: Call, stage: Stage) -> float:
    """Other processes' clocks tick in hundredths, so a quick call is repeated."""
    start, calls, began = cpu_seconds() - stage.preparing, 0, time.perf_counter()
    while not calls or time.perf_counter() - began < 0.1:
        call(stage)
        calls += 1
    return max(cpu_seconds() - stage.preparing - start, 1e-6) / calls


def peak_memory(call: Call, stage: Stage) -> float:
    """In MB, of what Python, NumPy and numba allocate in this process."""
    call(stage)  # makes what it needs
    tracemalloc.start()
    try:
        call(stage)
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def cells(call: Call, stages: list[Stage], given: argparse.Namespace) -> list[str]:
    """One for each size, and then the growth per tenfold rows. The smallest is run twice, to load what it needs."""
    shown, costs, seconds = [], {}, 0.0
    for stage in stages:
        rows = len(stage.frame)
        # Fixed costs hide the slope at small sizes, so this guess is a low one.
        if costs and seconds * math.sqrt(rows / max(costs)) > given.longest:
            shown.append("too slow to try")
            continue
        try:
            if stage is stages[0]:
                call(stage)
            seconds = cpu_cost(call, stage)
            costs[rows] = peak_memory(call, stage) if given.memory else seconds
            shown.append(f"{figure(costs[rows])} MB" if given.memory else duration(seconds))
        except Exception as error:
            is_refusal = isinstance(error, knotwork.KnotworkError) or getattr(error, "status", 500) < 500
            is_refusal |= str(error).startswith(("4", "Error: "))  # as the harness and the command line say it
            shown.append(f"{'refused' if is_refusal else '**failed**'}: {str(error)[:70]}")
            if stage is stages[0]:
                return shown + [""] * len(stages)
    growth = [(costs[more] / costs[fewer]) ** (1 / math.log10(more / fewer)) for fewer, more in pairwise(costs)]
    return [*shown, ", ".join(f"{figure(each)}×" + " **steep**" * (each > 13) for each in growth)]


def main() -> None:
    parser, interfaces = argparse.ArgumentParser("python -m benchmarks.survey", description=__doc__), list(vars(Use()))
    parser.add_argument("--models", default="", metavar="PATTERN", help=f"matches any of: {'; '.join(MODELS)}")
    parser.add_argument("--uses", metavar="PATTERN", help=f"matches any of: {'; '.join(USES)}")
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000, 100_000, 1_000_000])
    parser.add_argument("--through", nargs="+", choices=interfaces, default=interfaces)
    parser.add_argument("--longest", type=float, default=20, help="skip calls likely to pass these CPU seconds")
    parser.add_argument("--memory", action="store_true", help="give the library's peak memory instead of time")
    parser.add_argument("--shape", choices=harness.SHAPES, default="mixed", help="of the columns")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    sizes, models = sorted(set(given.rows)), [name for name in MODELS if re.search(given.models, name)]

    with harness.serve() as server, Client(server.url, server.key) as client:
        harness.print_header("model", "use", "through", *(f"{rows:,} rows" for rows in sizes), "per tenfold rows")
        for name in models:
            spec, wanted = MODELS[name], given.uses or ("" if name == models[0] else "^fit")
            frames = (make_rows(rows, given.seed, given.shape, 40 if "x40" in str(spec) else 4) for rows in sizes)
            with tempfile.TemporaryDirectory() as top:
                stages = [Stage(spec, frame, server, client, Path(tempfile.mkdtemp(dir=top))) for frame in frames]
                for use in filter(partial(re.search, wanted), USES):
                    for interface in ["library"] if given.memory else given.through:
                        if call := getattr(USES[use], interface):
                            harness.print_row(name, use, interface, *cells(call, stages, given))
            for stored in (*client.models(), *client.datasets()):
                client.delete(stored)


if __name__ == "__main__":
    main()
