"""Format 2 of the run state: the tables of its SQLite database, and every statement on them."""

import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, get_args

from minionkit.scheduler._errors import Ending
from minionkit.scheduler._job_state import SavedJob
from minionkit.scheduler._journal import process
from minionkit.scheduler._records import LAST_INSTANT, Row, SkipReason
from minionkit.scheduler._timeline.progress import Extra, Progress

VERSION = 2
_APPLICATION_ID = 0x6D6B7273  # "mkrs"
# History is bounded for each outcome apart, so successes never push out a failure.
_KEEP_COUNT = 100
_KEEP_SECONDS = 90 * 86400
_BUSY_SECONDS = 2.0
_DEFAULTS = tuple(map(Progress._field_defaults.get, Progress._fields))
_OPEN = ("waiting", "running")
_STATES = {*_OPEN, "skipped", *get_args(Ending)}

_SCHEMA = f"""
PRAGMA journal_mode = OFF;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {VERSION};
CREATE TABLE agent (
    agent_id TEXT, aligned INTEGER, process TEXT, token TEXT, pid INTEGER,
    timezone TEXT, saved_at REAL, booted_at REAL, is_batching INTEGER, has_stopped INTEGER
);
CREATE TABLE jobs (
    job TEXT PRIMARY KEY, progress TEXT NOT NULL, left_at REAL, last_start REAL
) WITHOUT ROWID;
CREATE TABLE runs (
    job TEXT, number INTEGER, state TEXT NOT NULL, cause TEXT NOT NULL, attempt INTEGER NOT NULL,
    slot REAL NOT NULL, due REAL NOT NULL, at REAL NOT NULL, until REAL, started REAL, ended REAL,
    reason TEXT, PRIMARY KEY (job, number)
) WITHOUT ROWID;
"""
_LATEST = "SELECT job, max(number) FROM runs GROUP BY job, state"
_STILL_OURS = """
UPDATE agent SET timezone = :timezone, saved_at = :saved_at, booted_at = :booted_at,
is_batching = :is_batching, has_stopped = :has_stopped WHERE token = :token AND pid = :pid
"""
_TOO_MANY = f"""
DELETE FROM runs WHERE job = ?1 AND state = ?2 AND number <= (
    SELECT number FROM runs WHERE job = ?1 AND state = ?2
    ORDER BY number DESC LIMIT 1 OFFSET {_KEEP_COUNT})
"""
_TOO_OLD = """
DELETE FROM runs WHERE job = ?1 AND at < ?2 AND state NOT IN ('waiting', 'running')
AND number NOT IN (SELECT max(number) FROM runs WHERE job = ?1 GROUP BY state)
"""


class NotOurs(Exception):
    """The file is another program's, and must be left alone."""


class Agent(NamedTuple):
    """Who last wrote the file, and when."""

    agent_id: str
    aligned: bool
    process: str
    token: str  # differs for each Scheduler object
    pid: int
    timezone: str
    saved_at: float
    booted_at: float  # the wall clock minus the monotonic one
    is_batching: bool  # frequent jobs may have run since, without a write
    has_stopped: bool

    @property
    def is_alive(self) -> bool:
        return process.identity(self.pid) == self.process

    def was_in_another_boot(self, booted_at: float) -> bool:
        """Whether the machine has restarted since. A step of the clock looks the same."""
        return abs(booted_at - self.booted_at) > 1


class Batch(NamedTuple):
    """What one transaction writes. A job that is None is forgotten, with its history."""

    agent: Agent
    jobs: Mapping[str, SavedJob | None]
    rows: list[Row]


def connect(path: str, options: str = "mode=rw") -> sqlite3.Connection:
    uri = f"{Path(path).as_uri()}?{options}"
    return sqlite3.connect(
        uri, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
    )


def connect_to_read(path: str) -> sqlite3.Connection:
    """Open the file without making or changing any other, as even `mode=ro` would."""
    if not os.path.exists(f"{path}-wal"):
        return connect(path, "immutable=1")
    return connect(path, "mode=ro&readonly_shm=1" if os.path.exists(f"{path}-shm") else "mode=ro")


def create(path: str, batch: Batch) -> None:
    """Fill the empty file at `path`, and fsync it."""
    connection = connect(path)
    try:
        connection.executescript(f"PRAGMA synchronous = OFF; {_SCHEMA}")
        write(connection, batch, fsync=False)
        connection.executescript("PRAGMA synchronous = FULL; PRAGMA journal_mode = WAL")
    finally:
        connection.close()


