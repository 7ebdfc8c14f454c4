"""A whole schedule: its valid jobs, its settings, and what was wrong with the rest."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import attrs
from attrs.converters import optional

from minionkit.errors import UsageError
from minionkit.jobs import _values
from minionkit.jobs._data import EMPTY_DICT, FrozenDict
from minionkit.jobs._functions import Functions, function_name
from minionkit.jobs._job import Job, check_job, check_options, job_from
from minionkit.jobs._keys import FORBID_RUNS, SETTINGS, looks_like_job
from minionkit.jobs._other_keys import setting_meant
from minionkit.jobs._problems import Problem, kind
from minionkit.jobs._repair import with_suggestions
from minionkit.jobs._times.triggers import Splay
from minionkit.jobs._times.window import Window
from minionkit.jobs._validate import check_name, read_setting


@attrs.frozen(kw_only=True)
class Settings:
    """What applies to every job of a schedule.

    Attributes:
        enabled: False stops every job.
        splay: For jobs without their own.
        skip_during_range: For jobs without their own.
        skip_function: Called in place of a run that a window or `skip_explicit` blocks.
    """

    enabled: bool = attrs.field(default=True, converter=_values.flag)
    splay: Splay | None = attrs.field(default=None, converter=optional(_values.splay))
    skip_during_range: Window | None = attrs.field(default=None, converter=optional(_values.window))
    skip_function: str | None = attrs.field(default=None, converter=optional(function_name))


def with_settings(job: Job, settings: Settings) -> Job:
    """Return the job as it runs under `settings`: its own splay and skip window, or else theirs.

    It is disabled if the schedule is.
    """
    merged = {
        "enabled": job.enabled and settings.enabled,
        "splay": job.splay or settings.splay,
        "skip_during_range": job.skip_during_range or settings.skip_during_range,
    }
    if all(value is getattr(job, field) for field, value in merged.items()):
        return job
    return job_from(vars(job) | merged)


def _jobs(jobs: Mapping[str, Job]) -> Mapping[str, Job]:
    if not isinstance(jobs, Mapping) or not all(isinstance(job, Job) for job in jobs.values()):
        raise UsageError("jobs must map names to jobs; parse_schedule() builds and checks that")
    return jobs if type(jobs) is FrozenDict else FrozenDict(jobs)


def _problems(problems: Iterable[Problem]) -> tuple[Problem, ...]:
    return tuple(problems)


@attrs.frozen(repr=False)
class Schedule:
    """The valid `jobs` by name, the `settings`, and the `problems` of every entry."""

    jobs: Mapping[str, Job] = attrs.field(default=EMPTY_DICT, converter=_jobs)
    settings: Settings = attrs.field(default=Settings())
    problems: tuple[Problem, ...] = attrs.field(default=(), converter=_problems)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self.jobs)} jobs, {len(self.problems)} problems>"


def parse_schedule(
    mapping: Mapping[str, Any] | None,
    *,
    functions: Functions | None = None,
    whens: Mapping[str, Any] | None = None,
) -> Schedule:
    """Read what stands under `schedule:`. A bad entry is reported, and the others are served.

    Args:
        mapping: Specs, jobs and settings, by name.
        functions: As for `parse_job`.
        whens: As for `parse_job`.

    Returns:
        The valid jobs, the settings, and the problems of every entry.

    Raises:
        UsageError: An argument has the wrong type.
    """
    check_options(functions, whens)
    if mapping is None:  # `schedule:` with nothing under it
        return Schedule()
    if not isinstance(mapping, Mapping):
        raise UsageError(f"a schedule must map names to jobs, but this is {kind(mapping)}")
    settings, found = check_settings(mapping, functions=functions)
    jobs, problems, lines = {}, list(found), getattr(mapping, "lines", {})
    for name, spec in mapping.items():
        if name in SETTINGS:
            continue
        job, found = check_job(name, spec, functions=functions, whens=whens, line=lines.get(name))
        problems += found
        if job is not None:
            jobs[job.name] = job
    return Schedule(jobs, settings, in_context(problems, settings))


def check_settings(
    mapping: Mapping[Any, Any], *, functions: Functions | None = None
) -> tuple[Settings, tuple[Problem, ...]]:
    """Read the settings in `mapping`. Its other entries are reported by `check_job`.

    An unreadable or misspelt `enabled` or `skip_during_range` turns the schedule off. An unreadable
    `splay` or `skip_function` is left out, which launches nothing that would not have run anyway.
    """
    read = functools.partial(read_setting, functions=functions)
    usable: dict[str, Any] = {}
    problems = []
    entries = (each for each in mapping.items() if not isinstance(each[1], Job))
    is_safe = not any(setting_meant(*each) for each in entries)
    for key in (key for key in SETTINGS if key in mapping):
        given, line = {key: mapping[key]}, getattr(mapping, "lines", {}).get(key)
        if isinstance(given[key], Job) or looks_like_job(given[key]):
            problems += [attrs.evolve(each, job=key, line=line) for each in check_name(key)]
            continue
        fields, found = read(given)
        usable |= fields
        for each in with_suggestions(found, given, read, functions or ()):
            message = each.message
            if each.severity == "error" and key in FORBID_RUNS:
                is_safe, message = False, f"{message}, so no job runs until it is fixed"
            default = {key: getattr(Settings(), key)}  # for a correction that leaves it out
            fixed = None if each.suggestion is None else default | dict(each.suggestion)
            problems.append(attrs.evolve(each, message=message, suggestion=fixed, line=line))
    return Settings(**(usable if is_safe else usable | {"enabled": False})), tuple(problems)


def in_context(problems: list[Problem], settings: Settings) -> list[Problem]:
    """Drop the `no-skip-range` warnings if the schedule has a skip window."""
    if settings.skip_during_range is None:
        return problems
    return [each for each in problems if each.code != "no-skip-range"]
