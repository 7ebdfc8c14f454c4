"""An agent to copy into production. docs/production.md explains it."""

import argparse
import asyncio
import contextlib
import json
import logging
import signal
import ssl
from collections import Counter
from pathlib import Path

from production_jobs import FUNCTIONS
from websockets import ClientConnection, WebSocketException, connect, serve

from minionkit import MinionkitError, UsageError, masters, resolver, scheduler, store
from minionkit.outbox import AsyncSender, Outbox

PART = 16_000  # a result goes in parts, so that heartbeats and other results get by
LINK = {"proxy": None, "open_timeout": None, "ping_interval": None, "max_size": 2**26}


class Agent:
    def __init__(self, args):
        self.args = args
        self.acks = {}  # for each result on its way, an event that the controller's answer sets
        self.faults = {}  # what is wrong now, by part
        self.counts = Counter()  # faults by part, and runs by job and ending
        self.store = store.ScheduleStore(args.state / "schedule.conf", functions=FUNCTIONS)
        self.outbox = Outbox(args.state / "results.outbox", lazy=True)
        self.scheduler = scheduler.Scheduler(agent_id=args.id, state_file=args.state / "journal.db")
        functions = {name: scheduler.isolated(function) for name, function in FUNCTIONS.items()}
        self.runner = scheduler.AsyncRunner(  # a job's own `timeout` replaces this one
            self.scheduler, functions, schedule=self.store.read, on_outcome=self.save, timeout=3600
        )
        transport = {"dial": self.dial, "ping": self.ping, "watch": self.watch}
        self.connector = masters.AsyncConnector(  # `read_masters` sets the real list
            masters.MasterSelector("none.invalid", heartbeat=args.heartbeat, spread=args.heartbeat),
            **transport,
            close=ClientConnection.close,
            link_errors=WebSocketException,
            resolver=resolver.Resolver(nameservers=args.nameserver),
        )
        self.sender = AsyncSender(self.outbox, self.send, lambda: self.connector.links, at_once=4)

    async def run(self):
        self.read_masters()
        if self.faults and not self.args.state.exists():  # at later starts, jobs run anyway
            raise UsageError("the list of masters is unusable")
        with contextlib.suppress(MinionkitError):  # what it cannot restore, the runner reports
            self.store.recover()
        http = await serve(None, "127.0.0.1", self.args.http_port, process_request=self.http)
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, http.close)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self.read_masters)
        logging.info("metrics and health are on port %d", http.sockets[0].getsockname()[1])
        async with self.runner, self.connector, self.sender:
            await http.wait_closed()
            logging.info("stopping")  # running jobs get 10 s, and their results are kept

    @contextlib.contextmanager
    def checking(self, part):  # a fault fails the health check until this part works again
        try:
            yield
            self.faults.pop(part, None)
        except (MinionkitError, OSError, UnicodeError) as error:
            logging.error("%s: %s", part, error)
            self.faults[part] = f"{part}: {error}"
            self.counts[part] += 1

    def read_masters(self):
        with self.checking("master list"):  # a bad list changes nothing
            lines = self.args.masters.read_text(encoding="utf-8-sig").splitlines()
            self.connector.set_masters(" ".join(line.split("#")[0] for line in lines).split())

    async def dial(self, endpoint, timeout):
        tls = ssl.create_default_context(cafile=self.args.ca.resolve(strict=True))
        with self.checking("the certificate and key in --cert"):  # read each time, for renewals
            tls.load_cert_chain(self.args.cert, password="")  # never wait at a prompt
        url = f"wss://{endpoint.master}/{self.args.id}".replace(".:", ":")  # TLS has no final dot
        return await connect(url, host=endpoint.address, ssl=tls, **LINK)

    async def ping(self, link, timeout):
        await (await link.ping())  # send it, and then wait for the answer

    async def watch(self, link):
        async for text in link:
            match json.loads(text):
                case {"ack": message_id} if message_id in self.acks:
                    self.acks.pop(message_id).set()
                case {"schedule": jobs}:
                    with self.checking("push"):  # a bad job is set aside, and the rest apply
                        await asyncio.to_thread(self.store.recover, force=True)
                        await asyncio.to_thread(self.store.sync, "controller", jobs, partial=True)
                    await link.send("again" if "push" in self.faults else "stored")

    async def save(self, outcome):
        data = outcome.to_dict() | {"run": outcome.run.id, "error": outcome.reason}
        self.counts[data["job"], "failed" if outcome.error else "ok"] += 1
        with self.checking("result"):
            try:
                key = await asyncio.to_thread(self.outbox.put, data | {"result": outcome.result})
            except UsageError:  # the controller should still hear of the run
                key = await asyncio.to_thread(self.outbox.put, data | {"error": "not JSON"})
            logging.info("queued %s for job %r: %s", key, data["job"], data["outcome"])

    async def send(self, link, message):
        text = json.dumps({**message.data, "id": message.id})
        for at in range(0, len(text), PART):
            confirmed = self.acks.setdefault(message.id, asyncio.Event())
            await link.send(f"{message.id} {len(text)} {text[at : at + PART]}")
            await confirmed.wait()  # the last part is confirmed once the result is on disk

    async def http(self, connection, request):  # on the loop, so a stuck agent never says ok
        if request.path == "/metrics":
            return connection.respond(200, "".join([f"{line}\n" async for line in self.metrics()]))
        problems = [*self.runner.problems(), *self.sender.problems(), *self.faults.values()]
        text = "\n".join(filter(None, [self.connector.status().problem, *problems]))
        return connection.respond(503 if text else 200, f"{text or 'ok'}\n")

    async def metrics(self):  # in Prometheus's text format
        yield f"agent_results_lost_total {self.counts['result']}"
        with contextlib.suppress(MinionkitError):  # the sender reports it
            yield f"agent_outbox_messages {await asyncio.to_thread(self.outbox.count)}"
        for name in self.scheduler.schedule.jobs:
            status = self.scheduler.status(name)
            label = json.dumps(name, ensure_ascii=False)
            success = status.last_success.timestamp() if status.last_success else 0
            yield f"agent_job_last_success_timestamp_seconds{{name={label}}} {success}"
            yield f"agent_job_waiting_runs{{name={label}}} {status.waiting}"
            yield f"agent_job_failures_total{{name={label}}} {self.counts[name, 'failed']}"
        for to in self.connector.status().targets:
            yield f'agent_link_state{{target="{to.endpoint or to.name}",state="{to.state}"}} 1'


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Run the jobs that a controller pushes.")
    parser.add_argument("--id", required=True, help="a name that its certificate gives")
    parser.add_argument("--state", required=True, type=Path, metavar="FOLDER")
    parser.add_argument("--masters", required=True, type=Path, help="a file of HOST:PORT lines")
    parser.add_argument("--ca", required=True, type=Path, help="the certificates to trust")
    parser.add_argument("--cert", required=True, type=Path, help="the id's certificate and key")
    parser.add_argument("--http-port", type=int, default=9464, help="for /metrics and /health")
    parser.add_argument("--heartbeat", type=float, default=10, metavar="S")
    parser.add_argument("--nameserver", action="append", metavar="IP:PORT")
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(name)s: %(message)s")
    logging.getLogger("websockets").setLevel(logging.WARNING)  # it logs every scrape
    try:
        asyncio.run(Agent(parser.parse_args()).run())
    except (MinionkitError, OSError) as error:
        parser.exit(1, f"cannot start: {error}\n")
