"""Noticing that the wall clock was set, or that the machine's zone was changed."""

import functools
import sys
import time
from collections.abc import Callable
from datetime import tzinfo

from minionkit.clock import Clock
from minionkit.jobs._internal import local_zone

STEP_CHECK = 10.0  # how long to sleep at most while watching for a step
_STEP = 0.1  # the two clocks may disagree by this much before the wall clock counts as stepped


class WallClock:
    """A wall clock, watched against the time that has really passed."""

    def __init__(self, clock: Clock) -> None:
        self.time = clock.time
        self.elapsed: Callable[[], float] = clock.monotonic
        if clock is time and sys.platform == "linux":
            # Linux's monotonic clock stops in a suspend, which would then look like a step.
            self.elapsed = functools.partial(time.clock_gettime, time.CLOCK_BOOTTIME)
        self.booted_at = self.time() - self.elapsed()  # by the wall clock, so a step moves it

    def read(self) -> tuple[float, float]:
        """The time, and how far the clock has stepped since `booted_at` was last set."""
        for _ in range(2):  # this thread may just have been held up between the two readings
            now = self.time()
            step = now - self.elapsed() - self.booted_at
            if abs(step) < _STEP:
                return now, 0.0
        return now, step

    def zone(self) -> tzinfo:
        """The machine's zone."""
        return _zone_during(int(self.elapsed()), self.time)


@functools.lru_cache(maxsize=1)
def _zone_during(second: int, clock: object) -> tzinfo:
    """Cached, so that a proxy's schedulers share one stat a second."""
    return local_zone()
