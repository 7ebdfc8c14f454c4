"""What other programs do to the file: remove it, rewrite it, restrict it, label it."""

import errno
import os
import shutil
import stat
import subprocess
import sys

import pytest

from minionkit import _files
from minionkit._yaml import MAX_BYTES
from minionkit.store import DamagedStore, ScheduleStore
from tests.store.helpers import codes, job, periods, posix_only

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs extended attributes")
MANAGED = b"schedule:\n  managed: {function: test.ping, seconds: 1}\n"


def deployed_file_deleted(path):
    path.parent.mkdir()
    path.write_text("schedule: {a: {function: test.ping, seconds: 60}}")
    return path.unlink


def folder_removed(path):
    ScheduleStore(path).put("a", job())
    return lambda: shutil.rmtree(path.parent)


def link_removed(path):
    path.parent.mkdir()
    path.symlink_to("real")
    ScheduleStore(path).put("a", job())
    return path.unlink


@pytest.mark.parametrize("then", ["write", "recover"])
@pytest.mark.parametrize(
    "prepare", [deployed_file_deleted, folder_removed, pytest.param(link_removed, marks=posix_only)]
)
def test_a_file_that_vanishes_is_reported_and_kept(tmp_path, prepare, then, caplog):
    path = tmp_path / "folder" / "s.conf"
    store = ScheduleStore(path)
    assert store.read().problems == ()
    remove = prepare(path)
    store.merge({})  # sees the file, but leaves the last read() as it was
    remove()
    assert (periods(store), codes(store.read().problems)) == ({"a": 60}, ["file-deleted"])
    assert caplog.text.count("file-deleted") == 1
    if then == "recover":
        assert store.recover()
    else:
        assert codes(store.put("a", job()).warnings)[-1] == "file-deleted"
    assert periods(ScheduleStore(path)) == {"a": 60}


@pytest.mark.parametrize("source", ["local", "pillar"])
@pytest.mark.parametrize("seconds", [1, 2], ids=["no-op", "change"])
def test_a_stale_editor_that_drops_a_job_is_reported(store, path, source, seconds):
    store.put("old", job(1))
    stale = path.read_bytes()
    store.sync(source, {"precious": job(), **({"old": job(1)} if source == "local" else {})})
    written = path.read_bytes()
    path.write_bytes(stale)
    for reader in (store, ScheduleStore(path)):
        (warning,) = reader.read().problems
        assert (warning.code, "'precious'" in warning.message) == ("jobs-dropped", True)
    (warning,) = ScheduleStore(path).put("old", job(seconds)).warnings
    (kept,) = path.parent.glob("*.dropped-*")
    assert (kept.read_bytes(), kept.name in warning.hint) == (written, True)
    assert ScheduleStore(path).read().problems == ()


def test_a_writer_that_never_saw_the_dropped_job_still_reports_it(store, path):
    store.put("old", job())
    stale = path.read_bytes()
    ScheduleStore(path).put("precious", job())
    path.write_bytes(stale)
    assert codes(store.put("b", job()).warnings) == ["jobs-dropped"]


@posix_only
def test_a_link_that_is_replaced_by_a_file(store, path):
    path.symlink_to("real")
    store.put("precious", job())
    path.unlink()
    path.write_bytes(MANAGED)
    assert codes(store.put("b", job()).warnings) == ["original-kept", "jobs-dropped"]


@posix_only
def test_another_writers_removal_is_no_loss_at_any_moment(store, path, monkeypatch):
    def replace(source, target):
        real(source, target)
        seen.append(ScheduleStore(path).read().problems)

    store.merge({"a": job(), "b": job()})
    seen, real = [], os.replace
    monkeypatch.setattr(os, "replace", replace)
    store.remove("a")
    assert seen == [(), ()]


def open_files(folder):
    return [each.name for each in folder.iterdir() if each.stat().st_mode & 0o077]


@posix_only
@pytest.mark.parametrize("use", [ScheduleStore.read, ScheduleStore.resume_all])
def test_chmod_reaches_the_files_beside_it_and_outlasts_recovery(path, use):
    path.write_text("schedule: {}  # mine")
    path.chmod(0o666)
    ScheduleStore(path).put("a", job())
    assert len(open_files(path.parent)) == 4
    path.chmod(0o600)
    use(ScheduleStore(path))
    assert open_files(path.parent) == []
    path.unlink()
    assert ScheduleStore(path).recover()
    assert open_files(path.parent) == []


@posix_only
def test_dropped_jobs_stay_private_if_the_rewrite_is_not(store, path):
    store.put("secret", job())
    path.write_bytes(MANAGED)
    path.chmod(0o644)
    store.put("b", job())
    (kept,) = path.parent.glob("*.dropped-*")
    assert stat.S_IMODE(kept.stat().st_mode) == 0o600


