"""A master's view of its agents' jobs."""

import heapq
import math
import threading
import time
from collections.abc import Iterator, Mapping
from datetime import datetime, tzinfo
from datetime import time as time_of_day
from typing import Any

from minionkit import _checks
from minionkit._messages import quoted
from minionkit.clock import Clock
from minionkit.errors import UsageError
from minionkit.jobs import Schedule, with_settings
from minionkit.jobs._internal import find_zone
from minionkit.monitor import _snapshot
from minionkit.monitor._reports import JobReport, JobState
from minionkit.monitor._timing import NEVER, NO_SLOT, Timing, timing_of
from minionkit.monitor._watch import Watch

_KEEP_REMOVED = 86_400
_SHORTEST_STALL = 10
_LONGEST_REASON = 500


class JobMonitor:
    """Knows which jobs failed or did not run, from the schedules and results that it is told of.

    It does no I/O, keeps no arguments or results, and is safe across threads. A result shows in
    `status` at once. Silence is detected only by `poll`, which visits only the jobs that changed.

    Args:
        grace: The seconds allowed for a result to arrive, beyond the job's splay and timeout.
        clock: For tests.
    """

    def __init__(self, *, grace: float = 300, clock: Clock = time) -> None:
        self._grace = _checks.seconds("grace", grace, allow_zero=True)
        self._clock = clock
        self._lock = threading.Lock()
        self._agents: dict[str, dict[str, Watch]] = {}
        # Dicts stand for ordered sets, so that changes come in a repeatable order.
        self._alarms: dict[int, dict[Watch, None]] = {}
        self._alarm_times: list[int] = []  # a heap, which may hold times that have no alarm left
        self._changed: dict[Watch, JobReport | None] = {}  # with a failure that no poll has told
        self._last_poll, self._last_gap = clock.time(), 0.0
        self._downtime = 0.0  # between a snapshot and its restore, until the next poll

    def expect(
        self, agent: str, schedule: Schedule, *, timezone: str | tzinfo | None = None
    ) -> None:
        """Say what an agent should run, and again whenever that changes. Repeats do no harm.

        Args:
            agent: The identity that you authenticated.
            schedule: Its whole schedule, with the problems.
            timezone: Its scheduler's zone. Without it, a job that names none is overdue only once
                it would be in every zone.
        """
        if not isinstance(agent, str) or not agent:
            raise UsageError(f"an agent's id must be text that is not empty, not {quoted(agent)}")
        if not isinstance(schedule, Schedule):
            raise UsageError(f"expect() takes what parse_schedule returns, not {quoted(schedule)}")
        zone = None if timezone is None else _zone_name(timezone)
        problems = _why_invalid(schedule)
        timings = {
            name: timing_of(with_settings(job, schedule.settings), zone)
            for name, job in schedule.jobs.items()
            if job.return_job and not job.dry_run and name not in problems
        }
        with self._lock:
            watches = self._agents.pop(agent, {})
            for name in dict.fromkeys([*watches, *schedule.jobs, *problems]):
                watch = watches.setdefault(name, Watch(agent, name))
                idle = JobState.UNWATCHED if name in schedule.jobs else JobState.REMOVED
                watch.problem = problems.get(name)
                self._plan(watch, timings.get(name), JobState.INVALID if watch.problem else idle)
            if watches:
                self._agents[agent] = watches

    def heard(
        self,
        agent: str,
        job: str,
        *,
        ok: bool,
        reason: str | None = None,
        at: datetime | None = None,
    ) -> bool:
        """Record the end of a run, or of one attempt at it.

        Args:
            agent: The identity that you authenticated.
            job: The job's name in the schedule.
            ok: Whether it succeeded.
            reason: Why it failed, in text that holds no secret. 500 characters are kept.
            at: When it ran, if that was not just now. It is only shown.

        Returns:
            False if no such job is expected of that agent. The result is then ignored.
        """
        _checks.flag("ok", ok)
        if reason is not None and not isinstance(reason, str):
            raise UsageError(f"reason must be text, not {quoted(reason)}")
        if at is not None and not (isinstance(at, datetime) and at.tzinfo):
            raise UsageError(f"at must be a datetime with a zone, not {quoted(at)}")
        with self._lock:
            watch = self._agents.get(agent, {}).get(job)
            if watch is None or watch.state is JobState.REMOVED:
                return False
            now = self._clock.time()
            # A retry, or a result that is overdue, does not show where an interval's slot was.
            may_be_late = watch.state in (JobState.FAILED, JobState.OVERDUE)
            watch.result = JobState.OK if ok else JobState.FAILED
            watch.reason = reason[:_LONGEST_REASON] if reason and not ok else None
            watch.last_run = at.timestamp() if at else now
            if ok:
                watch.last_success = watch.last_run
            if timing := watch.timing:
                doubt = NEVER if may_be_late else timing.allowance + self._grace
                # An agent whose clock is a little fast reports just before the slot.
                is_early = 0 < watch.due - now < min(self._grace, now - watch.since)
                since = watch.due if is_early and not timing.is_interval else now
                watch.is_overdue = False
                self._await_run(watch, since, doubt)
            self._note_change(watch)
            return True

    def poll(self) -> list[JobReport]:
        """Find the overdue jobs, and return each job whose state changed since the last poll.

        A failure is listed even if the job has succeeded since, and its recovery follows it.

        Call this at a steady pace. A gap of over 10 seconds, over `grace` and over twice the last
        gap is taken for a stall, in which results may have been lost. The runs that were due by
        then raise no alarm. The same goes for a step of the clock.
        """
        with self._lock:
            now = self._clock.time()
            gap = now - self._last_poll
            is_stall = gap > max(_SHORTEST_STALL, self._grace, 2 * self._last_gap)
            if self._downtime or is_stall or gap < -1:
                self._excuse_runs(now, deaf_for=self._downtime + gap)
            self._last_poll, self._last_gap, self._downtime = now, gap, 0.0
            while self._alarm_times and self._alarm_times[0] < now:
                for watch in self._alarms.pop(heapq.heappop(self._alarm_times), ()):
                    self._ring(watch)
            return list(self._take_changes())

    def status(self, agent: str) -> dict[str, JobReport]:
        """Return a report on each of an agent's jobs, by name. An unknown agent has none."""
        with self._lock:
            return {name: watch.report() for name, watch in self._agents.get(agent, {}).items()}

    def agents(self) -> frozenset[str]:
        """Return the ids of the agents that have jobs."""
        with self._lock:
            return frozenset(self._agents)

    def forget(self, agent: str) -> None:
        """Drop an agent and its jobs with no alarm, as when it has moved to another master."""
        with self._lock:
            for watch in self._agents.pop(agent, {}).values():
                self._set_alarm(watch, NEVER)
                self._changed.pop(watch, None)

    def snapshot(self) -> dict[str, Any]:
        """Return all that `restore` needs after a restart, as JSON data."""
        with self._lock:
            return _snapshot.write(self._watches(), self._clock.time())

    def restore(self, snapshot: Mapping[str, Any]) -> None:
        """Replace all that is known with a snapshot. Runs that were due meanwhile raise no alarm.

        Raises:
            InvalidSnapshot: It is damaged, or of a newer version. Nothing was changed.
        """
        watches, taken = _snapshot.read(snapshot)
        with self._lock:
            self._agents, self._alarms, self._alarm_times, self._changed = {}, {}, [], {}
            for watch in watches:
                self._agents.setdefault(watch.agent, {})[watch.job] = watch
                self._arm(watch)
                self._note_change(watch)
            self._last_poll = self._clock.time()
            self._downtime = self._last_poll - taken

    def _watches(self) -> Iterator[Watch]:
        return (watch for watches in self._agents.values() for watch in watches.values())

    def _plan(self, watch: Watch, timing: Timing | None, idle: JobState) -> None:
        """Follow the schedule. `idle` is the job's state if it has no timing."""
        if (timing and timing.job, idle) != (watch.timing and watch.timing.job, watch.idle):
            watch.timing, watch.idle = timing, idle
            self._await_run(watch, self._clock.time())
            self._note_change(watch)

    def _await_run(self, watch: Watch, since: float, doubt: float = NEVER) -> None:
        """Wait for the first run after `since`. An overdue job stays so, if it has a run ahead."""
        span = watch.timing.next_slot(since, doubt) if watch.timing else NO_SLOT
        if not watch.is_overdue or span.latest == NEVER:
            watch.since, watch.is_overdue = since, False
            watch.earliest, watch.due = span
            self._arm(watch)

    def _excuse_runs(self, now: float, deaf_for: float) -> None:
        """Stop waiting for the runs that may have ended unheard, or that a wrong clock chose."""
        for watch in self._watches():
            if watch.is_overdue:
                continue
            if watch.due <= now or watch.since > now + self._grace:
                self._await_run(watch, now)
            elif watch.timing and watch.earliest <= now:
                # The run may as well be still to come. Excuse only one such run in a row, or
                # frequent restarts would hide a job for ever. Deaf time does not count as silence.
                since = min(watch.since + deaf_for, now)
                self._await_run(watch, min(watch.timing.next_slot(since, NEVER).latest, now))
                watch.since = since

    def _arm(self, watch: Watch) -> None:
        if watch.timing and not watch.is_overdue:
            self._set_alarm(watch, watch.due + watch.timing.allowance + self._grace)
        elif watch.state is JobState.REMOVED:
            self._set_alarm(watch, watch.since + _KEEP_REMOVED)
        else:
            self._set_alarm(watch, NEVER)

    def _set_alarm(self, watch: Watch, at: float) -> None:
        if watch.alarm is not None:
            del self._alarms[watch.alarm][watch]
            if not self._alarms[watch.alarm]:
                del self._alarms[watch.alarm]
        watch.alarm = None if at == NEVER else math.ceil(at)
        if watch.alarm is not None:
            if watch.alarm not in self._alarms:
                self._alarms[watch.alarm] = {}
                heapq.heappush(self._alarm_times, watch.alarm)
            self._alarms[watch.alarm][watch] = None

    def _ring(self, watch: Watch) -> None:
        watch.alarm = None
        if watch.timing:
            watch.is_overdue = True
            self._note_change(watch)
        else:
            del self._agents[watch.agent][watch.job]
            if not self._agents[watch.agent]:
                del self._agents[watch.agent]

    def _note_change(self, watch: Watch) -> None:
        if watch.state is not watch.told:
            has_failed = watch.state is JobState.FAILED
            self._changed[watch] = watch.report() if has_failed else self._changed.get(watch)

    def _take_changes(self) -> Iterator[JobReport]:
        changed, self._changed = self._changed, {}
        for watch, failure in changed.items():
            if failure:
                watch.told = failure.state
                yield failure
            if watch.state is not watch.told:
                watch.told = watch.state
                yield watch.report()


def _zone_name(zone: str | tzinfo) -> str:
    """Spell a zone as a job's spec does, or raise UsageError."""
    offset = time_of_day(tzinfo=zone).isoformat()[8:] if isinstance(zone, tzinfo) else ""
    name = offset or str(zone)  # only a zone without daylight saving has an offset by itself
    find_zone(name)
    return name


def _why_invalid(schedule: Schedule) -> dict[str, str]:
    """Map each job that could never run to the cause."""
    causes: dict[str, str] = {}
    for problem in schedule.problems:
        is_error = problem.severity == "error"
        if problem.job is None:
            if is_error and problem.key and not schedule.settings.enabled:  # it stops every job
                causes |= dict.fromkeys(schedule.jobs, problem.message)
        elif problem.code == "never-runs" or (is_error and problem.job not in schedule.jobs):
            causes.setdefault(problem.job, problem.message)
    return causes
