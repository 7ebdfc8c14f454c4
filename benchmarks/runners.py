"""The real runners, with their threads, on the real clock."""

import statistics
import threading
import time

from benchmarks import work
from benchmarks.contenders import APSCHEDULER, MINIONKIT, adapter
from benchmarks.measure import percentile
from benchmarks.rows import Row

JOBS = 10_000
WATCHED = 500


class Starts(dict):
    """When each job first started."""

    def __init__(self, expected):
        self.expected, self.complete = expected, threading.Event()

    def body(self, name):
        self.setdefault(name, time.time())
        if len(self) >= self.expected:
            self.complete.set()

    def collect(self, runner):
        runner.start()
        try:
            assert self.complete.wait(120), f"only {len(self)} jobs ran"
        finally:
            runner.stop()


def burst(contender):
    starts = Starts(JOBS)
    runner = adapter(contender).Threaded(work.intervals(JOBS), starts.body, at_once=True)
    began = time.time()
    starts.collect(runner)
    return {"value": (max(starts.values()) - began) / JOBS}


def lateness(contender):
    jobs = work.intervals(JOBS, first=3, step=0.005)
    starts = Starts(WATCHED + 50)  # a few more, in case two swap places
    runner = adapter(contender).Threaded(jobs, starts.body, at_once=False)
    slots = {job.name: runner.slot(job.name) for job in jobs[:WATCHED]}
    assert time.time() < min(slots.values()), "loading outlasted the first interval"
    starts.collect(runner)
    late = [starts[name] - slot for name, slot in slots.items()]
    assert min(late) > -0.001, "a job started early"
    return {"value": statistics.median(late), "p99": percentile(late, 99)}


PAIR = (MINIONKIT, APSCHEDULER)
RUNNER = [
    Row("All due together, per job", "s", (burst,), PAIR),
    Row("Lateness at 200 starts a second: median", "s", (lateness,), PAIR, rounds=3),
    Row("The same: 99th percentile", "s", (lateness,), PAIR, figure="p99", rounds=3),
]
