"""A real lookup: DNS, and then the system resolver.

The system resolver knows names that are not in DNS: mDNS, NetBIOS, a VPN's own domains. All of
this runs in a lookup's own thread and waits on real sockets, so it keeps real time.
"""

import os
import socket
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from pathlib import Path

import attrs

from minionkit._addresses import literal, record_type
from minionkit._messages import printable
from minionkit._threads import call_in_thread, lock_for_forks
from minionkit.resolver._records import Origin, Question, Records, Reply, Server
from minionkit.resolver._resolv_conf import read_config

SystemLookup = Callable[[str], Iterable[str]]

JOIN_FOR = 60.0  # how long a slow call of the system resolver serves later lookups too

# A child that was forked in the middle of an import could never use that module.
_importing = lock_for_forks(order=0)


def getaddrinfo(name: str) -> list[str]:
    """The system resolver's addresses for `name`: none if it has none, OSError if it fails."""
    try:
        found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except socket.gaierror as error:
        if error.errno in (socket.EAI_NONAME, getattr(socket, "EAI_NODATA", socket.EAI_NONAME)):
            return []
        raise
    return [f"{at[0]}%{at[-1]!s}" if any(at[3:]) else str(at[0]) for *_, at in found]


@attrs.define(kw_only=True)
class Network:
    """Where a real resolver gets its records. A setting of None is taken from the host."""

    servers: tuple[Server, ...] | None
    search: tuple[str, ...] | None
    resolv_conf: Path | None
    system: SystemLookup | None
    assumed_ttl: float
    timeout: float
    _silent: set[Server] = attrs.Factory(set)
    _slow_calls: dict[object, tuple[float, Future[list[str]]]] = attrs.Factory(dict)

    def look_up(self, question: Question, last: Origin | None) -> Reply:
        with _importing:
            from minionkit.resolver import _search  # dnspython takes 100 ms to import

            config = read_config(self.resolv_conf)  # which imports a codec
        search = config.search if self.search is None else self.search
        config = attrs.evolve(config, servers=self.servers or config.servers, search=search)
        from_system = last is not None and last.source == "system"
        reply = _search.look_up(question, config, last, self._silent, self.timeout)
        if reply.failure and not config.servers:
            reply = attrs.evolve(reply, failure=f"no name server is configured, so {reply.failure}")
        if reply.found or self.servers or "SRV" in question.types or not self.system:
            return reply
        is_outage = bool(reply.failure and config.servers and not from_system)
        if is_outage and last:
            return reply  # the system resolver would only wait for the same servers again
        try:
            addresses = self._ask_system(self.system, question.name)
        except OSError as error:
            fault = "did not answer" if isinstance(error, TimeoutError) else f"failed ({error})"
            failure = f"{reply.failure or 'not in DNS'}; the system resolver {fault}"
            return Reply(failure=printable(failure)) if reply.failure or from_system else reply
        # If DNS has only just come back, this answer is really from there, with a TTL of its own.
        found = _system_reply(question, addresses, 0 if is_outage else self.assumed_ttl)
        # Some systems say "no such name" when they are merely cut off from DNS.
        return found if found.found or from_system else reply

    def _ask_system(self, system: SystemLookup, name: str) -> list[str]:
        """A call cannot be interrupted, so one that is too slow is left for the next lookup."""
        key = name, os.getpid()  # a forked child has none of its parent's threads
        expires, call = self._slow_calls.pop(key, (0, None))
        if call is None or expires < time.monotonic():
            expires = time.monotonic() + JOIN_FOR
            call = call_in_thread(time, lambda: list(system(name)), name="minionkit-system")
        if not wait([call], self.timeout).done:
            self._slow_calls[key] = expires, call
            raise TimeoutError
        return [address for text in call.result() if (address := literal(text))]


def _system_reply(question: Question, addresses: list[str], ttl: float) -> Reply:
    records = {}
    for kind in question.types:
        values = tuple(address for address in addresses if record_type(address) == kind)
        records[kind] = Records(values, ttl if values else 0)
    return Reply(records, Origin("system", question.name))
