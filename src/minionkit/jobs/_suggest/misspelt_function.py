"""Finds the function that was meant by a name which the application does not have."""

import functools
from collections.abc import Iterable

from minionkit._messages import quoted
from minionkit.jobs._problems import Problem, near_words, problem


def unknown_function(key: str, name: str, functions: Iterable[str]) -> Problem:
    """Say that the application lacks `name`, and what was probably meant."""
    near, meant = _near_functions(name, tuple(each for each in functions if isinstance(each, str)))
    hint = "use a function that the application offers"
    if near:
        hint = f"did you mean {' or '.join(map(quoted, near))}?"
    patch = {key: meant} if meant else None
    return problem(
        "error",
        "unknown-function",
        f"there is no function {quoted(name)}",
        hint,
        key=key,
        patch=patch,
    )


@functools.lru_cache(maxsize=64)
def _near_functions(name: str, names: tuple[str, ...]) -> tuple[list[str], str | None]:
    """Return the names that may be meant, and the one that is meant if there can be no doubt.

    A wrong guess runs another function, and service.stop is much like service.start. So the
    correction must be the only name that is near, and one typo away.
    """
    # Another case, or `salt.modules.test.ping` for test.ping.
    same = [each for each in names if f".{name.lower()}".endswith(f".{each.lower()}")]
    near = same or near_words(name, names, 0.8) or near_words(name, names, 0.6)[:3]
    is_clear = len(near) == 1 and (bool(same) or _one_typo_apart(name, near[0]))
    return near, near[0] if is_clear else None


def _one_typo_apart(one: str, other: str) -> bool:
    """Whether they differ by one character added, dropped or changed, or by two swapped."""
    for _ in range(2):  # strip the common start, then the common end
        while one and other and one[0] == other[0]:
            one, other = one[1:], other[1:]
        one, other = one[::-1], other[::-1]
    return max(len(one), len(other)) <= 1 or (len(one) == 2 and one == other[::-1])
