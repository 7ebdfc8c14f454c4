"""The real runners, with their threads, on the real clock."""

import asyncio
import gc
import statistics
import tempfile
import threading
import time
from pathlib import Path

from benchmarks import work
from benchmarks.contenders import APSCHEDULER, MINIONKIT, adapter
from benchmarks.measure import percentile
from benchmarks.rows import NOISY, Row, beats

JOBS = 10_000
WATCHED = 500


# When each job first started. A job on SQLite needs a function that can be found by its name.
starts = {}
expected = 0
all_started = threading.Event()


def note_start(name):
    starts.setdefault(name, time.time())
    if len(starts) >= expected:
        all_started.set()


def run_until_started(runner, count):
    global expected
    expected = count
    runner.start()
    try:
        assert all_started.wait(120), f"only {len(starts)} jobs ran"
    finally:
        runner.stop()


def burst(contender, count, is_durable, earlier_runs=0):
    folder = Path(tempfile.mkdtemp()) if is_durable else None
    jobs = work.intervals(count)
    if contender == MINIONKIT:  # APScheduler keeps no history
        for _ in range(earlier_runs):
            adapter(contender).Core(jobs, folder=folder, at_once=True).turn()
        assert work.runs == count * earlier_runs
    runner = adapter(contender).Threaded(jobs, note_start, at_once=True, folder=folder)
    gc.collect()
    began = time.time()
    run_until_started(runner, count)
    return {"value": (max(starts.values()) - began) / count}


def async_burst(contender, count):
    async def main():
        done = asyncio.Event()

        async def body(name):
            starts.setdefault(name, time.time())
            if len(starts) == count:
                done.set()

        runner = adapter(contender).Async(work.intervals(count), body)
        gc.collect()
        began = time.time()
        await runner.start()
        await asyncio.wait_for(done.wait(), 120)
        await runner.stop()
        return {"value": (max(starts.values()) - began) / count}

    return asyncio.run(main())


def lateness(contender):
    jobs = work.intervals(JOBS, first=3, step=0.005)
    runner = adapter(contender).Threaded(jobs, note_start, at_once=False)
    slots = {job.name: runner.slot(job.name) for job in jobs[:WATCHED]}
    assert time.time() < min(slots.values()), "loading outlasted the first interval"
    run_until_started(runner, WATCHED + 50)  # a few more, in case two swap places
    late = [starts[name] - slot for name, slot in slots.items()]
    assert min(late) > -0.001, "a job started early"
    return {"value": statistics.median(late), "p99": percentile(late, 99)}


PAIR = (MINIONKIT, APSCHEDULER)
RUNNER = [
    Row(
        "5,000 due together in threads, per job",
        "s",
        (burst, 5000, False),
        PAIR,
        (beats(APSCHEDULER, 3),),
        rounds=NOISY,
    ),
    Row(
        "The same on asyncio",
        "s",
        (async_burst, 5000),
        PAIR,
        (beats(APSCHEDULER, 2),),
        rounds=NOISY,
    ),
    Row("Lateness at 200 starts a second: median", "s", (lateness,), PAIR, rounds=3),
    Row("The same: 99th percentile", "s", (lateness,), PAIR, figure="p99", rounds=3),
]
