"""The connector for asyncio, which runs users' code on the caller's loop."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from minionkit._threads import Answer, attempt, exit_child, is_from_signal, unwrap
from minionkit.masters._actions import Call, Close, name_of
from minionkit.masters._driver import CLOSE_TIMEOUT, Driver, L, as_seconds
from minionkit.masters._reporting import log
from minionkit.masters._status import ConnectTimeout

_BLOCKED = 1.0  # seconds in a plain function, above which it is reported


class AsyncConnector(Driver[L, Awaitable[L], Awaitable[object]]):
    """`Connector` for asyncio, with the same arguments. Use it in an `async with` block.

    `dial`, `ping` and `watch` are async, and `close` may be. Plain functions, as `on_event` is, run
    on the loop and must not block it: a call that takes over 1 s is logged when it returns.
    A call that outlasts its timeout is cancelled, and so is `watch` before its link is closed.
    Other threads may call only `report_broken` and `set_masters`, or await `stop` in their loops.
    """

    async def __aenter__(self) -> "AsyncConnector[L]":
        await self.start()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.stop()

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

    async def _perform(self, call: Call) -> Answer:
        task: Any = asyncio.current_task()
        limit = isinstance(call, Close) and task.get_loop().call_later(CLOSE_TIMEOUT, task.cancel)
        try:
            result = self._timed(name_of(call), self._invoke, call, "_async")
            return (await result if inspect.isawaitable(result) else result), None
        except BaseException as error:
            # Python 3.10 cannot tell a cancelled task from code that raises CancelledError.
            was_told = not hasattr(task, "cancelling") or task.cancelling()
            if (isinstance(error, asyncio.CancelledError) and was_told) or is_from_signal(error):
                raise
            if isinstance(error, SystemExit) and self._is_forked():
                exit_child(error)
            return None, error
        finally:
            if limit:
                limit.cancel()

    def _cancel(self, task: "asyncio.Task[Answer]") -> None:
        task.cancel()

    def _post(self, report: Callable[[], None]) -> None:
        self._timed("on_event", report)

    def _timed(self, name: str, function: Callable[..., object], *args: object) -> Any:
        """Call a function that may use the loop, and so cannot be moved to a thread."""
        began = self._clock.monotonic()
        answer = attempt(function, *args)
        if (took := self._clock.monotonic() - began) > _BLOCKED:
            message = "%s%s blocked the event loop for %.1f s: move slow work to a thread"
            log.warning(message, self._reporter.label, name, took)
        return unwrap(answer)
