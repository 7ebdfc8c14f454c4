"""YAML with one entry a line, `"name": {JSON}`: a writer, and a fast reader for what it writes.

An entry keeps its text, so a change costs one line of serialising and one line of parsing.
"""

import base64
import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import attrs

from minionkit._yaml import Map

# The only keys that go unquoted. YAML reads each as a string.
_WORDS = frozenset(
    ["minionkit", "minionkit_store", "version", "paused", "set_aside", "sources", "schedule"]
)
# YAML refuses these or folds them into spaces, although JSON leaves them raw.
_NEEDS_ESCAPE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
# YAML 1.1 looks no further than 1024 characters for the colon after a key.
_LONGEST_KEY = 1010
# Together with the blocks around it, a value stays within the YAML reader's limit.
_DEEPEST = 64
_WIDEST_INDENT = 6
_OPENS_BLOCK = object()


class Bare(str):
    """Text to write without quotes."""

    __slots__ = ()


@attrs.define(eq=False)
class Line:
    """A key, its value, and their text without indentation. Never changed once made."""

    key: Any
    value: Any
    text: bytes


class Block(Map):
    """A mapping that takes a line for each entry. Each value is a `Line` or a `Block`."""

    __slots__ = ()


def make_line(key: object, value: object) -> Line:
    """The line that holds `value`, which is plain data as a YAML loader gives it."""
    return Line(key, value, _pair(key, value))


def key_text(key: object) -> bytes:
    """How a line, or a mapping within one, writes `key`."""
    return _flow(key) + b": "


def _pair(key: object, value: object, separator: bytes = b"\n") -> bytes:
    name = _flow(key)
    if len(name) > _LONGEST_KEY:
        return b"? %s%s: %s" % (name, separator, _flow(value))
    return b"%s: %s" % (name, _flow(value))


def _flow(value: object) -> bytes:
    """JSON where YAML reads it alike, and YAML's own spelling elsewhere."""
    if isinstance(value, str):
        return value.encode() if isinstance(value, Bare) else _string(value)
    if isinstance(value, dict):
        return b"{%s}" % b", ".join([_pair(key, item, b" ") for key, item in value.items()])
    if isinstance(value, list):
        return b"[%s]" % b", ".join([_flow(item) for item in value])
    if isinstance(value, bytes):  # Salt saves these, and a write must keep what it does not touch
        return b'!!binary "%s"' % base64.b64encode(value)
    if type(value) is int:
        return b"%d" % value
    return (_float(value) if isinstance(value, float) else _encode(value)).encode()


def _string(text: str) -> bytes:
    quoted = _encode(text)
    if not quoted.isprintable():
        quoted = _NEEDS_ESCAPE.sub(lambda found: f"\\u{ord(found[0]):04x}", quoted)
    return quoted.encode()


def _float(number: float) -> str:
    text = repr(number)
    if not math.isfinite(number):
        return text.replace("inf", ".inf").replace("nan", ".nan")
    return text if "." in text else text.replace("e", ".0e")  # YAML reads 1e-05 as a string


def write_lines(block: Mapping[Any, Any]) -> bytes:
    """The text of `block`, each line ended."""
    return b"\n".join([*_pieces(block, b""), b""])


def _pieces(block: Mapping[Any, Any], indent: bytes) -> Iterator[bytes]:
    """The text of `block`, in pieces of one or more lines."""
    with suppress(AttributeError):  # it has a nested block, which no big block does
        if rows := [line.text for line in block.values()]:
            # A long key takes two lines, so indent after joining.
            yield indent + b"\n".join(rows).replace(b"\n", b"\n" + indent)
        return
    for key, node in block.items():
        if isinstance(node, Line):
            yield indent + node.text.replace(b"\n", b"\n" + indent)  # a long key takes two lines
        else:
            heading = key.encode() if key in _WORDS else _string(key)
            yield indent + heading + (b":" if node else b": {}")
            yield from _pieces(node, indent + b"  ")


def read_lines(rows: list[bytes], known: Mapping[bytes, Line], start: int = 1) -> Block | None:
    """Read lines in the writer's layout. Return None if they need a full YAML parser.

    A line whose text is in `known` is not parsed again. `start` is the number of the first line.
    """
    blocks, indent = [block := Block()], 0
    for number, row in enumerate(rows, start):
        text = row.lstrip(b" ")
        if len(row) - len(text) != indent:
            indent = len(row) - len(text)
            if not block or indent % 2 or indent // 2 >= len(blocks):
                return None
            del blocks[indent // 2 + 1 :]
            block = blocks[-1]
        try:
            line = known.get(text) or _parse(text)
        except (ValueError, RecursionError):
            return None
        # Loaders differ on what a repeated key means.
        if line.key in block or indent > _WIDEST_INDENT:
            return None
        block[line.key], block.lines[line.key] = line, number
        if line.value is _OPENS_BLOCK:
            blocks[-1][line.key] = block = Block()
            blocks.append(block)
            indent += 2
    return blocks[0] if block else None


def _parse(raw: bytes) -> Line:
    """Parse a line as JSON. ValueError unless YAML is sure to read the same."""
    text = raw.decode()
    if text[:1] == '"':
        key, end = _scan(text, 0)
    elif (key := text.partition(":")[0]) in _WORDS:
        key, end = Bare(key), len(key)
    else:
        raise ValueError("not a key that the writer writes")
    if text[end : end + 2] == ": ":
        value, end = _scan(text, end + 2)
    elif text[end:] == ":" and _flow(key) == raw[:-1] and end <= _LONGEST_KEY:
        return Line(str(key), _OPENS_BLOCK, raw)
    else:
        raise ValueError("no value")
    if end != len(text):
        raise ValueError("text after the value")
    # JSON and YAML differ only on escapes, odd characters, long keys and deep nesting.
    if end > 2 * _DEEPEST and text.count("[") + text.count("{") > _DEEPEST:
        _check_depth(value, _DEEPEST)
    is_odd = end > _LONGEST_KEY or "\\u" in text or not text.isprintable()
    del text  # it may take four times the memory of `raw`
    if is_odd and _pair(key, value) != raw:
        raise ValueError("not exactly as the writer writes it")
    return Line(str(key), value, raw)


def _check_depth(value: object, room: int) -> None:
    if isinstance(value, dict | list):
        if not room:
            raise ValueError("nested too deeply")
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, room - 1)


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    mapping = dict(pairs)
    if len(mapping) != len(pairs):
        raise ValueError("a repeated key")
    return mapping


def _yaml_float(text: str) -> float:
    if _float(float(text)) != text:
        raise ValueError("a number that YAML may read as a string")
    return float(text)


_encode = json.JSONEncoder(ensure_ascii=False).encode
# Given a text and an offset, returns the value that starts there and the offset of its end.
_scan = json.JSONDecoder(
    object_pairs_hook=_without_repeats, parse_float=_yaml_float, parse_constant=_yaml_float
).raw_decode
