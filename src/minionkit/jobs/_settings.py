"""The settings that stand beside the jobs in a schedule, and how they are checked."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from minionkit.jobs._function_names import function_name
from minionkit.jobs._keys import JobFields, looks_like_job
from minionkit.jobs._problems import BadValue, Problem, ignoring_warning, problem, problem_at
from minionkit.jobs._suggest.misspelt_function import unknown_function
from minionkit.jobs._times.triggers import Splay
from minionkit.jobs._times.window import Window
from minionkit.jobs._to_spec import plain
from minionkit.jobs._validate import filters, values
from minionkit.jobs._validate.signature import Functions, check_call


def _skip_function(value: object) -> str:
    try:
        return function_name(value)
    except BadValue as bad:
        from minionkit.jobs._suggest.malformed_function import diagnose  # slow to import

        raise (diagnose(value, bad)[0] if bad.usable is None else bad) from None


# Each setting, with its reader.
SETTINGS: dict[str, Callable[[Any], Any]] = {
    "enabled": values.flag,
    "splay": filters.splay,
    "skip_during_range": filters.window,
    "skip_function": _skip_function,
}
# These two forbid runs. If one cannot be read, running anyway could do what was forbidden.
_FORBID_RUNS = ("enabled", "skip_during_range")


def _convert(key: str, value: object) -> Any:
    return None if value is None else ignoring_warning(SETTINGS[key], value)


def _splay(value: Splay | float | None) -> Any:
    return _convert("splay", value)


def _window(value: Window | None) -> Any:
    return _convert("skip_during_range", value)


def _function(value: str | None) -> Any:
    return _convert("skip_function", value)


@attrs.frozen(kw_only=True)
class Settings:
    """What applies to every job of a schedule.

    Attributes:
        enabled: False stops every job.
        splay: For jobs without their own.
        skip_during_range: For jobs without their own.
        skip_function: Called in place of a run that a window or `skip_explicit` blocks.
    """

    enabled: bool = attrs.field(default=True, converter=values.flag)
    splay: Splay | None = attrs.field(default=None, converter=_splay)
    skip_during_range: Window | None = attrs.field(default=None, converter=_window)
    skip_function: str | None = attrs.field(default=None, converter=_function)


def reserved_name(name: str) -> Problem:
    """Report a job that has the name of a setting."""
    message = f"{name} is a setting of the schedule, so it cannot name a job"
    return problem("error", "reserved-name", message, "give the job another name")


def check_settings(
    mapping: Mapping[Any, Any], *, functions: Functions | None = None
) -> tuple[Settings, tuple[Problem, ...]]:
    """Read the settings in `mapping`, and ignore its other entries.

    An unreadable `enabled` or `skip_during_range` turns the schedule off. An unreadable `splay` or
    `skip_function` is left out, which launches nothing that would not have run anyway.
    """
    usable, problems, safe = {}, [], True
    for key in SETTINGS:
        if key not in mapping or (mapping[key] is None and key != "enabled"):
            continue
        if isinstance(mapping[key], JobFields) or looks_like_job(mapping[key]):
            problems.append(attrs.evolve(reserved_name(key), job=key))
            continue
        value, found = _read(key, mapping[key], functions)
        if value is not None:
            usable[key] = value
        if found is None:
            continue
        message = found.message
        if value is None and key in _FORBID_RUNS:
            safe, message = False, f"{message}, so no job runs until it is fixed"
        suggestion = _corrected(key, found, functions)
        if suggestion is None and values.is_blank(mapping[key]):
            suggestion = {key: None}
        problems.append(attrs.evolve(found, message=message, suggestion=suggestion))
    return Settings(**(usable if safe else usable | {"enabled": False})), tuple(problems)


def _read(key: str, value: object, functions: Functions | None) -> tuple[Any, Problem | None]:
    try:
        read, found = SETTINGS[key](value), None
    except BadValue as bad:
        read, found = bad.usable, problem_at(key, bad)
    if key != "skip_function" or functions is None or read is None:
        return read, found
    if read not in functions:
        return None, unknown_function(key, read, functions)
    if mismatch := check_call(read, functions, (), {}):
        hint = "name one that needs none"
        return None, problem("error", "bad-arguments", mismatch.message, hint, key=key)
    return read, None


def _corrected(key: str, found: Problem | None, functions: Functions | None) -> Any:
    """Apply a setting's fixes until it is valid, and return it as `{key: value}`; else None."""
    for _ in range(3):
        if found is None or found.suggestion is None:
            break
        fix = found.suggestion[key]
        value, found = _read(key, fix, functions)
        if value is not None:
            return {key: plain(fix)}
    return None
