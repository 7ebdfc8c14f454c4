"""The journal: history, crashes, faults of the disk, and other processes."""

import os
import shutil
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing, contextmanager

import pytest

from minionkit import UsageError
from minionkit.scheduler import Runner, SavedState, Scheduler
from minionkit.scheduler._journal import database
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
    rig.clock.advance(9000 * DAY)
    assert outcomes(boot(job={"seconds": 5}).scheduler) == ["skipped", *["ok"] * 100, "failed"]


def test_jobs_that_have_left_are_forgotten_only_if_there_are_too_many(boot, monkeypatch):
    monkeypatch.setattr("minionkit.scheduler._jobs._MANY_ABSENT", 2)
    rig = boot()
    for name in "abc":
        rig.scheduler.update(schedule(**{name: {"days": 1}}))
        rig.fire()
    rig.clock.advance(9000 * DAY)
    assert [record.job for record in boot().scheduler.history()] == ["c", "b"]


@pytest.mark.parametrize(("retries", "attempts"), [(0, []), (3, [2])])
def test_a_run_that_dies_with_the_process_is_repeated_only_by_retries(
    boot, path, caplog, retries, attempts
):
    with process(path, IN_A_RUN):
        pass
    assert outcomes(SavedState(path)) == ["interrupted"]
    boot()  # an agent may start, and stop again, before it has its schedule
    job = {"days": 1, "retries": retries}
    assert boot(job=job).scheduler.status("job").last_outcome == "interrupted"
    rig = boot(job=job)
    assert [run.attempt for run in rig.runs(HOUR)] == attempts
    assert rig.scheduler.state_problem is None
    [line] = [record for record in caplog.records if "'job' was interrupted" in record.message]
    assert line.levelname == ("WARNING" if retries else "ERROR")


def test_on_outcome_hears_once_of_an_interrupted_run_whose_job_has_left(boot):
    [run], heard = boot(job={"days": 1, "retries": 1}).scheduler.due(), []
    for _ in range(2):
        rig = boot()
        with Runner(rig.scheduler, {}, on_outcome=lambda outcome: heard.append(outcome.to_dict())):
            rig.clock.advance(1)
    found = [(o["id"], o["job"], o["function"], o["outcome"], o["will_retry"]) for o in heard]
    assert found == [(run.id, "job", "test.ping", "interrupted", False)]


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


@pytest.mark.skipif(sys.platform == "win32", reason="an open log cannot be deleted there")
def test_a_backup_and_an_outside_query_do_not_detach_the_journal(boot, path, tmp_path_factory):
    rig = boot(job={"minutes": 1})
    rig.runs(MINUTE)
    shutil.copytree(path.parent, tmp_path_factory.mktemp("backup"), dirs_exist_ok=True)
    query = "import sqlite3; c = sqlite3.connect(path); c.execute('SELECT * FROM runs'); c.close()"
    with process(path, query):
        rig.runs(2 * MINUTE)
    with process(
        path, "from minionkit.scheduler import *; assert len(SavedState(path).history()) == 4"
    ):
        assert rig.scheduler.state_problem is None


