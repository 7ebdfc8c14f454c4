import json

import pytest

from minionkit import UsageError
from minionkit.presence import InvalidPresenceData, MergedPresence, PresenceTracker, TrackerFull
from minionkit.testing import FakeClock
from tests import DATA
from tests.presence.helpers import events, run, wire

STATES = {"web-1": "present", "web-2": "suspect", "web-3": "lost", "web-4": "left"}


def sample(kind):
    return json.loads((DATA / "presence" / f"{kind}-v1.json").read_text())


def one_agent_in_each_state(clock):
    tracker = PresenceTracker(lost_after=40, clock=clock)
    for number, agent_id in enumerate(STATES, start=1):
        tracker.heard(agent_id, f"192.0.2.{number}")
    run(clock, tracker, 10)
    tracker.leave("web-4")
    run(clock, tracker, 30, beating=["web-1", "web-2"])
    run(clock, tracker, 30, beating=["web-1"])
    tracker.heard("web-5")  # not yet announced
    return tracker


def test_what_is_written_matches_the_samples(clock):
    tracker = one_agent_in_each_state(clock)
    assert tracker.snapshot() == sample("snapshot")
    assert tracker.report("master-1") | {"run": sample("report")["run"]} == sample("report")


def test_the_sample_snapshot_restores():
    tracker = PresenceTracker(clock=FakeClock("2030-01-02T00:00:00+00:00"))
    tracker.restore(sample("snapshot"))
    assert {agent_id: tracker.status(agent_id).state for agent_id in STATES} == STATES
    assert str(tracker.status("web-3")) == (
        "web-3: lost since 2030-01-01T00:00:41+00:00, "
        "last heard 2030-01-01T00:00:00+00:00 from 192.0.2.3"
    )
    assert events(tracker.poll()) == {"new": ["web-5"]}


def test_the_sample_report_merges_even_with_a_field_added(clock):
    view = MergedPresence(clock=clock)
    view.merge(sample("report") | {"comment": "from a later release"})
    assert {agent_id: view.status(agent_id).state for agent_id in STATES} == STATES


@pytest.mark.parametrize("stalled_for", [0, 500])
@pytest.mark.parametrize("wall_moves", [-86_400, 0, 5, 86_400 * 365])
def test_a_restart_announces_nobody_and_gives_a_full_deadline(
    clock, tracker, wall_moves, stalled_for
):
    tracker.heard("returns")
    tracker.heard("dead")
    tracker.poll()
    clock.suspend(stalled_for)
    later = FakeClock(clock.time() + wall_moves)
    restarted = PresenceTracker(lost_after=40, clock=later)
    restarted.restore(wire(tracker.snapshot()))
    assert restarted.present() == {"returns", "dead"}
    assert run(later, restarted, 20) == {}
    assert run(later, restarted, 40, beating=["returns"]) == {
        26: {"suspect": ["dead"]},
        41: {"lost": ["dead"]},
    }


def test_restore_never_discards_agents(tracker):
    tracker.heard("a")
    with pytest.raises(UsageError, match="before heard"):
        tracker.restore(sample("snapshot"))
    assert tracker.present() == {"a"}
    with pytest.raises(TrackerFull, match="holds 5 agents"):
        PresenceTracker(max_agents=4).restore(sample("snapshot"))


def refusal(kind, document):
    reader = PresenceTracker() if kind == "snapshot" else MergedPresence()
    read = reader.restore if kind == "snapshot" else reader.merge
    with pytest.raises(InvalidPresenceData) as caught:
        read(document)
    assert not reader.poll()
    read(sample(kind))
    assert "web-1" in reader.present()
    assert str(caught.value).isprintable()
    return str(caught.value)


def damaged(value):
    """Copies of `value` with one part, at any depth, replaced by something that fits nowhere."""
    yield from (True, 1.5, float("nan"), 10**400, b"x", [[]], {"\x1b": {}})
    if isinstance(value, dict):
        for key in value:
            yield from (value | {key: bad} for bad in damaged(value[key]))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from ([*value[:index], bad, *value[index + 1 :]] for bad in damaged(item))


@pytest.mark.parametrize("kind", ["snapshot", "report"])
def test_damage_anywhere_is_refused_and_changes_nothing(kind):
    good = sample(kind)
    for document in damaged(good):
        assert f"not a presence {kind}" in refusal(kind, document)
    for key in good:
        assert f"'{key}' is missing" in refusal(kind, {k: good[k] for k in good if k != key})


@pytest.mark.parametrize(("kind", "other"), [("snapshot", "report"), ("report", "snapshot")])
def test_likely_mistakes_are_named(kind, other):
    assert "upgrade minionkit" in refusal(kind, {"format": sample(kind)["format"], "version": 2})
    assert "decode JSON first" in refusal(kind, json.dumps(sample(kind)))
    assert f"'format' must be 'minionkit-presence-{kind}'" in refusal(kind, sample(other))


def test_a_report_that_contradicts_itself_is_refused():
    assert "twice" in refusal("report", sample("report") | {"present": ["web-3"]})


def test_a_report_of_80_000_agents_fits_one_etcd_request():
    tracker = PresenceTracker()
    for number in range(80_000):
        tracker.heard(f"device-{number:08}", "192.0.2.1")
    assert len(json.dumps(tracker.report("master-1"))) < 1.5 * 2**20
