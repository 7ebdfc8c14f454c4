"""Salt's code for saving a schedule, without a minion around it."""

import logging
import socket

import salt.config
import salt.minion
from salt.utils.schedule import Schedule

from benchmarks.work import FUNCTION, body


def refuse(*arguments):
    raise SystemExit("Salt tried to use the network")  # it would swallow an Exception


socket.getaddrinfo = socket.gethostbyname = socket.gethostbyaddr = refuse
socket.socket.connect = socket.socket.sendto = refuse
# A minion's default. Until its logging is set up, Salt records every trace message.
logging.getLogger().setLevel(logging.WARNING)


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
    return Schedule(options, functions, returners={}, utils=functions, new_instance=True)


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
