"""One cache and one lookup in flight per name, shared by threads and event loops.

A lookup runs in a thread that belongs to no caller. So a caller who is cancelled, or whose loop
closes, takes nothing away from the others, and the sockets are closed whatever happens.
"""

import contextlib
import logging
import os
import threading
from collections import OrderedDict, deque
from collections.abc import Callable

import attrs

from minionkit._messages import printable
from minionkit._threads import new_event, start_thread
from minionkit.clock import Clock
from minionkit.resolver._ttl import Entry, Limits, View, updated
from minionkit.resolver._upstream import Question, Reply, Upstream

log = logging.getLogger("minionkit.resolver")

MAX_NAMES = 10_000
MAX_THREADS = 100  # each holds a socket per name server, and 1,024 files is a common limit
STALE_PATIENCE = 0.5  # how long a lookup may keep callers from an expired answer


@attrs.define(eq=False)
class _Flight:
    question: Question
    old: Entry | None
    began: float
    landed: threading.Event
    result: View | None = None
    wakers: dict[Callable[[], None], None] = attrs.Factory(dict)  # a set that keeps its order


class Cache:
    def __init__(self, upstream: Upstream, limits: Limits, clock: Clock) -> None:
        self._upstream = upstream
        self._limits = limits
        self._clock = clock
        self._entries: OrderedDict[Question, Entry] = OrderedDict()
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._flights: dict[Question, _Flight] = {}
        self._queue: deque[_Flight] = deque()
        self._threads = 0
        self._pid = os.getpid()

    def get(self, question: Question) -> View:
        flight = self._find(question)
        if isinstance(flight, View):
            return flight
        flight.landed.wait(self._patience(flight))
        while (view := self._best_so_far(flight)) is None:
            flight.landed.wait()
        return view

    async def get_async(self, question: Question) -> View:
        flight = self._find(question)
        if isinstance(flight, View):
            return flight
        await self._wait_async(flight, self._patience(flight))
        while (view := self._best_so_far(flight)) is None:
            await self._wait_async(flight, None)
        return view

    def _find(self, question: Question) -> View | _Flight:
        """A current entry, or else the lookup that will bring one."""
        if self._pid != os.getpid():
            self._start_afresh()  # a forked child has none of the threads that it would wait for
        with self._lock:
            now = self._clock.monotonic()
            if entry := self._entries.get(question):
                self._entries.move_to_end(question)
                if not entry.due(now):
                    return entry.view(now)
            if flight := self._flights.get(question):
                return flight
            flight = _Flight(question, entry, now, new_event(self._clock))
            self._flights[question] = flight
        if self._upstream.may_block:
            self._hand_to_thread(flight)
        else:
            self._fly(flight)
        return flight.result or flight

    def _patience(self, flight: _Flight) -> float | None:
        now = self._clock.monotonic()
        if flight.old and flight.old.usable(now):
            return max(0.0, flight.began + STALE_PATIENCE - now)
        return None

    def _best_so_far(self, flight: _Flight) -> View | None:
        if flight.result or not flight.old:
            return flight.result
        view = flight.old.view(self._clock.monotonic(), ttl=STALE_PATIENCE)
        return view if view.values else None

    async def _wait_async(self, flight: _Flight, timeout: float | None) -> None:
        import asyncio  # slow to import, and already loaded if we are here

        loop = asyncio.get_running_loop()
        landed = loop.create_future()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed: nobody is left to wake
                loop.call_soon_threadsafe(landed.set_result, None)

        with self._lock:
            if flight.result or timeout == 0:
                return
            flight.wakers[wake] = None
        try:
            await asyncio.wait([landed], timeout=timeout)
        finally:
            # No lock: the garbage collector may run this, for an abandoned task, under any lock.
            flight.wakers.pop(wake, None)

    def _hand_to_thread(self, flight: _Flight) -> None:
        with self._lock:
            if self._threads >= MAX_THREADS:
                self._queue.append(flight)
                return
            self._threads += 1
        try:
            start_thread(self._clock, lambda: self._work(flight), name="minionkit-resolver")
        except RuntimeError as error:
            failed = Reply(failure=f"no thread could be started ({error})")
            self._land(flight, failed, flight.began)
            while waiting := self._next_in_queue():
                self._land(waiting, failed, waiting.began)

    def _work(self, flight: _Flight | None) -> None:
        while flight:
            self._fly(flight)
            flight = self._next_in_queue()

    def _next_in_queue(self) -> _Flight | None:
        """The next lookup for this thread. With none, the thread's place is given up."""
        with self._lock:
            if self._queue:
                return self._queue.popleft()
            self._threads -= 1
            return None

    def _fly(self, flight: _Flight) -> None:
        asked = self._clock.monotonic()
        last = flight.old.origin if flight.old else None
        reply = Reply(failure="the lookup was interrupted")
        try:
            reply = self._upstream.look_up(flight.question, last)
        except Exception as error:
            reply = Reply(failure=printable(f"{type(error).__name__}: {error}"), crash=error)
        finally:
            self._land(flight, reply, asked)

    def _land(self, flight: _Flight, reply: Reply, asked: float) -> None:
        now = self._clock.monotonic()
        entry = updated(flight.old, flight.question, reply, self._limits, asked, now)
        with self._lock:
            self._entries[flight.question] = entry
            if len(self._entries) > MAX_NAMES:
                self._entries.popitem(last=False)
            del self._flights[flight.question]
            flight.result = entry.view(now)
        flight.landed.set()
        for wake in flight.wakers.copy():
            wake()
        # Last of all, since a handler that logs over the network may itself ask for this name.
        _log_change(flight.question.name, flight.old, reply)


def _log_change(name: str, old: Entry | None, new: Reply) -> None:
    """An outage is logged when it begins and ends, not at every retry."""
    was_failing = old is not None and old.failure is not None
    if new.failure and not was_failing:
        log.warning("looking up %s is failing: %s", name, new.failure, exc_info=new.crash)
    elif was_failing and not new.failure:
        log.info("looking up %s works again", name)
