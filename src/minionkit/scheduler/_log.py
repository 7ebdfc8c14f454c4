"""The scheduler's log, which may neither disturb the schedule nor leak arguments."""

import contextvars
import logging
from collections import deque
from collections.abc import Iterable
from datetime import timezone

from minionkit._log import Log
from minionkit._messages import printable, quoted
from minionkit._threads import drain
from minionkit.scheduler._errors import RunCancelled, describe_for_log
from minionkit.scheduler._records import Row, Run, Skip, SkipReason, to_datetime

_log = Log("minionkit.scheduler")

_BACKLOG = 100_000  # lines that a blocked handler may fall behind by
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
    """Log lines that wait for `flush`, so that no handler is called under a lock or on a loop.

    Each line names the agent, since one process may host a thousand.
    """

    def __init__(self, agent_id: str) -> None:
        self._prefix = f"{printable(agent_id)}: " if agent_id else ""
        self.lines: deque[tuple[contextvars.Context, int, str, tuple[object, ...]]]
        self.lines = deque(maxlen=_BACKLOG)

    def flush(self) -> None:
        for context, level, message, args in drain(self.lines):
            context.run(_log.log, level, "%s" + message, self._prefix, *args)

    def log(self, level: int, message: str, *args: object) -> None:
        if _log.isEnabledFor(level):
            self.lines.append((contextvars.copy_context(), level, message, args))

    def warning(self, message: str, *args: object) -> None:
        self.log(logging.WARNING, message, *args)

    def error(self, message: str, *args: object) -> None:
        self.log(logging.ERROR, message, *args)

    def hook_failed(self, error: BaseException) -> None:
        self.error("a hook raised %s", describe_for_log(error))

    def skipped(self, skip: Skip) -> None:
        self.log(logging.WARNING if skip.reason in _UNPLANNED else logging.INFO, "job %s", skip)

    def failed(self, run: Run, error: BaseException) -> None:
        name, why = quoted(run.job.name), describe_for_log(error, run._module)
        if isinstance(error, RunCancelled):
            self.warning("job %s was cancelled", name)
        elif run._will_retry:
            self.warning("job %s failed with %s, and will be tried again", name, why)
        else:
            self.error("job %s failed with %s", name, why)

    def interrupted(self, row: Row) -> None:
        when = to_datetime(row.started or row.at, timezone.utc).isoformat(" ", "seconds")
        message = "job %s was interrupted: the agent died during the run that began at %s"
        self.log(
            logging.WARNING if row.will_retry else logging.ERROR, message, quoted(row.job), when
        )

    def long_wait(self, ready: Iterable[Run], placed: dict[Run, float], now: float) -> None:
        waiting = [(run, now - run._at) for run in ready if run._stage == "ready"]
        holders = [(run, now - since) for run, since in placed.items()]
        self.warning(
            "waiting for a place: %s. All places are held by: %s. "
            "Give those jobs a timeout, or raise max_running",
            *(_list_runs(waiting), _list_runs(holders)),
        )


def _list_runs(runs: list[tuple[Run, float]]) -> str:
    named = ", ".join(f"{quoted(run.job.name)} for {seconds:.0f} s" for run, seconds in runs[:16])
    return f"{named} and {len(runs) - 16} more" if len(runs) > 16 else named
