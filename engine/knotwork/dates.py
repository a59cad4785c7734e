"""Dates and timestamps are numbers to the engine: days since 1970-01-01, in UTC."""

import re
from datetime import UTC, date, datetime, timedelta

MICROSECONDS_PER_DAY = 86_400_000_000
_EPOCH = datetime(1970, 1, 1)
_ISO_START = re.compile(r"\d{4}-\d\d-\d\d")


def parse_days(text: str) -> float | None:
    """The days that an ISO date or timestamp stands for; None for any other text."""
    if not _ISO_START.match(text):
        return None
    try:
        moment = datetime.fromisoformat(text)
        if moment.tzinfo:
            moment = moment.astimezone(UTC).replace(tzinfo=None)
    except (ValueError, OverflowError):
        return None
    return (moment - _EPOCH) // timedelta(microseconds=1) / MICROSECONDS_PER_DAY


def format_days(days: float) -> str:
    """An ISO date, or a timestamp if `days` is not whole."""
    days = min(max(days, (date.min - _EPOCH.date()).days), (date.max - _EPOCH.date()).days)
    moment = _EPOCH + timedelta(days=days)
    return (moment.date() if days % 1 == 0 else moment).isoformat()
