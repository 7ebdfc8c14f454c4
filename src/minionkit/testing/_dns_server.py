"""A real DNS server on loopback, for tests that cross a process or a socket."""

import asyncio
import contextlib
import socket
import time
from typing import Any

import dns.exception
import dns.flags
import dns.message
import dns.rcode
import dns.rrset

from minionkit import _checks
from minionkit._addresses import join_host_port, parse_host
from minionkit._loops import BackgroundLoop
from minionkit.errors import UsageError
from minionkit.testing._zone import Zone


class DnsServer(Zone):
    """Serves A, AAAA, CNAME and SRV records over UDP and TCP.

    It runs inside a `with` block. Records can change at any time, and TTLs are cut to whole
    seconds. Entered again, it comes back on the same port with the same records.

    Args:
        host: The IP address to listen on.
        port: The port to listen on, or 0 for a free one. The C library asks only port 53.
    """

    def __init__(self, *, host: str = "127.0.0.1", port: int = 0) -> None:
        super().__init__()
        self._host, is_literal = parse_host(host)
        if not is_literal:
            raise UsageError(f"host must be an IP address, such as 127.0.0.1, not {self._host}")
        self._port = 0 if port == 0 else _checks.port("port", port)
        self._running: contextlib.ExitStack | None = None

    @property
    def address(self) -> str:
        """The server's "IP:PORT", as `Resolver(nameservers=[...])` takes it."""
        if not self._port:
            raise UsageError("the server has no address yet; use `with DnsServer() as server:`")
        return join_host_port(self._host, self._port)

    def __enter__(self) -> "DnsServer":
        if self._running:
            raise UsageError("this DnsServer is already running")
        with contextlib.ExitStack() as stack:
            udp, tcp = map(stack.enter_context, _bind(self._host, self._port))
            self._port, stop = udp.getsockname()[1], asyncio.Event()
            loop = BackgroundLoop(time, lambda: self._serve(udp, tcp, stop), name="minionkit-dns")
            stack.callback(loop.join)
            stack.callback(loop.call_soon, stop.set)
            self._running = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        running, self._running = self._running, None
        if running:
            running.close()

    async def _serve(self, udp: socket.socket, tcp: socket.socket, stop: asyncio.Event) -> None:
        def serve_datagram() -> None:
            with contextlib.suppress(OSError):  # a client that has gone away
                wire, client = udp.recvfrom(65535)
                if response := self._respond(wire):
                    udp.sendto(_to_wire(response, max(512, response.request_payload)), client)

        def accept() -> None:
            with contextlib.suppress(OSError):
                streams.append(loop.create_task(self._serve_stream(tcp.accept()[0])))

        loop, streams = asyncio.get_running_loop(), list[asyncio.Task[None]]()
        for sock, serve in ((udp, serve_datagram), (tcp, accept)):
            sock.setblocking(False)
            loop.add_reader(sock, serve)
        await stop.wait()

    async def _serve_stream(self, client: socket.socket) -> None:
        loop, buffer = asyncio.get_running_loop(), b""
        with client, contextlib.suppress(OSError):
            client.setblocking(False)
            while data := await loop.sock_recv(client, 65535):
                buffer += data
                while len(buffer) >= (end := 2 + int.from_bytes(buffer[:2], "big")):
                    if response := self._respond(buffer[2:end]):
                        wire = _to_wire(response, 65535)
                        await loop.sock_sendall(client, len(wire).to_bytes(2, "big") + wire)
                    buffer = buffer[end:]

    def _respond(self, wire: bytes) -> dns.message.Message | None:
        try:
            query = dns.message.from_wire(wire)
            response = dns.message.make_response(query, recursion_available=True)
            (question,) = query.question
        except (dns.exception.DNSException, ValueError):
            return None  # not a query
        self._count(1)
        kind = question.rdtype.name
        if fault := self._faults.get(kind):
            response.set_rcode(dns.rcode.SERVFAIL)
            return None if fault == "hang" else response
        chain, exists = self._follow(question.name.to_text(), kind)
        response.flags |= dns.flags.AA
        response.set_rcode(dns.rcode.NOERROR if exists else dns.rcode.NXDOMAIN)
        for name, step, records in dict.fromkeys(chain):
            if texts := [_text(step, value) for value in records.values]:
                ttl = min(int(records.ttl), 2**32 - 1)
                response.answer.append(dns.rrset.from_text_list(f"{name}.", ttl, "IN", step, texts))
        return response


def _to_wire(response: dns.message.Message, limit: int) -> bytes:
    return response.to_wire(max_size=limit, prefer_truncation=True, want_shuffle=False)


def _text(kind: str, value: Any) -> str:
    if kind == "SRV":
        return f"{value.priority} {value.weight} {value.port} {value.host}."
    return f"{value}." if kind == "CNAME" else str(value)


def _bind(host: str, port: int) -> tuple[socket.socket, socket.socket]:
    """A UDP and a TCP socket on one port. One that is free for TCP may be taken for UDP."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for _ in range(1 if port else 50):
        try:
            with contextlib.ExitStack() as stack:
                tcp = stack.enter_context(socket.create_server((host, port), family=family))
                udp = stack.enter_context(socket.socket(family, socket.SOCK_DGRAM))
                udp.bind(tcp.getsockname())
                stack.pop_all()
                return udp, tcp
        except OSError as error:
            failure = error
    where = join_host_port(host, port)
    raise UsageError(f"a DnsServer cannot listen on {where}: {failure}") from failure
