"""Everything but fits: throughput, latency, scoring, memory, start-up and uploads."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks.fits import WORKLOADS, smooths
from benchmarks.harness import (
    ARROW,
    CSV,
    KNOTWORK,
    PARQUET,
    Server,
    Skipped,
    as_file,
    best_time,
    duration,
    figure,
    in_own_process,
    print_header,
    print_row,
    run_r,
    serve,
)
from benchmarks.peers import THREADS

Lines = Iterator[tuple[str, str, str]]
"""What was measured, the peer's figure, and ours."""
_PREDICTORS = ["x1", "x2", "x3", "x4"]
_TRAINING_ROWS = 100_000
_EMPTY_APP = """
from fastapi import FastAPI
app = FastAPI()
@app.get("/health")
@app.post("/predict")
async def empty():
    return {}
"""
_WRK_SCRIPT = """
wrk.method, wrk.body = "POST", [==[{body}]==]
wrk.headers["Content-Type"], wrk.headers["Authorization"] = "application/json", "Bearer {key}"
function done(run, latency)
  local failures = run.errors.status + run.errors.timeout + run.errors.read + run.errors.connect
  print(run.requests / run.duration * 1e6, latency:percentile(99) / 1e6, failures)
end
"""


def one_row(server: Server, frame: pl.DataFrame) -> Lines:
    body = _one_row_body(server, frame)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "empty.py").write_text(_EMPTY_APP)
        with serve([sys.executable, "-m", "uvicorn", "empty:app", "--app-dir", folder, "--no-access-log"]) as empty:
            turns = [(_wrk(empty, body)[0], _wrk(server, body)[0]) for _ in range(3)]
    theirs, ours = map(max, zip(*turns, strict=True))
    shown = f"{ours:,.0f}/s, {ours / theirs:.0%}"
    yield "one-row `/predict`, 16 connections", f"empty route {theirs:,.0f}/s", shown


def under_load(server: Server, frame: pl.DataFrame) -> Lines:
    body = _one_row_body(server, frame)
    work = {"spec": WORKLOADS["logistic"].spec, "dataset": server.upload(frame), "folds": 200}
    job = server.http.post("/cross-validate", json=work, headers={"Prefer": "respond-async"}).json()["id"]
    try:
        _, p99 = _wrk(server, body, seconds=5)
        if (status := server.http.get(f"/jobs/{job}").json()["status"]) != "running":
            raise RuntimeError(f"the job was {status} too soon; use more rows")
    finally:
        server.http.delete(f"/jobs/{job}")
    yield "the same while a long job runs", "", f"p99 {duration(p99)}"


def scoring(server: Server, frame: pl.DataFrame) -> Lines:
    formula = smooths("y", ", bs='cr'")
    code = f"fit <- bam({formula}, data = head(d, {_TRAINING_ROWS}), discrete = TRUE)\n" + "\n".join(
        f'cat(best_time(function() predict(fit, d, n.threads = {count}))$seconds, "")' for count in THREADS
    )
    theirs = min(run_r(code, frame, ["mgcv"]))
    path = f"/predict?model={_fit(server, frame)}"
    for name, media_type in {"Arrow": ARROW, "Parquet": PARQUET}.items():
        ours = _time_post(server, path, as_file(frame[_PREDICTORS], media_type), media_type, Accept=media_type)
        title, shown = f"predict {len(frame):,} rows, {name} both ways", f"{duration(ours)}, {figure(theirs / ours)}×"
        yield title, f"predict.bam {duration(theirs)}", shown


def memory(server: Server, frame: pl.DataFrame) -> Lines:
    for workload in (each for each in WORKLOADS.values() if not each.selection):
        used = frame.select(name for name in frame.columns if _uses(workload.spec, name))
        peak, size = in_own_process(_peak_bytes, workload.spec, used), used.estimated_size()
        shown = f"{figure(peak / 1e6)} MB, {figure(peak / size)}×"
        yield f"memory: {workload.title}", f"its columns {figure(size / 1e6)} MB", shown


def start(server: Server, frame: pl.DataFrame) -> Lines:
    warm = min(_seconds_to_healthy() for _ in range(3))
    yield "start to healthy, with numba's cache", "", duration(warm)
    with tempfile.TemporaryDirectory() as folder:
        cold = _seconds_to_healthy(NUMBA_CACHE_DIR=folder)
    yield "start to healthy, without", "", duration(cold)


