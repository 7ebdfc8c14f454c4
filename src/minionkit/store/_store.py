"""The store: reads the latest snapshot, and commits edits to it by compare-and-swap."""

import logging
import os
import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, TypeVar

import attrs

from minionkit._checks import seconds
from minionkit._messages import quoted
from minionkit.errors import UsageError
from minionkit.jobs import Problem
from minionkit.jobs._internal import Functions, check_options, problem
from minionkit.store._backend import Backend, Commit, Stored, split_stamp
from minionkit.store._document import EMPTY, Document
from minionkit.store._edits import Draft, Edit
from minionkit.store._entries import Rules
from minionkit.store._errors import Conflict, DamagedStore
from minionkit.store._file import FileBackend
from minionkit.store._reader import finish
from minionkit.store._results import Changes, Recovery
from minionkit.store._snapshot import Snapshot
from minionkit.store._transaction import Transaction, Writer
from minionkit.store._view import ScheduleBuilder, StoredSchedule

_T = TypeVar("_T")
_Lock = AbstractContextManager[None]
_log = logging.getLogger("minionkit.store")


class ScheduleStore(Writer[Changes]):
    """A durable schedule, in a file or a Backend, that threads and processes may share.

    Each write is validated, applied to the latest state, all or nothing, and durable on return.

    Args:
        path: The file, or a Backend. Nothing is touched until the store is used.
        functions: As for `parse_job`.
        whens: As for `parse_job`. These aliases win over the file's own.
        timeout: The longest wait for another writer, in seconds.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | Backend,
        *,
        functions: Functions | None = None,
        whens: Mapping[str, Any] | None = None,
        timeout: float = 10.0,
    ) -> None:
        self._timeout = seconds("timeout", timeout, allow_zero=True)
        self._backend = _backend_for(path, self._timeout)
        check_options(functions, whens)
        self._rules = Rules(functions, {} if whens is None else whens)
        self._known = Snapshot(Stored(None, ""))
        self._turns: dict[int, threading.RLock] = {}  # by process: a fork may inherit a held one

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._backend}>"

    def read(self) -> StoredSchedule:
        """The current schedule: the same object while nothing changes, as is each unchanged job.

        Invalid jobs are left out. They, and any jobs that another program has dropped, are
        reported in `problems`. If the file was deleted, its last good copy is served and reported.

        Raises:
            DamagedStore: The content is not a whole schedule.
            StoreError: It cannot be read.
        """
        snapshot = self._latest()
        schedule = snapshot.schedule
        if schedule is None or any(map(self._rules.has, schedule._missing_functions)):
            builder = ScheduleBuilder(snapshot.document, self._rules)
            snapshot.schedule = schedule = builder.build(snapshot.revision, snapshot.losses)
            self._warn(snapshot.losses)
        return schedule

    @contextmanager
    def transaction(
        self, *, expected: str | None = None, dry_run: bool = False
    ) -> Iterator[Transaction]:
        """Collect writes, and commit them as one when the block ends without an exception.

        Args:
            expected: Commit only if the store is still at this revision.
            dry_run: Check everything, and write nothing.

        Raises:
            Conflict: The revision is not `expected`.
        """
        if not isinstance(expected, str | None):
            raise UsageError(f"expected must be a schedule's revision, not {quoted(expected)}")
        transaction = Transaction(self._rules, self._document)
        try:
            yield transaction
        finally:
            transaction._is_open = False
        transaction._changes = self._commit(transaction._edits, expected, dry_run)

    def recover(self, *, force: bool = False) -> Recovery:
        """Set damaged content aside and restore the last acknowledged write, or a deleted file.

        A healthy store is left alone.

        Args:
            force: With no good copy, start again from what this store last read, or else from an
                empty schedule. The result's `lost` is then true. A file that cannot even be read
                counts as damaged too.

        Raises:
            DamagedStore: There is no good copy to restore, and `force` is false.
        """
        moved = self._backend._move_unreadable() if force else None
        recovery = self._retrying(partial(self._try_to_recover, force, moved))
        if recovery:
            _log.warning("%s", recovery)
        return recovery

    def has_good_copy(self) -> bool:
        """Tell whether a copy of the last write is kept for `recover()`. May raise StoreError."""
        return self._backend._last_good() is not None

    def _refresh(self, *, check_copy: bool = False) -> Snapshot:
        """The latest snapshot, even if it is damaged."""
        known = self._known  # before the load, or another thread's could look like a rollback
        found = known.refreshed(self._backend, check_copy=check_copy)
        if found.losses and self._backend.load() != found.stored:
            # They only seem lost: the copy is of a write that came meanwhile.
            return attrs.evolve(found, losses=(), schedule=None)
        if found is not known:
            self._known = found
        return found

    def _latest(self, *, check_copy: bool = False) -> Snapshot:
        snapshot = self._refresh(check_copy=check_copy)
        if snapshot.damage:
            other_way = (
                "move it away and start again: there is no good copy to recover"
                if self._backend._last_good(snapshot.stored.data) is None
                else "call recover() to restore the last acknowledged write"
            )
            raise DamagedStore(
                f"{self._backend} {snapshot.damage}. Nothing was changed. Repair it by hand, or "
                f"{other_way}."
            )
        return snapshot

    def _document(self) -> Document:
        return self._latest().document

    def _submit(self, edit: Edit) -> Changes:
        return self._commit([edit], None, False)

    def _commit(self, edits: Sequence[Edit], expected: str | None, dry_run: bool) -> Changes:
        changes = self._retrying(partial(self._try_to_commit, edits, expected, dry_run))
        self._warn(() if dry_run else changes.warnings)
        return changes

    def _retrying(self, attempt: Callable[[_Lock], _T | None]) -> _T:
        """Repeat `attempt` while it returns None, which means that another writer came first.

        The first attempt takes the lock only to save, so a refused or no-op write never needs it.
        """
        if (result := attempt(self._backend._lock())) is not None:
            return result
        with ExitStack() as held:
            # On a backend with no lock, threads that did not queue would keep colliding. One that
            # gets no turn in time goes on without: compare-and-swap keeps that safe.
            turn = self._turns.setdefault(os.getpid(), threading.RLock())
            if turn.acquire(timeout=min(self._timeout, threading.TIMEOUT_MAX)):
                held.callback(turn.release)
            held.enter_context(self._backend._lock())
            deadline, longest = time.monotonic() + self._timeout, 0.002
            while (result := attempt(nullcontext())) is None:
                if (left := deadline - time.monotonic()) <= 0:
                    raise Conflict(
                        f"Other writers kept changing {self._backend} for {self._timeout:g} s, so "
                        "nothing was written. Try again, or raise `timeout`."
                    )
                time.sleep(min(left, random.SystemRandom().uniform(0, longest)))
                longest = min(2 * longest, 0.1)
        return result

    def _try_to_commit(
        self, edits: Sequence[Edit], expected: str | None, dry_run: bool, lock: _Lock
    ) -> Changes | None:
        base = self._latest(check_copy=True)
        if expected is not None and expected != base.revision:
            raise Conflict(
                f"{self._backend} has changed since revision {quoted(expected)}, so nothing was "
                "written. Read it again."
            )
        draft = Draft(base.document, self._rules)
        for edit in edits:
            edit(draft)
        if dry_run or not (draft.is_new() or base.needs_saving):
            data = base.stored.data or base.document.text
            is_done = dry_run or self._backend._fence(data, expected=base.stored.revision)
            return draft.changes(base.revision) if is_done else None
        document, keep = finish(draft.document), _backups(base)
        if (commit := self._save(document, base, keep, lock)) is None:
            return None
        return draft.changes(document.revision, _side_effects(base, keep, commit))

    def _try_to_recover(self, force: bool, moved: str | None, lock: _Lock) -> Recovery | None:
        backend, base = self._backend, self._refresh()
        is_gone = moved and base.stored.data is None and not base.is_deleted
        damage = base.damage or (is_gone and "could not be read")
        if not (damage or base.is_deleted):
            health = "is healthy" if base.stored.data else "has never been written"
            return Recovery(restored=False, message=f"Nothing to restore: {backend} {health}.")
        copy = backend._last_good()
        good = base.parse_copy(backend, copy) if damage else base.document
        if not (good or force):
            raise DamagedStore(
                f"{backend} {damage}. There is no good copy to restore; nothing was "
                "changed. Repair it by hand, or force the recovery to start again without its jobs."
            )
        damaged = {"damaged": base.stored.data, "damaged-copy": None if good else copy}
        keep = {label: text for label, text in damaged.items() if text is not None}
        if (commit := self._save(good or finish(base.document.copy()), base, keep, lock)) is None:
            return None
        message = f"Restored the last acknowledged write to {backend}."
        if not good:
            lost = "its jobs" if base.document is EMPTY else "any writes since it was last read"
            message = f"{backend} {damage}. There was no good copy, so {lost} are lost."
        if kept := next(iter(commit.kept.values()), moved):
            message += f" The damaged content is at {kept}."
        return Recovery(restored=bool(good), lost=not good, kept=kept, message=message)

    def _save(
        self, document: Document, base: Snapshot, keep: Mapping[str, bytes], lock: _Lock
    ) -> Commit | None:
        """Store `document` in place of `base`, and remember it, so that it needs no parsing."""
        with lock:
            if commit := self._backend._commit(document.text, base.stored, keep):
                stamp = split_stamp(commit.stored.data or b"")[1]
                self._known = Snapshot(commit.stored, document, document, stamp)
        return commit

    def _warn(self, warnings: Sequence[Problem]) -> None:
        for warning in warnings:
            _log.warning("%s: %s", self._backend, warning)


def _backups(base: Snapshot) -> dict[str, bytes]:
    """The texts that replacing `base` would lose, by the label to keep them under."""
    keep = {"original": base.document.text} if base.document.is_hand_written else {}
    if base.losses and base.last_write and not base.is_deleted:
        keep["dropped"] = base.last_write.text
    return keep


def _side_effects(base: Snapshot, keep: Mapping[str, bytes], commit: Commit) -> Iterator[Problem]:
    """What a write did besides its edits."""

    def whereabouts(label: str) -> str:
        where = commit.kept.get(label)
        return f"the earlier text is at {where}" if where else "this backend keeps no earlier text"

    if "original" in keep:
        message = "hand-written text was rewritten with one job a line, without comments or aliases"
        yield problem("warning", "original-kept", message, whereabouts("original"))
    for loss in base.losses:
        hint = f"{loss.hint}; {whereabouts('dropped')}"
        yield attrs.evolve(loss, hint="this write has restored it" if base.is_deleted else hint)
    if commit.lost:
        message = f"replacing the file could not keep its {', '.join(sorted(commit.lost))}"
        yield problem("warning", "property-lost", message, "restore that by hand if it matters")


def _backend_for(path: str | os.PathLike[str] | Backend, timeout: float) -> Backend:
    if isinstance(path, Backend):
        return path
    with suppress(TypeError, UnicodeError):
        if (name := os.fsencode(path)) and b"\0" not in name:
            return FileBackend(os.fsdecode(name), timeout)
    raise UsageError(f"a store needs the path of a file, or a Backend, not {quoted(path)}")
