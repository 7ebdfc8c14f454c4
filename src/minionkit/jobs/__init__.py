"""What a job is: validation, triggers and windows. Nothing here does I/O."""

from minionkit.jobs._cron import Cron
from minionkit.jobs._job import Job
from minionkit.jobs._parse import parse_job, parse_schedule
from minionkit.jobs._problems import InvalidJob, Problem
from minionkit.jobs._schedule import Schedule, Settings
from minionkit.jobs._splay import Splay
from minionkit.jobs._triggers import Every, Once, When
from minionkit.jobs._windows import Window

__all__ = [
    "Cron",
    "Every",
    "InvalidJob",
    "Job",
    "Once",
    "Problem",
    "Schedule",
    "Settings",
    "Splay",
    "When",
    "Window",
    "parse_job",
    "parse_schedule",
]
