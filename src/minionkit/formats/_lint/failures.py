"""Finds the jobs that Salt 3008.4 never runs, or on which its scheduler raises an exception.

These rules look at the data as Salt loads it, and not at our reading of it. So they also tell
whether Salt fails on a job that we refuse. tests/formats/test_against_salt.py compares them with
Salt itself.
"""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from minionkit._messages import quoted
from minionkit.formats._lint.findings import Host, fails
from minionkit.formats._lint.libraries import TODAYS, cron_runs, is_cron, parse_time, strptime
from minionkit.jobs import Problem
from minionkit.jobs._internal import FUNCTION_KEYS, SALT_TIME_FORMAT, UNITS, check_call

# An exception ends Salt's whole poll of the schedule.
RAISES = "raises an error, which also stops every job listed after this one"
NEVER = "never runs the job"
PLAIN_TIME = "write it as in '17:00', 'Monday 17:00' or '2027-06-08 17:00', in local time"
_CALENDAR_KEYS = ("once", "when", "cron")  # in the order in which Salt looks for them


def job_failures(name: Any, spec: Any, host: Host) -> Iterator[Problem]:
    """Yield each reason why Salt fails on an entry under `schedule:`."""
    if not isinstance(spec, dict):
        message = f"on an entry that is not a mapping, Salt {RAISES}"
        yield fails("salt-spelling", None, message, "remove it")
        return
    if not isinstance(spec.get("name", name), str):
        key, message = "name" if "name" in spec else None, f"on this job's name, Salt {RAISES}"
        yield fails("salt-spelling", key, message, "write the name as text, in quotes")
    yield from _call(spec, host)
    yield from _trigger(spec, host)
    yield from _switches(spec)
    yield from _splay(spec.get("splay"))
    if "range" in spec:
        yield from _window("range", spec["range"])
    if spec.get("skip_during_range"):
        yield from _window("skip_during_range", spec["skip_during_range"])
    for key in ("after", "until"):
        if key in spec:
            yield from _time(key, spec[key], RAISES)
    for key in ("run_explicit", "skip_explicit"):
        if key in spec and explicit_times(spec[key]) is None:
            message = f"unless each entry of '{key}' is a local time with its format, Salt {RAISES}"
            hint = "write a list of {time: '2027-06-08 17:00', time_fmt: '%Y-%m-%d %H:%M'}"
            yield fails("salt-spelling", key, message, hint)


def setting_failures(name: str, value: Any) -> Iterator[Problem]:
    """Yield each reason why Salt fails on one of the schedule's own settings."""
    if name == "splay":
        yield from _splay(value)
    elif name == "skip_during_range" and value:
        yield from _window(name, value)
    elif name == "enabled" and value in (None, "", [], {}):
        message = "Salt takes an empty 'enabled' as false, and runs no job"
        yield fails("salt-setting", name, message, "remove the key")


def state_failures(spec: dict[Any, Any], host: Host) -> Iterator[Problem]:
    """Yield each reason why `schedule.present` refuses these arguments."""
    if "function" not in spec:
        key = next((key for key in FUNCTION_KEYS if key in spec), "function")
        message = "schedule.present fails without the key 'function'"
        yield fails("salt-ignored-key", key, message, "write 'function'")
    for key, kind, word in (("job_args", list, "list"), ("job_kwargs", dict, "mapping")):
        if key in spec and not isinstance(spec[key], kind):
            message = f"schedule.present refuses '{key}' unless it is a {word}"
            yield fails("salt-spelling", key, message, f"write a {word}, or remove the key")
    if isinstance(spec.get("splay"), dict) and not spec["splay"]:
        yield fails("salt-spelling", "splay", "schedule.present fails on this splay", "remove it")
    for key in ("when", "cron"):
        if key in spec and not UNITS.keys().isdisjoint(spec):
            message = f"schedule.present refuses '{key}' beside an interval, even if one is empty"
            yield fails("salt-spelling", key, message, "keep one of the two")
    for entry in listed(spec.get("when", [])):
        if isinstance(entry, str) and entry in host.whens and not parse_time(entry):
            message = f"schedule.present refuses the alias {quoted(entry)}"
            yield fails("salt-time", "when", message, "write the time itself")


