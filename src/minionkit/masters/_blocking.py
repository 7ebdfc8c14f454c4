"""The blocking driver: one thread keeps time, and each call to the application gets its own."""

import functools
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from minionkit import _checks
from minionkit._threads import new_event, start_thread
from minionkit.masters import _driver
from minionkit.masters._actions import Call, Cancel, Close, Dial, Lookup, Ping
from minionkit.masters._events import Event
from minionkit.masters._links import Step
from minionkit.masters._selector import MasterSelector
from minionkit.masters._status import ConnectTimeout, Status
from minionkit.masters._values import Endpoint
from minionkit.resolver import Resolver

L = TypeVar("L")


class Connector(Generic[L]):
    """Keeps an agent connected, from background threads. Every method is thread-safe.

    `dial(endpoint, timeout)` returns a link, which is any object of yours. `ping(link, timeout)`
    makes a round trip: a `TimeoutError` is a miss, and any other error means a broken link.
    `close(link)` is called once for each link. `on_event` gets events in order, in one thread.
    """

    def __init__(
        self,
        selector: MasterSelector,
        *,
        dial: Callable[[Endpoint, float], L],
        ping: Callable[[L, float], object],
        close: Callable[[L], object],
        resolver: Resolver | None = None,
        on_event: Callable[[Event], object] | None = None,
    ) -> None:
        _driver.check_functions(allow_async=False, dial=dial, ping=ping, close=close)
        if on_event is not None:
            _driver.check_functions(allow_async=False, on_event=on_event)
        self._selector = _driver.adopt(selector)
        self._dial, self._ping, self._close, self._on_event = dial, ping, close, on_event
        self._clock = selector._clock
        self._resolver = resolver or Resolver(clock=self._clock)
        self._lock = threading.Lock()  # guards the selector and all below
        self._started = self._stopping = self._abandoned = False
        self._supervisor: threading.Thread | None = None
        self._closing = 0
        self._waiters: list[threading.Event] = []
        self._wake, self._ended = new_event(self._clock), new_event(self._clock)

    def __enter__(self) -> "Connector[L]":
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    @property
    def links(self) -> tuple[L, ...]:
        """The links in use now, to send on. Only `AllActive` has more than one."""
        with self._lock:
            return self._selector.links

    def start(self) -> None:
        """Begin connecting, and return at once."""
        with self._lock:
            if self._started or self._stopping:
                raise _driver.already_started()
            self._started = True
        start_thread(self._clock, self._supervise, name="minionkit-connector")

    def wait(self, timeout: float | None = None) -> L:
        """Return a link in use, waiting for one if need be. Raises `ConnectTimeout`."""
        if timeout is not None:
            timeout = _checks.seconds("timeout", timeout, allow_zero=True)
        began = self._clock.monotonic()
        while True:
            left = None if timeout is None else began + timeout - self._clock.monotonic()
            with self._lock:
                if links := self._selector.links:
                    link: L = links[0]
                    return link
                if self._stopping or not self._started:
                    raise _driver.not_running()
                if timeout is not None and left is not None and left <= 0:
                    raise ConnectTimeout(timeout, self._selector.status())
                if threading.current_thread() is self._supervisor:
                    raise _driver.waiting_in_on_event()
                self._waiters.append(waiter := new_event(self._clock))
            try:
                waiter.wait(left)
            finally:
                with self._lock:
                    self._waiters.remove(waiter)

    def report_broken(self, link: L, error: BaseException | None = None) -> None:
        """Fail over now, because your own code found `link` dead. Harmless if late or repeated."""
        with self._lock:
            self._selector.report_broken(link, error)
        self._wake.set()

    def status(self) -> Status:
        """A snapshot of every address: its state, its last error and what happens next."""
        with self._lock:
            return self._selector.status()

    def stop(self) -> None:
        """Close every link, waiting two seconds at most. A dial that ends later is closed then."""
        with self._lock:
            self._stopping = True
            self._selector.stop()
        self._wake.set()
        self._wake_waiters()
        if self._started and threading.current_thread() is not self._supervisor:
            self._ended.wait(self._selector._timings.close_timeout)

    def _supervise(self) -> None:
        self._supervisor = threading.current_thread()
        while not self._abandoned:
            self._wake.clear()
            with self._lock:
                steps = self._selector.due()
                delay = self._selector.next_wakeup()
                self._abandoned = self._stopping and not steps
            self._perform(steps)
            if not steps and not self._abandoned:
                self._wake.wait(delay)
        self._count_closing(0)

    def _perform(self, steps: list[Step]) -> None:
        for step in steps:
            if isinstance(step, Event):
                _driver.announce(step, self._on_event)
            elif not isinstance(step, Cancel):  # a thread cannot be interrupted
                self._begin(step)
        if steps and self.links:
            self._wake_waiters()

    def _begin(self, call: Call) -> None:
        if isinstance(call, Close):
            self._count_closing(+1)
        work = functools.partial(self._work, call)
        try:
            start_thread(self._clock, work, name=f"minionkit-{type(call).__name__.lower()}")
        except RuntimeError as error:  # out of threads: that can pass, so carry on
            if isinstance(call, Close):
                work()
            else:
                self._finish(call, None, error)

    def _work(self, call: Call) -> None:
        try:
            result = self._call(call)
        except BaseException as error:
            self._finish(call, None, error)
        else:
            self._finish(call, result, None)

    def _call(self, call: Call) -> Any:
        match call:
            case Ping():
                return self._ping(call.link, call.timeout)
            case Dial():
                return self._dial(call.endpoint, call.timeout)
            case Close():
                return self._close(call.link)
            case Lookup():
                resolver = self._resolver
                return (resolver.resolve_srv if call.srv else resolver.resolve)(call.name)

    def _finish(self, call: Call, result: Any, error: BaseException | None) -> None:
        if error is not None:
            _driver.log_failure(call, error)
        with self._lock:
            self._selector.finish(call, result, error=error)
            leftovers = self._selector.due() if self._abandoned else []
        self._wake.set()
        self._perform(leftovers)
        if isinstance(call, Close):
            self._count_closing(-1)

    def _count_closing(self, change: int) -> None:
        with self._lock:
            self._closing += change
            if self._abandoned and not self._closing:
                self._ended.set()

    def _wake_waiters(self) -> None:
        with self._lock:
            for waiter in self._waiters:
                waiter.set()
