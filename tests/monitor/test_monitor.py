import json
from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from minionkit import UsageError
from minionkit.jobs import parse_schedule
from minionkit.monitor import InvalidSnapshot, JobMonitor
from minionkit.testing import FakeClock
from tests import DATA

HOUR, DAY = 3600, 86_400


class Master:
    """A monitor that watches `web-1`, and is polled every 30 seconds."""

    def __init__(self, start="2027-06-08T08:00:00+00:00"):
        self.clock = FakeClock(start)
        self.monitor = JobMonitor(clock=self.clock)

    def expect(self, zone="UTC", **entries):
        specs = {
            name: {"function": "test.ping", **spec} if isinstance(spec, dict) else spec
            for name, spec in entries.items()
        }
        self.monitor.expect("web-1", parse_schedule(specs), timezone=zone)
        return self.poll()

    def hear(self, job="job", ok=True, **details):
        self.monitor.heard("web-1", job, ok=ok, **details)
        return self.poll()

    def poll(self):
        return [(change.job, change.state) for change in self.monitor.poll()]

    def wait(self, seconds):
        changes = []
        while seconds > 0:
            self.clock.advance(min(seconds, 30))
            seconds -= 30
            changes += self.poll()
        return changes

    def restart(self, down):
        snapshot = json.loads(json.dumps(self.monitor.snapshot(), allow_nan=False))
        self.clock.advance(down)
        self.monitor = JobMonitor(clock=self.clock)
        self.monitor.restore(snapshot)

    @property
    def job(self):
        return self.monitor.status("web-1")["job"]


@pytest.fixture
def master():
    return Master()


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=timezone.utc)


def test_each_change_is_told_once(master):
    assert master.expect(job={"minutes": 10}) == [("job", "new")]
    assert master.hear() == [("job", "ok")]
    assert master.hear() == []
    assert master.hear(ok=False) == [("job", "failed")]
    assert master.hear(ok=False) == []
    assert master.wait(HOUR) == [("job", "overdue")]
    assert master.expect(job={"minutes": 10}) == []
    assert master.hear() == [("job", "ok")]


def test_a_failure_between_polls_is_not_hidden_by_a_success(master):
    master.expect(job={"minutes": 10})
    master.hear()
    master.monitor.heard("web-1", "job", ok=False, reason="disk full")
    master.monitor.heard("web-1", "job", ok=True)
    assert list(map(str, master.monitor.poll())) == [
        "web-1: job is failed: disk full",
        "web-1: job is ok",
    ]


@pytest.mark.parametrize(
    ("spec", "seconds"),
    [
        ({"minutes": 10}, 600),
        ({"minutes": 10, "splay": 90, "timeout": 120}, 810),
        ({"cron": "0 9 * * *"}, HOUR),
        ({"cron": "0 9 * * *", "timezone": "America/New_York"}, 5 * HOUR),
        ({"once": "2027-06-08T10:00:00"}, 2 * HOUR),
        ({"hours": 1, "range": {"start": "12:00", "end": "17:00"}}, 4 * HOUR),
        ({"hours": 1, "skip_during_range": {"start": "08:30", "end": "09:30"}}, 3 * HOUR),
        ({"days": 1, "skip_during_range": {"start": "07:00", "end": "09:00"}}, 2 * DAY + HOUR),
    ],
)
def test_a_job_is_overdue_after_its_splay_its_timeout_and_the_grace(master, spec, seconds):
    master.expect(job=spec)
    assert master.wait(seconds + 300) == []
    assert master.wait(1) == [("job", "overdue")]


@pytest.mark.parametrize("windows", [{}, {"skip_during_range": {"start": "1am", "end": "2am"}}])
def test_a_job_with_a_hashed_minute_is_overdue_on_the_same_morning(master, windows):
    master.expect(job={"cron": "H 11 * * *", **windows})
    assert master.wait(4 * HOUR + 300) == []
    assert master.wait(HOUR) == [("job", "overdue")]


@pytest.mark.parametrize("minute", [5, 59])
def test_a_window_that_closes_within_the_hour_raises_no_alarm_for_a_hashed_minute(master, minute):
    master.expect(job={"cron": "H * * * *", "range": {"start": "8:00", "end": "8:59:30"}})
    master.wait(minute * 60)
    master.hear()
    assert master.wait(DAY + 300) == []
    assert master.wait(2 * HOUR) == [("job", "overdue")]


