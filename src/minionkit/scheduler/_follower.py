"""Keeps a scheduler in step with a store, or with any function that returns a schedule."""

import asyncio
from collections.abc import Callable

from minionkit._loops import in_thread
from minionkit._threads import Answer
from minionkit.clock import Clock
from minionkit.jobs import Schedule
from minionkit.scheduler._errors import describe_for_log
from minionkit.scheduler._scheduler import Scheduler

_PERIOD = 1.0
_SLOW = 30.0  # seconds of one read that count as a fault


class Follower:
    """Reads the schedule in a thread, every second. On a fault the last one runs on.

    It is a chain of callbacks and not a task, so nothing that users' code cancels can end it.
    """

    def __init__(
        self,
        clock: Clock,
        scheduler: Scheduler,
        read: Callable[[], Schedule],
        on_fault: Callable[[], object],
    ) -> None:
        self._scheduler, self._read, self._on_fault = scheduler, read, on_fault
        self._clock = clock
        self._fault: str | None = None
        self._reading_since: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._is_stopped = False

    @property
    def problem(self) -> str | None:
        since, fault = self._reading_since, self._fault
        if since is not None and self._clock.monotonic() - since > _SLOW:
            fault = f"no answer for {_SLOW:g} s"
        return fault and f"the schedule cannot be read ({fault}), so the last one runs on"

    def poll(self) -> "asyncio.Future[Answer]":
        """Read the schedule now, and from then on."""
        self._reading_since = self._clock.monotonic()
        reading = in_thread(self._clock, self._update)
        reading.add_done_callback(self._polled)
        return reading

    def stop(self) -> None:
        self._is_stopped = True
        if self._timer:
            self._timer.cancel()

    def _update(self) -> None:
        schedule = self._read()
        if not self._is_stopped:
            self._scheduler.update(schedule)

    def _polled(self, reading: "asyncio.Future[Answer]") -> None:
        _, error = reading.result()
        fault = None if error is None else describe_for_log(error)
        if fault != self._fault:
            self._on_fault()
        self._fault, self._reading_since = fault, None
        if not self._is_stopped:
            self._timer = reading.get_loop().call_later(_PERIOD, self.poll)
