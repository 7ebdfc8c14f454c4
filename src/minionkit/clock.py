"""Where time comes from."""

from typing import Protocol

__all__ = ["Clock"]


class Clock(Protocol):
    """Any object with `time()` and `monotonic()`. The `time` module is the default everywhere."""

    def time(self) -> float:
        """Seconds since the Unix epoch. May jump in either direction."""

    def monotonic(self) -> float:
        """Seconds since an arbitrary moment. Never goes back."""
