"""The state file on disk: reading any format, keeping it open, creating it and setting it aside."""

import functools
import glob
import os
import sqlite3
import stat
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import closing, suppress
from typing import NamedTuple, TypeVar

from minionkit import _files
from minionkit._threads import lock_for_forks
from minionkit.scheduler._job_state import FREQUENT, SavedJob
from minionkit.scheduler._journal import database, version1
from minionkit.scheduler._journal.database import Agent, Batch, Damaged, NotOurs
from minionkit.scheduler._records import Row

T = TypeVar("T")

# What reading or writing a faulty file can raise.
FAULTS = sqlite3.Error, OSError, Damaged, UnicodeError
_LEAST_OPEN = 32
_LARGEST_VERSION1 = 256 * 2**20
_COMPANIONS = ("-wal", "-shm")


class Contents(NamedTuple):
    """What a state file holds, without the older history."""

    agent: Agent | None
    jobs: dict[str, SavedJob]
    bad_rows: tuple[tuple[object, object], ...] = ()
    is_version1: bool = False


class Handle:
    """A state file's connection, opened when needed. Hold `lock` to use it."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._connection: list[sqlite3.Connection] = []
        self._log: object = None  # the identity of the one that the connection has open
        # SQLite's locks are not inherited, so a connection that crosses a fork can lose data.
        self.lock = lock_for_forks(order=0, before_fork=functools.partial(_close, self._connection))
        weakref.finalize(self, _close_if_idle, self.lock, self._connection)

    @property
    def is_open(self) -> bool:
        return bool(self._connection)

    def write(self, batch: Batch, *, fsync: bool) -> Agent | None:
        """As `database.write`.

        Closing any copy of a file drops the process's locks on it, as a job that makes a backup
        does. Another program then deletes the log that it takes to be unused, so look out for that.
        """
        was_open = self.is_open
        if not was_open:
            self._connection.append(database.connect(self._path))
            _open.add(self._connection[0])
            database.prepare_to_write(self._connection[0])
        previous = database.write(self._connection[0], batch, fsync=fsync)
        log_before, self._log = self._log, identity(f"{self._path}-wal")
        if was_open and self._log != log_before:
            self.close()
            return self.write(batch, fsync=fsync) or previous
        if not was_open and len(_open) > _most_open():
            self.close()
        return previous

    def close(self) -> None:
        _close(self._connection)


def _most_open() -> int:
    """How many files to keep open, at three descriptors each. The rest are opened for each write.

    That is several times slower, so take a quarter of any descriptors above the usual 1,024.
    """
    if sys.platform == "win32":
        return _LEAST_OPEN
    return max(_LEAST_OPEN, (os.sysconf("SC_OPEN_MAX") - 1024) // 4 // 3)


def _close(connection: list[sqlite3.Connection]) -> None:
    if connection:
        _open.discard(connection[0])
        with suppress(sqlite3.Error):  # what it could not fold into the file stays in the log
            connection.pop().close()


def _close_if_idle(lock: "threading.RLock", connection: list[sqlite3.Connection]) -> None:
    """Neither a garbage collection nor the exit may wait for a stalled disk."""
    if lock.acquire(blocking=False):
        _close(connection)
        lock.release()


_open: set[sqlite3.Connection] = set()


def identity(path: str) -> tuple[int, int] | None:
    """What tells the file from one that replaces it. None if there is none."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode):
        raise NotOurs("is not a regular file")
    return status.st_dev, status.st_ino


def read(
    path: str, booted_at: float, *, is_owner: bool = False, with_runs: bool = True
) -> Contents:
    """Raises NotOurs, or one of FAULTS. Only the owner may change a file to read it."""
    bad: list[tuple[object, object]] = []
    try:
        agent, jobs = _query(
            path, is_owner, lambda db: database.read_jobs(db, bad, with_runs=with_runs)
        )
    except sqlite3.DatabaseError as error:
        if "not a database" not in str(error):
            raise
        return Contents(None, _read_version1(path), is_version1=True)
    saved = {name: _since(agent, job, booted_at) for name, job in jobs.items()}
    return Contents(agent, saved, tuple(bad))


def history(path: str, name: str | None, *, is_owner: bool = False) -> list[Row]:
    return _query(path, is_owner, lambda connection: database.read_history(connection, name))


def _query(path: str, is_owner: bool, read: Callable[[sqlite3.Connection], T]) -> T:
    if is_owner:  # on a full or read-only disk this fails, and only the other way works
        with suppress(sqlite3.OperationalError), closing(database.connect(path)) as connection:
            return read(connection)
    with closing(database.connect_to_read(path)) as connection:
        return read(connection)


def _read_version1(path: str) -> dict[str, SavedJob]:
    if os.path.getsize(path) > _LARGEST_VERSION1:
        raise Damaged("it is not a run state file")
    data = _files.read_file(path) or b""
    if b"schedule" in data and b"\0" not in data and version1.FORMAT.encode() not in data:
        raise NotOurs("looks like a schedule")
    try:
        return version1.read(data)
    except database.BAD_VALUE as error:
        raise Damaged("it is not a run state file") from error


def _since(agent: Agent | None, saved: SavedJob, booted_at: float) -> SavedJob:
    """Fill in when the job was last followed, and whether it may have run since."""
    progress = saved.progress
    latest = max(progress.began, progress.latest_done)
    times = saved.left, saved.as_of, agent.saved_at if agent else latest
    may_lack_runs = agent is None or (
        agent.is_batching or (not agent.has_stopped and agent.was_in_another_boot(booted_at))
    )
    return saved._replace(
        was_absent=saved.left is not None,
        left=next(time for time in times if time is not None),
        is_complete=not (may_lack_runs and progress.slot - progress.done < FREQUENT),
    )


def create(path: str, batch: Batch) -> None:
    """Put a new, private database in place of whatever is at `path`, in one atomic step."""
    folder, temporary = os.path.dirname(path), f"{path}.new"
    if os.path.exists(path):  # a file of release 0.1, which may have left its temporary files
        _files.discard(*glob.glob(f"{glob.escape(path)}.{'[0-9a-f]' * 8}.tmp"))
    # SQLite would apply an earlier file's log to the new one.
    logs = [name + suffix for name in (path, temporary) for suffix in (*_COMPANIONS, "-journal")]
    _files.discard(temporary, *logs)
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
