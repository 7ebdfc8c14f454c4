"""What the rules about Salt know of a host, and the three kinds of finding that they report.

A rule gives the key. `verdict` adds the job and the line.
"""

from typing import Any

import attrs

from minionkit.formats._shapes import Section
from minionkit.jobs import Problem
from minionkit.jobs._internal import Functions, problem


@attrs.frozen(kw_only=True, repr=False)
class Host:
    """The facts outside a schedule that decide what Salt does with it."""

    functions: Functions | None
    whens: dict[str, Any]
    loop_interval: object = 1
    is_master: bool = False
    is_pillar: bool = False
    # The aliases that stand only under a top-level `whens` in config, where Salt does not look.
    misplaced_whens: frozenset[str] = frozenset()


@attrs.frozen(repr=False)
class Findings:
    """What one file holds, and what is wrong with it."""

    problems: list[Problem] = attrs.Factory(list)
    sections: list[Section] = attrs.Factory(list)
    valid: int = 0
    checked: int = 0
    # The rest is for templates.
    unchecked: list[tuple[int, str]] = attrs.Factory(list)  # each job's line, and any name
    obstacle: str | None = None  # why it was not parsed; this completes "the template ..."
    templated_line: int | None = None  # of the first checked job that has an unknown value
    whens: dict[str, Any] = attrs.Factory(dict)


def fails(code: str, key: Any, message: str, hint: str) -> Problem:
    """Report that Salt cannot read a job, never runs it, or stops other jobs because of it."""
    return problem("error", code, message, hint, key=key)


def differs(code: str, key: Any, message: str, hint: str) -> Problem:
    """Report that Salt runs a job, but not as it was meant."""
    return problem("warning", code, message, hint, key=key)


def remark(code: str, key: Any, message: str, hint: str) -> Problem:
    """Report a harmless habit of Salt's."""
    return problem("note", code, message, hint, key=key)
