"""What a job is: validation, triggers and windows. Nothing here does I/O."""

# A spec goes in through _parse. _verdict judges it and builds the correction, from what _reading
# finds with the readers listed in _keys (_values, _timing, _functions). _spec is the way back.
# The time values (_triggers, _cron, _windows, _moments) know nothing of specs or jobs.

from minionkit.jobs._job import Job
from minionkit.jobs._parse import parse_job, parse_schedule
from minionkit.jobs._problems import InvalidJob, Problem
from minionkit.jobs._schedule import Schedule, Settings
from minionkit.jobs._times.cron import Cron
from minionkit.jobs._times.moment import Moment
from minionkit.jobs._times.triggers import Every, Once, Splay, Trigger, When
from minionkit.jobs._times.window import Window

__all__ = [
    "Cron",
    "Every",
    "InvalidJob",
    "Job",
    "Moment",
    "Once",
    "Problem",
    "Schedule",
    "Settings",
    "Splay",
    "Trigger",
    "When",
    "Window",
    "parse_job",
    "parse_schedule",
]
