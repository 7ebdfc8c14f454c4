"""Measures minionkit beside its peers. With no arguments, also publishes the figures."""

import argparse
import os
import tempfile

from benchmarks import report
from benchmarks.measure import measure
from benchmarks.rows import TABLES


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(TABLES))
    chosen, results = parser.parse_args().tables, {}
    if unknown := set(chosen) - set(TABLES):
        parser.error(f"no {', '.join(sorted(unknown))} here; choose from {', '.join(TABLES)}")
    with tempfile.TemporaryDirectory(prefix="minionkit-bench-") as scratch:
        os.environ["TMPDIR"] = scratch  # whatever the trials write goes with it
        for name in chosen or TABLES:
            title, rows = TABLES[name]
            results[title] = measure(rows)
            print(f"{title}\n{report.table(results[title])}\n", flush=True)
    if not chosen:
        report.publish(results)


if __name__ == "__main__":
    main()
