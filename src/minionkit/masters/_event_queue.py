"""Delivers the blocking connector's events in a thread, so that `on_event` holds up nothing."""

import logging
import math
import os
import threading
from collections import deque
from collections.abc import Callable

import attrs

from minionkit.masters._endpoints import Socket
from minionkit.masters._events import Event

log = logging.getLogger("minionkit.masters")

_MAX_EVENTS = 1000
# A held close counts as a call that has not returned, and eight of those stop an address.
_MAX_HELD = 4  # for each address


@attrs.frozen
class _Held:
    action: Callable[[], None]
    address: Socket | None
    after: int  # the number of the event that it waits for
    until: float


class EventQueue:
    """Events that wait for `on_event`, and actions that wait a limited time for those events.

    Only the connector's loop may call `put`, `hold` and `release`.
    """

    def __init__(
        self,
        deliver: Callable[[Event], None],
        *,
        label: str,
        spawn: Callable[[Callable[[], None]], None],
        on_progress: Callable[[], None],
    ) -> None:
        self._deliver, self._label = deliver, label
        self._spawn, self._on_progress = spawn, on_progress
        self._held: list[_Held] = []
        self._warned_at = -1  # how many events had been delivered at the last warning
        self._lock = threading.Lock()  # guards all below
        self._events: deque[tuple[int, Event]] = deque(maxlen=_MAX_EVENTS)
        self._queued = self._delivered = 0
        self._thread: threading.Thread | None = None

    def is_idle(self) -> bool:
        return self._delivered == self._queued

    def is_own_thread(self) -> bool:
        return threading.current_thread() is self._thread

    def put(self, event: Event) -> None:
        """Queue an event. If too many are waiting, the oldest is dropped."""
        with self._lock:
            idle = self.is_idle()
            self._queued += 1
            self._events.append((self._queued, event))
        if idle:
            self._spawn(self._deliver_all)

    def hold(self, action: Callable[[], None], address: Socket | None, *, until: float) -> None:
        """Put off an action until the events so far are delivered, or at most `until`."""
        self._held.append(_Held(action, address, self._queued, until))

    def release(self, now: float) -> float:
        """Run the held actions that are due, and return the seconds until the next one is."""
        for held in self._held[:]:
            early = held.after > self._delivered
            crowded = sum(other.address == held.address for other in self._held) > _MAX_HELD
            if early and held.until > now and not crowded:
                continue
            self._held.remove(held)
            held.action()
            if early and self._warned_at != self._delivered:
                self._warned_at = self._delivered
                self._spawn(self._warn)  # a log handler may be what is blocked
        return min((held.until - now for held in self._held), default=math.inf)

    def _warn(self) -> None:
        log.warning("%son_event has not returned, so the connector goes on without it", self._label)

    def _deliver_all(self) -> None:
        self._thread, pid, more = threading.current_thread(), os.getpid(), True
        while more:
            with self._lock:
                number, event = self._events.popleft()
            if dropped := number - self._delivered - 1:
                log.error("%son_event fell behind, and missed %d events", self._label, dropped)
            self._deliver(event)
            if os.getpid() != pid:  # on_event forked, and this is the child's copy of the thread
                return
            with self._lock:
                self._delivered, more = number, bool(self._events)
            self._on_progress()
