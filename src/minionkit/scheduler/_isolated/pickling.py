"""How a function, its arguments and its run reach the child, and how the reply comes back."""

import functools
import inspect
import io
import itertools
import pickle
import signal
import sys
from contextlib import suppress
from datetime import timezone, tzinfo
from types import FunctionType
from typing import Any

from minionkit._messages import printable, quoted
from minionkit.errors import UsageError
from minionkit.scheduler._errors import IsolatedError
from minionkit.scheduler._isolated import child
from minionkit.scheduler._records import Run

Script = tuple[str, str | None, str | None]  # the source of `__main__`, its path and its package

_GUARD = """`if __name__ == "__main__":`"""
_PLAIN_DATA = "return plain data, such as text, numbers, lists and dicts"
_WINDOWS_ACCESS_VIOLATION = 0xC0000005


class _CallPickler(pickle.Pickler):
    """Notes the modules that the child will have to import."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.modules: set[str] = set()

    def reducer_override(self, thing: object) -> Any:
        if isinstance(thing, type | FunctionType):
            self.modules.add(thing.__module__)
        return NotImplemented


def pack_call(function: object, args: object, kwargs: object) -> tuple[bytes, Script | None]:
    """Prepare a call for the child. The agent's script goes with it if the call refers to that."""
    pickler = _CallPickler(stream := io.BytesIO())
    try:
        pickler.dump((function, args, kwargs))
    except Exception as error:
        raise UsageError(
            f"the function or its arguments cannot be sent to a process ({type(error).__name__}); "
            "define it at the top level of a module, not as a lambda or inside another function, "
            "and bind only what pickle can carry"
        ) from error
    scripts = filter(None, [script_for(module) for module in pickler.modules])
    return stream.getvalue(), next(scripts, None)


@functools.cache
def script_for(module: str) -> Script | None:
    """Check that the child can import a module. If that is the agent's script, return it."""
    if module not in ("__main__", child.MAIN):
        name = module.partition(".")[0]
        if any(finder.find_spec(name, None) for finder in sys.meta_path):
            return None
        raise UsageError(f"a new process cannot import {quoted(name)}; add its folder to sys.path")
    script = sys.modules[module]
    try:
        source = inspect.getsource(script)
    except (OSError, TypeError) as error:
        raise UsageError(
            "a new process cannot import a function that has no source file; put it in a module"
        ) from error
    if "__main__" not in source:
        raise UsageError(
            "a new process would have to import this script, and so run all of it again; put "
            f"what starts the agent under {_GUARD}, or move the function to a module of its own"
        )
    return source, script.__file__, script.__package__


class _RunPickler(pickle.Pickler):
    """The machine's zone was read from a file and cannot be pickled, so it goes as an offset."""

    def __init__(self, stream: io.BytesIO, run: Run) -> None:
        super().__init__(stream)
        self._slot = run.slot

    def reducer_override(self, thing: object) -> Any:
        if isinstance(thing, tzinfo):
            try:
                pickle.dumps(thing)
            except Exception:
                return timezone, (self._slot.astimezone(thing).utcoffset(),)
        return NotImplemented


def pack_run(run: Run) -> bytes:
    """What `current_run` unpickles in the child, if the job asks."""
    _RunPickler(stream := io.BytesIO(), run).dump(run.__getstate__())
    return stream.getvalue()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class("__main__" if module == child.MAIN else module, name)


class ChildTraceback(Exception):
    """The cause of an isolated function's error. Its text is the traceback in the child."""


def unpack_reply(reply: tuple[Any, ...], exit_code: int) -> Any:
    """Return the function's result, or raise its error. `reply` is empty if the child sent none."""
    match reply:
        case ("exit", frames, text) if exit_code:
            death = _describe_exit(exit_code)
            error = IsolatedError(f"{death}: {printable(text)}" if text else death, exit_code)
            vars(error).update(_child_frames=frames, _safe_text=death)
            raise error
        case _ if exit_code:
            raise IsolatedError(_describe_exit(exit_code), exit_code)
        case ("result", pickled):
            try:
                return _Unpickler(io.BytesIO(pickled)).load()
            except Exception as error:
                raise IsolatedError(f"the result cannot be unpickled; {_PLAIN_DATA}") from error
        case (kind, frames, text, name, chain):
            rebuilt, *causes = map(_unpickle_error, chain)
            failure = _failure(kind, name, rebuilt, frames)
            vars(failure)["_child_frames"] = frames
            traceback = ChildTraceback(text)
            for effect, cause in itertools.pairwise([traceback, *filter(None, causes)]):
                effect.__context__, effect.__suppress_context__ = cause, True  # `text` shows it
            raise failure from traceback
        case ():
            raise IsolatedError("the process exited while it imported the function's module")
    return None  # the function exited with status 0, which for a script is success


def _failure(kind: str, name: str, error: BaseException | None, frames: object) -> BaseException:
    if kind == "bad result":
        return IsolatedError(f"the result cannot be pickled; {_PLAIN_DATA}")
    if kind == "import error" and name == "AttributeError" and not frames:  # raised by pickle
        return UsageError(
            "a new process cannot find the function, or a class of its arguments; "
            f"define it above {_GUARD}"
        )
    if error is None:
        error = IsolatedError(printable(f"{name}, which cannot be pickled"))
        vars(error)["_safe_text"] = printable(name)
    return error


def _unpickle_error(pickled: bytes) -> BaseException | None:
    with suppress(Exception):  # many exceptions cannot be made again from their `args`
        if isinstance(error := _Unpickler(io.BytesIO(pickled)).load(), BaseException):
            return error
    return None


def _describe_exit(exit_code: int) -> str:
    if exit_code < 0:
        names = {number.value: number.name for number in signal.Signals}
        return f"the process was killed by {names.get(-exit_code, f'signal {-exit_code}')}"
    if exit_code == 128 + signal.SIGTERM:  # the child turns that signal into an exit
        return f"the process was ended by SIGTERM, or exited with status {exit_code}"
    if exit_code == _WINDOWS_ACCESS_VIOLATION:
        return "the process crashed with an access violation"
    return f"the process exited with status {hex(exit_code) if exit_code > 0xFFFF else exit_code}"
