"""Finds where Salt 3008.4 runs a valid job, but not as it is written."""

import math
import re
from collections.abc import Iterator, Mapping
from datetime import timezone
from functools import lru_cache
from itertools import pairwise
from typing import Any

import attrs

from minionkit.formats._lint.failures import RAISES, is_false_text
from minionkit.formats._lint.findings import Host, differs, remark
from minionkit.formats._lint.libraries import SAMPLE_START
from minionkit.jobs import Cron, Every, Job, Once, Problem, Settings, When, with_settings
from minionkit.jobs._internal import FUNCTION_KEYS, KEYS, UNITS

# In the order in which Salt applies them.
_FILTERS = ("range", "skip_during_range", "skip_explicit", "until", "after")
# minionkit's own keys. Each text completes "Salt ignores it, and ...".
_EXTENSIONS = {
    "timezone": "uses the minion's local time",
    "catch_up": "never makes up a run that was missed",
    "timeout": "lets the job run for as long as it likes",
    "max_late": "runs the job however late",
    "retries": "never retries",
    "retry_delay": "never retries",
}
_STATE_KEYS = {"job_args": "args", "job_kwargs": "kwargs"}  # Salt reads these only in a state
_UNLISTED = ("fun", "func", "dry_run", "run_explicit", "skip_explicit")
_DROPPED_BY_STATES = ("dry_run", "run_after_skip_range", "run_explicit", "skip_explicit")
# Salt does not take null as absent for these. failures.py has those on which it then fails.
_NEVER_NULL = (*FUNCTION_KEYS, "maxrunning", "run_on_start", "jid_include")
_KEYWORD = re.compile(r"[^\d\W][\w.-]*=[^=].*")


@attrs.frozen(repr=False)
class ValidJob:
    """A valid job: as it is written, as minionkit reads it, and what surrounds it."""

    spec: dict[Any, Any]
    job: Job
    settings: Settings
    host: Host

    @property
    def filters(self) -> list[str]:
        """The filters that Salt applies to it."""
        return filters_of(self.spec, self.settings)

    @property
    def runs_on_start(self) -> bool:
        """Whether Salt gives it a start-up run."""
        return bool(self.spec.get("run_on_start", isinstance(self.job.trigger, Every)))


def filters_of(spec: dict[Any, Any], settings: Settings) -> list[str]:
    """Return the filters that Salt applies to a job."""
    written = {"skip_during_range": settings.skip_during_range, **spec}
    return [key for key in _FILTERS if written.get(key) is not None]


def job_warnings(valid: ValidJob) -> Iterator[Problem]:
    """Yield where Salt runs a job differently, apart from how it reads times."""
    for rule in (_extensions, _arguments, _spellings, _interval, _filters, _splay, _bookkeeping):
        yield from rule(valid)


def as_built(arguments: dict[Any, Any]) -> dict[Any, Any]:
    """Return the job that `schedule.present` makes of a state's arguments."""
    lost = ("args", "kwargs", "fun", "func", *_DROPPED_BY_STATES)
    return {_STATE_KEYS.get(key, key): arguments[key] for key in arguments if key not in lost}


