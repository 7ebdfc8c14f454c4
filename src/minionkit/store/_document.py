"""A store's content as data, and the text that a store writes for it."""

import hashlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import attrs

from minionkit.formats._internal import STORE_END, STORE_HEAD
from minionkit.jobs._internal import INTERNAL_PREFIX, BadValue, flag
from minionkit.store._lines import Line, make_line, write_lines

LOCAL, INTERNAL = "local", "internal"
ENABLED = "enabled"  # both a job's key and the setting for the whole schedule
OWN_KEY, VERSION = "minionkit_store", 2
HEAD, TAIL = f"{STORE_HEAD}\n".encode(), f"\n{STORE_END}\n".encode()
# Stands for missing content. It lacks the store's own block, so no write gives this text.
NEVER_WRITTEN = HEAD + b"schedule: {}" + TAIL

Entries = dict[Any, Line]


@attrs.define(slots=False, eq=False, repr=False)
class Document:
    """The content of a store. Only an edit's own copy of one is ever changed.

    Attributes:
        text: What is stored, without any stamp.
        sources: The jobs and settings of each source. LOCAL holds the internal jobs too.
        paused: The record of pauses, as pairs of a source and a name.
        other_keys: The top-level keys that are not the store's, such as `whens`.
        unknown_keys: The keys in the store's own block that it does not know.
        own_key: The key of that block, unless another program left it out.
        yaml: The data with its line numbers and quoting, if it took a full YAML parser.
        is_hand_written: Whether a rewrite may lose something, such as a comment.
    """

    text: bytes
    sources: dict[str, Entries]
    paused: set[tuple[str, Any]]
    other_keys: dict[Any, Any]
    unknown_keys: dict[Any, Any]
    own_key: str | None = OWN_KEY
    yaml: Mapping[Any, Any] | None = None
    is_hand_written: bool = False

    @cached_property
    def revision(self) -> str:
        """The revision that users see. Unlike a backend's, it outlasts a no-op write."""
        return "0" if self.text == NEVER_WRITTEN else hashlib.sha256(self.text).hexdigest()[:32]

    def copy(self) -> "Document":
        """A copy to edit. It has no text until `encode` gives it one."""
        sources = {source: dict(entries) for source, entries in self.sources.items()}
        return Document(b"", sources, set(self.paused), self.other_keys, self.unknown_keys)

    def entries(self, source: str) -> Entries:
        """The jobs and settings of `source`, if there is one."""
        return self.sources.get(source, {})

    def by_precedence(self) -> list[str]:
        """The sources, in the order in which they win a name."""
        return [LOCAL, *sorted(self.sources.keys() - {LOCAL})]

    def sources_of(self, name: object) -> list[str]:
        """The sources that have `name`, the winner first."""
        return [source for source in self.by_precedence() if name in self.sources[source]]

    def is_paused(self, source: str, name: object) -> bool:
        """Whether a pause is in force. Where Salt sees it, `enabled: true` by hand ends it."""
        line = self.entries(source).get(name) if (source, name) in self.paused else None
        return line is not None and (source != LOCAL or line.is_aside or is_disabled(line))

    def encode(self) -> bytes:
        """The text to store. `schedule` comes last, so that a job can be appended with a shell."""
        paused: dict[str, list[Any]] = {}
        for source, name in sorted(self.paused, key=repr):
            paused.setdefault(source, []).append(name)
        schedule = dict(self.sources[LOCAL])
        aside = [name for name, line in schedule.items() if line.is_aside]
        parts = {
            "version": VERSION,
            **_as_lines(self.unknown_keys),
            "paused": paused,
            "set_aside": {name: schedule.pop(name) for name in aside},
            "sources": {name: self.sources[name] for name in self.by_precedence()[1:]},
        }
        own = {key: part for key, part in parts.items() if part}
        top = {OWN_KEY: own, **_as_lines(self.other_keys), "schedule": schedule}
        return HEAD + write_lines(top) + TAIL


EMPTY = Document(NEVER_WRITTEN, {LOCAL: {}}, set(), {}, {}, own_key=None)


def _as_lines(mapping: Mapping[Any, Any]) -> Entries:
    return {key: make_line(key, value) for key, value in mapping.items()}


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


def source_for(name: object) -> str:
    """The source that `name` belongs to when it stands under `schedule:`."""
    return INTERNAL if isinstance(name, str) and name.startswith(INTERNAL_PREFIX) else LOCAL
