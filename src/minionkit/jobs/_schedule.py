"""A whole schedule: its valid jobs, its settings, and what was wrong with the rest."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import attrs

from minionkit.errors import UsageError
from minionkit.jobs._frozen import EMPTY_DICT, FrozenDict
from minionkit.jobs._job import Job
from minionkit.jobs._problems import Doubt, Problem
from minionkit.jobs._times.triggers import Splay
from minionkit.jobs._times.window import Window
from minionkit.jobs._validate import filters, values
from minionkit.jobs._validate.signature import function_name


def _optional(read: Callable[[object], Any], value: object) -> Any:
    try:
        return None if value is None else read(value)
    except Doubt as doubt:
        return doubt.value


def _splay(value: Splay | float | None) -> Any:
    return _optional(filters.splay, value)


def _window(value: Window | None) -> Any:
    return _optional(filters.window, value)


def _function(value: str | None) -> Any:
    return _optional(function_name, value)


@attrs.frozen(kw_only=True)
class Settings:
    """What applies to every job. A job's own `splay` or `skip_during_range` takes precedence."""

    enabled: bool = attrs.field(default=True, converter=values.flag)
    splay: Splay | None = attrs.field(default=None, converter=_splay)
    skip_during_range: Window | None = attrs.field(default=None, converter=_window)
    skip_function: str | None = attrs.field(default=None, converter=_function)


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
    settings: Settings = Settings()
    problems: tuple[Problem, ...] = attrs.field(default=(), converter=_problems)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self.jobs)} jobs, {len(self.problems)} problems>"
