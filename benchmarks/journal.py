"""Firing with every run recorded on disk: minionkit's journal, and APScheduler on SQLite."""

import os
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks import work
from benchmarks.contenders import APSCHEDULER, MINIONKIT, adapter
from benchmarks.rows import NOISY, Row, beats, flat_since
from benchmarks.runners import burst

FIRINGS = 100


def fire(contender, count):
    jobs, clock = work.intervals(count, first=86400, step=120), work.ShiftedClock()
    core = adapter(contender).Core(jobs, clock, Path(tempfile.mkdtemp()))
    core.turn()
    os.sync()
    times = []
    for job in jobs[:FIRINGS]:
        clock.move_to(work.START + job.seconds + 60)
        began = time.perf_counter()
        core.turn()
        times.append(time.perf_counter() - began)
        assert work.runs == len(times), f"{contender} did not run just what was due"
    return {"value": statistics.median(times)}


def one_of(count, contenders, *targets):
    title = f"One of {count:,} daily jobs fires"
    return Row(title, "s", (fire, count), contenders, targets, rounds=3)


PAIR = (MINIONKIT, APSCHEDULER)
FEW = one_of(100, PAIR)
JOURNAL = [
    FEW,
    one_of(10_000, PAIR, beats(APSCHEDULER, 2))._replace(
        chart="Fire a job and record it",
        readme="Fire one of 10,000 daily jobs, and record it on disk",
    ),
    one_of(100_000, (MINIONKIT,), flat_since(FEW)),
    Row(
        "500 due together through `Runner`, per job",
        "s",
        (burst, 500, True),
        PAIR,
        (beats(APSCHEDULER, 10),),
        rounds=NOISY,
        readme="Run 500 jobs that are due together, recorded on disk, per job",
    ),
    Row("The same, once each job's history is full", "s", (burst, 500, True, 100), PAIR, rounds=3),
]
