"""The other end of production_agent.py: pushes a schedule, and stores each result once.

Messages are JSON over a TLS websocket. The controller sends `{"schedule": JOBS}` on each new link
and on SIGHUP. The agent sends results, each with its `agent` and an `id`, and the controller
answers `{"ack": ID}` once the result is on disk. It prints one JSON object a line.

It trusts whoever connects: a real one authenticates the agent before it pushes or stores anything.
Controllers that stand in for each other must have the same schedule, and share one database.
"""

import argparse
import asyncio
import contextlib
import json
import signal
import sqlite3
import ssl
from pathlib import Path

from websockets.asyncio.server import broadcast, serve
from websockets.exceptions import ConnectionClosed

TABLE = "CREATE TABLE IF NOT EXISTS results (agent, id, message, PRIMARY KEY (agent, id))"


def emit(event, **fields):
    print(json.dumps({"event": event, **fields}), flush=True)


class Controller:
    def __init__(self, options):
        self.options = options
        self.push = self.read_schedule()
        self.execute(TABLE)

    async def run(self):
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(self.options.cert, self.options.key)
        # A result may be as large as a whole outbox. Refused, it would block those behind it.
        listen = serve(self.talk, self.options.address, self.options.port, ssl=tls, max_size=2**28)
        async with listen as server:
            loop = asyncio.get_running_loop()
            loop.add_signal_handler(signal.SIGHUP, self.reload, server)
            loop.add_signal_handler(signal.SIGTERM, server.close)
            emit("listening", port=server.sockets[0].getsockname()[1])
            await server.wait_closed()

    def read_schedule(self):
        return json.dumps({"schedule": json.loads(self.options.schedule.read_bytes())})

    def reload(self, server):
        try:
            self.push = self.read_schedule()
        except (OSError, ValueError) as error:
            emit("problem", problem=f"the schedule is unchanged: {error}")
        else:
            broadcast(server.connections, self.push)

    async def talk(self, link):
        with contextlib.suppress(ConnectionClosed):
            await link.send(self.push)
            async for text in link:
                message = json.loads(text)
                # Delivery is at least once, so the primary key drops the repeats.
                insert = "INSERT OR IGNORE INTO results VALUES (?, ?, ?)"
                row = (message["agent"], message["id"], text)
                is_new = await asyncio.to_thread(self.execute, insert, *row)
                emit("result" if is_new else "repeat", id=message["id"], job=message["job"])
                await link.send(json.dumps({"ack": message["id"]}))

    def execute(self, statement, *values):
        """Commit one statement, and return how many rows it changed."""
        with contextlib.closing(sqlite3.connect(self.options.database)) as database, database:
            return database.execute(statement, values).rowcount


def main():
    parser = argparse.ArgumentParser(description="Push a schedule, and store the results.")
    parser.add_argument("--address", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=4506)
    parser.add_argument("--cert", required=True, help="a PEM file with the certificate")
    parser.add_argument("--key", help="its private key, unless that is in the same file")
    parser.add_argument("--schedule", required=True, type=Path, help="a JSON file of jobs by name")
    parser.add_argument("--database", required=True, help="an SQLite file for the results")
    try:
        asyncio.run(Controller(parser.parse_args()).run())
    except (OSError, ValueError, sqlite3.Error) as error:
        parser.exit(1, f"cannot start: {error}\n")


if __name__ == "__main__":
    main()
