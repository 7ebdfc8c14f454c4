"""Shows problems, as `file:line:` text that editors can follow, or as JSON."""

from typing import Any

import attrs

from minionkit._messages import quoted
from minionkit.cli._console import Console
from minionkit.jobs import Problem

WITHHELD = ("  corrected: not shown, since it has arguments; add --show-args", "dim")
_STYLES = {"error": "red", "warning": "yellow", "note": "dim"}


def show(console: Console, label: str, problem: Problem) -> None:
    """Print a problem, and its hint below."""
    place = f"{label}:{problem.line}" if problem.line else label
    subject = [] if problem.job is None else [f"job {quoted(problem.job)}"]
    if problem.key is not None:
        subject.append(f"{'key' if subject else 'setting'} {quoted(problem.key)}")
    console.line(
        (f"{place}: ", "bold"),
        (f"{problem.severity}: ", _STYLES[problem.severity]),
        f"{', '.join(subject)}: " if subject else "",
        problem.message,
        (f" [{problem.code}]", "dim"),
    )
    if problem.hint:
        console.line(("  hint: ", "dim"), problem.hint)


def as_json(problem: Problem) -> dict[str, Any]:
    """Return a problem's fields, without the suggestion, which holds arguments."""
    return attrs.asdict(problem, filter=attrs.filters.exclude(attrs.fields(Problem).suggestion))
