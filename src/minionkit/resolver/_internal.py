"""The private names that other minionkit packages may import from `resolver`."""

from minionkit.resolver._records import Origin, Question, Records, Reply
from minionkit.resolver._resolver import shared_resolver

__all__ = ["Origin", "Question", "Records", "Reply", "shared_resolver"]
