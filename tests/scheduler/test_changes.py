"""Updates, an operator's requests, and the answers of status()."""

import logging

import pytest

from minionkit import UsageError
from minionkit.jobs import parse_schedule
from minionkit.scheduler import Scheduler
from minionkit.testing import FakeClock
from tests.scheduler.rig import DAY, HOUR, MINUTE, Rig, hms, schedule

MORNING = {"start": "9:20am", "end": "9:40am"}


@pytest.mark.parametrize("edit", [lambda n: {}, lambda n: {"args": [n]}])
def test_a_ten_minute_job_refreshed_every_nine_runs_every_ten(edit):
    rig = Rig()
    times = []
    for n in range(5):
        rig.scheduler.update(schedule(job={"minutes": 10, **edit(n)}))
        times += rig.times(9 * MINUTE)
    assert times == ["09:00", "09:10", "09:20", "09:30", "09:40"]


def test_an_edit_does_not_lose_a_run_that_is_due():
    rig = Rig(schedule(job={"cron": "5 9 * * *"}))
    rig.clock.advance(6 * MINUTE)
    rig.scheduler.update(schedule(job={"cron": "5 9 * * *", "args": ["new"]}))
    assert [run.job.args for run in rig.fire()] == [["new"]]


def test_an_edit_does_not_lose_a_run_that_splay_is_holding():
    job = {"cron": "5 9 * * *", "splay": {"start": 120, "end": 120}}
    rig = Rig(schedule(job=job))
    rig.runs(6 * MINUTE)
    rig.scheduler.update(schedule(job={**job, "args": [1]}))
    assert rig.times(HOUR) == ["09:07"]


def test_a_new_trigger_starts_the_job_afresh():
    rig = Rig(schedule(job={"hours": 1}))
    rig.runs(MINUTE)
    rig.scheduler.update(schedule(job={"minutes": 5}))
    assert rig.times(5 * MINUTE) == ["09:01", "09:06"]


def test_a_new_trigger_does_not_repeat_the_run_of_this_instant():
    rig = Rig(schedule(job={"when": ["9am"]}))
    assert rig.times(0) == ["09:00"]
    rig.scheduler.update(schedule(job={"when": ["9am", "10am"]}))
    assert rig.times(HOUR) == ["10:00"]


def test_a_new_trigger_does_not_lose_a_due_run_that_it_shares():
    rig = Rig(schedule(job={"when": ["9:05am"]}))
    rig.clock.advance(6 * MINUTE)
    rig.scheduler.update(schedule(job={"when": ["9:05am", "10am"]}))
    assert rig.times(HOUR) == ["09:06", "10:00"]


@pytest.mark.parametrize(
    "block", [{"range": MORNING}, {"until": "2027-06-01"}, {"after": "2030-01-01"}]
)
def test_lifting_a_filter_takes_effect_at_once(block):
    rig = Rig(schedule(a={"minutes": 2, **block}, b={"cron": "*/2 * * * *", **block}))
    assert rig.runs(5 * MINUTE) == []
    rig.scheduler.update(schedule(a={"minutes": 2}, b={"cron": "*/2 * * * *"}))
    assert sorted(run.job.name for run in rig.runs(90)) == ["a", "b"]


@pytest.mark.parametrize("between", [{"job": {"seconds": 5}}, {"job": {"seconds": 7}}, {}])
def test_a_running_job_still_counts_after_any_update(between):
    rig = Rig(schedule(job={"seconds": 5}))
    (run,) = rig.scheduler.due()
    rig.scheduler.update(schedule(**between))
    rig.scheduler.update(schedule(job={"seconds": 5}))
    assert rig.runs(MINUTE) == []
    rig.scheduler.finish(run)
    assert rig.runs(5)


def test_a_removed_job_stops():
    rig = Rig(schedule(job={"seconds": 5}))
    rig.scheduler.update(schedule())
    assert (rig.scheduler.next_wakeup(), rig.fire()) == (None, [])


def test_a_resumed_job_keeps_its_rhythm_and_makes_nothing_up():
    jobs = {"a": {"minutes": 10}, "b": {"cron": "5,45 * * * *", "catch_up": True}}
    rig = Rig(schedule(**jobs))
    rig.runs(MINUTE)
    rig.scheduler.update(schedule(enabled=False, **jobs))
    assert rig.scheduler.next_wakeup() is None
    assert rig.runs(32 * MINUTE) == []
    rig.scheduler.update(schedule(**jobs))
    assert rig.times(13 * MINUTE) == ["09:40", "09:45"]
    assert set(rig.reasons) == {"disabled"}


