"""What a resolver gives its callers."""

from typing import Literal

import attrs

from minionkit.errors import MinionkitError

Source = Literal["literal", "hosts", "dns", "system"]


@attrs.frozen
class Answer:
    """The addresses of a name.

    Attributes:
        addresses: At least one, in the order to try them.
        ttl: The seconds, always above 0, until asking again could give something else.
        stale: Whether an address has outlived its TTL because DNS is failing.
        source: "literal", "hosts", "dns" or "system".
    """

    addresses: tuple[str, ...]
    ttl: float
    stale: bool = False
    source: Source = "dns"


@attrs.frozen
class SrvTarget:
    """One SRV record.

    Attributes:
        host: A full name, without its final dot. Add the dot to resolve it with no search domains.
        port: The port of the service.
        priority: The lowest is to be tried first.
        weight: Targets of one priority are to be chosen in proportion to this.
    """

    host: str
    port: int
    priority: int = 0
    weight: int = 0


@attrs.frozen
class SrvAnswer:
    """The targets of a service.

    Attributes:
        targets: At least one, by priority and then heaviest first.
        ttl: As in an `Answer`.
        stale: As in an `Answer`.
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
