"""Run state. A restart here is a crash, unless `save_state` is called first."""

import shutil

import pytest

from minionkit.testing import FakeClock
from tests import DATA
from tests.scheduler.rig import DAY, HOUR, MINUTE, Rig, hms, schedule


@pytest.fixture
def path(tmp_path):
    return tmp_path / "var" / "state.json"


@pytest.fixture
def clock():
    return FakeClock("2027-06-08T09:00:00+00:00")


@pytest.fixture
def boot(path, clock):
    return lambda **jobs: Rig(schedule(**jobs), clock=clock, state_file=path)


def test_an_interval_continues_its_rhythm(boot):
    assert boot(job={"minutes": 10}).times(14 * MINUTE) == ["09:00", "09:10"]
    again = boot(job={"minutes": 10})
    assert hms(again.scheduler.status("job").last_start) == "09:10"
    assert (again.times(10 * MINUTE), again.skips) == (["09:20"], [])


def test_restarts_cannot_starve_a_job_that_has_no_start_up_run(boot):
    job = {"minutes": 10, "run_on_start": False}
    assert [t for _ in range(6) for t in boot(job=job).times(4 * MINUTE)] == ["09:10", "09:20"]


def test_a_start_up_run_that_a_crash_prevented_is_still_owed(boot, clock):
    boot(job={"days": 1})
    clock.advance(MINUTE)
    assert boot(job={"days": 1}).times(0) == ["09:01"]


def test_run_on_start_written_out_runs_at_every_start(boot):
    job = {"minutes": 10, "run_on_start": True}
    boot(job=job).runs(4 * MINUTE)
    assert boot(job=job).times(10 * MINUTE) == ["09:04", "09:14"]


@pytest.mark.parametrize("setback", [0, HOUR, 30 * DAY])
@pytest.mark.parametrize("job", [{"once": "2027-06-08 09:05"}, {"when": ["2027-06-08 09:05"]}])
def test_a_one_shot_is_never_repeated(boot, clock, job, setback):
    job = {**job, "catch_up": True}
    assert boot(job=job).times(5 * MINUTE) == ["09:05"]
    clock.step(-setback)
    assert boot(job=job).runs(60 * DAY) == []


@pytest.mark.parametrize(
    "trigger",
    [{"hours": 2, "run_on_start": False}, {"cron": "0 */2 * * *"}, {"once": "2027-06-08 11:00"}],
)
def test_runs_missed_while_down_are_made_up_once_and_only_on_request(boot, clock, trigger):
    jobs = {"asks": {**trigger, "catch_up": True}, "plain": trigger}
    boot(**jobs).runs(MINUTE)
    clock.advance(9.5 * HOUR)
    again = boot(**jobs)
    assert [run.job.name for run in again.fire()] == ["asks"]
    assert again.scheduler.status("plain").last_skip.reason == "not_running"
    assert boot(**jobs).fire() == []


def test_a_splayed_run_happens_at_the_same_time_after_a_restart(boot):
    job = {"cron": "5 9 * * *", "splay": {"start": 100, "end": 900}}
    first = boot(job=job)
    promised = first.scheduler.status("job").next_run
    first.runs(6 * MINUTE)
    assert [run.at for run in boot(job=job).runs(HOUR)] == [promised]


def test_a_frequent_job_is_not_repeated_after_a_crash_between_saves(boot):
    job = {"seconds": 5, "catch_up": True}
    before = boot(job=job).runs(47)
    after = boot(job=job).runs(10)
    assert [hms(run.slot) for run in before[-1:] + after] == ["09:00:45", "09:00:50", "09:00:55"]


@pytest.mark.parametrize("splay", [0, 30, {"start": 45, "end": 45}])
@pytest.mark.parametrize("trigger", [{"cron": "* * * * *"}, {"seconds": 30}])
def test_no_crash_repeats_a_slot(boot, clock, trigger, splay):
    slots = []
    for alive in range(5, 200, 13):
        job = {**trigger, "splay": splay, "catch_up": True}
        slots += [run.slot for run in boot(job=job).runs(alive)]
        clock.advance(1)
    assert len(slots) == len(set(slots)) > 20


def test_a_made_up_interval_run_keeps_the_rhythm(boot, clock):
    job = {"minutes": 10, "catch_up": True}
    boot(job=job).fire()
    clock.advance(34 * MINUTE)
    assert boot(job=job).times(10 * MINUTE) == ["09:34", "09:40"]


