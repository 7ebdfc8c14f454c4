import sys
import time

import pytest

from minionkit.scheduler import Scheduler
from minionkit.testing import FakeClock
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


def test_a_nudge_after_a_step_back_does_not_stall_a_wildcard():
    rig = Rig(schedule(job={"cron": "* * * * *"}))
    rig.runs(30)
    rig.clock.step(-HOUR)
    rig.runs(2 * MINUTE)
    rig.clock.step(0.5)
    assert len(rig.runs(30 * MINUTE)) == 30


def test_a_step_keeps_the_splay_that_an_interval_drew():
    rig = Rig(schedule(job={"hours": 1, "splay": 1800, "run_on_start": False}))
    wait = rig.scheduler.next_wakeup()
    rig.clock.step(1.3)
    assert rig.scheduler.next_wakeup() == pytest.approx(wait)


@pytest.mark.parametrize("step", [0.3, -0.3, 7200.5, -7200.7, 400 * DAY + 0.1])
def test_a_step_right_after_a_run_does_not_repeat_it(step):
    for start in range(1_800_000_000, 1_800_000_020):
        rig = Rig(schedule(job={"hours": 1}), start=start * 1.0000001)
        assert rig.fire()
        rig.clock.step(step)
        assert rig.fire() == []


@pytest.mark.parametrize(
    "job",
    [
        {"when": ["2027-06-08 09:10", "11pm"]},
        {"days": 1, "run_on_start": False, "run_explicit": ["2027-06-08 09:10"]},
    ],
)
def test_no_dated_time_comes_twice(job):
    rig = Rig(schedule(job=job))
    assert rig.times(20 * MINUTE) == ["09:10"]
    rig.clock.step(-4 * HOUR)
    rig.scheduler.update(schedule(job={**job, "args": [1]}))
    assert rig.times(5 * HOUR) == []


def test_a_nudge_disturbs_no_wait_for_a_range():
    job = {"days": 1, "range": {"start": "1pm", "end": "5pm"}}
    rig = Rig(schedule(skip_function="test.true", job=job))
    assert len(rig.fire()) == 1
    rig.scheduler.skip_next("job")
    rig.clock.step(0.5)
    rig.scheduler.update(schedule(skip_function="test.true", job={**job, "args": [1]}))
    assert rig.runs(8 * HOUR) == []


def test_a_filtered_interval_watches_for_the_clock_to_be_set():
    rig = Rig(schedule(job={"minutes": 1, "after": "2020-01-01"}), start=EPOCH)
    assert (rig.fire(), rig.scheduler.next_wakeup()) == ([], 10)
    rig.clock.step(YEARS)
    assert len(rig.runs(10 * MINUTE - 1)) in (9, 10)


@pytest.mark.parametrize("blip", [HOUR, 5 * HOUR])
def test_a_step_back_and_forth_brings_up_nothing_from_before_the_start(blip):
    rig = Rig(schedule(a={"cron": "*/35 * * * *"}, b={"once": "2027-06-08 08:40"}))
    rig.clock.advance(1)
    rig.fire()
    for step in (-blip, blip):
        rig.clock.step(step)
        assert rig.fire() == []
    assert rig.times(40 * MINUTE) == ["09:35"]


def test_a_step_back_brings_the_times_that_have_not_run_but_no_date_from_before_the_start():
    rig = Rig(schedule(a={"cron": "40 8 * * *"}, b={"once": "2027-06-08 08:40"}))
    rig.clock.step(-HOUR)
    assert [run.job.name for run in rig.runs(2 * HOUR)] == ["a"]


def test_a_step_back_keeps_a_run_that_splay_still_holds():
    rig = Rig(schedule(job={"cron": "0 * * * *", "splay": {"start": 900, "end": 900}}))
    rig.runs(10 * MINUTE)
    rig.clock.step(-2 * MINUTE)
    assert rig.times(HOUR) == ["09:15"]


def test_a_step_back_does_not_undo_skip_next():
    rig = Rig(schedule(job={"when": "9:10"}))
    rig.scheduler.skip_next("job")
    rig.runs(20 * MINUTE)
    rig.clock.step(-HOUR)
    assert rig.runs(2 * HOUR) == []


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


class Linux(FakeClock):
    """Stands in for the time module where the monotonic clock stops in a suspend."""

    asleep = hold_up = 0

    def suspend(self, seconds):
        super().suspend(seconds)
        self.asleep += seconds

    def since_boot(self, _):
        hold_up, self.hold_up = self.hold_up, 0
        super().suspend(hold_up)
        return self.monotonic()


@pytest.fixture
def linux(monkeypatch):
    if sys.platform != "linux":
        pytest.skip("only Linux has a clock that counts its suspends")
    clock = Linux()
    monkeypatch.setattr(time, "time", clock.time)
    monkeypatch.setattr(time, "monotonic", lambda: clock.monotonic() - clock.asleep)
    monkeypatch.setattr(time, "clock_gettime", clock.since_boot)
    return clock


@pytest.mark.parametrize("step", [0, -20 * MINUTE, -HOUR, HOUR])
def test_linux_tells_a_suspend_from_a_step(linux, step):
    scheduler = Scheduler(timezone="UTC")
    scheduler.update(schedule(job={"hours": 1, "run_on_start": False}))
    for left in (40, 20):
        linux.suspend(20 * MINUTE)
        linux.step(step)
        assert scheduler.due() == []
        assert scheduler.next_wakeup() == left * MINUTE


def test_a_thread_held_up_between_two_readings_sees_no_step(linux):
    skips = []
    scheduler = Scheduler(timezone="UTC", on_skip=skips.append)
    scheduler.update(schedule(job={"cron": "* * * * *", "maxrunning": 2}))
    linux.suspend(20 * MINUTE)
    linux.hold_up = 90
    assert len(scheduler.due() + scheduler.due()) == 1
    assert [skip.reason for skip in skips] == ["missed"]
