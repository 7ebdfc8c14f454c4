"""The scheduler's core: idle passes, firing, memory, and how they grow."""

import gc
import statistics
import time
import timeit
import tracemalloc

from benchmarks import work
from benchmarks.contenders import APSCHEDULER, CELERY, MINIONKIT, SALT, SCHED, SCHEDULE, adapter
from benchmarks.rows import Row, beats, flat_since

JOBS = 10_000
BUDGET = 0.4  # seconds of timed work, after which no further turn is begun
WITH_CRON = (MINIONKIT, APSCHEDULER, SALT, CELERY)
ALL = (*WITH_CRON, SCHEDULE, SCHED)


def loaded(contender, jobs, clock=None):
    core = adapter(contender).Core(jobs, clock)
    core.turn()  # some do their setting up in the first
    gc.collect()
    return core


def advance(core, clock, moment):
    if hasattr(core, "time_passed"):
        core.time_passed(moment - clock.time())
    clock.move_to(moment)


def per_call(function):
    calls, seconds = timeit.Timer(function, "import gc; gc.enable()").autorange()
    return seconds / calls


def idle(contender, count):
    core = loaded(contender, work.intervals(count))
    turn = per_call(core.turn)
    poll = per_call(core.poll) if hasattr(core, "poll") else turn
    assert work.runs == 0
    return {"value": turn, "poll": poll}


def fire(contender, kind, count, budget=BUDGET):
    jobs, moments = work.workload(kind, count)
    clock = work.ShiftedClock()
    core = loaded(contender, jobs, clock)
    spent = expected = 0
    for moment, due in moments:
        advance(core, clock, moment)
        assert work.runs == expected, f"{contender} made {work.runs} runs, not {expected}"
        expected += due
        while work.runs < expected and spent < budget:
            before, began = work.runs, time.perf_counter()
            core.turn()
            spent += time.perf_counter() - began
            assert before < work.runs <= expected, f"{contender} did not run just what was due"
        if spent >= budget:
            break
    return {"value": spent / work.runs}


def fire_at_length(contender, kind, count):
    """Long enough for full garbage collections. A small schedule is soon done, so is repeated."""
    times, deadline = [], time.monotonic() + 2
    while time.monotonic() < deadline:
        work.runs = 0
        times.append(fire(contender, kind, count, budget=4)["value"])
    return {"value": statistics.mean(times)}


def memory(contender, kind, count):
    clock = work.ShiftedClock()
    loaded(contender, work.workload(kind, 1)[0], clock)  # lazy imports are no job's memory
    tracemalloc.start()
    jobs, [(moment, _), *_] = work.workload(kind, count)
    core = loaded(contender, jobs, clock)
    advance(core, clock, moment + 30)  # loading is slow under tracemalloc
    core.turn()
    assert work.runs
    del jobs
    gc.collect()
    return {"value": tracemalloc.get_traced_memory()[0] / count}


def growth(title, unit, *trial, rounds=4):
    """By the best round: a busy neighbour changes a time by more than growth does."""
    pair = (MINIONKIT, APSCHEDULER)
    small, large = (
        Row(f"{title}, {count:,} jobs", unit, (*trial, count), pair, rounds=rounds, summary=min)
        for count in (1_000, 100_000)
    )
    return [small, large._replace(targets=(flat_since(small),))]


IDLE = [
    Row(
        "Pass with nothing due",
        "s",
        (idle, JOBS),
        ALL,
        (beats(APSCHEDULER, 10),),
        rounds=5,
        chart="Pass with nothing due",
        readme="Pass with nothing due, with 10,000 jobs",
    ),
    Row(
        "The same, `due()` alone",
        "s",
        (idle, JOBS),
        ALL,
        (beats(APSCHEDULER, 10),),
        figure="poll",
        rounds=5,
    ),
]
FIRE = [
    Row(
        "Interval jobs, all due together",
        "s",
        (fire, "interval", JOBS),
        ALL,
        (beats(APSCHEDULER, 5), beats(SCHEDULE)),
        rounds=3,
        chart="Fire an interval job",
    ),
    Row("Interval jobs, one due in each pass", "s", (fire, "staggered", JOBS), ALL, rounds=3),
    Row(
        "Cron jobs, 50 expressions",
        "s",
        (fire, "cron", JOBS),
        WITH_CRON,
        (beats(APSCHEDULER, 10),),
        rounds=3,
        chart="Fire a cron job",
        readme="Fire one of 10,000 cron jobs that share 50 expressions, in memory",
    ),
    Row(
        "Cron jobs, every expression different",
        "s",
        (fire, "distinct cron", JOBS),
        WITH_CRON,
        (beats(APSCHEDULER),),
        rounds=3,
    ),
]
NO_MORE = (beats(APSCHEDULER),)
MEMORY = [
    Row(
        "Memory per interval job",
        "B",
        (memory, "interval", JOBS),
        ALL,
        NO_MORE,
        rounds=1,
    ),
    Row("Memory per cron job", "B", (memory, "cron", JOBS), WITH_CRON, NO_MORE, rounds=1),
]
GROWTH = [
    *growth("Pass with nothing due", "s", idle),
    *growth("Fire, one due in each pass", "s", fire_at_length, "staggered"),
    *growth("Fire, all due together", "s", fire_at_length, "interval"),
    *growth("Memory per interval job", "B", memory, "interval", rounds=1),
]
