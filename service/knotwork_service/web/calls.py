"""From a request to a validated call and its rows.

A call's fields come as a JSON object, as a form beside a file, or in the query beside a raw file.
"""

import codecs
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

import orjson
import polars as pl
from pydantic import WithJsonSchema

from knotwork import DataError, SpecError
from knotwork.hosting import Record, Table, reserve
from knotwork_service.errors import TooLarge
from knotwork_service.storage.datasets import CallRows
from knotwork_service.tables import Reading, ReadOptions, decode, read_table
from knotwork_service.web.services import Services

JSON = "application/json"
MULTIPART = "multipart/form-data"
CURL_DEFAULT = "application/x-www-form-urlencoded"
_UNSTATED = ("", CURL_DEFAULT, "text/plain")  # what curl and fetch send unless told
_BYTES_PER_VALUE, _BYTES_PER_OBJECT = 70, 200  # of JSON, while it is parsed
_CELL = {"type": ["number", "string", "boolean", "null"]}
_COLUMNS = {"type": "object", "title": "Columns", "additionalProperties": {"type": "array", "items": _CELL}}
_RECORDS = {"type": "array", "title": "Records", "items": {"type": "object", "additionalProperties": _CELL}}


class RowsCall(Record):
    """A call that takes rows: `data`, `dataset` or a file."""

    data: Annotated[Any, WithJsonSchema({"anyOf": [_COLUMNS, _RECORDS, {"type": "null"}]})] = None
    """Columns, as in `{"age": [30, 40]}`, or records, as in `[{"age": 30}]`."""
    dataset: str | None = None
    """The id of an uploaded data set, or `example`."""

    def read_options(self, options: ReadOptions, services: Services) -> ReadOptions:
        """How to read this call's file."""
        return options


_Call = TypeVar("_Call", bound=Record)
_RowsCall = TypeVar("_RowsCall", bound=RowsCall)


@dataclass(slots=True)
class Payload:
    """A request's content, received but not parsed."""

    services: Services
    texts: dict[str, str]
    """Fields from the query and the form."""
    content: bytes
    media_type: str
    filename: str | None = None
    charset: str | None = None
    is_json: bool = field(init=False)

    def __post_init__(self) -> None:
        if self.filename is not None:  # a form's file holds rows, never the call
            self.is_json = False
        elif self.media_type in _UNSTATED:
            self.is_json = self.content[:100].removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")
        else:
            self.is_json = self.media_type.endswith("json")

    def json(self, has_limit: bool = True) -> Any:
        if has_limit and len(self.content) > (limit := self.services.settings.max_json_bytes):
            raise TooLarge(f"The JSON is over the limit of {limit:,} bytes (KNOTWORK_MAX_JSON_BYTES). Send a file.")
        reserve("JSON", 3 * len(content := self.content))
        values, objects = content.count(b","), content.count(b"{") + content.count(b"[")
        reserve("JSON's values", _BYTES_PER_VALUE * values + _BYTES_PER_OBJECT * objects)
        return _parse_json(
            "The body", decode(content, self.charset) if self.charset else content.removeprefix(codecs.BOM_UTF8)
        )

    def fields(self, kind: type[_Call]) -> _Call:
        """The call that the query and the form make, whatever the body is."""
        return kind.from_user(self._decoded_texts())

    def call(self, kind: type[_Call]) -> _Call:
        """The call that a JSON body makes."""
        body = self.json()
        if not isinstance(body, dict):
            raise SpecError("The body must be a JSON object. See /docs for its fields.")
        if not self.texts:
            return kind.from_user(body)
        texts = self._decoded_texts()
        fields = body | {name: value for name, value in texts.items() if body.get(name) is None}
        call = kind.from_user(fields)
        for name, value in texts.items():
            if fields[name] != value and not _is_same(call, fields | {name: value}):
                raise given_twice(name)
        return call

    def frame(self, options: ReadOptions) -> tuple[pl.DataFrame, Reading]:
        if not self.content:
            raise DataError("There is no file. Send it as the body, or as the form field 'file'.")
        media_type = None if self.media_type in _UNSTATED else self.media_type
        limits = self.services.settings.table_limits
        options = options if options.encoding else options.model_copy(update={"encoding": self.charset})
        return read_table(self.content, media_type, self.filename, options, limits)

    def call_with_rows(self, kind: type[_RowsCall]) -> tuple[_RowsCall, CallRows]:
        has_file = bool(self.content) and not self.is_json
        if self.is_json:
            call, options = self.call(kind), {}
        else:
            fields = self._decoded_texts()
            options = {name: fields.pop(name) for name in ReadOptions.model_fields if has_file and name in fields}
            call = kind.from_user(fields)
        if has_file + (call.data is not None) + (call.dataset is not None) != 1:
            raise DataError("Give the rows in exactly one way: as 'data', as 'dataset' or as a file.")
        if has_file:
            frame, reading = self.frame(call.read_options(ReadOptions.from_user(options), self.services))
            return call, CallRows(Table.of(frame), reading=reading, frame=frame)
        if sample := self.services.datasets.samples.get(call.dataset or ""):
            call = call.model_copy(update={"dataset": None, "data": sample})
        if call.dataset is not None:
            dataset = self.services.datasets.get(call.dataset)
            return call, CallRows(self.services.datasets.table(dataset), dataset)
        table = Table.of(call.data)
        self.services.settings.table_limits.check(len(table), len(table.names))
        return call, CallRows(table)

    def _decoded_texts(self) -> dict[str, Any]:
        """A field that is an object or a list is written as JSON."""
        return {
            name: _parse_json(name, text) if text.lstrip().startswith(("{", "[")) else text
            for name, text in self.texts.items()
        }


def given_twice(name: str) -> SpecError:
    return SpecError(f"{name} is given twice, with different values. Give it once: in the query or in the body.")


def _is_same(call: Record, fields: dict[str, Any]) -> bool:
    """Whether the fields make this call, however they are spelled."""
    try:
        return dict(call.from_user(fields)) == dict(call)
    except SpecError:
        return False


def _parse_json(what: str, text: bytes | str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        near = error.doc[max(error.pos - 1, 0) : error.pos + 4]
        hint = " JSON has no NaN or Infinity; a missing value is null." * ("NaN" in near or "Inf" in near)
        raise SpecError(f"{what} is not valid JSON: {error}.{hint}") from None
