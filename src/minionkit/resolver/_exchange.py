"""Asks the name servers about one full name, with a task for each server and record type.

dnspython's own resolver asks for one type of one server at a time, and times out by the wall
clock, so one silent server would delay every answer.
"""

import asyncio
import contextlib
import itertools
import math
import socket
from collections.abc import Sequence
from typing import Any

import attrs
import dns.asyncbackend
import dns.asyncquery
import dns.exception
import dns.flags
import dns.inet
import dns.message
import dns.rcode
import dns.rdata
import dns.rdataclass
import dns.rdatatype

from minionkit._addresses import host_name, join_host_port, literal
from minionkit.errors import UsageError
from minionkit.resolver._answers import SrvTarget
from minionkit.resolver._records import PROVISIONAL_TTL, Origin, Records, Reply, Server

NEXT_SERVER = 0.2  # how long a server has before the next is asked too
AFTER_SILENT_SERVER = 0.05  # the same for one that was silent before
RESEND = 0.5  # the wait before a query is sent again; later waits are twice as long
OTHER_FAMILY = 0.2  # how long addresses, or "no such name", wait for the other family
NEGATIVE_WAIT = 1.0  # how long "no IPv4 address" waits for an IPv6 one
# Without EDNS, Consul answers with three addresses at random, and does not say that there are more.
EDNS_PAYLOAD = 1232  # bytes: fits the smallest IPv6 packet, so it is never fragmented

_ANSWERS = (dns.rcode.NOERROR, dns.rcode.NXDOMAIN)

# dnspython would import these at their first use, where a fork could cut the import short.
_backend: Any = dns.asyncbackend.get_backend("asyncio")
for _kind in ("A", "AAAA", "CNAME", "NS", "OPT", "SOA", "SRV"):
    dns.rdata.get_rdata_class(dns.rdataclass.IN, dns.rdatatype.from_text(_kind))  # type: ignore[no-untyped-call, unused-ignore]


@attrs.frozen
class Servers:
    """The name servers, best first, and how to ask them.

    With split DNS they give different answers, so the first that works decides, as on the host.
    Each has `patience` seconds. After that it is `silent`: still asked, but not waited for until it
    answers again. All of a resolver's lookups share that set.
    """

    listed: Sequence[Server]
    silent: set[Server]
    patience: float
    tcp: bool


class Exchange:
    """The queries for one full name. They run until they are answered or the loop ends.

    A server has *answered* once it has given addresses, or said that there are none. The reply
    is that of one server, the *leader*, since two servers' addresses may be two machines'.
    """

    def __init__(self, name: str, types: Sequence[str], servers: Servers) -> None:
        self._name, self._types, self._servers = name, types, servers
        self._outcomes: dict[tuple[Server, str], Records | str] = {}  # text describes a fault
        self._changed = asyncio.Event()
        self._overdue: set[Server] = set()  # asked over `patience` seconds ago
        self._began = math.inf
        self._tasks: list[asyncio.Task[None]] = []
        self._loop = asyncio.get_running_loop()

    def start(self) -> float:
        """Start asking unless that has begun, and return when it did, on the loop's clock."""
        if not self._tasks:
            self._began = self._loop.time()
            self._tasks.append(asyncio.create_task(self._ask_in_turn()))
        return self._began

    def is_settled(self) -> bool:
        """Whether the leader has given all its records, or every server has failed."""
        leader = self._leader()
        servers = [leader] if self._has_answered(leader) else self._servers.listed
        return not any(map(self._is_pending, servers))

    def may_improve(self) -> bool:
        return self._is_provisional() or not self.is_settled()

    async def wait(self, until: float) -> Reply:
        """The reply, once it is whole or good enough, or else at `until` on the loop's clock."""
        while not self.is_settled():
            # An answer that only awaits an earlier server's turn is not thrown away.
            answered = list(filter(self._has_answered, self._servers.listed))
            limit = math.inf if answered and self._leader() not in answered else until
            if self._loop.time() >= limit:
                break
            before = self.reply()
            await self._next_change(limit)
            reply = self.reply()
            if reply.found or not reply.failure:
                until = min(until, self._loop.time() + OTHER_FAMILY)
            elif "A" in reply.records.keys() - before.records.keys():
                until = min(until, self._loop.time() + NEGATIVE_WAIT)
        return self.reply()

    async def finish(self, until: float) -> Reply:
        """The reply once no server can still improve on it, or else at `until`."""
        while self.may_improve() and self._loop.time() < until:
            await self._next_change(until)
        return self.reply()

    def reply(self) -> Reply:
        """What is known so far."""
        records, failure = self._records_of(self._leader()), None
        if self._is_provisional():
            for kind, each in records.items():
                records[kind] = attrs.evolve(each, ttl=min(each.ttl, PROVISIONAL_TTL))
        if missing := [kind for kind in self._types if kind not in records]:
            faults = (self._describe(server, missing[0]) for server in self._servers.listed)
            failure = f"asked for {' and '.join(missing)} of {self._name}, {'; '.join(faults)}"
        return Reply(records, Origin("dns", self._name), failure)

    def _describe(self, server: Server, kind: str) -> str:
        outcome = self._outcomes.get((server, kind), "did not answer")
        return f"{join_host_port(*server)} {outcome if isinstance(outcome, str) else 'answered'}"

    def _leader(self) -> Server:
        """The first server that has answered or is still awaited, or else has said anything."""
        listed = self._servers.listed
        for server in listed:
            is_awaited = server not in self._overdue and server not in self._servers.silent
            if self._has_answered(server) or (is_awaited and self._is_pending(server)):
                return server
        return next(filter(self._records_of, listed), listed[0])

    def _overtaken(self) -> set[Server]:
        """The servers that are still silent, though a later one has answered."""
        listed, leader = self._servers.listed, self._leader()
        earlier = listed[: listed.index(leader)] if self._has_answered(leader) else ()
        return {server for server in earlier if self._is_pending(server)}

    def _is_provisional(self) -> bool:
        return not self._overtaken() <= self._overdue

    def _is_pending(self, server: Server) -> bool:
        return any((server, kind) not in self._outcomes for kind in self._types)

    def _has_answered(self, server: Server) -> bool:
        records = self._records_of(server)
        return Reply(records).found or len(records) == len(self._types)

    def _records_of(self, server: Server) -> dict[str, Records]:
        outcomes = {kind: self._outcomes.get((server, kind)) for kind in self._types}
        records = {kind: each for kind, each in outcomes.items() if isinstance(each, Records)}
        # Some servers say "no such name" for a mere lack of AAAA, so it is trusted only for A.
        if "A" in records and records["A"].no_such_name and not Reply(records).found:
            return dict.fromkeys(self._types, records["A"]) | records
        return records

    async def _next_change(self, until: float) -> None:
        timer = self._loop.call_at(until, self._changed.set)
        await self._changed.wait()
        self._changed.clear()
        timer.cancel()
        for task in filter(asyncio.Task.done, self._tasks):
            task.result()  # raises what was not foreseen

    def _lose_patience(self, server: Server) -> None:
        self._overdue.add(server)
        self._note_change()

    def _note_change(self) -> None:
        """Blame a server for silence only if a later one answered: the domain may be at fault."""
        silent = self._servers.silent
        silent -= {server for server in self._servers.listed if self._has_answered(server)}
        silent.update(self._overtaken() & self._overdue)
        self._changed.set()

    async def _ask_in_turn(self) -> None:
        for server in self._servers.listed:
            queries = [asyncio.create_task(self._ask(server, kind)) for kind in self._types]
            self._tasks += queries
            self._loop.call_later(self._servers.patience, self._lose_patience, server)
            head_start = AFTER_SILENT_SERVER if server in self._servers.silent else NEXT_SERVER
            await asyncio.wait(queries, timeout=head_start)
            if any(map(self._has_answered, self._servers.listed)):
                return

    async def _ask(self, server: Server, kind: str) -> None:
        try:
            outcome = await _query(self._name, kind, server, tcp=self._servers.tcp)
            self._outcomes[server, kind] = outcome
        finally:
            self._note_change()


