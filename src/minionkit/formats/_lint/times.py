"""What Salt 3008.4 makes of each time, cron expression and window. rules.py says what a rule is."""

import math
import re
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from itertools import pairwise
from typing import Any

from croniter import croniter
from dateutil import parser

from minionkit._messages import quoted
from minionkit.formats._lint.findings import NEVER, RAISES, Host
from minionkit.jobs import Cron, Moment, Problem
from minionkit.jobs._internal import error, if_valid, warning

# Salt fills in from today whatever a time leaves out. These cover each day of the week.
TODAYS = tuple(datetime(2030, 1, 1) + timedelta(days=day) for day in range(7))
_SAMPLE_START = 1_893_456_017.0  # early in 2030, at an odd second
_SAMPLE_RUNS = 64
_MAX_TEXT = 1000  # both libraries are slow on long text, which is never a time
_PLAIN_TIME = "write it as in '17:00', 'Monday 17:00' or '2027-06-08 17:00', in local time"
USE_CRON = "use 'cron' in place of 'when'"

_CRON_FIELD_ENDS = (("59",), ("23",), ("31",), ("12", "dec"), ("6", "sat"), ("59",))
_CRON_NAMES = "jan feb mar apr may jun jul aug sep oct nov dec", "sun mon tue wed thu fri sat"
_CRON_NUMBERS = {
    name: str(number)
    for first, names in zip((1, 0), _CRON_NAMES, strict=True)
    for number, name in enumerate(names.split(), first)
}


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


def _strptime(text: Any, layout: Any) -> datetime | None:
    """Return a time in a given format, or None if it does not fit or has no year."""
    if not (isinstance(layout, str) and re.search("%[YyGcx]", layout)):
        return None  # it would fall in 1900, and newer Pythons warn of that
    try:
        return datetime.strptime(text, layout)
    except (TypeError, ValueError, ArithmeticError, re.error):
        return None


def check_time(key: str, value: object, if_unreadable: str = NEVER) -> Iterator[Problem]:
    """Check a time that Salt hands to dateutil."""
    read = parse_time(value)
    if read is None:
        effect = if_unreadable if isinstance(value, str) else RAISES
        message = f"Salt cannot read {quoted(value)}, and {effect}"
        yield error("salt-time", key, message, _PLAIN_TIME)
    elif read.tzinfo:
        message = f"on a time with a zone or an offset, such as {quoted(value)}, Salt {RAISES}"
        yield error("salt-time", key, message, _PLAIN_TIME)
    elif (moment := if_valid(Moment.parse, value)) and _next_time(moment) not in (None, read):
        message = f"Salt reads {quoted(value)} as another time: on {TODAYS[0]:%Y-%m-%d}, as {read}"
        yield warning("salt-time", key, message, _PLAIN_TIME)


def _next_time(moment: Moment) -> datetime | None:
    """Return the time that we take a moment for, on the first sample day."""
    today = TODAYS[0].replace(tzinfo=timezone.utc).timestamp()
    instant = moment.next_after(today - 1, timezone.utc) or moment.last_until(today, timezone.utc)
    return None if instant is None else datetime(1970, 1, 1) + timedelta(seconds=instant)


def check_when(entry: object, host: Host) -> Iterator[Problem]:
    """Check one time or alias of a `when`."""
    if isinstance(entry, str) and entry in host.misplaced_whens:
        message = f"Salt looks for the alias {quoted(entry)} only in pillar and grains"
        yield warning("salt-time", "when", message, "move 'whens' under 'grains:'")
    time = host.whens.get(entry, entry) if isinstance(entry, str) else entry
    yield from check_time("when", time)
    if not (moment := if_valid(Moment.parse, time)) or moment.dated:
        return
    if (run := _next_time(moment)) and run.hour in (1, 2):
        message = (
            f"where daylight saving repeats {quoted(str(moment))}, Salt runs the job twice,"
            " and where it skips that time, the job stalls for good"
        )
        yield warning("salt-daylight-saving", "when", message, USE_CRON)
    if host.has_long_loop:
        message = (
            "if Salt polls only once in each 'loop_interval', as a master does, it misses"
            " a 'when' time that comes round again"
        )
        yield warning("salt-loop-interval", "when", message, USE_CRON)


def check_once(value: Any, layout: Any, host: Host) -> Iterator[Problem]:
    """Check a `once`, which is written in the format `layout`."""
    time = value if isinstance(value, datetime) else _strptime(value, layout)
    hint = "write it as in '2027-06-08T17:00:00', in local time, with no 'once_fmt'"
    if time is None:
        message = f"Salt reads 'once' only in the format {quoted(layout)}, and {NEVER}"
        yield error("salt-time", "once", message, hint)
    elif time.tzinfo:
        yield error("salt-time", "once", f"on a time with an offset, Salt {RAISES}", hint)
    elif host.has_long_loop and not host.is_master:
        message = "with 'loop_interval' above 1, Salt runs a 'once' job once for each second of it"
        yield warning("salt-extra-run", "once", message, "use 'when' in place of 'once'")


def check_explicit(key: str, entries: Any, spec: dict[Any, Any]) -> Iterator[Problem]:
    """Check the `run_explicit` or `skip_explicit` of a job."""
    times: list[Any] = [
        _strptime(each.get("time"), each.get("time_fmt")) if isinstance(each, dict) else each
        for each in (entries if isinstance(entries, list) else [])
    ]
    is_listed = isinstance(entries, list) or entries in ("", {})
    if not is_listed or not all(isinstance(time, datetime) and not time.tzinfo for time in times):
        message = f"unless each entry of '{key}' is a local time with its format, Salt {RAISES}"
        hint = "write a list of {time: '2027-06-08 17:00', time_fmt: '%Y-%m-%d %H:%M'}"
        yield error("salt-spelling", key, message, hint)
        return
    if times != sorted(times):
        message = f"Salt loses the entries of '{key}' that are out of order"
        yield warning("salt-explicit", key, message, "sort them, earliest first")
    if times and key == "skip_explicit":
        message = "Salt also drops every run before the last time in 'skip_explicit'"
        yield warning("salt-explicit", key, message, "use a dated 'skip_during_range'")
    elif times and spec.get("once"):
        message = "in Salt an earlier 'run_explicit' entry cancels the 'once' run"
        yield warning("salt-explicit", key, message, "list all the times under 'when'")


