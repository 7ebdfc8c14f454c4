"""Real processes: at once, killed, forked, and short of space or rights."""

import os
import random
import signal
import tempfile
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from minionkit import _files
from minionkit.store import ScheduleStore, StoreError
from tests.store.helpers import contents, job, periods, posix_only, python

# Other tests may have left a thread behind, and these children do not touch it.
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

NOBODY = 65534

WRITER = """
import sys
from minionkit.store import ScheduleStore
path, worker, count = sys.argv[1:]
store = ScheduleStore(path, timeout=120)
print("ready", flush=True)
input()
for turn in range(int(count)):
    store.put(f"{worker}-{turn}", {"function": "test.ping", "seconds": 60})
    print(turn, flush=True)
"""


def go(*writers):
    assert {writer.stdout.readline() for writer in writers} == {"ready\n"}
    for writer in writers:
        print(file=writer.stdin, flush=True)


def test_8_processes_and_8_threads_lose_nothing(path):
    store = ScheduleStore(path, timeout=120)

    def write(worker):
        seen = 0
        for turn in range(25):
            store.put(f"thread{worker}-{turn}", job())
            assert seen < (seen := len(store.read().jobs))

    with ExitStack() as stack, ThreadPoolExecutor(8) as pool:
        writers = [stack.enter_context(python(WRITER, path, f"p{n}", 25)) for n in range(8)]
        go(*writers)
        list(pool.map(write, range(8)))
        assert [writer.wait() for writer in writers] == [0] * 8
    assert len(ScheduleStore(path).read().jobs) == 400


def test_threads_queue_for_the_lock_and_do_not_poll(path, monkeypatch):
    def write(worker):
        start.wait()
        ScheduleStore(path, timeout=5).put(f"job-{worker}", job())

    start, polls = threading.Barrier(64), []
    monkeypatch.setattr(_files.lock, "sleep_before_retry", lambda: polls.append(1))
    with ThreadPoolExecutor(64) as pool:
        list(pool.map(write, range(64)))
    assert (len(periods(ScheduleStore(path))), polls, len(_files.lock._queues)) == (64, [], 0)


def test_a_killed_process_frees_the_lock(store, path):
    for worker in range(3):
        with python(WRITER, path, worker, 10**9) as writer:
            go(writer)
            acknowledged = [writer.stdout.readline() for _ in range(5)]
            writer.kill()
            acknowledged += writer.stdout.readlines()
        store.put(f"after-{worker}", job())
        assert {f"{worker}-{int(turn)}" for turn in acknowledged if turn.strip()} <= set(
            periods(store)
        )


def fork(action):
    """Run `action` in a child, and return its id."""
    if pid := os.fork():
        return pid
    try:
        action()
    except BaseException:
        os.write(2, traceback.format_exc().encode())
        os._exit(1)
    os._exit(0)


def join(pid):
    assert os.waitpid(pid, 0)[1] == 0


def write_until_killed(store, round_, delay):
    """Kill a child that writes pairs of jobs without rest. Return how many it acknowledged."""
    reading, writing = os.pipe()

    def write():
        for turn in range(10**9):
            store.merge({f"{round_}-{turn}-a": job(), f"{round_}-{turn}-b": job()})
            os.write(writing, b".")

    pid = fork(write)
    os.close(writing)
    with open(reading, "rb", buffering=0) as pipe:
        first = pipe.read(1)
        time.sleep(delay)
        os.kill(pid, signal.SIGKILL)
        assert os.waitpid(pid, 0)[1] == signal.SIGKILL
        return len(first + pipe.read())


@posix_only
def test_200_kills_leave_the_old_or_the_new_state(store, path):
    def pairs(round_, count):
        return {f"{round_}-{turn}-{half}" for turn in range(count) for half in "ab"}

    chance, known, caught_writing = random.Random(1), set(), 0
    for round_ in range(200):
        count = write_until_killed(store, round_, chance.uniform(0, 0.004))
        caught_writing += any(path.parent.glob("*.tmp"))
        old, new = known | pairs(round_, count), known | pairs(round_, count + 1)
        assert set(store.read().jobs) in (old, new)
        if round_ % 10 == 0:
            path.write_bytes(b"")
            store.recover()
            assert set(store.read().jobs) in (old, new)
        known = set(store.read().jobs)
    assert caught_writing
    store.put("last", job())
    assert sorted(contents(path.parent)) == [
        path.name + ending for ending in ("", ".damaged-e3b0c442", ".last-good", ".lock")
    ]


@posix_only
def test_a_child_forked_in_the_middle_of_writes_can_write(path):
    store, stop = ScheduleStore(path, timeout=120), threading.Event()

    def churn():
        for seconds in range(1, 10**9):
            store.put("parent", job(seconds))
            if stop.wait(0.001):
                return

    store.put("parent", job())
    with ThreadPoolExecutor(1) as pool:
        churning = pool.submit(churn)
        try:
            for number in range(10):
                join(fork(lambda number=number: store.put(f"child-{number}", job())))
        finally:
            stop.set()
        churning.result()
    assert len(store.read().jobs) == 11


