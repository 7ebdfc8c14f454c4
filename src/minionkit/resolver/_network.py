"""A real lookup: DNS under each search domain, and then the system resolver.

All of this runs in a lookup's own thread and waits on real sockets, so it keeps real time.
"""

import os
import socket
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from pathlib import Path

import attrs

from minionkit._checks import printable
from minionkit._threads import call_in_thread
from minionkit.resolver._address import literal, record_type
from minionkit.resolver._config import Config, Server, read_config
from minionkit.resolver._reply import Origin, Question, Records, Reply

SystemLookup = Callable[[str], Iterable[str]]

GLANCE = 0.3  # the time that DNS gets for a name that it did not know last time
RECHECK = 1.0  # how often DNS is asked again while the system resolver is busy


def getaddrinfo(name: str) -> list[str]:
    """The system resolver's addresses for `name`: none if it has none, OSError if it fails."""
    try:
        found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except socket.gaierror as error:
        if error.errno in (socket.EAI_NONAME, getattr(socket, "EAI_NODATA", socket.EAI_NONAME)):
            return []
        raise
    return [f"{where[0]}%{where[-1]}" if any(where[3:]) else str(where[0]) for *_, where in found]


@attrs.define(kw_only=True)
class Network:
    servers: tuple[Server, ...] | None
    search: tuple[str, ...] | None
    resolv_conf: Path | None
    system_lookup: SystemLookup | None
    assumed_ttl: float
    timeout: float
    may_block: bool = True
    _system_calls: dict[tuple[int, str], Future[list[str]]] = attrs.field(init=False, factory=dict)

    def look_up(self, question: Question, last: Origin | None) -> Reply:
        config = self._config()
        source = last.source if last else None
        timeout = min(GLANCE, self.timeout) if source == "system" else self.timeout
        reply = _ask_dns(question, config, last, timeout)
        if reply.found or self.servers or "SRV" in question.types or not self.system_lookup:
            return reply
        if reply.failure and source == "dns" and config.servers:
            return reply  # the system resolver would only wait for the same servers again
        return self._fall_back(question, config, last, reply, self.system_lookup)

    def _config(self) -> Config:
        config = read_config(self.resolv_conf)
        search = config.search if self.search is None else self.search
        return Config(self.servers or config.servers, search, config.ndots)

    def _fall_back(
        self,
        question: Question,
        config: Config,
        last: Origin | None,
        reply: Reply,
        system_lookup: SystemLookup,
    ) -> Reply:
        """Ask the system resolver. It may take long, so keep asking DNS meanwhile."""
        call = self._system_call(question.name, system_lookup)
        deadline = time.monotonic() + self.timeout
        while not wait([call], min(RECHECK, deadline - time.monotonic())).done:
            if time.monotonic() >= deadline:
                return _without_system(reply, last, "did not answer")
            if (again := _ask_dns(question, config, last, GLANCE)).found:
                return again
        try:
            addresses = [address for text in call.result() if (address := literal(text))]
        except OSError as error:
            return _without_system(reply, last, f"failed ({printable(str(error))})")
        found = self._system_reply(question, addresses)
        # Some systems say "no such name" when they are merely cut off from DNS.
        return found if found.found or (last and last.source == "system") else reply

    def _system_call(self, name: str, system_lookup: SystemLookup) -> Future[list[str]]:
        """A call cannot be interrupted, so one that is still running is joined, not repeated."""
        key = (os.getpid(), name)  # a forked child has none of its parent's threads
        call = self._system_calls.get(key)
        if call is None:
            call = call_in_thread(time, lambda: list(system_lookup(name)), name="minionkit-system")
            self._system_calls[key] = call
            call.add_done_callback(lambda _: self._system_calls.pop(key))
        return call

    def _system_reply(self, question: Question, addresses: list[str]) -> Reply:
        records = {}
        for kind in question.types:
            values = tuple(address for address in addresses if record_type(address) == kind)
            records[kind] = Records(values, self.assumed_ttl if values else 0)
        return Reply(records, Origin("system", question.name))


def _without_system(reply: Reply, last: Origin | None, fault: str) -> Reply:
    """DNS has the last word, unless it failed too or the name was never in DNS."""
    if reply.failure or (last and last.source == "system"):
        return Reply(failure=f"{reply.failure or 'not in DNS'}; the system resolver {fault}")
    return reply


def _ask_dns(question: Question, config: Config, last: Origin | None, timeout: float) -> Reply:
    """Try each full name that the question's may stand for, until one has records."""
    if not config.servers:
        return Reply(failure="this host has no name server configured")
    from minionkit.resolver._exchange import Exchange  # dnspython takes 100 ms to import

    deadline = time.monotonic() + timeout
    servers = list(config.servers)
    replies: list[Reply] = []
    for name in config.candidates(question.name):
        if replies and time.monotonic() >= deadline:
            replies.append(Reply(failure="the search domains took too long to try"))
            break
        exchange = Exchange(name, question.types, servers)
        reply = exchange.run(deadline)
        # While the name that answered last time is failing, a namesake must not take its place.
        if reply.found or (reply.failure and reply.origin == last):
            return reply
        replies.append(reply)
        servers = exchange.responsive_first()
    return _most_telling(replies, last)


def _most_telling(replies: list[Reply], last: Origin | None) -> Reply:
    """Of replies without records: that for the name in use, or a failure, or the shortest-lived."""
    for reply in replies:
        if last and reply.origin == last:
            return reply
    for reply in replies:
        if reply.failure:
            return Reply(failure=reply.failure)
    return min(replies, key=lambda reply: min(none.ttl for none in reply.records.values()))
