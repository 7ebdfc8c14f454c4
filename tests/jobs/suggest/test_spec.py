"""Bad values and misplaced keys get a corrected spec."""

import datetime
import pathlib

import pytest

from minionkit.jobs import InvalidJob
from tests.jobs.specs import BASE, codes, job, refusal

PING = {"function": "test.ping"}
DAY = {"start": "9am", "end": "5pm"}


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
        ({"when": 1020}, {"when": "17:00"}),
        ({"when": ["9am", 1020]}, {"when": ["9am", "17:00"]}),
        ({"once": 1893456000}, {"once": "2030-01-01T00:00:00+00:00"}),
        ({"when": "None", "hours": 1}, {"hours": 1}),
        ({"cron": "@every 5m"}, {"minutes": 5}),
        ({"cron": "'\\*/5 * * * *'"}, {"cron": "*/5 * * * *"}),
        ({"cron": "0, 30 * * * *"}, {"cron": "0,30 * * * *"}),
        ({"cron": "daily"}, {"cron": "@daily"}),
        ({"seconds": 0, "cron": "@daily"}, {"cron": "@daily"}),
        ({"cron": "5:00pm"}, {"when": "5:00pm"}),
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
        ({"name": 7}, {"name": "7"}),
        ({"range": "9am-5pm"}, {"range": DAY}),
        ({"range": "9am to 5pm"}, {"range": DAY}),
        ({"range": ["9am", "5pm"]}, {"range": DAY}),
        ({"range": {"start": 540, "end": 1020}}, {"range": {"start": "09:00", "end": "17:00"}}),
        ({"after": "10pm", "until": "6am"}, {"range": {"start": "22:00", "end": "06:00"}}),
        ({"splay": "2m"}, {"splay": 120}),
        ({"splay": "10-15"}, {"splay": {"start": 10, "end": 15}}),
        ({"splay": "None", "args": "None"}, {}),
        ({"timezone": "europe/berlim"}, {"timezone": "Europe/Berlin"}),
    ],
)
def test_a_value_is_corrected(keys, fixed):
    assert refusal(BASE | keys)[0].suggestion == BASE | fixed


def test_all_problems_come_at_once_and_share_one_correction():
    spec = {"tz": "UTC", "function": "state.sls web", "seconds": "5m", "kwargs": "test=yes"}
    problems = refusal(spec)
    assert sorted(codes(problems)) == [
        ("bad-interval", "seconds"),
        ("function-has-arguments", "function"),
        ("misspelt-key", "tz"),
        ("not-a-mapping", "kwargs"),
    ]
    fixed = {"function": "state.sls", "args": ["web"], "kwargs": {"test": True}, "minutes": 5}
    assert [each.suggestion for each in problems] == [fixed | {"timezone": "UTC"}] * 4
    assert spec["seconds"] == "5m"


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"when": "Monday, Friday 5pm"}, "list each time"),
        ({"when": "Monday 9am, 5pm"}, "list each time"),
        ({"when": "6am, 6:30pm"}, "list each time"),
        ({"when": "tea time"}, "`whens`"),
        ({"cron": "0 0 12 ? * 2"}, "Quartz"),
        ({"cron": "0 3 * * * root /bin/backup --password hunter2"}, "crontab"),
        ({"hour": 3, "minute": 30}, "time of day"),
        ({"hours": 1, "range": "Mon-Fri"}, "{start: ..., end: ...}"),
        ({"interval": 60}, "'seconds'"),
        ({"hours": 1, "skip_during_range": [DAY, DAY]}, "several windows"),
    ],
)
def test_a_time_with_no_plain_fix_gets_a_hint_for_its_kind(keys, said):
    problems = refusal(PING | keys)
    assert said in str(InvalidJob(problems))
    assert "hunter2" not in str(InvalidJob(problems))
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
    assert refusal(BASE | keys)[0].suggestion == BASE | fixed


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"saltenv": "base"}, "under kwargs"),
        ({"kwargs": None, "name_of": "x"}, "`kwargs` is empty"),
        ({"job_kwargs": None, "pillar": {}}, "`job_kwargs` is empty"),
        ({"whens": {"tea": "4pm"}}, "beside `schedule`"),
        ({"other": BASE}, "job of its own"),
    ],
)
def test_a_key_at_the_wrong_level_is_told_where_it_belongs(keys, said):
    assert said in job(**keys).warnings[0].hint


def test_one_run_is_never_corrected_into_many():
    assert refusal(PING | {"once": "5pm"})[0].suggestion is None
