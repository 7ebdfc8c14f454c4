"""The manual's tables of keys and of problem codes are complete."""

import ast
import re
from pathlib import Path

from minionkit import jobs
from minionkit.jobs._keys import KNOWN
from minionkit.jobs._parse import SETTINGS
from tests import ROOT

NOT_CODES = {"day-of-month", "day-of-week", "salt-ssh"}


def first_column(page, start, end):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8").partition(start)[2].partition(end)[0]
    return set(re.findall(r"`([\w-]+)`", " ".join(re.findall(r"(?m)^\|([^|]*)\|", text))))


def test_every_key_and_setting_is_listed():
    assert first_column("jobs.md", "## Keys", "## Arguments") == {*KNOWN, *SETTINGS, "_"}


def test_every_code_is_listed():
    in_source = {
        node.value
        for path in Path(jobs.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Constant)
        and isinstance(node.value, str)
        and re.fullmatch(r"[a-z]+(-[a-z]+)+", node.value)
    }
    assert first_column("problems.md", "## Errors", "Validation reads") == in_source - NOT_CODES
