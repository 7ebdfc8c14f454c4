"""The tracker against a plain model that scans every agent at every step."""

from types import SimpleNamespace

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from minionkit.presence import PresenceTracker, TrackerFull
from minionkit.testing import FakeClock
from tests.presence.helpers import events, wire

IDS = "abcd"
CAP = 3
HERE = ("present", "suspect")
ids = st.sampled_from(IDS)


class TrackerAndModel(RuleBasedStateMachine):
    @initialize()
    def start(self):
        self.clock = FakeClock()
        self.model, self.roster, self.replayed = {}, set(), set()
        self.polled = self.states()
        self.new_tracker()

    def new_tracker(self):
        self.tracker = PresenceTracker(
            lost_after=40, forget_after=60, max_agents=CAP, clock=self.clock
        )
        self.tracker.expect(self.roster)
        self.last_poll = self.started = self.clock.monotonic()

    def states(self):
        return {id: self.model[id].state if id in self.model else "never-seen" for id in IDS}

    def forgettable(self):
        return [id for id, a in self.model.items() if a.state not in HERE and id not in self.roster]

    @rule(id=ids)
    def heard(self, id):
        now = self.clock.monotonic()
        if id not in self.model and len(self.model) == CAP:
            if not (spare := self.forgettable()):
                with pytest.raises(TrackerFull):
                    self.tracker.heard(id)
                return
            self.tracker.heard(id)
            (dropped,) = (each for each in spare if self.tracker.status(each).since is None)
            assert min(self.model[each].since for each in spare) == self.model.pop(dropped).since
        self.tracker.heard(id)
        since = self.model[id].since if self.states()[id] == "present" else now
        self.model[id] = SimpleNamespace(state="present", since=since, heard=now)

    @rule(id=ids)
    def leave(self, id):
        self.tracker.leave(id)
        if self.states()[id] in HERE:
            now = self.clock.monotonic()
            self.model[id] = SimpleNamespace(state="left", since=now, heard=now)

    @rule(roster=st.sets(ids, max_size=2))
    def expect(self, roster):
        self.roster = roster
        self.tracker.expect(roster)

    @rule(seconds=st.sampled_from([1, 10, 25, 41]))
    def wait(self, seconds):
        self.clock.advance(seconds)

    @rule(seconds=st.sampled_from([-3600, 3600]))
    def step_the_wall_clock(self, seconds):
        self.clock.step(seconds)

    @rule(downtime=st.sampled_from([0, 5, 100]))
    def restart(self, downtime):
        snapshot = wire(self.tracker.snapshot())
        self.clock.advance(downtime)
        self.new_tracker()
        self.tracker.restore(snapshot)

    @rule(gaps=st.lists(st.sampled_from([0, 1, 10, 20, 21, 70]), min_size=1, max_size=5))
    def poll(self, gaps):
        for gap in gaps:
            self.clock.advance(gap)
            self.judge(self.clock.monotonic())
            change = self.tracker.poll()
            self.replayed = self.replayed.union(change.new).difference(change.lost)
            assert self.replayed == self.tracker.present()
            assert events(change) == self.expected_events()
            self.polled = self.states()

    def judge(self, now):
        stalled = now - self.last_poll > 20
        for agent in self.model.values():
            silent_from = max(agent.heard, self.started)
            if agent.state == "present" and now > silent_from + 25:
                agent.state, agent.since = "suspect", now
            if agent.state in HERE and (self.last_poll if stalled else now) > silent_from + 40:
                agent.state, agent.since = "lost", now
        for id in self.forgettable():
            if now > self.model[id].since + 60:
                del self.model[id]
        self.last_poll = now

    def expected_events(self):
        moves = [
            (id, self.polled[id], s) for id, s in self.states().items() if s != self.polled[id]
        ]
        found = {
            "new": [id for id, old, new in moves if old not in HERE and new in HERE],
            "lost": [id for id, old, new in moves if old in HERE and new not in HERE],
            "left": [id for id, old, new in moves if old in HERE and new == "left"],
            "suspect": [id for id, _, new in moves if new == "suspect"],
            "recovered": [id for id, old, new in moves if (old, new) == ("suspect", "present")],
            "forgotten": [id for id, _, new in moves if new == "never-seen"],
        }
        return {event: found[event] for event in found if found[event]}

    @invariant()
    def queries_agree(self):
        present = {id for id, state in self.states().items() if state in HERE}
        assert self.tracker.present() == present
        assert self.tracker.absent() == (self.model.keys() | self.roster) - present
        assert {id: self.tracker.status(id).state for id in IDS} == self.states()
        to_wall = self.clock.time() - self.clock.monotonic()
        for id, agent in self.model.items():
            status = self.tracker.status(id)
            assert status.since.timestamp() == agent.since + to_wall
            assert status.last_heard.timestamp() == agent.heard + to_wall
            assert id in self.tracker.agents(agent.state)


TestTracker = TrackerAndModel.TestCase
TestTracker.settings = settings(max_examples=100, stateful_step_count=50)
