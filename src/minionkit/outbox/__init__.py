"""Messages that wait on disk until they are acknowledged."""

from minionkit.outbox._errors import OutboxError, OutboxFull
from minionkit.outbox._outbox import Message, Outbox
from minionkit.outbox._sender import AsyncSender, Sender

__all__ = ["AsyncSender", "Message", "Outbox", "OutboxError", "OutboxFull", "Sender"]
