"""Daemon threads that start on demand. Unlike an executor's, they never hold up an exit."""

import math
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from minionkit._threads import Wakeup, new_wakeup, start_thread
from minionkit.clock import Clock

Call = Callable[[], object]

_LINGER = 0.05  # seconds that a job's thread waits for the next run of a burst


class Pool:
    """Makes calls in at most `limit` threads. The calls must not raise.

    Args:
        backlog: How many calls may wait for a thread. Beyond it, the oldest are dropped.
        linger: The seconds that an idle thread waits for another call. Waking a thread costs more
            than a quick call, so idle threads are woken one at a time: each wakes the next before
            it begins its own call, if there are still calls for it.
        on_idle: Called when the last call has returned.
    """

    def __init__(
        self,
        clock: Clock,
        name: str,
        *,
        limit: float = math.inf,
        backlog: int | None = None,
        linger: float = 0.0,
        on_idle: Call | None = None,
    ) -> None:
        self.unfinished = 0
        self.dropped = 0
        self._clock, self._name, self._on_idle = clock, name, on_idle
        self._limit, self._linger = limit, linger
        self._calls: deque[Call] = deque(maxlen=backlog)
        self._threads = 0
        self._began: dict[int, float] = {}  # when each busy thread began its call
        self._lingering: dict[Wakeup, None] = {}
        self._lock = threading.Lock()

    @property
    def has_backlog(self) -> bool:
        return bool(self._calls)

    def count_slow(self, seconds: float) -> int:
        """How many calls have been going for `seconds` or more."""
        latest = self._clock.monotonic() - seconds
        return sum(began <= latest for began in self._began.copy().values())

    def submit(self, call: Call) -> None:
        """Make the call in another thread. Raises RuntimeError if the process can start none."""
        if self._reserve_thread(call):
            try:
                start_thread(self._clock, lambda: self._work(call), name=self._name)
            except RuntimeError:
                with self._lock:
                    self._threads -= 1
                    self.unfinished -= 1
                raise

    def call_here(self, call: Call) -> None:
        """Lend the caller's thread to the pool, or queue the call if the pool is at its limit."""
        if self._reserve_thread(call):
            self._work(call)

    def set_limit(self, limit: int) -> None:
        """Change the limit, and start the threads that it allows for the calls that wait."""
        self._limit = limit
        for _ in range(min(len(self._calls), limit - self._threads)):
            with suppress(RuntimeError):  # no more threads: the calls wait for those there are
                self.submit(lambda: None)  # its thread goes on to the queue

    def close(self) -> None:
        """Let idle threads end at once."""
        with self._lock:
            self._linger = 0.0
            for wakeup in self._lingering:
                wakeup.set()

    def _reserve_thread(self, call: Call) -> bool:
        """Whether the call needs a thread of its own. If not, it is queued."""
        with self._lock:
            self.unfinished += 1
            if len(self._lingering) <= len(self._calls) and self._threads < self._limit:
                self._threads += 1
                return True
            if len(self._calls) == self._calls.maxlen:
                self.unfinished -= 1
                self.dropped += 1
            self._calls.append(call)
            if len(self._calls) == 1:
                self._wake_one()
            return False

    def _wake_one(self) -> None:
        if self._calls and self._lingering:
            next(reversed(self._lingering)).set()

    def _work(self, call: Call | None) -> None:
        thread = threading.get_ident()
        while call:
            self._began[thread] = self._clock.monotonic()
            call()
            del self._began[thread]
            call = self._next_call()

    def _next_call(self) -> Call | None:
        with self._lock:
            self.unfinished -= 1
            if self._calls:
                return self._calls.popleft()
            if self._on_idle and not self.unfinished:
                self._on_idle()
            if not self._linger:
                self._threads -= 1
                return None
            self._lingering[wakeup := new_wakeup(self._clock)] = None
        return self._wait_for_call(wakeup)

    def _wait_for_call(self, wakeup: Wakeup) -> Call | None:
        while True:
            was_woken = wakeup.wait(self._linger)
            with self._lock:
                if self._calls:
                    del self._lingering[wakeup]
                    call = self._calls.popleft()
                    self._wake_one()
                    return call
                if not (was_woken and self._linger):
                    del self._lingering[wakeup]
                    self._threads -= 1
                    return None


def job_pool(clock: Clock) -> Pool:
    """The threads of one runner's jobs. It has no limit, since a job may never return."""
    return Pool(clock, "minionkit-job", linger=_LINGER)
