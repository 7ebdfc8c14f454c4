"""Random faults and whole fleets, on the pure core."""

import itertools
import random
from collections import Counter

import pytest

from minionkit.masters import (
    AllActive,
    Connected,
    Disconnected,
    Distributed,
    Failover,
    Reason,
    Shuffled,
)
from tests.masters.simulation import Agent

ADDRESSES = [f"192.0.2.{n}" for n in range(1, 41)]
A, B, C, D = ADDRESSES[:4]
POLICIES = [
    Failover(),
    Failover(failback=True),
    Shuffled(),
    Distributed(failback=True),
    AllActive(),
]


FAULTS = ["dead", "hung", "unplugged", "busy"]
MOVES = (Reason.DNS, Reason.FAILBACK, Reason.NEW_LIST)


def random_records(rng, addresses):
    """No such name, a fixed answer, or a pool that answers with a changing part of itself."""
    if rng.random() < 0.6:
        return rng.sample(addresses, rng.randint(0, 3))
    pool, size = rng.sample(addresses, rng.randint(2, len(addresses))), rng.randint(1, 2)
    return lambda: rng.sample(pool, size)


def upset(agent, rng, addresses, names):
    """One random fault, repair or new list."""
    kind = rng.random()
    if kind < 0.5:
        agent.world[rng.choice(addresses)] = rng.choice(["up", "up", "up", *FAULTS])
    elif kind < 0.8:
        agent.dns[rng.choice(names)] = random_records(rng, addresses)
    elif kind < 0.9:
        agent.selector.set_masters(rng.sample(names, rng.randint(1, len(names))))
    elif agent.open:
        agent.selector.report_broken(rng.choice(agent.open))


def assert_events_pair_up(events, most):
    current = []
    for event in events:
        if isinstance(event, Connected):
            current.append(event.link)
            assert len(current) <= most + (event.reason in MOVES)
        elif isinstance(event, Disconnected):
            current.remove(event.link)
            assert current or event.reason not in MOVES, "a move left a gap"
    assert current == []


# The manual's bound, in heartbeats: 4 to give up a silent link, 5 of backoff, a TTL of 2, a head
# start for each of the 3 masters, and a quarter to connect. A name that is refused costs one more
# backoff.
BOUND, WRONG_NAME = 4 + 5 + 2 + 3 / 4 + 1 / 4, 5


def hide(agent, rng, steady, name, others):
    """Make `steady` reachable under `name`, in an awkward way. Returns the extra time allowed."""
    kind = rng.choice(["crowded", "rotating", "slow", "shared", "vanishing"])
    agent.world[steady], agent.dns[name] = "up", [*rng.sample(others, 2), steady]
    if kind == "rotating":
        answers = itertools.cycle([[others[0]], [others[1]], [steady]])
        agent.dns[name] = lambda: next(answers)
        return 2 * agent.ttl  # until an answer has named it
    if kind == "slow":
        agent.handshake[steady] = 1.5
        return 1.5
    if kind == "shared":
        agent.dns["alias.test"], agent.certificates[steady] = [steady], name
        return WRONG_NAME
    if kind == "vanishing":
        agent.run(agent.now + 5)  # lookups with the old latency end, and one more is made
        answers = iter([agent.dns[name]])
        agent.dns[name] = lambda: next(answers, None)
    return 0


@pytest.mark.parametrize("policy", POLICIES, ids=repr)
def test_an_agent_is_connected_within_the_bound_whenever_some_master_stays_reachable(policy):
    for seed in range(40):
        rng, addresses, names = random.Random(seed), ADDRESSES[:6], ["a.test", "b.test", "c.test"]
        world = dict.fromkeys(addresses, "up")
        agent = Agent(names, world, agent_id=f"id-{seed}", policy=policy, heartbeat=1, rng=rng)
        # Some calls return long after their deadline.
        agent.latency = lambda rng=rng: rng.choice([0, 0, 0.01, 0.1, 0.3, 0.3, 2.5])
        for _ in range(60):
            upset(agent, rng, addresses, names)
            agent.run(agent.now + rng.expovariate(1))

        agent.latency = lambda rng=rng: rng.uniform(0, 0.1)
        steady, name = rng.choice(addresses), rng.choice(names)
        addresses.remove(steady)
        names.remove(name)
        agent.selector.set_masters(["alias.test", *rng.sample([name, names[0]], 2)])
        agent.dns[names[0]] = random_records(rng, addresses)
        extra = hide(agent, rng, steady, name, addresses)
        world |= {address: rng.choice(FAULTS) for address in addresses}
        deadline = agent.now + BOUND + extra
        while agent.now < deadline:
            agent.dns[names[0]] = random_records(rng, addresses)
            world[rng.choice(addresses)] = rng.choice(FAULTS)
            agent.run(min(agent.now + 1, deadline))
        assert agent.in_use() == [steady], f"seed {seed}\n{agent.selector.status()}"

        agent.selector.stop()
        agent.run(agent.now + 10)
        assert agent.open == []
        assert_events_pair_up(agent.events, most=4 if isinstance(policy, AllActive) else 1)


