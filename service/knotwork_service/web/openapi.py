"""The parts of the OpenAPI document that FastAPI cannot see: bodies that routes parse, the key, problems."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from fastapi import APIRouter, Response
from fastapi.routing import APIRoute
from pydantic.json_schema import models_json_schema

from knotwork.hosting import Record
from knotwork_service.problems import PROBLEM
from knotwork_service.records import Job, Problem
from knotwork_service.tables import ReadOptions
from knotwork_service.web.calls import JSON, MULTIPART, RowsCall
from knotwork_service.web.gate import needs_no_key

Schema = dict[str, Any]
_Route = TypeVar("_Route", bound=Callable[..., Any])
_REFERENCE = "#/components/schemas/{model}"
FILE = {"type": "string", "format": "binary"}
_OBJECT = {"type": "object", "additionalProperties": True}
BYTES = "application/octet-stream"
_PREFER = {
    "name": "Prefer",
    "in": "header",
    "description": "`respond-async` answers at once with a job.",
    "schema": {"type": "string", "enum": ["respond-async"]},
}
_TAKES: dict[str, "Takes"] = {}


@dataclass(frozen=True)
class Takes:
    """A decorator that says what a route reads through `bodies.receive`."""

    body: type[Record] | None = None
    """The JSON body. A call that takes rows may also be a form with a file."""
    examples: Mapping[str, Any] = field(default_factory=dict)
    query: type[Record] | None = None
    raw_file: bool = False
    """The body may be a file alone, with the fields in the query."""
    long_work: bool = False

    def __call__(self, route: _Route) -> _Route:
        _TAKES[route.__name__] = self
        return route

    def describe(self, operation: Schema, schemas: dict[str, Schema]) -> None:
        content, parameters = {}, operation.setdefault("parameters", [])
        if self.body:
            examples = {name: {"value": value} for name, value in self.examples.items()}
            content[JSON] = {"schema": _reference(self.body), "examples": examples}
        fields = schemas[self.query.__name__]["properties"] if self.query else {}
        first: Schema = next(iter(self.examples.values()), {})
        if not self.body or issubclass(self.body, RowsCall):
            own = schemas[self.body.__name__] if self.body else {"properties": {}}
            beside_file = {k: v for k, v in own["properties"].items() if k not in RowsCall.model_fields}
            beside_file |= schemas[ReadOptions.__name__]["properties"]
            content[MULTIPART] = {"schema": _form(beside_file if self.body else {}, own.get("required", []), first)}
            if self.raw_file:
                content[BYTES] = {"schema": FILE}  # the first bytes tell the format
                fields = beside_file
        operation["requestBody"] = {"required": True, "content": content}
        for name, schema in fields.items():
            # Not as `example`, which Swagger UI would send beside JSON too. See static/docs.js.
            mark = {"x-beside-file": _written(first.get(name, ""))} if self.body and self.raw_file else {}
            parameters.append(_query_parameter(name, schema) | mark)
        if self.long_work:
            parameters.append(_PREFER)
            job = {JSON: {"schema": _reference(Job)}}
            operation["responses"]["202"] = {"description": "A job, at `Location`.", "content": job}


def file_responses(*media_types: str) -> dict[str, Any]:
    """Options for a route whose query picks the format. Generated clients read a reply as the first type listed."""
    content = {each: {"schema": _OBJECT if each == JSON else FILE} for each in (BYTES, *media_types)}
    return {"response_class": Response, "responses": {200: {"content": content}}}


def complete(document: Schema, routers: Iterable[APIRouter], path_example: Callable[[str, str], str]) -> Schema:
    """`path_example` takes an operation's id and a parameter's name."""
    kinds = [kind for takes in _TAKES.values() for kind in (takes.body, takes.query) if kind]
    kinds.append(ReadOptions)
    described: list[type[Record]] = [*kinds, Problem]
    _, ours = models_json_schema([(kind, "validation") for kind in described], ref_template=_REFERENCE)
    schemas = document["components"]["schemas"] | ours["$defs"]
    document["components"] = {
        "schemas": {name: schemas[name] for name in sorted(schemas) if "ValidationError" not in name},
        "securitySchemes": {"key": {"type": "http", "scheme": "bearer", "description": "KNOTWORK_API_KEY"}},
    }
    problem = {
        "description": "`detail` names the cause.",
        "content": {PROBLEM: {"schema": _reference(Problem)}},
    }
    texts = _query_descriptions(routers)
    for path, operations in document["paths"].items():
        for operation in operations.values():
            operation["responses"].pop("422", None)
            if takes := _TAKES.get(operation["operationId"]):
                takes.describe(operation, schemas)
            for parameter in operation.get("parameters", ()):
                if parameter["in"] == "path":
                    parameter["example"] = path_example(operation["operationId"], parameter["name"])
                elif text := texts[operation["operationId"]].get(parameter["name"]):
                    parameter["description"] = text
            operation["responses"]["default"] = problem
            if not needs_no_key(path):
                operation["security"] = [{"key": []}, {}]
    queries = [operation.get("parameters") for methods in document["paths"].values() for operation in methods.values()]
    for name in _reached([queries, *map(_reference, kinds)], schemas):
        _without_defaults(schemas[name])
    return document


def _query_descriptions(routers: Iterable[APIRouter]) -> dict[str, dict[str, str]]:
    """By operation. FastAPI takes a query's record apart, and so loses what that says of its fields."""
    texts = defaultdict[str, dict[str, str]](dict)
    for route in (route for router in routers for route in router.routes if isinstance(route, APIRoute)):
        for query in route.dependant.query_params:
            texts[route.name] |= cast(type[Record], query.field_info.annotation).descriptions()
    return texts


