"""Reads a function's name, and checks the call against what the application offers."""

import functools
import inspect
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from types import MethodType
from typing import Any

from minionkit._messages import printable, quoted
from minionkit.jobs._command_line import DOTTED, PATH, SCRIPT_ENDINGS, SEVERAL, call_in, is_name
from minionkit.jobs._problems import BadValue, Problem, kind, near_words, one_typo_apart, problem

Functions = Collection[str] | Mapping[str, Callable[..., Any]]


def function_name(value: object) -> str:
    """Read a function's name. Anything else is never shown, since it may hold secrets."""
    if not isinstance(value, str):
        message = f"this must be the name of one function, not {kind(value)}"
        hint = "write a name such as test.ping, with its arguments under args, and a job for each"
        raise BadValue("bad-function", message, hint)
    if is_name(value):
        return str.__str__(value)
    if not (call := call_in(value)):
        raise BadValue("bad-function", *_describe(value[:1000].strip()))
    name, args, kwargs = call
    message, hint = "this holds more than a name", f"write `function: {name}`"
    if args or kwargs:
        message = "this holds a command line or a call, but must be only the function's name"
        hint += ", and put the arguments under args and kwargs"
        raise BadValue("function-has-arguments", message, hint)
    if odd := re.search(r"[^ -~]", value):
        message = f"this holds the character U+{ord(odd[0]):04X}, which no name can contain"
    raise BadValue("bad-function", message, hint)


def _describe(text: str) -> tuple[str, str]:
    """Return the message and hint for text in which no call is plain."""
    as_command = "write `function: cmd.run` and put the command under args"
    if not text:
        return "the function's name is empty", "write a name such as test.ping"
    if text.startswith(("{{", "{%")):
        return "this is Jinja that has not been rendered", "render it, or write the name itself"
    if re.match(SEVERAL, text):
        return "this names several functions", "write one job for each function"
    head = re.match(rf"({DOTTED})[\s(]", text)
    if re.search(r"\bsalt(-\w+)?\s", text) or (head and not head[1].endswith(SCRIPT_ENDINGS)):
        message = "this holds a command line or a call, and how to split it is not plain"
        return message, "keep only the function's name, and put the rest under args and kwargs"
    if re.match(PATH, text):
        return "this is a path, not the name of a function", f"to run a program, {as_command}"
    hint = f"write only a name such as test.ping; to run a shell command, {as_command}"
    return "this is not the name of a function", hint


def check_function(
    name: str, functions: Functions | None, args: Any, kwargs: Any
) -> Problem | None:
    """Check a call, in which None stands for arguments that could not be read.

    The problem's key is `function`, `args` or `kwargs`.
    """
    if functions is None:
        return _unusual(name)
    if name in functions:
        return None if args is None or kwargs is None else check_call(name, functions, args, kwargs)
    hint = "use a function that the application offers"
    if near := _near_functions(name, tuple(functions)):
        hint = f"did you mean {' or '.join(map(quoted, near))}?"
    message = f"there is no function {quoted(name)}"
    return problem("error", "unknown-function", message, hint, key="function")


def _unusual(name: str) -> Problem | None:
    if "." not in name:
        message = f"{quoted(name)} has no dot, unlike Salt's module.function names"
        hint = "check the name; a shell command goes in the args of cmd.run"
    elif name.endswith(SCRIPT_ENDINGS):
        message, hint = f"{quoted(name)} looks like a file, not a function", "pass it to cmd.run"
    else:
        return None
    return problem("warning", "unusual-function", message, hint, key="function")


def function_meant(name: str, functions: Functions) -> str | None:
    """Return the function that `name` misspells, if there can be no doubt.

    A wrong guess runs another function, and service.stop is much like service.start. So the
    correction must be the only name that is near, and one typo away.
    """
    near = _near_functions(name, tuple(functions))
    return near[0] if len(near) == 1 and one_typo_apart(_bare(name), _bare(near[0])) else None


