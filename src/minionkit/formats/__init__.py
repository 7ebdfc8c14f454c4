"""Reads schedules from the files that Salt and its users write."""

from minionkit.formats._errors import FormatError

__all__ = ["FormatError"]
