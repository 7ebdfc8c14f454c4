"""The scheduler's working parts, joined to the clock, the lock, the journal and the log.

`Scheduler` and the runners both drive an Engine, and use none of its private names.
"""

import functools
import itertools
import random
import sys
import time
from collections.abc import Callable
from datetime import tzinfo
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from minionkit.clock import Clock
from minionkit.jobs import Schedule
from minionkit.jobs._internal import local_zone
from minionkit.scheduler._calls import notify
from minionkit.scheduler._changes import Changes
from minionkit.scheduler._errors import ending_of
from minionkit.scheduler._job_state import SavedJob
from minionkit.scheduler._jobs import Jobs
from minionkit.scheduler._log import Reporter
from minionkit.scheduler._records import Row, Run, Skip, SkipReason, skip_of
from minionkit.scheduler._runs import Runs
from minionkit.scheduler._timeline.filters import MARGIN, NEVER
from minionkit.scheduler._timeline.timeline import LONG_DELAY
from minionkit.scheduler._transactions import Transactions, defer, is_interrupting

if TYPE_CHECKING:
    from minionkit.scheduler._journal.journal import Journal

T = TypeVar("T")

STEP_CHECK = 10.0  # how long to sleep at most while watching for a step
_STEP = 0.1  # the two clocks may disagree by this much before the wall clock counts as stepped
_RECHECK = 1.0  # seconds between looks at the machine's zone, and at writes that were put off
_CLOCK_SETTING = 3600.0  # a step this soon after the start is taken for the clock being set at boot


class RunnerPort(NamedTuple):
    """How an engine reaches its runner, from any thread."""

    wake: Callable[[], object]
    call_hook: Callable[[Callable[[Skip], object], Skip, Run], object]
    saves_itself: bool = False  # when woken; so the scheduler's callers never wait for the disk


