"""Receiving a request's body. FastAPI would parse it on the event loop, so routes take it from here as bytes."""

import asyncio
import zlib
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from io import BytesIO
from pathlib import PureWindowsPath

from fastapi import Request
from python_multipart.multipart import parse_options_header
from starlette.formparsers import MultiPartParser
from starlette.requests import ClientDisconnect

from knotwork import DataError
from knotwork_service.errors import Malformed, TooLarge, Unsupported
from knotwork_service.web.calls import CURL_DEFAULT, MULTIPART, Payload, given_twice
from knotwork_service.web.services import Services, services_of
from knotwork_service.work.memory import Claim

_FIELD_BYTES = 2**20
_STEP = 2**18  # bytes to unpack between turns of the event loop, and to receive before reserving memory
_GZIP = 16 + zlib.MAX_WBITS


def claim_of(request: Request) -> Claim:
    """The gate closes it once the reply is sent."""
    if "claim" not in request.scope:
        request.scope["claim"] = Claim(services_of(request).budget)
    claim: Claim = request.scope["claim"]
    return claim


def header(request: Request, name: bytes) -> str:
    """Empty if there is none. `request.headers` would search for each in turn, which a small prediction feels."""
    value: bytes = request.scope["headers_by_name"].get(name, b"")
    return value.decode("latin-1")


def file_name_of(request: Request) -> str | None:
    """Of the form's file, once received, without any folder. curl calls its standard input `-`, which names nothing."""
    name = PureWindowsPath(request.scope.get("file_name") or "").name[-255:]
    return None if name in ("", "-") else name


def body_too_large(most: int) -> TooLarge:
    return TooLarge(f"The body is over the limit of {most:,} bytes (KNOTWORK_MAX_BODY_BYTES).")


def single_valued(fields: Iterable[tuple[str, str]]) -> dict[str, str]:
    """A blank field counts as left out."""
    texts: dict[str, str] = {}
    for name, text in fields:
        if text and _meaning(name, texts.setdefault(name, text)) != _meaning(name, text):
            raise given_twice(name)
    return texts


def _meaning(name: str, text: str) -> str:
    """0.90 and 0.9 are one level, but they would be two models or two columns."""
    with suppress(ValueError):
        return repr(float(text)) if name == "level" else text
    return text


async def receive(request: Request) -> Payload:
    services = services_of(request)
    fields = request.query_params.multi_items() if request.scope["query_string"] else []
    media_type, charset = _media_type(header(request, b"content-type"))
    if media_type == MULTIPART:
        return await _form(request, services, fields)
    body = BytesIO()  # unlike `request.body()`, this never holds a large body twice
    async for chunk in _chunks(request, services, copies=1):
        body.write(chunk)
    payload = Payload(services, single_valued(fields), body.getvalue(), media_type, None, charset)
    if media_type == CURL_DEFAULT and payload.content and not payload.is_json and b"\n" not in payload.content:
        raise DataError(
            "The body is neither a JSON object nor a file with line breaks. Send a form as multipart (curl -F), "
            "and a file with --data-binary, since curl -d removes its line breaks."
        )
    return payload


async def _form(request: Request, services: Services, fields: list[tuple[str, str]]) -> Payload:
    chunks, files = _chunks(request, services, copies=2), []
    parser = MultiPartParser(request.headers, chunks, max_files=8, max_fields=64, max_part_size=_FIELD_BYTES)
    parser.spool_max_size = services.settings.max_body_bytes  # so no rows are written to a temporary file
    for name, part in (await parser.parse()).multi_items():
        if isinstance(part, str):
            fields.append((name, part))
            continue
        content, (media_type, charset) = await part.read(), _media_type(part.content_type)
        await part.close()
        if name in ("file", "data"):
            files.append((content, media_type, part.filename, charset))
            request.scope["file_name"] = part.filename
        elif len(content) <= _FIELD_BYTES:  # as from curl -F spec=@spec.json
            fields.append((name, content.decode("utf-8-sig", "replace")))
        else:
            raise TooLarge(f"The field {name!r} is over {_FIELD_BYTES:,} bytes. Rows go in 'file'.")
    if "file" in (texts := single_valued(fields)):
        raise DataError("The field 'file' holds text, not a file. With curl, write -F file=@rows.csv.")
    if len(files) > 1:
        raise DataError("Send one file at a time.")
    return Payload(services, texts, *files[0]) if files else Payload(services, texts, b"", "")


async def _chunks(request: Request, services: Services, copies: int) -> AsyncGenerator[bytes]:
    """The body, unpacked, and within the limit and the budget."""
    encoding, most = header(request, b"content-encoding").lower() or "identity", services.settings.max_body_bytes
    if encoding not in ("identity", "gzip", "x-gzip"):
        raise Unsupported("Content-Encoding must be gzip, or be left out.")
    size, has_more, gzip = 0, True, None if encoding == "identity" else _Gzip()
    while has_more:
        if (message := await request.receive())["type"] == "http.disconnect":
            raise ClientDisconnect
        received, has_more = message.get("body", b""), message.get("more_body", False)
        for chunk in gzip.unpack(received, has_more) if gzip else (received,):
            size += len(chunk)
            if size > most:
                raise body_too_large(most)
            if size > _STEP:
                claim_of(request).reserve("body", copies * size)
            yield chunk
            if gzip:
                await asyncio.sleep(0)


class _Gzip:
    def __init__(self) -> None:
        self._member = zlib.decompressobj(_GZIP)

    def unpack(self, packed: bytes, has_more: bool) -> Iterator[bytes]:
        try:
            while packed:
                if self._member.eof:  # files may be joined end to end
                    self._member = zlib.decompressobj(_GZIP)
                yield self._member.decompress(packed, _STEP)
                packed = self._member.unused_data if self._member.eof else self._member.unconsumed_tail
            if not has_more:
                yield self._member.flush()
                if not self._member.eof:
                    raise zlib.error("it is cut short")
        except zlib.error as error:
            raise Malformed(f"Content-Encoding says gzip, but the body is not: {error}.") from None


@lru_cache(maxsize=16)
def _media_type(content_type: str | None) -> tuple[str, str | None]:
    """And the charset, unless that is UTF-8."""
    kind, options = parse_options_header(content_type)
    charset = options.get(b"charset", b"").decode("latin-1").lower()
    return kind.decode("latin-1").lower(), None if charset in ("", "utf-8", "utf8", "binary") else charset
