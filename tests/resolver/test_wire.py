"""Name servers that are slow, silent, closed or strange.

Where a test must not wait for a timeout, the timeout is longer than the test is allowed.
"""

import random
import socket
import time

import dns.flags
import dns.message
import dns.rcode
import pytest

from minionkit.resolver import Answer, ResolveError, SrvTarget
from minionkit.resolver._resolv_conf import parse_server
from minionkit.testing import DnsServer
from tests.resolver.support import odd_server, response, wait_until

ADDRESS, OTHER = "192.0.2.1", "192.0.2.2"
RECORD = f"m.test. 30 A {ADDRESS}"
FOREVER = 600


@pytest.fixture
def closed_port():
    with DnsServer() as server:
        return server.address


@pytest.mark.parametrize("fault", ["hang", "fail", "closed"])
def test_a_bad_first_server_is_passed_over(
    make, server, second_server, closed_port, fault, shorten
):
    if fault == "hang":
        shorten("PATIENCE")
    second_server.set("m.test", ADDRESS)
    if fault != "closed":
        getattr(server, fault)()
    resolver = make(closed_port if fault == "closed" else server, second_server, timeout=FOREVER)
    assert resolver.resolve("m.test") == Answer((ADDRESS,), 30)
    with pytest.raises(ResolveError, match="has no address"):
        resolver.resolve("missing.test")


@pytest.mark.parametrize("name_at_second", ["m.test", "other.test"])
def test_a_slow_first_server_outranks_a_later_one(make, server, name_at_second):
    def slowly(query):
        wait_until(lambda: server.queries)
        return [response(query, RECORD)]

    server.set(name_at_second, OTHER)
    with odd_server(slowly) as first:
        assert make(first, server).resolve("m.test").addresses == (ADDRESS,)


def test_a_silent_server_is_not_waited_for_again_until_it_is_back(
    make, server, second_server, shorten
):
    for name in ("a.test", "b.test", "c.test"):
        server.set(name, ADDRESS)
        second_server.set(name, OTHER)
    server.hang()
    resolver = make(server, second_server, family="ipv4", timeout=FOREVER)
    shorten("PATIENCE")
    assert resolver.resolve("a.test") == Answer((OTHER,), 30)
    shorten("PATIENCE", to=30)
    assert resolver.resolve("b.test") == Answer((OTHER,), 5)
    server.restore()
    wait_until(lambda: resolver.resolve("b.test") == Answer((ADDRESS,), 30))
    assert resolver.resolve("c.test") == Answer((ADDRESS,), 30)


def test_the_error_says_what_each_server_did(make, server, second_server, closed_port):
    server.fail()
    second_server.hang()
    with pytest.raises(ResolveError) as caught:
        make(closed_port, server, second_server, timeout=1).resolve("m.test")
    assert f"{closed_port} cannot be reached" in str(caught.value)
    assert f"{server.address} answered SERVFAIL" in str(caught.value)
    assert f"{second_server.address} did not answer" in str(caught.value)


def test_a_closed_port_fails_at_once_and_the_answer_is_kept(make, clock):
    with DnsServer() as server:
        server.set("m.test", ADDRESS, ttl=2)
        resolver = make(server, timeout=FOREVER)
        resolver.resolve("m.test")
    clock.advance(2)
    assert resolver.resolve("m.test") == Answer((ADDRESS,), 1, stale=True)
    server.set("m.test", OTHER, ttl=2)
    with server:
        clock.advance(1)
        assert resolver.resolve("m.test") == Answer((OTHER,), 2)


def test_a_lookup_goes_on_behind_the_stale_answer_until_the_server_is_back(make, server):
    resolver = make(server, timeout=FOREVER, min_ttl=0.05, clock=time)
    server.set("m.test", ADDRESS, ttl=0)
    resolver.resolve("m.test")
    server.hang()
    wait_until(lambda: resolver.resolve("m.test").stale)
    server.set("m.test", OTHER)
    server.restore()
    wait_until(lambda: resolver.resolve("m.test").addresses == (OTHER,))


def test_a_missing_name_does_not_wait_for_a_silent_aaaa(make, server, shorten):
    shorten("OTHER_FAMILY")
    server.hang(only="AAAA")
    with pytest.raises(ResolveError, match="has no address"):
        make(server, timeout=FOREVER).resolve("m.test")


def test_a_long_answer_comes_over_tcp(make, server):
    addresses = [f"192.0.2.{n}" for n in range(200)] + [f"2001:db8::{n}" for n in range(1, 200)]
    server.set("m.test", *addresses)
    assert make(server, family="prefer-ipv4").resolve("m.test").addresses == tuple(addresses)


def test_a_truncated_answer_is_not_used_when_tcp_fails(make):
    def truncated(query):
        message = response(query, RECORD)
        message.flags |= dns.flags.TC
        return [message]

    with odd_server(truncated) as address, pytest.raises(ResolveError, match="over TCP"):
        make(address).resolve("m.test")


def test_nxdomain_for_aaaa_alone_does_not_hide_a(make):
    asked = []

    def reply(query):
        asked.append(query.question[0].rdtype.name)
        if asked[-1] == "AAAA":
            return [response(query, rcode=dns.rcode.NXDOMAIN)]
        return [response(query, RECORD)] if asked.count("A") > 1 else []  # the first is lost

    with odd_server(reply) as address:
        assert make(address).resolve("m.test") == Answer((ADDRESS,), 30)


