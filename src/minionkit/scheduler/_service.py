"""A runner at work: how it takes a run that is due, calls its function, and records its end.

1. A `Service` ticks when something is due, or has been asked of it. In one visit to the scheduler's
   lock, it makes the changes that were asked for and takes the runs that there are places for.
2. Each run gets an `Execution`, whose task is `_work`. With a shared limit or a claim, that first
   waits to be admitted.
3. The start is recorded. One commit saves all the changes of a tick.
4. The function is called, in the task or in a thread. When it returns, that asks for its end.
5. The next tick records the end and frees the place. Once that is saved, `on_outcome` is told.

A timeout, `cancel` and a stop take step 5 early. `_runs` has the records that these steps change.
"""

import asyncio
import contextvars
import inspect
import math
import os
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

from minionkit._loops import SharedThreads, call_soon, in_thread, resolve
from minionkit._messages import quoted
from minionkit._threads import Call, attempt, drain, start_thread, unwrap
from minionkit.errors import UsageError
from minionkit.scheduler._clock import STEP_CHECK
from minionkit.scheduler._current import (
    call_fully,
    current,
    notify,
    refuse_during_child_import,
    refuse_generator,
)
from minionkit.scheduler._errors import IsolatedError, RunCancelled, RunTimeout, clear_frames
from minionkit.scheduler._follower import Follower
from minionkit.scheduler._hooks import Hook, Hooks, attempt_async
from minionkit.scheduler._options import Claim, Options
from minionkit.scheduler._records import CLEAN_UP, Run, SkipReason, StopReason

PATIENCE = 5.0  # seconds that a runner waits for the disk, or for the first schedule
_LONG_WAIT, _LONG_WAIT_REPEAT = 60.0, 3600.0  # when to warn of a wait for a place, and again
_HUNG = (
    "was told to stop but has not returned, and still counts against its maxrunning; "
    "make it check current_run().stop_reason, or wrap it in isolated()"
)
_EARLY_ENDS: dict[StopReason, tuple[type[Exception], str]] = {
    "timeout": (RunTimeout, "its timeout passed"),
    "stop": (RunTimeout, "the runner stopped"),
    "cancel": (RunCancelled, "it was cancelled"),
}


class _HeldClaim(AsyncExitStack):
    """The block of a `Claim`, which lasts until the run's function has returned."""

    def __init__(self) -> None:
        super().__init__()
        self.has_returned = asyncio.Event()

    async def leave(self) -> None:
        async with self:
            await self.has_returned.wait()


