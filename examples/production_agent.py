"""An agent to copy into production. See docs/production.md, and production_controller.py.

It checks who its controller is, but does not prove who it is itself: add that in `dial`. It runs
whatever its controller pushes, as far as the functions in production_jobs.py allow.
"""

import argparse
import asyncio
import contextlib
import json
import logging
import signal
import ssl
from itertools import islice
from pathlib import Path

from production_jobs import FUNCTIONS
from prometheus_client import Counter, Gauge, generate_latest
from websockets.asyncio.client import ClientConnection, connect
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed, WebSocketException

from minionkit import MinionkitError, UsageError
from minionkit.jobs import Schedule
from minionkit.masters import AsyncConnector, MasterSelector
from minionkit.outbox import Outbox
from minionkit.resolver import Resolver
from minionkit.scheduler import AsyncRunner, Scheduler, isolated
from minionkit.store import ScheduleStore

log = logging.getLogger("agent")
FAILURES = Counter("agent_job_failures", "Runs that failed or timed out", ["name"])
LAST_SUCCESS = Gauge("agent_job_last_success_timestamp_seconds", "0 if there is none", ["name"])
WAITING = Gauge("agent_job_waiting_runs", "Runs that wait for a place or a retry", ["name"])
LINK = Gauge("agent_link_state", "1 for the state of each master's address", ["target", "state"])
UNSENT = Gauge("agent_outbox_messages", "Results that no controller has confirmed")


