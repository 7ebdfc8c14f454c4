"""Results as Markdown."""

import os
import platform
import re
import sqlite3
import subprocess
import tempfile
from importlib.metadata import version
from pathlib import Path

from benchmarks.contenders import APSCHEDULER, MINIONKIT, SALT, SCHED

UNITS = {
    "s": [(1, "s"), (1e-3, "ms"), (1e-6, "µs")],
    "B": [(2**20, "MiB"), (1000, "kB"), (1, "B")],
    "": [(1, "")],
}
PACKAGES = ["minionkit", "APScheduler", "SQLAlchemy", "Salt", "Celery", "schedule", "PyYAML"]


def rounded(number):
    return f"{float(f'{number:.3g}'):,.10g}"


def amount(value, unit):
    if not unit:
        return f"{value:,.0f}"
    size, name = next((u for u in UNITS[unit] if value >= u[0]), UNITS[unit][-1])
    return f"{rounded(value / size)} {name}"


def cell(row, figures, name):
    if name not in figures:
        return "not run" if name in row.contenders else ""
    text = amount(figures[name], row.unit)
    if name != MINIONKIT and row.unit and figures.get(MINIONKIT):
        text += f" ({rounded(figures[name] / figures[MINIONKIT])}x)"
    return text


def verdict(target, figures, results):
    try:
        met = figures[MINIONKIT] <= target.bound(figures, results)
    except KeyError:  # a contender was left out
        return f"{target.text}: not judged"
    return f"{target.text}: {'met' if met else '**missed**'}"


def markdown(header, lines):
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines])


def table(rows, results):
    names = list(dict.fromkeys(name for row in rows for name in results[row]))
    header = ["Work", *names, "Target"]
    lines = [
        [
            row.title,
            *(cell(row, results[row], name) for name in names),
            "; ".join(verdict(target, results[row], results) for target in row.targets),
        ]
        for row in rows
    ]
    width = len(header) if any(row.targets for row in rows) else -1
    return markdown(header[:width], [line[:width] for line in lines])


def peer_wins(groups, results):
    lines = []
    for heading, rows in groups:
        for row in rows:
            if row.figure == "refused":  # fewer is not better: a refusal may be the right answer
                continue
            figures = results[row]
            peers = [name for name in figures if name.split()[0] in [*PACKAGES, SCHED]]
            if ahead := [name for name in peers if figures[name] < figures[MINIONKIT]]:
                listed = ", ".join(f"{name} {amount(figures[name], row.unit)}" for name in ahead)
                lines.append([heading, row.title, cell(row, figures, MINIONKIT), listed])
    return markdown(["Table", "Work", MINIONKIT, "Ahead of it"], lines) if lines else "Nowhere."


def setting():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    disk = subprocess.check_output(["df", "--output=fstype", tempfile.gettempdir()], text=True)
    versions = ", ".join(f"{package} {version(package)}" for package in PACKAGES)
    return (
        f"- {model[1] if model else platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB, "
        f"{disk.split()[-1]}, Linux {platform.release().split('-')[0]}\n"
        f"- {platform.python_implementation()} {platform.python_version()}, "
        f"SQLite {sqlite3.sqlite_version}\n- {versions}"
    )


def headlines(results):
    names = [MINIONKIT, APSCHEDULER, SALT]
    header = ["Measured side by side", MINIONKIT, *(f"{n} {version(n)}" for n in names[1:])]
    lines = [
        [row.readme, *(amount(figures[n], row.unit) if n in figures else "" for n in names)]
        for row, figures in results.items()
        if row.readme
    ]
    return markdown(header, lines)


def publish(root, groups, results):
    """Put one run's figures into the performance page and the README."""
    tables = (f"### {title}\n\n{table(rows, results)}" for title, rows in groups)
    parts = {
        "results": "\n\n".join(tables),
        "wins": peer_wins(groups, results),
        "setting": setting(),
    }
    rewrite(root / "docs/performance.md", parts)
    rewrite(root / "README.md", {"figures": headlines(results)})


def rewrite(page, parts):
    """Replace what stands between each pair of markers."""
    text = page.read_text(encoding="utf-8")
    for name, part in parts.items():
        opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
        before, after = text[: text.index(opening)], text[text.index(closing) :]
        text = f"{before}{opening}\n\n{part}\n\n{after}"
    page.write_text(text, encoding="utf-8")
