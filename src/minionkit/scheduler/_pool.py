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
        linger: The seconds that an idle thread waits for another call.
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
            while self._lingering:
                self._lingering.popitem()[0].set()

    def _reserve_thread(self, call: Call) -> bool:
        """Whether the call needs a thread of its own. If not, it is queued."""
        with self._lock:
            self.unfinished += 1
            if self._lingering:
                self._lingering.popitem()[0].set()
            elif self._threads < self._limit:
                self._threads += 1
                return True
            if len(self._calls) == self._calls.maxlen:
                self.unfinished -= 1
                self.dropped += 1
            self._calls.append(call)
            return False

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
        wakeup.wait(self._linger)
        with self._lock:
            self._lingering.pop(wakeup, None)
            if self._calls:
                return self._calls.popleft()
            self._threads -= 1
            return None


def job_pool(clock: Clock) -> Pool:
    """The threads of one runner's jobs. It has no limit, since a job may never return."""
    return Pool(clock, "minionkit-job", linger=_LINGER)
