"""The proxy fleet with few devices, as real processes, and proof that its checks can fail."""

import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests import ROOT

SCRIPT = ROOT / "examples" / "proxy_fleet.py"
SMALL = ["--devices", "20", "--heartbeat", "1.5"]
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")

# Each is run in the example's process before its command line is read.
LOW_SOFT_LIMIT = """
if sys.platform != "win32":
    import resource
    resource.setrlimit(resource.RLIMIT_NOFILE, (32, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
"""
FAULTS = """
import threading
from minionkit.presence import MergedPresence
from minionkit.scheduler import AsyncRunner

def faulty_init(self, scheduler, functions, *, on_outcome, init=AsyncRunner.__init__, **options):
    def record(outcome):
        copies = {"poll": 2, "__proxy_keepalive": 0, "raises": 0, "hangs": 2}
        for _ in range(copies[outcome.run.job.name]):
            on_outcome(outcome)
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    init(self, scheduler, functions, on_outcome=record, **options)

def faulty_present(self, present=MergedPresence.present):
    return present(self) - (set() if all(self.observers().values()) else {"device-0007"})

AsyncRunner.__init__, MergedPresence.present = faulty_init, faulty_present
"""


def start(folder, *arguments, prelude=""):
    program = "\n".join(
        [
            f"import runpy, sys; sys.path.insert(0, {str(SCRIPT.parent)!r})",
            prelude,
            f"runpy.run_path({str(SCRIPT)!r}, run_name='__main__')",
        ]
    )
    return subprocess.Popen(
        [sys.executable, "-W", "error", *(["-c", program] if prelude else [SCRIPT]), *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, "TMPDIR": str(folder)},
    )


def finish(process):
    """The masters share the example's stderr, so this returns only once they have ended too."""
    with process:
        try:
            output, errors = process.communicate(timeout=150)
        finally:
            process.kill()
    return process.returncode, output, errors


def verdicts(output):
    return re.findall(r"^(ok|WRONG) ", output, re.MULTILINE)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A sound run and a sabotaged one, side by side, since both mostly wait."""
    folder = tmp_path_factory.mktemp("fleets")
    started = [start(folder, *SMALL, prelude=prelude) for prelude in (LOW_SOFT_LIMIT, FAULTS)]
    with ThreadPoolExecutor() as pool:
        return list(pool.map(finish, started))


def test_every_claim_holds_even_under_a_low_limit_on_open_files(runs):
    status, output, errors = runs[0]
    assert (status, errors, verdicts(output)) == (0, "", ["ok"] * 6), output
    assert "merged presence stayed at 20 (lowest: 20)" in output
    assert re.search(r" 20 links +20 present .* its reports have expired", output)
    for row in ["Detection", "Recovery", "CPU", *(["Memory"] if sys.platform == "linux" else [])]:
        assert re.search(rf"^{row} +\d", output, re.MULTILINE)


def test_every_check_can_fail(runs):
    status, output, errors = runs[1]
    assert (status, errors, verdicts(output)) == (1, "", ["WRONG"] * 6), output


@pytest.mark.parametrize(
    ("slots", "right"),
    [
        ([0, 1, 2], True),
        ([0, 1, 2, 3], True),
        ([], False),
        ([1, 2], False),
        ([0, 2, 3], False),
        ([0, 1], False),
        ([0, 1, 1, 2], False),
        ([0, 1, 1], False),
    ],
)
def test_a_lost_or_repeated_slot_is_noticed(slots, right, monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT.parent)
    from proxy_fleet import Tally

    tally = Tally()
    for slot in slots:
        tally.add(slot, "device-0001")
    assert tally.covers(2.4, "device-0001") is right
    assert not tally.covers(2.4, "device-0002")


@posix
@pytest.mark.parametrize(
    ("name", "after"), [("SIGINT", "storing"), ("SIGTERM", "killing"), ("SIGKILL", "all are")]
)
def test_a_signal_leaves_no_master_behind(name, after, tmp_path):
    devices = "500" if after == "storing" else "3"
    process = start(tmp_path, "--devices", devices, "--heartbeat", "0.5")
    reached = any(after in line for line in process.stdout)
    process.send_signal(signal.Signals[name])
    status, _, errors = finish(process)
    assert reached
    if name == "SIGKILL":
        assert (status, errors) == (-signal.SIGKILL, "")
    else:
        assert (status, errors, list(tmp_path.iterdir())) == (1, "Interrupted.\n", [])


@posix
def test_a_hard_limit_that_is_too_low_is_explained(tmp_path):
    prelude = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))"
    status, output, errors = finish(start(tmp_path, prelude=prelude))
    assert (status, output) == (1, "")
    assert errors.startswith("This needs 2300 open files, two a device, and the hard limit is 256.")


@pytest.mark.parametrize("arguments", [("--devices", "1"), ("--heartbeat", "nan")])
def test_bad_options_are_refused(arguments, tmp_path):
    status, _, errors = finish(start(tmp_path, *arguments))
    assert status == 2
    assert "--devices must be 2 or more" in errors
