"""Starts the example programs as real processes, and waits for the events that they print."""

import json
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Event = dict[str, Any]


class Program:
    """A running example. Each of its `events` gains `seen`, the monotonic time of arrival."""

    def __init__(self, script: str, *arguments: object) -> None:
        command = [sys.executable, str(Path(__file__).with_name(script)), *map(str, arguments)]
        self.events: list[Event] = []
        self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        self._script = script
        self._news = threading.Condition()
        self._ended = False
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self) -> "Program":
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()

    def kill(self) -> float:
        """End the process as a crash would, and return when that was."""
        when = time.monotonic()
        self.process.kill()
        self.process.wait()
        self._reader.join()
        return when

    def find(self, event: str, *, since: float = 0, **fields: object) -> list[Event]:
        """The events so far of one kind, and with these fields."""
        wanted = {"event": event, **fields}.items()
        return [e for e in list(self.events) if e["seen"] >= since and wanted <= e.items()]

    def wait(self, event: str, *, since: float = 0, timeout: float = 30, **fields: object) -> Event:
        """The first such event. Raises TimeoutError if none comes."""
        self.wait_until(
            lambda: self.find(event, since=since, **fields), f"{event} {fields}", timeout
        )
        return self.find(event, since=since, **fields)[0]

    def wait_until(self, condition: Callable[[], object], what: str, timeout: float = 30) -> None:
        with self._news:
            self._news.wait_for(lambda: condition() or self._ended, timeout)
        if not condition():
            raise TimeoutError(f"{self._script} never printed {what}; last: {self.events[-5:]}")

    def _read(self) -> None:
        assert self.process.stdout
        try:
            with self.process.stdout as lines:
                for line in lines:
                    with self._news:
                        self.events.append({**json.loads(line), "seen": time.monotonic()})
                        self._news.notify_all()
        finally:
            with self._news:
                self._ended = True
                self._news.notify_all()


class Master(Program):
    """master.py, listening by the time that this returns. Port 0 takes a free one."""

    def __init__(
        self, address: str = "127.0.0.1", port: int = 0, *, heartbeat: float, name: str = ""
    ) -> None:
        host = f"[{address}]" if ":" in address else address
        flags = ["--listen", f"{host}:{port}", "--heartbeat", heartbeat, "--name", name]
        super().__init__("master.py", *flags)
        try:
            self.port: int = self.wait("listening")["port"]
        except BaseException:
            self.kill()
            raise
        self.address, self.endpoint = address, f"{host}:{self.port}"


class Agent(Program):
    """agent.py, with the id web-1."""

    def __init__(
        self, schedule: Path, masters: list[str], *flags: object, heartbeat: float
    ) -> None:
        listed = [word for master in masters for word in ("--master", master)]
        common = ["--id", "web-1", "--schedule", schedule, "--heartbeat", heartbeat]
        super().__init__("agent.py", *common, *listed, *flags)
