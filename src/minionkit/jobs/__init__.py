"""What a job is: validation, triggers and windows."""

from minionkit.jobs._codes import PROBLEM_CODES
from minionkit.jobs._job import Job, parse_job
from minionkit.jobs._problems import InvalidJob, Problem
from minionkit.jobs._schedule import Schedule, Settings, parse_schedule, with_settings
from minionkit.jobs._times.cron import Cron
from minionkit.jobs._times.moment import Moment
from minionkit.jobs._times.triggers import Every, Once, OnStart, Splay, Trigger, When
from minionkit.jobs._times.window import Window
from minionkit.jobs._values import duration_seconds

__all__ = [
    "PROBLEM_CODES",
    "Cron",
    "Every",
    "InvalidJob",
    "Job",
    "Moment",
    "OnStart",
    "Once",
    "Problem",
    "Schedule",
    "Settings",
    "Splay",
    "Trigger",
    "When",
    "Window",
    "duration_seconds",
    "parse_job",
    "parse_schedule",
    "with_settings",
]
