"""Durable writes, and opening a store."""

import gc
import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks import work
from benchmarks.contenders import (
    APSCHEDULER,
    APSCHEDULER_EXTRA,
    APSCHEDULER_WAL,
    MINIONKIT,
    SALT,
    adapter,
)
from benchmarks.measure import isolated
from benchmarks.rows import NOISY, Row, beats

STORES = (MINIONKIT, APSCHEDULER, APSCHEDULER_EXTRA, APSCHEDULER_WAL, SALT)
WRITES = 100
BUDGET = 1.5  # seconds, after which no further write is begun


def stored_jobs(count):
    return [work.Job(f"job-{n:06}", seconds=60 * (1 + n % 50)) for n in range(count)]


def fill(contender, count, folder):
    adapter(contender).Store(Path(folder)).fill(stored_jobs(count))


def filled(contender, count, parent=None):
    """A new folder holding a store that another process wrote, so that no cache here is warm."""
    original = Path(tempfile.gettempdir(), f"{contender}-{count}")
    if not original.exists():
        original.mkdir()
        isolated(fill, contender, count, str(original))
    return shutil.copytree(original, Path(tempfile.mkdtemp(dir=parent), "store"))


def write(contender, count):
    folder, open_store = filled(contender, count), adapter(contender).Store
    store = open_store(folder)
    store.names()  # an agent has read its schedule
    os.sync()  # or the first write would pay for the copy
    times = []
    while len(times) < WRITES and sum(times) < BUDGET:
        job = work.Job(f"new-{len(times)}", seconds=300)
        began = time.perf_counter()
        store.add(job)
        times.append(time.perf_counter() - began)
    assert len(open_store(folder).names()) == count + len(times)
    return {"value": statistics.median(times)}


def load(contender, count):
    folder, open_store = filled(contender, count), adapter(contender).Store
    open_store(filled(contender, 1)).names()  # lazy imports are not the work
    gc.collect()
    began = time.perf_counter()
    names = open_store(folder).names()
    took = time.perf_counter() - began
    assert sorted(names) == [job.name for job in stored_jobs(count)]
    return {"value": took}


def writes(count, rounds, *targets):
    return Row(f"Add a job to {count:,}", "s", (write, count), STORES, targets, rounds=rounds)


WRITE = [
    writes(20, NOISY, beats(APSCHEDULER))._replace(
        chart="Add a job to 20", readme="Add a job to a store of 20"
    ),
    writes(1_000, 3),
    writes(10_000, 5, beats(SALT, 50))._replace(readme="Add a job to a store of 10,000"),
]
OPEN = [
    Row(
        "Open 10,000 jobs",
        "s",
        (load, 10_000),
        (MINIONKIT, APSCHEDULER, SALT),
        (beats(APSCHEDULER),),
        rounds=NOISY,
        chart="Open 10,000 jobs",
    )
]
