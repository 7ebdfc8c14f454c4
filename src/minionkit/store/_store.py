"""The store: reads through a cache, and commits by compare-and-swap."""

import logging
import os
import random
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

import attrs

from minionkit._checks import seconds
from minionkit._messages import quoted
from minionkit.errors import UsageError
from minionkit.jobs import Problem
from minionkit.jobs._internal import Functions, problem
from minionkit.store._backend import Backend, Stored
from minionkit.store._errors import Conflict, DamagedStore
from minionkit.store._fencing import fenced
from minionkit.store._file_backend import FileBackend
from minionkit.store._layers import ScheduleBuilder, StoredSchedule
from minionkit.store._merge import Draft
from minionkit.store._results import Changes, Recovery
from minionkit.store._revisions import Revision, RevisionCache
from minionkit.store._transaction import Edit, Transaction, Writer
from minionkit.store._validation import Validator

_log = logging.getLogger("minionkit.store")


class _Plan(NamedTuple):
    """Edits that have been applied to one revision, but not yet saved."""

    state: Revision
    draft: Draft
    changes: Changes

    @property
    def must_save(self) -> bool:
        """Whether it changes anything, or must back up lost jobs before it renews their copy."""
        return bool(self.changes or (self.state.losses and self.state.is_canonical))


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
        self._validator = Validator(functions, whens)
        self._revisions = RevisionCache(self._backend)
        self._builder = ScheduleBuilder(self._validator)
        self._last_read: tuple[object, StoredSchedule] | None = None
        self._turns: dict[int, threading.RLock] = {}  # by process: a fork may inherit a held one

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._backend}>"

    def read(self) -> StoredSchedule:
        """The current schedule. Cheap while nothing changes; unchanged jobs stay the same objects.

        Invalid jobs are left out and reported in `problems`.

        Raises:
            DamagedStore: The content is not a whole schedule.
            StoreError: It cannot be read.
        """
        state = self._revisions.latest()
        last, key = self._last_read, (state.stored.revision, state.losses)
        if last is None or last[0] != key or self._builder.has_new_functions():
            schedule = self._builder.build(state.parsed, state.stored.revision, state.losses)
            self._last_read = last = key, schedule
            self._warn(state.losses)
        return last[1]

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
        transaction = Transaction(self._validator, self._revisions)
        try:
            yield transaction
        finally:
            transaction._is_open = False
        transaction._changes = self._commit(transaction._edits, expected, dry_run)

    def recover(self) -> Recovery:
        """Set damaged content aside and restore the last acknowledged write, or a deleted file.

        A healthy store is left alone.

        Raises:
            DamagedStore: There is no good copy to restore.
        """
        delays = self._retry_delays()
        while (recovery := self._try_to_recover()) is None:
            next(delays)
        if recovery.restored:
            _log.warning("%s", recovery)
        return recovery

    def has_good_copy(self) -> bool:
        """Tell whether a copy of the last write is kept for `recover()`. May raise StoreError."""
        return self._backend._last_good() is not None

    def _try_to_recover(self) -> Recovery | None:
        """Recover if necessary. Return None if the content changed meanwhile."""
        backend, stored = self._backend, self._backend.load()
        with suppress(DamagedStore):
            if not (state := self._revisions.open(stored)).is_deleted:
                health = "is healthy" if state.stored.data else "has never been written"
                return Recovery(restored=False, message=f"Nothing to restore: {backend} {health}.")
        with backend._lock():
            if backend.load().revision != stored.revision:
                return None
            if (copy := self._revisions.restorable(stored)) is None:
                raise DamagedStore(
                    f"{backend} is damaged, and there is no good copy to restore; nothing was "
                    "changed. Repair it by hand, or move it away to start with an empty schedule."
                )
            data = stored.data
            with nullcontext() if data is None else backend._backing_up(data, "damaged") as kept:
                if backend.save(copy, expected=stored.revision) is None:
                    return None
        where = f" The damaged content is at {kept}." if kept else ""
        message = f"Restored the last acknowledged write to {backend}.{where}"
        return Recovery(restored=True, kept=kept, message=message)

    def _submit(self, edit: Edit) -> Changes:
        return self._commit([edit], None, False)

    def _commit(self, edits: Sequence[Edit], expected: str | None, dry_run: bool) -> Changes:
        # The first plan is made without the lock, so a refused or no-op write never needs it.
        plan = self._plan(edits, expected)
        if dry_run:
            return plan.changes
        with self._backend._lock() if plan.must_save else nullcontext():
            if (changes := self._apply(plan)) is None:
                with self._turn_to_retry():
                    delays = self._retry_delays()
                    while changes is None:
                        next(delays)
                        changes = self._apply(plan := self._plan(edits, expected))
        if not plan.must_save and (data := plan.state.stored.data) and plan.state.is_canonical:
            # A no-op write may be a retry of a write that crashed before fsync, so fsync now.
            self._backend._make_durable(data)
        self._warn(changes.warnings)
        return changes

    @contextmanager
    def _turn_to_retry(self) -> Iterator[None]:
        """Queue the threads that lost a race, or on a backend with no lock they keep colliding.

        A thread that gets no turn in time goes on without one: compare-and-swap keeps that safe.
        """
        turn = self._turns.setdefault(os.getpid(), threading.RLock())
        with ExitStack() as held:
            if turn.acquire(timeout=min(self._timeout, threading.TIMEOUT_MAX)):
                held.callback(turn.release)
            yield

    def _plan(self, edits: Sequence[Edit], expected: str | None) -> _Plan:
        state = self._revisions.before_write()
        if expected is not None and expected != state.stored.revision:
            raise Conflict(
                f"{self._backend} has changed since revision {quoted(expected)}, so nothing was "
                "written. Read it again."
            )
        draft = Draft(state.parsed.document, self._validator)
        for edit in edits:
            edit(draft)
        return _Plan(state, draft, draft.changes(state.stored.revision))

    def _apply(self, plan: _Plan) -> Changes | None:
        """Commit a plan, or return None if another writer came first."""
        if plan.must_save:
            return self._save(plan)
        stored = plan.state.stored
        data = stored.data or plan.draft.document.encode()
        return plan.changes if self._backend._fence(data, expected=stored.revision) else None

    def _save(self, plan: _Plan) -> Changes | None:
        state, draft, changes = plan
        data = draft.document.encode()
        with ExitStack() as kept:
            notes = tuple(self._back_up(state, kept))
            revision = self._backend.save(data, expected=state.stored.revision)
        if revision is None:
            return None
        self._revisions.saved(Stored(data, revision), draft.document)
        if lost := self._backend._lost_properties():
            message = f"replacing the file could not keep its {', '.join(sorted(lost))}"
            hint = "restore that by hand if it matters"
            notes += (problem("warning", "property-lost", message, hint),)
        return attrs.evolve(changes, revision=revision, warnings=changes.warnings + notes)

    def _back_up(self, state: Revision, kept: ExitStack) -> Iterator[Problem]:
        """Back up whatever overwriting `state` would lose, and yield a warning for each backup."""
        backend = self._backend
        if state.stored.data and (loss := state.parsed.would_lose):
            where = kept.enter_context(backend._backing_up(state.stored.data, "original"))
            message = f"the text was rewritten with one job a line, and {loss}"
            hint = f"the original is at {where}" if where else "keep an annotated copy of your own"
            yield problem("warning", "original-kept", message, hint)
        if state.copy:
            where = kept.enter_context(backend._backing_up(state.copy, "dropped"))
            found = f"they are in {where}" if where else "this backend keeps no copy"
            hint = f"write them again if that was not meant; {found}"
            yield from (attrs.evolve(loss, hint=hint) for loss in state.losses)

    def _retry_delays(self) -> Iterator[None]:
        """Each step waits before another try. Raises Conflict when the time is up."""
        deadline = time.monotonic() + self._timeout
        yield  # under a lock the second try succeeds, so it comes at once
        longest = 0.002
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, random.SystemRandom().uniform(0, longest)))
            longest = min(2 * longest, 0.1)
            yield
        raise Conflict(
            f"Other writers kept changing {self._backend} for {self._timeout:g} s, so nothing was "
            "written. Try again, or raise `timeout`."
        )

    def _warn(self, warnings: Sequence[Problem]) -> None:
        for warning in warnings:
            _log.warning("%s: %s", self._backend, warning)


def _backend_for(path: str | os.PathLike[str] | Backend, timeout: float) -> Backend:
    if isinstance(path, Backend):
        return fenced(path)
    with suppress(TypeError, UnicodeError):
        if (name := os.fsencode(path)) and b"\0" not in name:
            return FileBackend(os.fsdecode(name), timeout)
    raise UsageError(f"a store needs the path of a file, or a Backend, not {quoted(path)}")
