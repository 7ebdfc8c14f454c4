"""The production agent and its controller, as real processes with TLS and DNS on loopback."""

import contextlib
import http.client
import json
import re
import shutil
import signal
import sqlite3
import ssl
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

import pytest

from examples.harness import Program
from minionkit.cli import main
from minionkit.outbox import Outbox
from minionkit.scheduler import SavedState
from minionkit.store import ScheduleStore
from minionkit.testing import DnsServer
from tests import ROOT

if sys.platform == "win32":
    pytest.skip("needs POSIX signals", allow_module_level=True)
NEEDS = "needs the dependency group `examples`"
websockets = pytest.importorskip("websockets", reason=NEEDS)
client = pytest.importorskip("websockets.sync.client", reason=NEEDS)
trustme = pytest.importorskip("trustme", reason=NEEDS)
parser = pytest.importorskip("prometheus_client.parser", reason=NEEDS)

EXAMPLES = ROOT / "examples"
MORE_FUNCTIONS = """
import os, pathlib, resource, signal

def segfault():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.kill(os.getpid(), signal.SIGSEGV)

def wait_for(path):
    pathlib.Path(path + ".started").touch()
    while not os.path.exists(path):
        time.sleep(0.05)
    return "finished"

def raw():
    return b"bytes"

FUNCTIONS |= {"test.segfault": segfault, "test.wait_for": wait_for, "test.raw": raw}
"""
TICK = {"function": "disk.usage", "seconds": 0.5}

pytestmark = pytest.mark.slow


def until(condition):
    """Wait for a state, never for a time, so that a busy machine only makes a test slower."""
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


class Site:
    """A folder with a copy of the agent, its files, and the processes that use them."""

    def __init__(self, folder, dns, cleanup):
        self.folder, self.dns, self.cleanup = folder, dns, cleanup
        self.log, self.state = folder / "agent.log", folder / "state"
        self.authority = trustme.CA()
        self.authority.cert_pem.write_to_path(folder / "ca.pem")
        shutil.copy(EXAMPLES / "production_agent.py", folder)
        jobs = (EXAMPLES / "production_jobs.py").read_text() + MORE_FUNCTIONS
        (folder / "production_jobs.py").write_text(jobs)
        self.set_jobs()
        self.certify("agent.pem", "web-1")

    def certify(self, file, *names, **dates):
        issued = self.authority.issue_cert(*names, **dates)
        issued.private_key_and_cert_chain_pem.write_to_path(self.folder / file)
        return self.folder / file

    def set_jobs(self, **jobs):
        (self.folder / "jobs.json").write_text(json.dumps(jobs))

    def set_masters(self, *controllers):
        lines = [f"{controller.endpoint}  # a comment\r\n" for controller in controllers]
        (self.folder / "masters").write_text("".join(lines), encoding="utf-8-sig")

    def controller(self, name, *, certified_as=None):
        self.dns.set(name, "127.0.0.1")
        pem = self.certify(f"{name}.pem", *certified_as or [name])
        files = ["--schedule", self.folder / "jobs.json", "--database", self.folder / "results.db"]
        tls = ["--cert", pem, "--client-ca", self.folder / "ca.pem"]
        program = Program("production_controller.py", "--port", 0, "--grace", 1, *tls, *files)
        self.cleanup.enter_context(program)
        program.port = program.wait("listening", timeout=60)["port"]
        program.endpoint = f"{name}:{program.port}"
        return program

    def command(self):
        flags = "--id web-1 --state state --masters masters --ca ca.pem --http-port 0 --heartbeat 1"
        more = ["--cert", "agent.pem", "--nameserver", self.dns.address]
        return [sys.executable, "production_agent.py", *flags.split(), *more]

    def start_agent(self):
        before = len(self.logged("on port"))
        with self.log.open("a") as log:
            self.agent = subprocess.Popen(self.command(), cwd=self.folder, stderr=log)
        self.cleanup.enter_context(self.agent)
        self.cleanup.callback(self.agent.kill)
        self.port = int(until(lambda: self.logged(r"on port (\d+)\n")[before:])[0])

    def stop_agent(self):
        self.agent.terminate()
        assert self.agent.wait(60) == 0

    def logged(self, pattern):
        return re.findall(pattern, self.log.read_text()) if self.log.exists() else []

    def queued(self):
        return set(self.logged(r"queued (\S+) "))

    def results(self, job=None):
        with contextlib.closing(sqlite3.connect(self.folder / "results.db", timeout=60)) as db:
            rows = [json.loads(text) for (text,) in db.execute("SELECT message FROM results")]
        return [row for row in rows if job in (None, row["job"])]

    def get(self, path):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, 60)) as link:
            link.request("GET", path)
            response = link.getresponse()
            return response.status, response.read().decode()

    def metric(self, metric, **labels):
        for family in parser.text_string_to_metric_families(self.get("/metrics")[1]):
            for sample in family.samples:
                if sample.name == metric and labels.items() <= sample.labels.items():
                    return sample.value
        return None

    def is_unhealthy(self, cause):
        status, text = self.get("/health")
        return status == 503 and re.search(cause, text)

    def is_linked_to(self, controller):
        target = f"{controller.endpoint} at 127.0.0.1"
        return self.metric("agent_link_state", target=target, state="connected")


