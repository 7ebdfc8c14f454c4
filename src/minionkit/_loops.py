"""The bridge between threads and event loops, in both directions."""

import asyncio
import contextvars
import os
import selectors
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from minionkit._threads import (
    Answer,
    Call,
    Wakeup,
    attempt,
    drain,
    new_wakeup,
    off_main_thread,
    start_thread,
    unwrap,
)
from minionkit.clock import Clock

T = TypeVar("T")

_DOUBLING = 0.1  # seconds


def in_thread(
    clock: Clock, call: Callable[..., object], *args: object, or_here: bool = False
) -> "asyncio.Future[Answer]":
    """Make a blocking call in a daemon thread, with a copy of the current context.

    The future gives `(result, error)`, and never raises what the call raised. Cancelling it
    abandons the call. If no thread can be had, the error is a RuntimeError or, with `or_here`, the
    call is made on the loop.
    """
    loop, context = asyncio.get_running_loop(), contextvars.copy_context()
    future: asyncio.Future[Answer] = loop.create_future()

    def deliver(answer: Answer) -> None:
        if not future.done():
            future.set_result(answer)

    def work() -> None:
        call_soon(loop, deliver, context.run(attempt, call, *args))

    try:
        start_thread(clock, work, or_here=or_here)
    except RuntimeError as error:
        deliver((None, error))
    return future


def call_soon(loop: asyncio.AbstractEventLoop, call: Callable[..., object], *args: object) -> None:
    """Have `loop` make a call, unless it is closed. Any thread or signal handler may do this."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(call, *args)


def resolve(future: "asyncio.Future[None]") -> None:
    """Wake the task that awaits `future`, unless that has been cancelled."""
    if not future.done():
        future.set_result(None)


class SharedThreads:
    """Threads for the short blocking calls of one loop, such as a read or a commit.

    A proxy's 1,000 runners make such calls at the same moment. One thread takes them in turn, and
    for as long as any are left waiting, behind one that hangs perhaps, the threads are doubled.
    """

    def __init__(self, clock: Clock, or_here: bool) -> None:
        self._clock, self._loop, self._or_here = clock, asyncio.get_running_loop(), or_here
        self._calls: deque[Call] = deque()
        self._timer: asyncio.Handle | None = None

    @classmethod
    def named(cls, name: str, clock: Clock, *, or_here: bool = False) -> "SharedThreads":
        """The running loop's threads for one kind of call. `or_here` is as for `start_thread`."""
        key = asyncio.get_running_loop(), id(clock), name
        return _shared.setdefault(key, cls(clock, or_here))

    def submit(self, call: Call) -> None:
        """Queue a call. Only the loop may do this."""
        self._calls.append(call)
        if len(self._calls) == 1:
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_soon(self._add_threads, 1)

    def _add_threads(self, count: int) -> None:
        if self._calls:
            self._timer = self._loop.call_later(_DOUBLING, self._add_threads, 2 * count)
            with suppress(RuntimeError):  # out of threads, so the calls wait for the timer
                for _ in range(min(count, len(self._calls))):
                    start_thread(self._clock, self._work, or_here=self._or_here)

    def _work(self) -> None:
        for call in drain(self._calls):
            call()


_shared: "WeakValueDictionary[object, SharedThreads]" = WeakValueDictionary()


def run_and_close(loop: asyncio.AbstractEventLoop, main: Coroutine[Any, Any, T]) -> T:
    """`asyncio.run` on a given loop."""
    try:
        return loop.run_until_complete(main)
    finally:
        try:
            if leftovers := asyncio.all_tasks(loop):
                for task in leftovers:
                    task.cancel()
                loop.run_until_complete(asyncio.wait(leftovers))
            loop.run_until_complete(loop.shutdown_asyncgens())
        finally:
            loop.close()


class BackgroundLoop:
    """A private event loop, which runs `main()` in a daemon thread and ends when that returns.

    It starts when it is made. Any thread or signal handler may call its methods. In a forked child
    it counts as ended.

    Raises:
        RuntimeError: No thread can be had.
    """

    def __init__(
        self, clock: Clock, main: Callable[[], Coroutine[Any, Any, object]], *, name: str
    ) -> None:
        self._clock, self._pid = clock, os.getpid()
        self._has_ended = False
        self._thread: int | None = None
        self._waiters: list[Wakeup] = []
        off_main_thread(self._start, main, name)

    def _start(self, main: Callable[[], Coroutine[Any, Any, object]], name: str) -> None:
        self._loop: asyncio.AbstractEventLoop = getattr(self._clock, "_new_loop", _new_loop)()
        context = contextvars.copy_context()
        try:
            start_thread(self._clock, lambda: context.run(self._serve, main), name=name)
        except RuntimeError:
            self._loop.close()
            raise

    @property
    def is_running(self) -> bool:
        return not self._has_ended and os.getpid() == self._pid

    def call_soon(self, call: Callable[..., object], *args: object) -> None:
        """Have the loop make a call, unless it has ended."""
        if self.is_running:
            call_soon(self._loop, call, *args)

    def call(self, call: Callable[..., T], *args: object) -> T:
        """Have the loop make a quick call, and wait for it. With no loop, it is made here."""
        answers: list[Answer] = []
        done = new_wakeup(time)  # the loop answers without any fake time passing

        def work() -> None:
            answers.append(attempt(call, *args))
            done.set()

        if threading.get_ident() != self._thread:
            self.call_soon(work)
            self._wait(done, lambda: bool(answers))
        result: T = unwrap(answers[0]) if answers else call(*args)
        return result

    def join(self) -> None:
        """Wait for the loop to end. A fake clock moves on meanwhile."""
        self._wait(new_wakeup(self._clock), lambda: False)

    def _wait(self, wakeup: Wakeup, is_done: Callable[[], bool]) -> None:
        self._waiters.append(wakeup)
        try:
            while self.is_running and not is_done():
                wakeup.wait(1.0)  # in steps, since on Windows a wait does not notice Ctrl-C
        finally:
            self._waiters.remove(wakeup)

    def _serve(self, main: Callable[[], Coroutine[Any, Any, object]]) -> None:
        self._thread = threading.get_ident()
        try:
            run_and_close(self._loop, main())
        finally:
            self._has_ended, self._thread = True, None
            for waiter in self._waiters.copy():
                waiter.set()


def _new_loop() -> asyncio.AbstractEventLoop:
    # Not epoll or kqueue: those cost a descriptor, which a forked child would share.
    return asyncio.SelectorEventLoop(getattr(selectors, "PollSelector", selectors.SelectSelector)())