def help_text(server: Server, frame: pl.DataFrame) -> Lines:
    bare, _ = best_time(lambda: subprocess.run([sys.executable, "-c", ""], check=True))
    ours, _ = best_time(lambda: subprocess.run([KNOTWORK, "--help"], check=True, capture_output=True))
    yield "`knotwork --help`", f"Python alone {duration(bare)}", duration(ours)


def upload(server: Server, frame: pl.DataFrame) -> Lines:
    frame = frame.select(*_PREDICTORS, "y", pl.col("count").cast(int), group=pl.format("g{}", pl.col("fold").cast(int)))
    text = as_file(frame, CSV)
    parse, _ = best_time(lambda: pl.read_csv(text))
    move, ours = _time_post(server, "/datasets", as_file(frame), ARROW), _time_post(server, "/datasets", text, CSV)
    theirs = f"polars {duration(parse)}; the same rows sent as Arrow {duration(move)}"
    yield f"upload {len(frame):,} rows of CSV", theirs, duration(ours)


MEASUREMENTS: dict[str, Callable[[Server, pl.DataFrame], Lines]] = {
    "throughput": one_row,
    "latency": under_load,
    "scoring": scoring,
    "memory": memory,
    "start": start,
    "help": help_text,
    "upload": upload,
}


def print_serving(names: list[str], server: Server, frame: pl.DataFrame, notes: set[str]) -> None:
    print_header("also", "beside", "Knotwork")
    for name in names:
        try:
            for title, theirs, ours in MEASUREMENTS[name](server, frame):
                print_row(title, theirs, ours)
        except Skipped as reason:
            notes.add(f"Skipped {name}: {reason}.")
        except RuntimeError as error:
            print_row(name, "", f"**failed**: {error}", "")


def _fit(server: Server, frame: pl.DataFrame) -> str:
    dataset = server.upload(frame.head(_TRAINING_ROWS))
    return server.post("/fit", spec=WORKLOADS["gaussian"].spec, dataset=dataset)["id"]


def _one_row_body(server: Server, frame: pl.DataFrame) -> str:
    return json.dumps({"model": _fit(server, frame), "data": frame[_PREDICTORS].head(1).to_dicts()})


def _time_post(server: Server, path: str, content: bytes, media_type: str, **headers: str) -> float:
    """As a file: given bytes, httpx copies all the rest after each piece, which takes longer than the server does."""
    headers["Content-Type"] = media_type
    return best_time(lambda: server.http.post(path, content=BytesIO(content), headers=headers))[0]


def _wrk(server: Server, body: str, seconds: int = 2) -> tuple[float, float]:
    """Replies per second, and the 99th percentile of their seconds."""
    if not shutil.which("wrk"):
        raise Skipped("wrk is not on the PATH")
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        print(_WRK_SCRIPT.format(body=body, key=server.key), file=script, flush=True)
        command = ["wrk", "-t1", "-c16", f"-d{seconds}s", "-s", script.name, f"{server.url}/predict"]
        rate, p99, failures = map(float, subprocess.check_output(command).split()[-3:])
    if failures:
        raise RuntimeError(f"{failures:.0f} requests failed")
    return rate, p99


def _uses(spec: dict[str, Any], name: str) -> bool:
    from knotwork.hosting import needs_of, read_spec

    formula = needs_of(read_spec(spec))
    return name in (*formula.response.columns, *formula.predictors)


def _peak_bytes(spec: dict[str, Any], frame: pl.DataFrame) -> int:
    """The most that a fit adds to the resident memory of a process that holds its columns."""
    import psutil

    import knotwork

    columns = {column.name: column.to_numpy() for column in frame}
    knotwork.fit(spec, {name: values[:20_000] for name, values in columns.items()})  # loads the kernels
    process = psutil.Process()
    before = peak = process.memory_info().rss
    with ThreadPoolExecutor(1) as pool:
        fit = pool.submit(knotwork.fit, spec, columns)
        while not fit.done():
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.001)
    fit.result()
    return peak - before


def _seconds_to_healthy(**environment: str) -> float:
    with serve(**environment) as server:
        return server.seconds_to_healthy
