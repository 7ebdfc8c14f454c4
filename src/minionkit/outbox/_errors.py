"""The outbox's errors."""

from minionkit.errors import MinionkitError


class OutboxError(MinionkitError):
    """The outbox could not be read or written. The messages in it are left as they were."""


class OutboxFull(OutboxError):
    """A message was refused, because the outbox is at `max_messages` or `max_bytes`."""
