"""A runner at work, from one start to its stop. `_runs` is the scheduler's side of a run's life.

`_execute` is one run's task, and reads from top to bottom. A task changes the scheduler only by
awaiting `_record`. Each `_tick` makes all the changes that wait in one visit to the lock, starts
tasks for what is due, and has one commit save the lot.
"""

import asyncio
import contextvars
import functools
import inspect
import math
import os
import weakref
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from typing import Any

import attrs

from minionkit._loops import call_soon, in_thread
from minionkit._threads import Answer, attempt, is_from_signal, start_thread
from minionkit.errors import UsageError
from minionkit.jobs import Schedule
from minionkit.scheduler._clock import STEP_CHECK
from minionkit.scheduler._current import call_fully, current, notify, refuse_during_child_import
from minionkit.scheduler._errors import (
    Ending,
    IsolatedError,
    JobFailed,
    RunCancelled,
    RunTimeout,
    clear_frames,
    ending_of,
)
from minionkit.scheduler._follower import Follower
from minionkit.scheduler._hooks import Hook, Hooks, Then, attempt_async
from minionkit.scheduler._limit import SharedLimit, resolve
from minionkit.scheduler._options import Claim, Options
from minionkit.scheduler._records import CLEAN_UP, Outcome, Run, SkipReason, StopReason, skip_of

PATIENCE = 5.0  # seconds that a runner waits for the disk, or for the first schedule
_LONG_WAIT, _LONG_WAIT_REPEAT = 60.0, 3600.0  # when to warn of a wait for a place, and again
_LEAST_HOOK_THREADS = 16
_SAVES_AT_ONCE = 4  # on one loop, or a proxy's 1,000 runners would start 1,000 threads
_EARLY_ENDS: dict[StopReason, tuple[Ending, type[Exception], str]] = {
    "timeout": ("timed out", RunTimeout, "its timeout passed"),
    "stop": ("interrupted", RunTimeout, "the runner stopped"),
    "cancel": ("cancelled", RunCancelled, "it was cancelled"),
}

_savers: "weakref.WeakKeyDictionary[object, SharedLimit]" = weakref.WeakKeyDictionary()  # by loop


@attrs.define(eq=False)
class _Active:
    """A run that the runner has taken. Times are monotonic."""

    run: Run
    context: contextvars.Context  # for `on_outcome`
    task: "asyncio.Task[None] | None" = None
    timer: asyncio.TimerHandle | None = None
    began: float | None = None  # from when its timeout counts
    ended: float | None = None
    is_queueing: bool = False  # for the shared limit
    is_in_thread: bool = False
    is_released: bool = False


