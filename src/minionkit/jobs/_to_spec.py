"""From typed values back to the plain data of a spec, spelt as Salt reads it."""

import datetime
from collections.abc import Mapping
from typing import Any

from minionkit.jobs._durations import in_largest_unit
from minionkit.jobs._keys import BOOKKEEPING, CALL_OPTIONS
from minionkit.jobs._times.cron import Cron
from minionkit.jobs._times.moment import Moment
from minionkit.jobs._times.triggers import Every, Once, OnStart, Splay, Trigger
from minionkit.jobs._times.window import Window

SALT_TIME_FORMAT = "%Y-%m-%dT%H:%M:%S"  # the default of `once_fmt` in Salt


def trigger_spec(trigger: Trigger) -> dict[str, Any]:
    """Return the keys that spell `trigger`."""
    if isinstance(trigger, Every):
        return in_largest_unit(trigger.seconds)
    if isinstance(trigger, Cron):
        return {"cron": trigger.expression}
    if isinstance(trigger, Once):
        return {"once": str(trigger.moment)}
    if isinstance(trigger, OnStart):
        return {"run_on_start": True}
    times = [str(moment) for moment in trigger.moments]
    return {"when": times[0] if len(times) == 1 else times}


def explicit_spec(moment: Moment) -> dict[str, str]:
    """Spell one explicit time. Salt raises on an entry that has no `time_fmt`."""
    text = str(moment)
    if len(text) == len("2030-01-01T00:00:00"):
        return {"time": text, "time_fmt": SALT_TIME_FORMAT}
    return {"time": text}


def plain(value: Any) -> Any:
    """Return a value that has passed its reader as plain, unshared, JSON-safe data."""
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, Window):
        ends = {"start": str(value.start), "end": str(value.end)}
        return ends | {"invert": True} if value.invert else ends
    if isinstance(value, Splay):
        if value.start == (1 if value.end >= 1 else 0):
            return value.end
        return {"start": value.start, "end": value.end}
    if isinstance(value, datetime.date | datetime.time):
        return str(Moment.parse(value))
    if isinstance(value, Moment | datetime.tzinfo):
        return str(value)
    return value


def plain_spec(spec: Mapping[str, Any]) -> dict[str, Any]:
    """Copy a valid spec, without Salt's bookkeeping keys, whose values were never checked."""
    return {key: plain(value) for key, value in spec.items() if _is_kept(key, value)}


def _is_kept(key: str, value: object) -> bool:
    if key in CALL_OPTIONS:
        return isinstance(value, bool)  # `test: true` may be an argument that lost its indent
    return not key.startswith("_") and key not in BOOKKEEPING
