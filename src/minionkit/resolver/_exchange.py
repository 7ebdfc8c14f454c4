"""Queries name servers for one full name, and every record type at once.

dnspython makes and reads the messages. Its own resolver asks for one type of one server at a
time and times out by the wall clock, so one silent server would delay every answer.
"""

import contextlib
import copy
import math
import selectors
import socket
import time
from collections.abc import Sequence
from typing import Any

import dns.exception
import dns.flags
import dns.inet
import dns.message
import dns.query
import dns.rcode

from minionkit._addresses import host_name, join_host_port, literal
from minionkit._threads import call_in_thread
from minionkit.errors import UsageError
from minionkit.resolver._answers import SrvTarget
from minionkit.resolver._resolv_conf import Server
from minionkit.resolver._upstream import Origin, Records, Reply

NEXT_SERVER = 0.2  # the delay before the next server is asked
RESEND = 0.5  # between rounds of all servers, so one that comes back is soon heard
RESEND_LATE = 1.5  # added once there are addresses, since some servers never answer for AAAA
OTHER_FAMILY = 0.2  # how long addresses wait for those of the other family
# How long "no such record" waits for an answer from an earlier server, which may know names
# that the later ones do not, or for the other family.
NEGATIVE_WAIT = 1.0
# Without EDNS, Consul answers with three addresses at random, and does not say that there are more.
EDNS_PAYLOAD = 1232  # bytes: fits the smallest IPv6 packet, so it is never fragmented


