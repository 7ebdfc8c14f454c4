from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minionkit import UsageError
from minionkit.presence import MergedPresence, PresenceTracker, State
from minionkit.testing import FakeClock
from tests.presence.helpers import events, wire


def skewed(clock, seconds):
    """Another machine's clock."""
    return SimpleNamespace(
        time=lambda: clock.time() - seconds, monotonic=lambda: clock.monotonic() + seconds
    )


class Fleet:
    """Two masters that report every 10 s, m1 at 0, 10, ... and m2 at 5, 15, ..., and one view."""

    def __init__(self, **options):
        self.clock = FakeClock()
        self.view = MergedPresence(clock=self.clock, **options)
        self.masters = {}
        self.delays = {"m1": 0, "m2": 0}
        self.sent = []
        self.log = []
        self.start("m1", skew=1e6)
        self.start("m2", skew=-5e4)

    def start(self, name, skew):
        self.masters[name] = PresenceTracker(lost_after=40, clock=skewed(self.clock, skew))
        return self.masters[name]

    def run(self, seconds, *links):
        """Pass time with agent "a" beating to the masters in `links`."""
        for _ in range(seconds):
            now = self.clock.monotonic()
            for name, tracker in self.masters.items():
                if name in links:
                    tracker.heard("a")
                tracker.poll()
                if now % 10 == (0 if name == "m1" else 5):
                    self.sent.append((now + self.delays[name], wire(tracker.report(name))))
            for report in [report for due, report in self.sent if due == now]:
                self.view.merge(report)
            self.log += events(self.view.poll())
            self.clock.advance(1)
        return self.view.status("a").state


@pytest.fixture
def fleet():
    return Fleet()


@pytest.mark.parametrize("moment", range(30, 40, 3))
@pytest.mark.parametrize("report_delay", [0, 4, 9])
@pytest.mark.parametrize(
    ("how", "gap"), [("goodbye", 0), ("goodbye", 10), ("cut", 45), ("crash", 5), ("crash", 500)]
)
def test_an_agent_that_fails_over_is_never_lost(fleet, how, gap, report_delay, moment):
    fleet.delays["m2"] = report_delay
    fleet.run(moment, "m1")
    if how == "goodbye":
        fleet.masters["m1"].leave("a")
    elif how == "crash":
        del fleet.masters["m1"]
    fleet.run(gap)
    assert fleet.run(100, "m2") == "present"
    assert "lost" not in fleet.log
    assert fleet.log.count("new") == 1


def test_a_verdict_waits_for_an_observer_whose_report_is_late(fleet):
    fleet.run(26, "m1")
    fleet.masters["m1"].leave("a")
    fleet.delays["m2"] = 29
    assert fleet.run(100, "m2") == "present"
    assert fleet.log == ["new", "suspect", "recovered"]


def test_after_a_blackout_the_first_report_convicts_nobody(fleet):
    fleet.run(20, "m1")
    fleet.masters["m1"].leave("a")
    fleet.delays = {"m1": 1e9, "m2": 1e9}
    assert fleet.run(200, "m2") == "unknown"
    fleet.delays = {"m1": 0, "m2": 0}
    assert fleet.run(20, "m2") == "present"
    assert "lost" not in fleet.log


@pytest.mark.parametrize("links", [["m1"], ["m1", "m2"]])
def test_an_agent_that_dies_is_lost_once(fleet, links):
    fleet.run(20, *links)
    assert fleet.run(40 + 35) == "lost"
    assert fleet.log == ["new", "suspect", "lost"]


@pytest.mark.parametrize(("grace", "seconds"), [(None, 30), (0, 10)])
def test_an_agent_that_leaves_for_good_has_left(grace, seconds):
    fleet = Fleet(grace=grace)
    fleet.run(20, "m1")
    fleet.masters["m1"].leave("a")
    assert fleet.run(seconds) == "left"
    assert fleet.log[-2:] == ["lost", "left"]


def test_a_slow_report_does_not_bring_a_departed_agent_back(fleet):
    fleet.run(20, "m1")
    fleet.masters["m1"].leave("a")
    assert fleet.run(30) == "left"
    slow = fleet.masters["m1"].report("m1")
    fleet.clock.advance(29)
    assert fleet.view.merge(slow)
    assert fleet.view.status("a").state == "left"


def test_a_silent_observers_agents_are_unknown_until_it_is_forgotten():
    fleet = Fleet(silent_after=20, forget_after=1000)
    fleet.run(11, "m1")
    del fleet.masters["m1"]
    assert fleet.run(19) == "present"
    assert fleet.run(1) == "unknown"
    assert (fleet.view.present(), fleet.view.agents("unknown")) == (set(), {"a"})
    assert fleet.view.observers() == {"m1": False, "m2": True}
    assert fleet.run(1001) == "never-seen"
    assert fleet.view.observers() == {"m2": True}
    assert fleet.log == ["new", "unknown", "forgotten"]


def test_an_earlier_masters_verdict_does_not_convict_a_silent_observers_agent(fleet):
    fleet.run(20, "m2")
    fleet.run(11, "m1")
    del fleet.masters["m1"]
    assert fleet.run(500) == "unknown"
    assert str(fleet.view.status("a")) == "a: unknown; unknown at m1; lost at m2"
    assert "lost" not in fleet.log


def test_losing_one_of_two_masters_changes_nothing_and_a_later_death_is_seen(fleet):
    fleet.run(20, "m1", "m2")
    del fleet.masters["m1"]
    fleet.run(100, "m2")
    assert fleet.log == ["new"]
    assert fleet.run(80) == "lost"


