"""How long callers wait, and how soon they see a change, in fake time."""

import asyncio
import random

import pytest

from minionkit.resolver import Answer, ResolveError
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
