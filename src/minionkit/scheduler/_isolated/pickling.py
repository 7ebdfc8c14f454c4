"""How a function, its arguments and its run reach the child, and how the reply comes back."""

import ast
import functools
import inspect
import io
import marshal
import pickle
import signal
import sys
from contextlib import suppress
from datetime import timezone, tzinfo
from types import CodeType, FunctionType
from typing import Any

from minionkit._messages import printable, quoted
from minionkit.errors import UsageError
from minionkit.scheduler._errors import IsolatedError
from minionkit.scheduler._isolated import child
from minionkit.scheduler._records import Run

Script = tuple[CodeType, str | None]  # the code of `__main__`, and its package

_SCRIPT_NAMES = {"__main__", child.MAIN}
_GUARD = "__name__ == '__main__'"
_WINDOWS_ACCESS_VIOLATION = 0xC0000005


class _Pickler(pickle.Pickler):
    """Notes the module and name of each function and class that the child will have to find."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self.names: set[tuple[str, str]] = set()

    def reducer_override(self, thing: object) -> Any:
        if isinstance(thing, type | FunctionType):
            self.names.add((thing.__module__, thing.__qualname__))
        return NotImplemented


def named_by(function: object) -> object:
    """What the function's module holds under the function's name."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    return getattr(module, getattr(function, "__qualname__", ""), None)


def pack_call(function: object, args: object, kwargs: object) -> tuple[object, Script | None]:
    """Prepare a call for the child. The agent's script goes with it if the call refers to that."""
    module, name = getattr(function, "__module__", ""), getattr(function, "__qualname__", "")
    if named_by(function) is function and child.is_plain(args) and child.is_plain(kwargs):
        return (module, name, args, kwargs), script_for({(module, name)})
    pickler = _Pickler(stream := io.BytesIO())
    try:
        pickler.dump((function, args, kwargs))
    except Exception as error:
        raise UsageError(
            f"the function or its arguments cannot be sent to a process ({type(error).__name__}); "
            "define it at the top level of a module, not as a lambda or inside another function, "
            "and bind only what pickle can carry"
        ) from error
    return stream.getvalue(), script_for(pickler.names)


def script_for(names: set[tuple[str, str]]) -> Script | None:
    """Check that the child can import `names`, and return the script if any is in it."""
    script = None
    for module, name in names:
        if module not in _SCRIPT_NAMES:
            _check_importable(module.partition(".")[0])
            continue
        script, guarded = _read_script(module)
        if name.partition(".")[0] in guarded:
            raise UsageError(
                f"a new process cannot import {quoted(name)}; define it above "
                """`if __name__ == "__main__":`"""
            )
    return script


@functools.cache
def _check_importable(name: str) -> None:
    if not any(finder.find_spec(name, None) for finder in sys.meta_path):
        raise UsageError(f"a new process cannot import {quoted(name)}; add its folder to sys.path")


@functools.cache
def _read_script(module: str) -> tuple[Script, set[str]]:
    """The agent's script, and the names that importing it would leave undefined."""
    if running := sys.modules.get(child.MODULE):  # an isolated job that isolates in its turn
        return running.request["script"], set()
    main = sys.modules[module]
    try:
        tree = ast.parse(inspect.getsource(main))
    except (OSError, TypeError) as error:
        raise UsageError(
            "a new process cannot import a function that has no source file; put it in a module"
        ) from error
    code = compile(tree, main.__file__ or "", "exec", dont_inherit=True)
    if "__name__" not in code.co_names or "__main__" not in code.co_consts:
        raise UsageError(
            "a new process would have to import this script, and so run all of it again; put "
            """what starts the agent under `if __name__ == "__main__":`, or move the function """
            "to a module of its own"
        )
    guards = (node for node in tree.body if isinstance(node, ast.If))
    guarded = [node for guard in guards if ast.unparse(guard.test) == _GUARD for node in guard.body]
    return (code, main.__package__), _defined_by(guarded) - _defined_by(tree.body)


def _defined_by(statements: list[ast.stmt]) -> set[str]:
    kinds = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef
    return {node.name for node in statements if isinstance(node, kinds)}


class _RunPickler(pickle.Pickler):
    """The machine's zone was read from a file and cannot be pickled, so it goes as an offset."""

    def __init__(self, stream: io.BytesIO, run: Run) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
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
    _RunPickler(stream := io.BytesIO(), run).dump(run._identity())
    return stream.getvalue()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class("__main__" if module == child.MAIN else module, name)


class ChildTraceback(Exception):
    """The cause of an isolated function's error. Its text is the traceback in the child."""


def unpack_reply(reply: bytes, exit_code: int) -> Any:
    """Return the function's result, or raise its error."""
    if exit_code or not reply:
        raise IsolatedError(f"the process {_describe_exit(exit_code)}", exit_code)
    if reply.startswith(child.MARSHALLED):
        return marshal.loads(reply[len(child.MARSHALLED) :])
    advice = "return plain data, such as text, numbers, lists and dicts"
    try:
        kind, *details = _Unpickler(io.BytesIO(reply)).load()
    except Exception as error:
        raise IsolatedError(f"the result cannot be unpickled; {advice}") from error
    if kind == "result":
        return details[0]
    pickled, name, place, text = details
    if kind == "bad result":
        raise IsolatedError(f"the result cannot be pickled; {advice}") from ChildTraceback(text)
    raise _rebuild_error(pickled, name, place) from ChildTraceback(text)


def _rebuild_error(pickled: bytes, name: str, place: str) -> BaseException:
    with suppress(Exception):  # many exceptions cannot be made again from their `args`
        if isinstance(error := _Unpickler(io.BytesIO(pickled)).load(), BaseException):
            vars(error)["_raised_at"] = place
            return error
    return IsolatedError(printable(f"{name} at {place}, which cannot be pickled"))


def _describe_exit(exit_code: int) -> str:
    if exit_code < 0:
        names = {number.value: number.name for number in signal.Signals}
        return f"was killed by {names.get(-exit_code, f'signal {-exit_code}')}"
    if exit_code == 128 + signal.SIGTERM:  # the child turns that signal into an exit
        return f"was ended by SIGTERM, or exited with status {exit_code}"
    if exit_code == _WINDOWS_ACCESS_VIOLATION:
        return "crashed with an access violation"
    return f"exited with status {hex(exit_code) if exit_code > 0xFFFF else exit_code}"
