"""Running jobs on asyncio."""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from minionkit._threads import call_in_thread
from minionkit.errors import UsageError
from minionkit.scheduler._engine import RunnerPort
from minionkit.scheduler._records import Outcome, Run
from minionkit.scheduler._runner_core import Dispatcher, Functions
from minionkit.scheduler._scheduler import Scheduler

_CLEAN_UP = 1.0  # seconds that a cancelled job gets at the least


class AsyncRunner:
    """`Runner` for asyncio, with the same options. Use it in an `async with` block.

    An async function runs as a task, and is cancelled at its timeout. A plain function or claim
    gets a thread, so that it cannot hold up the loop. Hooks may be plain or async.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        functions: Functions,
        *,
        on_start: Callable[[Run], object] | None = None,
        on_outcome: Callable[[Outcome], object] | None = None,
        max_running: int = 16,
        timeout: float | None = None,
        grace: float = 10.0,
        claim: Callable[[Run], bool | Awaitable[bool]] | None = None,
    ) -> None:
        self._dispatcher = Dispatcher(
            scheduler,
            functions,
            max_running=max_running,
            timeout=timeout,
            grace=grace,
            hooks={"on_start": on_start, "on_outcome": on_outcome, "claim": claim},
        )
        self._on_start, self._on_outcome, self._claim = on_start, on_outcome, claim
        self._timer: asyncio.Handle | None = None  # set while the runner is running
        self._tasks: set[asyncio.Task[None]] = set()
        self._work: dict[Run, asyncio.Task[None]] = {}
        self._in_thread: set[Run] = set()

    async def __aenter__(self) -> "AsyncRunner":
        await self.start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.stop()

    async def start(self) -> None:
        """Begin running jobs, and return at once."""
        if self._timer:
            raise UsageError("this runner is running already")
        loop = asyncio.get_running_loop()
        port = RunnerPort(
            wake=lambda: loop.call_soon_threadsafe(self._tick),
            call_hook=lambda hook, skip: loop.call_soon_threadsafe(self._post, hook, skip),
        )
        self._dispatcher.attach(port)
        self._timer = loop.call_soon(self._tick)

    async def stop(self) -> None:
        """Start no more runs, wait up to `grace` for those under way, and cancel the rest."""
        if not self._timer:
            return
        self._timer.cancel()
        self._timer = None
        self._dispatcher.wind_down()
        try:
            await self._drain()
        finally:
            self._abandon(self._dispatcher.give_up(on_all=True))  # if stop() itself is cancelled
            self._dispatcher.detach()

    async def _drain(self) -> None:
        while (tasks := self._stoppable()) and not self._dispatcher.idle:
            await asyncio.wait(tasks, timeout=self._dispatcher.until_deadline())
            self._abandon(self._dispatcher.give_up())
        await asyncio.sleep(0)  # for the skips that are on their way to the hook
        if tasks := self._stoppable():  # cancelled jobs clean up, and hooks finish
            await asyncio.wait(tasks, timeout=max(self._dispatcher.until_deadline(), _CLEAN_UP))
        for task in self._tasks - {asyncio.current_task()}:
            task.cancel()

    def _stoppable(self) -> "set[asyncio.Task[None]]":
        """The tasks worth waiting for: nothing can hurry a thread that was given up on."""
        stuck = {self._work[run] for run in self._in_thread if not self._dispatcher.holds(run)}
        return self._tasks - stuck - {asyncio.current_task()}

    def _tick(self) -> None:
        if not self._timer:
            return
        self._timer.cancel()
        self._abandon(self._dispatcher.give_up())
        for run in self._dispatcher.admit():
            self._work[run] = self._spawn(self._execute(run))
        self._timer = asyncio.get_running_loop().call_later(self._dispatcher.pause(), self._tick)

    def _abandon(self, overdue: dict[Run, Outcome | None]) -> None:
        for run, outcome in overdue.items():
            if run not in self._in_thread and self._work[run] is not asyncio.current_task():
                # Deferred, since a task that is cancelled before its first step never runs.
                asyncio.get_running_loop().call_soon(self._work[run].cancel)
            if outcome and self._on_outcome:
                self._post(self._on_outcome, outcome)

    def _post(self, hook: Callable[[Any], object], event: object) -> None:
        """Call a hook now. An async one goes on in a task of its own."""
        try:
            if inspect.isawaitable(pending := hook(event)):
                self._spawn(self._finish_hook(pending))
        except (Exception, SystemExit) as error:
            self._dispatcher.reporter.hook_failed(error)

    def _spawn(self, coroutine: Coroutine[object, object, None]) -> "asyncio.Task[None]":
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _execute(self, run: Run) -> None:
        outcome = None
        if await self._is_claimed(run):
            self._dispatcher.engine.save()
            if self._on_start:
                self._post(self._on_start, run)
            ending = await self._attempt(run, self._dispatcher.bind)
            outcome = self._dispatcher.end(run, *ending)
        del self._work[run]
        self._dispatcher.engine.save()
        if self._dispatcher.has_queue:
            self._tick()
        if outcome and self._on_outcome:
            self._post(self._on_outcome, outcome)

    async def _is_claimed(self, run: Run) -> bool:
        if (claim := self._claim) is None or run._queue != "claiming":
            return True
        answer = await self._attempt(run, lambda run: functools.partial(claim, run))
        return self._dispatcher.confirm(run, *answer)

    async def _attempt(
        self, run: Run, bind: Callable[[Run], Callable[[], object]]
    ) -> tuple[object, BaseException | None]:
        try:
            call = bind(run)
            result = call() if inspect.iscoroutinefunction(call) else await self._thread(run, call)
            return (await result if inspect.isawaitable(result) else result), None
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            return None, error  # this task ends next, so a cancellation has had its effect

    async def _thread(self, run: Run, call: Callable[[], object]) -> object:
        def boxed() -> object:
            try:
                return call()
            except StopIteration as error:  # a future cannot carry one, and would never end
                raise RuntimeError("the function raised StopIteration") from error

        self._in_thread.add(run)
        try:
            future = call_in_thread(self._dispatcher.clock, boxed, name="minionkit-job")
            return await asyncio.wrap_future(future)
        finally:
            self._in_thread.discard(run)

    async def _finish_hook(self, pending: Awaitable[object]) -> None:
        try:
            await pending
        except (Exception, SystemExit) as error:
            self._dispatcher.reporter.hook_failed(error)
