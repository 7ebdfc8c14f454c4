"""Writes a scheduler's changes to its state file. A fault is reported, and never stops a job."""

import logging
import os
import sqlite3
import zlib
from collections.abc import Callable
from contextlib import closing
from datetime import timezone, tzinfo

from minionkit._messages import printable, quoted
from minionkit.errors import UsageError
from minionkit.scheduler._changes import Changes, Urgency
from minionkit.scheduler._job_state import SavedJob
from minionkit.scheduler._jobs import Jobs
from minionkit.scheduler._journal import connections, database, process, state_file
from minionkit.scheduler._journal.database import Agent, Batch, NotOurs
from minionkit.scheduler._journal.state_file import FAULTS, explain
from minionkit.scheduler._log import Reporter
from minionkit.scheduler._records import Row
from minionkit.scheduler._timeline.changes import IN_DOUBT
from minionkit.scheduler._timeline.filters import NEVER
from minionkit.scheduler._transactions import holding

_log = logging.getLogger("minionkit.scheduler")

_RETRY_SECONDS = 10.0  # after a failed write
_MOST_UNWRITTEN = 10_000  # finished runs to hold in memory while the file cannot be written

# Calls a function with the wall time, in one of the scheduler's transactions.
InTransaction = Callable[[Callable[[float], Batch]], Batch]


def checked_path(path: object) -> str:
    if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
        raise UsageError(f"state_file must be a path, not {quoted(path)}")
    return os.path.realpath(os.fsdecode(path))


