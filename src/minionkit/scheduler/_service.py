"""A runner at work, from one start to its stop.

Each `_tick` makes the changes that were asked for, and takes what is due, in one visit to the
scheduler's lock. One commit saves the lot. Then each new run gets its `Execution` task. Ticks are
callbacks and not a task, so nothing that users' code cancels can end them.
"""

import asyncio
import contextvars
import math
import os
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from minionkit._loops import call_soon, in_thread
from minionkit._threads import Call, start_thread
from minionkit.errors import UsageError
from minionkit.jobs import Schedule
from minionkit.scheduler._clock import STEP_CHECK
from minionkit.scheduler._current import refuse_during_child_import
from minionkit.scheduler._execution import Execution
from minionkit.scheduler._follower import Follower
from minionkit.scheduler._hooks import Hooks
from minionkit.scheduler._limit import SharedLimit, resolve
from minionkit.scheduler._options import Options
from minionkit.scheduler._records import CLEAN_UP, Run, SkipReason

PATIENCE = 5.0  # seconds that a runner waits for the disk, or for the first schedule
_LONG_WAIT, _LONG_WAIT_REPEAT = 60.0, 3600.0  # when to warn of a wait for a place, and again
_SAVES_AT_ONCE = 4  # on one loop, or a proxy's 1,000 runners would start 1,000 threads

_savers: "weakref.WeakKeyDictionary[object, SharedLimit]" = weakref.WeakKeyDictionary()  # by loop


