import ipaddress
import json
import sys
import threading
import tracemalloc
from datetime import datetime

import pytest

from minionkit import UsageError
from minionkit.presence import PresenceTracker, State, Status, TrackerFull, salt_events
from minionkit.testing import FakeClock
from tests import DATA
from tests.presence.helpers import events, run, wire


def at(text):
    return datetime.fromisoformat(f"2030-01-01T{text}+00:00")


def test_an_arrival_shows_at_once_and_is_announced_once(tracker):
    for agent_id in ("b", "a", "b"):
        tracker.heard(agent_id, "192.0.2.1")  # one address, as behind NAT
    assert tracker.present() == {"a", "b"}
    assert json.dumps(tracker.poll().new) == '["a", "b"]'
    tracker.heard("a", "192.0.2.2")
    assert not tracker.poll()


def test_the_whole_life_of_a_silent_agent(clock):
    tracker = PresenceTracker(interval=10, forget_after=100, clock=clock)
    tracker.heard("a")
    assert run(clock, tracker, 300) == {
        1: {"new": ["a"]},
        26: {"suspect": ["a"]},
        71: {"lost": ["a"]},
        172: {"forgotten": ["a"]},
    }
    assert tracker.status("a") == Status(agent_id="a", state=State.NEVER_SEEN)


def test_a_suspect_is_still_present_and_recovers_without_being_new(clock, tracker):
    tracker.heard("a")
    run(clock, tracker, 40)
    assert tracker.present() == tracker.agents("suspect") == {"a"}
    tracker.heard("a")
    assert events(tracker.poll()) == {"recovered": ["a"]}


def test_a_beating_agent_does_not_hide_a_silent_one_that_came_later(clock, tracker):
    tracker.heard("beats")
    tracker.heard("silent")
    assert run(clock, tracker, 41, beating=["beats"])[41] == {"lost": ["silent"]}


def test_a_lost_agent_returns_as_new(clock, tracker):
    tracker.heard("a")
    run(clock, tracker, 41)
    assert tracker.present() == set()
    tracker.heard("a")
    assert events(tracker.poll()) == {"new": ["a"]}


def test_a_goodbye_shows_at_once_and_is_announced_once(clock, tracker):
    tracker.heard("a")
    tracker.poll()
    tracker.leave("a")
    assert (tracker.present(), tracker.status("a").state) == (set(), "left")
    assert events(tracker.poll()) == {"lost": ["a"], "left": ["a"]}
    tracker.leave("a")
    tracker.leave("stranger")
    assert run(clock, tracker, 100) == {}
    assert tracker.absent() == {"a"}


def test_what_is_undone_between_two_polls_is_not_announced(tracker):
    tracker.heard("stays")
    tracker.poll()
    tracker.leave("stays")
    tracker.heard("stays")
    tracker.heard("passes")
    tracker.leave("passes")
    assert not tracker.poll()
    assert tracker.present() == {"stays"}


@pytest.mark.parametrize(("step", "lost_at"), [(1, 41), (10, 50), (11, 44), (20, 60)])
def test_regular_polls_convict_on_the_first_poll_past_the_deadline(clock, tracker, step, lost_at):
    tracker.heard("a")
    log = run(clock, tracker, 100, step=step)
    assert [when for when, found in log.items() if "lost" in found] == [lost_at]


@pytest.mark.parametrize("polled_before", [True, False])
@pytest.mark.parametrize("stall", [41, 86_400 * 30])
@pytest.mark.parametrize("pause", [0, 1, 10, 10_000])
def test_after_a_stall_only_the_second_poll_convicts(clock, tracker, polled_before, stall, pause):
    tracker.heard("alive")
    tracker.heard("dead")
    if polled_before:
        tracker.poll()
    clock.suspend(stall)
    assert tracker.present() == {"alive", "dead"}
    assert tracker.poll().lost == ()
    assert tracker.present() == {"alive", "dead"}
    tracker.heard("alive")
    clock.suspend(pause)
    assert tracker.poll().lost == ("dead",)


