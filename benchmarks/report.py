"""Results as Markdown."""

import os
import platform
import re
import sqlite3
import subprocess
import tempfile
from importlib.metadata import version
from pathlib import Path

from benchmarks.contenders import APSCHEDULER, MINIONKIT, SALT
from tests import ROOT

UNITS = {"s": [(1, "s"), (1e-3, "ms"), (1e-6, "µs")], "B": [(2**20, "MiB"), (1000, "kB"), (1, "B")]}


def amount(value, unit):
    if not unit:
        return f"{value:,.0f}"
    size, name = next((u for u in UNITS[unit] if value >= u[0]), UNITS[unit][-1])
    return f"{float(f'{value / size:.3g}'):,.10g} {name}"


def cell(row, figures, name):
    """A peer's figure is bold where it is ahead."""
    text = amount(figures[name], row.unit) if name in figures else ""
    is_ahead = text and name in (APSCHEDULER, SALT) and figures[name] < figures[MINIONKIT]
    return f"**{text}**" if is_ahead else text


def table(results):
    names = list(dict.fromkeys(name for figures in results.values() for name in figures))
    header = ["Work", *(f"{n} {version(n)}" if n in (APSCHEDULER, SALT) else n for n in names)]
    lines = [[row.title, *(cell(row, found, n) for n in names)] for row, found in results.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines])


def setting():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    disk = subprocess.check_output(["df", "--output=fstype", tempfile.gettempdir()], text=True)
    processor = model[1] if model else platform.machine()
    return (
        f"Measured with minionkit {version(MINIONKIT)} on {processor}, {os.cpu_count()} cores,\n"
        f"{disk.split()[-1]}, CPython {platform.python_version()} "
        f"and SQLite {sqlite3.sqlite_version}."
    )


def publish(results):
    """Put one run's figures into the performance page and the README."""
    tables = [f"## {title}\n\n{table(rows)}" for title, rows in results.items()]
    rewrite(ROOT / "docs" / "performance.md", "\n\n".join([setting(), *tables]))
    headlines = {row: rows[row] for rows in results.values() for row in rows if row.is_headline}
    rewrite(ROOT / "README.md", table(headlines))


def rewrite(page, figures):
    text, opening = page.read_text(encoding="utf-8"), "<!-- figures -->"
    before, after = text[: text.index(opening)], text[text.index("<!-- /figures -->") :]
    page.write_text(f"{before}{opening}\n\n{figures}\n\n{after}", encoding="utf-8")
