"""How long callers wait, and how soon they see a change, in fake time."""

import asyncio
import random

import pytest

from minionkit.resolver import Answer, ResolveError
from minionkit.resolver._internal import shared_resolver
from minionkit.testing import FakeClock, ScriptedResolver

OLD, NEW = "192.0.2.1", "192.0.2.2"


@pytest.fixture
def resolver(clock):
    resolver = ScriptedResolver(clock=clock)
    resolver.set("m.test", OLD, ttl=2)
    return resolver


@pytest.fixture(params=["blocking", "asyncio"])
def resolve(request, resolver, clock):
    if request.param == "blocking":
        return resolver.resolve
    return lambda name: clock.run(resolver.resolve_async(name))


def test_with_an_old_answer_in_hand_silence_costs_half_a_second_once(resolver, resolve, clock):
    resolve("m.test")
    resolver.hang()
    clock.advance(2)
    for _ in range(3):
        assert resolve("m.test") == Answer((OLD,), 0.5, stale=True)
        assert clock.monotonic() == 2.5
    assert resolver.queries == 4
    resolver.set("m.test", NEW, ttl=2)
    resolver.restore()
    assert resolve("m.test") == Answer((NEW,), 1.5)


def test_with_nothing_in_hand_silence_costs_the_timeout(resolver, resolve, clock):
    resolver.hang()
    with pytest.raises(ResolveError, match="did not answer"):
        resolve("m.test")
    assert clock.monotonic() == 5


def test_an_answer_that_becomes_too_old_during_the_wait_is_not_served(resolver, resolve, clock):
    resolve("m.test")
    resolver.hang()
    clock.advance(2 + 86_400 - 0.25)
    with pytest.raises(ResolveError, match="did not answer"):
        resolve("m.test")


@pytest.mark.parametrize("seed", range(40))
def test_whoever_sleeps_as_told_sees_a_change_within_the_ttl(seed):
    clock, dice = FakeClock(), random.Random(seed)
    resolver = ScriptedResolver(clock=clock)
    faults = [
        resolver.fail,
        resolver.hang,
        resolver.restore,
        lambda: resolver.hang(only="AAAA"),
        lambda: resolver.remove("m.test"),
        lambda: resolver.set("m.test", OLD, ttl=2),
    ]

    async def follow():
        while True:
            try:
                answer = await resolver.resolve_async("m.test")
            except ResolveError as error:
                await asyncio.sleep(error.retry_after)
                continue
            if answer.addresses == (NEW,):
                return
            assert answer.addresses == (OLD,)
            await asyncio.sleep(answer.ttl)

    async def main():
        resolver.set("m.test", OLD, ttl=2)
        follower = asyncio.create_task(follow())
        for _ in range(6):
            await asyncio.sleep(dice.uniform(0, 8))
            dice.choice(faults)()
        await asyncio.sleep(dice.uniform(0, 8))
        resolver.set("m.test", NEW, ttl=2)
        resolver.restore()
        changed = clock.monotonic()
        await follower
        return clock.monotonic() - changed

    assert clock.run(main()) <= 2


def wait_as_told(resolver, clock):
    try:
        wait = resolver.resolve("m.test").ttl
    except ResolveError as error:
        wait = error.retry_after
    clock.advance(wait)
    return wait


def test_early_lookups_are_limited_however_many_ask(resolver, clock):
    resolver.set("m.test", OLD, ttl=300)

    def next_wait():
        resolver.resolve("m.test")
        for _ in range(100):
            resolver.expire("m.test")
            resolver.resolve("m.test")
        return wait_as_told(resolver, clock)

    assert [next_wait() for _ in range(6)] == [1, 2, 4, 8, 8, 8]
    assert resolver.queries == 12
    assert wait_as_told(resolver, clock) == 300  # a whole TTL without complaint
    assert next_wait() == 1


def test_expiring_never_lengthens_a_ttl_or_makes_an_answer_stale(resolver, clock):
    resolver.expire("m.test")  # not cached yet
    for _ in range(5):
        resolver.resolve("m.test")
        resolver.expire("m.test")
        assert wait_as_told(resolver, clock) <= 2
    resolver.set("m.test", OLD, ttl=300)
    resolver.resolve("m.test")
    resolver.fail()
    clock.advance(10)
    resolver.expire("m.test")
    assert resolver.resolve("m.test") == Answer((OLD,), 1, stale=False)


@pytest.mark.parametrize("fault", [lambda r: r.remove("m.test"), ScriptedResolver.fail])
def test_failing_lookups_back_off_after_a_minute(resolver, clock, fault):
    for _ in range(2):
        assert wait_as_told(resolver, clock) == 2
        fault(resolver)
        waits = [wait_as_told(resolver, clock) for _ in range(65)]
        assert waits == [1] * 60 + [2, 4, 8, 8, 8]
        resolver.restore()
        resolver.set("m.test", OLD, ttl=2)


def test_expiring_does_not_undo_the_back_off(resolver, clock):
    resolver.remove("m.test")
    for _ in range(70):
        wait_as_told(resolver, clock)
    with pytest.raises(ResolveError):
        resolver.resolve("m.test")
    resolver.expire("m.test")
    assert wait_as_told(resolver, clock) == 8


def test_those_with_one_clock_share_a_resolver(clock):
    resolver = shared_resolver(clock)
    assert shared_resolver(clock) is resolver
    assert shared_resolver(FakeClock()) is not resolver