@pytest.mark.parametrize("hours", [("00:00", "12:00"), ("12:00", "24:00")])
def test_a_hashed_job_is_watched_if_some_value_of_h_is_in_its_window(master, hours):
    master.expect(
        job={"cron": "0 H * * *", "range": dict(zip(("start", "end"), hours, strict=True))}
    )
    assert master.wait(3 * DAY + HOUR) == [("job", "overdue")]


def test_an_interval_may_drift_through_a_window_for_days(master):
    master.expect(job={"hours": 25, "skip_during_range": {"start": "12:00", "end": "18:00"}})
    assert master.wait(6 * DAY + 10 * HOUR + 300) == []  # it may be due at 12:00, 13:00, ... 18:00
    assert master.wait(2 * DAY) == [("job", "overdue")]


@pytest.mark.parametrize("is_heard", [True, False])
@pytest.mark.parametrize(
    ("minutes", "start", "end"), [(10, "8:05", "10:05"), (-10, "5:55", "7:55")]
)
def test_salt_may_drop_an_interval_that_our_scheduler_would_run(
    master, is_heard, minutes, start, end
):
    spec = {"minutes": 1440 + minutes, "skip_during_range": {"start": start, "end": end}}
    if is_heard:
        master.expect(job=spec)
        master.hear()
    else:  # it ran at 08:00, before the master knew of it
        master.clock.advance(6 * HOUR)
        master.expect(job=spec)
    thirteenth_slot = utc("2027-06-21T08:00") + timedelta(minutes=13 * minutes)
    assert thirteenth_slot <= master.job.next_due < thirteenth_slot + timedelta(days=2)


@pytest.mark.parametrize("retries", [0, 3])
def test_a_late_result_or_a_retry_does_not_say_when_the_slot_was(master, retries):
    window = {"start": "09:50", "end": "10:10"}
    master.expect(job={"hours": 1, "skip_during_range": window, "retries": retries})
    master.hear()
    master.wait(HOUR)
    if retries:
        master.hear(ok=False)
    master.wait(HOUR / 2)
    assert master.hear() == [("job", "ok")]  # the run of 09:00. That of 10:00 is skipped
    assert master.wait(1.5 * HOUR + 300) == []
    assert master.wait(2 * HOUR) == [("job", "overdue")]


@pytest.mark.parametrize(
    "entries",
    [
        {"job": {"minutes": 1, "enabled": False}},
        {"job": {"minutes": 1}, "enabled": False},
        {"job": {"run_on_start": True}},
        {"job": {"once": "2027-06-08T07:00:00"}},
        {"job": {"minutes": 1, "until": "2027-06-08T07:00:00"}},
    ],
)
def test_a_job_with_no_run_ahead_is_never_overdue(master, entries):
    assert master.expect(**entries) == [("job", "new")]
    assert master.wait(DAY) == []
    assert master.job.next_due is None


@pytest.mark.parametrize("silent", [{"return_job": False}, {"dry_run": True}])
def test_a_job_that_sends_no_results_is_unwatched(master, silent):
    assert master.expect(job={"minutes": 1, **silent}) == [("job", "unwatched")]
    assert master.wait(HOUR) == []


@pytest.mark.parametrize(
    "entries",
    [
        {"job": {"function": "cmd.run 'echo hunter2'", "minutes": 1}},
        {"job": {"cron": "0 3 * * *", "range": {"start": "9am", "end": "5pm"}}},
        {"job": {"minutes": 1}, "enabled": "perhaps"},
    ],
)
def test_a_job_that_could_never_run_is_invalid_until_it_is_mended(master, entries):
    assert master.expect(**entries) == [("job", "invalid")]
    assert master.job.reason
    assert "hunter2" not in json.dumps(master.monitor.snapshot())
    assert master.wait(HOUR) == []
    assert master.expect(job={"minutes": 1}) == [("job", "new")]
    assert master.job.reason is None


def test_a_removed_job_stays_visible_for_a_day(master):
    master.expect(job={"minutes": 1})
    master.hear()
    assert master.expect() == [("job", "removed")]
    assert not master.monitor.heard("web-1", "job", ok=False)
    assert master.wait(DAY / 2) + master.expect() + master.wait(DAY / 2) == []
    assert (master.job.state, master.job.last_success) == ("removed", utc("2027-06-08T08:00"))
    assert master.wait(1) == []
    assert (master.monitor.status("web-1"), master.monitor.agents()) == ({}, set())


