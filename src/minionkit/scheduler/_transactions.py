"""Changes that happen whole or not at all, even if a signal handler raises or calls back in.

Python can run a signal handler between any two steps of the main thread. If the handler raises,
as Ctrl-C does, the half-made change is rolled back from an undo log before the next one begins.
If it calls the scheduler, waiting for the lock would deadlock, so the call is put off until the
interrupted one has ended.
"""

import os
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")
Now = Callable[[], float]

_YIELDS = 20

_deferred: dict[int, deque[Callable[[], object]]] = {}  # by thread
_instances: "weakref.WeakSet[Transactions]" = weakref.WeakSet()


class Transactions:
    """A lock and an undo log.

    Before it changes anything, a transaction appends `(function, *arguments)` to `undo`, which
    restores that thing. After a rollback, `rebuild` works out the queues and indexes again.
    """

    def __init__(self, undo: list[tuple[Any, ...]], rebuild: Callable[[], None]) -> None:
        self.undo = undo
        self.is_open = False
        self._rebuild = rebuild
        self.lock = threading.RLock()
        _instances.add(self)

    def run(self, change: Callable[..., T], args: tuple[object, ...], now: Now) -> T:
        """Call `change(*args, now())` as one transaction. Not for a signal handler."""
        try:
            if self.is_open:
                self._let_other_thread_finish()
            return self._run(change, args, now)
        finally:
            if _deferred:
                _run_deferred()

    def _let_other_thread_finish(self) -> None:
        """Yield the GIL a few times before queueing for the lock.

        Once threads queue, each release hands the lock to a thread that lacks the GIL. Every
        transaction of a burst then costs a thread switch, which is more than the work itself.
        """
        for _ in range(_YIELDS):
            time.sleep(0)
            if not self.is_open:
                return

    def _run(self, change: Callable[..., T], args: tuple[object, ...], now: Now) -> T:
        with self.lock:
            try:
                self.is_open = True
                if self.undo:
                    self._roll_back()
                result = change(*args, now())
                self.undo.clear()
                return result
            finally:
                self.is_open = False

    def _roll_back(self) -> None:
        # The log is kept until the end, so a rollback that is itself interrupted is repeated.
        for restore, *arguments in reversed(self.undo):
            restore(*arguments)
        self._rebuild()
        self.undo.clear()


def holding(lock: "threading.RLock", call: Callable[..., T], *args: object) -> T:
    """Call with `lock` held. Calls from a signal handler wait, as they do for a transaction."""
    try:
        return _hold(lock, call, args)
    finally:
        if _deferred:
            _run_deferred()


def _hold(lock: "threading.RLock", call: Callable[..., T], args: tuple[object, ...]) -> T:
    with lock:
        return call(*args)


_LOCKED_CODE = (Transactions._run.__code__, _hold.__code__)


def is_interrupting() -> bool:
    """Whether the caller is a signal handler, in a thread that may hold a scheduler's lock."""
    # The stack is exact. A flag could be left set by an exception at the wrong moment.
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code is not _LOCKED_CODE[0] and frame.f_code is not _LOCKED_CODE[1]:
        frame = frame.f_back
    return frame is not None


def defer(call: Callable[[], object]) -> None:
    """Make `call` as soon as this thread has left the call that was interrupted."""
    _deferred.setdefault(threading.get_ident(), deque()).append(call)


def _run_deferred() -> None:
    thread = threading.get_ident()
    if thread in _deferred and not is_interrupting():
        calls = _deferred.pop(thread)
        while calls:
            calls.popleft()()


def _replace_locks() -> None:
    """In a forked child, the threads that held these locks are gone."""
    for transactions in _instances:
        transactions.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_replace_locks)
