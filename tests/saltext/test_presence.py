"""Presence on a live master, with a minion behind real NAT."""

import signal
from datetime import datetime

import pytest

from tests import DATA
from tests.saltext.lab import MINION, NATTED, PRESENCE, wait_for

pytestmark = [pytest.mark.salt, pytest.mark.timeout(600)]

BEATS = {"engines": ["minionkit_heartbeat"], "minionkit": PRESENCE}


@pytest.fixture(scope="module", autouse=True)
def fleet(lab):
    lab.reset()
    for name, address in {"direct": MINION, "natted": NATTED}.items():
        # Each reports only its own address, as it would on a host of its own.
        lab.start_minion(name, **BEATS, source_address=address, grains={"ipv4": [address]})
    lab.wait_until_on("a", "direct")
    lab.wait_until_on("a", "natted")


def status_once(lab, **states):
    """Return the runner's output once these minions are in these states."""

    def matches():
        code, status = lab.run("a", "salt-run", "minionkit.status")
        assert code == 0, status
        return all(status[name]["state"] == state for name, state in states.items()) and status

    return wait_for(matches)


def events_until(lab, tag, wanted):
    """Return every event up to the first with this tag whose data passes `wanted`."""
    seen = []

    def has_come():
        seen.extend(lab.events("a"))
        return any(each == tag and wanted(data) for each, data in seen)

    wait_for(has_come)
    return seen


def test_salt_misses_the_minion_behind_nat_and_the_engine_does_not(lab):
    code, present = lab.run("a", "salt-run", "manage.present")
    assert (code, "direct" in present, "natted" in present) == (0, True, False)
    status_once(lab, direct="present", natted="present")
    assert list(lab.run("a", "salt-run", "minionkit.status", "nat*", "state=present")[1]) == [
        "natted"
    ]
    assert lab.run("a", "salt-run", "minionkit.status", "direct,natted", "state=lost") == [0, {}]


def test_heartbeats_leave_nothing_in_the_job_cache(lab):
    lab.events("a")
    before = lab.count_files("a/cache/jobs/*/*")
    for _ in range(2):
        events_until(lab, "minionkit/heartbeat", lambda data: data["id"] == "natted")
    assert 0 < lab.count_files("a/cache/jobs/*/*") == before


def test_a_frozen_minion_is_lost_and_stays_so_over_a_restart_of_the_master(lab):
    lab.events("a")
    lab.signal("natted", signal.SIGSTOP)
    seen = events_until(lab, "minionkit/presence/change", lambda data: "natted" in data["lost"])
    changes = [data for tag, data in seen if tag == "minionkit/presence/change"]
    assert set(changes[-1]) == {"new", "lost", "_stamp"}
    assert [tag for tag, _ in seen if tag.startswith("salt/presence")] == []
    before = status_once(lab, natted="lost")["natted"]

    lab.kill("a")
    lab.start_master("a", minionkit={**PRESENCE, "salt_presence_tags": True}, loop_interval=2)
    seen = events_until(lab, "salt/presence/present", lambda data: True)
    assert [tag for tag, _ in seen if tag.startswith("minionkit/presence")] == []
    after = status_once(lab, natted="lost")["natted"]
    drift = datetime.fromisoformat(after["since"]) - datetime.fromisoformat(before["since"])
    assert abs(drift.total_seconds()) <= 1  # the times are cut to whole seconds

    lab.signal("natted", signal.SIGCONT)
    events_until(lab, "salt/presence/change", lambda data: "natted" in data["new"])
    assert status_once(lab, natted="present")["natted"]["since"] > after["since"]


def test_the_runner_fails_plainly_without_a_live_engine(lab):
    code, output = lab.run("b", "salt-run", "minionkit.status")
    assert code != 0
    assert output["comment"].startswith("Cannot read the presence engine's file")

    lab.write("b/cache/minionkit_presence.json", (DATA / "presence/salt-v1.json").read_text())
    code, output = lab.run("b", "salt-run", "minionkit.status")
    assert code != 0
    assert output["comment"].startswith("The presence engine has stopped")
