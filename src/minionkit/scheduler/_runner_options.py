"""The arguments that both runners take."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from minionkit import _checks
from minionkit._messages import quoted
from minionkit.errors import UsageError
from minionkit.scheduler._engine import Engine
from minionkit.scheduler._records import Outcome, Run
from minionkit.scheduler._scheduler import Scheduler

Functions = Mapping[str, Callable[..., object]]


class Options(NamedTuple):
    """A runner's arguments, checked."""

    engine: Engine
    functions: Functions
    on_start: Callable[[Run], object] | None
    on_outcome: Callable[[Outcome], object] | None
    claim: Callable[[Run], object] | None
    max_running: int
    timeout: float
    grace: float


def check_options(
    scheduler: Scheduler,
    functions: Functions,
    *,
    max_running: int,
    timeout: float | None,
    grace: float,
    **hooks: Callable[[Any], object] | None,
) -> Options:
    if not isinstance(scheduler, Scheduler):
        raise UsageError(f"a runner needs a Scheduler, not {quoted(scheduler)}")
    if not isinstance(functions, Mapping):
        raise UsageError("functions must map names to callables: {'test.ping': ping}")
    for option, hook in hooks.items():
        _checks.function(option, hook, optional=True)
    if hooks["claim"] is not None and not scheduler._engine.jobs.aligned:
        raise UsageError("replicas must agree on their runs: use Scheduler(aligned=True)")
    return Options(
        scheduler._engine,
        functions,
        max_running=_checks.count("max_running", max_running),
        timeout=math.inf if timeout is None else _checks.seconds("timeout", timeout),
        grace=_checks.seconds("grace", grace, allow_zero=True),
        **hooks,
    )
