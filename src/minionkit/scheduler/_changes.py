"""Notes each change to a job or a run: for a rollback, for the journal, and for `on_skip`."""

import enum
import operator
from typing import Any

from minionkit.scheduler._job_state import JobState, snapshot
from minionkit.scheduler._records import Run

_RUN_FIELDS = (
    *("job", "_state", "_queue", "_at", "_due", "_started", "_ended", "_reason", "_error"),
)
_run_snapshot = operator.attrgetter(*_RUN_FIELDS)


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
        self.unsaved_runs: dict[Run, None] = {}
        self.urgency = Urgency.ROUTINE
        self.unreported: dict[Run, None] = {}

    @property
    def has_unsaved(self) -> bool:
        return bool(self.unsaved_jobs or self.unsaved_runs)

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
        self._add(self.unsaved_runs, run)
        self._hurry(urgency)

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
