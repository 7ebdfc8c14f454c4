"""Measures minionkit beside its peers. With no arguments, also publishes the figures."""

import argparse
import os
import tempfile
import time

from benchmarks import (
    chart,
    claims,
    deployed,
    faults,
    imports,
    journal,
    presence,
    recovery,
    report,
    runners,
    scheduling,
    storage,
)
from benchmarks.measure import measure
from tests import ROOT

GROUPS = {
    "journal": ("With every run recorded on disk", journal.JOURNAL),
    "runner": ("Real runners, in memory", runners.RUNNER),
    "deployed": ("As deployed", deployed.DEPLOYED),
    "claims": ("Claims on etcd", claims.CLAIMS),
    "idle": ("Idle, with 10,000 jobs", scheduling.IDLE),
    "fire": ("Fire and finish, per job, with 10,000 jobs", scheduling.FIRE),
    "write": ("Durable writes", storage.WRITE),
    "open": ("Opening a store", storage.OPEN),
    "memory": ("Memory, with 10,000 jobs", scheduling.MEMORY),
    "import": ("Importing the scheduler", imports.IMPORT),
    "presence": ("Presence, with 1,000,000 agents", presence.PRESENCE),
    "growth": ("Growth", scheduling.GROWTH),
    "recovery": ("Time to be back on a master", recovery.RECOVERY),
    "faults": ("Stores under faults", faults.FAULTS),
}


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
    parser.add_argument("--only", metavar="A,B", help="just these contenders")
    parser.add_argument("--rounds", type=int, metavar="N", help="at most this many rounds")
    options = parser.parse_args()
    options.only = options.only and options.only.split(",")
    known = {name for _, rows in GROUPS.values() for row in rows for name in row.contenders}
    for given, choices in (options.groups, GROUPS), (options.only or (), sorted(known)):
        if unknown := set(given) - set(choices):
            parser.error(f"no {', '.join(sorted(unknown))} here; choose from {', '.join(choices)}")
    return options


def main():
    options, results = parse_options(), {}
    with tempfile.TemporaryDirectory(prefix="minionkit-bench-") as scratch:
        os.environ["TMPDIR"] = scratch  # whatever the trials write goes with it
        for name in options.groups or GROUPS:
            (title, rows), began = GROUPS[name], time.monotonic()
            results |= measure(rows, options.only, options.rounds)
            print(
                f"{title} ({time.monotonic() - began:.0f} s)\n{report.table(rows, results)}\n",
                flush=True,
            )
    if not (options.groups or options.only or options.rounds):
        report.publish(ROOT, GROUPS.values(), results)
        (ROOT / "docs/performance.svg").write_text(chart.draw(results), encoding="utf-8")


if __name__ == "__main__":
    main()
