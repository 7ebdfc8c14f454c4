"""The threads that all the runners on one event loop share.

With threads of their own, a proxy's 1,000 devices would start 1,000 at once. The loop's executor
will not do, since users' code can fill it.
"""

import asyncio
import weakref

from minionkit.clock import Clock
from minionkit.scheduler._pool import Call, Pool

_SAVING_THREADS = 4
_CLAIM_THREADS = 24
_SLOW_CLAIM = 1.0  # seconds

_by_loop: "weakref.WeakKeyDictionary[object, LoopThreads]" = weakref.WeakKeyDictionary()


class LoopThreads:
    """Use it on the loop. It must not refer to the loop, or neither would ever be freed."""

    def __init__(self, clock: Clock) -> None:
        self.savers = Pool(clock, "minionkit-save", limit=_SAVING_THREADS)
        self._claims = Pool(clock, "minionkit-claim", limit=_CLAIM_THREADS)
        self._is_resizing = False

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
