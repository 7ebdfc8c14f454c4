"""What test_caching.py does not show of ScriptedResolver and DnsServer."""

import socket

import dns.message
import dns.query
import pytest

from minionkit import UsageError
from minionkit.resolver import Resolver, SrvTarget
from minionkit.testing import DnsServer, ScriptedResolver


def where(server):
    host, port = server.address.split(":")
    return host, int(port)


@pytest.mark.parametrize("ask", [dns.query.udp, dns.query.tcp])
def test_another_client_understands_the_server(server, ask):
    server.set_cname("salt.test", "m.test", ttl=5)
    server.set("m.test", "192.0.2.1", ttl=60.9)
    host, port = where(server)
    reply = ask(dns.message.make_query("SALT.test.", "A"), host, 20, port)
    assert [str(rrset).lower() for rrset in reply.answer] == [
        "salt.test. 5 in cname m.test.",
        "m.test. 60 in a 192.0.2.1",
    ]
    assert not ask(dns.message.make_query("m.test.", "TYPE999"), host, 20, port).answer
    assert server.queries == 2


def test_junk_and_idle_clients_do_not_stop_the_server(server, make):
    server.set("m.test", "192.0.2.1")
    with (
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.create_connection(where(server)) as tcp,
    ):
        for junk in (b"", b"junk", bytes(12)):
            udp.sendto(junk, where(server))
        tcp.sendall(b"\0\0\0\4junk\0\x20half")
        assert make(server).resolve("m.test").addresses == ("192.0.2.1",)


def test_a_server_says_when_it_is_used_out_of_turn():
    server = DnsServer()
    with pytest.raises(UsageError, match="with DnsServer"):
        _ = server.address
    with server, pytest.raises(UsageError, match="already running"):
        server.__enter__()
    with socket.create_server(where(server)), pytest.raises(UsageError, match="cannot listen"):
        server.__enter__()


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_a_server_listens_where_it_is_told(make, host):
    try:
        with DnsServer(host=host) as first:
            port = int(first.address.rpartition(":")[2])
    except UsageError:
        if host != "::1":
            raise
        pytest.skip("no IPv6 on loopback")
    with DnsServer(host=host, port=port) as server:
        server.set("m.test", "192.0.2.1")
        assert server.address == first.address
        assert host in server.address
        assert make(server).resolve("m.test").addresses == ("192.0.2.1",)


def test_addresses_and_srv_share_a_name_but_an_alias_stands_alone(clock):
    resolver = ScriptedResolver(clock=clock)
    assert isinstance(resolver, Resolver)
    resolver.set_cname("m.test", "elsewhere.test")
    resolver.set("m.test", "192.0.2.1")
    resolver.set_srv("M.test.", ("m.test", 4506))
    assert resolver.resolve("m.test").addresses == ("192.0.2.1",)
    assert resolver.resolve_srv("m.test").targets == (SrvTarget("m.test", 4506),)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda r: r.set("m.test", "other.test"),
        lambda r: r.set("m.test", ["192.0.2.1"]),
        lambda r: r.set("m.test", "fe80::1%lo"),
        lambda r: r.set("192.0.2.1", "192.0.2.1"),
        lambda r: r.set("m.test", "192.0.2.1", ttl=-1),
        lambda r: r.set_srv("m.test", "m.test:4506"),
        lambda r: r.set_srv("m.test", ("m.test", 65536)),
        lambda r: r.set("m.test", "192.0.2.1", per_answer=0),
        lambda r: r.set("m.test", "192.0.2.1", per_answer=True),
        lambda r: DnsServer(host="m.test"),
        lambda r: DnsServer(port=65536),
        lambda r: r.fail(only="MX"),
        lambda r: ScriptedResolver(nameservers=["127.0.0.1"]),
    ],
)
def test_a_bad_script_is_refused(misuse):
    with pytest.raises(UsageError):
        misuse(ScriptedResolver())
