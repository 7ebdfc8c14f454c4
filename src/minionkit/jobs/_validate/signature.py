"""Checks that the application has a function, and that the arguments fit its signature."""

import functools
import inspect  # attrs has loaded it already
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from minionkit._messages import printable, quoted
from minionkit.jobs._problems import Problem, nearest, new_problem

Functions = Collection[str] | Mapping[str, Callable[..., Any]]


def unknown_function(key: str, name: str, functions: Functions) -> Problem:
    """Say that the application lacks `name`, and what was probably meant."""
    near, is_typo = _nearest_function(
        name, tuple(each for each in functions if isinstance(each, str))
    )
    hint = f"did you mean {quoted(near)}?" if near else "use a function that the application offers"
    patch = {key: near} if is_typo else None
    return new_problem("unknown-function", key, f"there is no function {quoted(name)}", hint, patch)


@functools.lru_cache(maxsize=64)
def _nearest_function(name: str, names: tuple[str, ...]) -> tuple[str | None, bool]:
    """Return the nearest name, and whether it is so close that the difference is a typo."""
    for each in names:  # `salt.modules.test.ping` for test.ping
        if name.endswith(f".{each}"):
            return each, True
    near = nearest(name, names)
    return near, bool(near and nearest(name, [near], 0.8))


def check_call(
    name: str, functions: Functions, args: Sequence[object], kwargs: Mapping[str, object]
) -> Problem | None:
    """Check arguments against the signature of the function `name`, if that is known.

    The problem's key is `args` or `kwargs`, and its patch maps misspelt keywords to the right ones.
    """
    function = functions[name] if isinstance(functions, Mapping) else None
    if not callable(function):
        return None
    # Only the count and the names matter, so jobs that differ in values share a cache entry.
    try:
        return _mismatch(name, function, len(args), tuple(kwargs))
    except TypeError:  # an unhashable callable
        return _mismatch.__wrapped__(name, function, len(args), tuple(kwargs))


@functools.lru_cache(maxsize=1024)
def _mismatch(
    name: str, function: Callable[..., Any], count: int, keywords: tuple[str, ...]
) -> Problem | None:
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
            return new_problem("bad-arguments", field, message, hint, renames)
    return None


def _renames(signature: inspect.Signature, keywords: tuple[str, ...]) -> dict[str, str]:
    free = [each for each in signature.parameters if each not in keywords]
    unknown = [each for each in keywords if each not in signature.parameters]
    renames = {each: near for each in unknown[:10] if (near := nearest(each, free, 0.75))}
    return renames if len(set(renames.values())) == len(renames) else {}


def _outline(signature: inspect.Signature) -> str:
    """Show a signature without its types, and without its defaults, which may be secret."""
    parameters = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else 0)
        for each in signature.parameters.values()
    ]
    return str(inspect.Signature(parameters)).replace("=0", "=...")
