"""The command as a real process: pipes, terminals and encodings."""

import json
import os
import subprocess
import sys

import pytest

from minionkit import __version__
from tests import DATA

COMMAND = [sys.executable, "-m", "minionkit"]
BAD = DATA / "salt-files" / "bad-specs-accepted.conf"
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX pipes and terminals")


def start(*argv, stdout=subprocess.PIPE, stdin=b"", **variables):
    environment = {**os.environ, "NO_COLOR": "", "TERM": "xterm", **variables}
    return subprocess.run(
        [*COMMAND, *argv], input=stdin, stdout=stdout, stderr=subprocess.PIPE, env=environment
    )


def test_version_needs_none_of_the_dependencies():
    done = start("--version", PYTHONPROFILEIMPORTTIME="1")
    assert (done.returncode, done.stdout.decode().strip()) == (0, f"minionkit {__version__}")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}
    assert "argparse" in imported
    assert imported.isdisjoint({"yaml", "attrs", "dns", "croniter", "dateutil"})


@posix
@pytest.mark.parametrize(
    ("argv", "code"),
    [
        (["check", BAD], 1),
        (["next", BAD.with_name("five-kinds.conf"), "-n", "999"], 0),
        (["-h"], 0),
    ],
)
def test_a_closed_pipe_is_silent_and_keeps_the_verdict(argv, code):
    reader, writer = os.pipe()
    os.close(reader)
    done = start(*argv, stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (code, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_output_that_cannot_be_written_is_a_failure():
    with open("/dev/full", "wb") as full:
        done = start("check", "-", stdin=b"schedule: {}", stdout=full)
    assert done.returncode == 1
    assert done.stderr.startswith(b"minionkit: cannot write the output")


@posix
@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_and_arguments(no_color, coloured):
    screen, terminal = os.openpty()
    text = b"schedule: {a: {function: a.b, days: 1, args: SECRET}}"
    start("check", "-", stdin=text, stdout=terminal, NO_COLOR=no_color)
    shown = os.read(screen, 1000)
    os.close(screen)
    os.close(terminal)
    assert b"SECRET" in shown
    assert (b"\x1b[" in shown) == coloured


def test_a_console_that_is_not_utf_8():
    text = "schedule:\n  備份: {function: a.b, args: café, days: 1}".encode()
    done = start("check", "--show-args", "-", stdin=text, PYTHONIOENCODING="ascii")
    assert (done.returncode, done.stderr) == (1, b"")
    assert b'- "caf\\xE9"' in done.stdout


@pytest.mark.parametrize("options", [(), ("--json",)])
@pytest.mark.parametrize("command", ["check", "list", "next"])
def test_no_control_character_reaches_the_terminal(run, command, options):
    odd = "\x1b]0;x\x07\x7f\x9b\u202e\r"
    jobs = {
        f"a{odd}": {"function": "a.b", "days": 1, odd: 1},
        "b": {"function": "a.b", "days": 1, "args": odd},
        "c": {"function": odd, "when": odd},
    }
    for result in (
        run(command, "-", *options, stdin=json.dumps({f"m{odd}": jobs})),
        run(command, odd, *options),
        run(command, "-", f"--{odd}"),
    ):
        assert result.code
        assert (result.out + result.err).replace("\n", "").isprintable()
