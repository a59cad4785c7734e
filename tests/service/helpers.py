import json
import time
from contextlib import closing
from http.client import HTTPConnection

import numpy as np

_RNG = np.random.default_rng(0)
_AGES = _RNG.uniform(20, 60, 120).round(1)
ROWS = {
    "age": _AGES.tolist(),
    "wage": (np.sin(_AGES / 8) + _RNG.normal(0, 0.2, 120)).tolist(),
    "site": ["north", "south", "east"] * 40,
}
SPEC = {"method": "tree", "y": "wage", "x": ["age", "site"], "cp": 0.01}
NEW = {"age": [25.0, 41.5, 90.0], "site": ["north", "east", "south"]}


def ok(reply):
    assert reply.is_success, reply.text
    return reply.json() if reply.content else None


def refused(reply, status):
    """The problem's detail."""
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/problem+json"), reply.text
    assert reply.json()["status"] == status
    return reply.json()["detail"]


def fit(api, **fields):
    rows = {} if "dataset" in fields else {"data": ROWS}
    return ok(api.post("/fit", json={"spec": SPEC, **rows, **fields}))


def predict(api, model, **fields):
    return api.post("/predict", json={"model": model, "data": NEW, **fields})


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def hang_up(url, path, has_started, body=None):
    """Make a call, and leave once its work has started."""
    with closing(HTTPConnection(url.removeprefix("http://"))) as connection:
        connection.request("POST" if body else "GET", path, body and json.dumps(body))
        eventually(has_started)


def ended(api, job):
    eventually(lambda: ok(api.get(job))["status"] not in ("queued", "running"))
    return ok(api.get(job))