class Exchange:
    """The queries for one name. `run` may be called again while `waiting`; `close` ends them."""

    def __init__(
        self,
        name: str,
        types: Sequence[str],
        servers: Sequence[Server],
        deadline: float,
        *,
        tcp: bool,
    ) -> None:
        self._name = name
        self._servers = servers
        self._deadline = deadline
        self._tcp_only = tcp
        self._queries = {kind: dns.message.make_query(f"{name}.", kind) for kind in types}
        self._selector = selectors.DefaultSelector()
        self._sockets = contextlib.ExitStack()
        self._sockets.callback(self._selector.close)
        self._udp: dict[Server, socket.socket] = {}
        self._tcp: set[tuple[Server, str]] = set()
        self._refused_edns: set[tuple[Server, str]] = set()
        self._records: dict[str, Records] = {}
        self._outcomes: dict[tuple[Server, str], str | None] = {}  # a fault, or None for an answer
        self._stop_at = math.inf
        self._send_at = -math.inf
        self._turn = 0
        self._no_such_name = False
        self.waiting = False  # whether a type is missing that a server may yet answer

    def run(self, until: float) -> Reply:
        """Ask until there is nothing to wait for, or `until` that time on the real clock."""
        self._stop_at = until
        while not self._complete() and (now := time.monotonic()) < self._stop_at:
            if now >= self._send_at:
                self._ask_next_server(now)
                continue
            for key, _ in self._selector.select(min(self._send_at, self._stop_at) - now):
                key.data()
        reply = self._reply()
        self.waiting = reply.failure is not None and not self._complete()
        if not self.waiting:
            self.close()
        return reply

    def close(self) -> None:
        self._sockets.close()

    def responsive_first(self) -> tuple[Server, ...]:
        """The servers, with those that did not answer last."""
        heard = {server for server, _ in self._outcomes}
        return tuple(sorted(self._servers, key=lambda server: server not in heard))

    def _complete(self) -> bool:
        return all(self._settled(kind) for kind in self._queries)

    def _settled(self, kind: str) -> bool:
        """Whether there are records, or the first server without a fault says there are none."""
        if self._has_values(kind):
            return True
        for server in self._servers:
            if (server, kind) not in self._outcomes:
                return False
            if self._outcomes[server, kind] is None:
                return True
        return True

    def _has_values(self, kind: str) -> bool:
        return kind in self._records and bool(self._records[kind].values)

    def _reply(self) -> Reply:
        records = dict(self._records)
        # Some servers say "no such name" for a mere lack of AAAA, so trust it only for A.
        if self._no_such_name and not any(map(self._has_values, records)):
            records = dict.fromkeys(self._queries, records["A"]) | records
        missing = [kind for kind in self._queries if kind not in records]
        failure = "; ".join(
            f"{join_host_port(*server)} {self._outcomes.get((server, kind)) or 'did not answer'}"
            for kind in missing[:1]
            for server in self._servers
        )
        asked = f"asked for {' and '.join(missing)} of {self._name}, {failure}"
        return Reply(records, Origin("dns", self._name), asked if missing else None)

    def _ask_next_server(self, now: float) -> None:
        rounds, index = divmod(self._turn, len(self._servers))
        self._turn += 1
        self._send_at = now + (NEXT_SERVER if self._turn % len(self._servers) else RESEND)
        if rounds and any(map(self._has_values, self._queries)):
            self._send_at += RESEND_LATE
        for kind in self._queries:
            if not self._settled(kind):
                # Some firewalls drop EDNS, so every second round goes without.
                self._send(self._servers[index], kind, edns=rounds % 2 == 0)

    def _send(self, server: Server, kind: str, *, edns: bool) -> None:
        query = self._queries[kind]
        query.use_edns(edns and (server, kind) not in self._refused_edns, payload=EDNS_PAYLOAD)
        try:
            if self._tcp_only:
                self._ask_over_tcp(server, kind)
            else:
                self._udp_socket(server).send(query.to_wire())
        except OSError as error:
            self._unreachable(server, error)

    def _udp_socket(self, server: Server) -> socket.socket:
        if server not in self._udp:
            family = dns.inet.af_for_address(server[0])
            sock = self._sockets.enter_context(socket.socket(family, socket.SOCK_DGRAM))
            sock.setblocking(False)
            # Connected, so that only this server is heard, and a closed port is an error at once.
            sock.connect(dns.inet.low_level_address_tuple(server))  # this keeps a scope id
            self._selector.register(sock, selectors.EVENT_READ, lambda: self._read_udp(server))
            self._udp[server] = sock
        return self._udp[server]

    def _read_udp(self, server: Server) -> None:
        try:
            wire = self._udp[server].recv(65535)
            response = dns.message.from_wire(wire, raise_on_truncation=True, ignore_trailing=True)
        except dns.message.Truncated as truncated:
            response = truncated.message()  # type: ignore[no-untyped-call]
        except (BlockingIOError, dns.exception.DNSException, ValueError):
            return  # noise: the real reply may still come
        except OSError as error:
            self._unreachable(server, error)
            return
        for kind, query in self._queries.items():
            if not query.is_response(response):
                continue
            if response.flags & dns.flags.TC:
                self._ask_over_tcp(server, kind)
            else:
                self._handle_response(server, kind, response)

    def _ask_over_tcp(self, server: Server, kind: str) -> None:
        """dnspython's TCP query blocks, so it gets a thread, which closes `theirs` to wake us."""
        if (server, kind) in self._tcp:
            return
        self._tcp.add((server, kind))
        query = copy.copy(self._queries[kind])
        ours, theirs = map(self._sockets.enter_context, socket.socketpair())

        def ask() -> dns.message.Message:
            with theirs:
                return dns.query.tcp(query, server[0], self._deadline - time.monotonic(), server[1])

        def read() -> None:
            self._selector.unregister(ours)
            ours.close()
            self._tcp.discard((server, kind))
            try:
                self._handle_response(server, kind, call.result())
            except (OSError, EOFError, ValueError, dns.exception.DNSException) as error:
                self._fault(server, kind, f"failed over TCP ({error})")

        call = call_in_thread(time, ask, name="minionkit-dns-tcp")
        self._selector.register(ours, selectors.EVENT_READ, read)

    def _handle_response(self, server: Server, kind: str, response: Any) -> None:
        code = response.rcode()
        if code not in (dns.rcode.NOERROR, dns.rcode.NXDOMAIN):
            # RFC 6891, 7: a server that lacks EDNS gives an error with no OPT record.
            may_lack_edns = response.edns < 0 or code in (dns.rcode.FORMERR, dns.rcode.NOTIMP)
            if may_lack_edns and (server, kind) not in self._refused_edns:
                self._refused_edns.add((server, kind))
                self._send(server, kind, edns=False)
            else:
                self._fault(server, kind, f"answered {dns.rcode.to_text(code)}")
            return
        try:
            records = _records_in(response, kind)
        except dns.exception.DNSException as error:
            self._fault(server, kind, f"gave an unusable answer ({error})")
            return
        self._outcomes[server, kind] = None
        if not self._has_values(kind):
            self._records[kind] = records
        self._no_such_name |= code == dns.rcode.NXDOMAIN and kind == "A"
        if records.values or (self._no_such_name and self._settled("A")):
            self._stop_within(OTHER_FAMILY)
        elif kind == "A" or len(self._records) == len(self._queries):
            self._stop_within(NEGATIVE_WAIT)

    def _stop_within(self, seconds: float) -> None:
        self._stop_at = min(self._stop_at, time.monotonic() + seconds)

    def _unreachable(self, server: Server, error: OSError) -> None:
        for kind in self._queries:
            self._fault(server, kind, f"cannot be reached ({error.strerror or error})")

    def _fault(self, server: Server, kind: str, fault: str) -> None:
        self._outcomes.setdefault((server, kind), fault)
        if self._turn < len(self._servers):
            self._send_at = -math.inf  # on to a server that has not been asked yet


def _records_in(response: Any, kind: str) -> Records:
    chain = response.resolve_chaining()
    if chain.answer is None:
        authority = {rrset.rdtype.name for rrset in response.authority}
        if "SOA" in authority:
            return Records((), chain.minimum_ttl)
        lame = "NS" in authority or not response.flags & (dns.flags.AA | dns.flags.RA)
        if lame and response.rcode() == dns.rcode.NOERROR and not chain.cnames:
            raise dns.exception.FormError("empty or a referral: it is not a recursive server")  # type: ignore[no-untyped-call]
        return Records()  # no SOA, so no TTL; dnspython would make up 300 s or 136 years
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
