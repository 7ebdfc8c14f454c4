"""One asyncio process hosts a fleet of devices, each linked to two masters, and one is killed.

`Link` and `Device` are the part to copy. `Drill` puts them to the test and checks the outcome.
"""

import argparse
import asyncio
import gc
import logging
import math
import os
import signal
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from proxy_master import MasterProcess

from minionkit.masters import AllActive, AsyncConnector, Endpoint, MasterSelector
from minionkit.presence import MergedPresence
from minionkit.resolver import Resolver
from minionkit.scheduler import AsyncRunner, Outcome, RunTimeout, Scheduler
from minionkit.store import ScheduleStore

KEEPALIVE = "__proxy_keepalive"
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

# What Salt leaves in proxy.d/<id>/_schedule.conf, with the setting `enabled` among the jobs.
SCHEDULE = """\
schedule:
  enabled: true
  poll: {function: device.poll, seconds: PERIOD}
"""
BAD_JOBS = """\
  invalid: {function: device.poll, seconds: often}
  raises: {function: device.fail, seconds: PERIOD}
"""
HANGING_JOB = """\
  hangs: {function: device.hang, seconds: PERIOD}
"""


@dataclass(slots=True)
class Tally:
    """What the drill knows of one job. It does not grow, or it would skew the memory figure."""

    calls: int = 0
    runs: int = 0
    ending: object = None  # the first run's result, or the type of its error
    is_regular: bool = True  # the runs were slots 0, 1, 2 and so on, and all ended alike

    def add(self, slot: int, ending: object) -> None:
        if not self.runs:
            self.ending = ending
        self.is_regular &= (slot, ending) == (self.runs, self.ending)
        self.runs += 1

    def covers(self, periods: float, ending: object) -> bool:
        """Whether each slot in that many periods ran once, and had that ending."""
        return self.runs > periods and self.is_regular and self.ending == ending


class Link(asyncio.BufferedProtocol):
    """The transport, which minionkit leaves to you. See proxy_master.py for the other end.

    Streams and a `watch` task would hold 4 KiB more for each link, and allocate 256 KiB per read.
    """

    def __init__(self, device: "Device") -> None:
        self.device, self.buffer, self.unread = device, bytearray(64), b""
        self.pong: asyncio.Future[None] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def get_buffer(self, sizehint: int) -> bytearray:
        return self.buffer

    def buffer_updated(self, nbytes: int) -> None:
        *lines, self.unread = (self.unread + self.buffer[:nbytes]).split(b"\n")
        if b"PONG" in lines and self.pong and not self.pong.done():
            self.pong.set_result(None)

    def connection_lost(self, error: Exception | None) -> None:
        self.device.connector.report_broken(self, error)  # so a crash is noticed without a ping

    async def ping(self, timeout: float) -> None:
        if self.transport.is_closing():  # it was lost before the connector knew of it
            raise ConnectionResetError("the master closed the link")
        self.pong = asyncio.get_running_loop().create_future()
        self.transport.write(f"PING {self.device.id}\n".encode())
        await self.pong  # the connector cancels this at its deadline

    def close(self) -> None:
        self.transport.close()


class Device:
    """One identity, one schedule and a link to each master. It has no thread."""

    def __init__(
        self, path: Path, masters: list[str], resolver: Resolver, heartbeat: float, journal: bool
    ) -> None:
        self.period = period = 2 * heartbeat
        self.id = path.parent.name
        self.tallies: dict[str, Tally] = defaultdict(Tally)  # only for the drill's checks
        functions: dict[str, Callable[..., object]] = {
            "device.poll": self.poll,
            "status.proxy_reconnect": self.reconnect,
            "device.fail": self.fail,
            "device.hang": lambda: threading.Event().wait(),  # not async, so it is given a thread
        }
        self.store = ScheduleStore(path, functions=functions)
        keepalive = {"function": "status.proxy_reconnect", "kwargs": {"proxy_name": self.id}}
        self.store.sync("internal", {KEEPALIVE: {**keepalive, "seconds": period}})
        # One scheduler, however many masters: that is why a job fires once.
        self.scheduler = Scheduler(
            agent_id=self.id, state_file=path.with_name("state.db") if journal else None
        )
        self.runner = AsyncRunner(
            self.scheduler, functions, on_outcome=self.record, timeout=period, grace=period
        )
        # With `spread`, the devices do not all dial again in the moment that a master dies.
        selector = MasterSelector(
            masters, agent_id=self.id, policy=AllActive(), heartbeat=heartbeat, spread=heartbeat
        )
        self.connector = AsyncConnector(
            selector,
            dial=self.dial,
            ping=Link.ping,
            close=Link.close,
            resolver=resolver,
        )

    async def start(self) -> None:
        schedule = self.store.read()
        await self.runner.start()  # first, so that the runner writes the journal, off the loop
        self.started = time.time()
        self.scheduler.update(schedule)
        await self.connector.start()

    async def stop(self) -> None:
        await self.runner.stop()
        await self.connector.stop()

    async def dial(self, endpoint: Endpoint, timeout: float) -> Link:
        loop = asyncio.get_running_loop()
        _, link = await loop.create_connection(lambda: Link(self), endpoint.address, endpoint.port)
        return link

    def record(self, outcome: Outcome) -> None:
        """A real proxy would send the result on one of `self.connector.links`."""
        slot = round((outcome.run.slot.timestamp() - self.started) / self.period)
        ending = type(outcome.error) if outcome.error else outcome.result
        self.tallies[outcome.run.job.name].add(slot, ending)

    async def poll(self) -> str:
        self.tallies["poll"].calls += 1
        await asyncio.sleep(0.01)  # the device's round trip
        return self.id

    async def reconnect(self, proxy_name: str) -> str:
        self.tallies[KEEPALIVE].calls += 1
        return proxy_name

    async def fail(self) -> None:
        raise RuntimeError("the device refused the command")


