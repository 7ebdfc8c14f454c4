"""What the host resolves: its hosts file, its resolv.conf and its system resolver."""

import os
import socket
import sys
import threading
import time
from pathlib import Path

import dns.rcode
import dns.resolver
import pytest

from minionkit.resolver import Answer, ResolveError, _hosts, _network, _resolv_conf, _search
from tests.resolver.support import odd_server, response, wait_until

ONE, TWO, V6 = "192.0.2.1", "192.0.2.2", "2001:db8::1"


class System:
    """Stands in for the system resolver."""

    def __init__(self, *addresses):
        self.result = addresses
        self.asked = []
        self.free = threading.Event()
        self.free.set()

    def __call__(self, name):
        self.asked.append(name)
        assert self.free.wait(60)
        if isinstance(self.result, Exception):
            raise self.result
        return self.result


@pytest.fixture
def configured(resolv_conf, server):
    resolv_conf.write_text(f"nameserver {server.address}\nsearch .\n")
    return server


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_the_hosts_file_comes_before_dns(make, server, hosts, encoding, newline):
    lines = [f"{ONE}\tmain  Salt # é {TWO}", "junk salt", TWO, f"#{TWO} salt", "fe80::1%lo salt."]
    hosts.write_bytes(newline.join([*lines, f"{ONE} salt"]).encode(encoding))
    for name in ("salt", "SALT."):
        assert make(server).resolve(name) == Answer((ONE, "fe80::1%lo"), 1, source="hosts")
    assert server.queries == 0


def test_every_change_to_the_hosts_file_shows_at_once(make, server, hosts):
    resolver = make(server)
    server.set("salt", V6, ttl=300)
    assert resolver.resolve("salt").addresses == (V6,)
    for address in (ONE, TWO) * 5:
        hosts.write_text(f"{address} salt")
        assert resolver.resolve("salt").addresses == (address,)
    hosts.unlink()
    assert resolver.resolve("salt").addresses == (V6,)


def test_a_hosts_file_is_read_once_and_stands_while_it_is_locked(make, server, hosts, monkeypatch):
    def locked(path):
        attempts.append(path)
        raise PermissionError

    resolver, attempts = make(server), []
    hosts.write_text(f"{ONE} salt")
    os.utime(hosts, (1e9, 1e9))
    resolver.resolve("salt")
    monkeypatch.setattr(Path, "read_bytes", locked)
    resolver.resolve("salt")
    assert attempts == []
    os.utime(hosts)
    assert resolver.resolve("salt").addresses == (ONE,)
    assert attempts == [hosts]


def test_a_hosts_entry_of_the_wrong_family_leaves_the_name_to_dns(make, server, hosts):
    hosts.write_text(f"{ONE} salt")
    server.set("salt", V6)
    assert make(server, family="ipv6").resolve("salt").addresses == (V6,)


@pytest.mark.parametrize("name", ["localhost", "LOCALHOST.", "master.localhost"])
def test_localhost_needs_neither_a_hosts_file_nor_dns(make, server, name):
    assert make(server).resolve(name).addresses == ("127.0.0.1", "::1")
    assert server.queries == 0


def test_windows_has_its_own_hosts_file_and_settings(monkeypatch):
    registry = dns.resolver.Resolver(configure=False)
    registry.nameservers, registry.search = [ONE], [dns.name.from_text("Corp.test")]
    with monkeypatch.context() as patch:
        patch.setattr(dns.resolver, "Resolver", lambda: registry)
        patch.setenv("SYSTEMROOT", "D:/Win")
        patch.setattr(sys, "platform", "win32")
        path, config = _hosts.default_hosts_file(), _resolv_conf.read_config(None)
    assert path == Path("D:/Win/System32/drivers/etc/hosts")
    assert config == _resolv_conf.Config(((ONE, 53),), ("corp.test",))


