"""What the scheduler and its runners tell the application."""

import enum
import time
from collections.abc import Callable, Iterable
from datetime import datetime, tzinfo
from typing import Any, Literal, NamedTuple

import attrs

from minionkit import _checks, _datetimes
from minionkit._messages import quoted
from minionkit._threads import new_wakeup
from minionkit.clock import Clock
from minionkit.jobs import Job
from minionkit.scheduler._errors import Ending, describe_for_history, describe_for_log

LAST_INSTANT = 253_402_000_000.0  # late in 9999, where datetime ends
_FIRST_INSTANT = -62_135_000_000.0
CLEAN_UP = 1.0  # seconds that a stopping runner gives to hooks, and to jobs that it told to stop

StopReason = Literal["timeout", "cancel", "stop"]
Cause = Literal["schedule", "start", "catch_up", "postponed", "manual", "retry", "skip_function"]
State = Literal["waiting", "running", "skipped"] | Ending
Stage = Literal["delayed", "ready", "taken", "claiming"]


def to_datetime(instant: float, zone: tzinfo) -> datetime:
    return _datetimes.to_datetime(max(min(instant, LAST_INSTANT), _FIRST_INSTANT), zone)


def to_datetime_if_any(instant: float | None, zone: tzinfo) -> datetime | None:
    return None if instant is None else to_datetime(instant, zone)


class SkipReason(str, enum.Enum):
    """Why a run was not started. Each value is a stable code."""

    DISABLED = "disabled"
    DRY_RUN = "dry_run"
    BEFORE_AFTER = "before_after"
    PAST_UNTIL = "past_until"
    OUTSIDE_RANGE = "outside_range"
    IN_SKIP_RANGE = "in_skip_range"
    SKIP_EXPLICIT = "skip_explicit"
    REQUESTED = "requested"
    MAXRUNNING = "maxrunning"
    MISSED = "missed"
    NOT_RUNNING = "not_running"
    CLOCK_STEP = "clock_step"
    PAST = "past"
    WITHDRAWN = "withdrawn"
    SHUTDOWN = "shutdown"
    CLAIMED_ELSEWHERE = "claimed_elsewhere"
    UNCLAIMED = "unclaimed"
    MAX_LATE = "max_late"
    SUPERSEDED = "superseded"

    def __str__(self) -> str:
        return self.value

    @property
    def text(self) -> str:
        """The reason in words."""
        return _IN_WORDS[self]


_IN_WORDS = {
    SkipReason.DISABLED: "the job or the whole schedule is disabled",
    SkipReason.DRY_RUN: "the job has dry_run set",
    SkipReason.BEFORE_AFTER: "its 'after' time has not come",
    SkipReason.PAST_UNTIL: "its 'until' time has passed",
    SkipReason.OUTSIDE_RANGE: "its range does not allow it",
    SkipReason.IN_SKIP_RANGE: "it falls in skip_during_range",
    SkipReason.SKIP_EXPLICIT: "it is listed in skip_explicit",
    SkipReason.REQUESTED: "it was skipped or postponed on request",
    SkipReason.MAXRUNNING: "earlier runs are still going (maxrunning)",
    SkipReason.MISSED: "the scheduler was held up, and missed runs count as one",
    SkipReason.NOT_RUNNING: "the agent was not running",
    SkipReason.CLOCK_STEP: "the clock was set past it",
    SkipReason.PAST: "all of its times have passed",
    SkipReason.WITHDRAWN: "the job was removed from the schedule, or its trigger was changed",
    SkipReason.SHUTDOWN: "the runner stopped while the run waited its turn",
    SkipReason.CLAIMED_ELSEWHERE: "another replica claimed it",
    SkipReason.UNCLAIMED: "its claim could not be confirmed",
    SkipReason.MAX_LATE: "it could not start within max_late",
    SkipReason.SUPERSEDED: "the retry gave way to the job's next run",
}


