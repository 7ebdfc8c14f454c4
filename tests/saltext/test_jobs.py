"""The minionkit_jobs engine on live masters. Its minion has no option or engine of minionkit's."""

import signal

import pytest

from tests.saltext.lab import MASTERS, NAME, wait_for

pytestmark = [pytest.mark.salt, pytest.mark.timeout(600)]

SECRET = "hunter2"
WATCHING = {"engines": ["minionkit_jobs"], "minionkit": {"grace": 15}}
SCHEDULE = f"""
whens: {{tea: '2099-01-01 17:00'}}
schedule:
  works: {{function: test.ping, seconds: 8, name: another-name, return_job: nocache}}
  vanishes: {{function: test.ping, seconds: 8}}
  command: {{function: cmd.run, args: ['false'], days: 1, run_on_start: true}}
  state: {{function: state.apply, args: [fails], days: 1, run_on_start: true}}
  mangled: {{function: "cmd.run 'uptime' shell=/bin/sh", days: 1}}
  quiet: {{function: test.echo, args: [{SECRET}], days: 1, return_job: false}}
  noon: {{function: test.ping, cron: '0 12 1 1 *'}}
  tea: {{function: test.ping, when: tea}}
  broken: {{function: test.ping, seconds: 5m}}
  starved: {{function: test.ping, seconds: 5}}
"""


@pytest.fixture(scope="module", autouse=True)
def fleet(lab):
    lab.reset()
    for master in MASTERS:
        lab.kill(master)
        lab.start_master(master, **WATCHING)
    lab.write("pillar/top.sls", "base: {web: [watched]}")
    lab.write("pillar/watched.sls", SCHEDULE)
    lab.write("states/fails.sls", "it: test.fail_without_changes")
    wait_for(lambda: lab.count_files("a/cache/minionkit_jobs.json"))
    lab.events("a")
    lab.start_minion("web", zone="Asia/Kolkata")
    lab.wait_until_on("a", "web")


def jobs(lab, master, *words):
    """Return the runner's exit code, and the jobs of `web`."""
    code, result = lab.run(master, "salt-run", "minionkit.jobs", "we?", *words)
    assert code == result["retcode"]
    return code, result["minions"].get("web", {})


def told_until(lab, master, *wanted):
    """Return the (job, state) of each event about `web`, until all of these have come."""
    told = []

    def have_come():
        for tag, data in lab.events(master):
            assert SECRET not in str(data)
            if tag.startswith("minionkit/jobs/") and data["minion"] == "web":
                assert tag == f"minionkit/jobs/{data['state']}/web"
                told.append((data.get("job"), data["state"]))
        return set(wanted) <= set(told)

    wait_for(have_come)
    return told


def test_each_way_to_fail_has_its_state_and_its_event(lab):
    expected = {
        "works": "ok",
        "vanishes": "ok",
        "command": "failed",
        "state": "failed",
        "mangled": "invalid",
        "quiet": "unwatched",
        "noon": "new",
        "tea": "new",
        "broken": "invalid",
        "starved": "overdue",
    }
    told_until(lab, "a", *expected.items())
    code, rows = jobs(lab, "a")
    assert (code, {job: row["state"] for job, row in rows.items()}) == (1, expected)
    assert "-01-01T06:30:00" in rows["noon"]["next_due"]
    assert jobs(lab, "a", "state=new,unwatched") == (
        0,
        {job: rows[job] for job in ("noon", "tea", "quiet")},
    )
    assert not lab.is_in_files("a/cache/jobs/**/*", SECRET)
    assert SECRET not in lab.read("a/cache/minionkit_jobs.json") + lab.log("a") + lab.log("web")

    for word, cause in {"state=late": "There is no state 'late'", "wbe": "No accepted"}.items():
        code, result = lab.run("a", "salt-run", "minionkit.jobs", word)
        assert (code, result["comment"].startswith(cause)) == (1, True)

    _, table = lab.run("a", "salt-run", "minionkit.jobs", "web", "state=failed", out=None)
    assert table.splitlines()[1].split() == ["web", "command", "failed", "-", "retcode", "1"]


def test_a_job_that_vanishes_is_removed_and_never_overdue(lab):
    lab.write("pillar/watched.sls", SCHEDULE.replace("  vanishes:", "  # vanishes:"))
    lab.call("a", "web", "saltutil.refresh_pillar")
    assert told_until(lab, "a", ("vanishes", "removed")) == [("vanishes", "removed")]


def test_a_frozen_minion_gives_one_event(lab):
    lab.signal("web", signal.SIGSTOP)
    assert told_until(lab, "a", (None, "silent")) == [(None, "silent")]
    rows = jobs(lab, "a")[1]
    assert (rows["works"]["state"], rows["state"]["state"]) == ("overdue", "failed")
    lab.signal("web", signal.SIGCONT)
    assert told_until(lab, "a", (None, "back")) == [(None, "back")]


def test_after_a_failover_the_new_master_watches_and_the_old_one_remembers_until_told(lab):
    lab.wait_until_on("a", "web")
    lab.events("b")
    lab.point(MASTERS["b"])
    lab.call("a", "web", "event.fire", {"master": NAME}, "__master_disconnected", timeout=1)
    assert ("works", "overdue") not in told_until(lab, "b", ("works", "ok"), ("broken", "invalid"))

    lab.kill("a")
    lab.start_master("a", **WATCHING)
    saved = lab.read("a/cache/minionkit_jobs.json")
    wait_for(lambda: lab.read("a/cache/minionkit_jobs.json") != saved)  # by the new engine
    assert jobs(lab, "a")[1]["state"]["state"] == "failed"
    assert lab.run("a", "salt-run", "minionkit.forget", "web") == [0, {"forgotten": ["web"]}]
    wait_for(lambda: jobs(lab, "a") == (0, {}))
