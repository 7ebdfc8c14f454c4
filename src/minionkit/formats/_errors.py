"""The error for a file that cannot be read at all."""

from minionkit._messages import printable
from minionkit.errors import MinionkitError
from minionkit.jobs import Problem
from minionkit.jobs._internal import problem


class FormatError(MinionkitError):
    """A file cannot be read as a schedule at all.

    It has a `message`, a `hint` and a stable `code`, like a job's problem, plus the file's `label`
    and the `line` (from 1) where they are known. It never repeats a value from the file.
    """

    def __init__(
        self,
        message: str,
        hint: str = "",
        *,
        code: str = "bad-yaml",
        label: str | None = None,
        line: int | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.code = code
        self.label = label
        self.line = line

    def as_problem(self) -> Problem:
        """Return the refusal as an error that belongs to no job."""
        return problem("error", self.code, self.message, self.hint, line=self.line)

    def __str__(self) -> str:
        place = ", ".join(filter(None, [self.label, f"line {self.line}" if self.line else None]))
        text = "; ".join(filter(None, [self.message, self.hint]))
        return printable(f"{place}{': ' if place else ''}{text} [{self.code}]")
