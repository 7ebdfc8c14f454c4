"""One run in a runner's hands, from its place to its outcome. `_runs` is the scheduler's side."""

import asyncio
import contextvars
import functools
import inspect
import math
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import Any, Protocol

from minionkit._loops import in_thread
from minionkit._threads import Answer, Call, attempt, is_from_signal
from minionkit.scheduler._current import call_fully, current, notify
from minionkit.scheduler._errors import (
    Ending,
    IsolatedError,
    RunCancelled,
    RunTimeout,
    clear_frames,
    ending_of,
)
from minionkit.scheduler._hooks import Hook, Hooks, attempt_async
from minionkit.scheduler._limit import resolve
from minionkit.scheduler._options import Claim, Options
from minionkit.scheduler._records import Run, SkipReason, StopReason

_EARLY_ENDS: dict[StopReason, tuple[Ending, type[Exception], str]] = {
    "timeout": ("timed out", RunTimeout, "its timeout passed"),
    "stop": ("interrupted", RunTimeout, "the runner stopped"),
    "cancel": ("cancelled", RunCancelled, "it was cancelled"),
}


class Host(Protocol):
    """What an execution uses of its runner's `Service`."""

    options: Options
    hooks: Hooks
    context: contextvars.Context
    executions: "dict[Run, Execution]"
    placed: dict[Run, float]
    is_stopping: bool

    def ask(self, change: Callable[[float], object], *, then: Call | None = None) -> None: ...
    def wake_for_news(self) -> None: ...


