"""Names to addresses, with TTLs: one cache for threads and event loops alike."""

from minionkit.resolver._answers import Answer, ResolveError, SrvAnswer, SrvTarget
from minionkit.resolver._resolver import Resolver

__all__ = ["Answer", "ResolveError", "Resolver", "SrvAnswer", "SrvTarget"]