@pytest.fixture
def site(tmp_path):
    with DnsServer() as dns, contextlib.ExitStack() as cleanup:
        site = Site(tmp_path, dns, cleanup)
        yield site
    print(*site.logged(".+"), sep="\n")  # shown if the test fails
    assert not site.logged("Traceback")


def test_every_result_arrives_and_counts_once(site):
    crash = {"function": "test.segfault", "days": 1, "retries": 1, "retry_delay": 0.1}
    stuck = {"function": "test.wait_for", "args": ["never"], "days": 1}
    site.set_jobs(tick=TICK, crash=crash, stuck=stuck)
    first, standby = site.controller("a.test"), site.controller("b.test")
    site.set_masters(first, standby)
    site.start_agent()

    # A job segfaults twice, and harms nothing else.
    until(lambda: len(site.results("crash")) == 2 and site.results("tick"))
    crashes = {(each["attempt"], "SIGSEGV" in each["error"]) for each in site.results("crash")}
    assert crashes == {(1, True), (2, True)}
    assert site.results("tick")[0]["result"]["total"] > 0
    assert site.metric("agent_job_failures_total", name="crash") == 2
    assert site.metric("agent_job_failures_total", name="tick") == 0

    # A failover. On a busy machine the agent may have started on either controller.
    in_use = until(lambda: [each for each in (first, standby) if site.is_linked_to(each)])[0]
    other = standby if in_use is first else first
    other.wait("result", since=in_use.kill(), timeout=60)

    # A total outage: jobs run on, and their results wait.
    other.kill()
    until(lambda: site.is_unhealthy("no master is connected"))
    unsent = site.metric("agent_outbox_messages")
    until(lambda: site.metric("agent_outbox_messages") >= unsent + 2)

    # A kill -9 during the outage. The schedule, the journal and the outbox outlive it.
    until((site.folder / "never.started").exists)
    site.agent.kill()
    site.agent.wait()
    before = site.queued()
    site.start_agent()
    until(lambda: site.queued() - before)
    site.stop_agent()

    # The operator pauses the ticks, so that the outbox can run empty.
    assert main(["pause", str(site.state / "schedule.conf"), "tick"]) == 0
    outbox = Outbox(site.state / "results.outbox")
    waiting = {message.id for message in outbox.pending()}
    shutil.copytree(site.state / "results.outbox", site.folder / "unconfirmed.outbox")

    # A controller returns under a new name.
    site.start_agent()
    last = site.controller("c.test")
    site.set_masters(last)
    site.agent.send_signal(signal.SIGHUP)
    until(lambda: outbox.count() == 0)
    site.stop_agent()

    # Again, as if the agent had been killed after sending and before it heard the answers.
    shutil.copytree(
        site.folder / "unconfirmed.outbox", site.state / "results.outbox", dirs_exist_ok=True
    )
    site.start_agent()
    until(lambda: outbox.count() == 0)
    last.kill()

    assert len(waiting) >= 3
    assert waiting == {event["id"] for event in last.find("repeat")}
    assert site.queued() <= {result["id"] for result in site.results()}
    # The kill may have had a run reported again, but without its result.
    runs = [(each["run"], each["attempt"]) for each in site.results() if each["result"]]
    assert len(runs) == len(set(runs))
    counted = [event["id"] for each in (first, standby, last) for event in each.find("result")]
    assert len(counted) == len(set(counted))
    assert len(site.results("crash")) == 2
    history = SavedState(site.state / "journal.db").history("stuck")
    assert [record.outcome for record in history] == ["interrupted"]


