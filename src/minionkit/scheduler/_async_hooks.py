"""How an `AsyncRunner` calls hooks: on the loop, with a task of its own for an async one."""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from minionkit.scheduler._calls import Answer, attempt, check_hook, exit_if_forked
from minionkit.scheduler._current import current
from minionkit.scheduler._engine import Engine
from minionkit.scheduler._runner_core import HOOK_BACKLOG, STUCK_HOOK

_SLOW_HOOK = 1.0  # seconds


class AsyncHooks:
    """One runner's hook calls. `on_done` is called whenever the task of one has ended."""

    def __init__(self, engine: Engine, on_done: Callable[[], object]) -> None:
        self._reporter, self._clock = engine.reporter, engine.clock
        self._on_done = on_done
        self._tasks: dict[asyncio.Task[Any], float] = {}  # with their start times, oldest first
        self._dropped = 0
        self._is_closed = False

    def call(self, hook: Callable[[Any], object], event: object) -> None:
        """Call a hook now, in a context whose current run is set."""
        began = self._clock.monotonic()
        pending, error = attempt(hook, event)  # not in a thread: it may use the loop's objects
        if (seconds := self._clock.monotonic() - began) >= _SLOW_HOOK:
            self._reporter.hook_blocked_loop(current.get(), seconds)
        check_hook(self._reporter, error)
        if pending is not None and inspect.isawaitable(pending):
            if len(self._tasks) >= HOOK_BACKLOG:
                del self._tasks[oldest := next(iter(self._tasks))]
                oldest.cancel()
                self._dropped += 1
            task = asyncio.create_task(self._finish(pending))
            self._tasks[task] = self._clock.monotonic()
            task.add_done_callback(functools.partial(self._forget, pending))

    def unfinished(self) -> "list[asyncio.Task[Any]]":
        return [task for task in self._tasks if not task.done()]

    def report(self) -> None:
        """Log calls that were dropped, or are stuck."""
        now = self._clock.monotonic()
        is_stuck = now - next(iter(self._tasks.values()), now) >= STUCK_HOOK
        self._reporter.hooks_behind(self._dropped, is_stuck=is_stuck)

    def close(self, unfinished: "list[asyncio.Task[Any]]") -> None:
        self._is_closed = True
        if unfinished:
            self._reporter.hooks_unfinished(len(unfinished))
        for task in unfinished:
            task.cancel()

    async def _finish(self, pending: Awaitable[object]) -> None:
        _, error = await attempt_async(pending, asyncio.get_running_loop())
        was_dropped = self._is_closed or len(self._tasks) >= HOOK_BACKLOG
        if not (was_dropped and isinstance(error, asyncio.CancelledError)):
            check_hook(self._reporter, error)

    def _forget(self, pending: object, task: "asyncio.Task[None]") -> None:
        self._tasks.pop(task, None)
        if task.cancelled() and inspect.iscoroutine(pending):
            pending.close()  # it never began
        self._on_done()


async def attempt_async(awaitable: Awaitable[object], loop: asyncio.AbstractEventLoop) -> Answer:
    """`attempt` for async code. Its task must end soon after, since a cancellation is caught."""
    try:
        result = await awaitable
    except BaseException as error:
        exit_if_forked(error)
        if isinstance(error, GeneratorExit) and not loop.is_running():
            raise  # the task is being destroyed
        return None, error
    exit_if_forked(None)
    return result, None
