"""Builds plain data from a parser's events, within limits, and remembers where each value stood.

PyYAML's own composer is not used: it recurses (6.0.3 crashes on deep nesting), expands merge keys
without a limit, drops duplicate keys and forgets lines.
"""

import enum
from collections.abc import Iterator
from typing import Any

import attrs

from minionkit._messages import quoted
from minionkit.formats._errors import FormatError
from minionkit.formats._yaml.decode import MAX_BYTES, too_large

MAX_NESTING = 100
MAX_VALUES = 5_000_000
# Aliases may add 1 MiB to any file, and more to a large one whose every job shares some defaults.
ALIAS_ALLOWANCE = 2**20
ALIAS_RATIO = 50

KeyPath = tuple[Any, ...]

MERGE = object()  # the key `<<`
_NO_KEY = object()


class Unquoted(enum.Enum):
    """A kind of scalar that means something else, or may, because it has no quotes."""

    BASE60 = enum.auto()  # unquoted 17:00
    TEMPLATE = enum.auto()  # unquoted text with {{ or {% in it


@attrs.define
class Positions:
    """The line of each entry, by its container's id and its key, and how values were written."""

    lines: dict[int, dict[Any, int]] = attrs.Factory(dict)
    # By the string's id, which aliases and merges share. Holding the string keeps its id unique.
    unquoted: dict[int, tuple[str, Unquoted]] = attrs.Factory(dict)
    aliased: set[int] = attrs.Factory(set)  # the containers that an alias refers to

    def line(self, value: Any, path: KeyPath) -> int | None:
        """Return the line of the deepest key of `path` that exists under `value`."""
        line = None
        for key in path:
            lines = self.lines.get(id(value), {}) if isinstance(value, dict | list) else {}
            if key not in lines:
                break
            line, value = lines[key], value[key]
        return line

    def find(self, value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Unquoted]]:
        """Yield each `Unquoted` scalar under `value`, with its path."""
        if id(value) in self.unquoted:
            yield path, self.unquoted[id(value)][1]
        elif self.unquoted and isinstance(value, dict | list):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from self.find(item, (*path, key))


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


@attrs.frozen
class _Anchored:
    value: Any
    size: int
    height: int = 0


class Builder:
    """Takes the starts, scalars, aliases and ends of documents, in order."""

    def __init__(self, alias_room: int) -> None:
        self.positions = Positions()
        self.salt_refuses: dict[tuple[str, str, int], None] = {}  # cause, hint, line
        self._open = [_OpenContainer([], 1, None, 0)]
        self._anchors: dict[str, _Anchored] = {}
        self._merged: list[Any] = []  # kept alive, so that the ids in `positions` stay theirs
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
            self.positions.lines[id(done.value)] = done.lines
        if done.anchor:
            size = self._size - done.size_before
            self._anchors[done.anchor] = _Anchored(done.value, size, done.height)
        self._add_container(done.value, done.line, done.height)

    def scalar(self, value: Any, size: int, line: int, anchor: str | None = None) -> None:
        """Add a key or a value that took `size` characters to write."""
        self._size += size + 2
        if anchor:
            self._anchors[anchor] = _Anchored(value, size + 2)
        self._add(value, line)

    def alias(self, anchor: str, line: int) -> None:
        """Add the value that `anchor` named. It is shared, not copied."""
        target = self._anchors.get(anchor)
        if target is None:
            raise self._unknown_alias(anchor, line)
        self._size += target.size
        self._alias_room -= target.size
        if self._alias_room < 0:
            raise FormatError(
                "the aliases expand past the limit, to many times the size of the file",
                "use fewer aliases inside other aliases",
                code="too-large",
                line=line,
            )
        if len(self._open) + target.height - 1 > MAX_NESTING:
            raise too_deep(line)
        if target.height:
            self.positions.aliased.add(id(target.value))
            self._add_container(target.value, line, target.height)
        else:
            self._add(target.value, line)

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
            key = len(parent.value)
            parent.lines[key] = line
            parent.value.append(value)
        elif key is MERGE:
            parent.merges += value if isinstance(value, list) else [value]
            return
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
                    target.lines[key] = self.positions.lines[id(source)][key]
                elif key not in own:
                    cause = f"two mappings merged here both have the key {quoted(key)}"
                    self.salt_refuses[cause, "set that key here too", target.line] = None


def alias_room(text: str) -> int:
    """Return how many characters the aliases in a file may add to it."""
    return min(max(ALIAS_ALLOWANCE, ALIAS_RATIO * len(text)), MAX_BYTES)


def too_deep(line: int | None) -> FormatError:
    """Return the refusal of nesting past the limit."""
    return FormatError(
        f"the nesting is deeper than the limit of {MAX_NESTING} levels",
        "flatten the data",
        code="too-deep",
        line=line,
    )
