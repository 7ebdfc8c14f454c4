"""Reads a backend, parsing each revision once, and compares it with the last write."""

from collections.abc import Iterator
from contextlib import suppress

import attrs

from minionkit._messages import quoted
from minionkit.jobs import Problem
from minionkit.jobs._internal import SETTINGS, problem
from minionkit.store._backend import Backend, Stamp, Stored, split_stamp
from minionkit.store._document import EMPTY, LOCAL, OWN_KEY_1, Document, Parsed, is_disabled, read
from minionkit.store._errors import DamagedStore
from minionkit.store._lines import flow

_MAX_NAMES = 10  # in one message
_DELETED = problem(
    "warning",
    "file-deleted",
    "the schedule was deleted, or its folder or link is gone, so its last good copy is in use",
    "any write, or recover(), restores it; to empty a source, sync it with {}",
)


@attrs.frozen(eq=False)
class Snapshot:
    """What a store knows at one revision of its backend.

    Attributes:
        stored: The backend's content.
        parsed: That content, or the last good one if it is deleted or damaged.
        last_write: The latest text that a store is known to have written.
        stamp: That of the last good content.
        losses: What has gone since the last write, other than through a store.
        damage: Why there is nothing to serve.
        needs_saving: Whether even a no-op write must restore, convert or copy the content.
    """

    stored: Stored
    parsed: Parsed = EMPTY
    last_write: Parsed | None = None
    stamp: Stamp = attrs.Factory(Stamp)
    losses: tuple[Problem, ...] = ()
    damage: str | None = None
    needs_saving: bool = False

    @property
    def revision(self) -> str:
        """The revision that users see: "0" for no content."""
        return "0" if self.stored.data is None else self.parsed.revision

    @property
    def is_deleted(self) -> bool:
        """Whether there was content once, and it is gone."""
        return _DELETED in self.losses


class Snapshots:
    """The store's cache: the last snapshot. It is immutable, so threads and forks need no lock."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._known = Snapshot(Stored(None, ""))

    def latest(self, *, check_copy: bool = False) -> Snapshot:
        """Load the backend's content, which may be damaged.

        `check_copy` compares even a known file with its copy, since a stale editor can restore
        one. Content with a stamp needs no such check.
        """
        known = self._known  # before the load, or another thread's could look like a rollback
        stored = self._backend.load()
        if stored.data is None:
            found = self._missing(stored, known)
        elif stored != known.stored or known.losses or (check_copy and not known.stamp.ids):
            found = self._present(stored, stored.data, known)
        else:
            return known
        if found.losses and self._backend.load() != stored:
            return attrs.evolve(found, losses=())  # the copy is of a write that came meanwhile
        self._known = found
        return found

    def remember(self, stored: Stored, parsed: Parsed) -> None:
        """Note our own write, which then needs no parsing."""
        self._known = Snapshot(stored, parsed, parsed, split_stamp(stored.data or b"")[1])

    def parse_copy(self, copy: bytes | None) -> Parsed | None:
        """Parse a copy of an earlier text, unless it is missing or damaged."""
        with suppress(DamagedStore):
            return None if copy is None else self._parse(copy)
        return None

    def _parse(self, text: bytes) -> Parsed:
        known = self._known
        for parsed in (known.parsed, known.last_write):
            if parsed and parsed.text == text:
                return parsed
        return read(text, known.parsed, str(self._backend))

    def _present(self, stored: Stored, data: bytes, known: Snapshot) -> Snapshot:
        text, stamp = split_stamp(data)
        try:
            parsed = self._parse(text)
        except DamagedStore as error:
            return attrs.evolve(known, stored=stored, losses=(), damage=f"is damaged: {error}")
        copy = text if stamp.follows(known.stamp) else self._backend._last_good(text)
        last_write = parsed if copy == text else self.parse_copy(copy) or known.last_write
        if known.losses and (stored, last_write) == (known.stored, known.last_write):
            return known
        losses = _dropped(last_write, parsed) if last_write and last_write is not parsed else ()
        is_outdated = copy != text or parsed.document.own_key == OWN_KEY_1
        is_due = is_outdated and not parsed.is_hand_written
        return Snapshot(stored, parsed, last_write, stamp, tuple(losses), needs_saving=is_due)

    def _missing(self, stored: Stored, known: Snapshot) -> Snapshot:
        text = self._backend._last_good()
        copy = self.parse_copy(text)
        last_write = copy or known.last_write
        # What was last read includes any edits by hand, so it is better unless it is out of date.
        is_current = last_write is known.last_write and (known.is_deleted or not known.losses)
        parsed = known.parsed if is_current or copy is None else copy
        if parsed is not EMPTY:
            return Snapshot(stored, parsed, last_write, known.stamp, (_DELETED,), needs_saving=True)
        if text is not None and copy is None:
            return Snapshot(stored, damage="was deleted, and its last good copy is damaged")
        return Snapshot(stored)


def _dropped(last_write: Parsed, parsed: Parsed) -> Iterator[Problem]:
    """What a rewrite by another program, or a return to a backup, left out."""
    copy, document = last_write.document, parsed.document
    others, cause = copy.by_precedence()[1:], "an editor, another program or a restored backup"
    if others and not document.own_key:
        message = f"{cause} dropped the jobs and pauses of {_listed(others)}"
        yield problem("warning", "sources-dropped", message, "sync them again")
        others = []
    # A job that was only indented wrongly is kept, and has a warning of its own.
    strays = (*document.other_keys.values(), *document.unknown_keys.values())
    elsewhere = b"\n".join(line.text for line in strays)
    jobs = [
        name
        for source in (LOCAL, *others)
        for name in copy.sources[source]
        if name not in document.entries(source)
        and name not in SETTINGS
        and flow(name) + b": " not in elsewhere
    ]
    if jobs:
        hint = "if that was not meant, write them again"
        yield problem("warning", "jobs-dropped", f"{cause} dropped {_listed(jobs)}", hint)
    if resumed := sorted(_resumed(copy, document), key=str):
        message = f"{cause} undid the pause of {_listed(resumed)}"
        yield problem("warning", "pauses-dropped", message, "if that was not meant, pause again")


def _resumed(copy: Document, document: Document) -> Iterator[str]:
    """The jobs that lost their record under `paused`. Editing just `enabled` is a plain resume."""
    for source, name in copy.paused - document.paused:
        line = document.entries(source).get(name)
        if copy.is_paused(source, name) and (line or name in SETTINGS) and not is_disabled(line):
            yield name


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMES:,} more" if len(names) > _MAX_NAMES else ""
    return ", ".join(map(quoted, names[:_MAX_NAMES])) + more
