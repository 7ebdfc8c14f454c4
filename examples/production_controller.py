"""The other end of production_agent.py: pushes a schedule, stores results, and watches the jobs.

It talks over a TLS websocket whose path is the agent's id, and prints one JSON object a line.

- It sends `{"schedule": JOBS}` on each new link, and on SIGHUP. The agent answers `stored`, or
  `again` if it could not store it.
- An agent sends a result as JSON with an `id`, either whole or in parts: `ID TOTAL_LENGTH TEXT`.
- It answers `{"ack": ID}` to each part, and to the last once the result is on disk.
"""

import argparse
import asyncio
import collections
import contextlib
import io
import json
import signal
import sqlite3
import ssl
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from websockets import CloseCode, ConnectionClosed, broadcast, serve

from minionkit import MinionkitError
from minionkit.jobs import parse_schedule
from minionkit.monitor import JobMonitor

MAX_RESULT = 2**28  # a whole outbox, with its text escaped
PUSH_RETRY = 2  # seconds
SETUP = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    CREATE TABLE IF NOT EXISTS results (agent, id, message, PRIMARY KEY (agent, id));
"""
NEW_RESULTS = """
    SELECT rowid, agent, json_extract(message, '$.job'), json_extract(message, '$.error')
    FROM results WHERE rowid > ? AND json_valid(message) ORDER BY rowid
