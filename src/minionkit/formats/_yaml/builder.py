"""Builds plain data from a parser's events, within limits, and remembers where each value stood.

PyYAML's own composer is not used: it recurses (6.0.3 crashes on deep nesting), expands merge keys
without a limit, drops duplicate keys and forgets lines.
"""

import enum
from typing import Any

import attrs

from minionkit._messages import quoted
from minionkit.formats._errors import FormatError
from minionkit.formats._yaml.decode import too_large

MAX_NESTING = 100
MAX_VALUES = 5_000_000

KeyPath = tuple[Any, ...]

MERGE = object()  # the key `<<`
_NO_KEY = object()


class Unquoted(enum.Enum):
    """A kind of scalar that means something else, or may, because it has no quotes."""

    BASE60 = enum.auto()  # unquoted 17:00
    TEMPLATE = enum.auto()  # unquoted text with {{ or {% in it


@attrs.define
class _OpenContainer:
    """A mapping or list whose end has not been reached."""

    value: Any
    line: int
    anchor: str | None
    size_before: int
    lines: dict[Any, int] = attrs.Factory(dict)
    key: Any = _NO_KEY
    height: int = 1
    merges: list[Any] = attrs.Factory(list)


class Builder:
    """Takes the starts, scalars, aliases and ends of documents, in order."""

    def __init__(self, alias_room: int) -> None:
        # YamlDocument describes these four.
        self.entry_lines: dict[int, dict[Any, int]] = {}
        self.unquoted: dict[int, tuple[str, Unquoted]] = {}
        self.aliased: set[int] = set()
        self.salt_refuses: dict[tuple[str, str, int], None] = {}
        self._open = [_OpenContainer([], 1, None, 0)]
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # value, size and height
        self._merged: list[Any] = []  # kept alive, so that the ids in `entry_lines` stay theirs
        self._values = 0
        self._size = 0  # roughly in characters, as if every alias were written out
        self._alias_room = alias_room

    @property
    def wants_key(self) -> bool:
        """Whether the next scalar will be a key."""
        return self._open[-1].key is _NO_KEY and type(self._open[-1].value) is dict

    def documents(self) -> list[tuple[Any, int]]:
        """Return each finished document that is not empty, with its first line."""
        top = self._open[0]
        if len(top.value) > 1:
            cause = "a second document starts here"
            self.salt_refuses[cause, "remove the extra '---'", top.lines[1]] = None
        return [(value, top.lines[i]) for i, value in enumerate(top.value) if value is not None]

    def start(self, container: Any, line: int, anchor: str | None = None) -> None:
        """Begin filling an empty dict or list."""
        if len(self._open) > MAX_NESTING:
            raise too_deep(line)
        self._open.append(_OpenContainer(container, line, anchor, self._size))
        self._size += 2

    def end(self) -> None:
        """Finish the innermost container."""
        done = self._open.pop()
        if done.merges:
            self._merge(done)
        if done.lines:
            self.entry_lines[id(done.value)] = done.lines
        if done.anchor:
            self._anchors[done.anchor] = done.value, self._size - done.size_before, done.height
        self._add_container(done.value, done.line, done.height)

    def scalar(self, value: Any, size: int, line: int, anchor: str | None = None) -> None:
        """Add a key or a value that took `size` characters to write."""
        self._size += size + 2
        if anchor:
            self._anchors[anchor] = value, size + 2, 0
        self._add(value, line)

    def alias(self, anchor: str, line: int) -> None:
        """Add the value that `anchor` named. It is shared, not copied."""
        if anchor not in self._anchors:
            raise self._unknown_alias(anchor, line)
        value, size, height = self._anchors[anchor]
        self._size += size
        self._alias_room -= size
        if self._alias_room < 0:
            raise FormatError(
                "the aliases expand past the limit, to many times the size of the file",
                "use fewer aliases inside other aliases",
                code="too-large",
                line=line,
            )
        if len(self._open) + height - 1 > MAX_NESTING:
            raise too_deep(line)
        self.aliased.add(id(value))
        if height:
            self._add_container(value, line, height)
        else:
            self._add(value, line)

    def _unknown_alias(self, anchor: str, line: int) -> FormatError:
        if any(container.anchor == anchor for container in self._open):
            message, hint = "an alias refers to a value that contains it", "remove the alias"
        else:
            message = "an unquoted value starts with '*', so YAML reads it as an unknown alias"
            hint = "put the value in single quotes, or define the anchor above it"
        return FormatError(message, hint, code="bad-alias", line=line)

    def _add_container(self, value: Any, line: int, height: int) -> None:
        parent = self._open[-1]
        if self.wants_key:
            raise FormatError(
                "a mapping or a list stands where a key belongs",
                "if it is text, put it in single quotes",
                line=line,
            )
        if height >= parent.height:
            parent.height = height + 1
        self._add(value, line)

    def _add(self, value: Any, line: int) -> None:
        self._values += 1
        if self._values > MAX_VALUES:
            message = f"the file holds more than the limit of {MAX_VALUES:,} keys and values"
            raise too_large(message, line)
        parent = self._open[-1]
        key = parent.key
        if key is _NO_KEY and type(parent.value) is dict:
            self._add_key(parent, value, line)
            return
        if value is MERGE:
            value = "<<"
        parent.key = _NO_KEY
        if key is _NO_KEY:
            parent.lines[len(parent.value)] = line
            parent.value.append(value)
        elif key is MERGE:
            parent.merges += value if isinstance(value, list) else [value]
        else:
            parent.value[key] = value

    def _add_key(self, parent: _OpenContainer, key: Any, line: int) -> None:
        if key in parent.lines:
            raise FormatError(
                f"duplicate key {quoted(key)}, first given on line {parent.lines[key]}",
                "rename or remove one of the two",
                code="duplicate-key",
                line=line,
            )
        parent.key = key
        if key is not MERGE:
            parent.lines[key] = line

    def _merge(self, target: _OpenContainer) -> None:
        """Apply `<<`: a mapping's own keys win, then those of the earliest mapping merged."""
        own = set(target.value)
        self._merged.extend(target.merges)
        for source in target.merges:
            if not isinstance(source, dict):
                raise FormatError(
                    "'<<' merges something that is not a mapping",
                    "give it an alias of a mapping, or a list of such aliases",
                    code="bad-alias",
                    line=target.line,
                )
            for key in source:
                if key not in target.value:
                    target.value[key] = source[key]
                    target.lines[key] = self.entry_lines[id(source)][key]
                elif key not in own:
                    cause = f"two mappings merged here both have the key {quoted(key)}"
                    self.salt_refuses[cause, "set that key here too", target.line] = None


def too_deep(line: int | None) -> FormatError:
    """Return the refusal of nesting past the limit."""
    return FormatError(
        f"the nesting is deeper than the limit of {MAX_NESTING} levels",
        "flatten the data",
        code="too-deep",
        line=line,
    )
