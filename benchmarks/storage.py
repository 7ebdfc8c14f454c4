"""Writing to a store, opening it, and what a kill does to it."""

import contextlib
import gc
import itertools
import logging
import multiprocessing
import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks import work
from benchmarks.contenders import adapter
from benchmarks.measure import in_new_process

KILLS = 50
WRITES = 100
BUDGET = 1.5  # seconds, after which no further write is begun


def stored_jobs(count):
    return [work.Job(f"job-{n:06}", seconds=60 * (1 + n % 50)) for n in range(count)]


def fill(contender, count, folder):
    adapter(contender).Store(Path(folder)).fill(stored_jobs(count))


def filled(contender, count):
    """A new folder holding a store that another process wrote, so that no cache here is warm."""
    original = Path(tempfile.gettempdir(), f"{contender}-{count}")
    if not original.exists():
        original.mkdir()
        in_new_process(fill, contender, count, str(original))
    return shutil.copytree(original, Path(tempfile.mkdtemp(), "store"))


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
    return {"seconds": statistics.median(times)}


def load(contender, count):
    folder, open_store = filled(contender, count), adapter(contender).Store
    open_store(filled(contender, 1)).names()  # lazy imports are not the work
    gc.collect()
    began = time.perf_counter()
    names = open_store(folder).names()
    took = time.perf_counter() - began
    assert sorted(names) == [job.name for job in stored_jobs(count)]
    return {"seconds": took}


def add_forever(contender, folder, pipe):
    store = adapter(contender).Store(folder)
    for name in map("new-{}".format, itertools.count()):
        store.add(work.Job(name, seconds=300))
        pipe.send(name)


def kills(contender):
    """How many kills lost a job that was there before, or whose write had returned."""
    open_store, processes, harmful = (
        adapter(contender).Store,
        multiprocessing.get_context("fork"),
        0,
    )
    logging.disable()  # Salt logs each damaged file
    for kill in range(KILLS):
        folder = filled(contender, 100)
        receiver, sender = processes.Pipe(duplex=False)
        writer = processes.Process(target=add_forever, args=(contender, folder, sender))
        writer.start()
        sender.close()
        owed = {job.name for job in stored_jobs(100)} | {receiver.recv()}
        began = time.perf_counter()
        owed.add(receiver.recv())
        time.sleep((time.perf_counter() - began) * kill / KILLS)  # evenly through the next write
        writer.kill()
        writer.join()
        with receiver, contextlib.suppress(EOFError):
            while True:
                owed.add(receiver.recv())
        harmful += not owed <= set(open_store(folder).names())
    return {"lost": harmful}
