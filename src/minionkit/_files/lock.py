"""A lock file that excludes other threads and processes."""

import errno
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from weakref import WeakValueDictionary

from minionkit._files.access import AnyPath
from minionkit._files.replace import OPEN_FLAGS, PRIVATE_MODE, sleep_before_retry

_LockHeld = PermissionError if sys.platform == "win32" else BlockingIOError
_FLAGS = os.O_RDWR | OPEN_FLAGS | getattr(os, "O_NOFOLLOW", 0)


class _Queue:
    """The threads of this process that want one lock file. Only the one in front polls it."""

    def __init__(self) -> None:
        self.front = threading.Lock()
        self.last_release = float("-inf")


_queues: "WeakValueDictionary[str, _Queue]" = WeakValueDictionary()
# A forked child shares its parent's locks, and would keep them if the parent then died.
_descriptors: set[int] = set()


def _drop_inherited_locks() -> None:
    _queues.clear()
    while _descriptors:
        os.close(_descriptors.pop())


if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

    os.register_at_fork(after_in_child=_drop_inherited_locks)


@contextmanager
def locked(path: AnyPath, *, timeout: float, like: AnyPath | None = None) -> Iterator[int]:
    """Hold the lock file `path` against other threads and processes, or raise TimeoutError.

    The system frees the lock when its holder dies. Whoever may write `like` may take a new lock.
    Threads queue, and `timeout` starts again each time that one ahead finishes. Yields the file's
    descriptor, for any data that the holders share.
    """
    began, queue = time.monotonic(), _queues.setdefault(os.fspath(path), _Queue())

    def time_left() -> float:
        left = max(began, queue.last_release) + timeout - time.monotonic()
        if left <= 0:
            reason = f"Timed out after {timeout:g} s waiting for the lock"
            raise TimeoutError(errno.ETIMEDOUT, reason, os.fspath(path))
        return min(left, threading.TIMEOUT_MAX)

    with ExitStack() as held:
        is_in_front = queue.front.acquire(blocking=False)
        while not is_in_front:
            is_in_front = queue.front.acquire(timeout=time_left())
        held.callback(queue.front.release)
        descriptor = _open(path, like)
        held.callback(_close, descriptor)
        while not _try_lock(descriptor):
            time_left()
            sleep_before_retry()
        try:
            yield descriptor
        finally:
            queue.last_release = time.monotonic()


def _open(path: AnyPath, like: AnyPath | None) -> int:
    try:
        descriptor, is_new = os.open(path, _FLAGS), False
    except FileNotFoundError:
        descriptor, is_new = os.open(path, _FLAGS | os.O_CREAT, PRIVATE_MODE), True
    _descriptors.add(descriptor)
    if like is not None:
        _grant_to_writers(like, descriptor, is_new=is_new)
    return descriptor


def _try_lock(descriptor: int) -> bool:
    try:
        if sys.platform == "win32":
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:  # flock, unlike lockf, also excludes other threads of this process.
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except _LockHeld:
        return False
    return True


def _close(descriptor: int) -> None:
    """Unlock a lock file if it is held, and close it. It has no data for a failure to lose."""
    with suppress(OSError):  # closing frees it as well, but not always at once
        if sys.platform == "win32":
            os.lseek(descriptor, 0, os.SEEK_SET)  # the lock is on the first byte
            msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)
        else:
            fcntl.flock(descriptor, fcntl.LOCK_UN)
    _descriptors.discard(descriptor)
    with suppress(OSError):
        os.close(descriptor)


def _grant_to_writers(like: AnyPath, descriptor: int, *, is_new: bool) -> None:
    """Open the lock to whoever may write `like`, also after a chmod of that."""
    if sys.platform != "win32":  # on Windows, a file takes its access list from its folder
        # Whatever fails here fails again when the caller replaces `like`, and is reported then.
        with suppress(OSError):
            model, lock = os.stat(like), os.fstat(descriptor)
            writers = model.st_mode & 0o022
            is_ours = (lock.st_uid, lock.st_nlink, lock.st_size) == (model.st_uid, 1, 0)
            if is_new or (is_ours and writers & ~lock.st_mode):
                os.fchmod(descriptor, PRIVATE_MODE | writers | writers << 1)
                os.fchown(descriptor, model.st_uid, -1)
                os.fchown(descriptor, -1, model.st_gid)
