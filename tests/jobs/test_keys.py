"""Each key's good spellings, bad values and corrections."""

import datetime
import enum
import json
import pathlib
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
        ("metadata", "rack", "not-a-mapping"),
        ("name", "", "bad-text"),
        ("returner", [1], "bad-text"),
        ("enabled", None, "bad-flag"),
        ("enabled", "maybe", "bad-flag"),
        ("return_job", 2, "bad-flag"),
        *[("maxrunning", bad, "bad-count") for bad in (0, 1.5, True)],
        *[("splay", bad, "bad-splay") for bad in (-1, True, "soon", {"start": 1}, 1e99)],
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
        ("timeout", 0, "bad-timeout"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_value_is_refused_by_name(key, value, code):
    problems = refusal(BASE | {key: value})
    assert codes(problems) == [(code, key)]
    assert problems[0].suggestion is None


@pytest.mark.parametrize(
    ("keys", "fixed"),
    [
        ({"seconds": "5m"}, {"minutes": 5}),
        ({"minutes": "1h 30m"}, {"minutes": 90}),
        ({"seconds": datetime.timedelta(hours=2)}, {"hours": 2}),
        ({"hours": 1, "minutes": "30 min"}, {"hours": 1, "minutes": 30}),
        ({"minutes": "*/5 * * * *"}, {"cron": "*/5 * * * *"}),
        ({"minuets": 5}, {"minutes": 5}),
        ({"Seconds": "90s"}, {"seconds": 90}),
        ({"every": "2 hours"}, {"hours": 2}),
        ({"weeks": 2}, {"days": 14}),
        ({"when": "every hour"}, {"hours": 1}),
        ({"when": ["0 3 * * *"]}, {"cron": "0 3 * * *"}),
        ({"when": 1020}, {"when": "17:00"}),
        ({"when": ["9am", 1020]}, {"when": ["9am", "17:00"]}),
        ({"when": "6am, 6:30pm"}, {"when": ["6am", "6:30pm"]}),
        ({"when": "Mon 6am and Fri 6pm"}, {"when": ["Mon 6am", "Fri 6pm"]}),
        ({"once": 1893456000}, {"once": "2030-01-01T00:00:00+00:00"}),
        ({"when": "None", "hours": 1}, {"hours": 1}),
        ({"cron": "@every 5m"}, {"minutes": 5}),
        ({"cron": "'\\*/5 * * * *'"}, {"cron": "*/5 * * * *"}),
        ({"cron": "0, 30 * * * *"}, {"cron": "0,30 * * * *"}),
        ({"cron": "daily"}, {"cron": "@daily"}),
        ({"seconds": 0, "cron": "@daily"}, {"cron": "@daily"}),
        ({"cron": "5:00pm"}, {"when": "5:00pm"}),
        ({"once": ["2030-01-01"]}, {"once": "2030-01-01"}),
    ],
)
def test_a_trigger_is_corrected(keys, fixed):
    assert refusal(PING | keys)[0].suggestion == PING | fixed


@pytest.mark.parametrize(
    ("keys", "fixed"),
    [
        ({"args": "webserver"}, {"args": ["webserver"]}),
        ({"args": "['a', 1]"}, {"args": ["a", 1]}),
        ({"args": "[ -f /x ]"}, {"args": ["[ -f /x ]"]}),
        ({"args": {"a": 1}}, {"kwargs": {"a": 1}}),
        ({"kwargs": "a=1, b=on"}, {"kwargs": {"a": 1, "b": True}}),
        ({"kwargs": ["a=1"]}, {"kwargs": {"a": 1}}),
        ({"kwargs": '{"a": 1}'}, {"kwargs": {"a": 1}}),
        ({"kwargs": {"ports": {80: "web"}}}, {"kwargs": {"ports": {"80": "web"}}}),
        ({"args": [datetime.date(2030, 1, 2), b"x"]}, {"args": ["2030-01-02", "x"]}),
        ({"args": [pathlib.PurePosixPath("/srv")]}, {"args": ["/srv"]}),
        ({"args": "web", "test": True}, {"args": ["web"], "test": True}),
        ({"name": 7}, {"name": "7"}),
        ({"range": "9am-5pm"}, {"range": DAY}),
        ({"range": "9am to 5pm"}, {"range": DAY}),
        ({"range": ["9am", "5pm"]}, {"range": DAY}),
        ({"range": {"from": "9am", "to": "5pm"}}, {"range": DAY}),
        ({"range": DAY | {"inverted": True}}, {"range": DAY | {"invert": True}}),
        ({"range": {"start": 540, "end": 1020}}, {"range": {"start": "09:00", "end": "17:00"}}),
        ({"after": "10pm", "until": "6am"}, {"range": {"start": "22:00", "end": "06:00"}}),
        ({"splay": "2m"}, {"splay": 120}),
        ({"splay": "10-15"}, {"splay": {"start": 10, "end": 15}}),
        ({"splay": "None", "args": "None"}, {}),
        ({"splay": {"start": 9, "end": 5}}, {"splay": {"start": 5, "end": 9}}),
        ({"splay": {"start": 0, "end": "1m"}}, {"splay": {"start": 0, "end": 60}}),
        ({"timeout": "1h"}, {"timeout": 3600}),
        ({"timezone": "europe/berlim"}, {"timezone": "Europe/Berlin"}),
    ],
)
def test_a_value_is_corrected(keys, fixed):
    assert refusal(BASE | keys)[0].suggestion == BASE | fixed


def test_all_problems_come_at_once_and_share_one_correction():
    spec = {"tz": "UTC", "function": "state.sls web", "seconds": "5m", "kwargs": "test=yes"}
    problems = refusal(spec)
    assert sorted(codes(problems[:3])) == [
        ("bad-interval", "seconds"),
        ("function-has-arguments", "function"),
        ("not-a-mapping", "kwargs"),
    ]
    assert codes(problems[3:]) == [("unknown-key", "tz")]
    fixed = {"function": "state.sls", "args": ["web"], "kwargs": {"test": True}, "minutes": 5}
    assert [each.suggestion for each in problems] == [fixed | {"timezone": "UTC"}] * 4
    assert spec["seconds"] == "5m"


def test_a_guess_at_a_key_is_left_out_if_it_would_break_the_job():
    problems = refusal(BASE | {"args": "x", "ranges": "all"})
    assert problems[0].suggestion == BASE | {"args": ["x"], "ranges": "all"}
    assert job(ranges="all").warnings[0].suggestion is None


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"when": "Monday, Friday 5pm"}, "list each time"),
        ({"when": "Monday 9am, 5pm"}, "list each time"),
        ({"when": "tea time"}, "`whens`"),
        ({"cron": "0 0 12 * * ?"}, "Quartz"),
        ({"cron": "0 3 * * * root /bin/backup --password hunter2"}, "crontab"),
        ({"hour": 3, "minute": 30}, "time of day"),
        ({"interval": 60}, "'seconds'"),
        ({"hours": 1, "skip_during_range": [DAY, DAY]}, "several windows"),
    ],
)
def test_a_time_with_no_plain_fix_gets_a_hint_for_its_kind(keys, said):
    problems = refusal(PING | keys)
    assert said in str(problems[-1])
    assert "hunter2" not in str(problems[-1])
    assert problems[0].suggestion is None


