"""Finds the times and settings that Salt 3008.4 can read, but reads or uses differently."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from typing import Any

from minionkit._messages import quoted
from minionkit.errors import UsageError
from minionkit.formats._lint.differences import ValidJob, false_text, sample_runs
from minionkit.formats._lint.failures import PLAIN_TIME, backwards_days, explicit_times, listed
from minionkit.formats._lint.findings import Host, differs, remark
from minionkit.formats._lint.libraries import SAMPLE_START, TODAYS, cron_runs, parse_time
from minionkit.jobs import Cron, Moment, Once, Problem, Settings, When

_CRON_FIELD_ENDS = (("59",), ("23",), ("31",), ("12", "dec"), ("6", "sat"), ("59",))
_CRON_RANGE = re.compile(r"(\w+)-(\w+)(/\d+)?")
_CRON_NAMES = "jan feb mar apr may jun jul aug sep oct nov dec", "sun mon tue wed thu fri sat"
_CRON_NUMBERS = {
    name: str(number)
    for first, names in zip((1, 0), _CRON_NAMES, strict=True)
    for number, name in enumerate(names.split(), first)
}


def time_warnings(valid: ValidJob) -> Iterator[Problem]:
    """Yield how Salt differs on a job's trigger, windows and listed times."""
    spec, trigger = valid.spec, valid.job.trigger
    if isinstance(trigger, When) and spec.get("when") is not None:
        yield from _when(valid, trigger)
    elif isinstance(trigger, Cron):
        yield from _cron(trigger, trigger.expression)
    for key in ("after", "until"):
        yield from _time(key, spec.get(key))
    for key in ("range", "skip_during_range"):
        yield from _window(key, spec.get(key))
    for key in ("run_explicit", "skip_explicit"):
        if times := explicit_times(spec.get(key)):
            yield from _explicit(valid, key, times)


def _when(valid: ValidJob, trigger: When) -> Iterator[Problem]:
    host = valid.host
    for entry in listed(valid.spec["when"]):
        if entry in host.misplaced_whens:
            message = f"Salt looks for the alias {quoted(entry)} only in pillar and grains"
            yield differs("salt-time", "when", message, "move 'whens' under 'grains:'")
        yield from _time("when", host.whens.get(entry, entry))
    repeating = [moment for moment in trigger.moments if not moment.dated]
    for moment in repeating:
        run = moment.next_after(SAMPLE_START, timezone.utc)
        if run and run % 86400 // 3600 in (1, 2):
            message = (
                f"where daylight saving repeats {quoted(str(moment))}, Salt runs the job twice,"
                " and where it skips that time, the job stalls for good"
            )
            yield differs("salt-daylight-saving", "when", message, "use 'cron' in place of 'when'")
    if repeating and host.has_long_loop:
        message = (
            "if Salt polls only once in each 'loop_interval', as a master does, it misses"
            " a 'when' time that comes round again"
        )
        yield differs("salt-loop-interval", "when", message, "use 'cron' in place of 'when'")


def _time(key: str, text: object) -> Iterator[Problem]:
    read = parse_time(text) if isinstance(text, str) else None
    meant = read and _meant(text)
    if read and meant and meant != read and not read.tzinfo:
        message = f"Salt reads {quoted(text)} as another time: on {TODAYS[0]:%Y-%m-%d}, as {read}"
        yield differs("salt-time", key, message, PLAIN_TIME)


def _meant(text: object) -> datetime | None:
    """Return the time that `text` means on the first sample day, or None if it means none."""
    try:
        moment = Moment.parse(text)
    except UsageError:
        return None
    today = TODAYS[0].replace(tzinfo=timezone.utc).timestamp()
    instant = moment.next_after(today - 1, timezone.utc) or moment.last_until(today, timezone.utc)
    return None if instant is None else datetime(1970, 1, 1) + timedelta(seconds=instant)