def test_the_log_shrinks_once_a_reader_has_gone(boot, path):
    rig, log = boot(job={"seconds": 1}), path.with_name("state-wal")
    rig.runs(2)
    with closing(sqlite3.connect(path, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM runs").fetchall()
        while log.stat().st_size < 1.2e6:
            rig.runs(10)
    rig.runs(2)
    assert log.stat().st_size < 1e6


def test_a_full_disk_is_given_the_space_that_was_kept_for_it(boot, path, monkeypatch):
    reserve, write = path.with_name(".minionkit-reserve"), database.write

    def write_if_there_is_room(*args, **options):
        if reserve.exists():
            raise sqlite3.OperationalError("database or disk is full")
        return write(*args, **options)

    boot(job={"days": 30}).scheduler.save_state()
    assert reserve.stat().st_size > 100_000
    monkeypatch.setattr(database, "write", write_if_there_is_room)
    assert [len(boot(job={"days": 30}).fire()) for _ in range(3)] == [1, 0, 0]


def test_a_stalled_disk_shows_and_holds_up_no_timeout_or_job_for_long(boot, monkeypatch):
    rig, ended = boot(beat={"seconds": 1}, hang={"days": 1, "function": "t.hang", "timeout": 3}), []
    functions = {"test.ping": int, "t.hang": lambda: rig.clock.sleep(20)}
    with Runner(rig.scheduler, functions, on_outcome=ended.append) as runner:
        rig.clock.advance(0.5)
        with monkeypatch.context() as patch:
            patch.setattr(database, "write", lambda *_, fsync: rig.clock.sleep(30))
            rig.clock.advance(15)
        assert "the disk does not answer" in runner.problems()[0]
        assert [o.seconds for o in ended if o.error] == [pytest.approx(3)]
        assert len(ended) > 10
        rig.clock.advance(30)
        assert runner.problems() == []


def test_no_accepted_value_damages_the_file(boot):
    jobs = {"job": {"days": 1, "retries": 1, "retry_delay": 999_999_999_999}, "other": {"days": 7}}
    rig = boot(**jobs)
    for run in rig.scheduler.due():
        rig.scheduler.finish(run, error=OSError())
    rig.scheduler.postpone("job", 1e300)
    rig = boot(**jobs)
    assert (rig.fire(), rig.scheduler.state_problem) == ([], None)


@pytest.mark.parametrize(
    ("statement", "repeated"),
    [
        ("UPDATE runs SET slot = 'noon' WHERE job = 'bad'", []),
        ("UPDATE runs SET state = 'skipped' WHERE job = 'bad'", []),
        ("UPDATE runs SET state = CAST(x'ff' AS TEXT) WHERE job = 'bad'", []),
        ("UPDATE runs SET reason = x'00' WHERE job = 'bad'", []),
        ("UPDATE runs SET cause = x'00' WHERE job = 'bad'", []),
        ("INSERT INTO jobs (job, progress) VALUES ('gone', '{')", []),
        ("UPDATE jobs SET progress = '[]' WHERE job = 'bad'", ["bad"]),
        (
            """UPDATE jobs SET progress = '{"trigger": "", "began": NaN}' WHERE job = 'bad'""",
            ["bad"],
        ),
        ("DELETE FROM agent", []),
    ],
)
def test_a_bad_row_costs_only_itself(boot, path, statement, repeated):
    jobs = {"bad": {"days": 1}, "good": {"days": 1}}
    boot(**jobs).runs(MINUTE)
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute(statement)
    rig = boot(**jobs)
    assert [run.job.name for run in rig.fire()] == repeated
    assert outcomes(rig.scheduler, "good") == ["ok"]
    assert ("bad rows" in (rig.scheduler.state_problem or "")) == ("agent" not in statement)
    assert boot(**jobs).scheduler.state_problem is None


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
        "PRAGMA user_version = 4",
        "DROP TABLE runs",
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
        os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(UsageError, match="is damaged"):
        SavedState(path)
    rig = boot(job={"hours": 1})
    assert rig.times(0) == ([] if statement == "DROP TABLE runs" else ["09:00"])
    assert "is damaged" in rig.scheduler.state_problem
    assert list(path.parent.glob("state.damaged-*"))
    rig.runs(2 * HOUR)
    assert rig.scheduler.state_problem is None


def test_damage_to_the_history_costs_no_progress(boot, path):
    jobs = {"often": {"minutes": 1}, "rare": {"days": 30}}
    rig = boot(**jobs)
    rig.runs(HOUR)
    rig.scheduler.save_state()
    path.write_bytes(path.read_bytes()[:-1024] + bytes(1024))
    rig = boot(**jobs)
    assert (rig.fire(), "the history starts afresh" in rig.scheduler.state_problem) == ([], True)
    assert boot(**jobs).times(MINUTE) == ["10:01"]


def test_a_schema_that_is_no_longer_text_is_damage(boot, path):
    boot(job={"hours": 1}).scheduler.save_state()
    path.write_bytes(path.read_bytes().replace(b"CREATE TABLE runs", b"CREATE \xffABLE runs"))
    assert "is damaged" in boot(job={"hours": 1}).scheduler.state_problem
    assert boot(job={"hours": 1}).scheduler.state_problem is None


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
        import itertools, shutil, threading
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
                threading.setprofile(die)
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


def test_two_schedulers_of_one_process_on_one_file_are_reported(boot):
    first, second = boot(job={"minutes": 1}), boot(job={"minutes": 1})
    first.fire()
    assert "another scheduler" in first.scheduler.state_problem
    del second
    assert first.scheduler.state_problem is None


def test_the_first_process_hears_of_the_second(boot, path):
    rig = boot(job={"minutes": 1})
    with process(path, IN_A_RUN):
        rig.scheduler.run_now("job")
        assert "jobs may run twice" in rig.scheduler.state_problem
    assert rig.scheduler.state_problem is None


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
def test_many_schedulers_need_few_descriptors_and_write_every_run(tmp_path, monkeypatch):
    clock, jobs = FakeClock(), schedule(job={"seconds": 5})
    monkeypatch.setattr("minionkit.scheduler._journal.state_file._most_open", lambda: 2)
    before = len(os.listdir("/proc/self/fd"))
    rigs = [Rig(jobs, clock=clock, state_file=tmp_path / str(n)) for n in range(12)]
    for _ in range(3):
        assert [len(rig.fire()) for rig in rigs] == [1] * 12
        clock.advance(5)
    assert len(os.listdir("/proc/self/fd")) - before <= 2 * 3 + 1
    for state in map(SavedState, tmp_path.glob("[0-9]")):
        assert (outcomes(state), state.agent_is_running) == (["ok"] * 3, True)


def test_a_dropped_scheduler_closes_its_file_without_a_garbage_collection(path):
    scheduler = Scheduler(state_file=path)
    scheduler.update(schedule(job={"hours": 1}))
    scheduler.finish(*scheduler.due())
    assert path.with_name("state-wal").exists()
    del scheduler
    assert {file.name for file in path.parent.iterdir()} == {"state", ".minionkit-reserve"}


@pytest.mark.parametrize("sample", ["run-state-v2.db", "run-state-v3.db"])
def test_each_sample_keeps_its_history(boot, path, sample):
    shutil.copy(DATA / sample, path)
    state = SavedState(path)
    assert [(r.job, r.outcome, hms(r.slot)) for r in state.history()] == [("every", "ok", "09:00")]
    assert (state.agent_id, str(state.timezone), state.agent_is_running) == ("web-1", "UTC", False)
    assert boot(**SAMPLE_JOBS).scheduler.history() == state.history()


def test_the_folders_lock_goes_when_its_last_runner_stops(tmp_path):
    """Windows cannot delete a folder while a file in it is open."""
    clock, runners = FakeClock(), []
    for name in ("a.db", "b.db"):
        scheduler = Scheduler(state_file=tmp_path / name, clock=clock)
        scheduler.update(schedule(job={"function": "a.b", "days": 1}))
        runners.append(Runner(scheduler, {"a.b": list}))
        runners[-1].start()
    for runner, locks_left in zip(runners, (1, 0), strict=True):
        runner.stop()
        assert len(list(tmp_path.glob(".minionkit-*.lock"))) == locks_left
