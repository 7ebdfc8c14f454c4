"""The DNS cache, shared by threads and event loops. Each name has one lookup at a time.

A lookup runs in a thread that belongs to no caller. So a caller who is cancelled, or whose loop
closes, does not affect the others, and the sockets are closed whatever happens.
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
from minionkit.resolver._records import Question, Reply, Upstream
from minionkit.resolver._ttl import CachedAnswer, Entry, Limits, revised, updated

log = logging.getLogger("minionkit.resolver")

MAX_NAMES = 10_000
MAX_THREADS = 100  # each holds a socket per name server, and 1,024 files is a common limit
STALE_WAIT = 0.5  # how long callers wait for a lookup before they get an expired answer


@attrs.define(eq=False)
class _Lookup:
    question: Question
    old: Entry | None
    began: float
    finished: threading.Event
    result: CachedAnswer | None = None
    callbacks: dict[Callable[[], None], None] = attrs.Factory(dict)  # a set that keeps its order


class Cache:
    def __init__(self, upstream: Upstream, limits: Limits, clock: Clock) -> None:
        self._upstream = upstream
        self._limits = limits
        self._clock = clock
        self._entries: OrderedDict[Question, Entry] = OrderedDict()
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._lookups: dict[Question, _Lookup] = {}
        self._queue: deque[_Lookup] = deque()
        self._threads = 0
        self._pid = os.getpid()

    def get(self, question: Question) -> CachedAnswer:
        lookup = self._find(question)
        if isinstance(lookup, CachedAnswer):
            return lookup
        lookup.finished.wait(self._stale_wait(lookup))
        while (view := self._best_so_far(lookup)) is None:
            lookup.finished.wait()
        return view

    async def get_async(self, question: Question) -> CachedAnswer:
        lookup = self._find(question)
        if isinstance(lookup, CachedAnswer):
            return lookup
        await self._wait_async(lookup, self._stale_wait(lookup))
        while (view := self._best_so_far(lookup)) is None:
            await self._wait_async(lookup, None)
        return view

    def expire(self, question: Question) -> None:
        self._reset_if_forked()
        with self._lock:
            if entry := self._entries.get(question):
                self._entries[question] = entry.expired()

    def _reset_if_forked(self) -> None:
        if self._pid != os.getpid():
            self._reset()  # a forked child has none of the threads that it would wait for

    def _find(self, question: Question) -> CachedAnswer | _Lookup:
        """A current entry, or else the lookup that will bring one."""
        self._reset_if_forked()
        with self._lock:
            now = self._clock.monotonic()
            if entry := self._entries.get(question):
                self._entries.move_to_end(question)
                if not entry.due(now):
                    return entry.view(now)
            if lookup := self._lookups.get(question):
                return lookup
            lookup = _Lookup(question, entry, now, new_event(self._clock))
            self._lookups[question] = lookup
        if self._upstream.may_block:
            self._hand_to_thread(lookup)
        else:
            self._run_lookup(lookup)
        return lookup.result or lookup

    def _stale_wait(self, lookup: _Lookup) -> float | None:
        now = self._clock.monotonic()
        if lookup.old and lookup.old.usable(now):
            return max(0.0, lookup.began + STALE_WAIT - now)
        return None

    def _best_so_far(self, lookup: _Lookup) -> CachedAnswer | None:
        if lookup.result or not lookup.old:
            return lookup.result
        view = lookup.old.view(self._clock.monotonic(), ttl=STALE_WAIT)
        return view if view.values else None

    async def _wait_async(self, lookup: _Lookup, timeout: float | None) -> None:
        import asyncio  # slow to import, and already loaded if we are here

        loop = asyncio.get_running_loop()
        finished = loop.create_future()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed: nobody is left to wake
                loop.call_soon_threadsafe(finished.set_result, None)

        with self._lock:
            if lookup.result or timeout == 0:
                return
            lookup.callbacks[wake] = None
        try:
            await asyncio.wait([finished], timeout=timeout)
        finally:
            # No lock: the garbage collector may run this, for an abandoned task, under any lock.
            lookup.callbacks.pop(wake, None)

    def _hand_to_thread(self, lookup: _Lookup) -> None:
        with self._lock:
            if self._threads >= MAX_THREADS:
                self._queue.append(lookup)
                return
            self._threads += 1
        try:
            start_thread(self._clock, lambda: self._work(lookup), name="minionkit-resolver")
        except RuntimeError as error:
            failed = Reply(failure=f"no thread could be started ({error})")
            self._finish_lookup(lookup, failed, lookup.began)
            while waiting := self._next_in_queue():
                self._finish_lookup(waiting, failed, waiting.began)

    def _work(self, lookup: _Lookup | None) -> None:
        while lookup:
            self._run_lookup(lookup)
            lookup = self._next_in_queue()

    def _next_in_queue(self) -> _Lookup | None:
        """The next lookup for this thread. With none, the thread is counted as ended."""
        with self._lock:
            if self._queue:
                return self._queue.popleft()
            self._threads -= 1
            return None

    def _run_lookup(self, lookup: _Lookup) -> None:
        asked = self._clock.monotonic()
        last = lookup.old.origin if lookup.old else None
        reply = Reply(failure="the lookup was interrupted")
        try:
            reply = self._upstream.look_up(lookup.question, last)
        except Exception as error:
            reply = Reply(failure=printable(f"{type(error).__name__}: {error}"), crash=error)
        finally:
            self._finish_lookup(lookup, reply, asked)

    def _finish_lookup(self, lookup: _Lookup, reply: Reply, asked: float) -> None:
        now = self._clock.monotonic()
        entry = updated(lookup.old, lookup.question, reply, self._limits, asked, now)
        with self._lock:
            self._entries[lookup.question] = entry
            if len(self._entries) > MAX_NAMES:
                self._entries.popitem(last=False)
            del self._lookups[lookup.question]
            lookup.result = entry.view(now)
        lookup.finished.set()
        for wake in lookup.callbacks.copy():
            wake()
        # Last of all, since a handler that logs over the network may itself ask for this name.
        if reply.late:
            reply.late.add_done_callback(lambda late: self._add_late(lookup, late.result(), asked))
        else:
            _log_change(lookup.question.name, lookup.old, reply)

    def _add_late(self, lookup: _Lookup, late: Reply, asked: float) -> None:
        with self._lock:
            if entry := self._entries.get(lookup.question):
                now = self._clock.monotonic()
                self._entries[lookup.question] = revised(entry, late, self._limits, asked, now)
        _log_change(lookup.question.name, lookup.old, late)


def _log_change(name: str, old: Entry | None, new: Reply) -> None:
    """An outage is logged when it begins and ends, not at every retry."""
    was_failing = old is not None and old.failure is not None
    if new.failure and not was_failing:
        log.warning("looking up %s is failing: %s", name, new.failure, exc_info=new.crash)
    elif was_failing and not new.failure:
        log.info("looking up %s works again", name)
