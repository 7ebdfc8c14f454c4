"""Replays five failures reported against Salt, a hung job and a silent agent, on loopback."""

import contextlib
import json
import select
import shutil
import signal
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from harness import Agent, Master

from minionkit.jobs import InvalidJob
from minionkit.monitor import JobMonitor
from minionkit.scheduler import SavedState
from minionkit.store import ScheduleStore
from minionkit.testing import DnsServer

HEARTBEAT = 0.5
TTL = 2
WRITTEN_BY_SALT = Path(__file__).with_name("before-failover.conf")


class WrongOutcome(Exception):
    pass


def check(holds: object, expectation: str) -> None:
    if not holds:
        raise WrongOutcome(f"expected that {expectation}")


def say(line: str) -> None:
    print(f"   {line}", flush=True)


@contextlib.contextmanager
def two_masters() -> Iterator[tuple[Master, Master]]:
    """On one port of two addresses, as a name in DNS needs. macOS has no 127.0.0.2."""
    other = "::1" if sys.platform == "darwin" else "127.0.0.2"
    with Master(heartbeat=HEARTBEAT) as one, Master(other, one.port, heartbeat=HEARTBEAT) as two:
        yield one, two


def jobs_survive_failover(path: Path) -> None:
    """Failover must not lose jobs"""
    store = ScheduleStore(path)
    salts_jobs = {n: job for n, job in store.read().jobs.items() if "master_alive" not in n}
    with (
        two_masters() as (first, standby),
        Agent(path, [first.endpoint, standby.endpoint], heartbeat=HEARTBEAT) as agent,
    ):
        agent.wait("connected", address=first.address)
        store.put("outsider", {"function": "test.echo", "args": ["still here"], "seconds": 0.5})
        killed = first.kill()
        back = agent.wait("connected", address=standby.address)["seen"]
        say(
            f"Added a job from outside, killed the master: on the standby in {back - killed:.2f} s."
        )
        ran = agent.wait("ran", job="outsider", since=back)["seen"]
    jobs = store.read().jobs
    check(salts_jobs.items() <= jobs.items() and "outsider" in jobs, "no job is lost or changed")
    alive = [name for name in jobs if "master_alive" in name]
    check(alive == [f"__master_alive_{standby.address}"], "the alive job is swapped")
    say(f"That job fired {ran - back:.2f} s later. Salt's {len(salts_jobs)} other jobs are intact.")


def mangled_job_is_refused(path: Path) -> None:
    """A command line is not a function"""
    mangled = r"cmd.run 'get-date >> c:\tmp\nowdate.txt' shell=powershell"
    before, began = path.read_bytes(), time.monotonic()
    try:
        ScheduleStore(path).put("nowdate", {"function": mangled, "minutes": 5})
    except InvalidJob as refusal:
        fixed = refusal.problems[0].suggestion or {}
    else:
        raise WrongOutcome("the mangled job was accepted")
    check(path.read_bytes() == before, "a refusal changes nothing")
    check(fixed.get("args") == [r"get-date >> c:\tmp\nowdate.txt"], "backslashes are intact")
    check(fixed.get("kwargs") == {"shell": "powershell"}, "the keyword is split off")
    say(f"function: {mangled}")
    say(f"Refused in {(time.monotonic() - began) * 1000:.0f} ms, with the corrected job:")
    say(f"  function: {fixed['function']}")
    say(f"  args: ['{fixed['args'][0]}']")
    say(f"  kwargs: {json.dumps(fixed['kwargs'])}")


def agent_follows_dns(path: Path) -> None:
    """A dead address must not be dialled for days"""
    with DnsServer() as dns, two_masters() as (old, new):
        dns.set("salt.test", old.address, ttl=TTL)
        name = f"salt.test:{old.port}"
        with Agent(path, [name], "--nameserver", dns.address, heartbeat=HEARTBEAT) as agent:
            agent.wait("connected", address=old.address)
            old.kill()
            time.sleep(TTL + 0.5)  # long enough for the agent to have found the name unchanged
            dns.set("salt.test", new.address, ttl=TTL)
            changed = time.monotonic()
            took = agent.wait("connected", address=new.address)["seen"] - changed
    say(f"Killed the master, and only later re-pointed its name (TTL {TTL} s).")
    say(f"The agent was on the new address {took:.2f} s after the change.")


def two_live_masters(path: Path) -> None:
    """Two live masters, and `enabled: true` among the jobs"""
    path.write_text("schedule:\n  enabled: true\n  beat: {function: test.ping, seconds: 0.5}\n")
    with (
        two_masters() as masters,
        Agent(path, [m.endpoint for m in masters], "--all-active", heartbeat=HEARTBEAT) as agent,
    ):
        linked = max(master.wait("presence", new=["web-1"])["seen"] for master in masters)
        agent.wait("ran", job="beat", since=linked + 2)
        took = time.monotonic() - linked
        runs = len(agent.find("ran", job="beat", since=linked))
    check(not agent.find("problem"), "`enabled` is read as a setting")
    check(
        abs(runs - took / 0.5) < 2, f"the job fires once a slot, not {runs} times in {took:.1f} s"
    )
    say(f"Both masters see the agent. Its half-second job ran {runs} times in {took:.1f} s:")
    say("once a slot, not once a master.")


