"""The data that a selector gives out: addresses, actions, events and status."""

import enum
from typing import Any

import attrs

from minionkit._addresses import join_host_port
from minionkit._messages import printable
from minionkit.errors import MinionkitError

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


def describe(error: BaseException) -> str:
    """An error in one short line. Its text may come from the network, so it is made safe."""
    try:
        text = printable(str(error)[:300])
    except Exception as failure:
        text = f"(its __str__ raised {type(failure).__name__})"
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


# Actions: what a selector asks of its connector. Each is equal only to itself.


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


@attrs.frozen(eq=False)
class Watch:
    """Read from the `link` to `endpoint` until it ends. Only connectors are asked to."""

    endpoint: Endpoint
    link: Any = attrs.field(repr=False)


Call = Lookup | Dial | Ping | Close | Watch


@attrs.frozen(eq=False)
class Cancel:
    """Interrupt `action` if that is possible. It must still be reported when it ends."""

    action: Call


# Events: what a selector tells the application. The text of each is one line for a log.


class Reason(str, enum.Enum):
    """Why a link came into use, or went out of it."""

    START = "start"
    """The first link."""
    RECOVERY = "recovery"
    """It replaces one that was lost."""
    FAILBACK = "failback"
    """A preferred master has proved steady."""
    DNS = "dns"
    """The old address has left the DNS answer."""
    BROKEN = "broken"
    """A ping or the application found the link broken."""
    SILENT = "silent"
    """Too many pings in a row went unanswered."""
    STOPPED = "stopped"
    """The connector was stopped."""
    NEW_LIST = "new list"
    """`set_masters()` has removed the old master."""
    RETRY_AFTER = "retry after"
    """The master has sent the agent away."""

    def __str__(self) -> str:
        return self.value


@attrs.frozen
class Connected:
    """The master at `endpoint` has answered a ping, and `link` is in use, for a `reason`."""

    endpoint: Endpoint
    link: Any = attrs.field(repr=False, eq=False)
    reason: Reason

    def __str__(self) -> str:
        return f"connected to {self.endpoint} ({self.reason})"


@attrs.frozen
class Disconnected:
    """The `link` to `endpoint` is out of use, for a `reason`, and is about to be closed.

    `error` is what broke it, if anything did. In a move, this follows the new `Connected`.
    """

    endpoint: Endpoint
    link: Any = attrs.field(repr=False, eq=False)
    reason: Reason
    error: BaseException | None = None

    def __str__(self) -> str:
        cause = f": {describe(self.error)}" if self.error else ""
        return f"disconnected from {self.endpoint} ({self.reason}){cause}"


@attrs.frozen
class PingMissed:
    """The link in use to `endpoint` has left `misses` pings in a row unanswered."""

    endpoint: Endpoint
    misses: int

    def __str__(self) -> str:
        return f"no answer from {self.endpoint} ({self.misses} in a row)"


@attrs.frozen
class AttemptFailed:
    """Connecting to `endpoint` failed with `error`.

    If `endpoint` is None, looking up `name` failed. That is reported once until the error changes.
    """

    name: str
    endpoint: Endpoint | None
    error: BaseException

    def __str__(self) -> str:
        what = f"reach {self.endpoint}" if self.endpoint else f"look up {self.name}"
        return f"could not {what}: {describe(self.error)}"


Event = Connected | Disconnected | PingMissed | AttemptFailed
"""What `on_event` gets: a `Connected`, `Disconnected`, `PingMissed` or `AttemptFailed`."""

Step = Call | Cancel | Event


# Status: which master is in use, why, and what happens next.


class State(str, enum.Enum):
    """What is being done about one address, or about a name that does not resolve."""

    CONNECTED = "connected"
    """In use; next comes a ping."""
    PROBING = "probing"
    """Answering, and being watched before a failback."""
    DIALING = "dialing"
    """Dialled, with no answer yet; next comes the deadline."""
    WAITING = "waiting"
    """Wanted; next comes a dial."""
    STANDBY = "standby"
    """Not needed at present."""
    UNRESOLVED = "unresolved"
    """A name with no current answer; next comes a lookup."""

    def __str__(self) -> str:
        return self.value


_NEXT = {
    State.CONNECTED: "next ping",
    State.PROBING: "next ping",
    State.DIALING: "giving up",
    State.WAITING: "next dial",
    State.UNRESOLVED: "next lookup",
}


@attrs.frozen(kw_only=True)
class Target:
    """One line of a status: an `endpoint`, or a `name` that has none.

    `next_in` is the seconds until the step that follows from `state`, or None if none is timed.
    `failures` counts those in a row, and `error` is the last. A link in use has a `reason`.
    A link that has answered has an `age`, counted from its first answer, and an `rtt`, the
    round-trip time of its latest answered ping. Both are in seconds.
    """

    name: str
    endpoint: Endpoint | None
    state: State
    next_in: float | None = None
    reason: Reason | None = None
    failures: int = 0
    error: BaseException | None = None
    rtt: float | None = None
    age: float | None = None

    def __str__(self) -> str:
        line = f"{self.endpoint or self.name}: {self.state}"
        if self.reason:
            line += f" ({self.reason})"
        if self.next_in is not None:
            line += f", {_NEXT[self.state]} in {self.next_in:.1f} s"
        if self.error:
            line += f"; {self.failures} failed, the last with {describe(self.error)}"
        return line


@attrs.frozen
class Status:
    """What a selector is doing. `str()` gives a line for each target.

    Attributes:
        targets: Every address, and every name that does not resolve.
        attempts: The last 50 attempts that failed since a connection was made.
    """

    targets: tuple[Target, ...]
    attempts: tuple[AttemptFailed, ...]

    @property
    def connected(self) -> tuple[Endpoint, ...]:
        """The endpoints in use."""
        return tuple(t.endpoint for t in self.targets if t.endpoint and t.state is State.CONNECTED)

    @property
    def problem(self) -> str | None:
        """Why no link is in use, in one line for a health check. None while one is.

        It has the latest error of each address and name, and each different error once.
        """
        if self.connected:
            return None
        causes: dict[str, str] = {}
        for target in self.targets:
            if target.error is not None:
                causes.setdefault(describe(target.error), str(target.endpoint or target.name))
        lines = [f"{where}: {cause}" for cause, where in causes.items()]
        return "; ".join(["no master is connected", *lines])

    def __str__(self) -> str:
        return "\n".join(map(str, self.targets))


class ConnectTimeout(MinionkitError, TimeoutError):
    """No master answered in the time allowed. `status` holds the details; trying goes on."""

    def __init__(self, timeout: float, status: Status) -> None:
        super().__init__()
        self.args, self.status = (timeout, status), status

    def __str__(self) -> str:
        lines = [f"no master answered within {self.args[0]:g} s:", *map(str, self.status.targets)]
        if self.status.attempts:
            lines += ["attempts, oldest first:", *(f"  {a}" for a in self.status.attempts)]
        return "\n  ".join(lines)
