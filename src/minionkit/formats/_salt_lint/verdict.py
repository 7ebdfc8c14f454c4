"""Gives all the problems of a schedule the severity that they have in Salt."""

from typing import Any

from minionkit.formats._salt_lint.file import section_problems
from minionkit.formats._section import Section
from minionkit.jobs import Problem, Schedule
from minionkit.jobs._internal import Functions


def verdict(
    section: Section,
    schedule: Schedule,
    functions: Functions | None,
    whens: dict[str, Any],
    loop_interval: object,
) -> list[Problem]:
    """Return every problem of a section, of which `schedule` is our own reading."""
    section.holder["loop_interval"] = loop_interval
    return [*schedule.problems, *section_problems(section, schedule, whens, section.is_pillar, "")]