def test_only_a_controller_with_the_right_name_is_used(site):
    site.set_jobs(once={"function": "disk.usage", "days": 1})
    wrong = site.controller("a.test", certified_as=["other.test", "127.0.0.1"])
    site.set_masters(wrong)
    site.start_agent()
    until(lambda: site.logged("a.test.*mismatch") and site.is_unhealthy("mismatch"))
    assert not (site.state / "schedule.conf").exists()

    right = site.controller("b.test")
    right.endpoint = right.endpoint.replace(":", ".:")  # a final dot is not in a certificate
    site.set_masters(wrong, right)
    site.agent.send_signal(signal.SIGHUP)
    right.wait("result", job="once", timeout=60)

    for bad, cause in [(b"c.test:99999", "99999"), (b"\xff", "utf-8"), (b"", "at least one")]:
        (site.folder / "masters").write_bytes(bad)
        site.agent.send_signal(signal.SIGHUP)
        until(lambda cause=cause: site.is_unhealthy(f"master list: .*{cause}"))
        until(lambda: site.is_linked_to(right))
    command = [*site.command(), "--state", "other"]
    refused = subprocess.run(command, cwd=site.folder, capture_output=True, check=False)
    assert refused.returncode == 1
    assert refused.stderr.splitlines()[-1].startswith(b"cannot start: ")

    site.set_masters(right)
    site.agent.send_signal(signal.SIGHUP)
    until(lambda: site.get("/health") == (200, "ok\n"))
    assert not wrong.find("result")


def test_only_an_agent_with_the_right_certificate_is_served(site):
    site.set_jobs(once={"function": "disk.usage", "days": 1})
    (site.folder / "results.db").touch(0o644)
    controller = site.controller("a.test", certified_as=["a.test", "127.0.0.1"])
    assert {file.stat().st_mode & 0o777 for file in site.folder.glob("results.db*")} == {0o600}

    def connect(certificate):
        tls = ssl.create_default_context(cafile=site.folder / "ca.pem")
        if certificate:
            certificate.configure_cert(tls)
        return client.connect(f"wss://127.0.0.1:{controller.port}/db-1", ssl=tls, proxy=None)

    for certificate in (None, trustme.CA().issue_cert("db-1"), site.authority.issue_cert("db-2")):
        with pytest.raises((OSError, websockets.WebSocketException)), connect(certificate) as link:
            link.recv(60)
    with connect(site.authority.issue_cert("db-1")) as link:
        assert "schedule" in json.loads(link.recv(60))
        link.send(json.dumps({"agent": "web-1", "id": "1", "job": "other"}))
        assert json.loads(link.recv(60)) == {"ack": "1"}
    assert [result["agent"] for result in site.results()] == ["db-1"]

    site.certify("agent.pem", "web-1", not_after=datetime(2020, 1, 1))
    site.set_masters(controller)
    site.start_agent()
    until(lambda: site.is_unhealthy("certificate expired") and site.logged("certificate expired"))
    stranger = trustme.CA().issue_cert("web-1")
    stranger.private_key_and_cert_chain_pem.write_to_path(site.folder / "agent.pem")
    until(lambda: site.is_unhealthy("unknown ca") and site.logged("unknown ca"))
    shutil.copy(site.folder / "ca.pem", site.folder / "agent.pem")  # it has no key
    until(lambda: site.is_unhealthy("key in --cert"))
    site.certify("agent.pem", "web-2")
    until(lambda: site.is_unhealthy("does not name 'web-1'"))
    assert not (site.state / "schedule.conf").exists()
    site.certify("agent.pem", "web-1")
    controller.wait("result", agent="web-1", job="once", timeout=60)


