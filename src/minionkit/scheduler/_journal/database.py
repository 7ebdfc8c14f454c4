"""The tables of the run state's SQLite database, and every statement on them."""

import json
import math
import os
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, get_args

from minionkit.scheduler._errors import Ending
from minionkit.scheduler._job_state import SavedJob
from minionkit.scheduler._records import LAST_INSTANT, Cause, Row, SkipReason
from minionkit.scheduler._timeline.progress import Extra, Progress

T = TypeVar("T")

VERSION = 3
_APPLICATION_ID = 0x6D6B7273  # "mkrs"
# History is bounded for each outcome apart, so successes never push out a failure.
_KEEP_COUNT = 100
_LOG_PAGES = 200  # SQLite's default would leave gigabytes of logs beside 1,000 journals
_LOG_BYTES = 900_000  # just over that many pages of 4 kB, which files of format 2 have
BAD_VALUE = ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError
_BUSY_SECONDS = 2.0
_DEFAULTS = tuple(map(Progress._field_defaults.get, Progress._fields))
_OPEN = ("waiting", "running")
_CAUSES = get_args(Cause)
_STATES = {*_OPEN, "skipped", *get_args(Ending)}

# A commit changes a few short rows, so small pages cut both the bytes written and the memory.
_SCHEMA_2 = f"""
PRAGMA page_size = 1024;
PRAGMA journal_mode = OFF;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = 2;
CREATE TABLE agent (
    agent_id TEXT, aligned INTEGER, process TEXT, token TEXT, pid INTEGER,
    timezone TEXT, saved_at REAL, booted_at REAL, is_batching INTEGER, has_stopped INTEGER
);
CREATE TABLE jobs (
    job TEXT PRIMARY KEY, progress TEXT NOT NULL, left_at REAL, last_start REAL
);
CREATE TABLE runs (
    job TEXT, number INTEGER, state TEXT NOT NULL, cause TEXT NOT NULL, attempt INTEGER NOT NULL,
    slot REAL NOT NULL, due REAL NOT NULL, at REAL NOT NULL, until REAL, started REAL, ended REAL,
    reason TEXT, PRIMARY KEY (job, number)
) WITHOUT ROWID;
"""
_FROM_2_TO_3 = (
    "ALTER TABLE jobs ADD COLUMN as_of REAL",
    "ALTER TABLE jobs ADD COLUMN doubts INTEGER DEFAULT 0",
    "ALTER TABLE jobs ADD COLUMN function TEXT DEFAULT ''",
    "ALTER TABLE agent ADD COLUMN was_set_back INTEGER DEFAULT 0",
    "ALTER TABLE runs ADD COLUMN will_retry INTEGER DEFAULT 0",
    "ALTER TABLE runs ADD COLUMN is_unheard INTEGER DEFAULT 0",
    "PRAGMA user_version = 3",
)
_STILL_MINE = """
UPDATE agent SET saved_at = ?, has_stopped = ?
WHERE token = ? AND process = ? AND timezone = ? AND booted_at = ?
"""
_UPDATE_JOB = """
UPDATE jobs SET progress = ?, left_at = ?, last_start = ?, as_of = ?, doubts = ?, function = ?
WHERE job = ?
"""
_LATEST = "SELECT job, max(number) FROM runs GROUP BY job, state"
_TOO_MANY = f"""
DELETE FROM runs WHERE job = :job AND state = :state AND number <= (
    SELECT number FROM runs WHERE job = :job AND state = :state
    ORDER BY number DESC LIMIT 1 OFFSET {_KEEP_COUNT})
"""


class NotOurs(Exception):
    """The file is another program's, and must be left alone."""


class Damaged(Exception):
    """The file as a whole is of no use."""


class Agent(NamedTuple):
    """Who last wrote the file, and when."""

    agent_id: str
    aligned: bool
    process: str  # the token of its lock file
    token: str  # differs for each Scheduler object
    pid: int
    timezone: str
    saved_at: float
    booted_at: float  # the wall clock minus the monotonic one
    is_batching: bool  # only in format 2: frequent jobs may have run since, without a write
    has_stopped: bool
    was_set_back: bool = False  # the clock, since the machine started

    def was_in_another_boot(self, booted_at: float) -> bool:
        """Whether the machine has restarted since. A step of the clock looks the same."""
        return abs(booted_at - self.booted_at) > 1


