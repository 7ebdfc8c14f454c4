"""Running jobs on asyncio."""

import asyncio
import contextvars
import functools
import inspect
import weakref
from collections.abc import Awaitable, Callable
from contextlib import suppress
from types import FunctionType
from typing import Any, TypeGuard

from minionkit.errors import UsageError
from minionkit.scheduler._calls import Answer, attempt, check_hook, exit_if_forked, is_from_signal
from minionkit.scheduler._current import current
from minionkit.scheduler._engine import RunnerPort
from minionkit.scheduler._pool import Pool
from minionkit.scheduler._records import Outcome, Run
from minionkit.scheduler._runner_core import HOOK_BACKLOG, Dispatcher
from minionkit.scheduler._runner_options import Functions, Options, check_options
from minionkit.scheduler._scheduler import Scheduler

_LINGER = 0.05  # seconds that a job's thread waits for the next of a burst
_SAVING_THREADS = 4

# The runners on one loop share these, or a proxy's 1,000 devices would start 1,000 threads at
# once. The loop's own executor will not do, since users' code can fill it.
_savers: "weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, Pool]" = weakref.WeakKeyDictionary()


class AsyncRunner:
    """`Runner` for asyncio, with the same arguments. Use it in an `async with` block.

    An async function runs as a task, which is cancelled if the run must stop. A plain function or
    claim gets a thread. Other hooks are called on the loop, so they must be quick, or async.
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
        # `EtcdClaims` has an async form, which needs no thread. A subclass must not inherit it,
        # since that would bypass its own `__call__`.
        if call_async := vars(type(claim)).get("_call_async"):
            claim = functools.partial(call_async, claim)
        self._options = check_options(
            scheduler,
            functions,
            max_running=max_running,
            timeout=timeout,
            grace=grace,
            on_start=on_start,
            on_outcome=on_outcome,
            claim=claim,
        )
        self._service: _Service | None = None

    async def __aenter__(self) -> "AsyncRunner":
        await self.start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.stop()

    async def start(self) -> None:
        """Begin running jobs, and return at once.

        Raises:
            UsageError: This runner, or another of the same scheduler, is running.
        """
        if self._service and self._service.dispatcher.is_attached:
            raise UsageError("this runner is running already")
        self._service = _Service(self._options)
        self._service.start()

    async def stop(self) -> None:
        """Start no more runs, wait up to `grace` for those under way, and cancel the rest."""
        if self._service and self._service.dispatcher.is_attached:
            await self._service.stop()

    def cancel(self, name: str) -> None:
        """Cancel the job's runs, both waiting and under way. Any thread may call it.

        Raises:
            UsageError: There is no such job.
        """
        (self._service.dispatcher if self._service else Dispatcher(self._options)).cancel(name)


class _Service:
    """A runner's tasks, from one start to its stop.

    Passes are callbacks and not a task, so nothing that users' code cancels can end them.
    """

    def __init__(self, options: Options) -> None:
        self.dispatcher = Dispatcher(options)
        self._options, self._engine = options, options.engine
        self._loop = loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()  # or a run would inherit its waker's
        self._threads = Pool(self._engine.clock, "minionkit-job", linger=_LINGER)
        if loop not in _savers:
            _savers[loop] = Pool(self._engine.clock, "minionkit-save", limit=_SAVING_THREADS)
        self._timer: asyncio.TimerHandle | None = None
        self._is_woken = self._is_closing = False
        self._stopped = asyncio.Event()
        self._unsaved: list[Run] = []  # started, but not on disk yet
        self._saving: list[Run] | None = None
        self._work: dict[Run, asyncio.Task[None]] = {}
        self._in_thread: set[Run] = set()
        self._hooks: dict[asyncio.Task[Any], None] = {}  # oldest first
        self._hooks_dropped = 0
        self._stoppers: set[asyncio.Task[Any] | None] = set()

    def start(self) -> None:
        self.dispatcher.attach(RunnerPort(self._wake, self._post_skip, saves_itself=True))
        self._wake()

    async def stop(self) -> None:
        self.dispatcher.is_stopping = True
        self._call_soon(self._tick)  # even if woken: Ctrl-C inside the loop can lose a callback
        if (task := asyncio.current_task()) in self._work.values():
            return  # a job would wait for itself
        self._stoppers.add(task)  # and so would a hook
        try:
            await self._stopped.wait()
        except asyncio.CancelledError:
            self.dispatcher.end_grace()
            self._wake()
            await self._stopped.wait()  # only for the last save
            raise

    # Passes

    def _call_soon(self, callback: Callable[..., object], *args: object) -> None:
        """Any thread may call this."""
        try:
            self._loop.call_soon_threadsafe(callback, *args, context=self._context)
        except RuntimeError:  # the loop is closed, so the scheduler is on its own again
            self.dispatcher.detach()

    def _wake(self) -> None:
        if not self._is_woken:
            try:
                self._is_woken = True
                self._call_soon(self._tick)
            except BaseException:
                self._is_woken = False
                raise

    def _tick(self) -> None:
        try:
            self._is_woken = False
            if self._timer:
                self._timer.cancel()
            if self.dispatcher.is_attached and not self._is_closing:
                self._make_pass()
        except (KeyboardInterrupt, SystemExit):  # from a signal, and the loop may be run again
            known = {*self._work, *(self._saving or ())}
            self._unsaved = [run for run in self.dispatcher.active if run not in known]
            self._is_woken = False
            self._wake()
            raise

    def _make_pass(self) -> None:
        dispatcher = self.dispatcher
        self._unsaved += dispatcher.make_pass(self._abandon)
        if self._saving is None:
            runs, self._unsaved = self._unsaved, []
            if self._engine.has_unsaved:
                self._save(self._engine.save, self._saved)
                self._saving = runs
            else:
                self._launch(runs)
        self._engine.reporter.hooks_dropped(self._hooks_dropped)
        if not dispatcher.is_stopping:
            self._timer = self._loop.call_later(dispatcher.pause(), self._tick)
            return
        # Nothing can hurry a thread, but a cancelled task may be cleaning up.
        is_busy = len(self._work) > len(self._in_thread) or not self._hooks.keys() <= self._stoppers
        if (pause := dispatcher.time_to_wait(for_hooks=is_busy)) is not None:
            self._timer = self._loop.call_later(pause, self._tick)
        elif self._saving is None:
            self._close()

    def _save(self, save: Callable[[], object], then: Callable[[], object]) -> None:
        def work() -> None:
            try:
                save()
            except Exception as error:
                self._call_soon(self._loop.call_exception_handler, {"exception": error})
            self._call_soon(then)

        try:
            _savers[self._loop].submit(work)
        except RuntimeError:  # the process has run out of threads, and late is better than never
            work()

    def _saved(self) -> None:
        runs, self._saving = self._saving or [], None
        self._launch(runs)
        if self._unsaved or self.dispatcher.is_stopping or self._engine.has_unsaved:
            self._wake()

    def _close(self) -> None:
        self._is_closing = True
        self._threads.close()
        self.dispatcher.close_claims()
        if self._engine.journal:
            self._save(functools.partial(self._engine.save, is_final=True), self._closed)
        else:
            self._call_soon(self._closed)  # after the skips that are on their way to the hook

    def _closed(self) -> None:
        if hooks := [task for task in self._hooks if not (task.done() or task in self._stoppers)]:
            self._engine.reporter.hooks_unfinished(len(hooks))
        for task in [*hooks, *(self._work[run] for run in self._work.keys() - self._in_thread)]:
            task.cancel()
        self.dispatcher.detach()
        if self._engine.has_unsaved:  # a change that came during the last save
            self._save(self._engine.save, self._stopped.set)
        else:
            self._stopped.set()

    # Runs

    def _launch(self, runs: list[Run]) -> None:
        for run in runs:
            if not (task := self._loop.create_task(self._execute(run))).done():  # it may be eager
                self._work[run] = task
        if runs:  # one callback for all is cheaper than a done callback for each
            self._loop.call_soon(self._forget_unstarted, runs)

    def _forget_unstarted(self, runs: list[Run]) -> None:
        """End the runs whose tasks were cancelled before their first step."""
        for run in runs:
            if run in self._work and self._work[run].done():
                del self._work[run]
                self._report(self.dispatcher.abort(run, asyncio.CancelledError()))
                self._wake()

    def _abandon(self, run: Run, outcome: Outcome | None) -> None:
        if run in self._work and run not in self._in_thread:
            self._work[run].cancel()
        self._report(outcome)

    async def _execute(self, run: Run) -> None:
        # An eager task gets here before `_launch` has it. After Ctrl-C there, a run may get two.
        if (task := asyncio.current_task(self._loop)) and self._work.setdefault(
            run, task
        ) is not task:
            return
        try:
            current.set(run)
            if self.dispatcher.is_attached:  # a forked child inherits the tasks that are queued
                await self._claim_and_call(run)
        except (asyncio.CancelledError, KeyboardInterrupt, SystemExit) as error:
            self._report(self.dispatcher.abort(run, error))  # it came outside the users' code
            raise
        finally:
            del self._work[run]
            if not self._is_woken and self.dispatcher.needs_pass:
                self._wake()

    async def _claim_and_call(self, run: Run) -> None:
        dispatcher, options = self.dispatcher, self._options
        if options.claim and run._queue == "claiming":
            claim = functools.partial(options.claim, run)
            claimed, error = await self._attempt(run, lambda run: claim)
            if error is None:
                claimed, error = attempt(bool, claimed)
            if not dispatcher.confirm(run, claimed, error):
                return
            if self._engine.has_unsaved:
                saved = asyncio.Event()
                self._save(self._engine.save, saved.set)
                await saved.wait()
        if options.on_start and run in dispatcher.active:
            self._call_hook(options.on_start, run)
        result, error = await self._attempt(run, dispatcher.bind)
        outcome = dispatcher.end(run, result, error)
        if outcome and options.on_outcome:
            self._call_hook(options.on_outcome, outcome)
        if error is not None and is_from_signal(error):
            raise error

    async def _attempt(self, run: Run, bind: Callable[[Run], Callable[[], object]]) -> Answer:
        """Call a function or a claim. This task ends soon, so a cancellation has had its effect."""
        if run not in self.dispatcher.active:
            return None, None
        try:
            call = bind(run)
            if _is_async(call):
                return await self._await(call())
            result, error = await self._call_in_thread(run, call)
        except GeneratorExit:
            raise
        except BaseException as fault:
            return None, fault
        if inspect.isawaitable(result):
            if run not in self.dispatcher.active:  # given up on while in the thread
                asyncio.ensure_future(result).cancel()
                return None, None
            return await self._await(result)
        return result, error

    async def _await(self, awaitable: Awaitable[object]) -> Answer:
        try:
            result = await awaitable
        except BaseException as error:
            exit_if_forked(error)
            if isinstance(error, GeneratorExit) and not self._loop.is_running():
                raise  # the task is being destroyed
            return None, error
        exit_if_forked(None)
        return result, None

    async def _call_in_thread(self, run: Run, call: Callable[[], object]) -> Answer:
        answer: asyncio.Future[Answer] = self._loop.create_future()
        context = contextvars.copy_context()

        def deliver(result: Answer) -> None:
            with suppress(asyncio.InvalidStateError):  # the task was cancelled
                answer.set_result(result)

        self._in_thread.add(run)
        try:
            self._threads.submit(lambda: self._call_soon(deliver, context.run(attempt, call)))
            return await answer
        finally:
            self._in_thread.discard(run)

    # Hooks

    def _post_skip(self, hook: Callable[[Any], object], skip: object, run: Run) -> None:
        self._call_soon(self._call_hook_for, run, hook, skip)

    def _report(self, outcome: Outcome | None) -> None:
        if outcome and self._options.on_outcome:
            self._call_hook_for(outcome.run, self._options.on_outcome, outcome)

    def _call_hook_for(self, run: Run, hook: Callable[[Any], object], event: object) -> None:
        context = self._context.copy()
        context.run(current.set, run)
        context.run(self._call_hook, hook, event)

    def _call_hook(self, hook: Callable[[Any], object], event: object) -> None:
        """Call a hook now. An async one goes on in a task of its own."""
        pending, error = attempt(hook, event)
        check_hook(self._engine.reporter, error)
        if pending is not None and inspect.isawaitable(pending):
            if len(self._hooks) >= HOOK_BACKLOG:
                del self._hooks[oldest := next(iter(self._hooks))]
                oldest.cancel()
                self._hooks_dropped += 1
            task = self._loop.create_task(self._finish_hook(pending))
            self._hooks[task] = None
            task.add_done_callback(functools.partial(self._forget_hook, pending))

    async def _finish_hook(self, pending: Awaitable[object]) -> None:
        _, error = await self._await(pending)
        was_dropped = self._is_closing or len(self._hooks) >= HOOK_BACKLOG
        if not (was_dropped and isinstance(error, asyncio.CancelledError)):
            check_hook(self._engine.reporter, error)

    def _forget_hook(self, pending: object, task: "asyncio.Task[None]") -> None:
        self._hooks.pop(task, None)
        if task.cancelled() and inspect.iscoroutine(pending):
            pending.close()  # it never began
        if self.dispatcher.is_stopping:
            self._wake()


def _is_async(call: object) -> TypeGuard[Callable[[], Awaitable[object]]]:
    if type(call) is FunctionType and call.__code__.co_flags & inspect.CO_COROUTINE:
        return True  # the usual case, several times faster
    return inspect.iscoroutinefunction(call)
