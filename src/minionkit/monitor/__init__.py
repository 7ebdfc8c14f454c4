"""On a master: which agents' jobs failed, or did not run."""

from minionkit.monitor._monitor import JobMonitor
from minionkit.monitor._reports import JobReport, JobState
from minionkit.monitor._snapshot import InvalidSnapshot

__all__ = ["InvalidSnapshot", "JobMonitor", "JobReport", "JobState"]
