"""Replies as JSON and as files."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import orjson
import polars as pl
from fastapi import Request, Response

from knotwork.hosting import Notice, Record
from knotwork_service.errors import NotAcceptable
from knotwork_service.tables import WRITABLE, write_table
from knotwork_service.web.bodies import header
from knotwork_service.web.calls import JSON

_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_UTC_Z


def json_reply(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(as_json(content), status, headers, JSON)


def as_json(content: Any) -> bytes:
    """Records and arrays are written as they are, and NaN and infinity as null."""
    return orjson.dumps(content, _plain, _OPTIONS)


def _plain(value: Any) -> Any:
    # orjson itself writes only contiguous arrays.
    return value.model_dump() if isinstance(value, Record) else np.asarray(value).tolist()


def file_reply(content: bytes | str, media_type: str, name: str, how: str = "inline") -> Response:
    """`how` is `inline` or `attachment`. `name` is ours, never a caller's text."""
    return Response(content, 200, {"Content-Disposition": f'{how}; filename="{name}"'}, media_type)


def table_reply(
    table: pl.DataFrame, media_type: str, name: str, model: str | None, warnings: Sequence[Notice]
) -> Response:
    """A file has no place for the model's id and the warnings' codes, so they are headers."""
    reply = file_reply(write_table(table, media_type), media_type, f"{name}.{WRITABLE[media_type]}", "attachment")
    if model:
        reply.headers["Knotwork-Model"] = model
    if warnings:
        reply.headers["Knotwork-Warnings"] = ", ".join(dict.fromkeys(warning.code for warning in warnings))
    return reply


def wanted_format(request: Request) -> str:
    return _preferred_format(header(request, b"accept") or JSON)


@lru_cache(maxsize=64)
def _preferred_format(accept: str) -> str:
    """The format that an Accept header ranks highest. Of equals, the first named, and wildcards last."""
    ranks: dict[str, tuple[int, float, int]] = {}  # the most specific pattern decides a format's weight
    for place, choice in enumerate(accept.lower().replace(" ", "").split(",")):
        pattern, _, quality = choice.partition(";")
        with suppress(ValueError):
            rank = -pattern.count("*"), float(quality.partition("q=")[2].partition(";")[0] or 1), -place
            for kind in (JSON, *WRITABLE):
                if pattern in (kind, f"{kind.partition('/')[0]}/*", "*/*", "*"):
                    ranks[kind] = max(rank, ranks.get(kind, rank))
    wanted = {kind: (weight, specificity, order) for kind, (specificity, weight, order) in ranks.items() if weight > 0}
    if not wanted:
        raise NotAcceptable(f"This reply comes as {', '.join((JSON, *WRITABLE))}. Accept one of them.")
    return max(wanted, key=lambda kind: wanted[kind])
