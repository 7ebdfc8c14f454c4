"""Parses and writes the stored text, and tells damage from a legitimate edit. No I/O."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, reduce
from operator import getitem
from typing import Any

import attrs

from minionkit._messages import quoted
from minionkit.formats import FormatError
from minionkit.formats._internal import (
    MAX_BYTES,
    STORE_END,
    STORE_HEAD,
    YamlDocument,
    decode,
    outside_schedule,
    read_text,
)
from minionkit.jobs._internal import INTERNAL_PREFIX
from minionkit.store._errors import DamagedStore, StoreError
from minionkit.store._format.lines import (
    Bare,
    Block,
    Line,
    make_line,
    read_lines,
    walk,
    write_lines,
)

LOCAL, INTERNAL = "local", "internal"
VERSION = 1

_HEAD, _TAIL = f"{STORE_HEAD}\n".encode(), f"{STORE_END}\n".encode()
# What a backend loads in place of content that is too large to read.
OVERSIZED = b"\0oversized\0"
STAMP = b"# write "
_STAMP_LINE = re.compile(STAMP + rb"([0-9a-f]{16}(?: [0-9a-f]{16} (?:[0-9a-f]{2})*)?)\n")

Entries = dict[Any, Line]


@attrs.frozen(slots=False, eq=False, repr=False)
class StoreDocument:
    """The content of a store. Its mappings are shared between revisions, so never changed."""

    schedule: Entries = attrs.Factory(dict)  # what Salt sees: settings, local and internal jobs
    sources: dict[str, Entries] = attrs.Factory(dict)
    paused: dict[str, set[Any]] = attrs.Factory(dict)
    other_keys: Entries = attrs.Factory(dict)
    other_own_keys: Entries = attrs.Factory(dict)  # unknown keys under `minionkit:`

    def entries(self, source: str) -> Entries:
        """The mapping in which `source` keeps its jobs. Local and internal share one."""
        return self.schedule if source in (LOCAL, INTERNAL) else self.sources.get(source, {})

    @property
    def other_values(self) -> dict[Any, Any]:
        """The other top-level keys, such as `whens`, as plain data."""
        return {key: line.value for key, line in self.other_keys.items()}

    def tree(self) -> Block:
        """The layout. `schedule` comes last, so that a job can be appended with a shell."""
        own: dict[Any, Any] = {"version": _VERSION_LINE, **self.other_own_keys}
        if self.paused:
            own["paused"] = {
                source: make_line(
                    source, sorted(self.paused[source], key=lambda n: (str(n), repr(n)))
                )
                for source in sorted(self.paused)
            }
        if self.sources:
            own["sources"] = dict(sorted(self.sources.items()))
        tree: dict[Any, Any] = {"minionkit": own, **self.other_keys, "schedule": self.schedule}
        return tree

    def encode(self) -> bytes:
        """The text to store."""
        data = b"".join([_HEAD, write_lines(self.tree()), _TAIL])
        if len(data) > MAX_BYTES:
            raise StoreError(
                f"The schedule would pass the limit of {MAX_BYTES >> 20} MiB; nothing was "
                "changed. Move large arguments out of it."
            )
        return data


_VERSION_LINE = make_line(Bare("version"), VERSION)


@attrs.frozen(slots=False, eq=False, repr=False)
class Parsed:
    """A parsed document, with what is known of its text: line numbers, comments and quoting."""

    document: StoreDocument
    layout: Block | None = None  # if it was read in our layout, where lines may be reordered
    yaml: YamlDocument | None = None  # if it is not in our layout
    is_ours: bool = True  # it has the `minionkit:` key

    @property
    def would_lose(self) -> str | None:
        """What a rewrite cannot keep."""
        if self.yaml and self.yaml.has_comments:
            return "its comments cannot be kept"
        if self.yaml and any(path[0] == "schedule" for path in self.yaml.base60):
            return "its unquoted times, which Salt read as numbers, are now quoted"
        if self.yaml and self.yaml.aliased:
            return "its aliases are written out in full"
        return None

    def line(self, *path: object) -> int | None:
        """The line of the deepest key of `path` that has a line of its own."""
        if self.yaml:
            return self.yaml.line(*path)
        prefixes = (path[:length] for length in range(len(path), 0, -1))
        return next(filter(None, map(self._line_numbers.get, prefixes)), None)

    @cached_property
    def _line_numbers(self) -> dict[tuple[Any, ...], int]:
        paths = walk(self.layout or self.document.tree())
        return {path: number for number, path in enumerate(paths, start=2)}


def source_for(name: object) -> str:
    """The source that `name` belongs to when it stands under `schedule:`."""
    return INTERNAL if isinstance(name, str) and name.startswith(INTERNAL_PREFIX) else LOCAL


def is_source_name(source: object) -> bool:
    """Whether `source` can name a source."""
    return isinstance(source, str) and source.isprintable() and 0 < len(source) <= 200


def split_stamp(data: bytes) -> tuple[bytes, list[bytes]]:
    """`data` without the last line that `store/_fencing.py` adds, and that line's words."""
    start = data.rfind(b"\n", 0, -1) + 1
    found = _STAMP_LINE.fullmatch(data, start)
    return (data[:start], found[1].split(b" ")) if found else (data, [])