def test_all_active_settles_on_one_link_for_each_master_however_the_names_were_moved():
    addresses, names = ADDRESSES[:5], ["a.test", "b.test", "c.test"]
    for seed in range(100):
        rng, world = random.Random(seed), dict.fromkeys(addresses, "up")
        agent = Agent(names, world, policy=AllActive(), heartbeat=1, rng=rng)
        agent.latency, agent.dns = lambda: 0.01, {name: [A] for name in names}
        for _ in range(6):
            for name in rng.sample(names, 2):
                agent.dns[name] = rng.sample(addresses, rng.choice([1, 1, 2]))
            agent.selector.set_masters(listed := rng.sample(names, rng.randint(1, 3)))
            world[rng.choice(addresses)] = rng.choice(FAULTS[:3])
            agent.run(agent.now + rng.choice([0.3, 3]))
            world |= dict.fromkeys(addresses, "up")
            agent.run(agent.now + 10)
            in_use, answers = set(agent.in_use()), [set(agent.dns[name]) for name in listed]
            assert all(in_use & answer for answer in answers), f"seed {seed}"
            assert in_use <= set.union(*answers), f"seed {seed}"
            assert len(in_use) <= len(listed), f"seed {seed}"


def test_two_names_that_swap_addresses_keep_their_links():
    agent = Agent(["a.test", "b.test"], {A: "up", B: "up"}, policy=AllActive())
    for first, second in ((A, B), (B, A)):
        agent.dns = {"a.test": [first], "b.test": [second]}
        agent.run(agent.now + 30)
    assert (sorted(agent.in_use()), len(agent.dials)) == ([A, B], 2)


def test_many_hanging_addresses_do_not_starve_the_last():
    world = dict.fromkeys(ADDRESSES, "hung")
    agent = Agent(ADDRESSES, world, heartbeat=1)
    agent.run(100)
    world[ADDRESSES[-1]] = "up"
    agent.run(111)
    assert agent.in_use() == ADDRESSES[-1:]


@pytest.mark.parametrize("masters", [[A], [A, B]], ids=len)
def test_masters_that_answer_once_and_die_are_backed_off_from(masters):
    agent = Agent(masters, {A: "up", B: "up"}, heartbeat=1, rng=random.Random(0))
    for tenth in range(600):
        agent.run(tenth / 10)
        for link in agent.selector.links:
            agent.selector.report_broken(link)
    assert len(agent.dials) < 25 * len(masters)


@pytest.mark.parametrize("down", [1, 3, 8])
@pytest.mark.parametrize(("up", "most"), [(2, 0), (3, 2), (5, 2), (10, 4), (30, 4)])
def test_a_flapping_master_draws_an_agent_back_only_a_few_times(up, down, most):
    policy, rng = Failover(failback=True), random.Random(0)
    agent = Agent([A, B], {A: "up", B: "up"}, policy=policy, heartbeat=1, rng=rng)
    for _ in range(30):
        agent.run(agent.now + up)
        agent.world[A] = "dead"
        agent.run(agent.now + down)
        agent.world[A] = "up"
    moves = [e for e in agent.events if isinstance(e, Connected) and e.reason is Reason.FAILBACK]
    assert len(moves) <= most


def dials_by_second(size, masters, fault, *, until=670, **options):
    """How many agents dial in each second, when all masters fail at 0 and return at 600."""
    rng, seconds = random.Random(0), Counter()
    for _ in range(size):
        agent = Agent(masters, dict.fromkeys(masters, "up"), rng=rng, **options)
        agent.run(0)
        agent.dials.clear()
        agent.world |= dict.fromkeys(masters, fault)
        for link in agent.selector.links:
            agent.selector.report_broken(link)
        agent.run(600)
        agent.world |= dict.fromkeys(masters, "up")
        while not agent.selector.links:
            assert agent.now < until
            agent.run(agent.now + 20)
        seconds.update({int(at) for at, _ in agent.dials})
    return seconds


@pytest.mark.slow
def test_no_second_after_a_ten_minute_outage_sees_5_percent_of_10000_agents_dial():
    seconds = dials_by_second(10_000, [A], "dead", until=661)
    assert sum(seconds[second] for second in range(600, 661)) == 10_000
    assert max(seconds[second] for second in range(300, 661)) <= 500


@pytest.mark.parametrize(
    ("masters", "fault", "policy"),
    [
        ([A, B, C], "dead", Failover(failback=True)),
        ([A, B], "dead", AllActive()),
        ([A], "unplugged", Failover()),
    ],
)
def test_the_same_holds_for_more_masters_and_for_silence(masters, fault, policy):
    seconds = dials_by_second(500, masters, fault, policy=policy)
    assert max(seconds[second] for second in range(600, 661)) <= 25


@pytest.mark.parametrize(("spread", "most"), [(0, 100), (30, 100)])
def test_spread_staggers_even_the_first_failover(spread, most):
    rng, seconds = random.Random(0), Counter()
    for _ in range(2_000 if spread else 100):
        agent = Agent([A, B], {A: "up", B: "up"}, spread=spread, heartbeat=60, rng=rng)
        agent.run(0)
        agent.world[A] = "dead"
        agent.selector.report_broken(agent.selector.links[0])
        agent.run(spread)
        assert agent.dials[1][1] == B
        seconds[int(agent.dials[1][0])] += 1
    assert len(seconds) == max(spread, 1)
    assert max(seconds.values()) <= most
