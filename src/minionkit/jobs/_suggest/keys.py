"""Guesses what a key that jobs do not have was meant to be.

Each guess is tried on the job before it is offered, so that following a hint cannot break the job.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from minionkit._messages import quoted
from minionkit.jobs._function_names import is_name
from minionkit.jobs._keys import KEY_OF_FIELD, KEYS, KNOWN, TRIGGER_KEYS, looks_like_job
from minionkit.jobs._problems import Problem, nearest, problem
from minionkit.jobs._suggest.times import trigger_patch
from minionkit.jobs._times.triggers import UNITS
from minionkit.jobs._validate.values import as_mapping, number

_SUGGESTED = (*KEY_OF_FIELD.values(), *TRIGGER_KEYS, "job_args", "job_kwargs")
# What other schedulers call our keys, which spelling alone would not find.
_SYNONYMS = {
    "arguments": "args",
    "params": "args",
    "task": "function",
    "tz": "timezone",
    "at": "when",
    "secs": "seconds",
    "mins": "minutes",
    "start_date": "after",
    "end_date": "until",
    "jitter": "splay",
    "max_instances": "maxrunning",
    "retry": "retries",
    "misfire_grace_time": "max_late",
}
_ANY_TRIGGER = ("every", "interval", "period", "frequency", "schedule", "time", "trigger")
_CRON_FIELDS = frozenset({"minute", "hour", "daymonth", "month", "dayweek"})  # as in cron.present
_CALENDARS = ("cron", "when", "once")
_WEEKS = ("week", "weeks")
_WINDOW_PARTS = ("start", "end", "invert")
_SPLAY_ENDS = {"min_splay": "start", "splay_min": "start", "max_splay": "end", "splay_max": "end"}
_UNKNOWN = "this is not a known key, so it has no effect on when or how the job runs"
_NO_GUESS = "only the application can read it; if that does not, remove it"

Patch = dict[str, Any]
_Advice = tuple[str, Patch | None]
# Returns the first fault that a patch would add to the job, or None if it adds none.
Trial = Callable[[Patch], Problem | None]


def unknown_key(key: str, spec: Mapping[Any, Any], trial: Trial | None) -> Problem:
    """Warn that `key` means nothing in a job. Given a `trial`, say what might be meant."""
    if key == "skip_function":
        message, hint = "this has no effect inside a job", "move it up, beside the jobs"
        return problem("warning", "unused-key", message, hint, key=key)
    hint, patch = next(_advice(key, spec, trial), (_NO_GUESS, None)) if trial else (_NO_GUESS, None)
    return problem("warning", "unknown-key", _UNKNOWN, hint, key=key, patch=patch)


def means_trigger(key: object) -> bool:
    """Whether `key` is unknown, and looks like an attempt to say when the job runs."""
    if not isinstance(key, str) or key in KNOWN or key.startswith("_"):
        return False
    near, is_typo = _nearest_key(key := key.lower())
    return (is_typo and near in TRIGGER_KEYS) or key in (*_ANY_TRIGGER, *_CRON_FIELDS, *_WEEKS)


def _advice(key: str, spec: Mapping[Any, Any], trial: Trial) -> Iterator[_Advice]:
    """Yield the advice that fits, best first."""
    value = spec[key]
    if key in _WINDOW_PARTS:
        yield from _unindented(key, spec, trial)
    if key in _SPLAY_ENDS:
        ends = {"start": 0, "end": spec.get("splay")}
        ends |= {end: spec[each] for each, end in _SPLAY_ENDS.items() if each in spec}
        patch = {each: None for each in _SPLAY_ENDS if each in spec} | {"splay": ends}
        hint = "write the shortest and longest delay as `splay: {start: 10, end: 15}`"
        yield hint, None if trial(patch) else patch
    if key == "whens":
        yield "aliases stand beside `schedule`, or are passed as `whens=`", None
    if key in _CRON_FIELDS and len(_CRON_FIELDS.intersection(spec)) > 1:
        yield "write one trigger: a time of day under `cron` or `when`, or an interval", None
    if looks_like_job(value):
        yield "this looks like a job of its own: put it one level under `schedule`", None
    if "." in key and is_name(key) and not looks_like_job(spec):
        yield f"write `function: {key}`", {key: None, "function": {key: value}}
    owner = "job_kwargs" if "job_kwargs" in spec else "kwargs"
    if owner in spec and spec[owner] is None and not _nearest_key(key.lower())[1]:
        yield f"`{owner}` is empty: indent this under it", None
    yield from _misspelt(key, spec, trial)
    if not trial({owner: {**(as_mapping(spec.get(owner)) or {}), key: value}}):
        hint = "put it under kwargs or args if it is an argument; else it is the application's"
        yield hint, None


def _unindented(key: str, spec: Mapping[Any, Any], trial: Trial) -> Iterator[_Advice]:
    """Put a misplaced start, end or invert under the key that it should be indented under."""
    owners = [each for each in ("range", "skip_during_range", "splay") if each in spec]
    owners = [each for each in owners if spec[each] is None] or owners or ["range"]
    misplaced, fitting = {each: spec[each] for each in _WINDOW_PARTS if each in spec}, {}
    for owner in owners:
        inside = as_mapping(spec.get(owner) or {})
        if inside is not None and misplaced.keys().isdisjoint(inside):
            patch = dict.fromkeys(misplaced) | {owner: {**inside, **misplaced}}
            if not trial(patch):
                fitting[f"`{owner}`"] = patch
    if fitting:
        first, *others = fitting.values()
        yield f"indent it under {' or '.join(fitting)}", None if others else first
    bound = {"start": "after", "end": "until"}.get(key)
    if bound and spec.get(bound) is None and not trial({bound: spec[key]}):
        yield f"did you mean {quoted(bound)}?", None


def _misspelt(key: str, spec: Mapping[Any, Any], trial: Trial) -> Iterator[_Advice]:
    near, value, is_clear = _guess(key.lower(), spec[key], spec)
    if near is None:
        return
    patch = {key: None, near: value} if is_clear else None
    names = (KEYS[near].names if near in KEYS else ()) or (near,)
    if near in _CALENDARS or near in UNITS:  # a job has one trigger
        names += (*_CALENDARS, *UNITS) if near in _CALENDARS else _CALENDARS
    taken = any(spec.get(name) is not None for name in names)
    fault = None if taken else trial({near: value})
    if not taken and not fault:
        yield f"did you mean {quoted(near)}?", patch
    elif is_clear and fault and fault.key == near:
        yield f"to use it as {quoted(near)}, its value must change too: {fault.hint}", patch
    elif is_clear and taken:
        yield "the job says this under another key already: change that one, and remove this", None


def _guess(key: str, value: object, spec: Mapping[Any, Any]) -> tuple[str | None, object, bool]:
    """Return the key that may be meant, its value, and whether that is clear enough to offer."""
    if key in _ANY_TRIGGER and TRIGGER_KEYS.isdisjoint(spec):
        if patch := trigger_patch(value):
            return *patch.popitem(), True
        return "seconds" if number(value) else None, value, False
    if key in ("disabled", "disable", "paused") and isinstance(value, bool):
        return "enabled", not value, True
    if key in _WEEKS and type(value) is int:
        return "days", 7 * value, True
    near, is_typo = _nearest_key(key)
    return near, value, is_typo


@functools.lru_cache(maxsize=256)
def _nearest_key(key: str) -> tuple[str | None, bool]:
    """Return the known key most like `key`, and whether it is close enough to be a typo."""
    if key in _SYNONYMS:
        return _SYNONYMS[key], True
    near = nearest(key, _SUGGESTED)
    return near, bool(near and nearest(key, [near], 0.75))
