"""Against a name server that we did not write."""

import asyncio
import time

import pytest

from minionkit.resolver import Answer, ResolveError, SrvAnswer, SrvTarget
from tests.resolver.support import wait_until

pytestmark = pytest.mark.servers

OLD, NEW = "127.0.0.2", "127.0.0.3"


def test_a_name_appears_moves_and_goes(dnsmasq, make, clock):
    resolver = make(dnsmasq)
    with pytest.raises(ResolveError) as caught:
        resolver.resolve("master.test")
    assert (caught.value.not_found, caught.value.retry_after) == (True, 1)
    dnsmasq.point("master.test", OLD, "::1")
    clock.advance(1)
    assert resolver.resolve("master.test") == Answer((OLD, "::1"), 2)
    dnsmasq.point("master.test", NEW)
    clock.advance(1)
    assert resolver.resolve("master.test") == Answer((OLD, "::1"), 1)
    clock.advance(1)
    assert resolver.resolve("master.test") == Answer((NEW,), 2)
    dnsmasq.point("master.test")
    clock.advance(2)
    with pytest.raises(ResolveError, match="has no address"):
        resolver.resolve("master.test")


def test_an_alias_found_by_search_has_the_lower_ttl(dnsmasq, make):
    dnsmasq.point("master.test", OLD)
    assert make(dnsmasq, search=["refused.example", "test"]).resolve("salt") == Answer((OLD,), 1)


def test_srv(dnsmasq, make, clock):
    targets = (SrvTarget("master.test", 4506, 10, 5), SrvTarget("standby.test", 4507, 20, 0))
    assert clock.run(make(dnsmasq).resolve_srv_async("_salt._tcp.test")) == SrvAnswer(targets, 2)


def test_a_long_answer_comes_over_tcp(dnsmasq, make):
    addresses = {f"127.0.1.{n}" for n in range(100)}
    dnsmasq.point("master.test", *addresses)
    assert set(make(dnsmasq).resolve("master.test").addresses) == addresses


def test_re_pointed_while_the_server_is_down(dnsmasq, make, clock):
    dnsmasq.point("master.test", OLD)
    resolver = make(dnsmasq)
    resolver.resolve("master.test")
    dnsmasq.stop()
    dnsmasq.point("master.test", NEW)
    clock.advance(2)
    assert resolver.resolve("master.test") == Answer((OLD,), 1, stale=True)
    dnsmasq.start()
    clock.advance(1)
    assert resolver.resolve("master.test") == Answer((NEW,), 2)


def test_a_frozen_server_in_real_time(dnsmasq, make):
    def resolve():
        return asyncio.run(resolver.resolve_async("master.test"))

    dnsmasq.point("master.test", OLD)
    resolver = make(dnsmasq, timeout=600, clock=time)
    resolve()
    dnsmasq.freeze()
    wait_until(lambda: resolve().stale)
    assert resolve().addresses == (OLD,)
    dnsmasq.thaw()
    dnsmasq.point("master.test", NEW)
    wait_until(lambda: resolve().addresses == (NEW,))
