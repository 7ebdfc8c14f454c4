"""The file backend: the schedule, a lock and a last good copy, side by side."""

import errno
import hashlib
import logging
import os
import re
import stat
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from minionkit import _files
from minionkit._messages import printable
from minionkit._yaml import MAX_BYTES
from minionkit.store._backend import Backend, Commit, Stored
from minionkit.store._errors import StoreError, UnconfirmedWrite
from minionkit.store._reader import OVERSIZED

_log = logging.getLogger("minionkit.store")

# Salt loads every *.conf in the folder, so each companion's name ends in something else.
_LOCK, _COPY, _NEW, _NEW_COPY = ".lock", ".last-good", ".tmp", ".last-good.tmp"
_COMPANION = r"\.(lock|tmp|last-good|(damaged(-copy)?|original|dropped)-[0-9a-f]{8})(\.tmp)?"
_MAX_BACKUPS = 20  # of each kind; a program that keeps rewriting the file must not fill the disk
# A file's times advance in steps, of 2 s on FAT, so two edits within one step can share them.
# Windows has no time that every edit must change.
_SETTLING_SECONDS = float("inf") if sys.platform == "win32" else 2.0

_ADVICE = {
    errno.ENOSPC: "Free some space and try again.",
    errno.EDQUOT: "Free some space and try again.",
    errno.EACCES: "Write as the file's owner, who must own its folder and the files beside it.",
    errno.ETIMEDOUT: "Look for a stuck writer, or raise `timeout`.",
    errno.EPERM: "Write as the file's owner.",
    errno.EBUSY: "A file that is a mount point cannot be replaced; mount its folder instead.",
    errno.EROFS: "Keep the schedule on a writable file system.",
}


class _Reading(NamedTuple):
    """The file as it was last read."""

    stored: Stored
    status: tuple[int, ...]
    since: float  # when that status was first seen
    is_settled: bool  # whether any later edit must change the status


_UNREAD = _Reading(Stored(None, ""), (), 0.0, False)


