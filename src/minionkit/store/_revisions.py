"""Parses a backend's content, once for each revision, and finds what is damaged or missing."""

from collections.abc import Iterator

import attrs

from minionkit._messages import quoted
from minionkit.jobs import Problem
from minionkit.jobs._internal import SETTINGS, problem
from minionkit.store._backend import Backend, Stored
from minionkit.store._errors import DamagedStore, StoreError
from minionkit.store._format.document import LOCAL, Parsed, StoreDocument, read
from minionkit.store._format.lines import key_text
from minionkit.store._merge import is_disabled

_MAX_NAMES = 10  # in one message


@attrs.frozen(eq=False)
class Revision:
    """One revision, parsed, and what it lacks of the last good copy."""

    stored: Stored
    parsed: Parsed
    losses: tuple[Problem, ...] = ()  # the jobs and pauses that another program removed
    copy: bytes | None = None  # content that still has what was lost
    is_own_write: bool = False

    @property
    def is_deleted(self) -> bool:
        """Whether the content was there once, and is gone."""
        return self.stored.data is None and bool(self.losses)

    @property
    def is_canonical(self) -> bool:
        """Whether the data is exactly as the store writes it."""
        return self.is_own_write or self.stored.data == self.parsed.document.encode()


_DELETED = problem(
    "warning",
    "file-deleted",
    "the file was deleted, or its folder or link is gone, so the schedule starts empty",
    "if that was not meant, call recover()",
)


class RevisionCache:
    """Caches the last parsed revision, as an immutable value: threads and forks need no lock."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._state: Revision | None = None  # never that of missing content
        self._damage: tuple[str, str] | None = None  # a revision, and what is wrong with it

    def latest(self) -> Revision:
        """Load and parse the backend's content."""
        return self.open(self._backend.load())

    def open(self, stored: Stored) -> Revision:
        """Parse `stored`, or raise DamagedStore."""
        state, damage = self._state, self._damage
        if stored.data is None:
            return self._open_missing(stored, state)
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
        return self._compared_with_copy(Revision(stored, parsed))

    def before_write(self) -> Revision:
        """`latest`, compared with the copy again: a stale editor can restore a cached revision."""
        cached, state = self._state, self.latest()
        return self._compared_with_copy(state) if state is cached else state

    def _compared_with_copy(self, state: Revision) -> Revision:
        """Find what `state` lacks, and cache the result."""
        data = state.stored.data
        losses: tuple[Problem, ...] = ()
        copy = self._copy(data)
        if copy != data and (before := self._parse_copy(copy, state.parsed.document)):
            losses = tuple(_dropped(before, state.parsed))
        if losses and self._backend.load().revision != state.stored.revision:
            return state  # the copy is of a later write
        if losses or state.losses:
            state = attrs.evolve(state, losses=losses, copy=copy if losses else None)
        self._state = state
        return state

    def saved(self, stored: Stored, document: StoreDocument) -> None:
        """Remember our own write, which then needs no parsing."""
        self._state = Revision(stored, Parsed(document), is_own_write=True)

    def restorable(self, stored: Stored) -> bytes | None:
        """A whole copy to put in place of `stored`, which is damaged or missing."""
        copy = self.open(stored).copy if stored.data is None else self._copy()
        return copy if self._parse_copy(copy) else None

    def _parse_copy(
        self, copy: bytes | None, similar: StoreDocument | None = None
    ) -> StoreDocument | None:
        try:
            return read(copy, str(self._backend), similar).document if copy else None
        except DamagedStore:
            return None

    def _copy(self, current: bytes | None = None) -> bytes | None:
        try:
            if (copy := self._backend._last_good()) == current or current is None:
                return copy
            # A save of `current` may be about to renew the copy, or may just have done so.
            return current if self._backend._is_being_saved(current) else self._backend._last_good()
        except StoreError as error:
            if isinstance(error.__cause__, PermissionError):
                return None  # whoever may read the file may lack the right to read its copy
            raise

    def _open_missing(self, stored: Stored, last_seen: Revision | None) -> Revision:
        copy = self._backend._last_good() or (last_seen.stored.data if last_seen else None)
        if copy is None:
            return Revision(stored, Parsed(StoreDocument()))
        # The very first write may have come between the two reads.
        if (again := self._backend.load()).data is not None:
            return self.open(again)
        return Revision(stored, Parsed(StoreDocument()), (_DELETED,), copy)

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


def _dropped(copy: StoreDocument, parsed: Parsed) -> Iterator[Problem]:
    """What another program's rewrite left out."""
    document, sources = parsed.document, [LOCAL, *copy.sources]
    if copy.sources and not parsed.is_ours:
        names, sources = _listed(sorted(copy.sources)), [LOCAL]
        message = f"another program rewrote the schedule without the jobs and pauses of {names}"
        hint = "sync them again; they are still in the last good copy"
        yield problem("warning", "sources-dropped", message, hint)
    # A job that was only indented wrongly is kept, and has a warning of its own.
    others = (*document.other_keys.values(), *document.other_own_keys.values())
    elsewhere = b"\n".join(line.text for line in others)
    jobs = [
        name
        for source in sources
        for name in copy.entries(source)
        if name not in document.entries(source)
        and name not in SETTINGS
        and not (elsewhere and key_text(name) in elsewhere)
    ]
    if jobs:
        message = f"an editor or another program rewrote the schedule without {_listed(jobs)}"
        hint = "if that was not meant, write them again; they are still in the last good copy"
        yield problem("warning", "jobs-dropped", message, hint)
    if resumed := sorted(_resumed(copy, document), key=str):
        message = f"an editor or another program undid the pause of {_listed(resumed)}"
        yield problem("warning", "pauses-dropped", message, "if that was not meant, pause again")


def _resumed(copy: StoreDocument, document: StoreDocument) -> Iterator[str]:
    """The jobs that lost their record under `paused`. Editing just `enabled` is a plain resume."""
    for source, names in copy.paused.items():
        before, after = copy.entries(source), document.entries(source)
        for name in names.difference(document.paused.get(source, ())):
            was_off = before is not copy.schedule or is_disabled(before.get(name))
            if was_off and (name in after or name in SETTINGS) and not is_disabled(after.get(name)):
                yield name


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMES:,} more" if len(names) > _MAX_NAMES else ""
    return ", ".join(map(quoted, names[:_MAX_NAMES])) + more