class Batch(NamedTuple):
    """What one transaction writes. A job that is None is forgotten, with its history."""

    agent: Agent
    jobs: Mapping[str, SavedJob | None]
    rows: list[Row]
    bad_rows: list[tuple[object, object]]  # the first two columns of each row to delete


def connect(path: str, options: str = "mode=rw") -> sqlite3.Connection:
    uri = f"{Path(path).as_uri()}?{options}"
    connection = sqlite3.connect(
        uri, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
    )
    connection.text_factory = lambda data: data.decode(errors="replace")
    return connection


def prepare_to_write(connection: sqlite3.Connection) -> None:
    """Check that the file is ours, and keep its log small: it grows only while a reader reads."""
    _version(connection)
    connection.execute(f"PRAGMA wal_autocheckpoint = {_LOG_PAGES}")
    connection.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES}")


def connect_to_read(path: str) -> sqlite3.Connection:
    """Open the file without making or changing any other, as even `mode=ro` would."""
    if not os.path.exists(f"{path}-wal"):
        return connect(path, "immutable=1")
    return connect(path, "mode=ro&readonly_shm=1" if os.path.exists(f"{path}-shm") else "mode=ro")


def create(path: str, batch: Batch) -> None:
    """Fill the empty file at `path`, and fsync it."""
    connection = connect(path)
    try:
        connection.executescript(f"PRAGMA synchronous = OFF; {_SCHEMA_2}")
        write(connection, batch, fsync=False)
        connection.executescript("PRAGMA synchronous = FULL; PRAGMA journal_mode = WAL")
    finally:
        connection.close()


def write(connection: sqlite3.Connection, batch: Batch, *, fsync: bool) -> Agent | None:
    """Commit the batch. Returns who had written before, unless that was the same agent."""
    connection.execute("PRAGMA synchronous = FULL" if fsync else "PRAGMA synchronous = NORMAL")
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        previous = _sign(connection, batch.agent)
        for key in batch.bad_rows:
            connection.execute("DELETE FROM runs WHERE job = ? AND number = ?", key)
            connection.execute("DELETE FROM jobs WHERE job = ? AND progress = ?", key)
        connection.executemany("REPLACE INTO runs VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?)", batch.rows)
        for name, job in batch.jobs.items():
            _write_job(connection, name, job)
        for name, state in {(row.job, row.state) for row in batch.rows if row.state not in _OPEN}:
            connection.execute(_TOO_MANY, {"job": name, "state": state})
    return previous


def _write_job(connection: sqlite3.Connection, name: str, job: SavedJob | None) -> None:
    if job is None:
        connection.execute("DELETE FROM jobs WHERE job = ?", (name,))
        connection.execute("DELETE FROM runs WHERE job = ?", (name,))
        return
    values = _encode(job.progress), job.left, job.last_start, job.as_of, job.doubts, job.function
    # Unlike REPLACE, this leaves the index alone, and so writes one page.
    if not connection.execute(_UPDATE_JOB, (*values, name)).rowcount:
        connection.execute("INSERT INTO jobs VALUES (?,?,?,?,?,?,?)", (name, *values))


def _sign(connection: sqlite3.Connection, agent: Agent) -> Agent | None:
    """Note who writes, and when. A new writer also migrates the file, and is told of the last."""
    who = agent.token, agent.process, agent.timezone, agent.booted_at
    if connection.execute(_STILL_MINE, (agent.saved_at, agent.has_stopped, *who)).rowcount:
        return None
    for statement in _FROM_2_TO_3 if _version(connection) == 2 else ():
        connection.execute(statement)
    previous = _read_agent(connection)
    connection.execute("DELETE FROM agent")
    connection.execute("INSERT INTO agent VALUES (?,?,?,?,?,?,?,?,?,?,?)", agent)
    return previous if previous and previous.token != agent.token else None


def read_jobs(
    connection: sqlite3.Connection, bad: list[tuple[object, object]], *, with_runs: bool
) -> tuple[Agent | None, dict[str, SavedJob]]:
    """Everything but the older history, as of one moment. The keys of bad rows go into `bad`."""
    with connection:
        connection.execute("BEGIN")
        version = _version(connection)
        agent = _read_agent(connection)
        wanted = f"state IN {_OPEN} OR (job, number) IN ({_LATEST})"
        wanted += " OR is_unheard" if version > 2 else ""
        rows = defaultdict(list)
        found = connection.execute(f"SELECT * FROM runs WHERE {wanted}") if with_runs else ()
        for row in _good(_row, found, bad):
            rows[row.job].append(row)
        jobs = dict(_good(_job, connection.execute("SELECT * FROM jobs"), bad))
    for name, saved in jobs.items():
        if version == 2:  # which did not tell the slots that ran from those that were skipped
            saved = saved._replace(progress=saved.progress._replace(ran=saved.progress.done))
        jobs[name] = saved._replace(rows=tuple(sorted(rows[name])))
    return agent, jobs


