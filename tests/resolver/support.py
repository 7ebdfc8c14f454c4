import contextlib
import socket
import threading
import time

import dns.message
import dns.rrset


def wait_until(condition, limit=20):
    deadline = time.monotonic() + limit
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result


def rrset(text):
    name, ttl, kind, data = text.split(None, 3)
    return dns.rrset.from_text(name, int(ttl), "IN", kind, data)


def response(query, *answers, rcode=0, authority=()):
    """A reply to `query`, with those of `answers` that are of its type."""
    message = dns.message.make_response(query, recursion_available=True)
    message.set_rcode(rcode)
    message.answer = [r for r in map(rrset, answers) if r.rdtype == query.question[0].rdtype]
    message.authority = list(map(rrset, authority))
    return message


@contextlib.contextmanager
def odd_server(reply):
    """A UDP server for what DnsServer would never say. `reply(query)` gives messages or bytes."""
    stopping = threading.Event()

    def serve():
        while not stopping.is_set():
            with contextlib.suppress(OSError):
                wire, client = sock.recvfrom(65535)
                for item in reply(dns.message.from_wire(wire)):
                    sock.sendto(item if isinstance(item, bytes) else item.to_wire(), client)

    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        sock.bind(("127.0.0.1", 0))
        sock.settimeout(0.02)
        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield f"127.0.0.1:{sock.getsockname()[1]}"
        finally:
            stopping.set()
            thread.join()