def as_arguments(spec: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return a job with its keys named as `schedule.present` needs them."""
    names = {"args": "job_args", "kwargs": "job_kwargs", "fun": "function", "func": "function"}
    return {names.get(key, key): value for key, value in spec.items()}


def _arguments(valid: ValidJob) -> Iterator[Problem]:
    """Find keywords among the positional arguments. Only Salt's command line splits them."""
    module = valid.job.function.partition(".")[0]
    # In a shell command, or in the text for a file, NAME=VALUE is usually meant as it stands.
    args = () if module == "file" else valid.job.args[module == "cmd" :]
    if any(
        _KEYWORD.fullmatch(each)
        if isinstance(each, str)
        else module == "state" and isinstance(each, dict)
        for each in args
    ):
        message = (
            "an argument looks like a keyword, but Salt passes it by position"
            " (to state.highstate, any such argument means test=True)"
        )
        hint = "move it to 'kwargs' ('job_kwargs' in a state), as 'NAME: VALUE'"
        yield differs("salt-arguments", "args", message, hint)


def _extensions(valid: ValidJob) -> Iterator[Problem]:
    for key, instead in _EXTENSIONS.items():
        if valid.spec.get(key):
            message = f"'{key}' is minionkit's own: Salt ignores it, and {instead}"
            yield differs("salt-extension", key, message, "remove it from a job that Salt runs")


def lost_from_config(spec: dict[Any, Any], host: Host) -> Iterator[Problem]:
    """Yield the keys that Salt loses from a job under `schedule:`."""
    for key in _STATE_KEYS:
        if spec.get(key):
            message = f"Salt ignores '{key}' outside a state, and calls the function without them"
            yield differs("salt-ignored-key", key, message, f"write '{key.removeprefix('job_')}'")
    for key in () if host.is_pillar else _UNLISTED:  # Salt edits no job of pillar
        if spec.get(key):
            message = f"Salt hides '{key}' from schedule.list, and an offline edit then erases it"
            hint = "write 'function'" if key in FUNCTION_KEYS else "avoid offline=True on this file"
            yield remark("salt-unlisted-key", key, message, hint)


def lost_from_state(spec: dict[Any, Any]) -> Iterator[Problem]:
    """Yield the keys that `schedule.present` loses."""
    for key in ("args", "kwargs"):
        if spec.get(key):
            message = f"schedule.present drops '{key}', so the function is called without them"
            yield differs("salt-ignored-key", key, message, f"write 'job_{key}'")
    for key in _DROPPED_BY_STATES:
        if spec.get(key):
            hint = "define this job in the minion's config or in pillar"
            yield differs("salt-ignored-key", key, f"schedule.present silently drops '{key}'", hint)


def _spellings(valid: ValidJob) -> Iterator[Problem]:
    """Find spellings that have one plain meaning, which Salt misses."""
    spec = valid.spec
    for key in (key for key in spec if key in KEYS and key not in _EXTENSIONS):
        if key in _NEVER_NULL and spec[key] is None:
            message = f"Salt does not take an empty '{key}' as absent"
            yield differs("salt-spelling", key, message, "remove the key")
        elif KEYS[key].kind == "flag":
            yield from false_text(key, spec.get(key))
        elif KEYS[key].kind == "mapping" and isinstance(spec.get(key), list):
            message = f"Salt cannot use '{key}' written as a list"
            yield differs("salt-spelling", key, message, "write a mapping, without dashes")
    if isinstance(spec.get("maxrunning"), str):
        message = f"when runs overlap and 'maxrunning' is text, Salt {RAISES}"
        yield differs("salt-spelling", "maxrunning", message, "remove the quotes")


def false_text(key: str, value: object) -> Iterator[Problem]:
    """Report text that was meant as false. To Salt any text is true."""
    if is_false_text(value):
        message = f"Salt reads the text '{str(value).strip()}' as true"
        yield differs("salt-spelling", key, message, "write false, without quotes")


def _interval(valid: ValidJob) -> Iterator[Problem]:
    for key in UNITS:
        value = valid.spec.get(key)
        if value is not None and not isinstance(valid.job.trigger, Every):
            message = f"Salt lets '{key}' win over the job's other trigger, even when it is 0"
            yield differs("salt-spelling", key, message, "remove the key")
        elif isinstance(value, float) and not value.is_integer():
            message = f"Salt cuts {value:g} {key} down to {int(value)}"
            if not any(float(valid.spec.get(unit) or 0) >= 1 for unit in UNITS):
                message += ", and so runs the job on every poll"
            yield differs("salt-fraction", key, message, "write whole numbers, in a smaller unit")


def _filters(valid: ValidJob) -> Iterator[Problem]:
    spec, filters = valid.spec, valid.filters
    for key in filters[:-1]:
        message = f"Salt heeds only a job's last filter, so '{filters[-1]}' cancels '{key}'"
        if (key, filters[-1]) == ("until", "after"):
            message += " and the job never stops"
        yield differs("salt-last-filter-wins", key, message, "keep one filter for each job")
    if filters and valid.runs_on_start:
        message = f"Salt runs the job each time the minion starts, whatever '{filters[0]}' says"
        key = "run_on_start" if "run_on_start" in spec else filters[0]
        yield differs("salt-start-run", key, message, "add 'run_on_start: false'")
    if valid.runs_on_start and isinstance(valid.job.trigger, When):
        message = "if the 'when' time has passed, Salt holds the start-up run until one is ahead"
        yield differs("salt-start-run", "run_on_start", message, "use 'cron' in place of 'when'")
    if "func" in spec and spec.get("function", spec["func"]) != spec["func"] and filters:
        message = "in a job with a filter, Salt calls 'func' in place of 'function'"
        yield differs("salt-spelling", "func", message, "remove 'func'")
    if spec.get("run_after_skip_range") and "skip_during_range" in filters:
        message = "Salt makes the extra run even if none was skipped, and the job grows without end"
        yield differs("salt-extra-run", "run_after_skip_range", message, "remove it")
    is_once = isinstance(valid.job.trigger, Once)
    if is_once and valid.host.has_long_loop and not valid.host.is_master:
        message = "with 'loop_interval' above 1, Salt runs a 'once' job once for each second of it"
        yield differs("salt-extra-run", "once", message, "use 'when' in place of 'once'")


def _splay(valid: ValidJob) -> Iterator[Problem]:
    job, written = valid.job, valid.spec.get("splay")
    if "splay" in valid.spec and written is None:
        if valid.settings.splay and valid.settings.splay.end:
            message = "Salt takes an empty 'splay' as none, and does not use the schedule's"
            yield differs("salt-splay", "splay", message, "remove the key, or write 0")
        return
    splay = with_settings(job, valid.settings).splay
    if not (splay and splay.end):
        return
    if isinstance(job.trigger, Every):
        message = f"Salt adds the splay to each period, so runs drift by up to {splay.end:g} s each"
        yield remark("salt-splay", "splay", message, "use 'cron' if the rhythm matters")
    elif isinstance(job.trigger, Once):
        message = "Salt ignores splay on a 'once' job"
        yield differs("salt-splay", "splay", message, "use 'when' in place of 'once'")
    elif isinstance(job.trigger, When) and valid.runs_on_start:
        message = "after a start-up run, Salt adds the splay of a 'when' job twice"
        yield differs("salt-splay", "splay", message, "use 'cron' in place of 'when'")
    elif isinstance(job.trigger, Cron) and splay.end >= _shortest_gap(job.trigger):
        message = "the splay can outlast the time between runs, and Salt loses those that it covers"
        yield differs("salt-splay", "splay", message, "shorten the splay")
    if {"range", "skip_during_range"} & set(valid.filters):
        effect = "stalls the job" if isinstance(job.trigger, When) else "runs it when allowed again"
        message = f"if a window blocks a splayed run, Salt {effect}"
        yield differs("salt-splay", "splay", message, "use a window or a splay, not both")


def _shortest_gap(cron: Cron) -> float:
    return min((b - a for a, b in pairwise(sample_runs(cron))), default=math.inf)


def _bookkeeping(valid: ValidJob) -> Iterator[Problem]:
    spec = valid.spec
    if spec.get("jid_include") == 0:
        message = "with 'jid_include: false' Salt does not enforce maxrunning, so runs can pile up"
        yield differs("salt-hidden-effect", "jid_include", message, "remove it if overlap matters")
    if spec.get("run") is False:
        message = "with a saved 'run: false', Salt's schedule.run_job silently does nothing"
        yield remark("salt-hidden-effect", "run", message, "remove the key")


@lru_cache(maxsize=1024)
def sample_runs(cron: Cron) -> tuple[float, ...]:
    """Return enough of an expression's runs, in UTC, to show its pattern."""
    runs = [SAMPLE_START]
    while len(runs) <= 64 and (run := cron.next_after(runs[-1], timezone.utc)) is not None:
        runs.append(run)
    return tuple(runs[1:])
