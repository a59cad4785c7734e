"""The one middleware. Every request is admitted or refused, given an id, counted and logged here."""

import hmac
import re
from contextlib import suppress
from functools import lru_cache
from random import getrandbits
from time import perf_counter
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from knotwork_service.errors import Foreign, KeyNeeded, TooLarge, problem_response
from knotwork_service.monitoring import Monitor, request_id
from knotwork_service.settings import Settings, is_loopback

needs_no_key = re.compile(r"/|/health|/docs|/openapi\.json|/static/.*").fullmatch
_is_safe_id = re.compile(rb"[\w.:-]{1,100}").fullmatch


class Gate:
    def __init__(self, app: ASGIApp, settings: Settings, monitor: Monitor, busiest: Route) -> None:
        """`busiest` is called directly, because FastAPI's routing costs more than a small prediction."""
        self._app, self._monitor, self._busiest = app, monitor, busiest
        self._key = settings.api_key.get_secret_value().encode() if settings.api_key else None
        self._most_bytes = settings.max_body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status, received = perf_counter(), 0, 0
        headers: dict[bytes, bytes] = dict(scope["headers"])
        if not _is_safe_id(id := headers.get(b"x-request-id", b"")):
            id = b"%016x" % getrandbits(64)
        request_id.set(id.decode())

        async def receive_counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            self._check_size(received)
            return message

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] += [(b"x-request-id", id), (b"x-content-type-options", b"nosniff")]
            await send(message)

        try:
            self._admit(scope["path"], headers)
            self._check_size(int(headers.get(b"content-length", 0)))
            if scope["path"] == self._busiest.path and scope["method"] == "POST":
                scope["route"] = self._busiest
                response = await self._busiest.endpoint(Request(scope, receive_counted))
                await response(scope, receive, send_marked)
            else:
                await self._app(scope, receive_counted, send_marked)
        except Exception as error:
            if status:
                raise
            await problem_response(error)(scope, receive, send_marked)
        finally:
            self._monitor.record(scope, status, perf_counter() - started)

    def _admit(self, path: str, headers: dict[bytes, bytes]) -> None:
        if self._key:
            scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
            has_key = scheme.lower() == b"bearer" and hmac.compare_digest(key.strip(), self._key)
            if not has_key and not needs_no_key(path):
                raise KeyNeeded("The API key is missing or wrong. Send 'Authorization: Bearer KEY'.")
            return
        # With no key, only these two checks keep other sites' pages in the user's browser out.
        host = headers.get(b"host", b"localhost")
        if not _is_local(host):
            raise Foreign("The Host is not this machine. Use localhost, or set KNOTWORK_API_KEY.")
        if headers.get(b"origin") not in (None, b"http://" + host):
            raise Foreign("The Origin is another site, which is refused unless KNOTWORK_API_KEY is set.")

    def _check_size(self, size: int) -> None:
        if size > self._most_bytes:
            raise TooLarge(f"The body is over the limit of {self._most_bytes:,} bytes (KNOTWORK_MAX_BODY_BYTES).")


@lru_cache(maxsize=16)
def _is_local(host: bytes) -> bool:
    with suppress(ValueError):
        return is_loopback(urlsplit(f"//{host.decode()}").hostname or "")
    return False