@pytest.mark.parametrize("wait", [41, 1000])
def test_replays_do_not_keep_a_dead_observer_alive(wait):
    fleet = Fleet(forget_after=100)
    fleet.run(20, "m1")
    fleet.start("m1", skew=0)
    fleet.run(20, "m1")
    fleet.masters.clear()
    for _ in range(wait):
        assert not any(fleet.view.merge(report) for _, report in fleet.sent)
        fleet.run(1)
    assert not any(fleet.view.observers().values())
    assert fleet.view.present() == set()


@pytest.mark.parametrize("skew", [-1e8, 0, 1e8])
@pytest.mark.parametrize("restores", [True, False])
def test_an_observer_restarts_unnoticed_whatever_its_clock_says(fleet, restores, skew):
    fleet.run(100, "m1")
    snapshot = fleet.masters["m1"].snapshot()
    restarted = fleet.start("m1", skew)
    if restores:
        restarted.restore(snapshot)
    fleet.run(100, "m1")
    assert fleet.log == ["new"]
    assert fleet.view.observers() == {"m1": True, "m2": True}
    assert fleet.run(80) == "lost"


@pytest.mark.parametrize(("restores", "state"), [(True, "lost"), (False, "unknown")])
def test_an_agent_that_dies_during_a_restart(fleet, restores, state):
    fleet.run(21, "m1")
    snapshot = fleet.masters["m1"].snapshot()
    restarted = fleet.start("m1", skew=1e6)
    if restores:
        restarted.restore(snapshot)
    assert fleet.run(100) == state
    assert fleet.view.status("a").observers == {"m1": state}


@pytest.mark.parametrize("how", ["wakes", "reports before it polls", "restores"])
def test_an_observers_stale_memory_does_not_bring_a_lost_agent_back(fleet, how):
    fleet.run(20, "m1")
    stale = fleet.masters.pop("m1")
    snapshot = stale.snapshot()
    fleet.run(100, "m2")
    assert fleet.run(100) == "lost"
    if how == "restores":
        fleet.start("m1", skew=0).restore(snapshot)
    else:
        fleet.masters["m1"] = stale
    if how == "reports before it polls":
        fleet.view.merge(stale.report("m1"))
        assert fleet.view.present() == set()
    assert fleet.run(100) == "lost"
    assert fleet.log == ["new", "suspect", "lost"]
    fleet.run(10, "m1")
    assert fleet.log[3:] == ["new"]


def test_a_verdict_outlasts_the_record_of_the_observer_that_gave_it(fleet):
    fleet.masters["m2"] = PresenceTracker(forget_after=100, clock=fleet.clock)
    fleet.run(20, "m1")
    del fleet.masters["m1"]
    fleet.run(100, "m2")
    assert fleet.run(300) == "lost"
    assert fleet.log == ["new", "suspect", "lost"]


def test_a_lost_agent_that_returned_to_an_observer_now_silent_is_unknown(fleet):
    fleet.run(20, "m1")
    assert fleet.run(100) == "lost"
    fleet.masters["m2"].heard("a")
    fleet.view.merge(fleet.masters["m2"].report("m2"))
    fleet.clock.advance(100)  # with no poll meanwhile
    assert events(fleet.view.poll()) == {"new": ["a"], "unknown": ["a"]}


def test_a_report_calls_present_only_those_heard_lately(clock, tracker):
    for agent_id in "abc":
        tracker.heard(agent_id)
        clock.advance(12.5)
    report = tracker.report("m1")
    assert (report["suspect"], report["present"]) == (["a"], ["b", "c"])


def test_a_new_view_does_not_announce_agents_that_are_long_gone(fleet):
    fleet.run(20, "m1")
    fleet.run(100)
    view = MergedPresence()
    view.merge(fleet.masters["m1"].report("m1"))
    assert not view.poll()
    assert view.agents(State.LOST) == {"a"}


acts = st.sampled_from(["heard", "heard", "leave", "restart", "wait", "wait", "deliver"])
histories = st.lists(
    st.tuples(acts, st.sampled_from(["m1", "m2", "m3"]), st.sampled_from("abc")),
    min_size=10,
    max_size=60,
)


def merged_states(history, skews, arrange):
    """Play a history, and give the view its reports in batches that `arrange` may disturb."""
    clock = FakeClock()
    view = MergedPresence(clock=skewed(clock, skews()))
    masters, batch, delivered, states, replayed = {}, [], [], [], set()
    for act, name, agent_id in [*history, ("deliver", "m1", "a")]:
        if act == "restart" or name not in masters:
            masters[name] = PresenceTracker(clock=skewed(clock, skews()))
        if act == "wait":
            clock.advance(15)
        elif act in ("heard", "leave"):
            getattr(masters[name], act)(agent_id)
        masters[name].poll()
        batch.append(wire(masters[name].report(name)))
        if act == "deliver":
            for report in arrange(batch, delivered):
                view.merge(report)
            batch, delivered = [], delivered + batch
        change = view.poll()
        states.append([events(change), view.observers(), *map(view.status, "abc")])
        assert replayed.isdisjoint(change.new)
        assert replayed.issuperset(change.lost)
        replayed = replayed.union(change.new).difference(change.lost, change.forgotten)
        assert replayed == view.present() | view.agents("unknown")
    return states


@given(histories, st.randoms(use_true_random=True))
def test_order_repeats_and_clock_differences_change_nothing(history, random):
    def disturb(batch, delivered):
        mixed = batch + random.choices(batch + delivered, k=5)
        random.shuffle(mixed)
        return mixed

    plain = merged_states(history, lambda: 0, lambda batch, delivered: batch)
    assert merged_states(history, lambda: random.randint(-(10**9), 10**9), disturb) == plain


@pytest.mark.parametrize("option", ["silent_after", "grace", "forget_after"])
def test_bad_options_are_refused_by_name(option):
    with pytest.raises(UsageError, match=option):
        MergedPresence(**{option: -1})
