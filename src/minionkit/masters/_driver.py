"""What both connectors do on their event loop: ask the selector, and give each call a task."""

import abc
import asyncio
import contextvars
import functools
import inspect
import math
import os
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from minionkit import _checks
from minionkit._loops import call_soon
from minionkit._messages import quoted
from minionkit._threads import Answer
from minionkit.errors import UsageError
from minionkit.masters._actions import Call, Cancel, Dial, Lookup, Ping, Watch, name_of
from minionkit.masters._endpoints import Endpoint
from minionkit.masters._events import Event
from minionkit.masters._reporting import ErrorTypes, Reporter
from minionkit.masters._selector import MasterSelector
from minionkit.masters._status import Status
from minionkit.resolver import Resolver
from minionkit.resolver._internal import shared_resolver

L = TypeVar("L")  # a link
Dialled = TypeVar("Dialled")  # what `dial` returns: a link, or an awaitable of one
Result = TypeVar("Result")  # what `ping` and `watch` return

CLOSE_TIMEOUT = 2.0
_TICK = 1 / 128  # long waits end on a whole tick, so a proxy's connectors share their wake-ups


class Driver(abc.ABC, Generic[L, Dialled, Result]):
    """The base of both connectors. They differ in where users' code runs, and in how they wait."""

    def __init__(
        self,
        selector: MasterSelector,
        *,
        dial: Callable[[Endpoint, float], Dialled],
        ping: Callable[[L, float], Result],
        close: Callable[[L], object],
        watch: Callable[[L], Result] | None = None,
        resolver: Resolver | None = None,
        on_event: Callable[[Event], object] | None = None,
        link_errors: ErrorTypes = (),
    ) -> None:
        if not isinstance(selector, MasterSelector):
            raise UsageError(f"selector must be a MasterSelector, not {quoted(selector)}")
        if resolver is not None and not hasattr(resolver, "resolve"):
            raise UsageError(f"resolver must be a Resolver, not {quoted(resolver)}")
        self._selector, self._clock = selector, selector._clock
        self._resolver = resolver or shared_resolver(self._clock)
        self._reporter = Reporter(selector._label, on_event, link_errors, self._post)
        self._calls: dict[str, Any] = {"dial": dial, "ping": ping, "close": close, "watch": watch}
        for option, function in (self._calls | {"on_event": on_event}).items():
            _checks.function(option, function, optional=option in ("watch", "on_event"))
        if inspect.iscoroutinefunction(on_event):
            raise UsageError("on_event would never be awaited: make it a plain function")
        self._loop: asyncio.AbstractEventLoop | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._tasks: dict[Call, asyncio.Task[Answer]] = {}
        self._stepped: asyncio.Future[None] | None = None  # done after the next step
        # Other threads use the next four, without a lock.
        self._in_use: tuple[L, ...] = ()
        self._broken: list[tuple[L, BaseException | None]] = []  # for the next step
        self._stopping = False
        self._pid: int | None = None  # of the process that started it
        self._prepare()
        selector._attach(self._wake, watched=watch is not None)

    @property
    def links(self) -> tuple[L, ...]:
        """The links in use now, to send on. Only `AllActive` has more than one."""
        if self._stopping or self._is_forked():
            return ()
        broken = {id(link) for link, _ in self._broken.copy()}
        return tuple(link for link in self._in_use if id(link) not in broken)

    def report_broken(self, link: L, error: BaseException | None = None) -> None:
        """Fail over now, because your own code found `link` dead. Harmless if late or repeated."""
        if not self._stopping:
            self._broken.append((link, error))
            self._wake()

    def set_masters(self, masters: str | Iterable[str]) -> None:
        """Replace the list, as `MasterSelector.set_masters` does. It returns at once."""
        self._refuse_if_forked()
        self._selector.set_masters(masters)

    def status(self) -> Status:
        """A snapshot of every address: its state, its last error and what happens next."""
        self._refuse_if_forked()
        return self._selector.status()

    @abc.abstractmethod
    async def _perform(self, call: Call) -> Answer:
        """The call's result or its error. A task that raised SystemExit would stop the loop."""

    @abc.abstractmethod
    def _post(self, report: Callable[[], None]) -> None:
        """Have a call made into on_event or the log, in order."""

    def _prepare(self) -> None:
        """Make a subclass's own checks and fields."""

    def _cancel(self, task: "asyncio.Task[Answer]") -> None:
        """Interrupt a call, if that is possible."""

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
        deadline = loop.time() + seconds
        while not (result := check()) and (left := deadline - loop.time()) > 1e-6:
            self._stepped = self._stepped or loop.create_future()
            await asyncio.wait([self._stepped], timeout=None if left == math.inf else left)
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
        del self._broken[: len(broken)]  # only now, so that `links` never shows them again
        self._set_timer(selector.next_wakeup())
        if self._stepped:
            self._stepped.set_result(None)
            self._stepped = None
        interrupt = None
        for step in steps:
            try:
                if isinstance(step, Call):
                    self._tasks[step] = task = asyncio.create_task(self._perform(step))
                    task.add_done_callback(functools.partial(self._finish, step))
                elif not isinstance(step, Cancel):
                    self._post(functools.partial(self._reporter.event, step))
                elif step.action in self._tasks:
                    self._cancel(self._tasks[step.action])
            except (KeyboardInterrupt, SystemExit) as error:
                interrupt = error  # from a signal: the other steps must not be lost
        if interrupt:
            raise interrupt

    def _set_timer(self, delay: float | None) -> None:
        loop = asyncio.get_running_loop()
        # Never for now, or a loop that wakes slightly early would spin.
        at = math.inf if delay is None else loop.time() + max(delay, 1e-6)
        if delay and 1 < delay < math.inf:
            at += -(at - 1e-4) % _TICK - 1e-4  # less a margin for rounding errors
        if self._timer:
            if abs(self._timer.when() - at) < 1e-4:
                return  # an answered ping leaves the next heartbeat where it was
            self._timer.cancel()
        self._timer = None if delay is None else loop.call_at(at, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self._step()

    def _finish(self, call: Call, task: "asyncio.Task[Answer]") -> None:
        escaped = asyncio.CancelledError() if task.cancelled() else task.exception()
        result, error = task.result() if escaped is None else (None, escaped)
        if isinstance(error, asyncio.CancelledError) and not (escaped or isinstance(call, Ping)):
            error = ConnectionAbortedError(f"{name_of(call)} raised CancelledError")
        is_expected = isinstance(call, Watch) and call.is_closed  # a reader ends with an error then
        del self._tasks[call]
        self._selector.finish(call, result, error=error)
        self._step()
        if error is not None and not is_expected:
            self._reporter.failure(call, error)  # last, since a signal may land in a log handler

    def _invoke(self, call: Call, suffix: str = "") -> Any:
        """Call the function that `call` stands for. `suffix` picks the resolver's async methods."""
        if isinstance(call, Lookup):
            if call.early:
                self._resolver.expire(call.name)
            method = "resolve_srv" if call.srv else "resolve"
            return getattr(self._resolver, method + suffix)(call.name)
        target = call.endpoint if isinstance(call, Dial) else call.link
        function = self._calls[name_of(call)]
        return function(target, call.timeout) if isinstance(call, Dial | Ping) else function(target)


def as_seconds(timeout: float | None) -> float:
    return math.inf if timeout is None else _checks.seconds("timeout", timeout, allow_zero=True)
