"""Shows problems, as `file:line:` text that editors can follow, and their corrections."""

from minionkit._messages import quoted
from minionkit.cli._console import Console
from minionkit.jobs import Problem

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


def show_correction(console: Console, text: str | None) -> None:
    """Print a corrected job or command, ready to paste. None stands for one that is withheld."""
    if text is None:
        console.line(("  corrected: not shown, since it has arguments; add --show-args", "dim"))
        return
    console.line(("  corrected:", "dim"))
    console.line()
    for line in text.expandtabs(4).splitlines():
        console.line((line, "green"))
