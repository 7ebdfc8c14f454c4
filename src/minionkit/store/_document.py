"""The stored text: parses and writes it, and tells damage from a legitimate edit. No I/O."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import attrs

from minionkit._messages import quoted
from minionkit._yaml import MAX_BYTES, MAX_VALUES, line_of, plain
from minionkit.formats import FormatError
from minionkit.formats._internal import STORE_END, STORE_HEAD, misplaced, parse, to_text
from minionkit.store._errors import DamagedStore, StoreError
from minionkit.store._lines import Bare, Block, Line, make_line, read_lines, write_lines

LOCAL, INTERNAL = "local", "internal"
OWN_KEY, VERSION = "minionkit_store", 2
# What a backend loads in place of content that is too large to read.
OVERSIZED = b"\0oversized\0"

_HEAD, _TAIL = f"{STORE_HEAD}\n".encode(), f"{STORE_END}\n".encode()
# Stands for missing content. It lacks the store's own block, so no write gives this text.
NEVER_WRITTEN = _HEAD + b"schedule: {}\n" + _TAIL
_OWN_PARTS = ("version", "paused", "set_aside", "sources")
# Format 1 shared its key with the Salt extension's options, and had sources for set-aside jobs.
_OWN_KEY_1, _SET_ASIDE_1 = "minionkit", ("local (set aside)", "internal (set aside)")

Entries = dict[Any, Line]


@attrs.frozen(eq=False, repr=False)
class Document:
    """The content of a store. Only an edit's own copy of one is ever changed.

    Attributes:
        sources: The jobs and settings of each source. LOCAL holds the internal jobs too.
        paused: Pairs of a source and a name.
        set_aside: The local jobs that are written out of Salt's sight, since they are malformed.
        other_keys: The top-level keys that are not the store's, such as `whens`.
        unknown_keys: The keys in the store's own block that it does not know.
    """

    sources: dict[str, Entries] = attrs.Factory(lambda: {LOCAL: {}})
    paused: set[tuple[str, Any]] = attrs.Factory(set)
    set_aside: set[Any] = attrs.Factory(set)
    other_keys: Entries = attrs.Factory(dict)
    unknown_keys: Entries = attrs.Factory(dict)

    def entries(self, source: str) -> Entries:
        """The jobs and settings of `source`, if there is one."""
        return self.sources.get(source, {})

    def by_precedence(self) -> list[str]:
        """The sources, in the order in which they win a name."""
        return sorted(self.sources, key=lambda source: (source != LOCAL, source))

    def sources_of(self, name: object) -> list[str]:
        """The sources that have `name`, the winner first."""
        return [source for source in self.by_precedence() if name in self.sources[source]]


def values(entries: Entries) -> dict[Any, Any]:
    """The data of `entries`."""
    return {key: line.value for key, line in entries.items()}


def is_source_name(source: object) -> bool:
    """Whether `source` can name a source."""
    return isinstance(source, str) and source.isprintable() and 0 < len(source) <= 200


def encode(document: Document) -> bytes:
    """The text to store. `schedule` comes last, so that a job can be appended with a shell."""
    paused: dict[str, list[Any]] = {}
    for source, name in sorted(document.paused, key=repr):
        paused.setdefault(source, []).append(name)
    schedule = dict(document.sources[LOCAL])
    parts = {
        "version": make_line(Bare("version"), VERSION),
        **document.unknown_keys,
        "paused": {source: make_line(source, names) for source, names in paused.items()},
        "set_aside": {name: schedule.pop(name) for name in sorted(document.set_aside, key=repr)},
        "sources": {name: document.sources[name] for name in document.by_precedence()[1:]},
    }
    own = {key: part for key, part in parts.items() if part}
    text = _HEAD + write_lines({OWN_KEY: own, **document.other_keys, "schedule": schedule}) + _TAIL
    if not _is_surely_within_limits(text):
        try:
            parse(to_text(text))
        except FormatError as error:
            reason = f"{error.message}; {error.hint}"
            raise StoreError(f"Nothing was changed, since after this write {reason}.") from None
    return text


def _is_surely_within_limits(text: bytes) -> bool:
    marks = (text.count(mark) for mark in b"\n,:[{")  # one comes before each key or value
    return len(text) <= MAX_VALUES or (len(text) <= MAX_BYTES and sum(marks) <= MAX_VALUES)


@attrs.frozen(slots=False, eq=False, repr=False)
class Parsed:
    """A text and its document. `yaml` is the text's data, if it took a full YAML parser."""

    text: bytes
    document: Document
    yaml: Mapping[Any, Any] | None = None

    @property
    def is_hand_written(self) -> bool:
        """Whether a rewrite may lose something, such as a comment."""
        return self.yaml is not None and self.text != encode(self.document)

    @cached_property
    def _top(self) -> Mapping[Any, Any]:
        # Most schedules have no problem to give a line to, so our own layout is not kept.
        return self.yaml or _read_our_layout(self.text, self) or _read_yaml(self.text)

    @property
    def own_key(self) -> str | None:
        """The key of the store's own block, unless another program left that out."""
        is_format_1 = _OWN_KEY_1 in self._top and _OWN_KEY_1 not in self.document.other_keys
        return OWN_KEY if OWN_KEY in self._top else _OWN_KEY_1 if is_format_1 else None

    def line(self, *path: object) -> int | None:
        """The line of the deepest key of `path` that has a line of its own."""
        number, node = None, self._top
        for key in path:
            if line_of(node, key):
                number, node = line_of(node, key), node[key]
        return number

    def line_of_entry(self, source: str, name: object) -> int | None:
        """The line of a job or a setting."""
        if source != LOCAL:
            return self.line(self.own_key, "sources", source, name)
        if name in self.document.set_aside:
            return self.line(self.own_key, "set_aside", name)
        return self.line("schedule", name)


