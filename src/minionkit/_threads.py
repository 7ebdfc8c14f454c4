"""The library's threads, and all that it does about forks, signals and running out of threads.

Blocking code starts its threads and makes its events here, and waits on nothing else. A fake
clock then knows when every thread is idle, and can move time on without sleeping. The parts that
need asyncio, which is slow to import, are in `_loops`.
"""

import contextvars
import functools
import itertools
import opcode
import os
import queue
import signal
import sys
import threading
import time
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, TypeVar

from minionkit.clock import Clock

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")
Call = Callable[[], object]
Answer = tuple[Any, BaseException | None]  # a call's result, or its error

_LEAVE = object()  # a call that returns this ends its thread
_LINGER = 0.05  # real seconds that an idle thread waits for another call


# Waiting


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


# Forks and signals


def after_fork(reset: Call) -> None:
    """Have `reset` called in every forked child, which inherits locks but no threads."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


def lock_for_forks(*, order: int, before_fork: Call | None = None) -> "threading.RLock":
    """A lock that every fork waits for, so that a child finds it free and what it guards whole.

    A thread that holds several must have taken those of the lower `order` first. `before_fork`
    is called with it held.
    """
    lock = threading.RLock()
    with _registry:
        _fork_locks[lock] = order, before_fork
    return lock


def _take_fork_locks() -> None:
    _pool.retire()
    _registry.acquire()
    for lock, (_, before_fork) in sorted(_fork_locks.items(), key=lambda item: item[1][0]):
        lock.acquire()
        _taken.append(lock)
        if before_fork:
            before_fork()


def _free_fork_locks() -> None:
    while _taken:
        _taken.pop().release()
    _registry.release()


_registry = threading.RLock()
_fork_locks: "weakref.WeakKeyDictionary[threading.RLock, tuple[int, Call | None]]"
_fork_locks = weakref.WeakKeyDictionary()
_taken: "list[threading.RLock]" = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_take_fork_locks, after_in_parent=_free_fork_locks, after_in_child=_free_fork_locks
    )


def attempt(call: Callable[..., object], *args: object) -> Answer:
    """Call users' code. Whatever it raises is returned, and a child that it forks ends with it."""
    pid = os.getpid()
    try:
        result = call(*args)
    except BaseException as error:  # even sys.exit() ends only this call
        if os.getpid() != pid:
            exit_child(error)
        return None, error
    if os.getpid() != pid:
        exit_child(None)
    return result, None


def exit_child(error: BaseException | None) -> NoReturn:
    """End a child that has left the call that forked it, or it would act as a second agent."""
    code = error.code if isinstance(error, SystemExit) else error
    os._exit(code if isinstance(code, int) else int(code is not None))


def is_from_signal(error: BaseException | None) -> bool:
    """Whether Ctrl-C or a signal handler raised `error`, while users' code happened to be running.

    Such an error is meant for the application. One that a job raises itself is only a failure.
    Nothing but the traceback tells the two apart.
    """
    if not isinstance(error, KeyboardInterrupt | SystemExit) or not _in_main_thread():
        return False
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    handlers = map(signal.getsignal, signal.valid_signals())
    functions = (each.func if isinstance(each, functools.partial) else each for each in handlers)
    codes = {getattr(function, "__code__", None) for function in functions}
    for interrupted, frame in itertools.pairwise(frames):
        # A handler may have uninstalled itself, but it was given the frame that it interrupted.
        values = list(frame.f_locals.values())
        values += [each for value in values if type(value) is tuple for each in value]  # *args
        if frame.f_code in codes or any(value is interrupted for value in values):
            return True
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    # Python's own handler of Ctrl-C has no frame, so its error comes from no `raise` statement.
    is_raise = last and last.tb_frame.f_code.co_code[last.tb_lasti] == opcode.opmap["RAISE_VARARGS"]
    return isinstance(error, KeyboardInterrupt) and not is_raise


