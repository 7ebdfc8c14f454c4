"""The connector: it asks the selector what to do, and gives each call a task."""

import asyncio
import contextvars
import functools
import inspect
import math
import os
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Generic, TypeVar

from minionkit import _checks
from minionkit._loops import call_soon
from minionkit._messages import quoted
from minionkit._threads import Answer, attempt, exit_child, is_from_signal, unwrap
from minionkit.errors import UsageError
from minionkit.masters._actions import Call, Cancel, Close, Dial, Lookup, Ping, Watch
from minionkit.masters._endpoints import Endpoint
from minionkit.masters._events import Event
from minionkit.masters._reporting import ErrorTypes, Reporter, log, name_of
from minionkit.masters._selector import MasterSelector
from minionkit.masters._status import ConnectTimeout, Status
from minionkit.resolver import Resolver
from minionkit.resolver._internal import shared_resolver

L = TypeVar("L")

CLOSE_TIMEOUT = 2.0
_BLOCKED = 1.0  # seconds in a plain function, above which it is reported


class AsyncConnector(Generic[L]):
    """`Connector` for asyncio, with the same arguments. Use it in an `async with` block.

    `dial`, `ping` and `watch` are async, and `close` may be. Plain functions, as `on_event` is, run
    on the loop and must not block it: a call that takes over 1 s is logged when it returns.
    A call that outlasts its timeout is cancelled, and so is `watch` before its link is closed.
    Other threads may call only `report_broken` and `set_masters`, or await `stop` in their loops.
    """

    def __init__(
        self,
        selector: MasterSelector,
        *,
        dial: Callable[[Endpoint, float], Awaitable[L]],
        ping: Callable[[L, float], Awaitable[object]],
        close: Callable[[L], object],
        watch: Callable[[L], Awaitable[object]] | None = None,
        resolver: Resolver | None = None,
        on_event: Callable[[Event], object] | None = None,
        link_errors: ErrorTypes = (),
    ) -> None:
        functions = {"dial": dial, "ping": ping, "close": close, "watch": watch}
        _check(selector, resolver, link_errors, **functions, on_event=on_event)
        selector._attach(self._wake, watched=watch is not None)
        self._selector, self._clock = selector, selector._clock
        self._functions: dict[str, Any] = functions
        self._resolver = resolver or shared_resolver(self._clock)
        self._on_event = on_event
        self._reporter = Reporter(selector._label, link_errors, self._post)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._tasks: dict[Call, asyncio.Task[Answer]] = {}
        self._cancelled: set[Call] = set()
        self._waiters: list[asyncio.Future[None]] = []
        # Other threads use these three, without a lock.
        self._in_use: tuple[L, ...] = ()
        self._broken: deque[tuple[L, BaseException | None]] = deque()  # for the next step
        self._stopping = False
        self._pid: int | None = None  # of the process that started it

    async def __aenter__(self) -> "AsyncConnector[L]":
        await self.start()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.stop()

    @property
    def links(self) -> tuple[L, ...]:
        """The links in use now, to send on. Only `AllActive` has more than one."""
        if self._stopping or self._is_forked():
            return ()
        broken = {id(link) for link, _ in self._broken.copy()}
        return tuple(link for link in self._in_use if id(link) not in broken)

    async def start(self) -> None:
        """Begin connecting, and return at once.

        Raises:
            UsageError: It was started before. A connector starts only once.
        """
        self._mark_started()
        self._loop = asyncio.get_running_loop()
        self._wake()

    async def wait(self, timeout: float | None = None) -> L:
        """Return a link in use, waiting up to `timeout` seconds for one if need be.

        Raises:
            ConnectTimeout: No master answered in time. The connector keeps trying.
            UsageError: The connector is not running.
        """
        seconds = as_seconds(timeout)
        if not (links := await self._until(self._links_if_running, seconds)):
            raise ConnectTimeout(seconds, self.status())
        link: L = links[0]
        return link

    def report_broken(self, link: L, error: BaseException | None = None) -> None:
        """Fail over now, because your own code found `link` dead. Harmless if late or repeated."""
        if not self._stopping:
            self._broken.append((link, error))
            self._wake()

    def set_masters(self, masters: str | Iterable[str]) -> None:
        """Replace the list, as `MasterSelector.set_masters` does. It is not awaited."""
        self._refuse_if_forked()
        self._selector.set_masters(masters)

    def status(self) -> Status:
        """A snapshot of every address: its state, its last error and what happens next."""
        self._refuse_if_forked()
        return self._selector.status()

    async def stop(self) -> None:
        """Cancel what is running and close every link, waiting two seconds at most."""
        self._stopping, loop = True, self._loop
        if loop is None or self._is_forked():
            return
        if loop.is_running() and loop is not asyncio.get_running_loop():
            stopped = asyncio.run_coroutine_threadsafe(self.stop(), loop)
            await asyncio.wait([asyncio.wrap_future(stopped)], timeout=CLOSE_TIMEOUT)
        else:
            self._step_in_context()
            await self._until(lambda: not self._tasks, CLOSE_TIMEOUT)

    def _mark_started(self) -> None:
        self._refuse_if_forked()
        if self._pid or self._stopping:
            raise UsageError("a connector starts only once: make a new one, with a new selector")
        self._pid, self._context = os.getpid(), contextvars.copy_context()

    def _is_forked(self) -> bool:
        """A forked child shares its parent's sockets, so it must touch nothing."""
        return self._pid not in (None, os.getpid())

    def _refuse_if_forked(self) -> None:
        if self._is_forked():
            raise UsageError("the connector belongs to the parent: make a new one after a fork")

    def _links_if_running(self) -> tuple[L, ...]:
        self._refuse_if_forked()
        if self._stopping or not self._pid:
            raise UsageError("the connector is not running: wait inside `with`, or after start()")
        return self.links

    async def _until(self, check: Callable[[], Any], seconds: float = math.inf) -> Any:
        """The result of `check`, as soon as a step has made it true or else after `seconds`."""
        loop = asyncio.get_running_loop()
        deadline, is_in_time = loop.time() + seconds, True
        while not (result := check()) and is_in_time:
            self._waiters.append(waiter := loop.create_future())
            try:
                left = None if seconds == math.inf else deadline - loop.time()
                await asyncio.wait([waiter], timeout=left)
            finally:
                self._waiters.remove(waiter)
            is_in_time = waiter.done() and loop.time() < deadline
        return result

    def _wake(self) -> None:
        """Have a step made soon. Any thread or signal handler may call this."""
        if self._loop and not self._is_forked():
            call_soon(self._loop, self._step_in_context)

    def _step_in_context(self) -> None:
        """Not in the caller's context, which every later call would inherit."""
        self._context.copy().run(self._step)

    def _step(self) -> None:
        """Tell the selector what has happened, do what it asks, and set the timer for the next."""
        if self._is_forked():
            return
        selector, broken = self._selector, self._broken.copy()
        for link, error in broken:
            selector.report_broken(link, error)
        if self._stopping:
            selector.stop()
        steps = selector.due()
        self._in_use = selector.links
        for _ in broken:  # only now, so that `links` never shows them again
            self._broken.popleft()
        self._set_timer(selector.next_wakeup())
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
        interrupt = None
        for step in steps:
            try:
                if isinstance(step, Call):
                    self._begin(step)
                elif not isinstance(step, Cancel):
                    self._announce(step)
                elif step.action in self._tasks:
                    self._cancelled.add(step.action)
                    self._cancel(self._tasks[step.action])
            except (KeyboardInterrupt, SystemExit) as error:
                interrupt = error  # from a signal: the other steps must not be lost
        if interrupt:
            raise interrupt

    def _set_timer(self, delay: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        if delay is not None:  # never 0, or a loop that wakes slightly early would spin
            self._timer = asyncio.get_running_loop().call_later(max(delay, 1e-6), self._step)

    def _begin(self, call: Call) -> None:
        self._tasks[call] = task = asyncio.create_task(self._perform(call))
        task.add_done_callback(functools.partial(self._finish, call))
        if isinstance(call, Close):
            limit = task.get_loop().call_later(CLOSE_TIMEOUT, self._cancel, task)
            task.add_done_callback(lambda _: limit.cancel())

    def _finish(self, call: Call, task: "asyncio.Task[Answer]") -> None:
        escaped = asyncio.CancelledError() if task.cancelled() else task.exception()
        result, error = task.result() if escaped is None else (None, escaped)
        if isinstance(error, asyncio.CancelledError) and not (escaped or isinstance(call, Ping)):
            error = ConnectionAbortedError(f"{name_of(call)} raised CancelledError")
        # Once its link is closed, an error is how a reader ends.
        is_expected = isinstance(call, Watch) and call in self._cancelled
        del self._tasks[call]
        self._cancelled.discard(call)
        self._selector.finish(call, result, error=error)
        self._step()
        if error is not None and not is_expected:
            self._reporter.failure(call, error)  # last, since a signal may land in a log handler

    def _invoke(self, call: Call) -> Any:
        """Call the function that `call` stands for."""
        if isinstance(call, Lookup):
            if call.early:
                self._resolver.expire(call.name)
            return self._resolve(call)
        target = call.endpoint if isinstance(call, Dial) else call.link
        function = self._functions[name_of(call)]
        return function(target, call.timeout) if isinstance(call, Dial | Ping) else function(target)

    def _deliver(self, event: Event) -> None:
        self._reporter.event(event)
        _, error = attempt(self._on_event, event) if self._on_event else (None, None)
        if error is not None:
            if is_from_signal(error):
                raise error
            log.error("%son_event failed on: %s", self._reporter.label, event, exc_info=error)

    # The blocking connector replaces the next five methods, to keep users' code off its loop.

    async def _perform(self, call: Call) -> Answer:
        """The call's result or its error. A task that raised SystemExit would stop the loop."""
        try:
            result = self._timed(name_of(call), self._invoke, call)
            return (await result if inspect.isawaitable(result) else result), None
        except BaseException as error:
            if _was_cancelled(error) or is_from_signal(error):
                raise
            if isinstance(error, SystemExit) and self._is_forked():
                exit_child(error)
            return None, error

    def _resolve(self, lookup: Lookup) -> object:
        resolver = self._resolver
        return (resolver.resolve_srv_async if lookup.srv else resolver.resolve_async)(lookup.name)

    def _cancel(self, task: "asyncio.Task[Answer]") -> None:
        task.cancel()

    def _announce(self, event: Event) -> None:
        self._timed("on_event", self._deliver, event)

    def _post(self, write: Callable[[], None]) -> None:
        write()

    def _timed(self, name: str, function: Callable[[Any], object], argument: object) -> Any:
        """Call a function that may use the loop, and so cannot be moved to a thread."""
        began = self._clock.monotonic()
        answer = attempt(function, argument)
        if (took := self._clock.monotonic() - began) > _BLOCKED:
            message = "%s%s blocked the event loop for %.1f s: move slow work to a thread"
            log.warning(message, self._reporter.label, name, took)
        return unwrap(answer)


def as_seconds(timeout: float | None) -> float:
    return math.inf if timeout is None else _checks.seconds("timeout", timeout, allow_zero=True)


def _was_cancelled(error: BaseException) -> bool:
    """Whether the current task was told to cancel, and did not just raise CancelledError."""
    if not isinstance(error, asyncio.CancelledError):
        return False
    cancelling = getattr(asyncio.current_task(), "cancelling", None)  # Python 3.10 cannot tell
    return cancelling is None or bool(cancelling())


def _check(selector: object, resolver: object, link_errors: object, **functions: object) -> None:
    if not isinstance(selector, MasterSelector):
        raise UsageError(f"selector must be a MasterSelector, not {quoted(selector)}")
    if resolver is not None and not hasattr(resolver, "resolve"):
        raise UsageError(f"resolver must be a Resolver, not {quoted(resolver)}")
    classes = link_errors if isinstance(link_errors, tuple) else (link_errors,)
    if not all(isinstance(each, type) and issubclass(each, Exception) for each in classes):
        raise UsageError(
            f"link_errors must be an exception class or a tuple of them, not {quoted(link_errors)}"
        )
    for option, function in functions.items():
        _checks.function(option, function, optional=option in ("watch", "on_event"))
    if inspect.iscoroutinefunction(functions["on_event"]):
        raise UsageError("on_event would never be awaited: make it a plain function")