def read_history(connection: sqlite3.Connection, name: str | None) -> list[Row]:
    """The runs and skips of one job, or of all, without any bad rows."""
    if name is None:
        return _good(_row, connection.execute("SELECT * FROM runs"), [])
    return _good(_row, connection.execute("SELECT * FROM runs WHERE job = ?", (name,)), [])


def is_damage(error: Exception) -> bool:
    """Whether an error is about the file's content, and not the disk, a lock or permissions."""
    passing = ("locked", "locking", "disk I/O", "full", "unable to open", "readonly", "permission")
    if isinstance(error, sqlite3.OperationalError):  # only Python 3.11 has the error's code
        return not any(words in str(error) for words in passing)
    # SQLite's message about a damaged schema quotes it, and so may not be UTF-8.
    return isinstance(error, Damaged | UnicodeDecodeError) or type(error) is sqlite3.DatabaseError


def instant(value: object) -> float:
    if isinstance(value, int | float) and not math.isnan(value):
        return float(max(min(value, 2 * LAST_INSTANT), -LAST_INSTANT))
    raise ValueError("a time is not a timestamp")


def _if_any(value: object) -> float | None:
    return None if value is None else instant(value)


def _version(connection: sqlite3.Connection) -> int:
    if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        if connection.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise NotOurs("is another program's database")
        raise Damaged("it is empty")
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version not in (2, VERSION):
        raise Damaged("it is from a newer version of minionkit")
    return version


def _good(
    read: Callable[..., T], found: Iterable[tuple[Any, ...]], bad: list[tuple[object, object]]
) -> list[T]:
    good = []
    for values in found:
        try:
            good.append(read(*values))
        except BAD_VALUE:
            bad.append((values[0], values[1]))
    return good


def _read_agent(connection: sqlite3.Connection) -> Agent | None:
    def checked(*values: Any) -> Agent:
        agent = Agent(*values)
        texts = {name: str(getattr(agent, name)) for name in ("agent_id", "process", "timezone")}
        return agent._replace(
            saved_at=instant(agent.saved_at),
            booted_at=instant(agent.booted_at),
            **texts,  # type: ignore[arg-type]
        )

    return next(iter(_good(checked, connection.execute("SELECT * FROM agent"), [])), None)


def _job(name: object, progress: str, *values: Any) -> tuple[str, SavedJob]:
    left, last_start, *since_format_3 = values
    as_of, doubts, function = since_format_3 or (None, 0, "")
    saved = SavedJob(_decode(progress), _if_any(left), _if_any(last_start), as_of=_if_any(as_of))
    return str(name), saved._replace(doubts=int(doubts), function=str(function))


def _row(*values: Any) -> Row:
    row = Row(*values)
    for time in (row.slot, row.due, row.at, row.until or 0, row.started or 0, row.ended or 0):
        instant(time)
    is_numbered = type(row.number) is type(row.attempt) is int and row.number < 2**62
    if row.state not in _STATES or not is_numbered or not isinstance(row.job, str):
        raise ValueError("a run has no known state")
    if row.state == "skipped":
        SkipReason(row.reason)
    if not isinstance(row.reason, str | None):
        raise ValueError("a run's reason is not text")
    _cause(row.cause)
    return row


def _cause(value: Cause) -> Cause:
    if value not in _CAUSES:
        raise ValueError("a run has no known cause")
    return value


def _encode(progress: Progress) -> str:
    """Defaults are left out, and with them the infinities, which JSON lacks."""
    fields = zip(Progress._fields, progress, _DEFAULTS, strict=True)
    return json.dumps({key: value for key, value, default in fields if value != default})


def _decode(text: str) -> Progress:
    fields = json.loads(text)
    for key, value in fields.items():
        if key == "extras":
            fields[key] = tuple(
                Extra(instant(at), instant(slot), _cause(cause), _if_any(due))
                for at, slot, cause, due in value
            )
        elif key == "dropped":
            fields[key] = tuple(map(instant, value))
        elif key in ("trigger", "rules"):
            fields[key] = str(value)
        elif key != "enabled":
            fields[key] = instant(value)
    return Progress(**fields)