def test_a_job_enabled_for_the_first_time_gets_its_start_up_run():
    rig = Rig(schedule(job={"days": 1, "enabled": False}))
    rig.runs(HOUR)
    rig.scheduler.update(schedule(job={"days": 1}))
    assert rig.times(HOUR) == ["10:00"]


def test_run_now_ignores_filters_but_not_maxrunning():
    rig = Rig(schedule(job={"cron": "30 9 * * *", "range": MORNING}))
    rig.scheduler.run_now("job")
    rig.scheduler.run_now("job")
    assert rig.scheduler.next_wakeup() == 0
    assert (rig.times(HOUR), rig.reasons) == (["09:00", "09:30"], ["maxrunning"])


def test_run_now_needs_force_for_a_disabled_job():
    rig = Rig(schedule(job={"hours": 1, "enabled": False}))
    with pytest.raises(UsageError, match="force=True"):
        rig.scheduler.run_now("job")
    rig.scheduler.run_now("job", force=True)
    assert rig.times(DAY) == ["09:00"]


@pytest.mark.parametrize("trigger", [{"minutes": 10}, {"cron": "*/10 * * * *"}])
def test_skip_next_drops_one_run_a_call(trigger):
    rig = Rig(schedule(job=trigger))
    rig.fire()
    rig.scheduler.skip_next("job")
    rig.scheduler.skip_next("job")
    rig.scheduler.update(schedule(job={**trigger, "args": [1]}))
    assert hms(rig.scheduler.status("job").next_run) == "09:30"
    assert (rig.times(40 * MINUTE), rig.reasons) == (["09:30", "09:40"], ["requested"] * 2)


@pytest.mark.parametrize(
    ("trigger", "expected"),
    [
        ({"minutes": 20, "run_on_start": False}, ["09:27", "09:47"]),
        ({"cron": "20,40 * * * *"}, ["09:27", "09:40"]),
        ({"once": "2027-06-08 09:20"}, ["09:27"]),
    ],
)
def test_postpone_moves_one_run(trigger, expected):
    rig = Rig(schedule(job=trigger))
    rig.scheduler.postpone("job", 3 * MINUTE)
    rig.scheduler.postpone("job", 4 * MINUTE)
    assert rig.times(50 * MINUTE) == expected


def test_postpone_refuses_a_time_that_would_lose_the_run():
    rig = Rig(schedule(job={"cron": "30 9 * * *", "range": MORNING}))
    with pytest.raises(UsageError, match="range"):
        rig.scheduler.postpone("job", HOUR)
    assert rig.times(HOUR) == ["09:30"]


def test_status_tells_the_next_run_with_filters_and_splay():
    rig = Rig(schedule(job={"cron": "*/10 * * * *", "range": MORNING, "splay": 200}))
    promised = rig.scheduler.status("job").next_run
    assert promised == rig.runs(HOUR)[0].at
    assert promised.minute in range(20, 24)


def test_status_sees_past_stand_ins_and_shows_a_requested_run():
    job = {"seconds": 1, "skip_during_range": {"start": "9am", "end": "12pm"}}
    scheduler = Rig(schedule(skip_function="test.true", job=job)).scheduler
    assert hms(scheduler.status("job").next_run) == "12:00"
    scheduler.run_now("job")
    assert hms(scheduler.status("job").next_run) == "09:00"


def test_skip_next_drops_a_run_that_two_rules_ask_for():
    rig = Rig(schedule(job={"cron": "10-30/10 * * * *"}))
    rig.scheduler.postpone("job", 10 * MINUTE)
    rig.scheduler.skip_next("job")
    assert rig.times(50 * MINUTE) == ["09:30"]


def test_status_tells_the_past():
    rig = Rig(schedule(job={"minutes": 1}))
    (run,) = rig.scheduler.due()
    rig.runs(MINUTE)
    status = rig.scheduler.status("job")
    assert (status.running, hms(status.last_start), status.last_outcome) == (1, "09:00", None)
    assert (status.last_skip.reason, hms(status.last_skip.slot)) == ("maxrunning", "09:01")
    rig.scheduler.finish(run, error=(error := OSError("secret")))
    status = rig.scheduler.status("job")
    assert (status.running, status.last_outcome, status.last_error) == (0, "failed", error)
    assert "secret" not in repr(status)
    rig.runs(MINUTE)
    assert rig.scheduler.status("job").last_outcome == "ok"


