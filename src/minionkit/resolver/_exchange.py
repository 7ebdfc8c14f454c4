"""Asks the name servers about one full name, with a task for each server and record type.

dnspython's own resolver asks for one type of one server at a time, and times out by the wall
clock, so one silent server would delay every answer.
"""

import asyncio
import contextlib
import itertools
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


@attrs.frozen
class Servers:
    """The name servers, best first, and how to ask them.

    With split DNS they give different answers, so the first that works decides, as on the host.
    It has `patience` seconds. After that it is `silent`: still asked, but not waited for until it
    answers again. All of a resolver's lookups share that set.
    """

    listed: Sequence[Server]
    silent: set[Server]
    patience: float
    tcp: bool


class Exchange:
    """The queries for one full name. They run from now until they are answered or the loop ends."""

    def __init__(self, name: str, types: Sequence[str], servers: Servers) -> None:
        self._name, self._types, self._servers = name, types, servers
        self._outcomes: dict[tuple[Server, str], Records | str] = {}  # text describes a fault
        self._changed = asyncio.Event()
        self._out_of_patience = False
        self._loop = asyncio.get_running_loop()
        self._loop.call_later(servers.patience, self._lose_patience)
        self._queries: list[asyncio.Task[None]] = []
        # Kept, because the loop holds only weak references to tasks.
        self._turns = [asyncio.create_task(self._ask_in_turn(kind)) for kind in types]

    @property
    def is_running(self) -> bool:
        return not all(query.done() for query in self._queries)

    async def wait(self, until: float) -> Reply:
        """The reply, once it is whole or good enough, or else at `until` on the loop's clock."""
        while not all(map(self._is_settled, self._types)) and self._loop.time() < until:
            before = self.reply()
            await self._next_change(until)
            reply = self.reply()
            if reply.found or not reply.failure:
                until = min(until, self._loop.time() + OTHER_FAMILY)
            elif "A" in reply.records.keys() - before.records.keys():
                until = min(until, self._loop.time() + NEGATIVE_WAIT)
        return self.reply()

    async def finish(self, until: float) -> Reply:
        """The reply once no server can still improve on it, or else at `until`."""
        while self.is_running and self._loop.time() < until:
            if self._out_of_patience and not self.reply().failure:
                break
            await self._next_change(until)
        return self.reply()

    def reply(self) -> Reply:
        """What is known so far."""
        records = {kind: best for kind in self._types if (best := self._best(kind))}
        # Some servers say "no such name" for a mere lack of AAAA, so it is trusted only for A.
        if "A" in records and records["A"].no_such_name and not Reply(records).found:
            records = dict.fromkeys(self._types, records["A"]) | records
        failure = None
        if missing := [kind for kind in self._types if kind not in records]:
            faults = (self._describe(server, missing[0]) for server in self._servers.listed)
            failure = f"asked for {' and '.join(missing)} of {self._name}, {'; '.join(faults)}"
        return Reply(records, Origin("dns", self._name), failure)

    async def _next_change(self, until: float) -> None:
        timer = self._loop.call_at(until, self._changed.set)
        await self._changed.wait()
        self._changed.clear()
        timer.cancel()
        for query in filter(asyncio.Task.done, self._queries):
            query.result()  # raises what was not foreseen

    def _describe(self, server: Server, kind: str) -> str:
        outcome = self._outcomes.get((server, kind), "did not answer")
        return f"{join_host_port(*server)} {outcome if isinstance(outcome, str) else 'answered'}"

    def _best(self, kind: str) -> Records | None:
        """The answer of the first server that has one, unless an earlier server may yet answer."""
        is_provisional = False
        for server in self._servers.listed:
            outcome = self._outcomes.get((server, kind))
            if isinstance(outcome, Records):
                ttl = min(outcome.ttl, PROVISIONAL_TTL) if is_provisional else outcome.ttl
                return attrs.evolve(outcome, ttl=ttl)
            if any(records.values for records in self._answers_of(server)):
                break  # a later server's addresses may be another machine's
            if outcome is None and not self._out_of_patience:
                if server not in self._servers.silent:
                    break
                is_provisional = True
        return None

    def _is_settled(self, kind: str) -> bool:
        all_heard = all((server, kind) in self._outcomes for server in self._servers.listed)
        return all_heard or self._best(kind) is not None

    def _answers_of(self, server: Server) -> list[Records]:
        outcomes = [self._outcomes.get((server, kind)) for kind in self._types]
        return [outcome for outcome in outcomes if isinstance(outcome, Records)]

    def _lose_patience(self) -> None:
        self._out_of_patience = True
        self._note_silent_servers()
        self._changed.set()

    def _note_silent_servers(self) -> None:
        """Blame a server for silence only if a later one answered: the domain may be at fault."""
        heard, unheard = {server for server, _ in self._outcomes}, []
        for server in self._servers.listed:
            if server not in heard:
                unheard.append(server)
            elif self._answers_of(server):
                self._servers.silent.update(unheard)

    async def _ask_in_turn(self, kind: str) -> None:
        for server in self._servers.listed:
            self._queries.append(query := asyncio.create_task(self._ask(server, kind)))
            head_start = AFTER_SILENT_SERVER if server in self._servers.silent else NEXT_SERVER
            await asyncio.wait([query], timeout=head_start)
            outcomes = [self._outcomes.get((each, kind)) for each in self._servers.listed]
            if any(isinstance(outcome, Records) for outcome in outcomes):
                return

    async def _ask(self, server: Server, kind: str) -> None:
        try:
            outcome = await _query(self._name, kind, server, tcp=self._servers.tcp)
            self._outcomes[server, kind] = outcome
            self._servers.silent.discard(server)
            if self._out_of_patience:
                self._note_silent_servers()
        finally:
            self._changed.set()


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

    backend: Any = dns.asyncbackend.get_backend("asyncio")
    family = dns.inet.af_for_address(server[0])
    # Connected, so that only this server is heard, and a closed port is an error at once.
    async with await backend.make_socket(family, socket.SOCK_DGRAM, destination=server) as sock:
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
