"""Address families that answer late, or never."""

import threading

import pytest

from minionkit.resolver import Answer, ResolveError
from tests.resolver.support import odd_server, response, wait_until

ONE, TWO, V6 = "192.0.2.1", "192.0.2.2", "2001:db8::1"


@pytest.mark.parametrize(("family", "address"), [("any", ONE), ("ipv6", V6)])
def test_no_aaaa_applies_unless_only_ipv6_is_wanted(make, server, resolv_conf, family, address):
    resolv_conf.write_text("search .\noptions no-aaaa")
    server.set("m.test", ONE, V6, ttl=30)
    assert make(server, family=family).resolve("m.test") == Answer((address,), 30)
    assert server.queries == 1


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


def test_a_late_family_adds_to_a_newer_answer_and_does_not_undo_it(make, shorten, clock):
    first_asked, may_answer, addresses = [], threading.Event(), [ONE]

    def reply(query):
        if query.question[0].rdtype.name == "A":
            return [response(query, f"m.test. 2 A {addresses[-1]}")]
        first_asked.append(query.id)
        is_first = query.id == first_asked[0]
        return [response(query, f"m.test. 30 AAAA {V6}")] * (is_first and may_answer.is_set())

    shorten("OTHER_FAMILY")
    with odd_server(reply) as address:
        resolver = make(address)
        assert resolver.resolve("m.test").addresses == (ONE,)
        addresses.append(TWO)
        clock.advance(2)
        assert resolver.resolve("m.test").addresses == (TWO,)
        may_answer.set()
        wait_until(lambda: resolver.resolve("m.test").addresses == (TWO, V6))


def test_a_late_family_does_not_lengthen_a_ttl(make, server, shorten, clock, caplog):
    caplog.set_level("INFO")
    shorten("OTHER_FAMILY")
    server.set("m.test", ONE, V6, ttl=2)
    server.fail()
    resolver = make(server, timeout=600)
    with pytest.raises(ResolveError):
        resolver.resolve("m.test")
    server.restore()
    server.hang(only="AAAA")
    clock.advance(1)
    resolver.resolve("m.test")
    clock.advance(2)
    server.restore()
    wait_until(lambda: "m.test works again" in caplog.text)  # logged with the late reply
    server.set("m.test", TWO, ttl=2)
    assert resolver.resolve("m.test").addresses == (TWO,)
