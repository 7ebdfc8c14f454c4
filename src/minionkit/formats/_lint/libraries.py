"""Reads times as Salt does, by calling the libraries that Salt calls."""

import re
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from typing import Any

from croniter import croniter
from dateutil import parser

# Salt fills in from today whatever a time leaves out. These cover each day of the week.
TODAYS = tuple(datetime(2030, 1, 1) + timedelta(days=day) for day in range(7))
SAMPLE_START = 1_893_456_017.0  # early in 2030, at an odd second
_MAX_TEXT = 1000  # both libraries are slow on long text, which is never a time


def parse_time(value: object, today: datetime = TODAYS[0]) -> datetime | None:
    """Return what Salt makes of a time on the day `today`, or None if it cannot read it."""
    if isinstance(value, datetime):
        return value
    return _parse(value, today) if isinstance(value, str) and len(value) <= _MAX_TEXT else None


@lru_cache(maxsize=4096)
def _parse(text: str, today: datetime) -> datetime | None:
    def zone(name: str | None, offset: int | None) -> Any:
        return None if offset is None else timezone.utc  # Salt drops a name such as JST

    try:
        return parser.parse(text, default=today, tzinfos=zone)
    except (ValueError, ArithmeticError):
        return None


def strptime(text: Any, layout: Any) -> datetime | None:
    """Return a time in a given format, or None if it does not fit or has no year."""
    if not (isinstance(layout, str) and re.search("%[YyGcx]", layout)):
        return None  # it would fall in 1900, and newer Pythons warn of that
    try:
        return datetime.strptime(text, layout)
    except (TypeError, ValueError, ArithmeticError, re.error):
        return None


def is_cron(value: object) -> bool:
    """Tell whether croniter can read an expression, whether or not any date matches it."""
    return isinstance(value, str) and len(value) <= _MAX_TEXT and croniter.is_valid(value)


@lru_cache(maxsize=1024)
def cron_runs(expression: str, count: int) -> tuple[float, ...]:
    """Return croniter's first runs after SAMPLE_START, in UTC, or none if it fails."""
    if len(expression) > _MAX_TEXT:
        return ()
    try:
        runs = croniter(expression, datetime.fromtimestamp(SAMPLE_START, timezone.utc))
        return tuple(runs.get_next(float) for _ in range(count))
    except (ValueError, LookupError, ArithmeticError):
        return ()