def test_a_small_result_overtakes_a_large_one(site):
    outbox, large = Outbox(site.state / "results.outbox"), "é " * 1_000_000
    outbox.put({"job": "large", "result": large})
    outbox.put({"job": "small", "result": 1})
    site.set_masters(site.controller("a.test"))
    site.start_agent()
    until(lambda: outbox.count() == 0)
    assert [result["result"] for result in site.results()] == [1, large]


def test_no_fault_in_its_files_stops_the_jobs(site):
    ScheduleStore(site.state / "schedule.conf").put("tick", TICK)
    for name in ("results.outbox", "journal.db"):
        (site.state / name).write_text("something else")
    (site.state / "schedule.conf.lock").unlink()
    (site.state / "schedule.conf.lock").mkdir()  # so that no push can be stored
    site.start_agent()  # and there is no list of masters
    until(lambda: site.metric("agent_results_lost_total") >= 2)
    assert site.is_unhealthy("master list: ")
    assert site.is_unhealthy("result: .*another kind of file")

    site.set_jobs(pushed=TICK)
    controller = site.controller("a.test")
    site.set_masters(controller)
    site.agent.send_signal(signal.SIGHUP)
    until(lambda: site.is_unhealthy("push: "))
    (site.state / "schedule.conf.lock").rmdir()
    (site.state / "results.outbox").unlink()
    controller.wait("result", job="pushed", timeout=60)
    until(lambda: not site.is_unhealthy("master list|push|outbox"))


def test_the_controller_reports_jobs_that_fail_or_fall_silent(site):
    failing = {"function": "disk.usage", "args": ["missing"], "days": 1}
    site.set_jobs(tick=TICK, failing=failing)
    first, standby = site.controller("a.test"), site.controller("b.test")
    site.set_masters(first)
    site.start_agent()
    for controller in (first, standby):  # through the database that they share
        controller.wait("job", agent="web-1", job="tick", state="ok", timeout=60)
        assert "FileNotFound" in controller.wait("job", job="failing", state="failed")["reason"]
    site.agent.kill()
    first.wait("job", job="tick", state="overdue", since=time.monotonic(), timeout=60)
    site.controller("c.test").wait("job", agent="web-1", job="tick", state="overdue", timeout=60)


def test_a_damaged_schedule_is_reported_and_restored_at_the_next_start_or_push(site):
    site.set_jobs(tick=TICK)
    controller = site.controller("a.test")
    site.set_masters(controller)
    site.start_agent()
    until(site.queued)
    controller.kill()
    until(lambda: site.is_unhealthy("no master is connected"))

    (site.state / "schedule.conf").write_bytes(b"\0" * 64)
    until(lambda: site.is_unhealthy("schedule.conf"))
    count = len(site.queued())
    until(lambda: len(site.queued()) >= count + 2)
    site.stop_agent()

    before = site.queued()
    site.start_agent()
    until(lambda: site.queued() - before)
    assert not site.is_unhealthy("schedule.conf")

    (site.state / "schedule.conf").write_bytes(b"")
    site.set_jobs(pushed=TICK)
    site.set_masters(controller := site.controller("a.test"))
    site.agent.send_signal(signal.SIGHUP)
    controller.wait("result", job="pushed", timeout=60)


