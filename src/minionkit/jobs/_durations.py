"""Lengths of time: from words to seconds, and from seconds to an interval's keys."""

import datetime
import re

from minionkit.jobs._times.triggers import UNITS
from minionkit.jobs._validate.values import number

_UNIT_WORDS = {
    "ms": 0.001,
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 604800),
}


def duration_seconds(value: object) -> float | None:
    """Return the seconds in a timedelta or in text such as `5m` or `1h 30m`; else None."""
    if isinstance(value, datetime.timedelta):
        return number(value.total_seconds())
    if not isinstance(value, str) or len(value) > 80:
        return None
    text = re.sub(r"^@?every (?=[a-z])", "1", value.strip().lower())
    text = re.sub(r"^@?every ", "", text)
    part = r"([0-9]+(?:\.[0-9]+)?) *([a-z]+)[ ,]*"
    parts = re.findall(part, text)
    if not parts or re.sub(part, "", text) or any(unit not in _UNIT_WORDS for _, unit in parts):
        return None
    return number(sum(float(amount) * _UNIT_WORDS[unit] for amount, unit in parts))


def in_largest_unit(seconds: float) -> dict[str, float]:
    """Spell an interval with the one key that holds it as the smallest whole number."""
    for unit, size in reversed(UNITS.items()):
        if seconds % size == 0:
            return {unit: int(seconds // size)}
    return {"seconds": seconds}
