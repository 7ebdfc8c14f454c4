"""Rotating pools, re-pointed names and names that fail, on the pure core."""

import itertools
import random

import pytest

from minionkit.masters import AllActive, Disconnected, Failover, State
from minionkit.resolver import SrvTarget
from tests.masters.simulation import Agent

POOL = [f"192.0.2.{n}" for n in range(1, 201)]
A, B, C, D = POOL[:4]


def agent_of(records, *, ttl=5, masters="m.test", state="up", **options):
    agent = Agent(masters, dict.fromkeys(POOL, state), rng=random.Random(0), **options)
    agent.dns["m.test"], agent.ttl = records, ttl
    return agent


def moves_in(agent, seconds):
    agent.events.clear()
    agent.run(agent.now + seconds)
    return sum(isinstance(event, Disconnected) for event in agent.events)


def rotating(pool, size=1, repeats=1, seed=0):
    rng = random.Random(seed)
    answers = (a for _ in itertools.count() for a in [rng.sample(pool, size)] * repeats)
    return lambda: next(answers)


@pytest.mark.parametrize(
    ("pool", "size", "repeats", "ttl"),
    [
        (POOL[:2], 1, 1, 5),
        (POOL[:3], 1, 1, 60),
        (POOL[:3], 1, 12, 5),
        (POOL[:2], 1, 6, 5),
        (POOL, 1, 6, 5),
        (POOL[:10], 3, 1, 5),
        (POOL, 1, 1, 15),
        ([A] * 9 + [B], 1, 1, 5),
    ],
    ids=[
        "two",
        "long TTL",
        "sticky",
        "sticky two",
        "sticky huge",
        "three of ten",
        "huge",
        "weighted",
    ],
)
def test_a_pool_stops_moving_a_healthy_link(pool, size, repeats, ttl):
    agent = agent_of(rotating(pool, size, repeats), ttl=ttl)
    assert moves_in(agent, 3600) < 20
    assert moves_in(agent, 3600) <= 2


@pytest.mark.parametrize("policy", [Failover(), Failover(failback=True)], ids=repr)
def test_so_does_a_pool_of_srv_targets(policy):
    agent = agent_of(None, masters="_salt._tcp.test", policy=policy, agent_id="web-1")
    agent.dns["_salt._tcp.test"] = rotating([SrvTarget(a, 1, 1, 1) for a in POOL[:6]], 2)
    assert moves_in(agent, 1800) < 20
    assert moves_in(agent, 1800) == 0


@pytest.mark.parametrize(
    ("addresses", "pause"),
    [([B, A] * 4, 0), ([B, A] * 7, 30), ([B, A] * 10, 700), (POOL[1:16], 20)],
)
def test_a_name_that_is_re_pointed_again_and_again_is_followed_each_time(addresses, pause):
    agent = agent_of([A])
    agent.run(60.1)
    for address in addresses:
        agent.dns["m.test"] = [address]
        agent.run(agent.now + agent.ttl)
        assert agent.in_use() == [address]
        agent.run(agent.now + pause)


@pytest.mark.parametrize("new", [[D], rotating(POOL[3:6])], ids=["to one", "to a pool"])
def test_a_pool_that_is_re_pointed_is_followed_within_the_ttl(new):
    agent = agent_of(rotating([A, B, C]))
    agent.run(600.1)
    agent.dns["m.test"] = new
    agent.run(605.1)
    assert agent.in_use()[0] in POOL[3:6]
    assert moves_in(agent, 600) == 0


@pytest.mark.parametrize("new", [[D], rotating(POOL[3:6])], ids=["to one", "to a pool"])
def test_a_pool_that_was_never_fully_known_is_followed_in_the_end(new):
    answers = ([address] for address in POOL[6:10] * 5 + POOL[10:])
    agent = agent_of(lambda: next(answers))
    agent.run(120)
    agent.dns["m.test"] = new
    assert moves_in(agent, 1200) == 1
    assert agent.in_use()[0] in POOL[3:6]


