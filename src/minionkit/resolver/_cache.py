"""The DNS cache, shared by threads and event loops. Each name has one lookup at a time.

A lookup runs in a thread that belongs to no caller. So a caller who is cancelled, or whose loop
closes, does not affect the others.
"""

import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable
from concurrent.futures import Future

import attrs

from minionkit._log import Log
from minionkit._messages import printable
from minionkit._threads import after_fork, attempt, is_from_signal, new_event, start_thread
from minionkit.clock import Clock
from minionkit.resolver._records import Origin, Question, Reply
from minionkit.resolver._ttl import CachedAnswer, Entry, Limits, revised, updated

log = Log("minionkit.resolver")

MAX_NAMES = 10_000
MAX_THREADS = 100  # each holds a few sockets, and 1,024 files is a common limit
STALE_WAIT = 0.5  # how long callers wait for a lookup before they get an expired answer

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
    question: Question
    old: Entry | None
    began: float
    result: Future[CachedAnswer] = attrs.Factory(Future)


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
        self._threads = 0

    def get(self, question: Question) -> CachedAnswer:
        lookup = self._find(question)
        if isinstance(lookup, CachedAnswer):
            return lookup
        finished = new_event(self._clock)
        lookup.result.add_done_callback(lambda _: finished.set())
        finished.wait(self._stale_wait(lookup))
        while (view := self._best_so_far(lookup)) is None:
            finished.wait()
        return view

    async def get_async(self, question: Question) -> CachedAnswer:
        import asyncio  # slow to import, and already loaded if we are here

        from minionkit._loops import call_soon

        lookup = self._find(question)
        if isinstance(lookup, CachedAnswer):
            return lookup
        loop = asyncio.get_running_loop()
        finished = loop.create_future()
        lookup.result.add_done_callback(lambda _: call_soon(loop, finished.set_result, None))
        await asyncio.wait([finished], timeout=self._stale_wait(lookup))
        while (view := self._best_so_far(lookup)) is None:
            await asyncio.wait([finished])
        return view

    def expire(self, question: Question) -> None:
        with self._lock:
            if entry := self._entries.get(question):
                self._entries[question] = entry.expired()

    def _find(self, question: Question) -> CachedAnswer | _Lookup:
        """A current entry, or else the lookup that will bring one."""
        with self._lock:
            now = self._clock.monotonic()
            if entry := self._entries.get(question):
                self._entries.move_to_end(question)
                if not entry.due(now):
                    return entry.view(now)
            if lookup := self._lookups.get(question):
                return lookup
            lookup = self._lookups[question] = _Lookup(question, entry, now)
            if self._threads >= MAX_THREADS:
                self._queue.append(lookup)
                return lookup
            self._threads += 1
        if self.may_block():
            start_thread(self._clock, lambda: self._work(lookup), or_here=True)
        else:
            self._work(lookup)
        return lookup.result.result() if lookup.result.done() else lookup

    def _stale_wait(self, lookup: _Lookup) -> float | None:
        now = self._clock.monotonic()
        if lookup.old and lookup.old.usable(now):
            return max(0.0, lookup.began + STALE_WAIT - now)
        return None

    def _best_so_far(self, lookup: _Lookup) -> CachedAnswer | None:
        if lookup.result.done():
            return lookup.result.result()
        view = lookup.old and lookup.old.view(self._clock.monotonic(), ttl=STALE_WAIT)
        return view if view and view.values else None

    def _work(self, lookup: _Lookup) -> None:
        """Make this lookup, and then any that are queued."""
        while True:
            self._run(lookup)
            with self._lock:
                if not self._queue:
                    self._threads -= 1
                    return
                lookup = self._queue.popleft()

    def _run(self, lookup: _Lookup) -> None:
        question, old, asked = lookup.question, lookup.old, self._clock.monotonic()
        reply, error = attempt(self.look_up, question, old.origin if old else None)
        if error is not None:
            reply = Reply(failure=printable(f"{type(error).__name__}: {error}"), crash=error)
        now = self._clock.monotonic()
        entry = updated(old, question, reply, self._limits, asked, now)
        with self._lock:
            self._entries[question] = entry
            if len(self._entries) > MAX_NAMES:
                self._entries.popitem(last=False)
            del self._lookups[question]
        lookup.result.set_result(entry.view(now))
        if error and is_from_signal(error):  # a scripted lookup runs in its caller's thread
            raise error
        # Last of all, since a handler that logs over the network may itself ask for this name.
        if reply.late:
            reply.late.add_done_callback(lambda late: self._revise(lookup, late.result(), asked))
        else:
            _log_change(lookup, reply)

    def _revise(self, lookup: _Lookup, late: Reply, asked: float) -> None:
        with self._lock:
            if entry := self._entries.get(lookup.question):
                self._entries[lookup.question] = revised(entry, late, self._limits, asked)
        _log_change(lookup, late)


def _log_change(lookup: _Lookup, new: Reply) -> None:
    """An outage is logged when it begins and ends, not at every retry."""
    name, was_failing = lookup.question.name, lookup.old and lookup.old.failure
    if new.failure and not was_failing:
        log.warning("looking up %s is failing: %s", name, new.failure, exc_info=new.crash)
    elif was_failing and not new.failure:
        log.info("looking up %s works again", name)
