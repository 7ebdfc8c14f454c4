"""What a runner tells the application: hooks and the log. Neither can hold up a job."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from minionkit._loops import in_thread
from minionkit._messages import quoted
from minionkit._threads import Answer, after_fork, attempt, exit_child, is_from_signal, start_thread
from minionkit.jobs import Schedule
from minionkit.scheduler._current import call_fully, check_hook, current
from minionkit.scheduler._errors import (
    JobFailed,
    RunCancelled,
    RunTimeout,
    clear_frames,
    describe_for_log,
)
from minionkit.scheduler._options import Options
from minionkit.scheduler._records import Outcome, Run, skip_of

Hook = Callable[[Any], object]
_Turns = asyncio.Lock | asyncio.Semaphore

BACKLOG = 10_000  # calls that a slow hook may fall behind by
_LEAST_THREADS = 16  # for `on_outcome`
_STUCK = 60.0  # seconds
_BLOCKED_LOOP = 1.0  # seconds


class Hooks:
    """One runner's hook calls. Use it on the loop, in a context of the run's own.

    Args:
        on_done: Called whenever the task of a call has ended, or the log has been written.
        on_heard: Gets each run once `on_outcome` has returned for it.
    """

    def __init__(
        self, options: Options, on_done: Callable[[], object], on_heard: Callable[[Run], object]
    ) -> None:
        self._options, self._on_done, self._on_heard = options, on_done, on_heard
        self._reporter, self._clock = options.core.reporter, options.core.clock
        self._skip_thread = asyncio.Lock()  # which keeps the skips in order
        self._outcome_threads = asyncio.Semaphore(max(options.max_running, _LEAST_THREADS))
        self.tasks: dict[asyncio.Task[Any], float] = {}  # with their start times, oldest first
        self._in_thread: set[asyncio.Task[Any] | None] = set()
        self._dropped = 0
        self._failures: dict[str, str] = {}  # by job
        self._is_writing_log = False
        self._checked: Schedule | None = None  # the last whose functions were looked for
        self._logged: dict[str, set[str]] = {}  # the problems that the log has, by topic

    @property
    def problem(self) -> str | None:
        now = self._clock.monotonic()
        is_stuck = now - next(iter(self.tasks.copy().values()), now) >= _STUCK
        return "a hook has not returned for a minute; give it a timeout" if is_stuck else None

    @property
    def failures(self) -> list[str]:
        """A text for each job in the schedule whose last call of `on_outcome` raised."""
        jobs = self._options.scheduler.schedule.jobs
        return [text for name, text in self._failures.copy().items() if name in jobs]

    @property
    def is_logging(self) -> bool:
        return self._is_writing_log or bool(self._reporter.lines)

    def tell_news(self, problems: list[str]) -> None:
        """Pass on the skips, what an earlier process left untold, and the problems that are new."""
        core = self._options.core
        while core.runs.skipped:
            contextvars.copy_context().run(self._tell_skip, core.runs.skipped.popleft())
        while core.runs.unheard:
            contextvars.copy_context().run(self._tell_again, core.runs.unheard.popleft())
        self._log_new("runner", problems)
        if (schedule := core.jobs.schedule) and schedule is not self._checked:
            self._checked = schedule
            self._log_new("functions", self._options.function_problems(schedule))
        if self._reporter.lines and not self._is_writing_log:
            self._is_writing_log = True
            start_thread(self._clock, self._write_log, name="minionkit-log", or_here=True)

    def _log_new(self, topic: str, problems: list[str]) -> None:
        for problem in problems:
            if problem not in self._logged.get(topic, ()):
                self._reporter.error("%s", problem)
        self._logged[topic] = set(problems)

    def _write_log(self) -> None:
        """In a thread, since a handler may block: on a stalled disk, say."""
        self._reporter.flush()
        self._is_writing_log = False
        self._on_done()

    def tell_outcome(self, run: Run, seconds: float, result: object) -> None:
        current.set(run)
        if run._error is not None:
            self._reporter.failed(run, run._error)
        self._call_on_outcome(run, seconds, result)

    def _tell_again(self, run: Run) -> None:
        """Of a run that ended in an earlier process, only the journal's record is left."""
        current.set(run)
        if run._state != "ok":
            kinds = {"failed": JobFailed, "cancelled": RunCancelled}
            run._error = kinds.get(run._state, RunTimeout)(str(run._reason))
        started = run._started or 0.0
        self._call_on_outcome(run, (run._ended or started) - started, None)

    def _call_on_outcome(self, run: Run, seconds: float, result: object) -> None:
        error, retry = run._error, bool(run._will_retry)
        outcome = Outcome(run=run, seconds=seconds, result=result, error=error, will_retry=retry)
        self._call(self._options.on_outcome, outcome, run, self._outcome_threads)

    def _tell_skip(self, run: Run) -> None:
        current.set(run)
        self._reporter.skipped(skip := skip_of(run))
        self._call(self._options.core.on_skip, skip, run, self._skip_thread)

    def _call(self, hook: Hook | None, event: object, ended: Run, threads: _Turns) -> None:
        async def call_in_thread(hook: Hook) -> Answer:
            async with threads:
                self._in_thread.add(asyncio.current_task())
                return await in_thread(self._clock, call_fully, hook, event, or_here=True)

        if hook is None:
            self._conclude(None, ended)
        elif self._options.is_async:
            self.call_here(hook, event, ended)
        else:
            self._start(partial(call_in_thread, hook), ended)

    def call_here(self, hook: Hook, event: object, ended: Run | None = None) -> None:
        """Call a hook now, since it may use the loop's objects. An async one gets a task."""
        began = self._clock.monotonic()
        pending, error = attempt(lambda: call_fully(hook, event, may_await=True))
        if (seconds := self._clock.monotonic() - began) >= _BLOCKED_LOOP:
            run = current.get()
            self._reporter.error(
                "a hook called for job %s blocked the event loop, and so every job, for %.1f s; "
                "make it async, and pass its blocking work to asyncio.to_thread",
                *(quoted(run and run.job.name), seconds),
            )
        if pending is not None and inspect.isawaitable(pending):
            loop = asyncio.get_running_loop()
            task = self._start(partial(attempt_async, loop, pending), ended)
            if inspect.iscoroutine(pending):  # in case it never began
                task.add_done_callback(lambda _: pending.close())
        else:
            self._conclude(error, ended)

    def close(self, spared: "list[asyncio.Task[Any] | None]") -> None:
        """Give up the calls that have not finished."""
        if unfinished := [task for task in self.tasks if task not in spared]:
            message = "the runner stopped before its hooks finished (calls left: %d); raise grace"
            self._reporter.error(message, len(unfinished))
        for task in unfinished:
            self._abandon(task)

    def _start(
        self, call: Callable[[], Awaitable[Answer]], ended: Run | None
    ) -> "asyncio.Task[None]":
        async def finish() -> None:
            _, error = await call()
            is_abandoned = asyncio.current_task() not in self.tasks
            if not (is_abandoned and isinstance(error, asyncio.CancelledError)):
                self._conclude(error, ended)

        if len(self.tasks) - len(self._in_thread) >= BACKLOG:
            self._abandon(next(task for task in self.tasks if task not in self._in_thread))
            self._dropped += 1
            if self._dropped.bit_count() == 1:  # each time that it has doubled
                self._reporter.error("a hook is too slow; calls dropped so far: %d", self._dropped)
        task = asyncio.Task(finish())  # never eager, so that it is listed before it runs
        self.tasks[task] = self._clock.monotonic()
        task.add_done_callback(self._forget)
        return task

    def _conclude(self, error: BaseException | None, ended: Run | None) -> None:
        """A hook has returned. `ended` is the run whose outcome or skip it was told, if any."""
        check_hook(self._reporter, error)
        if ended is None:
            return
        clear_frames(ended._error, drop_async=True)
        if not ended._is_unheard:  # the hook was `on_skip`, or there is none
            return
        name = ended.job.name
        if error is None:
            self._failures.pop(name, None)
            self._on_heard(ended)
        else:
            why = describe_for_log(error)
            self._failures[name] = f"on_outcome failed for job {quoted(name)}: {why}"

    def _abandon(self, task: "asyncio.Task[Any]") -> None:
        del self.tasks[task]
        task.cancel()

    def _forget(self, task: "asyncio.Task[None]") -> None:
        self.tasks.pop(task, None)
        self._in_thread.discard(task)
        self._on_done()


async def attempt_async(loop: asyncio.AbstractEventLoop, pending: Awaitable[object]) -> Answer:
    """`attempt` for async code. A signal's exception passes through.

    A cancellation is caught too, so the task must end soon after.
    """
    try:
        result = await pending
    except BaseException as error:
        _exit_if_forked(error)
        if isinstance(error, GeneratorExit) and not loop.is_running():
            raise  # the task is being destroyed
        if is_from_signal(error):
            raise
        return None, error
    _exit_if_forked(None)
    return result, None


def _exit_if_forked(error: BaseException | None) -> None:
    """A task can tell whether it was the one that forked only by its run."""
    if _forked_by[0] is not None and _forked_by[0] is current.get():
        exit_child(error)


def _note_fork() -> None:
    _forked_by[0] = current.get()


_forked_by: list[Run | None] = [None]
after_fork(_note_fork)
