"""The ways in: from specs to jobs, settings and schedules."""

from collections.abc import Collection, Mapping
from typing import Any

from minionkit.errors import UsageError
from minionkit.jobs._bad_value import BadValue
from minionkit.jobs._job import Job, assemble
from minionkit.jobs._keys import looks_like_job
from minionkit.jobs._problems import Doubt, Finding, InvalidJob, Problem, kind
from minionkit.jobs._schedule import Schedule, Settings
from minionkit.jobs._to_spec import plain
from minionkit.jobs._validate import filters
from minionkit.jobs._validate.entry import SETTINGS, check_name, review
from minionkit.jobs._validate.signature import (
    Functions,
    check_call,
    function_name,
    unknown_function,
)
from minionkit.jobs._validate.values import flag

__all__ = [
    "SETTINGS",
    "check_job",
    "check_options",
    "check_settings",
    "in_context",
    "parse_job",
    "parse_schedule",
]

_SETTING_READERS: dict[str, Any] = {
    "enabled": flag,
    "splay": filters.splay,
    "skip_during_range": filters.window,
    "skip_function": function_name,
}
# These two forbid runs. If one cannot be read, running anyway could do what was forbidden.
_GUARDS = ("enabled", "skip_during_range")


def parse_job(
    name: str,
    spec: Mapping[str, Any] | Job,
    *,
    functions: Functions | None = None,
    whens: Mapping[str, Any] | None = None,
) -> Job:
    """Return the job that `spec` describes, or raise InvalidJob with all of its problems.

    `functions` holds the names that jobs may call, or maps them to callables, whose signatures
    are then checked too. `whens` maps aliases to times. Warnings are in the job's `warnings`.
    """
    check_options(functions, whens)
    job, problems = check_job(name, spec, functions=functions, whens=whens)
    if job is None:
        raise InvalidJob(problems)
    return job


def parse_schedule(
    mapping: Mapping[str, Any] | None,
    *,
    functions: Functions | None = None,
    whens: Mapping[str, Any] | None = None,
) -> Schedule:
    """Read what stands under `schedule:`. A bad entry is reported, and the others are served.

    The values are specs, jobs and settings. `functions` and `whens` are as for parse_job.
    """
    check_options(functions, whens)
    if mapping is None:  # `schedule:` with nothing under it
        return Schedule()
    if not isinstance(mapping, Mapping):
        raise UsageError(f"a schedule must map names to jobs, but this is {kind(mapping)}")
    settings, found = check_settings(mapping, functions=functions)
    jobs, problems = {}, list(found)
    for name, spec in mapping.items():
        if name in _SETTING_READERS:
            continue
        job, found = check_job(name, spec, functions=functions, whens=whens)
        problems += found
        if job is not None:
            jobs[job.name] = job
    return Schedule(jobs, settings, in_context(problems, settings))


def in_context(problems: list[Problem], settings: Settings) -> list[Problem]:
    """Drop the warnings about jobs that the schedule's settings answer."""
    if settings.skip_during_range is None:
        return problems
    return [each for each in problems if each.code != "no-skip-range"]


def check_options(functions: object, whens: object) -> None:
    """Refuse a `functions` or `whens` argument of the wrong sort."""
    if functions is not None and (
        isinstance(functions, str | bytes) or not isinstance(functions, Collection)
    ):
        raise UsageError(
            f"functions must be a collection of names, or map names to callables, "
            f"but this is {kind(functions)}"
        )
    if whens is not None and not isinstance(whens, Mapping):
        raise UsageError(f"whens must map aliases to times, but this is {kind(whens)}")


def check_job(
    name: object,
    spec: object,
    *,
    functions: Functions | None = None,
    whens: Mapping[str, Any] | None = None,
) -> tuple[Job | None, tuple[Problem, ...]]:
    """Return the job, or None if it is refused, and all of its problems."""
    if not isinstance(spec, Job):
        fields, problems = review(name, spec, functions, whens)
        return (None if fields is None else assemble(name, fields, problems)), problems
    same_name = isinstance(name, str) and name == spec.name
    if same_name and functions is None:
        return spec, spec.warnings
    job, problems = check_job(name, spec.to_spec(), functions=functions)
    return (spec if job and same_name and problems == spec.warnings else job), problems


def check_settings(
    mapping: Mapping[Any, Any], *, functions: Functions | None = None
) -> tuple[Settings, tuple[Problem, ...]]:
    """Read the settings in `mapping`, and ignore its other entries.

    An unreadable `enabled` or `skip_during_range` turns the schedule off. An unreadable `splay` or
    `skip_function` is left out, which launches nothing that would not have run anyway.
    """
    values, problems, safe = {}, [], True
    for key in SETTINGS:
        if key not in mapping or (mapping[key] is None and key != "enabled"):
            continue
        if isinstance(mapping[key], Job) or looks_like_job(mapping[key]):
            problems.append(check_name(key)[0].problem(key))
            continue
        value, finding = _read_setting(key, mapping[key], functions)
        if value is not None:
            values[key] = value
        if finding is None:
            continue
        if value is None and key in _GUARDS:
            safe = False
            finding = finding._replace(
                message=f"{finding.message}, so no job runs until it is fixed"
            )
        problems.append(finding.problem(None, _corrected_setting(key, finding, functions)))
    return Settings(**(values if safe else values | {"enabled": False})), tuple(problems)


def _read_setting(
    key: str, value: object, functions: Functions | None
) -> tuple[Any, Finding | None]:
    finding = None
    try:
        read = _SETTING_READERS[key](value)
    except Doubt as doubt:
        read, finding = doubt.value, Finding.of(key, doubt)
    except BadValue as bad:
        return None, Finding.of(key, bad)
    if key != "skip_function" or functions is None:
        return read, finding
    if read not in functions:
        return None, unknown_function(key, read, functions)
    if misfit := check_call(read, functions, (), {}):
        return None, Finding("bad-arguments", key, misfit.message, "name one that needs none")
    return read, None


def _corrected_setting(
    key: str, finding: Finding | None, functions: Functions | None
) -> dict[str, Any] | None:
    """Follow a setting's fixes until it reads, and return it as `{key: value}`."""
    for _ in range(3):
        if finding is None or finding.patch is None:
            break
        fix = finding.patch[key]
        value, finding = _read_setting(key, fix, functions)
        if value is not None:
            return {key: plain(fix)}
    return None
