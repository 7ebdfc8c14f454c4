"""Whole schedules: settings, names, and entries that are not jobs."""

import pickle

import pytest

from minionkit import MinionkitError, UsageError
from minionkit.jobs import Schedule, Settings, Splay, Window, parse_schedule
from tests.jobs.specs import BASE, codes, job, refusal

NIGHT = {"start": "10pm", "end": "6am"}


def test_settings_stand_apart_from_jobs():
    settings = {"enabled": "false", "splay": 9, "skip_during_range": NIGHT, "skip_function": "a.b"}
    schedule = parse_schedule({"a": BASE, **settings, "job": job()})
    assert (list(schedule.jobs), schedule.problems) == (["a", "job"], ())
    assert schedule.settings == Settings(
        enabled=False,
        splay=Splay(1, 9),
        skip_during_range=Window("10pm", "6am"),
        skip_function="a.b",
    )
    assert pickle.loads(pickle.dumps(schedule)) == schedule
    with pytest.raises(MinionkitError):
        schedule.jobs["b"] = job()


def test_nothing_is_an_empty_schedule_and_anything_else_is_refused():
    assert parse_schedule(None) == parse_schedule({"splay": None}) == Schedule()
    with pytest.raises(UsageError, match="list"):
        parse_schedule([BASE])


@pytest.mark.parametrize(
    ("key", "value", "enabled"),
    [
        ("enabled", "flase", False),
        ("enabled", None, False),
        ("skip_during_range", {"start": "dusk", "end": "6am"}, False),
        ("splay", "soon", True),
        ("skip_function", ["a.b", "c.d"], True),
    ],
)
def test_a_bad_setting_fails_safe(key, value, enabled):
    schedule = parse_schedule({key: value, "a": BASE})
    (problem,) = schedule.problems
    assert (problem.severity, problem.job, problem.key) == ("error", None, key)
    assert ("no job runs" in problem.message) == (not enabled)
    assert (schedule.settings, list(schedule.jobs)) == (Settings(enabled=enabled), ["a"])


@pytest.mark.parametrize(
    ("name", "value", "hint"),
    [
        ("disabled", True, "enabled: false"),
        ("enable", "no", "'enabled'"),
        ("paused", True, "enabled: false"),
        ("skip_during_rnage", NIGHT, "'skip_during_range'"),
    ],
)
def test_a_slip_for_a_setting_that_forbids_runs_fails_safe(name, value, hint):
    schedule = parse_schedule({name: value, "a": BASE})
    (problem,) = schedule.problems
    assert (problem.severity, "no job runs" in problem.message) == ("error", True)
    assert hint in problem.hint
    assert (schedule.settings.enabled, list(schedule.jobs)) == (False, ["a"])


@pytest.mark.parametrize("name", ["disabled", "enable"])
@pytest.mark.parametrize("value", [BASE, job(), {"old": BASE}, {"minutes": 5}])
def test_a_job_of_such_a_name_stops_nothing(name, value):
    assert parse_schedule({name: value, "a": BASE}).settings.enabled


def test_a_setting_is_corrected():
    (problem,) = parse_schedule({"skip_during_range": "10pm-6am"}).problems
    assert problem.suggestion == {"skip_during_range": NIGHT}


def test_settings_built_by_hand_are_checked():
    with pytest.raises(UsageError, match="true or false"):
        Settings(enabled="maybe")
    with pytest.raises(UsageError, match="command line"):
        Settings(skip_function="a.b c")


@pytest.mark.parametrize(
    ("name", "code"), [("a.nope", "unknown-function"), ("a.b", "bad-arguments")]
)
def test_skip_function_is_checked_against_the_functions(name, code):
    schedule = parse_schedule({"skip_function": name}, functions={"a.b": lambda needed: None})
    assert codes(schedule.problems) == [(code, "skip_function")]
    assert schedule.settings.skip_function is None


def test_the_schedules_window_serves_run_after_skip_range():
    spec = BASE | {"run_after_skip_range": True}
    assert parse_schedule({"a": spec, "skip_during_range": NIGHT}).problems == ()


@pytest.mark.parametrize(
    ("name", "value", "code", "hint"),
    [
        ("verbose", True, "not-a-job", "indented"),
        ("empty", None, "not-a-job", "indented"),
        ("enable", True, "not-a-job", "'enabled'"),
        ("minutes", 5, "not-a-job", "under a job's name"),
        ("loop_interval", 5, "not-a-job", "beside"),
        ("wide", dict.fromkeys(range(1000)), "not-a-job", "indentation"),
        ("enabled", BASE, "reserved-name", "another name"),
        (2030, BASE, "bad-name", "quotes"),
        (" ", BASE, "bad-name", "short name"),
        ("x" * 1001, BASE, "bad-name", "short name"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_entry_is_its_own_problem_only(name, value, code, hint):
    schedule = parse_schedule({"a": BASE, name: value, "b": BASE})
    (problem,) = schedule.problems
    assert (problem.job, problem.code, problem.key) == (str(name), code, None)
    assert hint in problem.hint
    assert (list(schedule.jobs), schedule.settings) == (["a", "b"], Settings())


def test_a_name_that_cannot_be_seen_is_a_warning():
    schedule = parse_schedule({"a\u200b": BASE, "nightly sync/eu.west \u591c": BASE})
    assert (len(schedule.jobs), codes(schedule.problems)) == (2, [("unusual-name", None)])


def test_a_job_written_as_a_state_is_offered_without_its_dashes():
    assert refusal([{"function": "test.ping"}, {"minutes": 5}])[0].suggestion == BASE


def test_a_key_that_is_not_text_is_refused():
    assert codes(refusal(BASE | {True: 1})) == [("bad-key", None)]
