"""Puts the proxy example to the test: kills a master, brings it back, and checks every run.

`python -m tests.examples.fleet_drill` also prints what the fleet costs.
"""

import argparse
import asyncio
import collections
import contextlib
import itertools
import logging
import os
import sys
import tempfile
import threading
import time
from pathlib import Path

from minionkit.presence import MergedPresence
from tests import ROOT

sys.path.insert(0, str(ROOT / "examples"))
from harness import Master
from proxy_fleet import FUNCTIONS, Proxy, allow_open_files

# As Salt leaves it in proxy.d/<id>/_schedule.conf, with the setting `enabled` among the jobs.
BAD_JOBS = """\
schedule:
  enabled: true
  invalid: {function: device.poll, seconds: often}
  raises: {function: device.fail, seconds: PERIOD}
  hangs: {function: device.hang, seconds: PERIOD}
"""
FUNCTIONS["device.fail"] = lambda: 1 / 0
FUNCTIONS["device.hang"] = lambda: threading.Event().wait()


class Drill:
    def __init__(self, options, folder, cleanup):
        self.options, self.cleanup, self.period = options, cleanup, options.period
        self.masters = {name: self.start_master(name) for name in ("east", "west")}
        self.proxy = Proxy(
            folder,
            [master.endpoint for master in self.masters.values()],
            heartbeat=options.heartbeat,
            period=options.period,
            on_outcome=self.record,
            has_journals=not options.no_journal,
        )
        self.ids = [f"device-{number:04}" for number in range(options.devices)]
        self.view, self.fewest_present = MergedPresence(), 0
        self.slots, self.endings = collections.defaultdict(list), collections.defaultdict(set)
        (folder / self.ids[0]).mkdir()
        bad_jobs = BAD_JOBS.replace("PERIOD", f"{self.period:f}")
        (folder / self.ids[0] / "_schedule.conf").write_text(bad_jobs)

    def start_master(self, name, port=0):
        master = Master(port=port, heartbeat=self.options.heartbeat, name=name)
        return self.cleanup.enter_context(master)

    def record(self, outcome):
        run = outcome.run
        self.slots[run.agent_id, run.job.name].append(run.slot.timestamp())
        is_right = outcome.result == run.agent_id
        self.endings[run.job.name].add(type(outcome.error).__name__ if outcome.error else is_right)

    async def until(self, condition):
        """Return how long `condition` took to hold. Meanwhile, merge the masters' reports."""
        began = time.monotonic()
        while not condition():
            assert time.monotonic() < began + 120 + self.options.steady, "it never happened"
            await asyncio.sleep(0.1)
            for master in self.masters.values():
                while master.events:
                    if report := master.events.pop(0).get("report"):
                        self.view.merge(report)
            self.fewest_present = min(self.fewest_present, len(self.view.present()))
        return time.monotonic() - began

    async def run(self):
        size, links = len(self.ids), self.proxy.count_links
        try:
            await self.proxy.add(self.ids)
            started = time.time()
            await self.until(lambda: links() == 2 * size and len(self.view.present()) == size)
            self.fewest_present = size
            cpu, end = time.process_time(), time.monotonic() + self.options.steady
            took = await self.until(lambda: time.monotonic() > end)
            figures = {"CPU": f"{100 * (time.process_time() - cpu) / took:.0f} % of one core"}

            self.masters["east"].kill()
            figures["Detection"] = f"{await self.until(lambda: links() == size):.2f} s"
            # Until its last report expires, presence would prove nothing.
            await self.until(lambda: not self.view.observers()["east"])
            port = self.masters["east"].port
            self.masters["east"] = await asyncio.to_thread(self.start_master, "east", port)
            figures["Recovery"] = f"{await self.until(lambda: links() == 2 * size):.2f} s"

            figures["Threads"] = threading.active_count()
            if sys.platform == "linux":
                status = Path("/proc/self/status").read_text()
                figures["Memory"] = f"{int(status.split('VmRSS:')[1].split()[0]) // 1024} MiB"
                figures["Files"] = len(os.listdir("/proc/self/fd"))
            problems = self.proxy.devices[self.ids[0]].runner.problems()
            ended = time.time()
        finally:
            await self.proxy.stop()

        regular = itertools.product(self.ids, ["poll", "__proxy_keepalive"])
        for key in [*regular, (self.ids[0], "raises")]:
            slots = self.slots[key]
            gaps = {round((b - a) / self.period) for a, b in itertools.pairwise(slots)}
            assert gaps == {1}, f"{key} missed or repeated a run"
            assert slots[0] < started + 1, f"{key} began late"
            assert slots[-1] > ended - 2 * self.period, f"{key} stopped"
        assert self.endings["poll"] == self.endings["__proxy_keepalive"] == {True}
        assert self.endings["raises"] == {"ZeroDivisionError"}
        assert self.endings["hangs"] == {"RunTimeout"}
        assert len(self.slots[self.ids[0], "hangs"]) == 1
        assert any("often" in problem for problem in problems)
        assert self.fewest_present == size
        return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=1000)
    parser.add_argument("--heartbeat", type=float, default=2.5)
    parser.add_argument("--period", type=float, default=20, help="seconds between a job's runs")
    parser.add_argument("--steady", type=float, default=20, help="seconds to measure the CPU for")
    parser.add_argument("--no-journal", action="store_true")
    options = parser.parse_args()
    allow_open_files(options.devices)
    logging.disable()  # the bad jobs and the lost links are expected
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as cleanup:
        for name, figure in asyncio.run(Drill(options, Path(folder), cleanup).run()).items():
            print(f"{name:10}{figure}")


if __name__ == "__main__":
    main()
