"""A durable queue with at-least-once delivery.

A format 1 file is migrated when it is first opened. While that fails, as on a full or read-only
disk, its messages are read and removed where they are.
"""

import errno
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import attrs

from minionkit import _checks, _files
from minionkit._messages import printable, quoted
from minionkit.errors import UsageError
from minionkit.outbox import _version1
from minionkit.outbox._encode import encode
from minionkit.outbox._errors import OutboxError
from minionkit.outbox._folder import ID, Folder
from minionkit.outbox._set_up import log, set_up

_DAMAGE = (errno.EBADMSG, errno.EIO, errno.EINVAL)  # a wrong checksum, a bad block, not a file
_NO_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


@attrs.frozen(kw_only=True)
class Message:
    """A message that has not been acknowledged.

    Attributes:
        id: The same at each delivery, and never given to another message of any outbox.
        data: What was put, as JSON gives it back.
    """

    id: str
    data: Any = attrs.field(repr=False)


class Outbox:
    """A queue on disk. Threads and processes may share it, and it needs no closing.

    Args:
        path: The outbox's folder. It is created, with its parents, for the owner only.
        max_messages: How many messages may wait.
        max_bytes: How large their JSON may be in total.
        lazy: Leave the disk alone until the first call, so that a fault there cannot keep an agent
            from starting.

    Raises:
        OutboxError: From any call, if the folder cannot be used.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        max_messages: int = 100_000,
        max_bytes: int = 64 * 2**20,
        lazy: bool = False,
    ) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in str(path):
            raise UsageError(f"path must name a file, not {quoted(path)}")
        self._path = os.path.realpath(path)
        self._folder = Folder(self._path)
        self._unreadable: dict[str, str] = {}  # why, for each such message that is still in place
        self._last_put = ""  # tells a sender of news, without a look at the disk
        self._max_messages = _checks.count("max_messages", max_messages)
        self._max_bytes = _checks.count("max_bytes", max_bytes)
        if not _checks.flag("lazy", lazy):
            self.count()  # report a bad path at start-up, not during an outage

    def put(self, data: object) -> str:
        """Add a message, which is on disk when this returns.

        Returns:
            The message's id.

        Raises:
            UsageError: `data` is not JSON data, or is larger than `max_bytes`.
            OutboxFull: There is no room until some messages are acknowledged.
        """
        encoded = encode(data, self._max_bytes)
        try:
            set_up(self._folder)
            message_id = self._folder.add(encoded, self._max_messages, self._max_bytes)
        except OSError as error:
            raise self._error(error) from error
        self._last_put = message_id
        return message_id

    def pending(self) -> Iterator[Message]:
        """Iterate over the messages that are waiting, oldest first.

        It reads one at a time and holds no lock, so the loop may `ack` and `put`. Messages put
        after the first step are left for the next call. One that cannot be read is logged and
        skipped.
        """
        for message_id in self._ids():
            if message := self._read(message_id):
                yield message

    def ack(self, message_id: str) -> bool:
        """Remove a message that its receiver has confirmed.

        Returns:
            Whether it was waiting. A repeated or unknown id changes nothing.
        """
        if not isinstance(message_id, str):
            raise UsageError(f"ack takes a message's id, which is text, not {quoted(message_id)}")
        if not ID.fullmatch(message_id):
            return False
        try:
            if os.path.isfile(self._path):
                with self._folder.locked():
                    if _version1.is_outbox(self._path):
                        return _version1.remove(self._path, message_id)
            return self._folder.remove(message_id)
        except OSError as error:
            raise self._error(error) from error

    def count(self) -> int:
        """How many messages are waiting."""
        return len(self._ids())

    def _ids(self) -> list[str]:
        try:
            set_up(self._folder)
            ids = self._folder.ids()
        except OSError as error:
            ids = self._ids_in_version1(error)
        for message_id in list(self._unreadable):  # the cause may have passed
            self._read(message_id)
        return [message_id for message_id in ids if message_id not in self._unreadable]

    def _ids_in_version1(self, why_not_migrated: OSError) -> list[str]:
        with suppress(OSError):
            if _version1.is_outbox(self._path) and (ids := _version1.ids(self._path)) != {""}:
                return sorted(filter(ID.fullmatch, ids))
        raise self._error(why_not_migrated) from why_not_migrated

    def _read(self, message_id: str) -> Message | None:
        """A message, or None if it is gone or cannot be read."""
        try:
            if os.path.isfile(self._path):
                encoded = _version1.read(self._path, message_id)
            else:
                encoded = self._folder.read(message_id)
        except OSError as error:
            if error.errno in _NO_RESOURCES:
                raise self._error(error) from error
            self._set_aside(message_id, error)
            return None
        self._unreadable.pop(message_id, None)
        return None if encoded is None else Message(id=message_id, data=json.loads(encoded))

    def _set_aside(self, message_id: str, error: OSError) -> None:
        """Move a damaged message away, or else note it as unreadable. Either is logged once."""
        why = error.strerror or error
        if error.errno in _DAMAGE and os.path.isdir(self._path):
            kept = f"{self._path}/{message_id}.damaged"
            with suppress(OSError):  # the disk may be read-only
                with suppress(FileNotFoundError):  # another reader was first
                    _files.rename(f"{self._folder.messages}/{message_id}", kept)
                    log.error("a message is damaged (%s), and kept as %s", why, printable(kept))
                self._unreadable.pop(message_id, None)
                return
        if message_id not in self._unreadable:
            text = f"{self._folder.name} skips message {message_id} until it can be read ({why})"
            self._unreadable[message_id] = text
            log.error("%s", text)

    def _error(self, error: OSError) -> OutboxError:
        advice = "check the path, its permissions and the disk's free space"
        return OutboxError(f"cannot use {self._folder.name}: {printable(str(error))}; {advice}")
