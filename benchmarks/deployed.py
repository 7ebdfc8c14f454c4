"""Whole set-ups: a job in a process of its own, a proxy's fleet, and claims on etcd."""

import re
import statistics
import subprocess
import sys
import threading
import time

from benchmarks import empty_job
from benchmarks.contenders import MINIONKIT
from benchmarks.rows import NOISY, Row, at_most, within
from tests import ROOT

BASELINE = "baseline"
RUNS = 15


def isolated_run(contender):
    if contender == BASELINE:
        times = []
        for _ in range(RUNS):
            began = time.perf_counter()
            subprocess.run([sys.executable, "-c", f"import {empty_job.__name__}"], check=True)
            times.append(time.perf_counter() - began)
        return {"value": statistics.median(times)}

    from minionkit.jobs import parse_schedule
    from minionkit.scheduler import Runner, Scheduler, isolated

    scheduler, outcomes, ended = Scheduler(), [], threading.Semaphore(0)
    job = {"function": "job.run", "days": 1, "run_on_start": False}
    scheduler.update(parse_schedule({"job": job}))
    functions, times = {"job.run": isolated(empty_job.run)}, []
    with Runner(scheduler, functions, on_outcome=lambda o: (outcomes.append(o), ended.release())):
        for _ in range(RUNS):
            began = time.perf_counter()
            scheduler.run_now("job")
            assert ended.acquire(timeout=60)
            times.append(time.perf_counter() - began)
    assert [outcome.result for outcome in outcomes] == ["done"] * RUNS
    return {"value": statistics.median(times)}


def fleet(contender):
    # A whole minute, since that is how often each device writes its frequent jobs.
    flags = ["--steady", "60", *["--no-journal"] * (contender == BASELINE)]
    command = [sys.executable, ROOT / "examples" / "proxy_fleet.py", *flags]
    table = dict(re.findall(r"^(\w+) +(\d+)", subprocess.check_output(command, text=True), re.M))
    return {
        "cpu": int(table["CPU"]),
        "memory": int(table["Memory"]) * 2**20,
        "files": int(table["Files"]),
    }


def fleet_row(title, unit, figure, *targets):
    pair = (MINIONKIT, BASELINE)
    return Row(f"1,000 devices: {title}", unit, (fleet,), pair, targets, figure, rounds=1)


DEPLOYED = [
    Row(
        "One isolated run",
        "s",
        (isolated_run,),
        (MINIONKIT, BASELINE),
        (within(1.5, BASELINE),),
        rounds=NOISY,
    ),
    fleet_row("percent of a core", "", "cpu", at_most(23)),
    fleet_row("memory", "B", "memory", at_most(68, "MiB", 2**20)),
    fleet_row("descriptors", "", "files"),
]
