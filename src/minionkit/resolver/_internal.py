"""The private names that other minionkit packages may import from `resolver`."""

from minionkit.resolver._lookup import Network
from minionkit.resolver._resolver import shared_resolver
from minionkit.resolver._upstream import Origin, Question, Records, Reply, Upstream

__all__ = ["Network", "Origin", "Question", "Records", "Reply", "Upstream", "shared_resolver"]
