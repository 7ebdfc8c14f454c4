"""What the two runners share: whose turn it is, who is overdue, and how a run ends."""

import functools
import math
import threading
from collections.abc import Callable, Mapping

import attrs

from minionkit import _checks
from minionkit._messages import quoted
from minionkit.errors import UsageError
from minionkit.jobs._internal import thaw
from minionkit.scheduler._engine import STEP_CHECK, RunnerPort
from minionkit.scheduler._errors import Ending, RunTimeout, ending_of
from minionkit.scheduler._records import Outcome, Run, SkipReason
from minionkit.scheduler._scheduler import Scheduler

Functions = Mapping[str, Callable[..., object]]


@attrs.define
class _Active:
    started: float
    deadline: float
    claiming: bool


class Dispatcher:
    """A run holds a place from `admit` until it ends or is given up on.

    One that was given up on still counts against its job's `maxrunning` until it really ends,
    so a job that hangs every time cannot pile up threads.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        functions: Functions,
        *,
        max_running: int,
        timeout: float | None,
        grace: float,
        hooks: Mapping[str, object],
    ) -> None:
        if not isinstance(scheduler, Scheduler):
            raise UsageError(f"a runner needs a Scheduler, not {quoted(scheduler)}")
        if not isinstance(functions, Mapping):
            raise UsageError("functions must map names to callables: {'test.ping': ping}")
        for option, hook in hooks.items():
            _checks.function(option, hook, optional=True)
        claims = hooks["claim"] is not None
        if claims and not scheduler._engine.jobs.aligned:
            raise UsageError("replicas must agree on their runs: use Scheduler(aligned=True)")
        self.engine = scheduler._engine
        self.clock, self.reporter, self._runs = (
            self.engine.clock,
            self.engine.reporter,
            self.engine.runs,
        )
        self._scheduler = scheduler
        self._functions = functions
        self._claims = claims
        self._places = _checks.count("max_running", max_running)
        self._timeout = math.inf if timeout is None else _checks.seconds("timeout", timeout)
        self._grace = _checks.seconds("grace", grace, allow_zero=True)
        self._stop_by = math.inf
        self._active: dict[Run, _Active] = {}
        self._given_up: dict[Run, RunTimeout] = {}
        self._lock = threading.Lock()

    @property
    def has_queue(self) -> bool:
        return bool(self._runs.ready)

    @property
    def idle(self) -> bool:
        return not self._active

    def holds(self, run: Run) -> bool:
        return run in self._active

    def attach(self, port: RunnerPort) -> None:
        if self.engine.runner:
            raise UsageError("this scheduler already has a runner; stop that one first")
        self.engine.runner = port
        self._stop_by = math.inf

    def detach(self) -> None:
        self.engine.runner = None
        self._scheduler.save_state()

    def wind_down(self) -> None:
        """Start nothing more, and give the runs under way no longer than the grace."""
        self._stop_by = self.clock.monotonic() + self._grace
        self.engine.transact(self.engine.abandon_queue)
        self.engine.report()

    def admit(self) -> list[Run]:
        """The runs to start now. Internal jobs never wait for a place."""
        with self._lock:
            runs = self.engine.transact(self._admit)
        self.engine.report()
        return runs

    def next_turn(self) -> Run | None:
        """The first waiting run that may still start, if there is a place for it."""
        with self._lock:
            run = self.engine.transact(self._next_turn)
        self.engine.report()
        return run

    def _admit(self, now: float) -> list[Run]:
        self._runs.collect(None, now)
        starting = []
        while run := self._runs.next_ready(self._runs.ready_internal, self._claims, now):
            self._activate(run)
            starting.append(run)
        return [*starting, *iter(lambda: self._next_turn(now), None)]

    def _next_turn(self, now: float) -> Run | None:
        run = self._runs.next_ready(self._runs.ready, self._claims, now) if self._places else None
        if run:
            self._activate(run)
        return run

    def has_deadline(self, run: Run) -> bool:
        return (run.job.timeout or self._timeout) < math.inf

    def pause(self) -> float:
        """How long to sleep if nothing wakes the runner."""
        wakeup = self._scheduler.next_wakeup()
        return min(STEP_CHECK if wakeup is None else wakeup, STEP_CHECK, self.until_deadline())

    def until_deadline(self) -> float:
        with self._lock:
            deadline = min([self._stop_by, *(active.deadline for active in self._active.values())])
        return max(deadline - self.clock.monotonic(), 0.0)

    def bind(self, run: Run) -> "functools.partial[object]":
        """The call that a run stands for, with its own copy of the arguments."""
        job = run.job
        try:
            function = self._functions[job.function]
        except KeyError:
            raise UsageError(
                f"there is no function {quoted(job.function)}; add it to the runner's functions, "
                "and pass them as functions= where the schedule is read to refuse such jobs early"
            ) from None
        return functools.partial(function, *thaw(job.args), **thaw(job.kwargs))

    def confirm(self, run: Run, claimed: object, error: BaseException | None) -> bool:
        """Whether a run may go on after its claim. If not, it is recorded as skipped."""

        def settle(now: float) -> bool:
            if fault := self._given_up.pop(run, None) or error:
                self._runs.skip(run, SkipReason.UNCLAIMED, fault)
            elif not claimed:
                self._runs.skip(run, SkipReason.CLAIMED_ELSEWHERE)
            elif self._runs.check(run, now):  # the claim may have outlasted a window
                self._runs.start(run, now)
                self._active[run].claiming = False
                return True
            self._release(run)
            return False

        with self._lock:
            may_start = self.engine.transact(settle)
        self.engine.report()
        return may_start

    def end(self, run: Run, result: object, error: BaseException | None) -> Outcome | None:
        """Free the run's place. Returns its outcome, unless one was reported at its timeout."""
        with self._lock:
            active = self._release(run)
            if self._given_up.pop(run, None):
                self.engine.transact(lambda now: self._runs.release(run))
            else:
                ending = "ok" if error is None else ending_of(error)
                self.engine.transact(self._runs.end, run, ending, error, True)
        if error and (runner := self.engine.runner):
            runner.wake()  # there may be a retry to wait for
        if error and isinstance(error, Exception) and not active:
            self.reporter.failed(run, error)
        return self._outcome(run, active, result, error) if active else None

    def give_up(self, *, on_all: bool = False) -> dict[Run, Outcome | None]:
        """Time out the runs that are past their timeout or the grace, or else all of them."""
        now = self.clock.monotonic()
        on_all = on_all or now >= self._stop_by
        cause = "the runner stopped" if on_all else "its timeout passed"
        with self._lock:
            overdue = {run: it for run, it in self._active.items() if on_all or it.deadline <= now}
            errors = {
                run: RunTimeout(f"still going after {now - active.started:g} s, when {cause}")
                for run, active in overdue.items()
            }
            self._given_up |= errors
            for run, active in overdue.items():
                self._release(run)
                if not active.claiming:
                    ending: Ending = "interrupted" if on_all else "timed out"
                    self.engine.transact(self._runs.end, run, ending, errors[run], False)
        # A run that is still claiming never started: `confirm` will record a skip.
        return {
            run: None if active.claiming else self._outcome(run, active, None, errors[run])
            for run, active in overdue.items()
        }

    def _activate(self, run: Run) -> None:
        now = self.clock.monotonic()
        self._active[run] = _Active(
            now, now + (run.job.timeout or self._timeout), run._queue == "claiming"
        )
        self._places -= not run.job.internal

    def _release(self, run: Run) -> _Active | None:
        active = self._active.pop(run, None)
        if active and not run.job.internal:
            self._places += 1
        return active

    def _outcome(
        self, run: Run, active: _Active, result: object, error: BaseException | None
    ) -> Outcome:
        if error:
            self.reporter.failed(run, error)
        seconds = self.clock.monotonic() - active.started
        return Outcome(run=run, seconds=seconds, result=result, error=error)
