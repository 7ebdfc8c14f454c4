"""What both runners are given, and what can be told from that alone."""

import functools
import inspect
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, runtime_checkable

import attrs

from minionkit import _checks
from minionkit._messages import quoted
from minionkit._threads import attempt, is_from_signal
from minionkit.errors import UsageError
from minionkit.jobs import Schedule
from minionkit.jobs._internal import thaw
from minionkit.scheduler._core import Core
from minionkit.scheduler._current import IS_GENERATOR, NEEDS_LOOP
from minionkit.scheduler._limit import SharedLimit
from minionkit.scheduler._records import Outcome, Run, SkipReason
from minionkit.scheduler._scheduler import Scheduler

Functions = Mapping[str, Callable[..., object]]

# These are only warnings to a store, which serves what it has. To an agent they mean lost jobs.
_LOSSES = {"file-deleted", "jobs-dropped", "sources-dropped", "pauses-dropped"}
_IDLE_JOBS = {"misplaced-job", "never-runs"}
_NAME_THE_ZONE = (
    "replicas on machines in different zones would each run a daily job: "
    "use Scheduler(timezone='UTC', aligned=True)"
)


@runtime_checkable
class Claim(Protocol):
    """A `claim` that also holds a place among replicas during the run, as `EtcdClaims` does."""

    def hold(self, run: Run, *, within: float) -> AbstractAsyncContextManager[SkipReason | None]:
        """Entered for each attempt, and left once its function has returned.

        Args:
            run: The run that wants to start.
            within: The seconds for which it may still start, and so is worth trying for.

        Returns:
            A block that gives None if the run may start, and otherwise why not.
        """


@attrs.frozen
class Options:
    """A runner's arguments, checked."""

    scheduler: Scheduler
    functions: Functions
    on_start: Callable[[Run], object] | None
    on_outcome: Callable[[Outcome], object] | None
    max_running: int
    timeout: float | None
    grace: float
    claim: Claim | Callable[[Run], object] | None
    schedule: Callable[[], Schedule] | None
    limit: SharedLimit | None
    is_async: bool

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.scheduler, Scheduler):
            raise UsageError(f"a runner needs a Scheduler, not {quoted(self.scheduler)}")
        if not isinstance(self.functions, Mapping):
            raise UsageError("functions must map names to callables: {'test.ping': ping}")
        for option in ("on_start", "on_outcome", "schedule"):
            _checks.function(option, getattr(self, option), optional=True)
        if inspect.iscoroutinefunction(self.schedule):
            raise UsageError("schedule must be a plain function; it is called in a thread")
        _checks.count("max_running", self.max_running)
        _checks.seconds("grace", self.grace, allow_zero=True)
        if self.timeout is not None:
            _checks.seconds("timeout", self.timeout)
        if not isinstance(self.limit, SharedLimit | None):
            raise UsageError(f"limit must be a SharedLimit, not {quoted(self.limit)}")
        if self.claim is not None:
            self._check_claim()

    @property
    def core(self) -> Core:
        return self.scheduler._core

    def _check_claim(self) -> None:
        if not isinstance(self.claim, Claim):
            _checks.function("claim", self.claim)
        if not self.core.jobs.aligned:
            raise UsageError("replicas must agree on their runs: use Scheduler(aligned=True)")
        if self.core.follows_zone and isinstance(self.claim, Claim):
            raise UsageError(_NAME_THE_ZONE)
        if self.core.follows_zone:  # a plain function may be a veto, with no replicas
            self.core.reporter.warning(_NAME_THE_ZONE)

    def bind(self, run: Run) -> "functools.partial[Any]":
        """The call that a run stands for, with its own copy of the arguments."""
        job = run.job
        try:
            function = self.functions[job.function]
        except KeyError:
            raise UsageError(_missing(job.function)) from None
        call = functools.partial(function, *map(thaw, job.args), **thaw(job.kwargs))
        run._module = getattr(call.func, "__module__", None)
        return call

    def fault_in(self, name: str) -> str | None:
        """Why the function `name` could never run, if that shows without calling it."""
        function, error = attempt(lambda: self.functions[name])  # the mapping may be users' code
        if error is not None and is_from_signal(error):
            raise error
        if not callable(function):
            return _missing(name)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            return IS_GENERATOR
        return NEEDS_LOOP if inspect.iscoroutinefunction(function) and not self.is_async else None

    def function_problems(self, schedule: Schedule) -> list[str]:
        jobs, stand_in = schedule.jobs.values(), schedule.settings.skip_function
        faults = {name: self.fault_in(name) for name in {job.function for job in jobs}}
        found = [
            f"job {quoted(job.name)} cannot run: {fault}"
            for job in jobs
            if (fault := faults[job.function])
        ]
        if stand_in and (fault := self.fault_in(stand_in)):
            found.append(f"skip_function cannot run: {fault}")
        return found

    def problems(self) -> list[str]:
        """What is wrong with the schedule, its functions and the journal."""
        schedule, codes = self.scheduler.schedule, _LOSSES | _IDLE_JOBS
        found = [p for p in schedule.problems if p.severity == "error" or p.code in codes]
        state = filter(None, [self.scheduler.state_problem])
        return [*map(str, found), *self.function_problems(schedule), *state]


def _missing(name: str) -> str:
    return (
        f"there is no function {quoted(name)}; add it to the runner's functions, "
        "and pass them as functions= where the schedule is read to refuse such jobs early"
    )
