"""The manual shows what the command really prints."""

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
    found = re.search(
        rf"\$ minionkit ({command} (?:--show-args )?\w+\.conf.*)\n((?:.*\n)+?)```", page("cli.md")
    )
    assert run(*shlex.split(found[1])).out == found[2]
