"""What the scheduler and its runners tell the application."""

import enum
from datetime import datetime, timedelta, timezone, tzinfo
from typing import Literal

import attrs

from minionkit._messages import quoted
from minionkit.errors import MinionkitError
from minionkit.jobs import Job

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
LAST_INSTANT = 253_402_000_000.0  # late in 9999, where datetime ends


def to_datetime(instant: float, zone: tzinfo) -> datetime:
    # Windows refuses negative timestamps, which a boot in 1970 can produce.
    return (_EPOCH + timedelta(seconds=min(instant, LAST_INSTANT))).astimezone(zone)


class RunTimeout(MinionkitError):
    """The error of a run that outlasted its timeout, or the runner's shutdown."""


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
    SkipReason.WITHDRAWN: "the job was removed while the run waited its turn",
    SkipReason.SHUTDOWN: "the runner stopped while the run waited its turn",
    SkipReason.CLAIMED_ELSEWHERE: "another replica claimed it",
    SkipReason.UNCLAIMED: "its claim could not be confirmed",
}


class Run:
    """One launch of a job. Start `job.function`, then give the run to `Scheduler.finish`."""

    # Not a frozen attrs class: building one would take a fifth of the time that a launch costs.
    __slots__ = ("_at", "_forced", "_history", "_slot", "_zone", "job")

    def __init__(self, job: Job, slot: float, at: float, zone: tzinfo) -> None:
        self.job = job
        self._slot = slot
        self._at = at
        self._zone = zone
        self._forced = False  # asked for by run_now, so no filter applies
        self._history: History | None = None  # set while the run counts as running

    @property
    def slot(self) -> datetime:
        """The occurrence that this run stands for, before splay and lateness."""
        return to_datetime(self._slot, self._zone)

    @property
    def at(self) -> datetime:
        """When the run was handed out or, in a preview, will be."""
        return to_datetime(self._at, self._zone)

    def __repr__(self) -> str:
        return f"<Run of {quoted(self.job.name)} at {self.at.isoformat()}>"


@attrs.frozen(kw_only=True)
class Skip:
    """A run that was not started, and why. `str(skip)` says it in words.

    With `until`, it stands for all the job's runs from `slot` to that time. `error` is what
    kept a claim from being confirmed.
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
        cause = f" ({self.error})" if self.error else ""
        return f"{quoted(self.job.name)} skipped {span}: {self.reason.text}{cause}"


def skip_of(run: Run, reason: SkipReason, error: BaseException | None = None) -> Skip:
    return Skip(job=run.job, reason=reason, slot=run.slot, at=run.at, error=error)


@attrs.frozen(kw_only=True)
class Outcome:
    """How a run ended: its function's `result` or `error`, and the `seconds` that it took."""

    run: Run
    seconds: float
    result: object = attrs.field(default=None, repr=False)
    error: BaseException | None = attrs.field(default=None, repr=False)


@attrs.frozen(kw_only=True)
class JobStatus:
    """When a job will run, and why it didn't. Just one of `next_run` and `why_idle` is set."""

    next_run: datetime | None = None
    why_idle: str | None = None
    running: int = 0
    last_start: datetime | None = None
    last_outcome: Literal["ok", "failed", "timed out"] | None = None
    last_error: BaseException | None = attrs.field(default=None, repr=False)
    last_skip: Skip | None = None


@attrs.define(eq=False, weakref_slot=False)
class History:
    """What has happened to the job of one name. It outlives changes to the job."""

    running: int = 0
    claiming: int = 0  # how many of those have not started, since their claim is unanswered
    last_start: float | None = None
    has_ended: bool = False
    last_error: BaseException | None = None
    last_skip: Skip | None = None
    group: "list[History] | None" = None  # all that share this job's maxrunning, itself included

    @property
    def last_outcome(self) -> Literal["ok", "failed", "timed out"] | None:
        if self.last_error is None:
            return "ok" if self.has_ended else None
        return "timed out" if isinstance(self.last_error, RunTimeout) else "failed"
