"""What Salt 3008.4 does with a job, a state's arguments or a setting. times.py judges the times.

A rule yields an error if Salt never runs the job or raises an exception, a warning if it runs the
job otherwise than was meant, and a note for a harmless habit. It gives only the key of its problem.

The rules look at the data as Salt loads it, so they also tell whether Salt fails on a job that we
refuse. tests/formats/test_against_salt.py compares them with Salt itself.
"""

import re
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any

from minionkit._messages import quoted
from minionkit.formats._lint import times
from minionkit.formats._lint.findings import NEVER, RAISES, Host
from minionkit.jobs import Cron, Every, Job, Once, Problem, When
from minionkit.jobs._internal import (
    FUNCTION_KEYS,
    KEYS,
    SALT_TIME_FORMAT,
    UNITS,
    check_call,
    error,
    problem,
    warning,
)

_Spec = dict[Any, Any]

# Each of these two is in the order in which Salt looks at its keys.
_CALENDAR_KEYS = ("once", "when", "cron")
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
_NEVER_NULL = (*FUNCTION_KEYS, "maxrunning", "run_on_start", "jid_include")
_BLANK: tuple[Any, ...] = (None, "", [], {})
_KEYWORD = re.compile(r"[^\d\W][\w.-]*=[^=].*")


def _note(code: str, key: str, message: str, hint: str) -> Problem:
    return problem("note", code, message, hint, key=key)


def check_job(name: Any, spec: Any, job: Job | None, host: Host) -> Iterator[Problem]:
    """Check an entry under `schedule:`. `job` is our reading of it, or None if we refuse it."""
    if not isinstance(spec, dict):
        message = f"on an entry that is not a mapping, Salt {RAISES}"
        yield error("salt-spelling", None, message, "remove it")
        return
    if not isinstance(spec.get("name", name), str):
        key, message = "name" if "name" in spec else None, f"on this job's name, Salt {RAISES}"
        yield error("salt-spelling", key, message, "write the name as text, in quotes")
    yield from _call(spec, host)
    yield from _trigger(spec, host)
    for key in spec:
        yield from _value(key, spec)
        if key in _UNLISTED and spec[key] and not host.is_pillar:  # Salt edits no job of pillar
            message = f"Salt hides '{key}' from schedule.list, and an offline edit then erases it"
            hint = "write 'function'" if key in FUNCTION_KEYS else "avoid offline=True on this file"
            yield _note("salt-unlisted-key", key, message, hint)
    if job:
        yield from (*_keywords(job), *_filters(spec, job, host), *_splayed(spec, job, host))


def check_state(spec: _Spec, job: Job | None, host: Host) -> Iterator[Problem]:
    """Check the arguments of `schedule.present`, and the job that it makes of them."""
    yield from (refusals := [*_refusals(spec, host)])
    for key in filter(spec.get, ("args", "kwargs")):
        message = f"schedule.present drops '{key}', so the function is called without them"
        yield warning("salt-ignored-key", key, message, f"write 'job_{key}'")
    for key in filter(spec.get, _DROPPED_BY_STATES):
        hint = "define this job in the minion's config or in pillar"
        yield warning("salt-ignored-key", key, f"schedule.present silently drops '{key}'", hint)
    lost = ("args", "kwargs", "fun", "func", *_DROPPED_BY_STATES)
    built = {_STATE_KEYS.get(key, key): spec[key] for key in spec if key not in lost}
    yield from (p for p in check_job("", built, job, host) if p.severity != "error" or not refusals)


def as_arguments(spec: Mapping[Any, Any]) -> _Spec:
    """Return a job with its keys named as `schedule.present` needs them."""
    names = {"args": "job_args", "kwargs": "job_kwargs", "fun": "function", "func": "function"}
    return {names.get(key, key): value for key, value in spec.items()}