def read(data: bytes, label: str, earlier: StoreDocument | None = None) -> Parsed:
    """Parse stored text, reusing the unchanged lines of `earlier`. Raises DamagedStore(reason)."""
    blocks = (earlier.schedule, *earlier.sources.values()) if earlier else ()
    known = {line.text: line for entries in blocks for line in entries.values()}
    if data == OVERSIZED:
        raise DamagedStore(f"the file is larger than the limit of {MAX_BYTES >> 20} MiB")
    if data.startswith(b"SQLite format 3\0"):  # not damage, or the advice would be to move it away
        raise StoreError(f"{label} is a journal or other database, not a schedule; check the path")
    data = split_stamp(data)[0]
    if data.startswith(_HEAD) and data.endswith(_TAIL):
        layout = read_lines(data[len(_HEAD) : -len(_TAIL)], known)
        if layout is not None:
            _check_version(layout, label)
            document = _build(layout, lambda key, node: make_line(key, _value(node)))
            return Parsed(document, layout=layout, is_ours="minionkit" in layout)
    return _read_yaml(data, label, known)


def _read_yaml(data: bytes, label: str, known: Mapping[bytes, Line]) -> Parsed:
    def reuse(key: object, value: object) -> Line:
        try:
            line = make_line(key, value)
        except UnicodeEncodeError:  # JSON can spell it, and YAML cannot
            raise DamagedStore(f"{quoted(key)} holds half of a surrogate pair") from None
        return known.get(line.text, line)

    if b"\0" * 8 in data or (data and not data.strip(b"\0")):  # no text has such a run
        raise DamagedStore("it is filled with NUL bytes, in whole or in part")
    try:
        text, has_markers = _without_markers(decode(data)[0])
        yaml = read_text(text)
    except FormatError as error:
        raise DamagedStore(str(error).rstrip(".")) from None
    top = yaml.value
    if top is None:
        raise DamagedStore("it is empty or cut short")
    if not isinstance(top, dict):
        raise DamagedStore("it is not a mapping with a `schedule:` key")
    _check_version(top, label)
    if has_markers and top.get("schedule", {}) is None:
        if any(found.job for found in outside_schedule(top, yaml.line, yaml.aliased)):
            raise DamagedStore("its jobs are not indented under `schedule:`")
        top["schedule"] = {}  # someone deleted the last job's line
    _keep_unquoted(yaml)
    return Parsed(_build(top, reuse), yaml=yaml, is_ours="minionkit" in top)


