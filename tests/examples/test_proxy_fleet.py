"""The proxy example with few devices, as real processes."""

import os
import re
import signal
import subprocess
import sys

import pytest

from tests import ROOT

SCRIPT = ROOT / "examples" / "proxy_fleet.py"
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")

pytestmark = pytest.mark.slow


def start(folder, *arguments, ulimit=None):
    shell = ["sh", "-c", f'ulimit {ulimit} && exec "$@"', "sh"] if ulimit else []
    return subprocess.Popen(
        [*shell, sys.executable, "-W", "error", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        cwd=ROOT,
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


def test_every_job_runs_once_a_slot_while_a_master_dies_and_returns(tmp_path):
    flags = ["--devices", "30", "--heartbeat", "1", "--period", "2", "--steady", "1"]
    status, output, errors = finish(start(tmp_path, "-m", "tests.examples.fleet_drill", *flags))
    assert (status, errors) == (0, "")
    assert int(re.search(r"Threads +(\d+)", output)[1]) < 30


def test_it_removes_a_device_even_under_a_low_limit_on_open_files(tmp_path):
    ulimit = None if sys.platform == "win32" else "-Sn 32"
    process = start(tmp_path, SCRIPT, "--devices", "20", "--heartbeat", "0.5", ulimit=ulimit)
    status, output, errors = finish(process)
    assert (status, errors) == (0, "")
    assert output.endswith("Removed device-0000, and both masters know. 38 links remain.\n")


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_leaves_no_master_or_file_behind(name, tmp_path):
    process = start(tmp_path, SCRIPT, "--devices", "3", "--heartbeat", "0.3")
    assert any("links" in line for line in process.stdout)
    process.send_signal(signal.Signals[name])
    status, output, errors = finish(process)
    assert (status, errors, list(tmp_path.iterdir())) == (0, "", [])
    assert "Removed" not in output


@posix
def test_a_hard_limit_that_is_too_low_is_explained(tmp_path):
    status, output, errors = finish(start(tmp_path, SCRIPT, ulimit="-n 256"))
    assert (status, output) == (1, "")
    assert errors.startswith("This needs 2300 open files, two a device, and the hard limit is 256.")


@pytest.mark.parametrize("arguments", [("--devices", "1"), ("--heartbeat", "nan")])
def test_bad_options_are_refused(arguments, tmp_path):
    status, _, errors = finish(start(tmp_path, SCRIPT, *arguments))
    assert status == 2
    assert "--devices must be 2 or more" in errors