class Run:
    """One launch of a job. Start `job.function`, then give the run to `Scheduler.finish`.

    Attributes:
        job: The job as it was when the run started.
        agent_id: The scheduler's, which in a proxy names the device.
        attempt: 1, or more for a retry.
        cause: `schedule`, `start`, `catch_up`, `postponed`, `manual`, `retry` or `skip_function`.
    """

    job: Job
    agent_id: str
    attempt: int
    cause: Cause

    # This is the one form of a run inside the scheduler, where a skip is a Run too. An underscore
    # hides a field from users, and not from this package.
    def __init__(
        self, job: Job, slot: float, at: float, zone: tzinfo, cause: Cause = "schedule"
    ) -> None:
        self.job = job
        self.cause = cause
        self.agent_id = ""
        self.attempt = 1
        self._slot = slot
        self._due = slot  # when it should have started; max_late counts from here
        self._at = at
        self._zone = zone
        self._owner: Any = None  # its `JobState`, once it has been recorded
        self._number = 0  # grows with each run that the agent records
        self._state: State = "waiting"
        self._stage: Stage | None = None  # where it is, until it is released; see `_runs`
        self._started: float | None = None
        self._ended: float | None = None
        self._until: float | None = None  # the end of a skipped stretch
        self._reason: SkipReason | str | None = None
        self._error: BaseException | None = None
        self._will_retry: bool | None = False  # None: it died with the agent, and is undecided
        self._is_outlived = False  # its job's trigger has changed since, so it is not retried
        self._is_unheard = False  # it has ended, and no call of `on_outcome` for it has returned
        # A runner sets these.
        self._module: str | None = None  # of its function
        self._clock: Clock | None = None
        self._stop_reason: StopReason | None = None
        self._listeners: list[Callable[[StopReason], object]] = []
        self._clean_up = 0.0  # seconds that a stopping runner waits, once it has told it to stop

    @property
    def id(self) -> str:
        """Unique among the agent's runs and attempts, and the same after a restart."""
        return f"{self._number:x}"

    @property
    def slot(self) -> datetime:
        """The occurrence that this run stands for, before splay and lateness."""
        return to_datetime(self._slot, self._zone)

    @property
    def at(self) -> datetime:
        """When the scheduler found the run due or, in a preview, will."""
        return to_datetime(self._at, self._zone)

    @property
    def stop_reason(self) -> StopReason | None:
        """Why the runner has given up on this run: `timeout`, `cancel` or `stop`. Else None.

        A long job in a thread should look now and then, and return once it is set.
        """
        if self._stop_reason is None:
            self._clean_up = max(self._clean_up, CLEAN_UP)  # a job that looks is worth waiting for
        return self._stop_reason

    def wait_for_stop(self, seconds: float) -> bool:
        """Sleep in a thread, but wake as soon as `stop_reason` is set. Returns whether it is."""
        seconds = _checks.seconds("seconds", seconds, allow_zero=True)
        wakeup = new_wakeup(self._clock or time)
        self._listen_for_stop(listener := lambda reason: wakeup.set(), clean_up=CLEAN_UP)
        wakeup.wait(seconds)
        self._listeners.remove(listener)
        return self.stop_reason is not None

    def _listen_for_stop(self, listener: Callable[[StopReason], object], clean_up: float) -> None:
        """Have `listener` called, perhaps twice, if the run is or has been told to stop."""
        self._clean_up = max(self._clean_up, clean_up)
        self._listeners.append(listener)
        if self._stop_reason:
            listener(self._stop_reason)

    def _tell_listeners(self) -> None:
        if self._stop_reason:
            for listener in self._listeners.copy():
                listener(self._stop_reason)

    def __getstate__(self) -> dict[str, object]:
        """A copy, which may be for another process, has no ties to the scheduler."""
        return vars(self) | {"_owner": None, "_clock": None, "_error": None, "_listeners": []}

    def __repr__(self) -> str:
        return f"<Run of {quoted(self.job.name)} at {self.at.isoformat()}>"


@attrs.frozen(kw_only=True)
class Skip:
    """A run that was not started, and why. `str(skip)` says it in words.

    Attributes:
        job: The job.
        reason: Why it was not started.
        slot: The occurrence that was skipped.
        at: When the scheduler recorded the skip.
        until: If set, the skip stands for all the job's slots from `slot` on. This is the last of
            them, or the moment when the window that blocks them ends.
        error: What kept a claim from being confirmed.
    """

    job: Job
    reason: SkipReason
    slot: datetime
    at: datetime
    until: datetime | None = None
    error: BaseException | None = None

    def __str__(self) -> str:
        span = self.slot.isoformat(" ", "seconds")
        span = f"from {span} to {self.until.isoformat(' ', 'seconds')}" if self.until else span
        cause = f" ({describe_for_log(self.error)})" if self.error is not None else ""
        return f"{quoted(self.job.name)} skipped {span}: {self.reason.text}{cause}"


def skip_of(run: Run) -> Skip:
    """The public form of a skipped run."""
    return Skip(
        job=run.job,
        reason=SkipReason(run._reason),
        slot=run.slot,
        at=run.at,
        until=to_datetime_if_any(run._until, run._zone),
        error=run._error,
    )


