"""Which run the calling code serves."""

import functools
import sys
from contextvars import ContextVar
from types import ModuleType

from minionkit.errors import UsageError
from minionkit.scheduler._isolated.child import MODULE as _CHILD_MODULE
from minionkit.scheduler._records import Run, StopReason

current: ContextVar[Run | None] = ContextVar("minionkit.run", default=None)


def current_run() -> Run | None:
    """The run that the calling job or hook serves, or None anywhere else.

    It is a context variable, so tasks and `asyncio.to_thread` inherit it. It also works in an
    `isolated` function.
    """
    if run := current.get():
        return run
    child = sys.modules.get(_CHILD_MODULE)
    return _run_of_child(child) if child and child.request["run"] else None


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
    for name, value in pickle.loads(child.request["run"]).items():
        setattr(run, name, value)
    return run
