"""The journal: history, crashes, faults of the disk, and other processes."""

import os
import shutil
import sqlite3
import subprocess
import sys
import textwrap
from collections import Counter
from contextlib import closing, contextmanager

import pytest

from minionkit import UsageError
from minionkit.scheduler import Runner, SavedState, Scheduler
from minionkit.scheduler._journal import connections, database
from minionkit.testing import FakeClock
from tests import DATA, ROOT
from tests.scheduler.rig import DAY, HOUR, MINUTE, Rig, hms, schedule
from tests.scheduler.test_state import SAMPLE_JOBS

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def boot(path):
    clock = FakeClock("2027-06-08T09:00:00+00:00")
    return lambda **jobs: Rig(schedule(**jobs), clock=clock, state_file=path)


@pytest.fixture
def commits(monkeypatch):
    """For each commit, whether it was fsynced."""
    seen, write = [], database.write
    monkeypatch.setattr(
        database, "write", lambda *a, fsync: seen.append(fsync) or write(*a, fsync=fsync)
    )
    return seen


def outcomes(source, name=None):
    return [record.outcome for record in source.history(name)]


@contextmanager
def process(path, body):
    """Another process with `rig` on the state file. It is killed after the block."""
    program = (
        "import os, sys\nfrom tests.scheduler.rig import *\npath = sys.argv[1]\n"
        f"{textwrap.dedent(body)}\nprint('ready', flush=True)\nsys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program, path], cwd=ROOT, **pipes) as child:
        try:
            assert child.stdout.readline() == "ready\n"
            yield child
        finally:
            child.kill()


IN_A_RUN = "rig = Rig(schedule(job={'days': 1}), state_file=path); rig.scheduler.due()"


def test_history_and_status_outlive_a_restart_and_hold_no_secret(boot, path):
    job = {"hours": 1, "args": ["hunter2"]}
    rig = boot(job=job)
    rig.fire()
    rig.scheduler.skip_next("job")
    rig.runs(HOUR)
    rig.clock.advance(HOUR)
    (run,) = rig.scheduler.due()
    rig.clock.advance(5)
    try:
        raise UsageError("hunter2")
    except UsageError as error:
        rig.scheduler.finish(run, error=error)

    scheduler = boot(job=job).scheduler
    failed, skipped, first = scheduler.history("job")
    assert (failed.id, failed.outcome, hms(failed.ended)) == (run.id, "failed", "11:00:05")
    assert failed.reason.startswith(f"UsageError at {__file__}:")
    assert (skipped.outcome, skipped.reason, skipped.started) == ("skipped", "requested", None)
    assert (first.outcome, first.cause, first.attempt) == ("ok", "start", 1)
    status = scheduler.status("job")
    assert (hms(status.last_start), hms(status.last_success)) == ("11:00", "09:00")
    assert (status.last_outcome, status.last_skip) == ("failed", rig.skips[0])
    for file in path.parent.iterdir():
        assert sys.platform == "win32" or file.stat().st_mode & 0o777 == 0o600
    scheduler.save_state()
    rig.scheduler.save_state()
    assert b"hunter2" not in path.read_bytes()


def test_without_a_state_file_history_has_the_latest_run_and_skip():
    rig = Rig(schedule(a={"minutes": 1}, b={"days": 1}))
    rig.scheduler.skip_next("a")
    rig.runs(HOUR)
    records = [(r.job, r.outcome, hms(r.slot)) for r in rig.scheduler.history()]
    assert records == [("a", "ok", "10:00"), ("b", "ok", "09:00"), ("a", "skipped", "09:00")]
    assert rig.scheduler.history("other") == []


def test_history_is_bounded_but_keeps_the_last_failure(boot):
    rig = boot(job={"seconds": 5})
    rig.scheduler.finish(*rig.scheduler.due(), error=OSError())
    rig.runs(20 * MINUTE)
    assert outcomes(rig.scheduler) == ["ok"] * 100 + ["failed"]
    rig.clock.advance(91 * DAY)
    assert outcomes(boot(job={"seconds": 5}).scheduler) == ["skipped", "ok", "failed"]


def test_a_job_that_stays_away_is_forgotten(boot):
    rig = boot(job={"days": 1})
    rig.fire()
    rig.scheduler.update(schedule())
    rig.clock.advance(89 * DAY)
    assert outcomes(boot().scheduler) == ["ok"]
    rig.clock.advance(2 * DAY)
    assert outcomes(boot().scheduler) == []


def test_a_run_that_kills_the_process_is_interrupted_and_not_repeated(boot, path, caplog):
    with process(path, IN_A_RUN):
        pass
    assert outcomes(SavedState(path)) == ["interrupted"]
    rig = boot(job={"days": 1, "retries": 3})
    assert (rig.runs(HOUR), rig.scheduler.state_problem) == ([], None)
    assert rig.scheduler.status("job").last_outcome == "interrupted"
    assert outcomes(boot(job={"days": 1}).scheduler) == ["interrupted"]
    assert caplog.text.count("'job' was interrupted") == 1


def test_runs_that_wait_at_a_stop_are_owed_and_use_the_new_job(boot):
    def jobs(word):
        return {f"j{n}": {"once": "2027-06-08 09:00", "args": [word]} for n in range(3)}

    rig, calls = boot(**jobs("old")), []
    functions = {"test.ping": lambda word: calls.append(word) or rig.clock.sleep(5)}
    with Runner(rig.scheduler, functions, max_running=1):
        rig.clock.advance(1)
        status = rig.scheduler.status("j2")
        assert (status.waiting, status.running, status.why_idle) == (1, 0, None)
    assert outcomes(rig.scheduler) == ["waiting", "waiting", "ok"]
    boot()  # an agent may start before it has its schedule
    rig.clock.advance(DAY)
    with Runner(boot(**jobs("new")).scheduler, functions):
        rig.clock.advance(MINUTE)
    assert calls == ["old", "new", "new"]


def test_runs_due_together_share_one_fsync(boot, commits):
    rig = boot(**{f"j{n}": {"when": "9am"} for n in range(50)})
    commits.clear()
    assert (len(rig.fire()), commits.count(True), commits[0]) == (50, 1, True)


def test_a_firing_writes_only_its_own_job(boot, monkeypatch):
    rig = boot(**{f"j{n}": {"when": f"10:{n:02}"} for n in range(50)})
    written = []
    monkeypatch.setattr(database, "write", lambda c, b, fsync: written.extend(b.jobs))
    rig.runs(HOUR)
    assert set(written) == {"j0"}


@pytest.mark.parametrize("job", [{"seconds": 5}, {"cron": "0-59 0-23 * * * */5", "catch_up": True}])
def test_a_frequent_job_is_fsynced_about_once_a_minute(boot, commits, job):
    rig = boot(job=job)
    for _ in range(120):
        rig.scheduler.update(schedule(job=job))
        rig.runs(5)
    assert 9 <= commits.count(True) <= 13


def test_after_a_reboot_a_frequent_job_repeats_no_slot_that_may_have_run(boot, path):
    rig = boot(job={"seconds": 5})
    rig.runs(12)
    rig.clock.advance(30)
    rebooted = Rig(schedule(job={"seconds": 5}), start=rig.clock.time(), state_file=path)
    assert rebooted.times(4) == ["09:00:45"]


def test_a_disk_that_is_full_is_reported_until_it_passes_and_loses_nothing(boot, monkeypatch):
    def full(*_, **__):
        raise sqlite3.OperationalError("database or disk is full")

    rig = boot(job={"hours": 1})
    monkeypatch.setattr(database, "write", full)
    assert rig.times(0) == ["09:00"]
    assert "cannot be written (database or disk is full)" in rig.scheduler.state_problem
    assert outcomes(rig.scheduler) == ["ok"]
    monkeypatch.undo()
    rig.runs(MINUTE)
    assert rig.scheduler.state_problem is None
    assert outcomes(boot(job={"hours": 1}).scheduler) == ["ok"]


def test_a_file_that_can_only_be_read_still_prevents_a_repeat(boot, monkeypatch):
    def read_only(path, options=""):
        if not options:
            raise sqlite3.OperationalError("unable to open database file")
        return connect(path, options)

    boot(job={"days": 7}).fire()
    connect = database.connect
    monkeypatch.setattr(database, "connect", read_only)
    rig = boot(job={"days": 7})
    assert (rig.fire(), "cannot be written" in rig.scheduler.state_problem) == ([], True)


def test_a_fork_does_not_put_off_writes(boot, path):
    rig = boot(job={"seconds": 5})
    rig.runs(5)
    connections._close_all()
    connections._unlock_all()
    rig.runs(15)
    assert outcomes(SavedState(path)) == ["ok"] * 5


@pytest.mark.parametrize("harm", ["deleted", "overwritten"])
def test_a_file_that_is_lost_in_use_is_made_again(boot, path, harm):
    jobs = {"often": {"minutes": 1}, "rare": {"days": 30}}
    rig = boot(**jobs)
    rig.fire()
    rig.scheduler.save_state()
    if harm == "deleted":
        path.unlink()
    else:
        path.write_bytes(b"x" * 9000)
    rig.runs(MINUTE)
    assert ("damaged" in (rig.scheduler.state_problem or "")) == (harm == "overwritten")
    assert boot(**jobs).fire() == []


@pytest.mark.parametrize(
    "statement",
    [
        "PRAGMA user_version = 3",
        "DROP TABLE runs",
        "DELETE FROM agent",
        "UPDATE runs SET slot = 'noon'",
        "UPDATE runs SET state = 'skipped'",
        "UPDATE jobs SET progress = '[]'",
        """UPDATE jobs SET progress = '{"trigger": "every 3600.0", "began": NaN}'""",
        None,
    ],
)
def test_a_damaged_database_is_set_aside(boot, path, statement):
    rig = boot(job={"hours": 1})
    rig.fire()
    rig.scheduler.save_state()
    if statement:
        with closing(sqlite3.connect(path, isolation_level=None)) as connection:
            connection.execute(statement)
    else:
        os.truncate(path, 6000)
    with pytest.raises(UsageError, match="is damaged"):
        SavedState(path)
    rig = boot(job={"hours": 1})
    assert rig.times(0) == ["09:00"]
    assert "is damaged" in rig.scheduler.state_problem
    assert list(path.parent.glob("state.damaged-*"))


@pytest.mark.parametrize("kind", ["database", "folder"])
def test_what_is_not_a_state_file_is_left_alone(boot, path, kind):
    if kind == "folder":
        path.mkdir()
    else:
        with closing(sqlite3.connect(path, isolation_level=None)) as connection:
            connection.execute("CREATE TABLE mine (x)")
    before = path.stat()
    rig = boot(job={"hours": 1})
    assert rig.times(HOUR) == ["09:00", "10:00"]
    assert "left alone" in rig.scheduler.state_problem
    assert outcomes(rig.scheduler) == ["ok", "ok"]
    assert (list(path.parent.iterdir()), path.stat().st_mtime_ns) == ([path], before.st_mtime_ns)


@posix
def test_a_kill_at_any_point_of_the_migration_loses_nothing(path):
    program = """
        import itertools, shutil
        from minionkit.scheduler._journal import journal
        from tests import DATA
        from tests.scheduler.test_state import SAMPLE_JOBS
        def die(frame, event, arg):
            name = getattr(arg, "__name__", "") if event == "c_return" else ""
            is_io = name.startswith(("executes", "open", "close", "replace", "fsync", "__exit"))
            is_ours = any(part in frame.f_code.co_filename for part in ("_journal", "_files"))
            if is_io and is_ours and next(steps) == number:
                os._exit(9)
        for number in itertools.count():
            shutil.copy(DATA / "run-state-v1.json", f"{path}{number}")
            if os.fork() == 0:
                steps = itertools.count()
                sys.setprofile(die)
                Rig(schedule(**SAMPLE_JOBS), state_file=f"{path}{number}")
                os._exit(0)
            if os.wait()[1] == 0:
                break
    """
    with process(path, program):
        files = [file for file in path.parent.iterdir() if file.name[5:].isdigit()]
    assert {file.read_bytes()[:1] for file in files} == {b"{", b"S"}
    for file in files:
        rig = Rig(schedule(**SAMPLE_JOBS), state_file=file)
        assert rig.times(36 * MINUTE) == ["09:10", "09:25", "09:30", "09:35"]
        assert rig.scheduler.state_problem is None
    assert not list(path.parent.glob("*.new*"))


def test_format_1_does_not_repeat_a_made_up_run(path):
    quiet = {"start": "9am", "end": "5pm"}
    job = {
        "when": "10am",
        "catch_up": True,
        "skip_during_range": quiet,
        "run_after_skip_range": True,
    }
    path.write_text(
        '{"format": "minionkit-run-state", "version": 1, "exact": true, "jobs": {"job": '
        '{"trigger": "at 10:00", "began": 1812412800.0, "last_start": 1812474001.0}}}'
    )
    rig = Rig(schedule(job=job), start="2027-06-08T18:00:00+00:00", state_file=path)
    assert (rig.runs(HOUR), hms(rig.scheduler.status("job").last_start)) == ([], "17:00:01")


def test_a_second_live_process_is_reported_and_spoils_no_record(path):
    with process(path, IN_A_RUN) as child:
        rig = Rig(schedule(job={"days": 1}, mine={"minutes": 1}), state_file=path)
        assert f"another process (pid {child.pid})" in rig.scheduler.state_problem
        assert outcomes(rig.scheduler, "job") == ["running"]
    assert len(rig.runs(MINUTE)) == 2
    assert outcomes(rig.scheduler, "job") == ["interrupted"]
    assert rig.scheduler.state_problem is None


def test_the_first_process_hears_of_the_second(boot, path):
    rig = boot(job={"minutes": 1})
    with process(path, IN_A_RUN):
        rig.scheduler.run_now("job")
        assert "jobs may run twice" in rig.scheduler.state_problem


@pytest.mark.parametrize("agent", ["alive", "killed", "stopped"])
def test_a_reader_changes_no_file(path, agent):
    def read():
        before = {file: file.stat().st_mtime_ns for file in path.parent.iterdir()}
        state = SavedState(path)
        found = outcomes(state), state.scheduler(schedule(job={"days": 1})).status("job").running
        assert {file: file.stat().st_mtime_ns for file in path.parent.iterdir()} == before
        return found

    with process(path, IN_A_RUN + "; rig.scheduler.save_state()" * (agent == "stopped")):
        if agent == "alive":
            assert read() == (["running"], 1)
    assert read() == (["interrupted"], 0)


@posix
def test_a_daemon_keeps_its_journal_when_its_parent_exits(path):
    program = """
        rig = Rig(schedule(job={"minutes": 1}), state_file=path)
        rig.fire()
        gone, held = os.pipe()
        if os.fork():
            sys.exit()
        os.close(held)
        rig.runs(60)
        os.read(gone, 1)
        rig.runs(60)
        assert rig.scheduler.state_problem is None
        print("ready", flush=True)
        os._exit(0)
    """
    with process(path, program):
        assert outcomes(SavedState(path)) == ["ok"] * 3


@pytest.mark.skipif(sys.platform != "linux", reason="counts descriptors in /proc")
def test_many_schedulers_share_a_few_descriptors_and_batch_their_frequent_runs(
    tmp_path, monkeypatch
):
    clock, jobs = FakeClock(), schedule(job={"seconds": 5})
    before = len(os.listdir("/proc/self/fd"))
    monkeypatch.setattr(connections, "_slots", [connections.Slot() for _ in range(4)])
    count, opened, connect = 12, [], database.connect
    monkeypatch.setattr(database, "connect", lambda *a: opened.append(a) or connect(*a))
    rigs = [Rig(jobs, clock=clock, state_file=tmp_path / str(n)) for n in range(count)]
    for number in range(8):
        if number == 3:
            opened.clear()
        assert [len(rig.fire()) for rig in rigs] == [1] * count
        clock.advance(5)
    assert len(os.listdir("/proc/self/fd")) - before <= 3 * 4
    assert opened == []
    assert {tuple(outcomes(rig.scheduler)) for rig in rigs} == {("ok",) * 8}
    # Killed now, the runs that were not written must not be made again.
    for number in range(count):
        again = Rig(jobs, clock=clock, state_file=tmp_path / str(number))
        assert [run.slot.timestamp() for run in again.fire()] == [clock.time()]


def test_a_dropped_scheduler_closes_its_file_without_a_garbage_collection(path):
    scheduler = Scheduler(state_file=path)
    scheduler.update(schedule(job={"hours": 1}))
    scheduler.finish(*scheduler.due())
    assert len(list(path.parent.iterdir())) == 3
    del scheduler
    assert list(path.parent.iterdir()) == [path]


def test_a_fleet_spreads_its_writes_over_each_minute_and_keeps_no_file_open(tmp_path, monkeypatch):
    clock, jobs, writes, write = FakeClock(), schedule(job={"seconds": 5}), [], database.write
    monkeypatch.setattr(connections, "_slots", [slot := connections.Slot()])
    names = [f"device-{number}" for number in range(30)]
    rigs = [Rig(jobs, clock=clock, agent_id=name, state_file=tmp_path / name) for name in names]

    def spy(connection, batch, *, fsync):
        writes.append((batch.agent.agent_id, clock.time()))
        return write(connection, batch, fsync=fsync)

    for period in range(1 + 12):
        assert [len(rig.fire()) for rig in rigs] == [1] * 30
        assert slot.connection is None
        if period == 0:
            monkeypatch.setattr(database, "write", spy)
        clock.advance(5)
    assert sorted(name for name, _ in writes) == sorted(names)
    assert max(Counter(time for _, time in writes).values()) <= 7


def test_the_sample_of_format_2_keeps_its_history(path):
    shutil.copy(DATA / "run-state-v2.db", path)
    state = SavedState(path)
    assert [(r.job, r.outcome, hms(r.slot)) for r in state.history()] == [("every", "ok", "09:00")]
    assert (state.agent_id, str(state.timezone), state.agent_is_running) == ("web-1", "UTC", False)
