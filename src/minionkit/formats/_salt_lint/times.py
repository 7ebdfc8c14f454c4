"""Finds times that Salt 3008 reads differently, by asking the libraries that Salt uses."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from typing import Any

from minionkit._messages import quoted
from minionkit.errors import UsageError
from minionkit.formats._salt_lint.jobs import RAISES, SAMPLE_START, Subject, false_text, sample_runs
from minionkit.formats._section import Shape, differs, fails
from minionkit.jobs import Cron, Moment, Once, Problem, When
from minionkit.jobs._internal import SALT_TIME_FORMAT

_PLAIN_TIME = "write it as in '17:00', 'Monday 17:00' or '2027-06-08 17:00', in local time"
# Salt fills in from today whatever a time leaves out. These cover each day of the week.
_TODAYS = tuple(datetime(2030, 1, 1) + timedelta(days=day) for day in range(7))
# croniter 6, which Salt bundles, reads each of these differently from later releases.
_CRON_DRIFT = re.compile(r"(?<![\w-])(\w+)-\1(?![\w-])|^59/")


def time_quirks(subject: Subject) -> Iterator[Problem]:
    """Yield the quirks of a job's trigger, windows and listed times."""
    spec, trigger = subject.spec, subject.job.trigger
    if isinstance(trigger, When) and spec.get("when") is None:
        message = "Salt heeds 'run_explicit' only beside another trigger, and never runs the job"
        yield fails("salt-explicit", "run_explicit", message, "list the times under 'when'")
    elif isinstance(trigger, When):
        yield from _when(subject, trigger)
    elif isinstance(trigger, Once) and "once" in spec:
        yield from _once(spec)
    elif isinstance(trigger, Cron):
        yield from _cron(trigger.expression)
    for key in ("after", "until"):
        if spec.get(key):
            yield from _time(key, spec[key])
    for key in ("range", "skip_during_range"):
        yield from window_quirks(key, spec.get(key))
    for key in ("run_explicit", "skip_explicit"):
        if spec.get(key):
            yield from _explicit(subject, key)


def _when(subject: Subject, trigger: When) -> Iterator[Problem]:
    written: Any = subject.spec.get("when")
    for entry in written if isinstance(written, list) else [written]:
        if entry in subject.whens and subject.shape is Shape.STATES:
            message = f"schedule.present refuses the alias {quoted(entry)}"
            yield fails("salt-time", "when", message, "write the time itself")
        else:
            yield from _time("when", subject.whens.get(entry, entry))
    for moment in trigger.moments:
        run = moment.next_after(SAMPLE_START, timezone.utc)
        if not moment.dated and run and run % 86400 // 3600 in (1, 2):
            message = (
                f"where daylight saving repeats {quoted(str(moment))}, Salt runs the job twice,"
                " and where it skips that time, the job stalls for good"
            )
            yield differs("salt-daylight-saving", "when", message, "use 'cron' in place of 'when'")


def _time(key: str, text: object) -> Iterator[Problem]:
    read = _read_as_salt(text, _TODAYS[0]) if isinstance(text, str) else None
    if read is None:
        effect = RAISES if key in ("after", "until") else "never runs the job"
        yield fails("salt-time", key, f"Salt cannot read {quoted(text)}, and {effect}", _PLAIN_TIME)
    elif read.tzinfo:
        message = f"on a time with a zone or an offset, such as {quoted(text)}, Salt {RAISES}"
        yield fails("salt-time", key, message, _PLAIN_TIME)
    elif _meant(text) != read:
        message = f"Salt reads {quoted(text)} as another time: on {_TODAYS[0]:%Y-%m-%d}, as {read}"
        yield differs("salt-time", key, message, _PLAIN_TIME)


def _meant(text: object) -> datetime | None:
    """Return the time that `text` means on the first sample day, or None if it means none."""
    try:
        moment = Moment.parse(text)
    except UsageError:
        return None
    today = _TODAYS[0].replace(tzinfo=timezone.utc).timestamp()
    instant = moment.next_after(today - 1, timezone.utc) or moment.last_until(today, timezone.utc)
    return None if instant is None else datetime(1970, 1, 1) + timedelta(seconds=instant)


@lru_cache(maxsize=4096)
def _read_as_salt(text: str, today: datetime) -> datetime | None:
    from dateutil import parser

    def any_zone(name: str | None, offset: int | None) -> Any:
        return None if name is None and offset is None else timezone.utc

    try:
        return parser.parse(text, default=today, tzinfos=any_zone)
    except (ValueError, ArithmeticError):
        return None


def _once(spec: dict[Any, Any]) -> Iterator[Problem]:
    layout = spec.get("once_fmt") or SALT_TIME_FORMAT
    read = _strptime(spec["once"], layout)
    hint = "write it as in '2027-06-08T17:00:00', in local time, with no 'once_fmt'"
    if read is None or read.year == 1900:
        message = f"Salt reads 'once' only in the format {quoted(layout)}, and never runs the job"
        yield fails("salt-time", "once", message, hint)
    elif read.tzinfo:
        yield fails("salt-time", "once", f"on a time with an offset, Salt {RAISES}", hint)


