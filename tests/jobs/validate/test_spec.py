"""Each key's good spellings and bad values."""

import datetime
import json
import zoneinfo

import pytest
import yaml

from minionkit.jobs import Cron, Every, Once, Splay, When, Window, parse_job, parse_schedule
from tests import DATA
from tests.jobs.specs import BASE, codes, job, refusal

PING = {"function": "test.ping"}
DAY = {"start": "9am", "end": "5pm"}


@pytest.mark.parametrize(
    ("keys", "trigger"),
    [
        ({"seconds": " 60 "}, Every(minutes=1)),
        ({"minutes": "2.5"}, Every(seconds=150)),
        ({"days": 1, "hours": 1, "minutes": 0, "seconds": None}, Every(hours=25)),
        ({"cron": "@hourly", "when": None}, Cron("0 * * * *")),
        ({"when": ["5:00pm", "Monday 9am"]}, When("Mon 09:00", "17:00")),
        ({"when": datetime.datetime(2030, 1, 2, 3, 4)}, When("2030-01-02 03:04")),
        ({"once": "02.01.2030 03h04", "once_fmt": "%d.%m.%Y %Hh%M"}, Once("2030-01-02 03:04")),
        ({"once": 20300102, "once_fmt": "%Y%m%d"}, Once("2030-01-02")),
        ({"when": "Weds 3pm"}, When("Wednesday 15:00")),
        ({"seconds": 10**9}, Every(seconds=1e9)),
        ({"run_explicit": ["2030-01-02 03:04"]}, When("2030-01-02 03:04")),
    ],
)
def test_triggers(keys, trigger):
    parsed = parse_job("job", PING | keys)
    assert (parsed.trigger, parsed.warnings) == (trigger, ())


@pytest.mark.parametrize(
    ("keys", "field", "value"),
    [
        ({"func": "test.ping", "fun": None}, "function", "test.ping"),
        ({"job_args": ("a",), "args": []}, "args", ["a"]),
        ({"job_kwargs": [{"a": 1}, {"b": 2}]}, "kwargs", {"a": 1, "b": 2}),
        ({"args": {}}, "args", []),
        ({"name": "backups"}, "group", "backups"),
        ({"enabled": "False"}, "enabled", False),
        ({"dry_run": 1}, "dry_run", True),
        ({"run_on_start": "no"}, "run_on_start", False),
        ({"maxrunning": "3"}, "maxrunning", 3),
        ({"splay": "10"}, "splay", Splay(1, 10)),
        ({"splay": 0}, "splay", Splay(0, 0)),
        ({"splay": False}, "splay", Splay(0, 0)),
        ({"splay": [{"start": "5"}, {"end": 9}]}, "splay", Splay(5, 9)),
        ({"range": [{"start": "9pm"}, {"end": "3am"}]}, "range", Window("21:00", "03:00")),
        ({"range": DAY | {"invert": "true"}}, "range", Window("9am", "5pm", invert=True)),
        ({"timezone": zoneinfo.ZoneInfo("Asia/Kolkata")}, "timezone", "Asia/Kolkata"),
        ({"catch_up": "yes"}, "catch_up", True),
        ({"timeout": "1.5"}, "timeout", 1.5),
        ({"jid_include": False}, "jid_include", False),
        ({"return_job": "nocache"}, "return_job", "nocache"),
        ({"returner": "mysql, redis"}, "returner", ("mysql", "redis")),
        ({"return_config": "alt"}, "return_config", "alt"),
        ({"return_kwargs": {"db": 1}}, "return_kwargs", {"db": 1}),
        ({"metadata": {"rack": 12}}, "metadata", {"rack": 12}),
    ],
)
def test_a_spelling_with_one_meaning_loads(keys, field, value):
    parsed = job(**keys)
    assert (getattr(parsed, field), parsed.warnings) == (value, ())


def test_what_salt_adds_changes_nothing():
    added = {"name": "job", "run": False, "saved": True, "splay": None, "_next_fire_time": object()}
    added |= {"enabled": True, "maxrunning": 1, "jid_include": True, "persist": True, "test": False}
    assert (job(**added), job(**added).warnings) == (job(), ())


