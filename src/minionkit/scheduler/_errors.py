"""The errors that end a run, and how any error is described without leaking a job's arguments."""

import errno
import inspect
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from minionkit._messages import printable
from minionkit._threads import attempt, is_from_signal
from minionkit.errors import MinionkitError

Ending = Literal["ok", "failed", "timed out", "cancelled", "interrupted"]

_LONGEST_TEXT = 500
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class JobFailed(MinionkitError):
    """Raise it in a job to say why it failed. The text is recorded, so keep secrets out of it.

    Attributes:
        retry: If false, the failure is final, whatever the job's `retries`.
    """

    retry = True  # for a subclass with its own __init__

    def __init__(self, message: str, *, retry: bool = True) -> None:
        super().__init__(message)
        self.retry = retry


class RunTimeout(MinionkitError):
    """The error of a run that outlasted its timeout, or the runner's shutdown."""


class RunCancelled(MinionkitError):
    """The error of a run that was under way when its runner's `cancel` was called."""


class IsolatedError(MinionkitError):
    """An isolated function's process died, or could not send back its result or its exception.

    Attributes:
        exit_code: The status that it exited with, or minus the signal that killed it.
    """

    def __init__(self, message: str, exit_code: int = 0) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def describe_for_history(error: BaseException, module: str | None = None) -> str:
    """The error's type, status and place. Messages often quote arguments, so only ours are kept.

    `module` is that of the job's function, if known.
    """
    text, fault = attempt(_describe, error, module)  # any attribute of an error may be users' code
    if fault is not None and is_from_signal(fault):
        raise fault
    return printable(text or type(error).__name__)


def describe_for_log(error: BaseException, module: str | None = None) -> str:
    """The same, but with the message of any of the library's errors, which names the fix."""
    is_ours = isinstance(error, MinionkitError) and type(error).__module__.startswith("minionkit.")
    if is_ours and not isinstance(error, JobFailed | IsolatedError):
        return printable(f"{type(error).__name__}: {error}")
    return describe_for_history(error, module)


def _describe(error: BaseException, module: str | None) -> str:
    text = type(error).__name__
    if isinstance(error, JobFailed | RunTimeout | RunCancelled | IsolatedError):
        text += f": {vars(error).get('_safe_text', str(error))[:_LONGEST_TEXT]}"
    elif status := next(filter(None, map(_status, _with_causes(error))), None):
        text += f" ({status})"
    place = _place(error, module)
    return f"{text} at {place}" if place else text


def _status(error: BaseException) -> str | None:
    code = error.code if isinstance(error, SystemExit) else getattr(error, "returncode", None)
    if isinstance(code, int):
        return f"exit status {code}"
    if isinstance(error, OSError) and isinstance(error.errno, int):
        is_system = type(error).__module__ == "builtins"  # ssl and others have their own numbers
        name = errno.errorcode.get(error.errno) if is_system else None
        return f"errno {error.errno}, {name or type(error).__name__}"
    status = getattr(error, "status", None)  # as urllib and aiohttp call an HTTP status
    return f"status {status}" if isinstance(status, int) else None


def _place(error: BaseException, module: str | None) -> str | None:
    """The innermost line in the job's own code or, failing that, in anyone's but ours."""
    frames = vars(error).get("_child_frames") or [  # the first: from an isolated job's process
        (frame.f_code.co_filename, line, frame.f_globals.get("__name__"))
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    own = other = None
    for file, line, name in frames:
        if (package := _package(name)) != "minionkit":
            other = f"{file}:{line}"
            is_installed = "site-packages" in file or "dist-packages" in file
            is_library = is_installed or file.startswith("<") or package in sys.stdlib_module_names
            if package == _package(module) or not is_library:
                own = other
    return own or other


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _with_causes(error: BaseException) -> Iterator[BaseException]:
    """The error, and all that led to it or are grouped in it."""
    errors, seen = [error], set()
    while errors:
        if id(error := errors.pop()) not in seen:
            seen.add(id(error))
            yield error
            is_group = any(kind.__name__ == "BaseExceptionGroup" for kind in type(error).__mro__)
            grouped = getattr(error, "exceptions", ()) if is_group else ()
            linked = *grouped, error.__context__, error.__cause__
            errors += [each for each in linked if each is not None]


def clear_frames(error: BaseException | None, *, drop_async: bool = False) -> None:
    """Free the variables of a failed call, which may hold locks. Its traceback can still be shown.

    Clearing a coroutine's frame would end it, and it may be another task's, still going. So
    `drop_async` lets go of the tracebacks instead, if they have one.
    """
    if error is None:
        return
    errors = list(_with_causes(error))
    frames = [frame for each in errors for frame, _ in traceback.walk_tb(each.__traceback__)]
    plain = [frame for frame in frames if not frame.f_code.co_flags & _RESUMABLE]
    for frame in plain:
        with suppress(RuntimeError):  # it is still executing
            frame.clear()
    if drop_async and len(plain) < len(frames):
        for each in errors:
            each.with_traceback(None)
