"""What a store knows of its backend, and how that follows from what it knew before."""

from collections.abc import Iterator
from contextlib import suppress

import attrs

from minionkit._messages import quoted
from minionkit.jobs import Problem
from minionkit.jobs._internal import SETTINGS, problem
from minionkit.store._backend import Backend, Stamp, Stored, split_stamp
from minionkit.store._document import EMPTY, LOCAL, Document, is_disabled
from minionkit.store._errors import DamagedStore
from minionkit.store._reader import OWN_KEY_1, read
from minionkit.store._view import StoredSchedule

_MAX_NAMES = 10  # in one message
_NO_STAMP = Stamp()
_DELETED = problem(
    "warning",
    "file-deleted",
    "the schedule was deleted, or its folder or link is gone, so its last good copy is in use",
    "any write, or recover(), restores it; to empty a source, sync it with {}",
)


@attrs.define(eq=False)
class Snapshot:
    """One revision of a backend, parsed. The latest is a store's only cache.

    Nothing but `schedule` ever changes, so threads and forks share it with no lock.

    Attributes:
        stored: The backend's content.
        document: That content, or the last good one if it is deleted or damaged.
        last_write: The latest content that a store is known to have written.
        stamp: That of the last good content.
        losses: What has gone since the last write, other than through a store.
        damage: Why there is nothing to serve.
        needs_saving: Whether even a no-op write must restore, convert or copy the content.
        schedule: What `read()` gives, once it has been asked.
    """

    stored: Stored
    document: Document = EMPTY
    last_write: Document | None = None
    stamp: Stamp = _NO_STAMP
    losses: tuple[Problem, ...] = ()
    damage: str | None = None
    needs_saving: bool = False
    schedule: StoredSchedule | None = None

    @property
    def revision(self) -> str:
        """The revision that users see: "0" for no content."""
        return "0" if self.stored.data is None else self.document.revision

    @property
    def is_deleted(self) -> bool:
        """Whether there was content once, and it is gone."""
        return _DELETED in self.losses

    def refreshed(self, backend: Backend, *, check_copy: bool = False) -> "Snapshot":
        """The backend's snapshot now, which may be this one, or damaged.

        `check_copy` compares even a known file with its copy, since a stale editor can restore
        one. Content with a stamp needs no such check.
        """
        stored = backend.load()
        if stored.data is None:
            found = self._missing(backend, stored)
        elif stored != self.stored or self.losses or (check_copy and not self.stamp.ids):
            found = self._present(backend, stored, stored.data)
        else:
            return self
        is_alike = found.document is self.document and found.losses == self.losses
        if is_alike and found.revision == self.revision:
            found.schedule = self.schedule
        return found

    def parse_copy(self, backend: Backend, copy: bytes | None) -> Document | None:
        """Parse a copy of an earlier text, unless it is missing or damaged."""
        with suppress(DamagedStore):
            return None if copy is None else self._parse(backend, copy)
        return None

    def _parse(self, backend: Backend, text: bytes) -> Document:
        for document in (self.document, self.last_write):
            if document and document.text == text:
                return document
        return read(text, self.document, str(backend))

    def _present(self, backend: Backend, stored: Stored, data: bytes) -> "Snapshot":
        text, stamp = split_stamp(data)
        try:
            document = self._parse(backend, text)
        except DamagedStore as error:
            damage = f"is damaged: {error}"
            return Snapshot(stored, self.document, self.last_write, self.stamp, damage=damage)
        copy = text if stamp.follows(self.stamp) else backend._last_good(text)
        last_write = document if copy == text else self.parse_copy(backend, copy) or self.last_write
        if self.losses and (stored, last_write) == (self.stored, self.last_write):
            return self
        losses = _dropped(last_write, document) if last_write and last_write is not document else ()
        is_due = (copy != text or document.own_key == OWN_KEY_1) and not document.is_hand_written
        return Snapshot(stored, document, last_write, stamp, tuple(losses), needs_saving=is_due)

    def _missing(self, backend: Backend, stored: Stored) -> "Snapshot":
        text = backend._last_good()
        copy = self.parse_copy(backend, text)
        last_write = copy or self.last_write
        # What was last read includes any edits by hand, so it is better unless it is out of date.
        is_current = last_write is self.last_write and (self.is_deleted or not self.losses)
        best = self.document if is_current or copy is None else copy
        if best is not EMPTY:
            return Snapshot(stored, best, last_write, self.stamp, (_DELETED,), needs_saving=True)
        if text is not None and copy is None:
            return Snapshot(stored, damage="was deleted, and its last good copy is damaged")
        return Snapshot(stored)


def _dropped(copy: Document, document: Document) -> Iterator[Problem]:
    """What a rewrite by another program, or a return to a backup, left out."""
    others, cause = copy.by_precedence()[1:], "an editor, another program or a restored backup"
    if others and not document.own_key:
        message = f"{cause} dropped the jobs and pauses of {_listed(others)}"
        yield problem("warning", "sources-dropped", message, "sync them again")
        others = []
    # A job that was only indented wrongly is kept, and has a warning of its own.
    elsewhere = {*_keys_in(document.other_keys), *_keys_in(document.unknown_keys)}
    jobs = [
        name
        for source in (LOCAL, *others)
        for name in copy.sources[source]
        if name not in document.entries(source) and name not in SETTINGS and name not in elsewhere
    ]
    if jobs:
        hint = "if that was not meant, write them again"
        yield problem("warning", "jobs-dropped", f"{cause} dropped {_listed(jobs)}", hint)
    if resumed := sorted(_resumed(copy, document), key=str):
        message = f"{cause} undid the pause of {_listed(resumed)}"
        yield problem("warning", "pauses-dropped", message, "if that was not meant, pause again")


def _keys_in(value: object) -> Iterator[object]:
    for key, item in value.items() if isinstance(value, dict) else ():
        yield key
        yield from _keys_in(item)


def _resumed(copy: Document, document: Document) -> Iterator[str]:
    """The jobs that lost their record under `paused`. Editing just `enabled` is a plain resume."""
    for source, name in copy.paused - document.paused:
        line = document.entries(source).get(name)
        if copy.is_paused(source, name) and (line or name in SETTINGS) and not is_disabled(line):
            yield name


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMES:,} more" if len(names) > _MAX_NAMES else ""
    return ", ".join(map(quoted, names[:_MAX_NAMES])) + more
