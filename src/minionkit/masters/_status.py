"""A selector's status: which master is in use, why, and what happens next."""

import enum

import attrs

from minionkit.errors import MinionkitError
from minionkit.masters._endpoints import Endpoint
from minionkit.masters._events import AttemptFailed, Reason, describe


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
