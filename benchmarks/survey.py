"""Every feature at every size through every interface: `python -m benchmarks.survey [WORD ...]`.

Ten times the rows should cost about ten times, no more. To add a feature, add a line to FEATURES.
"""

import argparse
import io
import math
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import polars as pl

import knotwork
from benchmarks import harness
from benchmarks.harness import CSV, KNOTWORK, PARQUET, Server, as_file, best_time, duration, figure
from knotwork_service.client import Client
from knotwork_service.tables import ReadOptions, TableLimits, read_table

INTERFACES = ("library", "http", "client", "command")
Spec = dict[str, Any]


def gam(formula: str, **fields: Any) -> Spec:
    return {"method": "gam", "formula": formula, **fields}


def curve(method: str, **fields: Any) -> Spec:
    return {"method": method, "y": "y", "x": "x1", **fields}


USUAL = gam("y ~ s(x1) + s(x2) + s(x3) + s(x4)")
FOUR = ["x1", "x2", "x3", "x4"]


@dataclass
class Stage:
    """One table, and whatever a feature needs made from it. An untimed first call makes those things."""

    frame: pl.DataFrame
    server: Server
    client: Client
    folder: Path
    _files: dict[str, bytes] = field(default_factory=dict)

    @cached_property
    def dataset(self) -> Any:
        return self.client.upload(self.frame)

    @cached_property
    def model(self) -> knotwork.Model:
        return knotwork.fit(USUAL, self.frame)

    @cached_property
    def model_id(self) -> str:
        return self.server.post("/fit", spec=USUAL, dataset=self.dataset.id)["id"]

    @cached_property
    def path(self) -> Path:
        self.frame.write_parquet(self.folder / "rows.parquet")
        return self.folder / "rows.parquet"

    def file(self, form: str) -> bytes:
        if form not in self._files:
            self._files[form] = FILES[form](self.frame.select(*FOUR, "y"))
        return self._files[form]


def _as_workbook(frame: pl.DataFrame) -> bytes:
    file = io.BytesIO()
    frame.write_excel(file)
    return file.getvalue()


FILES: dict[str, Callable[[pl.DataFrame], bytes]] = {
    "CSV": lambda frame: as_file(frame, CSV),
    "CSV with decimal commas": lambda frame: frame.write_csv(separator=";", decimal_comma=True).encode(),
    "xlsx": _as_workbook,
    "Parquet": lambda frame: as_file(frame, PARQUET),
    "Arrow": as_file,
    "JSON columns": lambda frame: orjson.dumps({"spec": USUAL, "data": frame.to_dict(as_series=False)}),
    "JSON records": lambda frame: orjson.dumps({"spec": USUAL, "data": frame.to_dicts()}),
}


@dataclass(frozen=True)
class Feature:
    """One call for each interface that has the feature."""

    library: Callable[[Stage], object] | None = None
    http: Callable[[Stage], object] | None = None
    client: Callable[[Stage], object] | None = None
    command: Callable[[Stage], object] | None = None
    shape: str = "mixed"
    columns: int = 4


def fitting(spec: Spec, **table: Any) -> Feature:
    def command(stage: Stage) -> None:
        options = [word for name, value in spec.items() if name != "method" for word in (f"--{name}", value)]
        done = subprocess.run([KNOTWORK, "fit", stage.path, *options], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr.strip().rpartition("\n")[2])

    return Feature(
        lambda stage: knotwork.fit(spec, stage.frame),
        lambda stage: stage.server.post("/fit", spec=spec, dataset=stage.dataset.id),
        lambda stage: stage.client.fit(spec, stage.frame),
        command if spec.keys() <= {"method", "formula", "family"} else None,
        **table,
    )


def selecting(call: str, field: str, value: Any, **fields: Any) -> Feature:
    path = "/" + call.replace("_", "-")
    return Feature(
        lambda stage: getattr(knotwork, call)(value, stage.frame, **fields),
        lambda stage: stage.server.post(path, dataset=stage.dataset.id, **{field: value}, **fields),
        lambda stage: getattr(stage.client, call)(value, stage.frame, **fields),
    )


def predicting(**fields: Any) -> Feature:
    return Feature(
        lambda stage: stage.model.predict(stage.frame, **fields),
        lambda stage: stage.server.post("/predict", model=stage.model_id, dataset=stage.dataset.id, **fields),
        lambda stage: stage.client.predict(stage.model_id, stage.frame, **fields),
    )


def viewing(view: str, library: Callable[[Stage], object] | None = None) -> Feature:
    return Feature(library, lambda stage: stage.server.http.get(f"/models/{stage.model_id}/{view}"))


def uploading(form: str) -> Feature:
    return Feature(
        lambda stage: read_table(stage.file(form), None, None, ReadOptions(), TableLimits()),
        lambda stage: stage.server.http.post("/datasets", files={"file": stage.file(form)}),
    )


def fitting_inline(form: str) -> Feature:
    headers = {"Content-Type": "application/json"}
    return Feature(http=lambda stage: stage.server.http.post("/fit", content=stage.file(form), headers=headers))


