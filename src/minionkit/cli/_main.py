"""Runs one command, and turns whatever goes wrong into a message and an exit code."""

import importlib
import logging
import sys
from argparse import Namespace
from collections.abc import Sequence

from minionkit.cli._console import Console
from minionkit.cli._options import build_parser
from minionkit.errors import MinionkitError, UsageError

FINE, PROBLEMS, MISUSE, INTERRUPTED = 0, 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with `argv` (by default the process's), and return its exit code."""
    out, err = Console(sys.stdout), Console(sys.stderr)
    try:
        code = _run(build_parser().parse_args(argv), out, err)
    except SystemExit as stop:  # argparse: misuse, --help or --version
        code = MISUSE if stop.code else FINE
    except KeyboardInterrupt:
        code = INTERRUPTED
    out.flush()
    if out.failure:
        err.line(f"minionkit: cannot write the output: {out.failure}")
        code = code or PROBLEMS
    err.flush()
    return code


def _run(options: Namespace, out: Console, err: Console) -> int:
    # The store logs what it also returns, and the commands print that themselves.
    store_log, quiet = logging.getLogger("minionkit.store"), logging.NullHandler()
    store_log.addHandler(quiet)
    try:
        # Imported only now, so that each command loads only its own dependencies.
        command = importlib.import_module(f"minionkit.cli._{options.module}")
        return FINE if command.run(options, out, err) else PROBLEMS
    except MinionkitError as error:
        if options.json:
            out.json({"ok": False, "error": str(error)})
        else:
            err.line(("minionkit: error: ", "red"), str(error))
        return MISUSE if isinstance(error, UsageError) else PROBLEMS
    finally:
        store_log.removeHandler(quiet)
