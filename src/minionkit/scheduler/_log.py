"""Telling the application and the log. Neither may disturb the schedule or leak arguments."""

import logging
from datetime import timezone

from minionkit._messages import printable, quoted
from minionkit.jobs import Problem
from minionkit.scheduler._errors import RunCancelled, describe_for_log
from minionkit.scheduler._records import Row, Run, Skip, SkipReason, to_datetime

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


class Reporter:
    """Writes the log. Each line names the agent, since one process may host a thousand."""

    def __init__(self, agent_id: str) -> None:
        self._prefix = f"{printable(agent_id)}: " if agent_id else ""
        self._drops_logged = 0
        self._is_hook_stuck = False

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
        name = quoted(run.job.name)
        if isinstance(error, RunCancelled):
            _log.warning("%sjob %s was cancelled", self._prefix, name)
        else:
            _log.error("%sjob %s failed with %s", self._prefix, name, describe_for_log(error))

    def interrupted(self, row: Row) -> None:
        when = to_datetime(row.started or row.at, timezone.utc).isoformat(" ", "seconds")
        message = "%sjob %s was interrupted: the agent died during the run that began at %s"
        _log.error(message, self._prefix, quoted(row.job), when)

    def long_wait(self, waiting: list[tuple[Run, float]], holders: list[tuple[Run, float]]) -> None:
        _log.warning(
            "%swaiting for a place: %s. All places are held by: %s. "
            "Give those jobs a timeout, or raise max_running",
            *(self._prefix, _list_runs(waiting), _list_runs(holders)),
        )

    def hooks_behind(self, dropped: int, *, is_stuck: bool) -> None:
        """Given the runner's count of dropped calls, which is logged each time it has doubled."""
        if is_stuck and not self._is_hook_stuck:
            _log.warning("%sa hook has not returned for a minute; give it a timeout", self._prefix)
        self._is_hook_stuck = is_stuck
        if dropped > 2 * self._drops_logged or dropped < self._drops_logged:
            self._drops_logged = dropped
            if dropped:
                _log.error("%sa hook is too slow; calls dropped so far: %d", self._prefix, dropped)

    def hook_blocked_loop(self, run: Run | None, seconds: float) -> None:
        _log.error(
            "%sa hook called for job %s blocked the event loop, and so every job, for %.1f s; "
            "make it async, and pass its blocking work to asyncio.to_thread",
            *(self._prefix, quoted(run and run.job.name), seconds),
        )

    def hooks_unfinished(self, count: int) -> None:
        message = "%sthe runner stopped before its hooks finished (calls left: %d); raise grace"
        _log.error(message, self._prefix, count)

    def forked(self) -> None:
        message = "%sa runner does not survive a fork; to run jobs in the child, start it again"
        _log.warning(message, self._prefix)


def _list_runs(runs: list[tuple[Run, float]]) -> str:
    named = ", ".join(f"{quoted(run.job.name)} for {seconds:.0f} s" for run, seconds in runs[:16])
    return f"{named} and {len(runs) - 16} more" if len(runs) > 16 else named
