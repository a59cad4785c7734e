"""The OpenAPI document is current, its examples run, and the service keeps to it."""

import json
from pathlib import Path

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)
from typer.testing import CliRunner

from knotwork_service import cli
from knotwork_service.warmup import warm_up
from tests.service.helpers import ok

DOCUMENT = Path(__file__).parents[2] / "openapi" / "openapi.json"
CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]


def test_the_document_is_current():
    printed = CliRunner().invoke(cli.app, ["openapi"]).output
    assert json.loads(printed) == json.loads(DOCUMENT.read_text()), "Run `make openapi`."


def test_every_example_succeeds_on_a_fresh_server_and_keeps_to_its_schema(api):
    for name, model in warm_up().items():
        api.app.state.services.models.add_sample(name, model)
    document = ok(api.get("/openapi.json"))
    schema = schemathesis.openapi.from_dict(document)
    assert ok(api.get("/models"))["total"] == 0
    for path in sorted(document["paths"], key=lambda path: path == "/fit"):  # none may rely on /fit
        content = document["paths"][path].get("post", {}).get("requestBody", {}).get("content", {})
        for example in content.get("application/json", {}).get("examples", {}).values():
            reply = api.post(path, json=example["value"])
            assert reply.is_success, reply.text
            schema[path]["POST"].validate_response(reply)


def test_there_is_an_example_for_every_method(api):
    document = ok(api.get("/openapi.json"))
    methods = document["components"]["schemas"]["FitCall"]["properties"]["spec"]["discriminator"]["mapping"]
    examples = document["paths"]["/fit"]["post"]["requestBody"]["content"]["application/json"]["examples"]
    assert {example["value"]["spec"]["method"] for example in examples.values()} == set(methods)


@pytest.mark.parametrize(
    ("mode", "operations"),
    [
        # Generating a whole model takes seconds, and test_fuzz.py does better by changing real ones.
        (schemathesis.GenerationMode.POSITIVE, "^(?!import_model)"),
        (schemathesis.GenerationMode.NEGATIVE, "^(fit|predict|list_models)$"),
    ],
)
def test_generated_requests_get_no_fault_and_no_reply_off_its_schema(server_url, mode, operations):
    schema = schemathesis.openapi.from_url(f"{server_url}/openapi.json")
    for operation in schema.include(operation_id_regex=operations).get_all_operations():

        @settings(max_examples=3, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
        @given(operation.ok().as_strategy(generation_mode=mode))
        def check(case):
            case.call_and_validate(checks=CHECKS)

        check()