@pytest.mark.parametrize(
    ("key", "value", "code"),
    [
        *[
            ("minutes", bad, "bad-interval")
            for bad in (0, -1, True, "", [5], "nan", 10**400, 10**9, "1:30")
        ],
        ("function", None, "no-function"),
        ("function", ["a.b", "c.d"], "bad-function"),
        ("fun", "test.version", "conflicting-keys"),
        ("cron", "* * * * *", "conflicting-triggers"),
        ("kwargs", ["a"], "not-a-mapping"),
        ("kwargs", [{"a": 1}, {"a": 2}], "not-a-mapping"),
        ("kwargs", "rack", "not-a-mapping"),
        ("name", ["a"], "bad-text"),
        ("enabled", None, "bad-flag"),
        ("enabled", "maybe", "bad-flag"),
        ("maxrunning", "many", "bad-count"),
        *[("splay", bad, "bad-splay") for bad in (-1, "soon", {"start": 1}, 1e99)],
        ("range", {"start": "9am"}, "bad-window"),
        ("range", DAY | {"weekdays": True}, "bad-window"),
        ("range", Window("9am", None), "bad-window"),
        ("range", DAY | {"invert": "perhaps"}, "bad-flag"),
        ("skip_during_range", {"start": "dawn", "end": "10am"}, "bad-time"),
        ("until", "03/04/2027", "ambiguous-date"),
        ("until", "31st 9am", "bad-window"),
        ("skip_explicit", ["5pm"], "bad-time"),
        ("run_explicit", [{"time": "2030-01-01", "time_fmt": 5}], "bad-time-format"),
        ("once_fmt", "ISO", "bad-time-format"),
        ("timezone", "EST", "ambiguous-timezone"),
        ("timezone", 2, "unknown-timezone"),
        ("timeout", -1, "bad-timeout"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_value_is_refused_by_name(key, value, code):
    problems = refusal(BASE | {key: value})
    assert codes(problems) == [(code, key)]
    assert problems[0].suggestion is None


def test_a_missing_argument_is_reported_at_a_key_that_the_job_has():
    functions = {"test.ping": lambda needed, other=0: None}
    problems = refusal(BASE | {"job_kwargs": {"other": 1}}, functions=functions)
    assert codes(problems) == [("bad-arguments", "job_kwargs")]


def test_a_bad_function_is_not_mistaken_for_the_good_one_under_its_other_name():
    spec = BASE | {"function": ["a"], "func": "test.pnig"}
    assert codes(refusal(spec, functions=["test.ping"])) == [("bad-function", "function")]


@pytest.mark.parametrize("keys", [{}, {"when": []}, {"seconds": None}, {"run_on_start": False}])
def test_a_job_without_a_trigger_is_refused(keys):
    assert [problem.code for problem in refusal(PING | keys)] == ["no-trigger"]


@pytest.mark.parametrize(
    ("key", "value", "code"),
    [
        ("once_fmt", "%Y", "unused-key"),
        ("test", "smoke", "unused-key"),
        ("persist", False, "unused-key"),
        ("skip_function", "test.true", "unused-key"),
        ("run_after_skip_range", True, "no-skip-range"),
        ("range", {"start": "Monday", "end": "Friday"}, "window-excludes-day"),
        ("args", ["a\tb"], "control-character"),
        ("args", ["cd c:\new"], "control-character"),
        ("kwargs", {"a": {"b": ["\x1b[2J\n"]}}, "control-character"),
        ("owner", "ops", "unknown-key"),
    ],
)
def test_what_is_probably_not_meant_is_a_warning(key, value, code):
    warnings = job(**{key: value}).warnings
    assert codes(warnings) == [(code, key)]
    assert warnings[0].severity == "warning"


def test_an_unknown_key_is_kept_and_the_nearest_is_named():
    parsed = job(on_start=True)
    assert (parsed.extra, parsed.run_on_start) == ({"on_start": True}, None)
    assert "run_on_start" in parsed.warnings[0].hint


def test_aliases_for_when_come_from_the_caller():
    whens = {"tea time": "4pm", "never": "sometime"}
    parsed = parse_job("job", PING | {"when": ["tea time", "9am"]}, whens=whens)
    assert parsed.trigger == When("16:00", "09:00")
    assert "'tea time'" in refusal(PING | {"when": "teatime"}, whens=whens)[0].hint
    assert "alias 'never'" in refusal(PING | {"when": "never"}, whens=whens)[0].message
    assert codes(refusal(PING | {"when": "tea time"})) == [("bad-time", "when")]


FIRING = json.loads((DATA / "cases" / "firing.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("case", FIRING, ids=lambda case: case["id"])
def test_the_firing_cases_get_their_verdicts(case):
    schedule = parse_schedule(case["schedule"])
    assert bool(schedule.problems) == case["expected_error"]
    for name, parsed in schedule.jobs.items():
        assert parse_job(name, parsed.to_spec()) == parsed


@pytest.mark.parametrize("path", sorted((DATA / "salt-files").glob("*.conf")), ids=lambda p: p.name)
def test_files_that_salt_wrote_get_their_verdicts(path):
    schedule = parse_schedule(yaml.safe_load(path.read_bytes())["schedule"])
    bad = {"badcron", "badonce", "badsec", "no_trigger", "typo"} if "bad" in path.name else set()
    assert {problem.job for problem in schedule.problems} == bad
    assert schedule.jobs
    assert bad.isdisjoint(schedule.jobs)
