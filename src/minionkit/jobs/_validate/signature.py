"""Checks that a job's arguments fit the signature of its function."""

import functools
import inspect  # attrs has loaded it already
from collections.abc import Callable, Collection, Mapping, Sequence
from types import MethodType
from typing import Any

from minionkit._messages import printable, quoted
from minionkit.jobs._problems import Problem, near_words, problem

Functions = Collection[str] | Mapping[str, Callable[..., Any]]


def check_call(
    name: str, functions: Functions, args: Sequence[object], kwargs: Mapping[str, object]
) -> Problem | None:
    """Check arguments against the signature of the function `name`, if that is known.

    The problem's key is `args` or `kwargs`, and its patch maps misspelt keywords to the right ones.
    """
    function = functions[name] if isinstance(functions, Mapping) else None
    if not callable(function):
        return None
    if isinstance(function, MethodType):  # so that devices share an entry, which holds none of them
        function = MethodType(function.__func__, object)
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
            renames = _renames(signature, count, keywords) if field == "kwargs" else {}
            hint = f"it is called as {name}{_outline(signature)}"
            if renames:
                hint = f"did you mean {', '.join(map(quoted, renames.values()))}? {hint}"
            message = f"the arguments do not fit {name}: {printable(str(error)[:200])}"
            return problem("error", "bad-arguments", message, hint, key=field, patch=renames)
    return None


def _renames(signature: inspect.Signature, count: int, keywords: tuple[str, ...]) -> dict[str, str]:
    """Map each unknown keyword to the one parameter that is near it and still needs a value."""
    parameters = signature.parameters.values()
    free = {each.name for each in [*parameters][count:] if each.kind is each.POSITIONAL_OR_KEYWORD}
    free |= {each.name for each in parameters if each.kind is each.KEYWORD_ONLY}
    free -= set(keywords)
    unknown = [each for each in keywords if each not in signature.parameters]
    near = {each: near_words(each, free, 0.75) for each in unknown[:10]}
    renames = {each: found[0] for each, found in near.items() if len(found) == 1}
    return renames if len(set(renames.values())) == len(renames) else {}


def _outline(signature: inspect.Signature) -> str:
    """Show a signature without its types, and without its defaults, which may be secret."""
    parameters = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else 0)
        for each in signature.parameters.values()
    ]
    return str(inspect.Signature(parameters)).replace("=0", "=...")
