"""Running jobs on asyncio."""

import asyncio
import contextvars
import functools
import inspect
from collections.abc import Awaitable, Callable
from types import FunctionType
from typing import Any

from minionkit.errors import UsageError
from minionkit.scheduler._async_hooks import AsyncHooks, attempt_async
from minionkit.scheduler._calls import Answer, attempt, is_from_signal
from minionkit.scheduler._current import current
from minionkit.scheduler._engine import RunnerPort
from minionkit.scheduler._loop_threads import LoopThreads
from minionkit.scheduler._pool import Call, Pool, job_pool
from minionkit.scheduler._records import Outcome, Run
from minionkit.scheduler._runner_core import Dispatcher
from minionkit.scheduler._runner_options import Functions, Options, check_options
from minionkit.scheduler._scheduler import Scheduler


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
        self._shared = LoopThreads.of(loop, self._engine.clock)
        self._hooks = AsyncHooks(self._engine, self._wake_if_stopping)
        self._timer: asyncio.TimerHandle | None = None
        self._is_woken = self._is_closing = False
        self._is_launching = False  # `_launched` is on its way, so a run's end need not wake
        self._unsaved: list[Run] = []  # started, but not on disk yet
        self._saving: list[Run] | None = None
        self._work: dict[Run, asyncio.Task[None]] = {}
        self._in_thread: dict[Run, asyncio.Future[Answer]] = {}
        self._answers: list[tuple[Run, Answer]] = []  # from threads, on their way to the loop
        self._stoppers: list[asyncio.Task[Any] | None] = []

    # These two are made when needed, since a proxy may have 1,000 idle runners.

    @functools.cached_property
    def _threads(self) -> Pool:
        return job_pool(self._engine.clock)

    @functools.cached_property
    def _stopped(self) -> asyncio.Event:
        return asyncio.Event()

    def start(self) -> None:
        self.dispatcher.attach(RunnerPort(self._wake, self._post_skip, saves_itself=True))
        self._wake()

    async def stop(self) -> None:
        self.dispatcher.is_stopping = True
        self._call_soon(self._tick)  # even if woken: Ctrl-C inside the loop can lose a callback
        if (task := asyncio.current_task()) in self._work.values():
            return  # a job would wait for itself
        self._stoppers.append(task)  # and so would a hook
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

    def _wake_if_stopping(self) -> None:
        if self.dispatcher.is_stopping:
            self._wake()

    def _tick(self) -> None:
        try:
            self._is_woken = self._is_launching = False
            self._deliver()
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
        self._hooks.report()
        if not dispatcher.is_stopping:
            self._set_timer(dispatcher.pause())
            return
        # Nothing can hurry a thread, but a cancelled task may be cleaning up.
        is_busy = len(self._work) > len(self._in_thread) or bool(self._unfinished_hooks())
        if (pause := dispatcher.time_to_wait(for_hooks=is_busy)) is not None:
            self._set_timer(pause)
        elif self._saving is None:
            self._close()

    def _set_timer(self, seconds: float) -> None:
        """Make a pass within `seconds`. An early one does no harm, so an earlier timer is kept."""
        if self._timer:
            # One that is overdue is replaced, since Ctrl-C inside the loop can lose a callback.
            if 0 < self._timer.when() - self._loop.time() <= seconds:
                return
            self._timer.cancel()
        self._timer = self._loop.call_later(seconds, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self._tick()

    def _save(self, save: Callable[[], object], then: Callable[[], object]) -> None:
        def work() -> None:
            try:
                save()
            except Exception as error:
                self._call_soon(self._loop.call_exception_handler, {"exception": error})
            self._call_soon(then)

        try:
            self._shared.savers.submit(work)
        except RuntimeError:  # the process has run out of threads, and late is better than never
            work()

    def _saved(self) -> None:
        runs, self._saving = self._saving or [], None
        self._launch(runs)
        if self._unsaved or self.dispatcher.is_stopping or self._engine.has_unsaved:
            self._wake()

    def _close(self) -> None:
        self._is_closing = True
        if self._timer:
            self._timer.cancel()
        self._threads.close()
        self.dispatcher.close_claims()
        if self._engine.journal:
            self._save(functools.partial(self._engine.save, is_final=True), self._closed)
        else:
            self._call_soon(self._closed)  # after the skips that are on their way to the hook

    def _closed(self) -> None:
        self._hooks.close(self._unfinished_hooks())
        for run in self._work.keys() - self._in_thread:
            self._work[run].cancel()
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
            self._loop.call_soon(self._launched, runs)
            self._is_launching = True

    def _launched(self, runs: list[Run]) -> None:
        """Called once each task has had its first step, in which a quick run has ended."""
        self._is_launching = False
        for run in runs:
            if run in self._work and self._work[run].done():  # cancelled before that step
                del self._work[run]
                self._report(self.dispatcher.abort(run, asyncio.CancelledError()))
        if self.dispatcher.needs_pass:
            self._tick()

    def _abandon(self, run: Run, outcome: Outcome | None) -> None:
        if run in self._work and run not in self._in_thread:
            self._work[run].cancel()
        self._report(outcome)

    async def _execute(self, run: Run) -> None:
        # An eager task gets here before `_launch` has it. After Ctrl-C there, a run may get two.
        task = asyncio.current_task(self._loop)
        if task and self._work.setdefault(run, task) is not task:
            return
        dispatcher, options = self.dispatcher, self._options
        try:
            current.set(run)
            if not dispatcher.is_attached:  # a forked child inherits the tasks that are queued
                return
            if run._queue == "claiming" and not await self._claim(run):
                return
            if options.on_start and run in dispatcher.active:
                self._hooks.call(options.on_start, run)
            result, error = await self._attempt(run, dispatcher.bind, self._submit_job)
            if (outcome := dispatcher.end(run, result, error)) and options.on_outcome:
                self._hooks.call(options.on_outcome, outcome)
            if error is not None and is_from_signal(error):
                raise error
        except (asyncio.CancelledError, KeyboardInterrupt, SystemExit) as error:
            self._report(dispatcher.abort(run, error))  # it came outside the users' code
            raise
        finally:
            del self._work[run]
            if not self._is_launching and dispatcher.needs_pass:
                self._wake()

    async def _claim(self, run: Run) -> bool:
        """Whether the run may go on. If so, its start is on disk."""
        claimed, error = await self._attempt(run, self._bind_claim, self._shared.submit_claim)
        if error is None:
            claimed, error = attempt(bool, claimed)
        may_start = self.dispatcher.confirm(run, claimed, error)
        if error is not None and is_from_signal(error):
            raise error
        if may_start and self._engine.has_unsaved:
            saved = asyncio.Event()
            self._save(self._engine.save, saved.set)
            await saved.wait()
        return may_start

    def _bind_claim(self, run: Run) -> Call:
        assert self._options.claim
        return functools.partial(self._options.claim, run)

    def _submit_job(self, call: Call) -> None:
        self._threads.submit(call)

    def _attempt(
        self, run: Run, bind: Callable[[Run], Call], submit: Callable[[Call], None]
    ) -> Awaitable[Answer]:
        """Call a function or a claim: here if it is async, and else in a thread."""
        try:
            call: Any = bind(run) if run in self.dispatcher.active else _do_nothing
            if _is_async(call):
                return attempt_async(call(), self._loop)
        except BaseException as error:
            return _failure(error)
        return self._attempt_in_thread(run, call, submit)

    async def _attempt_in_thread(
        self, run: Run, call: Call, submit: Callable[[Call], None]
    ) -> Answer:
        context = contextvars.copy_context()

        def work() -> None:
            is_wanted = run in self.dispatcher.active  # a claim may have waited for this thread
            self._answers.append((run, context.run(attempt, call) if is_wanted else (None, None)))
            self._wake()

        self._in_thread[run] = answer = self._loop.create_future()
        try:
            submit(work)
            result, error = await answer
        except (RuntimeError, asyncio.CancelledError) as fault:  # the first: no more threads
            return None, fault
        finally:
            del self._in_thread[run]
        if result is None or not inspect.isawaitable(result):
            return result, error
        if run in self.dispatcher.active:
            return await attempt_async(result, self._loop)
        asyncio.ensure_future(result).cancel()  # given up on while in the thread
        return None, None

    def _deliver(self) -> None:
        while self._answers:
            run, answer = self._answers.pop(0)
            if (future := self._in_thread.get(run)) and not future.done():
                future.set_result(answer)

    # Hooks

    def _post_skip(self, hook: Callable[[Any], object], skip: object, run: Run) -> None:
        self._call_soon(self._call_hook_for, run, hook, skip)

    def _report(self, outcome: Outcome | None) -> None:
        if outcome and self._options.on_outcome:
            self._call_hook_for(outcome.run, self._options.on_outcome, outcome)

    def _call_hook_for(self, run: Run, hook: Callable[[Any], object], event: object) -> None:
        context = self._context.copy()
        context.run(current.set, run)
        context.run(self._hooks.call, hook, event)

    def _unfinished_hooks(self) -> "list[asyncio.Task[Any]]":
        return [task for task in self._hooks.unfinished() if task not in self._stoppers]


def _is_async(call: object) -> bool:
    function = call.func if type(call) is functools.partial else call
    if type(function) is FunctionType and function.__code__.co_flags & inspect.CO_COROUTINE:
        return True  # the usual case, several times faster
    return inspect.iscoroutinefunction(call)


async def _do_nothing() -> None:
    pass


async def _failure(error: BaseException) -> Answer:
    return None, error
