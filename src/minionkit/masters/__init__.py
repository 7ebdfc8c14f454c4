"""Which master to be connected to, and when: a decision core with blocking and asyncio drivers."""

from minionkit.masters._actions import Cancel, Close, Dial, Lookup, Ping
from minionkit.masters._async_connector import AsyncConnector
from minionkit.masters._backoff import RetryAfter
from minionkit.masters._connector import Connector
from minionkit.masters._endpoints import Endpoint, Master
from minionkit.masters._events import (
    AttemptFailed,
    Connected,
    Disconnected,
    Event,
    PingMissed,
    Reason,
)
from minionkit.masters._policies import AllActive, Distributed, Failover, Policy, Shuffled
from minionkit.masters._salt_options import SaltSetup, from_salt
from minionkit.masters._selector import MasterSelector
from minionkit.masters._status import ConnectTimeout, State, Status, Target

__all__ = [
    "AllActive",
    "AsyncConnector",
    "AttemptFailed",
    "Cancel",
    "Close",
    "ConnectTimeout",
    "Connected",
    "Connector",
    "Dial",
    "Disconnected",
    "Distributed",
    "Endpoint",
    "Event",
    "Failover",
    "Lookup",
    "Master",
    "MasterSelector",
    "Ping",
    "PingMissed",
    "Policy",
    "Reason",
    "RetryAfter",
    "SaltSetup",
    "Shuffled",
    "State",
    "Status",
    "Target",
    "from_salt",
]
