"""Reads files, and replaces them atomically and durably with their owner and access rights.

Files are opened with `os.open` throughout: a buffer would hide which call failed.
"""

import errno
import os
import stat
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TypeVar

from minionkit._files.access import AnyPath, copy_access

_T = TypeVar("_T")

PRIVATE_MODE = 0o600
# No newline translation on Windows, and no waiting for the other end of a named pipe.
OPEN_FLAGS: int = getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)


def resolve(path: AnyPath) -> str:
    """The file that `path` leads to, which need not exist."""
    try:
        # Strict, or a link that could not be examined would be mistaken for the file itself.
        return os.path.realpath(path, strict=sys.platform != "win32")
    except FileNotFoundError:
        return os.path.realpath(path)


def read_file(path: AnyPath, *, limit: int = sys.maxsize) -> bytes | None:
    """The content of a regular file, or None if there is no such file.

    A file of more than `limit` bytes is not read, and raises OSError with EFBIG.
    """
    try:
        descriptor = _retry_while_open(lambda: os.open(path, os.O_RDONLY | OPEN_FLAGS), 2.0)
    except FileNotFoundError:
        return None
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "Not a regular file", os.fspath(path))
        if status.st_size > limit:
            raise OSError(errno.EFBIG, "File too large", os.fspath(path))
        return b"".join(iter(lambda: os.read(descriptor, max(status.st_size, 4096)), b""))
    finally:
        os.close(descriptor)


def write_files(data: bytes, *paths: str, like: AnyPath | None = None) -> set[str]:
    """Create new files that hold `data`, and fsync them. On failure they are removed.

    They have the access rights of `like` if that exists, and are otherwise private. Returns what
    could not be copied from it, such as an extended attribute.
    """
    lost: set[str] = set()
    try:
        with ExitStack() as open_files:
            descriptors = [_create(path, data, open_files) for path in paths]
            for descriptor in descriptors:
                lost.update(copy_access(like, descriptor) if like else ())
                _sync(descriptor)
    except BaseException:
        discard(*paths)
        raise
    return lost


def add_file(data: bytes, path: str, *, via: str, like: AnyPath) -> None:
    """Create a file durably, under the temporary name `via` until it is whole.

    It is renamed before it is synced, so that the disk commits once and not twice. A power cut
    during the call can therefore leave it cut short, but a kill cannot. On failure it is removed.
    """
    try:
        with ExitStack() as open_files:
            copy_access(like, _create(via, data, open_files))
        rename(via, path)
        descriptor = os.open(path, os.O_WRONLY)  # Windows cannot rename an open file
        try:
            _sync(descriptor)
        finally:
            os.close(descriptor)
        sync_folder(os.path.dirname(path))
    except BaseException:
        discard(via, path)
        raise


def _create(path: str, data: bytes, open_files: ExitStack) -> int:
    discard(path)  # a writer that was killed may have left it
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | OPEN_FLAGS, PRIVATE_MODE)
    open_files.callback(os.close, descriptor)
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]
    if sys.platform == "linux":
        with suppress(OSError):  # a hint that starts writeback now, so that the fsyncs overlap
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    return descriptor


def discard(*paths: str) -> None:
    """Remove temporary files, ignoring errors so as not to hide the one being handled."""
    for path in paths:
        with suppress(OSError):
            os.unlink(path)


def delete(path: str) -> None:
    """Remove a file. On Windows, wait for its readers to close it."""
    _retry_while_open(lambda: os.unlink(path), 10.0)


def rename(source: str, target: str, *, timeout: float = 10.0) -> None:
    """Move `source` over `target` in one step. On Windows, wait for its readers to close it."""
    _retry_while_open(lambda: _replace(source, target), timeout)


def make_folder(folder: str) -> None:
    """Create `folder` and its parents, private and durable, unless they exist."""
    parent = os.path.dirname(folder)
    if parent != folder and not os.path.exists(folder):
        make_folder(parent)
        with suppress(FileExistsError):
            os.mkdir(folder, 0o700)
        sync_folder(parent)


def sleep_before_retry() -> None:
    """Sleep for 0.5 to 3 ms, at random so that retries do not synchronise with the holder."""
    time.sleep(0.0005 + os.urandom(1)[0] / 100_000)


def _retry_while_open(action: Callable[[], _T], timeout: float) -> _T:
    """Repeat `action` while Windows refuses it because another program has the file open."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            return action()
        except PermissionError:
            if sys.platform != "win32" or time.monotonic() >= deadline:
                raise
        sleep_before_retry()


def sync_folder(folder: str) -> None:
    """Make the renames in `folder` durable."""
    if sys.platform != "win32":  # Windows cannot open a folder, and `rename` writes through
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            _sync(descriptor)
        except OSError as error:
            if error.errno != errno.EINVAL:  # this file system cannot sync a folder
                raise
        finally:
            os.close(descriptor)


def _sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # where fsync stops at the drive's cache
        import fcntl

        with suppress(OSError):  # not every file system offers it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def _replace(source: str, target: str) -> None:
    if sys.platform == "win32":  # where os.replace does not wait for the disk
        import ctypes

        replace_existing, write_through = 0x1, 0x8
        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        if not kernel.MoveFileExW(source, target, replace_existing | write_through):
            raise ctypes.WinError(ctypes.get_last_error())
    else:
        os.replace(source, target)