@pytest.mark.parametrize("wait", [0, DAY])
@pytest.mark.parametrize(
    ("spec", "why", "reason"),
    [
        ({"hours": 1, "enabled": False}, "disabled", "disabled"),
        ({"hours": 1, "dry_run": True}, "dry_run", "dry_run"),
        ({"once": "2020-01-01"}, "have passed", "past"),
        ({"hours": 1, "until": "2020-01-01"}, "'until'", "past_until"),
        ({"cron": "0 3 * * *", "range": MORNING}, "range does not allow", "outside_range"),
    ],
)
def test_an_idle_job_is_never_silent(spec, why, reason, wait):
    rig = Rig(schedule(job=spec))
    assert rig.runs(wait) == []
    status = rig.scheduler.status("job")
    assert status.next_run is None
    assert why in status.why_idle
    rig.runs(DAY)
    assert reason in rig.reasons


def test_a_job_that_was_set_aside_is_explained_and_logged_once(caplog):
    bad = {"job": {"function": "test.ping", "seconds": "5m"}}
    rig = Rig(parse_schedule(bad))
    rig.scheduler.update(parse_schedule(bad))
    assert "set aside" in rig.scheduler.status("job").why_idle
    assert [record.levelno for record in caplog.records] == [logging.WARNING]
    with pytest.raises(UsageError, match="set aside"):
        rig.scheduler.run_now("job")
    with pytest.raises(UsageError, match="no job 'other'"):
        rig.scheduler.status("other")


def test_a_skip_hook_may_call_the_scheduler_or_raise(caplog):
    def hook(skip):
        scheduler.status(skip.job.name)
        raise RuntimeError

    scheduler = Scheduler(clock=FakeClock(), on_skip=hook)
    scheduler.update(schedule(a={"hours": 1, "dry_run": True}, b={"hours": 1}))
    assert [run.job.name for run in scheduler.due()] == ["b"]
    assert "a hook raised RuntimeError" in caplog.text


def test_a_job_that_leaves_and_returns_keeps_its_timer_and_its_skips():
    jobs = schedule(often={"hours": 1}, shot={"once": "2027-06-08 09:30"})
    rig = Rig(jobs)
    rig.runs(MINUTE)
    rig.scheduler.skip_next("shot")
    rig.scheduler.update(schedule())
    rig.runs(MINUTE)
    rig.scheduler.update(jobs)
    assert (rig.times(HOUR), rig.reasons) == (["10:00"], ["requested"])


def test_slots_that_pass_while_a_job_is_away_are_accounted_for():
    jobs = schedule(often={"hours": 1}, daily={"when": "9:30"})
    rig = Rig(jobs)
    rig.fire()
    rig.scheduler.update(schedule())
    rig.runs(HOUR + MINUTE)
    rig.scheduler.update(jobs)
    assert [run.job.name for run in rig.fire()] == ["often"]
    assert [(skip.job.name, skip.reason) for skip in rig.skips] == [("daily", "withdrawn")]


def test_an_edit_inside_a_skip_window_does_not_skip_its_slots_again():
    job = {"minutes": 1, "skip_during_range": MORNING}
    rig = Rig(schedule(job=job))
    rig.runs(25 * MINUTE)
    rig.scheduler.update(schedule(job={**job, "args": [1]}))
    rig.runs(25 * MINUTE)
    assert rig.reasons == ["in_skip_range"]


def test_a_start_inside_the_splay_delay_makes_that_run():
    jobs = schedule(job={"when": "9:30", "splay": {"start": 600, "end": 900}})
    promised = Rig(jobs).scheduler.status("job").next_run
    assert [run.at for run in Rig(jobs, start="2027-06-08T09:35+00:00").runs(HOUR)] == [promised]
    assert Rig(jobs, start="2027-06-08T09:46+00:00").runs(HOUR) == []


def test_a_change_of_the_machines_zone_is_followed(monkeypatch):
    monkeypatch.setenv("TZ", "America/New_York")
    rig = Rig(schedule(daily={"when": "noon"}, often={"hours": 5}), timezone=None)
    rig.runs(MINUTE)
    monkeypatch.setenv("TZ", "Europe/Berlin")
    rig.runs(10)
    assert [(run.job.name, run.at.isoformat()) for run in rig.runs(7 * HOUR)] == [
        ("daily", "2027-06-08T12:00:00+02:00"),
        ("often", "2027-06-08T16:00:00+02:00"),
    ]
