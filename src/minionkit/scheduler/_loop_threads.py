"""The threads that all the runners on one event loop share.

With threads of their own, a proxy's 1,000 devices would start 1,000 at once. The loop's executor
will not do, since users' code can fill it.
"""

import asyncio
import threading
import time
import weakref
from collections.abc import Callable

from minionkit._threads import new_wakeup
from minionkit.clock import Clock
from minionkit.scheduler._calls import Answer, attempt
from minionkit.scheduler._pool import Call, Pool

_SAVING_THREADS = 4
_CLAIM_THREADS = 24
_SLOW_CLAIM = 1.0  # seconds
_SLOW_HOOK = 1.0  # seconds of real time, even under a fake clock

_by_loop: "weakref.WeakKeyDictionary[object, LoopThreads]" = weakref.WeakKeyDictionary()


class LoopThreads:
    """Use it on the loop. It must not refer to the loop, or neither would ever be freed."""

    def __init__(self, clock: Clock) -> None:
        self.savers = Pool(clock, "minionkit-save", limit=_SAVING_THREADS)
        self._claims = Pool(clock, "minionkit-claim", limit=_CLAIM_THREADS)
        self._is_resizing = False
        self._watcher = Pool(time, "minionkit-watch", limit=1, backlog=1)
        self._wake_watcher = new_wakeup(time)

    @staticmethod
    def of(loop: asyncio.AbstractEventLoop, clock: Clock) -> "LoopThreads":
        if loop not in _by_loop:
            _by_loop[loop] = LoopThreads(clock)
        return _by_loop[loop]

    def submit_claim(self, call: Call) -> None:
        self._claims.submit(call)
        if not self._is_resizing:
            self._resize()

    def _resize(self) -> None:
        """Keep half the threads free of slow claims, so that hung ones cannot starve the rest."""
        self._claims.set_limit(max(_CLAIM_THREADS, 2 * self._claims.count_slow(_SLOW_CLAIM)))
        self._is_resizing = self._claims.has_backlog
        if self._is_resizing:
            asyncio.get_running_loop().call_later(_SLOW_CLAIM / 4, self._resize)

    def attempt_watched(self, hook: Callable[..., object], event: object, on_slow: Call) -> Answer:
        """Call a plain hook here. If it holds up the loop, another thread calls `on_slow`.

        The hook itself cannot go to a thread, since it may use the loop's objects.
        """
        deadline = time.monotonic() + _SLOW_HOOK
        settled = threading.Lock()  # taken by the hook's end or by the report, whichever is first

        def watch() -> None:
            while not settled.locked() and (left := deadline - time.monotonic()) > 0:
                self._wake_watcher.wait(left)
            if settled.acquire(blocking=False):
                on_slow()

        self._watcher.post(watch)
        try:
            return attempt(hook, event)
        finally:
            if settled.acquire(blocking=False) and time.monotonic() >= deadline:
                on_slow()  # the hook held the GIL

    def release_watcher(self) -> None:
        """Let the watching thread end now, and not up to a second after the last hook."""
        self._wake_watcher.set()
