"""The cost of importing each scheduler."""

import json
import os
import subprocess
import sys

from benchmarks.contenders import APSCHEDULER, CELERY, MINIONKIT, SALT, SCHED, SCHEDULE
from benchmarks.rows import NOISY, Row, beats

STATEMENTS = {
    MINIONKIT: "from minionkit.scheduler import Runner, Scheduler",
    APSCHEDULER: "from apscheduler.schedulers.background import BackgroundScheduler",
    SALT: "from salt.utils.schedule import Schedule",
    CELERY: "from celery.beat import Scheduler",
    SCHEDULE: "from schedule import Scheduler",
    SCHED: "from sched import scheduler",
}
PROGRAM = """
import time
began = time.perf_counter()
{}
took = time.perf_counter() - began
print([took, int(open("/proc/self/statm").read().split()[1])])
"""


def cost(contender):
    # -E, so that no variable stops the first run from leaving bytecode for the second.
    command = [sys.executable, "-E", "-c", PROGRAM.format(STATEMENTS[contender])]
    subprocess.check_output(command)
    took, pages = json.loads(subprocess.check_output(command))
    return {"value": took, "resident": pages * os.sysconf("SC_PAGE_SIZE")}


ALL, NO_MORE = tuple(STATEMENTS), (beats(APSCHEDULER),)
IMPORT = [
    Row("Import time", "s", (cost,), ALL, NO_MORE, rounds=NOISY),
    Row("Resident memory afterwards", "B", (cost,), ALL, NO_MORE, figure="resident", rounds=NOISY),
]