"""


def emit(event, **fields):
    print(json.dumps({"event": event, **fields}), flush=True)


class TellingHandshake(ssl.SSLObject):
    """Tells an agent why its certificate was refused. asyncio would just close the socket."""

    refusal = None

    def do_handshake(self):
        if self.refusal:
            raise self.refusal
        try:
            super().do_handshake()
        except ssl.SSLCertVerificationError as error:
            emit("refused", problem=error.verify_message)
            self.refusal = error
            # Asked for more data, asyncio first sends the alert that is waiting.
            raise ssl.SSLWantReadError(ssl.SSL_ERROR_WANT_READ, "refused") from error


def identify(link):
    """Return the id that the agent gives, or raise ValueError unless its certificate names it."""
    certificate = link.transport.get_extra_info("peercert")
    fields = [*certificate.get("subjectAltName", ()), *sum(certificate["subject"], ())]
    names = [name for kind, name in fields if kind in ("DNS", "commonName")]
    agent = link.request.path.removeprefix("/") or next(iter(names), "")
    if agent not in names:
        raise ValueError(f"the certificate does not name {agent!r}")
    return agent


def without_repeats(pairs):
    """A JSON object as a dict. Left to itself, `json` would drop one of two jobs with one name."""
    for key, times in collections.Counter(key for key, _ in pairs).items():
        if times > 1:
            raise ValueError(f"{key!r} is given twice")
    return dict(pairs)


def existing_file(path):
    """Check a path for argparse, since the errors of `ssl` do not say which file is missing."""
    if not Path(path).is_file():
        raise argparse.ArgumentTypeError(f"there is no file {path}")
    return path


def add_part(parts, text):
    """Return the id of the result that `text` belongs to, and that result if it is now whole."""
    if text.startswith("{"):
        result = json.loads(text)
        return result["id"], result
    message_id, length, part = text.split(" ", 2)
    parts[message_id].write(part)
    if sum(each.tell() for each in parts.values()) > MAX_RESULT:
        raise ValueError("a result is too large")
    if parts[message_id].tell() < int(length):
        return message_id, None
    return message_id, json.loads(parts.pop(message_id).getvalue())


class Controller:
    def __init__(self, options):
        self.options, self.links, self.agents = options, set(), set()
        self.monitor = JobMonitor(grace=options.grace)
        self.read_schedule()
        JobMonitor().expect("check", self.schedule, timezone=options.timezone)  # refuse a bad zone
        options.database.touch(0o600)
        options.database.chmod(0o600)  # results may hold secrets
        self.database = sqlite3.connect(
            options.database, timeout=30, isolation_level=None, check_same_thread=False
        )
        self.database.executescript(SETUP)
        self.database_thread = ThreadPoolExecutor(1)  # several would fight over SQLite's lock

    async def run(self):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.options.cert, self.options.key)
        tls.load_verify_locations(self.options.client_ca)
        tls.verify_mode, tls.sslobject_class = ssl.CERT_REQUIRED, TellingHandshake
        # In TLS 1.3 a refusal comes after the handshake, where websockets drops its cause.
        tls.minimum_version = tls.maximum_version = ssl.TLSVersion.TLSv1_2
        watching = asyncio.create_task(self.watch_jobs())
        # A busy link is not a dead one: only TCP gives up on a ping, and results can queue.
        limits = {"ping_timeout": None, "max_queue": 256, "max_size": MAX_RESULT, "backlog": 4096}
        address = (self.options.address, self.options.port)
        async with serve(self.talk, *address, ssl=tls, **limits) as server:
            loop = asyncio.get_running_loop()
            loop.add_signal_handler(signal.SIGHUP, self.reload)
            loop.add_signal_handler(signal.SIGTERM, watching.cancel)
            emit("listening", port=server.sockets[0].getsockname()[1])
            with contextlib.suppress(asyncio.CancelledError):
                await watching

    def read_schedule(self):
        try:
            jobs = json.loads(self.options.schedule.read_bytes(), object_pairs_hook=without_repeats)
        except ValueError as error:
            raise ValueError(f"{self.options.schedule}: {error}") from None
        if not isinstance(jobs, dict):
            raise ValueError(f"{self.options.schedule} must hold an object of jobs by name")
        self.push, self.schedule = json.dumps({"schedule": jobs}), parse_schedule(jobs)

    def reload(self):
        try:
            self.read_schedule()
        except (OSError, ValueError) as error:
            emit("problem", problem=f"the schedule is unchanged: {error}")
            return
        broadcast(self.links, self.push)
        for agent in self.agents:
            self.monitor.expect(agent, self.schedule, timezone=self.options.timezone)

    def expect(self, agent):
        if agent not in self.agents:
            self.agents.add(agent)
            self.monitor.expect(agent, self.schedule, timezone=self.options.timezone)

    async def talk(self, link):
        loop = asyncio.get_running_loop()
        try:
            agent = identify(link)
            self.expect(agent)
            self.links.add(link)
            await link.send(self.push)
            parts = collections.defaultdict(io.StringIO)
            async for text in link:
                if text == "again":
                    loop.call_later(PUSH_RETRY, lambda: broadcast([link], self.push))
                elif text != "stored":
                    message_id, result = add_part(parts, text)
                    if result is not None:
                        await self.keep(agent, message_id, result)
                    await link.send(json.dumps({"ack": message_id}))
        except ConnectionClosed:
            pass
        except (ValueError, TypeError, KeyError, sqlite3.Error) as error:
            emit("problem", problem=f"dropped {link.remote_address[0]}: {error}")
            await link.close(CloseCode.POLICY_VIOLATION, ascii(error)[:120])
        finally:
            self.links.discard(link)

    async def keep(self, agent, message_id, result):
        text = json.dumps(result | {"agent": agent}, allow_nan=False)
        is_new = await self.in_thread(self.insert, agent, message_id, text)
        emit("result" if is_new else "repeat", agent=agent, id=message_id, job=result.get("job"))

    async def watch_jobs(self):
        """Feed the monitor from the database, which also has what other controllers received."""
        [(last,)] = await self.select("SELECT coalesce(max(rowid), 0) FROM results")
        for (agent,) in await self.select("SELECT DISTINCT agent FROM results"):
            self.expect(agent)  # or one that died while this controller was down would be missed
        while True:
            for row, agent, job, error in await self.select(NEW_RESULTS, last):
                self.expect(agent)
                self.monitor.heard(agent, job, ok=error is None, reason=str(error))
                last = row
            for change in self.monitor.poll():
                emit("job", **change.to_dict())
            await asyncio.sleep(0.5)

    def insert(self, *row):
        """Whether the result is new. Delivery is at least once, so the key drops the repeats."""
        return self.database.execute("INSERT OR IGNORE INTO results VALUES (?, ?, ?)", row).rowcount

    async def select(self, query, *values):
        return await self.in_thread(lambda: self.database.execute(query, values).fetchall())

    async def in_thread(self, call, *args):
        return await asyncio.wrap_future(self.database_thread.submit(call, *args))


def main():
    parser = argparse.ArgumentParser(description="Push a schedule, and store the results.")
    parser.add_argument("--address", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=4506)
    parser.add_argument("--cert", required=True, type=existing_file, help="a PEM certificate")
    parser.add_argument(
        "--key", type=existing_file, help="its key, if that is not in the same file"
    )
    parser.add_argument("--client-ca", required=True, type=existing_file, help="the agents' CA")
    parser.add_argument("--schedule", required=True, type=Path, help="a JSON file of jobs by name")
    parser.add_argument("--database", required=True, type=Path, help="an SQLite file for results")
    parser.add_argument("--grace", type=float, default=300, help="seconds until a run is overdue")
    parser.add_argument("--timezone", help="the agents' zone, if they share one")
    try:
        asyncio.run(Controller(parser.parse_args()).run())
    except (MinionkitError, OSError, ValueError, sqlite3.Error) as error:
        parser.exit(1, f"cannot run: {error}\n")


if __name__ == "__main__":
    main()
