"""The example agent and master, as real processes."""

import shutil
import signal
import socket
import subprocess
import sys

import pytest

from examples.harness import Agent, Master
from minionkit.formats import load_schedule
from minionkit.store import ScheduleStore
from tests import DATA, ROOT

HEARTBEAT = 0.3
OFFERED = {"test.ping", "test.echo", "test.sleep", "status.master"}
QUICK = {"function": "test.ping", "seconds": 0.1}
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

pytestmark = pytest.mark.slow


@pytest.fixture
def path(tmp_path):
    return tmp_path / "_schedule.conf"


@pytest.fixture
def master():
    with Master(heartbeat=HEARTBEAT) as running:
        yield running


@pytest.fixture
def nobody():
    """An address that refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


@pytest.mark.parametrize("saved", sorted(DATA.glob("salt-files/*.conf")), ids=lambda p: p.name)
def test_it_runs_each_file_that_salt_wrote(saved, path, master):
    shutil.copyfile(saved, path)
    before = load_schedule(path)
    refused = {problem.job for problem in before.problems if problem.severity == "error"}
    lacking = {name for name, job in before.jobs.items() if job.function not in OFFERED}
    starting = {"added", "via_call", "every", "trigger"} & before.jobs.keys()
    with Agent(path, [master.endpoint], heartbeat=HEARTBEAT) as agent:
        agent.wait("connected", address="127.0.0.1")
        for name in refused | lacking:
            agent.wait("problem", job=name)
        if before.settings.enabled:
            for name in {*starting, "__master_alive_127.0.0.1"}:
                agent.wait("ran", job=name)
        else:
            agent.wait("skip")
            assert not agent.find("ran")
    after = load_schedule(path)
    kept = {name: job for name, job in before.jobs.items() if "master_alive" not in name}
    assert lacking
    assert kept.items() <= after.jobs.items()
    assert refused == {problem.job for problem in after.problems if problem.severity == "error"}


def test_jobs_run_and_change_with_no_master(path, nobody):
    with Agent(path, [nobody], heartbeat=HEARTBEAT) as agent:
        agent.wait("link")
        ScheduleStore(path).sync("pillar", {"late": QUICK})
        agent.wait("ran", job="late")
        assert not agent.find("connected")


def test_a_damaged_file_is_reported_while_the_last_schedule_runs_on(path, nobody):
    ScheduleStore(path).put("job", QUICK)
    with Agent(path, [nobody], heartbeat=HEARTBEAT) as agent:
        agent.wait("ran", job="job")
        path.write_bytes(b"\0" * 64)
        reported = agent.wait("problem", job=None)["seen"]
        agent.wait("ran", job="job", since=reported + 0.3)
    assert path.read_bytes() == b"\0" * 64


def test_slow_jobs_do_not_stop_heartbeats(path, master):
    slow = {"function": "test.sleep", "args": [600], "seconds": 0.1, "maxrunning": 3}
    ScheduleStore(path).sync("pillar", {f"slow{n}": slow for n in range(20)})
    with Agent(path, [master.endpoint], heartbeat=HEARTBEAT) as agent:
        master.wait("presence", new=["web-1"])
        agent.wait("ran", job="__master_alive_127.0.0.1")


@posix
def test_it_leaves_a_frozen_master_and_fails_back(path, master):
    with (
        Master(heartbeat=HEARTBEAT) as standby,
        Agent(
            path, [master.endpoint, standby.endpoint], "--failback", heartbeat=HEARTBEAT
        ) as agent,
    ):
        first = agent.wait("connected", port=master.port)["seen"]
        master.process.send_signal(signal.SIGSTOP)
        moved = agent.wait("connected", port=standby.port, since=first)["seen"]
        master.process.send_signal(signal.SIGCONT)
        agent.wait("connected", port=master.port, since=moved)


@posix
def test_it_says_goodbye_when_told_to_stop(path):
    with Master(heartbeat=60) as master, Agent(path, [master.endpoint], heartbeat=60) as agent:
        master.wait("presence", new=["web-1"])
        agent.wait("ran")
        agent.process.terminate()
        assert agent.process.wait(30) == 0
        master.wait("presence", lost=["web-1"])


def test_the_master_survives_a_peer_that_talks_nonsense(master):
    for nonsense in (b"\xff\xfe\n", b"PING \n", b"x" * 70_000):
        with socket.create_connection(("127.0.0.1", master.port)) as peer:
            peer.sendall(nonsense)
    master.wait_until(lambda: len(master.find("dropped")) == 3, "three drops")
    with socket.create_connection(("127.0.0.1", master.port)) as peer:
        peer.sendall(b"PING db 1\n")
        assert peer.recv(5) == b"PONG\n"
    master.wait("presence", new=["db 1"])


def run(script, *arguments):
    command = [sys.executable, ROOT / "examples" / script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=150, check=False)


def test_a_bad_master_is_refused_without_a_traceback(path):
    done = run("agent.py", "--id", "a", "--schedule", path, "--master", "127.0.0.1:99999")
    assert done.returncode == 2
    assert "99999" in done.stderr
    assert "Traceback" not in done.stderr


def test_the_demo_gets_every_outcome_right():
    done = run("demo.py")
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert "7 of 7 right" in done.stdout
    assert r"['get-date >> c:\tmp\nowdate.txt']" in done.stdout
