"""Reads schedules from the files that Salt and its users write."""

from typing import TYPE_CHECKING

from minionkit.formats._errors import FormatError
from minionkit.formats._load import load_functions, load_schedule

if TYPE_CHECKING:
    from minionkit.formats._lint import (
        CheckedFile,
        ScheduleFile,
        check_paths,
        salt_problems,
        sls_problems,
    )

__all__ = [
    "CheckedFile",
    "FormatError",
    "ScheduleFile",
    "check_paths",
    "load_functions",
    "load_schedule",
    "salt_problems",
    "sls_problems",
]


def __getattr__(name: str) -> object:
    """Import the linter only when it is asked for, since an agent does not need it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from minionkit.formats import _lint

    return getattr(_lint, name)
