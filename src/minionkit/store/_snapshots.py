"""Reads a backend, parsing each revision once, and compares it with the last write."""

import hashlib
from collections.abc import Iterator

import attrs

from minionkit._messages import quoted
from minionkit.jobs import Problem
from minionkit.jobs._internal import SETTINGS, problem
from minionkit.store._backend import Backend, Stored, split_stamp
from minionkit.store._document import LOCAL, NEVER_WRITTEN, Document, Parsed, read
from minionkit.store._entries import is_disabled
from minionkit.store._errors import DamagedStore, StoreError
from minionkit.store._lines import key_text

_MAX_NAMES = 10  # in one message
_EMPTY = Parsed(NEVER_WRITTEN, Document())
_DELETED = problem(
    "warning",
    "file-deleted",
    "the schedule was deleted, or its folder or link is gone, so its last good copy is in use",
    "any write, or recover(), restores it; to empty a source, sync it with {}",
)


@attrs.frozen(eq=False)
class Snapshot:
    """What a store holds at one revision of its backend.

    Attributes:
        stored: The backend's content.
        parsed: The text to serve: that content, or its last good copy if it was deleted.
        revision: What users see: "0" for no content. Unlike the backend's, it outlasts a no-op.
        last_write: The latest text that a store is known to have written.
        losses: What has gone since that write, other than through a store.
        serial: That of the content's stamp.
    """

    stored: Stored
    parsed: Parsed = _EMPTY
    revision: str = "0"
    last_write: bytes | None = None
    losses: tuple[Problem, ...] = ()
    serial: int = 0

    @property
    def is_deleted(self) -> bool:
        """Whether there was content once, and it is gone."""
        return self.stored.data is None and bool(self.losses)

    @property
    def needs_saving(self) -> bool:
        """Whether even a write that changes nothing must restore the content, or renew its copy."""
        if self.stored.data is None:
            return self.is_deleted
        return self.last_write != self.parsed.text and not self.parsed.is_hand_written


class Snapshots:
    """The store's cache: the last snapshot. It is immutable, so threads and forks need no lock."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._known = Snapshot(Stored(None, ""))
        self._damage: tuple[str, str] | None = None  # a revision, and what is wrong with it

    def latest(self, *, check_copy: bool = False) -> Snapshot:
        """Load the backend's content, or raise DamagedStore.

        `check_copy` compares even a known revision with the copy: a stale editor can restore one.
        """
        known = self._known  # before the load, or another thread's could look like a rollback
        stored = self._backend.load()
        if stored.data is None:
            found = self._missing(stored, known)
        elif stored.revision != known.stored.revision or known.losses or check_copy:
            found = self._present(stored, stored.data, known)
        else:
            return known
        if found.losses and self._backend.load().revision != stored.revision:
            return attrs.evolve(found, losses=())  # the copy is of a write that came meanwhile
        self._known = found
        return found

    def remember(self, stored: Stored, parsed: Parsed) -> str:
        """Note our own write, which then needs no parsing, and return its revision."""
        revision, serial = _revision(parsed.text), split_stamp(stored.data or b"")[1]
        self._known = Snapshot(stored, parsed, revision, parsed.text, (), serial)
        return revision

    def parse_copy(self, copy: bytes | None) -> Parsed | None:
        """Parse a copy of an earlier text, unless it is missing or damaged."""
        known = self._known.parsed
        if copy is None or copy == known.text:
            return None if copy is None else known
        try:
            return read(copy, str(self._backend), known)
        except DamagedStore:
            return None

    def _present(self, stored: Stored, data: bytes, known: Snapshot) -> Snapshot:
        text, serial = split_stamp(data)
        is_later_write = serial > known.serial
        last_write = text if is_later_write else self._backend._last_good(text) or known.last_write
        if known.stored.data and (text, last_write) == (known.parsed.text, known.last_write):
            return attrs.evolve(known, stored=stored, serial=serial)
        parsed = self._parse(text, stored.revision, known.parsed)
        copy = None if last_write == text else self.parse_copy(last_write)
        losses = tuple(_dropped(copy.document, parsed)) if copy else ()
        return Snapshot(stored, parsed, _revision(text), last_write, losses, serial)

    def _missing(self, stored: Stored, known: Snapshot) -> Snapshot:
        copy = self._backend._last_good() or known.last_write
        if copy is None and known.parsed is _EMPTY:
            return Snapshot(stored)
        if known.is_deleted and copy == known.last_write:
            return attrs.evolve(known, stored=stored)
        parsed = self.parse_copy(copy) or known.parsed
        if parsed is _EMPTY and copy != NEVER_WRITTEN:
            raise DamagedStore(
                f"{self._backend} was deleted, and its last good copy is damaged. Repair the "
                "copy, or move it away to start with an empty schedule."
            )
        return Snapshot(stored, parsed, last_write=copy, losses=(_DELETED,))

    def _parse(self, text: bytes, revision: str, known: Parsed) -> Parsed:
        damage = self._damage
        if damage is None or damage[0] != revision:
            try:
                return known if text == known.text else read(text, str(self._backend), known)
            except DamagedStore as error:
                self._damage = damage = revision, str(error)
        raise self._damaged(text, damage[1])

    def _damaged(self, text: bytes, reason: str) -> StoreError:
        other_way = (
            "call recover() to restore the last acknowledged write"
            if self._backend._last_good(text)
            else "move it away and start again: there is no good copy to recover"
        )
        return DamagedStore(
            f"{self._backend} is damaged: {reason}. Nothing was changed. Repair it by hand, or "
            f"{other_way}."
        )


def _revision(text: bytes) -> str:
    return "0" if text == NEVER_WRITTEN else hashlib.sha256(text).hexdigest()[:32]


def _dropped(copy: Document, parsed: Parsed) -> Iterator[Problem]:
    """What a rewrite by another program, or a return to a backup, left out."""
    document, (_, *others) = parsed.document, copy.by_precedence()
    cause = "an editor, another program or a restored backup"
    if others and not parsed.own_key:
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
        and not (elsewhere and key_text(name) in elsewhere)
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
        before, after = copy.entries(source).get(name), document.entries(source).get(name)
        was_off = source != LOCAL or is_disabled(before)
        if was_off and (after or name in SETTINGS) and not is_disabled(after):
            yield name


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMES:,} more" if len(names) > _MAX_NAMES else ""
    return ", ".join(map(quoted, names[:_MAX_NAMES])) + more