def test_a_run_owed_after_a_skip_window_survives_a_restart_and_happens_once(boot):
    quiet = {"start": "9:05", "end": "9:30"}
    job = {"when": "9:10", "splay": 600, "skip_during_range": quiet, "run_after_skip_range": True}
    first = boot(job=job)
    first.runs(15 * MINUTE)
    promised = first.scheduler.status("job").next_run
    assert [run.at for run in boot(job=job).runs(HOUR)] == [promised]
    assert boot(job={**job, "catch_up": True}).fire() == []


def test_after_a_clean_stop_even_a_short_gap_is_made_up(boot, clock):
    job = {"seconds": 5, "catch_up": True}
    first = boot(job=job)
    first.runs(47)
    first.scheduler.save_state()
    clock.advance(4)
    assert [hms(run.slot) for run in boot(job=job).fire()] == ["09:00:50"]


def test_requests_survive_a_restart(boot):
    jobs = {"a": {"cron": "10,50 9 * * *"}, "b": {"once": "2027-06-08 09:10"}}
    first = boot(**jobs)
    first.scheduler.skip_next("a")
    first.scheduler.postpone("b", 20 * MINUTE)
    assert boot(**jobs).times(HOUR) == ["09:30", "09:50"]


def test_progress_waits_for_a_job_that_is_missing_for_a_while(boot):
    boot(job={"hours": 1}).runs(MINUTE)
    boot(other={"cron": "0 0 * * *"}).runs(MINUTE)
    assert boot(job={"hours": 1}).times(HOUR) == ["10:00"]


def test_a_changed_trigger_starts_afresh(boot):
    boot(job={"hours": 1}).runs(MINUTE)
    assert boot(job={"hours": 2}).times(0) == ["09:01"]


def test_a_boot_in_1970_neither_stalls_nor_repeats(boot, clock):
    jobs = {"daily": {"cron": "5 9 * * *", "catch_up": True}, "often": {"minutes": 30}}
    boot(**jobs).runs(10 * MINUTE)
    true_time = clock.time()
    clock.step(-true_time)
    again = boot(**jobs)
    assert again.runs(MINUTE) == []
    clock.step(true_time)
    assert again.times(HOUR) == ["09:30", "10:00"]


def test_a_daily_interval_runs_on_a_machine_that_is_off_when_it_falls_due(boot, clock, caplog):
    job = {"days": 1, "max_late": 60}
    clock.advance(9 * HOUR)
    assert boot(job=job).times(0) == ["18:00"]
    clock.advance(DAY + 15 * HOUR)
    for _ in range(5):  # on from 09:00 to 17:00
        assert boot(job=job).times(8 * HOUR) == ["09:00"]
        clock.advance(16 * HOUR)
    assert caplog.records == []


def test_an_interval_is_made_up_even_if_its_slot_fell_in_a_skip_window(boot, clock):
    boot(job={"days": 1}).fire()
    clock.advance(DAY + 2 * HOUR)
    job = {"days": 1, "skip_during_range": {"start": "8am", "end": "10am"}}
    assert boot(job=job).times(HOUR) == ["11:00"]


def test_a_run_that_downtime_cost_is_a_warning(boot, clock, caplog):
    boot(job={"when": "10am"})
    clock.advance(2 * HOUR)
    assert boot(job={"when": "10am"}).reasons == ["not_running"]
    assert [record.levelname for record in caplog.records] == ["WARNING"]


def test_a_fleet_spreads_its_late_runs_after_a_power_cut(tmp_path):
    delays, job = set(), {"when": "9am", "catch_up": True}
    for number in range(12):
        options = {"clock": FakeClock(), "state_file": tmp_path / str(number)}
        jobs = schedule(job={**job, "splay": 1800})
        Rig(jobs, agent_id=f"web-{number}", **options).runs(12 * HOUR)
        options["clock"].advance(2 * DAY)
        back = options["clock"].time()
        (run,) = Rig(jobs, agent_id=f"web-{number}", **options).runs(HOUR)
        delays.add(run.at.timestamp() - back)
    assert len(delays) > 10
    assert max(delays) <= 1800


def test_a_late_run_is_spread_only_once(boot, clock):
    job = {"when": "9:30", "catch_up": True, "splay": {"start": 900, "end": 1500}}
    boot(job=job).fire()
    clock.advance(DAY + HOUR)
    assert boot(job=job).runs(MINUTE) == []
    clock.advance(HOUR)
    assert len(boot(job=job).fire()) == 1


@pytest.mark.parametrize("down", [DAY, DAY + 2 * HOUR])
def test_splay_does_not_delay_an_interval_that_is_due_at_a_start(boot, clock, down):
    job = {"days": 1, "splay": {"start": 900, "end": 1800}}
    first = boot(job=job)
    first.fire()
    first.scheduler.save_state()
    clock.advance(down)
    assert len(boot(job=job).fire()) == 1


