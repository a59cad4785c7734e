"""The one middleware. Every request is admitted or refused, given an id, counted and logged here."""

import asyncio
import hmac
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from random import getrandbits
from time import perf_counter
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from knotwork_service.errors import Foreign, KeyNeeded
from knotwork_service.problems import problem_response
from knotwork_service.settings import is_loopback
from knotwork_service.web.bodies import body_too_large
from knotwork_service.web.monitoring import Monitor, request_id
from knotwork_service.web.services import Services
from knotwork_service.work.executor import shut_down

needs_no_key = re.compile(r"/?|/health|/docs|/openapi\.json|/static/.*").fullmatch
_is_safe_id = re.compile(rb"[\w.:-]{1,100}").fullmatch


_FORWARDED = {b"forwarded", b"via", b"x-forwarded-for", b"x-forwarded-host", b"x-forwarded-proto", b"x-real-ip"}


class Gate:
    def __init__(self, app: ASGIApp, services: Services, monitor: Monitor, busiest: Iterable[BaseRoute]) -> None:
        """`busiest` take POST and are called directly, because FastAPI's routing costs more than a small prediction."""
        self._app, self._services, self._monitor, settings = app, services, monitor, services.settings
        self._busiest = {route.path: route for route in busiest if isinstance(route, Route)}
        self._key = settings.api_key.get_secret_value().encode() if settings.api_key else None
        self._most_bytes, self._root = settings.max_body_bytes, settings.root_path
        self._origins = {None, *(origin.encode() for origin in settings.allowed_origins)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status, path = perf_counter(), 0, self._rooted(scope)
        headers: dict[bytes, bytes] = dict(scope["headers"])
        scope["services"], scope["headers_by_name"] = self._services, headers
        if not _is_safe_id(id := headers.get(b"x-request-id", b"")):
            id = b"%016x" % getrandbits(64)
        request_id.set(id.decode())

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] += [(b"x-request-id", id), (b"x-content-type-options", b"nosniff")]
            await send(message)

        try:
            self._admit(path, scope["http_version"], headers)
            if int(headers.get(b"content-length", 0)) > self._most_bytes:  # before the caller sends it
                raise body_too_large(self._most_bytes)
            if scope["method"] == "POST" and (route := self._busiest.get(path)):
                scope["route"] = route
                response = await route.endpoint(Request(scope, receive))
                await response(scope, receive, send_marked)
            else:
                await self._app(scope, receive, send_marked)
        except (Exception, asyncio.CancelledError) as error:  # uvicorn cancels what outlasts SHUTDOWN_SECONDS
            if status:
                raise
            await problem_response(error if isinstance(error, Exception) else shut_down())(scope, receive, send_marked)
        finally:
            if "claim" in scope:
                scope["claim"].close()
            self._monitor.record(scope, status, perf_counter() - started)

    def _rooted(self, scope: Scope) -> str:
        """The path below the root path, which a proxy may or may not have removed."""
        path: str = scope["path"]
        if self._root:
            path = path.removeprefix(self._root) if f"{path}/".startswith(f"{self._root}/") else path
            scope["root_path"], scope["path"] = self._root, self._root + path
        return path

    def _admit(self, path: str, http_version: str, headers: dict[bytes, bytes]) -> None:
        if self._key:
            scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
            has_key = scheme.lower() == b"bearer" and hmac.compare_digest(key.strip(), self._key)
            if not has_key and not needs_no_key(path):
                raise KeyNeeded("The API key is missing or wrong. Send 'Authorization: Bearer KEY'.")
            return
        # With no key, only these checks keep out other machines, and other sites' pages in the user's browser.
        # Left to its defaults, nginx adds no header and shows only by its HTTP version.
        if (http_version == "1.0" or not _FORWARDED.isdisjoint(headers)) and path != "/health":
            raise Foreign("This came through a proxy, or by HTTP/1.0 as from one. That needs KNOTWORK_API_KEY set.")
        host = headers.get(b"host", b"localhost")
        if not _is_local(host):
            raise Foreign("The Host is not this machine. Use localhost, or set KNOTWORK_API_KEY.")
        if (origin := headers.get(b"origin")) not in self._origins and origin != b"http://" + host:
            raise Foreign("The Origin is another site. To admit it, list it in KNOTWORK_ALLOWED_ORIGINS.")


@lru_cache(maxsize=16)
def _is_local(host: bytes) -> bool:
    with suppress(ValueError):
        return is_loopback(urlsplit(f"//{host.decode()}").hostname or "")
    return False