def _reached(start: Any, schemas: dict[str, Schema]) -> set[str]:
    """The schemas that a part of the document refers to, directly or not."""
    names, parts = set[str](), [start]
    for part in parts:
        found = set(re.findall(_REFERENCE.format(model='([^"]+)'), json.dumps(part))) - names
        names |= found
        parts += [schemas[name] for name in found]
    return names


def _without_defaults(schema: Schema) -> None:
    """openapi-typescript requires every field that has a default, so a request's move to the descriptions."""
    for name, field_schema in schema.get("properties", {}).items():
        default = field_schema.pop("default", None)
        if "const" in field_schema:  # a union's tag
            schema["required"] = list(dict.fromkeys([name, *schema.get("required", ())]))
        elif default not in (None, [], {}, ""):
            field_schema["description"] = (
                f"{field_schema.get('description', '')} Default: {json.dumps(default)}.".strip()
            )


def _reference(kind: type[Record]) -> Schema:
    return {"$ref": _REFERENCE.format(model=kind.__name__)}


def _as_text(schema: Schema) -> Schema:
    """A field's schema in a form or a query, which have no null, and in which a list is one field of JSON."""
    options = [option for option in schema.get("anyOf", ()) if option != {"type": "null"}]
    rest = {key: value for key, value in schema.items() if key != "anyOf" and value is not None}
    if any(option.get("type") == "array" for option in (schema, *options)):
        return {"type": "string", "description": f"{schema.get('description', '')} A list is written as JSON.".strip()}
    return rest | (options[0] if len(options) == 1 else {"anyOf": options} if options else {})


def _written(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, list) else value


def _query_parameter(name: str, schema: Schema) -> Schema:
    schema = {key: value for key, value in _as_text(schema).items() if key != "default"}
    return {"name": name, "in": "query", "description": schema.pop("description", ""), "schema": schema}


def _form(fields: dict[str, Schema], required: list[str], example: Mapping[str, Any]) -> Schema:
    properties = {"file": FILE}
    for name, schema in fields.items():
        # Swagger UI sends a made-up value for any field that has no example or default.
        shown = example.get(name, schema.get("default"))
        properties[name] = _as_text(schema) | {"example": "" if shown in (None, [], {}) else _written(shown)}
    return {"type": "object", "properties": properties, "required": ["file", *required]}