@pytest.mark.parametrize(
    ("keys", "fixed"),
    [
        (DAY, {"range": DAY}),
        ({"skip_during_range": None, **DAY}, {"skip_during_range": DAY}),
        ({"splay": None, "start": 1, "end": 9}, {"splay": {"start": 1, "end": 9}}),
        ({"range": DAY, "invert": True}, {"range": DAY | {"invert": True}}),
    ],
)
def test_the_parts_of_a_window_that_lost_their_indent_are_put_back(keys, fixed):
    assert job(**keys).warnings[0].suggestion == BASE | fixed


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"test": True}, "under kwargs"),
        ({"saltenv": "base"}, "under kwargs"),
        ({"kwargs": None, "name_of": "x"}, "`kwargs` is empty"),
        ({"job_kwargs": None, "pillar": {}}, "`job_kwargs` is empty"),
        ({"whens": {"tea": "4pm"}}, "beside `schedule`"),
        ({"other": BASE}, "job of its own"),
    ],
)
def test_a_key_at_the_wrong_level_is_told_where_it_belongs(keys, said):
    assert said in job(**keys).warnings[0].hint


def test_a_function_written_as_a_key_is_moved():
    problems = refusal({"cmd.run": ["ls"], "hours": 1})
    assert problems[0].suggestion == {"function": "cmd.run", "args": ["ls"], "hours": 1}


def test_a_missing_argument_is_reported_at_a_key_that_the_job_has():
    functions = {"test.ping": lambda needed, other=0: None}
    problems = refusal(BASE | {"job_kwargs": {"other": 1}}, functions=functions)
    assert codes(problems) == [("bad-arguments", "job_kwargs")]


def test_one_run_is_never_corrected_into_many():
    assert refusal(PING | {"once": "5pm"})[0].suggestion is None


@pytest.mark.parametrize("keys", [{}, {"when": []}, {"seconds": None}, {"run_on_start": True}])
def test_a_job_without_a_trigger_is_refused(keys):
    assert [problem.code for problem in refusal(PING | keys)] == ["no-trigger"]


@pytest.mark.parametrize(
    ("after", "until"), [("2030-02-01", "2030-01-01"), ("9am", "9am"), ("2030-01-01", "2030-01-01")]
)
def test_an_empty_span_is_refused(after, until):
    assert codes(refusal(BASE | {"after": after, "until": until})) == [("never-runs", "until")]