@pytest.mark.parametrize("trigger", [{"once": "2027-06-08 10:00"}, {"cron": "0 10 8 * *"}])
@pytest.mark.parametrize(
    ("late", "options", "skips"),
    [(5, {}, []), (900, {}, []), (901, {}, ["not_running"]), (61, {"max_late": 60}, ["max_late"])],
)
def test_a_slot_that_a_restart_just_missed_is_made_up(boot, clock, trigger, late, options, skips):
    boot(job=trigger | options).runs(HOUR - 1)
    clock.advance(1 + late)
    rig = boot(job=trigger | options)
    assert (len(rig.fire()), rig.reasons) == (0 if skips else 1, skips)


@pytest.mark.parametrize("is_restarted", [False, True])
def test_a_waiting_run_does_not_outlive_its_trigger(boot, is_restarted):
    rig = boot(job={"when": "9am", "retries": 1})
    rig.scheduler.finish(*rig.scheduler.due(), error=OSError())
    edited = {"when": "4am", "retries": 1}
    if is_restarted:
        rig = boot(job=edited)
    rig.scheduler.update(schedule(job=edited))
    assert (rig.runs(HOUR), rig.reasons) == ([], ["withdrawn"])


@pytest.mark.parametrize("has_failed", [False, True])
@pytest.mark.parametrize(("when", "away"), [("9am", 80 * DAY), ("4am", 0)])
def test_a_name_that_is_used_again_inherits_no_retry(boot, clock, has_failed, when, away):
    scheduler = boot(job={"when": "9am", "retries": 1}).scheduler
    [run] = scheduler.due()
    if has_failed:
        scheduler.finish(run, error=OSError())
    boot()
    clock.advance(away + HOUR)
    assert boot(job={"when": when, "retries": 1}).runs(HOUR) == []


def test_a_start_only_job_runs_at_each_start_and_not_when_it_returns(boot, clock):
    for _ in range(2):
        rig = boot(job={"run_on_start": True})
        assert [run.cause for run in rig.runs(HOUR)] == ["start"]
        rig.scheduler.update(schedule())
        rig.scheduler.update(schedule(job={"run_on_start": True}))
        assert (rig.runs(HOUR), rig.skips) == ([], [])
    assert "next starts" in rig.scheduler.status("job").why_idle


def test_a_machine_with_no_hardware_clock_still_runs_a_daily_job(path):
    runs, shown = [], 1_800_000_000
    for day in range(6):
        rig = Rig(schedule(job={"days": 1}), start=shown, state_file=path)  # as at its shutdown
        runs += rig.runs(30)
        rig.clock.step(16 * HOUR if day else 0)
        runs += rig.runs(8 * HOUR)
        rig.scheduler.save_state()
        shown = rig.clock.time()
    assert len(runs) == 6


@pytest.mark.parametrize("was_ever_right", [False, True])
@pytest.mark.parametrize("stops_cleanly", [False, True])
@pytest.mark.parametrize(("options", "count"), [({}, 5), ({"run_on_start": False}, 2)])
def test_a_clock_that_is_never_set_still_runs_its_intervals(
    path, was_ever_right, stops_cleanly, options, count
):
    jobs, runs = schedule(job={"hours": 1, **options}), []
    if was_ever_right:
        Rig(jobs, state_file=path).fire()
    for _ in range(6):
        rig = Rig(jobs, start=10, state_file=path)
        runs += rig.runs(20 * MINUTE)
        if stops_cleanly:
            rig.scheduler.save_state()
    # After a clock that was right, the first boot expects a correction, and only counts its uptime.
    assert len(runs) == count + (not was_ever_right and not options)


@pytest.mark.parametrize("wrong", [10, 1_500_000_000])
def test_boots_that_are_too_short_for_the_wait_cannot_starve_a_job(path, wrong):
    jobs = schedule(job={"hours": 1})
    Rig(jobs, state_file=path).fire()
    counts = [len(Rig(jobs, start=wrong, state_file=path).runs(30)) for _ in range(6)]
    assert counts == [0, 0, 0, 0, 0, 1]


@pytest.mark.parametrize("run_on_start", [None, False])
def test_a_clock_that_is_set_long_after_each_boot_resets_no_interval(path, run_on_start):
    options = {} if run_on_start is None else {"run_on_start": False, "catch_up": True}
    jobs, days = schedule(job={"days": 7, **options}), []
    for day in range(16):
        rig = Rig(jobs, start=10, state_file=path)
        runs = rig.runs(20 * MINUTE)
        rig.clock.step(1_800_000_000 + day * DAY)
        days += [day for _ in runs + rig.runs(8 * HOUR)]
    assert days == ([7, 14] if options else [0, 7, 14])


