"""A tracker and a fleet of selectors, each with every default: no healthy agent is ever lost."""

import random

import pytest

from minionkit.presence import PresenceTracker
from tests.masters.simulation import Agent

MASTER, AGENTS = "192.0.2.1", 100


class Fleet:
    """Agents whose answered pings are heartbeats, and a master that polls once a second."""

    def __init__(self, heartbeat, handshake):
        self.now, self.interval, self.lost = 0, heartbeat, {}
        self.world = {MASTER: "up"}
        self.tracker = PresenceTracker(interval=heartbeat, clock=self)
        self.agents = []
        for n in range(AGENTS):
            agent = Agent(MASTER, self.world, heartbeat=heartbeat, rng=random.Random(n))
            agent.now, agent.handshake[MASTER] = -n / AGENTS * heartbeat, handshake
            agent.on_answer = lambda n=n: self.tracker.heard(f"agent-{n}")
            self.agents.append(agent)

    def monotonic(self):
        return self.now

    time = monotonic

    def run(self, heartbeats):
        for _ in range(heartbeats * 4):
            self.now += self.interval / 4
            for agent in self.agents:
                agent.run(self.now)
            if self.world[MASTER] == "up":
                self.lost |= dict.fromkeys(self.tracker.poll().lost, self.now)


@pytest.fixture(params=[(10, 0), (10, 17), (1, 0.5)], ids=["quick", "slow handshake", "1 s beats"])
def fleet(request):
    fleet = Fleet(*request.param)
    fleet.run(5)
    assert len(fleet.tracker.present()) == AGENTS
    return fleet


def test_a_nat_that_forgets_its_flows_causes_no_alarm(fleet):
    for agent in fleet.agents:
        agent.forgotten = list(agent.open)
    fleet.run(12)
    assert {len(agent.dials) for agent in fleet.agents} == {2}
    assert (fleet.lost, len(fleet.tracker.agents("present"))) == ({}, AGENTS)


@pytest.mark.parametrize("fault", ["dead", "unplugged"])
@pytest.mark.parametrize("heartbeats", [1, 30])
def test_a_restart_of_the_master_causes_no_alarm(fleet, fault, heartbeats):
    snapshot = fleet.tracker.snapshot()
    fleet.world[MASTER] = fault
    fleet.run(heartbeats)
    fleet.world[MASTER] = "up"
    fleet.tracker = PresenceTracker(interval=fleet.interval, clock=fleet)
    fleet.tracker.restore(snapshot)
    fleet.run(12)
    assert (fleet.lost, len(fleet.tracker.agents("present"))) == ({}, AGENTS)


def test_a_dead_agent_is_lost_after_seven_intervals(fleet):
    del fleet.agents[0]
    last_heard = fleet.tracker.status("agent-0").last_heard.timestamp()
    fleet.run(12)
    assert fleet.lost == {"agent-0": last_heard + 7.25 * fleet.interval}
