"""Writes a scheduler's changes to its state file. A fault is reported, and never stops a job."""

import os
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import timezone, tzinfo

from minionkit._messages import printable, quoted
from minionkit.errors import UsageError
from minionkit.scheduler._changes import Changes
from minionkit.scheduler._clock import WallClock
from minionkit.scheduler._job_state import SavedJob
from minionkit.scheduler._jobs import Jobs
from minionkit.scheduler._journal import database, state_file
from minionkit.scheduler._journal.database import Agent, Batch, NotOurs
from minionkit.scheduler._journal.folder import Folder, is_alive, is_this_process
from minionkit.scheduler._journal.state_file import FAULTS, explain
from minionkit.scheduler._log import Reporter
from minionkit.scheduler._records import Row
from minionkit.scheduler._timeline.changes import CLOCK_IS_SET, IN_DOUBT
from minionkit.scheduler._timeline.filters import NEVER

_RETRY_SECONDS = 10.0  # after a failed write
_IDLE_SECONDS = 3600.0  # the longest time between two writes
_STALL_SECONDS = 4.0  # a write that takes this long is a fault
_DAMAGE_SECONDS = 3600.0  # damage is dealt with at once, but shows for this long
_MOST_UNWRITTEN = 10_000  # finished runs to hold in memory while the file cannot be written

# Calls a function with the wall time, and with the scheduler's lock held.
Locked = Callable[[Callable[[float], Batch]], Batch]

_journals: "weakref.WeakValueDictionary[str, Journal]" = weakref.WeakValueDictionary()  # by token


def checked_path(path: object) -> str:
    if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
        raise UsageError(f"state_file must be a path, not {quoted(path)}")
    return os.path.realpath(os.fsdecode(path))


