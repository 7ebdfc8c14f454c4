"""What the two runners share: whose turn it is, who is overdue, and how a run ends."""

import functools
import math
import os
import weakref
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from minionkit._messages import quoted
from minionkit.errors import UsageError
from minionkit.jobs._internal import thaw
from minionkit.scheduler._current import current, refuse_during_child_import
from minionkit.scheduler._engine import STEP_CHECK, Engine, RunnerPort
from minionkit.scheduler._errors import Ending, IsolatedError, RunCancelled, RunTimeout, ending_of
from minionkit.scheduler._records import CLEAN_UP, Outcome, Run, SkipReason, StopReason
from minionkit.scheduler._runner_options import Options

T = TypeVar("T")

HOOK_BACKLOG = 10_000  # calls that a slow hook may fall behind by
STUCK_HOOK = 60.0  # seconds of one hook call that deserve a warning

_LONG_WAIT = 60.0  # seconds of waiting for a place that deserve a warning
_LONG_WAIT_CHECK, _LONG_WAIT_REPEAT = 1.0, 3600.0
_GIVING_UP: dict[StopReason, tuple[Ending, type[Exception], str]] = {
    "timeout": ("timed out", RunTimeout, "its timeout passed"),
    "stop": ("interrupted", RunTimeout, "the runner stopped"),
    "cancel": ("cancelled", RunCancelled, "it was cancelled"),
}


class _GivenUp(NamedTuple):
    at: float
    error: Exception


