"""Turns the schedules that a running Salt holds back into what was written."""

from collections.abc import Mapping
from typing import Any


def plain(value: Any) -> Any:
    """Copy Salt's own kinds of mapping and list, which mask or share their content."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list) else value


def as_written(schedule: object) -> Any:
    """Copy a schedule, without Salt's internal jobs and the state that it keeps in each job."""
    if not isinstance(schedule, Mapping):
        return schedule
    return {
        name: {key: value for key, value in job.items() if not str(key).startswith("_")}
        if isinstance(job, dict)
        else job
        for name, job in plain(schedule).items()
        if not str(name).startswith("__")
    }


def entries_of(schedule: object) -> dict[str, Any]:
    """Do as `as_written` does, and take anything but a mapping as empty."""
    return as_written(schedule) if isinstance(schedule, Mapping) else {}
