"""Long work: jobs, cancelling, time limits and the queue."""

import threading
import time

import pytest

import knotwork
from knotwork.support.supervision import check_in
from tests.service.helpers import ROWS, SPEC, ended, eventually, fit, hang_up, ok, predict, refused

CALL = {"spec": SPEC, "data": ROWS, "name": "wages"}
ASYNC = {"Prefer": "respond-async, wait=1"}


class SlowFit:
    """Stands in front of the engine, and reports progress until it is let go."""

    def __init__(self):
        self.real = knotwork.fit
        self.started, self.stopped, self.let_go = (threading.Event() for _ in range(3))

    def __call__(self, spec, data, *, progress, limits, keep_rows):
        self.started.set()
        try:
            while not self.let_go.wait(0.005):
                check_in()
                progress and progress(0.5)
        finally:
            self.stopped.set()
        return self.real(spec, data)


@pytest.fixture
def slow(monkeypatch):
    monkeypatch.setattr(knotwork, "fit", slow := SlowFit())
    yield slow
    slow.let_go.set()


def start(api, call=CALL):
    reply = api.post("/fit", json=call, headers=ASYNC)
    assert (reply.status_code, reply.headers["Location"]) == (202, f"/jobs/{reply.json()['id']}")
    return reply.headers["Location"]


def test_a_job_reports_progress_and_then_its_result_to_any_worker(start_api, slow):
    api, other = start_api(), start_api()
    job = start(api)
    eventually(lambda: ok(other.get(job))["progress"] == 0.5)
    slow.let_go.set()
    done = ended(other, job)
    assert (done["status"], done["progress"]) == ("done", 1)
    assert done["result"]["id"] == ok(predict(other, "wages"))["model"]
    assert ok(api.delete(job)) == done


def test_a_bad_spec_is_refused_at_once_and_bad_rows_fail_the_job(api):
    refused(api.post("/fit", json={**CALL, "spec": {}}, headers=ASYNC), 422)
    job = ended(api, start(api, {**CALL, "spec": {**SPEC, "y": "pay"}}))
    assert (job["status"], job["error"]["status"]) == ("failed", 422)
    assert "'pay'" in job["error"]["detail"]


def test_any_worker_can_cancel_a_job(start_api, slow):
    api, other = start_api(), start_api()
    job = start(api)
    assert slow.started.wait(60)
    assert ok(other.delete(job))["status"] == "cancelled"
    assert slow.stopped.wait(60)
    assert (ended(api, job)["status"], ok(api.get("/models"))["total"]) == ("cancelled", 0)


def test_the_queue_is_bounded_and_cancelling_frees_a_place(start_api, slow, data_dir):
    api = start_api(concurrent_jobs=1, queue_length=1)
    _, waiting = start(api), start(api)
    full = api.post("/fit", json=CALL, headers=ASYNC)
    assert "queue" in refused(full, 429) and int(full.headers["Retry-After"]) > 0
    assert len(list((data_dir / "jobs").iterdir())) == 2
    assert ok(api.get(waiting))["status"] == "queued"
    ok(api.delete(waiting))
    start(api)


def test_jobs_do_not_hold_up_a_caller_who_waits(start_api, slow, monkeypatch):
    api = start_api(concurrent_jobs=1, concurrent_fits=1)
    start(api)
    assert slow.started.wait(60)
    monkeypatch.setattr(knotwork, "fit", slow.real)
    assert fit(api)["id"]


def test_the_time_limit_stops_the_work(start_api, slow):
    api = start_api(time_limit_seconds=0.05)
    assert "time limit" in refused(api.post("/fit", json=CALL), 422)
    assert "time limit" in ended(api, start(api))["error"]["detail"]


def test_hanging_up_stops_the_work(server_url, slow):
    hang_up(server_url, "/fit", slow.started.is_set, CALL)
    assert slow.stopped.wait(60)


def test_a_job_whose_process_died_has_failed(start_api, slow, data_dir):
    job = start(start_api())
    (data_dir / job[1:] / "lock").unlink()  # to everyone else, the same as its holder dying
    assert "server stopped" in ended(start_api(), job)["error"]["detail"]


def test_shutting_down_fails_running_and_queued_jobs(start_api, slow):
    api, other = start_api(concurrent_jobs=1), start_api()
    jobs = [start(api), start(api)]
    api.app.state.services.jobs.close()
    assert all("shut down" in ok(other.get(job))["error"]["detail"] for job in jobs)


def test_old_jobs_are_forgotten(start_api):
    api = start_api(job_retention_seconds=0.001)
    job = start(api)
    ended(api, job)
    time.sleep(0.05)
    eventually(lambda: start(api) and api.get(job).status_code == 404)