@pytest.mark.parametrize(
    "keys",
    [
        {"cron": "0 3 * * *", "range": DAY},
        {"cron": "0 12 * * *", "skip_during_range": DAY},
        {"cron": "0 12 * * sat", "range": {"start": "Mon 9am", "end": "Fri 5pm"}},
        {"minutes": 5, "range": DAY, "skip_during_range": DAY},
        {"once": "2030-01-02", "until": "2030-01-01"},
        {"when": ["2030-01-01", "2030-01-02"], "after": "2030-06-01", "timezone": "Asia/Tokyo"},
        {"once": "2030-01-02", "skip_explicit": ["2030-01-02"]},
    ],
)
def test_filters_that_pass_no_run_are_reported(keys):
    assert [each.code for each in parse_job("job", PING | keys).warnings] == ["never-runs"]


@pytest.mark.parametrize(
    "keys",
    [
        {"cron": "0 9 * * *", "range": DAY},
        {"cron": "H H * * *", "range": DAY},
        {"cron": "0 0 29 2 *", "range": {"start": "Sun 00:00", "end": "Sun 01:00"}},
        {"cron": "0 12 * * *", "skip_during_range": DAY, "run_after_skip_range": True},
        {"cron": "0 9 * * *", "range": {"start": "08:00+00:00", "end": "08:30+00:00"}},
        {"cron": "0 12 * * *", "after": "2190-01-01", "until": "2190-01-02", "range": DAY},
        {"once": "2030-01-02", "skip_explicit": ["2030-01-02"], "run_explicit": ["2030-01-03"]},
        {"minutes": 5, "after": "2030-01-01T10:00:00", "until": "2030-01-01T09:00:00+00:00"},
    ],
)
def test_filters_that_may_pass_a_run_are_not(keys):
    assert parse_job("job", PING | keys).warnings == ()


@pytest.mark.parametrize(
    ("key", "value", "code"),
    [
        ("once_fmt", "%Y", "unused-key"),
        ("test", True, "unused-key"),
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
    assert job(disabled=True).warnings[0].suggestion == BASE | {"enabled": False}


def test_a_path_that_yaml_broke_is_kept_as_it_is_and_offered_mended():
    args = yaml.safe_load(r'["type c:\Logs\temp\new.txt", "line one\n\tline two\n"]')
    parsed = job(args=args)
    assert parsed.args == args
    assert parsed.warnings[0].suggestion["args"] == [r"type c:\Logs\temp\new.txt", args[1]]
    assert job(args=["if x:\n\techo\r\nfi", "caf\u00e9\u00a0\U0001f600"]).warnings == ()


def nested(depth, width=1):
    value = []
    for _ in range(depth):
        value = [value] * width
    return value


def cycle():
    value = []
    value.append(value)
    return value


UNSTORABLE = {
    "nan": (float("nan"), "unstorable-data"),
    "infinity": (float("-inf"), "unstorable-data"),
    "surrogate": ("\ud800", "unstorable-data"),
    "set": ({1}, "unstorable-data"),
    "bytes": (b"\xff", "unstorable-data"),
    "object": (object(), "unstorable-data"),
    "boolean key": ({True: 1}, "unstorable-data"),
    "keys alike": ({1: 1, "1": 2}, "unstorable-data"),
    "long key": ({"k" * 1001: 1}, "data-too-large"),
    "huge int": (10**5000, "data-too-large"),
    "bomb": (nested(30, 10), "data-too-large"),
    "text bomb": (["x" * 10**6] * 1000, "data-too-large"),
    "deep": (nested(5000), "data-too-deep"),
    "cycle": (cycle(), "data-too-deep"),
}


@pytest.mark.parametrize("key", ["kwargs", "metadata", "owner"])
@pytest.mark.parametrize("case", UNSTORABLE)
def test_data_must_be_storable(case, key):
    value, code = UNSTORABLE[case]
    problem = refusal(BASE | {key: {"a": value}})[0]
    assert (problem.code, problem.key, problem.suggestion) == (code, key, None)


def test_enum_members_become_their_plain_values():
    colour = enum.Enum("Colour", {"RED": "red"}, type=str)
    level = enum.IntEnum("Level", {"HIGH": 3})
    args = job(args=[colour.RED, level.HIGH]).args
    assert [(type(each), each) for each in args] == [(str, "red"), (int, 3)]


def test_aliases_for_when_come_from_the_caller():
    whens = {"tea time": "4pm", "never": "sometime"}
    parsed = parse_job("job", PING | {"when": ["tea time", "9am"]}, whens=whens)
    assert parsed.trigger == When("16:00", "09:00")
    assert refusal(PING | {"when": "teatime"}, whens=whens)[0].suggestion["when"] == "tea time"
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
