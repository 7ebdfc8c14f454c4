"""What a `Scheduler` shares with its runner: the state, the lock round it, and its journal."""

import os
import weakref
from collections.abc import Callable
from datetime import tzinfo
from typing import TYPE_CHECKING, Protocol, TypeVar

from minionkit._threads import after_fork, drain, lock_for_forks, off_main_thread
from minionkit.clock import Clock
from minionkit.jobs import Schedule
from minionkit.scheduler._changes import Changes
from minionkit.scheduler._clock import STEP_CHECK, WallClock
from minionkit.scheduler._current import current, notify
from minionkit.scheduler._jobs import Jobs
from minionkit.scheduler._log import Reporter
from minionkit.scheduler._records import Skip, skip_of
from minionkit.scheduler._runs import Runs
from minionkit.scheduler._timeline.changes import CLOCK_IS_SET
from minionkit.scheduler._timeline.filters import NEVER

if TYPE_CHECKING:
    from minionkit.scheduler._journal.journal import Journal

T = TypeVar("T")


class Attached(Protocol):
    """What a scheduler uses of its runner's `Service`."""

    is_async: bool
    fault_in: Callable[[str], str | None]

    @property
    def is_running(self) -> bool: ...
    def wake(self) -> None: ...


class Core:
    """One scheduler's state. Change `jobs` and `runs` only through `locked` or `change`."""

    def __init__(
        self,
        agent_id: str,
        zone: tzinfo | None,
        clock: Clock,
        state_file: str | os.PathLike[str] | None,
        aligned: bool,
        on_skip: Callable[[Skip], object] | None,
    ) -> None:
        self.clock, self._wall, self.on_skip = clock, WallClock(clock), on_skip
        self.follows_zone = zone is None
        self._zone_seen = clock.time()  # when the machine's zone was last found unchanged
        self._lock = lock_for_forks(order=1)
        self.reporter = Reporter(agent_id)
        self.changes = Changes(has_journal=state_file is not None)
        self.jobs = Jobs(self.changes, agent_id, zone or self._wall.zone(), aligned=aligned)
        self.journal: Journal | None = None
        if state_file is not None:
            from minionkit.scheduler._journal import journal  # late, to keep importing light

            parts = self.jobs, self.changes, self.reporter, self._wall
            self.journal = journal.Journal(state_file, *parts)
            off_main_thread(self.journal.load)
        self.runs = Runs(self.jobs, self.changes, self.reporter)
        self.service: Attached | None = None  # of the latest runner, until that has stopped
        _cores.add(self)
        self.reporter.flush()

    @property
    def runner(self) -> Attached | None:
        """The service, unless it was lost to a fork or with its loop."""
        service = self.service
        return service if service and service.is_running else None

    def locked(self, action: Callable[..., T], *args: object) -> T:
        """Call `action(*args, now)` with the lock held, where no signal can interrupt it."""

        def call() -> T:
            with self._lock:
                return action(*args, self._follow_clock())

        return off_main_thread(call)

    def change(self, action: Callable[..., object], *args: object) -> None:
        """`locked` for a call by the application: the change is acted on, saved and reported."""

        def change() -> None:
            self.locked(action, *args)
            if runner := self.runner:
                runner.wake()  # now, since the disk may stall
            if not (runner and runner.is_async):  # which saves by itself, so its loop never waits
                self.save()

        off_main_thread(change)
        self.report()

    def save(self, is_final: bool = False) -> None:
        if self.journal:
            self.journal.save(self.locked, is_final=is_final)

    def report(self) -> None:
        """Pass on the skips, and write the log. A runner does both where they hold up nobody."""
        if runner := self.runner:
            runner.wake()
            return
        for run in drain(self.runs.skipped):
            self.reporter.skipped(skip := skip_of(run))
            if self.on_skip:
                notify(self.reporter, self.on_skip, skip, run)
        self.reporter.flush()

    def update(self, schedule: Schedule, now: float, *, is_start: bool = True) -> None:
        """Follow `schedule`, and log the errors that are new in it. Hold the lock."""
        known = {(problem.job, problem.key, problem.code) for problem in self.jobs.errors()}
        self.runs.follow(self.jobs.update(schedule, now, is_start=is_start), now)
        for problem in self.jobs.errors():
            if (problem.job, problem.key, problem.code) not in known:
                self.reporter.warning("set aside: %s", problem)

    def time_to_wait(self) -> float:
        """The seconds until a loop without a runner should call `change`. Asking needs no lock."""
        has_runs = self.runs.ready or self.runs.ready_internal or self.runs.skipped
        has_work = has_runs or (self.journal and self.journal.has_unsaved)
        return 0.0 if has_work else self.time_to_due()

    def time_to_due(self) -> float:
        """The seconds until there is work to do under the lock. Asking needs no lock."""
        now, step = self._wall.read()
        if step or self._new_zone():
            return 0.0
        self._zone_seen = now
        wait = self.runs.next_due - now
        awaits_step = now < CLOCK_IS_SET and (self.jobs.read_the_calendar or self.journal)
        return min(wait, STEP_CHECK) if awaits_step and wait < NEVER else wait

    def _follow_clock(self) -> float:
        """Allow for any step of the wall clock, and any change of zone. Returns the wall time."""
        now, step = self._wall.read()
        if step:
            self._wall.booted_at += step
            self._zone_seen += step
            self.runs.follow(self.jobs.follow_step(step, now), now)
        if zone := self._new_zone():
            self.runs.follow(self.jobs.follow_zone(zone, self._zone_seen, now), now)
        self._zone_seen = now
        return now

    def _new_zone(self) -> tzinfo | None:
        zone = self._wall.zone() if self.follows_zone else None
        return None if zone is self.jobs.plain_rules.zone else zone


def _warn_of_fork() -> None:
    """A runner belongs to the process that started it. Going on here would run jobs twice."""
    running = [core for core in _cores if core.service]
    if running and current.get() is None:  # a job's own child is not expected to run jobs
        reporter = Reporter(running[0].jobs.agent_id)
        reporter.warning(
            "a runner does not survive a fork; to run jobs in the child, start it again"
        )
        reporter.flush()


_cores: "weakref.WeakSet[Core]" = weakref.WeakSet()
after_fork(_warn_of_fork)
