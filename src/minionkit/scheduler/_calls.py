"""Calls users' jobs and hooks, so that nothing they raise, and no fork, reaches the library."""

import functools
import opcode
import os
import signal
import threading
import traceback
from collections.abc import Callable, Coroutine
from typing import Any

from minionkit.errors import UsageError
from minionkit.scheduler._current import current
from minionkit.scheduler._log import Reporter
from minionkit.scheduler._records import Run

Answer = tuple[object, BaseException | None]  # a call's result, or its error

_forked_by: Run | None = None  # in a child process, the run whose job or hook made it


def attempt(call: Callable[..., object], *args: object) -> Answer:
    """Call users' code, in a context whose current run is set."""
    try:
        result = call(*args)
    except BaseException as error:  # even sys.exit() ends only this call
        exit_if_forked(error)
        return None, error
    exit_if_forked(None)
    return result, None


def refuse_coroutine(call: Callable[..., object], *args: object) -> object:
    """Call a function that must not be async: if nobody awaits it, it seems to have succeeded."""
    if isinstance(result := call(*args), Coroutine):
        result.close()
        raise UsageError("an async function needs an AsyncRunner that is running")
    return result


def notify(reporter: Reporter, hook: Callable[[Any], object], event: object, run: Run) -> None:
    """Call a plain hook on behalf of `run`, and log its failure."""
    token = current.set(run)
    try:
        check_hook(reporter, attempt(refuse_coroutine, hook, event)[1])
    finally:
        current.reset(token)


def check_hook(reporter: Reporter, error: BaseException | None) -> None:
    if error is not None:
        if is_from_signal(error):
            raise error
        reporter.hook_failed(error)


def is_from_signal(error: BaseException) -> bool:
    """Whether Ctrl-C or a signal handler raised `error`, while users' code happened to be running.

    Such an error is meant for the application. One that a job raises itself is only a failure.
    """
    is_exit = isinstance(error, KeyboardInterrupt | SystemExit)
    if not is_exit or threading.current_thread() is not threading.main_thread():
        return False
    handlers = {_code_of(signal.getsignal(number)) for number in signal.valid_signals()}
    if any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__)):
        return True
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    # Python's own handler of Ctrl-C has no frame, so its error comes from no `raise` statement.
    is_raise = last and last.tb_frame.f_code.co_code[last.tb_lasti] == opcode.opmap["RAISE_VARARGS"]
    return isinstance(error, KeyboardInterrupt) and not is_raise


def _code_of(handler: object) -> object:
    function = handler.func if isinstance(handler, functools.partial) else handler
    return getattr(function, "__code__", None)


def exit_if_forked(error: BaseException | None) -> None:
    """End a child that has returned from the job or hook that forked it, or it would run others."""
    if _forked_by is not None and _forked_by is current.get():
        code = error.code if isinstance(error, SystemExit) else error
        os._exit(code if isinstance(code, int) else int(code is not None))


def _note_fork() -> None:
    global _forked_by
    _forked_by = current.get()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
