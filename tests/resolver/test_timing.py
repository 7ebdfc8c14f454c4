"""Which answer wins, and after how long, with the real waits in fake time.

A name server here is a function from a name and a type to (seconds, address or None).
"""

import asyncio
import concurrent.futures
import math

import pytest

from minionkit.resolver import ResolveError, Resolver, _exchange, _search
from minionkit.resolver._records import Records
from minionkit.testing import FakeClock

INSIDE, OUTSIDE, V6 = "192.0.2.1", "192.0.2.2", "2001:db8::1"
NEVER, SERVFAIL = math.inf, "answered SERVFAIL"


def serving(address, after=0.0, names=None):
    def server(name, kind):
        if name.endswith("dead.test"):
            return NEVER, None
        found = address if names is None else names.get(name)
        return after, found if kind == "A" else None

    return server


@pytest.fixture
def timed(monkeypatch, clock, hosts, resolv_conf):
    """Makes a function that gives a name's addresses, and the seconds that they took."""
    servers, searched, search = [], [], _search._search

    async def query(name, kind, server, *, tcp):
        seconds, address = servers[server[1] - 1](name, kind)
        await asyncio.sleep(min(seconds, 1000))
        return address if address == SERVFAIL else Records((address,) if address else (), 30)

    async def timed_search(*args):
        result = await search(*args)
        searched.append(asyncio.get_running_loop().time())
        return result

    def to_the_end(clock, call, **options):
        (done := concurrent.futures.Future()).set_result(call())
        return done

    monkeypatch.setattr(_exchange, "_query", query)
    monkeypatch.setattr(_search, "_search", timed_search)
    monkeypatch.setattr(_search, "call_in_thread", to_the_end)
    monkeypatch.setattr(asyncio, "run", lambda main: FakeClock().run(main))

    def timed(*listed, **options):
        servers.extend(listed)
        addresses = [f"127.0.0.1:{place + 1}" for place in range(len(listed))]
        resolver = Resolver(
            nameservers=addresses, hosts_file=hosts, resolv_conf=resolv_conf, clock=clock, **options
        )

        def resolve(name):
            clock.advance(300)
            try:
                found = resolver.resolve(name).addresses
            except ResolveError as error:
                found = "not found" if error.not_found else "failed"
            return found, round(searched[-1], 3)

        return resolve

    return timed


@pytest.mark.parametrize("after", [0, 0.3, 1, 2])
@pytest.mark.parametrize(("first", "second"), [(INSIDE, OUTSIDE), (INSIDE, None), (None, OUTSIDE)])
def test_a_server_that_answers_within_two_seconds_outranks_later_ones(timed, after, first, second):
    resolve = timed(serving(first, after), serving(second))
    assert [resolve("m.test") for _ in "12"] == [((first,) if first else "not found", after)] * 2


def test_a_silent_server_slows_one_lookup_and_counts_again_when_it_is_back(timed):
    state = [serving(None, NEVER)]
    resolve = timed(lambda *question: state[-1](*question), serving(OUTSIDE))
    assert resolve("a.test") == ((OUTSIDE,), 2.2)
    assert resolve("b.test") == resolve("a.test") == ((OUTSIDE,), 0.05)
    state.append(serving(INSIDE, 0.3))
    resolve("a.test")
    assert resolve("b.test") == ((INSIDE,), 0.3)


def test_a_silent_server_is_paid_for_once_across_search_domains(timed):
    second = serving(None, names={"m.c.test": OUTSIDE})
    resolve = timed(serving(None, NEVER), second, search=["a.test", "b.test", "c.test"])
    assert resolve("m") == ((OUTSIDE,), 2.2)


def test_a_slow_server_keeps_its_rank_across_search_domains(timed):
    first = serving(None, 1.2, {"m.c.test": INSIDE})
    second = serving(None, names={"m.c.test": OUTSIDE})
    assert timed(first, second, search=["a.test", "b.test", "c.test"])("m") == ((INSIDE,), 2.45)


def test_a_silent_domain_is_not_held_against_the_server(timed):
    resolve = timed(serving(INSIDE, 0.3), serving(OUTSIDE))
    assert resolve("m.dead.test") == ("failed", 5)
    assert resolve("m.test") == ((INSIDE,), 0.3)


@pytest.mark.parametrize(("aaaa", "seconds"), [((NEVER, None), 0.2), ((0, SERVFAIL), 0)])
def test_two_servers_addresses_are_not_mixed(timed, aaaa, seconds):
    def first(name, kind):
        return (0, INSIDE) if kind == "A" else aaaa

    resolve = timed(first, lambda name, kind: (0, OUTSIDE if kind == "A" else V6))
    assert resolve("m.test") == ((INSIDE,), seconds)


