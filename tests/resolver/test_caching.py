"""One contract for the real resolver and the scripted one, blocking and under asyncio."""

import logging

import pytest

from minionkit.resolver import Answer, ResolveError, SrvAnswer, SrvTarget
from minionkit.testing import ScriptedResolver

OLD, NEW, V6, NEW_V6 = "192.0.2.1", "192.0.2.2", "2001:db8::1", "2001:db8::2"


class Async:
    def __init__(self, resolver, clock):
        self.resolve = lambda name: clock.run(resolver.resolve_async(name))
        self.resolve_srv = lambda name: clock.run(resolver.resolve_srv_async(name))
        self.expire = resolver.expire


@pytest.fixture(params=["real", "real-async", "scripted", "scripted-async"])
def pair(request, make, clock):
    """Makes (where to put records, what resolves them)."""

    def pair(**options):
        if request.param.startswith("real"):
            zone = request.getfixturevalue("server")
            resolver = make(zone, **options)
        else:
            zone = resolver = ScriptedResolver(clock=clock, **options)
        return zone, Async(resolver, clock) if request.param.endswith("async") else resolver

    return pair


def refusal(resolve, name="m.test"):
    with pytest.raises(ResolveError) as caught:
        resolve(name)
    return caught.value


def test_an_answer_is_kept_for_its_ttl_and_no_longer(pair, clock):
    zone, resolver = pair()
    zone.set("m.test", OLD, ttl=30)
    assert resolver.resolve("m.test") == Answer((OLD,), 30, stale=False, source="dns")
    zone.set("m.test", NEW, ttl=10)
    clock.advance(29)
    assert resolver.resolve("M.Test") == Answer((OLD,), 1)
    assert zone.queries == 2
    clock.advance(1)
    assert resolver.resolve("m.test") == Answer((NEW,), 10)


@pytest.mark.parametrize("step", [-86_400, 86_400])
def test_the_wall_clock_has_no_say(pair, clock, step):
    zone, resolver = pair()
    zone.set("m.test", OLD, ttl=30)
    resolver.resolve("m.test")
    clock.step(step)
    clock.advance(5)
    assert resolver.resolve("m.test").ttl == 25


def test_a_timer_that_fires_a_hair_early_gets_the_new_answer(pair, clock):
    zone, resolver = pair()
    zone.set("m.test", OLD, ttl=2)
    clock.advance(resolver.resolve("m.test").ttl - 1e-6)
    zone.set("m.test", NEW)
    assert resolver.resolve("m.test").addresses == (NEW,)


@pytest.mark.parametrize(
    ("options", "ttl", "kept"),
    [({}, 0, 1), ({}, 86_400, 300), ({"min_ttl": 10}, 2, 10), ({"max_ttl": 5}, 30, 5)],
)
def test_ttls_have_a_floor_and_a_cap(pair, options, ttl, kept):
    zone, resolver = pair(**options)
    zone.set("m.test", OLD, ttl=ttl)
    assert resolver.resolve("m.test").ttl == kept


@pytest.mark.parametrize("ttls", [(5, 60, 200), (60, 5, 200), (200, 60, 5)])
def test_the_lowest_ttl_of_a_cname_chain_counts(pair, ttls):
    zone, resolver = pair()
    zone.set_cname("a.test", "b.test", ttl=ttls[0])
    zone.set_cname("b.test", "m.test", ttl=ttls[1])
    zone.set("m.test", OLD, ttl=ttls[2])
    assert resolver.resolve("a.test") == Answer((OLD,), 5)


def test_a_dangling_cname_is_not_found_and_a_loop_is_a_failure(pair):
    zone, resolver = pair()
    zone.set_cname("dangling.test", "nowhere.test")
    zone.set_cname("loop.test", "loop.test")
    assert refusal(resolver.resolve, "dangling.test").not_found
    assert not refusal(resolver.resolve, "loop.test").not_found


def test_a_missing_name_is_remembered_briefly(pair, clock):
    zone, resolver = pair()
    error = refusal(resolver.resolve)
    assert (error.not_found, error.retry_after) == (True, 1)
    assert "m.test has no address" in str(error)
    zone.set("m.test", NEW)
    clock.advance(0.75)
    assert refusal(resolver.resolve).retry_after == 0.25
    assert zone.queries == 2
    clock.advance(0.25)
    assert resolver.resolve("m.test").addresses == (NEW,)


def test_a_failure_is_remembered_briefly(pair, clock):
    zone, resolver = pair()
    zone.set("m.test", NEW)
    zone.fail()
    error = refusal(resolver.resolve)
    assert (error.not_found, error.retry_after) == (False, 1)
    assert "SERVFAIL" in str(error)
    zone.restore()
    assert refusal(resolver.resolve) is not error
    clock.advance(1)
    assert resolver.resolve("m.test").addresses == (NEW,)


def test_the_last_answer_is_served_stale_for_a_bounded_time(pair, clock):
    zone, resolver = pair(max_stale=100)
    zone.set("m.test", OLD, ttl=10)
    resolver.resolve("m.test")
    zone.fail()
    for seconds in (10, 50, 49.5):
        clock.advance(seconds)
        assert resolver.resolve("m.test") == Answer((OLD,), 1, stale=True)
    clock.advance(0.5)
    assert not refusal(resolver.resolve).not_found


def test_serving_stale_can_be_turned_off(pair, clock):
    zone, resolver = pair(max_stale=0)
    zone.set("m.test", OLD, ttl=10)
    resolver.resolve("m.test")
    zone.fail()
    clock.advance(10)
    assert not refusal(resolver.resolve).not_found


