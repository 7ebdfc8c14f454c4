"""A timeline's whole state, as plain data. Its fields are part of the state file's format."""

from typing import NamedTuple

from minionkit.scheduler._records import Cause
from minionkit.scheduler._timeline.filters import NEVER


class Extra(NamedTuple):
    """A single run that belongs to no track."""

    at: float
    slot: float
    cause: Cause
    due: float | None = None  # when it should have launched, if it makes up for a missed slot


class Progress(NamedTuple):
    """How far a job has got. All times are on the wall clock."""

    trigger: str  # identifies the trigger; progress applies to no other
    began: float
    rules: str = ""  # identifies the zone, filters and splay that the cursors were placed under
    enabled: bool = True
    origin: float = 0.0  # an interval's first slot
    start_up: float = -NEVER  # the slot that is an interval's start-up run
    done: float = -NEVER  # the regular track's latest slot that was run or skipped
    slot: float = NEVER  # and its next one
    dated_done: float = -NEVER
    dated_slot: float = NEVER
    extras: tuple[Extra, ...] = ()
    dropped: tuple[float, ...] = ()  # slots to skip on request
    seen_ahead: float | None = None  # how far the job had got before the clock went back
    ran: float = -NEVER  # the latest slot that really ran, or was skipped on request

    @property
    def latest_done(self) -> float:
        return max(self.done, self.dated_done)
