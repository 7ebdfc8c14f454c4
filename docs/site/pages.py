"""Writes the site's pages to build/pages: those in docs/, and those that they link to.

The pages are written to be read in the repository, so they link to the README, to examples and to
source files. On the site, those links lead to the README's page, to a page that shows the example,
and to the API reference.
"""

import posixpath
import re
import shutil
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "src" / "minionkit"
PAGES = ROOT / "build" / "pages"
COPIED = {"README.md": "overview.md", "CHANGELOG.md": "changelog.md"}
MODULES = ["clock", *(path.parent.name for path in SOURCE.glob("[a-z]*/__init__.py"))]
LANGUAGES = {".py": "python", ".conf": "yaml", ".service": "ini"}
# Code comes first, so that what looks like a link inside it is left alone.
CODE_OR_LINK = re.compile(
    r"^```.*?^```|\[(?P<text>[^\[\]]*)\]\((?!https?:)(?P<path>[^)#]+)(?P<anchor>[^)]*)\)",
    re.DOTALL | re.MULTILINE,
)
SALT_EXTENSION = """\
# The Salt extension

What Salt's `sys.doc` prints. [Inside Salt](../salt.md) is the guide.

## Functions: `salt '*' minionkit.NAME`

::: minionkit.saltext.modules.minionkit_mod
    options: {heading_level: 3, members: [check, check_sls]}

## Runner: `salt-run minionkit.NAME`

::: minionkit.saltext.runners.minionkit_mod
    options: {heading_level: 3, members: [status, jobs, forget]}

## Engines
"""


def api_pages():
    pages = {name: f"# minionkit.{name}\n\n::: minionkit.{name}\n" for name in MODULES}
    pages["minionkit"] = "# minionkit\n\n::: minionkit\n"
    pages["testing"] += "\n## Fixtures\n\n::: minionkit._pytest_plugin\n"
    pages["testing"] += "    options: {heading_level: 3}\n"
    pages["saltext"] = SALT_EXTENSION + "".join(
        f"\n### {path.stem}\n\n::: minionkit.saltext.engines.{path.stem}\n"
        "    options: {members: false}\n"
        for path in sorted(SOURCE.glob("saltext/engines/minionkit_*.py"))
    )
    return {f"api/{name}.md": text for name, text in pages.items()}


def example_pages():
    return {
        f"{name}.md": f"# {name}\n\n````{LANGUAGES[path.suffix]}\n{path.read_text('utf-8')}````\n"
        for path in (ROOT / "examples").rglob("*")
        if path.suffix in LANGUAGES and (name := path.relative_to(ROOT).as_posix())
    }


def with_site_links(source):
    folder = source.parent.relative_to(ROOT).as_posix()

    def relink(match):
        if not match["path"]:
            return match[0]
        path = posixpath.normpath(posixpath.join(folder, match["path"]))
        if not path.startswith("src/"):
            target = f"{path}.md" if path.startswith("examples/") else COPIED.get(path, path)
            return f"[{match['text']}]({target.removeprefix('docs/')}{match['anchor']})"
        module = Path(path.split("/")[2]).stem
        if path.endswith("__init__.py") or module == "clock" or "`" not in match["text"]:
            return f"[{match['text']}](api/{module if module in MODULES else 'minionkit'}.md)"
        return f"[{match['text']}][minionkit.{module}.{match['text'].strip('`')}]"

    return CODE_OR_LINK.sub(relink, source.read_text("utf-8"))


if __name__ == "__main__":
    shutil.rmtree(PAGES, ignore_errors=True)
    sources = [*ROOT.glob("docs/*.md"), *(ROOT / name for name in COPIED)]
    manual = {COPIED.get(path.name, path.name): with_site_links(path) for path in sources}
    for name, text in (manual | api_pages() | example_pages()).items():
        (PAGES / name).parent.mkdir(parents=True, exist_ok=True)
        (PAGES / name).write_text(text, "utf-8")
    shutil.copy(ROOT / "docs" / "site" / "style.css", PAGES)
