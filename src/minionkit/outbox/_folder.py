"""An outbox on disk: a folder with a file for each message. Failures are OSError.

Reading takes no lock, so an outbox can be read on a read-only disk.

To spare each addition a listing, the lock file holds running totals. A kill, damage or a removal by
hand can leave them too high, so a full outbox is counted again now and then.
"""

import errno
import os
import re
import struct
import sys
import time
import zlib
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple

from minionkit import _files
from minionkit._messages import printable
from minionkit.outbox._errors import OutboxFull

ID = re.compile(r"[0-9]{12}-[0-9a-f]{20}")  # the position in the queue, and a random part
MESSAGES = "v2"
_HEADER = 9  # a checksum and a space
_TOTALS = struct.Struct("<3q")
_LOCK_TIMEOUT = 30.0
_LARGE_FOLDER = 16_384  # bytes of directory entries
_RECOUNT_SECONDS = 60.0
_QUICK_TO_COUNT = 200  # messages; so few are counted before every refusal


class Totals(NamedTuple):
    """How many messages wait, the bytes of their JSON, and the newest one's position."""

    messages: int
    size: int
    position: int


class Folder:
    """The files of one outbox."""

    def __init__(self, path: str) -> None:
        self.path, self.name = path, f"the outbox {printable(path)}"
        self.messages, self._lock = f"{path}/{MESSAGES}", f"{path}.lock"
        self._counted_at: float | None = None

    def locked(self) -> AbstractContextManager[int]:
        return _files.locked(self._lock, timeout=_LOCK_TIMEOUT, like=self.path)

    def ids(self) -> list[str]:
        """The ids of the messages, oldest first."""
        # A listing can miss one new message and show the next. A second has all up to that one.
        newest = max(self._list(), default="")
        return sorted(name for name in self._list() if name <= newest) if newest else []

    def read(self, message_id: str) -> bytes | None:
        """A message's JSON, or None if it is gone."""
        content = _files.read_file(f"{self.messages}/{message_id}")
        return None if content is None else _unseal(message_id, content)

    def add(self, data: bytes, max_messages: int, max_bytes: int) -> str:
        """Write a message durably and return its id, or raise OutboxFull."""

        def has_room(totals: Totals) -> bool:
            return totals.messages < max_messages and totals.size + len(data) <= max_bytes

        with self.locked() as lock:
            # The saved totals are not synced, so after a start they may be from before a power cut.
            totals = None if self._counted_at is None else _load(lock)
            if totals is None or (not has_room(totals) and self._may_recount(totals)):
                totals = self._count()
                _save(lock, totals)
            messages, size, position = totals
            if not has_room(totals):
                raise OutboxFull(
                    f"{self.name} is full, with {messages:,} messages in {size:,} bytes; "
                    "deliver and ack some, or raise max_messages or max_bytes"
                )
            _save(lock, Totals(messages + 1, size + len(data), position + 1))
            # The random part keeps ids unique, even if the outbox is restored from a backup.
            message_id = f"{position + 1:012d}-{os.urandom(10).hex()}"
            try:
                self.write(self.messages, message_id, data)
            except OSError:
                _save(lock, totals)
                raise
        return message_id

    def write(self, folder: str, message_id: str, data: bytes) -> None:
        content = _seal(message_id, data)
        _files.add_file(content, f"{folder}/{message_id}", via=f"{folder}/new", like=self._lock)

    def remove(self, message_id: str) -> bool:
        """Delete a message, unless it is gone. This is not synced: a power cut may repeat it."""
        path = f"{self.messages}/{message_id}"
        with self.locked() as lock:
            try:
                size = os.stat(path).st_size - _HEADER
                _files.delete(path)
            except FileNotFoundError:
                return False
            if totals := _load(lock):
                _save(lock, Totals(totals.messages - 1, totals.size - size, totals.position))
            with suppress(OSError):  # ext4 never shrinks a folder, so replace it once it is empty
                if os.stat(self.messages).st_size > _LARGE_FOLDER:
                    os.rmdir(self.messages)
                    self.create(self.path)
        return True

    def create(self, path: str) -> None:
        """Make an outbox's folders, for the lock's owner: root may be working for another user."""
        _files.make_folder(f"{path}/{MESSAGES}")
        if sys.platform != "win32" and (lock := os.stat(self._lock)).st_uid != os.geteuid():
            for folder in (path, f"{path}/{MESSAGES}"):
                os.chown(folder, lock.st_uid, lock.st_gid, follow_symlinks=False)

    def _list(self) -> list[str]:
        try:
            return list(filter(ID.fullmatch, os.listdir(self.messages)))
        except FileNotFoundError:  # `remove` is replacing it
            return []

    def _may_recount(self, totals: Totals) -> bool:
        waited = time.monotonic() - (self._counted_at or 0.0)
        return totals.messages <= _QUICK_TO_COUNT or waited >= _RECOUNT_SECONDS

    def _count(self) -> Totals:
        ids, size = self._list(), 0
        for message_id in ids:
            with suppress(OSError):  # it is gone, or reading it will set it aside
                size += os.stat(f"{self.messages}/{message_id}").st_size - _HEADER
        self._counted_at = time.monotonic()
        return Totals(len(ids), size, int(max(ids, default="0")[:12]))


def _load(lock: int) -> Totals | None:
    try:
        return Totals(*_TOTALS.unpack(_unseal("totals", os.read(lock, _HEADER + _TOTALS.size))))
    except OSError:
        return None


def _save(lock: int, totals: Totals) -> None:
    try:
        os.lseek(lock, 0, os.SEEK_SET)
        os.write(lock, _seal("totals", _TOTALS.pack(*totals)))
    except OSError:  # as in a bad block. Without totals, the next addition counts
        os.ftruncate(lock, 0)


def _seal(name: str, data: bytes) -> bytes:
    """Put a checksum first. It covers the name too, so another file's block does not pass."""
    return b"%08x %b" % (zlib.crc32(data, zlib.crc32(name.encode())), data)


def _unseal(name: str, content: bytes) -> bytes:
    data = content[_HEADER:]
    if content != _seal(name, data):
        raise OSError(errno.EBADMSG, "wrong checksum")
    return data
