"""Reads one YAML or JSON document as Salt would, but within limits and with line numbers."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import attrs
import yaml

from minionkit._messages import quoted
from minionkit.formats._errors import FormatError
from minionkit.formats._yaml import hints
from minionkit.formats._yaml.builder import Builder, KeyPath, Unquoted
from minionkit.formats._yaml.decode import MAX_BYTES
from minionkit.formats._yaml.json import build_json, is_json
from minionkit.formats._yaml.scalars import check_container_tag, read_scalar

# Aliases may add 1 MiB to any file, and more to a large one whose every job shares some defaults.
_ALIAS_ALLOWANCE, _ALIAS_RATIO = 2**20, 50
_ODD_SPACES = ("\xa0", "\u2002", "\u2003", "\u3000")


@attrs.frozen(eq=False, repr=False)
class YamlDocument:
    """A file's plain data (None if it is empty), and what is known of how it was written.

    Parts of `value` may be shared, where the file has aliases: copy before changing it.
    """

    value: Any
    text: str = ""  # none if the data came from no file
    is_json: bool = True
    has_comments: bool = False
    # What Salt refuses and we accept: the cause, a hint and the line.
    salt_refuses: tuple[tuple[str, str, int], ...] = ()
    aliased: set[int] = attrs.Factory(set)  # the ids of the values that an alias refers to
    # The line of each entry, by its container's id and its key.
    _entry_lines: dict[int, dict[Any, int]] = attrs.Factory(dict)
    # By the string's id, which aliases and merges share. Holding the string keeps its id unique.
    _unquoted: dict[int, tuple[str, Unquoted]] = attrs.Factory(dict)

    def line(self, *path: Any) -> int | None:
        """Return the line (from 1) of the deepest key or list index of `path` that exists."""
        line, value = None, self.value
        for key in path:
            lines = self._entry_lines.get(id(value), {}) if isinstance(value, dict | list) else {}
            if key not in lines:
                break
            line, value = lines[key], value[key]
        return line

    @property
    def is_store(self) -> bool:
        """Whether a ScheduleStore wrote it."""
        return isinstance(self.value, dict) and isinstance(self.value.get("minionkit"), dict)

    @cached_property
    def lines(self) -> list[str]:
        """The lines of the text."""
        return self.text.split("\n")

    def find_unquoted(self, value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Unquoted]]:
        """Yield the path and kind of each `Unquoted` scalar in data made from this document."""
        if id(value) in self._unquoted:
            yield path, self._unquoted[id(value)][1]
        elif self._unquoted and isinstance(value, dict | list):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from self.find_unquoted(item, (*path, key))

    def with_base60_numbers(self, value: Any) -> Any:
        """Return data made from this document with 1020 for an unquoted 17:00, as Salt has it."""
        unquoted = self._unquoted
        if unquoted and isinstance(value, dict):
            return {key: self.with_base60_numbers(item) for key, item in value.items()}
        if unquoted and isinstance(value, list):
            return [self.with_base60_numbers(item) for item in value]
        is_base60 = id(value) in unquoted and unquoted[id(value)][1] is Unquoted.BASE60
        return yaml.safe_load(value[:100]) if is_base60 else value

    @cached_property
    def base60(self) -> frozenset[KeyPath]:
        """The paths of unquoted scalars like 17:00: text here, but a number to Salt."""
        found = self.find_unquoted(self.value)
        return frozenset(path for path, kind in found if kind is Unquoted.BASE60)


def read_text(text: str, *, embedded: bool = False) -> YamlDocument:
    """Parse decoded text. A file can embed many documents, so each may only double by aliases."""
    alias_room = min(max(_ALIAS_ALLOWANCE, _ALIAS_RATIO * len(text)), MAX_BYTES)
    builder = Builder(len(text) if embedded else alias_room)
    if as_json := is_json(text):
        build_json(text, builder)
        value, has_comments = _join(builder), False
    else:
        hints.refuse_control_characters(text)
        has_comments = _build_yaml(text, builder) < text.count("#")
        value = _only_document(builder)
    positions = builder.aliased, builder.entry_lines, builder.unquoted
    return YamlDocument(value, text, as_json, has_comments, (*builder.salt_refuses,), *positions)


def _build_yaml(text: str, builder: Builder) -> int:
    try:
        return _feed(text, builder)
    except yaml.YAMLError as error:
        refusal = hints.explain(error, text)
    except (ValueError, OverflowError):  # the pure parser, on an escape such as "\UFFFFFFFF"
        refusal = FormatError(
            "a backslash escape or a directive holds a number that is out of range",
            hints.SINGLE_QUOTES_HINT,
            code="bad-escape",
        )
    except FormatError as error:
        # `{{ name }}` is valid YAML, a mapping whose key is a mapping, and both branches of an
        # `{% if %}` may give the same key.
        suspect = error.code in ("bad-yaml", "duplicate-key")
        refusal = (suspect and hints.find_jinja(text, error.line or 1, error.line or 1)) or error
    # Raised out here so that PyYAML's error, which quotes the file, is not even its context.
    raise refusal


def _feed(text: str, builder: Builder) -> int:
    """Pass the parser's events to `builder`. Return how many '#' are in scalars, not comments."""
    plain: dict[str, Any] = {}  # most of a schedule is the same few words
    hashes = 0
    event: Any
    for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        kind, line = type(event), event.start_mark.line + 1
        if kind is yaml.ScalarEvent:
            word = event.value
            value = None if event.style or event.tag else plain.get(word)
            if value is None:
                value = _read(event, line, builder)
                hashes += word.count("#")
                if not (event.style or event.tag or "#" in word or word in ("=", "<<")):
                    plain[word] = value
            builder.scalar(value, len(word), line, event.anchor)
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            check_container_tag(event.tag, line)
            builder.start({} if kind is yaml.MappingStartEvent else [], line, event.anchor)
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            builder.end()
        elif kind is yaml.AliasEvent:
            builder.alias(event.anchor, line)
    return hashes


def _read(event: Any, line: int, builder: Builder) -> Any:
    if not event.style and event.value.startswith(_ODD_SPACES) and builder.wants_key:
        raise hints.odd_indent(line)
    if event.value in ("=", "<<") and not (event.style or event.tag or builder.wants_key):
        cause = f"an unquoted '{event.value}' stands alone as a value"
        builder.salt_refuses[cause, "put it in quotes", line] = None
    value, kind = read_scalar(event.value, event.tag, event.style, line)
    if kind:
        builder.unquoted[id(value)] = value, kind
    return value


def _only_document(builder: Builder) -> Any:
    documents = builder.documents()
    if len(documents) > 1:
        raise FormatError(
            "a second document starts here, and a file may hold only one",
            "remove the '---' between them, or give each its own file",
            line=documents[1][1],
        )
    return documents[0][0] if documents else None


def _join(builder: Builder) -> Any:
    """Make one mapping of JSON objects that follow one another."""
    documents = builder.documents()
    if len(documents) == 1 or not all(isinstance(value, dict) for value, _ in documents):
        return _only_document(builder)
    joined: dict[str, Any] = {}
    lines = builder.entry_lines[id(joined)] = {}
    for document, _ in documents:
        for key, value in document.items():
            line = builder.entry_lines[id(document)][key]
            if key in joined:
                cause = f"several JSON objects have the key {quoted(key)}, so they are no schedule"
                hint = "give one schedule, or one listing for each minion"
                raise FormatError(cause, hint, code="no-schedule", line=line)
            joined[key], lines[key] = value, line
    return joined
