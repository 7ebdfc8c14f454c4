"""What a master asks a stock minion about its schedule, and how it reads the answer. No I/O."""

import json
import zlib
from collections.abc import Mapping
from datetime import datetime, timezone
from typing import Any

import attrs

from minionkit.formats import salt_problems
from minionkit.formats._internal import DATA_KEYS
from minionkit.jobs import Every, Job, Problem, Schedule, parse_schedule
from minionkit.jobs._internal import FUNCTION_KEYS, KNOWN, SETTINGS
from minionkit.saltext._specs import entries_of

_TIME_FORMAT = "%Y-%m-%dT%H:%M:%S"
# The keys whose values a minion may send. Any other, even a misspelt one, may hold a secret.
_SHOWN = sorted({*KNOWN, *SETTINGS, "start", "end", "invert"}.difference(DATA_KEYS))
# Jinja that a minion renders, so that no argument crosses the event bus. `show` writes a schedule
# as JSON, and keeps only the kind of a hidden value, which is enough to judge a job.
_MACROS = (
    f"{{% set shown, function_keys = {_SHOWN}, {FUNCTION_KEYS} %}}"
    """
{% macro hide(value) %}
  {% if not value %} {{ value | tojson }}
  {% elif value is mapping %} {}
  {% elif value is sequence and value is not string %} []
  {% else %} "not shown" {% endif %}
{% endmacro %}
{% macro show(value, is_schedule=False) %}
  {% if value is not mapping %} {{ hide(value) if is_schedule else value | tojson }}
  {% else %} { {% for key, item in value.items() %}
    {% set is_job = is_schedule and item is mapping %}
    {% set word = item | replace(".", "_") | replace("-", "_") %}
    {% set is_command = key in function_keys and not word.isidentifier() %}
    {{ "" if loop.first else "," }} {{ key | string | tojson }}:
    {{ show(item) if is_job or (key in shown and not is_command) else hide(item) }}
  {% endfor %} } {% endif %}
{% endmacro %}
"""
).replace("\n", "")
_LISTING = "{{ show(salt['schedule.list'](return_yaml=False, show_all=True), True) }}"
_SOURCES = """{
  "own": {{ show(salt["config.option"]("schedule"), True) }},
  "given": {{ show(salt["pillar.raw"]("schedule"), True) }},
  "running": {{ salt["saltutil.running"]() | selectattr("schedule", "defined")
                | map(attribute="schedule") | list | tojson }}
}"""
# The functions of one compound job, with their keyword arguments. `schedule.list` is the most
# current, but it hides keys and raises on some entries, so the schedule's sources are read as well.
# Two functions render the templates, since a compound job can call each only once.
QUESTION: dict[str, dict[str, Any]] = {
    "slsutil.renderer": {"string": _MACROS + _LISTING, "default_renderer": "jinja", "saltenv": ""},
    "file.apply_template_on_contents": {
        "contents": _MACROS + _SOURCES,
        "template": "jinja",
        **dict.fromkeys(("context", "defaults", "saltenv")),
    },
    "grains.get": {"key": "whens"},
    "pillar.raw": {"key": "whens"},
    "config.option": {"value": "subproxy"},
    "status.time": {"format": _TIME_FORMAT},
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
_DAY = 86_400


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
    sources = _rendered(parts.get("file.apply_template_on_contents"))
    listed = _rendered(parts.get("slsutil.renderer"))
    if (entries := _entries(listed, sources.get("own"), sources.get("given"))) is None:
        return None
    whens = {**entries_of(parts.get("grains.get")), **entries_of(parts.get("pillar.raw"))}
    problems = [_problem(**each) for each in salt_problems(entries, whens=whens)]
    errors = [each for each in problems if each.severity == "error"]
    broken = {*SETTINGS, *(each.job for each in errors)}
    specs = {name: spec for name, spec in entries.items() if name not in broken}

    # Salt sends a sub-proxy's results under the id of its control proxy.
    unheard = {"return_job": False} if parts.get("config.option") is True else {}
    timings = {name: _timing(spec | unheard, entries) for name, spec in specs.items()}
    jobs = parse_schedule(timings, whens=whens).jobs
    differ = {each.job for each in problems if _changes_times(each, jobs.get(each.job or ""), now)}
    unpredictable = [name for name in specs if name in differ or name not in jobs]
    stand_ins = parse_schedule(dict.fromkeys(unpredictable, _NEVER_DUE))
    offset = _offset(parts.get("status.time"), now)
    return Answer(
        schedule=Schedule({**jobs, **stand_ins.jobs}, problems=[*errors, *stand_ins.problems]),
        labels={name: [spec.get("name", name), _function(spec)] for name, spec in specs.items()},
        timings={
            name: zlib.crc32(json.dumps([each, offset], sort_keys=True).encode())
            for name, each in timings.items()
        },
        unpredictable=unpredictable,
        first_waits={
            name: job.trigger.seconds
            for name, job in jobs.items()
            # Before Salt 3008, an interval has no run at start unless it asks for one.
            if isinstance(job.trigger, Every) and not specs[name].get("run_on_start")
        },
        running=sources.get("running", []),
        offset=offset,
    )


def _problem(*, job: str | None, key: str | None, suggestion: object, **fields: Any) -> Problem:
    """Drop the suggestion, which holds arguments. An entry that is no job is named by its key."""
    return Problem(job=job or key, key=key, **fields)


def _rendered(text: object) -> dict[str, Any]:
    """Return what a template gave, or nothing if the minion sent an error in its place."""
    try:
        data = json.loads(str(text))
    except ValueError:
        return {}
    return data if isinstance(data, dict) else {}


def _entries(listed: dict[str, Any], own: object, given: object) -> dict[str, Any] | None:
    """Return what stands in the minion's schedule, by name."""
    written = entries_of(given) | entries_of(own)
    if not listed:  # it is also empty if it timed out
        return written if isinstance(own, Mapping) and isinstance(given, Mapping) else None
    entries = entries_of(listed)
    for name, spec in entries.items():
        if name == "splay":  # the listing takes this setting for a job, and empties it
            entries[name] = written.get(name)
        elif isinstance(spec, dict) and isinstance(written.get(name), dict):
            entries[name] = {**written[name], **spec}
    return entries


def _changes_times(problem: Problem, job: Job | None, now: float) -> bool:
    """Whether a problem says that Salt may run the job later than minionkit would."""
    if job and problem.key == "skip_explicit":
        # `schedule.skip_job` leaves the key for good. It is spent once it is past in every zone.
        return any(moment.next_after(now - _DAY, timezone.utc) for moment in job.skip_explicit)
    return problem.severity == "warning" and problem.code in _OTHER_TIMES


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
    is_clear = abs(ahead - offset) <= _MAX_SKEW and abs(offset) < _DAY
    return offset if is_clear else None
