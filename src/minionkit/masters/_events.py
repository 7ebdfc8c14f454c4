"""What a selector tells the application. The text of each event is one line for a log."""

import enum
from typing import Any

import attrs

from minionkit._messages import printable
from minionkit._threads import attempt
from minionkit.masters._endpoints import Endpoint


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


def describe(error: BaseException) -> str:
    """An error in one short line. Its text may come from the network, so it is made safe."""
    text, failure = attempt(str, error)
    if failure is not None:
        text = f"(its __str__ raised {type(failure).__name__})"
    text = printable(text[:300])
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
