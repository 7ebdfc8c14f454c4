"""`retries`, `retry_delay` and `max_late`."""

from itertools import pairwise

import pytest

from minionkit.scheduler import Runner, RunTimeout
from tests.scheduler.rig import DAY, HOUR, MINUTE, Rig, hms, schedule

FLAKY = {"when": "9am", "retries": 3, "retry_delay": 600}


class Failing(Rig):
    def fire(self):
        runs = self.scheduler.due()
        for run in runs:
            self.scheduler.finish(run, error=OSError("hunter2"))
        return runs


def test_the_delay_doubles_up_to_an_hour_with_a_little_jitter():
    runs = Failing(schedule(job={**FLAKY, "retries": 5})).runs(20 * HOUR)
    assert [(run.attempt, run.cause) for run in runs] == [
        (1, "schedule"),
        *((attempt, "retry") for attempt in range(2, 7)),
    ]
    assert len({run.slot for run in runs}) == 1
    assert len({run.id for run in runs}) == 6
    gaps = [(later.at - run.at).total_seconds() for run, later in pairwise(runs)]
    for gap, plain in zip(gaps, [600, 1200, 2400, 3600, 3600], strict=True):
        assert plain < gap <= plain * 1.1


@pytest.mark.parametrize(("error", "attempts"), [(None, 1), (RunTimeout("late"), 2)])
def test_a_timeout_is_retried_and_a_success_is_not(error, attempts):
    rig = Rig(schedule(job=FLAKY))
    rig.scheduler.finish(*rig.scheduler.due(), error=error)
    assert 1 + len(rig.runs(HOUR)) == attempts


def test_a_waiting_retry_shows_everywhere_and_holds_no_place():
    rig = Failing(schedule(job=FLAKY))
    rig.fire()
    status, (record,) = rig.scheduler.status("job"), rig.scheduler.history("job")
    assert (status.waiting, status.running, status.last_outcome) == (1, 0, "failed")
    assert (record.outcome, record.attempt, record.due) == ("waiting", 2, status.next_run)
    assert next(rig.scheduler.preview()).at == status.next_run
    rig.scheduler.run_now("job")
    assert [run.cause for run in rig.fire()] == ["manual"]


def test_a_retry_gives_way_to_the_next_slot():
    rig = Failing(schedule(job={"minutes": 15, "retries": 3, "retry_delay": 600}))
    assert [run.attempt for run in rig.runs(29 * MINUTE)] == [1, 2, 1, 2]
    assert rig.reasons == ["superseded"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"enabled": False}, "disabled"), ({"until": "2027-06-08 09:05"}, "past_until")],
)
def test_a_retry_obeys_pauses_and_windows(change, reason):
    rig = Failing(schedule(job=FLAKY))
    rig.fire()
    rig.scheduler.update(schedule(job=FLAKY | change))
    assert rig.runs(HOUR) == []
    assert (rig.reasons[-1], rig.scheduler.status("job").waiting) == (reason, 0)


@pytest.mark.parametrize("step", [0, -5 * HOUR, 2 * HOUR])
def test_a_retry_keeps_its_delay_over_a_restart_and_a_step(tmp_path, step):
    first = Failing(schedule(job=FLAKY), state_file=tmp_path / "state")
    first.fire()
    waiting, wait = first.scheduler.history("job")[0], first.scheduler.next_wakeup()
    first.clock.step(step)
    first.scheduler.save_state()
    again = Rig(schedule(job=FLAKY), clock=first.clock, state_file=tmp_path / "state")
    again.clock.advance(wait + 0.001)
    assert (waiting.id, 2) in [(run.id, run.attempt) for run in again.fire()]


def test_a_runner_retries_without_claiming_again():
    rig, claims, calls = Rig(schedule(job=FLAKY), aligned=True), [], []
    functions = {"test.ping": lambda: calls.append(1) or 1 / 0}
    with Runner(rig.scheduler, functions, claim=lambda run: claims.append(run) or True):
        rig.clock.advance(2 * HOUR)
    assert (len(claims), len(calls)) == (1, 4)


@pytest.mark.parametrize(("asleep", "runs"), [(HOUR + 900, 1), (HOUR + 901, 0)])
def test_max_late_skips_a_run_after_a_suspend(asleep, runs):
    rig = Rig(schedule(job={"when": "10am", "max_late": 900}))
    rig.clock.suspend(asleep)
    assert (len(rig.fire()), rig.reasons) == (runs, [] if runs else ["max_late"])
    assert rig.times(DAY) == ["10:00"]


def test_max_late_counts_from_the_splayed_time_and_bounds_the_spread():
    job = {"when": "9:10", "splay": {"start": 1800, "end": 1800}, "max_late": 300}
    assert Rig(schedule(job=job)).times(HOUR) == ["09:40"]
    rig = Rig(schedule(job=job))
    rig.clock.suspend(42 * MINUTE)
    assert "09:42" <= hms(rig.runs(HOUR)[0].at) <= "09:45"


def test_max_late_applies_to_a_wait_for_a_place():
    rig = Rig(schedule(slow={"hours": 1}, job={"hours": 1, "max_late": 60}))
    with Runner(rig.scheduler, {"test.ping": lambda: rig.clock.sleep(90)}, max_running=1):
        rig.clock.advance(5 * MINUTE)
    assert [(skip.job.name, skip.reason) for skip in rig.skips] == [("job", "max_late")]