def read(text: bytes, label: str, earlier: Parsed | None = None) -> Parsed:
    """Parse stored text, reusing the unchanged lines of `earlier`. Raises DamagedStore(reason)."""
    if text == OVERSIZED:
        raise DamagedStore(f"the file is larger than the limit of {MAX_BYTES >> 20} MiB")
    if text.startswith(b"SQLite format 3\0"):  # not damage, or the advice would be to move it away
        raise StoreError(f"{label} is a journal or other database, not a schedule; check the path")
    if layout := _read_our_layout(text, earlier):
        return Parsed(text, _document(layout, label))
    yaml = _read_yaml(text)
    return Parsed(text, _document(yaml, label), yaml)


def _read_our_layout(text: bytes, earlier: Parsed | None) -> Mapping[Any, Any] | None:
    is_framed = text.startswith(_HEAD) and text.endswith(b"\n" + _TAIL)
    if not (is_framed and _is_surely_within_limits(text)):
        return None
    # Values from the YAML parser carry their line numbers, which would now be stale.
    sources = earlier.document.sources if earlier and earlier.yaml is None else {}
    known = {line.text: line for entries in sources.values() for line in entries.values()}
    return read_lines(text.split(b"\n")[1:-2], known, start=2)


def _read_yaml(data: bytes) -> Mapping[Any, Any]:
    if b"\0" * 8 in data or (data and not data.strip(b"\0")):  # no text has such a run
        raise DamagedStore("it is filled with NUL bytes, in whole or in part")
    try:
        text = to_text(data)
        is_ours = _has_line(text, STORE_HEAD)
        if is_ours and not _has_line(text, STORE_END):
            raise DamagedStore(f'it is cut short, or an edit removed its last line, "{STORE_END}"')
        top = parse(text).value
    except FormatError as error:
        raise DamagedStore(str(error).rstrip(".")) from None
    if top is None:
        raise DamagedStore("it is empty or cut short")
    if not isinstance(top, dict):
        raise DamagedStore("it is not a mapping with a `schedule:` key")
    if is_ours and top.get("schedule", {}) is None:
        if any(found.job for found in misplaced(top)):
            raise DamagedStore("its jobs are not indented under `schedule:`")
        top["schedule"] = {}  # someone deleted the last job's line
    return top


def _has_line(text: str, line: str) -> bool:
    return bool(re.search(rf"^[ \t]*{re.escape(line)}[ \t]*$", text, re.MULTILINE))