def test_a_pool_that_keeps_gaining_members_stops_moving_a_healthy_link_too():
    rng = random.Random(0)
    agent = agent_of(lambda: [rng.choice(POOL[: 3 + int(agent.now // 400)])])
    assert moves_in(agent, 1800) < 20
    assert moves_in(agent, 1800) == 0


def test_an_endless_pool_of_srv_targets_does_not_starve_a_standby():
    agent = agent_of(None, masters=["_salt._tcp.test", POOL[-1]], ttl=1, state="unplugged")
    targets = (SrvTarget(address, 1) for address in POOL)
    agent.dns["_salt._tcp.test"] = lambda: list(itertools.islice(targets, 4))
    agent.world[POOL[-1]] = "up"
    agent.run(2.1)
    assert agent.in_use() == [POOL[-1]]


def test_a_renamed_master_keeps_its_link_and_frees_the_link_of_a_removed_one():
    agent = agent_of([A], masters=["m.test", B], policy=AllActive())
    agent.run(1)
    agent.selector.set_masters([A])
    agent.run(2)
    assert (agent.in_use(), len(agent.dials)) == ([A], 2)


def test_a_removed_master_is_left_though_a_connected_name_has_its_address_too():
    agent = agent_of([A, B], masters=["m.test", B], policy=AllActive())
    agent.run(1)
    assert agent.in_use() == [A, B]
    agent.selector.set_masters(["m.test"])
    agent.run(2)
    assert agent.in_use() == [A]


def test_a_pool_fails_over_to_a_member_that_the_answer_leaves_out():
    agent = agent_of(rotating([A, B, C]))
    agent.run(600.1)
    (used,) = agent.in_use()
    agent.dns["m.test"] = [used]
    agent.run(610.1)
    agent.world[used] = "dead"
    agent.selector.report_broken(agent.selector.links[0])
    agent.run(610.2)
    assert len(agent.in_use()) == 1


def test_rotation_does_not_reset_the_backoff_of_a_dead_pool():
    agent = agent_of(rotating([A, B, C]), ttl=1, state="dead")
    agent.run(300)
    agent.dials.clear()
    agent.run(900)
    assert len(agent.dials) <= 3 * 600 / 33


def test_what_is_remembered_of_an_endless_pool_is_bounded():
    addresses = (f"2001:db8::{n:x}" for n in itertools.count(1))

    def answer():
        agent.world[address := next(addresses)] = "up"
        return [address]

    agent = agent_of(answer, ttl=1)
    agent.run(300)
    assert len(agent.selector.status().targets) <= 66


def test_a_handshake_that_outlasts_the_answer_is_finished():
    answers = ([address] for address in POOL)
    agent = agent_of(lambda: next(answers), ttl=1)
    agent.handshake = dict.fromkeys(POOL, 3)
    agent.run(3.1)
    assert agent.in_use() == [A]


def test_an_address_that_a_name_has_left_is_not_dialled():
    agent = agent_of([A])
    agent.run(60)
    agent.dns["m.test"] = [B]
    agent.run(70)
    agent.world[B] = "dead"
    agent.run(200)
    assert agent.in_use() == []


@pytest.mark.parametrize("policy", [Failover(), AllActive()], ids=repr)
def test_known_addresses_are_a_last_resort_for_a_while(policy):
    agent = agent_of([A, B], policy=policy)
    agent.run(1)
    agent.dns["m.test"], agent.world[A] = None, "dead"
    agent.run(20)
    assert agent.in_use() == [B]
    agent.world[B] = "dead"
    agent.run(1000)
    assert [target.state for target in agent.selector.status().targets] == [State.UNRESOLVED]


@pytest.mark.parametrize(("ago", "in_use"), [(10, [A]), (100, [])])
def test_so_is_an_address_that_left_the_answer_a_moment_before(ago, in_use):
    agent = agent_of([A])
    agent.run(1)
    agent.dns["m.test"] = [B]
    agent.run(ago)
    agent.dns["m.test"], agent.world[B] = None, "dead"
    agent.run(ago + 30)
    assert agent.in_use() == in_use


def test_a_last_resort_comes_after_the_masters_that_resolve():
    agent = agent_of([A, B], masters=["m.test", C], policy=Failover(failback=True))
    agent.run(1)
    agent.dns["m.test"], agent.world[A] = None, "dead"
    agent.run(100)
    assert agent.in_use() == [C]


def test_a_name_that_comes_back_is_dialled_at_once():
    agent = agent_of([A], state="dead")
    agent.run(300)
    agent.dns["m.test"] = None
    agent.run(320)
    agent.dns["m.test"], agent.world[A] = [A], "up"
    agent.run(321)
    assert agent.in_use() == [A]


def test_a_name_is_asked_again_early_only_while_all_its_addresses_fail():
    agent = agent_of([A, B], ttl=3600)
    agent.world[A] = "dead"
    agent.run(100)
    assert agent.lookups == [0]
    agent.world[B] = "dead"
    agent.run(700)
    assert 20 <= len(agent.lookups) <= 30
    agent.dns["m.test"] = [C]
    agent.run(730)
    assert agent.in_use() == [C]
    agent.lookups.clear()
    agent.run(2000)
    assert agent.lookups == []