def _refusals(spec: _Spec, host: Host) -> Iterator[Problem]:
    """Yield each reason why `schedule.present` refuses these arguments."""
    if "function" not in spec:
        message = "schedule.present fails without the key 'function'"
        yield error("salt-ignored-key", _function_key(spec), message, "write 'function'")
    for key, kind, word in (("job_args", list, "list"), ("job_kwargs", dict, "mapping")):
        if key in spec and not isinstance(spec[key], kind):
            message = f"schedule.present refuses '{key}' unless it is a {word}"
            yield error("salt-spelling", key, message, f"write a {word}, or remove the key")
    if spec.get("splay") == {}:
        yield error("salt-spelling", "splay", "schedule.present fails on this splay", "remove it")
    for key in ("when", "cron"):
        if key in spec and not UNITS.keys().isdisjoint(spec):
            message = f"schedule.present refuses '{key}' beside an interval, even if one is empty"
            yield error("salt-spelling", key, message, "keep one of the two")
    for entry in _listed(spec.get("when")):
        if isinstance(entry, str) and entry in host.whens and not times.parse_time(entry):
            message = f"schedule.present refuses the alias {quoted(entry)}"
            yield error("salt-time", "when", message, "write the time itself")


def check_setting(key: str, value: Any, host: Host) -> Iterator[Problem]:
    """Check one of the schedule's own settings."""
    if key == "enabled" and value in _BLANK:
        message = "Salt takes an empty 'enabled' as false, and runs no job"
        yield error("salt-setting", key, message, "remove the key")
        return
    yield from _value(key, {key: value})
    hint = f"set '{key}' on each job"
    if key == "enabled" and host.is_pillar:
        message = "in pillar, a schedule's own 'enabled' makes Salt's next pillar refresh fail"
        yield warning("salt-setting", key, message, hint)
    elif key == "skip_function" and host.settings.skip_function:
        message = "once 'skip_function' has stood in for a job, Salt calls it for every later run"
        yield warning("salt-setting", key, message, "remove it")
    elif key != "enabled" and getattr(host.settings, key):
        message = f"Salt copies '{key}' into each job and saves it, so later edits miss them"
        yield _note("salt-setting", key, message, hint)
        if isinstance(value, int):
            message = "a number as the schedule's own 'splay' makes Salt's schedule.list fail"
            yield warning("salt-setting", key, message, hint)


def _function_key(spec: _Spec) -> str:
    return next((key for key in FUNCTION_KEYS if key in spec), "function")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _call(spec: _Spec, host: Host) -> Iterator[Problem]:
    name, functions = spec.get(key := _function_key(spec)), host.functions
    exists = isinstance(name, str) and (
        re.fullmatch(r"[\w-]+\.\w+", name) if functions is None else name in functions
    )
    if not exists:
        message = "Salt has no function of this name, so every run fails"
        yield error("salt-function", key, message, "write a name such as test.ping")
    args, kwargs = spec.get("args", []), spec.get("kwargs", {})
    # Salt spreads text into its characters and a mapping into its keys, so the call is never made.
    if not isinstance(args, list | tuple) and args not in ("", {}):
        message = "every run fails in Salt unless 'args' is a list"
        yield error("salt-spelling", "args", message, "write a list, or remove the key")
    elif not (isinstance(kwargs, dict) and all(isinstance(key, str) for key in kwargs)):
        message = "every run fails in Salt unless 'kwargs' maps names to values"
        yield error("salt-spelling", "kwargs", message, "write it without dashes, or remove it")
    elif exists and functions and (bad := check_call(str(name), functions, args, kwargs)):
        message = f"every run fails, because as Salt passes them, {bad.message}"
        yield error("bad-arguments", key, message, bad.hint)


def _trigger(spec: _Spec, host: Host) -> Iterator[Problem]:
    """Check the one trigger that Salt picks."""
    keys = [key for key in _CALENDAR_KEYS if key in spec]
    no_trigger = f"without an interval, 'cron', 'when' or 'once', Salt {NEVER}"
    if len(keys) > 1:
        key = next((key for key in keys if spec[key] is None), keys[0])
        message = f"with both '{keys[0]}' and '{keys[1]}', even if one is empty, Salt {NEVER}"
        yield error("salt-spelling", key, message, "keep one of the two")
    elif units := [key for key in UNITS if key in spec]:
        yield from (each for key in units for each in _unit(key, spec[key], len(units) == 1))
    elif "once" in spec:
        yield from times.check_once(spec["once"], spec.get("once_fmt", SALT_TIME_FORMAT), host)
    elif "cron" in spec:
        yield from times.check_cron(spec["cron"])
    elif "when" in spec:
        for entry in _listed(spec["when"]) or [""]:
            yield from times.check_when(entry, host)
    elif "run_explicit" in spec:
        yield error("salt-explicit", "run_explicit", no_trigger, "list the times under 'when'")
    elif "run_on_start" in spec:
        hint = "add a long interval, such as 'days: 3650'"
        yield error("salt-extension", "run_on_start", no_trigger, hint)
    else:
        yield error("salt-extension", None, no_trigger, "add one")


