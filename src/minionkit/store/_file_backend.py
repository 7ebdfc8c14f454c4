"""The file backend: the schedule, a lock and a last good copy, side by side."""

import errno
import hashlib
import logging
import os
import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress

from minionkit import _files
from minionkit._messages import printable
from minionkit.formats._internal import MAX_BYTES
from minionkit.store._backend import Backend, Stored
from minionkit.store._errors import StoreError, UnconfirmedWrite
from minionkit.store._format.document import OVERSIZED

_log = logging.getLogger("minionkit.store")

# Salt loads every *.conf in the folder, so each companion's name ends in something else.
_LOCK, _COPY, _TEMPORARY = ".lock", ".last-good", ".tmp"
_COMPANION = r"\.(lock|tmp|last-good(\.tmp)?|(damaged|original|dropped)-[0-9a-f]{8})"
_MAX_DROPPED = 20  # copies; a program that keeps rewriting the file must not fill the disk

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
        self._copy: bytes | None = None  # as last seen, in case it vanishes with its folder
        self._access: tuple[int, int] | None = None  # the file's mode and group, as last seen
        self._lost: set[str] = set()

    def __str__(self) -> str:
        return printable(self._path)

    def load(self) -> Stored:
        """Read the whole file, since an edit can leave its size and times as they were."""
        self._follow_chmod()
        return self._load()

    def _load(self) -> Stored:
        data = self._read(self._path)
        latest = self._latest
        if data != latest.data:
            self._latest = latest = _stored(data)
        return latest

    def save(self, data: bytes, *, expected: str) -> str | None:
        """Replace the file, then its copy. The caller holds the lock."""
        stored = self._load()
        if stored.revision != expected:
            return None
        target = self._target()
        copy = target + _COPY
        new, new_copy = target + _TEMPORARY, copy + _TEMPORARY
        like = copy if stored.data is None else target
        self._lost = set()
        # Both are on disk before either is renamed, so a full disk changes nothing. The copy is
        # not a hard link, since a link would share any damage done to the file in place.
        with (
            self._explaining_errors(),
            _files.staged(data, new, new_copy, like=like, lost=self._lost) as wait_for_disk,
        ):
            saved = _stored(data)  # hashed while the disk is busy
            wait_for_disk()
            if self._load().revision != expected:  # editors do not take the lock
                _files.discard(new, new_copy)
                return None
            _files.rename(new, target, timeout=self._timeout)
            with self._unconfirmed_on_error():
                _files.rename(new_copy, copy, timeout=self._timeout)
                _files.sync_folder(os.path.dirname(target))
        self._latest, self._copy = saved, data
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
        if (copy := self._read(self._target() + _COPY)) is None:
            return self._copy
        self._copy = copy
        return copy

    def _is_being_saved(self, data: bytes) -> bool:
        if is_staged := self._read(self._target() + _COPY + _TEMPORARY) == data:
            self._copy = data
        return is_staged

    def _lost_properties(self) -> Collection[str]:
        return self._lost

    def _follow_chmod(self) -> None:
        """Make the files beside the schedule no more open than it is: they hold its secrets too."""
        try:
            model = os.stat(self._path)
            before, access = self._access, (model.st_mode, model.st_gid)
            if access == before:
                return
            self._access, target = access, _files.resolve(self._path)
            # Listing a large folder is slow, so a new reader first checks only the copy.
            if before or _files.excess_rights(os.stat(target + _COPY), model):
                for other in _beside(target, _COMPANION):
                    with suppress(FileNotFoundError, PermissionError):
                        _files.restrict(other, model)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            pass  # there is nothing to restrict, or this is a reader and not the owner
        except OSError as error:
            _log.warning("Cannot restrict the files beside %s: %s.", self, _cause(error))

    @contextmanager
    def _backing_up(self, data: bytes, label: str) -> Iterator[str]:
        target = self._target()
        kept = f"{target}.{label}-{_digest(data)[:8]}"
        try:
            with self._explaining_errors():
                if data == OVERSIZED and label == "damaged":  # too large to copy
                    kept = f"{target}.{label}-{os.urandom(4).hex()}"
                    os.link(target, kept)
                    _files.sync_folder(os.path.dirname(target))
                else:  # the program that dropped jobs may also have widened the file's mode
                    self._replace(kept, data, like=target + _COPY if label == "dropped" else target)
            yield printable(kept)
        except StoreError as error:
            is_unchanged = not isinstance(error, UnconfirmedWrite)
            if is_unchanged and (self._read(target) == data or self._last_good() == data):
                _files.discard(kept)
            raise
        if label == "dropped":
            try:
                older = set(_beside(target, r"\.dropped-[0-9a-f]{8}")) - {kept}
                _files.discard(*sorted(older, key=os.path.getmtime)[: 1 - _MAX_DROPPED])
            except OSError as error:
                _log.warning("Cannot delete old copies beside %s: %s.", self, _cause(error))

    def _make_durable(self, data: bytes) -> None:
        if self._read(self._target() + _COPY) == data:
            with self._unconfirmed_on_error():
                _files.sync_folder(os.path.dirname(self._target()))
            return
        with self._lock(), self._unconfirmed_on_error():
            if self._load().data == data:
                self._replace(self._target() + _COPY, data, like=self._path)

    def _replace(self, path: str, data: bytes, *, like: str) -> None:
        temporary = self._target() + _TEMPORARY
        with _files.staged(data, temporary, like=like, lost=set()) as wait_for_disk:
            wait_for_disk()
            _files.rename(temporary, path, timeout=self._timeout)
        _files.sync_folder(os.path.dirname(path))

    def _target(self) -> str:
        """The path with symlinks resolved, so that links survive and share one lock."""
        try:
            return _files.resolve(self._path)
        except OSError as error:
            raise StoreError(f"Cannot reach {self}: {_cause(error)}.") from error

    def _read(self, path: str) -> bytes | None:
        try:
            return _files.read_file(path, limit=MAX_BYTES)
        except OSError as error:
            if error.errno == errno.EFBIG:
                return OVERSIZED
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


def _beside(path: str, ending: str) -> list[str]:
    """The files named as `path` with an ending that matches the pattern."""
    folder, name = os.path.split(path)
    matches = re.compile(re.escape(name) + ending).fullmatch
    return [os.path.join(folder, other) for other in filter(matches, os.listdir(folder))]


def _cause(error: OSError) -> str:
    return printable((error.strerror or str(error)).rstrip("."))


def _stored(data: bytes | None) -> Stored:
    return Stored(data, "none" if data is None else _digest(data))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
