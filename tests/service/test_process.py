"""The `knotwork` command, as a real process."""

import fcntl
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from typer.testing import CliRunner

from knotwork_service import cli
from tests.service.helpers import ROWS, SPEC, ended, eventually, fit, ok, predict

KNOTWORK = Path(sys.executable).with_name("knotwork")


@contextmanager
def serving(data_dir, log, *options):
    command = [KNOTWORK, "serve", "--port", "0", "--data-dir", data_dir, *options]
    with log.open("w") as errors, subprocess.Popen(command, stderr=errors, start_new_session=True) as process:
        fcntl.flock(errors, fcntl.LOCK_EX)  # held until every process that inherits the log has ended
        try:
            url = eventually(lambda: re.search(r"http://127.0.0.1:\d+", log.read_text()))[0]
            eventually(lambda: '"Ready"' in log.read_text(), 300)
            with httpx.Client(base_url=url, timeout=300, trust_env=False) as api:
                eventually(lambda: api.get("/health").is_success, 300)
                api.process = process
                yield api
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def has_no_writer(log):
    with log.open() as file, suppress(BlockingIOError):
        return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB) is None


def test_what_was_acknowledged_survives_a_kill(data_dir, tmp_path, start_api):
    log = tmp_path / "log"
    with serving(data_dir, log, "--workers", "2") as api:
        shutil.rmtree(data_dir / "scratch")
        fit(api, name="wages")
        before = ok(predict(api, "wages"))
        eventually(lambda: 'route="/predict"' in api.get("/metrics").text)
        assert api.get("/models/wages/plot?kind=tree").text.startswith("<svg")
        call = {"spec": SPEC, "data": ROWS}
        jobs = [api.post("/fit", json=call, headers={"Prefer": "respond-async"}) for _ in range(3)]
    eventually(lambda: has_no_writer(log))  # the renderer was not killed, but ends with its server
    assert all("message" in json.loads(line) for line in log.read_text().splitlines())

    api = start_api()
    assert ok(predict(api, "wages")) == before
    for location in (accepted.headers["Location"] for accepted in jobs):
        job = ended(api, location)
        assert ok(predict(api, job["result"]["id"])) if job["result"] else job["status"] == "failed"


def test_a_call_that_shutdown_cuts_off_is_told_to_come_again(data_dir, tmp_path, monkeypatch):
    monkeypatch.setenv("KNOTWORK_SHUTDOWN_SECONDS", "0")
    with serving(data_dir, tmp_path / "log") as api, socket.create_connection(("127.0.0.1", api.base_url.port)) as call:
        call.sendall(b"POST /fit HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\nExpect: 100-continue\r\n\r\n")
        assert b"100 Continue" in call.recv(999)
        api.process.terminate()
        reply = call.makefile("rb").read()
    assert reply.startswith(b"HTTP/1.1 503") and b"shut down" in reply


def test_a_data_folder_that_cannot_be_used_is_named(tmp_path):
    (tmp_path / "file").touch()
    result = CliRunner().invoke(cli.app, ["serve"], env={"KNOTWORK_DATA_DIR": str(tmp_path / "file")})
    assert result.exit_code == 1 and "data folder" in result.output


def test_compiling_runs_every_call_that_it_lists():
    assert CliRunner().invoke(cli.app, ["compile"], catch_exceptions=False).exit_code == 0