@pytest.mark.parametrize(
    ("a", "aaaa", "expected"),
    [
        ((0, INSIDE), (NEVER, None), ((INSIDE,), 0.2)),
        ((NEVER, None), (0, V6), ((V6,), 0.2)),
        ((0, INSIDE), (0.15, V6), ((INSIDE, V6), 0.15)),
        ((3, INSIDE), (0, None), ((INSIDE,), 3)),
        ((0, None), (3, V6), ((V6,), 3)),
    ],
)
def test_addresses_wait_a_fifth_of_a_second_for_the_other_family(timed, a, aaaa, expected):
    assert timed(lambda name, kind: a if kind == "A" else aaaa)("m.test") == expected


def test_a_domain_with_no_ipv4_address_waits_a_second_for_an_ipv6_one(timed):
    def server(name, kind):
        return (0, INSIDE if name == "m.b.test" else None) if kind == "A" else (NEVER, None)

    assert timed(server, search=["a.test", "b.test"])("m") == ((INSIDE,), 1.2)


@pytest.mark.parametrize(
    ("names", "seconds"),
    [
        ({"m.dc": INSIDE}, 2.5),
        ({"m.dc": INSIDE, "m.dc.b.test": OUTSIDE}, 2.5),
        ({"m.dc.b.test": INSIDE}, 3.5),
    ],
)
def test_a_silent_domain_blocks_no_other_name(timed, resolv_conf, names, seconds):
    resolv_conf.write_text("search a.test dead.test also.dead.test b.test\noptions ndots:5")
    assert timed(serving(None, names=names))("m.dc") == ((INSIDE,), seconds)


def test_a_silent_domain_costs_the_name_in_use_a_second_and_does_not_change_it(timed):
    names = {"m.b.test": INSIDE}
    resolve = timed(serving(None, names=names), search=["dead.test", "b.test"])
    resolve("m")
    names["m"] = OUTSIDE
    assert resolve("m") == ((INSIDE,), 1)


def test_no_other_domain_is_asked_while_the_name_in_use_is_slow(timed):
    asked = set()

    def server(name, kind):
        asked.add(name)
        return 2, INSIDE if kind == "A" else None

    resolve = timed(server, search=["a.test"])
    resolve("m.dc")
    asked.clear()
    assert (resolve("m.dc"), asked) == (((INSIDE,), 2), {"m.dc"})


def test_a_slow_domain_is_still_heard_when_no_other_has_the_name(timed):
    def server(name, kind):
        return (4, INSIDE) if name == "m.slow.test" else (0, None)

    assert timed(server, search=["slow.test"], family="ipv4")("m") == ((INSIDE,), 4)


@pytest.mark.parametrize("name", ["m.e.test", "m"])
def test_a_slow_server_has_time_for_every_search_domain(timed, name):
    first, second = serving(None, 2, {name: INSIDE}), serving(None, names={name: OUTSIDE})
    resolve = timed(first, second, search=[f"{letter}.test" for letter in "abcde"])
    assert [resolve("m")[0] for _ in "12"] == [(INSIDE,)] * 2


@pytest.mark.parametrize(("after", "winner"), [(1.5, INSIDE), (NEVER, OUTSIDE)])
def test_a_quick_denial_of_the_name_as_typed_leaves_each_server_its_turn(timed, after, winner):
    def first(name, kind):
        return (0, None) if name == "m.dc" else serving(INSIDE, after)(name, kind)

    resolve = timed(first, serving(None, names={"m.dc.a.test": OUTSIDE}), search=["a.test"])
    assert resolve("m.dc")[0] == (winner,)


def test_a_server_that_only_denies_ipv6_counts_as_silent(timed):
    resolve = timed(lambda name, kind: (NEVER if kind == "A" else 0, None), serving(OUTSIDE))
    assert [resolve(name) for name in ("a.test", "b.test")] == [
        ((OUTSIDE,), 2.2),
        ((OUTSIDE,), 0.05),
    ]


def test_a_slow_server_behind_silent_ones_has_its_own_two_seconds(timed):
    silent = serving(None, NEVER)
    resolve = timed(silent, silent, serving(INSIDE, 2), serving(OUTSIDE))
    assert [resolve("m.test") for _ in "12"] == [((INSIDE,), 2.4), ((INSIDE,), 2.1)]
