"""Testing your own agent's failover and schedule, with hours passing in milliseconds.

Run it with `pytest examples/test_my_agent.py`. The `minionkit_*` fixtures come with the package.
"""

import contextlib

import pytest

from minionkit.masters import Connector, MasterSelector
from minionkit.scheduler import Runner, Scheduler
from minionkit.testing import simulate

HOUR = 3600
JOBS = {
    "report": {"function": "disk.report", "minutes": 10},
    "backup": {"function": "disk.backup", "cron": "30 2 * * *", "splay": 600},
}


class MyAgent(contextlib.ExitStack):
    """The code under test. It is handed its store, clock, resolver and transport."""

    def __init__(self, store, clock, resolver, transport):
        super().__init__()
        self.reported_to = []
        scheduler = Scheduler(agent_id="web-1", timezone="UTC", clock=clock)
        self.connector = Connector(
            MasterSelector(["main.example", "standby.example"], clock=clock),
            dial=transport.dial,
            ping=transport.ping,
            close=transport.close,
            resolver=resolver,
        )
        functions = {"disk.report": self.report, "disk.backup": lambda: None}
        self.enter_context(self.connector)
        self.runner = self.enter_context(Runner(scheduler, functions, schedule=store.read))

    def report(self):
        self.reported_to.append(self.connector.wait(timeout=60).address)


@pytest.fixture
def agent(minionkit_store, minionkit_clock, minionkit_resolver, minionkit_masters):
    minionkit_store.sync("pillar", JOBS)
    for name, address in [("main.example", "192.0.2.1"), ("standby.example", "192.0.2.2")]:
        minionkit_resolver.set(name, address, ttl=300)
        minionkit_masters.start(address)
    with MyAgent(minionkit_store, minionkit_clock, minionkit_resolver, minionkit_masters) as agent:
        minionkit_clock.advance(1)
        yield agent


def test_no_report_is_lost_when_the_master_freezes(agent, minionkit_clock, minionkit_masters):
    minionkit_masters.hang("192.0.2.1")
    minionkit_clock.advance(HOUR / 2)
    assert agent.reported_to == ["192.0.2.1", "192.0.2.2", "192.0.2.2", "192.0.2.2"]


def test_it_follows_a_master_that_moves(
    agent, minionkit_clock, minionkit_masters, minionkit_resolver
):
    minionkit_masters.start("192.0.2.9")
    minionkit_resolver.set("main.example", "192.0.2.9", ttl=300)
    minionkit_clock.advance(600)
    assert agent.reported_to == ["192.0.2.1", "192.0.2.9"]


def test_a_damaged_store_stops_no_job(agent, minionkit_clock, minionkit_store):
    minionkit_store.damage()
    minionkit_clock.advance(600)
    assert agent.runner.problems()
    assert len(agent.reported_to) == 2


def test_the_backup_runs_every_night_despite_daylight_saving():
    year = simulate({"backup": JOBS["backup"]}, days=365, timezone="Europe/Berlin")
    assert len({time.date() for time in year.times("backup")}) == len(year.runs) == 365
