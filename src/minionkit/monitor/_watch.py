"""What is known of one job on one agent."""

from datetime import datetime

import attrs

from minionkit._datetimes import to_datetime
from minionkit.monitor._reports import JobReport, JobState
from minionkit.monitor._timing import NEVER, Timing


@attrs.define(eq=False, weakref_slot=False)
class Watch:
    """One job on one agent. Times are on the master's wall clock."""

    agent: str
    job: str

    # From the schedule: a timing, or else the state that says why no result is awaited.
    timing: Timing | None = None
    idle: JobState = JobState.NEW
    problem: str | None = None

    # The awaited run: the first after `since`, whose slot is between `earliest` and `due`.
    since: float = 0.0
    earliest: float = NEVER
    due: float = NEVER
    is_overdue: bool = False
    alarm: int | None = None  # the second at which it becomes overdue or, if removed, is forgotten

    result: JobState = JobState.NEW
    reason: str | None = None
    last_run: float | None = None
    last_success: float | None = None

    told: JobState | None = None  # its state at the last poll

    @property
    def state(self) -> JobState:
        if self.timing is None:
            return self.idle
        return JobState.OVERDUE if self.is_overdue else self.result

    def report(self) -> JobReport:
        return JobReport(
            agent=self.agent,
            job=self.job,
            state=self.state,
            last_run=_shown(self.last_run),
            last_success=_shown(self.last_success),
            next_due=_shown(self.due),
            reason=self.problem or self.reason,
        )


def _shown(time: float | None) -> datetime | None:
    return None if time is None or time == NEVER else to_datetime(time)
