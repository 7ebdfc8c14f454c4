"""Notes each change to a job or a run: for a rollback, for the journal, and for `on_skip`."""

import enum
import operator
import struct
from collections.abc import Iterator
from typing import Any

from minionkit.scheduler._job_state import JobState, snapshot
from minionkit.scheduler._records import Row, Run

_RUN_FIELDS = (
    *("job", "_state", "_queue", "_at", "_due", "_started", "_ended", "_reason", "_error"),
)
_run_snapshot = operator.attrgetter(*_RUN_FIELDS)
_SUCCESS = struct.Struct("q5d")


class Urgency(enum.IntEnum):
    """How soon a change must reach the state file."""

    ROUTINE = 0  # a frequent job's run: it may wait if writing is costly
    WRITE = 1  # at once, so that it survives a kill
    FSYNC = 2  # at once, so that it survives a power cut


class Changes:
    """Call `job`, `progress` or `run` before changing one, within a transaction."""

    def __init__(self, undo: list[tuple[Any, ...]], *, has_journal: bool) -> None:
        self.undo = undo
        self.has_journal = has_journal
        # Dicts serve as ordered sets. The journal saves these things as they then are.
        self.unsaved_jobs: dict[str, None] = {}
        self._unsaved_runs: dict[Run, None] = {}
        self._unsaved_successes: dict[str, bytearray] = {}  # packed, by job
        self.urgency = Urgency.ROUTINE
        self.unreported: dict[Run, None] = {}

    @property
    def has_unsaved(self) -> bool:
        return bool(self.unsaved_jobs or self._unsaved_runs or self._unsaved_successes)

    def unsaved_rows(self) -> Iterator[Row]:
        for job, packed in self._unsaved_successes.items():
            for number, slot, due, at, started, ended in _SUCCESS.iter_unpack(bytes(packed)):
                yield Row(
                    job, number, "ok", "schedule", 1, slot, due, at, None, started, ended, None
                )
        yield from map(Row.of, self._unsaved_runs)

    def clear_unsaved(self) -> None:
        """Call once the journal has taken the changes."""
        self.unsaved_jobs.clear()
        self._unsaved_runs.clear()
        self._unsaved_successes.clear()
        self.urgency = Urgency.ROUTINE

    def job(self, state: JobState) -> None:
        """For a change to the job's runs only, which are saved by themselves."""
        self.undo.append((JobState.restore, state, snapshot(state)))

    def progress(self, state: JobState, urgency: Urgency = Urgency.ROUTINE) -> None:
        """For a change to the job's timeline, or to whether it is in the schedule."""
        self.job(state)
        self.save_progress(state.timeline.job.name, urgency)

    def save_progress(self, name: str, urgency: Urgency = Urgency.ROUTINE) -> None:
        if self.has_journal:
            self.unsaved_jobs[name] = None
            self._hurry(urgency)

    def run(self, run: Run, urgency: Urgency = Urgency.WRITE) -> None:
        self.undo.append((_restore_run, run, _run_snapshot(run)))
        if self.has_journal:
            self.save(run, urgency)

    def save(self, run: Run, urgency: Urgency) -> None:
        self._add(self._unsaved_runs, run)
        self._hurry(urgency)

    def save_routine_success(self, run: Run) -> None:
        """Save a run whose state is `ok` and whose cause is `schedule`.

        It is packed into 48 bytes, since a proxy holds a minute of these for each device.
        """
        packed = self._unsaved_successes.setdefault(run.job.name, bytearray())
        self.undo.append((packed.__delitem__, slice(len(packed), None)))
        self.undo.append((self._unsaved_runs.setdefault, run))
        packed += _SUCCESS.pack(run._number, run._slot, run._due, run._at, run._started, run._ended)
        self._unsaved_runs.pop(run, None)

    def report(self, skip: Run) -> None:
        self._add(self.unreported, skip)

    def _hurry(self, urgency: Urgency) -> None:
        if urgency > self.urgency:
            self.urgency = urgency

    def attribute(self, owner: object, name: str, value: object) -> None:
        """Set an attribute, so that a rollback restores it."""
        self.undo.append((setattr, owner, name, getattr(owner, name)))
        setattr(owner, name, value)

    def queues(self) -> None:
        """Call before changing only a queue, which a rollback builds anew."""
        self.undo.append((_do_nothing,))

    def _add(self, runs: dict[Run, None], run: Run) -> None:
        if run not in runs:
            self.undo.append((runs.pop, run, None))
            runs[run] = None


def _do_nothing() -> None:
    pass


def _restore_run(run: Run, values: tuple[Any, ...]) -> None:
    for name, value in zip(_RUN_FIELDS, values, strict=True):
        setattr(run, name, value)
