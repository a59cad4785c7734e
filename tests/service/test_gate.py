"""Keys, origins, limits, metrics and logs."""

import json
import logging

import pytest
from pydantic import ValidationError

import knotwork
from knotwork_service.settings import Settings
from knotwork_service.web.monitoring import JsonLines
from tests.service.helpers import ROWS, SPEC, eventually, fit, ok, predict, refused


def test_with_a_key_every_data_call_needs_it(start_api):
    api = start_api(api_key="sesame")
    for path, operations in ok(api.get("/openapi.json"))["paths"].items():
        for method in operations if path != "/health" else ():
            refused(api.request(method, path), 401)
    for wrong in ("Bearer sesam", "Basic sesame", "sesame", "Bearer "):
        refused(api.get("/models", headers={"Authorization": wrong}), 401)
    ok(api.get("/models", headers={"Authorization": "bearer sesame", "Host": "models.example"}))
    assert all(api.get(path).is_success for path in ("/health", "/docs", "/static/swagger/swagger-ui.css"))


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "127.0.0.1:8000", "Origin": "http://127.0.0.1:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "LOCALHOST"}, 200),
        ({"Host": "localhost.example"}, 403),
        ({"Host": "127.0.0.1.example", "Origin": "http://127.0.0.1.example"}, 403),
        ({"Host": "[::1"}, 403),
        ({"Origin": "https://site.example"}, 403),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_without_a_key_only_this_machines_own_pages_are_served(api, headers, status):
    assert api.get("/models", headers=headers).status_code == status


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "models.example"])
def test_settings_beyond_loopback_need_a_key(host, monkeypatch):
    monkeypatch.setenv("KNOTWORK_API_KEY", "")
    with pytest.raises(ValidationError, match="KNOTWORK_API_KEY"):
        Settings(host=host)
    assert Settings(host=host, api_key="sesame").host == host


@pytest.mark.parametrize(
    ("setting", "spec", "status"),
    [
        ({"max_body_bytes": 1000}, SPEC, 413),
        ({"max_json_bytes": 1000}, SPEC, 413),
        ({"max_rows": 119}, SPEC, 422),
        ({"max_columns": 2}, SPEC, 422),
        ({"max_formula_length": 9}, {"method": "gam", "formula": "wage ~ age"}, 422),
        ({"max_coefficients": 5}, {"method": "gam", "formula": "wage ~ ns(age, 9)"}, 422),
    ],
)
def test_each_limit_is_configurable_and_named(start_api, setting, spec, status):
    detail = refused(start_api(**setting).post("/fit", json={"spec": spec, "data": ROWS}), status)
    assert "limit" in detail and f"{next(iter(setting.values())):,}" in detail


def test_limits_hold_for_files_and_for_bodies_of_unstated_length(start_api):
    api = start_api(max_body_bytes=1000, max_rows=5)
    refused(api.post("/datasets", content=iter([b"a,b\n" * 200] * 2)), 413)
    assert "rows" in refused(api.post("/datasets", content="a,b\n" + "1,2\n" * 6), 422)


@pytest.mark.parametrize("path", ["/fit", "/predict"])
def test_calls_that_skip_the_router_skip_no_guard(start_api, path):
    api = start_api(max_body_bytes=10_000, allowed_origins="https://app.example")
    fit(api, name="m")
    call = {"data": ROWS} | ({"spec": SPEC} if path == "/fit" else {"model": "m"})
    replies = {
        200: api.post(path, json=call, headers={"Origin": "https://app.example"}),
        403: api.post(path, json=call, headers={"Origin": "https://other.example"}),
        413: api.post(path, content=iter([b" " * 6000] * 2)),
        422: api.post(f"{path}?dataset=a&dataset=b", json=call),
    }
    assert replies[200].headers["Access-Control-Allow-Origin"] == "https://app.example"
    metrics = api.get("/metrics").text
    for status, reply in replies.items():
        assert reply.status_code == status and reply.headers["X-Request-Id"]
        assert f'route="{"other" if status == 403 else path}",status="{status}"' in metrics
    eventually(lambda: not api.app.state.services.budget.claims)


def test_a_fault_behind_the_router_is_a_problem_too(api, monkeypatch):
    monkeypatch.setattr(api.app.state.services.models, "page", lambda _: 1 / 0)
    assert "fault in Knotwork" in refused(api.get("/models"), 500)


def test_health_waits_for_the_kernels(api):
    assert ok(api.get("/health")) == {"status": "ok"}
    api.app.state.services.warm.clear()
    refused(api.get("/health"), 503)


def test_metrics_count_by_route_and_not_by_path(api):
    for path in ("/models/a", "/models/b", "/datasets/c", "/nowhere"):
        api.get(path)
    text = api.get("/metrics").text
    for route, count in (("/models/{model}", 2), ("/datasets/{dataset}", 1), ("other", 1)):
        assert f'knotwork_request_seconds_count{{method="GET",route="{route}",status="404"}} {count}' in text


def test_logs_carry_the_request_id_and_never_a_cell(api, caplog, capsys, monkeypatch):
    caplog.set_level(logging.INFO, "knotwork")
    caplog.handler.setFormatter(JsonLines())
    model, cell = fit(api), "confi" + "dential"
    refused(predict(api, model["id"], data={"age": [1], "site": [cell]}), 422)
    monkeypatch.setattr(knotwork, "fit", lambda *_, **__: int(cell))
    reply = api.post("/fit", json={"spec": SPEC, "data": ROWS}, headers={"X-Request-Id": "trace-7"})
    api.get("/health")  # a line is written just after its reply is sent
    requests = capsys.readouterr().err
    assert cell not in refused(reply, 500) + caplog.text + requests
    fault, (_, refusal, request) = json.loads(caplog.text.splitlines()[-1]), map(json.loads, requests.splitlines()[:3])
    assert (refusal["status"], refusal["path"]) == (422, "/predict")
    assert (fault["error"], request["status"], request["path"]) == ("ValueError", 500, "/fit")
    assert fault["request_id"] == request["request_id"] == reply.headers["X-Request-Id"] == "trace-7"
    assert api.get("/health", headers={"X-Request-Id": "<b>"}).headers["X-Request-Id"].isalnum()
