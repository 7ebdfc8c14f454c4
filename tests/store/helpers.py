import os
import subprocess
import sys

import pytest

from tests import ROOT

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX processes and permissions")


def job(seconds=60, **keys):
    return {"function": "test.ping", "seconds": seconds, **keys}


def periods(store):
    return {name: each.trigger.seconds for name, each in store.read().jobs.items()}


def codes(problems):
    return [problem.code for problem in problems]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def python(code, *args):
    """Start a Python process that runs `code`, with pipes to talk to it."""
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, args)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd=ROOT,
    )
