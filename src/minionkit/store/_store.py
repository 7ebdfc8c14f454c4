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
from minionkit.store._backend import Backend, Commit
from minionkit.store._document import EMPTY, Document, rewrite
from minionkit.store._edits import Edit, apply
from minionkit.store._entries import Rules
from minionkit.store._errors import Conflict, DamagedStore
from minionkit.store._file import FileBackend
from minionkit.store._results import Changes, Recovery
from minionkit.store._snapshots import Snapshot, Snapshots
from minionkit.store._transaction import Transaction, Writer
from minionkit.store._view import StoredSchedule, View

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
        self._snapshots = Snapshots(self._backend)
        self._view: View | None = None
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
        view, snapshot = self._view, self._latest()
        if view is None or not view.shows(snapshot):
            self._view = view = View(snapshot, self._rules, view)
            self._warn(snapshot.losses)
        return view.schedule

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
                empty schedule. The result's `lost` is then true.

        Raises:
            DamagedStore: There is no good copy to restore, and `force` is false.
        """
        recovery = self._retrying(partial(self._try_to_recover, force))
        if recovery:
            _log.warning("%s", recovery)
        return recovery

    def has_good_copy(self) -> bool:
        """Tell whether a copy of the last write is kept for `recover()`. May raise StoreError."""
        return self._backend._last_good() is not None

    def _latest(self, *, check_copy: bool = False) -> Snapshot:
        snapshot = self._snapshots.latest(check_copy=check_copy)
        if snapshot.damage:
            data = snapshot.stored.data
            other_way = (
                "call recover() to restore the last acknowledged write"
                if data is not None and self._backend._last_good(data)
                else "move it away and start again: there is no good copy to recover"
            )
            raise DamagedStore(
                f"{self._backend} {snapshot.damage}. Nothing was changed. Repair it by hand, or "
                f"{other_way}."
            )
        return snapshot

    def _document(self) -> Document:
        return self._latest().parsed.document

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
        document, changes = apply(base.parsed.document, edits, self._rules)
        if dry_run or (document is base.parsed.document and not base.needs_saving):
            data = base.stored.data or base.parsed.text
            is_done = dry_run or self._backend._fence(data, expected=base.stored.revision)
            return attrs.evolve(changes, revision=base.revision) if is_done else None
        parsed, keep = rewrite(base.parsed, document), _backups(base)
        with lock:
            if (commit := self._backend._commit(parsed.text, base.stored, keep)) is None:
                return None
            self._snapshots.remember(commit.stored, parsed)
        warnings = (*changes.warnings, *_side_effects(base, keep, commit))
        return attrs.evolve(changes, revision=parsed.revision, warnings=warnings)

    def _try_to_recover(self, force: bool, lock: _Lock) -> Recovery | None:
        backend, base = self._backend, self._snapshots.latest()
        if not (base.damage or base.is_deleted):
            health = "is healthy" if base.stored.data else "has never been written"
            return Recovery(restored=False, message=f"Nothing to restore: {backend} {health}.")
        copy = backend._last_good()
        good = self._snapshots.parse_copy(copy) if base.damage else base.parsed
        keep, message = (
            {"damaged": base.stored.data},
            f"Restored the last acknowledged write to {backend}.",
        )
        if is_lost := good is None:
            if not force:
                raise DamagedStore(
                    f"{backend} {base.damage}. There is no good copy to restore; nothing was "
                    "changed. Repair it by hand, or move it away to start again."
                )
            keep["damaged-copy"] = copy
            outcome = (
                "its jobs are lost"
                if base.parsed is EMPTY
                else "any writes since it was last read are lost"
            )
            message = f"{backend} {base.damage}. There was no good copy, so {outcome}."
        good = good or rewrite(base.parsed, base.parsed.document)
        texts = {label: text for label, text in keep.items() if text is not None}
        with lock:
            if (commit := backend._commit(good.text, base.stored, texts)) is None:
                return None
            self._snapshots.remember(commit.stored, good)
        kept = next(iter(commit.kept.values()), None)
        message += f" The damaged content is at {kept}." if kept else ""
        return Recovery(restored=not is_lost, lost=is_lost, kept=kept, message=message)

    def _warn(self, warnings: Sequence[Problem]) -> None:
        for warning in warnings:
            _log.warning("%s: %s", self._backend, warning)


def _backups(base: Snapshot) -> dict[str, bytes]:
    """The texts that replacing `base` would lose, by the label to keep them under."""
    keep = {"original": base.parsed.text} if base.parsed.is_hand_written else {}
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
