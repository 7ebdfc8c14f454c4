"""Messages that wait on disk until they are acknowledged."""

from minionkit.outbox._errors import OutboxError, OutboxFull
from minionkit.outbox._outbox import Message, Outbox

__all__ = ["Message", "Outbox", "OutboxError", "OutboxFull"]