def _unit(key: str, value: Any, is_alone: bool) -> Iterator[Problem]:
    try:
        times.TODAYS[0] + timedelta(**{key: int(value)})
    except (TypeError, ValueError, OverflowError):
        code = "salt-fraction" if isinstance(value, str) else "salt-spelling"
        hint = "write a whole number without quotes, or remove the key"
        yield error(code, key, f"Salt cannot read '{key}' as a number, and {RAISES}", hint)
        return
    if isinstance(value, float) and not value.is_integer():
        effect = ", and so runs the job on every poll" if is_alone and value < 1 else ""
        message = f"Salt cuts {value:g} {key} down to {int(value)}{effect}"
        yield warning("salt-fraction", key, message, "write whole numbers, in a smaller unit")


def _value(key: Any, spec: _Spec) -> Iterator[Problem]:
    """Check a key that Salt uses whatever the job's trigger is."""
    value, kind = spec[key], KEYS[key].kind if key in KEYS else None
    match key:
        case "enabled" if value in _BLANK:
            message = f"Salt takes an empty 'enabled' as false, and {NEVER}"
            yield error("salt-spelling", key, message, "remove the key")
        case "dry_run" if _is_false_text(value):
            message = f"Salt reads any text as true, and so {NEVER}"
            yield error("salt-spelling", key, message, "write false, without quotes")
        case "splay" if value and not _is_whole_splay(value):
            hint = "write a whole number without quotes, or '{start: 5, end: 10}'"
            yield error("salt-spelling", key, f"on a splay written this way, Salt {RAISES}", hint)
        case "range" | "skip_during_range" if value or key == "range":
            yield from times.check_window(key, value)
            yield from _flag(key, value.get("invert")) if isinstance(value, dict) else ()
        case "after" | "until":
            yield from times.check_time(key, value, RAISES)
        case "run_explicit" | "skip_explicit":
            yield from times.check_explicit(key, value, spec)
        case "job_args" | "job_kwargs" if value:
            message = f"Salt ignores '{key}' outside a state, and calls the function without them"
            yield warning("salt-ignored-key", key, message, f"write '{_STATE_KEYS[key]}'")
        case _ if key in _NEVER_NULL and value is None:
            message = f"Salt does not take an empty '{key}' as absent"
            yield warning("salt-spelling", key, message, "remove the key")
        case "maxrunning" if isinstance(value, str):
            message = f"when runs overlap and 'maxrunning' is text, Salt {RAISES}"
            yield warning("salt-spelling", key, message, "remove the quotes")
        case "jid_include" if value == 0:
            message = "with 'jid_include: false' Salt ignores maxrunning, so runs can pile up"
            yield warning("salt-hidden-effect", key, message, "remove it if overlap matters")
        case "run" if value is False:
            message = "with a saved 'run: false', Salt's schedule.run_job silently does nothing"
            yield _note("salt-hidden-effect", key, message, "remove the key")
        case _ if key in _EXTENSIONS and value:
            message = f"'{key}' is minionkit's own: Salt ignores it, and {_EXTENSIONS[key]}"
            yield warning("salt-extension", key, message, "remove it from a job that Salt runs")
        case _ if kind == "flag":
            yield from _flag(key, value)
        case _ if kind == "mapping" and isinstance(value, list):
            message = f"Salt cannot use '{key}' written as a list"
            yield warning("salt-spelling", key, message, "write a mapping, without dashes")


def _is_false_text(value: object) -> bool:
    return isinstance(value, str) and value.strip().lower() in ("false", "no", "off", "n", "0")


