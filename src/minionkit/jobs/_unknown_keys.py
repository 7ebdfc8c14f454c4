"""Guessing what a key that jobs do not have was meant to be."""

import functools
from collections.abc import Mapping
from typing import Any

from minionkit._checks import quoted
from minionkit.jobs._keys import KEY_OF_FIELD, TRIGGER_KEYS
from minionkit.jobs._problems import Finding, nearest
from minionkit.jobs._read_trigger import trigger_patch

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


def unknown_key(key: str, spec: Mapping[Any, Any]) -> Finding:
    """Warn that `key` means nothing in a job, and say which key might."""
    if key == "skip_function":
        message, hint = "this has no effect inside a job", "move it up, beside the jobs"
        return Finding("unused-key", key, message, hint, severity="warning")
    near, patch = _guess(key.lower(), spec[key], spec)
    free = patch and all(spec.get(each) is None for each in patch)
    patch = {key: None} | patch if patch and free else None
    message = "this is not a known key, so it has no effect on when or how the job runs"
    hint = f"did you mean {quoted(near)}?" if near else "remove it, unless the application reads it"
    return Finding("unknown-key", key, message, hint, patch, "warning")


def _guess(
    key: str, value: object, spec: Mapping[Any, Any]
) -> tuple[str | None, dict[str, Any] | None]:
    """Return the key that may be meant, and what to write instead if that is plain."""
    if key in _ANY_TRIGGER and TRIGGER_KEYS.isdisjoint(spec):
        patch = trigger_patch(value)
        return next(iter(patch or ()), None), patch
    if key in ("disabled", "disable", "paused") and isinstance(value, bool):
        return "enabled", {"enabled": not value}
    if key in ("week", "weeks") and type(value) is int:
        return "days", {"days": 7 * value}
    near, slip = _nearest_key(key)
    return near, {near: value} if near and slip else None


@functools.lru_cache(maxsize=256)
def _nearest_key(key: str) -> tuple[str | None, bool]:
    """Return the known key most like `key`, and whether it is close enough to be a slip."""
    if key in _SYNONYMS:
        return _SYNONYMS[key], True
    near = nearest(key, _SUGGESTED)
    return near, bool(near and nearest(key, [near], 0.75))