class Execution:
    """One run in a runner's hands. A method that takes `now` needs the scheduler's lock.

    A run that is ended early frees its place under `max_running` at once. It keeps those under
    `maxrunning`, the shared limit and its claim until its function has really returned.
    """

    def __init__(self, run: Run, service: "Service") -> None:
        self.run, self._service = run, service
        self._options, self._core = service.options, service.core
        self._context = service.context  # for `on_outcome`: as `on_start` or the function left it
        self.task: asyncio.Task[None] | None = None  # the one to cancel if it is ended early
        self.is_queueing = self._options.limit is not None and not run.job.internal
        self.is_in_thread = self._is_called = False
        self._held: _HeldClaim | None = None
        # These are monotonic times.
        self._began: float | None = None
        self.deadline = math.inf
        self.ended: float | None = None
        run._clock = service.core.clock

    def begin(self, pending: Awaitable[object] | None = None) -> None:
        """Give the run a task. It gets a second if a plain function returns something to await."""
        self.task = task = asyncio.Task(self._work(pending), loop=self._service.loop)  # not eager
        self._service.tasks[task] = self
        task.add_done_callback(self._task_lost)

    async def _work(self, pending: Awaitable[object] | None) -> None:
        current.set(run := self.run)
        task, service = self.task, self._service
        result = error = None
        if run._state == "waiting":
            _, error = await attempt_async(service.loop, self._admit())
            clear_frames(error)
        if run._state == "running" and error is None:
            call = self._call() if pending is None else pending
            result, error = await attempt_async(service.loop, call)
        if not self.is_in_thread:  # a thread may outlive this task, so it finishes the run itself
            self._finish(result, error)
        if self._held and pending is None:
            _, error = await attempt_async(service.loop, self._held.leave())
            if isinstance(error, Exception):
                self._core.reporter.hook_failed(error)
        assert task
        task.remove_done_callback(self._task_lost)
        service.forget(task)

    def _task_lost(self, task: "asyncio.Task[None]") -> None:
        """Called only if the task was cancelled before it began, or a signal raised in it."""
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        if not self.is_in_thread:
            self._finish(None, error)
        self._service.forget(task)

    # Admission, if there is a shared limit or a claim

    async def _admit(self) -> None:
        run, limit, claim = self.run, self._options.limit, self._options.claim
        if limit and self.is_queueing:
            await limit._enter(self)
            self.is_queueing = False
        refusal = None
        if claim is not None and self.ended is None and run._state == "waiting":
            if isinstance(claim, Claim):
                refusal = await self._hold_claim(claim)
            elif run.attempt == 1:  # the replica that won a run also retries it
                refusal = await self._call_claim(claim)
        await self._service.ask_and_save(partial(self._start_if_allowed, refusal))

    async def _hold_claim(self, claim: Claim) -> SkipReason | None:
        run, others = self.run, self._service.tasks.items()
        latest = self._core.runs.begin_claim(run)
        # An earlier run of the job may still be leaving the claim, which would refuse this one.
        leaving = [t for t, each in others if each.run._owner is run._owner and each.task is None]
        if leaving:
            await asyncio.wait(leaving)
        self._held, within = _HeldClaim(), latest - self._core.clock.time()
        return await self._held.enter_async_context(claim.hold(run, within=within))

    async def _call_claim(self, claim: Hook) -> SkipReason | None:
        """Call a claim that is a function. Its time counts against the run's timeout."""
        self._core.runs.begin_claim(self.run)
        self._set_deadline()
        call = partial(call_fully, claim, self.run, may_await=self._options.is_async)
        if self._options.is_async and inspect.iscoroutinefunction(claim):
            answer = call()
        else:
            self.is_in_thread = True
            try:
                answer = unwrap(await in_thread(self._core.clock, call))
            finally:
                self.is_in_thread = False
        if inspect.isawaitable(answer):
            if self.ended is not None:  # while it was in its thread
                self._interrupt()
            answer = await answer
        return None if answer else SkipReason.CLAIMED_ELSEWHERE

    def _start_if_allowed(self, refusal: SkipReason | None, now: float) -> None:
        runs = self._core.runs
        if refusal:
            runs.skip(self.run, refusal)
        elif self.ended is None and runs.check(self.run, now):  # its window may have closed
            runs.start(self.run, now)

    # The call

    async def _call(self) -> object:
        """Call `on_start` and the function. An `AsyncRunner` has threads only for plain ones."""
        self._is_called = True
        self._set_deadline()
        if not self._options.is_async:
            self._start_thread(self._call_with_hook)
        elif call := self._prepare(self._service.hooks.call_here):
            if inspect.iscoroutinefunction(call.func):
                return refuse_generator(await call())
            self._start_thread(partial(call_fully, call, may_await=True))
        return None

    def _call_with_hook(self) -> object:
        call = self._prepare(partial(notify, self._core.reporter, run=self.run))
        return call and call_fully(call)

    def _prepare(self, call_hook: Callable[[Hook, Run], object]) -> "partial[Any] | None":
        """Call `on_start`. Returns the job's call, unless the run has been ended meanwhile."""
        run = self.run
        if on_start := self._options.on_start:
            call_hook(on_start, run)
        self._context = contextvars.copy_context()
        # The last failure's frames may still hold locks, if its `on_outcome` is slow.
        if last := run._owner.last_run:
            clear_frames(last._error, drop_async=True)
        return self._options.bind(run) if self.ended is None else None

    def _start_thread(self, call: Call) -> None:
        work = partial(contextvars.copy_context().run, self._work_in_thread, call)
        start_thread(self._core.clock, work)  # with no thread to be had, this fails the run
        self.is_in_thread = True

    def _work_in_thread(self, call: Call) -> None:
        result, error = attempt(call)
        clear_frames(error)  # here, since what they hold may take time to close
        self._context, service = contextvars.copy_context(), self._service
        if not (self._options.is_async and inspect.isawaitable(result)):
            self._finish(result, error)
        elif service.is_running:
            call_soon(service.loop, self._await, result)
        else:
            self._drop(result)

    def _await(self, pending: Awaitable[object]) -> None:
        """A plain function, such as a lambda, has returned something to await."""
        self.is_in_thread = False
        if self.ended is None:
            self.begin(pending)
        else:
            self._drop(pending)

    def _drop(self, pending: Awaitable[object]) -> None:
        if inspect.iscoroutine(pending):
            pending.close()
        elif asyncio.isfuture(pending):
            call_soon(pending.get_loop(), pending.cancel)
        self._finish(None, asyncio.CancelledError())

    def _set_deadline(self) -> None:
        if self._began is None:
            self._began = self._core.clock.monotonic()
        self.deadline = self._began + (self.run.job.timeout or self._options.timeout or math.inf)
        if self.deadline < self._service.next_deadline:
            self._service.next_deadline = self.deadline
            self._service.wake()

    # The end

    def _finish(self, result: object, error: BaseException | None) -> None:
        """The function has returned, or will never be called. Any thread may say so."""
        self.task = None
        if self._options.limit:
            self._options.limit._leave(self)
        if self._held:
            self._service.call_soon(self._held.has_returned.set)
        # After an early end, the task's cancellation or the process's death is no news.
        is_late = self.ended is not None
        if is_late and isinstance(error, Exception) and not isinstance(error, IsolatedError):
            self._core.reporter.failed(self.run, error)
        self._service.ask(partial(self._record_return, result, error, self._core.clock.monotonic()))

    def _record_return(
        self, result: object, error: BaseException | None, ended: float, now: float
    ) -> None:
        self.is_in_thread = False
        if self.ended is None:
            self._end(result, error, ended, now)
        self._service.ended_early.pop(self.run, None)
        if self._service.executions.pop(self.run, None):
            self._core.runs.release(self.run)

    def end_early(self, reason: StopReason, now: float) -> None:
        """A timeout, `cancel` and the end of the grace all come here."""
        if self.ended is None:
            if reason == "stop" and self.run._state == "running" and not self._is_called:
                self._core.runs.undo_start(self.run)  # it was waiting for the disk
            self.run._stop_reason = reason
            error_type, cause = _EARLY_ENDS[reason]
            ended = self._core.clock.monotonic()
            error = error_type(f"still going after {self._seconds(ended):g} s, when {cause}")
            self._end(None, error, ended, now)
            self._service.call_soon(self._interrupt)
            self._service.ended_early[self.run] = self

    def _interrupt(self) -> None:
        self.run._tell_listeners()
        if self.task and not self.is_in_thread:
            self.task.cancel()

    def _end(self, result: object, error: BaseException | None, ended: float, now: float) -> None:
        """Record how the run ended. This happens once, and the first cause counts."""
        run, service = self.run, self._service
        self.ended = ended
        service.places.pop(run, None)
        if run._state == "running":
            has_hook = self._options.on_outcome is not None
            self._core.runs.end(run, error, now, is_unheard=has_hook)
            if has_hook or error is not None:
                tell = partial(service.hooks.tell_outcome, run, self._seconds(ended), result)
                service.after_save.append(partial(self._context.copy().run, tell))
        elif run._stage == "claiming":
            self._core.runs.skip(run, SkipReason.UNCLAIMED, error)
        elif not service.is_stopping:  # at a stop, a run that never started is still owed
            self._core.runs.cancel(run, now)

    @property
    def is_hung(self) -> bool:
        """Whether it was ended early, and has had its time to clean up."""
        allowed = max(CLEAN_UP, self.run._clean_up)
        return self.ended is not None and self._core.clock.monotonic() - self.ended > allowed

    def _seconds(self, ended: float) -> float:
        return 0.0 if self._began is None else ended - self._began


