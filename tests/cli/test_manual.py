"""The manual shows what the command really prints, and names every code."""

import re
import shlex
from pathlib import Path

import pytest

from tests import ROOT

SAMPLES = Path(__file__).parent / "samples"


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


@pytest.mark.parametrize("command", ["check", "list", "next"])
def test_the_transcripts_are_true(run, monkeypatch, command):
    monkeypatch.chdir(SAMPLES)
    found = re.search(rf"\$ minionkit ({command} \w+\.conf.*)\n((?:.*\n)+?)```", page("cli.md"))
    assert run(*shlex.split(found[1])).out == found[2]


def test_every_code_about_files_is_in_the_manual():
    files = (ROOT / "src" / "minionkit" / "formats").rglob("*.py")
    source = "".join(file.read_text(encoding="utf-8") for file in files)
    places = r'(?:code ?= ?|Quirk\(\s*|"(?:error|warning)",\s*)'
    codes = set(re.findall(rf'{places}"([a-z]+(?:-[a-z]+)+)"', source))
    assert len(codes) > 30
    assert {code for code in codes if f"`{code}`" not in page("formats.md")} == set()
