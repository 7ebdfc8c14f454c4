"""Plays scenarios.yaml through the blocking and the asyncio driver, in fake time."""

import asyncio
import random
from pathlib import Path

import pytest
import yaml

from minionkit.masters import (
    AllActive,
    AsyncConnector,
    Connected,
    Connector,
    Disconnected,
    Failover,
    MasterSelector,
)
from minionkit.resolver import SrvTarget
from minionkit.testing import FakeClock, ScriptedMasters, ScriptedResolver

SCENARIOS = yaml.safe_load(Path(__file__).with_name("scenarios.yaml").read_text())
ADDRESSES = {letter: f"192.0.2.{n}" for n, letter in enumerate("ABCDX", 1)} | {"V": "2001:db8::1"}
LETTERS = {address: letter for letter, address in ADDRESSES.items()}
POLICIES = {"failover": Failover(), "failback": Failover(failback=True), "all": AllActive()}
TICK = 0.05


class Stage:
    """A scenario's world. Its steps are generators that yield the seconds to let pass."""

    def __init__(self, scenario, phase):
        self.scenario, self.phase, self.clock = scenario, phase, FakeClock()
        self.masters = ScriptedMasters(*(ADDRESSES[m] for m in "ABCDV"), clock=self.clock)
        self.resolver = ScriptedResolver(clock=self.clock)
        self.events = []
        self.selector = MasterSelector(
            [ADDRESSES.get(master, master) for master in scenario["masters"]],
            policy=POLICIES[scenario.get("policy", "failover")],
            heartbeat=1,
            clock=self.clock,
            rng=random.Random(phase),
            **scenario.get("options", {}),
        )
        self.options = {"resolver": self.resolver, "on_event": self.note}
        self.steps = [{kind: scenario.get(kind, {})} for kind in ("dns", "srv")] + scenario["steps"]
        # Whatever comes before the first wait is how the agent finds the world.
        while not self.steps[0].keys() & {"wait", "reach", "stay"}:
            self.change(*self.steps.pop(0).items())

    def note(self, event):
        if isinstance(event, Connected | Disconnected):
            kind = type(event).__name__.lower()
            self.events.append(f"{kind} {LETTERS[event.endpoint.address]} {event.reason}")

    def play(self, connector):
        def in_use():
            return sorted(LETTERS[link.address] for link in connector.links)

        for step in self.steps:
            yield 0  # threads finish what the last step set off
            began = self.clock.monotonic()
            if "wait" in step:
                yield step["wait"] + self.phase
            elif "reach" in step:
                while in_use() != step["reach"]:
                    left = began + step["within"] - self.clock.monotonic()
                    assert left > 1e-6, f"{step}\n{connector.status()}"
                    yield min(TICK, left)
            elif "stay" in step:
                links, before = connector.links, len(self.events)
                yield step["for"]
                assert in_use() == step["stay"], f"{step}\n{connector.status()}"
                assert (connector.links, self.events[before:]) == (links, []), step
            else:
                self.change(*step.items())

    def change(self, step):
        match step:
            case "events", expected:
                assert self.events == expected
                self.events.clear()
            case "dials", limits:
                dials = [LETTERS[endpoint.address] for endpoint in self.masters.dials]
                for letter, (least, most) in limits.items():
                    assert least <= dials.count(letter) <= most, letter
                self.masters.dials.clear()
            case "dns", names:
                for name, letters in names.items():
                    self.publish(self.resolver.set, name, [ADDRESSES[m] for m in letters])
            case "srv", names:
                for name, rows in names.items():
                    targets = [SrvTarget(host, 4506, priority, 1) for host, priority in rows]
                    self.publish(self.resolver.set_srv, name, targets)
            case "list", masters:
                self.selector.set_masters([ADDRESSES.get(master, master) for master in masters])
            case "resolver", method:
                getattr(self.resolver, method)()
            case "slow", (letter, latency):
                self.masters.start(ADDRESSES[letter], latency=latency)
            case method, letter:
                getattr(self.masters, method)(ADDRESSES[letter])

    def publish(self, put, name, values):
        if values:
            put(name, *values, ttl=2)
        else:
            self.resolver.remove(name)


def with_threads(stage):
    masters = stage.masters
    if stage.scenario.get("reader", True):
        connector = masters.connector(stage.selector, **stage.options)
    else:
        calls = {"dial": masters.dial, "ping": masters.ping, "close": masters.close}
        connector = Connector(stage.selector, **calls, **stage.options)
    with connector:
        for seconds in stage.play(connector):
            stage.clock.advance(seconds)
    stage.clock.advance(10)  # dials that were under way run out


def with_asyncio(stage):
    masters = stage.masters
    if stage.scenario.get("reader", True):
        connector = masters.async_connector(stage.selector, **stage.options)
    else:
        calls = {"dial": masters.dial_async, "ping": masters.ping_async, "close": masters.close}
        connector = AsyncConnector(stage.selector, **calls, **stage.options)

    async def main():
        async with connector:
            for seconds in stage.play(connector):
                await asyncio.sleep(seconds)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    stage.clock.run(main())


@pytest.mark.parametrize("drive", [with_threads, with_asyncio])
@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(name, drive, caplog):
    scenario = SCENARIOS[name]
    for phase in (0.01, 0.49, 0.99, 1.01, 1.5, 1.99, 2.6) if scenario.get("table") else (0,):
        stage = Stage(scenario, phase)
        drive(stage)
        assert stage.masters.links == []
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []
