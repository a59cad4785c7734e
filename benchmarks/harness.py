"""What benchmark scripts share: generated rows, timing, a server of their own, R, and Markdown."""

import io
import math
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import polars as pl

KNOTWORK = str(Path(sys.executable).with_name("knotwork"))
ARROW = "application/vnd.apache.arrow.stream"
PARQUET = "application/vnd.apache.parquet"
CSV = "text/csv"

# Best of three. Quick calls repeat until the clock is steady, and slow ones stop when patience runs out.
REPEATS, LEAST_SECONDS, PATIENCE_SECONDS = 3, 0.3, 8

_COLUMNS: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "uniform": lambda rng, rows: rng.random(rows),
    "skewed": lambda rng, rows: rng.lognormal(-1.2, 0.8, rows),
    "tied": lambda rng, rows: rng.beta(2, 3, rows).round(2),
}
SHAPES = ("mixed", "uniform", "skewed", "tied", "sorted")


class Skipped(Exception):
    """Something that a measurement needs is not installed."""


def make_rows(rows: int, seed: int = 0, shape: str = "mixed", columns: int = 4) -> pl.DataFrame:
    """Predictors x1, x2, ..., responses y, hit (0 or 1), count and cost (positive), and a fold from 0 to 9.

    With `mixed`, x1 is uniform, x2 skewed, x3 tied and x4 sorted. With `sorted`, x1 is.
    """
    rng = np.random.default_rng([seed, rows])
    turns = {"mixed": ["uniform", "skewed", "tied"], "sorted": ["uniform"]}.get(shape, [shape])
    x = [_COLUMNS[turns[j % len(turns)]](rng, rows) for j in range(columns)]
    if shape in ("mixed", "sorted"):
        x[3 if shape == "mixed" else 0].sort()
    a, b, c, d = (np.tanh(column) for column in x[:4])
    signal = np.sin(8 * a) + 2 * (a - 0.4) * b + np.exp(-30 * (c - 0.4) ** 2) + 3 * (d - 0.4) ** 2 - 0.7
    return pl.DataFrame(
        {f"x{j}": column for j, column in enumerate(x, 1)}
        | {
            "y": signal + rng.normal(0, 0.5, rows),
            "hit": (rng.logistic(size=rows) < signal).astype(float),
            "count": rng.poisson(np.exp(signal / 2)).astype(float),
            "cost": rng.gamma(3, np.exp(signal / 2) / 3),
            "fold": rng.permutation(rows) % 10.0,
        }
    )


def as_file(frame: pl.DataFrame, media_type: str = ARROW) -> bytes:
    file = io.BytesIO()
    {ARROW: frame.write_ipc_stream, PARQUET: frame.write_parquet, CSV: frame.write_csv}[media_type](file)
    return file.getvalue()


def best_time(call: Callable[[], Any]) -> tuple[float, Any]:
    """The least wall time of several calls, and the last one's result."""
    times: list[float] = []
    while sum(times) < (PATIENCE_SECONDS if len(times) < REPEATS else LEAST_SECONDS):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def in_own_process(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        try:
            return pool.submit(function, *args).result()
        except ModuleNotFoundError as error:
            raise Skipped(f"{error.name} is not installed") from None


def run_r(code: str, frame: pl.DataFrame, packages: Sequence[str] = ()) -> list[float]:
    """The numbers that the code prints. It finds the numeric frame as `d`, and `best_time(call)`."""
    if not shutil.which("Rscript"):
        raise Skipped("Rscript is not on the PATH")
    with tempfile.TemporaryDirectory() as folder:
        frame.to_numpy().astype(float).T.tofile(Path(folder, "rows"))
        Path(folder, "run.R").write_text(f"""
            for (name in strsplit("{" ".join(packages)}", " ")[[1]])
              if (!suppressMessages(require(name, character.only = TRUE))) quit(status = 77)
            d <- as.data.frame(matrix(readBin("rows", "double", {frame.height * frame.width}), {frame.height}))
            names(d) <- strsplit("{" ".join(frame.columns)}", " ")[[1]]
            best_time <- function(call) {{
              times <- c()
              while (sum(times) < if (length(times) < {REPEATS}) {PATIENCE_SECONDS} else {LEAST_SECONDS}) {{
                start <- Sys.time()
                result <- call()
                times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
              }}
              list(seconds = min(times), result = result)
            }}
            options(digits = 15)
            {code}""")
        done = subprocess.run(["Rscript", "run.R"], cwd=folder, capture_output=True, text=True)
    if done.returncode == 77:
        raise Skipped(f"R lacks {' or '.join(packages)}")
    if done.returncode:
        raise RuntimeError(" ".join(done.stderr.split())[:200])
    return [float(word) for word in done.stdout.split()]


@dataclass(frozen=True)
class Server:
    url: str
    key: str
    http: httpx.Client
    """Sends the key, and raises on an error status."""
    seconds_to_healthy: float

    def post(self, path: str, **body: Any) -> Any:
        return self.http.post(path, json=body).json()

    def upload(self, frame: pl.DataFrame) -> str:
        reply = self.http.post("/datasets", content=as_file(frame), headers={"Content-Type": ARROW})
        return reply.json()["id"]


@contextmanager
def serve(command: Sequence[str] = (KNOTWORK, "serve"), **environment: str) -> Iterator[Server]:
    """A healthy server on a free loopback port, with a key, default settings and a temporary data folder."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, key = f"http://127.0.0.1:{port}", secrets.token_hex()
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("KNOTWORK_")}
    http = httpx.Client(base_url=url, headers={"Authorization": f"Bearer {key}"}, timeout=600, trust_env=False)
    with http, tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        settings = {"KNOTWORK_API_KEY": key, "KNOTWORK_DATA_DIR": f"{folder}/data"}
        start = time.perf_counter()
        process = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port)],
            env=inherited | settings | environment,
            stdout=log,
            stderr=log,
        )
        try:
            while not _is_healthy(http):
                if process.poll() is not None or time.perf_counter() - start > 300:
                    raise RuntimeError(f"The server did not start:\n{Path(log.name).read_text()[-2000:]}")
                time.sleep(0.05)
            http.event_hooks["response"] = [_raise_on_error]
            yield Server(url, key, http, time.perf_counter() - start)
        finally:
            process.terminate()
            process.wait()


def _is_healthy(http: httpx.Client) -> bool:
    with suppress(httpx.TransportError):
        return http.get("/health").is_success
    return False


def _raise_on_error(reply: httpx.Response) -> None:
    if reply.is_error:
        raise RuntimeError(f"{reply.status_code} from {reply.url.path}: {reply.read().decode()[:300]}")


def duration(seconds: float) -> str:
    return f"{figure(seconds * 1000)} ms" if seconds < 1 else f"{figure(seconds)} s"


def figure(number: float) -> str:
    """Two significant digits, or all the whole ones."""
    return f"{number:,.{max(0, 1 - math.floor(math.log10(number or 1)))}f}"


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print("|---" * len(names) + "|")


def print_row(*cells: str) -> None:
    print("|", " | ".join(" ".join(cell.replace("|", "/").split()) for cell in cells), "|", flush=True)
