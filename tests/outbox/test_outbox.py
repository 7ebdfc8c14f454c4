import errno
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from minionkit import UsageError
from minionkit.outbox import Outbox, OutboxError, OutboxFull
from tests import DATA
from tests.outbox import make_read_only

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
    acks = [outbox.ack(each) for each in (ids[1], ids[1], "../../results.lock", "\udc80")]
    assert acks == [True, False, False, False]
    assert (contents(outbox), outbox.count()) == ([data[0], None, 7], 3)
    with pytest.raises(UsageError, match="message's id"):
        outbox.ack(next(outbox.pending()))


def test_the_loop_may_ack_and_put(path):
    outbox = Outbox(path)
    for number in range(5):
        outbox.put(number)
    for message in outbox.pending():
        outbox.put(-message.data)
        outbox.ack(message.id)
    assert contents(outbox) == [-number for number in range(5)]


def test_an_id_is_never_reused(path, tmp_path):
    outbox = Outbox(path)
    shutil.copytree(path, tmp_path / "backup")
    ids = [outbox.put(1)]
    outbox.ack(ids[0])
    ids.append(outbox.put(1))
    shutil.copytree(tmp_path / "backup", path, dirs_exist_ok=True)
    ids.append(outbox.put(1))
    shutil.rmtree(path)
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


def test_totals_that_a_power_cut_left_behind_upset_neither_order_nor_limit(path):
    outbox, lock = Outbox(path), path.with_suffix(".lock")
    outbox.put(0)
    stale = lock.read_bytes()
    outbox.put(1)
    outbox.put(2)
    lock.write_bytes(stale)
    restarted = Outbox(path, max_messages=3)
    for _ in range(2):
        with pytest.raises(OutboxFull):
            restarted.put("refused")
    lock.write_bytes(stale)
    Outbox(path).put(3)
    assert contents(outbox) == [0, 1, 2, 3]


def test_totals_in_a_bad_block_cost_nothing(path, monkeypatch):
    outbox, lock = Outbox(path, max_messages=3), path.with_suffix(".lock")
    outbox.put(0)

    def write(descriptor, data, real=os.write):
        if os.path.samestat(os.fstat(descriptor), lock.stat()):
            raise OSError(errno.EIO, "Input/output error")
        return real(descriptor, data)

    monkeypatch.setattr(os, "write", write)
    outbox.put(1)
    outbox.put(2)
    with pytest.raises(OutboxFull):
        outbox.put(3)
    assert contents(outbox) == [0, 1, 2]


def test_the_limit_holds_across_processes(path):
    script = """
for n in range(30):
    try:
        print(Outbox(sys.argv[1], max_messages=40).put(n))
    except OutboxFull:
        pass
"""
    children = [python(script, path) for _ in range(3)]
    accepted = [line for child in children for line in child.communicate()[0].split()]
    assert len(accepted) == Outbox(path).count() == 40


