"""One process with a whole fleet: a proxy's devices, and a master's monitor."""

import re
import resource
import subprocess
import sys
import time
import timeit

from minionkit.jobs import parse_schedule
from minionkit.monitor import JobMonitor

AGENTS, JOBS = 10_000, 20


def fleet(contender):
    command = [sys.executable, "-m", "tests.examples.fleet_drill", "--steady", "60"]
    table = dict(re.findall(r"^(\w+) +(\d+)", subprocess.check_output(command, text=True), re.M))
    return {"cpu": int(table["CPU"]), "memory": int(table["Memory"]) * 2**20}


def peak_memory():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def monitor(contender):
    triggers = [{"minutes": 5 + n} if n % 2 else {"cron": f"{n} */2 * * *"} for n in range(JOBS)]
    specs = {f"job-{n}": {"function": "a.b", **trigger} for n, trigger in enumerate(triggers)}
    schedule, agents = parse_schedule(specs), [f"agent-{n}" for n in range(AGENTS)]
    watcher, memory, began = JobMonitor(), peak_memory(), time.perf_counter()
    for agent in agents:
        watcher.expect(agent, schedule, timezone="Europe/Berlin")
        assert len(watcher.poll()) == JOBS
    expected = time.perf_counter()
    for agent in agents:
        for job in specs:
            watcher.heard(agent, job, ok=True)
        assert len(watcher.poll()) == JOBS
    return {
        "expect": expected - began,
        "heard": (time.perf_counter() - expected) / (AGENTS * JOBS),
        "memory": peak_memory() - memory,
        "poll": timeit.timeit(watcher.poll, number=10_000) / 10_000,
        "snapshot": timeit.timeit(watcher.snapshot, number=1),
    }
