"""Turns a backend's content into a document, once for each revision, or names its damage."""

import attrs

from minionkit._messages import quoted
from minionkit.formats._internal import problem
from minionkit.jobs import Problem
from minionkit.store._backend import Backend, Stored
from minionkit.store._errors import DamagedStore, StoreError
from minionkit.store._format.document import Parsed, StoreDocument, read


@attrs.frozen(eq=False)
class Revision:
    """One revision, parsed, and what it lacks of the last good copy."""

    stored: Stored
    parsed: Parsed
    dropped: tuple[str, ...] = ()  # the sources that another program's rewrite left out
    is_deleted: bool = False
    is_own_write: bool = False  # so its data is exactly what its document encodes to

    def loss(self, kept: str | None = None) -> tuple[Problem, ...]:
        """A warning, if jobs are only in the copy. A write tells where it has `kept` that."""
        if self.is_deleted:
            code, message = "file-deleted", "the file was deleted, so the schedule starts empty"
            hint = f"its jobs are in {kept}" if kept else "if that was not meant, call recover()"
        elif self.dropped:
            code, names = "sources-dropped", ", ".join(map(quoted, self.dropped))
            message = f"another program rewrote the schedule without the jobs and pauses of {names}"
            hint = f"sync them again; they are still in {kept or 'the last good copy'}"
        else:
            return ()
        return (problem("warning", code, message, hint),)


class RevisionCache:
    """Caches the last parsed revision, as an immutable value: threads and forks need no lock."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._state: Revision | None = None
        self._damage: tuple[str, str] | None = None  # a revision, and what is wrong with it

    def latest(self) -> Revision:
        """Load and parse the backend's content."""
        return self.open(self._backend.load())

    def open(self, stored: Stored) -> Revision:
        """Parse `stored`, or raise DamagedStore."""
        if stored.data is None:
            return self._open_missing(stored)
        state, damage = self._state, self._damage
        if state and state.stored.revision == stored.revision:
            return state
        if damage and damage[0] == stored.revision:
            raise self._damaged(damage[1])
        earlier = state.parsed.document if state else None
        try:
            parsed = read(stored.data, str(self._backend), earlier)
        except DamagedStore as error:
            self._damage = stored.revision, str(error)
            raise self._damaged(str(error)) from None
        self._state = state = Revision(stored, parsed, self._dropped(parsed))
        return state

    def saved(self, stored: Stored, document: StoreDocument) -> None:
        """Remember our own write, which then needs no parsing."""
        self._state = Revision(stored, Parsed(document), is_own_write=True)

    def good_copy(self) -> tuple[bytes, StoreDocument] | None:
        """The backend's copy of the last write, if it is there and whole."""
        copy = self._copy()
        try:
            return (copy, read(copy, str(self._backend)).document) if copy else None
        except DamagedStore:
            return None

    def _copy(self) -> bytes | None:
        try:
            return self._backend._last_good()
        except StoreError as error:
            if isinstance(error.__cause__, PermissionError):
                return None  # whoever may read the file may lack the right to read its copy
            raise

    def _open_missing(self, stored: Stored) -> Revision:
        if self._backend._last_good() is None:
            return Revision(stored, Parsed(StoreDocument()))
        # The very first write may have come between the two reads.
        if (again := self._backend.load()).data is not None:
            return self.open(again)
        return Revision(stored, Parsed(StoreDocument()), is_deleted=True)

    def _dropped(self, parsed: Parsed) -> tuple[str, ...]:
        copy = None if parsed.is_ours else self.good_copy()
        return tuple(sorted(copy[1].sources)) if copy else ()

    def _damaged(self, reason: str) -> StoreError:
        other_way = (
            "call recover() to restore the last acknowledged write"
            if self._copy()
            else "move it away to start with an empty schedule: there is no good copy to recover"
        )
        return DamagedStore(
            f"{self._backend} is damaged: {reason}. Nothing was changed. Repair it by hand, or "
            f"{other_way}."
        )
