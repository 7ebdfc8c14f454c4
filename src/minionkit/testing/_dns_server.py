"""A real DNS server on loopback, for tests that cross a process or a socket."""

import contextlib
import selectors
import socket
import threading
from functools import partial
from typing import Any

import dns.exception
import dns.flags
import dns.message
import dns.rcode
import dns.rrset

from minionkit import _checks
from minionkit._addresses import join_host_port, parse_host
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
            stop, stopped = map(stack.enter_context, socket.socketpair())
            selector = stack.enter_context(selectors.DefaultSelector())
            handlers = {udp: self._serve_datagram, tcp: partial(self._accept, selector)}
            for sock in (udp, tcp, stopped):
                sock.setblocking(False)
                selector.register(sock, selectors.EVENT_READ, handlers.get(sock))
            self._port = udp.getsockname()[1]
            thread = threading.Thread(target=_serve, args=[selector], name="minionkit-dns")
            thread.daemon = True
            thread.start()
            stack.callback(thread.join)
            stack.callback(stop.send, b"!")
            self._running = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        running, self._running = self._running, None
        if running:
            running.close()

    def _serve_datagram(self, udp: socket.socket) -> None:
        wire, client = udp.recvfrom(65535)
        if response := self._respond(wire):
            limit = max(512, response.request_payload)
            udp.sendto(_to_wire(response, limit), client)

    def _accept(self, selector: selectors.BaseSelector, tcp: socket.socket) -> None:
        client, _ = tcp.accept()
        client.settimeout(5)  # so that a client who never reads cannot stop the server for good
        serve = partial(self._serve_stream, selector, bytearray())
        selector.register(client, selectors.EVENT_READ, serve)

    def _serve_stream(
        self, selector: selectors.BaseSelector, buffer: bytearray, client: Any
    ) -> None:
        with contextlib.suppress(OSError):
            if data := client.recv(65535):
                buffer += data
                while len(buffer) >= (end := 2 + int.from_bytes(buffer[:2], "big")):
                    if response := self._respond(bytes(buffer[2:end])):
                        wire = _to_wire(response, 65535)
                        client.sendall(len(wire).to_bytes(2, "big") + wire)
                    del buffer[:end]
                return
        selector.unregister(client)
        client.close()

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


def _serve(selector: selectors.BaseSelector) -> None:
    """Call each ready socket's handler, until the stop socket, which has none, is ready."""
    try:
        while all((ready := {key.fileobj: key.data for key, _ in selector.select()}).values()):
            for sock, handler in ready.items():
                with contextlib.suppress(OSError):  # a client that has gone away
                    handler(sock)
    finally:
        for key in selector.get_map().values():
            if key.data:
                key.fileobj.close()  # type: ignore[union-attr]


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
