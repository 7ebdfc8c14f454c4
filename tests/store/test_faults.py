"""A failure, and a power cut, at each system call of a commit."""

import errno
import itertools
import os
import stat
from contextlib import ExitStack, contextmanager

import pytest

from minionkit.store import DamagedStore, ScheduleStore, StoreError, UnconfirmedWrite
from tests.store.helpers import contents, job, periods, posix_only

CALLS = ("open", "read", "write", "fsync", "close", "replace", "unlink", "mkdir")
CALLS += ("stat", "lstat", "fstat", "readlink", "fchmod", "listxattr", "listdir")


@contextmanager
def intercepted(around):
    """Route the system calls through `around(name, call, args)`."""

    def wrapper(module, name):
        real = getattr(module, name)
        return lambda *args, **options: around(name, lambda: real(*args, **options), args)

    with pytest.MonkeyPatch.context() as patch:
        for name in CALLS:
            if hasattr(os, name):
                patch.setattr(os, name, wrapper(os, name))
        if os.name == "posix":
            import fcntl

            patch.setattr(fcntl, "flock", wrapper(fcntl, "flock"))
        yield


def with_failing_call(number, action):
    """Run `action` with one call failing. Return the call's name, or None, and the error."""
    counter, struck = itertools.count(), []

    def around(name, call, args):
        if next(counter) != number:
            return call()
        struck.append(name)
        if name == "close":
            call()  # a failed close still frees the descriptor
        raise OSError(errno.EIO, "Input/output error")

    with intercepted(around):
        try:
            action()
        except StoreError as error:
            return struck[0], error
    return (struck[0] if struck else None), None


def new_store(path):
    return {}


def existing_store(path):
    ScheduleStore(path).put("old", job(1))
    return {"old": 1}


def commented_file(path):
    path.write_text("schedule:\n  old: {function: test.ping, seconds: 1}  # mine\n")
    return {"old": 1}


def deleted_file(path):
    existing_store(path)
    path.unlink()
    return {"old": 1}


def rewritten_file(path):
    ScheduleStore(path).sync("pillar", {"dropped": job()})
    path.write_text("schedule: {}\n")
    return {}


def linked_store(path):
    path.symlink_to("real")
    return existing_store(path)


def without_lock(files):
    return {name: data for name, data in files.items() if not name.endswith(".lock")}


@pytest.mark.parametrize(
    "prepare",
    [
        *(new_store, existing_store, commented_file, deleted_file, rewritten_file),
        pytest.param(linked_store, marks=posix_only),
    ],
)
def test_a_failure_at_each_system_call(tmp_path, prepare):
    failed, kinds = set(), set()
    for number in itertools.count():
        path = tmp_path / str(number) / "s.conf"
        path.parent.mkdir()
        old = prepare(path)
        new, before = {**old, "new": 2}, without_lock(contents(path.parent))
        store = ScheduleStore(path, timeout=1)
        call, error = with_failing_call(number, lambda store=store: store.put("new", job(2)))
        if call is None:
            break
        failed.add(call)
        kinds.add(type(error))
        if type(error) is StoreError:
            assert "Input/output error" in str(error)
            assert without_lock(contents(path.parent)) == before, (number, call)
        else:
            assert "nothing" not in str(error)
        assert not list(path.parent.glob("*.tmp"))
        assert path.is_symlink() == (prepare is linked_store)
        expected = old if type(error) is StoreError else new
        assert periods(store) == periods(ScheduleStore(path)) == expected

        # Trying again acknowledges the write, even if there is nothing left to change.
        store.put("new", job(2))
        path.write_bytes(b"")
        store.recover()
        assert periods(store) == new
    assert {"open", "write", "fsync", "close"} <= failed
    assert StoreError in kinds
    assert UnconfirmedWrite in kinds or os.name != "posix"


def test_a_failure_at_each_system_call_of_recovery(tmp_path):
    for number in itertools.count():
        path = tmp_path / str(number) / "s.conf"
        old = existing_store(path)
        path.write_bytes(b"[damaged")
        call, _ = with_failing_call(number, ScheduleStore(path, timeout=1).recover)
        assert b"[damaged" in contents(path.parent).values()
        ScheduleStore(path).recover()
        assert periods(ScheduleStore(path)) == old
        if call is None:
            break
    assert number > 20


