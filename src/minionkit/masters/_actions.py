"""What a selector asks of its connector. Each action is equal only to itself."""

from typing import Any

import attrs

from minionkit.masters._endpoints import Endpoint
from minionkit.masters._events import Event


@attrs.frozen(eq=False)
class Lookup:
    """Resolve `name`, for SRV records if `srv`. The result is the resolver's answer.

    An `early` lookup comes before the TTL has ended, because every address has failed. Call the
    resolver's `expire` first.
    """

    name: str
    srv: bool
    early: bool = attrs.field(default=False, kw_only=True)


@attrs.frozen(eq=False)
class Dial:
    """Open a link to `endpoint` within `timeout` seconds. The result is the link."""

    endpoint: Endpoint
    timeout: float


@attrs.frozen(eq=False)
class Ping:
    """Make one round trip on the `link` to `endpoint` within `timeout` seconds."""

    endpoint: Endpoint
    link: Any = attrs.field(repr=False)
    timeout: float


@attrs.frozen(eq=False)
class Close:
    """Close the `link` to `endpoint`."""

    endpoint: Endpoint
    link: Any = attrs.field(repr=False)


@attrs.define(eq=False)
class Watch:
    """Read from the `link` to `endpoint` until it ends. Only connectors are asked to."""

    endpoint: Endpoint
    link: Any = attrs.field(repr=False)
    is_closed: bool = False


Call = Lookup | Dial | Ping | Close | Watch


@attrs.frozen(eq=False)
class Cancel:
    """Interrupt `action` if that is possible. It must still be reported when it ends."""

    action: Call


Step = Call | Cancel | Event


def name_of(call: Call) -> str:
    return type(call).__name__.lower()