class Service:
    """Attached to the scheduler once made, and at work once opened on a loop."""

    def __init__(self, options: Options) -> None:
        self.is_async, self.fault_in = options.is_async, options.fault_in
        self.closed = asyncio.Event()
        self._options, self._scheduler = options, options.scheduler
        scheduler = options.scheduler
        self._runs, self._reporter, self._clock = (
            scheduler._runs,
            scheduler._reporter,
            scheduler._clock,
        )
        self._pid = os.getpid()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._hooks = Hooks(self._reporter, self._clock, self._wake_for_news)
        self._skip_thread = SharedLimit(1)  # which keeps the skips in order
        self._outcome_threads = SharedLimit(max(options.max_running, _LEAST_HOOK_THREADS))
        self._follower = options.schedule and Follower(scheduler, options.schedule, self.wake)
        self._active: dict[Run, _Active] = {}  # until its task has ended
        self._placed: dict[Run, float] = {}  # those that count against max_running, and since when
        # A change moves through these: it is asked for, then made, then saved.
        self._asked: deque[tuple[Callable[[float], object], asyncio.Future[Any] | None]] = deque()
        self._made: list[tuple[asyncio.Future[Any], object]] = []
        self._saver: asyncio.Task[None] | None = None
        self._taken: deque[_Active] = deque()  # these still need a task
        self._timer: asyncio.TimerHandle | None = None
        self._is_woken = self._is_logging = self._is_stopping = self._is_hurried = False
        self._closer: asyncio.Task[None] | None = None
        self._ticked = asyncio.Event()
        self._stoppers: list[asyncio.Task[Any] | None] = []
        self._checked: Schedule | None = None  # the last whose functions were looked for
        self._logged: dict[str, set[str]] = {}  # the problems that the log has, by topic
        self._next_warning = -math.inf
        refuse_during_child_import()
        scheduler._locked(self._attach)

    @property
    def is_running(self) -> bool:
        is_lost = os.getpid() != self._pid or (self._loop is not None and self._loop.is_closed())
        return self._scheduler._service is self and not is_lost

    def problems(self) -> list[str]:
        """What is wrong with the runner itself."""
        if not self.is_running:
            return []
        found = [self._hooks.problem, self._follower and self._follower.problem]
        holders = self._options.limit._holders.copy() if self._options.limit else ()
        is_stuck = all(isinstance(run, Run) and run._stop_reason for run in holders)
        if is_stuck and any(active.is_queueing for active in self._active.copy().values()):
            found.append("all places of the shared limit are held by runs that were told to stop")
        return [problem for problem in found if problem]

    # One run

    async def _execute(self, active: _Active) -> None:
        run, options = active.run, self._options
        active.task = asyncio.current_task()
        current.set(run)
        if options.limit and not run.job.internal:
            active.is_queueing = True
            await options.limit._enter(run)
            active.is_queueing = False
        try:
            async with self._claim(active) as refusal:
                if await self._record(self._start, run, refusal) and active.ended is None:
                    self._set_timeout(active)
                    result, error = await self._call(active)
                    self._end(active, "ok" if error is None else ending_of(error), result, error)
                    self._release(active)  # now, since leaving a claim takes a while
                    if error is not None and is_from_signal(error):
                        raise error
        except BaseException as fault:  # from the claim
            if isinstance(fault, asyncio.CancelledError | GeneratorExit) or is_from_signal(fault):
                raise
            self._end(active, "failed", None, fault)

    def _claim(self, active: _Active) -> AbstractAsyncContextManager[SkipReason | None]:
        run, claim = active.run, self._options.claim
        if claim is not None and isinstance(claim, Claim):
            run._stage = "claiming"
            state = self._scheduler._jobs.get(run.job.name)
            latest = min(
                run._due + (run.job.max_late or math.inf), state.timeline.at if state else 0
            )
            return claim.hold(run, within=latest - self._clock.time())
        # The replica that won a run also retries it, so only the first attempt is claimed.
        return nullcontext() if claim is None or run.attempt > 1 else self._ask(active, claim)

    @asynccontextmanager
    async def _ask(self, active: _Active, claim: Hook) -> AsyncIterator[SkipReason | None]:
        """A plain function as a `Claim`. Its time counts against the run's timeout."""
        active.run._stage = "claiming"
        self._set_timeout(active)
        answer, error = await self._attempt(active, functools.partial(claim, active.run))
        if error is None:
            answer, error = attempt(bool, answer)
        if error is not None:
            self._end(active, "failed", None, error)
            if is_from_signal(error):
                raise error
        yield None if answer else SkipReason.CLAIMED_ELSEWHERE

    def _start(self, run: Run, refusal: SkipReason | None, now: float) -> bool:
        if refusal:
            self._runs.skip(run, refusal)
        return self._runs.start(run, now)

    def _set_timeout(self, active: _Active) -> None:
        now = self._clock.monotonic()
        active.began = now if active.began is None else active.began
        if active.timer:  # the job may have been edited since
            active.timer.cancel()
        if timeout := active.run.job.timeout or self._options.timeout:
            call_later = asyncio.get_running_loop().call_later
            active.timer = call_later(
                active.began + timeout - now, self._end_early, active, "timeout"
            )

    async def _call(self, active: _Active) -> Answer:
        """Call `on_start` and the job's function."""
        run, on_start = active.run, self._options.on_start
        if on_start and self.is_async:
            self._hooks.call_here(on_start, run)
            active.context = contextvars.copy_context()
        call = self._options.bind(run.job)
        run._module = getattr(call.func, "__module__", None)
        return await self._attempt(active, call, None if self.is_async else on_start)

    async def _attempt(
        self, active: _Active, call: Callable[[], Any], on_start: Hook | None = None
    ) -> Answer:
        """Call a function or a claim: here if it is async, and otherwise in a thread."""
        if self.is_async and inspect.iscoroutinefunction(call):
            return await attempt_async(call)
        active.is_in_thread = True
        answer, fault = await in_thread(self._clock, self._work, active, call, on_start)
        active.is_in_thread = False
        result, error = answer or (None, fault)
        if result is None or not (self.is_async and inspect.isawaitable(result)):
            return result, error
        if active.ended is None:
            return await attempt_async(lambda: result)
        asyncio.ensure_future(result).cancel()
        return None, None

    def _work(self, active: _Active, call: Callable[[], object], on_start: Hook | None) -> Answer:
        """A run's part in a thread, which may outlive its task and even the runner."""
        if on_start:
            notify(self._reporter, on_start, active.run, active.run)
        answer: Answer = None, None
        if not active.run._stop_reason:
            answer = attempt(lambda: call_fully(call, may_await=self.is_async))
        if answer[1] is not None:
            clear_frames(answer[1])
        active.context, active.is_in_thread = contextvars.copy_context(), False
        if active.run not in self._active:
            self._release(active)
        return answer

    def _end(
        self, active: _Active, ending: Ending, result: object, error: BaseException | None
    ) -> None:
        """Record how a run ended, free its place, and then tell the application."""
        run = active.run
        if active.ended is not None:
            # After a run was ended early, its cancellation or its process's death is no news.
            if isinstance(error, Exception) and not isinstance(error, IsolatedError):
                self._reporter.failed(run, error)
            return
        active.ended = self._clock.monotonic()
        seconds = 0.0 if active.began is None else active.ended - active.began
        if active.timer:
            active.timer.cancel()

        def tell(_: object) -> None:
            if run._started is not None:
                current.set(run)
                if run._error is not None:
                    self._reporter.failed(run, run._error)
                self._tell(run, seconds, result if run._error is None else None)

        recorded = self._record(self._record_end, run, ending, error)
        recorded.add_done_callback(tell, context=active.context)

    def _record_end(
        self, run: Run, ending: Ending, error: BaseException | None, now: float
    ) -> None:
        self._placed.pop(run, None)
        if run._state == "running":
            self._runs.end(run, ending, error, now)
            run._is_unheard = self._options.on_outcome is not None
        elif run._stage == "claiming":
            self._runs.skip(run, SkipReason.UNCLAIMED, error)

    def _end_early(self, active: _Active, reason: StopReason) -> None:
        """A timeout, `cancel` and the end of the grace all come here."""
        if active.ended is None:
            ending, error = self._early_end(active, reason)
            self._end(active, ending, None, error)
            active.run._tell_listeners()
            if active.task and not active.is_in_thread:
                active.task.cancel()

    def _early_end(self, active: _Active, reason: StopReason) -> tuple[Ending, Exception]:
        active.run._stop_reason = active.run._stop_reason or reason
        ending, error_type, cause = _EARLY_ENDS[reason]
        seconds = 0.0 if active.began is None else self._clock.monotonic() - active.began
        return ending, error_type(f"still going after {seconds:g} s, when {cause}")

    def cancel(self, run: Run, now: float) -> None:
        """End a run, if it is one of this runner's. Call it with the lock, in any thread."""
        if (active := self._active.get(run)) and active.ended is None and self._loop:
            self._record_end(run, *self._early_end(active, "cancel"), now)
            call_soon(self._loop, self._end_early, active, "cancel")

    def _task_done(self, active: _Active, task: "asyncio.Task[None]") -> None:
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        if active.ended is None:  # it never started, or users' code cancelled it
            self._end(active, "failed", None, error)
        del self._active[active.run]
        if not active.is_in_thread:
            self._release(active)
        self._wake_for_news()

    def _release(self, active: _Active) -> None:
        """The function has really returned, or will never be called. Any thread may say so."""

        def release(now: float) -> None:
            if not self._is_stopping:  # if so, a run that never started is still owed
                self._runs.cancel(active.run, now)
            self._runs.release(active.run)

        if not active.is_released:
            active.is_released = True
            if self._options.limit:
                self._options.limit._leave(active.run)
            self._ask_for(release)

    # Telling the application

    def _tell(self, run: Run, seconds: float, result: object) -> None:
        def then(has_succeeded: bool) -> None:
            if run._error is not None:
                clear_frames(run._error, drop_async=True)
            if has_succeeded and run._is_unheard and self._scheduler._journal:
                self._ask_for(lambda now: self._runs.note_heard(run))

        if hook := self._options.on_outcome:
            error, will_retry = run._error, bool(run._will_retry)
            outcome = Outcome(
                run=run, seconds=seconds, result=result, error=error, will_retry=will_retry
            )
            self._call_hook(self._outcome_threads, hook, outcome, then)
        else:
            then(True)
        self._wake_for_news()

    def _tell_again(self, run: Run) -> None:
        """Of a run that ended in an earlier process, only the journal's record is left."""
        current.set(run)
        if run._state != "ok":
            kinds = {"failed": JobFailed, "cancelled": RunCancelled}
            run._error = kinds.get(run._state, RunTimeout)(str(run._reason))
        self._tell(run, (run._ended or run._started or 0.0) - (run._started or 0.0), None)

    def _tell_of_skip(self, run: Run) -> None:
        current.set(run)
        self._reporter.skipped(skip := skip_of(run))
        if self._scheduler._on_skip:
            self._call_hook(self._skip_thread, self._scheduler._on_skip, skip)

    def _call_hook(
        self, threads: SharedLimit, hook: Hook, event: object, then: Then | None = None
    ) -> None:
        if self.is_async:
            self._hooks.call_here(hook, event, then)
        else:
            self._hooks.call_in_thread(threads, hook, event, then)

    def _log_problems(self) -> None:
        """Log each problem once, when it appears."""
        topics = {"runner": self.problems()}
        if (schedule := self._scheduler._jobs.schedule) and schedule is not self._checked:
            self._checked, topics["functions"] = schedule, self._options.function_problems(schedule)
        for topic, problems in topics.items():
            for problem in problems:
                if problem not in self._logged.get(topic, ()):
                    self._reporter.error("%s", problem)
            self._logged[topic] = set(problems)

    def _write_log(self) -> None:
        """In a thread, since a handler may block: on a stalled disk, say."""
        self._reporter.flush()
        self._is_logging = False
        self._wake_for_news()

    # Ticks. They are callbacks and not a task, so nothing that users' code cancels can end them.

    async def open(self) -> None:
        loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()  # or a run would inherit its waker's
        try:
            if self._follower:
                await asyncio.wait([self._follower.poll()], timeout=PATIENCE)
        finally:
            self._loop = loop
            self.wake()

    def wake(self) -> None:
        """Ask for a tick. Any thread may."""
        if self._loop and not self._is_woken:
            self._is_woken = True
            with suppress(RuntimeError):  # the loop is closed
                self._loop.call_soon_threadsafe(self._tick, context=self._context)

    def _wake_for_news(self) -> None:
        if self._is_stopping or self._reporter.lines:
            self.wake()

    def _record(self, change: Callable[..., object], *args: object) -> "asyncio.Future[Any]":
        """Call `change(*args, now)` with the lock. The future has its result once that is saved."""
        future = asyncio.get_running_loop().create_future()
        self._asked.append((functools.partial(change, *args), future))
        self.wake()
        return future

    def _ask_for(self, change: Callable[[float], object]) -> None:
        """Like `_record`, from any thread, and with nobody waiting."""
        self._asked.append((change, None))
        if self.is_running:
            self.wake()
        else:
            self._scheduler._change(self._make_changes)

    def _tick(self) -> None:
        self._is_woken = False
        if not self.is_running:
            return
        try:
            if self._has_work():
                self._scheduler._locked(self._advance)
            if self._taken:
                self._launch()
                self.wake()  # to save the starts of these runs together with what is unsaved now
            elif not self._saver:
                self._save()
            self._report()
            if self._is_stopping:
                self._closer = self._closer or asyncio.Task(self._close())
                self._ticked.set()
        except (KeyboardInterrupt, SystemExit):  # from a signal, and the loop may be run again
            self.wake()
            raise
        finally:
            self._set_timer()

    def _has_work(self) -> bool:
        has_room = len(self._placed) < self._options.max_running
        is_ready = self._runs.ready_internal or (
            self._runs.ready and (has_room or self._is_starved())
        )
        return bool(self._asked or is_ready) or self._scheduler._time_to_wait() <= 0

    def _advance(self, now: float) -> None:
        """A tick's part under the lock."""
        self._make_changes(now)
        if self._is_stopping:
            return
        self._runs.collect(now)
        for run in self._runs.take(self._options.max_running - len(self._placed), now):
            run._clock = self._clock
            self._active[run] = _Active(run, self._context.copy())
            self._taken.append(self._active[run])
            if not run.job.internal:
                self._placed[run] = now
        if self._is_starved():
            self._next_warning = self._clock.monotonic() + _LONG_WAIT_REPEAT
            waiting = [(run, now - run._at) for run in self._runs.ready if run._stage == "ready"]
            self._reporter.long_wait(waiting, [(run, now - at) for run, at in self._placed.items()])

    def _make_changes(self, now: float) -> None:
        while self._asked:
            change, future = self._asked.popleft()
            result = change(now)
            if future:
                self._made.append((future, result))

    def _is_starved(self) -> bool:
        with suppress(IndexError):
            has_waited = self._clock.time() - self._runs.ready[0]._at >= _LONG_WAIT
            return has_waited and self._clock.monotonic() >= self._next_warning
        return False

    def _launch(self) -> None:
        while self._taken:
            active = self._taken.popleft()
            active.task = asyncio.create_task(self._execute(active))
            active.task.add_done_callback(functools.partial(self._task_done, active))

    def _save(self) -> None:
        """Answer those who wait for their changes, once these are on disk if that can be done."""
        made, self._made = self._made, []

        def answer() -> None:
            for future, result in made:
                resolve(future, result)

        def saved(_: object) -> None:
            self._saver = None
            answer()
            if self._made or (journal and journal.has_unsaved):
                self.wake()
            self._wake_for_news()

        journal = self._scheduler._journal
        if journal and journal.is_behind:
            self._saver = asyncio.Task(self._commit(is_final=False))
            self._saver.add_done_callback(saved, context=self._context)
        else:
            answer()

    async def _commit(self, *, is_final: bool) -> None:
        savers = _savers.setdefault(asyncio.get_running_loop(), SharedLimit(_SAVES_AT_ONCE))
        async with savers._place():
            saving = in_thread(self._clock, self._scheduler._save, is_final, or_here=True)
            await asyncio.wait([saving], timeout=PATIENCE)
        if not saving.done():
            self._reporter.error("%s", self._scheduler.state_problem or "the disk has stalled")
        elif error := saving.result()[1]:
            raise error

    def _report(self) -> None:
        with suppress(IndexError):  # other threads may take skips once the runner has stopped
            while self._runs.skipped:
                self._context.copy().run(self._tell_of_skip, self._runs.skipped.popleft())
        while self._runs.unheard:
            self._context.copy().run(self._tell_again, self._runs.unheard.popleft())
        self._log_problems()
        if self._reporter.lines and not self._is_logging:
            self._is_logging = True
            start_thread(self._clock, self._write_log, name="minionkit-log", or_here=True)

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        wait = STEP_CHECK if self._is_stopping else self._runs.next_due - self._clock.time()
        self._timer = asyncio.get_running_loop().call_later(min(wait, STEP_CHECK), self._tick)

    # Starting and stopping

    def _attach(self, now: float) -> None:
        if self._scheduler._runner:
            raise UsageError("this scheduler already has a runner; stop that one first")
        if lost := self._scheduler._service:  # to a fork, or with its loop
            lost._write_off(now)
        self._scheduler._service = self

    def _write_off(self, now: float) -> None:
        self._is_stopping = True
        self._make_changes(now)
        for run, active in self._active.items():
            self._record_end(run, *self._early_end(active, "stop"), now)
            if self._options.limit:
                self._options.limit._leave(run)
            if not active.is_released:
                active.is_released = True
                self._runs.release(run)

    def detach(self) -> None:
        self._scheduler._service = None
        if self._timer:
            self._timer.cancel()
        self.closed.set()

    def ask_to_stop(self, task: "asyncio.Task[Any] | None" = None) -> bool:
        """Returns whether `task` can wait for the stop. A job would wait for itself."""
        self._is_stopping, self._is_woken = True, False  # Ctrl-C in the loop can lose a callback
        self._stoppers.append(task)
        if self.is_running:
            self.wake()
        return all(active.task is not task for active in self._active.copy().values())

    def hurry(self) -> None:
        """Wait for no run or hook any longer."""
        self._is_hurried = True
        self.wake()

    async def _close(self) -> None:
        active, now = self._active.values, self._clock.monotonic
        grace_ends = now() + self._options.grace
        try:
            if self._follower:
                self._follower.stop()
            for each in active():
                if each.is_queueing and each.task:
                    each.task.cancel()
            await self._wait(lambda: grace_ends if any(a.ended is None for a in active()) else 0)
            for each in list(active()):
                self._end_early(each, "stop")
            await self._flush()
            hooks_by = max(grace_ends, now() + CLEAN_UP)
            await self._wait(lambda: self._clean_up_ends(hooks_by))
            for each in active():
                if each.task:
                    each.task.cancel()
            self._hooks.close(self._stoppers)
            await self._flush()
            if self._scheduler._journal:
                await self._commit(is_final=True)
            self._report()
            log_by = now() + CLEAN_UP
            await self._wait(lambda: log_by if self._is_logging or self._reporter.lines else 0)
        finally:
            self.detach()

    async def _flush(self) -> None:
        """Make and save all changes. Runs that wait stay owed if the journal can keep them."""

        def abandon_queue(now: float) -> None:
            journal = self._scheduler._journal
            if not (journal and journal.is_working):
                for run in (*self._runs.ready_internal, *self._runs.ready):
                    self._runs.skip(run, SkipReason.SHUTDOWN)

        with suppress(asyncio.CancelledError):
            await self._record(abandon_queue)

    def _clean_up_ends(self, hooks_by: float) -> float:
        """Nothing can hurry a thread, so it is awaited only if it heeds its `stop_reason`."""
        ends = [
            (each.ended or 0) + each.run._clean_up if each.is_in_thread else hooks_by
            for each in self._active.values()
        ]
        has_hooks = any(task not in self._stoppers for task in self._hooks.tasks)
        return max([*ends, hooks_by if has_hooks else 0])

    async def _wait(self, until: Callable[[], float]) -> None:
        """Wait until the time that `until` gives, which is asked again after each tick."""
        while not self._is_hurried and (left := until() - self._clock.monotonic()) > 1e-6:
            self._ticked.clear()
            timer = asyncio.get_running_loop().call_later(left, self._ticked.set)
            try:
                await self._ticked.wait()
            except asyncio.CancelledError:
                self._is_hurried = True
            timer.cancel()