@attrs.frozen(kw_only=True)
class Outcome:
    """How a run ended.

    Attributes:
        run: The run.
        seconds: How long it took.
        result: What its function returned.
        error: What its function raised, or why the runner ended it. None if it succeeded.
        will_retry: Whether another attempt is to follow. False for the last one.
    """

    run: Run
    seconds: float
    result: object = attrs.field(default=None, repr=False)
    error: BaseException | None = attrs.field(default=None, repr=False)
    will_retry: bool = False

    @property
    def reason(self) -> str | None:
        """The error as the history has it: text that is safe to send, with no job's arguments."""
        if self.error is None:
            return None
        is_recorded = self.error is self.run._error and self.run._reason
        return str(self.run._reason) if is_recorded else describe_for_history(self.error)

    def to_dict(self) -> dict[str, Any]:
        """JSON data about the run. It holds no arguments, result or error message."""
        run = self.run

        def text(instant: float | None) -> str | None:
            return None if instant is None else to_datetime(instant, run._zone).isoformat()

        return {
            "id": run.id,
            "agent_id": run.agent_id,
            "job": run.job.name,
            "function": run.job.function,
            "attempt": run.attempt,
            "cause": run.cause,
            "slot": text(run._slot),
            "started": text(run._started),
            "ended": text(run._ended),
            "seconds": self.seconds,
            "ok": self.error is None,
            "outcome": run._state,
            "will_retry": self.will_retry,
            "reason": self.reason,
        }


@attrs.frozen(kw_only=True)
class JobStatus:
    """When a job will run, and why it didn't. Just one of `next_run` and `why_idle` is set.

    Attributes:
        next_run: The next launch or retry. It is in the past while a run waits for its turn.
        why_idle: Why no run is ahead, in words.
        running: How many runs are under way.
        waiting: How many runs wait for a place, a claim, or the time of their retry.
        last_start: When a run last started.
        last_outcome: How the last run to end did so.
        last_error: What that run raised. Unlike the rest, it does not outlive a restart.
        last_success: When a run last ended well.
        last_skip: The latest skip.
    """

    next_run: datetime | None = None
    why_idle: str | None = None
    running: int = 0
    last_start: datetime | None = None
    last_outcome: Ending | None = None
    last_error: BaseException | None = attrs.field(default=None, repr=False)
    last_skip: Skip | None = None
    last_success: datetime | None = None
    waiting: int = 0


@attrs.frozen(kw_only=True)
class RunRecord:
    """One run or skip in a job's history. It holds no arguments, result or error message.

    Attributes:
        id: The `Run`'s id.
        job: The job's name.
        slot: The occurrence that it stands for. Retries share it with the first attempt.
        until: The end of the stretch, if this skip stands for several slots.
        attempt: 1, or more for a retry.
        cause: As in `Run`.
        due: When it was meant to start, after splay or a retry's delay.
        started: When it started, if it did.
        ended: When it ended, if it started and that is known.
        outcome: `waiting`, `running`, `ok`, `failed`, `timed out`, `cancelled`, `interrupted` or
            `skipped`.
        reason: A skip's `SkipReason`, or an error's type, status and place as text.
    """

    id: str
    job: str
    slot: datetime
    until: datetime | None
    attempt: int
    cause: Cause
    due: datetime
    started: datetime | None
    ended: datetime | None
    outcome: State
    reason: SkipReason | str | None


class Row(NamedTuple):
    """A run or skip as the journal stores it."""

    job: str
    number: int
    state: State
    cause: Cause
    attempt: int
    slot: float
    due: float
    at: float
    until: float | None
    started: float | None
    ended: float | None
    reason: str | None
    will_retry: bool | None = False
    is_unheard: bool = False

    @classmethod
    def of(cls, run: Run) -> "Row":
        return cls(
            run.job.name,
            run._number,
            run._state,
            run.cause,
            run.attempt,
            run._slot,
            run._due,
            run._at,
            run._until,
            run._started,
            run._ended,
            None if run._reason is None else str(run._reason),
            run._will_retry,
            run._is_unheard,
        )

    def after_death(self) -> "Row":
        """This record, given that the process which wrote it has ended."""
        if self.state != "running":
            return self
        reason = "the agent ended during the run"
        return self._replace(state="interrupted", reason=reason, will_retry=None, is_unheard=True)

    def to_run(self, job: Job, zone: tzinfo) -> Run:
        run = Run(job, self.slot, self.at, zone, self.cause)
        run._number, run._state, run.attempt = self.number, self.state, self.attempt
        run._due, run._until, run._reason = self.due, self.until, self.reason
        run._started, run._ended = self.started, self.ended
        run._will_retry, run._is_unheard = self.will_retry, self.is_unheard
        return run

    def to_record(self, zone: tzinfo) -> RunRecord:
        return RunRecord(
            id=f"{self.number:x}",
            job=self.job,
            slot=to_datetime(self.slot, zone),
            until=to_datetime_if_any(self.until, zone),
            attempt=self.attempt,
            cause=self.cause,
            due=to_datetime(self.due, zone),
            started=to_datetime_if_any(self.started, zone),
            ended=to_datetime_if_any(self.ended, zone),
            outcome=self.state,
            reason=SkipReason(self.reason) if self.state == "skipped" else self.reason,
        )


def newest_first(rows: Iterable[Row], zone_of: Callable[[str], tzinfo]) -> list[RunRecord]:
    return [row.to_record(zone_of(row.job)) for row in sorted(rows, key=lambda row: -row.number)]
