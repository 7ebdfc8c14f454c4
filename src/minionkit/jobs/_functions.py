"""Checks on a function's name, and on a call against the application's functions."""

import functools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from minionkit._checks import printable, quoted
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
        "write one job for each function" if several else "write a name such as test.ping",
        fix=value[0] if isinstance(value, list | tuple) and len(value) == 1 else None,
    )


@functools.lru_cache(maxsize=1024)  # which also lets jobs share one string
def _checked_name(text: str) -> str:
    text = str.__str__(text)
    if not is_name(text):
        from minionkit.jobs._mangled import diagnose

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
    names = [each for each in functions if isinstance(each, str)]
    near = nearest(name, names)
    hint = f"did you mean {quoted(near)}?" if near else "use a function that the application offers"
    # A name that is merely similar may do something else, so only a slip is corrected.
    patch = {key: near} if near and nearest(name, [near], 0.8) else None
    return Finding("unknown-function", key, f"there is no function {quoted(name)}", hint, patch)


def check_call(
    name: str, function: object, args: Sequence[object], kwargs: Mapping[str, object]
) -> tuple[str, BadValue] | None:
    """Return the field at fault and the fault, if the arguments do not fit `function`."""
    if not callable(function):
        return None
    # Only the count and the names matter, so jobs that differ in values share one verdict.
    try:
        return _shared_misfit(name, function, len(args), tuple(kwargs))
    except TypeError:  # an unhashable callable
        return _misfit(name, function, len(args), tuple(kwargs))


def _misfit(
    name: str, function: Callable[..., Any], count: int, keywords: tuple[str, ...]
) -> tuple[str, BadValue] | None:
    import inspect

    try:
        # A wrapper may supply arguments itself, so what it wraps says nothing certain.
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):  # some built-ins have no signature, and then anything may fit
        return None
    parameters = signature.parameters.values()
    # Defaults may be secrets too, so they are left out.
    bare = [
        each.replace(
            annotation=each.empty, default=each.empty if each.default is each.empty else ...
        )
        for each in parameters
    ]
    hint = f"it is called as {name}{inspect.Signature(bare)}".replace("=Ellipsis", "=...")
    field = "args"
    try:
        signature.bind_partial(*range(count))
        field = "kwargs"
        signature.bind_partial(*range(count), **dict.fromkeys(keywords))
        field = "args"
        signature.bind(*range(count), **dict.fromkeys(keywords))
    except TypeError as error:
        message = f"the arguments do not fit {name}: {printable(str(error)[:200])}"
        named = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        free = [each for each in named if each not in keywords]
        strays = [each for each in keywords if each not in named] if field == "kwargs" else []
        renames = {each: near for each in strays[:10] if (near := nearest(each, free, 0.75))}
        if renames:
            hint = f"did you mean {', '.join(map(quoted, renames.values()))}? {hint}"
        return field, BadValue("bad-arguments", message, hint, fix=renames or None)
    return None


_shared_misfit = functools.lru_cache(maxsize=1024)(_misfit)
