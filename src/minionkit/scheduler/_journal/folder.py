"""The two files that all of a process's journals in one folder share.

A *lock file* is held for as long as the process uses the folder, and each journal names it. So any
other process, even in another container, can tell whether the writer is alive. One for each journal
would cost a proxy 1,000 descriptors.

The *reserve* holds disk space, which is given up when a write fails. SQLite needs room for its log
even to change a row, and without that a full disk would make each restart repeat a run.
"""

import glob
import os
import sys
import weakref
from contextlib import suppress

from minionkit import _files
from minionkit._threads import after_fork, lock_for_forks

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

_RESERVE_BYTES = 256 * 1024


class Folder:
    """This process's hold on a folder. It ends when each journal has left, or is gone."""

    def __init__(self, path: str) -> None:
        self.path, self.token = path, ""
        self._reserve = os.path.join(path, ".minionkit-reserve")
        self._has_reserve = False
        self._users: weakref.WeakSet[object] = weakref.WeakSet()
        self._release: weakref.finalize[..., Folder] | None = None

    @staticmethod
    def of(file: str) -> "Folder":
        with _lock:
            return _folders.setdefault(os.path.dirname(file), Folder(os.path.dirname(file)))

    def hold(self, user: object) -> None:
        """Take the lock, unless it is held. The folder may have been cleared since."""
        if user in self._users and os.path.exists(_lock_path(self.path, self.token)):
            return
        with _lock:
            self._users.add(user)
            if not (self.token and os.path.exists(_lock_path(self.path, self.token))):
                self.let_go()
                _files.make_folder(self.path)
                pattern = _lock_path(glob.escape(self.path), "*")
                _files.discard(*(path for path in glob.glob(pattern) if not _is_locked(path)))
                path = _lock_path(self.path, token := _process[0] + os.urandom(4).hex())
                descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
                self._release = weakref.finalize(self, _release, descriptor, path, os.getpid())
                _take(descriptor, is_probe=False)
                self.token = token

    def leave(self, user: object) -> None:
        """Let go after the last user, since Windows cannot delete a folder with an open file."""
        with _lock:
            self._users.discard(user)
            if not self._users:
                self.let_go()

    def let_go(self) -> None:
        self.token = ""
        if self._release:
            self._release()

    def keep_reserve(self) -> None:
        """Make the reserve whole again, as far as there is room."""
        if not self._has_reserve:
            flags = os.O_WRONLY | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0)
            with suppress(OSError), open(os.open(self._reserve, flags, 0o600), "ab", 0) as file:
                missing = max(_RESERVE_BYTES - file.seek(0, os.SEEK_END), 0)
                # Random, since a file system may compress zeros away.
                self._has_reserve = file.write(os.urandom(missing)) == missing

    def spend_reserve(self) -> None:
        self._has_reserve = False
        _files.discard(self._reserve)


def is_alive(file: str, token: str) -> bool:
    """Whether the process that wrote `token` into the state file still holds its lock."""
    is_locked = token.isalnum() and _is_locked(_lock_path(os.path.dirname(file), token))
    return is_locked or is_this_process(token)


def is_this_process(token: str) -> bool:
    return token.startswith(_process[0])


def _lock_path(folder: str, token: str) -> str:
    return os.path.join(folder, f".minionkit-{token}.lock")


def _is_locked(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            _take(file.fileno(), is_probe=True)
    except (BlockingIOError, PermissionError):
        return True
    except OSError:
        return False
    return False


def _take(descriptor: int, *, is_probe: bool) -> None:
    if sys.platform == "win32":
        os.lseek(descriptor, 2**30, os.SEEK_SET)  # a locked byte cannot be read, as a backup would
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if is_probe else msvcrt.LK_LOCK, 1)
    else:  # unlike the locks that SQLite uses, this one survives a copy of the folder
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB if is_probe else fcntl.LOCK_EX)


def _release(descriptor: int, path: str, owner: int) -> None:
    os.close(descriptor)
    if os.getpid() == owner:
        _files.discard(path)


def _let_go_in_child() -> None:
    """Or a child that outlives the agent would make it seem alive."""
    _process[0] = os.urandom(8).hex()
    for folder in list(_folders.values()):
        folder.let_go()


_process = [os.urandom(8).hex()]  # begins each of its tokens; a pid is not unique across containers
_lock = lock_for_forks(order=2)
_folders: "weakref.WeakValueDictionary[str, Folder]" = weakref.WeakValueDictionary()
after_fork(_let_go_in_child)