@pytest.mark.parametrize(
    ("settings", "name", "tried"),
    [
        ("search a.test b.test", "salt", ["salt.a.test", "salt.b.test", "salt"]),
        ("search a.test", "salt.dc", ["salt.dc", "salt.dc.a.test"]),
        ("search a.test\noptions rotate ndots:2", "salt.dc", ["salt.dc.a.test", "salt.dc"]),
        ("search a.test\noptions ndots:0", "salt", ["salt", "salt.a.test"]),
        ("search a.test\noptions ndots:x", "salt", ["salt.a.test", "salt"]),
        ("search a.test", "salt.", ["salt"]),
        ("search a.test\ndomain B.test.", "salt", ["salt.b.test", "salt"]),
        ("search a..b a.test a.test # c.test\n;search d.test", "salt", ["salt.a.test", "salt"]),
        ("domain a.test b.test", "salt", ["salt.a.test", "salt"]),
        ("search a.test . b.test", "salt", ["salt.a.test", "salt", "salt.b.test"]),
        ("search a.test\noptions no-tld-query", "salt", ["salt.a.test"]),
        ("", "salt", ["salt.home.test", "salt"]),
    ],
)
def test_search_order(make, resolv_conf, monkeypatch, settings, name, tried):
    def reply(query):
        asked[query.question[0].name.to_text(omit_final_dot=True)] = None
        return [response(query, rcode=dns.rcode.NXDOMAIN)]

    asked = {}
    monkeypatch.setattr(socket, "gethostname", lambda: "box.home.test")
    resolv_conf.write_text(settings)
    with odd_server(reply) as address, pytest.raises(ResolveError, match="has no address"):
        make(address).resolve(name)
    assert list(asked) == tried


def test_both_families_come_from_the_first_full_name_with_an_address(make, server):
    server.set("salt.empty.test")
    server.set("salt.a.test", ONE)
    server.set("salt.b.test", TWO, V6)
    server.set_srv("_salt._tcp.b.test", ("salt.b.test", 4506, 0, 0))
    resolver = make(server, search=["empty.test", "a.test", "b.test"], timeout=600)
    assert resolver.resolve("salt").addresses == (ONE,)
    assert resolver.resolve_srv("_salt._tcp").targets[0].port == 4506


def test_a_silent_aaaa_does_not_stop_the_search(make, server, shorten):
    shorten("OTHER_FAMILY", "NEGATIVE_WAIT")
    server.set("salt.empty.test")
    server.set("salt.b.test", ONE)
    server.hang(only="AAAA")
    resolver = make(server, search=["empty.test", "a.test", "b.test"], timeout=600)
    assert resolver.resolve("salt").addresses == (ONE,)


def test_a_silent_search_domain_is_soon_given_up_after_the_name_as_typed(make, shorten):
    def reply(query):
        typed = str(query.question[0].name) == "m.test."
        return [response(query, rcode=dns.rcode.NXDOMAIN)] if typed else []

    shorten("SEARCH_TIMEOUT", to=0.5)
    with odd_server(reply) as address, pytest.raises(ResolveError, match=r"m\.test\.dead\.test"):
        make(address, search=["dead.test"], timeout=600).resolve("m.test")


def test_a_namesake_never_takes_the_place_of_a_failing_name(make, clock):
    codes = {"salt.refused.test.": dns.rcode.REFUSED}

    def reply(query):
        if code := codes.get(str(query.question[0].name)):
            return [response(query, rcode=code)]
        return [response(query, f"salt.a.test. 2 A {ONE}", f"salt. 2 A {TWO}")]

    with odd_server(reply) as address:
        resolver = make(address, search=["refused.test", "a.test"])
        assert resolver.resolve("salt").addresses == (ONE,)
        codes["salt.a.test."] = dns.rcode.SERVFAIL
        clock.advance(2)
        assert resolver.resolve("salt") == Answer((ONE,), 1, stale=True)
        codes["salt.a.test."] = codes["salt."] = dns.rcode.NXDOMAIN
        clock.advance(1)
        with pytest.raises(ResolveError, match="has no address"):
            resolver.resolve("salt")


def test_resolv_conf_may_appear_change_and_vanish(make, resolv_conf, server, second_server, clock):
    server.set("m.test", ONE, ttl=1)
    second_server.set("m.test", TWO, ttl=1)
    resolv_conf.unlink()
    resolver = make()
    with pytest.raises(ResolveError, match="no name server"):
        resolver.resolve("m.test")
    for each, address in ((server, ONE), (second_server, TWO)):
        resolv_conf.write_bytes(b"\xff\nnameserver junk\nnameserver " + each.address.encode())
        clock.advance(1)
        assert resolver.resolve("m.test") == Answer((address,), 1)
    resolv_conf.write_text("")
    clock.advance(1)
    assert resolver.resolve("m.test") == Answer((TWO,), 1, stale=True)


@pytest.mark.parametrize("fault", ["restore", "fail"])
def test_given_name_servers_it_asks_no_other(make, configured, second_server, fault):
    system = System(ONE)
    configured.set("m.test", ONE)
    getattr(second_server, fault)()
    with pytest.raises(ResolveError):
        make(second_server, system_lookup=system).resolve("m.test")
    assert (configured.queries, system.asked) == (0, [])


