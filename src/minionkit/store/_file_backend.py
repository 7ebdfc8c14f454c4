"""The file backend: the schedule, a lock and a last good copy, side by side."""

import errno
import hashlib
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from minionkit import _files
from minionkit._messages import printable
from minionkit.store._backend import Backend, Stored
from minionkit.store._errors import StoreError, UnconfirmedWrite

# Salt loads every *.conf in the folder, so each companion's name ends in something else.
_LOCK, _COPY, _TEMPORARY = ".lock", ".last-good", ".tmp"

_ADVICE = {
    errno.ENOSPC: "Free some space and try again.",
    errno.EDQUOT: "Free some space and try again.",
    errno.EACCES: "Check the permissions of the file and its folder.",
    errno.EPERM: "Write as the file's owner.",
    errno.EBUSY: "A file that is a mount point cannot be replaced; mount its folder instead.",
    errno.EROFS: "Keep the schedule on a writable file system.",
}


class FileBackend(Backend):
    """A text file, replaced whole by each write."""

    def __init__(self, path: str, timeout: float) -> None:
        # Not abspath, which would misread ".." after a symlink.
        self._path = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
        self._timeout = timeout
        self._latest = _stored(None)

    def __str__(self) -> str:
        return printable(self._path)

    def load(self) -> Stored:
        """Compare content, since an edit can leave the size and the times as they were."""
        data = self._read(self._path)
        latest = self._latest
        if data != latest.data:
            self._latest = latest = _stored(data)
        return latest

    def save(self, data: bytes, *, expected: str) -> str | None:
        """Replace the file, then its copy. The caller holds the lock."""
        stored = self.load()
        if stored.revision != expected:
            return None
        target = self._target()
        copy = target + _COPY
        new, new_copy = target + _TEMPORARY, copy + _TEMPORARY
        like = copy if stored.data is None else target
        # Both are on disk before either is renamed, so a full disk changes nothing. The copy is
        # no hard link, which would share any damage done to the file in place.
        with (
            self._explaining_errors(),
            _files.staged(data, new, new_copy, like=like) as wait_for_disk,
        ):
            saved = _stored(data)  # hashed while the disk is busy
            wait_for_disk()
            if self.load().revision != expected:  # an editor, which takes no lock
                _files.discard(new, new_copy)
                return None
            _files.rename(new, target, timeout=self._timeout)
            with self._unconfirmed_on_error():
                _files.rename(new_copy, copy, timeout=self._timeout)
                _files.sync_folder(os.path.dirname(target))
        self._latest = saved
        return saved.revision

    def _fence(self, data: bytes, *, expected: str) -> bool:
        return True  # a save cannot outlive its call

    @contextmanager
    def _lock(self) -> Iterator[None]:
        target = self._target()
        lock = target + _LOCK
        with ExitStack() as stack:
            with self._explaining_errors():
                _files.make_folder(os.path.dirname(target))
                try:
                    stack.enter_context(_files.locked(lock, timeout=self._timeout, like=target))
                except TimeoutError as error:
                    raise StoreError(
                        f"Timed out after {self._timeout:g} s waiting for the lock on {self}; "
                        "nothing was changed. Look for a stuck writer, or raise `timeout`."
                    ) from error
                except PermissionError as error:
                    if not os.path.exists(lock):
                        raise
                    raise StoreError(
                        f"Cannot open {printable(lock)}: {_cause(error)}; nothing was changed. "
                        "Write as the schedule's owner, who must own this lock file too."
                    ) from error
            yield

    def _last_good(self) -> bytes | None:
        return self._read(self._target() + _COPY)

    @contextmanager
    def _backing_up(self, data: bytes, label: str) -> Iterator[str]:
        target = self._target()
        kept = f"{target}.{label}-{_digest(data)[:8]}"
        try:
            with self._explaining_errors():
                self._put(kept, data, like=target)
            yield printable(kept)
        except StoreError as error:
            is_unchanged = not isinstance(error, UnconfirmedWrite)
            if is_unchanged and (self._read(target) == data or self._last_good() == data):
                _files.discard(kept)
            raise

    def _make_durable(self, data: bytes) -> None:
        if self._last_good() == data:
            with self._unconfirmed_on_error():
                _files.sync_folder(os.path.dirname(self._target()))
            return
        with self._lock(), self._unconfirmed_on_error():
            if self.load().data == data:
                self._put(self._target() + _COPY, data, like=self._path)

    def _put(self, path: str, data: bytes, *, like: str) -> None:
        temporary = self._target() + _TEMPORARY
        with _files.staged(data, temporary, like=like) as wait_for_disk:
            wait_for_disk()
            _files.rename(temporary, path, timeout=self._timeout)
        _files.sync_folder(os.path.dirname(path))

    def _target(self) -> str:
        """The file itself, so that a symlink survives and all its names share one lock."""
        try:
            return _files.resolve(self._path)
        except OSError as error:
            raise StoreError(f"Cannot reach {self}: {_cause(error)}.") from error

    def _read(self, path: str) -> bytes | None:
        try:
            return _files.read_file(path)
        except OSError as error:
            raise StoreError(f"Cannot read {printable(path)}: {_cause(error)}.") from error

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            advice = _ADVICE.get(error.errno or 0, "")
            if getattr(error, "winerror", None) in (5, 32):  # access denied, sharing violation
                advice = "Close any program that has the file open, and check its permissions."
            raise StoreError(
                f"Cannot write {self}: {_cause(error)}; nothing was changed. {advice}".rstrip()
            ) from error

    @contextmanager
    def _unconfirmed_on_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UnconfirmedWrite(
                f"{self} holds the new schedule, but it could not be made durable: "
                f"{_cause(error)}. Write it again once the fault is cleared."
            ) from error


def _cause(error: OSError) -> str:
    return printable((error.strerror or str(error)).rstrip("."))


def _stored(data: bytes | None) -> Stored:
    return Stored(data, "none" if data is None else _digest(data))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