def _without_markers(text: str) -> tuple[str, bool]:
    """Blank the store's first and last comment lines, and tell whether they were there."""
    rows = text.split("\n")
    bare = [row.strip() for row in rows]
    if STORE_HEAD not in bare:
        return text, False
    ends = [number for number, row in enumerate(bare) if row == STORE_END]
    if not ends:
        raise DamagedStore(f'it is cut short, or an edit removed its last line, "{STORE_END}"')
    # The least indented, since a script among a job's arguments may have such a line too.
    end = min(ends, key=lambda number: rows[number].index(STORE_END))
    rows[bare.index(STORE_HEAD)] = rows[end] = ""
    return "\n".join(rows), True


def _keep_unquoted(yaml: YamlDocument) -> None:
    """Keep `1:30` unquoted in the other top-level keys, where Salt reads it as a number."""
    for path in yaml.base60:
        if path[0] not in ("schedule", "minionkit"):
            parent = reduce(getitem, path[:-1], yaml.value)
            parent[path[-1]] = Bare(parent[path[-1]])


def _check_version(top: Mapping[Any, Any], label: str) -> None:
    own = _mapping(top.get("minionkit", {}), "minionkit")
    version = _value(own.get("version", VERSION))
    if isinstance(version, str) and re.fullmatch("[0-9]{1,9}", version):
        version = int(version)
    if type(version) in (int, float) and version > VERSION:
        raise StoreError(
            f"{label} has format version {quoted(version)}, and this minionkit knows only "
            f"version {VERSION}. Upgrade minionkit."
        )
    if version != VERSION:
        raise DamagedStore(f"its format version is {quoted(version)}, not {VERSION}")


def _build(top: Mapping[Any, Any], line: Callable[[Any, Any], Line]) -> StoreDocument:
    def entries(mapping: Mapping[Any, Any], *skip: str) -> Entries:
        return {
            key: node if type(node) is Line else line(key, node)
            for key, node in mapping.items()
            if key not in skip
        }

    if "schedule" not in top:
        raise DamagedStore("it has no `schedule:` key")
    own = _mapping(top.get("minionkit", {}), "minionkit")
    sources = {key: _mapping(jobs, key, nullable=True) for key, jobs in _by_source(own, "sources")}
    if LOCAL in sources or INTERNAL in sources:
        raise DamagedStore("local and internal jobs stand under `sources:`, not under `schedule:`")
    return StoreDocument(
        schedule=entries(_mapping(top["schedule"], "schedule")),
        sources={source: entries(jobs) for source, jobs in sources.items() if jobs},
        paused={source: _names(names) for source, names in _by_source(own, "paused")},
        other_keys=entries(top, "minionkit", "schedule"),
        other_own_keys=entries(own, "version", "sources", "paused"),
    )


def _by_source(own: Mapping[Any, Any], key: str) -> Iterator[tuple[str, Any]]:
    for source, node in _mapping(own.get(key), key, nullable=True).items():
        if not is_source_name(source):
            raise DamagedStore(f"{quoted(source)} under `{key}:` is not the name of a source")
        yield source, node


def _names(node: object) -> set[Any]:
    names = _value(node)
    if not isinstance(names, list) or any(isinstance(name, dict | list) for name in names):
        raise DamagedStore("`paused:` does not give each source a list of names")
    return set(names)


def _mapping(node: object, key: str, *, nullable: bool = False) -> Mapping[Any, Any]:
    if node is None and nullable:  # deleting the last line under a key leaves null
        return {}
    value = node.value if isinstance(node, Line) else node
    if not isinstance(value, dict):
        found = "nothing" if value is None else f"a {type(value).__name__}"
        raise DamagedStore(
            f"{quoted(key)} holds {found}, not a mapping (an empty one is written {{}})"
        )
    return value


def _value(node: object) -> Any:
    """The plain data of a node of our layout."""
    if isinstance(node, dict):
        return {key: _value(item) for key, item in node.items()}
    return node.value if isinstance(node, Line) else node
