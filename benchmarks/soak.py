"""Mixed load on a real server that is killed again and again.

    python benchmarks/soak.py [--seconds 600] [--workers 2]

It fails if anything acknowledged is lost, changed or comes back, on any unexpected status, or if memory
grows. Kills come in the first half; the second is one life, in which a leak would show.
"""

import argparse
import os
import random
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from threading import Event

import httpx
import polars as pl
import psutil

from knotwork_service.examples import FITS

CALLERS = 4
MOST_GROWTH = 1.05
CACHE_BYTES = 5_000_000  # small, so that it is full long before memory is compared


class Server:
    def __init__(self, folder: Path, workers: int) -> None:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        self._settings = {"PORT": port, "DATA_DIR": folder, "WORKERS": workers, "CACHE_BYTES": CACHE_BYTES}

    def start(self) -> None:
        outside = {name: value for name, value in os.environ.items() if not name.startswith("KNOTWORK_")}
        ours = {f"KNOTWORK_{name}": str(value) for name, value in self._settings.items()}
        self._process = subprocess.Popen(
            [Path(sys.executable).with_name("knotwork"), "serve"],
            env=outside | ours | {"KNOTWORK_LOG_LEVEL": "warning"},
            start_new_session=True,
        )
        while self._process.poll() is None:
            with suppress(httpx.TransportError):
                if httpx.get(f"{self.url}/health", trust_env=False).is_success:
                    return
            time.sleep(0.1)
        sys.exit("The server did not start.")

    def kill(self) -> None:
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def megabytes(self) -> float:
        parent = psutil.Process(self._process.pid)
        return sum(each.memory_info().rss for each in (parent, *parent.children(recursive=True))) / 1e6


class Caller:
    """Remembers what the server acknowledged. What a kill left in doubt is forgotten."""

    def __init__(self, url: str, seed: int) -> None:
        self.http = httpx.Client(base_url=url, timeout=120, trust_env=False)
        self.random, self.name = random.Random(seed), f"caller-{seed}"
        self.models: dict[str, str] = {}  # the example that each id was fitted to
        self.answers: dict[str, list[float]] = {}
        self.named: str | None = None
        self.deleted: list[str] = []
        self.jobs: dict[str, str] = {}
        self.counts: Counter[str] = Counter()

    def run(self, stop: Event) -> None:
        actions = [self.fit, self.fit_upload, self.start_job, self.move_name, self.delete] + [self.predict] * 5
        while not stop.is_set():
            action = self.random.choice(actions) if self.models else self.fit
            try:
                action()
                self.counts[action.__name__] += 1
            except httpx.TransportError:
                time.sleep(0.1)

    def fit(self) -> None:
        example = self.random.choice(list(FITS))
        self.models[self._call("POST", "/fit", json=FITS[example] | {"name": None})["id"]] = example

    def fit_upload(self) -> None:
        example = self.random.choice(list(FITS))
        dataset = self._call("POST", "/datasets", content=pl.DataFrame(FITS[example]["data"]).write_csv())["id"]
        model = self._call("POST", "/fit", json={"spec": FITS[example]["spec"], "dataset": dataset})
        self.models[model["id"]] = example
        self._call("DELETE", f"/datasets/{dataset}")

    def start_job(self) -> None:
        example = self.random.choice(list(FITS))
        reply = self.http.post("/fit", json=FITS[example] | {"name": None}, headers={"Prefer": "respond-async"})
        if reply.status_code != 429:
            self.jobs[reply.raise_for_status().json()["id"]] = example

    def move_name(self) -> None:
        if self.named:
            assert self._call("GET", f"/models/{self.name}")["id"] == self.named, "a name moved by itself"
        self.named, id = None, self.random.choice(list(self.models))
        self.named = self._call("PUT", f"/names/{self.name}", json={"model": id})["id"]

    def delete(self) -> None:
        id = self.random.choice(list(self.models))
        if id != self.named:
            del self.models[id]
            self._call("DELETE", f"/models/{id}")
            self.deleted.append(id)

    def predict(self, id: str | None = None) -> None:
        id = id or self.random.choice(list(self.models))
        example = self.models[id]
        answer = self._call("POST", "/predict", json={"model": id, "data": FITS[example]["data"]})["prediction"]
        first = self.answers.setdefault(example, answer)
        assert max(abs(a - b) for a, b in zip(answer, first, strict=True)) < 1e-9, f"{id} has changed"

    def audit(self) -> None:
        for id, example in self.jobs.items():
            job = self._call("GET", f"/jobs/{id}")
            self.counts[f"jobs {job['status']}"] += 1
            if job["status"] == "done":
                self.models[job["result"]["id"]] = example
            else:
                assert job["error"]["status"] == 503, f"{id} is {job['status']}"
        for id in self.models:
            self.predict(id)
        assert all(self.http.get(f"/models/{id}").status_code == 404 for id in self.deleted), "one came back"
        self.counts["models found intact"] = len(self.models)

    def _call(self, method: str, path: str, **options):
        reply = self.http.request(method, path, **options)
        assert reply.is_success, f"{method} {path}: {reply.text}"
        return reply.content and reply.json()


def soak(server: Server, seconds: float) -> None:
    callers, stop = [Caller(server.url, seed) for seed in range(CALLERS)], Event()
    half_time, kills, memory = time.monotonic() + seconds / 2, 0, []
    with ThreadPoolExecutor(CALLERS) as pool:
        running = [pool.submit(caller.run, stop) for caller in callers]
        try:
            while time.monotonic() < half_time:
                time.sleep(random.uniform(0.5, 3))
                server.kill()
                server.start()
                kills += 1
            for _ in range(40):
                time.sleep(seconds / 80)
                memory.append(server.megabytes())
        finally:
            stop.set()
    server.kill()
    server.start()
    for caller, outcome in zip(callers, running, strict=True):
        outcome.result()
        caller.audit()
    for what, count in sorted(sum((caller.counts for caller in callers), Counter()).items()):
        print(f"{count:>8} {what}")
    quarters = [median(memory[start : start + 10]) for start in range(0, 40, 10)]
    print(f"{kills + 1:>8} kills, and nothing lost")
    print("Megabytes in each quarter of the long life:", *(f"{size:.0f}" for size in quarters))
    assert quarters[-1] < MOST_GROWTH * quarters[1], "memory grew"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--workers", type=int, default=1)
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        server = Server(Path(folder), arguments.workers)
        server.start()
        try:
            soak(server, arguments.seconds)
        finally:
            server.kill()


if __name__ == "__main__":
    main()
