"""Filters that let no run through."""

import pytest

from minionkit.jobs import parse_job
from tests.jobs.specs import BASE, codes, refusal

PING = {"function": "test.ping"}
DAY = {"start": "9am", "end": "5pm"}


def utc_window(start, end):
    return {"start": f"{start}Z", "end": f"{end}Z"}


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
        {"cron": "0 3 * * *", "range": DAY, "run_on_start": True},
        {"once": "2030-01-03T00:00:00Z", "until": "2030-01-01"},
        {"cron": "0 9 * * *", "timezone": "Europe/Berlin", "range": utc_window("06:00", "06:30")},
    ],
)
def test_filters_that_pass_no_run_are_reported(keys):
    assert [each.code for each in parse_job("job", PING | keys).warnings] == ["never-runs"]


def test_a_run_that_is_cancelled_by_name_only_warns():
    job = parse_job("job", PING | {"once": "2030-01-02", "skip_explicit": ["2030-01-02"]})
    assert codes(job.warnings) == [("never-runs", "skip_explicit")]


@pytest.mark.parametrize(
    "keys",
    [
        {"once": "2001-01-01"},
        {"when": ["1999-01-01 10:00", "2001-01-01 10:00"], "range": DAY},
        *({"minutes": 5, "until": date} for date in ("2001-01-01", "1970-01-01", "1900-01-01")),
        {"cron": "@daily", "range": {"start": "2001-01-01", "end": "2001-02-01 09:00"}},
    ],
)
def test_a_job_that_has_finished_is_valid(keys):
    assert parse_job("job", PING | keys).warnings == ()


@pytest.mark.parametrize(
    "keys",
    [
        {"cron": "0 9 * * *", "range": DAY},
        {"cron": "H H * * *", "range": DAY},
        {"cron": "0 0 29 2 *", "range": {"start": "Sun 00:00", "end": "Sun 01:00"}},
        {"cron": "0 12 * * *", "skip_during_range": DAY, "run_after_skip_range": True},
        {"cron": "0 9 * * *", "range": {"start": "08:00+00:00", "end": "08:30+00:00"}},
        {"cron": "0 9 * * *", "range": utc_window("03:15", "03:20")},  # in Nepal
        {"cron": "0 9 * * *", "timezone": "Europe/Berlin", "range": utc_window("07:00", "07:30")},
        {"when": ["3am", "Dec 25 10am"], "range": DAY},
        {"when": ["3am", "2030-01-01 10am"], "range": DAY},
        {"cron": "0 12 * * *", "after": "2190-01-01", "until": "2190-01-02", "range": DAY},
        {"once": "2030-01-02", "skip_explicit": ["2030-01-02"], "run_explicit": ["2030-01-03"]},
        {"minutes": 5, "after": "2030-01-01T10:00:00", "until": "2030-01-01T09:00:00+00:00"},
    ],
)
def test_filters_that_may_pass_a_run_are_accepted(keys):
    assert parse_job("job", PING | keys).warnings == ()


@pytest.mark.parametrize(
    "keys",
    [
        {"seconds": 5},
        {"seconds": 60},
        {"seconds": 20, "splay": 600},
        {"minutes": 5, "retry_delay": "10m"},
        {"cron": "* * * * *"},
        {"cron": "H/15 * * * *", "retry_delay": 900},
        {"when": ["6am", "6pm"], "retry_delay": "12h"},
        {"when": "Monday 9am", "retry_delay": "7d"},
        {"cron": "0 3 * * mon-fri", "retry_delay": "3d"},
    ],
)
def test_retries_that_the_next_run_always_replaces_are_reported(keys):
    warnings = parse_job("job", PING | keys | {"retries": 2}).warnings
    assert codes(warnings) == [("retries-never-run", "retries")]
    assert parse_job("job", PING | keys).warnings == ()


@pytest.mark.parametrize(
    "keys",
    [
        {"seconds": 5, "retry_delay": 1},
        {"minutes": 4},
        {"seconds": 150, "splay": 60},
        {"when": ["6am", "Friday 7am"], "retry_delay": "11h"},
        {"when": "1st 9am", "retry_delay": "10d"},
        {"cron": "* 9-17 * * *"},
        {"cron": "* * * * mon"},
        {"when": "Monday 9am", "retry_delay": "1d"},
        {"once": "2030-01-01"},
        {"run_on_start": True},
    ],
)
def test_retries_that_may_happen_are_not(keys):
    assert parse_job("job", PING | keys | {"retries": 2}).warnings == ()


@pytest.mark.parametrize(
    ("keys", "fitting"),
    [
        ({"minutes": 5}, 2),
        ({"cron": "*/10 * * * *"}, 3),
        ({"cron": "* * * * * 0,20", "retry_delay": 5}, 3),
        ({"cron": "15,45 9-17 * * *"}, 20),
        ({"when": ["6am", "8pm"], "retry_delay": "2h"}, 6),
    ],
)
def test_the_retries_that_fit_are_counted(keys, fitting):
    assert parse_job("job", PING | keys | {"retries": fitting}).warnings == ()
    (warning,) = parse_job("job", PING | keys | {"retries": fitting + 1}).warnings
    assert (warning.code, f"retries to {fitting}" in warning.hint) == ("retries-never-run", True)
