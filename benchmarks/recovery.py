"""How soon the example agent is back on a master, with real processes, sockets and DNS."""

import signal
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from examples.harness import Agent, Master
from minionkit.testing import DnsServer

HEARTBEAT = 1
TTL = 2
TRIALS = 7
NAME = "master.test"


class Scene:
    """An agent on the first of two masters. It lists both, or finds the first through DNS."""

    def __init__(self, stack, *, by_name, flags):
        self.keep = stack.enter_context
        self.first = self.keep(Master(heartbeat=HEARTBEAT))
        self.second = self.keep(Master("127.0.0.2", self.first.port, heartbeat=HEARTBEAT))
        self.dns = self.keep(DnsServer())
        self.point_at(self.first)
        listed = [self.first.endpoint, self.second.endpoint]
        masters = [f"{NAME}:{self.first.port}"] if by_name else listed
        schedule = Path(tempfile.mkdtemp(), "_schedule.conf")
        flags = ["--nameserver", self.dns.address, *flags]
        self.agent = self.keep(Agent(schedule, masters, *flags, heartbeat=HEARTBEAT))
        self.seconds_until_on(self.first, since=0)

    def point_at(self, master):
        self.dns.set(NAME, master.address, ttl=TTL)
        return time.monotonic()

    def seconds_until_on(self, master, *, since):
        return self.agent.wait("connected", address=master.address, since=since)["seen"] - since

    def disconnections(self):
        return [e for e in self.agent.find("link") if e["what"].startswith("disconnected")]


def killed(scene, phase):
    return scene.seconds_until_on(scene.second, since=scene.first.kill())


def frozen(scene, phase):
    scene.first.process.send_signal(signal.SIGSTOP)
    return scene.seconds_until_on(scene.second, since=time.monotonic())


def repointed_later(scene, phase):
    scene.first.kill()
    time.sleep(phase * 4.5 * TTL)  # ever deeper into the backoff
    return scene.seconds_until_on(scene.second, since=scene.point_at(scene.second))


def repointed(scene, phase):
    took = scene.seconds_until_on(scene.second, since=scene.point_at(scene.second))
    scene.agent.wait_until(scene.disconnections, "that it left the old master")
    arrived = scene.agent.wait("connected", address=scene.second.address)
    assert arrived["seen"] < scene.disconnections()[0]["seen"], "there was a gap"
    return took


def returned(scene, phase):
    killed(scene, phase)
    time.sleep(phase * 4.5 * TTL)
    again = scene.keep(Master(port=scene.first.port, heartbeat=HEARTBEAT))
    return scene.seconds_until_on(again, since=again.wait("listening")["seen"])


def recover(contender, name):
    """The trials go side by side, since they mostly wait. Each meets the fault at its own phase."""
    fault, ready = globals()[name], threading.Barrier(TRIALS, timeout=120)

    def trial(number):
        phase = (number + 0.5) / TRIALS
        with ExitStack() as stack:
            flags = ["--failback"] if fault is returned else []
            scene = Scene(stack, by_name=fault in (repointed, repointed_later), flags=flags)
            connected = scene.agent.wait("connected")["seen"]
            ready.wait()  # starting processes would slow the other trials
            time.sleep((connected + phase * TTL - time.monotonic()) % TTL)
            return fault(scene, phase)

    with ThreadPoolExecutor(TRIALS) as pool:
        return {"seconds": max(pool.map(trial, range(TRIALS)))}
