"""Reads a FILE argument: through a store if a store wrote it, since only that sees every source."""

import io
import os
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import attrs

from minionkit.formats import FormatError, ScheduleFile
from minionkit.jobs import Problem, Schedule

if TYPE_CHECKING:
    from minionkit.store import StoredSchedule

STDIN = "-"
_MORE_THAN_ANY_SCHEDULE = 2**27  # bytes; ScheduleFile refuses what is too large


@attrs.frozen
class Input:
    """A file, its whole schedule with every problem, and the store's view if it has one."""

    label: str
    file: ScheduleFile
    schedule: Schedule
    stored: "StoredSchedule | None" = None


def label_of(path: str) -> str:
    """Return what to call a FILE argument."""
    return "<stdin>" if path == STDIN else path


def has_good_copy(path: str) -> bool:
    """Tell whether a store keeps this file, however little is left of it."""
    return (
        path != STDIN and "\0" not in path and os.path.exists(f"{os.path.realpath(path)}.last-good")
    )


def read_input(path: str, whens: Mapping[str, str]) -> Input:
    """Read a FILE argument, or raise FormatError."""
    try:
        data = _read_once(path)
        file = ScheduleFile(path if data is None else io.BytesIO(data))
        schedule = file.load(whens=whens)
        if not (file.is_store or has_good_copy(path)):
            return Input(label_of(path), file, schedule)
        stored = _read_store(path, data, whens)
    except FormatError as error:
        error.label = label_of(path)
        if has_good_copy(path):
            error.hint += ("; or " if error.hint else "") + "restore it with 'minionkit recover'"
        raise
    # A store does not look into a job that another source hides, which may surface one day.
    others = [file.load(source=source, whens=whens) for source in file.sources[1:]]
    problems: dict[Any, Problem] = {}
    for each in (stored, schedule, *others):
        for found in each.problems:
            if found.code != "other-sources":
                problems.setdefault(
                    (found.line, found.job, found.key, found.code, found.message), found
                )
    whole = Schedule(stored.jobs, stored.settings, problems.values())
    return Input(label_of(path), file, whole, stored)


def _read_once(path: str) -> bytes | None:
    """Return the content of standard input or of a pipe, which cannot be read a second time."""
    try:
        if path == STDIN:
            if sys.stdin is None:
                raise OSError("standard input is closed")
            return sys.stdin.buffer.read(_MORE_THAN_ANY_SCHEDULE)
        if os.path.isfile(path):
            return None
        with open(path, "rb") as stream:
            return stream.read(_MORE_THAN_ANY_SCHEDULE)
    except (OSError, ValueError) as error:
        message = f"cannot read the file: {getattr(error, 'strerror', None) or error}"
        hint = "name the files in it" if os.path.isdir(path) else "check the path"
        raise FormatError(message, hint, code="unreadable") from error


def _read_store(path: str, data: bytes | None, whens: Mapping[str, str]) -> "StoredSchedule":
    from minionkit.store import DamagedStore, MemoryBackend, ScheduleStore, StoreError

    memory = MemoryBackend()
    if data is not None:
        memory.save(data, expected=memory.load().revision)
    try:
        return ScheduleStore(path if data is None else memory, whens=whens).read()
    except DamagedStore as error:
        # Its own advice is for programmers.
        cause = str(error).partition(" is damaged: ")[2].partition(". Nothing was changed")[0]
        message = f"the store's file is damaged: {cause or error}"
        raise FormatError(message, "repair it by hand", code="damaged-store") from error
    except StoreError as error:
        raise FormatError(str(error).rstrip("."), code="unreadable") from error
