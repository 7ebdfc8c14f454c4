"""The core by itself: its options, its policies and what it says."""

import itertools
import random
from collections import Counter

import pytest

from minionkit import UsageError
from minionkit.masters import (
    AllActive,
    AttemptFailed,
    Cancel,
    Close,
    Connected,
    Dial,
    Disconnected,
    Distributed,
    Endpoint,
    Failover,
    Lookup,
    Master,
    MasterSelector,
    Ping,
    Policy,
    Reason,
    Shuffled,
    State,
)
from minionkit.resolver import Answer, SrvAnswer, SrvTarget
from minionkit.testing import FakeClock
from tests.masters.simulation import Agent

A, B, C, D = (f"192.0.2.{n}" for n in range(1, 5))
IDS = [f"web-{n}" for n in range(2000)]


def first_choice(masters, srv=(), **options):
    selector = MasterSelector(masters, clock=FakeClock(), **options)
    (step,) = selector.due()
    if isinstance(step, Lookup):
        selector.finish(step, SrvAnswer(tuple(srv), ttl=30))
        (step,) = selector.due()
    return step.endpoint.address


def test_driving_it_by_hand():
    clock = FakeClock()
    selector = MasterSelector("salt.test", clock=clock)
    assert selector.next_wakeup() == 0
    (lookup,) = selector.due()
    assert (lookup.name, lookup.srv, selector.next_wakeup()) == ("salt.test", False, None)
    selector.finish(lookup, Answer((A,), ttl=300))
    (dial,) = selector.due()
    endpoint = Endpoint(Master("salt.test", 4506), A)
    assert (type(dial), dial.endpoint, dial.timeout) == (Dial, endpoint, 20)
    selector.finish(dial, "link")
    selector.finish(dial, "reported twice")
    (ping,) = selector.due()
    assert (type(ping), selector.links) == (Ping, ())
    selector.finish(ping)
    assert selector.due() == [Connected(endpoint, "link", Reason.START)]
    assert (selector.links, selector.next_wakeup()) == (("link",), 10)
    clock.advance(10)
    selector.due()
    selector.stop()
    assert [type(step) for step in selector.due()] == [Disconnected, Cancel, Close]
    assert selector.next_wakeup() is None


@pytest.mark.parametrize("stall", [0.7, 3600])
def test_a_stalled_process_does_not_blame_its_master(stall):
    agent = Agent([A], {A: "up"}, heartbeat=1, misses=1)
    agent.run(0.5)
    agent.world[A] = "hung"
    agent.run(1.5)
    agent.world[A] = "up"
    agent.now += stall
    agent.run(agent.now + 10)
    assert [type(event) for event in agent.events] == [Connected]


def test_srv_targets_are_looked_up_without_search_domains():
    selector = MasterSelector(["_salt._tcp.test", "listed"], clock=FakeClock())
    srv, listed = selector.due()
    selector.finish(srv, SrvAnswer((SrvTarget("a.test", 1),), ttl=30))
    (target,) = selector.due()
    assert (listed.name, target.name) == ("listed", "a.test.")
    selector.finish(target, Answer((A,), ttl=30))
    assert [dial.endpoint for dial in selector.due()] == [Endpoint(Master("a.test", 1), A)]


def test_a_slow_lookup_of_the_first_master_keeps_the_order():
    clock = FakeClock()
    selector = MasterSelector(["a.test", B], clock=clock)
    (lookup,) = selector.due()
    clock.advance(1.9)
    assert selector.due() == []
    selector.finish(lookup, Answer((A,), ttl=30))
    assert [dial.endpoint.address for dial in selector.due()] == [A]


@pytest.mark.parametrize("policy", [Failover(), AllActive()], ids=repr)
def test_a_renamed_srv_target_keeps_its_link_while_the_new_name_is_looked_up(policy):
    agent = Agent("_salt._tcp.test", {A: "up", B: "up"}, policy=policy)
    agent.latency = lambda: 0.1
    agent.dns = {"old.test": [A], "new.test": [A], "b.test": [B]}
    for name in ("old.test", "new.test"):
        agent.dns["_salt._tcp.test"] = [SrvTarget(name, 1, 10), SrvTarget("b.test", 1, 20)]
        agent.run(agent.now + 30)
    assert len(agent.dials) == len(agent.selector.links)
    assert not any(isinstance(event, Disconnected) for event in agent.events)


def test_backoff_doubles_up_to_a_cap_with_jitter():
    agent = Agent([A], {A: "dead"}, rng=random.Random(0))
    agent.run(3000)
    times = [at for at, _ in agent.dials]
    waits = [later - at for at, later in itertools.pairwise(times)]
    for n, wait in enumerate(waits):
        assert 2 / 3 <= wait / min(2**n, 50) <= 1
    assert max(waits[6:]) - min(waits[6:]) > 12


