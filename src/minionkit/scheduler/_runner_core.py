"""What the two runners share: whose turn it is, who is overdue, and how a run ends."""

import functools
import math
import threading
from collections import deque
from collections.abc import Callable, Mapping

import attrs

from minionkit import _checks
from minionkit._messages import quoted
from minionkit.errors import UsageError
from minionkit.jobs._internal import thaw
from minionkit.scheduler._records import Outcome, Run, RunTimeout, SkipReason
from minionkit.scheduler._scheduler import STEP_CHECK, RunnerPort, Scheduler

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
        if claims and not scheduler._aligned:
            raise UsageError("replicas must agree on their runs: use Scheduler(aligned=True)")
        self.clock = scheduler._clock
        self.reporter = scheduler._reporter
        self._scheduler = scheduler
        self._functions = functions
        self._claims = claims
        self._places = _checks.count("max_running", max_running)
        self._timeout = math.inf if timeout is None else _checks.seconds("timeout", timeout)
        self._grace = _checks.seconds("grace", grace, allow_zero=True)
        self._stop_by = math.inf
        self._waiting: deque[Run] = deque()
        self._active: dict[Run, _Active] = {}
        self._given_up: dict[Run, RunTimeout] = {}
        self._lock = threading.Lock()

    @property
    def has_queue(self) -> bool:
        return bool(self._waiting)

    @property
    def idle(self) -> bool:
        return not self._active

    def holds(self, run: Run) -> bool:
        return run in self._active

    def attach(self, port: RunnerPort) -> None:
        if self._scheduler._runner:
            raise UsageError("this scheduler already has a runner; stop that one first")
        self._scheduler._runner = port
        self._stop_by = math.inf

    def detach(self) -> None:
        self._scheduler._runner = None
        self._scheduler.save_state()

    def wind_down(self) -> None:
        """Start nothing more, and give the runs under way no longer than the grace."""
        self._stop_by = self.clock.monotonic() + self._grace
        with self._lock:
            waiting, self._waiting = self._waiting, deque()
        for run in waiting:
            self._scheduler._withdraw(run, SkipReason.SHUTDOWN)

    def admit(self) -> list[Run]:
        """The runs to start now. Internal jobs never wait for a place."""
        starting = []
        for run in self._scheduler.due():
            if run.job.internal:
                with self._lock:
                    self._activate(run)
                starting.append(self._hand_out(run))
            else:
                self._waiting.append(run)
        return [*starting, *iter(self.next_turn, None)]

    def next_turn(self) -> Run | None:
        """The first waiting run that may still start, if there is a place for it."""
        while True:
            with self._lock:
                if not (self._waiting and self._places):
                    return None
                self._activate(run := self._waiting.popleft())
            reason = self._scheduler._objection(run)
            if reason is None:
                return self._hand_out(run)
            with self._lock:
                self._release(run)
                self._given_up.pop(run, None)
            self._scheduler._withdraw(run, reason)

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
        # The claim may have taken long enough for a window to close.
        reason = self._scheduler._objection(run) if claimed else SkipReason.CLAIMED_ELSEWHERE
        with self._lock:
            if run._history:
                run._history.claiming -= 1
            if error := self._given_up.pop(run, None) or error:
                reason = SkipReason.UNCLAIMED
            if reason is None:
                self._active[run].claiming = False
                self._note_start(run)
                return True
            self._release(run)
        self._scheduler._withdraw(run, reason, error)
        return False

    def end(self, run: Run, result: object, error: BaseException | None) -> Outcome | None:
        """Free the run's place. Returns its outcome, unless one was reported at its timeout."""
        with self._lock:
            active, timeout = self._release(run), self._given_up.pop(run, None)
        self._scheduler.finish(run, error=timeout or error)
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
                if run._history and not active.claiming:
                    run._history.last_error = errors[run]
        # A run that is still claiming never started: `confirm` will record a skip.
        return {
            run: None if active.claiming else self._outcome(run, active, None, errors[run])
            for run, active in overdue.items()
        }

    def _activate(self, run: Run) -> None:
        now = self.clock.monotonic()
        self._active[run] = _Active(now, now + (run.job.timeout or self._timeout), self._claims)
        self._places -= not run.job.internal

    def _release(self, run: Run) -> _Active | None:
        active = self._active.pop(run, None)
        if active and not run.job.internal:
            self._places += 1
        return active

    def _hand_out(self, run: Run) -> Run:
        """The run starts now, unless it must be claimed first."""
        if not self._claims:
            self._note_start(run)
        elif history := run._history:
            with self._lock:
                history.claiming += 1
        return run

    def _note_start(self, run: Run) -> None:
        if history := run._history:
            history.last_start = self.clock.time()

    def _outcome(
        self, run: Run, active: _Active, result: object, error: BaseException | None
    ) -> Outcome:
        if error:
            self.reporter.failed(run, error)
        seconds = self.clock.monotonic() - active.started
        return Outcome(run=run, seconds=seconds, result=result, error=error)
