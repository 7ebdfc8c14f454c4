"""Reads files, and replaces them atomically and durably with their owner and access rights.

Files are opened with `os.open` throughout: a buffer would hide which call failed.
"""

import errno
import os
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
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
        chunks = [os.read(descriptor, status.st_size + 1)]
        while chunk := os.read(descriptor, 65536):
            chunks.append(chunk)
        return b"".join(chunks)
    finally:
        os.close(descriptor)


@contextmanager
def staged(
    data: bytes, *temporaries: str, like: AnyPath, lost: set[str]
) -> Iterator[Callable[[], None]]:
    """Write `data` to each temporary file, with the access rights of `like`.

    Yields a function that fsyncs them; call it before renaming. No other writer may use the same
    names. The files are removed if anything fails. What cannot be copied from `like`, such as an
    extended attribute, is added to `lost`.
    """
    descriptors: list[int] = []
    open_files = ExitStack()

    def wait() -> None:
        with open_files:
            while descriptors:
                _sync(descriptors.pop(0))

    try:
        with open_files:
            for temporary in temporaries:
                descriptors.append(descriptor := _create(temporary))
                open_files.callback(os.close, descriptor)
                _write(descriptor, data)
            for descriptor in descriptors:  # while the disk is busy; until now they were private
                lost.update(copy_access(like, descriptor))
            yield wait
    except BaseException:
        discard(*temporaries)
        raise


def discard(*paths: str) -> None:
    """Remove temporary files, ignoring errors so as not to hide the one being handled."""
    for path in paths:
        with suppress(OSError):
            os.unlink(path)


def _create(path: str) -> int:
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | OPEN_FLAGS
    try:
        return os.open(path, flags, PRIVATE_MODE)
    except FileExistsError:  # left by a writer that was killed
        os.unlink(path)
        return os.open(path, flags, PRIVATE_MODE)


def _write(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]
    if sys.platform == "linux":
        # This hint starts writeback at once, so that the fsyncs of several files overlap.
        with suppress(OSError):
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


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
