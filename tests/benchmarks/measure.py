"""Runs each trial in a fresh process, with the contenders taking turns."""

import importlib
import json
import statistics
import subprocess
import sys
from collections import defaultdict

from tests import ROOT


def isolated(function, *arguments, under=()):
    """Call a function in a new interpreter, optionally under another command."""
    call = json.dumps([function.__module__, function.__name__, arguments])
    command = [*under, sys.executable, "-m", __name__, call]
    output = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, timeout=600)
    return json.loads(output.stdout)


def measure(rows, only=None, rounds=None):
    """Each row's median for each contender."""
    samples = defaultdict(list)
    for trial, row in {row.trial: row for row in rows}.items():
        function, *arguments = trial
        contenders = [name for name in row.contenders if not only or name in only]
        for _ in range(min(row.rounds, rounds or row.rounds)):
            for name in contenders:
                samples[trial, name].append(isolated(function, name, *arguments))
            contenders = contenders[1:] + contenders[:1]
    return {
        row: {
            name: statistics.median(found)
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