def test_a_boot_whose_clock_is_never_set_repeats_and_loses_nothing_on_the_calendar(
    boot, path, clock
):
    jobs = {"daily": {"when": "9am", "catch_up": True}, "shot": {"once": "2027-06-08 09:10"}}
    first = boot(**jobs)
    assert first.times(MINUTE) == ["09:00"]
    first.scheduler.postpone("shot", HOUR)
    assert Rig(schedule(**jobs), start=10, state_file=path).runs(10 * MINUTE) == []
    clock.advance(20 * MINUTE)
    assert [run.job.name for run in boot(**jobs).runs(2 * HOUR)] == ["shot"]


@pytest.mark.parametrize("job", [{"hours": 1}, {"days": 1}, {"when": "9am", "catch_up": True}])
def test_a_run_that_a_fast_clock_starts_early_is_not_made_again(tmp_path, job):
    counts = []
    for fast in (0, 2 * HOUR):
        first = Rig(schedule(job=job), state_file=tmp_path / str(fast))
        first.fire()
        start = first.clock.time() + DAY - 50 * MINUTE + fast
        rig = Rig(schedule(job=job), start=start, state_file=tmp_path / str(fast))
        runs = rig.runs(30)
        rig.clock.step(-fast)
        counts.append(len(runs + rig.runs(5 * HOUR)))
    assert counts[0] == counts[1] > 0


def test_a_clock_that_always_boots_at_one_credible_time_still_runs_its_intervals(path):
    jobs = schedule(job={"days": 1})
    counts = [len(Rig(jobs, state_file=path).runs(8 * HOUR)) for _ in range(5)]
    assert counts == [1, 0, 1, 1, 1]


def test_a_frequent_job_does_not_wait_for_the_clock(boot, path):
    boot(job={"seconds": 10}).fire()
    assert len(Rig(schedule(job={"seconds": 10}), start=10, state_file=path).runs(25)) == 3


@pytest.mark.parametrize("is_corrected", [False, True])
@pytest.mark.parametrize("wrong", [10, 2_400_000_000])
def test_a_retry_that_is_booked_by_a_wrong_clock_is_still_made(
    boot, path, clock, wrong, is_corrected
):
    job = {"once": "2027-06-08 09:00", "retries": 1, "retry_delay": 600}
    assert boot(job=job).scheduler.due()
    rig = Rig(schedule(job=job), start=wrong, state_file=path)
    rig.clock.step(clock.time() - wrong if is_corrected else 0)
    assert rig.runs(30) == []
    clock.advance(MINUTE)
    assert [run.attempt for run in boot(job=job).runs(HOUR)] == [2]


def test_an_interval_ignores_a_step_that_comes_long_after_a_reboot(boot, path):
    boot(job={"days": 1}).fire()
    rig = Rig(schedule(job={"days": 1}), start="2027-06-08T10:00:00Z", state_file=path)
    rig.runs(2 * HOUR)
    rig.clock.step(2 * DAY)
    assert (rig.fire(), rig.scheduler.next_wakeup()) == ([], 21 * HOUR)


def test_with_a_right_clock_nothing_waits_after_a_reboot(boot, path):
    job = {"when": "10am", "catch_up": True}
    boot(job=job)
    assert Rig(schedule(job=job), start="2027-06-08T15:00:00Z", state_file=path).times(0) == [
        "15:00"
    ]


def test_a_step_soon_after_a_reboot_does_not_hurry_a_retry(boot, path):
    job = {"hours": 6, "retries": 1, "retry_delay": HOUR}
    boot(job=job).fire()
    rig = Rig(schedule(job=job), start="2027-06-08T16:00:00Z", state_file=path)
    rig.scheduler.finish(*rig.scheduler.due(), error=OSError())
    rig.clock.step(2)
    assert (rig.runs(HOUR - 1), len(rig.runs(HOUR))) == ([], 1)


@pytest.mark.parametrize("wrong", [10, 2_400_000_000])
def test_boots_that_end_before_the_clock_is_set_destroy_nothing(boot, path, clock, wrong):
    jobs = {"weekly": {"days": 7}, "flaky": {"when": "9am", "retries": 1, "retry_delay": 3000}}
    first = boot(**jobs).scheduler
    for run in first.due():
        first.finish(run, error=OSError())
    first.skip_next("weekly")
    expected = [first.status(name).next_run for name in jobs]
    for _ in range(2):
        rig = Rig(schedule(**jobs), start=wrong, state_file=path)
        assert rig.runs(MINUTE) == []
        rig.scheduler.save_state()
    assert [boot(**jobs).scheduler.status(name).next_run for name in jobs] == expected


