"""Filters, splay and missed runs, beyond the recorded cases."""

import random
from collections import Counter
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minionkit import UsageError
from minionkit.jobs import parse_schedule
from minionkit.scheduler import Run, Scheduler
from minionkit.testing import simulate
from tests.scheduler.rig import DAY, HOUR, MINUTE, Rig, hms, schedule

MORNING = {"start": "9:20am", "end": "9:40am"}


def test_an_interval_does_not_drift_when_polled_late():
    rig = Rig(schedule(job={"seconds": 10}))
    slots = []
    for _ in range(300):
        slots += [run.slot for run in rig.fire()]
        rig.clock.advance(3.7)
    assert slots == [slots[0] + timedelta(seconds=10 * n) for n in range(111)]


def test_rounding_does_not_add_up():
    runs = simulate(schedule(job={"seconds": 0.1}), days=0.02).runs
    assert len(runs) == 17280
    assert (runs[-1].at - runs[0].at).total_seconds() == pytest.approx(1727.9, abs=1e-5)


def test_a_run_at_the_limit_is_dropped_not_queued():
    rig = Rig(schedule(job={"seconds": 10, "maxrunning": 2}))
    running = []
    for _ in range(3):
        running += rig.scheduler.due()
        rig.clock.advance(9.9 if len(rig.skips) else 10)
    assert (len(running), rig.reasons) == (2, ["maxrunning"])
    rig.scheduler.finish(running[0])
    assert rig.times(1) == ["09:00:30"]


def test_jobs_with_one_name_key_share_the_limit():
    rig = Rig(schedule(a={"hours": 1, "name": "b"}, b={"hours": 1}, c={"hours": 1}))
    assert [run.job.name for run in rig.scheduler.due()] == ["a", "c"]
    assert rig.reasons == ["maxrunning"]


def test_a_run_is_finished_only_once():
    rig = Rig(schedule(job={"seconds": 10}))
    (run,) = rig.fire()
    with pytest.raises(UsageError, match="not running"):
        rig.scheduler.finish(run)
    assert rig.scheduler.status("job").running == 0


@pytest.mark.parametrize("extra", [{}, {"splay": 30}, {"until": "2090-01-01"}])
@pytest.mark.parametrize("trigger", [{"seconds": 1}, {"cron": "* * * * *"}, {"when": "3am"}])
def test_missed_runs_become_one(trigger, extra):
    rig = Rig(schedule(job=trigger | extra))
    rig.fire()
    rig.clock.suspend(30 * 365 * DAY)
    due_by = rig.clock.time() - ("splay" in extra)
    (late,) = [run for run in rig.runs(extra.get("splay", 0)) if run.slot.timestamp() <= due_by]
    assert late.at - late.slot < timedelta(days=1)
    assert rig.reasons == ["missed"]
    assert rig.skips[0].until < late.slot
    assert rig.fire() == []
    assert rig.runs(2 * (DAY if "when" in trigger else MINUTE))


def test_an_interval_restarts_after_a_stall_but_not_when_merely_late():
    rig = Rig(schedule(job={"hours": 1}))
    rig.fire()
    rig.clock.suspend(HOUR + 20 * MINUTE)
    assert rig.times(HOUR) == ["10:20", "11:00"]
    rig.clock.suspend(2 * HOUR + 39 * MINUTE)
    assert rig.times(HOUR) == ["13:59", "14:59"]


def test_the_late_run_is_the_real_function_if_a_real_run_was_missed():
    job = {"cron": "*/10 * * * *", "skip_during_range": {"start": "9:05", "end": "9:15"}}
    rig = Rig(schedule(skip_function="test.true", job=job))
    rig.fire()
    rig.clock.suspend(HOUR)
    assert [run.job.function for run in rig.fire()] == ["test.ping"]