@lru_cache(maxsize=1024)
def _cron(cron: Cron, expression: str) -> tuple[Problem, ...]:
    """Compare with croniter. The cache needs the text too, since two spellings can be equal."""
    if cron.hashed or not cron_runs(expression, 1):
        return ()  # a failure, which failures.py reports
    fields = expression.lower().split()
    ours = sample_runs(cron)
    if cron_runs(expression, len(ours)) == ours and not _old_croniter_differs(fields):
        return ()
    if len(fields) > 4 and "*" not in (fields[2], fields[4]) and "?" not in (fields[2], fields[4]):
        message = "with both day fields restricted in this way, Salt may run it on other days"
        return (differs("salt-cron", "cron", message, "restrict only one of the two day fields"),)
    message = f"Salt's croniter may read cron {quoted(expression)} as other times than cron does"
    return (differs("salt-cron", "cron", message, "list the values, with no range or step"),)


def _old_croniter_differs(fields: list[str]) -> bool:
    """Tell whether croniter 6.2.2, the oldest that Salt accepts, differs from later releases."""
    if len(fields) < 5:
        return False
    day, weekday = fields[2], fields[4]
    if {day, weekday}.isdisjoint({"*", "?"}) and ("w" in day or re.search("[#l]", weekday)):
        # It ignores the weekday beside W, and otherwise the day.
        read = [("*" if i == (4 if "w" in day else 2) else each) for i, each in enumerate(fields)]
        if cron_runs(" ".join(read), 64) != cron_runs(" ".join(fields), 64):
            return True
    for field, last in zip(fields, _CRON_FIELD_ENDS, strict=False):
        for part in field.split(","):
            if "/" in part and part.partition("/")[0] in last:  # a step from the last value
                return True
            if found := _CRON_RANGE.fullmatch(part):
                start, end = (_CRON_NUMBERS.get(each, each).zfill(2) for each in found.group(1, 2))
                if start == end or (start > end and found[3]):
                    return True
    return False


def setting_warnings(key: str, value: Any, settings: Settings, host: Host) -> Iterator[Problem]:
    """Yield how Salt differs on one of the schedule's own settings."""
    if key == "enabled":
        yield from false_text(key, value)
        if host.is_pillar:
            message = "in pillar, a schedule's own 'enabled' makes Salt's next pillar refresh fail"
            yield differs("salt-setting", key, message, "set 'enabled' on each job")
    elif not getattr(settings, key):
        return
    elif key == "skip_function":
        message = "once 'skip_function' has stood in for a job, Salt calls it for every later run"
        yield differs("salt-setting", key, message, "remove it")
    else:
        message = f"Salt copies '{key}' into each job and saves it, so later edits miss them"
        yield remark("salt-setting", key, message, f"set '{key}' on each job")
        if key == "skip_during_range":
            yield from _window(key, value)
        elif isinstance(value, int):
            message = "a number as the schedule's own 'splay' makes Salt's schedule.list fail"
            yield differs("salt-setting", key, message, "set 'splay' on each job")


def _window(key: str, window: object) -> Iterator[Problem]:
    """Yield how Salt differs on a `range` or a `skip_during_range` without failing."""
    if not isinstance(window, dict):
        return
    yield from false_text(key, window.get("invert"))
    if key == "skip_during_range" and window.get("invert"):
        message = "Salt ignores 'invert' in 'skip_during_range'"
        yield differs("salt-ignored-key", key, message, "use 'range'")
    yield from _time(key, window.get("start"))
    yield from _time(key, window.get("end"))
    if backwards := backwards_days(window):
        message = (
            f"Salt reads both ends of '{key}' from today, so on {backwards} of the week's days it"
            " finds them backwards and does not run the job"
        )
        yield differs("salt-window", key, message, "put the weekdays in a 'cron' expression")


def _explicit(valid: ValidJob, key: str, times: list[datetime]) -> Iterator[Problem]:
    if times != sorted(times):
        message = f"Salt loses the entries of '{key}' that are out of order"
        yield differs("salt-explicit", key, message, "sort them, earliest first")
    if key == "skip_explicit":
        message = "Salt also drops every run before the last time in 'skip_explicit'"
        yield differs("salt-explicit", key, message, "use a dated 'skip_during_range'")
    elif isinstance(valid.job.trigger, Once):
        message = "in Salt an earlier 'run_explicit' entry cancels the 'once' run"
        yield differs("salt-explicit", key, message, "list all the times under 'when'")