class Service:
    """A runner from one start to its stop. It is attached once made, and ticks once opened.

    Ticks are callbacks and not a task, so nothing that users' code cancels can end them.
    """

    def __init__(self, options: Options) -> None:
        self.options, self.core = options, options.core
        self.is_async = options.is_async
        self.fault_in: Callable[[str], str | None] = options.fault_in
        self.context = contextvars.copy_context()  # for ticks, or runs would inherit their waker's
        self.hooks = Hooks(options, self.wake_for_news, self._note_heard)
        self.executions: dict[Run, Execution] = {}  # until their functions have returned
        self.ended_early: dict[Run, Execution] = {}  # those of them that were told to stop
        self.places: dict[Run, float] = {}  # who holds max_running's places, and since when
        self.tasks: dict[asyncio.Task[None], Execution] = {}  # until they have left their claims
        self.after_save: deque[Call] = deque()  # to call once the changes so far are on disk
        self.next_deadline = math.inf  # no run times out before this
        self.is_stopping = False
        self.ticked_in_stop = asyncio.Event()  # set by each tick once it is stopping
        self.loop: asyncio.AbstractEventLoop  # once it is open
        self._pid = os.getpid()
        self._is_open = False
        self._follower: Follower | None = None
        self._asked: deque[Callable[[float], object]] = deque()
        self._to_admit: deque[Execution] = deque()
        self._is_saving = False
        self._timer: asyncio.TimerHandle | None = None
        self._is_woken = False
        self._next_warning = -math.inf
        refuse_during_child_import()
        self.core.locked(self._attach)

    @property
    def is_running(self) -> bool:
        is_lost = os.getpid() != self._pid or (self._is_open and self.loop.is_closed())
        return self.core.service is self and not is_lost

    # Any thread may call these

    def ask(self, change: Callable[[float], object]) -> None:
        """Have `change(now)` called with the lock: by the next tick or, if there is none, here."""
        self._asked.append(change)
        if self.is_running:
            self.wake()
        else:
            self.core.change(self.make_changes)

    def wake(self) -> None:
        """Have the loop tick soon. Many calls share one tick."""
        if self._is_open and not self._is_woken:
            self._is_woken = True
            with suppress(RuntimeError):  # the loop is closed
                self.loop.call_soon_threadsafe(self._tick, context=self.context)

    def wake_for_news(self) -> None:
        """A task has ended. That needs a tick only if it has logged, or a stop waits for it."""
        if self.is_stopping or self.core.reporter.lines:
            self.wake()

    def call_soon(self, call: Callable[..., object], *args: object) -> None:
        if self._is_open and self.is_running:
            call_soon(self.loop, call, *args)

    def ask_to_stop(self) -> None:
        """Take no more runs. A `Shutdown` does the rest."""
        self.is_stopping, self._is_woken = True, False  # Ctrl-C in the loop can lose a callback
        if self.is_running:
            self.wake()

    def under_way(self) -> list[Execution]:
        return list(self.executions.copy().values())

    def problems(self) -> list[str]:
        """What is wrong with the runner itself."""
        return [*self._blockages(), *self.hooks.failures] if self.is_running else []

    def _blockages(self) -> list[str]:
        """The problems that nothing else logs."""
        found = [self.hooks.problem, self._follower and self._follower.problem]
        hung = {run.job.name for run, each in self.ended_early.copy().items() if each.is_hung}
        found += [f"job {quoted(name)} {_HUNG}" for name in sorted(hung)]
        if self.options.limit and self.options.limit._is_stuck_for(self.under_way()):
            found.append("all places of the shared limit are held by runs that were told to stop")
        return [problem for problem in found if problem]

    # Only the loop may call the rest

    def ask_and_save(self, change: Callable[[float], object]) -> "asyncio.Future[None]":
        """`ask`, with a future that is done once the change is on disk, if that can be."""

        def make_change(now: float) -> None:
            change(now)
            self.after_save.append(partial(resolve, saved))

        saved = self.loop.create_future()
        self.ask(make_change)
        return saved

    def forget(self, task: "asyncio.Task[None]") -> None:
        del self.tasks[task]
        self.wake_for_news()

    # Ticks

    def _tick(self) -> None:
        self._is_woken = False
        if not self.is_running:
            return
        try:
            if self._has_work():
                self.core.locked(self._advance)
            # If only runs that await admission have changed, the commit of their starts will do.
            if not self._is_saving and (self.after_save or not self._to_admit):
                self._save()
            for execution in drain(self._to_admit):
                execution.begin()
            self.hooks.tell_news(self._blockages())
            if self.is_stopping:
                self.ticked_in_stop.set()
        except (KeyboardInterrupt, SystemExit):  # from a signal, and the loop may be run again
            self.wake()
            raise
        finally:
            self._set_timer()

    def _set_timer(self) -> None:
        clock = self.core.clock
        # asyncio fires a timer that is a rounding error ahead, so without a floor this would spin.
        wait = min(STEP_CHECK, max(self.next_deadline - clock.monotonic(), 1e-6))
        if not self.is_stopping:
            wait = min(wait, self.core.runs.next_due - clock.time())
        now = self.loop.time()
        if self._timer and now < self._timer.when() <= now + wait:
            return  # a tick too many costs less than a new timer at each tick
        if self._timer:
            self._timer.cancel()
        self._timer = self.loop.call_at(now + wait, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self._tick()

    def _has_work(self) -> bool:
        """Whether to take the lock, which for a loop in the main thread costs a thread switch."""
        runs, has_room = self.core.runs, len(self.places) < self.options.max_running
        if self._asked or runs.ready_internal or (runs.ready and has_room) or self._is_starved():
            return True
        return self.next_deadline <= self.core.clock.monotonic() or self.core.time_to_due() <= 0

    def _advance(self, now: float) -> None:
        """A tick's part under the lock."""
        self.make_changes(now)
        self._time_out(now)
        if self.is_stopping:
            return
        runs, options = self.core.runs, self.options
        runs.collect(now)
        for run in runs.take(options.max_running - len(self.places), now):
            execution = self.executions[run] = Execution(run, self)
            if not run.job.internal:
                self.places[run] = now
            if options.limit is None and options.claim is None:
                runs.start(run, now)
                self.after_save.append(execution.begin)
            else:
                self._to_admit.append(execution)
        if self._is_starved():
            self._next_warning = self.core.clock.monotonic() + _LONG_WAIT_REPEAT
            self.core.reporter.long_wait(runs.ready, self.places, now)

    def make_changes(self, now: float) -> None:
        while self._asked:
            self._asked.popleft()(now)

    def _time_out(self, now: float) -> None:
        if self.next_deadline <= (elapsed := self.core.clock.monotonic()):
            for each in self.executions.values():
                if each.deadline <= elapsed:
                    each.end_early("timeout", now)
            deadlines = (each.deadline for each in self.executions.values() if each.ended is None)
            self.next_deadline = min(deadlines, default=math.inf)

    def _is_starved(self) -> bool:
        """Whether it is time to warn that a run has waited long for a place."""
        clock = self.core.clock
        has_waited = clock.time() - self.core.runs.ready_since >= _LONG_WAIT
        return has_waited and clock.monotonic() >= self._next_warning

    def _save(self) -> None:
        """Go on with what waits for the changes so far, once they are on disk if that can be."""
        journal, count = self.core.journal, len(self.after_save)

        def go_on() -> None:
            for _ in range(count):
                self.after_save.popleft()()

        def saved(_: object) -> None:
            self._is_saving = False
            self.wake()
            go_on()

        if journal and journal.is_behind:
            self.commit(is_final=False).add_done_callback(saved, context=self.context)
            self._is_saving = True
        else:
            go_on()

    def commit(self, *, is_final: bool) -> "asyncio.Future[None]":
        """Save in a thread. If the disk has stalled, say so and do not wait for it."""

        def save() -> None:
            try:
                self.core.save(is_final)
            finally:
                call_soon(self.loop, stop_waiting)

        def give_up() -> None:
            problem = self.options.scheduler.state_problem
            self.core.reporter.error("%s", problem or "the disk has stalled")
            stop_waiting()

        def stop_waiting() -> None:
            timer.cancel()
            resolve(done)

        done, timer = self.loop.create_future(), self.loop.call_later(PATIENCE, give_up)
        self._threads.submit(save)
        return done

    def _note_heard(self, run: Run) -> None:
        self.core.runs.note_heard(run)
        if self.core.journal:
            self.wake()

    # Starting and stopping

    def _attach(self, now: float) -> None:
        if self.core.runner:
            raise UsageError("this scheduler already has a runner; stop that one first")
        if isinstance(lost := self.core.service, Service):  # to a fork, or with its loop
            lost.is_stopping = True
            lost.make_changes(now)
            for each in lost.under_way():
                each.end_early("stop", now)
                self.core.runs.release(each.run)
                if limit := lost.options.limit:
                    limit._leave(each)
            lost.executions.clear()
        self.core.service = self

    async def open(self) -> None:
        """Read the first schedule, if there is one to follow, and begin to tick."""
        self.loop, self.context = asyncio.get_running_loop(), contextvars.copy_context()
        self._threads = SharedThreads.named("commits", self.core.clock, or_here=True)
        try:
            if self.options.schedule:
                self._follower = Follower(self.options.schedule, self.core, self.wake)
                await asyncio.wait([self._follower.first_read], timeout=PATIENCE)
        except asyncio.CancelledError:
            if not self.is_stopping:  # and now nobody will call `stop`
                self.detach()
            raise
        finally:
            self._is_open = True
            self.wake()

    def detach(self) -> None:
        self.core.service = None
        if self._asked:  # by a thread that has just returned, and too late for a tick
            self.core.locked(self.make_changes)
        if self._timer:
            self._timer.cancel()
        if self._follower:
            self._follower.stop()