def _in_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def off_main_thread(call: Callable[..., T], *args: object) -> T:
    """Make a short call where no signal can cut it in two, and wait for it.

    Python runs signal handlers in the main thread only, so from there the call goes to another.
    If a handler raises meanwhile, the call has happened wholly or not at all. If a handler wants
    a lock that the call holds, it just waits its turn.
    """
    if not _in_main_thread() or sys.is_finalizing():
        return call(*args)
    answers: list[Answer] = []
    context = contextvars.copy_context()
    is_wanted, working, done = True, threading.Lock(), _LockWakeup()

    def work() -> None:
        with working:
            if is_wanted and not answers:
                answers.append(context.run(attempt, call, *args))
        done.set()

    try:
        start_thread(time, work, or_here=True)
        while not answers:
            done.wait(1.0)  # in steps, since on Windows a wait does not notice Ctrl-C
    except BaseException:
        is_wanted = False
        with working:
            raise
    result: T = unwrap(answers[0])
    return result


def unwrap(answer: Answer) -> Any:
    """Return the call's result, or raise its error."""
    if answer[1] is not None:
        raise answer[1]
    return answer[0]


# Threads


def drain(items: deque[T]) -> Iterator[T]:
    """Take items from the front until none is left. Other threads may add and take meanwhile."""
    while items:
        try:
            item = items.popleft()
        except IndexError:
            return
        yield item


class _Pool:
    """Daemon threads that are reused. Unlike an executor's, they never hold up an exit.

    There is no limit, since a call may never return, and no lock, since a signal handler may
    submit a call while the main thread is submitting another.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._calls: queue.SimpleQueue[Call] = queue.SimpleQueue()
        self._idle: list[None] = []  # an item for each waiting thread that no call is promised to

    def submit(self, call: Call) -> None:
        """Raises RuntimeError if the process has run out of threads, or is exiting."""
        if self._take_idle():
            self._calls.put(call)
        else:
            _start(functools.partial(self._work, [call]), "minionkit-worker")

    def retire(self) -> None:
        """End the idle threads, or Python warns a program that forks and has none of its own."""
        retired: queue.SimpleQueue[threading.Thread] = queue.SimpleQueue()

        def leave() -> object:
            retired.put(threading.current_thread())
            return _LEAVE

        while self._take_idle():
            self._calls.put(leave)
            retired.get().join()

    def _take_idle(self) -> bool:
        try:
            self._idle.pop()
        except IndexError:
            return False
        return True

    def _work(self, calls: list[Call]) -> None:
        while calls.pop()() is not _LEAVE:  # no variable keeps the call's arguments alive
            self._idle.append(None)
            while not calls:
                try:
                    calls.append(self._calls.get(timeout=_LINGER))
                except queue.Empty:
                    if self._take_idle():
                        return


_pool = _Pool()
after_fork(_pool.reset)


def start_thread(
    clock: Clock, target: Call, *, name: str | None = None, or_here: bool = False
) -> None:
    """Call `target`, which must not raise, in a daemon thread that `clock` knows of.

    Args:
        name: Gives the call a new thread of that name. Reusing an idle one is much quicker.
        or_here: If no thread can be had, use the caller's, and do not raise RuntimeError.
    """
    submit = functools.partial(_start, name=name) if name else _pool.submit
    try:
        if submit_tracked := getattr(clock, "_submit_tracked", None):
            submit_tracked(submit, target)
        else:
            submit(target)
    except RuntimeError:
        if not or_here:
            raise
        target()


def _start(target: Call, name: str) -> None:
    threading.Thread(target=target, name=name, daemon=True).start()


def call_in_thread(clock: Clock, call: Callable[[], T], *, name: str) -> "Future[T]":
    """Make one call in a daemon thread. Raises RuntimeError if no thread can be had."""
    from concurrent.futures import Future  # slow to import, and the scheduler does not need it

    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        result, error = attempt(call)
        if error is None:
            future.set_result(result)
        else:
            future.set_exception(error)

    start_thread(clock, work, name=name)
    return future