def test_new_arguments_do_not_put_off_an_alarm_and_are_not_kept(master):
    for number in range(6):
        master.expect(job={"minutes": 1, "args": [f"hunter{number}"], "metadata": {"a": "hunter"}})
        assert master.wait(60) == []
    assert master.wait(1) == [("job", "overdue")]
    assert "hunter" not in json.dumps(master.monitor.snapshot())


def test_an_edit_leaves_a_job_overdue_and_a_pause_does_not(master):
    master.expect(job={"minutes": 1})
    master.hear()
    master.wait(HOUR)
    assert master.expect(job={"minutes": 2}) == []
    assert master.expect(job={"minutes": 2, "enabled": False}) == [("job", "ok")]
    assert master.wait(HOUR) + master.expect(job={"minutes": 2}) + master.wait(420) == []
    assert master.wait(1) == [("job", "overdue")]


def test_a_status_says_when_and_why(master):
    master.expect(job={"cron": "0 * * * *"})
    master.wait(HOUR)
    master.hear()
    master.wait(HOUR + 60)
    master.hear(ok=False, reason="exit status 2\x1b[2J", at=utc("2027-06-08T10:00:05"))
    assert master.job.to_dict() == {
        "agent": "web-1",
        "job": "job",
        "state": "failed",
        "last_run": "2027-06-08T10:00:05+00:00",
        "last_success": "2027-06-08T09:00:00+00:00",
        "next_due": "2027-06-08T11:00:00+00:00",
        "reason": "exit status 2\x1b[2J",
    }
    assert str(master.job) == r"web-1: job is failed: exit status 2\x1b[2J"
    master.wait(2 * HOUR)
    assert str(master.job) == "web-1: job is overdue: it was due at 2027-06-08 11:00:00 UTC"


def test_an_agent_whose_clock_is_a_little_fast_raises_no_alarm(master):
    master.expect(job={"cron": "0 9 * * *"})
    master.wait(HOUR - 90)
    master.hear()
    assert master.wait(DAY) == []
    assert master.wait(400) == [("job", "overdue")]


@pytest.mark.parametrize("zone", [ZoneInfo("Asia/Kolkata"), timezone(timedelta(hours=5.5), "IST")])
def test_a_zone_may_be_an_object(master, zone):
    master.expect(zone=zone, job={"cron": "0 14 * * *"})
    master.restart(0)
    assert master.job.next_due == utc("2027-06-08T08:30")


def test_without_a_zone_a_job_is_overdue_once_it_would_be_in_every_zone(master):
    master.expect(zone=None, job={"cron": "0 9 * * *"}, often={"cron": "*/5 * * * *"})
    assert master.wait(601) == [("often", "overdue")]
    assert master.wait(25 * HOUR - 601) == []
    assert master.wait(301) == [("job", "overdue")]


@pytest.mark.parametrize("deaf", [Master.restart, lambda master, down: master.clock.advance(down)])
def test_a_restart_or_stall_excuses_only_the_runs_that_were_due_in_it(master, deaf):
    master.expect(job={"cron": "0 9 * * *"}, later={"cron": "0 11 * * *"}, dead={"minutes": 1})
    assert master.wait(600) == [("dead", "overdue")]
    deaf(master, 2 * HOUR)
    assert master.wait(HOUR) == [("later", "overdue")]
    assert master.wait(21 * HOUR) == []
    assert master.wait(HOUR) == [("job", "overdue")]


def test_a_restart_excuses_a_run_that_may_have_come_just_before_its_range_closed(master):
    master.expect(job={"hours": 22, "range": {"start": "00:00", "end": "06:00"}})
    master.wait(120)
    master.hear()  # its slot was at 07:58 or later, so the next may be at 05:58
    master.wait(22 * HOUR - 300)
    master.restart(240)
    assert master.wait(22 * HOUR) == []
    assert master.wait(600) == [("job", "overdue")]


def test_a_stall_of_under_a_minute_is_noticed_if_the_grace_is_short(master):
    master.monitor = JobMonitor(grace=5, clock=master.clock)
    master.expect(job={"seconds": 5})
    master.clock.suspend(40)
    assert master.poll() + master.wait(10) == []
    assert master.wait(1) == [("job", "overdue")]


