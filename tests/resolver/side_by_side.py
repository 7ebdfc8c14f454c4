"""Prints what glibc and minionkit each find. test_glibc.py runs it in namespaces of its own.

The arguments are a folder that holds resolv.conf, and a name.
"""

import json
import socket
import subprocess
import sys
import threading
from pathlib import Path

import dns.message
import dns.rcode

from minionkit.resolver import ResolveError, Resolver
from minionkit.testing import DnsServer
from tests.resolver.support import response

GOOD, LAME, SILENT, NO_EDNS, TCP_ONLY, CLOSED = (f"127.0.0.{n}" for n in range(1, 7))
NAMES = {
    "salt.a.test": ["192.0.2.1"],
    "salt.b.test": ["192.0.2.2"],
    "salt.dc": ["192.0.2.3"],
    "salt.dc.b.test": ["192.0.2.4"],
    "salt.empty.test": [],
    "salt.slow.test": ["192.0.2.5"],
    "top": ["192.0.2.6"],
    "pool.consul": [f"192.0.2.{n}" for n in range(10, 18)],
}


def reply(server, name, query):
    if server == SILENT or name.endswith(".dead.test"):
        return None
    if server == LAME:
        return dns.message.make_response(query, recursion_available=False)
    if server == NO_EDNS and query.edns >= 0:
        query.use_edns(False)
        return response(query, rcode=dns.rcode.FORMERR)
    for code in (dns.rcode.SERVFAIL, dns.rcode.REFUSED):
        if name.endswith(f".{code.name.lower()}.test"):
            return response(query, rcode=code)
    if name not in NAMES:
        return response(query, rcode=dns.rcode.NXDOMAIN)
    addresses = NAMES[name] if query.edns >= 0 else NAMES[name][:3]  # as Consul does
    return response(query, *(f"{name}. 30 A {address}" for address in addresses))


def serve(sock):
    while True:
        wire, client = sock.recvfrom(65535)
        query = dns.message.from_wire(wire)
        name = query.question[0].name.to_text(omit_final_dot=True)
        if message := reply(sock.getsockname()[0], name, query):
            delay = 1.5 if name.endswith(".slow.test") else 0
            threading.Timer(delay, sock.sendto, [message.to_wire(), client]).start()


class TcpOnlyServer(DnsServer):
    def _serve_datagram(self, udp):
        udp.recv(65535)


def isolate(folder):
    assert not subprocess.check_output(["ip", "-o", "address"]), "not a new network namespace"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    (folder / "nsswitch.conf").write_text("hosts: dns\n")
    for name in ("resolv.conf", "nsswitch.conf"):
        subprocess.run(["mount", "--bind", folder / name, f"/etc/{name}"], check=True)
    if Path("/var/run/nscd").is_dir():  # its socket leads out of the namespace
        subprocess.run(["mount", "-t", "tmpfs", "none", "/var/run/nscd"], check=True)


def glibc(name):
    try:
        return sorted({at[0] for *_, at in socket.getaddrinfo(name, None)})
    except socket.gaierror as error:
        return "failed" if error.errno == socket.EAI_AGAIN else "not found"


def minionkit(name):
    try:
        return sorted(Resolver(system_lookup=None).resolve(name).addresses)
    except ResolveError as error:
        return "not found" if error.not_found else "failed"


def main(folder, name):
    isolate(Path(folder))
    for address in (GOOD, LAME, SILENT, NO_EDNS):
        sock = socket.socket(type=socket.SOCK_DGRAM)
        sock.bind((address, 53))
        threading.Thread(target=serve, args=[sock], daemon=True).start()
    with TcpOnlyServer(host=TCP_ONLY, port=53) as server:
        server.set("salt.a.test", *NAMES["salt.a.test"])
        print(json.dumps({"glibc": glibc(name), "minionkit": minionkit(name)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
