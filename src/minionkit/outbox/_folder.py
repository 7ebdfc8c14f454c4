"""An outbox on disk: a folder with a file for each message. docs/outbox.md has the format.

The message files are the only truth. The file `totals` spares a `put` from listing them all. It is
never synced, and is worked out again whenever it does not match the folder.

A format 1 file is migrated when it is first opened. While that fails, as on a full or read-only
disk, its messages are read and removed where they are.
"""

import errno
import os
import re
import shutil
import struct
import sys
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from io import FileIO

import attrs

from minionkit import _files
from minionkit._log import Log
from minionkit._messages import printable
from minionkit.outbox import _version1
from minionkit.outbox._errors import OutboxError

log = Log("minionkit.outbox")

_ID = re.compile(r"[0-9]{12}-[0-9a-f]{20}")  # the position in the queue, and a random part
_MESSAGES, _TOTALS = "v2", "totals"
_HEADER = 9  # a checksum and a space
_NUMBERS = struct.Struct("<4q")  # when the folder last changed, and the totals then
_LOCK_TIMEOUT = 30.0
_LARGE_FOLDER = 16_384  # bytes of directory entries
_DAMAGE = (errno.EBADMSG, errno.EIO, errno.EINVAL)  # a wrong checksum, a bad block, not a file
_NO_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


@attrs.define
class Totals:
    """How many messages wait, the bytes of their JSON, and the newest one's position."""

    messages: int
    size: int
    position: int


