import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from minionkit import UsageError
from minionkit.outbox import Outbox, OutboxError, OutboxFull
from tests import ROOT

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "spool" / "results"


def contents(outbox):
    return [message.data for message in outbox.pending()]


def python(script, *args):
    prelude = "import sys; from minionkit.outbox import *; outbox = Outbox(sys.argv[1])\n"
    command = [sys.executable, "-c", prelude + script, *map(str, args)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def test_messages_wait_in_order_with_the_same_ids_until_acknowledged(path):
    data = [{"é": [1, 2.5, None, True, 2**70]}, "\0 😀", None, 7]
    ids = [Outbox(path).put(each) for each in data]
    outbox = Outbox(path)
    assert [(m.id, m.data) for m in outbox.pending()] == list(zip(ids, data, strict=True))
    acks = [outbox.ack(each) for each in (ids[1], ids[1], "' OR 1 --", "\udc80")]
    assert acks == [True, False, False, False]
    assert (contents(outbox), outbox.count()) == ([data[0], None, 7], 3)
    with pytest.raises(UsageError, match="message's id"):
        outbox.ack(next(outbox.pending()))


def test_the_loop_may_ack_and_put(path):
    outbox = Outbox(path)
    for number in range(70):
        outbox.put(number)
    for message in outbox.pending():
        outbox.put(-message.data)
        outbox.ack(message.id)
    assert contents(outbox) == [-number for number in range(70)]


def test_an_id_is_never_reused(path, tmp_path):
    outbox = Outbox(path)
    shutil.copy(path, tmp_path / "backup")
    ids = [outbox.put(1)]
    outbox.ack(ids[0])
    ids.append(outbox.put(1))
    shutil.copy(tmp_path / "backup", path)
    ids.append(outbox.put(1))
    path.unlink()
    ids.append(outbox.put(1))
    assert len(set(ids)) == 4
    assert not outbox.ack(ids[0])


def doubled(times):
    data = []
    for _ in range(times):
        data = [data, data]
    return data


@pytest.mark.parametrize(
    ("data", "advice"),
    [
        ({"a": [0, float("nan")]}, r"data\['a'\]\[1\] is nan"),
        ({"a": {1: "hunter2"}}, r"data\['a'\] has a key that is not text"),
        ([b"hunter2"], "bytes"),
        ("hunter2\udc80", "surrogate"),
        ("é" * 600, "larger"),
        (doubled(90), "larger"),
        (doubled(101), "nested"),
    ],
    ids=range(7),
)
def test_what_is_not_json_is_refused(path, data, advice):
    outbox = Outbox(path, max_bytes=1000)
    with pytest.raises(UsageError, match=advice) as caught:
        outbox.put(data)
    assert "hunter2" not in str(caught.value)
    assert outbox.count() == 0


@pytest.mark.parametrize("limit", [{"max_messages": 2}, {"max_bytes": 6}])
def test_a_full_outbox_refuses_the_new_message(path, limit):
    outbox = Outbox(path, **limit)
    first, _ = outbox.put("a"), outbox.put("b")
    with pytest.raises(OutboxFull, match="2 messages in 6 bytes"):
        outbox.put("c")
    outbox.ack(first)
    outbox.put("d")
    assert contents(outbox) == ["b", "d"]


def test_threads_and_processes_share_it(path):
    children = [python("for n in range(20): outbox.put([sys.argv[2], n])", path, w) for w in "ab"]
    outbox = Outbox(path)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda writer: [outbox.put([writer, n]) for n in range(20)], "cde"))
    for child in children:
        child.communicate()
    for writer in "abcde":
        assert [n for each, n in contents(outbox) if each == writer] == list(range(20))


def test_a_kill_loses_nothing_that_was_put(path):
    confirmed = set()
    for lines in (1, 4, 9):
        with python("while True: print(outbox.put('x' * 9000), flush=True)", path) as child:
            confirmed |= {child.stdout.readline().strip() for _ in range(lines)}
            child.kill()
        outbox = Outbox(path)
        assert confirmed <= {message.id for message in outbox.pending()}
        assert outbox.count() == len(contents(outbox))


@posix_only
def test_an_outbox_that_cannot_grow_can_still_be_drained(path):
    script = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
ids = []
try:
    while True:
        ids.append(outbox.put("x" * 5000))
except OutboxError:
    print(len(ids) > 5, ids == [m.id for m in outbox.pending() if outbox.ack(m.id)], outbox.count())
"""
    assert python(script, path).communicate()[0] == "True True 0\n"


def test_puts_reserve_the_disk_space_that_an_ack_needs(path):
    outbox = Outbox(path)
    ids = [outbox.put("x" * 3000) for _ in range(20)]
    journal = path.with_name(f"{path.name}-journal")
    reserved = journal.stat().st_size
    assert reserved >= min(path.stat().st_size, 96 * 1024)
    assert all(map(outbox.ack, ids))
    assert journal.stat().st_size == reserved


@posix_only
def test_its_files_are_private_and_none_stays_open(path):
    before = os.listdir("/dev/fd")
    outbox = Outbox(path)
    outbox.put(1)
    unfinished = outbox.pending()
    next(unfinished)
    assert len(os.listdir("/dev/fd")) <= len(before)
    assert [file.stat().st_mode & 0o777 for file in path.parent.iterdir()] == [0o600] * 3


def execute(path, statement):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(statement)


@pytest.mark.parametrize(
    ("harm", "advice"),
    [
        (lambda path: path.write_text("schedule: {}\n"), "another kind of file"),
        (lambda path: path.write_text("\n"), "another kind of file"),
        (lambda path: os.truncate(path, 5000), "damaged"),
        (lambda path: execute(path, "DELETE FROM totals"), "damaged"),
        (lambda path: execute(path, "PRAGMA application_id = 0"), "file of its own"),
        (lambda path: execute(path, "PRAGMA user_version = 2"), "upgrade"),
    ],
)
def test_a_file_that_cannot_be_read_is_reported_and_left_alone(path, harm, advice):
    outbox = Outbox(path)
    outbox.put(1)
    harm(path)
    before = path.read_bytes()
    for call in (lambda: Outbox(path), lambda: outbox.put(2), lambda: contents(outbox)):
        with pytest.raises(OutboxError, match=advice):
            call()
    assert path.read_bytes() == before


def test_a_damaged_message_is_logged_and_blocks_no_other(path, caplog):
    outbox = Outbox(path)
    damaged, _ = outbox.put("first"), outbox.put("second")
    path.write_bytes(path.read_bytes().replace(b"first", b"furst"))
    assert contents(outbox) == ["second"]
    assert damaged in caplog.text


def test_version_1_opens(tmp_path):
    outbox = Outbox(shutil.copy(ROOT / "tests" / "data" / "outbox-v1.sqlite", tmp_path))
    outbox.put("new")
    assert contents(outbox) == [{"job": "backup", "result": 3}, ["é", None], "new"]