@posix_only
def test_a_child_does_not_keep_its_dead_parents_lock(path):
    reading, writing = os.pipe()

    def linger():
        os.close(writing)
        os.read(reading, 1)

    def die_holding_the_lock():
        with _files.locked(f"{path}.lock", timeout=1):
            fork(linger)
            os._exit(0)

    join(fork(die_holding_the_lock))
    try:
        assert ScheduleStore(path).put("a", job())
    finally:
        os.close(reading)
        os.close(writing)


def test_a_lock_timeout(store, path):
    holder = """
import sys
from minionkit import _files
with _files.locked(sys.argv[1], timeout=10):
    print("held", flush=True)
    sys.stdin.read()
"""
    store.put("a", job())
    before = contents(path.parent)
    with python(holder, f"{path}.lock") as process:
        assert process.stdout.readline() == "held\n"
        with pytest.raises(StoreError, match=r"lock.*nothing was changed"):
            ScheduleStore(path, timeout=0.05).put("b", job())
        assert periods(store) == {"a": 60}
    assert contents(path.parent) == before


@posix_only
def test_a_full_disk(store, path):
    import resource

    def write_past_the_limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        with pytest.raises(StoreError, match="File too large; nothing was changed"):
            store.put("big", job(args=["x" * 5000]))
        assert periods(store) == {"a": 60}

    store.put("a", job())
    before = contents(path.parent)
    join(fork(write_past_the_limit))
    assert contents(path.parent) == before


@pytest.fixture
def users_path():
    """A path in a folder that the user of `as_user` owns and can reach."""
    with tempfile.TemporaryDirectory() as folder:
        if os.geteuid() == 0:
            os.chown(folder, NOBODY, NOBODY)
        yield Path(folder, "s.conf")


def as_user(action):
    """Run `action` without root, which no permission stops."""

    def drop_and_act():
        if os.geteuid() == 0:
            os.setgroups([])
            os.setgid(NOBODY)
            os.setuid(NOBODY)
        action()

    join(fork(drop_and_act))


@posix_only
def test_a_read_only_folder_can_be_read_but_not_written(users_path):
    def check():
        ScheduleStore(users_path).put("a", job())
        before = contents(users_path.parent)
        users_path.chmod(0o400)
        users_path.parent.chmod(0o500)
        store = ScheduleStore(users_path)
        assert periods(store) == {"a": 60}
        with pytest.raises(StoreError, match="Permission denied; nothing was changed"):
            store.put("b", job())
        assert contents(users_path.parent) == before

    as_user(check)


@posix_only
def test_an_unreadable_file_is_neither_empty_nor_damaged(users_path):
    def check():
        store = ScheduleStore(users_path)
        store.put("a", job())
        users_path.chmod(0)
        for call in (store.read, store.pause_all, store.recover):
            with pytest.raises(StoreError, match=r"Cannot read.*Permission denied"):
                call()

    as_user(check)


@posix_only
def test_a_reader_needs_no_right_to_the_copy(users_path):
    def check():
        ScheduleStore(users_path).put("a", job())
        users_path.write_text("schedule: {b: {function: test.ping, seconds: 5}}")
        Path(f"{users_path}.last-good").chmod(0)
        assert periods(ScheduleStore(users_path)) == {"b": 5}

    as_user(check)


@posix_only
def test_an_unreadable_copy_is_named_if_the_file_is_gone(users_path):
    def check():
        ScheduleStore(users_path).put("a", job())
        users_path.unlink()
        Path(f"{users_path}.last-good").chmod(0)
        with pytest.raises(StoreError, match=r"Cannot read.*last-good: Permission denied"):
            ScheduleStore(users_path).read()

    as_user(check)


root_only = pytest.mark.skipif(os.name != "posix" or os.geteuid(), reason="needs root to chown")


@root_only
def test_the_owner_can_still_write_after_root_has(users_path):
    users_path.write_text("schedule: {}  # mine")
    os.chown(users_path, NOBODY, NOBODY)
    ScheduleStore(users_path).put("a", job())
    owners = {(each.stat().st_uid, each.stat().st_gid) for each in users_path.parent.iterdir()}
    assert owners == {(NOBODY, NOBODY)}
    as_user(lambda: ScheduleStore(users_path).put("b", job()))


@root_only
def test_a_lock_file_left_to_the_old_owner_is_named(users_path):
    def check():
        with pytest.raises(StoreError, match=r"s\.conf\.lock: Permission denied.*must own"):
            ScheduleStore(users_path).put("b", job())

    ScheduleStore(users_path).put("a", job())
    os.chown(users_path, NOBODY, NOBODY)
    as_user(check)


@root_only
def test_a_write_that_would_take_over_the_file_is_refused(users_path):
    def check():
        with pytest.raises(StoreError, match="owner"):
            ScheduleStore(users_path).put("a", job())

    users_path.write_text("schedule: {}")
    users_path.chmod(0o666)
    as_user(check)
    assert (users_path.stat().st_uid, users_path.read_text()) == (0, "schedule: {}")
