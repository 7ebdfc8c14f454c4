"""The asyncio connector: no threads, one timer, and a task only while a call is running."""

import asyncio
import contextlib
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

from minionkit import _checks
from minionkit.errors import UsageError
from minionkit.masters import _connector_core
from minionkit.masters._actions import Call, Cancel, Close, Dial, Lookup, Ping
from minionkit.masters._connector_core import CLOSE_TIMEOUT, Watch
from minionkit.masters._endpoints import Endpoint
from minionkit.masters._events import Event
from minionkit.masters._selector import MasterSelector
from minionkit.masters._status import ConnectTimeout, Status
from minionkit.resolver import Resolver

L = TypeVar("L")


class AsyncConnector(Generic[L]):
    """`Connector` for asyncio: `dial`, `ping` and `watch` are async, and `close` may be.

    A call that outlasts its timeout is cancelled, and so is `watch` when its link is closed.
    `on_event` is a plain function. Only `report_broken` may be called from other threads.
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
    ) -> None:
        _connector_core.check_functions(
            allow_async=True, dial=dial, ping=ping, close=close, watch=watch, on_event=on_event
        )
        self._selector, self._resolver = selector, _connector_core.claim(selector, resolver)
        self._dial, self._ping, self._close, self._watch = dial, ping, close, watch
        self._announce = _connector_core.Announcer(selector, on_event, catch=Exception)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._tasks: dict[Call | Watch, asyncio.Task[Any]] = {}
        self._waiters: list[asyncio.Future[None]] = []
        self._stopping = False

    async def __aenter__(self) -> "AsyncConnector[L]":
        await self.start()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.stop()

    @property
    def links(self) -> tuple[L, ...]:
        """The links in use now, to send on. Only `AllActive` has more than one."""
        return self._selector.links

    async def start(self) -> None:
        """Begin connecting, and return at once."""
        if self._loop or self._stopping:
            raise UsageError(_connector_core.ALREADY_STARTED)
        self._loop = asyncio.get_running_loop()
        self._loop.call_soon(self._step, self._loop)

    async def wait(self, timeout: float | None = None) -> L:
        """Return a link in use, waiting for one if need be. Raises `ConnectTimeout`."""
        if timeout is not None:
            timeout = _checks.seconds("timeout", timeout, allow_zero=True)
        began, expired = asyncio.get_running_loop().time(), False
        while not self.links:
            if self._stopping or not self._loop:
                raise UsageError(_connector_core.NOT_RUNNING)
            if timeout is not None and expired:
                raise ConnectTimeout(timeout, self.status())
            left = None if timeout is None else began + timeout - self._loop.time()
            self._waiters.append(waiter := self._loop.create_future())
            try:
                await asyncio.wait([waiter], timeout=left)
            finally:
                self._waiters.remove(waiter)
            expired = not waiter.done()
        return self.links[0]

    def report_broken(self, link: L, error: BaseException | None = None) -> None:
        """Fail over now, because your own code found `link` dead. Harmless if late or repeated."""
        if self._loop:
            with contextlib.suppress(RuntimeError):  # the loop has closed, and the link with it
                self._loop.call_soon_threadsafe(self._broken, self._loop, link, error)

    def status(self) -> Status:
        """A snapshot of every address: its state, its last error and what happens next."""
        return self._selector.status()

    async def stop(self) -> None:
        """Cancel what is running and close every link, waiting two seconds at most."""
        self._stopping = True
        self._selector.stop()
        if loop := self._loop:
            self._step(loop)
            deadline = loop.time() + CLOSE_TIMEOUT
            while self._tasks and loop.time() < deadline:
                await asyncio.wait(self._tasks.values(), timeout=deadline - loop.time())

    def _broken(
        self, loop: asyncio.AbstractEventLoop, link: L, error: BaseException | None
    ) -> None:
        self._selector.report_broken(link, error)
        self._step(loop)

    def _step(self, loop: asyncio.AbstractEventLoop) -> None:
        for step in self._selector.due():
            if isinstance(step, Call):
                self._begin(loop, step)
            elif not isinstance(step, Cancel):
                self._announce(step)
            elif task := self._tasks.get(step.action):
                task.cancel()
        self._set_timer(loop)
        if self._waiters and (self._stopping or self.links):
            for waiter in self._waiters:
                if not waiter.done():
                    waiter.set_result(None)

    def _set_timer(self, loop: asyncio.AbstractEventLoop) -> None:
        delay = self._selector.next_wakeup()
        if self._timer:
            # Most reports leave the next heartbeat where it was, so the timer can stay.
            if delay is not None and self._timer.when() <= loop.time() + delay + 0.001:
                return
            self._timer.cancel()
        # The floor keeps a loop that wakes slightly early from spinning.
        self._timer = (
            None if delay is None else loop.call_later(max(delay, 1e-6), self._on_timer, loop)
        )

    def _on_timer(self, loop: asyncio.AbstractEventLoop) -> None:
        self._timer = None
        self._step(loop)

    def _begin(self, loop: asyncio.AbstractEventLoop, call: Call | Watch) -> None:
        if isinstance(call, Close):
            for running, task in self._tasks.items():
                if isinstance(running, Watch) and running.link is call.link:
                    task.cancel()
        task = self._tasks[call] = loop.create_task(self._call(call))
        task.add_done_callback(lambda task: self._finish(call, task))
        if isinstance(call, Close):
            limit = loop.call_later(CLOSE_TIMEOUT, task.cancel)
            task.add_done_callback(lambda _: limit.cancel())

    async def _call(self, call: Call | Watch) -> Any:
        match call:
            case Ping():
                return await self._ping(call.link, call.timeout)
            case Dial():
                return await self._dial(call.endpoint, call.timeout)
            case Watch() if self._watch:
                return await self._watch(call.link)
            case Close():
                closing = self._close(call.link)
                return await closing if inspect.isawaitable(closing) else None
            case Lookup(srv=True):
                return await self._resolver.resolve_srv_async(call.name)
            case Lookup():
                return await self._resolver.resolve_async(call.name)

    def _finish(self, call: Call | Watch, task: "asyncio.Task[Any]") -> None:
        del self._tasks[call]
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        if error is not None:
            _connector_core.note_failure(self._selector, call, error)
        result = task.result() if error is None else None
        if not isinstance(call, Watch):
            self._selector.finish(call, result, error=error)
        elif not task.cancelled():
            self._selector.report_broken(call.link, error)
        if isinstance(call, Dial) and error is None and self._watch:
            self._begin(task.get_loop(), Watch(call.endpoint, result))
        self._step(task.get_loop())
