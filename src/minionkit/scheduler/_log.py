"""Telling the application and the log. Neither may disturb the schedule or leak arguments."""

import logging
from collections.abc import Callable, Coroutine
from datetime import timezone
from typing import TypeVar

from minionkit._messages import printable, quoted
from minionkit.errors import UsageError
from minionkit.jobs import Problem
from minionkit.scheduler._errors import describe_for_log
from minionkit.scheduler._records import Row, Run, Skip, SkipReason, to_datetime

T = TypeVar("T")

_log = logging.getLogger("minionkit.scheduler")

_UNPLANNED = {
    SkipReason.MAXRUNNING,
    SkipReason.MISSED,
    SkipReason.NOT_RUNNING,
    SkipReason.MAX_LATE,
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
    """Writes the log. Each line names the agent, since one process may host a thousand."""

    def __init__(self, agent_id: str) -> None:
        self._prefix = f"{printable(agent_id)}: " if agent_id else ""

    def notify(self, hook: Callable[[T], object], event: T) -> None:
        try:
            refuse_coroutine(hook(event))
        except (Exception, SystemExit) as error:
            self.hook_failed(error)

    def hook_failed(self, error: BaseException) -> None:
        _log.error("%sa hook raised %s", self._prefix, describe_for_log(error))

    def deferred_call_failed(self, error: Exception) -> None:
        _log.error(
            "%sa call from a signal handler raised %s", self._prefix, describe_for_log(error)
        )

    def set_aside(self, problem: Problem) -> None:
        _log.warning("%sset aside: %s", self._prefix, problem)

    def skipped(self, skip: Skip) -> None:
        level = logging.WARNING if skip.reason in _UNPLANNED else logging.INFO
        _log.log(level, "%sjob %s", self._prefix, skip)

    def failed(self, run: Run, error: BaseException) -> None:
        _log.error(
            "%sjob %s failed with %s", self._prefix, quoted(run.job.name), describe_for_log(error)
        )

    def interrupted(self, row: Row) -> None:
        when = to_datetime(row.started or row.at, timezone.utc).isoformat(" ", "seconds")
        message = "%sjob %s was interrupted: the agent died during the run that began at %s"
        _log.error(message, self._prefix, quoted(row.job), when)
