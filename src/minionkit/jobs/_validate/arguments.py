"""Checks that arguments and other free-form values are data that can be stored and read back."""

import datetime
import math
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from minionkit.jobs._frozen import FrozenDict, FrozenList, thaw
from minionkit.jobs._problems import BadValue, kind

MAX_DEPTH = 64
MAX_VALUES = 100_000
MAX_CHARACTERS = 16_000_000
MAX_INT_BITS = 2048  # under 640 digits, which is the least that Python can be set to print
MAX_KEY = 1000  # YAML cannot read back a key that takes over 1024 characters to write
_SHORT = MAX_KEY // 12  # fits, even if each character is written as two \uXXXX escapes

# What YAML makes of a backslash and a letter between double quotes, and the way back.
_ESCAPES = dict(zip("\0\a\b\t\n\v\f\r\x1b\x85\u2028\u2029", "0abtnvfreNLP", strict=True))
_RESTORE = {ord(char): "\\" + letter for char, letter in _ESCAPES.items()}
_CONTROL = "[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029]"
_BROKEN_PATH = rf"\b[A-Za-z]:(\\[^\s\\]{{1,255}}){{0,20}}[{''.join(_ESCAPES)}]\S"


def freeze(value: Any) -> Any:
    """Return a deeply frozen copy of JSON-like data. No error message shows any of it."""
    cls = type(value)
    # These two fast paths halve the time to validate a job. Tests check that they agree with _Walk.
    if cls is list and len(value) < _SHORT and _simple(value):
        return FrozenList(value)
    if cls is dict and len(value) < _SHORT and _simple_items(value):
        return FrozenDict(value)
    return _Walk().run(value)


def _simple(values: Iterable[object]) -> bool:
    """Whether these are all small scalars that need no further checks, as most arguments are."""
    for value in values:
        if type(value) is str:
            if len(value) > 10_000 or not value.isprintable():
                return False
        elif type(value) is int:
            if value.bit_length() > MAX_INT_BITS:
                return False
        elif type(value) is float:
            if not math.isfinite(value):
                return False
        elif value is not True and value is not False and value is not None:
            return False
    return True


def _simple_items(mapping: dict[object, object]) -> bool:
    for key in mapping:
        if type(key) is not str or len(key) > _SHORT or not key.isprintable():
            return False
    return _simple(mapping.values())


def fits_as_key(text: str) -> bool:
    """Whether `text` is short enough to be written as a key and read back."""
    if len(text) <= _SHORT:
        return True
    import json  # late, to keep importing the package quick

    return len(text) <= MAX_KEY and len(json.dumps(text)) <= MAX_KEY + 2


def has_surrogate(text: str) -> bool:
    """Whether `text` holds half of a UTF-16 pair, which no file encoding can carry."""
    return not text.isascii() and re.search("[\ud800-\udfff]", text) is not None


def _too_large(what: str) -> BadValue:
    return BadValue(
        "data-too-large", f"this holds {what}", "keep big data in a file and pass its path"
    )


def _unstorable(what: str, hint: str, fix: object = None) -> BadValue:
    return BadValue("unstorable-data", f"this holds {what}, which cannot be stored", hint, fix=fix)


class _Walk:
    """One bounded pass over a value. Shared parts count each time, as they would be written."""

    def __init__(self, *, restore_paths: bool = False) -> None:
        self.restore_paths = restore_paths
        self.values = self.characters = 0
        self.converted: str | None = None  # the first thing that had to be turned into text
        self.control = self.broken_path = False

    def run(self, value: object) -> Any:
        frozen = self.visit(value, 0)
        if self.converted:
            raise _unstorable(self.converted, "write it as quoted text", thaw(frozen))
        if self.control:
            fix = thaw(_Walk(restore_paths=True).visit(value, 0)) if self.broken_path else None
            raise BadValue(
                "control-character",
                "this holds a control character, such as a backslash in double quotes makes",
                "if it is a Windows path, use single quotes or double each backslash",
                usable=frozen,
                fix=fix,
            )
        return frozen

    def visit(self, value: object, depth: int) -> Any:
        self.values += 1
        if self.values > MAX_VALUES:
            raise _too_large(f"more than {MAX_VALUES:,} values")
        if isinstance(value, str):
            return self.text(value)
        if value is None or isinstance(value, int | float):
            return _number(value)
        if not isinstance(value, list | tuple | Mapping):
            return self.convert(value)
        if depth == MAX_DEPTH:
            raise BadValue(
                "data-too-deep",
                f"this contains itself, or is nested more than {MAX_DEPTH} deep",
                "flatten it, or pass the path of a file that holds it",
            )
        if isinstance(value, Mapping):
            return self.mapping(value, depth + 1)
        return FrozenList([self.visit(item, depth + 1) for item in value])

    def mapping(self, value: Mapping[object, object], depth: int) -> FrozenDict:
        frozen = FrozenDict({self.key(key): self.visit(item, depth) for key, item in value.items()})
        if len(frozen) < len(value):
            raise _unstorable("two keys that are the same as text", "remove one of them")
        return frozen

    def key(self, key: object) -> str:
        if not isinstance(key, str):
            self.converted = self.converted or "a key that is not text"
            if isinstance(key, bool) or not isinstance(key, int | float | datetime.date):
                # `on`, `yes` and `true` all arrive as True, so the text cannot be guessed.
                raise _unstorable(f"{kind(key)} as a key", "put the key in quotes")
            key = str(self.visit(key, 0))
        if not fits_as_key(key):
            raise _too_large(f"a key that takes more than {MAX_KEY} characters to write")
        return self.text(key)

    def text(self, text: str) -> str:
        text = str.__str__(text)  # an enum member or other subclass becomes its plain value
        self.characters += len(text)
        if self.characters > MAX_CHARACTERS:
            raise _too_large(f"more than {MAX_CHARACTERS:,} characters")
        if text.isprintable():
            return text
        if has_surrogate(text):
            raise _unstorable("a lone surrogate", "decode the text with its true encoding")
        # Tabs and line ends belong in a script; in a single line or a path they are accidents.
        if not text.endswith("\n") and re.search(_BROKEN_PATH, text):
            self.control = self.broken_path = True
            return text.translate(_RESTORE) if self.restore_paths else text
        if re.search(_CONTROL if "\n" in text else f"{_CONTROL}|[\t\r]", text):
            self.control = True
        return text

    def convert(self, value: object) -> str:
        """Find the text that a value of some other type clearly stands for, as a suggestion."""
        what = f"a value of type {kind(value)[2:]}"
        if isinstance(value, datetime.date | datetime.time):
            value = value.isoformat()
        elif isinstance(value, os.PathLike):
            value = os.fspath(value)
        if isinstance(value, bytes) and value.isascii():
            value = value.decode()
        if not isinstance(value, str):
            raise _unstorable(what, "use only text, numbers, booleans, null, lists and mappings")
        self.converted = self.converted or what
        return self.text(value)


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