async def _query(name: str, kind: str, server: Server, *, tcp: bool) -> Records | str:
    """One server's records, or what it did wrong. A silent server is asked until cancelled."""
    query = dns.message.make_query(f"{name}.", kind)
    try:
        for edns in (True, False):
            response: Any = None if tcp else await _over_udp(query, server, edns=edns)
            if response is None:
                tcp = True
                query.use_edns(edns, payload=EDNS_PAYLOAD)
                response = await dns.asyncquery.tcp(query, server[0], port=server[1])
            if response.rcode() in _ANSWERS:
                return _records_in(response, kind)
            # RFC 6891, 7: a server that lacks EDNS gives an error with no OPT record.
            if response.edns >= 0 and response.rcode() not in (dns.rcode.FORMERR, dns.rcode.NOTIMP):
                break
    except (OSError, EOFError) as error:
        return f"cannot be reached{' over TCP' if tcp else ''} ({error})"
    except (dns.exception.DNSException, ValueError) as error:
        return f"gave an unusable answer ({error})"
    return f"answered {dns.rcode.to_text(response.rcode())}"


async def _over_udp(query: dns.message.Message, server: Server, *, edns: bool) -> Any:
    """The response, or None if it is too long for UDP."""

    async def keep_sending() -> None:
        for sent in itertools.count():
            # Some firewalls drop EDNS, so every second query goes without.
            query.use_edns(edns and sent % 2 == 0, payload=EDNS_PAYLOAD)
            await dns.asyncquery.send_udp(sock, query, None)
            await asyncio.sleep(2 * RESEND if sent else RESEND)

    family = dns.inet.af_for_address(server[0])
    # Connected, so that only this server is heard, and a closed port is an error at once.
    async with await _backend.make_socket(family, socket.SOCK_DGRAM, destination=server) as sock:
        sending = asyncio.create_task(keep_sending())
        try:
            with contextlib.suppress(dns.message.Truncated):
                response, *_ = await dns.asyncquery.receive_udp(
                    sock,
                    query=query,
                    ignore_errors=True,
                    ignore_trailing=True,
                    raise_on_truncation=True,
                )
                return response
        finally:
            sending.cancel()
    return None


def _records_in(response: Any, kind: str) -> Records | str:
    chain = response.resolve_chaining()
    if chain.answer is None:
        authority = {rrset.rdtype.name for rrset in response.authority}
        no_such_name = response.rcode() == dns.rcode.NXDOMAIN
        if "SOA" in authority:
            return Records((), chain.minimum_ttl, no_such_name)
        lame = "NS" in authority or not response.flags & (dns.flags.AA | dns.flags.RA)
        if lame and not no_such_name and not chain.cnames:
            return "gave an empty answer or a referral: it is not a recursive server"
        # Without an SOA there is no TTL. dnspython would make up 300 s, or 136 years.
        return Records((), 0, no_such_name)
    if kind == "SRV":
        values: list[Any] = [target for record in chain.answer if (target := _target(record))]
    else:
        values = [literal(record.address) for record in chain.answer]
    return Records(tuple(values), chain.minimum_ttl)


def _target(record: Any) -> SrvTarget | None:
    """None for what cannot be dialled, such as ".", which says that there is no service."""
    try:
        host = host_name(record.target.to_text()).removesuffix(".")
    except UsageError:
        return None
    return SrvTarget(host, record.port, record.priority, record.weight) if record.port else None
