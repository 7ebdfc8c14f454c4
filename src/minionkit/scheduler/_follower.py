"""Keeps a scheduler in step with a store, or with any function that returns a schedule."""

import asyncio
import contextvars
import math
from collections.abc import Callable
from functools import partial

from minionkit._loops import SharedThreads, call_soon, resolve
from minionkit._messages import quoted
from minionkit._threads import Call, attempt
from minionkit.errors import UsageError
from minionkit.jobs import Schedule
from minionkit.scheduler._core import Core
from minionkit.scheduler._errors import clear_frames, describe_for_log

_SLOW = 30.0  # seconds of one read that count as a fault


class Follower:
    """Reads the schedule in a thread, every second. On a fault the last one runs on.

    It begins when it is made, on the loop. It is a chain of timers and not a task, so nothing that
    users' code cancels can end it.
    """

    def __init__(self, read: Callable[[], Schedule], core: Core, wake: Call) -> None:
        self._read, self._core, self._clock, self._wake = read, core, core.clock, wake
        self._loop = asyncio.get_running_loop()
        self._threads = SharedThreads.named("reads", core.clock)
        self._fault: str | None = None
        self._reading_since: float | None = None
        self._is_stopped = False
        self.first_read: asyncio.Future[None] = self._loop.create_future()
        self._poll()

    @property
    def problem(self) -> str | None:
        since, fault = self._reading_since, self._fault
        if since is not None and self._clock.monotonic() - since > _SLOW:
            fault = f"no answer for {_SLOW:g} s"
        return fault and f"the schedule cannot be read ({fault}), so the last one runs on"

    def stop(self) -> None:
        self._is_stopped = True
        self._timer.cancel()

    def _poll(self) -> None:
        # On the whole second, so that a proxy's 1,000 followers wake their loop and a thread once.
        self._timer = self._loop.call_at(math.floor(self._loop.time() + 1.1), self._poll)
        if self._reading_since is None:
            self._reading_since = self._clock.monotonic()
            self._threads.submit(partial(contextvars.copy_context().run, self._work))

    def _work(self) -> None:
        _, error = attempt(self._update)
        before, self._fault = self._fault, None if error is None else describe_for_log(error)
        clear_frames(error)
        self._reading_since = None
        if self._fault != before:
            self._wake()
        if not self.first_read.done():
            call_soon(self._loop, resolve, self.first_read)

    def _update(self) -> None:
        if self._is_stopped:  # while this waited for a thread
            return
        schedule = self._read()
        if not isinstance(schedule, Schedule):
            raise UsageError(f"schedule= must return a Schedule, not {quoted(schedule)}")
        if schedule is not self._core.jobs.schedule and not self._is_stopped:
            self._core.locked(self._core.update, schedule)
            self._wake()  # the runner saves it, so that a stalled disk holds up no read