def test_frequent_restarts_do_not_hide_a_daily_job(master):
    master.expect(job={"days": 1})
    master.hear()
    changes = []
    for _ in range(30):
        master.restart(10)
        changes += master.wait(3000)
    assert changes == [("job", "overdue")]


@pytest.mark.parametrize("spec", [{"cron": "0 9 * * *"}, {"cron": "H H * * *"}, {"days": 1}])
def test_frequent_restarts_excuse_only_one_run_whose_time_is_unknown(master, spec):
    master.expect(zone=None, job=spec)
    changes = []
    for _ in range(13):
        master.restart(600)
        changes += master.wait(4 * HOUR + 300)
    assert changes == [("job", "overdue")]


def test_a_long_outage_after_a_short_one_raises_no_alarm_without_a_zone(master):
    master.expect(zone=None, job={"cron": "0 8 * * *"})
    master.restart(60)
    assert master.wait(23 * HOUR) == []
    master.restart(26 * HOUR)  # two runs are lost
    assert master.wait(DAY) == []
    assert master.wait(2 * HOUR) == [("job", "overdue")]


def test_a_master_that_polls_rarely_still_gets_alarms(master):
    master.expect(job={"minutes": 1})
    for changes in ([], [("job", "overdue")]):
        master.clock.advance(HOUR)
        assert master.poll() == changes


@pytest.mark.parametrize("error", [-57 * 365 * DAY, 18 * 365 * DAY])
def test_a_moment_of_wrong_clock_neither_raises_nor_hides_an_alarm(master, error):
    master.expect(job={"hours": 1})
    for step in (error, -error):
        master.clock.step(step)
        assert master.wait(30) == []
    assert master.wait(HOUR + 300) == []
    assert master.wait(30) == [("job", "overdue")]


def test_a_forgotten_agent_raises_no_alarm(master):
    master.expect(job={"minutes": 1})
    master.monitor.heard("web-1", "job", ok=False)
    master.monitor.forget("web-1")
    assert not master.monitor.heard("web-1", "job", ok=False)
    assert (master.wait(HOUR), master.monitor.agents()) == ([], set())


def test_a_change_that_no_poll_had_told_survives_a_restart(master):
    master.expect(job={"minutes": 1}, other={"minutes": 1})
    master.monitor.heard("web-1", "job", ok=False)
    master.restart(5)
    assert master.poll() == [("job", "failed")]


def sample():
    return json.loads((DATA / "monitor" / "snapshot-v1.json").read_text(encoding="utf-8"))


def test_version_1_of_the_snapshot_opens(master):
    master.monitor.restore(sample())
    assert {name: job.state for name, job in master.monitor.status("web-1").items()} == {
        "job": "failed",
        "late": "overdue",
        "quiet": "unwatched",
        "bad": "invalid",
        "gone": "removed",
    }
    assert master.job.reason == "exit status 2"
    assert master.wait(HOUR + 331) == [("job", "overdue")]


def test_a_damaged_snapshot_is_refused_and_changes_nothing(master):
    master.expect(job={"minutes": 1})
    good = sample()
    row = good["jobs"][0]
    damaged = [None, [], {}, good | {"version": 2}, good | {"timings": [{"cron": "x"}]}]
    for index in range(len(row)):
        for junk in ([], 1e300):
            damaged.append(good | {"jobs": [[*row[:index], junk, *row[index + 1 :]]]})
    for snapshot in damaged:
        with pytest.raises(InvalidSnapshot, match="start the monitor without it"):
            master.monitor.restore(snapshot)
    assert master.job.state == "new"


@pytest.mark.parametrize(
    "call",
    [
        lambda monitor: monitor.expect("", parse_schedule({})),
        lambda monitor: monitor.expect("web-1", {"job": {"function": "a.b", "minutes": 1}}),
        lambda monitor: monitor.expect("web-1", parse_schedule({}), timezone="CEST"),
        lambda monitor: monitor.heard("web-1", "job", ok="false"),
        lambda monitor: monitor.heard("web-1", "job", ok=False, reason=OSError()),
        lambda monitor: monitor.heard("web-1", "job", ok=True, at=datetime(2027, 1, 1)),
        lambda monitor: JobMonitor(grace=-1),
    ],
)
def test_a_wrong_argument_is_refused(master, call):
    with pytest.raises(UsageError):
        call(master.monitor)
