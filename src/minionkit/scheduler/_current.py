"""Which run the calling code serves, and calling a hook on its behalf."""

import functools
import sys
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from types import AsyncGeneratorType, GeneratorType, ModuleType
from typing import Any

from minionkit._threads import attempt, is_from_signal
from minionkit.errors import UsageError
from minionkit.scheduler._errors import clear_frames
from minionkit.scheduler._isolated.child import MODULE as _CHILD_MODULE
from minionkit.scheduler._log import Reporter
from minionkit.scheduler._records import Run, StopReason

current: ContextVar[Run | None] = ContextVar("minionkit.run", default=None)

NEEDS_LOOP = "an async function needs an AsyncRunner that is running"
IS_GENERATOR = "a generator's body does not run when it is called; return a list, and do not yield"


def current_run() -> Run | None:
    """The run that the calling job or hook serves, or None anywhere else.

    It is a context variable, so tasks and `asyncio.to_thread` inherit it. It also works in an
    `isolated` function.
    """
    if run := current.get():
        return run
    child = sys.modules.get(_CHILD_MODULE)
    return _run_of_child(child) if child and child.request["run"] else None


def call_fully(call: Callable[..., object], *args: object, may_await: bool = False) -> object:
    """Call users' code, and refuse a result which shows that the function's body has not run."""
    result = call(*args)
    if isinstance(result, Coroutine) and not may_await:
        result.close()
        raise UsageError(NEEDS_LOOP)
    return refuse_generator(result)


def refuse_generator(result: object) -> object:
    if isinstance(result, (GeneratorType, AsyncGeneratorType)) and result.__name__ != "<genexpr>":
        raise UsageError(IS_GENERATOR)
    return result


def notify(reporter: Reporter, hook: Callable[[Any], object], event: object, run: Run) -> None:
    """Call a plain hook on behalf of `run`."""
    token = current.set(run)
    try:
        check_hook(reporter, attempt(call_fully, hook, event)[1])
    finally:
        current.reset(token)


def check_hook(reporter: Reporter, error: BaseException | None) -> None:
    """Log what a hook raised, if anything."""
    if error is not None:
        if is_from_signal(error):
            raise error
        reporter.hook_failed(error)
        clear_frames(error)


def refuse_during_child_import() -> None:
    """Keep a module that starts the agent on import from starting another in an isolated run."""
    child = sys.modules.get(_CHILD_MODULE)
    if child and child.is_importing:
        raise UsageError(
            "importing an isolated function's module would start the agent again; put what "
            """starts it under `if __name__ == "__main__":`"""
        )


class _RunInChild(Run):
    @property
    def stop_reason(self) -> StopReason | None:
        reason: StopReason | None = sys.modules[_CHILD_MODULE].stop_reason
        return reason


@functools.cache
def _run_of_child(child: ModuleType) -> Run:
    import pickle

    run = _RunInChild.__new__(_RunInChild)
    vars(run).update(pickle.loads(child.request["run"]))
    return run
