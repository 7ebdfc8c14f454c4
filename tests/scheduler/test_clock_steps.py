import pytest

from tests.scheduler.rig import DAY, HOUR, MINUTE, Rig, schedule

YEARS = 57 * 365 * DAY
EPOCH = "1970-01-01T00:00:05+00:00"


@pytest.mark.parametrize("extra", [{}, {"splay": {"start": 9, "end": 9}, "run_on_start": False}])
@pytest.mark.parametrize("step", [0.5, -0.5, HOUR, -HOUR, 9 * DAY, -9 * DAY, YEARS, -YEARS])
def test_an_interval_ignores_steps(step, extra):
    rig = Rig(schedule(job={"minutes": 10, **extra}))
    rig.runs(4 * MINUTE)
    rig.clock.step(step)
    assert rig.scheduler.next_wakeup() == pytest.approx(369 if extra else 360, abs=1e-3)
    assert len(rig.runs(HOUR)) == 6
    assert rig.skips == []


@pytest.mark.parametrize("trigger", [{"cron": "10 9 * * *"}, {"when": "9:10am"}])
def test_a_small_step_back_repeats_no_fixed_time(trigger):
    rig = Rig(schedule(job=trigger))
    assert rig.times(20 * MINUTE) == ["09:10"]
    rig.clock.step(-2 * HOUR)
    assert rig.times(DAY) == []
    assert rig.times(2 * HOUR) == ["09:10"]


def test_a_wildcard_follows_a_step_back():
    rig = Rig(schedule(job={"cron": "*/20 * * * *"}))
    rig.runs(25 * MINUTE)
    rig.clock.step(-HOUR)
    assert rig.times(HOUR) == ["08:40", "09:00", "09:20"]


def test_a_tiny_step_back_repeats_not_even_a_wildcard():
    rig = Rig(schedule(job={"cron": "* * * * *"}))
    rig.fire()
    rig.clock.step(-2)
    assert rig.times(62) == ["09:01"]


def test_a_large_step_back_is_a_correction_that_spares_one_shots():
    rig = Rig(schedule(daily={"cron": "10 9 * * *"}, shot={"once": "2027-06-08 09:10"}))
    assert len(rig.runs(20 * MINUTE)) == 2
    rig.clock.step(-4 * HOUR)
    assert [run.job.name for run in rig.runs(5 * HOUR)] == ["daily"]


def test_a_one_shot_survives_a_start_on_a_clock_that_is_far_ahead():
    rig = Rig(schedule(job={"once": "2027-06-08 10:00"}), start="2040-06-08T09:00:00+00:00")
    rig.clock.step(-(13 * 365 + 4) * DAY)
    assert rig.times(DAY) == ["10:00"]


def test_a_small_step_forward_gives_one_late_run():
    rig = Rig(schedule(job={"cron": "10,20,30 9 * * *"}))
    rig.clock.step(HOUR)
    assert rig.times(HOUR) == ["10:00"]


def test_a_large_step_forward_makes_up_only_one_shots_and_jobs_that_ask():
    rig = Rig(
        schedule(
            daily={"cron": "10 9 * * *"},
            asks={"cron": "10 9 * * *", "catch_up": True},
            shot={"once": "2027-06-08 09:10"},
        )
    )
    rig.clock.step(5 * HOUR)
    assert [run.job.name for run in rig.fire()] == ["asks", "shot"]
    assert rig.reasons == ["clock_step"]


def test_a_boot_in_1970_causes_no_stall_or_flood():
    jobs = schedule(
        hourly={"cron": "30 * * * *", "catch_up": True},
        old={"once": "2020-01-01", "run_explicit": ["2021-01-01"]},
        coming={"once": "2026-12-18 00:45"},
        waiting={"hours": 5, "range": {"start": "2026-01-01", "end": "2028-01-01"}},
    )
    rig = Rig(jobs, start=EPOCH)
    assert rig.fire() == []
    assert rig.scheduler.next_wakeup() <= 10
    rig.clock.step(YEARS)
    assert [run.job.name for run in rig.runs(HOUR)] == ["waiting", "hourly", "coming"]


def test_requests_keep_their_meaning_over_a_step():
    rig = Rig(schedule(job={"minutes": 10, "run_on_start": False}))
    rig.scheduler.postpone("job", 5 * MINUTE)
    rig.clock.step(DAY + 0.123)
    assert rig.times(26 * MINUTE) == ["09:15", "09:25"]
