"""The masters' side of proxy_fleet.py: it answers `PING <id>` and prints presence reports.

`MasterProcess` runs this file as a process. A real master would authenticate the id.
"""

import asyncio
import contextlib
import json
import os
import sys
from collections.abc import Callable
from typing import Any

from minionkit.presence import PresenceTracker


async def serve(name: str, port: int, heartbeat: float) -> None:
    tracker = PresenceTracker(interval=heartbeat)

    async def talk(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            async for line in reader:
                device_id = line.decode().removeprefix("PING ").strip()
                tracker.heard(device_id, address=writer.get_extra_info("peername"))
                writer.write(b"PONG\n")
                await writer.drain()

    # A fleet dials in bursts, which would overflow the default backlog of 100.
    server = await asyncio.start_server(talk, "127.0.0.1", port, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    while True:
        tracker.poll()
        try:
            print(json.dumps(tracker.report(name)), flush=True)
        except OSError:  # the parent was killed, and a master must not outlive it
            os._exit(1)
        await asyncio.sleep(heartbeat / 2)


class MasterProcess:
    """A master on loopback, whose reports go to `on_report`. It keeps its port when restarted."""

    def __init__(self, name: str, heartbeat: float, on_report: Callable[[Any], object]) -> None:
        self.name, self.heartbeat, self.on_report = name, heartbeat, on_report
        self.port = 0
        self.process: asyncio.subprocess.Process | None = None
        self.relay: asyncio.Task[None] | None = None

    async def start(self) -> None:
        self.process = await asyncio.create_subprocess_exec(
            *(sys.executable, __file__, self.name, str(self.port), str(self.heartbeat)),
            stdout=asyncio.subprocess.PIPE,
            limit=2**24,  # a report is one line
            start_new_session=True,  # Ctrl-C is for the parent, which ends its masters
        )
        assert self.process.stdout
        if not (port := await self.process.stdout.readline()):
            raise ChildProcessError(f"{self.name} ended before it was listening")
        self.port = int(port)
        self.relay = asyncio.create_task(self.read_reports(self.process.stdout))

    async def read_reports(self, lines: asyncio.StreamReader) -> None:
        async for line in lines:
            if line.endswith(b"\n"):  # a kill can cut the last one short
                self.on_report(json.loads(line))

    async def kill(self) -> None:
        """End it as a crash would: with SIGKILL, or TerminateProcess on Windows."""
        if self.process:
            with contextlib.suppress(ProcessLookupError):
                self.process.kill()
            await self.process.wait()
        if relay := self.relay:
            self.relay = None
            await relay


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(serve(sys.argv[1], int(sys.argv[2]), float(sys.argv[3])))
