"""Runs each trial in a fresh process, with the contenders taking turns."""

import importlib
import json
import statistics
import subprocess
import sys
from collections import defaultdict, deque

from tests import ROOT


def isolated(function, *arguments, under=()):
    """Call a function in a new interpreter, optionally under another command."""
    call = json.dumps([function.__module__, function.__name__, arguments])
    command = [*under, sys.executable, "-m", __name__, call]
    output = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, timeout=600)
    return json.loads(output.stdout)


def measure(rows, only=None, rounds=None):
    """Each row's figure for each contender."""
    samples = defaultdict(list)
    trials = {row.trial: row for row in rows}
    # Rows take turns too: some are compared, and a machine's speed drifts.
    for done in range(rounds or max(row.rounds for row in rows)):
        for trial, row in trials.items():
            function, *arguments = trial
            names = deque(name for name in row.contenders if not only or name in only)
            names.rotate(-done)
            for name in names if done < row.rounds else ():
                samples[trial, name].append(isolated(function, name, *arguments))
    return {
        row: {
            name: row.summary(found)
            for name in row.contenders
            if (found := [s[row.figure] for s in samples[row.trial, name] if row.figure in s])
        }
        for row in rows
    }


def percentile(values, percent):
    return statistics.quantiles(values, n=100, method="inclusive")[percent - 1]


if __name__ == "__main__":
    module, name, arguments = json.loads(sys.argv[1])
    print(json.dumps(getattr(importlib.import_module(module), name)(*arguments)))
