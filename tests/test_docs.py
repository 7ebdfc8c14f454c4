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
SITE = ROOT / "build" / "site"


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


def test_the_index_leads_to_every_page():
    index = ROOT / "docs" / "index.md"
    assert [page.name for page in PAGES[1:] if f"({page.name})" not in text(index)] == [index.name]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_link_to_a_docstring_leads_to_the_file_that_has_it(page):
    for name, target in re.findall(r"\[`(\w+)`\]\(([./]*src/[^)]*(?<!__init__)\.py)\)", text(page)):
        assert re.search(rf"^(class|def) {name}\b", text(page.parent / target), re.MULTILINE), name


@pytest.mark.parametrize("name", MODULES)
def test_every_public_name_has_a_docstring(name):
    things = [thing for _, thing in members(importlib.import_module(name))]
    described = [t for t in things if inspect.isroutine(t) or isinstance(t, type | property)]
    assert [thing for thing in described if not thing.__doc__] == []


@pytest.mark.site
@pytest.mark.parametrize("name", [*MODULES, "minionkit.cli"])
def test_the_api_reference_has_every_public_name(name):
    """A field has an entry of its own, or its class's entry names it."""
    page = text(SITE / "api" / f"{name.split('.')[-1]}.html")
    entries = dict(re.findall(rf'(?s)<h2 id="{name}\.(\w+)"(.*?)(?=<h2 |</article>)', page))
    missing = []
    for key, thing in members(importlib.import_module(name)):
        owner, _, member = key.partition(".")
        is_field = member and not callable(thing) and not isinstance(thing, property)
        is_named = is_field and re.search(rf">{member}<", entries.get(owner, ""))
        if f'id="{name}.{key}"' not in page and not is_named:
            missing.append(key)
    assert missing == []


@pytest.mark.site
def test_the_api_reference_has_the_commands_of_the_salt_extension():
    page = text(SITE / "api" / "saltext.html")
    extension = ROOT / "src" / "minionkit" / "saltext"
    modules = "".join(map(text, extension.glob("*/minionkit_mod.py")))
    names = re.findall(r"^def ([a-z]\w*)", modules, re.MULTILINE)
    names += [path.stem for path in extension.glob("engines/minionkit_*.py")]
    assert {"check", "status", "minionkit_dns"} <= set(names)
    assert [name for name in names if not re.search(rf'id="([\w.]+\.)?{name}"', page)] == []


@pytest.mark.site
def test_the_site_loads_nothing_from_the_network():
    pages = list(SITE.rglob("*.html"))
    assert len(pages) > len(PAGES)
    # The theme fetches its diagram library as soon as a page has a diagram.
    remote = re.compile(r'<(script|link|img)[^>]*="(https?:)?//|class="mermaid"')
    assert [page.name for page in pages if remote.search(text(page))] == []


def test_every_guarantee_names_tests_that_exist():
    page = text(ROOT / "docs" / "guarantees.md")
    rows = [row for row in page.splitlines() if row.startswith("| ") and "| Claim |" not in row]
    assert rows
    assert [row for row in rows if not row.endswith(".py` |")] == []
    paths = re.findall(r"`([\w/]+\.py)`", page)
    assert [path for path in paths if not (ROOT / "tests" / path).is_file()] == []


def test_the_code_map_names_files_that_exist():
    section = text(ROOT / "docs" / "architecture.md").split("\n## ")[0]
    paths = re.findall(r"`(\w+/[\w./]*|_\w+\.py)`", section.split("| Package |")[1])
    paths.remove("_internal.py")
    assert len(paths) > 10
    assert [path for path in paths if not (ROOT / "src" / "minionkit" / path).exists()] == []
