"""Which master to be connected to, and when: a decision core with blocking and asyncio drivers."""

from minionkit.masters._async_connector import AsyncConnector
from minionkit.masters._backoff import RetryAfter
from minionkit.masters._connector import Connector
from minionkit.masters._policies import AllActive, Distributed, Failover, Policy, Shuffled
from minionkit.masters._records import (
    AttemptFailed,
    Cancel,
    Close,
    Connected,
    ConnectTimeout,
    Dial,
    Disconnected,
    Endpoint,
    Event,
    Lookup,
    Master,
    Ping,
    PingMissed,
    Reason,
    State,
    Status,
    Target,
)
from minionkit.masters._salt_options import SaltSetup, from_salt
from minionkit.masters._selector import MasterSelector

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
