"""Lists and dicts that cannot be changed, yet compare and serialise like the plain ones."""

from typing import Any, NoReturn

from minionkit.errors import MinionkitError


class FrozenError(MinionkitError, TypeError):
    """Something tried to change a job's data. A TypeError, as for a tuple."""


def _refuse(self: object, *args: object, **kwargs: object) -> NoReturn:
    raise FrozenError("this value is read-only; change a copy, such as the job's to_spec()")


class FrozenList(list[Any]):
    """A read-only list. It equals a list or a tuple with the same items."""

    __slots__ = ()
    append = extend = insert = remove = pop = clear = sort = reverse = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse

    def __eq__(self, other: object) -> bool:
        return list.__eq__(self, list(other) if isinstance(other, tuple) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenList, (list(self),)


class FrozenDict(dict[str, Any]):
    """A read-only dict."""

    __slots__ = ()
    update = setdefault = pop = popitem = clear = _refuse
    __setitem__ = __delitem__ = __ior__ = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


EMPTY_LIST = FrozenList()
EMPTY_DICT = FrozenDict()


def thaw(value: Any) -> Any:
    """Return a deep copy of frozen data, made of plain lists and dicts."""
    if isinstance(value, list):
        return [thaw(item) for item in value]
    if isinstance(value, dict):
        return {key: thaw(item) for key, item in value.items()}
    return value


def exact(value: Any) -> object:
    """Return a key for comparing data, under which 1, 1.0 and True all differ."""
    cls = type(value)
    if cls is FrozenList or cls is list:
        return tuple(map(exact, value))
    if cls is FrozenDict or cls is dict:
        return frozenset([(key, exact(item)) for key, item in value.items()]) if value else dict
    # Types cannot occur in data, so the keys that hold one equal nothing else.
    return (cls, repr(value)) if cls is bool or cls is float else value
