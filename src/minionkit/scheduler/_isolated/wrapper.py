"""`isolated`, which wraps a function so that each call runs in a process of its own."""

import functools
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, ParamSpec

from minionkit import _checks
from minionkit.errors import UsageError
from minionkit.scheduler._current import current_run, refuse_during_child_import

P = ParamSpec("P")


def isolated(
    function: Callable[P, object],
    *,
    max_memory: int | None = None,
    low_priority: bool = False,
    kill_after: float = 2.0,
) -> Callable[P, Any]:
    """Wrap a function, so that each call runs in a new process and cannot harm the agent.

    A timeout, a cancel, a stop or the agent's death ends the process and all that it started.

    Args:
        function: Plain or async, and defined at the top level of a module. Its arguments, result
            and exceptions are pickled.
        max_memory: The bytes that each process may allocate, on Linux and Windows.
        low_priority: Whether to yield the CPU to the agent and other programs.
        kill_after: The seconds from asking the processes to end to killing them.

    Returns:
        A plain function with the same signature. It waits for the process and returns its result,
        or raises the function's exception, or `IsolatedError` if the process died or exited with
        a status other than 0.

    Raises:
        UsageError: A new process could not import the function.
    """
    # These import subprocess and pickle, which most agents never need.
    from minionkit.scheduler._isolated import pickling, process

    _checks.function("isolated's argument", function)
    if getattr(sys, "frozen", False) or not sys.executable:
        raise UsageError("isolated needs a Python interpreter to start, and this program has none")
    options = {
        "max_memory": None if max_memory is None else _checks.count("max_memory", max_memory),
        "low_priority": _checks.flag("low_priority", low_priority),
        "kill_after": _checks.seconds("kill_after", kill_after, allow_zero=True),
    }
    is_top_level = isinstance(function, FunctionType) and function.__qualname__.isidentifier()
    if is_top_level and _named_by(function) is None:  # a decorator: it has no name yet
        pickling.script_for(function.__module__)
    else:
        pickling.pack_call(function, (), {})

    @functools.wraps(function, updated=())
    def call(*args: P.args, **kwargs: P.kwargs) -> Any:
        refuse_during_child_import()
        # Only a name is sent. With a decorator it is that of this wrapper, or of one around it.
        named = _named_by(function)
        target = named if getattr(named, "_isolated_function", None) is function else function
        packed, script = pickling.pack_call(target, args, kwargs)
        run = current_run()
        request = {"call": packed, "script": script, "run": run and pickling.pack_run(run)}
        return pickling.unpack_reply(*process.run_process(options | request, run))

    vars(call)["_isolated_function"] = function
    return call


def _named_by(function: object) -> object:
    """What the function's module holds under the function's name."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    return getattr(module, getattr(function, "__qualname__", ""), None)
