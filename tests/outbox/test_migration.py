"""Outboxes in format 1, an SQLite database."""

import errno
import itertools
import os
import shutil
import sqlite3
import zlib
from contextlib import closing, suppress
from unittest import mock

import pytest

from minionkit.outbox import Outbox, OutboxError
from tests import DATA
from tests.outbox import make_read_only

SAMPLE = [{"job": "backup", "result": 3}, ["é", None]]


class Killed(BaseException):
    pass


@pytest.fixture
def path(tmp_path):
    return shutil.copyfile(DATA / "outbox-v1.sqlite", tmp_path / "results")


def execute(path, statement, rows=((),)):
    with closing(sqlite3.connect(path)) as database, database:
        database.executemany(statement, rows)


def stored_ids(path):
    with closing(sqlite3.connect(path)) as database:
        return [key for (key,) in database.execute("SELECT id FROM messages ORDER BY position")]


def messages(path):
    return [(message.id, message.data) for message in Outbox(path).pending()]


def test_it_opens_with_its_ids_and_order(path):
    before = list(zip(stored_ids(path), SAMPLE, strict=True))
    new = Outbox(path).put("new")
    assert messages(path) == [*before, (new, "new")]
    assert sorted(os.listdir(path.parent)) == ["results", "results.lock"]


def test_a_kill_at_any_step_loses_nothing(path, tmp_path):
    before = list(zip(stored_ids(path), SAMPLE, strict=True))
    names = ["mkdir", "write", "fsync", "replace", "rename", "unlink"]
    for steps in itertools.count():
        copy, calls = shutil.copy(path, tmp_path / str(steps)), itertools.count()

        def mortal(call, calls=calls, steps=steps):
            def step(*args, **options):
                if next(calls) >= steps:  # and so does any cleaning up
                    raise Killed
                return call(*args, **options)

            return step

        patches = {name: mortal(getattr(os, name)) for name in names}
        with mock.patch.multiple(os, **patches), suppress(Killed):
            Outbox(copy)
        assert messages(copy) == before
        if next(calls) <= steps:
            break
    assert steps > 8


def test_without_room_it_is_drained_where_it_is_and_then_frees_its_space(path):
    before = list(zip(stored_ids(path), SAMPLE, strict=True))
    with mock.patch("os.write", side_effect=OSError(errno.ENOSPC, "No space left")):
        outbox = Outbox(path)
        with pytest.raises(OutboxError, match="No space"):
            outbox.put("refused")
        assert (messages(path), outbox.count()) == (before, 2)
        assert [outbox.ack(before[0][0]) for _ in range(2)] == [True, False]
        assert messages(path) == before[1:]
        assert outbox.ack(before[1][0])
        assert path.stat().st_size == 0
    assert messages(path) == []
    assert sorted(os.listdir(path.parent)) == ["results", "results.lock"]


def test_on_a_read_only_disk_it_is_read_where_it_is(path, monkeypatch, caplog):
    first, second = stored_ids(path)
    execute(path, "UPDATE messages SET crc = 0 WHERE id = ?", [(first,)])
    make_read_only(monkeypatch)
    outbox = Outbox(path)
    for _ in range(2):
        assert [(m.id, m.data) for m in outbox.pending()] == [(second, SAMPLE[1])]
    assert [first in line for line in caplog.messages] == [True]
    monkeypatch.undo()
    assert (outbox.count(), path.is_dir()) == (1, True)


def test_a_bad_block_costs_only_the_messages_in_it(path, tmp_path, caplog):
    data = {n: b'"%d %b"' % (n, b"x" * 300) for n in range(5_000_000, 5_000_040)}
    rows = [(n, f"{n:012}-{n:020}", zlib.crc32(each), each) for n, each in data.items()]
    execute(path, "INSERT INTO messages VALUES (?, ?, ?, ?)", rows)
    ids, whole = stored_ids(path), path.read_bytes()
    leaves = [at for at in range(4096, len(whole), 4096) if whole[at] in (10, 13)]
    assert len(leaves) > 5
    for at in leaves:
        block, copy = whole[at : at + 4096], tmp_path / str(at)
        copy.write_bytes(whole[:at] + bytes(4096) + whole[at + 4096 :])
        lost = [key for key in ids if key.encode() in block and block[0] == 13]  # a table's page
        caplog.clear()
        assert [key for key, _ in messages(copy)] == [key for key in ids if key not in lost]
        if lost:
            assert [f"{at}.damaged" in line for line in caplog.messages] == [True]


@pytest.mark.parametrize("bad", [slice(0, 4096), slice(0, 512), slice(3584, 4096)])
@pytest.mark.parametrize("filler", [b"\0", b"\xa5"])
def test_a_bad_first_block_costs_nothing(path, bad, filler):
    data = b'"%b"' % (b"x" * 20_000)  # over several pages
    rows = [(n, f"{n:012}-{n:020}", zlib.crc32(data), data) for n in range(100, 120)]
    execute(path, "INSERT INTO messages VALUES (?, ?, ?, ?)", rows)
    before = list(zip(stored_ids(path), SAMPLE + ["x" * 20_000] * 20, strict=True))
    content = bytearray(path.read_bytes())
    content[bad] = filler * (bad.stop - bad.start)
    path.write_bytes(content)
    assert messages(path) == before
    assert sorted(os.listdir(path.parent)) == ["results", "results.lock"]


def test_a_bad_first_block_on_a_read_only_disk_is_not_taken_for_empty(path, monkeypatch):
    path.write_bytes(bytes(4096) + path.read_bytes()[4096:])
    make_read_only(monkeypatch)
    with pytest.raises(OutboxError, match="Read-only"):
        messages(path)


def test_one_that_is_beyond_repair_is_set_aside(path, caplog):
    damaged = bytes(8192) + path.read_bytes()[8192:]
    path.write_bytes(damaged)
    path.with_name("results-journal").touch()
    assert messages(path) == []
    assert path.with_name("results.damaged").read_bytes() == damaged
    assert "results.damaged" in caplog.text


def test_an_empty_file_becomes_an_outbox(path, caplog):
    path.write_bytes(b"")
    assert (messages(path), caplog.messages) == ([], [])


@pytest.mark.parametrize("pragma", ["application_id = 0", "user_version = 9"])
def test_another_database_is_left_alone(path, pragma):
    with closing(sqlite3.connect(path)) as database:
        database.execute(f"PRAGMA {pragma}")
    before = path.read_bytes()
    with pytest.raises(OutboxError, match="another kind of file"):
        Outbox(path)
    assert path.read_bytes() == before