class FileBackend(Backend):
    """A text file, replaced whole by each write."""

    def __init__(self, path: str, timeout: float) -> None:
        # Not abspath, which would misread ".." after a symlink.
        self._path = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
        self._timeout = timeout
        self._last = _UNREAD

    def __str__(self) -> str:
        return printable(self._path)

    def load(self) -> Stored:
        """Read the file, unless its status alone proves that it is as before."""
        last, status = self._last, self._status()
        if last.is_settled and status == last.status:
            return last.stored
        if status and status[:2] != last.status[:2]:
            self._follow_chmod(is_first=not last.status)
        began = time.monotonic()
        since = last.since if status and status == last.status else began
        stored = _stored(self._read(self._path))
        stored = last.stored if stored == last.stored else stored  # keep one copy in memory
        self._last = _Reading(stored, status, since, began - since > _SETTLING_SECONDS)
        return stored

    def save(self, data: bytes, *, expected: str) -> str | None:
        """Replace the file, if its revision is `expected`."""
        with self._lock():
            stored = self.load()
            commit = self._commit(data, stored, {}) if stored.revision == expected else None
        return commit.stored.revision if commit else None

    def _commit(self, text: bytes, over: Stored, keep: Mapping[str, bytes]) -> Commit | None:
        """Write the backups, then the file, then its copy. The caller holds the lock."""
        if (over, self._status()) != (self._last.stored, self._last.status):
            return None  # another writer came first
        target = self._target()
        copy, new, new_copy = target + _COPY, target + _NEW, target + _NEW_COPY
        like = copy if over.data is None else target
        with ExitStack() as undo:
            kept = {label: self._back_up(label, data, like, undo) for label, data in keep.items()}
            # Both are on disk before either is renamed, so a full disk changes nothing. The copy
            # is not a hard link, since a link would share any damage done to the file in place.
            undo.callback(_files.discard, new, new_copy)
            lost = _files.write_files(text, new, new_copy, like=like)
            if self._read(self._path) != over.data:  # editors do not take the lock
                self._last = _UNREAD
                return None
            _files.rename(new, target, timeout=self._timeout)
            undo.pop_all()
        with self._unconfirmed_on_error(new_copy):
            _files.rename(new_copy, copy, timeout=self._timeout)
            _files.sync_folder(os.path.dirname(target))
        for path in kept.values():
            self._delete_old_backups(path)
        return Commit(_stored(text), {label: printable(kept[label]) for label in kept}, lost)

    def _fence(self, data: bytes, *, expected: str) -> bool:
        # No save outlives its call. But this may be the retry of one that crashed half way.
        target = self._target()
        if self._read(target + _NEW_COPY) == data:
            return False  # the store tries again under the lock, which finishes that save
        if self._read(target + _COPY) == data:
            with self._unconfirmed_on_error():
                _files.sync_folder(os.path.dirname(target))
        return True

    @contextmanager
    def _lock(self) -> Iterator[None]:
        """Hold the lock, and explain any OSError meanwhile."""
        target = self._target()
        try:
            _files.make_folder(os.path.dirname(target))
            with _files.locked(target + _LOCK, timeout=self._timeout, like=target):
                # A writer may have stopped between its two renames.
                new_copy = self._read(target + _NEW_COPY)
                if new_copy and new_copy == self._read(target):
                    _files.rename(target + _NEW_COPY, target + _COPY, timeout=self._timeout)
                yield
        except OSError as error:
            file = f"{printable(error.filename)}: " if error.filename == target + _LOCK else ""
            advice = _ADVICE.get(error.errno or 0, "")
            if getattr(error, "winerror", None) in (5, 32):  # access denied, sharing violation
                advice = "Close any program that has the file open, and check its permissions."
            message = f"Cannot write {self}: {file}{_cause(error)}; nothing was changed. {advice}"
            raise StoreError(message.rstrip()) from error

    def _last_good(self, current: bytes | None = None) -> bytes | None:
        target = self._target()
        try:
            # A save of `current` may be about to renew the copy.
            is_being_saved = current is not None and self._read(target + _NEW_COPY) == current
            return current if is_being_saved else self._read(target + _COPY)
        except StoreError as error:
            if current is None or not _is_lasting(error):
                raise
            return None  # a file can be served without its copy

    def _move_unreadable(self) -> str | None:
        target, moved = self._target(), None
        for path, label in ((target + _COPY, "damaged-copy"), (target, "damaged")):
            try:
                self._read(path)
            except StoreError as error:
                if not _is_lasting(error):
                    raise
                moved = f"{target}.{label}-{os.urandom(4).hex()}"
                with self._lock():
                    _files.rename(path, moved, timeout=self._timeout)
        return moved and printable(moved)

    def _status(self) -> tuple[int, ...]:
        """The file's mode and group, and then whatever shows an edit. No editor can set ctime."""
        try:
            now = os.stat(self._path)
        except OSError:
            return ()  # it is missing, or reading it will tell why not
        return now.st_mode, now.st_gid, now.st_ino, now.st_size, now.st_mtime_ns, now.st_ctime_ns

    def _follow_chmod(self, *, is_first: bool) -> None:
        """Make the files beside the schedule no more open than it is: they hold its secrets too."""
        try:
            model, target = os.stat(self._path), _files.resolve(self._path)
            # Listing a large folder is slow, so a new reader first checks only the copy.
            if not is_first or _files.restrict(target + _COPY, model):
                for other in _beside(target, _COMPANION):
                    with suppress(FileNotFoundError, PermissionError):
                        _files.restrict(other, model)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            pass  # there is nothing to restrict, or this is a reader and not the owner
        except OSError as error:
            _log.warning("Cannot restrict the files beside %s: %s.", self, _cause(error))

    def _back_up(self, label: str, data: bytes, like: str, undo: ExitStack) -> str:
        """Keep `data` beside the file, and return its path."""
        target = self._target()
        is_oversized = data == OVERSIZED  # the file was too large to read
        digest = hashlib.sha256(os.urandom(8) if is_oversized else data).hexdigest()
        kept = f"{target}.{label}-{digest[:8]}"
        if self._read(kept) != data:
            undo.callback(_files.discard, kept)
            if is_oversized:
                os.link(target + _COPY if label == "damaged-copy" else target, kept)
            else:  # the program that dropped jobs may also have widened the file's mode
                _files.write_files(data, kept, like=target + _COPY if label == "dropped" else like)
        _files.sync_folder(os.path.dirname(target))
        return kept

    def _delete_old_backups(self, newest: str) -> None:
        try:
            older = set(_beside(newest[:-8], "[0-9a-f]{8}")) - {newest}
            _files.discard(*sorted(older, key=os.path.getmtime)[: 1 - _MAX_BACKUPS])
        except OSError as error:
            _log.warning("Cannot delete old copies beside %s: %s.", self, _cause(error))

    def _target(self) -> str:
        """The file that the path leads to, so that symlinks survive and share one lock."""
        try:
            with suppress(FileNotFoundError):
                if stat.S_ISREG(os.lstat(self._path).st_mode):
                    return self._path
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
    def _unconfirmed_on_error(self, *temporaries: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            _files.discard(*temporaries)
            raise UnconfirmedWrite(
                f"{self} holds the new schedule, but it could not be made durable: "
                f"{_cause(error)}. Write it again once the fault is cleared."
            ) from error


def _beside(path: str, ending: str) -> list[str]:
    """The files named as `path` with an ending that matches the pattern."""
    folder, name = os.path.split(path)
    matches = re.compile(re.escape(name) + ending).fullmatch
    return [os.path.join(folder, other) for other in filter(matches, os.listdir(folder))]


def _is_lasting(error: StoreError) -> bool:
    """Whether a read failed on the file's own rights or on a bad block, and so would again."""
    return getattr(error.__cause__, "errno", None) in (errno.EACCES, errno.EPERM, errno.EIO)


def _cause(error: OSError) -> str:
    return printable((error.strerror or str(error)).rstrip("."))


def _stored(data: bytes | None) -> Stored:
    return Stored(data, str(hash(data)))  # the store compares the data too