def check_window(key: str, window: object) -> Iterator[Problem]:
    """Check a `range` or a `skip_during_range`."""
    if not isinstance(window, dict):
        message = f"Salt takes '{key}' only as a mapping, and {NEVER}"
        yield error("salt-spelling", key, message, "write '{start: ..., end: ...}', with no dashes")
        return
    ends = window.get("start"), window.get("end")
    yield from (found for end in ends for found in check_time(key, end))
    days = ([parse_time(end, today) for end in ends] for today in TODAYS)
    backwards = sum(b <= a for a, b in days if a and b and not (a.tzinfo or b.tzinfo))
    if backwards == len(TODAYS):
        message = f"Salt cannot wrap '{key}' past midnight or the year, and {NEVER}"
        hint = "swap the ends, in a 'range' with 'invert: true' (or without, to skip the window)"
        yield error("salt-window", key, message, hint)
    elif backwards:
        message = (
            f"Salt reads both ends of '{key}' from today, so on {backwards} of the week's days it"
            " finds them backwards and does not run the job"
        )
        yield warning("salt-window", key, message, "put the weekdays in a 'cron' expression")
    if key == "skip_during_range" and window.get("invert"):
        message = "Salt ignores 'invert' in 'skip_during_range'"
        yield warning("salt-ignored-key", key, message, "use 'range'")


def check_cron(text: Any) -> Iterator[Problem]:
    """Check a cron expression, by comparing its first runs here and in croniter."""
    is_text = isinstance(text, str) and len(text) <= _MAX_TEXT
    if is_text and re.search(r"(?i)(?<![a-z])h(?![a-z])", text):
        message = f"'H' in cron is minionkit's own: Salt {NEVER}"
        yield error("salt-extension", "cron", message, "write a number, and add a 'splay'")
    elif not (is_text and _croniter_runs(text, 1)):
        cause, hint = "cannot read", "write numbers, or names of three letters"
        if is_text and croniter.is_valid(text):
            cause, hint = "finds no date for", "restrict only one of the two day fields"
        yield error("salt-cron", "cron", f"Salt {cause} cron {quoted(text)}, and {NEVER}", hint)
    elif (cron := if_valid(Cron, text)) and _croniter_differs(text, _sample_runs(cron)):
        message = f"Salt's croniter may read cron {quoted(text)} as other times than cron does"
        hint = "list the values, with no range or step"
        if _has_both_days(text.split()):
            message = "with both day fields restricted in this way, Salt may run it on other days"
            hint = "restrict only one of the two day fields"
        yield warning("salt-cron", "cron", message, hint)


def shortest_gap(cron: Cron) -> float:
    """Return the least time between two of an expression's first runs."""
    return min((b - a for a, b in pairwise(_sample_runs(cron))), default=math.inf)


@lru_cache(maxsize=1024)
def _sample_runs(cron: Cron) -> tuple[float, ...]:
    """Return enough of an expression's runs, in UTC, to show its pattern."""
    runs = [_SAMPLE_START]
    while len(runs) <= _SAMPLE_RUNS and (run := cron.next_after(runs[-1], timezone.utc)):
        runs.append(run)
    return tuple(runs[1:])


@lru_cache(maxsize=1024)
def _croniter_runs(expression: str, count: int = _SAMPLE_RUNS) -> tuple[float, ...]:
    """Return croniter's first runs in the sample, or none if it fails."""
    try:
        runs = croniter(expression, datetime.fromtimestamp(_SAMPLE_START, timezone.utc))
        return tuple(runs.get_next(float) for _ in range(count))
    except (ValueError, LookupError, ArithmeticError):
        return ()


def _has_both_days(fields: list[str]) -> bool:
    return len(fields) > 4 and {fields[2], fields[4]}.isdisjoint({"*", "?"})


def _croniter_differs(text: str, ours: tuple[float, ...]) -> bool:
    """Tell whether this croniter, or 6.2.2 (the oldest that Salt accepts), gives other runs."""
    fields = text.lower().split()
    if _croniter_runs(text, len(ours)) != ours:
        return True
    if _has_both_days(fields) and ("w" in fields[2] or re.search("[#l]", fields[4])):
        ignored = 4 if "w" in fields[2] else 2  # by 6.2.2: the weekday beside W, or else the day
        read = " ".join("*" if at == ignored else each for at, each in enumerate(fields))
        if _croniter_runs(read) != _croniter_runs(text):
            return True
    pairs = zip(fields, _CRON_FIELD_ENDS, strict=False)
    return any(_old_misreads(term, last) for field, last in pairs for term in field.split(","))


def _old_misreads(term: str, last: tuple[str, ...]) -> bool:
    """Find a step from a field's `last` value or in a range that wraps, or a range of one value."""
    values, has_step, _ = term.partition("/")
    start, is_range, end = (_CRON_NUMBERS.get(x, x) for x in values.partition("-"))
    if not is_range:
        return bool(has_step) and values in last
    return start.zfill(2) == end.zfill(2) or (bool(has_step) and start.zfill(2) > end.zfill(2))
