"""The well-known mistakes in cron get the spelling that was meant."""

import pickle
from datetime import datetime, timezone

import attrs
import pytest

from minionkit.formats import salt_problems
from minionkit.jobs import Cron, Job, parse_job
from minionkit.store import ScheduleStore
from tests.jobs.specs import codes, refusal

UTC = timezone.utc
PING = {"function": "test.ping"}


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("0 */5 * * * *", "*/5 * * * *"),
        ("*/10 * * * * *", "* * * * * */10"),
        ("0 0 9 * * 1-5", "0 9 * * 1-5"),
        ("0 0 9 * * 1", "0 9 * * 1"),
        ("30 0 9 * * * 2040", "0 9 * * * 30 2040"),
        ("0 12 * * ? *", "0 12 * * ?"),
        ("30 0 9 * * 1", "0 9 * * 1 30"),
        ("0 10 1,2,3,4,5,6,7 * 1", "0 10 * * mon#1"),
        ("0 10 1-7 * 1", "0 10 * * mon#1"),
        ("0 10 8-14 3 Tue,THU", "0 10 * 3 tue#2,thu#2"),
        ("0 10 1-7,15-21 * 7", "0 10 * * sun#1,sun#3"),
        ("0 10 25-31 * fri", "0 10 * * L5"),
        ("* */2 * * *", "0 */2 * * *"),
    ],
)
def test_a_trap_loads_as_written_with_a_warning(written, meant):
    job = parse_job("job", PING | {"cron": written})
    assert (job.trigger, codes(job.warnings)) == (Cron(written), [("cron-trap", "cron")])
    assert job.warnings[0].suggestion == PING | {"cron": meant}
    assert f"'{meant}'" in job.warnings[0].hint
    assert Job("job", "test.ping", Cron(written)).warnings == job.warnings
    assert parse_job("job", job.warnings[0].suggestion).warnings == ()


@pytest.mark.parametrize(
    "written",
    ["0 0 13 * fri#2", "0 0 15W * mon", "0 0 1-7 * H", "0 0 9-15 * wed"],
)
def test_a_trap_with_no_one_spelling_gets_no_correction(written):
    (warning,) = parse_job("job", PING | {"cron": written}).warnings
    assert (warning.code, warning.suggestion) == ("cron-trap", None)


@pytest.mark.parametrize(
    "written",
    [
        *("@daily", "* * * * * *", "* * * * * */10", "0 3 * * * 30", "0 3 1 * * 0", "* 3 * * *"),
        *("0 3 * * * 0-59", "0 3 8-14 * tue#2", "0 3 15W * mon-fri", "0 3 1,15 * mon"),
        *("0 3 1-7 * *", "0 3 1-7 * 0-6", "* */1 * * *", "0 0 1 1 * 0 2040"),
    ],
)
def test_an_expression_that_says_what_it_means_gets_no_warning(written):
    assert parse_job("job", PING | {"cron": written}).warnings == ()


@pytest.mark.parametrize(
    ("written", "fixed"),
    [
        ("0 30 9 * * MON-FRI", {"cron": "30 9 * * MON-FRI"}),
        ("0 0 12 * * ?", {"cron": "0 12 * * *"}),
        ("15 0 12 ? * FRI#2 *", {"cron": "0 12 * * FRI#2 15"}),
        ("R 3 * * *", {"cron": "H 3 * * *"}),
        ("*/90 * * * *", {"minutes": 90}),
        ("0 */36 * * *", {"hours": 36}),
        ("@reboot", {"run_on_start": True}),
    ],
)
def test_a_refused_expression_is_corrected(written, fixed):
    assert refusal(PING | {"cron": written})[0].suggestion == PING | fixed


def test_a_stored_job_whose_day_fields_never_meet_keeps_running_on_either(tmp_path):
    path = tmp_path / "jobs.conf"
    path.write_text("schedule:\n  job: {function: test.ping, cron: '0 3 20 * tue#2'}\n")
    job = ScheduleStore(path).read().jobs["job"]
    assert codes(job.warnings) == [("cron-trap", "cron")]
    assert attrs.evolve(job) == pickle.loads(pickle.dumps(job)) == job
    first = job.trigger.next_after(datetime(2027, 6, 1, tzinfo=UTC).timestamp(), UTC)
    runs = first, job.trigger.next_after(first, UTC)
    assert [datetime.fromtimestamp(each, UTC).day for each in runs] == [8, 20]
    (in_salt,) = salt_problems({"job": job.to_spec()})
    assert in_salt["severity"] == "error"
    assert "finds no date" in in_salt["message"]