def test_status_says_which_why_and_what_next():
    world = {A: "dead", B: "up", C: "up"}
    policy, rng = Failover(failback=True), random.Random(0)
    agent = Agent([A, "b.test", C, "gone.test"], world, policy=policy, rng=rng)
    agent.dns["b.test"] = [B]
    agent.run(0.5)
    assert str(agent.selector.status()).splitlines() == [
        "192.0.2.1:4506: waiting, next dial in 0.4 s; 1 failed, the last with "
        "ConnectionRefusedError",
        "b.test:4506 at 192.0.2.2: connected (start), next ping in 9.5 s",
        "192.0.2.3:4506: standby",
        "gone.test: unresolved, next lookup in 0.5 s; 1 failed, the last with "
        "ResolveError: no such name",
    ]
    world[A] = "up"
    agent.run(15)
    assert agent.selector.status().targets[0].state is State.PROBING
    assert [e.name for e in agent.events if isinstance(e, AttemptFailed)].count("gone.test") == 1


def test_text_from_the_network_is_made_safe_and_links_stay_out_of_reprs():
    endpoint = Endpoint(Master("2001:db8::1", 4506), "2001:db8::1")
    event = Disconnected(endpoint, "secret", Reason.BROKEN, OSError("\x1b[2J\n" + "x" * 9999))
    assert str(event).startswith(r"disconnected from [2001:db8::1]:4506 (broken): OSError: \x1b")
    assert len(str(event)) < 400
    assert "secret" not in repr(event)


def test_shuffled_spreads_evenly():
    rng = random.Random(0)
    counts = Counter(first_choice([A, B, C, D], policy=Shuffled(), rng=rng) for _ in IDS)
    assert sorted(counts.values()) == pytest.approx([500] * 4, abs=70)


def test_distributed_is_even_and_moves_only_the_agents_of_a_removed_master():
    def choices(masters):
        return [first_choice(masters, policy=Distributed(), agent_id=id_) for id_ in IDS]

    before, after = choices([A, B, C, D]), choices([D, B, A])
    assert sorted(Counter(before).values()) == pytest.approx([500] * 4, abs=70)
    assert all(old in (new, C) for old, new in zip(before, after, strict=True))
    assert {new for old, new in zip(before, after, strict=True) if old == C} == {A, B, D}
    # A change to the hash would move every fleet at its next upgrade.
    assert "".join(address[-1] for address in before[:12]) == "411123414142"


@pytest.mark.parametrize(
    ("weights", "shares"), [((60, 30, 10), (1200, 600, 200)), ((0, 0, 0), (667,) * 3)]
)
def test_srv_weights_share_out_the_best_priority(weights, shares):
    srv = [SrvTarget(a, 1, 10, weight) for a, weight in zip((A, B, C), weights, strict=True)]
    srv.append(SrvTarget(D, 1, 20, 60_000))
    counts = Counter(first_choice("_salt._tcp.test", srv, agent_id=id_) for id_ in IDS)
    assert [counts[A], counts[B], counts[C]] == pytest.approx(shares, abs=70)
    assert counts[D] == 0


class Custom(Policy):
    def __init__(self, choose):
        self.choose = choose

    def order(self, masters, agent_id, rng):
        return self.choose(masters)


def test_a_policy_of_ones_own():
    assert first_choice([A, B, C], policy=Custom(reversed)) == C


@pytest.mark.parametrize("result", [None, [], [A], [Master(B, 4506)]], ids=repr)
def test_a_policy_must_return_masters_that_it_was_given(result):
    with pytest.raises(UsageError, match=r"Custom\.order must return"):
        MasterSelector([A], policy=Custom(lambda masters: result))


def test_a_policy_that_fails_on_srv_records_strands_nobody(caplog):
    policy = Custom(lambda masters: masters and 1 / 0)
    assert first_choice("_salt._tcp.test", [SrvTarget(A, 1)], policy=policy) == A
    assert "ZeroDivisionError" in caplog.text


def test_a_policy_is_not_asked_to_order_nothing():
    policy = Custom(lambda masters: [masters[0]])
    assert first_choice("_salt._tcp.test", [SrvTarget(A, 1)], policy=policy) == A


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"masters": []}, "no master is listed"),
        ({"masters": None}, "a master must be text"),
        ({"masters": [(A, 4506)]}, "a master must be text"),
        ({"masters": {A, B}}, "no order"),
        ({"masters": [""]}, "empty"),
        ({"masters": ["a.test:99999"]}, "port"),
        ({"masters": ["tcp://a.test:1"]}, "scheme"),
        ({"masters": ["_salt._tcp.test:1"]}, "SRV name"),
        ({"port": 0}, "port must be"),
        ({"agent_id": 7}, "agent_id must be"),
        ({"policy": Failover}, "policy must be"),
        ({"policy": "failover"}, "policy must be"),
        ({"policy": Distributed()}, "pass agent_id"),
        ({"policy": Distributed(), "masters": "_salt._tcp.test"}, "pass agent_id"),
        ({"heartbeat": 0}, "heartbeat must be"),
        ({"misses": 0}, "misses must be"),
        ({"probes": 1.5}, "probes must be"),
        ({"connect_timeout": -1}, "connect_timeout must be"),
        ({"max_backoff": float("inf")}, "max_backoff must be"),
        ({"probe_interval": "3"}, "probe_interval must be"),
        ({"spread": None}, "spread must be"),
        ({"follow_dns": "false"}, "follow_dns must be"),
        ({"rng": 7}, "rng must be"),
    ],
)
def test_bad_options_are_refused_by_name(options, message):
    with pytest.raises(UsageError, match=message):
        MasterSelector(**{"masters": [A]} | options)
