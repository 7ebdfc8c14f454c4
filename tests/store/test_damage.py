import errno
import os
from pathlib import Path

import pytest
import yaml

from minionkit.store import DamagedStore, ScheduleStore, StoreError
from tests.store.helpers import codes, contents, job, periods

JOBS = {"a": 1, "b": 2, "c": 3}


@pytest.fixture
def written(store, path):
    """The bytes of a store with two local jobs and one from pillar."""
    store.sync("pillar", {"c": job(3)})
    store.put("a", job(1, args=["é"]))
    store.put("b", job(2))
    return path.read_bytes()


def test_a_cut_at_any_byte_is_caught(store, path, written):
    for length in range(len(written) - 1):  # the last newline alone is no loss
        path.write_bytes(written[:length])
        for reader in (store, ScheduleStore(path)):
            with pytest.raises(DamagedStore):
                reader.read()


def test_a_cut_that_loses_anything_is_caught_with_no_copy_to_compare(tmp_path, written):
    alone = tmp_path / "alone.conf"
    for length in range(len(written) - 1):
        alone.write_bytes(written[:length])
        with pytest.raises(DamagedStore):
            ScheduleStore(alone).read()


DAMAGE = {
    "NUL bytes": lambda data: bytes(len(data)),
    "NUL bytes, in whole or in part": lambda data: data[:100] + bytes(50) + data[150:],
    "empty": lambda data: b"",
    "cut short": lambda data: data[: data.index(b'  "b"')],
    "no `schedule:` key": lambda data: data.replace(b"schedule:", b"shedule:"),
    "line": lambda data: data.replace(b'"a": {', b'"a": {['),
    "duplicate key": lambda data: data.replace(b'"b":', b'"a":'),
    "UTF-8": lambda data: data.replace("é".encode(), b"\xe9"),
    "surrogate": lambda data: rb'{"schedule": {"a": "\ud800"}}',
    "holds a list": lambda data: b"schedule: [a]\n",
    "holds nothing": lambda data: b"schedule:\n",
    "not a mapping with": lambda data: b"schedule\n",
    "'minionkit_store' holds": lambda data: b"minionkit_store: yes\nschedule: {}\n",
    "'pillar' holds": lambda data: b"minionkit_store: {sources: {pillar: 5}}\nschedule: {}\n",
    "'sources' holds": lambda data: b"minionkit_store: {sources: false}\nschedule: {}\n",
    "list of names": lambda data: b"minionkit_store: {paused: {pillar: a}}\nschedule: {}\n",
    "name of a source": lambda data: b"minionkit_store: {sources: {5: {}}}\nschedule: {}\n",
    "under `sources:`": lambda data: data.replace(b'"pillar"', b'"local"'),
    "not indented": lambda data: data.replace(b'  "a"', b'"a"').replace(b'  "b"', b'"b"'),
    "an edit removed": lambda data: data.replace(b"# end\n", b""),
    "its last line": lambda data: data.replace(b"\n# end", b" # end"),
    "format version": lambda data: data.replace(b"version: 2", b"version: one"),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_damage_is_named_never_overwritten_and_recovered(store, path, written, cause):
    damaged = DAMAGE[cause](written)
    with path.open("r+b") as file:  # in place, which would reach a hard link too
        file.write(damaged)
        file.truncate()
    before = contents(path.parent)
    for call in (store.read, store.pause_all, lambda: store.sync("pillar", {})):
        with pytest.raises(DamagedStore, match=cause):
            call()
    assert contents(path.parent) == before

    recovery = ScheduleStore(path).recover()
    assert recovery.restored
    assert contents(path.parent)[os.path.basename(recovery.kept)] == damaged
    assert path.read_bytes() == written
    assert periods(store) == JOBS
    assert [each.name for each in path.parent.glob("*.conf")] == [path.name]


def test_each_damaged_file_is_kept(store, path, written):
    kept = set()
    for damaged in (b"[", b"{"):
        path.write_bytes(damaged)
        kept.add(store.recover().kept)
    assert len(kept) == 2


def test_a_deleted_file_is_served_from_its_copy_until_it_is_recovered(store, path, written, caplog):
    path.unlink()
    for reader in (store, ScheduleStore(path)):
        assert (periods(reader), codes(reader.read().problems)) == (JOBS, ["file-deleted"])
        assert reader.read() is reader.read()
    assert "recover()" in caplog.text
    assert not path.exists()
    recovery = ScheduleStore(path).recover()
    assert (recovery.restored, recovery.kept) == (True, None)
    assert (periods(store), store.read().problems) == (JOBS, ())


@pytest.mark.parametrize("added", [{}, {"d": 4}], ids=["no-op", "change"])
def test_any_write_restores_a_deleted_file(store, path, written, added):
    path.unlink()
    changes = ScheduleStore(path).merge({name: job(seconds) for name, seconds in added.items()})
    assert (changes.added, codes(changes.warnings)) == (tuple(added), ["file-deleted"])
    assert (periods(store), store.read().problems) == (JOBS | added, ())
    assert not store.recover()


def test_deleting_the_file_does_not_undo_a_hand_edit_that_was_read(store, path, written):
    path.write_bytes(written.replace(b'"seconds": 2', b'"seconds": 2, "enabled": false') + NEW)
    before = store.read().jobs
    path.unlink()
    assert store.read().jobs == store.read().jobs == before
    assert store.recover()
    assert ScheduleStore(path).read().jobs == before


def test_a_deleted_file_is_served_with_writes_that_were_not_yet_read(store, path, written):
    ScheduleStore(path).put("d", job(4))
    path.unlink()
    assert periods(store) == {**JOBS, "d": 4}


@pytest.mark.parametrize("lose", [os.unlink, lambda copy: os.truncate(copy, 9)])
def test_a_write_that_changes_nothing_renews_a_lost_copy(store, path, written, lose):
    lose(f"{path}.last-good")
    assert not store.resume_all()
    assert path.with_name(f"{path.name}.last-good").read_bytes() == written


def test_a_deleted_file_with_a_damaged_copy_is_not_an_empty_schedule(store, path, written):
    path.unlink()
    path.with_name(path.name + ".last-good").write_bytes(written[:99])
    with pytest.raises(DamagedStore, match="deleted, and its last good copy is damaged"):
        ScheduleStore(path).read()
    assert periods(store) == JOBS  # it had read the file


def test_an_empty_file_with_no_copy_is_damage_with_advice_that_works(store, path):
    path.touch()  # which is also what a killed Salt leaves
    with pytest.raises(DamagedStore, match=r"is empty.*move it away") as raised:
        store.put("a", job())
    assert "recover()" not in str(raised.value)
    path.unlink()
    assert store.put("a", job()).warnings == ()


@pytest.mark.parametrize("copy", [None, b"", b"# minionkit sch"])
def test_recover_says_when_it_has_no_good_copy(store, path, copy):
    path.write_bytes(b"schedule: {a: {function")
    if copy is not None:
        path.with_name(path.name + ".last-good").write_bytes(copy)
    with pytest.raises(DamagedStore, match="no good copy"):
        store.recover()
    assert path.read_bytes() == b"schedule: {a: {function"


@pytest.mark.parametrize("file", [None, b"", b"schedule: {a: {function"])
def test_forced_recovery_keeps_the_damage_and_says_that_jobs_are_lost(path, written, file, caplog):
    path.unlink() if file is None else path.write_bytes(file)
    path.with_name(path.name + ".last-good").write_bytes(written[:99])
    store = ScheduleStore(path)
    recovery = store.recover(force=True)
    assert (bool(recovery), recovery.restored, recovery.lost) == (True, False, True)
    assert "its jobs are lost" in str(recovery)
    assert str(recovery) in caplog.text
    kept = {each.read_bytes() for each in path.parent.glob("*.damaged-*")}
    assert kept == {file, written[:99]} - {None}
    assert store.sync("pillar", {"d": job(4)}).warnings == ()
    assert periods(ScheduleStore(path)) == {"d": 4}
    assert not store.recover(force=True)


def test_forced_recovery_prefers_the_copy_and_then_what_was_read(store, path, written):
    ScheduleStore(path).put("d", job(4))
    path.write_bytes(b"[")
    assert not store.recover(force=True).lost
    for each in (path, path.with_name(path.name + ".last-good")):
        each.write_bytes(b"[")
    assert store.recover(force=True).lost
    assert periods(ScheduleStore(path)) == {**JOBS, "d": 4}


def spoil(monkeypatch, *paths, code=errno.EIO):
    """Make these very files unreadable, whatever they are later called."""
    real, spoilt = os.open, [path.read_bytes() + b"# bad block" for path in paths]

    def open_unless_spoilt(name, *args):
        if os.path.isfile(name) and Path(name).read_bytes() in spoilt:
            raise OSError(code, os.strerror(code))
        return real(name, *args)

    for path, data in zip(paths, spoilt, strict=True):
        path.write_bytes(data)
    monkeypatch.setattr(os, "open", open_unless_spoilt)


@pytest.mark.parametrize("copy_too", [False, True])
def test_only_forced_recovery_sets_an_unreadable_file_aside(path, written, monkeypatch, copy_too):
    spoil(monkeypatch, path, *[Path(f"{path}.last-good")] * copy_too)
    with pytest.raises(StoreError, match="Cannot read"):
        ScheduleStore(path).recover()
    recovery = ScheduleStore(path).recover(force=True)
    assert (recovery.lost, Path(recovery.kept).read_bytes()) == (copy_too, written + b"# bad block")
    assert periods(ScheduleStore(path)) == ({} if copy_too else JOBS)


def test_forced_recovery_moves_nothing_for_a_passing_fault(path, written, monkeypatch):
    spoil(monkeypatch, path, code=errno.EMFILE)
    with pytest.raises(StoreError, match="Cannot read"):
        ScheduleStore(path).recover(force=True)
    assert not list(path.parent.glob("*.damaged-*"))


def test_an_unreadable_copy_harms_nothing(path, written, monkeypatch):
    spoil(monkeypatch, copy := Path(f"{path}.last-good"))
    assert periods(ScheduleStore(path)) == JOBS
    assert not ScheduleStore(path).resume_all()
    assert copy.read_bytes() == written


def test_recover_never_rolls_back_an_edit(store, path, written):
    path.write_bytes(written.replace(b'"seconds": 2', b'"seconds": 9'))
    assert "healthy" in str(store.recover())
    assert periods(store)["b"] == 9


def test_a_damaged_copy_harms_nothing(store, path, written):
    path.with_name(path.name + ".last-good").write_bytes(b"\0")
    store.put("d", job(4))
    path.write_bytes(b"")
    store.recover()
    assert periods(store) == {**JOBS, "d": 4}


@pytest.mark.parametrize("version", [b"3", b'"3"'])
@pytest.mark.parametrize("restyle", [bytes, lambda data: yaml.dump(yaml.safe_load(data)).encode()])
def test_a_newer_format_is_refused_and_is_not_damage(store, path, written, restyle, version):
    newer = restyle(written.replace(b"version: 2", b"version: " + version))
    path.write_bytes(newer)
    for call in (store.read, store.pause_all, store.recover):
        with pytest.raises(StoreError, match=r"version 3.*Upgrade"):
            call()
    assert path.read_bytes() == newer


NEW = b"  d: {function: test.ping, seconds: 4}\n"
EDITS = {
    "add a job": (lambda data: data.replace(b"schedule:\n", b"schedule:\n" + NEW), {"d": 4}),
    "append a job": (lambda data: data + NEW, {"d": 4}),
    "append a key": (lambda data: data + b"loop_interval: 1\n", {}),
    "a comment on top": (lambda data: b"# mine\n---\n" + data, {}),
    "line ends": (lambda data: data.replace(b"\n", b"\r\n"), {}),
    "UTF-16": (lambda data: data.decode().encode("utf-16"), {}),
    "a byte order mark": (lambda data: data.decode().encode("utf-8-sig"), {}),
    "no last newline": (bytes.rstrip, {}),
    "a quoted version": (lambda data: data.replace(b"version: 2", b"version: '2'"), {}),
    "an indented end": (lambda data: data.replace(b"# end\n", b"  # end\n"), {}),
    "a YAML library": (lambda data: yaml.safe_dump(yaml.safe_load(data)).encode(), {}),
}


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_is_not_damage(store, path, written, name):
    edit, effect = EDITS[name]
    path.write_bytes(edit(written))
    assert periods(store) == {**JOBS, **effect}
    assert store.read().problems == ()
    warnings = store.put("e", job(5)).warnings
    assert codes(warnings) == ["original-kept"]
    assert [each.read_bytes() for each in path.parent.glob("*.original-*")] == [edit(written)]
    assert periods(ScheduleStore(path)) == {**JOBS, **effect, "e": 5}


def test_an_appended_script_keeps_a_line_that_looks_like_the_end(store, path, written):
    script = (
        b"  d:\n    function: cmd.run\n    hours: 1\n    args:\n    - |\n      ls\n      # end\n"
    )
    path.write_bytes(written + script)
    assert store.read().jobs["d"].args == ["ls\n# end\n"]


@pytest.mark.parametrize(
    ("right", "slip", "expected"),
    [
        (b'  "b"', b'"b"', [("misplaced-job", 9)]),
        (b"sources:", b"source:", [("unknown-key", 4)]),
        (
            b"minionkit_store:",
            b"minionkt_store:",
            [("sources-dropped", None), ("misplaced-job", 6)],
        ),
    ],
)
def test_a_slip_that_hides_jobs_is_reported(store, path, written, right, slip, expected):
    path.write_bytes(written.replace(right, slip))
    assert [(each.code, each.line) for each in store.read().problems] == expected
    store.put("d", job(4))
    assert path.read_text("utf-8").count('"function"') == 4
    assert codes(ScheduleStore(path).read().problems) == [expected[-1][0]]


def test_deleting_the_jobs_lines_is_not_damage(store, path, written):
    rows = [row for row in written.splitlines(True) if not row.startswith((b'  "a"', b'  "b"'))]
    path.write_bytes(b"".join(rows))
    assert periods(store) == {"c": 3}


def test_sources_that_salt_dropped_are_reported_and_kept(store, path, written, caplog):
    path.write_text(yaml.safe_dump({"schedule": yaml.safe_load(written)["schedule"]}))
    assert periods(store) == {"a": 1, "b": 2}
    (warning,) = store.read().problems
    assert (warning.severity, warning.code) == ("warning", "sources-dropped")
    assert "'pillar'" in warning.message
    assert "'pillar'" in caplog.text

    _, warning = store.put("d", job(4)).warnings
    (kept,) = path.parent.glob("*.dropped-*")
    assert kept.name in warning.hint
    assert kept.read_bytes() == written
    assert store.read().problems == ()


def test_a_slip_for_the_setting_enabled_stops_every_job(tmp_path):
    path = tmp_path / "jobs.conf"
    path.write_text("schedule:\n  disabled: true\n  a: {function: test.ping, hours: 1}\n")
    schedule = ScheduleStore(path).read()
    assert (schedule.settings.enabled, list(schedule.jobs)) == (False, ["a"])
