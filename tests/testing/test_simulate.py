import pytest

from minionkit import UsageError
from minionkit.jobs import InvalidJob
from minionkit.testing import simulate


def test_a_year_costs_its_launches_and_not_its_seconds():
    window = {"start": "3:00:00", "end": "3:00:02"}
    year = simulate({"job": {"function": "a.b", "seconds": 1, "range": window}}, days=365)
    assert len(year.times("job")) == 730
    assert len(year.skips) == 366


def test_the_zone_and_the_start_apply():
    jobs = {"job": {"function": "a.b", "cron": "30 2 * * *"}}
    spring = simulate(jobs, days=2, start="2027-03-27T00:00:00Z", timezone="Europe/Berlin")
    assert [time.isoformat() for time in spring.times("job")] == [
        "2027-03-27T02:30:00+01:00",
        "2027-03-28T03:00:00+02:00",
    ]


def test_a_stand_in_is_not_a_launch_of_the_job():
    job = {"function": "a.b", "when": "10am", "skip_during_range": {"start": "9am", "end": "11am"}}
    days = simulate({"skip_function": "a.c", "job": job}, days=2)
    assert (days.times("job"), len(days.runs)) == ([], 2)


def test_mistakes_do_not_pass_for_a_job_that_never_ran():
    with pytest.raises(InvalidJob, match="seconds"):
        simulate({"job": {"function": "a.b", "seconds": "5m"}}, days=1)
    with pytest.raises(UsageError, match="no valid job 'typo'"):
        simulate({}, days=1).times("typo")
    with pytest.raises(UsageError, match="days"):
        simulate({}, days=-1)