def listed(value: Any) -> list[Any]:
    """Return the entries of a key that takes one value or a list."""
    return value if isinstance(value, list) else [value]


def _call(spec: dict[Any, Any], host: Host) -> Iterator[Problem]:
    key = next((key for key in FUNCTION_KEYS if key in spec), "function")
    name = spec.get(key)
    if not isinstance(name, str):
        exists = False
    elif host.functions is None:
        exists = re.fullmatch(r"[\w-]+\.\w+", name) is not None
    else:
        exists = name in host.functions
    if not exists:
        message = "Salt has no function of this name, so every run fails"
        yield fails("salt-function", key, message, "write a name such as test.ping")
    args, kwargs = spec.get("args", []), spec.get("kwargs", {})
    # Salt spreads text into its characters and a mapping into its keys, so the call is never made.
    if not isinstance(args, list | tuple) and args not in ("", {}):
        message = "every run fails in Salt unless 'args' is a list"
        yield fails("salt-spelling", "args", message, "write a list, or remove the key")
    elif not (isinstance(kwargs, dict) and all(isinstance(key, str) for key in kwargs)):
        message = "every run fails in Salt unless 'kwargs' maps names to values"
        yield fails("salt-spelling", "kwargs", message, "write it without dashes, or remove it")
    elif exists and host.functions and (bad := check_call(str(name), host.functions, args, kwargs)):
        message = f"every run fails, because as Salt passes them, {bad.message}"
        yield fails("bad-arguments", key, message, bad.hint)


def _switches(spec: dict[Any, Any]) -> Iterator[Problem]:
    if spec.get("enabled", True) in (None, "", [], {}):
        message = f"Salt takes an empty 'enabled' as false, and {NEVER}"
        yield fails("salt-spelling", "enabled", message, "remove the key")
    if is_false_text(spec.get("dry_run")):
        message = f"Salt reads any text as true, and so {NEVER}"
        yield fails("salt-spelling", "dry_run", message, "write false, without quotes")


def is_false_text(value: object) -> bool:
    """Tell whether `value` is text that was meant as false."""
    return isinstance(value, str) and value.strip().lower() in ("false", "no", "off", "n", "0")


def _trigger(spec: dict[Any, Any], host: Host) -> Iterator[Problem]:
    keys = [key for key in _CALENDAR_KEYS if key in spec]
    if len(keys) > 1:
        key = next((key for key in keys if spec[key] is None), keys[0])
        message = f"with both '{keys[0]}' and '{keys[1]}', even if one is empty, Salt {NEVER}"
        yield fails("salt-spelling", key, message, "keep one of the two")
    elif not UNITS.keys().isdisjoint(spec):
        yield from _interval(spec)
    elif not keys:
        key = next((key for key in ("run_explicit", "run_on_start") if key in spec), "function")
        code = "salt-explicit" if key == "run_explicit" else "salt-extension"
        message = f"without an interval, 'cron', 'when' or 'once', Salt {NEVER}"
        hints = {
            "run_explicit": "list the times under 'when'",
            "run_on_start": "add a long interval, such as 'days: 3650'",
        }
        yield fails(code, key if key in hints else None, message, hints.get(key, "add one"))
    elif "once" in spec:
        yield from _once(spec["once"], spec.get("once_fmt", SALT_TIME_FORMAT))
    elif "cron" in spec:
        yield from _cron(spec["cron"])
    else:
        for entry in listed(spec["when"]) or [""]:
            time = host.whens.get(entry, entry) if isinstance(entry, str) else entry
            yield from _time("when", time, NEVER)


def _interval(spec: dict[Any, Any]) -> Iterator[Problem]:
    for key in UNITS:
        try:
            TODAYS[0] + timedelta(**{key: int(spec.get(key, 0))})
        except (TypeError, ValueError, OverflowError):
            code = "salt-fraction" if isinstance(spec[key], str) else "salt-spelling"
            hint = "write a whole number without quotes, or remove the key"
            yield fails(code, key, f"Salt cannot read '{key}' as a number, and {RAISES}", hint)