def _document(top: Mapping[Any, Any], label: str) -> Document:
    others = {key: node for key, node in top.items() if key not in (OWN_KEY, "schedule")}
    own, old = _mapping(top.get(OWN_KEY, {}), OWN_KEY), _take_format_1(others)
    _check_version(own, VERSION, label)
    _check_version(old, 1, label)
    if "schedule" not in top:
        raise DamagedStore("it has no `schedule:` key")
    sources = {
        source: _entries(_mapping(jobs, source, nullable=True))
        for source, jobs in _by_source("sources", own, old)
    }
    if LOCAL in sources or INTERNAL in sources:
        raise DamagedStore("local and internal jobs stand under `sources:`, not under `schedule:`")
    local = _entries(_mapping(top["schedule"], "schedule"))
    aside = _entries(_mapping(own.get("set_aside"), "set_aside", nullable=True))
    for source in _SET_ASIDE_1:
        aside |= sources.pop(source, {})
    aside = {name: line for name, line in aside.items() if name not in local}
    return Document(
        sources={LOCAL: local | aside, **{name: jobs for name, jobs in sources.items() if jobs}},
        paused={
            (LOCAL if source in (INTERNAL, *_SET_ASIDE_1) else source, name)
            for source, names in _by_source("paused", own, old)
            for name in _names(names)
        },
        set_aside=set(aside),
        other_keys=_entries(others, is_for_salt=True),
        unknown_keys=_entries({key: node for key, node in own.items() if key not in _OWN_PARTS}),
    )


def _take_format_1(others: dict[Any, Any]) -> Mapping[Any, Any]:
    """Take format 1's block out of the top-level keys, and leave the extension's options."""
    block = others.get(_OWN_KEY_1)
    block = block.value if isinstance(block, Line) else block
    if not isinstance(block, dict) or not block.keys() & _OWN_PARTS:
        return {}
    others[_OWN_KEY_1] = {key: node for key, node in block.items() if key not in _OWN_PARTS}
    if not others[_OWN_KEY_1]:
        del others[_OWN_KEY_1]
    return block


def _check_version(block: Mapping[Any, Any], expected: int, label: str) -> None:
    version = _data(block.get("version", expected))
    if isinstance(version, str) and re.fullmatch("[0-9]{1,9}", version):
        version = int(version)
    if type(version) in (int, float) and version > expected:
        raise StoreError(
            f"{label} has format version {quoted(version)}, where this minionkit knows only "
            f"version {expected}. Upgrade minionkit."
        )
    if version != expected:
        raise DamagedStore(f"its format version is {quoted(version)}, not {expected}")


def _entries(mapping: Mapping[Any, Any], *, is_for_salt: bool = False) -> Entries:
    """A line for each entry. `is_for_salt` keeps 1:30 unquoted, so Salt still reads a number."""
    entries = dict(mapping)
    for key, node in mapping.items():
        if type(node) is not Line:
            value = _data(node)
            try:
                text = make_line(key, plain(value, Bare) if is_for_salt else value).text
            except UnicodeEncodeError:  # JSON can spell it, and YAML cannot
                raise DamagedStore(f"{quoted(key)} holds half of a surrogate pair") from None
            entries[key] = Line(key, value, text)
    return entries


def _by_source(key: str, *blocks: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    for block in blocks:
        for source, node in _mapping(block.get(key), key, nullable=True).items():
            if not is_source_name(source):
                raise DamagedStore(f"{quoted(source)} under `{key}:` is not the name of a source")
            yield plain(source), node


def _names(node: object) -> list[Any]:
    names = _data(node)
    if not isinstance(names, list) or any(isinstance(name, dict | list) for name in names):
        raise DamagedStore("`paused:` does not give each source a list of names")
    return names


def _mapping(node: object, key: str, *, nullable: bool = False) -> Mapping[Any, Any]:
    if node is None and nullable:  # deleting the last line under a key leaves null
        return {}
    value = node.value if isinstance(node, Line) else node
    if not isinstance(value, dict):
        found = "nothing" if value is None else f"a {type(plain(value)).__name__}"
        raise DamagedStore(
            f"{quoted(key)} holds {found}, not a mapping (an empty one is written {{}})"
        )
    return value


def _data(node: object) -> Any:
    """The data of a node from either parser. The YAML parser's is not copied."""
    if isinstance(node, dict) and any(isinstance(item, Line | Block) for item in node.values()):
        return {key: _data(item) for key, item in node.items()}
    return node.value if isinstance(node, Line) else node
