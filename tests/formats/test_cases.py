"""Files as people write them, and files as Salt 3008.4 wrote them."""

import json

import pytest

from minionkit.formats import FormatError, load_schedule
from tests import DATA
from tests.formats.reading import load, refusal

CASES = json.loads((DATA / "cases" / "inputs.json").read_text(encoding="utf-8"))
FIVE = {"cronjob", "every", "oncejob", "rangejob", "whenjob"}
FAILOVER = {
    "__master_alive_127.0.0.11",
    "__mine_interval",
    "added",
    "from_state",
    "tick",
    "via_call",
}
SALT_FILES = {
    "after-failover.conf": FAILOVER | {"__master_alive_127.0.0.12"},
    "before-failover.conf": FAILOVER,
    "disabled.conf": FIVE | {"__mine_interval"},
    "five-kinds.conf": FIVE | {"__mine_interval"},
    "list-output-mapping.json": FIVE,
    "list-output.json": FIVE,
    "list-output.yaml": FIVE,
    "proxy-two-masters.conf": {"__mine_interval", "__proxy_keepalive"},
}


@pytest.mark.usefixtures("either_parser")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_inputs(case):
    if "file_error" in case:
        text = str(refusal(case["yaml"])).lower()
        assert [word for word in case["file_error"] if word not in text] == []
        return
    schedule = load(case["yaml"])
    assert list(schedule.jobs) == case["jobs"]
    for severity in ("error", "warning"):
        about_jobs = {p.job: p.key for p in schedule.problems if p.severity == severity and p.job}
        assert about_jobs == case.get(f"{severity}s", {})
    for problem in schedule.problems:
        if problem.job:
            line = case["yaml"].split("\n")[problem.line - 1]
            assert line.lstrip().startswith(problem.key or problem.job)
    if "suggestion" in case:
        suggestion = schedule.problems[0].suggestion
        assert {key: suggestion[key] for key in case["suggestion"]} == case["suggestion"]
    if "args" in case:
        assert schedule.jobs["job_a"].args == case["args"]


@pytest.mark.parametrize("name", SALT_FILES)
def test_what_salt_wrote_loads_without_a_word(name):
    schedule = load_schedule(DATA / "salt-files" / name)
    assert set(schedule.jobs) == SALT_FILES[name]
    assert schedule.problems == ()
    assert schedule.settings.enabled == (name != "disabled.conf")


@pytest.mark.parametrize("name", [name for name in SALT_FILES if name.startswith("list")])
def test_a_listing_gives_the_same_jobs_as_the_saved_file(name):
    saved = load_schedule(DATA / "salt-files" / "five-kinds.conf").jobs
    assert load_schedule(DATA / "salt-files" / name).jobs == {job: saved[job] for job in FIVE}


def test_bad_jobs_that_salt_accepted_are_refused_and_the_rest_served():
    schedule = load_schedule(DATA / "salt-files" / "bad-specs-accepted.conf")
    assert [(p.severity, p.job, p.key, p.line) for p in schedule.problems] == [
        ("error", "badcron", "cron", 13),
        ("error", "badonce", "once", 16),
        ("error", "badsec", "seconds", 18),
        ("error", "no_trigger", None, 33),
        ("error", "typo", None, 53),
    ]
    assert set(schedule.jobs) == FIVE | {
        "__mine_interval",
        "after_bad",
        "trigger",
        "while_disabled",
    }


def test_presence_events_are_no_schedule():
    with pytest.raises(FormatError, match="no schedule"):
        load_schedule(DATA / "salt-files" / "presence-events.jsonl")
