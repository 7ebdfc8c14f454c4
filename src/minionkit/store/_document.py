"""The stored text: parses and writes it, and tells damage from a legitimate edit. No I/O."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import attrs

from minionkit._messages import quoted
from minionkit._yaml import MAX_BYTES, MAX_VALUES, line_of, plain
from minionkit.formats import FormatError
from minionkit.formats._internal import STORE_END, STORE_HEAD, misplaced, parse, to_text
from minionkit.jobs._internal import BadValue, flag
from minionkit.store._errors import DamagedStore, StoreError
from minionkit.store._lines import Block, Line, make_line, read_lines, write_lines

LOCAL, INTERNAL = "local", "internal"
ENABLED = "enabled"  # both a job's key and the setting for the whole schedule
OWN_KEY, VERSION = "minionkit_store", 2
# What a backend loads in place of content that is too large to read.
OVERSIZED = b"\0oversized\0"

_HEAD, _TAIL = f"{STORE_HEAD}\n".encode(), f"\n{STORE_END}\n".encode()
# Stands for missing content. It lacks the store's own block, so no write gives this text.
NEVER_WRITTEN = _HEAD + b"schedule: {}" + _TAIL
_OWN_PARTS = ("version", "paused", "set_aside", "sources")
# Format 1 shared its key with the Salt extension's options, and had sources for set-aside jobs.
OWN_KEY_1, _SET_ASIDE_1 = "minionkit", ("local (set aside)", "internal (set aside)")

Entries = dict[Any, Line]


@attrs.frozen(eq=False, repr=False)
class Document:
    """The content of a store. Only an edit's own copy of one is ever changed.

    Attributes:
        sources: The jobs and settings of each source. LOCAL holds the internal jobs too.
        paused: The record of pauses, as pairs of a source and a name.
        other_keys: The top-level keys that are not the store's, such as `whens`.
        unknown_keys: The keys in the store's own block that it does not know.
        own_key: The key of that block, unless another program left it out.
    """

    sources: dict[str, Entries] = attrs.Factory(lambda: {LOCAL: {}})
    paused: set[tuple[str, Any]] = attrs.Factory(set)
    other_keys: Entries = attrs.Factory(dict)
    unknown_keys: Entries = attrs.Factory(dict)
    own_key: str | None = None

    def entries(self, source: str) -> Entries:
        """The jobs and settings of `source`, if there is one."""
        return self.sources.get(source, {})

    def by_precedence(self) -> list[str]:
        """The sources, in the order in which they win a name."""
        return sorted(self.sources, key=lambda source: (source != LOCAL, source))

    def sources_of(self, name: object) -> list[str]:
        """The sources that have `name`, the winner first."""
        return [source for source in self.by_precedence() if name in self.sources[source]]

    def is_paused(self, source: str, name: object) -> bool:
        """Whether a pause is in force. Where Salt sees it, `enabled: true` by hand ends it."""
        line = self.entries(source).get(name) if (source, name) in self.paused else None
        return line is not None and (source != LOCAL or line.is_aside or is_disabled(line))


def is_disabled(line: Line | None) -> bool:
    """Whether a job, or the setting `enabled`, is switched off in its own text."""
    spec = line and ({ENABLED: line.value} if line.key == ENABLED else line.value)
    try:
        return isinstance(spec, dict) and not flag(spec.get(ENABLED, True))
    except BadValue:
        return True  # an unreadable `enabled` counts as off


def is_source_name(source: object) -> bool:
    """Whether `source` can name a source."""
    return isinstance(source, str) and source.isprintable() and 0 < len(source) <= 200


def encode(document: Document) -> bytes:
    """The text to store. `schedule` comes last, so that a job can be appended with a shell."""
    paused: dict[str, list[Any]] = {}
    for source, name in sorted(document.paused, key=repr):
        paused.setdefault(source, []).append(name)
    schedule = dict(document.sources[LOCAL])
    aside = [name for name, line in schedule.items() if line.is_aside]
    parts = {
        "version": VERSION,
        **document.unknown_keys,
        "paused": paused,
        "set_aside": {name: schedule.pop(name) for name in aside},
        "sources": {name: document.sources[name] for name in document.by_precedence()[1:]},
    }
    own = {key: part for key, part in parts.items() if part}
    return _HEAD + write_lines({OWN_KEY: own, **document.other_keys, "schedule": schedule}) + _TAIL


@attrs.frozen(slots=False, eq=False, repr=False)
class Parsed:
    """A text and its document. `yaml` is the text's data, if it took a full YAML parser."""

    text: bytes
    document: Document
    yaml: Mapping[Any, Any] | None = None

    @cached_property
    def revision(self) -> str:
        """The revision that users see. Unlike a backend's, it outlasts a no-op write."""
        return "0" if self.text == NEVER_WRITTEN else hashlib.sha256(self.text).hexdigest()[:32]

    @cached_property
    def is_hand_written(self) -> bool:
        """Whether a rewrite may lose something, such as a comment."""
        return self.yaml is not None and self.text != encode(self.document)

    @cached_property
    def _top(self) -> Mapping[Any, Any]:
        # Most schedules have no problem to give a line to, so our own layout is not kept.
        return self.yaml or _read_our_layout(self.text, self) or {}

    def line(self, *path: object) -> int | None:
        """The line of the deepest key of `path` that has a line of its own."""
        number, node = None, self._top
        for key in path:
            if line_of(node, key):
                number, node = line_of(node, key), node[key]
        return number

    def line_of_entry(self, source: str, line: Line) -> int | None:
        """The line of a job or a setting."""
        if source != LOCAL:
            return self.line(self.document.own_key, "sources", source, line.key)
        if line.is_aside:
            return self.line(self.document.own_key, "set_aside", line.key)
        return self.line("schedule", line.key)


