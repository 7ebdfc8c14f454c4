"""A real scheduler reports to a monitor: no alarm while it does, and every alarm once it stops."""

import random
from datetime import datetime, timezone

import pytest

from minionkit.jobs import Every, parse_schedule
from minionkit.monitor import JobMonitor
from minionkit.scheduler import Scheduler, Skip
from minionkit.testing import FakeClock

HOUR, DAY, GRACE, POLL = 3600, 86_400, 300, 240
# Each start is a day or two before the zone's clocks change.
PLACES = [
    ("Europe/Berlin", "2027-03-26"),
    ("America/New_York", "2027-11-05"),
    ("Australia/Lord_Howe", "2027-04-02"),
    ("Asia/Kathmandu", "2027-06-04"),
]
TRIGGERS = [
    *({"minutes": minutes} for minutes in (47, 60, 200)),
    {"hours": 25},
    *({"cron": cron} for cron in ("0 * * * *", "30 2 * * *", "15 9-17 * * 1-5", "0 */6 * * *")),
    {"cron": "H 18 * * *"},
    {"when": ["1:30am", "Sunday 2:15am", "6pm"]},
]
FILTERS = [
    *[{}] * 3,
    {"range": {"start": "9am", "end": "7pm"}},
    {"range": {"start": "11pm", "end": "5am", "invert": True}},
    {"skip_during_range": {"start": "12:00", "end": "12:20"}},
    {"skip_during_range": {"start": "Saturday 00:00", "end": "Sunday 12:00"}},
    {"skip_during_range": {"start": "1am", "end": "4am"}, "run_after_skip_range": True},
    {"after": "01:00"},
    {"timezone": "Asia/Tokyo"},
]
EXTRAS = [{}, {}, {"splay": 900}, {"timeout": 600}, {"run_on_start": False}]


def draw_schedule(rng):
    specs = {
        f"job{n}": {"function": "a.b"} | rng.choice(TRIGGERS) | rng.choice(FILTERS) | extras
        for n, extras in enumerate(EXTRAS)
    }
    schedule = parse_schedule(specs)
    idle = {problem.job for problem in schedule.problems}
    return parse_schedule({name: spec for name, spec in specs.items() if name not in idle})


@pytest.mark.parametrize("seed", range(20))
def test_alarms_come_only_after_the_agent_stops_and_then_in_time(seed):
    rng = random.Random(seed)
    zone, date = rng.choice(PLACES)
    clock = FakeClock(datetime.fromisoformat(f"{date}T00:00+00:00"))
    clock.advance(rng.randrange(DAY))
    schedule = draw_schedule(rng)
    scheduler = Scheduler(agent_id="not-the-masters-name-for-it", timezone=zone, clock=clock)
    scheduler.update(schedule)
    monitor = JobMonitor(grace=GRACE, clock=clock)
    knows_zone = seed % 5 > 0 or "Lord_Howe" in zone  # its clocks change by half an hour
    monitor.expect("web-1", schedule, timezone=zone if knows_zone else None)

    ends, stop = {}, clock.time() + rng.uniform(2, 4) * DAY
    while clock.time() < stop or ends:
        for run in scheduler.due() if clock.time() < stop else ():
            ends[run] = clock.time() + rng.uniform(0, run.job.timeout or GRACE - 2)
        for run in [run for run, end in ends.items() if end <= clock.time()]:
            del ends[run]
            scheduler.finish(run)
            monitor.heard("web-1", run.job.name, ok=True)
        assert [change for change in monitor.poll() if change.state not in ("new", "ok")] == []
        waits = [end - clock.time() for end in ends.values()]
        clock.advance(max(min(POLL, scheduler.next_wakeup() or POLL, *waits), 0.001))

    ahead = list(scheduler.preview(until=datetime.fromtimestamp(stop + 20 * DAY, timezone.utc)))
    limits = {name: limit(ahead, job, knows_zone) for name, job in schedule.jobs.items()}
    while limits:
        for change in monitor.poll():
            assert change.state == "overdue"
            del limits[change.job]
        assert [name for name, at in limits.items() if clock.time() > at] == []
        clock.advance(POLL)


@pytest.mark.parametrize("minutes", [1423, 1440, 1457, 2890])
@pytest.mark.parametrize("hour", [7, 8.2, 9.9])
def test_a_window_that_drops_run_after_run_raises_no_alarm(minutes, hour):
    clock = FakeClock("2027-06-08T00:00:00+00:00")
    clock.advance(hour * HOUR)
    spec = {"minutes": minutes, "skip_during_range": {"start": "8:00", "end": "10:00"}}
    schedule = parse_schedule({"job": {"function": "a.b", "run_on_start": False, **spec}})
    scheduler = Scheduler(timezone="UTC", clock=clock)
    scheduler.update(schedule)
    runs = list(scheduler.preview(until=datetime(2027, 7, 8, tzinfo=timezone.utc)))
    clock.advance(5 * HOUR)
    monitor = JobMonitor(grace=GRACE, clock=clock)
    monitor.expect("web-1", schedule, timezone="UTC")
    for run in (run for run in runs if not isinstance(run, Skip)):
        assert run.at <= monitor.status("web-1")["job"].next_due
        clock.advance(run.at.timestamp() + 200 - clock.time())
        monitor.heard("web-1", "job", ok=True)
    assert monitor.status("web-1")["job"].state == "ok"


def limit(ahead, job, knows_zone):
    """When the alarm must have come: after the first run that is missed, or a later one."""
    runs = (run for run in ahead if run.job.name == job.name and not isinstance(run, Skip))
    allowance = (job.splay.end if job.splay else 0) + (job.timeout or 0) + GRACE
    is_interval = isinstance(job.trigger, Every)
    is_unsure = getattr(job.trigger, "hashed", False) or (
        is_interval and (job.skip_during_range or job.after)
    )
    if is_unsure:  # the master cannot tell that run's slot from one that a window drops
        next(runs)
    # An interval is counted from its result, which can be an allowance after its slot.
    latest = next(runs).at.timestamp() + allowance * (2 if is_interval else 1) + POLL + 1
    return latest if knows_zone or job.timezone else latest + 4 * DAY