@pytest.mark.parametrize(("minutes", "first"), [(1440, "09:25"), (10, "09:30")])
def test_a_range_that_opens_in_a_skip_window_still_gets_runs(minutes, first):
    quiet = {"start": "9:00", "end": "9:25"}
    rig = Rig(schedule(skip_during_range=quiet, job={"minutes": minutes, "range": MORNING}))
    assert rig.times(DAY + HOUR) == [first, first]


@pytest.mark.parametrize(
    ("hours", "aligned", "times"),
    [
        (24, False, ["22:00"] * 3),
        (12, False, ["22:00"] * 3),
        (168, False, ["22:00"]),
        (24, True, ["22:00"] * 3),
        (7, False, ["23:00", "06:00", "03:00", "00:00", "07:00"]),
    ],
)
def test_an_interval_that_a_skip_window_would_starve_runs_at_its_end(hours, aligned, times):
    quiet = {"start": "11:30pm" if aligned else "8am", "end": "10pm"}
    rig = Rig(schedule(job={"hours": hours, "skip_during_range": quiet}), aligned=aligned)
    assert rig.times(3 * DAY) == times


@pytest.mark.parametrize("aligned", [False, True])
def test_no_daily_filters_starve_an_interval_while_they_leave_it_an_hour(aligned):
    rng, tried = random.Random(7), 0
    for _ in range(60):
        hours = {key: rng.sample(range(24), 2) for key in ("range", "skip_during_range")}
        filters = {key: {"start": f"{a}:00", "end": f"{b}:00"} for key, (a, b) in hours.items()}
        filters |= {"after": f"{rng.randrange(12)}:00", "until": f"{rng.randrange(12, 24)}:00"}
        filters = dict(rng.sample(sorted(filters.items()), rng.randint(1, 4)))
        if not Rig(schedule(job={"cron": "30 * * * *", **filters})).runs(DAY):
            continue
        job = {"hours": rng.choice([5, 6, 8, 12, 23, 24, 48]), **filters}
        rig = Rig(
            schedule(job=job), start=f"2027-06-08T{rng.randrange(24):02}:10Z", aligned=aligned
        )
        rig.runs(2 * DAY)
        assert rig.runs(15 * DAY), job
        tried += 1
    assert tried > 40


def test_the_end_of_daylight_saving_does_not_move_an_interval_into_its_skip_window():
    job = {"days": 1, "skip_during_range": {"start": "9am", "end": "10am"}}
    rig = Rig(schedule(job=job), start="2027-10-30T10:30:00+02:00", timezone="Europe/Berlin")
    assert rig.times(3 * DAY + HOUR) == ["10:30", "10:00", "10:00", "10:00"]


def test_an_explicit_run_at_the_start_fires():
    job = {"hours": 1, "run_on_start": False, "run_explicit": ["2027-06-08 09:00"]}
    assert Rig(schedule(job=job)).times(HOUR) == ["09:00", "10:00"]


def test_a_splay_wider_than_the_period_misses_no_run():
    rig = Rig(schedule(splay=30, job={"seconds": 10}))
    slots = [run.slot for run in rig.runs(HOUR)]
    assert slots[:360] == [slots[0] + timedelta(seconds=10 * n) for n in range(360)]
    assert rig.skips == []


def test_a_fixed_splay_may_be_longer_than_the_period():
    rig = Rig(schedule(job={"cron": "* * * * *", "splay": {"start": 90, "end": 90}}))
    assert rig.times(4 * MINUTE) == ["09:01:30", "09:02:30", "09:03:30"]


def test_a_one_shot_that_is_slept_through_runs_late():
    rig = Rig(schedule(job={"once": "2027-06-08 10:00"}))
    rig.clock.suspend(5 * HOUR)
    assert rig.times(DAY) == ["14:00"]


def test_a_late_run_stays_out_of_a_closed_window():
    rig = Rig(schedule(job={"cron": "30 9 * * *", "range": MORNING}))
    rig.clock.suspend(HOUR)
    assert rig.fire() == []
    assert rig.reasons == ["outside_range"]
    assert rig.times(DAY) == ["09:30"]


