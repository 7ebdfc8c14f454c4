"""Salt's scheduler and its saving code, without a minion around them."""

import logging
import socket
import tempfile
from datetime import datetime
from pathlib import Path

import salt.config
import salt.minion
import salt.utils.schedule

from benchmarks.work import FUNCTION, START, ZONE, body


def refuse(*arguments):
    raise SystemExit("Salt tried to use the network")  # it would swallow an Exception


socket.getaddrinfo = socket.gethostbyname = socket.gethostbyaddr = refuse
socket.socket.connect = socket.socket.sendto = refuse
# A minion's default. Until its logging is set up, Salt records every trace message.
logging.getLogger().setLevel(logging.WARNING)


class Inline(salt.utils.schedule.Schedule):
    def _run_job(self, func, data, jid=None):
        body(*data["args"])  # a minion would fork here


def open_schedule(root, specs):
    options = salt.config.DEFAULT_MINION_OPTS.copy() | {
        "id": "bench",
        "__role": "minion",
        "root_dir": str(root),
        "conf_dir": str(root),
        "cachedir": str(root / "cache"),
        "sock_dir": str(root / "sock"),
        "pillar": {},
        "schedule": specs,
    }
    functions = {FUNCTION: body}  # as `utils` too, or Salt would start its loader
    return Inline(options, functions, returners={}, utils=functions, new_instance=True)


class Core:
    def __init__(self, jobs, clock=None):
        specs = {job.name: job.spec() | {"run_on_start": False} for job in jobs}
        self.schedule = open_schedule(Path(tempfile.mkdtemp()), specs)
        self.clock, self.cron = clock, bool(jobs[0].cron)
        if clock:
            clock.move_to(START)

    def turn(self):
        now = self.clock and datetime.fromtimestamp(self.clock.time(), ZONE).replace(tzinfo=None)
        if self.schedule.eval(now) and self.cron:
            self.schedule.eval(now)  # a cron job gets its next time only in the following pass


class Store:
    def __init__(self, folder):
        saved = salt.config.include_config("minion.d/*.conf", str(folder / "minion"), verbose=False)
        self.specs = saved.get("schedule") or {}
        self.schedule = open_schedule(folder, self.specs)

    def fill(self, jobs):
        self.specs.update({job.name: job.spec() for job in jobs})
        self.schedule.persist()

    def add(self, job):
        self.schedule.add_job({job.name: job.spec()}, fire_event=False)

    def names(self):
        return list(self.specs)
