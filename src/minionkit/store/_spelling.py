"""How a spec is spelt in the store, and how to compare and patch specs despite that.

A valid spec is stored as it was given, except where Salt would misread it. Whenever the store
spells an interval itself, it uses `seconds` alone. So that is the only unit that may not be the
caller's own.
"""

import copy
import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from minionkit.jobs import Every, Job, Settings
from minionkit.jobs._internal import (
    FUNCTION_KEYS,
    KEYS,
    KNOWN,
    SETTINGS,
    TRIGGER_KEYS,
    UNITS,
    BadValue,
    check_job,
    exact,
    freeze,
    plain,
    thaw,
)
from minionkit.store._lines import Line

# Salt takes these names in schedule.add, but ignores them in a file.
_RENAMED = {"job_args": "args", "job_kwargs": "kwargs"}

_SALT_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d")
_MISREAD = object()
# The keys whose spelling a later patch does not depend on.
_MERE_SPELLING = KNOWN - {*UNITS, *FUNCTION_KEYS, "once_fmt", "run_explicit", "splay"}


def _salt_reads(key: str, value: Any) -> bool:
    """Whether Salt reads this valid value of `key` as minionkit does."""
    if key not in KEYS and key not in TRIGGER_KEYS:
        return True
    if value is None or key in _RENAMED:
        return key == "splay"
    if key in UNITS:  # Salt cuts fractions off
        return value.isdigit() if isinstance(value, str) else bool(value == int(value))
    if key in TRIGGER_KEYS or KEYS[key].extension:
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
            times = value if isinstance(value, list) and value else [None]
            return all(isinstance(each, dict) and each.get("time_fmt") for each in times)
        case "text" | "list" | "time":
            return True


# Keys that together give one value, and so are respelt together.
_GROUPS = {
    **dict.fromkeys(UNITS, tuple(UNITS)),
    **dict.fromkeys(("once", "once_fmt"), ("once", "once_fmt")),
    **{old: (old, new) for old, new in _RENAMED.items()},
}


def job_spelling(spec: Mapping[str, Any] | Job, job: Job) -> dict[str, Any]:
    """Plain, unshared data for `spec`, which was read as `job`."""
    if isinstance(spec, Job):
        return _own_spelling(spec)
    stored = {str.__str__(key): _as_given(key, value) for key, value in spec.items()}
    misread = {key for key, value in stored.items() if value is _MISREAD}
    once = stored.get("once")
    if isinstance(once, str) and not spec.get("once_fmt") and not _SALT_TIME.fullmatch(once):
        misread.add("once")
    if spec.get("run_explicit") and all(spec.get(key) is None for key in TRIGGER_KEYS):
        # Salt needs a trigger, so the times move to `when`. The empty list is the sign of that.
        stored["run_explicit"] = []
        misread = misread - {"run_explicit"} | {"when"}
    if not misread:
        return stored
    respelt = {each for key in misread for each in _GROUPS.get(key, (key,))}
    kept = {key: value for key, value in stored.items() if key not in respelt}
    return kept | {key: value for key, value in _own_spelling(job).items() if key in respelt}


def _own_spelling(job: Job) -> dict[str, Any]:
    spec = {key: value for key, value in job.to_spec().items() if key not in UNITS}
    if isinstance(job.trigger, Every):
        seconds = job.trigger.seconds
        spec["seconds"] = int(seconds) if seconds == int(seconds) else seconds
    return spec


def setting_spelling(name: str, value: object, settings: Settings) -> Any:
    """Plain, unshared data for the setting `name`, which was read into `settings`."""
    given = _as_given(name, value)
    return plain(getattr(settings, name)) if given is _MISREAD else given


def copy_data(value: object) -> Any:
    """A plain deep copy. Raises BadValue for anything that is not JSON's kind of data."""
    return thaw(freeze(value))


def copy_patch(patch: object) -> object:
    """Copy a patch, so that its caller cannot change it. It is validated later, once applied."""
    if isinstance(patch, Mapping):
        return {key: _copy_value(value) for key, value in patch.items()}
    return patch


def _copy_value(value: object) -> object:
    try:
        return copy_data(value)
    except BadValue as bad:
        if isinstance(value, Mapping) and bad.code in ("data-too-deep", "data-too-large"):
            return MappingProxyType(value)  # it may be a cycle, and only dicts are merged
        return copy.copy(value) if isinstance(value, dict | list) else value


def patched(line: Line | None, patch: object) -> object:
    """Patch a stored entry, so that a key replaces its value however that was spelt."""
    spec = line.value if line else None
    if isinstance(spec, dict) and isinstance(patch, dict):
        spec = _spelt_like(dict(spec), patch)
    return _merged(spec, patch)


def _spelt_like(spec: dict[Any, Any], patch: dict[Any, Any]) -> dict[Any, Any]:
    """Undo whatever `job_spelling` may have done to the keys that `patch` sets."""
    for given, stored in _RENAMED.items():
        if given in patch and stored not in patch and stored in spec:
            spec[given] = spec.pop(stored)
    has_trigger = any(patch.get(key) is not None for key in TRIGGER_KEYS)
    if has_trigger and patch.keys() & UNITS and spec.keys() & UNITS == {"seconds"}:
        del spec["seconds"]
    if spec.get("run_explicit") == [] and (has_trigger or "run_explicit" in patch):
        times = spec["when"] if isinstance(spec.get("when"), list) else [spec.get("when")]
        if all(_SALT_TIME.match(str(time)) for time in times):
            spec["run_explicit"] = times
            del spec["when"]
    return spec


def _merged(target: object, patch: object) -> object:
    """Apply a JSON merge patch (RFC 7386). Anything but a dict replaces the target."""
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = _merged(result.get(key), value)
    return result


def is_same(old: Line, new: Line) -> bool:
    """Whether two lines mean the same to minionkit and to Salt, however they are spelt."""
    if old.is_aside != new.is_aside:
        return False
    if old.text == new.text or exact(old.value) == exact(new.value):
        return True
    if old.key in SETTINGS:
        return False
    # With no aliases, since a time and an alias for it may not stay equal.
    job, other = (check_job(x.key, x.value, functions=None, whens=None)[0] for x in (old, new))
    if job is None or job != other or job_spelling(old.value, job) != old.value:
        return False
    # To Salt, a null switches off the schedule's splay.
    return (old.value.get("splay", 0) is None) == (new.value.get("splay", 0) is None)


def may_keep(old: Line, new: Line) -> bool:
    """Whether `old` can stay in place of `new`: it is the same, also to any later patch."""
    if not (isinstance(old.value, dict) and isinstance(new.value, dict)):
        return is_same(old, new)
    differ = {key for key in old.value | new.value if old.value.get(key) != new.value.get(key)}
    if old.value.keys() & UNITS == {"seconds"} and len(new.value.keys() & UNITS) == 1:
        differ -= UNITS.keys()  # a patch of any unit replaces it
    return differ <= _MERE_SPELLING and is_same(old, new)


def _as_given(key: str, value: object) -> Any:
    try:
        data = copy_data(value)
    except BadValue:  # a datetime, a Window, or one of the runtime keys that Salt never saves
        return _MISREAD
    return data if _salt_reads(key, data) else _MISREAD