def test_a_stall_over_runs_that_are_never_allowed_is_not_walked():
    rig = Rig(schedule(job={"cron": "0 3 * * *", "range": MORNING}))
    rig.clock.suspend(50 * 365 * DAY)
    assert rig.fire() == []
    assert len(rig.skips) < 20


def test_a_start_up_run_waits_for_its_range():
    rig = Rig(schedule(job={"days": 1, "range": MORNING}))
    assert rig.times(DAY + HOUR) == ["09:20", "09:20"]


def test_a_blocked_stretch_is_one_skip():
    rig = Rig(schedule(job={"seconds": 1, "skip_during_range": MORNING}))
    assert len(rig.runs(HOUR)) == 2401
    (skip,) = rig.skips
    assert (hms(skip.slot), hms(skip.until)) == ("09:20", "09:40")
    assert "skip_during_range" in str(skip)


def test_the_schedule_lends_its_skip_window():
    own = {"start": "9:45am", "end": "9:55am"}
    jobs = schedule(
        skip_during_range=MORNING,
        a={"cron": "30,50 9 * * *"},
        b={"cron": "30,50 9 * * *", "skip_during_range": own},
    )
    assert [(r.job.name, hms(r.at)) for r in Rig(jobs).runs(HOUR)] == [
        ("b", "09:30"),
        ("a", "09:50"),
    ]


def test_a_bare_after_and_until_apply_daily():
    rig = Rig(schedule(job={"cron": "0 * * * *", "after": "10am", "until": "12pm"}))
    assert rig.times(2 * DAY) == ["10:00", "11:00", "10:00", "11:00"]


def test_skip_explicit_drops_only_its_own_run():
    listed = [{"time": "2027-06-08T09:20:00", "time_fmt": "%Y-%m-%dT%H:%M:%S"}]
    start = "2027-06-08T09:00:00.400+00:00"
    rig = Rig(schedule(job={"minutes": 10, "skip_explicit": listed}), start=start)
    assert rig.times(31 * MINUTE) == ["09:00", "09:10", "09:30"]
    assert rig.reasons == ["skip_explicit"]


def test_skip_function_stands_in_for_each_blocked_run_only():
    job = {"cron": "*/10 * * * *", "args": ["x"], "skip_during_range": MORNING}
    runs = Rig(schedule(skip_function="test.true", job=job)).runs(40 * MINUTE)
    real, stand_in = ("test.ping", ["x"]), ("test.true", [])
    assert [(r.job.function, r.job.args) for r in runs] == [real, real, stand_in, stand_in, real]


def test_skip_function_does_not_stand_in_for_an_inverted_range():
    job = {"cron": "30 * * * *", "range": {**MORNING, "invert": True}}
    assert Rig(schedule(skip_function="test.true", job=job)).runs(HOUR) == []


def test_a_run_that_two_rules_ask_for_happens_once():
    job = {"cron": "0 9 * * *", "run_on_start": True, "run_explicit": ["2027-06-08T09:00:00"]}
    rig = Rig(schedule(job=job))
    assert (rig.times(HOUR), rig.skips) == (["09:00"], [])


def first_delay(agent_id, **job):
    jobs = schedule(job={"cron": "30 9 * * *", **job})
    (run,) = Rig(jobs, agent_id=agent_id).runs(2 * HOUR)
    return (run.at - run.slot).total_seconds()


def test_splay_spreads_a_fleet_evenly_and_repeatably():
    delays = Counter(first_delay(f"web-{n}", splay=10) for n in range(500))
    assert set(delays) == set(range(1, 11))
    assert max(delays.values()) < 80
    assert first_delay("web-1", splay=3000) == 909  # pinned: a fleet's spread survives upgrades


@pytest.mark.parametrize("splay", [3600, {"start": 1800, "end": 3600}])
def test_splay_stays_inside_the_window_without_piling_up(splay):
    delays = [first_delay(f"web-{n}", splay=splay, range=MORNING) for n in range(100)]
    assert max(delays) < 600
    assert len(set(delays)) > 80


