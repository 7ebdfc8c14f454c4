"""Threads and waits that a fake clock can drive.

Blocking code starts its threads and makes its events here, and waits on nothing else. A fake
clock then knows when every thread is idle, and can move time on without sleeping.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol, TypeVar

from minionkit.clock import Clock

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")


def new_event(clock: Clock) -> threading.Event:
    """An event whose `wait(timeout)` counts the seconds of `clock`."""
    make: Callable[[], threading.Event] = getattr(clock, "_new_event", threading.Event)
    return make()


class Wakeup(Protocol):
    """An event for one waiting thread, which clears itself when it has woken that thread."""

    def set(self) -> None: ...
    def wait(self, timeout: float) -> None: ...


def new_wakeup(clock: Clock) -> Wakeup:
    """A wakeup in the seconds of `clock`. Unlike an Event, a signal handler can safely set it."""
    return _EventWakeup(new_event(clock)) if hasattr(clock, "_new_event") else _LockWakeup()


class _LockWakeup:
    """Each step is one call into C, so no signal can come in the middle of it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()

    def set(self) -> None:
        if self._lock.locked():
            with suppress(RuntimeError):  # another thread has just set it
                self._lock.release()

    def wait(self, timeout: float) -> None:
        self._lock.acquire(timeout=min(timeout, threading.TIMEOUT_MAX))


class _EventWakeup:
    def __init__(self, event: threading.Event) -> None:
        self._event = event

    def set(self) -> None:
        self._event.set()

    def wait(self, timeout: float) -> None:
        self._event.wait(timeout)
        self._event.clear()


def start_thread(clock: Clock, target: Callable[[], object], *, name: str) -> None:
    """Start a daemon thread. To join it, have `target` set an event as its last step."""
    track = getattr(clock, "_track_thread", None)
    threading.Thread(target=track(target) if track else target, name=name, daemon=True).start()


def call_in_thread(clock: Clock, call: Callable[[], T], *, name: str) -> "Future[T]":
    """Make one call in a new daemon thread. Unlike a pool's, it cannot hold up the exit."""
    from concurrent.futures import Future  # slow to import, and the scheduler rarely needs it

    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    start_thread(clock, work, name=name)
    return future