def write(connection: sqlite3.Connection, batch: Batch, *, fsync: bool) -> Agent | None:
    """Commit the batch. Returns who had written before, if that was another scheduler."""
    if connection.in_transaction:  # an exception got between BEGIN and the `with`
        connection.rollback()
    connection.execute("PRAGMA synchronous = FULL" if fsync else "PRAGMA synchronous = NORMAL")
    agent, jobs = batch.agent, batch.jobs
    ended = {(row.job, row.state) for row in batch.rows if row.state not in _OPEN}
    progress = [
        (name, _encode(saved.progress), saved.left, saved.last_start)
        for name, saved in jobs.items()
        if saved
    ]
    rows = map(tuple, batch.rows)  # sqlite3 binds a plain tuple faster than a named one
    gone = [(name,) for name, saved in jobs.items() if saved is None]
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        previous = None
        if not connection.execute(_STILL_OURS, agent._asdict()).rowcount:
            previous = read_agent(connection)
            connection.execute("DELETE FROM agent")
            connection.execute("INSERT INTO agent VALUES (?,?,?,?,?,?,?,?,?,?)", agent)
        connection.executemany("REPLACE INTO runs VALUES (?,?,?,?,?,?,?,?,?,?,?,?)", rows)
        connection.executemany("REPLACE INTO jobs VALUES (?,?,?,?)", progress)
        connection.executemany("DELETE FROM jobs WHERE job = ?", gone)
        connection.executemany("DELETE FROM runs WHERE job = ?", gone)
        connection.executemany(_TOO_MANY, ended)
        # A job is pruned when a run ends, and when its progress alone is written, as at a start.
        pruned = jobs.keys() - {row.job for row in batch.rows} | {job for job, _ in ended}
        connection.executemany(_TOO_OLD, [(job, agent.saved_at - _KEEP_SECONDS) for job in pruned])
    return previous


def interrupt(connection: sqlite3.Connection, rows: list[Row]) -> list[Row]:
    """Mark as interrupted those of a dead process's runs that it did not end. Returns them."""
    update = (
        "UPDATE runs SET state = ?, reason = ? WHERE job = ? AND number = ? AND state = 'running'"
    )
    return [
        row
        for row in map(Row.after_death, rows)
        if connection.execute(update, (row.state, row.reason, row.job, row.number)).rowcount
    ]


def check_format(connection: sqlite3.Connection) -> None:
    """Raise NotOurs for another program's database, and ValueError for a damaged or newer one."""
    if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        if connection.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise NotOurs("is another program's database")
        raise ValueError("it is empty")
    if connection.execute("PRAGMA user_version").fetchone()[0] != VERSION:
        raise ValueError("it is from a newer version of minionkit")


def read_agent(connection: sqlite3.Connection) -> Agent | None:
    found = connection.execute("SELECT * FROM agent").fetchone()
    if found is None:
        return None
    agent = Agent(*found)
    if not (isinstance(agent.pid, int) and agent.pid > 0):
        raise ValueError("a process id is not a number")
    instant(agent.saved_at)
    instant(agent.booted_at)
    return agent


def read_jobs(connection: sqlite3.Connection) -> tuple[Agent, dict[str, SavedJob]]:
    """Everything but the older history, as of one moment."""
    with connection:
        connection.execute("BEGIN")
        check_format(connection)
        agent = read_agent(connection)
        rows = defaultdict(list)
        found = connection.execute(
            f"SELECT * FROM runs WHERE state IN (?, ?) OR (job, number) IN ({_LATEST})", _OPEN
        )
        for row in map(_checked, found):
            rows[row.job].append(row)
        jobs = {
            name: SavedJob(_decode(text), _if_any(left), _if_any(start), tuple(sorted(rows[name])))
            for name, text, left, start in connection.execute("SELECT * FROM jobs")
        }
    if agent is None:
        raise ValueError("it does not say who wrote it")
    return agent, jobs


def read_history(connection: sqlite3.Connection, name: str | None) -> list[Row]:
    if name is None:
        return list(map(_checked, connection.execute("SELECT * FROM runs")))
    return list(map(_checked, connection.execute("SELECT * FROM runs WHERE job = ?", (name,))))


def is_damage(error: Exception) -> bool:
    """Whether an error is about the file's content, and not the disk, a lock or permissions."""
    passing = ("locked", "locking", "disk I/O", "full", "unable to open", "readonly", "permission")
    if isinstance(error, sqlite3.OperationalError):  # only Python 3.11 has the error's code
        return not any(words in str(error) for words in passing)
    return not isinstance(error, OSError)


def instant(value: object) -> float:
    if isinstance(value, int | float) and -LAST_INSTANT / 5 < value < 2 * LAST_INSTANT:
        return float(value)
    raise ValueError("a time is not a timestamp")


def _if_any(value: object) -> float | None:
    return None if value is None else instant(value)


def _checked(values: tuple[Any, ...]) -> Row:
    row = Row._make(values)
    for time in (row.slot, row.due, row.at, row.until or 0, row.started or 0, row.ended or 0):
        instant(time)
    if row.state not in _STATES or not (type(row.number) is type(row.attempt) is int):
        raise ValueError("a run has no known state")
    if row.state == "skipped":
        SkipReason(row.reason)
    return row


def _encode(progress: Progress) -> str:
    """Defaults are left out, and with them the infinities, which JSON lacks."""
    fields = zip(Progress._fields, progress, _DEFAULTS, strict=True)
    return json.dumps({key: value for key, value, default in fields if value != default})


def _decode(text: str) -> Progress:
    fields = json.loads(text)
    for key, value in fields.items():
        if key == "extras":
            fields[key] = tuple(
                Extra(instant(at), instant(slot), cause, _if_any(due))
                for at, slot, cause, due in value
            )
        elif key == "dropped":
            fields[key] = tuple(map(instant, value))
        elif key in ("trigger", "rules"):
            fields[key] = str(value)
        elif key != "enabled":
            fields[key] = instant(value)
    return Progress(**fields)