def test_splay_follows_the_wait_for_a_window():
    job = {"days": 1, "range": MORNING, "splay": {"start": 30, "end": 30}}
    assert Rig(schedule(job=job)).times(HOUR) == ["09:20:30"]


def test_h_differs_between_agents_and_holds_for_each():
    def minutes(agent):
        jobs = schedule(job={"cron": "H * * * *"})
        return {run.at.minute for run in simulate(jobs, days=1, agent_id=agent).runs}

    picks = [minutes(f"web-{n}") for n in range(20)]
    assert {len(pick) for pick in picks} == {1}
    assert len(set().union(*picks)) > 10


def test_aligned_replicas_agree_whenever_they_start():
    jobs = schedule(job={"minutes": 7, "splay": 20, "range": MORNING})
    early = Rig(jobs, aligned=True).runs(HOUR)
    late = Rig(jobs, aligned=True, start="2027-06-08T09:27:13.500+00:00")
    slots = [run.slot for run in late.runs(30 * MINUTE)]
    assert hms(early[0].slot) == "09:20"
    assert len(slots) > 1
    assert slots == [run.slot for run in early][-len(slots) :]


@pytest.mark.parametrize("option", ["agent_id", "timezone", "clock", "state_file", "on_skip"])
def test_a_bad_option_is_refused(option):
    with pytest.raises(UsageError, match=option.replace("timezone", "time zone")):
        Scheduler(**{option: 5})


def test_update_names_what_it_needs():
    with pytest.raises(UsageError, match="parse_schedule"):
        Scheduler().update({"job": {"function": "test.ping", "seconds": 1}})


def clock_time(minutes):
    return f"{9 + minutes // 60}:{minutes % 60:02}"


windows = st.lists(st.integers(0, 180), min_size=2, max_size=2, unique=True).map(
    lambda ends: dict(zip(("start", "end"), map(clock_time, ends), strict=True))
)
specs = st.builds(
    dict.__or__,
    st.sampled_from([{"minutes": 7}, {"seconds": 200}, {"cron": "*/9 * * * *"}, {"when": "10am"}]),
    st.fixed_dictionaries(
        {},
        optional={
            "range": windows,
            "skip_during_range": windows,
            "run_after_skip_range": st.booleans(),
            "run_on_start": st.booleans(),
            "splay": st.sampled_from([5, 900]),
            "run_explicit": st.just(["2027-06-08T10:11:00"]),
        },
    ),
)


def parsed(spec):
    return parse_schedule({"job": {"function": "test.ping", **spec}})


@given(specs, st.booleans())
def test_the_preview_is_what_happens(spec, aligned):
    rig = Rig(parsed(spec), aligned=aligned)
    ahead = []
    for event in rig.scheduler.preview():
        if event.at.timestamp() > rig.clock.time() + 3 * HOUR:
            break
        ahead += [(event.slot, event.at)] if isinstance(event, Run) else []
    assert [(run.slot, run.at) for run in rig.runs(3 * HOUR)] == ahead


@given(specs, st.lists(st.sampled_from([1, 50, 400, 2000]), min_size=5, max_size=30))
def test_whatever_the_stalls_no_run_repeats_or_breaks_a_window(spec, stalls):
    jobs = parsed(spec)
    rig = Rig(jobs)
    slots = []
    for stall in stalls:
        runs = rig.fire()
        assert len(runs) <= 1
        for run in runs:
            now, zone = rig.clock.time(), run.at.tzinfo
            assert not run.job.range or run.job.range.contains(now, zone)
            assert not (quiet := run.job.skip_during_range) or not quiet.contains(now, zone)
            slots.append(run.slot)
        assert rig.scheduler.next_wakeup() != 0
        rig.clock.suspend(stall)
    assert len(slots) == len(set(slots))