@pytest.mark.parametrize(
    ("soa", "options", "remembered"),
    [
        (None, {"max_negative_ttl": 3600}, 1),
        ((900, 900), {}, 2),
        ((900, 40), {"max_negative_ttl": 60}, 40),
        ((20, 900), {"max_negative_ttl": 60}, 20),
        ((0, 0), {}, 1),
        ((900, 900), {"min_ttl": 30}, 2),
    ],
)
@pytest.mark.parametrize("rcode", [dns.rcode.NXDOMAIN, dns.rcode.NOERROR])
def test_negative_ttls(make, soa, options, remembered, rcode):
    authority = [f"test. {soa[0]} SOA ns.test. root.test. 1 1 1 1 {soa[1]}"] if soa else []
    with (
        odd_server(lambda query: [response(query, rcode=rcode, authority=authority)]) as address,
        pytest.raises(ResolveError) as caught,
    ):
        make(address, **options).resolve("m.test")
    assert (caught.value.not_found, caught.value.retry_after) == (True, remembered)


def test_a_ttl_with_its_top_bit_set_is_the_floor(make, server):
    server.set("m.test", ADDRESS, ttl=2**31 + 5)
    assert make(server).resolve("m.test").ttl == 1


@pytest.mark.parametrize(
    ("how", "said"),
    [({"rcode": dns.rcode.REFUSED}, "REFUSED"), ({"authority": [". 9 NS a.test."]}, "referral")],
)
def test_a_server_that_will_not_look_is_a_failure_not_a_denial(make, how, said):
    with (
        odd_server(lambda query: [response(query, **how)]) as address,
        pytest.raises(ResolveError, match=said) as caught,
    ):
        make(address).resolve("m.test")
    assert not caught.value.not_found


def test_noise_and_replies_to_other_queries_are_ignored(make):
    def reply(query):
        stray = response(query, f"m.test. 30 A {OTHER}")
        stray.id ^= 1
        good = response(query, RECORD, f"elsewhere.test. 30 A {OTHER}").to_wire()
        return [b"", b"junk", good[:-3], query, stray, good]

    with odd_server(reply) as address:
        assert make(address).resolve("m.test").addresses == (ADDRESS,)


def test_damaged_replies_never_crash_a_lookup(make, caplog):
    dice = random.Random(1)

    def reply(query):
        good = response(query, f"{query.question[0].name} 30 A {ADDRESS}").to_wire()
        damaged = bytearray(good)
        for _ in range(2):
            damaged[dice.randrange(2, len(good))] = dice.randrange(256)
        return [bytes(damaged), good]

    found = 0
    with odd_server(reply) as address:
        resolver = make(address, family="ipv4")
        for n in range(300):
            try:
                found += len(resolver.resolve(f"m{n}.test").addresses)
            except ResolveError:
                continue
    assert found > 200
    assert not [record for record in caplog.records if record.exc_info]


def test_srv_targets_that_cannot_be_dialled_are_left_out(make):
    records = ["0 0 1 .", r"0 0 1 a\027b.test.", "0 0 0 zero.test.", "1 2 3 Good.Test."]

    def reply(query):
        name = query.question[0].name
        served = records if str(name) == "some.test." else records[:1]
        return [response(query, *(f"{name} 30 SRV {record}" for record in served))]

    with odd_server(reply) as address:
        assert make(address).resolve_srv("some.test").targets == (SrvTarget("good.test", 3, 1, 2),)
        with pytest.raises(ResolveError, match="no SRV target"):
            make(address).resolve_srv("none.test")


def test_queries_offer_edns(make):
    def reply(query):
        count = 8 if query.payload >= 1232 else 3  # as Consul does
        return [response(query, *(f"m.test. 30 A 192.0.2.{n}" for n in range(count)))]

    with odd_server(reply) as address:
        assert len(make(address).resolve("m.test").addresses) == 8


@pytest.mark.parametrize("rcode", [dns.rcode.FORMERR, dns.rcode.NOTIMP, dns.rcode.SERVFAIL, None])
def test_a_server_that_refuses_or_drops_edns_is_asked_without(make, rcode):
    def reply(query):
        if query.edns < 0:
            return [response(query, RECORD)]
        query.use_edns(False)
        return [response(query, rcode=rcode)] if rcode else []

    with odd_server(reply) as address:
        assert make(address).resolve("m.test") == Answer((ADDRESS,), 30)


def test_a_lame_server_is_passed_over_and_is_no_denial(make, server):
    def lame(query):
        return [dns.message.make_response(query, recursion_available=False)]

    server.set("m.test", ADDRESS)
    with odd_server(lame) as address:
        assert make(address, server).resolve("m.test").addresses == (ADDRESS,)
        with pytest.raises(ResolveError, match="not a recursive server"):
            make(address).resolve("m.test")


def test_silence_over_tcp_does_not_hold_up_the_next_server(make, server, shorten):
    shorten("PATIENCE")

    def truncated(query):
        message = response(query)
        message.flags |= dns.flags.TC
        return [message]

    server.set("m.test", ADDRESS)
    with odd_server(truncated) as address, socket.create_server(parse_server(address)):
        resolver = make(address, server, family="ipv4", timeout=FOREVER)
        assert resolver.resolve("m.test").addresses == (ADDRESS,)


def test_a_server_that_stays_silent_leaves_the_next_ones_ttl_whole(
    make, server, second_server, shorten
):
    shorten("PATIENCE", to=0.3)
    server.hang()
    resolver = make(server, second_server, timeout=FOREVER)
    for name in ("a.test", "b.test"):
        second_server.set(name, OTHER)
        resolver.resolve(name)
    wait_until(lambda: resolver.resolve("b.test") == Answer((OTHER,), 30))
