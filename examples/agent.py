"""An agent that runs a stored schedule and stays connected. It prints one JSON object a line.

It is for the demo and for tests, and has no TLS. To ship an agent, copy production_agent.py.
"""

import argparse
import contextlib
import functools
import json
import logging
import signal
import socket
import sys
import threading
import time

from minionkit import MinionkitError
from minionkit.masters import AllActive, Connected, Connector, Endpoint, Failover, MasterSelector
from minionkit.resolver import Resolver
from minionkit.scheduler import Outcome, Runner, Scheduler, isolated
from minionkit.store import ScheduleStore

ALIVE = "__master_alive_"


def emit(event: str, **fields: object) -> None:
    sys.stdout.write(json.dumps({"event": event, **fields}) + "\n")  # one write: threads share it
    sys.stdout.flush()


class Link:
    """The transport, which minionkit leaves to you. See master.py for the protocol."""

    def __init__(self, agent: "Agent", endpoint: Endpoint, timeout: float) -> None:
        self.agent, self.master, self.pong = agent, endpoint.master.host, threading.Event()
        self.socket = socket.create_connection((endpoint.address, endpoint.port), timeout)
        self.socket.settimeout(None)

    def watch(self) -> None:
        """When this ends, the link is broken: a crash is noticed without waiting for a ping."""
        with self.socket.makefile("rb") as lines:
            while lines.readline(100) == b"PONG\n":
                self.pong.set()

    def ping(self, timeout: float) -> None:
        self.pong.clear()
        self.socket.sendall(f"PING {self.agent.id}\n".encode())
        if not self.pong.wait(timeout):
            raise TimeoutError

    def close(self) -> None:
        with self.socket, contextlib.suppress(OSError):  # the master may be gone already
            if self.agent.leaving:
                self.socket.sendall(f"BYE {self.agent.id}\n".encode())
            self.socket.shutdown(socket.SHUT_RDWR)


class Agent:
    """Wires the modules together. None of them knows of the others."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.id, self.leaving, masters = options.id, False, options.master
        functions = {
            "test.ping": lambda: True,
            "test.echo": lambda text: text,
            "test.sleep": lambda length: time.sleep(float(length)),
            "test.hang": isolated(functools.partial(time.sleep, 3600)),
            "status.master": lambda master, connected=True: master in self.masters(),
        }
        self.store = ScheduleStore(options.schedule, functions=functions)
        self.scheduler = Scheduler(
            agent_id=self.id, state_file=options.state, on_skip=lambda s: emit("skip", why=str(s))
        )
        self.runner = Runner(
            self.scheduler, functions, schedule=self.store.read, on_outcome=self.on_outcome, grace=2
        )
        policy = AllActive() if options.all_active else Failover(failback=options.failback)
        self.connector = Connector(
            MasterSelector(masters, agent_id=self.id, policy=policy, heartbeat=options.heartbeat),
            dial=lambda endpoint, timeout: Link(self, endpoint, timeout),
            ping=Link.ping,
            close=Link.close,
            watch=Link.watch,
            resolver=Resolver(nameservers=options.nameserver),
            on_event=self.on_link_event,
        )

    def run(self) -> None:
        known: dict[str, str | None] = {}
        with self.runner, self.connector:
            with contextlib.suppress(KeyboardInterrupt):
                while True:
                    problems = self.problems()
                    for problem in sorted(problems.keys() - known.keys()):
                        emit("problem", job=problems[problem], problem=problem)
                    known = problems
                    time.sleep(0.25)
            self.leaving = True

    def problems(self) -> dict[str, str | None]:
        """What the runner reports, and the schedule's warnings, each with its job if it has one."""
        texts: dict[str, str | None] = dict.fromkeys(self.runner.problems())
        return texts | {str(problem): problem.job for problem in self.scheduler.schedule.problems}

    def masters(self) -> set[str]:
        return {link.master for link in self.connector.links}

    def on_outcome(self, outcome: Outcome) -> None:
        if outcome.error is None:
            emit("ran", job=outcome.run.job.name)
        else:  # only the type, since a message may quote the job's arguments
            emit("failed", job=outcome.run.job.name, error=type(outcome.error).__name__)

    def on_link_event(self, event: object) -> None:
        if isinstance(event, Connected):
            self.swap_alive_jobs()
            emit("connected", address=event.endpoint.address, port=event.endpoint.port)
        else:
            emit("link", what=str(event))

    def swap_alive_jobs(self) -> None:
        """One atomic merge into the internal source. No other job is touched."""
        new = {
            ALIVE + host: {"function": "status.master", "kwargs": {"master": host}, "seconds": 30}
            for host in self.masters()
        }
        try:
            old = {name: None for name in self.store.read().jobs if name.startswith(ALIVE)}
            self.store.merge(old | new)
        except MinionkitError as error:
            emit("problem", job=None, problem=str(error))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--id", required=True)
    parser.add_argument("--schedule", required=True, metavar="FILE")
    parser.add_argument("--master", required=True, action="append", metavar="HOST:PORT")
    parser.add_argument("--state", metavar="FILE", help="keep a journal of runs")
    parser.add_argument("--nameserver", action="append", metavar="IP:PORT")
    parser.add_argument("--heartbeat", type=float, default=10, metavar="S")
    parser.add_argument("--failback", action="store_true", help="return to a preferred master")
    parser.add_argument("--all-active", action="store_true", help="use every master at once")
    logging.getLogger("minionkit").addHandler(logging.NullHandler())  # the events say it all
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        Agent(parser.parse_args()).run()
    except MinionkitError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
