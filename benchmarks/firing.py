"""Running jobs: one at a time, and many that are due together."""

import asyncio
import gc
import os
import statistics
import tempfile
import threading
import time
from pathlib import Path

from benchmarks import work
from benchmarks.contenders import adapter

FIRINGS = 100

# A job on SQLite needs a function that can be found by its name, so these are global.
waiting = set()
all_started = threading.Event()


def one(contender, count):
    jobs, clock = work.intervals(count, first=86400, step=120), work.ShiftedClock()
    core = adapter(contender).Core(jobs, clock, Path(tempfile.mkdtemp()))
    core.turn()
    os.sync()
    times = []
    for job in jobs[:FIRINGS]:
        clock.move_to(work.START + job.seconds + 30)
        began = time.perf_counter()
        core.turn()
        times.append(time.perf_counter() - began)
        assert work.runs == len(times), f"{contender} did not run just what was due"
    return {"seconds": statistics.median(times)}


def note_start(name):
    waiting.remove(name)
    if not waiting:
        all_started.set()


def burst(contender, count, is_durable):
    jobs, folder = work.intervals(count), Path(tempfile.mkdtemp()) if is_durable else None
    waiting.update(job.name for job in jobs)
    runner = adapter(contender).Threaded(jobs, note_start, folder)
    gc.collect()
    began = time.perf_counter()
    runner.start()
    assert all_started.wait(120), f"{len(waiting)} jobs did not run"
    took = time.perf_counter() - began
    runner.stop()
    return {"seconds": took / count}


def async_burst(contender, count):
    async def main():
        jobs, done = work.intervals(count), asyncio.Event()
        waiting.update(job.name for job in jobs)

        async def body(name):
            waiting.remove(name)
            if not waiting:
                done.set()

        runner = adapter(contender).Async(jobs, body)
        gc.collect()
        began = time.perf_counter()
        await runner.start()
        await asyncio.wait_for(done.wait(), 120)
        took = time.perf_counter() - began
        await runner.stop()
        return {"seconds": took / count}

    return asyncio.run(main())
