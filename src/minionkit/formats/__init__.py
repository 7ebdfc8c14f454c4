"""Reads schedules from the files that Salt and its users write."""

from minionkit.formats._errors import FormatError
from minionkit.formats._folder import CheckedFile, check_paths
from minionkit.formats._load import ScheduleFile, load_functions, load_schedule
from minionkit.formats._salt_data import salt_problems, sls_problems

__all__ = [
    "CheckedFile",
    "FormatError",
    "ScheduleFile",
    "check_paths",
    "load_functions",
    "load_schedule",
    "salt_problems",
    "sls_problems",
]