class Agent:
    def __init__(self, options):
        self.options, self.schedule = options, Schedule()
        self.faults = {}  # for the health check: what is wrong with each part, such as "outbox"
        self.tls = ssl.create_default_context(cafile=options.ca)
        options.state.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.store = ScheduleStore(options.state / "schedule.conf", functions=FUNCTIONS)
        self.outbox = Outbox(options.state / "results.outbox")
        self.scheduler = Scheduler(agent_id=options.id, state_file=options.state / "journal.db")
        functions = {name: isolated(function) for name, function in FUNCTIONS.items()}
        # A job's own `timeout` replaces this one, and its `retries` need no code here.
        self.runner = AsyncRunner(self.scheduler, functions, timeout=3600, on_outcome=self.save)
        self.connector = AsyncConnector(
            MasterSelector(self.read_masters(), agent_id=options.id, heartbeat=options.heartbeat),
            dial=self.dial,
            ping=self.ping,
            watch=self.watch,
            close=ClientConnection.close,
            link_errors=WebSocketException,
            resolver=Resolver(nameservers=options.nameserver),
        )

    async def run(self):
        with self.checking("schedule"):
            self.store.recover()  # restores a damaged file, and logs that
        monitor = serve(None, "127.0.0.1", self.options.http_port, process_request=self.http)
        async with monitor as server, self.connector, self.runner:
            work = asyncio.gather(self.follow_store(), self.send_results())
            work.get_loop().add_signal_handler(signal.SIGTERM, work.cancel)
            work.get_loop().add_signal_handler(signal.SIGHUP, self.reload_masters)
            log.info("metrics and health are on port %d", server.sockets[0].getsockname()[1])
            with contextlib.suppress(asyncio.CancelledError):
                await work
            log.info("stopping")  # the runner waits 10 s for running jobs, and keeps their results

    @contextlib.contextmanager
    def checking(self, part):
        """Survive a fault: log it once, and fail the health check until this part works again."""
        try:
            yield
            self.faults.pop(part, None)
        except (MinionkitError, OSError, UnicodeError) as error:
            if self.faults.get(part) != str(error):
                log.error("%s: %s", part, error)
            self.faults[part] = str(error)

    def read_masters(self):
        lines = self.options.masters.read_text(encoding="utf-8-sig").splitlines()
        return [name for line in lines for name in line.partition("#")[0].split()]

    def reload_masters(self):
        with self.checking("master list"):  # a bad list changes nothing
            self.connector.set_masters(self.read_masters())

    async def dial(self, endpoint, timeout):
        """Connect to the resolved address, and check the certificate against the master's name."""
        return await connect(
            f"wss://{endpoint.master}/",
            host=endpoint.address,
            ssl=self.tls,
            server_hostname=endpoint.master.host.rstrip("."),
            proxy=None,
            open_timeout=None,  # the connector keeps the deadline, and does the pinging
            ping_interval=None,
            max_size=2**26,  # as large as a stored schedule may be
        )

    async def ping(self, link, timeout):
        pong = await link.ping()
        await pong

    async def watch(self, link):
        async for text in link:
            match json.loads(text):
                case {"ack": message_id}:
                    await asyncio.to_thread(self.outbox.ack, message_id)
                case {"schedule": jobs}:
                    with self.checking("push"):  # a bad job is set aside, and the rest apply
                        await asyncio.to_thread(self.store.sync, "controller", jobs, partial=True)

    async def follow_store(self):
        """Pick up pushes, and the operator's `minionkit add`, `remove`, `pause` and `resume`."""
        while True:
            with self.checking("schedule"):  # if the file is damaged, the last schedule runs on
                self.schedule = await asyncio.to_thread(self.store.read)
                self.scheduler.update(self.schedule)
            await asyncio.sleep(0.5)

    async def save(self, outcome):
        """Put a run's result on disk, whether or not there is a link."""
        run, error = outcome.run, outcome.reason  # not outcome.error, which may quote secrets
        FAILURES.labels(run.job.name).inc(1 if error else 0)
        data = {"job": run.job.name, "run": run.id, "attempt": run.attempt, "error": error}
        with self.checking("result"):
            try:
                key = await asyncio.to_thread(self.outbox.put, data | {"result": outcome.result})
            except UsageError:
                key = await asyncio.to_thread(self.outbox.put, data | {"error": "not JSON"})
            log.info("queued %s for job %r: %s", key, run.job.name, error or "ok")

    async def send_results(self):
        """Send waiting results, 100 at a time. `watch` removes each when it is confirmed."""
        sent = set()  # so that a result is sent again only on a new link
        while True:
            link = await self.connector.wait()
            with self.checking("outbox"), contextlib.suppress(ConnectionClosed):
                oldest = await asyncio.to_thread(list, islice(self.outbox.pending(), 100))
                for message in oldest:
                    if (link, message.id) not in sent:
                        envelope = {"agent": self.options.id, "id": message.id, **message.data}
                        await link.send(json.dumps(envelope))
                sent = {(link, message.id) for message in oldest}
            await asyncio.sleep(0.5)

    async def http(self, connection, request):
        """Serve plain HTTP on the loop, so that a stuck agent does not look healthy."""
        if request.path == "/metrics":
            return connection.respond(200, await self.metrics())
        if request.path == "/health":
            text = "".join(f"{problem}\n" for problem in self.problems() if problem)
            return connection.respond(503 if text else 200, text or "ok\n")
        return connection.respond(404, "try /metrics or /health\n")

    def problems(self):
        yield None if self.connector.links else "no link to a controller"
        yield self.scheduler.state_problem
        yield from (f"{part}: {fault}" for part, fault in self.faults.items())
        yield from (problem for problem in self.schedule.problems if problem.severity == "error")

    async def metrics(self):
        with self.checking("outbox"):
            UNSENT.set(await asyncio.to_thread(self.outbox.count))
        for gauge in (LAST_SUCCESS, WAITING, LINK):
            gauge.clear()  # jobs and masters come and go
        for name in self.schedule.jobs:
            status = self.scheduler.status(name)
            success = status.last_success
            LAST_SUCCESS.labels(name).set(success.timestamp() if success else 0)
            WAITING.labels(name).set(status.waiting)
            FAILURES.labels(name)  # starts at 0, so that the first failure shows as an increase
        for target in self.connector.status().targets:
            LINK.labels(target.endpoint or target.name, target.state.value).set(1)
        return generate_latest().decode()


def main():
    parser = argparse.ArgumentParser(description="Run the jobs that a controller pushes.")
    parser.add_argument("--id", required=True)
    parser.add_argument("--state", required=True, type=Path, metavar="FOLDER")
    parser.add_argument("--masters", required=True, type=Path, help="a file of HOST:PORT lines")
    parser.add_argument("--ca", required=True, help="a file of the certificates to trust")
    parser.add_argument("--http-port", type=int, default=9464, help="for /metrics and /health")
    parser.add_argument("--heartbeat", type=float, default=10, metavar="S")
    parser.add_argument("--nameserver", action="append", metavar="IP:PORT")
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(name)s: %(message)s")
    logging.getLogger("websockets").setLevel(logging.WARNING)  # it logs every scrape
    try:
        asyncio.run(Agent(parser.parse_args()).run())
    except (MinionkitError, OSError, UnicodeError) as error:
        parser.exit(1, f"cannot start: {error}\n")


if __name__ == "__main__":
    main()
