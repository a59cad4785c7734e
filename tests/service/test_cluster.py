"""A real Dask scheduler and two worker processes, on loopback."""

import importlib
import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster
from typer.testing import CliRunner

import knotwork
from knotwork.support.supervision import Supervisor, supervised
from knotwork_service.cli import app
from knotwork_service.errors import ClusterError
from knotwork_service.tables import ReadOptions, parts
from knotwork_service.tables.parts import File, stream_of
from knotwork_service.work import cluster
from knotwork_service.work.cluster import cluster_map
from tests.service.helpers import ROWS, ended, eventually, fit, ok, predict, refused

GAM = {"method": "gam", "formula": "wage ~ s(age) + site"}
ASYNC = {"Prefer": "respond-async"}


def start_scheduler():
    return LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0", silence_logs=50)


@pytest.fixture(scope="module")
def scheduler():
    with start_scheduler() as local, Client(local, set_as_default=False) as client, ExitStack() as stack:
        client.workers = {}
        for name in ("first", "second"):
            command = [sys.executable, "-m", "distributed.cli.dask_worker", local.scheduler_address, "--name", name]
            options = "--host 127.0.0.1 --dashboard-address 127.0.0.1:0 --no-dashboard --no-nanny --nthreads 1"
            worker = subprocess.Popen(command + options.split(), stderr=subprocess.DEVNULL)
            client.workers[name] = stack.enter_context(worker)
            stack.callback(client.workers[name].kill)
        client.wait_for_workers(2, timeout=120)
        yield client


@pytest.fixture
def address(scheduler):
    return scheduler.scheduler.address


def tasks_done(scheduler):
    """By each worker."""
    return np.array(list(scheduler.run(lambda dask_worker: dask_worker.state.executed_count).values()))


def upload(api):
    return ok(api.post("/datasets", content=pl.DataFrame(ROWS).write_csv()))["id"]


def test_the_service_sends_sums_and_grid_points_to_the_cluster(start_api, scheduler, address, monkeypatch):
    monkeypatch.setattr(parts, "PART_ROWS", 10)
    here, there = start_api(), start_api(scheduler=address)
    study = {"spec": GAM, "data": ROWS, "grid": {"criterion": ["reml", "gcv"]}}
    for path, body, answer in (
        ("/fit", {"spec": GAM, "dataset": upload(here)}, lambda reply: reply["metrics"]["deviance"]),
        ("/cross-validate", study, lambda reply: [each["score"] for each in reply["results"]]),
    ):
        before = tasks_done(scheduler)
        expected = answer(ok(here.post(path, json=body)))
        assert (tasks_done(scheduler) == before).all()
        assert answer(ok(there.post(path, json=body))) == pytest.approx(expected, rel=1e-8)
        assert (tasks_done(scheduler) > before).all()


@pytest.mark.parametrize(
    "fields",
    [
        {"formula": "wage ~ s(age) + re(site)"},
        {"formula": "wage ~ s(age)", "parameters": {"sigma": "~ age"}},
        {"formula": "Surv(age, died) ~ wage + strata(site)"},
    ],
    ids=["groups", "distribution", "cox"],
)
def test_workers_add_up_batches_to_the_very_same_model(fields, scheduler, address, tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "PART_ROWS", 15)
    monkeypatch.setattr("knotwork.tables.stream._MOST_TASKS", 3)
    pl.DataFrame(ROWS).with_columns(died=pl.int_range(120) % 4 > 0).write_parquet(tmp_path / "rows.parquet")
    stream, spec = stream_of([File.open(tmp_path / "rows.parquet", ReadOptions())]), {"method": "gam", **fields}
    before = tasks_done(scheduler)
    with cluster_map(address) as map:
        model = knotwork.fit(spec, replace(stream, map=map))
    assert tasks_done(scheduler).sum() > before.sum()  # Dask may give three small tasks all to one worker
    assert model.model_dump_json() == knotwork.fit(spec, stream).model_dump_json()


def test_the_command_line_reports_a_workers_complaint(address, tmp_path):
    pl.DataFrame(ROWS).with_columns(w=30 - pl.int_range(120)).write_parquet(tmp_path / "rows.parquet")
    words = ["fit", str(tmp_path), "--formula", GAM["formula"], "--weights", "w", "--scheduler", address]
    assert CliRunner().invoke(app, words).stderr == "Error: Column 'w' is a negative weight in row 32.\n"


def test_a_job_reports_progress_and_can_be_cancelled(start_api, scheduler, address):
    api = start_api(scheduler=address)
    body = {"spec": GAM, "data": ROWS, "grid": {"criterion": ["reml"] * 1000}}
    job = api.post("/cross-validate", json=body, headers=ASYNC).headers["location"]
    eventually(lambda: ok(api.get(job))["progress"] > 0)
    assert ok(api.delete(job))["status"] == "cancelled"
    eventually(lambda: not scheduler.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))
    assert tasks_done(scheduler).sum() < 5000


def test_killing_a_worker_changes_nothing(scheduler, address, tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "PART_ROWS", 10)
    pl.DataFrame(ROWS).write_parquet(tmp_path / "rows.parquet")
    stream, reports = stream_of([File.open(tmp_path / "rows.parquet", ReadOptions())]), []

    def kill_in_the_second_pass(done):
        reports.extend([done] * bool(done))
        if done and len(reports) == 16:
            scheduler.workers["first"].kill()

    with cluster_map(address) as map:
        model = knotwork.fit(GAM, replace(stream, map=map), progress=kill_in_the_second_pass)
    assert len(reports) > 30
    assert len(scheduler.nthreads()) == 1
    assert json.loads(model.model_dump_json()) == json.loads(knotwork.fit(GAM, stream).model_dump_json())


@pytest.fixture
def nobody():
    """An address that is ours, and where nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"tcp://127.0.0.1:{held.getsockname()[1]}"


def test_an_unreachable_scheduler_is_an_error_and_predictions_go_on(start_api, nobody, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    api = start_api(scheduler=nobody)
    dataset = upload(api)
    assert f"{nobody} cannot be reached" in refused(api.post("/fit", json={"spec": GAM, "dataset": dataset}), 503)
    job = api.post("/cross-validate", json={"spec": GAM, "dataset": dataset}, headers=ASYNC).headers["location"]
    assert ended(api, job)["error"]["status"] == 503
    assert len(ok(predict(api, fit(api)["id"]))["prediction"]) == 3


def test_waiting_ends_without_workers_or_without_the_scheduler(monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 1)
    with start_scheduler() as local, ThreadPoolExecutor(1) as pool:

        def wait(check_in):
            with cluster_map(local.scheduler_address) as map, supervised(Supervisor(check_in)):
                return list(map(abs, [1]))

        with pytest.raises(ZeroDivisionError):
            wait(lambda: 1 / 0)
        with monkeypatch.context() as patch, pytest.raises(ClusterError, match="has no workers"):
            patch.setattr(cluster, "_SECONDS_WITHOUT_WORKERS", 0)
            wait(lambda: None)
        with pytest.raises(ClusterError, match="was lost"):
            pool.submit(wait, local.close).result()


def test_a_cluster_that_lacks_our_code_is_named(address):
    with cluster_map(address) as map, pytest.raises(ClusterError, match="Install the same release"):
        list(map(importlib.import_module, ["a_module_that_no_worker_has"]))
