"""One replica of an agent whose schedule is in etcd. It prints one JSON object a line.

Start it several times with the same --id: each occurrence of a job runs on one of them.
"""

import argparse
import contextlib
import json
import signal
import sys
import threading
import time
from collections.abc import Callable

import attrs

from minionkit import MinionkitError
from minionkit.formats import load_schedule
from minionkit.scheduler import Outcome, Run, Runner, Scheduler, Skip
from minionkit.store import ScheduleStore

try:
    from minionkit.etcd import Etcd, EtcdBackend, EtcdClaims
except ImportError as error:
    sys.exit(str(error))  # it says what to install

FUNCTIONS: dict[str, Callable[..., object]] = {
    "test.ping": lambda: True,
    "test.echo": lambda text: text,
    "test.sleep": lambda length: time.sleep(float(length)),
}
SOURCE = "file"  # a source of its own, so that a sync leaves other writers' jobs alone
PRINTING = threading.Lock()


def emit(event: str, **fields: object) -> None:
    with PRINTING:
        print(json.dumps({"event": event, **fields}), flush=True)


def on_start(run: Run) -> None:
    emit("ran", job=run.job.name, slot=run.slot.isoformat())


def on_skip(skip: Skip) -> None:
    emit("skip", job=skip.job.name, slot=skip.slot.isoformat(), reason=skip.reason, why=str(skip))


def on_outcome(outcome: Outcome) -> None:
    if outcome.error:  # only the type, since a message may quote the job's arguments
        emit("failed", job=outcome.run.job.name, error=type(outcome.error).__name__)


def read_file(path: str) -> dict[str, object]:
    """The file's valid jobs and its settings, as a store takes them."""
    schedule = load_schedule(path, functions=FUNCTIONS)
    for problem in schedule.problems:
        emit("problem", job=problem.job, problem=str(problem))
    settings = attrs.asdict(schedule.settings, recurse=False)
    entries = {key: value for key, value in settings.items() if value is not None}
    for name, job in schedule.jobs.items():
        if job.internal:
            emit("problem", job=name, problem="left out: an internal job belongs to one process")
        else:
            entries[name] = job
    return entries


class Replica:
    """Wires the modules together. The agent's id names both its schedule and its claims."""

    def __init__(self, etcd: Etcd, agent_id: str, path: str, zone: str) -> None:
        self.entries, self.synced = read_file(path), False
        self.store = ScheduleStore(EtcdBackend(etcd, agent_id), functions=FUNCTIONS)
        self.claims = EtcdClaims(etcd, agent_id)
        self.scheduler = Scheduler(agent_id=agent_id, timezone=zone, aligned=True, on_skip=on_skip)

    def run(self) -> None:
        hooks = {"on_start": on_start, "on_outcome": on_outcome}
        with Runner(self.scheduler, FUNCTIONS, claim=self.claims, grace=2, **hooks):
            reported: dict[str, str | None] = {}
            while True:
                problems = self.follow_store()
                for problem, job in problems.items():
                    if problem not in reported:
                        emit("problem", job=job, problem=problem)
                reported = problems
                time.sleep(0.25)

    def follow_store(self) -> dict[str, str | None]:
        """Give the scheduler the stored schedule. Returns what is wrong, each with its job."""
        try:
            if not self.synced:
                self.sync()
            schedule = self.store.read()  # cheap while nothing changes
        except MinionkitError as error:
            return {str(error): None}  # the last schedule stays loaded
        if schedule.revision == "0" and self.entries:  # etcd has lost everything, or was built anew
            self.synced = False
        else:
            self.scheduler.update(schedule)
        return {str(problem): problem.job for problem in schedule.problems}

    def sync(self) -> None:
        changes = self.store.sync(SOURCE, self.entries)
        self.synced = True
        emit("synced", revision=changes.revision)
        for warning in changes.warnings:
            if warning.job is None:  # about a setting; those about jobs come with each read
                emit("problem", job=None, problem=str(warning))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--etcd", required=True, action="append", metavar="URL")
    parser.add_argument("--id", required=True, help="the agent's id, the same for all its replicas")
    parser.add_argument("--schedule", required=True, metavar="FILE")
    parser.add_argument("--timezone", default="UTC", help="the same for all replicas; default UTC")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with contextlib.suppress(KeyboardInterrupt), Etcd(options.etcd) as etcd:
            Replica(etcd, options.id, options.schedule, options.timezone).run()
    except MinionkitError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
