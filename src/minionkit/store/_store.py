"""The store: reads through a cache, and commits by compare-and-swap."""

import logging
import os
import random
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

import attrs

from minionkit._checks import seconds
from minionkit._messages import quoted
from minionkit.errors import UsageError
from minionkit.jobs import Problem
from minionkit.store._backend import Backend, Stored
from minionkit.store._errors import Conflict
from minionkit.store._file_backend import FileBackend
from minionkit.store._layers import StoredSchedule, Viewer
from minionkit.store._merge import Draft
from minionkit.store._recovery import Recovery, try_to_recover
from minionkit.store._results import Changes
from minionkit.store._revisions import Reader, State
from minionkit.store._specs import Checker, problem
from minionkit.store._splice import splice
from minionkit.store._transaction import Edit, Transaction, Writer

_log = logging.getLogger("minionkit.store")


class _Plan(NamedTuple):
    state: State
    draft: Draft
    changes: Changes

    def encode(self) -> bytes:
        state, document = self.state, self.draft.document
        spliced = None
        if state.is_own_write and (data := state.stored.data):
            spliced = splice(data, state.reading.document, document, self.draft.written)
        return spliced or document.encode()


class ScheduleStore(Writer[Changes]):
    """A durable schedule, in a file or a Backend, that threads and processes may share.

    Each write is validated, applied to the latest state, all or nothing, and durable on return.
    `functions` and `whens` are as for `parse_job`. `timeout` bounds the wait for other writers.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | Backend,
        *,
        functions: Collection[str] | Mapping[str, Callable[..., Any]] | None = None,
        whens: Mapping[str, Any] | None = None,
        timeout: float = 10.0,
    ) -> None:
        self._timeout = seconds("timeout", timeout, allow_zero=True)
        self._backend = _backend_for(path, self._timeout)
        self._checker = Checker(functions, whens)
        self._reader = Reader(self._backend)
        self._viewer = Viewer(self._checker)
        self._schedule: StoredSchedule | None = None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._backend}>"

    def read(self) -> StoredSchedule:
        """The current schedule. Cheap while nothing changes; unchanged jobs stay the same objects.

        Invalid jobs are left out and reported in `problems`. Raises DamagedStore or StoreError.
        """
        state = self._reader.open(self._backend.load())
        schedule, revision = self._schedule, state.stored.revision
        if schedule is None or schedule.revision != revision:
            notes = state.loss()
            self._schedule = schedule = self._viewer.view(state.reading, revision, notes)
            self._warn(notes)
        return schedule

    @contextmanager
    def transaction(
        self, *, expected: str | None = None, dry_run: bool = False
    ) -> Iterator[Transaction]:
        """Collect writes, and commit them as one when the block ends without an exception.

        With `expected`, raise Conflict unless the store is still at that revision. A dry run
        checks everything and writes nothing.
        """
        if not isinstance(expected, str | None):
            raise UsageError(f"expected must be a schedule's revision, not {quoted(expected)}")
        transaction = Transaction(self._checker)
        try:
            yield transaction
        finally:
            transaction._is_open = False
        transaction._changes = self._commit(transaction._edits, expected, dry_run)

    def recover(self) -> Recovery:
        """Set damaged content aside and restore the last acknowledged write, or a deleted file.

        A healthy store is left alone. Raises DamagedStore if there is no good copy to restore.
        """
        pause = self._pauses()
        while (recovery := try_to_recover(self._backend, self._reader)) is None:
            next(pause)
        if recovery.restored:
            _log.warning("%s", recovery)
        return recovery

    def _submit(self, edit: Edit) -> Changes:
        return self._commit([edit], None, False)

    def _commit(self, edits: Sequence[Edit], expected: str | None, dry_run: bool) -> Changes:
        # The first plan is made without the lock, so a refused or idle write never needs it.
        plan = self._plan(edits, expected)
        if dry_run:
            return plan.changes
        saved = None
        if plan.changes:
            with self._backend._lock():
                pause = self._pauses()
                while plan.changes and (saved := self._save(plan)) is None:
                    next(pause)
                    plan = self._plan(edits, expected)
        if not saved:
            self._settle(plan.state)
        changes = saved or plan.changes
        self._warn(changes.warnings)
        return changes

    def _plan(self, edits: Sequence[Edit], expected: str | None) -> _Plan:
        state = self._reader.open(self._backend.load())
        if expected is not None and expected != state.stored.revision:
            raise Conflict(
                f"{self._backend} has changed since revision {quoted(expected)}, so nothing was "
                "written. Read it again."
            )
        draft = Draft(state.reading.document, self._checker)
        for edit in edits:
            edit(draft)
        return _Plan(state, draft, draft.changes(state.stored.revision))

    def _save(self, plan: _Plan) -> Changes | None:
        """Commit a plan, or return None if another writer came first."""
        state, draft, changes = plan
        data = plan.encode()
        with ExitStack() as kept:
            notes = tuple(self._set_aside(state, kept))
            revision = self._backend.save(data, expected=state.stored.revision)
        if revision is None:
            return None
        self._reader.saved(Stored(data, revision), draft.document)
        return attrs.evolve(changes, revision=revision, warnings=changes.warnings + notes)

    def _settle(self, state: State) -> None:
        """An idle write may repeat one that was cut off, and returning acknowledges that one."""
        data = state.stored.data
        if data and (state.is_own_write or data == state.reading.document.encode()):
            self._backend._settle(data)

    def _set_aside(self, state: State, kept: ExitStack) -> Iterator[Problem]:
        """Keep whatever overwriting `state` would lose, and tell of it."""
        backend = self._backend
        if state.stored.data and (loss := state.reading.would_lose):
            where = kept.enter_context(backend._keeping(state.stored.data, "original"))
            message = f"the text was rewritten with one job a line, and {loss}"
            hint = f"the original is at {where}" if where else "keep an annotated copy of your own"
            yield problem("warning", "original-kept", None, message, hint)
        if state.loss() and (copy := backend._last_good()):
            yield from state.loss(kept.enter_context(backend._keeping(copy, "dropped")))

    def _pauses(self) -> Iterator[None]:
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
        return path
    with suppress(TypeError, UnicodeError):
        if (name := os.fsencode(path)) and b"\0" not in name:
            return FileBackend(os.fsdecode(name), timeout)
    raise UsageError(f"a store needs the path of a file, or a Backend, not {quoted(path)}")