def test_a_removed_name_never_comes_back_as_stale(pair, clock):
    zone, resolver = pair()
    zone.set("m.test", OLD, ttl=2)
    resolver.resolve("m.test")
    zone.remove("m.test")
    clock.advance(2)
    assert refusal(resolver.resolve).not_found
    zone.fail()
    clock.advance(2)
    assert not refusal(resolver.resolve).not_found


@pytest.mark.parametrize("fault", ["fail", "hang"])
@pytest.mark.parametrize(("broken", "left"), [("AAAA", OLD), ("A", V6)])
def test_one_familys_failure_does_not_hide_the_other(pair, fault, broken, left, shorten):
    if fault == "hang":
        shorten("OTHER_FAMILY")
    zone, resolver = pair(timeout=600)
    zone.set("m.test", OLD, V6, ttl=200)
    getattr(zone, fault)(only=broken)
    assert resolver.resolve("m.test") == Answer((left,), 5)


def test_a_failing_family_keeps_its_addresses_while_the_other_moves(pair, clock):
    zone, resolver = pair()
    zone.set("m.test", OLD, V6, ttl=2)
    resolver.resolve("m.test")
    zone.set("m.test", NEW, NEW_V6, ttl=2)
    zone.fail(only="AAAA")
    clock.advance(2)
    assert resolver.resolve("m.test") == Answer((NEW, V6), 2, stale=True)
    zone.restore()
    clock.advance(2)
    assert resolver.resolve("m.test") == Answer((NEW, NEW_V6), 2)


def test_an_empty_aaaa_does_not_make_a_failing_a_not_found(pair, clock):
    zone, resolver = pair()
    zone.set("m.test", OLD, ttl=2)
    resolver.resolve("m.test")
    zone.fail(only="A")
    clock.advance(2)
    assert resolver.resolve("m.test") == Answer((OLD,), 1, stale=True)


@pytest.mark.parametrize(
    ("family", "expected", "queries"),
    [
        ("any", (NEW, V6, OLD, NEW_V6), 2),
        ("prefer-ipv4", (NEW, OLD, V6, NEW_V6), 2),
        ("prefer-ipv6", (V6, NEW_V6, NEW, OLD), 2),
        ("ipv4", (NEW, OLD), 1),
        ("ipv6", (V6, NEW_V6), 1),
    ],
)
def test_families(pair, family, expected, queries):
    zone, resolver = pair(family=family)
    zone.set("m.test", V6, NEW, OLD, NEW_V6, NEW)
    assert resolver.resolve("m.test").addresses == expected
    assert zone.queries == queries


def test_a_required_family_is_never_replaced_by_the_other(pair):
    zone, resolver = pair(family="ipv6")
    zone.set("m.test", OLD)
    assert "no IPv6 address" in str(refusal(resolver.resolve))
    assert "family='ipv6'" in str(refusal(resolver.resolve, OLD))


def test_srv_records_are_sorted_cached_and_served_stale(pair, clock):
    zone, resolver = pair()
    name = "_salt._tcp.test"
    targets = (
        SrvTarget("b.test", 1, 10, 9),
        SrvTarget("a.test", 2, 10, 1),
        SrvTarget("c.test", 3, 20),
    )
    assert "no SRV target" in str(refusal(resolver.resolve_srv, name))
    zone.set_srv(name, ("C.test.", 3, 20, 0), targets[1], targets[0], ttl=7)
    clock.advance(1)
    assert resolver.resolve_srv(name) == SrvAnswer(targets, 7)
    assert refusal(resolver.resolve, name).not_found
    zone.fail()
    clock.advance(7)
    assert resolver.resolve_srv(name) == SrvAnswer(targets, 1, stale=True)


def test_an_outage_is_logged_at_its_start_and_end_only(pair, clock, caplog):
    caplog.set_level(logging.INFO, "minionkit.resolver")
    zone, resolver = pair()
    zone.set("m.test", OLD, ttl=1)
    for change in (zone.restore, zone.fail, zone.fail, zone.fail, zone.restore, zone.restore):
        change()
        resolver.resolve("m.test")
        clock.advance(1)
    assert [record.levelname for record in caplog.records] == ["WARNING", "INFO"]


def test_a_rotating_pool_gives_another_part_each_time(pair, clock):
    zone, resolver = pair()
    third = "192.0.2.3"
    zone.set("m.test", OLD, NEW, third, ttl=1, per_answer=2)
    zone.set_srv("m.test", ("a.test", 1), ("b.test", 1), ttl=1, per_answer=1)
    for addresses, host in [((OLD, NEW), "a"), ((NEW, third), "b"), ((third, OLD), "a")]:
        assert resolver.resolve("m.test").addresses == addresses
        assert resolver.resolve_srv("m.test").targets == (SrvTarget(f"{host}.test", 1),)
        clock.advance(1)


def test_an_expired_name_is_asked_for_before_its_ttl_ends(pair, clock):
    zone, resolver = pair()
    zone.set("m.test", OLD, ttl=300)
    zone.set_srv("m.test", ("a.test", 1), ttl=300)
    resolver.resolve("m.test")
    resolver.resolve_srv("m.test")
    zone.set("m.test", NEW, ttl=300)
    zone.set_srv("m.test", ("b.test", 1), ttl=300)
    resolver.expire("M.test")
    assert resolver.resolve("m.test") == Answer((OLD,), 1)
    clock.advance(1)
    assert resolver.resolve("m.test") == Answer((NEW,), 300)
    assert resolver.resolve_srv("m.test").targets == (SrvTarget("b.test", 1),)