def test_an_interrupt_leaves_no_litter_and_no_lock(store, path):
    def interrupt(name, call, args):
        if name == "fsync":
            raise KeyboardInterrupt
        return call()

    store.put("old", job())
    before = contents(path.parent)
    with intercepted(interrupt), pytest.raises(KeyboardInterrupt):
        store.put("new", job())
    assert contents(path.parent) == before
    assert ScheduleStore(path, timeout=0).put("new", job())


def test_short_writes_are_continued(store, path, monkeypatch):
    write = os.write
    monkeypatch.setattr(os, "write", lambda descriptor, data: write(descriptor, data[:7]))
    store.put("a", job())
    assert periods(ScheduleStore(path)) == {"a": 60}


def test_an_edit_during_a_commit_is_not_overwritten(store, path):
    store.put("a", job())
    edits = [path.read_bytes().replace(b"60", b"61")]

    def edit(name, call, args):
        if name == "fsync" and edits:
            path.write_bytes(edits.pop())
        return call()

    with intercepted(edit):
        store.put("b", job())
    assert periods(store) == {"a": 61, "b": 60}


class Disk:
    """Follows what has been synced in one folder, and lists what a power cut could leave."""

    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        self.files = {}  # by inode; held open, so that no number is used twice
        self.synced_names = self.names()
        self.synced_data = {inode: self.data(inode) for inode in self.files}
        self.images = set()
        self.is_looking = False

    def names(self):
        names = {}
        for path in self.folder.iterdir():
            names[path.name] = inode = path.stat().st_ino
            if inode not in self.files:
                self.files[inode] = self.stack.enter_context(path.open("rb", buffering=0))
        return names

    def data(self, inode):
        return os.pread(self.files[inode].fileno(), 1 << 20, 0)

    def outcomes(self):
        """Unsynced data is dropped, and each unsynced rename may or may not have happened."""
        versions = (self.synced_names, self.names())
        choices = [
            {(name, self.synced_data.get(v[name], b"")) if name in v else None for v in versions}
            for name in {*versions[0], *versions[1]}
        ]
        return {frozenset(filter(None, image)) for image in itertools.product(*choices)}

    def around(self, name, call, args):
        if self.is_looking:
            return call()
        result = call()
        self.is_looking = True
        names = self.names()
        if name == "fsync":
            status = os.fstat(args[0])
            if stat.S_ISDIR(status.st_mode):
                self.synced_names = names
            else:
                self.synced_data[status.st_ino] = self.data(status.st_ino)
        self.images |= self.outcomes()
        self.is_looking = False
        return result


def after_reboot(folder, image):
    """The jobs that a disk image holds, and those that it recovers after further damage."""
    folder.mkdir()
    for name, data in image:
        (folder / name).write_bytes(data)
    store = ScheduleStore(folder / "s.conf")
    found = periods(store)
    (folder / "s.conf").write_bytes(b"")
    try:
        store.recover()
    except DamagedStore:
        return found, None
    return found, periods(store)


@posix_only
@pytest.mark.parametrize("prepare", [new_store, existing_store, commented_file])
def test_a_power_cut_at_each_system_call(tmp_path, prepare):
    path = tmp_path / "live" / "s.conf"
    path.parent.mkdir()
    old = prepare(path)
    new = {**old, "new": 2}
    with ExitStack() as stack:
        disk = Disk(path.parent, stack)
        with intercepted(disk.around):
            ScheduleStore(path).put("new", job(2))
        acknowledged = disk.outcomes()
    assert len(disk.images) > 4
    for number, image in enumerate(disk.images | acknowledged):
        found, recovered = after_reboot(tmp_path / str(number), image)
        assert found in (old, new)
        assert recovered in (old, new) or (recovered is None and prepare is not existing_store)
        if image in acknowledged:
            assert found == recovered == new
        if prepare is commented_file:
            assert any(b"# mine" in data for _, data in image)


def syncs_and_renames(action, *arguments):
    def record(name, call, args):
        if name in ("fsync", "replace"):
            calls.append(name)
        return call()

    calls = []
    with intercepted(record):
        action(*arguments)
    return calls


@posix_only
def test_a_write_syncs_the_file_its_copy_and_their_folder(store):
    for name in ("first", "second"):
        calls = syncs_and_renames(store.put, name, job())
        assert calls == ["fsync", "fsync", "replace", "replace", "fsync"]
