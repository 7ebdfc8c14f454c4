"""The private names that other minionkit packages may import from `resolver`."""

from minionkit.resolver._network import Network
from minionkit.resolver._records import Origin, Question, Records, Reply, Upstream
from minionkit.resolver._resolver import shared_resolver

__all__ = ["Network", "Origin", "Question", "Records", "Reply", "Upstream", "shared_resolver"]