class Relay(socketserver.ThreadingTCPServer):
    """Stands in for NAT: the master sees the relay's socket, never the agent's."""

    def __init__(self, master: Master) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.target = (master.address, master.port)
        self.forwarding = True

    def finish_request(self, request: socket.socket, client_address: object) -> None:
        with contextlib.suppress(OSError), socket.create_connection(self.target) as upstream:
            peer_of = {request: upstream, upstream: request}
            while data := (source := select.select(list(peer_of), [], [])[0][0]).recv(4096):
                if self.forwarding:
                    peer_of[source].sendall(data)


def presence_behind_a_relay(path: Path) -> None:
    """Presence must see through NAT"""
    with Master(heartbeat=HEARTBEAT) as master, Relay(master) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            with Agent(path, [f"127.0.0.1:{relay.server_address[1]}"], heartbeat=HEARTBEAT):
                master.wait("presence", new=["web-1"])
                say("Behind a relay, web-1 is present: by its identity, not its address.")
                relay.forwarding, cut = False, time.monotonic()
                took = master.wait("presence", lost=["web-1"])["seen"] - cut
        finally:
            relay.shutdown()
    say(f"The relay went silent with its sockets open: lost after {took:.2f} s (7 heartbeats).")


def hung_job_is_explained(path: Path) -> None:
    """A hung job must not go unexplained"""
    path, state = path.with_name("jobs.conf"), path.with_name("state.db")
    job = {"function": "test.hang", "days": 1, "timeout": 1, "retries": 1, "retry_delay": 600}
    ScheduleStore(path).put("backup", job)
    why = [sys.executable, "-m", "minionkit", "why", "backup", "--state", state, "--schedule", path]
    with Master(heartbeat=HEARTBEAT) as master:
        with Agent(path, [master.endpoint], "--state", state, heartbeat=HEARTBEAT) as agent:
            deadline = agent.wait("failed", job="backup", error="RunTimeout")["seen"] + 30
            while len(SavedState(state).history("backup")) < 2 and time.monotonic() < deadline:
                time.sleep(0.05)  # the hook may hear of a run's end just before the journal does
        with Agent(path, [master.endpoint], "--state", state, heartbeat=HEARTBEAT) as agent:
            agent.wait("connected")
            story = subprocess.run(why, stdout=subprocess.PIPE, text=True, check=False).stdout
    say("A job hung, and its process was killed after 1 s. Then the agent was killed and")
    say("restarted. It still owes the retry, and `minionkit why backup` tells the story:")
    for line in filter(None, story.splitlines()):
        say(f"  {line}")
    check("timed out" in story and "attempt 2" in story, "the timeout and the retry are on record")


def silent_job_is_noticed(path: Path) -> None:
    """A master must learn that a job did not run"""
    path.write_text("schedule:\n  report: {function: test.ping, seconds: 0.5}\n")
    schedule, monitor = ScheduleStore(path).read(), JobMonitor(grace=1)
    with (
        Master(heartbeat=HEARTBEAT) as master,
        Agent(path, [master.endpoint], heartbeat=HEARTBEAT) as agent,
    ):
        agent.wait("ran", job="report")
        monitor.expect("web-1", schedule)
        monitor.heard("web-1", "report", ok=True)
        check([change.state for change in monitor.poll()] == ["ok"], "a job that reports is ok")
        killed = agent.kill()
    while not (changes := monitor.poll()) and time.monotonic() < killed + 30:
        time.sleep(0.05)
    check([change.state for change in changes] == ["overdue"], "the silent job is overdue")
    say(f"Killed the agent. {time.monotonic() - killed:.1f} s later, from its schedule alone:")
    say(f"  {changes[0]}")


STEPS = [
    jobs_survive_failover,
    mangled_job_is_refused,
    agent_follows_dns,
    two_live_masters,
    presence_behind_a_relay,
    hung_job_is_explained,
    silent_job_is_noticed,
]


def main() -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the children are ended
    began, failures = time.monotonic(), 0
    for number, step in enumerate(STEPS, 1):
        print(f"{number}. {step.__doc__}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            try:
                step(Path(shutil.copyfile(WRITTEN_BY_SALT, Path(folder, "_schedule.conf"))))
            except (WrongOutcome, TimeoutError) as error:
                failures += 1
                say(f"FAILED: {error}")
    print(f"{len(STEPS) - failures} of {len(STEPS)} right, in {time.monotonic() - began:.1f} s.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