EMPTY = Parsed(NEVER_WRITTEN, Document())


def rewrite(old: Parsed, document: Document) -> Parsed:
    """The text of `document`, which is an edit of `old`. StoreError if it would be unreadable."""
    text = encode(document)
    if old.yaml is None and _is_surely_within_limits(text):
        return Parsed(text, attrs.evolve(document, own_key=OWN_KEY))
    try:  # what the YAML parser gave has the lines and the quoting of the old text
        return read(text, old, "the new text")
    except DamagedStore as error:
        raise StoreError(f"Nothing was changed, since after this write {error}.") from None


def read(text: bytes, earlier: Parsed, label: str) -> Parsed:
    """Parse stored text, reusing the unchanged lines of `earlier`. Raises DamagedStore(reason)."""
    if text.startswith(b"SQLite format 3\0"):  # not damage, or the advice would be to move it away
        raise StoreError(f"{label} is a journal or other database, not a schedule; check the path")
    if layout := _read_our_layout(text, earlier):
        return Parsed(text, _document(layout, label))
    yaml = _read_yaml(text)
    return Parsed(text, _document(yaml, label), yaml)


def _is_surely_within_limits(text: bytes) -> bool:
    marks = (text.count(mark) for mark in b"\n,:[{")  # one comes before each key or value
    return len(text) <= MAX_VALUES or (len(text) <= MAX_BYTES and sum(marks) <= MAX_VALUES)


def _read_our_layout(text: bytes, earlier: Parsed) -> Block | None:
    if not (text.startswith(_HEAD) and text.endswith(_TAIL) and _is_surely_within_limits(text)):
        return None
    lines = (line for entries in earlier.document.sources.values() for line in entries.values())
    known = {line.text: line for line in lines if not line.is_aside}
    if earlier.yaml is not None:  # its values carry their line numbers, which would now be stale
        known = {row: Line(plain(old.key), plain(old.value), row) for row, old in known.items()}
    return read_lines(text.split(b"\n")[1:-2], known, start=2)


def _read_yaml(data: bytes) -> Mapping[Any, Any]:
    if data == OVERSIZED:
        raise DamagedStore(f"the file is larger than the limit of {MAX_BYTES >> 20} MiB")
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
    others = _without(top, OWN_KEY, "schedule")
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
    for entries in (aside, *(sources.pop(source, {}) for source in _SET_ASIDE_1 if old)):
        for name, line in entries.items():
            local.setdefault(name, attrs.evolve(line, is_aside=True))
    return Document(
        sources={LOCAL: local, **{name: jobs for name, jobs in sources.items() if jobs}},
        paused={
            (LOCAL if source == INTERNAL or (old and source in _SET_ASIDE_1) else source, name)
            for source, names in _by_source("paused", own, old)
            for name in _names(names)
        },
        other_keys=_entries(others, is_for_salt=True),
        unknown_keys=_entries(_without(own, *_OWN_PARTS)),
        own_key=OWN_KEY_1 if old else OWN_KEY if OWN_KEY in top else None,
    )


def _take_format_1(others: dict[Any, Any]) -> Mapping[Any, Any]:
    """Take format 1's block out of the top-level keys, and leave the Salt extension's options."""
    block = others.get(OWN_KEY_1)
    if not (isinstance(block, dict) and block.keys() & _OWN_PARTS):
        return {}
    if options := _without(others.pop(OWN_KEY_1), *_OWN_PARTS):
        others[OWN_KEY_1] = options
    return block


def _check_version(block: Mapping[Any, Any], expected: int, label: str) -> None:
    version = block.get("version", expected)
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

    def line(key: object, value: object) -> Line:
        try:
            text = make_line(plain(key), value if is_for_salt else plain(value)).text
        except UnicodeEncodeError:  # JSON can spell it, and YAML cannot
            raise DamagedStore(f"{quoted(key)} holds half of a surrogate pair") from None
        return Line(key, value, text)  # the value as it was parsed, with its lines

    rows = mapping.rows if isinstance(mapping, Block) else {}
    return {key: rows.get(key) or line(key, value) for key, value in mapping.items()}


def _by_source(key: str, *blocks: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    for block in blocks:
        for source, node in _mapping(block.get(key), key, nullable=True).items():
            if not is_source_name(source):
                raise DamagedStore(f"{quoted(source)} under `{key}:` is not the name of a source")
            yield plain(source), node


def _names(names: object) -> Any:
    if not isinstance(names, list) or any(isinstance(name, dict | list) for name in names):
        raise DamagedStore("`paused:` does not give each source a list of names")
    return plain(names)


def _mapping(value: object, key: str, *, nullable: bool = False) -> Mapping[Any, Any]:
    if value is None and nullable:  # deleting the last line under a key leaves null
        return {}
    if not isinstance(value, dict):
        found = "nothing" if value is None else f"a {type(plain(value)).__name__}"
        raise DamagedStore(
            f"{quoted(key)} holds {found}, not a mapping (an empty one is written {{}})"
        )
    return value


def _without(mapping: Mapping[Any, Any], *keys: str) -> dict[Any, Any]:
    return {key: value for key, value in mapping.items() if key not in keys}