def _once(value: Any, layout: Any) -> Iterator[Problem]:
    time = value if isinstance(value, datetime) else strptime(value, layout)
    hint = "write it as in '2027-06-08T17:00:00', in local time, with no 'once_fmt'"
    if time is None:
        message = f"Salt reads 'once' only in the format {quoted(layout)}, and {NEVER}"
        yield fails("salt-time", "once", message, hint)
    elif time.tzinfo:
        yield fails("salt-time", "once", f"on a time with an offset, Salt {RAISES}", hint)


def _cron(expression: Any) -> Iterator[Problem]:
    if isinstance(expression, str) and re.search(r"(?i)(?<![a-z])h(?![a-z])", expression):
        message = f"'H' in cron is minionkit's own: Salt {NEVER}"
        yield fails("salt-extension", "cron", message, "write a number, and add a 'splay'")
    elif not (isinstance(expression, str) and cron_runs(expression, 1)):
        cause, hint = "cannot read", "write numbers, or names of three letters"
        if is_cron(expression):
            cause, hint = "finds no date for", "restrict only one of the two day fields"
        message = f"Salt {cause} cron {quoted(expression)}, and {NEVER}"
        yield fails("salt-cron", "cron", message, hint)


def _time(key: str, value: object, if_unreadable: str) -> Iterator[Problem]:
    time = parse_time(value)
    if time is None:
        effect = if_unreadable if isinstance(value, str) else RAISES
        yield fails("salt-time", key, f"Salt cannot read {quoted(value)}, and {effect}", PLAIN_TIME)
    elif time.tzinfo:
        message = f"on a time with a zone or an offset, such as {quoted(value)}, Salt {RAISES}"
        yield fails("salt-time", key, message, PLAIN_TIME)


def _splay(value: Any) -> Iterator[Problem]:
    """Check a job's or the schedule's splay. Salt takes a whole number, or a mapping of two."""
    start, end = (value.get("start"), value.get("end")) if isinstance(value, dict) else (1, value)
    if value and not (isinstance(start, int) and isinstance(end, int) and start <= end):
        hint = "write a whole number without quotes, or '{start: 5, end: 10}'"
        yield fails("salt-spelling", "splay", f"on a splay written this way, Salt {RAISES}", hint)


def _window(key: str, window: object) -> Iterator[Problem]:
    """Check a `range` or a `skip_during_range`."""
    if not isinstance(window, dict):
        message = f"Salt takes '{key}' only as a mapping, and {NEVER}"
        yield fails("salt-spelling", key, message, "write '{start: ..., end: ...}', with no dashes")
    elif unreadable := [
        each for end in ("start", "end") for each in _time(key, window.get(end), NEVER)
    ]:
        yield from unreadable
    elif backwards_days(window) == len(TODAYS):
        message = f"Salt cannot wrap '{key}' past midnight or the year, and {NEVER}"
        hint = "swap the ends, in a 'range' with 'invert: true' (or without, to skip the window)"
        yield fails("salt-window", key, message, hint)


def backwards_days(window: dict[Any, Any]) -> int:
    """Count the days of the week on which Salt finds that a window ends before it starts."""
    ends = [[parse_time(window.get(end), today) for end in ("start", "end")] for today in TODAYS]
    return sum(bool(start and end and end <= start) for start, end in ends)


def explicit_times(entries: Any) -> list[datetime] | None:
    """Read `run_explicit` or `skip_explicit` as Salt does, or return None if it cannot."""
    if not isinstance(entries, list):
        return [] if entries in ("", {}) else None
    times = [
        strptime(each.get("time"), each.get("time_fmt")) if isinstance(each, dict) else each
        for each in entries
    ]
    local = [time for time in times if isinstance(time, datetime) and not time.tzinfo]
    return local if len(local) == len(times) else None
