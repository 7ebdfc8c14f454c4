"""Respells a valid spec for storing, wherever Salt would misread it as it was given."""

import re
from collections.abc import Mapping
from typing import Any

from minionkit.jobs import Job, Settings
from minionkit.jobs._internal import (
    KEYS,
    TRIGGER_KEYS,
    UNITS,
    BadValue,
    freeze,
    ignoring_warning,
    plain,
    thaw,
)

# Salt takes these names in schedule.add, but ignores them in a file.
RENAMED = {"job_args": "args", "job_kwargs": "kwargs"}

_SALT_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d")
_MISREAD = object()


def _salt_reads(key: str, value: Any) -> bool:
    """Whether Salt reads this valid value of `key` as minionkit does."""
    if key not in KEYS and key not in TRIGGER_KEYS:
        return True
    if value is None or key in RENAMED:
        return key == "splay"
    if key in UNITS:  # Salt cuts fractions off
        return value.isdigit() if isinstance(value, str) else bool(value == int(value))
    if key in TRIGGER_KEYS or isinstance(KEYS[key].salt, str):
        return True
    match KEYS[key].kind:  # mypy reports a missing return if a kind is left out
        case "flag":
            return isinstance(value, bool) or value == "nocache"
        case "number":
            return type(value) is int
        case "mapping":
            return isinstance(value, dict)
        case "splay":
            ends = value.values() if isinstance(value, dict) else [value]
            return all(type(end) is int for end in ends)
        case "window":
            return isinstance(value, dict) and isinstance(value.get("invert", False), bool)
        case "times":
            return isinstance(value, list) and all(
                isinstance(each, dict) and each.get("time_fmt") for each in value
            )
        case "text" | "list" | "time":
            return True


# Keys that together give one value, and so are respelt together.
_GROUPS = {
    **dict.fromkeys(UNITS, tuple(UNITS)),
    **dict.fromkeys(("once", "once_fmt"), ("once", "once_fmt")),
    **{old: (old, new) for old, new in RENAMED.items()},
}


def job_spelling(spec: Mapping[str, Any] | Job, job: Job) -> dict[str, Any]:
    """Plain, unshared data for `spec`, which was read as `job`."""
    if isinstance(spec, Job):
        return spec.to_spec()
    stored = {str.__str__(key): _as_given(key, value) for key, value in spec.items()}
    misread = {key for key, value in stored.items() if value is _MISREAD}
    once = stored.get("once")
    if isinstance(once, str) and not spec.get("once_fmt") and not _SALT_TIME.fullmatch(once):
        misread.add("once")
    if all(spec.get(key) is None for key in TRIGGER_KEYS):  # Salt needs a trigger besides
        misread |= {"run_explicit", "when"}
    if not misread:
        return stored
    respelt = {each for key in misread for each in _GROUPS.get(key, (key,))}
    kept = {key: value for key, value in stored.items() if key not in respelt}
    return kept | {key: value for key, value in job.to_spec().items() if key in respelt}


def setting_spelling(name: str, value: object, settings: Settings) -> Any:
    """Plain, unshared data for the setting `name`, which was read into `settings`."""
    given = _as_given(name, value)
    return plain(getattr(settings, name)) if given is _MISREAD else given


def copy_data(value: object) -> Any:
    """A plain deep copy. Raises BadValue for anything that is not JSON's kind of data."""
    if type(value) is bool or (type(value) is str and value.isascii()):
        return value
    return thaw(ignoring_warning(freeze, value))


def _as_given(key: str, value: object) -> Any:
    try:
        data = copy_data(value)
    except BadValue:  # a datetime, a Window, or one of the runtime keys that Salt never saves
        return _MISREAD
    return data if _salt_reads(key, data) else _MISREAD
