"""Runs each trial in a fresh process, with the contenders taking turns."""

import importlib
import json
import statistics
import subprocess
import sys
from collections import defaultdict, deque

from tests import ROOT


def in_new_process(function, *arguments):
    call = json.dumps([function.__module__, function.__name__, arguments])
    command = [sys.executable, "-m", __name__, call]
    return json.loads(subprocess.check_output(command, cwd=ROOT, timeout=600))


def measure(rows):
    """Each row's median for each contender."""
    samples = defaultdict(list)
    trials = {row.trial: row for row in rows}
    # Rows take turns too: some are compared, and a machine's speed drifts.
    for done in range(max(row.rounds for row in rows)):
        for trial, row in trials.items():
            function, *arguments = trial
            names = deque(row.contenders)
            names.rotate(-done)
            for name in names if done < row.rounds else ():
                samples[trial, name].append(in_new_process(function, name, *arguments))
    return {
        row: {
            name: statistics.median(sample[row.figure] for sample in samples[row.trial, name])
            for name in row.contenders
        }
        for row in rows
    }


if __name__ == "__main__":
    module, name, arguments = json.loads(sys.argv[1])
    print(json.dumps(getattr(importlib.import_module(module), name)(*arguments)))