def _strptime(text: Any, layout: Any) -> datetime | None:
    if not (isinstance(layout, str) and re.search("%[YyGcx]", layout)):
        return None  # it would fall in 1900, and newer Pythons warn of that
    try:
        return datetime.strptime(text, layout)
    except (TypeError, ValueError, ArithmeticError, re.error):
        return None


@lru_cache(maxsize=1024)
def _cron(expression: str) -> tuple[Problem, ...]:
    cron = Cron(expression)
    if re.search(r"(?i)(?<![a-z])h(?![a-z])", expression):
        message = "'H' in cron is minionkit's own: Salt never runs the job"
        return (fails("salt-extension", "cron", message, "write a number, and add a 'splay'"),)
    runs = _croniter_runs(expression, len(sample_runs(cron)))
    if runs is None:
        message = f"Salt cannot read cron {quoted(expression)}, and never runs the job"
        return (fails("salt-cron", "cron", message, "write numbers, or names of three letters"),)
    if runs == sample_runs(cron) and not _CRON_DRIFT.search(expression):
        return ()
    fields = [*expression.split(), *"*****"]
    if fields[2] != "*" and fields[4] != "*" and "*" in (fields[2][0], fields[4][0]):
        message = "Salt runs the job when either day field matches, where cron requires both"
        return (differs("salt-cron", "cron", message, "restrict only one of the two day fields"),)
    message = f"Salt reads cron {quoted(expression)} as other times than cron does"
    hint = "list the values, with no range that is backwards or has equal ends"
    return (differs("salt-cron", "cron", message, hint),)


def _croniter_runs(expression: str, count: int) -> tuple[float, ...] | None:
    from croniter import croniter

    try:
        runs = croniter(expression, datetime.fromtimestamp(SAMPLE_START, timezone.utc))
        return tuple(runs.get_next(float) for _ in range(count))
    except (ValueError, LookupError):
        return None


def window_quirks(key: str, window: object) -> Iterator[Problem]:
    """Yield the quirks of a `range` or a `skip_during_range`, as it is written."""
    if not window:
        return
    if not isinstance(window, dict):
        message = f"Salt takes '{key}' only as a mapping, and never runs the job"
        yield fails("salt-spelling", key, message, "write '{start: ..., end: ...}', with no dashes")
        return
    yield from false_text(key, window.get("invert"))
    if key == "skip_during_range" and window.get("invert") is True:
        message = "Salt ignores 'invert' in 'skip_during_range'"
        yield differs("salt-ignored-key", key, message, "use 'range'")
    start, end = window.get("start"), window.get("end")
    if unreadable := [*_time(key, start), *_time(key, end)]:
        yield from unreadable
        return
    readings = [(_read_as_salt(start, today), _read_as_salt(end, today)) for today in _TODAYS]
    backwards = sum(bool(first and last and last <= first) for first, last in readings)
    if backwards == len(_TODAYS):
        message = f"Salt cannot wrap '{key}' past midnight or the year, and never runs the job"
        hint = "swap the ends, in a 'range' with 'invert: true' (or without, to skip the window)"
        yield fails("salt-window", key, message, hint)
    elif backwards:
        message = (
            f"Salt reads both ends of '{key}' from today, so on {backwards} of the week's days it"
            " finds them backwards and does not run the job"
        )
        yield differs("salt-window", key, message, "put the weekdays in a 'cron' expression")


def _explicit(subject: Subject, key: str) -> Iterator[Problem]:
    entries = subject.spec[key]
    times = [
        _strptime(entry.get("time"), entry.get("time_fmt")) if isinstance(entry, dict) else None
        for entry in (entries if isinstance(entries, list) else [None])
    ]
    local = [time for time in times if time and not time.tzinfo]
    if len(local) < len(times):
        message = f"unless each entry of '{key}' is a local time with its format, Salt {RAISES}"
        hint = "write a list of {time: '2027-06-08 17:00', time_fmt: '%Y-%m-%d %H:%M'}"
        yield fails("salt-spelling", key, message, hint)
    elif local != sorted(local):
        message = f"Salt loses the entries of '{key}' that are out of order"
        yield differs("salt-explicit", key, message, "sort them, earliest first")
    if key == "skip_explicit":
        message = "Salt also drops every run before the last time in 'skip_explicit'"
        yield differs("salt-explicit", key, message, "use a dated 'skip_during_range'")
    elif isinstance(subject.job.trigger, Once):
        message = "in Salt an earlier 'run_explicit' entry cancels the 'once' run"
        yield differs("salt-explicit", key, message, "list all the times under 'when'")
