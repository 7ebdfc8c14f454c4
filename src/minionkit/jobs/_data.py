"""A job's free-form data, such as its arguments: what a file can store, made read-only."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

from minionkit.errors import MinionkitError
from minionkit.jobs._problems import BadValue, kind

MAX_DEPTH = 64
MAX_VALUES = 100_000
MAX_CHARACTERS = 16_000_000
MAX_INT_BITS = 2048  # under 640 digits, which is the least that Python can be set to print
MAX_KEY = 1000  # YAML cannot read back a key that takes over 1024 characters to write
# For `isinstance`, which finds a dict at once, but takes far longer to ask Mapping or a union.
MAPPINGS = (dict, Mapping)
_CONTAINERS = (list, dict)
_SURROGATE = re.compile("[\ud800-\udfff]")  # a lone one, which no file encoding can carry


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
    if not isinstance(value, _CONTAINERS):
        return value
    copy: Any = value.copy()  # of a frozen one, this is plain
    for key, item in enumerate(value) if isinstance(value, list) else value.items():
        if isinstance(item, _CONTAINERS):
            copy[key] = thaw(item)
    return copy


def exact(value: Any) -> object:
    """Return a key for comparing data, under which 1, 1.0 and True all differ."""
    if isinstance(value, list):
        return tuple(map(exact, value))
    if isinstance(value, dict):
        return frozenset((key, exact(item)) for key, item in value.items())
    return (type(value), repr(value)) if isinstance(value, bool | float) else value


def texts_in(value: object) -> Iterator[str]:
    """Yield every text in plain data, keys included."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from texts_in(item)


def fits_as_key(text: str) -> bool:
    """Whether `text` can be written to a file as a key, and read back."""
    is_short = len(text) <= MAX_KEY // 12  # no character takes more than 12 to write
    fits = is_short or len(json.dumps(text[: MAX_KEY + 1])) <= MAX_KEY + 2
    return fits and (text.isascii() or not _SURROGATE.search(text))


def freeze(value: object, convert: Callable[[Any], object] = lambda value: value) -> Any:
    """Return a deeply frozen copy of JSON-like data, or raise BadValue, which shows none of it.

    `convert` is given each key that is not text, and each value of a type that is not JSON's.
    """
    return _Walk(convert).visit(value, 0)


def _too_large(what: str) -> BadValue:
    hint = "keep big data in a file and pass its path"
    return BadValue("data-too-large", f"this holds {what}", hint)


def _unstorable(what: str, hint: str) -> BadValue:
    return BadValue("unstorable-data", f"this holds {what}, which cannot be stored", hint)


class _Walk:
    """One bounded pass over a value. Shared parts count each time, as they would be written."""

    def __init__(self, convert: Callable[[Any], object]) -> None:
        self.convert = convert
        self.values = self.characters = 0

    def visit(self, value: object, depth: int) -> Any:
        self.values += 1
        if self.values > MAX_VALUES:
            raise _too_large(f"more than {MAX_VALUES:,} values")
        if isinstance(value, str):
            return self.text(value)
        if value is None or isinstance(value, (int, float)):
            return _number(value)
        if not isinstance(value, (list, tuple, dict, Mapping)):
            if isinstance(text := self.convert(value), str):
                return self.text(text)
            hint = "use only quoted text, numbers, booleans, null, lists and mappings"
            raise _unstorable(f"a value of type {type(value).__name__}", hint)
        if depth == MAX_DEPTH:
            message = f"this contains itself, or is nested more than {MAX_DEPTH} deep"
            raise BadValue("data-too-deep", message, "flatten it, or pass the path of a file")
        if isinstance(value, (list, tuple)):
            return FrozenList([self.visit(item, depth + 1) for item in value])
        items = {self.key(key): self.visit(item, depth + 1) for key, item in value.items()}
        if len(items) < len(value):
            raise _unstorable("two keys that are the same as text", "remove one of them")
        return FrozenDict(items)

    def key(self, key: object) -> str:
        text = key if isinstance(key, str) else self.convert(key)
        if not isinstance(text, str):
            raise _unstorable(f"{kind(key)} as a key", "put the key in quotes")
        if not fits_as_key(text := self.text(text)):
            raise _too_large(f"a key that takes more than {MAX_KEY} characters to write")
        return text

    def text(self, text: str) -> str:
        self.characters += len(text)
        if self.characters > MAX_CHARACTERS:
            raise _too_large(f"more than {MAX_CHARACTERS:,} characters")
        if not text.isascii() and _SURROGATE.search(text):
            raise _unstorable("a lone surrogate", "decode the text with its true encoding")
        return str.__str__(text)  # an enum member or other subclass becomes its plain value


def _number(value: float | None) -> float | None:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        if value.bit_length() > MAX_INT_BITS:
            raise _too_large(f"a number of more than {MAX_INT_BITS} bits")
        return int.__int__(value)
    if not math.isfinite(value):
        raise _unstorable("infinity or NaN", "write it as quoted text, or use null")
    return float.__float__(value)
