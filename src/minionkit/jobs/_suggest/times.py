"""Guesses what a refused trigger, window or splay was meant to be."""

import contextlib
import datetime
import re
from typing import Any

from minionkit.jobs._durations import duration_seconds, in_largest_unit
from minionkit.jobs._problems import BadValue, nearest
from minionkit.jobs._times.cron import Cron
from minionkit.jobs._times.triggers import When

_REMARKS = ("comment", "description", "name", "note", "reason")


def trigger_patch(value: object) -> dict[str, Any] | None:
    """Return the trigger key that would take this text, with its value, or None."""
    if seconds := duration_seconds(value):
        return in_largest_unit(seconds)
    if not isinstance(value, str):
        return None
    if value.lower() in ("hourly", "daily", "weekly", "monthly", "yearly"):
        return {"cron": "@" + value.lower()}
    if value.lower() == "@reboot":
        return {"run_on_start": True}
    for key, read in (("cron", Cron), ("when", When)):
        with contextlib.suppress(BadValue):
            read(str.__str__(value))
            return {key: value}
    # A step that is longer than its field, as in `*/90 * * * *`.
    if step := re.fullmatch(r"(0 )?\*/([1-9][0-9]{1,4}) (?(1)|\* )\* \* \*", value):
        return {"hours" if step[1] else "minutes": int(step[2])}
    return None


def listed_times(value: object) -> list[str] | None:
    """Take `6am, 6pm` apart. Not `Monday, Friday 5pm`, where the days share the time."""
    if not isinstance(value, str) or len(value) > 1000:
        return None
    times = re.split(r"\s*(?:,|;|\band\b)\s*", value.strip())
    alike = len({bool(re.match(r"\d\d?(:| ?[ap]m)", each, re.IGNORECASE)) for each in times}) == 1
    timed = all(re.search(r"\d(:\d\d| ?[ap]m)", each, re.IGNORECASE) for each in times)
    return times if len(times) > 1 and alike and timed else None


def renamed_keys(parts: dict[Any, Any], known: tuple[str, ...]) -> dict[str, Any] | None:
    """Rename each key to the known one, such as `from` to `start`. Drop remarks."""
    parts = {key: item for key, item in parts.items() if key not in _REMARKS}
    if len(parts) > len(known):
        return None
    synonyms = {"from": "start", "begin": "start", "min": "start"}
    synonyms |= {"to": "end", "stop": "end", "until": "end", "max": "end"}
    names = [
        synonyms.get(key) or nearest(key, known) if isinstance(key, str) else None for key in parts
    ]
    fixed = {name: item for name, item in zip(names, parts.values(), strict=True) if name in known}
    return fixed if len(fixed) == len(parts) else None


def start_and_end(value: object) -> dict[str, Any] | None:
    """Find the two ends in `9am-10am`, `9am to 10am` or `[9am, 10am]`."""
    if isinstance(value, str) and len(value) < 200:
        ends = re.split(r"\s+(?:-|to|until)\s+|\s*(?:\u2013|\u2014|\.\.)\s*", value.strip())
        ends = ends if len(ends) == 2 else value.strip().split("-")
        value = [int(end) if end.isascii() and end.isdigit() else end for end in ends]
    if not isinstance(value, list | tuple) or len(value) != 2:
        return None
    scalars = all(isinstance(end, str | int | float | datetime.date) for end in value)
    return {"start": value[0], "end": value[1]} if scalars else None
