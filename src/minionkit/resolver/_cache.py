"""The DNS cache, shared by threads and event loops. Each name has one lookup at a time.

A lookup runs in a thread that belongs to no caller. So a caller who is cancelled, or whose loop
closes, does not affect the others.
"""

import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import attrs

from minionkit._log import Log
from minionkit._messages import printable
from minionkit._threads import after_fork, attempt, is_from_signal, new_event, start_thread
from minionkit.clock import Clock
from minionkit.resolver._answers import Answer
from minionkit.resolver._entry import STALE_WAIT, Entry, Limits
from minionkit.resolver._records import Origin, Question, Reply

log = Log("minionkit.resolver")

MAX_NAMES = 10_000
MAX_THREADS = 100  # each holds a few sockets, and 1,024 files is a common limit

# Asks, and returns in bounded time. It is told where the cached answer came from.
LookUp = Callable[[Question, Origin | None], Reply]

_caches: "weakref.WeakSet[Cache]" = weakref.WeakSet()


def _forget_lookups() -> None:
    """A forked child has none of the threads that it would wait for."""
    for cache in _caches:
        cache.reset()


after_fork(_forget_lookups)


@attrs.define(eq=False)
class _Lookup:
    entry: Entry
    stale_at: float  # from then on, callers may have the old answer
    finished: Future[None] = attrs.Factory(Future)


class Cache:
    def __init__(self, look_up: LookUp, limits: Limits, clock: Clock) -> None:
        # ScriptedResolver replaces these two. A lookup that cannot block needs no thread.
        self.look_up = look_up
        self.may_block: Callable[[], bool] = lambda: True
        self._limits, self._clock = limits, clock
        self._entries: OrderedDict[Question, Entry] = OrderedDict()
        self.reset()
        _caches.add(self)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._lookups: dict[Question, _Lookup] = {}
        self._queue: deque[_Lookup] = deque()

    def get(self, question: Question) -> Answer:
        """The entry's answer, after a lookup if one is due. Raises ResolveError."""
        lookup = self._find(question)
        if isinstance(lookup, Answer):
            return lookup
        finished = new_event(self._clock)
        lookup.finished.add_done_callback(lambda _: finished.set())
        if not finished.is_set():
            finished.wait(max(lookup.stale_at - self._clock.monotonic(), 0))
        while (answer := self._best_so_far(lookup)) is None:
            finished.wait()
        return answer

    async def get_async(self, question: Question) -> Answer:
        import asyncio  # slow to import, and already loaded if we are here

        from minionkit._loops import call_soon

        lookup = self._find(question)
        if isinstance(lookup, Answer):
            return lookup
        loop = asyncio.get_running_loop()
        finished = loop.create_future()
        lookup.finished.add_done_callback(lambda _: call_soon(loop, finished.set_result, None))
        await asyncio.wait([finished], timeout=max(lookup.stale_at - self._clock.monotonic(), 0))
        while (answer := self._best_so_far(lookup)) is None:
            await asyncio.wait([finished])
        return answer

    def expire(self, question: Question) -> None:
        with self._lock:
            if entry := self._entries.get(question):
                entry.expire()

    def _find(self, question: Question) -> Answer | _Lookup:
        """A current answer, or else the lookup that will bring one."""
        with self._lock:
            now = self._clock.monotonic()
            entry = self._entries.pop(question, None) or Entry(question, self._limits)
            self._entries[question] = entry  # the most recently used is last
            if len(self._entries) > MAX_NAMES:
                self._entries.popitem(last=False)
            if not entry.is_due(now):
                return entry.answer(now)
            if lookup := self._lookups.get(question):
                return lookup
            lookup = self._lookups[question] = _Lookup(entry, now + STALE_WAIT)
            if len(self._lookups) > MAX_THREADS:
                self._queue.append(lookup)
                return lookup
        if self.may_block():
            start_thread(self._clock, lambda: self._work(lookup), or_here=True)
        else:
            self._work(lookup)
        return lookup

    def _best_so_far(self, lookup: _Lookup) -> Answer | None:
        with self._lock:
            entry, now = lookup.entry, self._clock.monotonic()
            if lookup.finished.done():
                return entry.answer(entry.answered)
            return entry.answer(now) if entry.usable(now) else None

    def _work(self, lookup: _Lookup | None) -> None:
        """Make this lookup, and then any that are queued."""
        while lookup:
            lookup = self._run(lookup)

    def _run(self, lookup: _Lookup) -> _Lookup | None:
        """Make one lookup, and return the next in the queue."""
        entry, asked = lookup.entry, self._clock.monotonic()
        reply, error = attempt(self.look_up, entry.question, entry.origin)
        if error is not None:
            reply = Reply(failure=printable(f"{type(error).__name__}: {error}"))
        with self._lock:
            was_failing = entry.reply.failure is not None
            entry.record(reply, asked, self._clock.monotonic())
            del self._lookups[entry.question]
            following = self._queue.popleft() if self._queue else None
        lookup.finished.set_result(None)
        if error and is_from_signal(error):  # a scripted lookup runs in its caller's thread
            raise error

        def revise(late: Future[Reply]) -> None:
            with self._lock:
                entry.revise(late.result(), asked)
            _log_change(entry.question.name, late.result(), was_failing)

        # Last of all, since a handler that logs over the network may itself ask for this name.
        if reply.late:
            reply.late.add_done_callback(revise)
        else:
            _log_change(entry.question.name, reply, was_failing, error)
        return following


def _log_change(name: str, new: Reply, was_failing: bool, crash: Any = None) -> None:
    """An outage is logged when it begins and ends, not at every retry."""
    if new.failure and not was_failing:
        log.warning("looking up %s is failing: %s", name, new.failure, exc_info=crash)
    elif was_failing and not new.failure:
        log.info("looking up %s works again", name)
