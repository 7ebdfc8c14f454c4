"""Reads a FILE argument: through a store if a store wrote it, since only that sees every source."""

import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import IO, Any

import attrs

from minionkit.errors import MinionkitError, UsageError
from minionkit.formats import FormatError, ScheduleFile
from minionkit.jobs import Schedule
from minionkit.store import DamagedStore, MemoryBackend, ScheduleStore, StoredSchedule, StoreError

STDIN = "-"
Names = Collection[str] | None  # of the functions that jobs may call


def label_of(path: str) -> str:
    """Return what to call a FILE argument."""
    return "<stdin>" if path == STDIN else path


def source_of(path: str) -> str | IO[bytes]:
    """Return the path or stream that a FILE argument stands for."""
    if path == STDIN and sys.stdin is None:
        raise FormatError("standard input is closed", code="unreadable")
    return sys.stdin.buffer if path == STDIN else path


@contextmanager
def explaining_errors(path: str) -> Iterator[None]:
    """Name the FILE argument in a FormatError, and offer recovery if that is possible."""
    try:
        yield
    except FormatError as error:
        error.label = label_of(path)
        if _has_good_copy(path):
            error.hint += ("; or " if error.hint else "") + "restore it with 'minionkit recover'"
        raise


def read_store(path: str, file: ScheduleFile, functions: Names) -> StoredSchedule | None:
    """Return what a store reads in an opened file, or None if no store wrote it."""
    has_copy = _has_good_copy(path)
    if not (has_copy or file.is_store):
        return None
    content = MemoryBackend()  # the file may be a pipe, which cannot be read twice
    content.save(file.data, expected=content.load().revision)
    whens = file.whens  # this raises the more exact error, if the fault is one of syntax
    try:
        return ScheduleStore(path if has_copy else content, functions=functions, whens=whens).read()
    except StoreError as error:
        code = "damaged-store" if isinstance(error, DamagedStore) else "unreadable"
        message = str(error).rstrip(".").replace(str(content), label_of(path), 1)
        raise FormatError(message, code=code) from error


def whole_schedule(stored: StoredSchedule) -> Schedule:
    """Return a store's jobs, and all its problems, those of hidden jobs too."""
    # What is a warning to a store is an error in any other file.
    error: dict[str, Any] = {"severity": "error", "code": "outside-schedule"}
    found = (*stored.problems, *stored.hidden_problems)
    problems = (attrs.evolve(p, **error) if p.code == "misplaced-job" else p for p in found)
    return Schedule(stored.jobs, stored.settings, problems)


def is_missing(store: ScheduleStore, path: str, *, may_create: bool) -> bool:
    """Whether a file to edit must be created. To a store, a mistyped path is just empty."""
    if path == STDIN:
        raise UsageError("this edits a file in place, so it cannot take standard input")
    if os.path.exists(path) or store.has_good_copy():
        return False
    if not may_create:
        raise StoreError(f"there is no file {path}; check the path")
    if not os.path.isdir(folder := os.path.dirname(os.path.realpath(path))):
        raise StoreError(f"there is no folder {folder}; check the path")
    return True


def _has_good_copy(path: str) -> bool:
    """Tell whether a store has a last good copy of this file, even if the file is damaged."""
    try:
        return path != STDIN and ScheduleStore(path).has_good_copy()
    except MinionkitError:
        return False  # reading the file itself gives the better message
