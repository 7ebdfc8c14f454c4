"""One DNS query over TCP, for a reply too long for UDP. It never blocks the other queries."""

import selectors
import socket
from collections.abc import Callable

import dns.exception
import dns.message


class TcpQuery:
    """Registers `sock` with `selector`, and in the end calls `done` with the response or None."""

    def __init__(
        self,
        sock: socket.socket,
        query: dns.message.Message,
        selector: selectors.BaseSelector,
        done: Callable[[dns.message.Message | None], None],
    ) -> None:
        self._sock = sock
        self._query = query
        self._selector = selector
        self._done = done
        self._unsent = query.to_wire(prepend_length=True)
        self._received = b""
        selector.register(sock, selectors.EVENT_WRITE, self._step)

    def _step(self) -> None:
        try:
            if self._unsent:
                self._send()
            elif response := self._receive():
                self._finish(response if self._query.is_response(response) else None)
        except BlockingIOError:
            return
        except (OSError, EOFError, ValueError, dns.exception.DNSException):
            self._finish(None)

    def _send(self) -> None:
        self._unsent = self._unsent[self._sock.send(self._unsent) :]
        if not self._unsent:
            self._selector.modify(self._sock, selectors.EVENT_READ, self._step)

    def _receive(self) -> dns.message.Message | None:
        if not (data := self._sock.recv(65535)):
            raise EOFError
        self._received += data
        end = 2 + int.from_bytes(self._received[:2], "big")
        return dns.message.from_wire(self._received[2:end]) if len(self._received) >= end else None

    def _finish(self, response: dns.message.Message | None) -> None:
        self._selector.unregister(self._sock)
        self._sock.close()
        self._done(response)
