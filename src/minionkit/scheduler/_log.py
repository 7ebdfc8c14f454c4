"""Telling the application and the log. Neither may disturb the schedule or leak arguments."""

import logging
import traceback
from collections.abc import Callable, Coroutine
from typing import TypeVar

from minionkit._messages import printable, quoted
from minionkit.errors import MinionkitError, UsageError
from minionkit.jobs import Problem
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


def refuse_coroutine(result: object) -> object:
    """An async function that nobody awaits would seem to have succeeded."""
    if isinstance(result, Coroutine):
        result.close()
        raise UsageError("an async function needs an AsyncRunner that is running")
    return result


class Reporter:
    """Each line names the agent, since one process may host a thousand."""

    def __init__(self, agent_id: str) -> None:
        self._prefix = f"{printable(agent_id)}: " if agent_id else ""

    def notify(self, hook: Callable[[T], object], event: T) -> None:
        try:
            refuse_coroutine(hook(event))
        except (Exception, SystemExit) as error:
            self.hook_failed(error)

    def hook_failed(self, error: BaseException) -> None:
        _log.error("%sa hook raised %s", self._prefix, _describe(error))

    def set_aside(self, problem: Problem) -> None:
        _log.warning("%sset aside: %s", self._prefix, problem)

    def skipped(self, skip: Skip) -> None:
        level = logging.WARNING if skip.reason in _UNPLANNED else logging.INFO
        _log.log(level, "%sjob %s", self._prefix, skip)

    def failed(self, run: Run, error: BaseException) -> None:
        _log.error("%sjob %s failed with %s", self._prefix, quoted(run.job.name), _describe(error))


def _describe(error: BaseException) -> str:
    """The type and the place. Others' messages are left out: they often quote arguments."""
    if isinstance(error, MinionkitError):
        return f"{type(error).__name__}: {error}"
    frames = traceback.walk_tb(error.__traceback__)
    places = [f"{frame.f_code.co_filename}:{line}" for frame, line in frames]
    return printable(" at ".join([type(error).__name__, *places[-1:]]))
