"""From a request to a validated call and its rows.

A call's fields come as a JSON object, as a form beside a file, or in the query beside a raw file.
FastAPI would parse a body on the event loop, so routes receive it here and parse it where they choose.
"""

import codecs
from dataclasses import dataclass
from io import BytesIO
from typing import Annotated, Any, TypeVar

import orjson
import polars as pl
from fastapi import Request
from pydantic import WithJsonSchema
from starlette.formparsers import MultiPartParser

from knotwork import DataError, SpecError
from knotwork.data import Table
from knotwork.records import Record
from knotwork_service.errors import TooLarge
from knotwork_service.services import Services, services_of
from knotwork_service.storage.datasets import Rows
from knotwork_service.tables import Reading, ReadOptions, read_table

JSON = "application/json"
MULTIPART = "multipart/form-data"
_CURL_DEFAULT = "application/x-www-form-urlencoded"
_UNSTATED = ("", _CURL_DEFAULT, "text/plain")  # what curl and fetch send unless told
_FIELD_BYTES = 2**20
_CELL = {"type": ["number", "string", "boolean", "null"]}
_COLUMNS = {"type": "object", "title": "Columns", "additionalProperties": {"type": "array", "items": _CELL}}
_RECORDS = {"type": "array", "title": "Records", "items": {"type": "object", "additionalProperties": _CELL}}


class RowsCall(Record):
    """A call that takes rows: `data`, `dataset` or a file."""

    data: Annotated[Any, WithJsonSchema({"anyOf": [_COLUMNS, _RECORDS, {"type": "null"}]})] = None
    """Columns, as in `{"age": [30, 40]}`, or records, as in `[{"age": 30}]`."""
    dataset: str | None = None
    """The id of an uploaded data set."""

    def read_options(self, options: ReadOptions, services: Services) -> ReadOptions:
        """How to read this call's file."""
        return options


_Call = TypeVar("_Call", bound=Record)
_RowsCall = TypeVar("_RowsCall", bound=RowsCall)


@dataclass(frozen=True)
class Payload:
    """A request's content, received but not parsed."""

    services: Services
    texts: dict[str, str]
    """Fields from the query and the form."""
    content: bytes
    media_type: str
    filename: str | None = None

    @property
    def is_json(self) -> bool:
        if self.filename is not None:  # a form's file holds rows, never the call
            return False
        if self.media_type in _UNSTATED:
            return self.content[:100].removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")
        return self.media_type.endswith("json")

    def json(self) -> Any:
        if len(self.content) > (limit := self.services.settings.max_json_bytes):
            raise TooLarge(f"The JSON is over the limit of {limit:,} bytes (KNOTWORK_MAX_JSON_BYTES). Send a file.")
        return _parse_json("The body", self.content.removeprefix(codecs.BOM_UTF8))

    def fields(self, kind: type[_Call]) -> _Call:
        """The call that the query and the form make, whatever the body is."""
        return kind.from_user(self._decoded_texts())

    def call(self, kind: type[_Call]) -> _Call:
        """The call that a JSON body makes."""
        body = self.json()
        if not isinstance(body, dict):
            raise SpecError("The body must be a JSON object. See /docs for its fields.")
        return kind.from_user(self._decoded_texts() | body)

    def frame(self, options: ReadOptions) -> tuple[pl.DataFrame, Reading]:
        if not self.content:
            raise DataError("There is no file. Send it as the body, or as the form field 'file'.")
        media_type = None if self.media_type in _UNSTATED else self.media_type
        limits = self.services.settings.table_limits
        return read_table(self.content, media_type, self.filename, options, limits)

    def call_with_rows(self, kind: type[_RowsCall]) -> tuple[_RowsCall, Rows]:
        fields, has_file = self._decoded_texts(), bool(self.content) and not self.is_json
        options = {name: fields.pop(name) for name in fields.keys() & ReadOptions.model_fields.keys() if has_file}
        call = self.call(kind) if self.is_json else kind.from_user(fields)
        if has_file + (call.data is not None) + (call.dataset is not None) != 1:
            raise DataError("Give the rows in exactly one way: as 'data', as 'dataset' or as a file.")
        if has_file:
            frame, reading = self.frame(call.read_options(ReadOptions.from_user(options), self.services))
            return call, Rows(Table.of(frame), reading=reading)
        if call.dataset is not None:
            dataset = self.services.datasets.get(call.dataset)
            return call, Rows(self.services.datasets.table(dataset), dataset)
        table = Table.of(call.data)
        self.services.settings.table_limits.check(len(table), len(table.names))
        return call, Rows(table)

    def _decoded_texts(self) -> dict[str, Any]:
        """A blank field counts as left out, and one that is an object or a list is written as JSON."""
        return {
            name: _parse_json(name, text) if text.lstrip().startswith(("{", "[")) else text
            for name, text in self.texts.items()
            if text
        }


async def receive(request: Request) -> Payload:
    services = await services_of(request)
    texts = dict(request.query_params) if request.scope["query_string"] else {}
    media_type = _bare(request.headers.get("content-type"))
    if media_type != MULTIPART:
        body = BytesIO()  # unlike `request.body()`, this never holds a large body twice
        async for chunk in request.stream():
            body.write(chunk)
        payload = Payload(services, texts, body.getvalue(), media_type)
        if media_type == _CURL_DEFAULT and payload.content and not payload.is_json and b"\n" not in payload.content:
            raise DataError(
                "The body is neither a JSON object nor a file with line breaks. Send a form as multipart (curl -F), "
                "and a file with --data-binary, since curl -d removes its line breaks."
            )
        return payload
    parser = MultiPartParser(request.headers, request.stream(), max_files=8, max_fields=64, max_part_size=_FIELD_BYTES)
    parser.spool_max_size = services.settings.max_body_bytes  # so no rows are written to a temporary file
    files = []
    for name, part in (await parser.parse()).multi_items():
        if isinstance(part, str):
            texts[name] = part
            continue
        content = await part.read()
        await part.close()
        if name in ("file", "data"):
            files.append(Payload(services, texts, content, _bare(part.content_type), part.filename))
        elif len(content) <= _FIELD_BYTES:  # as from curl -F spec=@spec.json
            texts[name] = content.decode("utf-8-sig", "replace")
        else:
            raise TooLarge(f"The field {name!r} is over {_FIELD_BYTES:,} bytes. Rows go in 'file'.")
    if texts.pop("file", ""):
        raise DataError("The field 'file' holds text, not a file. With curl, write -F file=@rows.csv.")
    if len(files) > 1:
        raise DataError("Send one file at a time.")
    return files[0] if files else Payload(services, texts, b"", "")


def _bare(media_type: str | None) -> str:
    return (media_type or "").partition(";")[0].strip().lower()


def _parse_json(what: str, text: bytes | str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        near = error.doc[max(error.pos - 1, 0) : error.pos + 4]
        hint = " JSON has no NaN or Infinity; a missing value is null." * ("NaN" in near or "Inf" in near)
        raise SpecError(f"{what} is not valid JSON: {error}.{hint}") from None