class Drill:
    """Starts the fleet, kills a master, brings it back, and says what happened."""

    def __init__(self, size: int, heartbeat: float, journal: bool, steady: float) -> None:
        self.journal, self.steady = journal, max(steady, 2 * heartbeat)
        self.size, self.heartbeat, self.period = size, heartbeat, 2 * heartbeat
        self.view = MergedPresence()
        self.masters = [MasterProcess(name, heartbeat, self.merge) for name in ("east", "west")]
        self.devices: list[Device] = []
        self.began = self.shown = time.monotonic()
        self.presence: set[int] = set()  # every count seen since the fleet was complete
        self.threads = 0

    async def run(self, folder: Path) -> bool:
        try:
            await asyncio.gather(*(master.start() for master in self.masters))
            idle_threads, idle_memory = threading.active_count(), resident_mib()
            await self.start_fleet(folder)
            measured = await self.kill_and_restart(self.masters[0])
            memory, ended = resident_mib(), time.time()
            if sys.platform == "linux":
                measured["Files"] = (str(len(os.listdir("/proc/self/fd"))), "descriptors are open")
            await asyncio.sleep(self.heartbeat / 4)  # every run due by `ended` has now started
        finally:
            await asyncio.gather(*(device.stop() for device in self.devices))
            await asyncio.gather(*(master.kill() for master in self.masters))
        each = (memory - idle_memory) * 1024 / self.size
        if math.isfinite(memory):
            measured["Memory"] = (
                f"{memory:.0f} MiB",
                f"resident at the end; it grew by {each:.0f} KiB a device",
            )
        checks = self.judge(ended, self.threads - idle_threads)
        print("", *(f"{'ok' if ok else 'WRONG':7}{claim}" for claim, ok in checks), "", sep="\n")
        for name, (value, meaning) in measured.items():
            print(f"{name:10}{value:>8}  {meaning}")
        return all(ok for _, ok in checks)

    async def start_fleet(self, folder: Path) -> None:
        self.say(f"storing {self.size} schedules")
        masters, resolver = [f"127.0.0.1:{master.port}" for master in self.masters], Resolver()
        for number in range(self.size):
            text = SCHEDULE + {0: BAD_JOBS, 1: HANGING_JOB}.get(number, "")
            path = folder / "proxy.d" / f"device-{number:04}" / "_schedule.conf"
            path.parent.mkdir(parents=True)
            path.write_text(text.replace("PERIOD", f"{self.period:f}"))
            # Store writes wait for the disk, so all are made before any device is running.
            self.devices.append(Device(path, masters, resolver, self.heartbeat, self.journal))
            await self.pause(0)
        self.say("starting; the log lines are from the bad and hanging jobs")
        first = time.monotonic()
        for number, device in enumerate(self.devices):  # spread out, or all would beat as one
            await self.pause(first + self.heartbeat * number / self.size - time.monotonic())
            await device.start()
        ids = {device.id for device in self.devices}
        await self.until("all are present", lambda: self.linked(2) and self.view.present() == ids)
        self.presence.add(self.size)

    async def kill_and_restart(self, master: MasterProcess) -> dict[str, tuple[str, str]]:
        cpu, first = time.process_time(), time.monotonic()
        while time.monotonic() < first + self.steady:
            await self.pause(0.05)
        self.say("the fleet is steady")
        load = (time.process_time() - cpu) / (time.monotonic() - first)
        self.say(f"killing {master.name}")
        killed = time.monotonic()
        await master.kill()
        noticed = await self.until("all have dropped the dead link", lambda: self.linked(1))
        # Until then its last report still counts, and presence would prove nothing.
        await self.until("its reports have expired", lambda: not self.view.observers()[master.name])
        await master.start()
        self.say(f"restarted {master.name}")
        listening = time.monotonic()
        relinked = await self.until("all have both masters again", lambda: self.linked(2))
        return {
            "Detection": (
                f"{noticed - killed:.2f} s",
                "from the kill until the last device drops the link",
            ),
            "Recovery": (
                f"{relinked - listening:.2f} s",
                "from the restart until the last is linked again",
            ),
            "CPU": (
                f"{load:.0%}",
                f"of one core, this process, in the {self.steady:g} s before the kill",
            ),
        }

    def judge(self, ended: float, threads: int) -> list[tuple[str, bool]]:
        def every_slot(device: Device, job: str, ending: object) -> bool:
            return device.tallies[job].covers((ended - device.started) / self.period, ending)

        def once(job: str) -> bool:
            return all(
                every_slot(each, job, each.id) and each.tallies[job].calls == each.tallies[job].runs
                for each in self.devices
            )

        bad, hung = self.devices[:2]
        return [
            (f"every slot of every job ran exactly once ({self.runs()} runs)", once("poll")),
            ("every device's keepalive ran, once in each slot", once(KEEPALIVE)),
            (
                f"{bad.id}: the invalid job was set aside, and the bad one failed in each slot",
                bad.scheduler.status("invalid").why_idle is not None
                and every_slot(bad, "raises", RuntimeError),
            ),
            (
                f"{hung.id}: the hanging job timed out, and was not started again",
                hung.tallies["hangs"] == Tally(runs=1, ending=RunTimeout),
            ),
            (
                f"merged presence stayed at {self.size} (lowest: {min(self.presence)})",
                self.presence == {self.size},
            ),
            (
                f"no thread per device ({threads}: the hanging job's, and up to 4 that all share)",
                threads <= 5,
            ),
        ]

    def merge(self, report: dict[str, object]) -> None:
        self.view.merge(report)
        self.sample()

    def sample(self) -> None:
        self.threads = max(self.threads, threading.active_count())
        if self.presence:
            self.presence.add(len(self.view.present()))

    def linked(self, count: int) -> bool:
        return all(len(device.connector.links) == count for device in self.devices)

    def runs(self) -> int:
        return sum(tally.runs for device in self.devices for tally in device.tallies.values())

    async def until(self, what: str, condition: Callable[[], bool]) -> float:
        deadline = time.monotonic() + 30 + 10 * self.heartbeat
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(f"gave up waiting until {what}")
            await self.pause(0.05)
        self.say(what)
        return self.shown

    async def pause(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        self.sample()
        if time.monotonic() > self.shown + 3:
            self.say("...")

    def say(self, what: str) -> None:
        self.shown = time.monotonic()
        links = sum(len(device.connector.links) for device in self.devices)
        counts = f"{links:5} links {len(self.view.present()):5} present {self.runs():6} runs"
        print(f"{self.shown - self.began:5.1f} s {counts}  {what}", flush=True)


def resident_mib() -> float:
    if sys.platform != "linux":
        return math.nan
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


def allow_open_files(needed: int) -> None:
    """Raise this process's soft limit, which the masters inherit. Windows has none on sockets."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < needed:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
        except (OSError, ValueError):
            sys.exit(
                f"This needs {needed} open files, two a device, and the hard limit is {hard}. "
                "Pass a smaller --devices, or have the limit (ulimit -Hn) raised."
            )


async def main(drill: Drill) -> int | str:
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task

    def interrupt(*_: object) -> None:
        for number in STOP_SIGNALS:  # a second one must not cut the cleaning up short
            signal.signal(number, signal.SIG_IGN)
        if not task.done():
            loop.call_soon_threadsafe(task.cancel)

    for number in STOP_SIGNALS:
        signal.signal(number, interrupt)
    try:
        with tempfile.TemporaryDirectory(prefix="proxy-fleet-") as folder:
            return 0 if await drill.run(Path(folder)) else 1
    except asyncio.CancelledError:
        return "Interrupted."
    except (TimeoutError, ChildProcessError) as error:
        return f"WRONG: {error}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=1000, metavar="N", help="default: 1000")
    parser.add_argument(
        "--heartbeat", type=float, default=2.5, metavar="S", help="default: 2.5; jobs run every two"
    )
    parser.add_argument("--no-journal", action="store_true", help="give the devices no state file")
    parser.add_argument(
        "--steady", type=float, default=0, metavar="S", help="measure the CPU for this long"
    )
    options = parser.parse_args()
    if options.devices < 2 or not 0.1 <= options.heartbeat <= 3600:
        parser.error("--devices must be 2 or more, and --heartbeat from 0.1 to 3600")
    allow_open_files(2 * options.devices + 300)
    gc.set_threshold(20_000)  # or the collector keeps walking a thousand devices' live objects
    logging.basicConfig(stream=sys.stdout, format="        log: %(message)s")
    logging.getLogger("minionkit.masters").setLevel(logging.ERROR)  # or a line for each lost link
    drill = Drill(options.devices, options.heartbeat, not options.no_journal, options.steady)
    sys.exit(asyncio.run(main(drill)))