def test_a_large_outbox_at_its_limit_is_not_listed_for_each_message(path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # only to be quick
    outbox, other = Outbox(path, max_messages=300), Outbox(path)
    ids = [outbox.put(n) for n in range(300)]
    monkeypatch.setattr(os, "listdir", listdir := mock.Mock(wraps=os.listdir))
    for message_id in ids[:10]:
        other.ack(message_id)
        outbox.put("fits")
        with pytest.raises(OutboxFull):
            outbox.put("refused")
    assert listdir.call_count == 0


@pytest.mark.parametrize(("limit", "wait"), [(3, 0), (300, 61)])
def test_a_message_that_was_removed_by_hand_frees_its_room(path, monkeypatch, limit, wait):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # only to be quick
    outbox = Outbox(path, max_messages=limit)
    first, *_ = (outbox.put(n) for n in range(limit))
    (path / "v2" / first).unlink()
    monkeypatch.setattr(time, "monotonic", lambda now=time.monotonic: now() + wait)
    outbox.put("last")
    assert contents(outbox) == [*range(1, limit), "last"]


def test_puts_that_failed_take_no_room(path, monkeypatch):
    outbox = Outbox(path, max_messages=300)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", mock.Mock(side_effect=OSError(errno.ENOSPC, "No space")))
        for _ in range(301):
            with pytest.raises(OutboxError, match="No space"):
                outbox.put("refused")
    outbox.put("kept")
    assert contents(outbox) == ["kept"]


def test_a_message_that_a_listing_missed_is_not_overtaken(path, monkeypatch):
    outbox = Outbox(path)
    first, _, third = (outbox.put(n) for n in range(3))
    listings = [[first, third], os.listdir(path / "v2")]
    monkeypatch.setattr(os, "listdir", mock.Mock(side_effect=listings))
    assert contents(outbox) == [0, 1, 2]


def test_a_put_that_cannot_be_synced_leaves_nothing(path, monkeypatch):
    outbox = Outbox(path)
    monkeypatch.setattr(os, "fsync", mock.Mock(side_effect=OSError(errno.EIO, "Lost")))
    with pytest.raises(OutboxError, match="Lost"):
        outbox.put(1)
    assert os.listdir(path / "v2") == []


@posix_only
def test_a_full_disk_refuses_a_put_and_can_be_drained(path):
    Outbox(path).put("kept")
    script = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
try:
    outbox.put("refused")
except OutboxError:
    print([m.data for m in outbox.pending() if outbox.ack(m.id)], outbox.count())
"""
    assert python(script, path).communicate()[0] == "['kept'] 0\n"


def test_it_gives_its_space_back(path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # only to be quick
    outbox = Outbox(path)
    for message_id in [outbox.put("x" * 100) for _ in range(500)]:
        outbox.ack(message_id)
    assert sum(each.stat().st_size for each in path.rglob("*")) < 10_000
    outbox.put("next")
    assert contents(outbox) == ["next"]


@posix_only
def test_its_files_are_private_and_none_stays_open(path):
    before = os.listdir("/dev/fd")
    outbox = Outbox(path)
    outbox.put(1)
    unfinished = outbox.pending()
    next(unfinished)
    assert len(os.listdir("/dev/fd")) <= len(before)
    assert {each.stat().st_mode & 0o777 for each in path.parent.rglob("*")} == {0o600, 0o700}


@pytest.mark.skipif(sys.platform == "win32" or os.geteuid(), reason="needs root")
def test_what_root_writes_belongs_to_the_outboxs_owner(tmp_path):
    path = shutil.copy(DATA / "outbox-v1.sqlite", tmp_path)
    os.chown(path, 1234, 1234)
    Outbox(path).put(1)
    assert {each.stat().st_uid for each in tmp_path.rglob("*")} == {1234}


@posix_only
def test_a_child_forked_during_a_put_can_use_it(path):
    script = """
import os, threading, warnings
warnings.simplefilter("ignore")
inside, forked, fsync = threading.Event(), threading.Event(), os.fsync
os.fsync = lambda descriptor: (inside.set(), forked.wait())
parent = threading.Thread(target=outbox.put, args=["parent"])
parent.start()
inside.wait()
os.fsync = fsync
if not (child := os.fork()):
    outbox.put("child")
    os._exit(0)
forked.set()
os.waitpid(child, 0)
"""
    python(script, path).communicate()
    assert contents(Outbox(path)) == ["parent", "child"]


@pytest.mark.parametrize(
    ("name", "advice"),
    [("", "another kind of file"), ("notes.txt", "folder of its own"), ("v3", "upgrade")],
)
def test_what_is_not_an_outbox_is_reported_and_left_alone(path, name, advice):
    file = path / name
    file.parent.mkdir(parents=True)
    file.write_text("mine")
    outbox = Outbox(path, lazy=True)
    for call in (lambda: Outbox(path), lambda: outbox.put(2), lambda: contents(outbox)):
        with pytest.raises(OutboxError, match=advice):
            call()
    assert file.read_text() == "mine"
    file.unlink()
    outbox.put(3)
    assert contents(outbox) == [3]


@pytest.mark.parametrize(
    "harm",
    [
        lambda file: file.write_bytes(file.read_bytes().replace(b"first", b"furst")),
        lambda file: file.write_bytes(bytes(4096)),
        lambda file: file.write_bytes(b""),
        lambda file: shutil.copy(max(file.parent.iterdir()), file),
        pytest.param(lambda file: (file.unlink(), file.mkdir()), marks=posix_only),
    ],
    ids=["a changed byte", "zeros", "empty", "another's block", "unreadable"],
)
def test_a_damaged_message_is_set_aside_and_reported_once(path, harm, caplog):
    outbox = Outbox(path)
    damaged, _ = outbox.put("first"), outbox.put("second")
    harm(path / "v2" / damaged)
    path.with_suffix(".lock").write_bytes(bytes(4096))
    assert contents(outbox) == contents(Outbox(path)) == ["second"]
    assert outbox.count() == 1
    assert [damaged in line for line in caplog.messages] == [True]
    assert (path / f"{damaged}.damaged").exists()


def test_a_lack_of_descriptors_is_not_taken_for_damage(path, monkeypatch):
    outbox = Outbox(path)
    outbox.put(1)
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", mock.Mock(side_effect=OSError(errno.EMFILE, "Too many")))
        with pytest.raises(OutboxError, match="Too many"):
            contents(outbox)
    assert contents(outbox) == [1]


def test_it_can_be_read_on_a_read_only_disk(path, monkeypatch, caplog):
    damaged, intact = Outbox(path).put("first"), Outbox(path).put("second")
    (path / "v2" / damaged).write_bytes(b"")
    make_read_only(monkeypatch)
    outbox = Outbox(path)
    assert contents(outbox) == contents(outbox) == ["second"]
    assert (outbox.count(), len(caplog.messages)) == (1, 1)
    with pytest.raises(OutboxError, match="Read-only"):
        outbox.ack(intact)


def test_version_2_opens(tmp_path):
    outbox = Outbox(shutil.copytree(DATA / "outbox-v2", tmp_path / "outbox"))
    outbox.put("new")
    assert contents(outbox) == [{"job": "backup", "result": 3}, ["é", None], "new"]
