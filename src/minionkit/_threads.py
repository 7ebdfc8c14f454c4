"""Threads and waits that a fake clock can drive.

Blocking code starts its threads and makes its events here, and waits on nothing else. A fake
clock then knows when every thread is idle, and can move time on without sleeping.
"""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from minionkit.clock import Clock

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")


def new_event(clock: Clock) -> threading.Event:
    """An event whose `wait(timeout)` counts the seconds of `clock`."""
    make: Callable[[], threading.Event] = getattr(clock, "_new_event", threading.Event)
    return make()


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
