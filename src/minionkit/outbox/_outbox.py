"""A durable queue with at-least-once delivery."""

import json
import os
from collections.abc import Iterator
from typing import Any

import attrs

from minionkit import _checks
from minionkit._messages import quoted
from minionkit.errors import UsageError
from minionkit.outbox._encode import encode
from minionkit.outbox._errors import OutboxFull
from minionkit.outbox._folder import Folder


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
        self._folder = Folder(os.path.realpath(path))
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
        with self._folder.changing() as totals:
            size = totals.size + len(encoded)
            if totals.messages < self._max_messages and size <= self._max_bytes:
                return self._folder.add(totals, encoded)
        raise OutboxFull(
            f"{self._folder.name} is full, with {totals.messages:,} messages in {totals.size:,} "
            "bytes; deliver and ack some, or raise max_messages or max_bytes"
        )

    def pending(self) -> Iterator[Message]:
        """Iterate over the messages that are waiting, oldest first.

        It reads one at a time and holds no lock, so the loop may `ack` and `put`. Messages put
        after the first step are left for the next call. One that cannot be read is logged and
        skipped.
        """
        for message_id in self._folder.ids():
            if message := self._read(message_id):
                yield message

    def ack(self, message_id: str) -> bool:
        """Remove a message that its receiver has confirmed.

        Returns:
            Whether it was waiting. A repeated or unknown id changes nothing.
        """
        if not isinstance(message_id, str):
            raise UsageError(f"ack takes a message's id, which is text, not {quoted(message_id)}")
        return self._folder.remove(message_id)

    def count(self) -> int:
        """How many messages are waiting."""
        return self._folder.count()

    def _read(self, message_id: str) -> Message | None:
        encoded = self._folder.read(message_id)
        return None if encoded is None else Message(id=message_id, data=json.loads(encoded))
