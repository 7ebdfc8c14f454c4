"""The asyncio connector: no threads, one timer, and a task only while a call is running."""

import asyncio
import contextlib
import inspect
import os
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Generic, TypeVar

from minionkit import _checks
from minionkit.errors import UsageError
from minionkit.masters import _connector_core
from minionkit.masters._actions import Call, Cancel, Close, Dial, Lookup, Ping
from minionkit.masters._connector_core import CLOSE_TIMEOUT, Watch, is_forked
from minionkit.masters._endpoints import Endpoint
from minionkit.masters._events import Event
from minionkit.masters._selector import MasterSelector, clock_of, end_watch, label_of
from minionkit.masters._status import ConnectTimeout, Status
from minionkit.resolver import Resolver

L = TypeVar("L")

_BLOCKED = 1.0  # seconds in a plain function, above which it is reported
_LONG_WAIT, _TICK = 1.0, 0.01  # seconds: a longer wait ends on a multiple of the tick


class AsyncConnector(Generic[L]):
    """`Connector` for asyncio, with the same arguments. Use it in an `async with` block.

    `dial`, `ping` and `watch` are async, and `close` may be. Plain functions, as `on_event` is, run
    on the loop and must not block it: a call that takes over 1 s is logged when it returns.
    A call that outlasts its timeout is cancelled, and so is `watch` before its link is closed.
    A wait of over 1 s, as for the next heartbeat, may end up to 10 ms late.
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
        link_errors: _connector_core.ErrorTypes = (),
    ) -> None:
        _connector_core.check_functions(
            allow_async=True, dial=dial, ping=ping, close=close, watch=watch, on_event=on_event
        )
        self._link_errors = _connector_core.check_link_errors(link_errors)
        self._resolver = _connector_core.claim(selector, resolver, self._wake)
        self._selector = selector
        self._dial, self._ping, self._close, self._watch = dial, ping, close, watch
        self._announce = _connector_core.Announcer(selector, on_event)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._tasks: dict[asyncio.Task[Any], Call | Watch] = {}
        self._waiters: list[asyncio.Future[None]] = []
        self._stopping = False
        self._pid: int | None = None

    async def __aenter__(self) -> "AsyncConnector[L]":
        await self.start()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.stop()

    @property
    def links(self) -> tuple[L, ...]:
        """The links in use now, to send on. Only `AllActive` has more than one."""
        return () if is_forked(self._pid) else self._selector.links

    async def start(self) -> None:
        """Begin connecting, and return at once.

        Raises:
            UsageError: It was started before. A connector starts only once.
        """
        if self._loop or self._stopping:
            raise UsageError(_connector_core.ALREADY_STARTED)
        self._loop, self._pid = asyncio.get_running_loop(), os.getpid()
        self._loop.call_soon(self._step, self._loop)

    async def wait(self, timeout: float | None = None) -> L:
        """Return a link in use, waiting up to `timeout` seconds for one if need be.

        Raises:
            ConnectTimeout: No master answered in time. The connector keeps trying.
            UsageError: The connector is not running.
        """
        if timeout is not None:
            timeout = _checks.seconds("timeout", timeout, allow_zero=True)
        began, expired = asyncio.get_running_loop().time(), False
        while not self.links:
            self._refuse_if_forked()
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
        self._call_soon(self._broken, link, error)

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
        loop = self._loop
        if is_forked(self._pid):
            return
        if loop and loop.is_running() and loop is not asyncio.get_running_loop():
            stopped = asyncio.run_coroutine_threadsafe(self.stop(), loop)
            await asyncio.wait([asyncio.wrap_future(stopped)], timeout=CLOSE_TIMEOUT)
            return
        self._stopping = True
        self._selector.stop()
        if loop:
            self._step(loop)
            deadline = loop.time() + CLOSE_TIMEOUT
            while self._tasks and loop.time() < deadline:
                await asyncio.wait(self._tasks, timeout=deadline - loop.time())

    def _refuse_if_forked(self) -> None:
        if is_forked(self._pid):
            raise UsageError(_connector_core.FORKED)

    def _wake(self) -> None:
        self._call_soon(self._step)

    def _call_soon(self, method: Callable[..., None], *args: object) -> None:
        if self._loop and not is_forked(self._pid):
            with contextlib.suppress(RuntimeError):  # the loop has closed, and the links with it
                self._loop.call_soon_threadsafe(method, self._loop, *args)

    def _broken(
        self, loop: asyncio.AbstractEventLoop, link: L, error: BaseException | None
    ) -> None:
        self._selector.report_broken(link, error)
        self._step(loop)

    def _step(self, loop: asyncio.AbstractEventLoop) -> None:
        interrupt = None
        for step in self._selector.due():
            if is_forked(self._pid):  # checked each time, since on_event may fork
                return
            if isinstance(step, Call):
                self._begin(loop, step)
            elif not isinstance(step, Cancel):
                try:
                    self._call_plain("on_event", self._announce, step)
                except (KeyboardInterrupt, SystemExit) as error:
                    interrupt = error  # from a signal: the other steps must not be lost
            else:
                for task, call in self._tasks.items():
                    if call is step.action:
                        task.cancel()
        self._set_timer(loop)
        if self._waiters and (self._stopping or self.links):
            for waiter in self._waiters:
                if not waiter.done():
                    waiter.set_result(None)
        if interrupt:
            raise interrupt

    def _set_timer(self, loop: asyncio.AbstractEventLoop) -> None:
        delay = self._selector.next_wakeup()
        at = None if delay is None else _wake_time(loop.time(), delay)
        if self._timer:
            # Most reports leave the next heartbeat where it was, so the timer can stay.
            if at is not None and self._timer.when() <= at + 0.001:
                return
            self._timer.cancel()
        self._timer = None if at is None else loop.call_at(at, self._on_timer, loop)

    def _on_timer(self, loop: asyncio.AbstractEventLoop) -> None:
        self._timer = None
        self._step(loop)

    def _begin(self, loop: asyncio.AbstractEventLoop, call: Call | Watch) -> None:
        if isinstance(call, Close):
            for task, running in self._tasks.items():
                if isinstance(running, Watch) and running.link is call.link:
                    task.cancel()
        self._tasks[task := loop.create_task(self._call(call))] = call
        task.add_done_callback(self._finish)
        if isinstance(call, Close):
            limit = loop.call_later(CLOSE_TIMEOUT, task.cancel)
            task.add_done_callback(lambda _: limit.cancel())

    async def _call(self, call: Call | Watch) -> tuple[Any, BaseException | None]:
        """The result or the error. A task that raised SystemExit would stop the whole loop."""
        try:
            match call:
                case Ping():
                    return await self._ping(call.link, call.timeout), None
                case Dial():
                    return await self._dial(call.endpoint, call.timeout), None
                case Watch():
                    return (await self._watch(call.link) if self._watch else None), None
                case Close():
                    closing = self._call_plain("close", self._close, call.link)
                    return (await closing if inspect.isawaitable(closing) else None), None
                case Lookup():
                    resolver = self._resolver
                    resolve = resolver.resolve_srv_async if call.srv else resolver.resolve_async
                    _connector_core.expire_if_early(resolver, call)
                    return await resolve(call.name), None
        except BaseException as error:
            if _was_cancelled(error) or _connector_core.is_from_signal(error):
                raise
            _connector_core.exit_if_forked(self._pid, error)
            return None, _connector_core.as_failure(call, error)

    def _call_plain(self, name: str, function: Callable[[Any], object], argument: object) -> object:
        """Call a function that may use the loop, and so cannot be moved to a thread."""
        clock = clock_of(self._selector)
        began = clock.monotonic()
        try:
            return function(argument)
        finally:
            if (took := clock.monotonic() - began) > _BLOCKED:
                message = "%s%s blocked the event loop for %.1f s: move slow work to a thread"
                _connector_core.log.warning(message, label_of(self._selector), name, took)

    def _finish(self, task: "asyncio.Task[Any]") -> None:
        call = self._tasks.pop(task)
        escaped = asyncio.CancelledError() if task.cancelled() else task.exception()
        result, error = task.result() if escaped is None else (None, escaped)
        if error is not None:
            _connector_core.note_failure(self._selector, call, error, self._link_errors)
        if not isinstance(call, Watch):
            self._selector.finish(call, result, error=error)
        elif not task.cancelled():
            end_watch(self._selector, call.endpoint, call.link, error)
        if isinstance(call, Dial) and error is None and self._watch and not is_forked(self._pid):
            self._begin(task.get_loop(), Watch(call.endpoint, result))
        self._step(task.get_loop())


def _wake_time(now: float, delay: float) -> float:
    """When to set a timer for. A long wait is rounded up to a whole tick.

    A proxy's devices then share the loop's wake-ups, which saves a quarter of its CPU time.
    """
    at = now + max(delay, 1e-6)  # or a loop that wakes slightly early would spin
    is_on_tick = at % _TICK < 1e-4  # a float's error must not add a whole tick
    return at if delay <= _LONG_WAIT or is_on_tick else at + -at % _TICK


def _was_cancelled(error: BaseException) -> bool:
    """Whether the current task was told to cancel, and did not just raise CancelledError."""
    if not isinstance(error, asyncio.CancelledError):
        return False
    cancelling = getattr(asyncio.current_task(), "cancelling", None)  # Python 3.10 cannot tell
    return cancelling is None or bool(cancelling())
