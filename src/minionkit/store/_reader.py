"""From stored text to a document. It tells damage from a legitimate edit, and does no I/O."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from minionkit._messages import quoted
from minionkit._yaml import MAX_BYTES, MAX_VALUES, plain
from minionkit.formats import FormatError
from minionkit.formats._internal import MAX_ITEMS, STORE_END, STORE_HEAD, misplaced, parse, to_text
from minionkit.store._document import (
    HEAD,
    INTERNAL,
    LOCAL,
    OWN_KEY,
    TAIL,
    VERSION,
    Document,
    Entries,
    is_source_name,
)
from minionkit.store._errors import DamagedStore, StoreError
from minionkit.store._lines import Block, Line, make_line, read_lines

MAX_JOBS = MAX_ITEMS  # of all sources together
# What a backend loads in place of content that is too large to read.
OVERSIZED = b"\0oversized\0"
_OWN_PARTS = ("version", "paused", "set_aside", "sources")
# Format 1 shared its key with the Salt extension's options, and had sources for set-aside jobs.
OWN_KEY_1, _SET_ASIDE_1 = "minionkit", ("local (set aside)", "internal (set aside)")

_Known = Mapping[bytes, Line]  # lines that need not be made again, by their text


def read(text: bytes, earlier: Document, label: str) -> Document:
    """Parse stored text, reusing the unchanged lines of `earlier`. Raises DamagedStore(reason)."""
    if text.startswith(b"SQLite format 3\0"):  # not damage, or the advice would be to move it away
        raise StoreError(f"{label} is a journal or other database, not a schedule; check the path")
    known = _lines_of(earlier)
    top = _read_data(text, known)
    try:
        document = _document(text, top, known, label)
        _check_count(document)
        if not isinstance(top, Block):
            document.yaml, document.is_hand_written = top, text != document.encode()
    except UnicodeEncodeError:  # JSON can spell it, and YAML cannot
        raise DamagedStore("it holds half of a surrogate pair") from None
    return document


def finish(edited: Document) -> Document:
    """Give an edited copy its text. Raises StoreError if no store could read that."""
    try:
        _check_count(edited)
        edited.text = edited.encode()
        if not _is_surely_within_limits(edited.text):
            _read_yaml(edited.text)
    except DamagedStore as error:
        raise StoreError(f"Nothing was changed, since after this write {error}.") from None
    return edited


def with_line_numbers(document: Document) -> Mapping[Any, Any]:
    """The data of the document's text, in mappings that know the line of each key."""
    return document.yaml or _read_data(document.text, _lines_of(document))


def _lines_of(document: Document) -> _Known:
    lines = (line for entries in document.sources.values() for line in entries.values())
    return {line.text: line for line in lines if not line.is_aside}


def _check_count(document: Document) -> None:
    if sum(map(len, document.sources.values())) > MAX_JOBS:
        raise DamagedStore(f"it has more than the limit of {MAX_JOBS:,} jobs")


def _is_surely_within_limits(text: bytes) -> bool:
    marks = map(text.count, b"\n,:[{")  # one comes before each key or value
    return len(text) <= MAX_VALUES or (len(text) <= MAX_BYTES and sum(marks) <= MAX_VALUES)


def _read_data(text: bytes, known: _Known) -> Mapping[Any, Any]:
    """Read the store's own layout quickly, and any other as YAML."""
    is_ours = text.startswith(HEAD) and text.endswith(TAIL) and _is_surely_within_limits(text)
    return (is_ours and read_lines(text.split(b"\n")[1:-2], known, start=2)) or _read_yaml(text)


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


def _document(text: bytes, top: Mapping[Any, Any], known: _Known, label: str) -> Document:
    others = _without(top, OWN_KEY, "schedule")
    own, old = _mapping(top.get(OWN_KEY, {}), OWN_KEY), _take_format_1(others)
    _check_version(own, VERSION, label)
    _check_version(old, 1, label)
    if "schedule" not in top:
        raise DamagedStore("it has no `schedule:` key")
    sources = {
        source: _entries(_mapping(jobs, source, nullable=True), known)
        for source, jobs in _by_source("sources", own, old)
    }
    if LOCAL in sources or INTERNAL in sources:
        raise DamagedStore("local and internal jobs stand under `sources:`, not under `schedule:`")
    local = _entries(_mapping(top["schedule"], "schedule"), known)
    aside = _entries(_mapping(own.get("set_aside"), "set_aside", nullable=True), known)
    for entries in (aside, *(sources.pop(source, {}) for source in _SET_ASIDE_1 if old)):
        for name, line in entries.items():
            local.setdefault(name, attrs.evolve(line, is_aside=True))
    return Document(
        text,
        sources={LOCAL: local, **{name: jobs for name, jobs in sources.items() if jobs}},
        paused={
            (LOCAL if source == INTERNAL or (old and source in _SET_ASIDE_1) else source, name)
            for source, names in _by_source("paused", own, old)
            for name in _names(names)
        },
        # 1:30 stays unquoted here, so that Salt still reads a number.
        other_keys=plain(others, sexagesimal=lambda unquoted: unquoted),
        unknown_keys=plain(_without(own, *_OWN_PARTS)),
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


def _entries(mapping: Mapping[Any, Any], known: _Known) -> Entries:
    if isinstance(mapping, Block) and len(mapping.rows) == len(mapping):
        return mapping.rows
    entries = {}
    for key, value in mapping.items():
        line = make_line(plain(key), plain(value))
        line.as_written, line.verdict = value, known.get(line.text, line).verdict
        entries[line.key] = line
    return entries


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