class Execution:
    """A run's task. It changes the scheduler only through `service.ask`. Times are monotonic.

    A run that is ended early frees its place under `max_running` at once. It keeps those under
    `maxrunning`, the shared limit and its claim until its function has really returned.
    """

    task: "asyncio.Task[None] | None" = None
    ended: float | None = None
    is_queueing = False  # for the shared limit
    is_in_thread = False
    _began: float | None = None  # from when its timeout counts
    _timer: asyncio.TimerHandle | None = None
    _context: contextvars.Context | None = None  # as the run left it, for `on_outcome`
    _is_released = False

    def __init__(self, run: Run, service: Host) -> None:
        self.run, self._service, self._options = run, service, service.options
        self._runs, self._reporter = (
            service.options.scheduler._runs,
            service.options.scheduler._reporter,
        )
        run._clock = self._clock = service.options.scheduler._clock

    def launch(self) -> None:
        self.task = asyncio.create_task(self._execute())
        self.task.add_done_callback(self._task_done)

    async def _execute(self) -> None:
        run, limit = self.run, self._options.limit
        self.task = asyncio.current_task()  # an eager task gets here before `launch` has it
        current.set(run)
        if limit and not run.job.internal and self.ended is None:
            self.is_queueing = True
            await limit._enter(run)
            self.is_queueing = False
        try:
            async with self._claim() as refusal:
                if run._state == "waiting":  # with no limit or claim, it was started when taken
                    await self._start(refusal)
                if run._state == "running" and self.ended is None:
                    self._set_timeout()
                    result, error = await self._call()
                    self._end("ok" if error is None else ending_of(error), error, result)
                    self._release()  # now, since leaving a claim takes a while
                    if error is not None and is_from_signal(error):
                        raise error
        except BaseException as fault:  # from the claim
            if isinstance(fault, asyncio.CancelledError | GeneratorExit) or is_from_signal(fault):
                raise
            self._end("failed", fault)

    # Before the call

    def _claim(self) -> AbstractAsyncContextManager[SkipReason | None]:
        run, claim = self.run, self._options.claim
        if claim is None or self.ended is not None:
            return nullcontext()
        if isinstance(claim, Claim):
            run._stage = "claiming"
            state = self._options.scheduler._jobs.get(run.job.name)
            next_launch = state.timeline.at if state else math.inf
            latest = min(run._due + (run.job.max_late or math.inf), next_launch)
            return claim.hold(run, within=latest - self._clock.time())
        # The replica that won a run also retries it, so only the first attempt is claimed.
        return self._ask(claim) if run.attempt == 1 else nullcontext()

    @asynccontextmanager
    async def _ask(self, claim: Hook) -> AsyncIterator[SkipReason | None]:
        """A plain function as a `Claim`. Its time counts against the run's timeout."""
        self.run._stage = "claiming"
        self._set_timeout()
        answer, error = await self._attempt(functools.partial(claim, self.run))
        if error is None:
            answer, error = attempt(bool, answer)
        if error is not None:
            self._end("failed", error)
            if is_from_signal(error):
                raise error
        yield None if answer else SkipReason.CLAIMED_ELSEWHERE

    async def _start(self, refusal: SkipReason | None) -> None:
        """Record the start, or why there is none, and wait until that is on disk."""

        def start(now: float) -> None:
            if refusal:
                self._runs.skip(self.run, refusal)
            elif self._runs.check(self.run, now):  # the wait may have outlasted a window
                self._runs.start(self.run, now)

        saved = asyncio.get_running_loop().create_future()
        self._service.ask(start, then=lambda: resolve(saved))
        await saved

    def _set_timeout(self) -> None:
        now = self._clock.monotonic()
        self._began = now if self._began is None else self._began
        if self._timer:  # the job may have been edited during its claim
            self._timer.cancel()
        if timeout := self.run.job.timeout or self._options.timeout:
            left = self._began + timeout - now
            self._timer = asyncio.get_running_loop().call_later(left, self.end_early, "timeout")

    # The call

    async def _call(self) -> Answer:
        """Call `on_start` and the job's function."""
        run, on_start = self.run, self._options.on_start
        if on_start and self._options.is_async:
            self._service.hooks.call_here(on_start, run)
            self._context, on_start = contextvars.copy_context(), None
        call = self._options.bind(run.job)
        run._module = getattr(call.func, "__module__", None)
        return await self._attempt(call, on_start)

    async def _attempt(self, call: Callable[[], Any], on_start: Hook | None = None) -> Answer:
        """Call a function or a claim: here if it is async, and otherwise in a thread."""
        if self._options.is_async and inspect.iscoroutinefunction(call):
            return await attempt_async(call)
        self.is_in_thread = True
        answer, fault = await in_thread(self._clock, self._work, call, on_start)
        self.is_in_thread = False
        result, error = answer or (None, fault)
        if result is None or not (self._options.is_async and inspect.isawaitable(result)):
            return result, error
        if self.ended is None:
            return await attempt_async(lambda: result)
        asyncio.ensure_future(result).cancel()
        return None, None

    def _work(self, call: Callable[[], object], on_start: Hook | None) -> Answer:
        """The part in a thread, which may outlive the task and even the runner."""
        if on_start:
            notify(self._reporter, on_start, self.run, self.run)
        result, error = None, None
        if not self.run._stop_reason:
            result, error = attempt(lambda: call_fully(call, may_await=self._options.is_async))
        if error is not None:
            clear_frames(error)  # here, since what they hold may take time to close
        self._context, self.is_in_thread = contextvars.copy_context(), False
        if self.run not in self._service.executions:
            self._release()
        return result, error

    # The end

    def _end(self, ending: Ending, error: BaseException | None, result: object = None) -> None:
        """Record how the run ended, and then tell the application."""
        run, service = self.run, self._service
        if self.ended is not None:
            # After an early end, the task's cancellation or the process's death is no news.
            if isinstance(error, Exception) and not isinstance(error, IsolatedError):
                self._reporter.failed(run, error)
            return
        self.ended, seconds = self._clock.monotonic(), self._seconds()
        if self._timer:
            self._timer.cancel()

        def tell() -> None:
            if run._started is not None:
                current.set(run)
                if run._error is not None:
                    self._reporter.failed(run, run._error)
                service.hooks.tell_outcome(run, seconds, result if run._error is None else None)

        context = service.context if self._context is None else self._context
        then = functools.partial(context.copy().run, tell)
        service.ask(functools.partial(self._record_end, ending, error), then=then)

    def _record_end(self, ending: Ending, error: BaseException | None, now: float) -> None:
        run, service = self.run, self._service
        service.placed.pop(run, None)
        if run._state == "running":
            self._runs.end(run, ending, error, now)
            run._is_unheard = self._options.on_outcome is not None
        elif run._stage == "claiming":
            self._runs.skip(run, SkipReason.UNCLAIMED, error)

    def end_early(self, reason: StopReason) -> None:
        """A timeout, `cancel` and the end of the grace all come here."""
        if self.ended is None:
            self._end(*self._early_end(reason))
            self.run._tell_listeners()
            if self.task and not self.is_in_thread:
                self.task.cancel()

    def record_early_end(self, reason: StopReason, now: float) -> None:
        """The part of `end_early` that any thread may do, with the scheduler's lock."""
        self._record_end(*self._early_end(reason), now)

    def _early_end(self, reason: StopReason) -> tuple[Ending, Exception]:
        self.run._stop_reason = self.run._stop_reason or reason
        ending, error_type, cause = _EARLY_ENDS[reason]
        return ending, error_type(f"still going after {self._seconds():g} s, when {cause}")

    def _seconds(self) -> float:
        return 0.0 if self._began is None else self._clock.monotonic() - self._began

    def _task_done(self, task: "asyncio.Task[None]") -> None:
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        if self.ended is None:  # it never started, or users' code cancelled its task
            self._end("failed", error)
        del self._service.executions[self.run]
        if not self.is_in_thread:
            self._release()
        self._service.wake_for_news()

    def _release(self) -> None:
        """The function has returned, or will never be called. Any thread may say so."""
        if not self._is_released:
            self._is_released = True
            if self._options.limit:
                self._options.limit._leave(self.run)
            self._service.ask(self._record_release)

    def _record_release(self, now: float) -> None:
        if not self._service.is_stopping:  # at a stop, a run that never started is still owed
            self._runs.cancel(self.run, now)
        self._runs.release(self.run)

    def write_off(self, now: float) -> None:
        """End a run whose task was lost to a fork, or with its loop. Hold the lock."""
        self.record_early_end("stop", now)
        if self._options.limit:
            self._options.limit._leave(self.run)
        if not self._is_released:
            self._is_released = True
            self._record_release(now)
