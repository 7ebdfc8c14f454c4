"""Telling the application and the log. Neither may disturb the schedule or leak arguments."""

import logging
import traceback
from collections.abc import Callable
from typing import TypeVar

from minionkit._checks import printable, quoted
from minionkit.errors import MinionkitError
from minionkit.scheduler._records import Run, Skip, SkipReason

T = TypeVar("T")

_log = logging.getLogger("minionkit.scheduler")

_UNPLANNED = {
    SkipReason.MAXRUNNING,
    SkipReason.MISSED,
    SkipReason.CLOCK_STEP,
    SkipReason.SHUTDOWN,
    SkipReason.UNCLAIMED,
}


def notify(hook: Callable[[T], object] | None, event: T) -> object:
    try:
        return hook(event) if hook else None
    except Exception as error:
        log_hook_failure(error)
        return None


def log_hook_failure(error: BaseException) -> None:
    _log.error("a hook raised %s", _describe(error))


def log_skip(skip: Skip) -> None:
    _log.log(logging.WARNING if skip.reason in _UNPLANNED else logging.INFO, "%s", skip)


def log_failure(run: Run, error: BaseException) -> None:
    _log.error("job %s failed with %s", quoted(run.job.name), _describe(error))


def _describe(error: BaseException) -> str:
    """The type and the place. Others' messages are left out: they often quote arguments."""
    if isinstance(error, MinionkitError):
        return f"{type(error).__name__}: {error}"
    places = [
        f"{frame.f_code.co_filename}:{n}" for frame, n in traceback.walk_tb(error.__traceback__)
    ]
    return printable(" at ".join([type(error).__name__, *places[-1:]]))
