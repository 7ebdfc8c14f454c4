"""The README and the manual: their samples run, their links hold, and they name the whole API."""

import importlib
import inspect
import re
import subprocess
import sys

import pytest

from tests import ROOT
from tests.public_api import MODULES, members

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def text(page):
    return page.read_text(encoding="utf-8")


def samples(page):
    return re.findall(r"^```python\n(.*?)^```", text(page), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if samples(p)], ids=lambda page: page.name)
def test_the_samples_run(page, tmp_path):
    """A page's blocks are one program. If that defines tests, pytest runs it."""
    program = "\n".join(["import tests.conftest  # keeps it on loopback", *samples(page)])
    script = tmp_path / "test_page.py"
    script.write_text(f"import sys; sys.path.append({str(ROOT)!r})\n{program}", encoding="utf-8")
    runner = ["-m", "pytest", "-q"] if "\ndef test_" in program else []
    command = [sys.executable, *runner, script.name]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)", text(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_hold(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", text(page), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"


def test_the_readme_leads_to_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in text(PAGES[0])] == []


@pytest.mark.parametrize("name", MODULES)
def test_every_public_name_is_documented(name):
    module = importlib.import_module(name)
    page = {"minionkit": "guarantees", "minionkit.clock": "testing"}.get(name, name.split(".")[-1])
    pages = [
        ROOT / "docs" / f"{p}.md" for p in ([page, "runners"] if page == "scheduler" else [page])
    ]
    reference = "".join(text(each).partition("\n## Reference\n")[2] for each in pages)
    assert [n for n in module.__all__ if not re.search(rf"`{n}\b", reference)] == []
    things = [thing for _, thing in members(module)]
    described = [t for t in things if inspect.isroutine(t) or isinstance(t, type | property)]
    assert [thing for thing in described if not thing.__doc__] == []


def test_the_code_map_names_files_that_exist():
    section = text(ROOT / "docs" / "architecture.md").split("## Where to change what")[1]
    rows = [row for row in section.split("\n## ")[0].splitlines() if row.startswith("| ")]
    paths = [path for row in rows for path in re.findall("`(.+?)`", row.split("|")[2])]
    assert len(paths) >= len(rows)
    assert [path for path in paths if not (ROOT / "src" / "minionkit" / path).exists()] == []
