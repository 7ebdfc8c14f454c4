"""Threads and waits that a fake clock can drive.

Blocking code starts its threads and makes its events here, and waits on nothing else. A fake
clock then knows when every thread is idle, and can move time on without sleeping.
"""

import threading
from collections.abc import Callable

from minionkit.clock import Clock


def new_event(clock: Clock) -> threading.Event:
    """An event whose `wait(timeout)` counts the seconds of `clock`."""
    make: Callable[[], threading.Event] = getattr(clock, "_new_event", threading.Event)
    return make()


def start_thread(clock: Clock, target: Callable[[], object], *, name: str) -> None:
    """Start a daemon thread. To join it, have `target` set an event as its last step."""
    track = getattr(clock, "_track_thread", None)
    threading.Thread(target=track(target) if track else target, name=name, daemon=True).start()
