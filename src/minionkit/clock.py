"""Where time comes from."""

from typing import Protocol

__all__ = ["Clock"]


class Clock(Protocol):
    """Any object with `time()` and `monotonic()`. The `time` module is the default everywhere.

    Of all clocks, only a `minionkit.testing.FakeClock` also drives the library's threads.
    """

    def time(self) -> float:
        """Seconds since the Unix epoch. May jump in either direction."""

    def monotonic(self) -> float:
        """Seconds since an arbitrary moment. Never goes back."""
