"""Checks that the application has a function, and that the arguments fit its signature."""

import functools
import inspect  # attrs has loaded it already
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from minionkit._messages import printable, quoted
from minionkit.jobs._problems import Problem, near_words, new_problem

Functions = Collection[str] | Mapping[str, Callable[..., Any]]


def unknown_function(key: str, name: str, functions: Functions) -> Problem:
    """Say that the application lacks `name`, and what was probably meant."""
    near, meant = _near_functions(name, tuple(each for each in functions if isinstance(each, str)))
    hint = "use a function that the application offers"
    if near:
        hint = f"did you mean {' or '.join(map(quoted, near))}?"
    patch = {key: meant} if meant else None
    return new_problem("unknown-function", key, f"there is no function {quoted(name)}", hint, patch)


@functools.lru_cache(maxsize=64)
def _near_functions(name: str, names: tuple[str, ...]) -> tuple[list[str], str | None]:
    """Return the names that may be meant, and the one that is meant if there can be no doubt.

    A wrong guess runs another function, and service.stop is much like service.start. So the
    correction must be the only name that is near, and one slip of the finger away.
    """
    # Another case, or `salt.modules.test.ping` for test.ping.
    same = [each for each in names if f".{name.lower()}".endswith(f".{each.lower()}")]
    near = same or near_words(name, names, 0.8) or near_words(name, names, 0.6)[:3]
    is_clear = len(near) == 1 and (bool(same) or _one_slip_apart(name, near[0]))
    return near, near[0] if is_clear else None


def _one_slip_apart(one: str, other: str) -> bool:
    """Whether they differ by one character added, dropped or changed, or by two swapped."""
    for _ in range(2):  # strip the common start, then the common end
        while one and other and one[0] == other[0]:
            one, other = one[1:], other[1:]
        one, other = one[::-1], other[::-1]
    return max(len(one), len(other)) <= 1 or (len(one) == 2 and one == other[::-1])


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
            renames = _renames(signature, count, keywords) if field == "kwargs" else {}
            hint = f"it is called as {name}{_outline(signature)}"
            if renames:
                hint = f"did you mean {', '.join(map(quoted, renames.values()))}? {hint}"
            message = f"the arguments do not fit {name}: {printable(str(error)[:200])}"
            return new_problem("bad-arguments", field, message, hint, renames)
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