@pytest.mark.parametrize("lost_after", [11, 15, 20, 40, 300])
def test_no_stall_convicts_a_punctual_agent(lost_after):
    for stall in range(1, 320):
        clock = FakeClock()
        tracker = PresenceTracker(interval=10, lost_after=lost_after, clock=clock)
        tracker.heard("a")
        run(clock, tracker, 10)  # the stall begins just as the next beat is due
        clock.suspend(stall)
        assert tracker.poll().lost == ()


@pytest.mark.parametrize("jump", [-1e10, -3600, 3600, 1e9])
def test_a_wall_clock_step_changes_no_verdict(clock, tracker, jump):
    tracker.heard("a")
    tracker.poll()
    clock.step(jump)
    assert run(clock, tracker, 60) == {26: {"suspect": ["a"]}, 41: {"lost": ["a"]}}
    assert tracker.status("a").last_heard.timestamp() == clock.time() - 60


def test_status_explains_an_agent(clock, tracker):
    tracker.heard("a", "192.0.2.1")
    run(clock, tracker, 10, beating=["a"])
    assert tracker.status("a") == Status(
        agent_id="a",
        state=State.PRESENT,
        since=at("00:00:00"),
        last_heard=at("00:00:10"),
        address="192.0.2.1",
    )
    run(clock, tracker, 100)
    assert str(tracker.status("a")) == (
        "a: lost since 2030-01-01T00:00:51+00:00, "
        "last heard 2030-01-01T00:00:10+00:00 from 192.0.2.1"
    )
    assert str(tracker.status("b\x1b")) == r"b\x1b: never-seen"


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("::ffff:192.0.2.1", "192.0.2.1"),
        (("::ffff:192.0.2.1", 4505, 0, 0), "192.0.2.1"),
        (ipaddress.ip_address("::ffff:192.0.2.1"), "192.0.2.1"),
        (ipaddress.ip_address("2001:DB8:0:0::1"), "2001:db8::1"),
        ("fe80::1%eth0", "fe80::1%eth0"),
        ("relay.example:22", "relay.example:22"),
        ("", None),
        (None, None),
    ],
)
def test_an_address_is_shown_as_people_know_it(tracker, given, shown):
    tracker.heard("a", given)
    tracker.heard("gone", "192.0.2.9")
    tracker.leave("gone")
    assert tracker.addresses() == {"a": shown}
    assert tracker.status("a").address == shown


def test_the_roster_is_listed_and_never_forgotten(clock):
    tracker = PresenceTracker(forget_after=10, clock=clock)
    tracker.expect(["dies", "missing"])
    tracker.heard("dies")
    tracker.heard("stray")
    assert tracker.absent() == tracker.agents(State.NEVER_SEEN) == {"missing"}
    run(clock, tracker, 100)
    assert tracker.absent() == {"dies", "missing"}
    assert tracker.agents(State.LOST) == {"dies"}
    tracker.expect([])
    assert events(tracker.poll()) == {"forgotten": ["dies"]}


def test_at_the_cap_the_longest_gone_makes_room_and_it_is_told(clock, caplog):
    tracker = PresenceTracker(max_agents=2, clock=clock)
    for agent_id in "ab":
        tracker.heard(agent_id)
    for agent_id in "ba":
        tracker.leave(agent_id)
    tracker.poll()
    tracker.heard("c")
    assert events(tracker.poll()) == {"new": ["c"], "forgotten": ["b"]}
    tracker.poll()
    assert caplog.messages == ["forgot 1 absent agents early, to stay within max_agents=2"]


def test_at_the_cap_a_present_agent_is_never_pushed_out(clock):
    tracker = PresenceTracker(max_agents=1, clock=clock)
    tracker.heard("a")
    with pytest.raises(TrackerFull, match=r"no room for 'b'.*raise max_agents"):
        tracker.heard("b")
    tracker.heard("a")
    assert events(tracker.poll()) == {"new": ["a"]}


