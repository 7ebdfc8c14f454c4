"""Work that has no peer, beside the least that it could cost."""

import json
import os
import queue
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import empty_job, work
from benchmarks.contenders import FLOOR, adapter
from minionkit.jobs import parse_schedule
from minionkit.outbox import Outbox
from minionkit.scheduler import Runner, Scheduler, isolated

MESSAGE = {"job": "backup", "ok": True, "result": "x" * 150}


def bytes_written():
    return int(re.search(r"^write_bytes: (\d+)", Path("/proc/self/io").read_text(), re.M)[1])


def cost(call, times):
    """The median time of a call, and the bytes that it sends to the disk."""
    took, before = [], bytes_written()
    for number in range(times):
        began = time.perf_counter()
        call(number)
        took.append(time.perf_counter() - began)
    return {"seconds": statistics.median(took), "bytes": (bytes_written() - before) / times}


def append_and_sync(path):
    with open(path, "ab") as file:
        file.write(json.dumps(MESSAGE).encode())
        file.flush()
        os.fsync(file.fileno())


def isolated_run(contender):
    if contender == FLOOR:
        command = [sys.executable, "-c", f"import {empty_job.__name__}"]
        return cost(lambda _: subprocess.run(command, check=True), 15)
    scheduler, outcomes = Scheduler(), queue.SimpleQueue()
    job = {"function": "job.run", "days": 1, "run_on_start": False}
    scheduler.update(parse_schedule({"job": job}))

    def run(_):
        scheduler.run_now("job")
        assert outcomes.get(timeout=60).result == "done"

    with Runner(scheduler, {"job.run": isolated(empty_job.run)}, on_outcome=outcomes.put):
        return cost(run, 15)


def message(contender):
    folder = Path(tempfile.mkdtemp())
    if contender == FLOOR:
        return cost(lambda number: append_and_sync(folder / str(number)), 500)
    outbox = Outbox(folder / "outbox")
    return cost(lambda _: outbox.ack(outbox.put(MESSAGE)), 500)


def journal_bytes(contender):
    folder, runs = Path(tempfile.mkdtemp()), 1000
    if contender == FLOOR:  # a record of the start, and one of the end
        return cost(lambda _: [append_and_sync(folder / "log") for _ in range(2)], runs)
    clock = work.ShiftedClock()
    core = adapter(contender).Core(work.intervals(1), clock, folder)

    def run(number):
        clock.move_to(work.START + (number + 1) * 3600 + 30)
        core.turn()
        assert work.runs == number + 1

    return cost(run, runs)
