"""The state file on disk: reading either format, creating it, and setting a damaged one aside."""

import glob
import os
import sqlite3
import stat
from collections.abc import Callable
from typing import NamedTuple

from minionkit import _files
from minionkit.scheduler._job_state import FREQUENT, SavedJob
from minionkit.scheduler._journal import database, version1
from minionkit.scheduler._journal.database import Agent, Batch, NotOurs

# What reading or writing a faulty file can raise.
FAULTS = (
    *(sqlite3.Error, OSError),
    *(ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError),
)
_LARGEST_VERSION1 = 256 * 2**20
_COMPANIONS = ("-wal", "-shm")


class Contents(NamedTuple):
    """A state file's jobs. `agent` is None for format 1."""

    agent: Agent | None
    jobs: dict[str, SavedJob]
    loaded: tuple[str, ...] = ()  # the jobs that had not left the schedule


def identity(path: str) -> tuple[int, int] | None:
    """What tells the file from one that replaces it. None if there is none."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode):
        raise NotOurs("is not a regular file")
    return status.st_dev, status.st_ino


def read(path: str, connect: Callable[[], sqlite3.Connection], booted_at: float) -> Contents:
    """Raises NotOurs, or one of FAULTS."""
    try:
        agent, jobs = database.read_jobs(connect())
    except sqlite3.DatabaseError as error:
        if "not a database" not in str(error):
            raise
    else:
        may_have_lost_power = not agent.has_stopped and agent.was_in_another_boot(booted_at)
        may_lack_runs = agent.is_batching or may_have_lost_power
        saved = {name: _since(agent, job, may_lack_runs) for name, job in jobs.items()}
        return Contents(agent, saved, tuple(name for name in jobs if jobs[name].left is None))
    if os.path.getsize(path) > _LARGEST_VERSION1:
        raise ValueError("it is not a run state file")
    # Only now, since closing any descriptor of a database drops this process's locks on it.
    data = _files.read_file(path) or b""
    if b"schedule" in data and b"\0" not in data and version1.FORMAT.encode() not in data:
        raise NotOurs("looks like a schedule")
    if b"\0" in data:
        raise ValueError("it is not a run state file")
    jobs = version1.read(data)
    return Contents(None, jobs, tuple(jobs))


def _since(agent: Agent, saved: SavedJob, may_lack_runs: bool) -> SavedJob:
    is_frequent = saved.progress.slot - saved.progress.done < FREQUENT
    left = agent.saved_at if saved.left is None else saved.left
    return saved._replace(left=left, is_complete=not (may_lack_runs and is_frequent))


def create(path: str, batch: Batch) -> None:
    """Put a new, private database in place of whatever is at `path`, in one atomic step."""
    folder, temporary = os.path.dirname(path), f"{path}.new"
    _files.make_folder(folder)
    old_temporaries = glob.glob(f"{glob.escape(path)}.{'[0-9a-f]' * 8}.tmp")  # of release 0.1
    # SQLite would apply an earlier file's log to the new one.
    logs = [name + suffix for name in (path, temporary) for suffix in (*_COMPANIONS, "-journal")]
    _files.discard(temporary, *logs, *old_temporaries)
    os.close(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    database.create(temporary, batch)
    _files.rename(temporary, path)
    _files.sync_folder(folder)


def set_aside(path: str) -> str:
    """Rename a damaged file, with its log. Returns its new name."""
    aside = f"{path}.damaged-{os.urandom(3).hex()}"
    os.replace(path, aside)
    if os.path.exists(f"{path}-wal"):
        os.replace(f"{path}-wal", f"{aside}-wal")
    return os.path.basename(aside)


def explain(error: Exception) -> str:
    return error.strerror if isinstance(error, OSError) and error.strerror else str(error)