def test_a_boot_with_the_clock_ahead_does_not_use_up_a_one_shot(boot, clock):
    job = {"once": "2027-06-09 09:00"}
    boot(job=job)
    clock.step(400 * DAY)
    rig = boot(job=job)
    clock.step(-400 * DAY)
    assert rig.times(2 * DAY) == ["09:00"]


def test_an_interval_whose_slots_all_fall_in_a_skip_window_runs_at_a_start(boot, clock):
    job = {"days": 1, "skip_during_range": {"start": "8am", "end": "10am"}}
    assert boot(job=job).runs(MINUTE) == []
    clock.advance(3 * HOUR)
    assert boot(job=job).times(DAY) == ["12:01", "12:01"]


def test_an_overdue_interval_that_was_enabled_during_downtime_runs(boot, clock):
    boot(job={"days": 7}).fire()
    boot(job={"days": 7, "enabled": False})
    clock.advance(8 * DAY)
    assert boot(job={"days": 7}).times(HOUR) == ["09:00"]


@pytest.mark.parametrize("catch_up", [False, True])
def test_nights_that_an_edited_trigger_missed_in_downtime_are_accounted_for(boot, clock, catch_up):
    boot(job={"when": "3am", "catch_up": catch_up})
    clock.advance(5 * DAY)
    rig = boot(job={"when": "4am", "catch_up": catch_up})
    assert len(rig.fire()) == catch_up
    stretches = [(skip.reason, skip.slot.day, skip.until.day) for skip in rig.skips]
    assert stretches == ([] if catch_up else [("not_running", 9, 13)])


def test_a_trigger_edited_in_downtime_keeps_a_run_that_splay_delays(boot, clock):
    splay = {"start": 1800, "end": 1800}
    boot(job={"when": "3am", "splay": splay})
    clock.advance(HOUR + MINUTE)
    assert boot(job={"when": "10am", "splay": splay}).times(HOUR) == ["10:30"]


DAMAGE = [
    b"",
    b"\0" * 200,
    b"[" * 100_000,
    b"\xff\xfe garbage",
    b'{"format": "minionkit-run-state", "version": 2}',
    b'{"format": "minionkit-run-state", "version": 1, "exact": true, "jobs": []}',
    b'{"format": "minionkit-run-state", "version": 1, "exact": true,'
    b' "jobs": {"job": {"trigger": "every 3600.0", "done": NaN}}}',
]


@pytest.mark.parametrize("content", DAMAGE, ids=range(len(DAMAGE)))
def test_damage_is_reported_and_kept_and_blocks_nothing(boot, path, content, caplog):
    path.parent.mkdir()
    path.write_bytes(content)
    rig = boot(job={"hours": 1})
    assert rig.times(0) == ["09:00"]
    assert "damaged" in rig.scheduler.state_problem
    assert "damaged" in caplog.text
    assert [kept.read_bytes() for kept in path.parent.glob("*.damaged-*")] == [content]
    assert boot(job={"hours": 1}).scheduler.state_problem is None


def test_a_schedule_given_as_the_state_file_is_left_alone(boot, path):
    path.parent.mkdir()
    path.write_text("schedule: {}")
    rig = boot(job={"hours": 1})
    assert rig.times(0) == ["09:00"]
    assert "looks like a schedule" in rig.scheduler.state_problem
    assert path.read_text() == "schedule: {}"


SAMPLE_JOBS = {
    "every": {"minutes": 25},
    "cron": {"cron": "10,30 9 * * *", "catch_up": True},
    "once": {"once": "2027-06-08 09:20"},
    "when": {"when": ["9:15am", "Tuesday 9:45am"]},
}


@pytest.mark.parametrize("sample", ["run-state-v1.json", "run-state-v2.db", "run-state-v3.db"])
def test_each_format_still_opens(boot, path, clock, sample):
    path.parent.mkdir()
    shutil.copy(DATA / sample, path)
    clock.advance(12 * MINUTE)
    rig = boot(**SAMPLE_JOBS)
    assert rig.scheduler.state_problem is None
    assert [(run.job.name, hms(run.at)) for run in rig.runs(35 * MINUTE)] == [
        ("cron", "09:12"),
        ("every", "09:25"),
        ("cron", "09:30"),
        ("once", "09:35"),
        ("when", "09:45"),
    ]