class Folder:
    """The files of one outbox. Reading takes no lock, so it works on a read-only disk."""

    def __init__(self, path: str) -> None:
        self.name = f"the outbox {printable(path)}"
        self._path = path
        self._messages = f"{path}/{_MESSAGES}"
        self._totals = f"{path}/{_TOTALS}"
        self._lock = f"{path}.lock"
        self.unreadable: dict[str, str] = {}  # why, for each such message that is still in place

    def ids(self) -> list[str]:
        """The ids of the waiting messages, oldest first."""
        for message_id in list(self.unreadable):  # the cause may have passed
            self.read(message_id)
        try:
            with self._opened():
                names = self._list()
        except OutboxError:
            with self._explained():
                if not _version1.is_outbox(self._path):
                    raise
                names = sorted(filter(_ID.fullmatch, _version1.ids(self._path)))
        return [name for name in names if name not in self.unreadable]

    def count(self) -> int:
        with suppress(OSError), FileIO(self._totals) as file:
            if not self.unreadable and (totals := self._load_totals(file)):
                return totals.messages
        return len(self.ids())

    def read(self, message_id: str) -> bytes | None:
        """A message's JSON, or None if it is gone or cannot be read."""
        try:
            if os.path.isfile(self._path):
                data = _version1.read(self._path, message_id)
                if data is None and message_id in _version1.ids(self._path):
                    raise OSError(errno.EBADMSG, "wrong checksum")
            else:
                content = _files.read_file(f"{self._messages}/{message_id}")
                data = None if content is None else _unseal(message_id, content)
        except OSError as error:
            if error.errno in _NO_RESOURCES:
                raise self._error(error) from error
            self._set_aside(message_id, error)
            return None
        self.unreadable.pop(message_id, None)
        return data

    @contextmanager
    def changing(self) -> Iterator[Totals]:
        """Hold the lock, and yield the totals for the caller to keep up to date."""
        with (
            self._opened(),
            self._locked(),
            FileIO(self._totals, "r+", opener=_open_or_create) as file,
        ):
            totals = self._load_totals(file) or self._recount()
            _overwrite(file, b"unknown")  # in case of a kill before the end
            yield totals
            with suppress(OSError):  # the change is made, so nothing may fail it now
                changed = os.stat(self._messages).st_mtime_ns
                numbers = _NUMBERS.pack(changed, totals.messages, totals.size, totals.position)
                _overwrite(file, _seal(_TOTALS, numbers))

    def add(self, totals: Totals, data: bytes) -> str:
        """Write a message durably, and return its id. Call this inside `changing`."""
        # The random part keeps ids unique when an outbox is made again or restored from a backup.
        message_id = f"{totals.position + 1:012d}-{os.urandom(10).hex()}"
        self._write_message(self._messages, message_id, data)
        _files.sync_folder(self._messages)
        totals.messages += 1
        totals.size += len(data)
        totals.position += 1
        return message_id

    def remove(self, message_id: str) -> bool:
        """Delete a message, unless it is gone. This is not synced: a power cut repeats it."""
        if not _ID.fullmatch(message_id):
            return False
        if os.path.isfile(self._path):
            with self._explained(), self._locked():
                if _version1.is_outbox(self._path):
                    return _version1.remove(self._path, message_id)
        return self._take_out(message_id)

    def _take_out(self, message_id: str, *, keep_as: str | None = None) -> bool:
        file = f"{self._messages}/{message_id}"
        with self.changing() as totals:
            try:
                size = os.stat(file).st_size - _HEADER
            except FileNotFoundError:
                return False
            if keep_as:
                _files.rename(file, keep_as)
            else:
                _delete(file)
            totals.messages -= 1
            totals.size = totals.size - size if totals.messages else 0  # damage can change a size
            if not totals.messages and os.stat(self._messages).st_size > _LARGE_FOLDER:
                with suppress(OSError):  # ext4 never shrinks a folder, so make a new one
                    os.rmdir(self._messages)
                    self._create(self._path)
        return True

    def _list(self) -> list[str]:
        try:
            return sorted(filter(_ID.fullmatch, os.listdir(self._messages)))
        except FileNotFoundError:  # `_take_out` is replacing it
            return []

    def _write_message(self, folder: str, message_id: str, data: bytes) -> None:
        content = _seal(message_id, data)
        _files.write_files(content, f"{folder}/new", like=self._lock)
        _files.rename(f"{folder}/new", f"{folder}/{message_id}")

    def _set_aside(self, message_id: str, error: OSError) -> None:
        """Move a damaged message away, or else note it as unreadable. Either is logged once."""
        why = error.strerror or error
        if error.errno in _DAMAGE:
            kept = f"{self._path}/{message_id}.damaged"
            with suppress(OutboxError):  # the disk may be read-only
                if self._take_out(message_id, keep_as=kept):  # unless another reader was first
                    log.error("a message is damaged (%s), and kept as %s", why, printable(kept))
                self.unreadable.pop(message_id, None)
                return
        if message_id not in self.unreadable:
            text = f"{self.name} skips message {message_id} until it can be read ({why})"
            self.unreadable[message_id] = text
            log.error("%s", text)

    def _load_totals(self, file: FileIO) -> Totals | None:
        """The saved totals, unless they are damaged or the folder has changed since."""
        try:
            changed, *totals = _NUMBERS.unpack(_unseal(_TOTALS, file.read(_HEADER + _NUMBERS.size)))
        except OSError:
            return None
        return Totals(*totals) if changed == os.stat(self._messages).st_mtime_ns else None

    def _recount(self) -> Totals:
        totals = Totals(0, 0, 0)
        for name in self._list():
            totals.messages += 1
            totals.position = int(name[:12])
            with suppress(OSError):  # reading it will set it aside
                totals.size += os.stat(f"{self._messages}/{name}").st_size - _HEADER
        return totals

    def _locked(self) -> AbstractContextManager[None]:
        return _files.locked(self._lock, timeout=_LOCK_TIMEOUT, like=self._path)

    @contextmanager
    def _opened(self) -> Iterator[None]:
        """Make sure that the folder is there."""
        with self._explained():
            if not os.path.isdir(self._messages):
                self._set_up()
            yield

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turn the system's errors into OutboxError."""
        try:
            yield
        except OSError as error:
            raise self._error(error) from error

    def _error(self, error: Exception) -> OutboxError:
        advice = "check the path, its permissions and the disk's free space"
        return OutboxError(f"cannot use {self.name}: {printable(str(error))}; {advice}")

    def _set_up(self) -> None:
        """Migrate or create the outbox. After a kill at any point, the next call finishes it."""
        parent, staging = os.path.dirname(self._path), f"{self._path}.migrating"
        _files.make_folder(parent)
        with self._locked():
            if os.path.isfile(self._path):
                self._migrate(staging)
            if os.path.isdir(staging) and not os.path.exists(self._path):
                os.rename(staging, self._path)
                _files.sync_folder(parent)
            names = os.listdir(self._path) if os.path.exists(self._path) else []
            if _MESSAGES not in names and any(map(_is_foreign, names)):
                advice = "give it a folder of its own, or upgrade minionkit if that wrote them"
                raise OutboxError(f"{self.name} holds unknown files; {advice}")
            self._create(self._path)

    def _create(self, outbox: str) -> None:
        """Make an outbox's folders, for the lock's owner: root may be working for another user."""
        _files.make_folder(f"{outbox}/{_MESSAGES}")
        os.close(_open_or_create(f"{outbox}/{_TOTALS}", os.O_WRONLY))
        if sys.platform != "win32" and (lock := os.stat(self._lock)).st_uid != os.geteuid():
            for path in (outbox, f"{outbox}/{_MESSAGES}", f"{outbox}/{_TOTALS}"):
                os.chown(path, lock.st_uid, lock.st_gid, follow_symlinks=False)

    def _migrate(self, staging: str) -> None:
        """Copy the messages of a format 1 file to `staging`, and only then remove the file."""
        if not _version1.is_outbox(self._path):
            advice = "give the outbox a path of its own"
            raise OutboxError(f"{self.name} is another kind of file, or is damaged; {advice}")
        shutil.rmtree(staging, ignore_errors=True)
        left = _version1.ids(self._path)
        try:
            for message_id in sorted(filter(_ID.fullmatch, left)):
                if data := _version1.read(self._path, message_id):
                    if not os.path.exists(staging):  # not before: a drained file needs no room
                        self._create(staging)
                    self._write_message(f"{staging}/{_MESSAGES}", message_id, data)
                    left.remove(message_id)
        except OSError:
            shutil.rmtree(staging, ignore_errors=True)
            raise
        if os.path.exists(staging):
            _files.sync_folder(f"{staging}/{_MESSAGES}")
        if left:
            _files.rename(self._path, kept := f"{self._path}.damaged")
            log.error("damaged messages will not be delivered; they are in %s", printable(kept))
        else:
            os.unlink(self._path)
        _files.discard(f"{self._path}-journal")


def _is_foreign(name: str) -> bool:
    return name != _TOTALS and not name.endswith(".damaged")


def _delete(file: str) -> None:
    if sys.platform == "win32":  # where a reader makes unlink fail, and `rename` waits for it
        _files.rename(file, removed := f"{os.path.dirname(file)}/removed")
        _files.discard(removed)
    else:
        os.unlink(file)  # unlike a rename, it works on a full disk


def _open_or_create(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o600)


def _overwrite(file: FileIO, data: bytes) -> None:
    """Write totals in place, which needs no free space. A failure costs only a recount."""
    with suppress(OSError):
        file.seek(0)
        file.write(data)


def _seal(name: str, data: bytes) -> bytes:
    """Put a checksum first. It covers the name too, so another file's block does not pass."""
    return b"%08x %b" % (zlib.crc32(data, zlib.crc32(name.encode())), data)


def _unseal(name: str, content: bytes) -> bytes:
    data = content[_HEADER:]
    if content != _seal(name, data):
        raise OSError(errno.EBADMSG, "wrong checksum")
    return data
