"""The errors that end a run, and how any error is described without leaking a job's arguments."""

import traceback
from typing import Literal

from minionkit._messages import printable
from minionkit.errors import MinionkitError

Ending = Literal["ok", "failed", "timed out", "cancelled", "interrupted"]


class RunTimeout(MinionkitError):
    """The error of a run that outlasted its timeout, or the runner's shutdown."""

    _has_safe_text = True


class RunCancelled(MinionkitError):
    """The error of a run that was under way when its runner's `cancel` was called."""

    _has_safe_text = True


class IsolatedError(MinionkitError):
    """An isolated function's process died, or could not send back its result or its exception.

    Attributes:
        exit_code: The status that it exited with, or minus the signal that killed it.
    """

    _has_safe_text = True

    def __init__(self, message: str, exit_code: int = 0) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def ending_of(error: BaseException) -> Ending:
    """The outcome of a run that ended with `error`."""
    return "timed out" if isinstance(error, RunTimeout) else "failed"


def describe_for_history(error: BaseException) -> str:
    """The error's type and place. Messages often quote arguments, so only ours are kept."""
    if getattr(type(error), "_has_safe_text", False):
        return f"{type(error).__name__}: {error}"
    frames = traceback.walk_tb(error.__traceback__)
    places = [f"{frame.f_code.co_filename}:{line}" for frame, line in frames]
    if place := vars(error).get("_raised_at"):  # in an isolated function's process
        places.append(place)
    return printable(" at ".join([type(error).__name__, *places[-1:]]))


def describe_for_log(error: BaseException) -> str:
    """The same, but with the message of any of the library's errors, which names the fix."""
    if isinstance(error, MinionkitError) and type(error).__module__.startswith("minionkit."):
        return printable(f"{type(error).__name__}: {error}")
    return describe_for_history(error)
