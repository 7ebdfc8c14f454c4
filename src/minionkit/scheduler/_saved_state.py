"""Looks into a state file from outside the agent that it belongs to."""

import os
import time
from collections.abc import Callable
from datetime import datetime, tzinfo
from typing import TypeVar

from minionkit._messages import printable
from minionkit.clock import Clock
from minionkit.errors import UsageError
from minionkit.jobs import Schedule
from minionkit.jobs._internal import BadValue, find_zone, local_zone
from minionkit.scheduler._clock import WallClock
from minionkit.scheduler._records import Row, RunRecord, newest_first, to_datetime
from minionkit.scheduler._scheduler import Scheduler

T = TypeVar("T")


class SavedState:
    """A read-only view of a state file, which a live agent may be writing. It writes nothing.

    Attributes:
        agent_id: The agent's. Empty for a file that release 0.1 wrote.
        timezone: The agent's zone if that has a name, or else this machine's.
        saved_at: When the agent last wrote.
        agent_is_running: Whether the process that last wrote is alive.
        jobs: The names of the jobs that the file knows.
        loaded: Those that the agent was running when it last wrote: not removed or set aside.

    Raises:
        UsageError: The file is missing, cannot be read, or is not a state file.
    """

    def __init__(self, state_file: str | os.PathLike[str]) -> None:
        # Late, to keep importing light.
        from minionkit.scheduler._journal import folder, journal
        from minionkit.scheduler._journal import state_file as files

        self._path = journal.checked_path(state_file)
        self._contents = self._reading(lambda: files.read(self._path, WallClock(time).booted_at))
        agent, self._jobs = self._contents.agent, self._contents.jobs
        self.agent_id: str = agent.agent_id if agent else ""
        self.timezone: tzinfo = _zone_named(agent.timezone if agent else "")
        left = max((job.left or 0.0 for job in self._jobs.values()), default=0.0)
        self.saved_at: datetime = to_datetime(agent.saved_at if agent else left, self.timezone)
        self.agent_is_running: bool = bool(agent and folder.is_alive(self._path, agent.process))
        self.jobs: tuple[str, ...] = tuple(self._jobs)
        self.loaded: frozenset[str] = frozenset(
            n for n in self.jobs if not self._jobs[n].was_absent
        )

    def history(self, name: str | None = None) -> list[RunRecord]:
        """As `Scheduler.history`. A run that was running when the agent died is `interrupted`."""
        from minionkit.scheduler._journal.state_file import history

        has_history = not self._contents.is_version1
        rows = self._reading(lambda: history(self._path, name)) if has_history else []
        return newest_first(map(self._as_it_is_now, rows), lambda name: self.timezone)

    def scheduler(
        self,
        schedule: Schedule,
        *,
        agent_id: str | None = None,
        timezone: str | tzinfo | None = None,
        clock: Clock = time,
    ) -> Scheduler:
        """A copy of the agent's scheduler, for `status` and `preview`. It has no state file.

        If the agent is not running, the copy shows what would happen if it started now.

        Args:
            schedule: The agent's schedule, which the state file does not hold.
            agent_id: In place of the saved one.
            timezone: In place of the saved one.
            clock: For tests.
        """
        scheduler = Scheduler(
            agent_id=self.agent_id if agent_id is None else agent_id,
            timezone=timezone or self.timezone,
            clock=clock,
            aligned=bool(self._contents.agent and self._contents.agent.aligned),
        )
        for name, job in self._jobs.items():
            rows = tuple(map(self._as_it_is_now, job.rows))
            scheduler._core.jobs.absent[name] = job._replace(rows=rows)
        is_start = not self.agent_is_running
        scheduler._core.locked(lambda now: scheduler._core.update(schedule, now, is_start=is_start))
        scheduler._core.runs.skipped.clear()  # it is the agent that reports these
        scheduler._core.reporter.lines.clear()
        return scheduler

    def _as_it_is_now(self, row: Row) -> Row:
        return row if self.agent_is_running else row.after_death()

    def _reading(self, read: Callable[[], T]) -> T:
        from minionkit.scheduler._journal import database, state_file

        try:
            if state_file.identity(self._path) is None:
                fault = "does not exist; give the path that the agent has as state_file"
            elif not os.access(self._path, os.R_OK):
                fault = "is private to the agent; read it as the agent's user"
            else:
                return read()
        except database.NotOurs as error:
            fault = f"{error}; give the path that the agent has as state_file"
        except state_file.FAULTS as error:
            kind = "is damaged" if database.is_damage(error) else "cannot be read"
            fault = f"{kind} ({state_file.explain(error)})"
        raise UsageError(printable(f"run state {self._path} {fault}"))


def _zone_named(name: str) -> tzinfo:
    try:
        return find_zone(name)
    except BadValue:  # the agent follows its machine's zone, or has a tzinfo of its own
        return local_zone()