@functools.lru_cache(maxsize=64)  # the search is slow, and every job may have the same typo
def _near_functions(name: str, functions: tuple[object, ...]) -> list[str]:
    names, bare = [each for each in functions if isinstance(each, str)], _bare(name)
    if same := [each for each in names if _bare(each).replace("_", ".") == bare.replace("_", ".")]:
        return same
    module = bare.rpartition(".")[0]
    modules = {each: _bare(each).rpartition(".")[0] for each in names}
    related = [each for each in names if modules[each] == module]
    related = related or [each for each in names if _misspells_module(module, modules[each])]
    return near_words(bare, related, 0.8) or near_words(bare, related, 0.6)[:3]


def _bare(name: str) -> str:
    return re.sub(r"^salt\.modules\.", "", name.lower())


def _misspells_module(written: str, module: str) -> bool:
    """Whether two letters are swapped, or one is lost or doubled.

    Other small changes name other modules: mssql and mysql, lxc and lxd, dpkg and pkg.
    """
    if not one_typo_apart(written, module) or written[:1] != module[:1]:
        return False
    return set(written) == set(module) or 3 <= len(written) < len(module)


def check_call(
    name: str, functions: Functions, args: Sequence[object], kwargs: Mapping[str, object]
) -> Problem | None:
    """Check arguments against the signature of the function `name`, if that is known."""
    signature = _signature(name, functions)
    if signature is None or not (fault := _misfit(signature.bind, args, kwargs)):
        return None
    # A missing argument is reported at whichever of the two keys the job has.
    key = "kwargs" if kwargs and not args else "args"
    hint = f"it is called as {name}{_outline(signature)}"
    if too_many := _misfit(signature.bind_partial, args, {}):
        fault = too_many
    elif bad_keyword := _misfit(signature.bind_partial, args, kwargs):
        key, fault = "kwargs", bad_keyword
        if meant := keywords_meant(name, functions, args, kwargs):
            hint = f"did you mean {', '.join(map(quoted, meant.values()))}? {hint}"
    message = f"the arguments do not fit {name}: {fault}"
    return problem("error", "bad-arguments", message, hint, key=key)


def _misfit(bind: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, Any]) -> str:
    """Return why the arguments cannot be bound, or empty text if they can."""
    try:
        bind(*args, **kwargs)
    except TypeError as error:
        return printable(str(error)[:200])
    return ""


def keywords_meant(
    name: str, functions: Functions, args: Sequence[object], kwargs: Mapping[str, object]
) -> dict[str, str]:
    """Map each unknown keyword to the one parameter that is near it and still needs a value."""
    known = (_signature(name, functions) or inspect.Signature()).parameters
    free = [
        each.name
        for at, each in enumerate(known.values())
        if each.kind is each.KEYWORD_ONLY
        or (each.kind is each.POSITIONAL_OR_KEYWORD and at >= len(args))
        if each.name not in kwargs
    ]
    unknown = [each for each in kwargs if each not in known]
    near = {each: near_words(each, free, 0.75) for each in unknown[:10]}
    renames = {each: found[0] for each, found in near.items() if len(found) == 1}
    return renames if len(set(renames.values())) == len(renames) else {}


def _signature(name: str, functions: Functions) -> inspect.Signature | None:
    function = functions[name] if isinstance(functions, Mapping) else None
    if isinstance(function, MethodType):  # so that the cache keeps no object alive
        function = MethodType(function.__func__, object)
    try:
        hash(function)
    except TypeError:
        return _inspect.__wrapped__(function)
    return _inspect(function)


@functools.lru_cache(maxsize=1024)  # it takes longer than the rest of a job's validation
def _inspect(function: Any) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):  # not a callable, or a built-in that does not say
        return None


def _outline(signature: inspect.Signature) -> str:
    """Show a signature without its types, and without its defaults, which may be secret."""
    parameters = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else 0)
        for each in signature.parameters.values()
    ]
    return str(inspect.Signature(parameters)).replace("=0", "=...")
