"""Reads a FILE argument: through a store if a store wrote it, since only that sees every source."""

import sys
from collections.abc import Mapping

import attrs

from minionkit.errors import MinionkitError
from minionkit.formats import FormatError, ScheduleFile
from minionkit.jobs import Problem, Schedule
from minionkit.store import DamagedStore, MemoryBackend, ScheduleStore, StoredSchedule, StoreError

STDIN = "-"


@attrs.frozen
class Input:
    """A file, its whole schedule with every problem, and the store's preview if it has one."""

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
        file = ScheduleFile(sys.stdin.buffer if path == STDIN else path, whens=whens)
        if not (has_copy or file.is_store):
            return Input(label_of(path), file, file.load())
        content = MemoryBackend()  # the file may be a pipe, which cannot be read twice
        content.save(file.data, expected=content.load().revision)
        try:
            stored = ScheduleStore(path if has_copy else content, whens=whens).read()
        except StoreError as error:
            file.load()  # raises a more exact error, if the fault is one of syntax
            code = "damaged-store" if isinstance(error, DamagedStore) else "unreadable"
            message = str(error).rstrip(".").replace(str(content), label_of(path), 1)
            raise FormatError(message, code=code) from error
    except FormatError as error:
        error.label = label_of(path)
        if has_copy:
            error.hint += ("; or " if error.hint else "") + "restore it with 'minionkit recover'"
        raise
    problems = map(_as_in_other_files, (*stored.problems, *stored.hidden_problems))
    return Input(label_of(path), file, Schedule(stored.jobs, stored.settings, problems), stored)


def _as_in_other_files(found: Problem) -> Problem:
    """A store only warns of a job in the wrong place, but the command fails on it in any file."""
    if found.code == "misplaced-job":
        return attrs.evolve(found, severity="error", code="outside-schedule")
    return found


def _has_good_copy(path: str) -> bool:
    """Tell whether a store keeps this file, however little is left of it."""
    try:
        return ScheduleStore(path).has_good_copy()
    except MinionkitError:
        return False  # reading the file itself gives the better message