class Engine:
    """Every change to a scheduler is one transaction here. It is safe across threads."""

    def __init__(
        self,
        *,
        agent_id: str,
        zone: tzinfo | None,
        clock: Clock,
        aligned: bool,
        state_file: object,
        on_skip: Callable[[Skip], object] | None,
    ) -> None:
        self.clock = clock
        self.reporter = Reporter(agent_id)
        self.runner: RunnerPort | None = None
        self._on_skip = on_skip
        self._time, self._elapsed = clock.time, elapsed_time(clock)
        self._offset = self._time() - self._elapsed()  # how far the wall clock is ahead
        self._follows_zone = zone is None
        self._checked = self._time() if zone is None or state_file is not None else NEVER
        self._started_after_boot: float | None = None  # in elapsed time
        self._unreported: list[Run] = []  # the oldest is last
        undo: list[tuple[Any, ...]] = []
        self.changes = Changes(undo, has_journal=state_file is not None)
        self.jobs = Jobs(self.changes, agent_id, zone or local_zone(), aligned=aligned)
        self.journal: Journal | None = None
        if state_file is not None:
            from minionkit.scheduler._journal import journal  # late, to keep importing light

            self.journal = journal.Journal(
                state_file, self.jobs, self.changes, self.reporter, self._elapsed
            )
            if self.journal.load(self._offset):
                self._started_after_boot = self._elapsed()
        self.runs = Runs(self.jobs, self.changes, itertools.count(self._first_number()))
        self._transactions = Transactions(undo, self.runs.rebuild)
        self._publish()

    # Transactions

    def transact(self, action: Callable[..., T], *args: object) -> T:
        """Call `action(*args, now)` as one transaction. Not for a signal handler."""
        try:
            return self._transactions.run(action, args, self._now)
        except BaseException:
            self.quiet = (self._time, self._elapsed, NEVER, NEVER, -NEVER)  # until the rollback
            raise

    def read(self, question: Callable[[float], T]) -> T:
        """Call `question(now)`. A signal handler gets the state as it is, even in mid-change."""
        return question(self._time()) if is_interrupting() else self.transact(question)

    def change(self, action: Callable[..., object], *args: object) -> None:
        """A transaction on the application's behalf: it is then saved, reported and acted on."""
        if is_interrupting():
            defer(functools.partial(self._change_later, action, *args))
            return
        self.transact(action, *args)
        runner = self.runner
        if runner:
            runner.wake()
        if not (runner and runner.saves_itself):
            self.save()
        self.report()

    def _change_later(self, action: Callable[..., object], *args: object) -> None:
        try:
            self.change(action, *args)
        except Exception as error:  # the signal handler that made the call has returned
            self.reporter.deferred_call_failed(error)

    def _now(self) -> float:
        read_time, read_elapsed, least, most, recheck = self.quiet
        now = read_time()
        if least < now - read_elapsed() < most and now < recheck:
            return now
        return self._follow_clock()

    def _follow_clock(self) -> float:
        """Allow for any step of the wall clock, and any change of zone. Returns the wall time."""
        now = self._time()
        step = now - self._elapsed() - self._offset
        if abs(step) >= _STEP:  # this thread may just have been held up between the two readings
            now = self._time()
            step = now - self._elapsed() - self._offset
        if abs(step) >= _STEP:
            self.changes.attribute(self, "_offset", self._offset + step)
            self.changes.attribute(self, "_checked", self._checked + step)
            self.runs.follow_step(step)
            self.runs.record_skips(self.jobs.follow_step(step, now, self._set_since(step)))
        if now >= self._checked + _RECHECK:
            zone = _zone_during(int(self._elapsed()), self._time) if self._follows_zone else None
            if zone and zone is not self.jobs.plain_rules.zone:
                self.runs.record_skips(self.jobs.follow_zone(zone, self._checked, now))
            self._checked = now
        if self.changes.unreported or (self.has_unsaved and not self.runner):
            self.runs.look_again()
        self._publish()
        return now

    def _set_since(self, step: float) -> float:
        """If the step is the clock being set after a boot, the wall time of this agent's start.

        A machine with no hardware clock boots at the time of its shutdown, hiding the downtime.
        """
        started = self._started_after_boot
        if started is None or step < LONG_DELAY or self._elapsed() - started > _CLOCK_SETTING:
            return -NEVER
        return started + self._offset - step - MARGIN

    def _publish(self) -> None:
        """Set `quiet`: all that an idle pass needs to rule out a step, in one look-up."""
        least, most = self._offset - _STEP, self._offset + _STEP
        self.quiet = (self._time, self._elapsed, least, most, self._checked + _RECHECK)

    def _first_number(self) -> int:
        """Run numbers go up across restarts, whatever the clock says, and differ between agents."""
        saved = (job for job in self.jobs.absent.values() if isinstance(job, SavedJob))
        latest = max((row.number for job in saved for row in job.rows), default=0)
        return max(latest, time.time_ns() // 10) + random.SystemRandom().randrange(2**12, 2**20)

    # The schedule

    def update(self, schedule: Schedule, now: float) -> None:
        if schedule is not self.jobs.schedule:
            self.runs.record_skips(self.jobs.update(schedule, now))

    def resume_copy(
        self, saved: dict[str, SavedJob], schedule: Schedule, *, is_start: bool
    ) -> None:
        """Go on from another agent's saved jobs, and report nothing."""
        self.jobs.absent.update(saved)
        self.transact(
            lambda now: self.runs.record_skips(self.jobs.update(schedule, now, is_start=is_start))
        )
        self.changes.unreported.clear()

    def history(self, name: str | None) -> list[Row]:
        if self.journal and not is_interrupting():
            return self.journal.history(name, self.transact)

        def latest(now: float) -> list[Row]:
            states = list(self.jobs) if name is None else [self.jobs.get(name)]
            return [row for state in states if state for row in state.latest_rows()]

        return self.read(latest)

    # For an application's own loop

    def start_due(self) -> list[Run]:
        """Start all that is due, and record that on disk."""
        started: list[Run] = []
        if self._transactions.is_open and is_interrupting():
            return started
        try:
            self.transact(self.runs.collect, started)
            if self.journal:
                self.save()
            if self.changes.unreported or self._unreported:
                self.report()
            return started
        except BaseException:  # Ctrl-C, most likely: the caller will never see these runs
            self.transact(self.runs.put_back, started)
            self.save()
            raise

    def finish(self, run: Run, error: BaseException | None) -> None:
        transactions = self._transactions
        if error is None and not self.journal:
            with transactions.lock:
                is_whole = not (transactions.is_open or transactions.undo)
                if is_whole and self.runs.end_simply(run, self._time()):
                    return
        self.change(self.runs.end, run, "ok" if error is None else ending_of(error), error, True)

    # For runners. They call `transact` with the methods of `runs`, several in one transaction if
    # they like: `collect`, `start_ready`; after a claim `check` and `start`, or `skip`; and at
    # last `end`. These do no I/O. A function may be called only once `save` has followed its start.

    def save(self, *, is_final: bool = False) -> None:
        """Write all changes so far to the state file, if there is one. This waits for the disk."""
        if self.journal and (is_final or self.journal.has_unsaved):
            if is_interrupting():
                defer(functools.partial(self.save, is_final=is_final))
            else:
                self.journal.save(self.transact, is_final=is_final)

    @property
    def has_unsaved(self) -> bool:
        """Whether `save` would wait for the disk."""
        return self.journal is not None and self.journal.has_unsaved

    def report(self) -> None:
        """Give the skips that have been recorded to the log and to `on_skip`."""
        if self.changes.unreported and not is_interrupting():
            self.transact(self._take_unreported)
        while True:
            try:
                run = self._unreported.pop()
            except IndexError:
                return
            self.reporter.skipped(skip := skip_of(run))
            if self._on_skip and (runner := self.runner):
                runner.call_hook(self._on_skip, skip, run)
            elif self._on_skip:
                notify(self.reporter, self._on_skip, skip, run)

    def _take_unreported(self, now: float) -> None:
        skips = [run for run in self.changes.unreported if run._state == "skipped"]
        self.changes.unreported.clear()
        self._unreported[:0] = reversed(skips)

    def abandon_queue(self, now: float) -> None:
        """The runner stops. Waiting runs stay owed if the journal can keep them, or are skipped."""
        if not (self.journal and self.journal.is_working):
            for run in (*self.runs.ready_internal, *self.runs.ready):
                self.runs.skip(run, SkipReason.SHUTDOWN)
        self.runs.look_again()


@functools.lru_cache(maxsize=1)
def _zone_during(second: int, clock: object) -> tzinfo:
    """The machine's zone, cached so that a proxy's schedulers share one stat a second."""
    return local_zone()


def elapsed_time(clock: Clock) -> Callable[[], float]:
    if clock is time and sys.platform == "linux":
        # Linux's monotonic clock stops in a suspend, which would then look like a step.
        return functools.partial(time.clock_gettime, time.CLOCK_BOOTTIME)
    return clock.monotonic
