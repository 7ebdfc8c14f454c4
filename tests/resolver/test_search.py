"""Search domains and address families that answer late, or never."""

import threading

import dns.rcode
import pytest

from minionkit.resolver import Answer, _search
from tests.resolver.support import odd_server, response, wait_until

ONE, TWO, V6 = "192.0.2.1", "192.0.2.2", "2001:db8::1"


def zone(names):
    """Replies with the address of each of `names`, and never under dead.test."""

    def reply(query):
        name = query.question[0].name.to_text(omit_final_dot=True)
        if name in names:
            return [response(query, f"{name}. 2 A {names[name]}")]
        return [] if name.endswith("dead.test") else [response(query, rcode=dns.rcode.NXDOMAIN)]

    return reply


@pytest.fixture
def impatient(monkeypatch):
    """Only a name under dead.test is given up, and soon."""
    time_for = _search.Search._time_for

    def shortened(self, name, left):
        allowed = time_for(self, name, left)
        return 0.05 if allowed < left and name.endswith("dead.test") else allowed

    monkeypatch.setattr(_search.Search, "_time_for", shortened)


@pytest.mark.parametrize(
    "names", [{"m.dc": ONE}, {"m.dc.b.test": ONE}, {"m.dc": ONE, "m.dc.b.test": TWO}]
)
def test_a_silent_domain_blocks_no_other_name(make, resolv_conf, impatient, names):
    resolv_conf.write_text("search a.test dead.test also.dead.test b.test\noptions ndots:5")
    with odd_server(zone(names)) as address:
        assert make(address, timeout=600).resolve("m.dc").addresses == (ONE,)


@pytest.mark.parametrize(("family", "address"), [("any", ONE), ("ipv6", V6)])
def test_no_aaaa_applies_unless_only_ipv6_is_wanted(make, server, resolv_conf, family, address):
    resolv_conf.write_text("search .\noptions no-aaaa")
    server.set("m.test", ONE, V6, ttl=30)
    assert make(server, family=family).resolve("m.test") == Answer((address,), 30)
    assert server.queries == 1


def test_a_silent_domain_does_not_change_the_name_in_use(make, impatient, clock):
    names = {"m.b.test": ONE}
    with odd_server(zone(names)) as address:
        resolver = make(address, search=["dead.test", "b.test"], timeout=600)
        resolver.resolve("m")
        names["m"] = TWO
        clock.advance(2)
        assert resolver.resolve("m") == Answer((ONE,), 2)


def test_a_slow_domain_is_still_heard_when_no_other_has_the_name(make, impatient):
    held = []

    def reply(query):
        if str(query.question[0].name) == "m.dead.test.":
            held.append(query)
            return [response(query, f"m.dead.test. 2 A {ONE}")] if len(held) > 1 else []
        return [response(query, rcode=dns.rcode.NXDOMAIN)]

    with odd_server(reply) as address:
        resolver = make(address, search=["dead.test"], family="ipv4", timeout=600)
        assert resolver.resolve("m").addresses == (ONE,)


def late_waits():
    return [thread for thread in threading.enumerate() if thread.name == "minionkit-late-family"]


@pytest.mark.parametrize(
    ("late", "first", "addresses"),
    [("A", V6, (ONE, V6)), ("AAAA", ONE, (ONE, V6)), ("AAAA", ONE, (ONE,))],
)
def test_a_late_family_is_kept_for_the_next_call(
    make, server, shorten, caplog, late, first, addresses
):
    shorten("OTHER_FAMILY")
    server.set("m.test", *addresses, ttl=30)
    server.hang(only=late)
    resolver = make(server, timeout=600)
    assert resolver.resolve("m.test") == Answer((first,), 5)
    server.restore()
    wait_until(lambda: resolver.resolve("m.test") == Answer(addresses, 30))
    assert not [record for record in caplog.records if "m.test is failing" in record.message]


def test_a_late_family_does_not_undo_a_newer_answer(make, server, shorten, clock):
    shorten("OTHER_FAMILY")
    server.set("m.test", ONE, V6, ttl=2)
    server.hang(only="AAAA")
    resolver, others = make(server, timeout=600), late_waits()
    resolver.resolve("m.test")
    (waiting,) = set(late_waits()) - set(others)
    shorten("OTHER_FAMILY", to=30)
    server.set("m.test", TWO, ttl=2)
    server.restore()
    clock.advance(2)
    assert resolver.resolve("m.test") == Answer((TWO,), 2)
    server.set("m.test", ONE, V6, ttl=2)  # what the first lookup, asking again, will hear
    waiting.join(20)
    assert resolver.resolve("m.test") == Answer((TWO,), 2)