_RESPONSES = {"binomial": "hit", "gamma": "cost", "tweedie": "cost"}
_RESPONSES |= dict.fromkeys(["poisson", "quasi_poisson", "negative_binomial"], "count")
_METHODS = {
    "linear": curve("linear", x=FOUR),
    "polynomial": curve("polynomial", degree=8),
    "step": curve("step", bins=20),
    "piecewise polynomial": curve("piecewise_polynomial", degree=2, pieces=6),
    "regression spline": curve("regression_spline", df=10),
    "natural spline": curve("natural_spline", df=10),
    "smoothing spline": curve("smoothing_spline"),
    "LOESS": curve("loess", span=0.3),
    "tree": curve("tree", x=FOUR, cp=0.001),
    "four smooths": USUAL,
}
FEATURES: dict[str, Feature] = {
    **{name: fitting(spec) for name, spec in _METHODS.items()},
    **{
        f"{name}, {shape}": fitting(_METHODS[name], shape=shape)
        for name in ("natural spline", "smoothing spline", "LOESS", "tree", "four smooths")
        for shape in ("skewed", "tied", "sorted")
    },
    "LOESS, robust": fitting(curve("loess", span=0.3, robust=True)),
    "LOESS, four columns": fitting(curve("loess", x=FOUR, span=0.5)),
    "30 smooths": fitting(gam("y ~ " + " + ".join(f"s(x{j}, k=4)" for j in range(1, 31))), columns=30),
    "tensor": fitting(gam("y ~ te(x1, x2, k=8)")),
    "smooth by level": fitting(gam("y ~ s(x1, by=group)")),
    "smooth with a shape": fitting(gam('y ~ s(x2, shape="increasing")')),
    "category of 1,000 levels": fitting(gam("y ~ s(x1) + site")),
    "random effect of 1,000 levels": fitting(gam("y ~ s(x1) + re(site)")),
    "tree on 1,000 levels": fitting(curve("tree", x=["x1", "site"], cp=0.001)),
    "quantiles": fitting(gam("y ~ s(x1)", quantiles=[0.1, 0.5, 0.9])),
    **{f"family {name}": fitting(gam(f"{y} ~ s(x1) + s(x3)", family=name)) for name, y in _RESPONSES.items()},
    **{f"automatic {name}": fitting(curve(name)) for name in ("polynomial", "natural_spline", "loess", "tree")},
    "automatic lasso": fitting(curve("polynomial", x=FOUR, degree=2, penalty="lasso")),
    "adaptive knots": fitting(curve("regression_spline", df=10, placement="adaptive")),
    "cross-validate": selecting("cross_validate", "spec", USUAL),
    "compare": selecting("compare", "specs", [_METHODS[name] for name in ("natural spline", "LOESS", "tree")]),
    "predict": predicting(),
    "predict with intervals": predicting(interval="prediction"),
    "summary": viewing("summary", lambda stage: stage.model.summary()),
    "effects": viewing("effects", lambda stage: knotwork.effects(stage.model, stage.frame)),
    "diagnostics": viewing("diagnostics", lambda stage: knotwork.diagnostics(stage.model, stage.frame)),
    "export as SQL": viewing("export?format=sql", lambda stage: knotwork.to_sql(stage.model)),
    **{f"plot {kind}": viewing(f"plot?kind={kind}&format=svg") for kind in ("fit", "effects", "residuals")},
    "report": viewing("report"),
    **{f"fit from {form}": fitting_inline(form) for form in FILES if form.startswith("JSON")},
    **{f"upload {form}": uploading(form) for form in FILES if not form.startswith("JSON")},
}


def measure(call: Callable[[Stage], object], stages: dict[int, Callable[[], Stage]], longest: float) -> list[str]:
    """A cell for each size, then the growth per tenfold rows between the sizes that ran."""
    cells, times = [], {}
    for rows, stage in stages.items():
        # Fixed costs hide the slope at small sizes, so this guess is a low one.
        if any(seconds * math.sqrt(rows / fewer) > longest for fewer, seconds in times.items()):
            cells.append("too slow to try")
            continue
        try:
            call(stage())
            times[rows], _ = best_time(partial(call, stage()))
            cells.append(duration(times[rows]))
        except Exception as error:
            cells.append(f"**failed**: {str(error)[:90]}")
    growth = [(times[more] / times[fewer]) ** (1 / math.log10(more / fewer)) for fewer, more in pairwise(times)]
    return [*cells, ", ".join(f"{figure(each)}×" + " **steep**" * (each > 12) for each in growth)]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.survey", description=__doc__)
    parser.add_argument("words", nargs="*", default=[""], metavar="WORD", help="only features named so")
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 10_000, 1_000_000])
    parser.add_argument("--through", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--longest", type=float, default=20, help="skip calls likely to pass these seconds")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    sizes = sorted(set(given.rows))

    with harness.serve() as server, Client(server.url, server.key) as client, tempfile.TemporaryDirectory() as top:

        @cache
        def stage(rows: int, shape: str, columns: int) -> Stage:
            site = np.random.default_rng(given.seed).integers(0, min(1000, rows // 5), rows)
            frame = harness.make_rows(rows, given.seed, shape, columns).with_columns(
                site="s" + pl.Series(site).cast(str), group="g" + pl.Series(site % 4).cast(str)
            )
            return Stage(frame, server, client, Path(tempfile.mkdtemp(dir=top)))

        harness.print_header("feature", "through", *(f"{rows:,} rows" for rows in sizes), "per tenfold rows")
        for name, feature in FEATURES.items():
            stages = {rows: partial(stage, rows, feature.shape, feature.columns) for rows in sizes}
            for interface in given.through:
                call = getattr(feature, interface)
                if call and any(word.lower() in name.lower() for word in given.words):
                    harness.print_row(name, interface, *measure(call, stages, given.longest))


if __name__ == "__main__":
    main()
