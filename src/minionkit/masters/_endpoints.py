"""Masters, and the addresses at which they are dialled."""

import attrs

from minionkit._addresses import join_host_port

Socket = tuple[str, int]


@attrs.frozen
class Master:
    """A master as it was listed, or as an SRV record names it.

    `host` and `port` identify it. `priority` and `weight` are those of its SRV record.
    """

    host: str
    port: int
    priority: int = attrs.field(default=0, eq=False, kw_only=True)
    weight: int = attrs.field(default=0, eq=False, kw_only=True)

    def __str__(self) -> str:
        return join_host_port(self.host, self.port)


@attrs.frozen
class Endpoint:
    """Where to dial: one IP `address` of a `master`."""

    master: Master
    address: str

    @property
    def port(self) -> int:
        """The master's port."""
        return self.master.port

    def __str__(self) -> str:
        if self.address == self.master.host:
            return str(self.master)
        return f"{self.master} at {self.address}"


def socket_of(endpoint: Endpoint) -> Socket:
    """The (address, port) that identifies a master, whichever names resolve to it."""
    return endpoint.address, endpoint.master.port
