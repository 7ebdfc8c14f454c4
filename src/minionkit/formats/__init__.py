"""Reads schedules from the files that Salt and its users write."""

from minionkit.formats._errors import FormatError
from minionkit.formats._load import ScheduleFile, load_schedule

__all__ = ["FormatError", "ScheduleFile", "load_schedule"]