def test_a_name_outside_dns_gets_the_assumed_ttl_until_dns_has_it(make, configured, clock):
    system = System(V6, ONE, ONE)
    resolver = make(system_lookup=system)
    assert resolver.resolve("nas.local") == Answer((ONE, V6), 5, source="system")
    configured.set("nas.local", TWO)
    clock.advance(5)
    assert resolver.resolve("nas.local") == Answer((TWO,), 30, source="dns")
    with pytest.raises(ResolveError):
        resolver.resolve_srv("_salt._tcp.local")
    assert system.asked == ["nas.local"]


def test_without_name_servers_the_system_resolver_does_it_all(make, clock):
    system = System(ONE)
    resolver = make(system_lookup=system, assumed_ttl=20)
    assert resolver.resolve("nas") == Answer((ONE,), 20, source="system")
    system.result = OSError("try again")
    clock.advance(20)
    assert resolver.resolve("nas") == Answer((ONE,), 1, stale=True, source="system")
    system.result = []
    clock.advance(1)
    with pytest.raises(ResolveError, match="has no address"):
        resolver.resolve("nas")


def test_in_an_outage_the_system_resolver_gets_only_unknown_names(make, configured, clock):
    system = System(TWO)
    resolver = make(system_lookup=system)
    configured.set("m.test", ONE, ttl=2)
    resolver.resolve("m.test")
    configured.fail()
    clock.advance(2)
    assert resolver.resolve("m.test") == Answer((ONE,), 1, stale=True)
    assert resolver.resolve("new.test") == Answer((TWO,), 1, source="system")
    assert system.asked == ["new.test"]


def test_a_slow_system_call_is_not_repeated_and_its_result_is_not_lost(make, clock):
    system = System(ONE)
    system.free.clear()
    resolver = make(system_lookup=system, timeout=0.05)
    for _ in range(3):
        with pytest.raises(ResolveError, match="system resolver did not answer"):
            resolver.resolve("nas")
        clock.advance(1)
    system.free.set()
    assert resolver.resolve("nas").addresses == (ONE,)
    assert system.asked == ["nas"]


def test_a_crash_in_a_lookup_reaches_the_caller_and_the_log(make, caplog):
    system = System()
    system.result = KeyError("oops")
    with pytest.raises(ResolveError, match="KeyError"):
        make(system_lookup=system, clock=time).resolve("nas")
    assert wait_until(lambda: caplog.records)[0].exc_info[1] is system.result


def test_getaddrinfo_keeps_scope_ids_and_tells_denial_from_failure(monkeypatch):
    def fake(name, *args, **kwargs):
        if name != "nas":
            raise socket.gaierror(getattr(socket, name), "no")
        return [(0, 0, 0, "", at) for at in [(ONE, 0), (V6, 0, 0, 0), ("fe80::1", 0, 0, 3)]]

    monkeypatch.setattr(socket, "getaddrinfo", fake)
    assert _network.getaddrinfo("nas") == [ONE, V6, "fe80::1%3"]
    assert _network.getaddrinfo("EAI_NONAME") == []
    with pytest.raises(socket.gaierror):
        _network.getaddrinfo("EAI_AGAIN")


def test_without_a_nameserver_line_the_local_server_is_asked(make, server, monkeypatch):
    monkeypatch.setattr(_search, "LOCAL_SERVER", _resolv_conf.parse_server(server.address))
    server.set("m.test", ONE)
    assert make().resolve("m.test") == Answer((ONE,), 30)


def test_the_environment_outranks_the_file_but_not_the_caller(
    make, server, resolv_conf, monkeypatch
):
    resolv_conf.write_text("search a.test\noptions ndots:1")
    for name, address in {"m.dc": V6, "m.dc.a.test": ONE, "m.dc.b.test": TWO}.items():
        server.set(name, address)
    monkeypatch.setenv("LOCALDOMAIN", "none.test b.test")
    monkeypatch.setenv("RES_OPTIONS", "junk ndots:2")
    assert make(server).resolve("m.dc").addresses == (TWO,)
    assert make(server, search=["a.test"]).resolve("m.dc").addresses == (ONE,)
    monkeypatch.setenv("LOCALDOMAIN", "")
    assert make(server).resolve("m.dc").addresses == (V6,)
