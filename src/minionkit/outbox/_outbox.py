"""A durable queue with at-least-once delivery."""

import json
import logging
import os
import sqlite3
import zlib
from collections.abc import Iterator
from typing import Any

import attrs

from minionkit import _checks
from minionkit._messages import printable, quoted
from minionkit.errors import UsageError
from minionkit.outbox._database import transaction
from minionkit.outbox._encode import encode
from minionkit.outbox._errors import OutboxFull

_log = logging.getLogger("minionkit.outbox")

_BATCH_MESSAGES = 64
_BATCH_BYTES = 2**20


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
    """A queue in a file. Threads and processes may share it, and it needs no closing.

    Args:
        path: The file. It is created, with its folder, for the owner only.
        max_messages: How many messages may wait.
        max_bytes: How large their JSON may be in total.

    Raises:
        OutboxError: From any call, if the file is damaged or cannot be used.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        max_messages: int = 100_000,
        max_bytes: int = 64 * 2**20,
    ) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in str(path):
            raise UsageError(f"path must name a file, not {quoted(path)}")
        self._path = os.path.realpath(path)
        self._max_messages = _checks.count("max_messages", max_messages)
        self._max_bytes = _checks.count("max_bytes", max_bytes)
        self.count()  # report a bad file at start-up, not during an outage

    def put(self, data: object) -> str:
        """Add a message, which is on disk when this returns.

        Returns:
            The message's id.

        Raises:
            UsageError: `data` is not JSON data, or is larger than `max_bytes`.
            OutboxFull: There is no room until some messages are acknowledged.
        """
        encoded = encode(data, self._max_bytes)
        with transaction(self._path) as database:
            messages, size, last = _totals(database)
            if messages >= self._max_messages or size + len(encoded) > self._max_bytes:
                raise OutboxFull(
                    f"the outbox {printable(self._path)} is full, with {messages:,} messages in "
                    f"{size:,} bytes; deliver and ack some, or raise max_messages or max_bytes"
                )
            # The random part keeps ids unique when a file is made again or restored from a backup.
            message_id = f"{last + 1:012d}-{os.urandom(10).hex()}"
            row = (last + 1, message_id, zlib.crc32(encoded), encoded)
            database.execute("INSERT INTO messages VALUES (?, ?, ?, ?)", row)
        return message_id

    def pending(self) -> Iterator[Message]:
        """Iterate over the messages that are waiting, oldest first.

        It reads a few at a time and holds no lock, so the loop may `ack` and `put`. Messages put
        after the first step are left for the next call.
        """
        with transaction(self._path) as database:
            last = _totals(database)[2]
            rows = _read_batch(database, 0, last)
        while rows:
            for _, message_id, crc, encoded in rows:
                if encoded and zlib.crc32(encoded) == crc:
                    yield Message(id=message_id, data=json.loads(encoded))
                else:
                    text = "%s: message %s is damaged and cannot be delivered; ack it to remove it"
                    _log.error(text, printable(self._path), quoted(message_id))
            with transaction(self._path) as database:
                rows = _read_batch(database, rows[-1][0], last)

    def ack(self, message_id: str) -> bool:
        """Remove a message that its receiver has confirmed.

        Returns:
            Whether it was waiting. A repeated or unknown id changes nothing.
        """
        if not isinstance(message_id, str):
            raise UsageError(f"ack takes a message's id, which is text, not {quoted(message_id)}")
        if not message_id.isascii():  # none of ours, and SQLite refuses surrogates
            return False
        with transaction(self._path) as database:
            return database.execute("DELETE FROM messages WHERE id = ?", [message_id]).rowcount > 0

    def count(self) -> int:
        """How many messages are waiting."""
        with transaction(self._path) as database:
            return _totals(database)[0]


def _totals(database: sqlite3.Connection) -> tuple[int, int, int]:
    """The number of messages, their bytes, and the last position that was given out."""
    match database.execute("SELECT messages, bytes, position FROM totals").fetchall():
        case [(int(messages), int(size), int(position))]:
            return messages, size, position
    raise sqlite3.DatabaseError("its totals are unreadable")


def _read_batch(database: sqlite3.Connection, after: int, last: int) -> list[tuple[Any, ...]]:
    query = """
        SELECT position, id, crc, CAST(data AS BLOB) FROM messages
        WHERE position > ? AND position <= ? ORDER BY position LIMIT ?
    """
    rows, size = [], 0
    cursor = database.execute(query, (after, last, _BATCH_MESSAGES))
    while size < _BATCH_BYTES and (row := cursor.fetchone()):
        if row[0] <= after:  # or `pending` would go round for ever
            raise sqlite3.DatabaseError("its messages are out of order")
        rows.append(row)
        size += len(row[3] or b"")
    cursor.close()
    return rows
