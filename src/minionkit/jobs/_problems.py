"""What is wrong with a job or a setting: as data, and as errors."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import attrs

from minionkit._messages import printable, quoted
from minionkit.errors import MinionkitError, UsageError

Severity = Literal["error", "warning", "note"]  # only the checks for Salt give notes


@attrs.frozen(kw_only=True)
class Problem:
    """One fault in a job or a setting. `str()` gives it in one line.

    Attributes:
        severity: "error" refuses the job, and "warning" does not. Checks for Salt add "note".
        code: Names the kind of fault. Codes are stable, and wording is not.
        job: The job's name, or None for a setting.
        key: The key as written, or the missing one. None if the whole entry is at fault.
        message: The cause. It shows none of the job's arguments.
        hint: What to do. It shows none either.
        line: The line, if the job came from a file.
        suggestion: The whole spec with every known fix applied, or `{key: value}` for a setting.
            It is always valid, so it is None if any fault has no fix. It leaves out a key that
            was refused for being blank, or for holding the text `None`, which Jinja writes for
            an unset value. It may hold arguments, so it is never printed.
    """

    severity: Severity
    code: str
    job: str | None
    key: str | None
    message: str
    hint: str
    line: int | None = None
    suggestion: Mapping[str, Any] | None = attrs.field(default=None, repr=False, hash=False)

    def __str__(self) -> str:
        place = [] if self.line is None else [f"line {self.line}"]
        if self.job is not None:
            place.append(f"job {quoted(self.job)}")
        if self.key is not None:
            place.append(f"{'setting' if self.job is None else 'key'} {quoted(self.key)}")
        head = f"{self.severity}: {', '.join(place) or 'schedule'}"
        return printable(f"{head}: {self.message.rstrip('.')}; {self.hint} [{self.code}]")


class InvalidJob(MinionkitError, ValueError):
    """A job was refused. `problems` holds everything found in it, errors first."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class BadValue(UsageError):
    """A value that cannot be read: a stable `code`, the cause, and a `hint` at what to do."""

    def __init__(self, code: str, message: str, hint: str) -> None:
        super().__init__(code, message, hint)
        self.code, self.message, self.hint = code, message, hint

    def __str__(self) -> str:
        return f"{self.message}; {self.hint}"

    def at(self, key: object) -> Problem:
        """Return this as an error in the value of `key`."""
        return error(self.code, key, self.message, self.hint)


def if_valid(read: Callable[[Any], Any], value: object) -> Any:
    """Return `read(value)`, or None if the reader refuses it."""
    try:
        return read(value)
    except BadValue:
        return None


def problem(
    severity: Severity,
    code: str,
    message: str,
    hint: str,
    job: Any = None,
    key: Any = None,
    *,
    line: int | None = None,
) -> Problem:
    """Make a problem. The job's name and the key may be whatever YAML read them as."""
    job, key = (None if each is None else as_text(each) for each in (job, key))
    place = {"job": job, "key": key, "line": line}
    return Problem(severity=severity, code=code, message=message, hint=hint, **place)


def error(code: str, key: object, message: str, hint: str) -> Problem:
    """Make an error in one key. Whoever checks the whole entry adds its name and the line."""
    return problem("error", code, message, hint, key=key)


def warning(code: str, key: object, message: str, hint: str) -> Problem:
    """Make a warning, as `error` makes an error."""
    return problem("warning", code, message, hint, key=key)


def as_text(name: object) -> str:
    """Return a job's name or a key as text. YAML reads some unquoted ones as numbers or flags."""
    return str.__str__(name) if isinstance(name, str) else quoted(name)


def kind(value: object) -> str:
    """Say what kind of value this is without showing it, for values that may be secret."""
    if value is None:
        return "nothing"
    if isinstance(value, bool):
        return "a boolean"
    if isinstance(value, int | float):
        return "a number"
    return "text" if isinstance(value, str) else quoted(value)


def near_words(word: str, known: Iterable[str], cutoff: float) -> list[str]:
    """Return up to five known words that are as alike as `cutoff`, the nearest first."""
    import difflib  # late: only bad input needs it

    by_folded = {each.lower(): each for each in known}
    matches = difflib.get_close_matches(word[:200].strip().lower(), by_folded, 5, cutoff)
    return [by_folded[each] for each in matches]


def one_typo_apart(one: str, other: str) -> bool:
    """Whether they differ at most by one character added, dropped or changed, or two swapped."""
    if abs(len(one) - len(other)) > 1:
        return False
    for _ in range(2):  # strip the common start, then the common end
        while one and other and one[0] == other[0]:
            one, other = one[1:], other[1:]
        one, other = one[::-1], other[::-1]
    return max(len(one), len(other)) <= 1 or (len(one) == 2 and one == other[::-1])
