"""Checks on a function's name, and on a call against the application's functions."""

import functools
import inspect  # attrs has loaded it already
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from minionkit._messages import printable, quoted
from minionkit.jobs._bad_value import BadValue
from minionkit.jobs._problems import Doubt, Finding, kind, nearest

Functions = Collection[str] | Mapping[str, Callable[..., Any]]

NAME = r"[A-Za-z_][A-Za-z0-9_]*(?:\.[A-Za-z_][A-Za-z0-9_]*)*"
MAX_NAME = 255
SCRIPT_ENDINGS = (".sh", ".py", ".ps1", ".bat", ".exe")


def is_name(text: str) -> bool:
    """Whether `text` has the shape of a function's name."""
    return len(text) <= MAX_NAME and re.fullmatch(NAME, text) is not None


def function_name(value: object) -> str:
    """Read a function's name. Anything else is never shown, since it may hold arguments."""
    if isinstance(value, str):
        return _checked_name(value)
    several = isinstance(value, list | tuple) and len(value) > 1
    raise BadValue(
        "bad-function",
        f"this must be the name of one function, not {kind(value)}",
        "write one job for each function, with its arguments under args"
        if several
        else "write a name such as test.ping",
        fix=value[0] if isinstance(value, list | tuple) and len(value) == 1 else None,
    )


@functools.lru_cache(maxsize=1024)  # which also lets jobs share one string
def _checked_name(text: str) -> str:
    text = str.__str__(text)
    if not is_name(text):
        from minionkit.jobs._suggest.function import diagnose

        raise diagnose(text)
    if "." not in text:
        message = f"{quoted(text)} has no dot, unlike Salt's module.function names"
        hint = "check the name; a shell command goes in the args of cmd.run"
        raise Doubt("unusual-function", message, hint, value=text)
    if text.endswith(SCRIPT_ENDINGS):
        message = f"{quoted(text)} looks like a file, not a function"
        raise Doubt("unusual-function", message, "put it in the args of cmd.run", value=text)
    return text


def unknown_function(key: str, name: str, functions: Functions) -> Finding:
    """Say that the application lacks `name`, and what was probably meant."""
    near, slip = _nearest_function(name, tuple(each for each in functions if isinstance(each, str)))
    hint = f"did you mean {quoted(near)}?" if near else "use a function that the application offers"
    patch = {key: near} if slip else None
    return Finding("unknown-function", key, f"there is no function {quoted(name)}", hint, patch)


@functools.lru_cache(maxsize=64)
def _nearest_function(name: str, names: tuple[str, ...]) -> tuple[str | None, bool]:
    """Return the nearest name, and whether it is a mere slip away. Others may do other things."""
    for each in names:  # `salt.modules.test.ping` for test.ping
        if name.endswith(f".{each}"):
            return each, True
    near = nearest(name, names)
    return near, bool(near and nearest(name, [near], 0.8))


class Misfit(NamedTuple):
    """Why a call cannot work: the field at fault, and the keywords that are merely misspelt."""

    field: str
    message: str
    hint: str
    renames: Mapping[str, str]


def check_call(
    name: str, functions: Functions, args: Sequence[object], kwargs: Mapping[str, object]
) -> Misfit | None:
    """Check arguments against the signature of the function `name`, if that is known."""
    function = functions[name] if isinstance(functions, Mapping) else None
    if not callable(function):
        return None
    # Only the count and the names matter, so jobs that differ in values share one verdict.
    try:
        return _shared_misfit(name, function, len(args), tuple(kwargs))
    except TypeError:  # an unhashable callable
        return _misfit(name, function, len(args), tuple(kwargs))


def _misfit(
    name: str, function: Callable[..., Any], count: int, keywords: tuple[str, ...]
) -> Misfit | None:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # some built-ins have no signature, and then anything may fit
        return None
    args, kwargs = range(count), dict.fromkeys(keywords)
    for field, bind, given in (
        ("args", signature.bind_partial, {}),
        ("kwargs", signature.bind_partial, kwargs),
        ("args", signature.bind, kwargs),
    ):
        try:
            bind(*args, **given)
        except TypeError as error:
            renames = _renames(signature, keywords) if field == "kwargs" else {}
            hint = f"it is called as {name}{_outline(signature)}"
            if renames:
                hint = f"did you mean {', '.join(map(quoted, renames.values()))}? {hint}"
            message = f"the arguments do not fit {name}: {printable(str(error)[:200])}"
            return Misfit(field, message, hint, renames)
    return None


def _renames(signature: inspect.Signature, keywords: tuple[str, ...]) -> dict[str, str]:
    free = [each for each in signature.parameters if each not in keywords]
    strays = [each for each in keywords if each not in signature.parameters]
    renames = {each: near for each in strays[:10] if (near := nearest(each, free, 0.75))}
    return renames if len(set(renames.values())) == len(renames) else {}


def _outline(signature: inspect.Signature) -> str:
    """Show a signature without its types, and without its defaults, which may be secret."""
    parameters = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else 0)
        for each in signature.parameters.values()
    ]
    return str(inspect.Signature(parameters)).replace("=0", "=...")


_shared_misfit = functools.lru_cache(maxsize=1024)(_misfit)