@pytest.mark.parametrize(
    "harm", [lambda file: file.write_bytes(b"\xff" * 64), Path.unlink], ids=["garbage", "deleted"]
)
def test_with_all_its_state_destroyed_it_runs_on_and_starts_again_from_a_push(site, harm):
    site.set_jobs(tick=TICK)
    controller = site.controller("a.test")
    site.set_masters(controller)
    site.start_agent()
    until(site.queued)
    for file in site.state.iterdir():
        if file.is_file() and not file.name.endswith("-shm"):  # SQLite has that one mapped
            with contextlib.suppress(FileNotFoundError):
                harm(file)
    count = len(site.results())
    until(lambda: site.is_unhealthy("schedule") and len(site.results()) >= count + 3)
    site.stop_agent()

    before = site.queued()
    site.start_agent()
    until(lambda: {result["id"] for result in site.results()} - before)
    until(lambda: not site.is_unhealthy("schedule"))


@pytest.mark.parametrize(
    ("jobs", "flags", "cause"),
    [
        ('{"a": {}, "a": {}}', [], "jobs.json: 'a' is given twice"),
        ("{}", ["--client-ca", "gone.pem"], "there is no file gone.pem"),
        ("{}", ["--timezone", "Nowhere/City"], "Nowhere/City"),
    ],
)
def test_the_controller_names_what_keeps_it_from_starting(site, jobs, flags, cause):
    (site.folder / "jobs.json").write_text(jobs)
    files = "--port 0 --cert agent.pem --client-ca ca.pem --schedule jobs.json --database r.db"
    command = [sys.executable, EXAMPLES / "production_controller.py", *files.split(), *flags]
    done = subprocess.run(command, cwd=site.folder, capture_output=True, timeout=60, check=False)
    assert done.returncode
    assert cause in done.stderr.decode().splitlines()[-1]


def test_a_push_applies_in_part_and_a_stop_lets_a_run_finish(site):
    jobs = {
        "slow": {"function": "test.wait_for", "args": ["go"], "days": 1},
        "good": {"function": "disk.usage", "days": 1},
        "raw": {"function": "test.raw", "days": 1},
        "hung": {"function": "test.sleep", "args": [600], "days": 1, "timeout": 0.5, "retries": 1},
    }
    jobs["hung"]["retry_delay"] = 3600
    site.set_jobs(**jobs, newer={"function": "disk.trim", "days": 1})
    controller = site.controller("a.test")
    site.set_masters(controller)
    began = time.time()
    site.start_agent()

    until(lambda: len(site.results()) == 3)
    errors = {result["job"]: result["error"] for result in site.results()}
    assert errors.pop("hung").startswith("RunTimeout: ")
    assert errors == {"good": None, "raw": "not JSON"}
    status, text = site.get("/health")
    assert status == 503
    assert "disk.trim" in text
    last_success = "agent_job_last_success_timestamp_seconds"
    assert began <= site.metric(last_success, name="good") <= time.time()
    assert site.metric(last_success, name="hung") == 0
    assert site.metric("agent_job_waiting_runs", name="hung") == 1
    assert site.metric("agent_job_waiting_runs", name="good") == 0

    for bad in ("{", "null"):  # a failed fetch must not wipe the jobs
        (site.folder / "jobs.json").write_text(bad)
        sent = time.monotonic()
        controller.process.send_signal(signal.SIGHUP)
        controller.wait("problem", since=sent, timeout=60)
    assert site.metric(last_success, name="good")
    site.set_jobs(**jobs)
    controller.process.send_signal(signal.SIGHUP)
    until(lambda: site.get("/health") == (200, "ok\n"))

    until((site.folder / "go.started").exists)
    site.agent.terminate()
    until(lambda: site.logged("stopping"))
    (site.folder / "go").touch()
    assert site.agent.wait(60) == 0
    kept = [message.data for message in Outbox(site.state / "results.outbox").pending()]
    assert [data["result"] for data in kept if data["job"] == "slow"] == ["finished"]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_accepts_the_unit(tmp_path):
    unit = (EXAMPLES / "production_agent.service").read_text()
    path = tmp_path / "production_agent.service"
    path.write_text(unit.replace("/opt/agent/venv/bin/python", sys.executable))
    command = ["systemd-analyze", "verify", path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert path.name not in done.stderr