class Journal:
    """The state file of one scheduler. Threads that save at the same time share a commit."""

    def __init__(
        self, path: object, jobs: Jobs, changes: Changes, reporter: Reporter, clock: WallClock
    ) -> None:
        self._path = checked_path(path)
        self._jobs, self._changes, self._reporter, self._clock = jobs, changes, reporter, clock
        self._handle, self._folder = state_file.Handle(self._path), Folder.of(self._path)
        self._token = os.urandom(8).hex()
        _journals[self._token] = self
        self._problems: dict[str, str] = {}  # by topic
        self._rival: Agent | None = None  # another live scheduler on this file
        self._rival_runs: list[Row] = []  # those that it had under way when this one started
        self._file: tuple[int, int] | None = None  # the identity of the file that was last used
        self._is_version1 = self._has_written = False
        # Taken from `changes`, and kept until they are committed.
        self._unwritten_jobs: set[str] = set()
        self._unwritten_rows: dict[int, Row] = {}
        self._bad_rows: list[tuple[object, object]] = []
        self._needs_fsync = False
        # These are in elapsed time.
        self._saving_since = NEVER
        self._write_by = NEVER  # even if nothing changes meanwhile
        self._paused_until = self._fsynced_at = self._damaged_at = -NEVER

    @property
    def problem(self) -> str | None:
        problems = self._problems.copy()
        if self._clock.elapsed() - self._damaged_at > _DAMAGE_SECONDS:
            problems.pop("damage", None)
        if not self._has_rival():
            problems.pop("rival", None)
        if self._is_stalled():
            problems["stall"] = self._describe("cannot be written (the disk does not answer)")
        return "; ".join(problems.values()) or None

    @property
    def is_open(self) -> bool:
        return self._handle.is_open

    @property
    def is_working(self) -> bool:
        return not ("write" in self._problems or "not ours" in self._problems or self._is_stalled())

    @property
    def has_unsaved(self) -> bool:
        """Whether it is time to call `save`."""
        now, changes = self._clock.elapsed(), self._changes
        is_behind = changes.jobs or changes.runs or now >= self._write_by
        return bool(is_behind) and now >= self._paused_until and not self._is_stalled()

    @property
    def is_behind(self) -> bool:
        """Whether the latest change may not be on disk, and `save` is worth waiting for."""
        return self.has_unsaved or (self._saving_since < NEVER and not self._is_stalled())

    def load(self) -> None:
        """Give `jobs` what the file holds."""
        with self._handle.lock:
            agent, saved, bad_rows, self._is_version1 = self._read()
        if bad_rows:
            self._bad_rows = list(bad_rows)
            self._report_damage(f"had bad rows, which are left out: {len(bad_rows)}")
        if agent and not is_this_process(agent.process) and is_alive(self._path, agent.process):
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
                self._unwritten_rows |= {row.number: row.after_death() for row in running}
            self._jobs.absent[name] = job._replace(rows=tuple(rows))
        self._unwritten_jobs = set(saved)  # to record when each was last followed
        self._note_downtime(agent, saved.values())

    def _note_downtime(self, agent: Agent | None, saved: Iterable[SavedJob]) -> None:
        jobs = self._jobs
        jobs.was_down = jobs.has_rebooted = (
            agent is None
            or agent.was_in_another_boot(self._clock.booted_at)
            or agent.saved_at > self._clock.time()
            or any(job.as_of for job in saved)
        )
        if agent:
            jobs.was_down |= bool(agent.has_stopped)
            jobs.was_set_back = bool(agent.was_set_back) and not jobs.has_rebooted
            jobs.was_set_back_last_boot = bool(agent.was_set_back) and jobs.has_rebooted

    def save(self, locked: Locked, *, is_final: bool = False) -> None:
        """Commit all changes so far. `is_final` also folds SQLite's log into the file."""
        if not (is_final or self.is_behind):
            return
        with self._handle.lock:
            if not (is_final or self.has_unsaved):
                return  # another thread's commit held these changes too
            self._saving_since = self._clock.elapsed()
            try:
                self._save(locked, is_final)
            finally:
                self._saving_since = NEVER

    def history(self, name: str | None, locked: Locked) -> list[Row]:
        rows: list[Row] = []
        with self._handle.lock:
            unwritten = locked(self._take).rows
            try:
                if self._file and not self._is_version1 and "not ours" not in self._problems:
                    rows = state_file.history(self._path, name, is_owner=True)
                    self._problems.pop("read", None)
            except FAULTS as error:
                self._report(
                    "read", f"cannot be read ({explain(error)}); the history is incomplete"
                )
        rows += [row for row in unwritten if name in (None, row.job)]
        return list({row.number: row for row in rows}.values())

    def _read(self) -> state_file.Contents:
        contents, booted_at = state_file.Contents(None, {}), self._clock.booted_at
        try:
            self._file = state_file.identity(self._path)
            if self._file:
                contents = state_file.read(self._path, booted_at, is_owner=True)
        except NotOurs as error:
            self._leave_alone(error)
        except FAULTS as error:
            if database.is_damage(error):
                with suppress(NotOurs, *FAULTS):  # most of the file, and so most damage, is history
                    contents = state_file.read(self._path, booted_at, with_runs=False)
                lost = "the history starts" if contents.jobs else "jobs start"
                self._set_aside(error, f"{lost} afresh")
            else:
                self._report("read", f"cannot be read ({explain(error)}); jobs start afresh")
        return contents

    # Writing

    def _save(self, locked: Locked, is_final: bool) -> None:
        batch = locked(lambda now: self._take(now, has_stopped=is_final))
        try:
            if "not ours" not in self._problems:
                self._write_or_mend(batch, locked)
                self._unwritten_jobs, self._unwritten_rows, self._bad_rows = set(), {}, []
            # If each boot starts at the same time, only the last write's time shows the uptime.
            idle = _IDLE_SECONDS if batch.agent.saved_at >= CLOCK_IS_SET else IN_DOUBT
            self._write_by, self._paused_until = self._clock.elapsed() + idle, -NEVER
            self._needs_fsync = False
            self._problems.pop("write", None)
            self._problems.pop("read", None)
        except NotOurs as error:
            self._handle.close()
            self._leave_alone(error)
        except FAULTS as error:
            self._handle.close()
            self._write_by = self._paused_until = self._clock.elapsed() + _RETRY_SECONDS
            fault = f"cannot be written ({explain(error)}); a restart may repeat a run"
            self._report("write", fault)
        if len(self._unwritten_rows) > 2 * _MOST_UNWRITTEN:
            rows = list(self._unwritten_rows.items())
            still_open = [each for each in rows if each[1].state in ("waiting", "running")]
            self._unwritten_rows = dict(still_open + rows[-_MOST_UNWRITTEN:])
        if is_final:
            self._handle.close()
        if self._folder.token and not self._handle.is_open:  # closing has freed its log's space
            self._folder.keep_reserve()
        if is_final:
            self._folder.leave(self)

    def _write_or_mend(self, batch: Batch, locked: Locked) -> None:
        """Try once more after a fault: with a new file if it is damaged, or else with more room."""
        try:
            self._write(batch, locked)
        except FAULTS as error:
            self._handle.close()
            if database.is_damage(error):
                self._set_aside(error, "the history starts afresh")
            else:
                self._folder.spend_reserve()
            self._write(batch, locked)

    def _write(self, batch: Batch, locked: Locked) -> None:
        file = state_file.identity(self._path)
        is_new = file is None or (self._is_version1 and file == self._file)
        if is_new or file != self._file:  # deleted or replaced, so it may lack anything
            self._handle.close()
            batch = locked(lambda now: self._everything(batch))
        self._folder.hold(self)
        batch = batch._replace(agent=batch.agent._replace(process=self._folder.token))
        now = self._clock.elapsed()
        fsync = self._needs_fsync or batch.agent.has_stopped or now - self._fsynced_at >= IN_DOUBT
        if is_new:
            state_file.create(self._path, batch)
            file = state_file.identity(self._path)
        else:
            self._watch_rival(self._handle.write(batch, fsync=fsync))
            if self._rival_runs and not self._rival:
                self._handle.write(Batch(batch.agent, {}, self._left_by_rival(), []), fsync=False)
        self._file, self._is_version1, self._has_written = file, False, not batch.agent.has_stopped
        self._fsynced_at = now if fsync else self._fsynced_at

    def _take(self, now: float, *, has_stopped: bool = False) -> Batch:
        """All that the file lacks."""
        jobs, changes = self._jobs, self._changes
        if changes.jobs or changes.runs:
            self._write_by = -NEVER
        self._unwritten_jobs |= changes.jobs
        self._needs_fsync |= changes.needs_fsync
        changes.jobs, changes.needs_fsync = set(), False
        while changes.runs:  # one at a time, since `note_heard` adds to them without the lock
            run = changes.runs.pop()
            self._unwritten_rows[run._number] = Row.of(run)
        agent = Agent(
            agent_id=printable(jobs.agent_id),
            aligned=jobs.aligned,
            process="",
            token=self._token,
            pid=os.getpid(),
            timezone=_name_of(jobs.plain_rules.zone),
            saved_at=now,
            booted_at=self._clock.booted_at,
            is_batching=False,
            has_stopped=has_stopped,
            was_set_back=jobs.was_set_back,
        )
        saved = {name: jobs.saved(name) for name in self._unwritten_jobs}
        return Batch(agent, saved, list(self._unwritten_rows.values()), self._bad_rows)

    def _everything(self, batch: Batch) -> Batch:
        names = [*self._jobs.present, *self._jobs.absent]
        saved: dict[str, SavedJob | None] = {n: self._jobs.saved(n, with_rows=True) for n in names}
        rows = [row for job in saved.values() if job for row in job.rows]
        return batch._replace(jobs=saved, rows=[*batch.rows, *rows])

    # Faults

    def _is_stalled(self) -> bool:
        return self._clock.elapsed() - self._saving_since >= _STALL_SECONDS

    def _watch_rival(self, previous: Agent | None) -> None:
        """`previous` is any other scheduler that wrote last."""
        if previous:
            self._rival = previous
            # In one process, a new scheduler may simply have taken over from an old one.
            is_rival = self._has_written or not is_this_process(previous.process)
            if is_rival and not previous.has_stopped and self._has_rival():
                self._report_rival(previous)
            else:
                self._problems.pop("rival", None)
        if self._rival and not self._has_rival():
            self._rival = None
            self._problems.pop("rival", None)

    def _has_rival(self) -> bool:
        rival = self._rival
        if rival and is_this_process(rival.process):
            return rival.token in _journals
        return rival is not None and is_alive(self._path, rival.process)

    def _left_by_rival(self) -> list[Row]:
        """The runs that a rival did not end before it died, as interrupted."""
        runs, self._rival_runs = self._rival_runs, []
        history = set(state_file.history(self._path, None, is_owner=True))
        rows = [row.after_death()._replace(will_retry=False) for row in runs if row in history]
        for row in rows:
            self._reporter.interrupted(row)
        return rows

    def _set_aside(self, damage: Exception, consequence: str) -> None:
        try:
            kept = f"it is kept as {state_file.set_aside(self._path)}"
            self._file = None
        except OSError as error:
            kept = f"it could not be set aside ({explain(error)})"
        self._report_damage(f"is damaged ({explain(damage)}); {kept}, and {consequence}")

    def _report_damage(self, fault: str) -> None:
        self._damaged_at = self._clock.elapsed()
        self._report("damage", fault)

    def _leave_alone(self, why: NotOurs) -> None:
        self._report("not ours", f"{why}, and is left alone; give state_file a new path")

    def _report_rival(self, rival: Agent) -> None:
        who = "another scheduler" if is_this_process(rival.process) else "another process"
        fault = f"is also in use by {who} (pid {rival.pid}), so jobs may run twice"
        self._report("rival", f"{fault}; stop one, or give each its own state_file")

    def _report(self, topic: str, fault: str) -> None:
        problem = self._describe(fault)
        if problem != self._problems.get(topic):
            self._reporter.error("%s", problem)
        self._problems[topic] = problem

    def _describe(self, fault: str) -> str:
        return printable(f"run state {self._path} {fault}")


def _name_of(zone: tzinfo) -> str:
    """A name from which a reader can find the zone again, if there is one."""
    if isinstance(zone, timezone):
        return zone.tzname(None).removeprefix("UTC") or "UTC"
    return getattr(zone, "key", None) or ""
