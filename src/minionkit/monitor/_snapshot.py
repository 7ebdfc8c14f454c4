"""A monitor's snapshot, version 1.

`timings` holds each distinct timing once, as the spec of a job with no arguments. `jobs` holds a
row for each job: the index of its timing or null, and then the values of `_COLUMNS`. A null time
means never.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from minionkit.errors import MinionkitError
from minionkit.jobs import parse_job
from minionkit.monitor._reports import JobState
from minionkit.monitor._timing import NEVER, Timing, timing_of
from minionkit.monitor._watch import Watch

_VERSION = 1
# Each column's type, and what null stands for. `...` means that it may not be null.
_COLUMNS: dict[str, tuple[type, Any]] = {
    "agent": (str, ...),
    "job": (str, ...),
    "idle": (JobState, ...),
    "problem": (str, None),
    "since": (float, ...),
    "earliest": (float, NEVER),
    "due": (float, NEVER),
    "is_overdue": (bool, ...),
    "result": (JobState, ...),
    "reason": (str, None),
    "last_run": (float, None),
    "last_success": (float, None),
    "told": (JobState, None),
}
_LAST_TIME = 253_402_300_799  # the end of the year 9999


class InvalidSnapshot(MinionkitError, ValueError):
    """A monitor's snapshot is damaged, or of a newer version."""


def write(watches: Iterable[Watch], now: float) -> dict[str, Any]:
    timings: dict[Timing, int] = {}
    rows = [
        [
            watch.timing and timings.setdefault(watch.timing, len(timings)),
            *(_plain(getattr(watch, column)) for column in _COLUMNS),
        ]
        for watch in watches
    ]
    specs = [timing.job.to_spec() for timing in timings]
    return {"version": _VERSION, "time": now, "timings": specs, "jobs": rows}


def read(snapshot: Mapping[str, Any]) -> tuple[list[Watch], float]:
    """Return the watches, and when the snapshot was taken."""
    try:
        if snapshot["version"] != _VERSION:
            raise ValueError(f"this release reads only version {_VERSION}")
        jobs = (parse_job("job", {"function": "a.b", **spec}) for spec in snapshot["timings"])
        timings = {index: timing_of(job, None) for index, job in enumerate(jobs)}
        watches = []
        for timing, *row in snapshot["jobs"]:
            fields = {name: _typed(name, value) for name, value in zip(_COLUMNS, row, strict=True)}
            watches.append(Watch(timing=None if timing is None else timings[timing], **fields))
        return watches, _typed("since", snapshot["time"])
    except (KeyError, TypeError, ValueError) as error:
        message = f"the snapshot cannot be read ({error!r}); start the monitor without it"
        raise InvalidSnapshot(message) from error


def _plain(value: object) -> object:
    if isinstance(value, JobState):
        return value.value
    return None if value == NEVER else value


def _typed(column: str, value: Any) -> Any:
    kind, null = _COLUMNS[column]
    if value is None and null is not ...:
        return null
    if (kind is float and not abs(value) < _LAST_TIME) or kind(value) != value:
        raise ValueError(f"bad {column}")
    return kind(value)