def _flag(key: str, value: Any) -> Iterator[Problem]:
    if _is_false_text(value):
        message = f"Salt reads the text '{value.strip()}' as true"
        yield warning("salt-spelling", key, message, "write false, without quotes")


def _is_whole_splay(value: Any) -> bool:
    start, end = (value.get("start"), value.get("end")) if isinstance(value, dict) else (1, value)
    return isinstance(start, int) and isinstance(end, int) and start <= end


def _keywords(job: Job) -> Iterator[Problem]:
    """Find keywords among the positional arguments. Only Salt's command line splits them."""
    module = job.function.partition(".")[0]
    # In a shell command, or in the text for a file, NAME=VALUE is usually meant as it stands.
    args = () if module == "file" else job.args[module == "cmd" :]
    has_mapping = module == "state" and any(isinstance(each, dict) for each in args)
    if has_mapping or any(isinstance(each, str) and _KEYWORD.fullmatch(each) for each in args):
        message = (
            "an argument looks like a keyword, but Salt passes it by position"
            " (to state.highstate, any such argument means test=True)"
        )
        hint = "move it to 'kwargs' ('job_kwargs' in a state), as 'NAME: VALUE'"
        yield warning("salt-arguments", "args", message, hint)


def filters_of(spec: _Spec, host: Host) -> list[str]:
    """Return the filters that Salt applies to a job."""
    written = {"skip_during_range": host.settings.skip_during_range, **spec}
    return [key for key in _FILTERS if written.get(key) is not None]


def _filters(spec: _Spec, job: Job, host: Host) -> Iterator[Problem]:
    filters = filters_of(spec, host)
    runs_on_start = spec.get("run_on_start", isinstance(job.trigger, Every))
    for key in filters[:-1]:
        message = f"Salt heeds only a job's last filter, so '{filters[-1]}' cancels '{key}'"
        if (key, filters[-1]) == ("until", "after"):
            message += " and the job never stops"
        yield warning("salt-last-filter-wins", key, message, "keep one filter for each job")
    if runs_on_start and filters:
        message = f"Salt runs the job each time the minion starts, whatever '{filters[0]}' says"
        key = "run_on_start" if "run_on_start" in spec else filters[0]
        yield warning("salt-start-run", key, message, "add 'run_on_start: false'")
    if runs_on_start and isinstance(job.trigger, When):
        message = "if the 'when' time has passed, Salt holds the start-up run until one is ahead"
        yield warning("salt-start-run", "run_on_start", message, times.USE_CRON)
    if spec.get("run_after_skip_range") and "skip_during_range" in filters:
        message = "Salt makes the extra run even if none was skipped, and the job grows without end"
        yield warning("salt-extra-run", "run_after_skip_range", message, "remove it")


def _splayed(spec: _Spec, job: Job, host: Host) -> Iterator[Problem]:
    splay, trigger = job.splay or host.settings.splay, job.trigger
    if not (splay and splay.end):
        return
    if spec.get("splay", 0) is None:
        message = "Salt takes an empty 'splay' as none, and does not use the schedule's"
        yield warning("salt-splay", "splay", message, "remove the key, or write 0")
        return
    if isinstance(trigger, Every):
        message = f"Salt adds the splay to each period, so runs drift by up to {splay.end:g} s each"
        yield _note("salt-splay", "splay", message, "use 'cron' if the rhythm matters")
    elif isinstance(trigger, Once):
        message = "Salt ignores splay on a 'once' job"
        yield warning("salt-splay", "splay", message, "use 'when' in place of 'once'")
    elif isinstance(trigger, When) and spec.get("run_on_start"):
        message = "after a start-up run, Salt adds the splay of a 'when' job twice"
        yield warning("salt-splay", "splay", message, times.USE_CRON)
    elif isinstance(trigger, Cron) and splay.end >= times.shortest_gap(trigger):
        message = "the splay can outlast the time between runs, and Salt loses those that it covers"
        yield warning("salt-splay", "splay", message, "shorten the splay")
    if {"range", "skip_during_range"} & set(filters_of(spec, host)):
        effect = "stalls the job" if isinstance(trigger, When) else "runs it when allowed again"
        message = f"if a window blocks a splayed run, Salt {effect}"
        yield warning("salt-splay", "splay", message, "use a window or a splay, not both")
