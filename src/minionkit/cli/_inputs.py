"""Reads a FILE argument: through a store if a store wrote it, since only that sees every source."""

import sys
from collections.abc import Mapping

import attrs

from minionkit.errors import MinionkitError
from minionkit.formats import FormatError
from minionkit.formats._internal import ScheduleFile
from minionkit.jobs import Schedule
from minionkit.store import DamagedStore, MemoryBackend, ScheduleStore, StoredSchedule, StoreError

STDIN = "-"


@attrs.frozen
class Input:
    """A file, its whole schedule with every problem, and the store's view if it has one."""

    label: str
    file: ScheduleFile
    schedule: Schedule
    stored: StoredSchedule | None = None


def label_of(path: str) -> str:
    """Return what to call a FILE argument."""
    return "<stdin>" if path == STDIN else path


def read_input(path: str, whens: Mapping[str, str]) -> Input:
    """Read a FILE argument, or raise FormatError."""
    has_copy = path != STDIN and _has_good_copy(path)
    try:
        if path == STDIN and sys.stdin is None:
            raise FormatError("standard input is closed", code="unreadable")
        file = ScheduleFile(sys.stdin.buffer if path == STDIN else path)
        if not (file.document.is_store or has_copy):
            return Input(label_of(path), file, file.load(whens=whens))
        stored = _read_store(path if has_copy else _Content(file), whens)
    except FormatError as error:
        error.label = label_of(path)
        if has_copy:
            error.hint += ("; or " if error.hint else "") + "restore it with 'minionkit recover'"
        raise
    # A store does not look into a job that another source hides, which may surface one day.
    apart = [file.load(source=source, whens=whens) for source in (None, *file.sources[1:])]
    problems = {
        (found.line, found.job, found.key, found.code, found.message): found
        for schedule in (stored, *apart)
        for found in schedule.problems
        if found.code != "other-sources"
    }
    whole = Schedule(stored.jobs, stored.settings, problems.values())
    return Input(label_of(path), file, whole, stored)


def _has_good_copy(path: str) -> bool:
    """Tell whether a store keeps this file, however little is left of it."""
    try:
        return ScheduleStore(path)._backend._last_good() is not None
    except MinionkitError:
        return False  # reading the file itself gives the better message


class _Content(MemoryBackend):
    """What was read from a file, which may be a pipe. The store's messages name the file."""

    def __init__(self, file: ScheduleFile) -> None:
        super().__init__()
        self._label = file.label
        self.save(file.data, expected=self.load().revision)

    def __str__(self) -> str:
        return self._label


def _read_store(where: str | _Content, whens: Mapping[str, str]) -> StoredSchedule:
    try:
        return ScheduleStore(where, whens=whens).read()
    except StoreError as error:
        code = "damaged-store" if isinstance(error, DamagedStore) else "unreadable"
        raise FormatError(str(error).rstrip("."), code=code) from error
