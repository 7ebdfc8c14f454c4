"""The states of a watched job, and what the monitor says about one."""

import enum
from datetime import datetime
from typing import Any

import attrs

from minionkit._messages import printable


class JobState(str, enum.Enum):
    """What a master believes of a job. Each member equals its text, such as "overdue"."""

    NEW = "new"
    """No run has been heard of, and none is late."""
    OK = "ok"
    """Its last run succeeded."""
    FAILED = "failed"
    """Its last run failed."""
    OVERDUE = "overdue"
    """A run that was due has not been heard of."""
    INVALID = "invalid"
    """It could never run."""
    UNWATCHED = "unwatched"
    """It sends no results, so silence means nothing."""
    REMOVED = "removed"
    """It left the schedule less than a day ago."""

    def __str__(self) -> str:
        return self.value


@attrs.frozen(kw_only=True)
class JobReport:
    """The `state` of one `job` on one `agent`. `str()` gives a line. Times are aware, in UTC."""

    agent: str
    job: str
    state: JobState
    last_run: datetime | None
    """When it last ran, whether or not it succeeded."""
    last_success: datetime | None
    """When it last succeeded."""
    next_due: datetime | None
    """The latest that the awaited run is due, before its splay. In the past if it is overdue."""
    reason: str | None
    """Why it is invalid, or why its last run failed."""

    def to_dict(self) -> dict[str, Any]:
        """Return the report as JSON data, with times in ISO 8601."""
        fields = attrs.asdict(self) | {"state": self.state.value}
        return {
            name: value.isoformat(timespec="seconds") if isinstance(value, datetime) else value
            for name, value in fields.items()
        }

    def __str__(self) -> str:
        line = f"{self.agent}: {self.job} is {self.state}"
        if self.state is JobState.OVERDUE and self.next_due:
            line += f": it was due at {self.next_due:%Y-%m-%d %H:%M:%S} UTC"
        elif self.state in (JobState.FAILED, JobState.INVALID) and self.reason:
            line += f": {self.reason}"
        return printable(line)
