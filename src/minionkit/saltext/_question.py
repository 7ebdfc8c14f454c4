"""What a master asks a stock minion about its schedule, and how it reads the answer. No I/O."""

import json
import zlib
from collections.abc import Mapping
from datetime import datetime, timedelta, timezone
from typing import Any

import attrs

from minionkit.formats import salt_problems
from minionkit.jobs import Every, Problem, Schedule, parse_schedule
from minionkit.jobs._internal import FUNCTION_KEYS, SETTINGS
from minionkit.saltext._specs import entries_of

_TIME_FORMAT = "%Y-%m-%dT%H:%M:%S"
# The functions of one compound job, with their arguments. `schedule.list` is the most current, but
# it hides keys and raises on some entries, so the schedule's two sources are read as well.
QUESTION: dict[str, list[Any]] = {
    "schedule.list": ["return_yaml=False", "show_all=True"],
    "config.option": ["schedule"],
    "pillar.raw": ["schedule"],
    "grains.get": ["whens"],
    "config.get": ["whens", "omit_opts=True", "omit_grains=True"],
    "config.merge": ["subproxy"],  # a compound job can call each function only once
    "saltutil.running": [],
    "status.time": [_TIME_FORMAT],
}

# The keys that tell Salt when to run a job, and whether to report. Of the filters it heeds only the
# last that a job has.
_TIMING = (
    *("seconds", "minutes", "hours", "days", "cron", "when", "once", "once_fmt", "splay"),
    *("run_explicit", "enabled", "dry_run", "return_job"),
)
_FILTERS = ("range", "skip_during_range", "skip_explicit", "until", "after")
# Warnings that Salt may run a job later or less often than minionkit would.
_OTHER_TIMES = ("salt-cron", "salt-explicit", "salt-splay", "salt-time", "salt-window")
_NEVER_DUE = {"function": "any.function", "days": 1, "enabled": False}
# Every zone is a whole number of quarter hours from UTC. A clock further from those is wrong.
_ZONE_STEP, _MAX_SKEW = 900, 120


@attrs.frozen
class Answer:
    """A minion's schedule as Salt will run it, without any job's arguments.

    Attributes:
        schedule: For a `JobMonitor`. A job that Salt can never run is only in its problems.
        labels: The `name` and function that each valid job's results carry.
        timings: A checksum for each, which changes with the times at which it runs.
        unpredictable: The jobs that Salt runs at times which minionkit cannot work out.
        first_waits: Seconds by which a restart of the minion can put off a job.
        running: The `name` of each run under way.
        offset: Seconds by which the minion's clock is ahead of UTC, if that is clear.
    """

    schedule: Schedule
    labels: dict[str, list[str]]
    timings: dict[str, int]
    unpredictable: list[str]
    first_waits: dict[str, float]
    running: list[str]
    offset: int | None


def read_answer(returned: Any, now: float) -> Answer | None:
    """Read the return of `QUESTION` that came at this Unix time. None if it holds no schedule."""
    # A minion with `multifunc_ordered` returns a list. A function that failed returns text.
    parts = dict(zip(QUESTION, returned, strict=True)) if isinstance(returned, list) else returned
    if (entries := _entries(parts)) is None:
        return None
    whens = {**entries_of(parts.get("grains.get")), **entries_of(parts.get("config.get"))}
    problems = [_problem(**each) for each in salt_problems(entries, whens=whens)]
    errors = [each for each in problems if each.severity == "error"]
    broken = {*SETTINGS, *(each.job for each in errors)}
    specs = {name: spec for name, spec in entries.items() if name not in broken}

    # Salt sends a sub-proxy's results under the id of its control proxy.
    unheard = {"return_job": False} if parts.get("config.merge") is True else {}
    timings = {name: _timing(spec | unheard, entries) for name, spec in specs.items()}
    jobs = parse_schedule(timings, whens=whens).jobs
    differ = {
        each.job for each in problems if each.severity == "warning" and each.code in _OTHER_TIMES
    }
    unpredictable = [name for name in specs if name in differ or name not in jobs]
    stand_ins = parse_schedule(dict.fromkeys(unpredictable, _NEVER_DUE))
    running, offset = parts.get("saltutil.running"), _offset(parts.get("status.time"), now)
    return Answer(
        schedule=Schedule({**jobs, **stand_ins.jobs}, problems=[*errors, *stand_ins.problems]),
        labels={name: [spec.get("name", name), _function(spec)] for name, spec in specs.items()},
        timings={
            name: zlib.crc32(json.dumps([each, offset], default=str, sort_keys=True).encode())
            for name, each in timings.items()
        },
        unpredictable=unpredictable,
        first_waits={
            name: job.trigger.seconds
            for name, job in jobs.items()
            # Before Salt 3008, an interval has no run at start unless it asks for one.
            if isinstance(job.trigger, Every) and not specs[name].get("run_on_start")
        },
        running=[each.get("schedule") for each in running] if isinstance(running, list) else [],
        offset=offset,
    )


def _problem(*, job: str | None, key: str | None, suggestion: object, **fields: Any) -> Problem:
    """Drop the suggestion, which holds arguments. An entry that is no job is named by its key."""
    return Problem(job=job or key, key=key, **fields)


def _entries(parts: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return what stands in the minion's schedule, by name."""
    listed, own, given = (
        parts.get(each) for each in ("schedule.list", "config.option", "pillar.raw")
    )
    written = {str(name): spec for name, spec in (entries_of(given) | entries_of(own)).items()}
    if not (isinstance(listed, Mapping) and listed):  # it is also empty if it timed out
        return written if isinstance(own, Mapping) and isinstance(given, Mapping) else None
    entries = entries_of(listed)
    for name, spec in entries.items():
        if name == "splay":  # the listing takes this setting for a job, and empties it
            entries[name] = written.get(name)
        elif isinstance(spec, dict) and isinstance(written.get(name), dict):
            entries[name] = {**written[name], **spec}
    return entries


def _function(spec: Mapping[str, Any]) -> str:
    return str(next(spec[key] for key in FUNCTION_KEYS if key in spec))


def _timing(spec: Mapping[str, Any], entries: Mapping[str, Any]) -> dict[str, Any]:
    """Cut a job down to what decides its runs in Salt, with the schedule's settings applied."""
    spec = {**{key: entries.get(key) for key in ("splay", "skip_during_range")}, **spec}
    last_filter = [key for key in _FILTERS if spec.get(key)][-1:]
    timing = {key: spec[key] for key in (*_TIMING, *last_filter) if spec.get(key) is not None}
    paused = {} if entries.get("enabled", True) else {"enabled": False}
    # The start-up run may have been long ago.
    return {"function": "any.function", **timing, **paused, "run_on_start": False}


def _offset(local_time: object, now: float) -> int | None:
    """Measure the minion's zone by its clock, since Salt often cannot tell the zone's name."""
    try:
        local = datetime.strptime(str(local_time), _TIME_FORMAT)
    except ValueError:
        return None
    ahead = local.replace(tzinfo=timezone.utc).timestamp() - now
    offset = round(ahead / _ZONE_STEP) * _ZONE_STEP
    is_clear = abs(ahead - offset) <= _MAX_SKEW and abs(offset) < timedelta(days=1).total_seconds()
    return offset if is_clear else None
