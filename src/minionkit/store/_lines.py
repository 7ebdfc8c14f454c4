"""YAML with one entry a line, `"name": {JSON}`: a writer, and a fast reader for what it writes.

An entry keeps its text, so a change costs one line of serialising and one line of parsing.
"""

import base64
import json
import math
import re
from collections.abc import Mapping
from json.encoder import encode_basestring
from typing import Any

import attrs

from minionkit._yaml import MAX_NESTING, Map, Sexagesimal

# The only keys that go unquoted. YAML reads each as a string.
_WORD = re.compile(rb"minionkit(_store)?|version|paused|set_aside|sources|schedule")
# YAML refuses these or folds them into spaces, although JSON leaves them raw.
_NEEDS_ESCAPE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
# YAML 1.1 looks no further than 1024 characters for the colon after a key.
_LONGEST_KEY = 1010
_DEEPEST_BLOCK = 3
_from_json = json.JSONDecoder().raw_decode


@attrs.define(eq=False)
class Line:
    """One entry, such as a job. Each revision of a store shares the lines that did not change.

    Attributes:
        key: Its name.
        value: Plain data, which nobody may change.
        text: Both as they are stored, without indentation.
        is_aside: Whether it is a malformed local job, which is written out of Salt's sight.
        as_written: The value with its line numbers and quoting, if a YAML parser gave it.
        verdict: What the last read made of it, which the next may reuse.
    """

    key: Any
    value: Any
    text: bytes
    is_aside: bool = False
    as_written: Any = None
    verdict: Any = None


class Block(Map):
    """A mapping that `read_lines` read. `rows` has the `Line` of each entry that is no block."""

    __slots__ = ("rows",)

    def __init__(self) -> None:
        super().__init__()
        self.rows: dict[str, Line] = {}


def make_line(key: object, value: object) -> Line:
    """The line that holds `value`, which is plain data as a YAML loader gives it."""
    return Line(key, value, _pair(key, value, 0).encode())


def _pair(key: object, value: object, depth: int) -> str:
    name, text = flow(key), flow(value, depth)
    if len(name) > _LONGEST_KEY // 4 and len(name.encode()) > _LONGEST_KEY:
        return f"? {name} : {text}" if depth else f"? {name}\n: {text}"
    return f"{name}: {text}"


def flow(value: object, depth: int = 0) -> str:
    """`value` on one line: JSON where YAML reads it alike, and YAML's own spelling elsewhere."""
    if depth > MAX_NESTING:
        raise ValueError("nested too deeply for the YAML reader")
    if isinstance(value, str):
        text = value if type(value) is Sexagesimal else encode_basestring(value)
        return text if text.isprintable() else _NEEDS_ESCAPE.sub(_escape, text)
    if isinstance(value, dict):
        return "{" + ", ".join([_pair(key, item, depth + 1) for key, item in value.items()]) + "}"
    if isinstance(value, list):
        return "[" + ", ".join([flow(item, depth + 1) for item in value]) + "]"
    if isinstance(value, bytes):  # Salt saves these, and a write must keep what it does not touch
        return f'!!binary "{base64.b64encode(value).decode()}"'
    if isinstance(value, float):
        return _float(value)
    return "null" if value is None else str(value).lower()


def _escape(found: re.Match[str]) -> str:
    return f"\\u{ord(found[0]):04x}"


def _float(number: float) -> str:
    text = repr(number)
    if not math.isfinite(number):
        return text.replace("inf", ".inf").replace("nan", ".nan")
    return text if "." in text else text.replace("e", ".0e")  # YAML reads 1e-05 as a string


def write_lines(block: Mapping[Any, Any]) -> bytes:
    """The text of `block`, whose values are lines, further blocks or plain data."""
    rows = [node.text if type(node) is Line else _entry(key, node) for key, node in block.items()]
    return b"\n".join(rows)


def _entry(key: str, node: object) -> bytes:
    name = (key if _WORD.fullmatch(key.encode()) else flow(key)).encode()
    if node and isinstance(node, dict):
        return (name + b":\n" + write_lines(node)).replace(b"\n", b"\n  ")
    return name + b": " + flow(node).encode()


def read_lines(rows: list[bytes], known: Mapping[bytes, Line], start: int) -> Block | None:
    """Read lines that are exactly as the writer writes them. Return None for any others.

    A line whose text is in `known` is not parsed again. `start` is the number of the first line.
    """
    blocks = [Block()]  # those that are open, from the outermost
    for number, row in enumerate(rows, start):
        text = row.lstrip(b" ")
        depth, is_odd = divmod(len(row) - len(text), 2)
        is_outdented = depth < len(blocks) - 1
        if is_odd or depth >= len(blocks) or (is_outdented and not blocks[-1]):
            return None
        del blocks[depth + 1 :]
        block, line = blocks[-1], known.get(text) or _parse(text)
        if line is None or line.key in block or depth > _DEEPEST_BLOCK:
            return None
        block[line.key], block.lines[line.key] = line.value, number
        if text.endswith(b":"):
            blocks.append(Block())
            block[line.key] = blocks[-1]
        else:
            block.rows[line.key] = line
    return blocks[0] if blocks[-1] else None


def _parse(text: bytes) -> Line | None:
    """Parse a line as JSON. If writing the result gives the same text, YAML reads it alike."""
    if word := _WORD.match(text):
        text = b'"%s"%s' % (word[0], text[word.end() :])
    if text.endswith(b":"):
        text += b" {}"
    try:
        line = make_line(*_from_json("{" + text.decode() + "}")[0].popitem())
    except (ValueError, KeyError, RecursionError):
        return None
    return line if line.text == text else None