class Service:
    """Attached to the scheduler once made, and at work once opened on a loop."""

    def __init__(self, options: Options) -> None:
        self.options, self._scheduler = options, options.scheduler
        self.is_async = options.is_async
        self.fault_in: Callable[[str], str | None] = options.fault_in
        self._runs, self._reporter = self._scheduler._runs, self._scheduler._reporter
        self._clock = self._scheduler._clock
        self.context = contextvars.copy_context()  # for ticks, or runs would inherit their waker's
        self.hooks = Hooks(options, self.wake_for_news, self._note_heard)
        self.executions: dict[Run, Execution] = {}  # until their tasks have ended
        self.placed: dict[Run, float] = {}  # those that count against max_running, and since when
        self.is_stopping = False
        self.closed = asyncio.Event()
        self._pid = os.getpid()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._follower = options.schedule and Follower(self._scheduler, options.schedule, self.wake)
        self._asked: deque[tuple[Callable[[float], object], Call | None]] = deque()
        self._after_save: deque[Call] = deque()
        self._unstarted: deque[Execution] = deque()  # these will wait for a limit or a claim
        self._saver: asyncio.Task[None] | None = None
        self._closer: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._is_woken = self._is_logging = self._is_hurried = False
        self._ticked = asyncio.Event()
        self._stoppers: list[asyncio.Task[Any] | None] = []
        self._checked: Schedule | None = None  # the last whose functions were looked for
        self._logged: dict[str, set[str]] = {}  # the problems that the log has, by topic
        self._next_warning = -math.inf
        refuse_during_child_import()
        self._scheduler._locked(self._attach)

    @property
    def is_running(self) -> bool:
        is_lost = os.getpid() != self._pid or (self._loop is not None and self._loop.is_closed())
        return self._scheduler._service is self and not is_lost

    # Any thread may call these

    def ask(self, change: Callable[[float], object], *, then: Call | None = None) -> None:
        """Have `change(now)` called with the lock and, once that is saved, `then` on the loop."""
        self._asked.append((change, then))
        if self.is_running:
            self.wake()
        else:
            self._scheduler._change(self._make_changes)

    def wake(self) -> None:
        if self._loop and not self._is_woken:
            self._is_woken = True
            with suppress(RuntimeError):  # the loop is closed
                self._loop.call_soon_threadsafe(self._tick, context=self.context)

    def wake_for_news(self) -> None:
        if self.is_stopping or self._reporter.lines:
            self.wake()

    def cancel(self, run: Run, now: float) -> None:
        """End a run, if it is one of this runner's. Hold the scheduler's lock."""
        execution = self.executions.get(run)
        if execution and execution.ended is None and self._loop:
            execution.record_early_end("cancel", now)
            call_soon(self._loop, execution.end_early, "cancel")

    def ask_to_stop(self, task: "asyncio.Task[Any] | None" = None) -> bool:
        """Returns whether `task` can wait for the stop. A job would wait for itself."""
        self.is_stopping, self._is_woken = True, False  # Ctrl-C in the loop can lose a callback
        self._stoppers.append(task)
        if self.is_running:
            self.wake()
        return all(each.task is not task for each in self.executions.copy().values())

    def problems(self) -> list[str]:
        """What is wrong with the runner itself."""
        found = [self.hooks.problem, self._follower and self._follower.problem]
        limit = self.options.limit
        is_queueing = limit and any(each.is_queueing for each in self.executions.copy().values())
        if limit and is_queueing and all(run._stop_reason for run in limit._holders.copy()):
            found.append("all places of the shared limit are held by runs that were told to stop")
        return [problem for problem in found if problem] if self.is_running else []

    # Ticks

    async def open(self) -> None:
        self.context = contextvars.copy_context()
        try:
            if self._follower:
                await asyncio.wait([self._follower.poll()], timeout=PATIENCE)
        except asyncio.CancelledError:  # so nobody will call `stop`
            self.is_stopping = True
            raise
        finally:
            self._loop = asyncio.get_running_loop()
            self.wake()

    def _tick(self) -> None:
        self._is_woken = False
        if not self.is_running:
            return
        try:
            if self._has_work():
                self._scheduler._locked(self._advance)
            if not self._saver and (self._after_save or not self._unstarted):
                self._save()
            while self._unstarted:  # the commit of their starts will do for their waiting too
                self._unstarted.popleft().launch()
            self._report()
            if self.is_stopping:
                self._closer = self._closer or asyncio.Task(self._close())
                self._ticked.set()
        except (KeyboardInterrupt, SystemExit):  # from a signal, and the loop may be run again
            self.wake()
            raise
        finally:
            if self._timer:
                self._timer.cancel()
            wait = STEP_CHECK if self.is_stopping else self._runs.next_due - self._clock.time()
            self._timer = asyncio.get_running_loop().call_later(min(wait, STEP_CHECK), self._tick)

    def _has_work(self) -> bool:
        has_room = len(self.placed) < self.options.max_running
        is_ready = (
            self._runs.ready_internal or (self._runs.ready and has_room) or self._is_starved()
        )
        return bool(self._asked or is_ready) or self._scheduler._time_to_wait() <= 0

    def _advance(self, now: float) -> None:
        """A tick's part under the lock."""
        self._make_changes(now)
        if self.is_stopping:
            return
        self._runs.collect(now)
        for run in self._runs.take(self.options.max_running - len(self.placed), now):
            execution = self.executions[run] = Execution(run, self)
            if not run.job.internal:
                self.placed[run] = now
            if self.options.limit is None and self.options.claim is None:
                self._runs.start(run, now)
                self._after_save.append(execution.launch)
            else:
                self._unstarted.append(execution)
        if self._is_starved():
            self._next_warning = self._clock.monotonic() + _LONG_WAIT_REPEAT
            waiting = [(run, now - run._at) for run in self._runs.ready if run._stage == "ready"]
            self._reporter.long_wait(waiting, [(run, now - at) for run, at in self.placed.items()])

    def _make_changes(self, now: float) -> None:
        while self._asked:
            change, then = self._asked.popleft()
            change(now)
            if then:
                self._after_save.append(then)

    def _is_starved(self) -> bool:
        with suppress(IndexError):
            has_waited = self._clock.time() - self._runs.ready[0]._at >= _LONG_WAIT
            return has_waited and self._clock.monotonic() >= self._next_warning
        return False

    def _save(self) -> None:
        """Go on with what waits for the changes so far, once they are on disk if that can be."""
        journal, count = self._scheduler._journal, len(self._after_save)

        def go_on() -> None:
            for _ in range(count):
                self._after_save.popleft()()

        def saved(_: object) -> None:
            self._saver = None
            self.wake()
            go_on()

        if journal and journal.is_behind:
            self._saver = asyncio.Task(self._commit(is_final=False))
            self._saver.add_done_callback(saved, context=self.context)
        else:
            go_on()

    async def _commit(self, *, is_final: bool) -> None:
        savers = _savers.setdefault(asyncio.get_running_loop(), SharedLimit(_SAVES_AT_ONCE))
        async with savers._place():
            saving = in_thread(self._clock, self._scheduler._save, is_final, or_here=True)
            await asyncio.wait([saving], timeout=PATIENCE)
        if not saving.done():
            self._reporter.error("%s", self._scheduler.state_problem or "the disk has stalled")
        elif error := saving.result()[1]:
            raise error

    # Telling the application

    def _report(self) -> None:
        while self._runs.skipped:
            self.context.copy().run(self.hooks.tell_skip, self._runs.skipped.popleft())
        while self._runs.unheard:
            self.context.copy().run(self.hooks.tell_again, self._runs.unheard.popleft())
        self._log_new("runner", self.problems())
        if (schedule := self._scheduler._jobs.schedule) and schedule is not self._checked:
            self._checked = schedule
            self._log_new("functions", self.options.function_problems(schedule))
        if self._reporter.lines and not self._is_logging:
            self._is_logging = True
            start_thread(self._clock, self._write_log, name="minionkit-log", or_here=True)

    def _log_new(self, topic: str, problems: list[str]) -> None:
        for problem in problems:
            if problem not in self._logged.get(topic, ()):
                self._reporter.error("%s", problem)
        self._logged[topic] = set(problems)

    def _write_log(self) -> None:
        """In a thread, since a handler may block: on a stalled disk, say."""
        self._reporter.flush()
        self._is_logging = False
        self.wake_for_news()

    def _note_heard(self, run: Run) -> None:
        if run._is_unheard and (journal := self._scheduler._journal):
            self._asked.append((lambda now: self._runs.note_heard(run), None))
            if journal.is_open:  # it is not worth opening the file for, and joins the next tick
                self.wake()

    # Starting and stopping

    def _attach(self, now: float) -> None:
        if self._scheduler._runner:
            raise UsageError("this scheduler already has a runner; stop that one first")
        if isinstance(lost := self._scheduler._service, Service):  # to a fork, or with its loop
            lost.is_stopping = True
            lost._make_changes(now)
            for execution in lost.executions.values():
                execution.write_off(now)
        self._scheduler._service = self

    def detach(self) -> None:
        self._scheduler._service = None
        if self._timer:
            self._timer.cancel()
        self.closed.set()

    def hurry(self) -> None:
        """Wait for no run or hook any longer."""
        self._is_hurried = True
        self.wake()

    async def _close(self) -> None:
        runs, now = self.executions.values, self._clock.monotonic
        grace_ends = now() + self.options.grace
        try:
            if self._follower:
                self._follower.stop()
            await self._flush()  # so that every run that was taken has its task
            for each in runs():
                if each.is_queueing and each.task:
                    each.task.cancel()
            await self._wait(lambda: grace_ends if any(run.ended is None for run in runs()) else 0)
            for each in list(runs()):
                each.end_early("stop")
            await self._flush()
            hooks_by = max(grace_ends, now() + CLEAN_UP)
            await self._wait(lambda: self._clean_up_ends(hooks_by))
            for each in runs():
                if each.task:
                    each.task.cancel()
            self.hooks.close(self._stoppers)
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

        saved = asyncio.get_running_loop().create_future()
        self.ask(abandon_queue, then=lambda: resolve(saved))
        with suppress(asyncio.CancelledError):
            await saved

    def _clean_up_ends(self, hooks_by: float) -> float:
        """Nothing can hurry a thread, so it is awaited only if it heeds its `stop_reason`."""
        ends = [
            (each.ended or 0) + each.run._clean_up if each.is_in_thread else hooks_by
            for each in self.executions.values()
        ]
        has_hooks = any(task not in self._stoppers for task in self.hooks.tasks)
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
