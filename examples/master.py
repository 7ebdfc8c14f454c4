"""A master that answers heartbeats and reports who is present, as one JSON object a line.

The protocol is two lines: `PING <id>`, answered by `PONG`, and `BYE <id>`. A real master would
authenticate the id.
"""

import argparse
import asyncio
import contextlib
import json

from minionkit import MinionkitError
from minionkit.presence import PresenceTracker


def emit(event: str, **fields: object) -> None:
    print(json.dumps({"event": event, **fields}), flush=True)


async def serve(host: str, port: int, heartbeat: float, name: str | None) -> None:
    tracker = PresenceTracker(interval=heartbeat)

    async def talk(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            async for line in reader:
                match line.decode().rstrip("\r\n").split(" ", 1):
                    case ["PING", agent_id]:
                        tracker.heard(agent_id, address=writer.get_extra_info("peername"))
                        writer.write(b"PONG\n")
                        await writer.drain()
                    case ["BYE", agent_id]:
                        tracker.leave(agent_id)
                    case _:
                        raise ValueError("expected PING <id> or BYE <id>")
        except (OSError, ValueError, MinionkitError) as error:
            emit("dropped", error=str(error))
        finally:
            writer.close()

    # A fleet dials in bursts, which would overflow the default backlog of 100.
    server = await asyncio.start_server(talk, host, port, backlog=4096)
    emit("listening", address=host, port=server.sockets[0].getsockname()[1])
    while True:
        await asyncio.sleep(min(heartbeat / 4, 1))
        change = tracker.poll()
        if change.new or change.lost:
            seen_at = {agent_id: tracker.status(agent_id).address for agent_id in change.new}
            emit("presence", new=change.new, lost=change.lost, addresses=seen_at)
        if name:
            emit("report", report=tracker.report(name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--listen", required=True, metavar="IP:PORT")
    parser.add_argument("--heartbeat", type=float, default=10, metavar="S")
    parser.add_argument("--name", help="also print reports under this name, for MergedPresence")
    options = parser.parse_args()
    host, _, port = options.listen.rpartition(":")
    if not host or not port.isdecimal():
        parser.error("--listen takes IP:PORT, such as 127.0.0.1:4506")
    try:
        with contextlib.suppress(KeyboardInterrupt):
            asyncio.run(serve(host.strip("[]"), int(port), options.heartbeat, options.name))
    except (OSError, OverflowError, MinionkitError) as error:
        parser.exit(1, f"master: {error}\n")


if __name__ == "__main__":
    main()