@linux_only
def test_extended_attributes_are_kept_or_reported(store, path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EACCES, "Permission denied")

    store.put("a", job())
    try:
        os.setxattr(path, "user.label", b"secret")
    except OSError:
        pytest.skip("this file system has no extended attributes")
    assert store.put("b", job()).warnings == ()
    path.unlink()
    store.recover()
    assert os.getxattr(path, "user.label") == b"secret"
    monkeypatch.setattr(os, "setxattr", refuse)
    (warning,) = store.put("c", job()).warnings
    assert (warning.code, "user.label" in warning.message) == ("property-lost", True)


@posix_only
def test_a_hard_link_that_is_left_behind_is_reported(store, path):
    store.put("a", job())
    os.link(path, path.with_name("other"))
    assert codes(store.put("b", job()).warnings) == ["property-lost"]
    assert store.put("c", job()).warnings == ()


@linux_only
@pytest.mark.parametrize(("owner", "mode", "after"), [(0, 0o640, 0o600), (1234, 0o666, 0o666)])
def test_a_write_in_a_rootless_container(path, owner, mode, after):
    enter = ["unshare", "--map-root-user"]
    if os.geteuid() or not shutil.which("unshare") or subprocess.call([*enter, "true"]):
        pytest.skip("needs root, to chown, and user namespaces")
    path.write_bytes(MANAGED)
    os.chown(path, owner, 1234)
    path.chmod(mode)
    code = (
        "import sys; from minionkit.store import ScheduleStore;"
        "print(*ScheduleStore(sys.argv[1]).pause_all().warnings)"
    )
    said = subprocess.check_output([*enter, sys.executable, "-c", code, path], text=True)
    assert "could not keep its group" in said
    assert stat.S_IMODE(path.stat().st_mode) == after
    assert not ScheduleStore(path).read().settings.enabled


def test_an_oversized_file_is_refused_and_recovered_without_being_read(store, path, monkeypatch):
    def read(descriptor, size):
        assert size < MAX_BYTES
        return real(descriptor, size)

    store.put("a", job())
    os.truncate(path, MAX_BYTES + 1)
    real = os.read
    monkeypatch.setattr(os, "read", read)
    with pytest.raises(DamagedStore, match="64 MiB"):
        store.read()
    assert os.path.getsize(store.recover().kept) == MAX_BYTES + 1
    assert periods(store) == {"a": 60}


@pytest.mark.parametrize("source", ["local", "pillar"])
@pytest.mark.parametrize("pause", [lambda store: store.pause("a"), ScheduleStore.pause_all])
def test_a_stale_editor_that_undoes_a_pause_is_reported(store, path, source, pause):
    store.sync(source, {"a": job()})
    stale = path.read_bytes()
    pause(store)
    path.write_bytes(stale)
    assert codes(store.read().problems) == ["pauses-dropped"]
    assert codes(store.put("b", job()).warnings) == ["pauses-dropped"]
    assert store.read().problems == ()


def test_an_edit_of_a_value_or_of_enabled_is_no_loss(store, path):
    store.put("a", job(60))
    store.pause("a")
    path.write_bytes(path.read_bytes().replace(b"false", b"true").replace(b"60", b"5"))
    assert (periods(store), store.read().problems) == ({"a": 5}, ())


def test_only_the_newest_copies_of_dropped_jobs_are_kept(store, path, monkeypatch):
    monkeypatch.setattr("minionkit.store._file._MAX_BACKUPS", 3)
    for seconds in range(1, 7):
        store.put("a", job(seconds))
        path.write_bytes(MANAGED)
        for kept in path.parent.glob("*.dropped-*"):
            os.utime(kept, (0, kept.stat().st_mtime - 10))
    kept = [periods(ScheduleStore(each))["a"] for each in path.parent.glob("*.dropped-*")]
    assert sorted(kept) == [3, 4, 5]


@posix_only
def test_a_chmod_that_is_undone_does_not_lock_the_group_out(store, path):
    store.put("a", job())
    for mode in (0o660, 0o600, 0o660):
        path.chmod(mode)
        store.put("a", job(mode))
        assert stat.S_IMODE(os.stat(f"{path}.lock").st_mode) == mode


def test_a_job_that_was_read_in_mid_write_survives_the_loss_of_its_folder(tmp_path, monkeypatch):
    def replace(source, target):
        real(source, target)
        reader.read()

    path = tmp_path / "folder" / "s.conf"
    reader, writer, real = ScheduleStore(path), ScheduleStore(path), _files.rename
    writer.put("a", job())
    with monkeypatch.context() as patch:
        patch.setattr(_files, "rename", lambda source, target, timeout: replace(source, target))
        writer.put("b", job())
    shutil.rmtree(path.parent)
    assert reader.recover()
    assert set(periods(reader)) == {"a", "b"}
