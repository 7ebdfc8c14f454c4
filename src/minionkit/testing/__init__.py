"""Fakes for testing agents in milliseconds, and a real DNS server on loopback."""

from minionkit.testing._clock import FakeClock
from minionkit.testing._dns_server import DnsServer
from minionkit.testing._masters import ScriptedLink, ScriptedMasters
from minionkit.testing._resolver import ScriptedResolver
from minionkit.testing._simulate import Simulation, simulate
from minionkit.testing._store import FaultyStore

__all__ = [
    "DnsServer",
    "FakeClock",
    "FaultyStore",
    "ScriptedLink",
    "ScriptedMasters",
    "ScriptedResolver",
    "Simulation",
    "simulate",
]
