"""Guesses what a key that jobs do not have was meant to be."""

import functools
from collections.abc import Mapping
from typing import Any

from minionkit._messages import quoted
from minionkit.jobs._function_names import is_name
from minionkit.jobs._keys import KEY_OF_FIELD, KNOWN, TRIGGER_KEYS, looks_like_job
from minionkit.jobs._problems import Problem, nearest, new_problem
from minionkit.jobs._suggest.times import trigger_patch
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
}
_ANY_TRIGGER = ("every", "interval", "period", "frequency", "schedule", "time", "trigger")
_CRON_FIELDS = frozenset({"minute", "hour", "daymonth", "month", "dayweek"})  # as in cron.present
_WEEKS = ("week", "weeks")
_WINDOW_PARTS = ("start", "end", "invert")
_UNKNOWN = "this is not a known key, so it has no effect on when or how the job runs"


def unknown_key(key: str, spec: Mapping[Any, Any]) -> Problem:
    """Warn that `key` means nothing in a job, and say what might be meant."""
    if key == "skip_function":
        message, hint = "this has no effect inside a job", "move it up, beside the jobs"
        return new_problem("unused-key", key, message, hint, severity="warning")
    hint, patch = _misplaced(key, spec) or _misspelt(key, spec)
    return new_problem("unknown-key", key, _UNKNOWN, hint, patch, "warning")


def means_trigger(key: object) -> bool:
    """Whether `key` is unknown, and looks like an attempt to say when the job runs."""
    if not isinstance(key, str) or key in KNOWN or key.startswith("_"):
        return False
    near, is_typo = _nearest_key(key := key.lower())
    return (is_typo and near in TRIGGER_KEYS) or key in (*_ANY_TRIGGER, *_CRON_FIELDS, *_WEEKS)


_Advice = tuple[str, dict[str, Any] | None]


def _misplaced(key: str, spec: Mapping[Any, Any]) -> _Advice | None:
    """Recognise what belongs at another level, or in another tool's way of writing a job."""
    value = spec[key]
    if key in _WINDOW_PARTS:
        return _unindented(spec)
    if key == "whens":
        return "aliases stand beside `schedule`, or are passed as `whens=`", None
    if key in _CRON_FIELDS and len(_CRON_FIELDS.intersection(spec)) > 1:
        return "write a time of day under `cron` or `when`, and an interval in `minutes`", None
    if looks_like_job(value):
        return "this looks like a job of its own: put it one level under `schedule`", None
    if "." in key and is_name(key) and not looks_like_job(spec):
        return f"write `function: {key}`", {key: None, "function": {key: value}}
    for owner in ("kwargs", "job_kwargs"):
        if owner in spec and spec[owner] is None and not _nearest_key(key.lower())[1]:
            return f"`{owner}` is empty: indent this under it", None
    return None


def _unindented(spec: Mapping[Any, Any]) -> _Advice:
    """Put a stray start, end or invert under the key that it should be indented under."""
    owners = [key for key in ("range", "skip_during_range", "splay") if key in spec]
    owners = [key for key in owners if spec[key] is None] or owners or ["range"]
    owner, strays = owners[0], {key: spec[key] for key in _WINDOW_PARTS if key in spec}
    inside = as_mapping(spec.get(owner) or {})
    is_clear = len(owners) == 1 and inside is not None and strays.keys().isdisjoint(inside)
    patch = dict.fromkeys(strays) | {owner: {**(inside or {}), **strays}}
    return f"indent it under `{owner}`", patch if is_clear else None


def _misspelt(key: str, spec: Mapping[Any, Any]) -> _Advice:
    near, patch = _guess(key.lower(), spec[key], spec)
    if near is None:
        return "put it under kwargs if it is an argument; else only the application reads it", None
    free = patch and all(spec.get(each) is None for each in patch)
    return f"did you mean {quoted(near)}?", {key: None} | patch if patch and free else None


def _guess(
    key: str, value: object, spec: Mapping[Any, Any]
) -> tuple[str | None, dict[str, Any] | None]:
    """Return the key that may be meant, and what to write instead if that is clear."""
    if key in _ANY_TRIGGER and TRIGGER_KEYS.isdisjoint(spec):
        patch = trigger_patch(value)
        return next(iter(patch or ()), "seconds" if number(value) else None), patch
    if key in ("disabled", "disable", "paused") and isinstance(value, bool):
        return "enabled", {"enabled": not value}
    if key in _WEEKS and type(value) is int:
        return "days", {"days": 7 * value}
    near, is_typo = _nearest_key(key)
    return near, {near: value} if near and is_typo else None


@functools.lru_cache(maxsize=256)
def _nearest_key(key: str) -> tuple[str | None, bool]:
    """Return the known key most like `key`, and whether it is close enough to be a typo."""
    if key in _SYNONYMS:
        return _SYNONYMS[key], True
    near = nearest(key, _SUGGESTED)
    return near, bool(near and nearest(key, [near], 0.75))
