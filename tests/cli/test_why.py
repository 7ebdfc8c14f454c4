"""`minionkit why`, and `--state` for `list` and `next`."""

import json

import pytest

from minionkit.cli import main
from minionkit.formats import load_schedule
from minionkit.scheduler import Scheduler
from tests.scheduler.rig import DAY, HOUR, Rig

SCHEDULE = """
schedule:
  backup: {function: disk.scan, when: 3am, retries: 1, retry_delay: 600, max_late: 900}
  report: {function: disk.scan, days: 7}
"""
NOW = "2027-06-10 10:00"


@pytest.fixture
def ask(tmp_path, monkeypatch, capsys):
    """An agent whose backup failed on Wednesday, worked on its retry, and overslept on Thursday."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "jobs.conf").write_text(SCHEDULE)
    rig = Rig(load_schedule("jobs.conf"), timezone="Europe/Berlin", state_file="state")
    rig.runs(16 * HOUR - 1)
    rig.clock.advance(1)
    rig.scheduler.finish(*rig.scheduler.due(), error=OSError("hunter2"))
    rig.runs(HOUR)
    rig.clock.suspend(DAY + 6 * HOUR)
    rig.fire()
    rig.scheduler.save_state()

    def ask(*words):
        code = main(words)
        return code, "".join(capsys.readouterr())

    return ask


def test_why_tells_the_story(ask):
    code, text = ask("why", "backup", "--state", "state", "--schedule", "jobs.conf", "--at", NOW)
    assert code == 0
    assert text.splitlines() == [
        "Job        backup (times in Europe/Berlin)",
        "Agent      web-1 is running",
        "Last run   Wed 2027-06-09 03:10:21: ok after 0 s (attempt 2)",
        "Last skip  Thu 2027-06-10 03:00:00: skipped, because it could not start within max_late",
        "Next run   Fri 2027-06-11 03:00:00",
        "",
        "SLOT                     WHAT HAPPENED",
        "Thu 2027-06-10 03:00:00  skipped, because it could not start within max_late",
        "Wed 2027-06-09 03:00:00  ok after 0 s (attempt 2, started Wed 2027-06-09 03:10:21)",
        "Wed 2027-06-09 03:00:00  failed after 0 s: OSError",
    ]


def test_why_names_the_nights_that_a_dead_agent_has_missed(ask, monkeypatch):
    monkeypatch.setattr("minionkit.scheduler._journal.folder.is_alive", lambda *_: False)
    options = ("--state", "state", "--schedule", "jobs.conf", "--at", "2027-06-13 10:00")
    text = ask("why", "backup", *options)[1]
    assert "web-1 is not running, and was last active on Thu 2027-06-10 10:00:00" in text
    assert "Missed     Fri 2027-06-11 03:00:00 until Sun 2027-06-13 03:00:00, because" in text


def test_why_with_no_job_has_a_line_for_each(ask):
    assert "(attempt 2); skipped since (max_late)" in ask("why", "--state", "state")[1]
    rig = Rig(load_schedule("jobs.conf"), start="2027-06-11T01:00:00+00:00", state_file="state")
    rig.scheduler.run_now("backup")
    rig.scheduler.finish(*rig.scheduler.due(), error=OSError(28, "hunter2"))
    rig.scheduler.run_now("report")
    rig.scheduler.due()
    assert ask("why", "--state", "state")[1].splitlines() == [
        "web-1 is running",
        "JOB     NOW      LAST OUTCOME",
        "backup  waiting  Fri 2027-06-11 01:00:00: failed after 0 s: OSError (errno 28, ENOSPC)"
        " (on request)",
        "report  running  Tue 2027-06-08 09:00:00: ok after 0 s (at start-up)",
    ]
    words = "why", "--state", "state", "--schedule", "jobs.conf", "--at", "2027-06-11 01:00"
    assert "report  running  Tue 2027-06-15 09:00:00  Tue" in ask(*words)[1]
    assert [job["job"] for job in json.loads(ask(*words, "--json")[1])["jobs"]] == [
        "backup",
        "report",
    ]


def test_why_has_json(ask):
    story = json.loads(ask("why", "backup", "--state", "state", "--json")[1])
    assert [record["outcome"] for record in story["history"]] == ["skipped", "ok", "failed"]
    assert (story["last_skip"]["reason"], story["last_run"]["attempt"]) == ("max_late", 2)
    assert (story["last_run"]["slot"], story["next_run"]) == ("2027-06-09T03:00:00+02:00", None)


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["bakup", "--state", "state"], "no job 'bakup'; it has 'backup', 'report'"),
        (["backup", "--state", "nowhere"], "does not exist"),
        (["backup", "--state", "jobs.conf"], "looks like a schedule"),
    ],
)
def test_why_names_a_mistake_and_makes_no_file(ask, tmp_path, words, advice):
    before = set(tmp_path.iterdir())
    code, text = ask("why", *words)
    assert (code, advice in text) == (2, True)
    assert set(tmp_path.iterdir()) == before


def test_why_says_that_a_job_has_left_or_broken(ask, tmp_path):
    (tmp_path / "jobs.conf").write_text("schedule: {report: {function: disk.scan, days: soon}}")
    options = ("--state", "state", "--schedule", "jobs.conf")
    assert "none: it is not in the schedule" in ask("why", "backup", *options)[1]
    assert "none: it is set aside" in ask("why", "report", *options)[1]


@pytest.mark.parametrize("name", ["backup", "new"])
def test_a_job_that_only_the_agent_can_refuse_is_not_shown_as_active(ask, tmp_path, name):
    (tmp_path / "jobs.conf").write_text(f"schedule: {{{name}: {{function: disk.scna, days: 1}}}}")
    Scheduler(state_file="state").update(load_schedule("jobs.conf", functions=["disk.scan"]))
    options = ("jobs.conf", "--state", "state")
    assert "none: the agent has set it aside" in ask("why", name, "--schedule", *options)[1]
    assert "none: it was removed from the schedule" in ask("why", "backup", *options[1:])[1]
    assert json.loads(ask("list", *options, "--json")[1])["jobs"][0]["state"] == "not-loaded"
    assert f"'{name}' is not loaded" in ask("next", *options)[1]


@pytest.mark.parametrize("words", [("pause", "state", "backup"), ("recover", "state")])
def test_a_journal_given_as_the_store_is_named_and_left_alone(ask, tmp_path, words):
    before = (tmp_path / "state").read_bytes()
    code, text = ask(*words)
    assert (code, (tmp_path / "state").read_bytes()) == (1, before)
    assert "is a journal or other database, not a schedule" in text


def test_list_and_next_go_on_from_the_agents_state(ask):
    options = ("jobs.conf", "--state", "state", "--at", NOW, "--json")
    expected = "2027-06-15T11:00:00+02:00"
    assert json.loads(ask("list", *options)[1])["jobs"][1]["next_run"] == expected
    assert json.loads(ask("next", *options, "--job", "report")[1])["events"][0]["at"] == expected