class Dispatcher:
    """The runs of one runner, from one start to its stop.

    A run is active from when it gets a place until it ends or is given up on. One that was given
    up on still counts against its job's `maxrunning` until its call returns, so a job that hangs
    every time cannot pile up threads.

    The tables change only in the engine's transactions, and so share its lock and its rollback.
    """

    def __init__(self, options: Options) -> None:
        self.options = options
        self.engine = engine = options.engine
        self.is_attached = False
        self.is_stopping = False  # any thread may set it
        self.active: dict[Run, float] = {}  # with the monotonic time at which each got its place
        self._internal: dict[Run, None] = {}  # the active runs that need no place
        self._given_up: dict[Run, _GivenUp] = {}
        self._untold: dict[Run, Outcome | None] = {}  # given up on, but not yet told to stop
        self._runs, self._undo = engine.runs, engine.changes.undo
        self._monotonic = engine.clock.monotonic
        self._next_deadline = math.inf  # no active run times out sooner
        self._stop_by = self._hooks_by = math.inf
        self._next_warning = -math.inf
        self._port: RunnerPort | None = None

    # Starting and stopping

    def attach(self, port: RunnerPort) -> None:
        refuse_during_child_import()
        self.engine.transact(self._attach, port)

    def _attach(self, port: RunnerPort, now: float) -> None:
        if self.engine.runner:
            raise UsageError("this scheduler already has a runner; stop that one first")
        if inherited := _inherited.pop(self.engine, None):
            inherited._write_off(now)
        self._port = port
        _attached.add(self)
        self.engine.changes.attribute(self.engine, "runner", port)
        self.engine.changes.attribute(self, "is_attached", True)

    def detach(self) -> None:
        if self.engine.runner is self._port:
            self.engine.runner = None
        self.is_attached = False

    def end_grace(self) -> None:
        """Stop, and wait for nothing."""
        self.is_stopping, self._stop_by, self._hooks_by = True, -math.inf, -math.inf

    def time_to_wait(self, *, for_hooks: bool) -> float | None:
        """While stopping: the seconds until the next pass, or None if the waiting is over."""
        return self.engine.transact(self._time_to_wait, for_hooks)

    def _time_to_wait(self, for_hooks: bool, now: float) -> float | None:
        now = self._monotonic()
        if self.active or self._untold:
            return max(min(self._stop_by, self._next_deadline) - now, 0.0)
        if self._hooks_by == math.inf:
            self._hooks_by = max(self._stop_by, now + CLEAN_UP)
        ends = [given_up.at + run._clean_up for run, given_up in self._given_up.items()]
        end = max([self._hooks_by if for_hooks else now, *ends])
        return end - now if end > now and self._stop_by > -math.inf else None

    def close_claims(self) -> None:
        """The last step of a stop: skip the runs whose claims were never answered."""
        self.engine.transact(self._close_claims)
        self.engine.report()

    def _close_claims(self, now: float) -> None:
        for run in [run for run in self._given_up if run._queue == "claiming"]:
            self._confirm(run, False, None, now)

    def _write_off(self, now: float) -> None:
        """In a forked child, end the runs whose threads stayed in the parent."""
        for run in list(self.active):
            self._give_up(run, "stop", now)
        self._close_claims(now)
        for run in self._given_up:
            self._runs.release(run)

    # A pass

    def make_pass(self, on_given_up: Callable[[Run, Outcome | None], object]) -> list[Run]:
        """Give up on the overdue runs, and return those to start. Internal jobs need no place."""
        starting, untold = self.engine.transact(self._make_pass)
        for run, outcome in untold:
            run._tell_listeners()
            if outcome and outcome.error:
                self.engine.reporter.failed(run, outcome.error)
            del self._untold[run]
            on_given_up(run, outcome)
        self.engine.report()
        if not self._runs.ready:
            self._next_warning = -math.inf
        elif not self.is_stopping and self._monotonic() >= self._next_warning:
            self._warn_of_long_wait()
        return starting

    def _make_pass(self, now: float) -> tuple[list[Run], list[tuple[Run, Outcome | None]]]:
        starting = []
        if self._monotonic() >= self._next_deadline:
            self._time_out(now)
        if self.is_stopping:
            self._wind_down(now)
        else:
            runs, needs_claim = self._runs, self.options.claim is not None
            runs.collect(None, now)
            places = self.options.max_running - len(self.active) + len(self._internal)
            starting = runs.start_internal(needs_claim, now)
            for run in starting:
                self._put(self._internal, run, None)
            starting += runs.start_ready(places, needs_claim, now)
            moment = self._monotonic()
            for run in starting:
                run._clock = self.engine.clock
                self._put(self.active, run, moment)
                self._note_deadline(run, moment)
        return starting, list(self._untold.items())

    def _time_out(self, now: float) -> None:
        moment, timeout = self._monotonic(), self.options.timeout
        deadlines = {run: at + (run.job.timeout or timeout) for run, at in self.active.items()}
        for run, deadline in deadlines.items():
            if deadline <= moment:
                self._give_up(run, "timeout", now)
        soonest = min((each for each in deadlines.values() if each > moment), default=math.inf)
        self.engine.changes.attribute(self, "_next_deadline", soonest)

    def _wind_down(self, now: float) -> None:
        if self._stop_by == math.inf:
            self._stop_by = self._monotonic() + self.options.grace
        if self._runs.ready or self._runs.ready_internal:
            self.engine.abandon_queue(now)
        if self._monotonic() >= self._stop_by:
            for run in list(self.active):
                self._give_up(run, "stop", now)

    def _warn_of_long_wait(self) -> None:
        def look(now: float) -> tuple[list[tuple[Run, float]], list[tuple[Run, float]]]:
            waits = ((run, now - run._at) for run in self._runs.ready if run._queue == "ready")
            first = next(waits, None)
            if first is None or first[1] < _LONG_WAIT:
                return [], []
            moment = self._monotonic()
            holders = (run for run in self.active if run not in self._internal)
            return [first, *waits], [(run, moment - self.active[run]) for run in holders]

        self._next_warning = self._monotonic() + _LONG_WAIT_CHECK
        waiting, holders = self.engine.transact(look)
        if waiting and len(holders) >= self.options.max_running:
            self._next_warning = self._monotonic() + _LONG_WAIT_REPEAT
            self.engine.reporter.long_wait(waiting, holders)

    def pause(self) -> float:
        """How long to sleep if nothing wakes the runner."""
        until_due = self._runs.next_due - self.engine.clock.time()
        return max(min(until_due, self._next_deadline - self._monotonic(), STEP_CHECK), 0.0)

    @property
    def needs_pass(self) -> bool:
        """Whether the end of a run has left work for a pass."""
        return bool(self._runs.ready) or self.is_stopping or self.engine.has_unsaved

    # One run

    def confirm(self, run: Run, claimed: object, error: BaseException | None) -> bool:
        """Whether a run may go on after its claim. If not, it is recorded as skipped."""
        may_start = self.engine.transact(self._confirm, run, claimed, error)
        if not may_start or self._next_deadline < math.inf:
            self._wake()
        return may_start

    def _confirm(self, run: Run, claimed: object, error: BaseException | None, now: float) -> bool:
        given_up = self._pop(self._given_up, run)
        if run._queue != "claiming":  # closed by the stop
            return False
        if run._stop_reason == "cancel":
            self._runs.cancel(run, now)
        elif given_up or error is not None:
            self._runs.skip(run, SkipReason.UNCLAIMED, given_up.error if given_up else error)
        elif not claimed:
            self._runs.skip(run, SkipReason.CLAIMED_ELSEWHERE)
        elif self._runs.check(run, now):  # the claim may have outlasted a window
            self._runs.start(run, now)
            self._note_deadline(run, self.active[run])  # the job may have changed
            return True
        self._deactivate(run)
        return False

    def bind(self, run: Run) -> Callable[[], object]:
        """The call that a run stands for, with its own copy of the arguments."""
        job = run.job
        try:
            function = self.options.functions[job.function]
        except KeyError:
            raise UsageError(
                f"there is no function {quoted(job.function)}; add it to the runner's functions, "
                "and pass them as functions= where the schedule is read to refuse such jobs early"
            ) from None
        if job.kwargs:
            return functools.partial(function, *map(thaw, job.args), **thaw(job.kwargs))
        return functools.partial(function, *map(thaw, job.args)) if job.args else function

    def end(self, run: Run, result: object, error: BaseException | None) -> Outcome | None:
        """Free the run's place. Returns the outcome, if `on_outcome` has yet to hear of it."""
        started = self.engine.transact(self._end, run, error)
        if error is not None or started is None or self.is_stopping:
            self._wake()  # there may be a retry to wait for
        # After a run was given up on, its cancellation or its process's death is no news.
        if error is not None and (started is not None or _is_news(error)):
            self.engine.reporter.failed(run, error)
        if started is None or self.options.on_outcome is None:
            return None
        return Outcome(run=run, seconds=self._monotonic() - started, result=result, error=error)

    def _end(self, run: Run, error: BaseException | None, now: float) -> float | None:
        started = self._deactivate(run)
        if started is not None:
            self._runs.end(run, "ok" if error is None else ending_of(error), error, True, now)
        elif self._pop(self._given_up, run):
            self._runs.release(run)
        return started

    def abort(self, run: Run, error: BaseException) -> Outcome | None:
        """End a run whose thread or task could not start, or has gone."""
        if run._queue == "claiming":
            self.confirm(run, False, error)
            return None
        return self.end(run, None, error)

    def cancel(self, name: str) -> None:
        if not isinstance(name, str):
            raise UsageError(f"cancel takes a job's name, not {quoted(name)}")
        self.engine.change(self._cancel, name)

    def _cancel(self, name: str, now: float) -> None:
        jobs = self.engine.jobs
        state = jobs.get(name) or jobs.find(name)  # a job that was removed may still be running
        for run in state.runs:
            if run in self.active:
                self._give_up(run, "cancel", now)
            elif run._queue in ("delayed", "ready"):
                self._runs.cancel(run, now)

    # The tables

    def _note_deadline(self, run: Run, began: float) -> None:
        deadline = began + (run.job.timeout or self.options.timeout)
        if deadline < self._next_deadline:
            self._next_deadline = deadline

    def _deactivate(self, run: Run) -> float | None:
        if run in self._internal:
            self._pop(self._internal, run)
        return self._pop(self.active, run)

    def _give_up(self, run: Run, reason: StopReason, now: float) -> None:
        moment = self._monotonic()
        seconds = moment - self.active[run]
        ending, error_type, cause = _GIVING_UP[reason]
        error = error_type(f"still going after {seconds:g} s, when {cause}")
        self._deactivate(run)
        self._put(self._given_up, run, _GivenUp(moment, error))
        self.engine.changes.attribute(run, "_stop_reason", reason)
        if run._queue == "claiming":  # it never started, and `confirm` will record that
            self._put(self._untold, run, None)
        else:
            self._runs.end(run, ending, error, False, now)
            self._put(self._untold, run, Outcome(run=run, seconds=seconds, error=error))

    def _put(self, table: dict[Run, T], run: Run, value: T) -> None:
        self._undo.append((table.pop, run, None))
        table[run] = value

    def _pop(self, table: dict[Run, T], run: Run) -> T | None:
        if run not in table:
            return None
        self._undo.append((table.__setitem__, run, table[run]))
        return table.pop(run)

    def _wake(self) -> None:
        if self._port and self.is_attached:
            self._port.wake()


def _is_news(error: BaseException) -> bool:
    return isinstance(error, Exception) and not isinstance(error, IsolatedError)


_attached: "weakref.WeakSet[Dispatcher]" = weakref.WeakSet()
_inherited: dict[Engine, Dispatcher] = {}


def _stop_in_child() -> None:
    """A runner belongs to the process that started it. Going on here would run jobs twice."""
    running = [dispatcher for dispatcher in _attached if dispatcher.is_attached]
    for dispatcher in running:
        dispatcher.is_stopping = True
        dispatcher.detach()
        _inherited[dispatcher.engine] = dispatcher
    if running and current.get() is None:  # a job's own child is not expected to run jobs
        running[0].engine.reporter.forked()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stop_in_child)
