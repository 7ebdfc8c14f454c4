"""One asyncio process hosts a fleet of devices, each linked to two masters, and removes one."""

import argparse
import asyncio
import contextlib
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from harness import Master

from minionkit.masters import AllActive, AsyncConnector, MasterSelector
from minionkit.scheduler import AsyncRunner, Scheduler, SharedLimit, current_run
from minionkit.store import ScheduleStore


async def poll():
    await asyncio.sleep(0.01)  # the device's round trip
    return current_run().agent_id  # which is how devices can share a function


async def reconnect(proxy_name):
    return proxy_name


FUNCTIONS = {"device.poll": poll, "status.proxy_reconnect": reconnect}


class Link:
    """The transport, which minionkit leaves to you. See master.py for the protocol."""

    def __init__(self, device, reader, writer):
        self.device, self.reader, self.writer = device, reader, writer
        self.pong = asyncio.Event()

    async def watch(self):
        """When this ends, the link is broken: a crash is noticed without waiting for a ping."""
        async for _ in self.reader:
            self.pong.set()

    async def ping(self, timeout):
        self.pong.clear()
        self.writer.write(f"PING {self.device.id}\n".encode())
        await self.pong.wait()  # the connector cancels this at its deadline

    def close(self):
        if self.device.is_leaving:
            self.writer.write(f"BYE {self.device.id}\n".encode())
        self.writer.close()


class Device:
    """One identity, one schedule and a link to each master. It has no thread."""

    def __init__(self, proxy, device_id):
        self.id, self.folder, self.is_leaving = device_id, proxy.folder / device_id, False
        self.store = ScheduleStore(self.folder / "_schedule.conf", functions=FUNCTIONS)
        # Journals that share a folder share one lock file, which saves a descriptor each.
        self.journal = proxy.folder / f"{self.id}.db"
        # One scheduler, however many masters: that is why a job fires once.
        self.runner = AsyncRunner(
            Scheduler(agent_id=self.id, state_file=self.journal if proxy.has_journals else None),
            FUNCTIONS,
            schedule=self.store.read,
            limit=proxy.sessions,
            on_outcome=proxy.on_outcome,
            timeout=proxy.period,
            grace=proxy.heartbeat,
        )
        # With `spread`, the devices do not all dial again in the moment that a master dies.
        timing = {"heartbeat": proxy.heartbeat, "spread": proxy.heartbeat}
        self.connector = AsyncConnector(
            MasterSelector(proxy.masters, agent_id=self.id, policy=AllActive(), **timing),
            dial=self.dial,
            ping=Link.ping,
            watch=Link.watch,
            close=Link.close,
        )

    async def dial(self, endpoint, timeout):
        return Link(self, *await asyncio.open_connection(endpoint.address, endpoint.port))

    async def start(self):
        await self.runner.start()
        await self.connector.start()

    async def stop(self):
        await self.runner.stop()
        await self.connector.stop()


class Proxy:
    """The devices, and what they share."""

    def __init__(self, folder, masters, *, heartbeat, period, on_outcome, has_journals=True):
        self.folder, self.masters, self.heartbeat, self.period = folder, masters, heartbeat, period
        self.on_outcome, self.has_journals = on_outcome, has_journals
        self.sessions = SharedLimit(64)  # runs at once, over all devices
        self.devices = {}

    async def add(self, device_ids):
        devices = [Device(self, device_id) for device_id in device_ids]
        for device in devices:
            await asyncio.to_thread(self.store_jobs, device)  # a write waits for the disk
        began = time.monotonic()
        for number, device in enumerate(devices):  # spread out, or all would run as one
            await asyncio.sleep(began + self.period * number / len(devices) - time.monotonic())
            self.devices[device.id] = device
            await device.start()

    def store_jobs(self, device):
        every = {"seconds": self.period}
        keepalive = {"function": "status.proxy_reconnect", "kwargs": {"proxy_name": device.id}}
        with device.store.transaction() as writes:
            writes.sync("internal", {"__proxy_keepalive": keepalive | every})
            writes.sync("pillar", {"poll": {"function": "device.poll"} | every})

    async def remove(self, device_id):
        """Let the device's runs finish, tell the masters, and only then delete its files."""
        device = self.devices.pop(device_id)
        device.is_leaving = True
        await device.stop()
        await asyncio.to_thread(shutil.rmtree, device.folder)
        device.journal.unlink(missing_ok=True)

    async def stop(self):
        await asyncio.gather(*(device.stop() for device in self.devices.values()))

    def count_links(self):
        return sum(len(device.connector.links) for device in self.devices.values())


def allow_open_files(devices):
    """Raise this process's soft limit, which the masters inherit. Windows has none on sockets."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed, wanted = 300 + 2 * devices, 1024 + 12 * devices  # the second keeps all journals open
    if hard != resource.RLIM_INFINITY:
        wanted = min(wanted, hard)
    if wanted < needed:
        sys.exit(
            f"This needs {needed} open files, two a device, and the hard limit is {hard}. "
            "Pass a smaller --devices, or have the limit (ulimit -Hn) raised."
        )
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


async def show(folder, masters, size, heartbeat):
    if sys.platform != "win32":
        for signum in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(signum, asyncio.current_task().cancel)
    outcomes = []  # a real proxy would put them in an outbox
    endpoints = [master.endpoint for master in masters]
    proxy = Proxy(
        folder, endpoints, heartbeat=heartbeat, period=8 * heartbeat, on_outcome=outcomes.append
    )
    try:
        print(f"Starting {size} devices.", flush=True)
        await proxy.add(f"device-{number:04}" for number in range(size))
        for _ in range(3):
            await asyncio.sleep(heartbeat)
            print(f"{proxy.count_links()} links, {len(outcomes)} runs", flush=True)
        await proxy.remove("device-0000")
        for master in masters:
            await asyncio.to_thread(master.wait, "presence", lost=["device-0000"])
        print(f"Removed device-0000, and both masters know. {proxy.count_links()} links remain.")
    finally:
        await proxy.stop()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=1000, metavar="N", help="default: 1000")
    parser.add_argument(
        "--heartbeat", type=float, default=2.5, metavar="S", help="default: 2.5; jobs run every 8"
    )
    options = parser.parse_args()
    if options.devices < 2 or not 0.1 <= options.heartbeat <= 3600:
        parser.error("--devices must be 2 or more, and --heartbeat from 0.1 to 3600")
    allow_open_files(options.devices)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the masters are ended
    with (
        contextlib.suppress(KeyboardInterrupt, asyncio.CancelledError),
        tempfile.TemporaryDirectory(prefix="proxy-fleet-") as folder,
        Master(heartbeat=options.heartbeat) as east,
        Master(heartbeat=options.heartbeat) as west,
    ):
        asyncio.run(show(Path(folder), [east, west], options.devices, options.heartbeat))


if __name__ == "__main__":
    main()
