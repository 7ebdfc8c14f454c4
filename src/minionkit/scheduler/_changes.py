"""What has changed in a scheduler since its journal last looked."""

from minionkit.scheduler._job_state import FREQUENT
from minionkit.scheduler._records import Run


class Changes:
    """The jobs and runs to save, as they then are. Without a journal, it notes nothing."""

    def __init__(self, *, has_journal: bool) -> None:
        self.has_journal = has_journal
        self.jobs: set[str] = set()
        self.runs: set[Run] = set()
        self.needs_fsync = False  # one of them must survive a power cut, and not just a kill

    def job(self, name: str, *, fsync: bool = False) -> None:
        """The job's timeline has changed, or whether it is in the schedule."""
        if self.has_journal:
            self.jobs.add(name)
            self.needs_fsync |= fsync

    def run(self, run: Run, *, fsync: bool = False) -> None:
        if self.has_journal:
            self.runs.add(run)
            self.needs_fsync |= fsync

    def decided(self, run: Run) -> None:
        """The run has started, or never will. If a power cut undid that, it would be made again."""
        if self.has_journal:
            self.run(run, fsync=not _is_frequent(run))


def _is_frequent(run: Run) -> bool:
    """Whether this is one of many runs a minute. A job's first run never is."""
    gap = run._owner.timeline.regular.slot - run._slot
    return gap < FREQUENT and run.cause == "schedule" and run._owner.last_run is not None
