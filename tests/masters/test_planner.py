"""Who is dialled when, on the pure core."""

import random

import pytest

from minionkit import UsageError
from minionkit.masters import (
    AllActive,
    Connected,
    Disconnected,
    Failover,
    Reason,
    RetryAfter,
    State,
)
from tests.masters.simulation import Agent
from tests.masters.test_selector import Custom

SITE = [f"198.51.100.{n}" for n in range(1, 31)]
A, B, C = (f"192.0.2.{n}" for n in range(1, 4))


def test_addresses_race_250_ms_apart_and_the_next_master_waits_one_head_start():
    agent = Agent(["site.test", A], dict.fromkeys(SITE, "unplugged") | {A: "up"})
    agent.dns["site.test"] = SITE
    agent.run(2.01)
    assert agent.dials[:3] == [(0, SITE[0]), (0.25, SITE[1]), (0.5, SITE[2])]
    assert agent.in_use() == [A]


def test_addresses_that_are_slow_to_refuse_do_not_lengthen_the_head_start():
    agent = Agent(["site.test", A], dict.fromkeys(SITE, "dead") | {A: "up"})
    agent.dns["site.test"], agent.latency = SITE, lambda: 0.2
    agent.run(2.7)
    assert agent.in_use() == [A]


def test_a_preferred_master_with_a_slow_handshake_wins():
    agent = Agent(["m.test", C], {A: "unplugged", B: "up", C: "up"})
    agent.dns["m.test"], agent.handshake[B] = [A, B], 1.5
    agent.run(5)
    assert agent.in_use() == [B]


@pytest.mark.parametrize("policy", [Failover(), AllActive()], ids=repr)
def test_names_that_share_an_address_take_turns_and_the_right_one_is_blamed(policy):
    agent = Agent(["old.test", "new.test"], {A: "up"}, policy=policy)
    agent.dns, agent.certificates = {"old.test": [A], "new.test": [A]}, {A: "new.test"}
    agent.run(0.1)
    assert [(t.name, t.failures) for t in agent.selector.status().targets] == [("old.test", 1)]
    agent.run(30)
    agent.selector.report_broken(agent.selector.links[0])
    agent.run(32)
    names = [event.endpoint.master.host for event in agent.events if isinstance(event, Connected)]
    assert (names, len(agent.dials)) == (["new.test", "new.test"], 3)


@pytest.mark.parametrize("fault", ["hung", "unplugged"])
def test_a_probe_that_was_lost_in_a_freeze_does_not_hold_up_a_failover(fault):
    for tenth in range(40):
        policy, rng = Failover(failback=True), random.Random(0)
        agent = Agent([A, B], {A: fault, B: "up"}, policy=policy, heartbeat=1, rng=rng)
        agent.run(10 + tenth / 10)
        agent.world |= {A: "up", B: "dead"}
        agent.selector.report_broken(agent.selector.links[0])
        agent.run(agent.now + 0.3)
        assert agent.in_use() == [A], tenth


def test_retry_after_keeps_a_fleet_away_for_that_long_and_spreads_its_return():
    returns = []
    for seed in range(30):
        agent = Agent(["m.test", B], {A: "up", B: "up"}, rng=random.Random(seed))
        agent.dns["m.test"] = [A]
        agent.run(0)
        agent.selector.report_broken(agent.selector.links[0], RetryAfter(200))
        agent.run(0)
        assert agent.in_use() == [B]
        assert agent.events[1].reason is Reason.RETRY_AFTER
        # Neither a loss, nor leaving and joining the answer or the list, cuts it short.
        agent.world[B] = "dead"
        agent.selector.set_masters([B])
        agent.run(30)
        agent.selector.set_masters([A, B])
        agent.run(241)
        returns += [at for at, address in agent.dials[1:] if address == A]
    assert len(returns) == 30
    assert 200 <= min(returns) < 210 < 230 < max(returns) <= 240


@pytest.mark.parametrize("seconds", [-1, "5", None, float("nan")])
def test_retry_after_takes_seconds(seconds):
    with pytest.raises(UsageError, match="seconds must be"):
        RetryAfter(seconds)


@pytest.mark.parametrize("masters", [[], [B, "tcp://c"], {B}, None, [C]], ids=repr)
def test_a_bad_list_changes_nothing(masters):
    policy = Custom(lambda masters: [master for master in masters if master.host != C])
    agent = Agent([A], {A: "up", B: "up"}, policy=policy)
    agent.run(1)
    before = agent.selector.status()
    with pytest.raises(UsageError):
        agent.selector.set_masters(masters)
    assert agent.selector.status() == before
    agent.run(60)
    assert not any(isinstance(event, Disconnected) for event in agent.events)


def test_a_name_added_to_the_list_is_looked_up_even_if_status_is_read_first():
    agent = Agent([A], {A: "up", B: "up"})
    agent.dns["m.test"] = [B]
    agent.run(1)
    agent.selector.set_masters("m.test")
    assert agent.selector.status().targets[-1].state is State.UNRESOLVED
    agent.run(1)
    assert agent.in_use() == [B]


def test_a_master_that_is_listed_under_a_new_name_keeps_its_link():
    agent = Agent([A], {A: "up", B: "up"})
    agent.dns["m.test"], agent.latency = [A], lambda: 0.1
    agent.run(1)
    agent.selector.set_masters([B, "m.test"])
    agent.run(60)
    assert agent.dials == [(0, A)]


def test_status_has_each_links_round_trip_time_and_age():
    agent = Agent([A, B], {A: "up", B: "up"})
    agent.latency = lambda: 0.25
    agent.run(5)
    agent.latency = lambda: 0.5
    agent.run(15.5)
    assert [(t.rtt, t.age) for t in agent.selector.status().targets] == [(0.5, 15), (None, None)]