def memory_after(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def test_passing_agents_cannot_grow_a_tracker_that_is_never_polled():
    tracker = PresenceTracker(max_agents=10)

    def churn():
        for number in range(10_000):
            tracker.heard(str(number))
            tracker.leave(str(number))

    assert memory_after(churn) < 50_000


def test_an_agent_costs_at_most_400_bytes():
    tracker = PresenceTracker()
    count = 31_250  # a million over 32, so the hash tables are as full as at a million

    def fill():
        for number in range(count):
            tracker.heard(f"agent-{number:07}", f"10.100.{number >> 8}.{number & 255}")

    assert memory_after(fill) / count <= 400


def test_a_poll_does_not_visit_agents_that_have_not_changed(clock, tracker):
    visits = set()

    class Watched(str):
        def __hash__(self):
            visits.add(str(self))
            return super().__hash__()

    for number in range(1000):
        tracker.heard(Watched(number))
    tracker.poll()
    tracker.leave("500")
    visits.clear()
    assert run(clock, tracker, 5) == {1: {"lost": ["500"], "left": ["500"]}}
    assert len(visits) < 5
    assert run(clock, tracker, 25)
    assert len(visits) >= 999


def test_threads_can_share_a_tracker():
    tracker = PresenceTracker(interval=3600)

    def come_and_go():
        for number in range(3000):
            tracker.heard(str(number % 50))
            tracker.leave(str((number + 7) % 50))

    threads = [threading.Thread(target=come_and_go) for _ in range(4)]
    replayed, busy, switch_interval = set(), True, sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        while busy:
            busy = any(thread.is_alive() for thread in threads)
            change = tracker.poll()
            assert replayed.isdisjoint(change.new)
            assert replayed.issuperset(change.lost)
            replayed ^= {*change.new, *change.lost}
            PresenceTracker().restore(tracker.snapshot())
    finally:
        sys.setswitchinterval(switch_interval)
        for thread in threads:
            thread.join()
    assert replayed == tracker.present()
    assert len(tracker.present()) + len(tracker.absent()) == 50


def test_events_match_those_of_a_real_salt_master(clock, tracker):
    lines = (DATA / "salt-files" / "presence-events.jsonl").read_text().splitlines()
    recorded = [json.loads(line) for line in lines][5:]
    ours = []
    for act in (None, tracker.heard, None, None, None, tracker.leave, None):
        for agent_id in ("nat", "direct") if act else ():
            act(agent_id)
        ours += wire(salt_events(tracker.poll(), tracker.present()))
    stamp = {"_stamp": "2030-01-01T00:00:00.000000+00:00"}
    assert ours == [{"tag": each["tag"], "data": each["data"] | stamp} for each in recorded]


@pytest.mark.parametrize(
    "options",
    [
        {"interval": 0},
        {"interval": "10"},
        {"interval": float("nan")},
        {"lost_after": 4},  # meant as intervals
        {"suspect_after": 2.5},
        {"suspect_after": 71},
        {"forget_after": -1},
        {"max_agents": 0},
    ],
)
def test_bad_options_are_refused_by_name(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        PresenceTracker(**options)


@pytest.mark.parametrize("bad", ["", None, b"a", 7, ["a"]])
@pytest.mark.parametrize("method", ["heard", "leave", "status", "report"])
def test_a_name_must_be_text(tracker, method, bad):
    with pytest.raises(UsageError, match="must be text"):
        getattr(tracker, method)(bad)


def test_other_bad_arguments_change_nothing(tracker):
    with pytest.raises(UsageError, match="address must be"):
        tracker.heard("a", 4505)
    with pytest.raises(UsageError, match="list of ids"):
        tracker.expect("web-1")
    with pytest.raises(UsageError, match="one of present, suspect"):
        tracker.agents("up")
    assert tracker.present() == tracker.absent() == set()


def test_a_log_handler_that_raises_costs_no_change(caplog, monkeypatch):
    tracker = PresenceTracker(max_agents=1)
    tracker.heard("a")
    tracker.poll()
    tracker.leave("a")
    tracker.heard("b")
    monkeypatch.setattr(caplog.handler, "emit", sys.exit)
    assert tracker.poll().new == ("b",)
