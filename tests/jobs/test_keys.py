"""One declaration is all that a new key needs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import minionkit
from minionkit.jobs import Every, Job

DECLARATION = """
    pause: float = _option(1.5, Key("number", filters.timeout, "does not pause", lenient=True))
"""
PROGRAM = """
import inspect, pathlib, attrs
from minionkit.cli import main
from minionkit.jobs import Every, Job, parse_job

spec = {"function": "test.ping", "hours": 1}
assert inspect.signature(Job).parameters["pause"].default == 1.5
assert parse_job("a", spec).pause == 1.5
assert parse_job("a", spec | {"pause": "1.5"}).to_spec() == spec
assert Job("a", "test.ping", Every(hours=1), pause=float("1.5")).to_spec() == spec
assert Job("a", "test.ping", Every(hours=1), pause=2).to_spec() == spec | {"pause": 2}
assert Job("a", "test.ping", Every(hours=1), extra={"pause": 2}).pause == 2

kept = parse_job("a", spec | {"pause": "long"})
assert (kept.pause, kept.extra, kept.to_spec()["pause"]) == (1.5, {"pause": "long"}, "long")
assert [(each.severity, each.code) for each in kept.warnings] == [("warning", "bad-timeout")]
assert attrs.evolve(kept) == kept
assert attrs.evolve(kept, pause=2).to_spec() == spec | {"pause": 2}

pathlib.Path("a.conf").write_text("schedule: {a: {function: test.ping, hours: 1, pause: 2}}")
main(["check", "--salt", "a.conf"])
"""


def test_everything_follows_from_one_declaration(tmp_path):
    package = shutil.copytree(Path(minionkit.__file__).parent, tmp_path / "minionkit")
    table = package / "jobs" / "_keys.py"
    text = table.read_text(encoding="utf-8").replace("\n    group:", DECLARATION + "    group:")
    table.write_text(text, encoding="utf-8")
    printed = subprocess.check_output(
        [sys.executable, "-c", PROGRAM],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        text=True,
    )
    assert "does not pause" in " ".join(printed.split())


def test_an_unknown_keyword_is_a_type_error():
    with pytest.raises(TypeError, match="unexpected keyword argument 'job_args'"):
        Job("job", "test.ping", Every(hours=1), job_args=[1])
