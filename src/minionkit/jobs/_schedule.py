"""A whole schedule: its valid jobs, its settings, and what was wrong with the rest."""

from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from minionkit.errors import UsageError
from minionkit.jobs._frozen import EMPTY_DICT, FrozenDict
from minionkit.jobs._job import Job, check_job, check_options
from minionkit.jobs._problems import Problem, kind
from minionkit.jobs._settings import SETTINGS, Settings, check_settings
from minionkit.jobs._validate.signature import Functions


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
    jobs, problems = {}, list(found)
    for name, spec in mapping.items():
        if name in SETTINGS:
            continue
        job, found = check_job(name, spec, functions=functions, whens=whens)
        problems += found
        if job is not None:
            jobs[job.name] = job
    return Schedule(jobs, settings, in_context(problems, settings))


def in_context(problems: list[Problem], settings: Settings) -> list[Problem]:
    """Drop the `no-skip-range` warnings if the schedule has a skip window."""
    if settings.skip_during_range is None:
        return problems
    return [each for each in problems if each.code != "no-skip-range"]