class Journal:
    """The state file of one scheduler. Threads that save at the same time share a commit."""

    def __init__(
        self,
        path: object,
        jobs: Jobs,
        changes: Changes,
        reporter: Reporter,
        elapsed: Callable[[], float],
    ) -> None:
        self._path = checked_path(path)
        self._jobs, self._changes, self._elapsed = jobs, changes, elapsed
        self._token = os.urandom(8).hex()
        self._slot = connections.slot_for(self, self._token)
        self._problems: dict[str, str] = {}  # by topic
        self._reporter = reporter
        self._rival: Agent | None = None  # another live process on this file
        self._rival_runs: list[Row] = []  # those that it had under way when this one started
        self._file: tuple[int, int] | None = None  # the identity of the file that was last used
        self._is_version1 = self._has_written = self._was_open = self._is_batching = False
        # Taken from `changes`, and kept until they are committed.
        self._unwritten_jobs: dict[str, None] = {}
        self._unwritten_rows: dict[int, Row] = {}
        self._needs_fsync = False
        self._batches_taken = self._batches_written = 0
        self._fsync_by = self._failed_at = -NEVER

    @property
    def problem(self) -> str | None:
        return "; ".join(self._problems.values()) or None

    @property
    def is_working(self) -> bool:
        return not self._problems.keys() & {"write", "not ours"}

    @property
    def has_unsaved(self) -> bool:
        is_behind = self._changes.has_unsaved or self._batches_written < self._batches_taken
        return is_behind and not (self._is_backing_off() or self._may_batch())

    def load(self, booted_at: float) -> bool:
        """Give `jobs` what the file holds. Returns whether the machine has restarted since."""
        agent, saved, _ = holding(self._slot.lock, self._read, booted_at)
        if agent and agent.pid != os.getpid() and agent.is_alive:
            self._rival = agent
            if not agent.has_stopped:
                self._report_rival(agent)
        for name, job in saved.items():
            running = [row for row in job.rows if row.state == "running"]
            if self._rival:
                self._rival_runs += running
                rows = [row for row in job.rows if row not in running]
            else:
                rows = [row.after_death() for row in job.rows]
                for row in running:
                    self._unwritten_rows[row.number] = row.after_death()
                    self._reporter.interrupted(row)
            self._jobs.absent[name] = job._replace(rows=tuple(rows))
        self._unwritten_jobs = dict.fromkeys(saved)  # to record when each was last followed
        return agent is not None and agent.was_in_another_boot(booted_at)

    def save(self, in_transaction: InTransaction, *, is_final: bool = False) -> None:
        """Commit all changes so far. `is_final` also folds SQLite's log into the file."""
        is_ahead = self._changes.has_unsaved  # read first: `_take` counts before it clears
        wanted = self._batches_taken + is_ahead
        holding(self._slot.lock, self._save, in_transaction, wanted, is_final)

    def history(self, name: str | None, in_transaction: InTransaction) -> list[Row]:
        return holding(self._slot.lock, self._history, name, in_transaction)

    def _read(self, booted_at: float) -> state_file.Contents:
        try:
            self._file = state_file.identity(self._path)
            if self._file:
                contents = self._read_file(booted_at)
                self._is_version1 = contents.agent is None
                return contents
        except NotOurs as error:
            self._leave_alone(error)
        except FAULTS as error:
            if database.is_damage(error):
                self._set_aside(error, "jobs start afresh")
            else:
                self._report("read", f"cannot be read ({explain(error)}); jobs start afresh")
        finally:
            self._close()  # a scheduler that never writes holds nothing open
        return state_file.Contents(None, {})

    def _read_file(self, booted_at: float) -> state_file.Contents:
        try:
            return state_file.read(self._path, self._connect, booted_at)
        except sqlite3.OperationalError:  # on a full or read-only disk, only reading may work
            self._close()
            with closing(database.connect_to_read(self._path)) as connection:
                return state_file.read(self._path, lambda: connection, booted_at)

    def _history(self, name: str | None, in_transaction: InTransaction) -> list[Row]:
        unwritten = in_transaction(self._take).rows
        rows: list[Row] = []
        try:
            if self._file and not self._is_version1 and "not ours" not in self._problems:
                rows = database.read_history(self._connect(), name)
        except FAULTS as error:
            self._report("read", f"cannot be read ({explain(error)}); the history is incomplete")
        rows += [row for row in unwritten if name in (None, row.job)]
        return list({row.number: row for row in rows}.values())

    def _is_backing_off(self) -> bool:
        return self._failed_at > -NEVER and self._elapsed() - self._failed_at < _RETRY_SECONDS

    def _may_batch(self) -> bool:
        """Whether the changes are routine, and may wait because writing is costly."""
        return (
            self._is_batching
            and self._changes.urgency is Urgency.ROUTINE
            and not self._needs_fsync
            and self._elapsed() < self._fsync_by
        )

    def _save(self, in_transaction: InTransaction, wanted: int, is_final: bool) -> None:
        if self._batches_written >= wanted and not is_final:
            return  # another thread's commit held these changes too
        # Reopening costs several fsyncs, so from now on routine changes are written together.
        was_evicted = self._was_open and self._slot.owner not in (self._token, None)
        self._is_batching = (
            self._is_batching or was_evicted or self._slot.is_crowded
        ) and not is_final
        try:
            if "not ours" in self._problems:
                in_transaction(self._take)
            else:
                self._write_or_replace(in_transaction, is_final)
                self._unwritten_jobs, self._unwritten_rows, self._needs_fsync = {}, {}, False
            self._batches_written, self._failed_at = self._batches_taken, -NEVER
            self._problems.pop("write", None)
        except NotOurs as error:
            self._leave_alone(error)
        except FAULTS as error:
            self._close()
            self._failed_at = self._elapsed()
            self._report(
                "write", f"cannot be written ({explain(error)}); a restart may repeat a run"
            )
        if len(self._unwritten_rows) > 2 * _MOST_UNWRITTEN:
            rows = list(self._unwritten_rows.items())
            still_open = [each for each in rows if each[1].state in ("waiting", "running")]
            self._unwritten_rows = dict(still_open + rows[-_MOST_UNWRITTEN:])
        if is_final:
            self._close()

    def _write_or_replace(self, in_transaction: InTransaction, is_final: bool) -> None:
        try:
            self._write(in_transaction, is_final)
        except FAULTS as error:
            if not database.is_damage(error):
                raise
            self._set_aside(error, "the history starts afresh")
            self._write(in_transaction, is_final)

    def _write(self, in_transaction: InTransaction, is_final: bool) -> None:
        batch = in_transaction(lambda now: self._take(now, has_stopped=is_final))
        file = state_file.identity(self._path)
        is_new = file is None or (self._is_version1 and file == self._file)
        if is_new or file != self._file:  # deleted or replaced, so it may lack anything
            self._close()
            batch = in_transaction(lambda now: self._take_everything(now, is_final))
        if is_new:
            state_file.create(self._path, batch)
            self._file, self._is_version1 = state_file.identity(self._path), False
            self._fsync_by, self._has_written = self._next_fsync(), True
            return
        if file != self._file or "read" in self._problems:
            database.check_format(self._connect())
        fsync = self._needs_fsync or is_final or self._elapsed() >= self._fsync_by
        previous = database.write(self._connect(), batch, fsync=fsync)
        self._file, self._is_version1 = file, False
        self._fsync_by = self._next_fsync() if fsync else self._fsync_by
        self._watch_rival(previous)
        self._has_written = not is_final
        # The connection would be evicted before its next use, except after an urgent write: that is
        # mostly a run's start, and its end will follow.
        if self._slot.is_crowded and not self._needs_fsync:
            self._close()

    def _next_fsync(self) -> float:
        """This agent's next turn in the minute. Without turns, a fleet would write all at once."""
        now, milliseconds = self._elapsed(), zlib.crc32(ascii(self._jobs.agent_id).encode())
        return now + IN_DOUBT - (now - milliseconds / 1000) % IN_DOUBT

    def _watch_rival(self, previous: Agent | None) -> None:
        """`previous` is who wrote last, if that was not this scheduler."""
        if previous and previous.token != self._token:
            is_running = previous.pid != os.getpid() and not previous.has_stopped
            if self._has_written or (is_running and previous.is_alive):
                self._report_rival(previous)
                return
        if self._rival and not self._rival.is_alive:
            for row in database.interrupt(self._connect(), self._rival_runs):
                self._reporter.interrupted(row)
            self._rival, self._rival_runs = None, []
            self._problems.pop("rival", None)

    def _take(self, now: float, *, has_stopped: bool = False) -> Batch:
        """Move the changes into a batch. Each step can be repeated, if it is interrupted."""
        changes, jobs = self._changes, self._jobs
        if changes.has_unsaved:
            self._batches_taken += 1
        self._unwritten_jobs.update(changes.unsaved_jobs)
        self._unwritten_rows.update((row.number, row) for row in changes.unsaved_rows())
        self._needs_fsync |= changes.urgency is Urgency.FSYNC
        changes.clear_unsaved()
        pid = os.getpid()
        agent = Agent(
            agent_id=printable(jobs.agent_id),
            aligned=jobs.aligned,
            process=process.own_identity(pid),
            token=self._token,
            pid=pid,
            timezone=_name_of(jobs.plain_rules.zone),
            saved_at=now,
            booted_at=now - self._elapsed(),
            is_batching=self._is_batching,
            has_stopped=has_stopped,
        )
        saved = {name: jobs.saved(name) for name in self._unwritten_jobs}
        return Batch(agent, saved, list(self._unwritten_rows.values()))

    def _take_everything(self, now: float, has_stopped: bool) -> Batch:
        batch = self._take(now, has_stopped=has_stopped)
        names = [*self._jobs.present, *self._jobs.absent]
        saved: dict[str, SavedJob | None] = {n: self._jobs.saved(n, with_rows=True) for n in names}
        rows = [row for job in saved.values() if job for row in job.rows]
        return Batch(batch.agent, saved, [*batch.rows, *rows])

    def _connect(self) -> sqlite3.Connection:
        slot = self._slot
        if slot.owner != self._token or slot.connection is None:
            slot.close()
            slot.connection = database.connect(self._path)
            slot.owner, self._was_open = self._token, True
        return slot.connection

    def _close(self) -> None:
        self._was_open = False
        if self._slot.owner == self._token:
            self._slot.close()

    def _set_aside(self, damage: Exception, consequence: str) -> None:
        self._close()
        try:
            kept = f"it is kept as {state_file.set_aside(self._path)}"
            self._file = None
        except OSError as error:
            kept = f"it could not be set aside ({explain(error)})"
        self._report("damage", f"is damaged ({explain(damage)}); {kept}, and {consequence}")

    def _leave_alone(self, why: NotOurs) -> None:
        self._report("not ours", f"{why}, and is left alone; give state_file a new path")

    def _report_rival(self, rival: Agent) -> None:
        self._rival = rival
        who = "another scheduler" if rival.pid == os.getpid() else "another process"
        fault = f"is also in use by {who} (pid {rival.pid}), so jobs may run twice"
        self._report("rival", f"{fault}; stop one, or give each its own state_file")

    def _report(self, topic: str, fault: str) -> None:
        problem = printable(f"run state {self._path} {fault}")
        if problem != self._problems.get(topic):
            _log.error("%s", problem)
        self._problems[topic] = problem


def _name_of(zone: tzinfo) -> str:
    """A name from which a reader can find the zone again, if there is one."""
    if isinstance(zone, timezone):
        return zone.tzname(None).removeprefix("UTC") or "UTC"
    return getattr(zone, "key", None) or ""
