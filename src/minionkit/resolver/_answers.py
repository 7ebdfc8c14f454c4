"""What a resolver gives its callers."""

from typing import Literal

import attrs

from minionkit.errors import MinionkitError

Source = Literal["literal", "hosts", "dns", "system"]


@attrs.frozen
class Answer:
    """The addresses of a name: at least one, in the order to try them.

    `ttl` is the seconds, always above 0, until asking again could give something else. `stale`
    says that an address has outlived its TTL because DNS is failing. `source` is "literal",
    "hosts", "dns" or "system".
    """

    addresses: tuple[str, ...]
    ttl: float
    stale: bool = False
    source: Source = "dns"


@attrs.frozen
class SrvTarget:
    """One SRV record. `host` is a full name, without its final dot.

    The lowest `priority` is to be tried first, and within a priority in proportion to `weight`.
    """

    host: str
    port: int
    priority: int = 0
    weight: int = 0


@attrs.frozen
class SrvAnswer:
    """The targets of a service: at least one, by priority and then heaviest first.

    `ttl` and `stale` mean what they do in an `Answer`.
    """

    targets: tuple[SrvTarget, ...]
    ttl: float
    stale: bool = False


class ResolveError(MinionkitError):
    """A name has no address just now.

    `retry_after` is the seconds until asking again is worthwhile. `not_found` is true if the name
    is known to have no such record, and false if nobody could say.
    """

    def __init__(self, message: str, *, retry_after: float = 1.0, not_found: bool = False) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.not_found = not_found
